/* SPDX-License-Identifier: MIT */
/* Many QPs on one link: the card's window, time-outs, and the order of ACK and completion. */
#include "expect.h"
#include "model/queue/core.h"

#define QPS 40
#define WINDOW 24
#define LENGTH (64 * KIB)
#define WIRE_TIMEOUT (UINT64_C(4096) << 16)

static struct pair pairs[QPS];
static struct region *near, *far;
static uint8_t retries = NONE;

static void post_on_all(uint8_t opcode)
{
	near = rig_region(rig.a, LENGTH, ALL_RIGHTS);
	far = rig_region(rig.b, LENGTH, ALL_RIGHTS);
	for (int i = 0; i < QPS; i++)
		pairs[i] = rig_pair(rig.b, OPTIONS(.retries = retries));
	for (int i = 0; i < QPS; i++)
		rig_post(pairs[i].from,
			 &(struct work){ opcode, .local = { whole(near) }, .remote = whole(far) });
}

static void expect_sent_from(int first)
{
	for (int i = first; i < QPS; i++)
		expect_sent(pairs[i].from);
	assert_memory_equal(near->bytes, far->bytes, LENGTH);
	assert_int_equal(counter(rig.a, retransmissions), 0);
}

/* The rig runs each card until it would wait, so all that is on the cable was in flight at once. */
static bool watch_window(const struct node *from, const struct packet *packet)
{
	assert_in_range(from->waiting, 1, WINDOW);
	return true;
}

static void all_qps_share_one_window(void **state)
{
	rig.a->model->config.window = WINDOW;
	rig.filter = watch_window;
	post_on_all(PRM_OPCODE_RDMA_WRITE);
	expect_sent_from(0);
	reopen(MODEL_LINK_ROCE, "");
	rig.a->model->config.window = WINDOW;
	rig.filter = watch_window;
	post_on_all(PRM_OPCODE_RDMA_READ);
	expect_sent_from(0);
}

static void qps_that_get_no_answer_do_not_keep_the_window(void **state)
{
	rig.a->model->config.window = WINDOW;
	rig.a->capacity = 0;
	post_on_all(PRM_OPCODE_RDMA_WRITE);
	for (int i = 0; i < QPS - 1; i++)
		expect_ok(board_do(rig.b->board, DESTROY_QP, pairs[i].to->number));
	rig.a->capacity = ARRAY_SIZE(rig.a->cable);

	/* One after another, they would take forty time-outs. */
	rig_run(5 * WIRE_TIMEOUT);
	for (int i = 0; i < QPS - 1; i++)
		expect_send_error(pairs[i].from, TRANSPORT_RETRY_EXC_ERR);
	expect_sent_from(QPS - 1);
}

/* A receiver that takes only the first few packets of each burst, as when others send to it too. */
static bool overflow_socket(const struct node *from, const struct packet *packet)
{
	static unsigned int place;

	if (from != rig.a)
		return true;
	place++;
	if (place < from->waiting)
		return place <= WINDOW / 6;
	place = 0;
	return from->waiting <= WINDOW / 6;
}

static void the_window_shrinks_to_what_a_crowded_receiver_takes(void **state)
{
	rig.a->model->config.window = WINDOW;
	rig.filter = overflow_socket;
	retries = 7;
	post_on_all(PRM_OPCODE_RDMA_WRITE);
	retries = NONE;
	rig_run(20 * WIRE_TIMEOUT);
	for (int i = 0; i < QPS; i++)
		expect_sent(pairs[i].from);
	assert_in_range(counter(rig.a, retransmissions), 1, counter(rig.a, tx_packets) / 4);
}

static void no_time_out_runs_for_packets_that_have_not_left(void **state)
{
	rig.a->capacity = 0;
	post_on_all(PRM_OPCODE_RDMA_WRITE);
	rig_run(10 * WIRE_TIMEOUT);
	rig.a->capacity = ARRAY_SIZE(rig.a->cable);
	rig_run(NS_PER_MS);
	expect_sent_from(0);
}

static unsigned int tries;

static void *count_refusals(void *opaque, const struct model_route *route, size_t length)
{
	tries++;
	return NULL;
}

static void qps_behind_a_full_link_cost_one_try_between_them(void **state)
{
	rig.a->ops.reserve = count_refusals;
	post_on_all(PRM_OPCODE_RDMA_WRITE);
	rig_run(0);
	tries = 0;
	model_progress(rig.a->model, rig_now());
	assert_int_equal(tries, 1);
}

static unsigned int expiries;

static void expire_and_restart(struct engine *engine, struct timer *timer)
{
	expiries++;
	timer_start(&engine->timers, timer, rig_now());
}

/* Thousands of QPs with short timers leave some always due, and only sending ends that. */
static void timers_that_are_always_due_leave_time_for_sending(void **state)
{
	struct timers *timers = &rig.a->model->engine->timers;
	struct timer timer;

	rig.a->capacity = 0;
	post_on_all(PRM_OPCODE_RDMA_READ);
	rig.a->capacity = ARRAY_SIZE(rig.a->cable);
	timer_init(&timer, expire_and_restart);
	timer_start(timers, &timer, rig_now());
	while (counter(rig.a, tx_packets) < QPS)
		model_progress(rig.a->model, rig_now());
	timer_cancel(timers, &timer);
	assert_in_range(expiries, 1, 8 * QPS);
	expect_sent_from(0);
}

static unsigned int flushes;

static void expect_acks_but_no_completions(void *opaque)
{
	assert_int_equal(rig.b->waiting, QPS);
	assert_int_equal(counter(rig.b, cqes), 0);
	flushes++;
}

static void on_a_network_a_receive_completes_after_its_ack_has_left(void **state)
{
	near = rig_region(rig.a, 8, ALL_RIGHTS);
	far = rig_region(rig.b, 8, ALL_RIGHTS);
	for (int i = 0; i < QPS; i++) {
		pairs[i] = rig_pair(rig.b, USUAL);
		rig_receive(pairs[i].to, whole(far));
	}
	for (int i = 0; i < QPS; i++) {
		rig_post(pairs[i].from, WORK(SEND, .local = { whole(near) }));
		model_progress(rig.a->model, rig_now());
	}
	rig.b->ops.flush = expect_acks_but_no_completions;
	for (int i = 0; i < QPS; i++)
		expect_received(pairs[i].to, SEND);
	assert_int_equal(flushes, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(all_qps_share_one_window),
		TEST(qps_that_get_no_answer_do_not_keep_the_window),
		TEST(the_window_shrinks_to_what_a_crowded_receiver_takes),
		TEST(no_time_out_runs_for_packets_that_have_not_left),
		TEST(qps_behind_a_full_link_cost_one_try_between_them),
		TEST(timers_that_are_always_due_leave_time_for_sending),
		TEST(on_a_network_a_receive_completes_after_its_ack_has_left),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
