/* SPDX-License-Identifier: MIT */
/* Memory windows of both types. */
#include <infiniband/mlx5dv.h>

#include "tests/verbs/scene.h"

#define START ((size_t)1001)
#define LENGTH (2 * PAGE)

static const enum ibv_mw_type types[] = { IBV_MW_TYPE_1, IBV_MW_TYPE_2 };

/* End b binds the window, over a region that by itself allows no remote access. */
struct view {
	struct scene s;
	struct ibv_mr *mr;
	struct ibv_mw *mw;
	uint32_t rkey;
};

static struct view view_make(struct rig *rig, enum ibv_mw_type type,
			     const struct qp_options *options)
{
	struct view v = { .s = scene_make(rig, options, 4 * PAGE) };

	v.mr = must_make(ibv_reg_mr(rig->pd, v.s.remote.data, v.s.remote.length,
				    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND));
	v.mw = must_make(ibv_alloc_mw(rig->pd, type));
	assert_int_equal(v.mw->type, type);
	v.rkey = v.mw->rkey;
	return v;
}

static void view_free(struct view *v)
{
	if (v->mw)
		must(ibv_dealloc_mw(v->mw));
	must(ibv_dereg_mr(v->mr));
	scene_free(&v->s);
}

static struct ibv_mw_bind_info range(const struct view *v, size_t start, size_t length,
				     unsigned int access)
{
	return (struct ibv_mw_bind_info){ .mr = v->mr,
					  .addr = (uintptr_t)v->s.remote.data + start,
					  .length = length,
					  .mw_access_flags = access };
}

static int post_bind(struct view *v, struct ibv_mw_bind_info info)
{
	struct ibv_mw_bind bind = { .wr_id = 50,
				    .send_flags = IBV_SEND_SIGNALED,
				    .bind_info = info };
	struct ibv_send_wr wr = {
		.wr_id = 50,
		.opcode = IBV_WR_BIND_MW,
		.send_flags = IBV_SEND_SIGNALED,
		.bind_mw = { .mw = v->mw, .rkey = ibv_inc_rkey(v->rkey), .bind_info = info }
	};
	struct ibv_send_wr *bad;
	bool first_type = v->mw->type == IBV_MW_TYPE_1;
	int error = first_type ? ibv_bind_mw(v->s.b.qp, v->mw, &bind)
			       : ibv_post_send(v->s.b.qp, &wr, &bad);

	if (!error)
		v->rkey = first_type ? v->mw->rkey : wr.bind_mw.rkey;
	return error;
}

static void bind_to(struct view *v, struct ibv_mw_bind_info info)
{
	must(post_bind(v, info));
	assert_int_equal(expect_completion(v->s.b.send_cq, 50, IBV_WC_SUCCESS).opcode,
			 IBV_WC_BIND_MW);
}

static void invalidate(struct view *v)
{
	post_work(&v->s.b,
		  (struct work){ .opcode = IBV_WR_LOCAL_INV, .id = 51, .immediate = v->rkey });
	assert_int_equal(expect_completion(v->s.b.send_cq, 51, IBV_WC_SUCCESS).opcode,
			 IBV_WC_LOCAL_INV);
}

static void bind_again(struct view *v, struct ibv_mw_bind_info info)
{
	if (v->mw->type == IBV_MW_TYPE_2)
		invalidate(v);
	bind_to(v, info);
}

static struct work through(const struct view *v, enum ibv_wr_opcode opcode, size_t start,
			   size_t length)
{
	struct work work = scene_work(&v->s, opcode, start, length);

	work.rkey = v->rkey;
	return work;
}

static void assert_write_lands(struct view *v, size_t start, size_t length)
{
	const struct buffer *remote = &v->s.remote;

	assert_int_equal(run_work(&v->s.a, through(v, IBV_WR_RDMA_WRITE, start, length)),
			 IBV_WC_SUCCESS);
	assert_memory_equal(remote->data + start, v->s.local.data + start, length);
	memset(remote->data + start, 0, length);
	bytes_check(remote->data, remote->length, 0);
}

static void assert_denied(struct view *v, struct work work)
{
	scene_expect_error(&v->s, work, IBV_WC_REM_ACCESS_ERR);
	bytes_check(v->s.remote.data, v->s.remote.length, 0);
}

