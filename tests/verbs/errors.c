/* SPDX-License-Identifier: MIT */
/* Which error a bad request completes with, at each end, and the vendor's syndrome beside it. */
#include <infiniband/mlx5dv.h>

#include "prm/prm.h"
#include "tests/verbs/scene.h"

#define FLUSHED 0xf9

static const enum ibv_wr_opcode fetches[] = { IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD,
					      IBV_WR_ATOMIC_CMP_AND_SWP };

static void expect_error(struct ibv_cq *cq, uint64_t id, enum ibv_wc_status status, uint32_t vendor)
{
	assert_int_equal(expect_completion(cq, id, status).vendor_err, vendor);
}

static void run_to_error(struct scene *s, struct work work, enum ibv_wc_status status,
			 uint32_t vendor)
{
	post_work(&s->a, work);
	expect_error(s->a.send_cq, work.id, status, vendor);
	assert_int_equal(end_state(&s->a), IBV_QPS_ERR);
}

static void a_fetch_with_two_bad_keys_fails_at_the_peer(void **state)
{
	struct scene s = scene_make(*state, NULL, PAGE);

	for (size_t i = 0; i < ARRAY_SIZE(fetches); i++) {
		struct work work = scene_work(&s, fetches[i], 0, 8);

		work.local.lkey ^= 1;
		work.rkey ^= 1;
		run_to_error(&s, work, IBV_WC_REM_ACCESS_ERR, 0x88);
		assert_int_equal(end_state(&s.b), IBV_QPS_ERR);
		pair_connect(&s.pair);
	}
	scene_free(&s);
}

static void an_atomic_with_a_bad_lkey_still_runs(void **state)
{
	struct scene s = scene_make(*state, NULL, PAGE);
	struct work work = scene_work(&s, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8);

	work.compare_add = 41;
	work.local.lkey ^= 1;
	run_to_error(&s, work, IBV_WC_LOC_PROT_ERR, 0x33);
	assert_int_equal(*(uint64_t *)s.remote.data, 41);
	assert_int_equal(end_state(&s.b), IBV_QPS_RTS);
	pattern_check(s.local.data, PAGE, LOCAL_SEED);
	scene_free(&s);
}

static void a_qp_that_is_its_own_peer_hears_its_own_refusal(void **state)
{
	static const struct {
		enum ibv_wr_opcode opcode;
		size_t length;
	} requests[] = { { IBV_WR_RDMA_WRITE, 8 },
			 { IBV_WR_RDMA_WRITE, 50 * PAGE },
			 { IBV_WR_RDMA_READ, 50 * PAGE },
			 { IBV_WR_ATOMIC_FETCH_AND_ADD, 8 } };
	struct rig *rig = *state;
	struct scene s = scene_make(rig, NULL, 50 * PAGE);

	for (size_t i = 0; i < ARRAY_SIZE(requests); i++) {
		struct work work = scene_work(&s, requests[i].opcode, 0, requests[i].length);

		end_connect(&s.a, end_address(&s.a));
		post_receive(&s.a, 7, buffer_sge(&s.remote, 0, 8));
		work.rkey ^= 1;
		run_to_error(&s, work, IBV_WC_REM_ACCESS_ERR, 0x88);
		expect_error(s.a.recv_cq, 7, IBV_WC_WR_FLUSH_ERR, FLUSHED);
		assert_ptr_equal(wait_async_event(rig->context, IBV_EVENT_QP_ACCESS_ERR).element.qp,
				 s.a.qp);
	}
	bytes_check(s.remote.data, s.remote.length, 0);

	end_connect(&s.a, end_address(&s.a));
	post_receive(&s.a, 7, buffer_sge(&s.remote, 0, 8));
	run_to_error(&s, scene_work(&s, IBV_WR_SEND, 0, 9), IBV_WC_REM_INV_REQ_ERR, 0x8a);
	expect_error(s.a.recv_cq, 7, IBV_WC_LOC_LEN_ERR, 0xd7);
	scene_free(&s);
}

