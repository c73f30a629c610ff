/* SPDX-License-Identifier: MIT */
/* Completion queues and their events, shared receive queues, and flushes. */
#include "expect.h"

static struct rig_qp *lone_qp(struct rig_cq *cq)
{
	struct rig_qp *qp = rig_qp(rig.a, OPTIONS(.cq = cq));

	rig_connect(qp, qp);
	return qp;
}

static void complete(struct rig_qp *qp, int count)
{
	while (count--)
		rig_post(qp, WORK(NOP));
	rig_run(0);
}

static void expect_notice(const struct rig_cq *cq)
{
	const struct prm_eqe_comp *data =
		expect_event(cq->node->board, &cq->node->events, PRM_EVENT_TYPE_COMP);

	assert_int_equal(prm_get(eqe_comp, data, cqn), cq->number);
	expect_no_event(cq->node);
}

static void each_arming_gives_one_event(void **state)
{
	struct rig_qp *qp = lone_qp(NULL);

	for (unsigned int sequence = 0; sequence < 6; sequence++) {
		rig_arm(qp->cq, sequence, false);
		expect_no_event(rig.a);
		complete(qp, 2);
		expect_notice(qp->cq);

		/* Software that has not counted the event cannot arm again. */
		rig_arm(qp->cq, sequence, false);
		complete(qp, 1);
		expect_no_event(rig.a);
		while (rig_poll(qp->cq))
			continue;
	}
	complete(qp, 1);
	rig_arm(qp->cq, 6, false);
	expect_notice(qp->cq);
}

static void a_solicited_arming_waits_for_the_senders_flag_or_an_error(void **state)
{
	struct pair pair = rig_pair(rig.b, USUAL);

	for (int i = 0; i < 3; i++)
		rig_post_receive(pair.to, NULL, 0);
	rig_post(pair.from, WORK(SEND));
	rig_run(0);
	rig_arm(pair.to->cq, 0, true);
	expect_no_event(rig.b);
	rig_post(pair.from, WORK(SEND, .flags = PRM_WQE_CTRL_SOLICITED));
	expect_received(pair.to, SEND);
	expect_notice(pair.to->cq);

	/* The entry that is still unpolled has had its event. */
	rig_arm(pair.to->cq, 1, true);
	expect_no_event(rig.b);
	expect_ok(board_do(rig.b->board, 2ERR_QP, pair.to->number));
	expect_notice(pair.to->cq);
}

static void moderation_waits_for_a_count_or_a_period(void **state)
{
	struct rig_qp *qp = lone_qp(NULL);
	struct prm_modify_cq_in in = {};
	struct prm_modify_cq_out out;

	prm_set(modify_cq_in, &in, cqn, qp->cq->number);
	prm_set(modify_cq_in, &in, modify_field_select_resize_field_select,
		PRM_CQ_MODIFY_PERIOD | PRM_CQ_MODIFY_COUNT);
	prm_set(cqc, prm_child(modify_cq_in, &in, cq_context), cq_period, 100);
	prm_set(cqc, prm_child(modify_cq_in, &in, cq_context), cq_max_count, 3);
	expect_ok(board_call(rig.a->board, MODIFY_CQ, PRM_CQ_OPMOD_MODIFY, &in, &out));

	rig_arm(qp->cq, 0, false);
	complete(qp, 2);
	rig_run(100 * NS_PER_US - 1);
	expect_no_event(rig.a);
	rig_run(1);
	expect_notice(qp->cq);
	rig_arm(qp->cq, 1, false);
	complete(qp, 2);
	expect_no_event(rig.a);
	complete(qp, 1);
	expect_notice(qp->cq);
	rig_run(NS_PER_S);
	expect_no_event(rig.a);
}

static void an_overrun_breaks_the_cq_and_its_qp(void **state)
{
	struct rig_qp *qp = lone_qp(rig_cq(rig.a, 2, sizeof(struct prm_cqe)));
	const struct prm_eqe_cq_err *data;

	complete(qp, 4);
	expect_no_event(rig.a);
	complete(qp, 1);
	data = expect_event(rig.a->board, &rig.a->events, PRM_EVENT_TYPE_CQ_ERROR);
	assert_int_equal(prm_get(eqe_cq_err, data, syndrome), PRM_CQ_ERROR_SYNDROME_CQ_OVERRUN);
	expect_queue_event(rig.a, WQ_CATAS_ERROR, qp->number);
	for (int i = 0; i < 4; i++)
		assert_int_equal(prm_get(cqe, expect_sent(qp), wqe_counter), i);
	expect_nothing(qp);
}