static void a_window_opens_exactly_its_range(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct view v = view_make(*state, types[i], NULL);

		assert_denied(&v, through(&v, IBV_WR_RDMA_WRITE, START, 1));
		bind_to(&v, range(&v, START, LENGTH, ACCESS_REMOTE));
		assert_write_lands(&v, START, LENGTH);
		assert_write_lands(&v, START + LENGTH - 1, 1);
		assert_denied(&v, through(&v, IBV_WR_RDMA_WRITE, START - 1, 2));
		assert_denied(&v, through(&v, IBV_WR_RDMA_WRITE, START, LENGTH + 1));
		view_free(&v);
	}
}

static void a_window_grants_exactly_its_rights(void **state)
{
	static const struct {
		unsigned int right;
		enum ibv_wr_opcode opcode;
	} uses[] = { { IBV_ACCESS_REMOTE_READ, IBV_WR_RDMA_READ },
		     { IBV_ACCESS_REMOTE_ATOMIC, IBV_WR_ATOMIC_FETCH_AND_ADD },
		     { IBV_ACCESS_REMOTE_WRITE, IBV_WR_RDMA_WRITE } };

	for (size_t n = 0; n < ARRAY_SIZE(types) * ARRAY_SIZE(uses); n++) {
		struct view v = view_make(*state, types[n % 2], NULL);
		unsigned int right = uses[n / 2].right;
		enum ibv_wr_opcode opcode = uses[n / 2].opcode;

		bind_to(&v, range(&v, PAGE, PAGE, ACCESS_REMOTE & ~right));
		assert_denied(&v, through(&v, opcode, PAGE, 8));
		bind_again(&v, range(&v, PAGE, PAGE, right));
		assert_int_equal(run_work(&v.s.a, through(&v, opcode, PAGE, 8)), IBV_WC_SUCCESS);
		assert_memory_equal(v.s.local.data + PAGE, v.s.remote.data + PAGE, 8);
		view_free(&v);
	}
}

static void each_bind_retires_the_old_key_and_tags_roll_over(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct view v = view_make(*state, types[i], NULL);
		const uint32_t index = v.rkey >> 8;

		bind_to(&v, range(&v, 0, 100, ACCESS_REMOTE));
		for (size_t start = 1; start <= 300; start++) {
			struct work stale = through(&v, IBV_WR_RDMA_WRITE, start, 1);

			bind_again(&v, range(&v, start, 100, ACCESS_REMOTE));
			assert_int_equal(v.rkey >> 8, index);
			assert_write_lands(&v, start, 100);
			if ((uint8_t)v.rkey <= 1)
				assert_denied(&v, stale);
		}
		view_free(&v);
	}
}

static uint32_t ring_slots(const struct end *end)
{
	struct mlx5dv_qp layout = { 0 };
	struct mlx5dv_obj object = { .qp = { .in = end->qp, .out = &layout } };

	must(mlx5dv_init_obj(&object, MLX5DV_OBJ_QP));
	return layout.sq.wqe_cnt;
}

/* A bind takes three slots of the send ring; an empty write takes one. */
static void a_bind_wraps_from_each_of_the_last_slots(void **state)
{
	for (size_t n = 0; n < ARRAY_SIZE(types) * 3; n++) {
		struct view v = view_make(*state, types[n % 2], &(struct qp_options){ .depth = 4 });

		for (uint32_t slot = 1 + n / 2; slot < ring_slots(&v.s.b); slot++)
			must(run_work(&v.s.b, (struct work){ .opcode = IBV_WR_RDMA_WRITE }));
		bind_to(&v, range(&v, START, LENGTH, ACCESS_REMOTE));
		assert_write_lands(&v, START, LENGTH);
		scene_check_alive(&v.s);
		view_free(&v);
	}
}