static void a_refused_write_with_immediate_fails_the_receive_that_it_took(void **state)
{
	struct scene s = scene_make(*state, NULL, PAGE);
	struct work work = scene_work(&s, IBV_WR_RDMA_WRITE_WITH_IMM, 0, 64);

	post_receive(&s.b, 1, (struct ibv_sge){ 0 });
	post_receive(&s.b, 2, (struct ibv_sge){ 0 });
	work.rkey ^= 1;
	run_to_error(&s, work, IBV_WC_REM_ACCESS_ERR, 0x88);
	assert_int_not_equal(expect_completion(s.b.recv_cq, 1, IBV_WC_LOC_ACCESS_ERR).vendor_err,
			     0);
	expect_error(s.b.recv_cq, 2, IBV_WC_WR_FLUSH_ERR, FLUSHED);
	bytes_check(s.remote.data, PAGE, 0);
	scene_free(&s);
}

static void the_vendors_syndrome_tells_a_bad_lkey_from_a_bad_range(void **state)
{
	struct scene s = scene_make(*state, NULL, PAGE);
	struct work work = scene_work(&s, IBV_WR_RDMA_WRITE, 1, PAGE);

	run_to_error(&s, work, IBV_WC_LOC_PROT_ERR, 0x53);
	post_work(&s.a, work);
	expect_error(s.a.send_cq, work.id, IBV_WC_WR_FLUSH_ERR, FLUSHED);

	pair_connect(&s.pair);
	work.local.lkey ^= 1;
	run_to_error(&s, work, IBV_WC_LOC_PROT_ERR, 0x52);

	pair_connect(&s.pair);
	post_receive(&s.b, 1, work.local);
	run_to_error(&s, scene_work(&s, IBV_WR_SEND, 0, 8), IBV_WC_REM_OP_ERR, 0x89);
	expect_error(s.b.recv_cq, 1, IBV_WC_LOC_PROT_ERR, 0x33);
	scene_free(&s);
}

static void retries_that_run_out_have_the_vendors_syndromes(void **state)
{
	const struct qp_options impatient = { .no_rnr_retry = true, .timeout = 8, .retries = 1 };
	struct scene s = scene_make(*state, &impatient, PAGE);

	run_to_error(&s, scene_work(&s, IBV_WR_SEND, 0, 8), IBV_WC_RNR_RETRY_EXC_ERR, 0x87);
	pair_connect(&s.pair);
	end_move(&s.b, IBV_QPS_ERR);
	run_to_error(&s, scene_work(&s, IBV_WR_SEND, 0, 8), IBV_WC_RETRY_EXC_ERR, 0x81);
	scene_free(&s);
}

static void a_group_of_capabilities_that_the_card_lacks_is_zeros(void **state)
{
	const uint32_t unknown_group = 0x7e;
	struct rig *rig = *state;
	static uint8_t out[16 + PAGE];

	for (uint32_t current = 0; current <= 1; current++) {
		uint32_t in[4] = { htobe32(PRM_CMD_OP_QUERY_HCA_CAP << 16),
				   htobe32(unknown_group << 1 | current) };

		memset(out, 0xff, sizeof(out));
		must(mlx5dv_devx_general_cmd(rig->context, in, sizeof(in), out, sizeof(out)));
		bytes_check(out, sizeof(out), 0);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_fetch_with_two_bad_keys_fails_at_the_peer),
		cmocka_unit_test(an_atomic_with_a_bad_lkey_still_runs),
		cmocka_unit_test(a_qp_that_is_its_own_peer_hears_its_own_refusal),
		cmocka_unit_test(a_refused_write_with_immediate_fails_the_receive_that_it_took),
		cmocka_unit_test(the_vendors_syndrome_tells_a_bad_lkey_from_a_bad_range),
		cmocka_unit_test(retries_that_run_out_have_the_vendors_syndromes),
		cmocka_unit_test(a_group_of_capabilities_that_the_card_lacks_is_zeros),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
