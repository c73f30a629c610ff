/* SPDX-License-Identifier: MIT */
/* Shared receive queues. */
#include "tests/verbs/scene.h"

#define SLOT ((size_t)256)

static struct ibv_srq *make_srq(struct rig *rig, uint32_t depth)
{
	struct ibv_srq_init_attr init = { .srq_context = rig,
					  .attr = { .max_wr = depth, .max_sge = 2 } };
	struct ibv_srq *srq = must_make(ibv_create_srq(rig->pd, &init));

	assert_true(init.attr.max_wr >= depth && init.attr.max_sge >= 2);
	assert_ptr_equal(srq->srq_context, rig);
	return srq;
}

static struct ibv_srq_attr query(struct ibv_srq *srq)
{
	struct ibv_srq_attr attr;

	must(ibv_query_srq(srq, &attr));
	return attr;
}

static void send_one(struct scene *s)
{
	assert_int_equal(run_work(&s->a, scene_work(s, IBV_WR_SEND, 0, 100)), IBV_WC_SUCCESS);
}

/* The queue pairs have a CQ each, polled in another order, so entries come back out of turn. */
static void many_queue_pairs_draw_on_one_queue(void **state)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UD, IBV_QPT_RC };
	enum { COUNT = ARRAY_SIZE(types) };
	struct ibv_srq *srq = make_srq(*state, COUNT);
	struct scene scenes[COUNT];
	const struct buffer *pool = &scenes[0].remote;

	for (size_t i = 0; i < COUNT; i++)
		scenes[i] = scene_make(*state, &(struct qp_options){ .type = types[i], .srq = srq },
				       PAGE);
	for (size_t lap = 0; lap < scaled(23000); lap++) {
		for (size_t i = 0; i < COUNT; i++)
			post_receive(&scenes[0].b, i, buffer_sge(pool, i * SLOT, SLOT));
		for (size_t i = 0; i < COUNT; i++) {
			pattern_fill(scenes[i].local.data, 100, lap * COUNT + i);
			send_one(&scenes[i]);
		}
		for (size_t turn = 0; turn < COUNT; turn++) {
			size_t i = (lap + 2 * turn) % COUNT,
			       header = types[i] == IBV_QPT_UD ? GRH_SIZE : 0;
			struct ibv_wc wc =
				expect_completion(scenes[i].b.recv_cq, i, IBV_WC_SUCCESS);

			assert_int_equal(wc.qp_num, scenes[i].b.qp->qp_num);
			pattern_check(pool->data + i * SLOT + header, 100, lap * COUNT + i);
		}
	}
	for (size_t i = 0; i < COUNT; i++)
		scene_free(&scenes[i]);
	must(ibv_destroy_srq(srq));
}

static void a_long_message_scatters_over_a_list(void **state)
{
	struct ibv_srq *srq = make_srq(*state, 4);
	struct scene s = scene_make(*state, &(struct qp_options){ .srq = srq }, 4 * PAGE);
	struct ibv_sge sges[] = { buffer_sge(&s.remote, 2 * PAGE, 5000),
				  buffer_sge(&s.remote, 0, 5000) };
	struct ibv_recv_wr wr = { .wr_id = 3, .sg_list = sges, .num_sge = 2 }, *bad;

	post_work(&s.a, scene_work(&s, IBV_WR_SEND, 0, 9000));
	expect_no_completion(s.a.send_cq);
	must(ibv_post_srq_recv(srq, &wr, &bad));
	assert_int_equal(expect_completion(s.b.recv_cq, 3, IBV_WC_SUCCESS).byte_len, 9000);
	assert_memory_equal(s.remote.data + 2 * PAGE, s.local.data, 5000);
	assert_memory_equal(s.remote.data, s.local.data + 5000, 4000);
	scene_free(&s);
	must(ibv_destroy_srq(srq));
}

static void it_holds_what_it_reports_and_no_more(void **state)
{
	static const uint32_t depths[] = { 1, 16, 4095 };

	for (size_t i = 0; i < ARRAY_SIZE(depths); i++) {
		struct ibv_srq *srq = make_srq(*state, depths[i]);
		struct ibv_srq_attr attr = query(srq);
		struct ibv_sge sges[64] = { 0 };
		struct ibv_recv_wr wr = { .sg_list = sges, .num_sge = (int)attr.max_sge + 1 },
				   *bad = NULL;

		assert_true(attr.max_wr >= depths[i]);
		assert_int_equal(ibv_post_srq_recv(srq, &wr, &bad), EINVAL);
		assert_ptr_equal(bad, &wr);
		wr.num_sge = 0;
		for (uint32_t posted = 0; posted < attr.max_wr; posted++)
			must(ibv_post_srq_recv(srq, &wr, &bad));
		assert_int_equal(ibv_post_srq_recv(srq, &wr, &bad), ENOMEM);
		must(ibv_destroy_srq(srq));
	}
}