static void a_send_after_a_bind_may_carry_its_key_at_once(void **state)
{
	struct view v = view_make(*state, IBV_MW_TYPE_2, NULL);

	post_receive(&v.s.a, 1, (struct ibv_sge){ 0 });
	must(post_bind(&v, range(&v, START, LENGTH, ACCESS_REMOTE)));
	post_work(&v.s.b, (struct work){ .opcode = IBV_WR_SEND_WITH_IMM, .immediate = v.rkey });
	v.rkey = be32toh(expect_completion(v.s.a.recv_cq, 1, IBV_WC_SUCCESS).imm_data);
	assert_write_lands(&v, START, LENGTH);
	view_free(&v);
}

static void a_bind_of_no_bytes_closes_a_type_1_window(void **state)
{
	struct view v = view_make(*state, IBV_MW_TYPE_1, NULL);
	struct work old;

	bind_to(&v, range(&v, START, LENGTH, ACCESS_REMOTE));
	old = through(&v, IBV_WR_RDMA_WRITE, START, 1);
	bind_to(&v, range(&v, START, 0, ACCESS_REMOTE));
	assert_denied(&v, old);
	assert_denied(&v, through(&v, IBV_WR_RDMA_WRITE, START, 1));
	bind_to(&v, range(&v, START, LENGTH, ACCESS_REMOTE));
	assert_write_lands(&v, START, LENGTH);
	view_free(&v);
}

static void invalidation_closes_a_type_2_window(void **state)
{
	struct view v = view_make(*state, IBV_MW_TYPE_2, NULL);
	struct ibv_wc wc;

	bind_to(&v, range(&v, START, LENGTH, ACCESS_REMOTE));
	assert_write_lands(&v, START, LENGTH);
	invalidate(&v);
	assert_denied(&v, through(&v, IBV_WR_RDMA_WRITE, START, 1));

	bind_to(&v, range(&v, START, LENGTH, ACCESS_REMOTE));
	assert_write_lands(&v, START, LENGTH);
	wc = scene_send(&v.s, (struct work){ .opcode = IBV_WR_SEND_WITH_INV, .immediate = v.rkey },
			(struct ibv_sge){ 0 });
	assert_true(wc.wc_flags & IBV_WC_WITH_INV);
	assert_int_equal(wc.invalidated_rkey, v.rkey);
	assert_denied(&v, through(&v, IBV_WR_RDMA_WRITE, START, 1));
	view_free(&v);
}

static void a_peer_can_invalidate_neither_a_type_1_window_nor_a_region(void **state)
{
	struct view v = view_make(*state, IBV_MW_TYPE_1, NULL);

	bind_to(&v, range(&v, START, LENGTH, ACCESS_REMOTE));
	for (int i = 0; i < 2; i++) {
		post_receive(&v.s.b, 1, (struct ibv_sge){ 0 });
		post_work(&v.s.a, (struct work){ .opcode = IBV_WR_SEND_WITH_INV,
						 .immediate = i ? v.mr->rkey : v.rkey });
		assert_int_not_equal(wait_completion(v.s.b.recv_cq).status, IBV_WC_SUCCESS);
		pair_connect(&v.s.pair);
		assert_write_lands(&v, START, LENGTH);
	}
	view_free(&v);
}

static void only_a_type_2_window_is_tied_to_its_queue_pair(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct view v = view_make(*state, types[i], NULL);
		struct pair other = pair_make(*state, NULL);
		bool tied = types[i] == IBV_MW_TYPE_2;

		bind_to(&v, range(&v, START, LENGTH, ACCESS_REMOTE));
		assert_int_equal(run_work(&other.a, through(&v, IBV_WR_RDMA_WRITE, START, 1)),
				 tied ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS);
		assert_int_equal(v.s.remote.data[START], tied ? 0 : v.s.local.data[START]);
		pair_free(&other);
		view_free(&v);
	}
}

static void a_bound_type_2_window_cannot_be_bound_again(void **state)
{
	struct view v = view_make(*state, IBV_MW_TYPE_2, NULL);
	uint32_t first;

	bind_to(&v, range(&v, START, LENGTH, ACCESS_REMOTE));
	first = v.rkey;
	must(post_bind(&v, range(&v, 0, 10, ACCESS_REMOTE)));
	expect_completion(v.s.b.send_cq, 50, IBV_WC_MW_BIND_ERR);
	pair_connect(&v.s.pair);
	v.rkey = first;
	assert_write_lands(&v, START, LENGTH);
	view_free(&v);
}

