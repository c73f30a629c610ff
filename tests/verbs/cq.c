/* SPDX-License-Identifier: MIT */
/* Completion queues: polling both ways, timestamps, resizing and overrun. */
#include <unistd.h>

#include "tests/verbs/scene.h"

static struct ibv_cq *make_cq(struct rig *rig, int entries)
{
	struct ibv_cq *cq = must_make(ibv_create_cq(rig->context, entries, NULL, NULL, 0));

	assert_true(cq->cqe >= entries);
	return cq;
}

static struct ibv_cq_ex *make_extended(struct rig *rig, uint64_t fields)
{
	return must_make(ibv_create_cq_ex(
		rig->context, &(struct ibv_cq_init_attr_ex){ .cqe = 16, .wc_flags = fields }));
}

static struct scene scene_sending_into(struct rig *rig, struct ibv_cq *cq)
{
	struct scene s = { .a = end_make(rig, &(struct qp_options){ .depth = 256, .send_cq = cq }),
			   .b = end_make(rig, NULL) };

	scene_complete(&s, PAGE);
	return s;
}

static void post_writes(struct scene *s, uint64_t first, uint64_t count)
{
	struct work work = scene_work(s, IBV_WR_RDMA_WRITE, 0, 8);

	for (work.id = first; work.id < first + count; work.id++)
		post_work(&s->a, work);
}

/* Makes completions in the send CQ, and waits for them without polling it. */
static void complete_writes(struct scene *s, uint64_t first, uint64_t count)
{
	struct work work = work_between(IBV_WR_RDMA_READ, &s->remote, &s->local, 8, 8);

	post_writes(s, first, count);
	for (int trip = 0; trip < 2; trip++)
		must(run_work(&s->b, work));
}

static void expect_in_order(struct ibv_cq *cq, uint64_t first, uint64_t count)
{
	for (uint64_t id = first; id < first + count; id++)
		expect_completion(cq, id, IBV_WC_SUCCESS);
}

static void a_poll_takes_no_more_than_it_asks_for(void **state)
{
	struct scene s = scene_make(*state, NULL, PAGE);
	struct ibv_wc wcs[4] = { [3].wr_id = 77 };
	struct wait wait = { 0 };

	complete_writes(&s, 0, 10);
	assert_int_equal(ibv_poll_cq(s.a.send_cq, 0, wcs), 0);
	for (uint64_t next = 0; next < 10; keep_waiting(&wait, "ten completions")) {
		int polled = ibv_poll_cq(s.a.send_cq, 3, wcs);

		assert_in_range(polled, 0, 3);
		for (int i = 0; i < polled; i++)
			assert_int_equal(wcs[i].wr_id, next++);
	}
	assert_int_equal(wcs[3].wr_id, 77);
	scene_free(&s);
}

static void it_holds_as_many_as_it_reports(void **state)
{
	for (int entries = 1; entries <= 64; entries *= 4) {
		struct ibv_cq *cq = make_cq(*state, entries);
		struct scene s = scene_sending_into(*state, cq);

		for (int lap = 0; lap < 5; lap++) {
			complete_writes(&s, lap, cq->cqe);
			expect_in_order(cq, lap, cq->cqe);
		}
		scene_free(&s);
		must(ibv_destroy_cq(cq));
	}
}

static void a_destroyed_queue_pair_takes_only_its_own_completions(void **state)
{
	struct ibv_cq *cq = make_cq(*state, 15);
	struct scene stays = scene_sending_into(*state, cq);

	for (int lap = 0; lap < 6; lap++) {
		struct scene goes = scene_sending_into(*state, cq);

		for (uint64_t id = 0; id < 3; id++) {
			complete_writes(&stays, id, 1);
			complete_writes(&goes, 100, 2);
		}
		scene_free(&goes);
		expect_in_order(cq, 0, 3);
		expect_no_completion(cq);
	}
	scene_free(&stays);
	must(ibv_destroy_cq(cq));
}

static void resizing_keeps_what_is_waiting(void **state)
{
	static const int sizes[] = { 100, 7, 15, 1000, 6, 31, 31, 5 };
	struct ibv_cq *cq = make_cq(*state, 7);
	struct scene s = scene_sending_into(*state, cq);

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		uint64_t waiting = i % 6, more = min_u64(sizes[i], 200) - waiting;

		complete_writes(&s, 0, waiting);
		must(ibv_resize_cq(cq, sizes[i]));
		assert_in_range(cq->cqe, sizes[i], 2 * sizes[i]);
		complete_writes(&s, waiting, more);
		expect_in_order(cq, 0, waiting + more);
		expect_no_completion(cq);
	}
	scene_free(&s);
	must(ibv_destroy_cq(cq));
}

