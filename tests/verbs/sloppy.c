/* SPDX-License-Identifier: MIT */
/* Input that is odd, but that Linux with libmlx5 accepts: the objects that come of it must work. */
#include <infiniband/mlx5dv.h>
#include <time.h>

#include "tests/verbs/scene.h"
#include "util/clock.h"

#define DEEPEST 32768

static const struct qp_options writer = { .send_ops = IBV_QP_EX_WITH_RDMA_WRITE };

static void add_write(struct scene *s, size_t offset, size_t length, unsigned int flags)
{
	struct work work = scene_work(s, IBV_WR_RDMA_WRITE, offset, length);

	s->a.qpx->wr_id = offset;
	s->a.qpx->wr_flags = flags;
	ibv_wr_rdma_write(s->a.qpx, work.rkey, work.remote);
	ibv_wr_set_sge(s->a.qpx, work.local.lkey, work.local.addr, work.local.length);
}

static void a_batch_may_start_before_its_qp_is_ready(void **state)
{
	struct scene s = scene_make(*state, &writer, PAGE);

	end_move(&s.a, IBV_QPS_RESET);
	ibv_wr_start(s.a.qpx);
	for (enum ibv_qp_state next = IBV_QPS_INIT; next <= IBV_QPS_RTS; next++) {
		add_write(&s, (next - IBV_QPS_INIT) * 100, 100,
			  next == IBV_QPS_RTS ? IBV_SEND_SIGNALED : 0);
		end_move(&s.a, next);
		assert_int_equal(end_state(&s.a), next);
	}
	must(ibv_wr_complete(s.a.qpx));
	expect_completion(s.a.send_cq, 200, IBV_WC_SUCCESS);
	pattern_check(s.remote.data, 300, LOCAL_SEED);
	scene_free(&s);
}

static void a_reset_within_a_batch_drops_the_batch(void **state)
{
	struct scene s = scene_make(*state, &writer, PAGE);

	scene_check_alive(&s);
	ibv_wr_start(s.a.qpx);
	add_write(&s, 1000, 100, IBV_SEND_SIGNALED);
	pair_connect(&s.pair);
	add_write(&s, 2000, 100, IBV_SEND_SIGNALED);
	assert_int_equal(ibv_wr_complete(s.a.qpx), EINVAL);
	scene_check_alive(&s);
	bytes_check(s.remote.data + 1000, 2000, 0);

	/* Destroying the QP resets it too. */
	ibv_wr_start(s.a.qpx);
	scene_free(&s);
}

static void numbers_keep_the_bits_that_their_fields_have(void **state)
{
	struct scene s = scene_make(*state, NULL, PAGE);
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	end_move(&s.a, IBV_QPS_RESET);
	for (enum ibv_qp_state next = IBV_QPS_INIT; next <= IBV_QPS_RTS; next++) {
		int mask = end_transition(&s.a, next, &attr);

		attr.retry_cnt = 15;
		attr.rnr_retry = 14;
		attr.timeout = 32 + 20;
		attr.min_rnr_timer = 32 + 3;
		attr.dest_qp_num |= 1U << 24;
		attr.ah_attr.sl = 16 + 2;
		must(ibv_modify_qp(s.a.qp, &attr, mask));
	}
	must(ibv_query_qp(s.a.qp, &attr, IBV_QP_RETRY_CNT, &init));
	assert_int_equal(attr.retry_cnt, 7);
	assert_int_equal(attr.rnr_retry, 6);
	assert_int_equal(attr.timeout, 20);
	assert_int_equal(attr.min_rnr_timer, 3);
	assert_int_equal(attr.ah_attr.sl, 2);
	scene_check_alive(&s);
	scene_free(&s);
}

static void a_pinned_region_ignores_hugetlb(void **state)
{
	struct scene s = scene_make(*state, NULL, PAGE);

	buffer_free(&s.remote);
	s.remote = buffer_make(s.b.options.pd, PAGE, ACCESS_ALL | IBV_ACCESS_HUGETLB);
	scene_check_alive(&s);
	scene_free(&s);
}

static void an_srq_of_no_entries_holds_one(void **state)
{
	struct rig *rig = *state;
	struct ibv_srq_init_attr init = { 0 };
	struct ibv_srq *srq = must_make(ibv_create_srq(rig->pd, &init));
	struct scene s = scene_make(rig, &(struct qp_options){ .srq = srq }, PAGE);
	struct ibv_sge room = buffer_sge(&s.remote, 0, PAGE);
	struct ibv_recv_wr wr = { .wr_id = 5, .sg_list = &room, .num_sge = 1 }, *bad;

	assert_int_equal(init.attr.max_wr, 1);
	must(ibv_post_srq_recv(srq, &wr, &bad));
	assert_int_equal(run_work(&s.a, scene_work(&s, IBV_WR_SEND, 0, 64)), IBV_WC_SUCCESS);
	expect_completion(s.b.recv_cq, 5, IBV_WC_SUCCESS);
	pattern_check(s.remote.data, 64, LOCAL_SEED);
	scene_free(&s);
	must(ibv_destroy_srq(srq));
}

static void an_unknown_static_rate_is_the_full_rate(void **state)
{
	struct rig *rig = *state;
	struct scene s = scene_make(rig, &(struct qp_options){ .type = IBV_QPT_UD }, PAGE);
	struct ibv_ah_attr path = end_path(&s.a);
	struct mlx5dv_ah inside = { 0 };
	struct mlx5dv_obj object = { .ah.out = &inside };

	path.static_rate = 200;
	must(ibv_destroy_ah(s.a.ah));
	object.ah.in = s.a.ah = must_make(ibv_create_ah(rig->pd, &path));
	must(mlx5dv_init_obj(&object, MLX5DV_OBJ_AH));
	assert_int_equal(inside.av->stat_rate_sl, 0);
	scene_check_alive(&s);
	scene_free(&s);
}