static void a_window_gives_no_more_than_its_region_has(void **state)
{
	struct rig *rig = *state;

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct view v = view_make(rig, types[i], NULL);
		struct ibv_mr *small = must_make(ibv_reg_mr(rig->pd, v.mr->addr, PAGE, ACCESS_ALL));
		struct ibv_mw_bind_info info = range(&v, 0, 2 * PAGE, IBV_ACCESS_REMOTE_WRITE);

		info.mr = must_make(ibv_reg_mr(rig->pd, v.mr->addr, 2 * PAGE, IBV_ACCESS_MW_BIND));
		bind_to(&v, info);
		assert_denied(&v, through(&v, IBV_WR_RDMA_WRITE, 0, 1));
		must(ibv_dealloc_mw(v.mw));
		must(ibv_dereg_mr(info.mr));

		v.mw = must_make(ibv_alloc_mw(rig->pd, types[i]));
		v.rkey = v.mw->rkey;
		info.mr = small;
		bind_to(&v, info);
		assert_denied(&v, through(&v, IBV_WR_RDMA_WRITE, PAGE, 1));
		must(ibv_dereg_mr(small));
		view_free(&v);
	}
}

static void a_bind_ignores_flags_that_are_not_for_windows(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct view v = view_make(*state, types[i], NULL);

		bind_to(&v, range(&v, START, LENGTH, ACCESS_ALL | IBV_ACCESS_RELAXED_ORDERING));
		assert_write_lands(&v, START, LENGTH);
		view_free(&v);
	}
}

static void unbind(struct view *v)
{
	bind_to(v, range(v, 0, 0, 0));
}

static void rebind_elsewhere(struct view *v)
{
	bind_again(v, range(v, 0, 1, ACCESS_REMOTE));
}

static void invalidate_remotely(struct view *v)
{
	scene_send(&v->s, (struct work){ .opcode = IBV_WR_SEND_WITH_INV, .immediate = v->rkey },
		   (struct ibv_sge){ 0 });
}

static void deallocate(struct view *v)
{
	must(ibv_dealloc_mw(v->mw));
	v->mw = NULL;
}

static void a_window_ends_with_its_region(void **state)
{
	struct view v = view_make(*state, IBV_MW_TYPE_1, NULL);
	struct ibv_mw_bind_info info = range(&v, START, LENGTH, ACCESS_REMOTE);

	info.mr = must_make(ibv_reg_mr(v.mr->pd, v.mr->addr, v.mr->length, ACCESS_ALL));
	bind_to(&v, info);
	must(ibv_dereg_mr(info.mr));
	info.mr = must_make(ibv_reg_mr(v.mr->pd, v.mr->addr, v.mr->length, ACCESS_ALL));
	assert_denied(&v, through(&v, IBV_WR_RDMA_WRITE, START, 1));
	must(ibv_dereg_mr(info.mr));
	view_free(&v);
}

static void a_window_lets_go_of_its_region(void **state)
{
	static const struct {
		enum ibv_mw_type type;
		void (*let_go)(struct view *v);
	} ways[] = {
		{ IBV_MW_TYPE_1, unbind },	     { IBV_MW_TYPE_1, rebind_elsewhere },
		{ IBV_MW_TYPE_1, deallocate },	     { IBV_MW_TYPE_2, invalidate },
		{ IBV_MW_TYPE_2, deallocate },	     { IBV_MW_TYPE_2, invalidate_remotely },
		{ IBV_MW_TYPE_2, rebind_elsewhere },
	};

	for (size_t i = 0; i < ARRAY_SIZE(ways); i++) {
		struct view v = view_make(*state, ways[i].type, NULL);
		struct ibv_mw_bind_info info = range(&v, START, LENGTH, ACCESS_REMOTE);
		struct work old;

		info.mr = must_make(ibv_reg_mr(v.mr->pd, v.mr->addr, v.mr->length, ACCESS_ALL));
		bind_to(&v, info);
		old = through(&v, IBV_WR_RDMA_WRITE, START, 1);
		assert_write_lands(&v, START, LENGTH);

		ways[i].let_go(&v);
		assert_denied(&v, old);
		must(ibv_dereg_mr(info.mr));
		view_free(&v);
	}
}

