/* SPDX-License-Identifier: MIT */
/* What it costs to wake a process that sleeps: by a completion channel, and by a bare eventfd. */
#include <poll.h>
#include <sys/eventfd.h>

#include "bench/bench.h"

#define TRIPS 10000
#define DEPTH 16

static int eventfds[2];

static double microseconds_one_way(uint64_t start)
{
	return seconds_since(start) * 1e6 / (2 * TRIPS);
}

static double bounce_counts(struct rendezvous *meeting, bool pinned)
{
	const unsigned int side = meeting->side;
	eventfd_t count;
	uint64_t start;

	if (pinned)
		bench_take_cpu(side);
	rendezvous_barrier(meeting);
	start = clock_now();
	for (int trip = 0; trip < TRIPS; trip++) {
		if (side)
			must(eventfd_read(eventfds[side], &count));
		must(eventfd_write(eventfds[!side], 1));
		if (!side)
			must(eventfd_read(eventfds[side], &count));
	}
	return microseconds_one_way(start);
}

static void answer_counts(struct rendezvous *meeting, uint64_t pinned)
{
	bounce_counts(meeting, pinned);
}

double bench_eventfd_wakeup(uint64_t pinned)
{
	struct rendezvous meeting;
	double latency;

	for (size_t i = 0; i < ARRAY_SIZE(eventfds); i++)
		must((eventfds[i] = eventfd(0, EFD_CLOEXEC)) < 0 ? errno : 0);
	meeting = bench_fork(answer_counts, pinned);
	latency = bounce_counts(&meeting, pinned);
	bench_join();
	return latency;
}

/* As an event loop does: sleeps in poll(), takes the event, arms the CQ again, and empties it. */
static void await_receive(struct ibv_comp_channel *channel, struct ibv_cq *cq)
{
	struct ibv_wc wc;
	void *context;
	int found = 0;

	while (!found) {
		must(poll(&(struct pollfd){ .fd = channel->fd, .events = POLLIN }, 1, -1) != 1);
		must(ibv_get_cq_event(channel, &cq, &context));
		ibv_ack_cq_events(cq, 1);
		must(ibv_req_notify_cq(cq, 0));
		while (ibv_poll_cq(cq, 1, &wc) == 1) {
			must((int)wc.status);
			found++;
		}
	}
}

static struct rig *open_on_own_cpu(unsigned int side)
{
	bench_take_cpu(side);
	return rig_open();
}

static double bounce_sends(struct rendezvous *meeting)
{
	struct rig *rig = open_on_own_cpu(meeting->side);
	struct ibv_comp_channel *channel = must_make(ibv_create_comp_channel(rig->context));
	struct ibv_cq *cq = must_make(ibv_create_cq(rig->context, DEPTH, NULL, channel, 0));
	struct end end = end_make(rig, &(struct qp_options){ .recv_cq = cq, .inline_size = 8 });
	struct buffer buffer = buffer_make(rig->pd, 16, ACCESS_ALL);
	struct work work = work_between(IBV_WR_SEND, &buffer, NULL, 0, 8);
	struct ibv_send_wr wr = work_request(&end, &work), *bad;
	struct address own = end_address(&end), peer;
	uint64_t start;

	rendezvous_swap(meeting, &own, &peer, sizeof(own));
	end_connect(&end, peer);
	for (int i = 0; i < DEPTH; i++)
		post_receive(&end, 0, buffer_sge(&buffer, 8, 8));
	must(ibv_req_notify_cq(cq, 0));
	rendezvous_barrier(meeting);
	start = clock_now();
	for (int trip = 0; trip < TRIPS; trip++) {
		if (meeting->side)
			await_receive(channel, cq);
		wr.send_flags = IBV_SEND_INLINE | (trip % DEPTH ? 0 : IBV_SEND_SIGNALED);
		must(ibv_post_send(end.qp, &wr, &bad));
		if (!meeting->side)
			await_receive(channel, cq);
		post_receive(&end, 0, buffer_sge(&buffer, 8, 8));
		if (trip % DEPTH == DEPTH - 1)
			expect_completion(end.send_cq, 0, IBV_WC_SUCCESS);
	}
	return microseconds_one_way(start);
}

static void answer_sends(struct rendezvous *meeting, uint64_t unused)
{
	bounce_sends(meeting);
	rendezvous_barrier(meeting);
}

static double event_loop_latency(uint64_t unused)
{
	struct rendezvous meeting = bench_fork(answer_sends, 0);
	const double latency = bounce_sends(&meeting);

	rendezvous_barrier(&meeting);
	bench_join();
	return latency;
}

static const struct bench_row rows[] = {
	{
		.name = "event-loop",
		.title = "8-byte sends, awaited in poll() on the channel, one way",
		.unit = "us",
		.ours = { "bareverbs", BENCH_DRIVER, .measure = event_loop_latency },
		.peer = { "an eventfd wake-up", .measure = bench_eventfd_wakeup, true },
		.bound = BENCH_AT_MOST,
		.goal = 2,
	},
};

BENCH_ROWS(rows)
