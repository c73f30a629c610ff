/* SPDX-License-Identifier: MIT */
/* Raw WQEs, and the masked atomics that only they can ask for. */
#include "tests/direct/direct.h"

#define WR_ID 77

struct raw {
	struct mlx5_wqe_ctrl_seg control;
	struct mlx5_wqe_raddr_seg remote;
	uint8_t rest[1024];
};

static struct scene raw_scene(struct rig *rig, uint32_t flags)
{
	const struct qp_options options = { .depth = 2, .send_ops = IBV_QP_EX_WITH_SEND };
	struct scene s = { .a = end_make_dv(
				   rig, &options,
				   (struct mlx5dv_qp_init_attr){
					   .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS |
							MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
					   .create_flags = flags,
					   .send_ops_flags = MLX5DV_QP_EX_WITH_RAW_WQE }),
			   .b = end_make(rig, NULL) };

	scene_complete(&s, PAGE);
	return s;
}

/* @size is that of raw->rest. */
static int post_raw(struct scene *s, struct raw *raw, uint8_t opcode, uint8_t opmod, size_t offset,
		    size_t size)
{
	mlx5dv_set_ctrl_seg(&raw->control, 0xbad, opcode, opmod, s->a.qp->qp_num,
			    MLX5_WQE_CTRL_CQ_UPDATE, 2 + size / PRM_SEND_WQE_DS, 0, 0);
	raw->remote.raddr = htobe64((uintptr_t)s->remote.data + offset);
	raw->remote.rkey = htobe32(s->remote.mr->rkey);
	ibv_wr_start(s->a.qpx);
	s->a.qpx->wr_id = WR_ID;
	mlx5dv_wr_raw_wqe(mlx5dv_qp_ex_from_ibv_qp_ex(s->a.qpx), raw);
	return ibv_wr_complete(s->a.qpx);
}

static void put_local(const struct scene *s, void *at, size_t offset, uint32_t length)
{
	mlx5dv_set_data_seg(at, length, s->local.mr->lkey, (uintptr_t)s->local.data + offset);
}

static void raw_requests_of_any_size_go_around_the_ring(void **state)
{
	struct scene s = raw_scene(*state, 0);
	struct raw raw = { 0 };

	for (size_t round = 0; round < 40; round++) {
		const size_t pieces = round % 10 + 1;

		pattern_fill(s.local.data, PAGE, round);
		for (size_t i = 0; i < pieces; i++)
			put_local(&s, raw.rest + i * PRM_SEND_WQE_DS, i * 50, 50);
		must(post_raw(&s, &raw, MLX5_OPCODE_RDMA_WRITE, 0, 0, pieces * PRM_SEND_WQE_DS));
		assert_int_equal(expect_completion(s.a.send_cq, WR_ID, IBV_WC_SUCCESS).opcode,
				 MLX5DV_WC_RAW_WQE);
		pattern_check(s.remote.data, pieces * 50, round);
	}
	assert_int_equal(post_raw(&s, &raw, MLX5_OPCODE_RDMA_WRITE, 0, 0, 900), ENOMEM);
	scene_check_alive(&s);
	scene_free(&s);
}

/* Its operands are the addend and the boundaries; or swap, compare, and the mask of each. */
struct masked {
	bool adds;
	uint32_t size;
	uint64_t operands[4];
};

static enum ibv_wc_status run_masked(struct scene *s, const struct masked *masked, size_t offset)
{
	const size_t count = masked->adds ? 2 : 4;
	const size_t size = align_up(count * masked->size, PRM_SEND_WQE_DS);
	struct raw raw = { 0 };

