/* SPDX-License-Identifier: MIT */
/* Scatter to CQE: when a QP has it, and that a payload reaches memory through any kind of key. */
#include <stdlib.h>

#include "tests/direct/direct.h"

#define SMALL 29
#define IOVA 0x7000000123

static const struct qp_options all_signaled = { .signal_all = true };

/* Its QPs get results in completions, as well as receives. */
static struct scene scattering_scene(struct rig *rig)
{
	struct scene s;

	setenv("MLX5_SCATTER_TO_CQE", "1", 1);
	s = scene_make(rig, &all_signaled, PAGE);
	unsetenv("MLX5_SCATTER_TO_CQE");
	return s;
}

/* Whether the entry that was polled last had a payload in it. */
static bool carried(struct ibv_cq *cq)
{
	struct mlx5dv_cq ring = { 0 };
	const struct prm_cqe *cqe;

	must(mlx5dv_init_obj(&(struct mlx5dv_obj){ .cq = { cq, &ring } }, MLX5DV_OBJ_CQ));
	cqe = (struct prm_cqe *)ring.buf + (be32toh(ring.dbrec[0]) - 1) % ring.cqe_cnt;
	return prm_get(cqe, cqe, format) != PRM_NO_INLINE_DATA;
}

/* Both bring the start of the local buffer to end b, and give the status there. */
static enum ibv_wc_status receive_into(struct scene *s, struct ibv_sge sge)
{
	post_receive(&s->b, 0, sge);
	assert_int_equal(run_work(&s->a, scene_work(s, IBV_WR_SEND, 0, SMALL)), IBV_WC_SUCCESS);
	return wait_completion(s->b.recv_cq).status;
}

static enum ibv_wc_status read_into(struct scene *s, struct ibv_sge sge)
{
	struct work work = work_between(IBV_WR_RDMA_READ, &s->remote, &s->local, 0, SMALL);

	work.local = sge;
	return run_work(&s->b, work);
}

/* Receives at @address, and reads to just after that. */
static void fill_twice(struct scene *s, uint32_t key, uint64_t address)
{
	assert_int_equal(receive_into(s, (struct ibv_sge){ address, SMALL, key }), IBV_WC_SUCCESS);
	assert_int_equal(read_into(s, (struct ibv_sge){ address + SMALL, SMALL, key }),
			 IBV_WC_SUCCESS);
	assert_true(carried(s->b.recv_cq) && carried(s->b.send_cq));
}

static void check_twice(const uint8_t *memory, size_t offset, size_t size)
{
	bytes_check(memory, offset, 0);
	pattern_check(memory + offset, SMALL, LOCAL_SEED);
	pattern_check(memory + offset + SMALL, SMALL, LOCAL_SEED);
	bytes_check(memory + offset + 2 * SMALL, size - offset - 2 * SMALL, 0);
}

static void the_flags_and_the_variable_choose(void **state)
{
	static const struct {
		const char *variable;
		uint32_t flags;
		bool signal_all, receives, results;
	} cases[] = {
		{ "", 0, false, true, false },
		{ "", 0, true, true, false },
		{ "1", 0, true, true, true },
		{ "1", 0, false, true, false },
		{ "0", 0, true, false, false },
		{ "0", MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE, false, true, true },
		{ "1", MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE, true, false, false },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const struct mlx5dv_qp_init_attr dv = {
			.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
			.create_flags = cases[i].flags,
		};
		const struct qp_options options = { .signal_all = cases[i].signal_all };
		struct scene s = { .a = end_make(*state, NULL) };

		setenv("MLX5_SCATTER_TO_CQE", cases[i].variable, 1);
		s.b = cases[i].flags ? end_make_dv(*state, &options, dv)
				     : end_make(*state, &options);
		unsetenv("MLX5_SCATTER_TO_CQE");
		scene_complete(&s, PAGE);
		must(receive_into(&s, buffer_sge(&s.remote, 0, SMALL)));
		must(read_into(&s, buffer_sge(&s.remote, SMALL, SMALL)));
		assert_int_equal(carried(s.b.recv_cq), cases[i].receives);
		assert_int_equal(carried(s.b.send_cq), cases[i].results);
		check_twice(s.remote.data, 0, PAGE);
		scene_free(&s);
	}
}