static void a_resize_marks_the_old_ring_and_goes_on_in_the_new(void **state)
{
	struct rig_qp *qp = lone_qp(rig_cq(rig.a, 2, 2 * sizeof(struct prm_cqe)));
	struct rig_cq larger;

	complete(qp, 3);
	expect_status(rig_resize(qp->cq, 1, &larger), BAD_SIZE_OUTS_CQES_ERR);
	expect_ok(rig_resize(qp->cq, 4, &larger));
	for (int i = 0; i < 3; i++)
		expect_sent(qp);
	expect_entry(qp->cq, PRM_CQE_RESIZE_CQ, 0);

	larger.consumed = qp->cq->consumed;
	qp->cq = &larger;
	rig_run(12345);
	complete(qp, 16);
	for (int i = 3; i < 19; i++) {
		const struct prm_cqe *cqe = expect_sent(qp);

		assert_int_equal(prm_get(cqe, cqe, wqe_counter), i);
		assert_int_equal(prm_get64(cqe, cqe, timestamp), rig_now());
	}
}

static void small_messages_arrive_in_the_cqe(void **state)
{
	static const struct {
		uint32_t stride, length, format;
	} cases[] = { { 64, 32, PRM_INLINE_DATA32_SEG },
		      { 64, 33, PRM_NO_INLINE_DATA },
		      { 128, 64, PRM_INLINE_DATA64_SEG },
		      { 128, 65, PRM_NO_INLINE_DATA } };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct pair pair = rig_pair(
			rig.b, OPTIONS(.scatter = true, .cq = rig_cq(rig.b, 2, cases[i].stride)));
		struct region *near = rig_region(rig.a, cases[i].length, ALL_RIGHTS);
		struct region *far = rig_region(rig.b, cases[i].length, ALL_RIGHTS);

		rig_receive(pair.to, whole(far));
		rig_post(pair.from, WORK(SEND, .local = { whole(near) }));
		rig_run(0);
		rig_post(pair.to, WORK(RDMA_READ, .local = { whole(far) }, .remote = whole(near)));
		for (int read = 0; read < 2; read++) {
			const struct prm_cqe *cqe = expect_entry(
				pair.to->cq, read ? PRM_CQE_REQ : PRM_CQE_RESP_SEND, 0);
			const void *places[] = { far->bytes, cqe, cqe - (cases[i].stride > 64) };

			assert_int_equal(prm_get(cqe, cqe, format), cases[i].format);
			assert_memory_equal(places[cases[i].format], near->bytes, near->length);
		}
	}
}

static void work_posted_to_a_failed_qp_is_flushed_too(void **state)
{
	struct pair pair = rig_pair(rig.b, USUAL);
	struct rig_qp *qp = pair.from;
	struct mmu_segment text = { .bytes = rig_alloc(100), .length = 100 };

	rig_post_receive(qp, NULL, 0);
	rig_post(qp, WORK(SEND, .unsignaled = true, .local = { text }));
	expect_nothing(qp);
	expect_ok(board_do(rig.a->board, 2ERR_QP, qp->number));
	expect_send_error(qp, WR_FLUSH_ERR);
	expect_receive_error(qp, WR_FLUSH_ERR);

	rig_post(qp, WORK(SEND, .local = { text }));
	rig_post(qp, WORK(NOP));
	assert_int_equal(prm_get(cqe, expect_send_error(qp, WR_FLUSH_ERR), wqe_counter), 2);
	assert_int_equal(prm_get(cqe, expect_send_error(qp, WR_FLUSH_ERR), wqe_counter), 4);

	/* A receive rings no doorbell. */
	rig_run(60 * NS_PER_S);
	rig_post_receive(qp, NULL, 0);
	rig_run(100 * NS_PER_MS);
	assert_int_equal(prm_get(cqe, expect_receive_error(qp, WR_FLUSH_ERR), wqe_counter), 1);
	expect_nothing(qp);
}

static void qps_share_an_srq_along_its_list(void **state)
{
	struct rig_srq *srq = rig_srq(rig.b);
	struct pair pairs[] = { rig_pair(rig.b, OPTIONS(.srq = srq)),
				rig_pair(rig.b, OPTIONS(.srq = srq)) };
	struct region *near = rig_region(rig.a, 80000, 0),
		      *far = rig_region(rig.b, 80000, ALL_RIGHTS);

	/* Each is longer than a turn, so their packets interleave. */
	for (int i = 0; i < 2; i++) {
		rig_post_shared(srq, part(far, 40000 * i, 40000));
		rig_post(pairs[i].from, WORK(SEND, .local = { part(near, 40000 * i, 40000) }));
	}
	assert_int_equal(prm_get(cqe, expect_received(pairs[0].to, SEND), wqe_counter), 0);
	assert_int_equal(prm_get(cqe, expect_received(pairs[1].to, SEND), wqe_counter), 255);
	assert_memory_equal(far->bytes, near->bytes, near->length);

	rig_post_shared(srq, whole(far));
	expect_ok(board_do(rig.b->board, 2ERR_QP, pairs[0].to->number));
	rig_run(NS_PER_S);
	expect_queue_event(rig.b, SRQ_LAST_WQE, pairs[0].to->number);
	expect_no_event(rig.b);
	expect_nothing(pairs[0].to);
	expect_status(board_do(rig.b->board, DESTROY_RMP, srq->number), RES_BUSY);
}