static void it_will_not_shrink_below_its_contents(void **state)
{
	struct rig *rig = *state;
	struct ibv_cq *cq = make_cq(rig, 31);
	struct scene s = scene_sending_into(rig, cq);
	int size = cq->cqe;

	complete_writes(&s, 0, 20);
	assert_int_equal(ibv_resize_cq(cq, 3), EINVAL);
	assert_int_equal(ibv_resize_cq(cq, -1), EINVAL);
	assert_int_equal(ibv_resize_cq(cq, rig->device.max_cqe + 1), EINVAL);
	assert_int_equal(cq->cqe, size);
	expect_in_order(cq, 0, 20);
	scene_free(&s);
	must(ibv_destroy_cq(cq));
}

static void an_overrun_is_reported_and_harms_no_other_queue(void **state)
{
	struct rig *rig = *state;
	struct ibv_cq *cq = make_cq(rig, 3);
	struct scene s = scene_sending_into(rig, cq), other = scene_make(rig, NULL, PAGE);

	post_writes(&s, 0, 2 * (uint64_t)cq->cqe + 2);
	assert_ptr_equal(wait_async_event(rig->context, IBV_EVENT_CQ_ERR).element.cq, cq);
	scene_check_alive(&other);
	scene_free(&other);
	scene_free(&s);
	must(ibv_destroy_cq(cq));
}

static void an_overrun_can_be_ignored(void **state)
{
	struct rig *rig = *state;
	struct ibv_cq_init_attr_ex attr = { .cqe = 3,
					    .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
					    .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN };
	struct ibv_cq *cq = ibv_cq_ex_to_cq(must_make(ibv_create_cq_ex(rig->context, &attr)));
	struct scene s = scene_sending_into(rig, cq);

	complete_writes(&s, 0, 50);
	assert_false(readable_within(rig->context->async_fd, 5));
	assert_int_equal(end_state(&s.a), IBV_QPS_RTS);
	scene_free(&s);
	must(ibv_destroy_cq(cq));
}

static void start_poll(struct ibv_cq_ex *cq)
{
	struct wait wait = { 0 };
	int error;

	while ((error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 })) == ENOENT)
		keep_waiting(&wait, "a completion");
	must(error);
}

static void an_extended_queue_reads_each_field(void **state)
{
	struct rig *rig = *state;
	struct ibv_cq_ex *cq = make_extended(rig, IBV_WC_STANDARD_FLAGS);
	struct qp_options options = { .type = IBV_QPT_UD,
				      .recv_cq = ibv_cq_ex_to_cq(cq),
				      .global = true };
	struct scene s = scene_make(rig, &options, PAGE);
	struct work work = scene_work(&s, IBV_WR_SEND_WITH_IMM, 0, 100);

	assert_int_equal(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }), ENOENT);
	post_receive(&s.b, 42, buffer_sge(&s.remote, 0, PAGE));
	work.immediate = 0xfeedf00d;
	must(run_work(&s.a, work));
	start_poll(cq);
	assert_int_equal(cq->wr_id, 42);
	assert_int_equal(cq->status, IBV_WC_SUCCESS);
	assert_int_equal(ibv_wc_read_opcode(cq), IBV_WC_RECV);
	assert_int_equal(ibv_wc_read_byte_len(cq), GRH_SIZE + 100);
	assert_int_equal(be32toh(ibv_wc_read_imm_data(cq)), work.immediate);
	assert_int_equal(ibv_wc_read_qp_num(cq), s.b.qp->qp_num);
	assert_int_equal(ibv_wc_read_src_qp(cq), s.a.qp->qp_num);
	assert_int_equal(ibv_wc_read_wc_flags(cq), IBV_WC_WITH_IMM | IBV_WC_GRH);
	assert_true(rig->roce || ibv_wc_read_slid(cq) == rig->port.lid);
	assert_int_equal(ibv_wc_read_dlid_path_bits(cq), 0);
	assert_int_equal(ibv_next_poll(cq), ENOENT);
	ibv_end_poll(cq);
	pattern_check(s.remote.data + GRH_SIZE, 100, LOCAL_SEED);
	scene_free(&s);
	must(ibv_destroy_cq(ibv_cq_ex_to_cq(cq)));
}