static void a_parent_domain_ignores_what_it_need_not_do(void **state)
{
	struct rig *rig = *state;
	struct ibv_parent_domain_init_attr attr = {
		.pd = rig->pd, .comp_mask = 1 << 2 | IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS
	};
	struct ibv_pd *pd = must_make(ibv_alloc_parent_domain(rig->context, &attr));
	struct scene s = scene_make(rig, &(struct qp_options){ .pd = pd }, PAGE);

	scene_check_alive(&s);
	scene_free(&s);
	must(ibv_dealloc_pd(pd));
}

static void a_request_may_have_more_segments_than_the_device_says(void **state)
{
	const struct qp_options options = { .sges = 1, .depth = 4 };
	struct scene s = { .b = end_make(*state, &options) };
	struct ibv_sge list[51 + 1];
	struct ibv_qp_init_attr_ex init;
	struct ibv_send_wr wr, *bad;
	struct work work;

	s.a = end_prepare(*state, &options, &init);
	init.cap.max_send_sge = ARRAY_SIZE(list) - 1;
	s.a.qp = must_make(ibv_create_qp_ex(s.a.rig->context, &init));
	scene_complete(&s, PAGE);
	for (size_t i = 0; i < ARRAY_SIZE(list); i++)
		list[i] = buffer_sge(&s.local, i * 10, 10);
	work = scene_work(&s, IBV_WR_RDMA_WRITE, 0, 1);
	wr = work_request(&s.a, &work);
	wr.sg_list = list;
	wr.num_sge = ARRAY_SIZE(list);
	assert_int_equal(ibv_post_send(s.a.qp, &wr, &bad), ENOMEM);

	/* Often enough to go round the ring. */
	wr.num_sge--;
	for (int round = 0; round < 10; round++) {
		memset(s.remote.data, 0, PAGE);
		must(ibv_post_send(s.a.qp, &wr, &bad));
		expect_completion(s.a.send_cq, work.id, IBV_WC_SUCCESS);
		pattern_check(s.remote.data, wr.num_sge * (size_t)10, LOCAL_SEED);
	}
	scene_free(&s);
}

static void a_qp_that_only_writes_is_as_deep_as_the_cards_ring(void **state)
{
	struct qp_options options = { .send_ops = writer.send_ops, .depth = DEEPEST, .sges = 1 };
	struct scene s = { .a = end_make(*state, &options), .b = end_make(*state, NULL) };
	struct ibv_send_wr invalidate = { .opcode = IBV_WR_LOCAL_INV }, *bad;

	scene_complete(&s, DEEPEST);

	/* That would take the room of two requests. */
	assert_int_equal(ibv_post_send(s.a.qp, &invalidate, &bad), EINVAL);
	ibv_wr_start(s.a.qpx);
	for (size_t i = 0; i < DEEPEST; i++)
		add_write(&s, i, 1, i == DEEPEST - 1 ? IBV_SEND_SIGNALED : 0);
	must(ibv_wr_complete(s.a.qpx));
	ibv_wr_start(s.a.qpx);
	add_write(&s, 0, 1, 0);
	assert_int_equal(ibv_wr_complete(s.a.qpx), ENOMEM);
	expect_completion(s.a.send_cq, DEEPEST - 1, IBV_WC_SUCCESS);
	pattern_check(s.remote.data, DEEPEST, LOCAL_SEED);
	scene_free(&s);
}

static uint64_t time_of_day(void)
{
	struct timespec now;

	must(clock_gettime(CLOCK_REALTIME, &now));
	return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

static void a_completion_tells_the_time_of_day(void **state)
{
	struct rig *rig = *state;
	struct ibv_cq_init_attr_ex attr = { .cqe = 8,
					    .wc_flags =
						    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK |
						    IBV_WC_EX_WITH_CVLAN |
						    IBV_WC_EX_WITH_FLOW_TAG };
	const uint64_t start = time_of_day();
	struct ibv_cq_ex *cq = must_make(ibv_create_cq_ex(rig->context, &attr));
	struct scene s =
		scene_make(rig, &(struct qp_options){ .send_cq = ibv_cq_ex_to_cq(cq) }, PAGE);
	struct wait wait = { 0 };

	post_work(&s.a, scene_work(&s, IBV_WR_RDMA_WRITE, 0, 8));
	while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }))
		keep_waiting(&wait, "the completion");
	assert_in_range(ibv_wc_read_completion_wallclock_ns(cq), start,
			time_of_day() + 10 * NS_PER_S);
	assert_int_equal(ibv_wc_read_cvlan(cq) | ibv_wc_read_flow_tag(cq), 0);
	ibv_end_poll(cq);
	scene_free(&s);
	must(ibv_destroy_cq(ibv_cq_ex_to_cq(cq)));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_batch_may_start_before_its_qp_is_ready),
		cmocka_unit_test(a_reset_within_a_batch_drops_the_batch),
		cmocka_unit_test(numbers_keep_the_bits_that_their_fields_have),
		cmocka_unit_test(a_pinned_region_ignores_hugetlb),
		cmocka_unit_test(an_srq_of_no_entries_holds_one),
		cmocka_unit_test(an_unknown_static_rate_is_the_full_rate),
		cmocka_unit_test(a_parent_domain_ignores_what_it_need_not_do),
		cmocka_unit_test(a_request_may_have_more_segments_than_the_device_says),
		cmocka_unit_test(a_qp_that_only_writes_is_as_deep_as_the_cards_ring),
		cmocka_unit_test(a_completion_tells_the_time_of_day),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
