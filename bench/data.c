/* SPDX-License-Identifier: MIT */
/* The model's bandwidth and latency, each beside what the machine allows. */
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "bench/bench.h"
#include "util/guard.h"

#define MESSAGE (64 * KIB)
#define PIECE (4 * KIB)
#define DEPTH 16
#define RUN_S 0.4
#define RING_PIECES 256
#define MOST_THREADS 4
#define TRIPS 200000
#define CACHE_LINE 128 /* with its neighbour, which processors fetch too */

static double gigabytes_per_second(uint64_t messages, uint64_t start)
{
	return (double)(messages * MESSAGE) / seconds_since(start) / 1e9;
}

static int poll_successes(struct ibv_cq *cq)
{
	struct ibv_wc wcs[DEPTH];
	int polled = ibv_poll_cq(cq, DEPTH, wcs);

	if (polled < 0 || (polled && wcs[polled - 1].status != IBV_WC_SUCCESS))
		support_fail("a work request failed");
	return polled;
}

/* Gives the number of writes that it completed in RUN_S from @start. */
static uint64_t repeat_write(struct end *end, struct work work, uint64_t start)
{
	struct ibv_send_wr wr = work_request(end, &work), *bad;
	uint64_t posted = 0, completed = 0;

	do {
		for (uint64_t last = posted + 256; completed < last;) {
			for (; posted < last && posted - completed < DEPTH; posted++)
				must(ibv_post_send(end->qp, &wr, &bad));
			completed += poll_successes(end->send_cq);
		}
	} while (seconds_since(start) < RUN_S);
	return completed;
}

static double stream_writes(struct end *end, struct work work)
{
	const uint64_t start = clock_now();

	return gigabytes_per_second(repeat_write(end, work, start), start);
}

static double write_in_process(uint64_t unused)
{
	struct rig *rig = rig_open();
	struct pair pair = pair_make(rig, NULL);
	struct buffer source = buffer_make(rig->pd, MESSAGE, ACCESS_ALL);
	struct buffer target = buffer_make(rig->pd, MESSAGE, ACCESS_ALL);
	double rate;

	pattern_fill(source.data, MESSAGE, 1);
	rate = stream_writes(&pair.a,
			     work_between(IBV_WR_RDMA_WRITE, &source, &target, 0, MESSAGE));
	pattern_check(target.data, MESSAGE, 1);
	return rate;
}

struct writer {
	pthread_t thread;
	struct pair pair;
	struct buffer source, target;
	uint64_t start, writes;
};

static void *run_writer(void *argument)
{
	struct writer *writer = argument;

	writer->writes = repeat_write(
		&writer->pair.a,
		work_between(IBV_WR_RDMA_WRITE, &writer->source, &writer->target, 0, 8),
		writer->start);
	return NULL;
}

static double write_from_threads(uint64_t count)
{
	struct writer writers[MOST_THREADS];
	struct rig *rig = rig_open();
	uint64_t start, writes = 0;

	for (struct writer *writer = writers; writer < writers + count; writer++) {
		writer->pair = pair_make(rig, NULL);
		writer->source = buffer_make(rig->pd, 8, ACCESS_ALL);
		writer->target = buffer_make(rig->pd, 8, ACCESS_ALL);
		pattern_fill(writer->source.data, 8, 1);
	}
	start = clock_now();
	for (struct writer *writer = writers; writer < writers + count; writer++) {
		writer->start = start;
		must(pthread_create(&writer->thread, NULL, run_writer, writer));
	}
	for (struct writer *writer = writers; writer < writers + count; writer++) {
		must(pthread_join(writer->thread, NULL));
		pattern_check(writer->target.data, 8, 1);
		writes += writer->writes;
	}
	return (double)writes / seconds_since(start) / 1e6;
}

/* Through a pointer, so that it is the C library's copy, and each one happens. */
static void *(*volatile copy)(void *to, const void *from, size_t length) = memcpy;

static double copy_in_pieces(uint64_t unused)
{
	uint8_t *source = pages_make(MESSAGE), *target = pages_make(MESSAGE);
	uint64_t start, messages = 0;

	pattern_fill(source, MESSAGE, 1);
	start = clock_now();
	do {
		for (size_t at = 0; at < 256 * MESSAGE; at += PIECE)
			copy(target + at % MESSAGE, source + at % MESSAGE, PIECE);
		messages += 256;
	} while (seconds_since(start) < RUN_S);
	return gigabytes_per_second(messages, start);
}

/* One process's half of a connection. */
struct half {
	struct end end;
	struct buffer buffer;
	struct greeting {
		struct address address;
		uint64_t memory;
		uint32_t rkey;
	} peer;
};