	for (size_t i = 0; i < count; i++) {
		if (masked->size == sizeof(be64))
			store_be64(raw.rest + i * sizeof(be64), masked->operands[i]);
		else
			store_be32(raw.rest + i * sizeof(be32), masked->operands[i]);
	}
	put_local(s, raw.rest + size, 0, masked->size);
	must(post_raw(s, &raw,
		      masked->adds ? MLX5_OPCODE_ATOMIC_MASKED_FA : MLX5_OPCODE_ATOMIC_MASKED_CS,
		      PRM_OPMOD_EXT_ATOMIC | (log2_up(masked->size) - 2), offset,
		      size + PRM_SEND_WQE_DS));
	return wait_completion(s->a.send_cq).status;
}

/* A bit at a time, unlike the card. */
static uint64_t outcome_of(const struct masked *masked, uint64_t value)
{
	const uint64_t *operands = masked->operands;
	uint64_t result = 0, carry = 0;

	for (unsigned int bit = 0; bit < 8 * masked->size; bit++) {
		const uint64_t old = value >> bit & 1, first = operands[0] >> bit & 1;
		const uint64_t sum = old + first + carry;

		if (masked->adds) {
			result |= (sum & 1) << bit;
			carry = operands[1] >> bit & 1 ? 0 : sum / 2;
		} else if (operands[3] >> bit & 1 && (operands[1] >> bit & 1) != old) {
			return value;
		} else {
			result |= (operands[2] >> bit & 1 ? first : old) << bit;
		}
	}
	return result;
}

static uint64_t next_random(uint64_t *seed)
{
	uint64_t value;

	pattern_fill(&value, sizeof(value), ++*seed);
	return value;
}

static void check_masked_atomics(struct rig *rig, uint32_t flags)
{
	struct scene s = raw_scene(rig, flags);
	uint64_t seed = 0;

	for (unsigned int i = 0; i < 96; i++) {
		struct masked masked = { .adds = i & 1,
					 .size = i & 2 ? sizeof(uint64_t) : sizeof(uint32_t) };
		const size_t offset = 8 + (i & 4 ? masked.size : 0);
		uint64_t value = 0, outcome;
		uint8_t expected[32];

		pattern_fill(s.remote.data, sizeof(expected), 1000 + i);
		memcpy(expected, s.remote.data, sizeof(expected));
		memcpy(&value, expected + offset, masked.size);
		for (size_t n = 0; n < ARRAY_SIZE(masked.operands); n++)
			masked.operands[n] = next_random(&seed);
		if (i & 8)
			masked.operands[1] = masked.adds ? masked.operands[1] & masked.operands[2]
							 : value ^ ~masked.operands[3];
		outcome = outcome_of(&masked, value);
		memcpy(expected + offset, &outcome, masked.size);

		memset(s.local.data, 0, 16);
		assert_int_equal(run_masked(&s, &masked, offset), IBV_WC_SUCCESS);
		assert_memory_equal(s.remote.data, expected, sizeof(expected));
		assert_int_equal(masked.size == sizeof(be32) ? load_be32(s.local.data)
							     : *(uint64_t *)s.local.data,
				 value);
		bytes_check(s.local.data + masked.size, 16 - masked.size, 0);
	}
	scene_free(&s);
}

static void masked_atomics_change_only_their_bits(void **state)
{
	check_masked_atomics(*state, 0);
	check_masked_atomics(*state, MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE);
}

static void a_masked_atomic_must_be_aligned_and_of_a_known_size(void **state)
{
	struct scene s = raw_scene(*state, 0);

	assert_int_equal(run_masked(&s, &(struct masked){ true, 16, { 0 } }, 0),
			 IBV_WC_LOC_QP_OP_ERR);
	pair_connect(&s.pair);
	assert_int_equal(run_masked(&s, &(struct masked){ true, 4, { 1 } }, 2),
			 IBV_WC_REM_INV_REQ_ERR);
	bytes_check(s.remote.data, 16, 0);
	scene_free(&s);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(raw_requests_of_any_size_go_around_the_ring),
		cmocka_unit_test(masked_atomics_change_only_their_bits),
		cmocka_unit_test(a_masked_atomic_must_be_aligned_and_of_a_known_size),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