static void an_extended_queue_walks_successes_and_failures(void **state)
{
	struct ibv_cq_ex *cq = make_extended(*state, IBV_WC_EX_WITH_QP_NUM);
	struct scene s = scene_sending_into(*state, ibv_cq_ex_to_cq(cq));

	for (uint64_t next = 0; next < 300; ibv_end_poll(cq)) {
		if (next == 297)
			end_move(&s.a, IBV_QPS_ERR);
		if (next % 3 == 0)
			post_writes(&s, next, 3);
		start_poll(cq);
		do {
			assert_int_equal(cq->status,
					 next < 297 ? IBV_WC_SUCCESS : IBV_WC_WR_FLUSH_ERR);
			assert_int_equal(cq->wr_id, next++);
			assert_int_equal(ibv_wc_read_qp_num(cq), s.a.qp->qp_num);
		} while (!ibv_next_poll(cq));
	}
	scene_free(&s);
	must(ibv_destroy_cq(ibv_cq_ex_to_cq(cq)));
}

static uint64_t card_clock(struct rig *rig)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	must(ibv_query_rt_values_ex(rig->context, &values));
	assert_true(values.comp_mask & IBV_VALUES_MASK_RAW_CLOCK);
	return (uint64_t)values.raw_clock.tv_sec * 1000000000 + (uint64_t)values.raw_clock.tv_nsec;
}

/* hca_core_clock is in kHz, so it is also the ticks in a millisecond. */
static void timestamps_follow_the_clock_of_the_card(void **state)
{
	struct rig *rig = *state;
	struct ibv_cq_ex *cq = make_extended(rig, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP);
	struct scene s = scene_sending_into(rig, ibv_cq_ex_to_cq(cq));
	struct ibv_device_attr_ex device;
	uint64_t previous = 0;

	must(ibv_query_device_ex(rig->context, NULL, &device));
	assert_true(device.hca_core_clock && device.completion_timestamp_mask);
	for (int i = 0; i < 3; i++) {
		uint64_t before = card_clock(rig), stamp;
		struct wait wait = { 0 };

		post_writes(&s, 0, 1);
		start_poll(cq);
		stamp = ibv_wc_read_completion_ts(cq);
		ibv_end_poll(cq);
		assert_true(stamp >= before);
		assert_true(stamp >= previous + device.hca_core_clock);
		while (card_clock(rig) < stamp)
			keep_waiting(&wait, "the clock to pass a timestamp");
		previous = stamp;
		usleep(2000);
	}
	scene_free(&s);
	must(ibv_destroy_cq(ibv_cq_ex_to_cq(cq)));
}

/* As a server does, when the completion is a request to connect. */
static void a_queue_pair_can_be_made_in_the_midst_of_a_poll(void **state)
{
	struct ibv_cq_ex *cq = make_extended(*state, 0);
	struct scene first = scene_sending_into(*state, ibv_cq_ex_to_cq(cq)), second;

	post_writes(&first, 0, 1);
	start_poll(cq);
	second = scene_sending_into(*state, ibv_cq_ex_to_cq(cq));
	ibv_end_poll(cq);
	scene_check_alive(&second);
	scene_free(&second);
	scene_free(&first);
	must(ibv_destroy_cq(ibv_cq_ex_to_cq(cq)));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_poll_takes_no_more_than_it_asks_for),
		cmocka_unit_test(it_holds_as_many_as_it_reports),
		cmocka_unit_test(a_destroyed_queue_pair_takes_only_its_own_completions),
		cmocka_unit_test(resizing_keeps_what_is_waiting),
		cmocka_unit_test(it_will_not_shrink_below_its_contents),
		cmocka_unit_test(an_overrun_is_reported_and_harms_no_other_queue),
		cmocka_unit_test(an_overrun_can_be_ignored),
		cmocka_unit_test(an_extended_queue_reads_each_field),
		cmocka_unit_test(an_extended_queue_walks_successes_and_failures),
		cmocka_unit_test(timestamps_follow_the_clock_of_the_card),
		cmocka_unit_test(a_queue_pair_can_be_made_in_the_midst_of_a_poll),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