static struct half join_peer(struct rendezvous *meeting, enum ibv_mtu mtu)
{
	struct rig *rig = rig_open();
	struct half half = { .end = end_make(rig, &(struct qp_options){ .sges = 1,
									.inline_size = 8,
									.mtu = mtu }),
			     .buffer = buffer_make(rig->pd, MESSAGE, ACCESS_ALL) };
	struct greeting mine = { end_address(&half.end), (uintptr_t)half.buffer.data,
				 half.buffer.mr->rkey };

	rendezvous_swap(meeting, &mine, &half.peer, sizeof(mine));
	end_connect(&half.end, half.peer.address);
	rendezvous_barrier(meeting);
	return half;
}

/* As in the bare ring, each process keeps to one CPU, with all its threads. */
static struct half join_peer_from_own_cpu(struct rendezvous *meeting, enum ibv_mtu mtu)
{
	bench_take_cpu(meeting->side);
	return join_peer(meeting, mtu);
}

static void be_passive_target(struct rendezvous *meeting, uint64_t mtu)
{
	struct half half = join_peer_from_own_cpu(meeting, mtu);

	rendezvous_barrier(meeting);
	pattern_check(half.buffer.data, MESSAGE, 1);
}

static double write_between_processes(uint64_t mtu)
{
	struct rendezvous meeting = bench_fork(be_passive_target, mtu);
	struct half half = join_peer_from_own_cpu(&meeting, mtu);
	double rate;

	pattern_fill(half.buffer.data, MESSAGE, 1);
	rate = stream_writes(&half.end,
			     (struct work){ .opcode = IBV_WR_RDMA_WRITE,
					    .local = buffer_sge(&half.buffer, 0, MESSAGE),
					    .remote = half.peer.memory,
					    .rkey = half.peer.rkey });
	rendezvous_barrier(&meeting);
	bench_join();
	return rate;
}

static struct ring {
	_Alignas(CACHE_LINE) atomic_uint_least64_t produced;
	_Alignas(CACHE_LINE) atomic_uint_least64_t consumed;
	_Alignas(CACHE_LINE) atomic_bool done;
	_Alignas(PIECE) uint8_t pieces[RING_PIECES][PIECE];
} * ring;

static struct rendezvous share_ring_with(void (*partner)(struct rendezvous *, uint64_t))
{
	struct rendezvous meeting;