/* The fence exists so that a request can send what an earlier one has fetched. */
static void a_fenced_request_finds_a_small_result_in_memory(void **state)
{
	static const enum ibv_wr_opcode fetches[] = { IBV_WR_RDMA_READ,
						      IBV_WR_ATOMIC_FETCH_AND_ADD };
	const size_t size = sizeof(uint64_t);

	for (size_t i = 0; i < ARRAY_SIZE(fetches); i++) {
		struct scene s = scene_make(*state, &all_signaled, PAGE);
		struct work forward = scene_work(&s, IBV_WR_RDMA_WRITE, 0, size);

		memset(s.local.data, 0, size);
		pattern_fill(s.remote.data, size, 7);
		forward.flags = IBV_SEND_FENCE;
		forward.remote += size;
		post_work(&s.a, scene_work(&s, fetches[i], 0, size));
		post_work(&s.a, forward);
		must(wait_completion(s.a.send_cq).status);
		must(wait_completion(s.a.send_cq).status);
		assert_int_not_equal(*(uint64_t *)s.local.data, 0);
		assert_memory_equal(s.remote.data + size, s.local.data, size);
		scene_free(&s);
	}
}

static void a_completion_still_names_the_sender(void **state)
{
	const struct rig *rig = *state;
	struct scene s = scene_make(*state, NULL, PAGE);
	struct ibv_wc wc;

	memset(s.local.data, 0xff, PAGE);
	wc = scene_send(&s, scene_work(&s, IBV_WR_SEND, 0, 32), buffer_sge(&s.remote, 0, PAGE));
	assert_true(carried(s.b.recv_cq));
	assert_int_equal(wc.src_qp, s.a.qp->qp_num);
	assert_int_equal(wc.slid, rig->port.lid);
	assert_int_equal(wc.wc_flags | wc.sl | wc.dlid_path_bits, 0);
	scene_free(&s);
}

static void a_region_may_have_addresses_of_its_own(void **state)
{
	static const uint64_t starts[] = { IOVA & ~(LARGEST_PAGE - 1), IOVA, 0 };
	struct rig *rig = *state;
	struct scene s = scattering_scene(rig);

	for (size_t i = 0; i < ARRAY_SIZE(starts); i++) {
		struct ibv_mr *mr = must_make(
			starts[i] ? ibv_reg_mr_iova2(rig->pd, s.remote.data, PAGE, starts[i],
						     IBV_ACCESS_LOCAL_WRITE)
				  : ibv_reg_mr(rig->pd, s.remote.data, PAGE,
					       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ZERO_BASED));

		memset(s.remote.data, 0, PAGE);
		fill_twice(&s, mr->lkey, starts[i] + 100);
		check_twice(s.remote.data, 100, PAGE);
		must(ibv_dereg_mr(mr));
	}
	scene_free(&s);
}

static void device_memory_takes_a_payload_at_any_offset(void **state)
{
	struct rig *rig = *state;
	struct scene s = scattering_scene(rig);
	uint8_t bytes[256];
	struct ibv_dm *dm = must_make(
		ibv_alloc_dm(rig->context, &(struct ibv_alloc_dm_attr){ .length = sizeof(bytes) }));
	struct ibv_mr *mr = must_make(ibv_reg_dm_mr(
		rig->pd, dm, 64, 128, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ZERO_BASED));

	for (size_t offset = 0; offset < 4; offset++) {
		memset(bytes, 0, sizeof(bytes));
		must(ibv_memcpy_to_dm(dm, 0, bytes, sizeof(bytes)));
		fill_twice(&s, mr->lkey, offset);
		must(ibv_memcpy_from_dm(bytes, dm, 0, sizeof(bytes)));
		check_twice(bytes, 64 + offset, sizeof(bytes));
	}
	must(ibv_dereg_mr(mr));
	must(ibv_free_dm(dm));
	scene_free(&s);
}

static uint32_t key_of(const struct prm_create_mkey_out *out)
{
	return prm_get(create_mkey_out, out, mkey_index) << 8;
}