static void binds_that_fail_leave_the_window_on_its_old_region(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct view v = view_make(*state, types[i], NULL);
		struct ibv_mw_bind_info info = range(&v, START, LENGTH, ACCESS_REMOTE);
		struct ibv_mr *others[3];
		uint32_t rkey;

		bind_to(&v, info);
		rkey = v.rkey;
		end_move(&v.s.b, IBV_QPS_ERR);
		for (size_t n = 0; n < ARRAY_SIZE(others); n++) {
			info.mr = others[n] = must_make(
				ibv_reg_mr(v.mr->pd, v.mr->addr, v.mr->length, ACCESS_ALL));
			must(post_bind(&v, info));
			expect_completion(v.s.b.send_cq, 50, IBV_WC_WR_FLUSH_ERR);
		}
		for (size_t n = 0; n < ARRAY_SIZE(others); n++)
			must(ibv_dereg_mr(others[n]));

		pair_connect(&v.s.pair);
		v.rkey = rkey;
		assert_write_lands(&v, START, LENGTH);
		view_free(&v);
	}
}

static void the_new_interface_binds_and_invalidates(void **state)
{
	struct qp_options options = { .depth = 4,
				      .send_ops = IBV_QP_EX_WITH_BIND_MW |
						  IBV_QP_EX_WITH_LOCAL_INV |
						  IBV_QP_EX_WITH_SEND_WITH_INV };
	struct view v = view_make(*state, IBV_MW_TYPE_2, &options);
	struct ibv_qp_ex *owner = v.s.b.qpx, *peer = v.s.a.qpx;

	for (size_t start = 0; start < 40; start++) {
		struct ibv_mw_bind_info info = range(&v, start, 100, ACCESS_REMOTE);

		ibv_wr_start(owner);
		owner->wr_id = start;
		owner->wr_flags = 0;
		if (start)
			ibv_wr_local_inv(owner, v.rkey);
		v.rkey = ibv_inc_rkey(v.rkey);
		owner->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_bind_mw(owner, v.mw, v.rkey, &info);
		must(ibv_wr_complete(owner));
		expect_completion(v.s.b.send_cq, start, IBV_WC_SUCCESS);
		assert_write_lands(&v, start, 100);
	}
	post_receive(&v.s.b, 1, (struct ibv_sge){ 0 });
	ibv_wr_start(peer);
	peer->wr_flags = 0;
	ibv_wr_send_inv(peer, v.rkey);
	ibv_wr_set_sge_list(peer, 0, NULL);
	must(ibv_wr_complete(peer));
	assert_int_equal(expect_completion(v.s.b.recv_cq, 1, IBV_WC_SUCCESS).invalidated_rkey,
			 v.rkey);
	assert_denied(&v, through(&v, IBV_WR_RDMA_WRITE, 50, 1));
	view_free(&v);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_window_opens_exactly_its_range),
		cmocka_unit_test(a_window_grants_exactly_its_rights),
		cmocka_unit_test(each_bind_retires_the_old_key_and_tags_roll_over),
		cmocka_unit_test(a_bind_wraps_from_each_of_the_last_slots),
		cmocka_unit_test(a_send_after_a_bind_may_carry_its_key_at_once),
		cmocka_unit_test(a_bind_of_no_bytes_closes_a_type_1_window),
		cmocka_unit_test(invalidation_closes_a_type_2_window),
		cmocka_unit_test(a_peer_can_invalidate_neither_a_type_1_window_nor_a_region),
		cmocka_unit_test(only_a_type_2_window_is_tied_to_its_queue_pair),
		cmocka_unit_test(a_bound_type_2_window_cannot_be_bound_again),
		cmocka_unit_test(a_window_gives_no_more_than_its_region_has),
		cmocka_unit_test(a_bind_ignores_flags_that_are_not_for_windows),
		cmocka_unit_test(a_window_ends_with_its_region),
		cmocka_unit_test(a_window_lets_go_of_its_region),
		cmocka_unit_test(binds_that_fail_leave_the_window_on_its_old_region),
		cmocka_unit_test(the_new_interface_binds_and_invalidates),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