	ring = mmap(NULL, sizeof(*ring), PROT_READ | PROT_WRITE,
		    MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	must(ring == MAP_FAILED ? errno : 0);
	meeting = bench_fork(partner, 0);
	bench_take_cpu(0);
	rendezvous_barrier(&meeting);
	return meeting;
}

static uint64_t wait_for_count(atomic_uint_least64_t *count, uint64_t least)
{
	uint64_t seen;

	while ((seen = atomic_load_explicit(count, memory_order_acquire)) < least && !ring->done)
		continue;
	return seen;
}

static void drain_ring(struct rendezvous *meeting, uint64_t unused)
{
	uint8_t *target = pages_make(MESSAGE);

	bench_take_cpu(1);
	rendezvous_barrier(meeting);
	for (uint64_t n = 0, produced; (produced = wait_for_count(&ring->produced, n + 1)) > n;) {
		for (; n < produced; n++) {
			guard_copy(target + n * PIECE % MESSAGE, ring->pieces[n % RING_PIECES],
				   PIECE);
			atomic_store_explicit(&ring->consumed, n + 1, memory_order_release);
		}
	}
	pattern_check(target, MESSAGE, 1);
}

static double fill_ring(uint64_t unused)
{
	uint8_t *source = pages_make(MESSAGE);
	uint64_t start, n = 0, consumed = 0;
	double rate;

	pattern_fill(source, MESSAGE, 1);
	share_ring_with(drain_ring);
	start = clock_now();
	do {
		for (uint64_t last = n + 256 * MESSAGE / PIECE; n < last; n++) {
			if (n - consumed == RING_PIECES)
				consumed = wait_for_count(&ring->consumed, consumed + 1);
			guard_copy_for_other_core(ring->pieces[n % RING_PIECES],
						  source + n * PIECE % MESSAGE, PIECE);
			atomic_store_explicit(&ring->produced, n + 1, memory_order_release);
		}
	} while (seconds_since(start) < RUN_S);
	wait_for_count(&ring->consumed, n);
	rate = gigabytes_per_second(n * PIECE / MESSAGE, start);
	ring->done = true;
	bench_join();
	return rate;
}

static double nanoseconds_one_way(uint64_t start)
{
	return (double)(clock_now() - start) / (2 * TRIPS);
}

/* As ib_send_lat does, it sends inline and keeps receives posted ahead. */
static double bounce_sends(struct rendezvous *meeting)
{
	struct half half = join_peer(meeting, IBV_MTU_4096);
	struct work work = work_between(IBV_WR_SEND, &half.buffer, NULL, 0, 8);
	struct ibv_send_wr wr = work_request(&half.end, &work), *bad;
	struct ibv_sge inbox = buffer_sge(&half.buffer, PIECE, 8);
	uint64_t start;

	bench_take_cpu(meeting->side);
	for (int i = 0; i < DEPTH; i++)
		post_receive(&half.end, 0, inbox);
	rendezvous_barrier(meeting);
	start = clock_now();
	for (int trip = 0; trip < TRIPS; trip++) {
		bool signalled = trip % DEPTH == 0;

		while (meeting->side && !poll_successes(half.end.recv_cq))
			continue;
		wr.send_flags = IBV_SEND_INLINE | (signalled ? IBV_SEND_SIGNALED : 0);
		must(ibv_post_send(half.end.qp, &wr, &bad));
		post_receive(&half.end, 0, inbox);
		if (trip % DEPTH == DEPTH - 1)
			expect_completion(half.end.send_cq, 0, IBV_WC_SUCCESS);
		while (!meeting->side && !poll_successes(half.end.recv_cq))
			continue;
	}
	return nanoseconds_one_way(start);
}

static void answer_sends(struct rendezvous *meeting, uint64_t unused)
{
	bounce_sends(meeting);
	rendezvous_barrier(meeting);
}

static double send_latency(uint64_t unused)
{
	struct rendezvous meeting = bench_fork(answer_sends, 0);
	double latency = bounce_sends(&meeting);

	rendezvous_barrier(&meeting);
	bench_join();
	return latency;
}

static void answer_hops(struct rendezvous *meeting, uint64_t unused)
{
	bench_take_cpu(1);
	rendezvous_barrier(meeting);
	for (uint64_t trip = 1; trip <= TRIPS; trip++) {
		wait_for_count(&ring->produced, trip);
		atomic_store_explicit(&ring->consumed, trip, memory_order_release);
	}
}

static double cache_line_hop(uint64_t unused)
{
	uint64_t start;
	double latency;

	share_ring_with(answer_hops);
	start = clock_now();
	for (uint64_t trip = 1; trip <= TRIPS; trip++) {
		atomic_store_explicit(&ring->produced, trip, memory_order_release);
		wait_for_count(&ring->consumed, trip);
	}
	latency = nanoseconds_one_way(start);
	bench_join();
	return latency;
}

static const struct bench_row rows[] = {
	{
		.name = "write-local",
		.title = "64 KiB writes within a process",
		.unit = "GB/s",
		.ours = { "bareverbs", BENCH_DRIVER, .measure = write_in_process },
		.peer = { "memcpy in 4 KiB pieces", BENCH_PLAIN, .measure = copy_in_pieces },
		.bound = BENCH_AT_LEAST,
		.goal = 0.5,
	},
	{
		.name = "write-remote",
		.title = "64 KiB writes between processes, to a passive target",
		.unit = "GB/s",
		.ours = { "bareverbs", BENCH_DRIVER, .measure = write_between_processes,
			  IBV_MTU_4096 },
		.peer = { "a bare two-copy ring", BENCH_PLAIN, .measure = fill_ring },
		.bound = BENCH_AT_LEAST,
		.goal = 0.9,
		.samples = 9,
	},
	{
		.name = "write-mtu",
		.title = "The same with smaller packets",
		.unit = "GB/s",
		.ours = { "an MTU of 1,024", BENCH_DRIVER, .measure = write_between_processes,
			  IBV_MTU_1024 },
		.peer = { "an MTU of 4,096", BENCH_DRIVER, .measure = write_between_processes,
			  IBV_MTU_4096 },
		.bound = BENCH_AT_LEAST,
		.goal = 0.8,
		.samples = 9,
	},
	{
		.name = "write-threads",
		.title = "8-byte writes within a process, each thread on its own QP and CQ",
		.unit = "million/s",
		.ours = { "four threads", BENCH_DRIVER, .measure = write_from_threads,
			  MOST_THREADS },
		.peer = { "one thread", BENCH_DRIVER, .measure = write_from_threads, 1 },
		.bound = BENCH_AT_LEAST,
		.goal = 0.7,
	},
	{
		.name = "send-latency",
		.title = "8-byte sends between processes, one way",
		.unit = "ns",
		.ours = { "bareverbs", BENCH_DRIVER, .measure = send_latency },
		.peer = { "a cache-line hop", BENCH_PLAIN, .measure = cache_line_hop },
		.bound = BENCH_AT_MOST,
		.goal = 10,
		.samples = 9,
	},
};

BENCH_ROWS(rows)