/* Ten bytes go to a region, five to the null region, and the rest to a key on a umem. */
static void an_indirect_key_spreads_a_payload(void **state)
{
	struct rig *rig = *state;
	struct scene s = scattering_scene(rig);
	struct ibv_mr *null = must_make(ibv_alloc_null_mr(rig->pd));
	struct ring_memory memory = ring_memory_make(rig->context);
	struct {
		struct prm_create_mkey_in head;
		struct mlx5_wqe_data_seg entries[4];
	} list = { 0 };
	struct prm_create_mkey_in on_umem = { 0 };
	struct prm_create_mkey_out out;
	struct mlx5dv_devx_obj *inner, *outer;
	struct prm_mkc *mkc;

	describe_key(rig, &on_umem, PRM_MKC_ACCESS_MODE_MTT, 1000, PAGE);
	prm_set(create_mkey_in, &on_umem, mkey_umem_id, memory.umem->umem_id);
	prm_set64(create_mkey_in, &on_umem, mkey_umem_offset, 1000);
	inner = create_object(rig->context, CREATE_MKEY, &on_umem, &out);
	mkc = describe_key(rig, &list.head, PRM_MKC_ACCESS_MODE_KLMS, IOVA, 115);
	prm_set(mkc, mkc, translations_octword_size, ARRAY_SIZE(list.entries));
	prm_set(create_mkey_in, &list.head, translations_octword_actual_size,
		ARRAY_SIZE(list.entries));
	mlx5dv_set_data_seg(&list.entries[0], 10, s.remote.mr->lkey, (uintptr_t)s.remote.data);
	mlx5dv_set_data_seg(&list.entries[1], 5, null->lkey, 0);
	mlx5dv_set_data_seg(&list.entries[2], 100, key_of(&out), 1007);
	outer = create_object(rig->context, CREATE_MKEY, &list, &out);

	fill_twice(&s, key_of(&out), IOVA);
	pattern_check(s.remote.data, 10, LOCAL_SEED);
	bytes_check(s.remote.data + 10, PAGE - 10, 0);
	bytes_check(memory.ring, 1007, 0);
	assert_memory_equal(memory.ring + 1007, s.local.data + 15, SMALL - 15);
	pattern_check(memory.ring + 1007 + SMALL - 15, SMALL, LOCAL_SEED);

	must(mlx5dv_devx_obj_destroy(outer));
	must(mlx5dv_devx_obj_destroy(inner));
	ring_memory_free(&memory);
	must(ibv_dereg_mr(null));
	scene_free(&s);
}

static void the_card_still_checks_the_key(void **state)
{
	struct rig *rig = *state;
	struct scene s = scattering_scene(rig);
	struct ibv_pd *other = must_make(ibv_alloc_pd(rig->context));
	struct buffer wrong[] = { buffer_make(other, PAGE, ACCESS_ALL),
				  buffer_make(rig->pd, PAGE, 0) };

	for (size_t i = 0; i < ARRAY_SIZE(wrong); i++) {
		post_receive(&s.b, 0, buffer_sge(&wrong[i], 0, SMALL));
		assert_int_equal(run_work(&s.a, scene_work(&s, IBV_WR_SEND, 0, SMALL)),
				 IBV_WC_REM_OP_ERR);
		expect_completion(s.b.recv_cq, 0, IBV_WC_LOC_PROT_ERR);
		pair_connect(&s.pair);
		assert_int_equal(read_into(&s, buffer_sge(&wrong[i], 0, SMALL)),
				 IBV_WC_LOC_PROT_ERR);
		pair_connect(&s.pair);
		bytes_check(wrong[i].data, PAGE, 0);
		buffer_free(&wrong[i]);
	}
	must(ibv_dealloc_pd(other));
	scene_free(&s);
}

static void a_poll_never_writes_to_a_region_that_has_gone(void **state)
{
	struct rig *rig = *state;
	struct scene s = scene_make(rig, NULL, PAGE);
	struct ibv_mr *mr = must_make(ibv_reg_mr(rig->pd, s.remote.data, PAGE, ACCESS_ALL));

	post_receive(&s.b, 5, (struct ibv_sge){ (uintptr_t)s.remote.data, PAGE, mr->lkey });
	must(run_work(&s.a, scene_work(&s, IBV_WR_SEND, 0, SMALL)));
	must(ibv_dereg_mr(mr));
	mr = must_make(ibv_reg_mr(rig->pd, s.remote.data, PAGE, ACCESS_ALL));
	expect_completion(s.b.recv_cq, 5, IBV_WC_LOC_PROT_ERR);
	bytes_check(s.remote.data, PAGE, 0);
	must(ibv_dereg_mr(mr));
	scene_free(&s);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_flags_and_the_variable_choose),
		cmocka_unit_test(a_fenced_request_finds_a_small_result_in_memory),
		cmocka_unit_test(a_completion_still_names_the_sender),
		cmocka_unit_test(a_region_may_have_addresses_of_its_own),
		cmocka_unit_test(device_memory_takes_a_payload_at_any_offset),
		cmocka_unit_test(an_indirect_key_spreads_a_payload),
		cmocka_unit_test(the_card_still_checks_the_key),
		cmocka_unit_test(a_poll_never_writes_to_a_region_that_has_gone),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