static void its_queue_pairs_take_no_receives_of_their_own(void **state)
{
	struct ibv_srq *srq = make_srq(*state, 4);
	struct pair pair = pair_make(*state, &(struct qp_options){ .srq = srq });
	struct ibv_recv_wr wr = { 0 }, *bad;

	assert_true(ibv_post_recv(pair.b.qp, &wr, &bad) > 0);
	pair_free(&pair);
	must(ibv_destroy_srq(srq));
}

static void falling_below_the_limit_raises_one_event(void **state)
{
	struct rig *rig = *state;
	struct ibv_srq *srq = make_srq(rig, 16);
	struct scene s = scene_make(rig, &(struct qp_options){ .srq = srq }, PAGE);

	for (size_t i = 0; i < 12; i++)
		post_receive(&s.b, i, buffer_sge(&s.remote, 0, SLOT));
	for (uint32_t limit = 9; limit >= 5; limit -= 4) {
		must(ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = limit },
				    IBV_SRQ_LIMIT));
		assert_int_equal(query(srq).srq_limit, limit);
		for (int i = 0; i < 3; i++)
			send_one(&s);
		assert_false(readable_within(rig->context->async_fd, 5));
		send_one(&s);
		assert_ptr_equal(
			wait_async_event(rig->context, IBV_EVENT_SRQ_LIMIT_REACHED).element.srq,
			srq);
		assert_int_equal(query(srq).srq_limit, 0);
	}
	send_one(&s);
	assert_false(readable_within(rig->context->async_fd, 5));
	assert_int_equal(
		ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = 1000 }, IBV_SRQ_LIMIT),
		EINVAL);
	scene_free(&s);
	must(ibv_destroy_srq(srq));
}

static void a_queue_pair_in_error_leaves_the_queue_to_the_others(void **state)
{
	struct rig *rig = *state;
	struct ibv_srq *srq = make_srq(rig, 4);
	struct scene broken = scene_make(rig, &(struct qp_options){ .srq = srq }, PAGE);
	struct scene sound = scene_make(rig, &(struct qp_options){ .srq = srq }, PAGE);

	post_receive(&sound.b, 1, buffer_sge(&sound.remote, 0, SLOT));
	end_move(&broken.b, IBV_QPS_ERR);
	assert_ptr_equal(wait_async_event(rig->context, IBV_EVENT_QP_LAST_WQE_REACHED).element.qp,
			 broken.b.qp);
	expect_no_completion(broken.b.recv_cq);
	send_one(&sound);
	expect_completion(sound.b.recv_cq, 1, IBV_WC_SUCCESS);
	pattern_check(sound.remote.data, 100, LOCAL_SEED);
	scene_free(&broken);
	scene_free(&sound);
	must(ibv_destroy_srq(srq));
}

static void entries_that_nobody_polled_return_when_their_queue_pair_goes(void **state)
{
	struct ibv_srq *srq = make_srq(*state, 2);

	for (uint32_t lap = 0; lap < 2 * query(srq).max_wr + 2; lap++) {
		struct scene s = scene_make(*state, &(struct qp_options){ .srq = srq }, PAGE);

		post_receive(&s.b, lap, buffer_sge(&s.remote, 0, SLOT));
		send_one(&s);
		pattern_check(s.remote.data, 100, LOCAL_SEED);
		scene_free(&s);
	}
	must(ibv_destroy_srq(srq));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(many_queue_pairs_draw_on_one_queue),
		cmocka_unit_test(a_long_message_scatters_over_a_list),
		cmocka_unit_test(it_holds_what_it_reports_and_no_more),
		cmocka_unit_test(its_queue_pairs_take_no_receives_of_their_own),
		cmocka_unit_test(falling_below_the_limit_raises_one_event),
		cmocka_unit_test(a_queue_pair_in_error_leaves_the_queue_to_the_others),
		cmocka_unit_test(entries_that_nobody_polled_return_when_their_queue_pair_goes),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