static void an_srq_reports_its_limit_once(void **state)
{
	struct rig_srq *srq = rig_srq(rig.b);
	struct pair pair = rig_pair(rig.b, OPTIONS(.srq = srq));
	struct mmu_segment buffer = whole(rig_region(rig.b, 8, ALL_RIGHTS));
	struct prm_modify_rmp_in in = {};
	struct prm_modify_rmp_out out;
	struct prm_rmpc *context = prm_child(modify_rmp_in, &in, ctx);

	prm_set(modify_rmp_in, &in, rmpn, srq->number);
	prm_set(modify_rmp_in, &in, rmp_state, PRM_RMPC_STATE_RDY);
	prm_set(rmp_bitmask, prm_child(modify_rmp_in, &in, bitmask), lwm, 1);
	prm_set(rmpc, context, state, PRM_RMPC_STATE_RDY);
	prm_set(wq, prm_child(rmpc, context, wq), lwm, 3);
	expect_ok(board_call(rig.b->board, MODIFY_RMP, 0, &in, &out));
	for (int i = 0; i < 5; i++)
		rig_post_shared(srq, buffer);
	for (int left = 4; left >= 0; left--) {
		rig_post(pair.from, WORK(SEND));
		expect_sent(pair.from);
		if (left == 2)
			expect_queue_event(rig.b, SRQ_RQ_LIMIT, srq->number);
		expect_no_event(rig.b);
	}
}

static void a_shadowed_page_is_served_from_its_records(void **state)
{
	struct rig_qp *qp = lone_qp(NULL);

	assert_false(engine_scan(rig.a->model, rig.a->uar));
	for (unsigned int sequence = 0; sequence < 5; sequence++) {
		prm_set(cq_record, qp->cq->record, arm_sn, sequence);
		prm_set(cq_record, qp->cq->record, arm_index, qp->cq->consumed);
		rig_write_work(qp, WORK(NOP));
		rig_record(qp);
		assert_true(engine_scan(rig.a->model, rig.a->uar));
		expect_sent(qp);
		assert_false(engine_scan(rig.a->model, rig.a->uar));
		expect_notice(qp->cq);
	}
}

static void a_scan_of_a_crowded_page_is_bounded_but_misses_nothing(void **state)
{
	struct rig_cq *cq = rig_cq(rig.a, RIG_LOG_QUEUE, sizeof(struct prm_cqe));
	struct rig_qp *qps[200];
	unsigned int scans = 0;

	for (size_t i = 0; i < ARRAY_SIZE(qps); i++)
		qps[i] = lone_qp(cq);
	for (size_t i = 198; i < 200; i++) {
		rig_write_work(qps[i], WORK(NOP));
		rig_record(qps[i]);
	}
	assert_false(engine_scan(rig.a->model, rig.a->uar));

	/* The second doorbell covered the first. */
	assert_true(engine_hint(rig.a->model, rig.a->uar, ENGINE_SEND_RING, qps[199]->number));
	assert_int_equal(prm_get(cqe, expect_sent(qps[199]), qpn), qps[199]->number);
	while (engine_scan(rig.a->model, rig.a->uar))
		assert_true(++scans < 20);
	assert_int_equal(prm_get(cqe, expect_sent(qps[198]), qpn), qps[198]->number);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(each_arming_gives_one_event),
		TEST(a_solicited_arming_waits_for_the_senders_flag_or_an_error),
		TEST(moderation_waits_for_a_count_or_a_period),
		TEST(an_overrun_breaks_the_cq_and_its_qp),
		TEST(a_resize_marks_the_old_ring_and_goes_on_in_the_new),
		TEST(small_messages_arrive_in_the_cqe),
		TEST(work_posted_to_a_failed_qp_is_flushed_too),
		TEST(qps_share_an_srq_along_its_list),
		TEST(an_srq_reports_its_limit_once),
		TEST(a_shadowed_page_is_served_from_its_records),
		TEST(a_scan_of_a_crowded_page_is_bounded_but_misses_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
