/* SPDX-License-Identifier: MIT */
/* What a connection costs when there are ten times as many, and what other writes pay for it. */
#include <fcntl.h>
#include <unistd.h>

#include "bench/bench.h"
#include "tests/cm/calls.h"

#define SERVER AT("127.0.0.1", 7471)
#define WRITES 200000
#define ROUNDS 15

static struct rdma_cm_id *bound_id(struct sockaddr *address)
{
	struct rdma_cm_id *id = id_make(must_make(rdma_create_event_channel()), RDMA_PS_TCP);

	must(rdma_bind_addr(id, address));
	return id;
}

static void serve(struct rendezvous *meeting, uint64_t count)
{
	struct rdma_cm_id *listener = bound_id(SERVER);

	must(rdma_listen(listener, 0));
	rendezvous_barrier(meeting);
	churn_serve(listener, count);
}

static double connection_life(uint64_t count)
{
	struct rendezvous meeting = bench_fork(serve, count);
	struct rdma_cm_id *opener = bound_id(AT("127.0.0.1", 0));
	uint64_t start;
	double seconds;

	rendezvous_barrier(&meeting);
	start = clock_now();
	churn_connect(opener->channel, SERVER, count);
	seconds = seconds_since(start);
	bench_join();
	return seconds * 1e6 / (double)count;
}

static void *sleep_for_ever(void *unused)
{
	pause();
	return NULL;
}

/*
 * The best of several rounds, as the goal is finer than the noise. The C library's write() costs
 * more once a process has a second thread, so both sides have one.
 */
static double ordinary_write(uint64_t with_listener)
{
	const int fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
	double best = 1;
	pthread_t thread;

	must(pthread_create(&thread, NULL, sleep_for_ever, NULL));
	if (with_listener)
		must(rdma_listen(bound_id(SERVER), 0));
	for (int round = 0; round < ROUNDS; round++) {
		const uint64_t start = clock_now();
		double seconds;

		for (int i = 0; i < WRITES; i++)
			if (write(fd, "", 1) != 1)
				support_fail("cannot write to /dev/null");
		seconds = seconds_since(start);
		best = seconds < best ? seconds : best;
	}
	return best * 1e9 / WRITES;
}

static const struct bench_row rows[] = {
	{
		.name = "cm-connections",
		.title = "Make and end an rdma_cm connection between processes",
		.unit = "us",
		.ours = { "among 10,000",
			  BENCH_DRIVER,
			  { "BAREVERBS_CM=ours" },
			  connection_life,
			  10000 },
		.peer = { "among 1,000",
			  BENCH_DRIVER,
			  { "BAREVERBS_CM=ours" },
			  connection_life,
			  1000 },
		.bound = BENCH_AT_MOST,
		.goal = 1.5,
	},
	{
		.name = "cm-other-writes",
		.title = "write() to /dev/null beside a listening id",
		.unit = "ns",
		.ours = { "bareverbs",
			  BENCH_DRIVER,
			  { "BAREVERBS_CM=ours" },
			  ordinary_write,
			  true },
		.peer = { "without it", BENCH_PLAIN, .measure = ordinary_write, false },
		.bound = BENCH_AT_MOST,
		.goal = 1.02,
	},
};

BENCH_ROWS(rows)
