/* SPDX-License-Identifier: MIT */
/* On-demand paging beside pinned memory. Each sample writes to a queue pair of its own process. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bench/bench.h"

#define ON_DEMAND IBV_ACCESS_ON_DEMAND
#define FAULTS 2000
#define MESSAGE (64 * KIB)
#define WARM_SIZE (4 * MIB)
#define WARM_BYTES (32 * MIB)
#define WARM_LAPS 32
#define SWEEP_SIZE (256 * MIB)
#define DEPTH 16
#define CROWD_WRITES 10000

struct setting {
	struct rig *rig;
	struct pair pair;
	struct buffer source;
};

static void poll_for_success(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int polled;

	while (!(polled = ibv_poll_cq(cq, 1, &wc)))
		;
	if (polled < 0 || wc.status != IBV_WC_SUCCESS)
		support_fail("a write failed");
}

/* Writes @total bytes over @target, round and round, and checks the last message. */
static void stream(struct setting *setting, const struct buffer *target, size_t total)
{
	struct work work = work_between(IBV_WR_RDMA_WRITE, &setting->source, target, 0, MESSAGE);
	const size_t count = total / MESSAGE;

	for (size_t posted = 0, done = 0; done < count; done++) {
		for (; posted < count && posted - done < DEPTH; posted++) {
			work.remote = (uintptr_t)target->data + posted * MESSAGE % target->length;
			post_work(&setting->pair.a, work);
		}
		poll_for_success(setting->pair.a.send_cq);
	}
	pattern_check((void *)(uintptr_t)work.remote, MESSAGE, 1);
}

/* The first region of a kind pays for threads and queues, so one is made and used here. */
static struct setting prepare(unsigned int access)
{
	struct setting setting = { .rig = rig_open() };
	struct buffer first = buffer_make(setting.rig->pd, MESSAGE, ACCESS_ALL | access);

	setting.pair = pair_make(setting.rig, NULL);
	setting.source = buffer_make(setting.rig->pd, MESSAGE, ACCESS_ALL);
	pattern_fill(setting.source.data, MESSAGE, 1);
	stream(&setting, &first, MESSAGE);
	buffer_free(&first);
	return setting;
}

static double fault_us(uint64_t unused)
{
	struct setting setting = prepare(ON_DEMAND);
	const size_t stride = 2 * (size_t)getpagesize();
	struct buffer cold = buffer_make(setting.rig->pd, FAULTS * stride, ACCESS_ALL | ON_DEMAND);
	struct work work = work_between(IBV_WR_RDMA_WRITE, &cold, &setting.source, 0, 64);
	struct bareverbs_odp_counters counters;
	const uint64_t start = clock_now();
	double seconds;

	for (size_t i = 0; i < FAULTS; i++, work.local.addr += stride) {
		post_work(&setting.pair.a, work);
		poll_for_success(setting.pair.a.send_cq);
	}
	seconds = seconds_since(start);
	must(bareverbs_odp_query(setting.rig->context, &counters, sizeof(counters)));
	if (counters.faults < FAULTS)
		support_fail("some writes did not fault");
	return seconds * 1e6 / FAULTS;
}

static double register_us(uint64_t unused)
{
	struct setting setting = prepare(0);
	const size_t page = (size_t)getpagesize();
	uint8_t *cold = pages_make(FAULTS * 2 * page);
	struct work work = work_between(IBV_WR_RDMA_WRITE, &setting.source, &setting.source, 0, 64);
	const uint64_t start = clock_now();

	for (size_t i = 0; i < FAULTS; i++, cold += 2 * page) {
		work.local.addr = (uintptr_t)cold;
		work.local.lkey =
			must_make(ibv_reg_mr(setting.rig->pd, cold, page, ACCESS_ALL))->lkey;
		post_work(&setting.pair.a, work);
		poll_for_success(setting.pair.a.send_cq);
	}
	return seconds_since(start) * 1e6 / FAULTS;
}

/* Every QP writes a word from one absent page to another, at once; until all writes are done. */
static double crowd_us(uint64_t qps)
{
	struct setting setting = prepare(ON_DEMAND);
	struct rig *rig = setting.rig;
	const size_t gap = 2 * (size_t)getpagesize(); /* so that nothing is faulted ahead */
	struct ibv_cq *cq = must_make(ibv_create_cq(rig->context, (int)qps, NULL, NULL, 0));
	const struct qp_options options = { .send_cq = cq, .recv_cq = cq, .depth = 1, .sges = 1 };
	struct buffer cold = buffer_make(rig->pd, 2 * gap * CROWD_WRITES, ACCESS_ALL | ON_DEMAND);
	struct end *ends = must_make(calloc(qps, sizeof(*ends)));
	struct bareverbs_odp_counters counters;
	uint64_t start;
	double seconds;

	for (size_t i = 0; i < qps; i++) {
		ends[i] = end_make(rig, &options);
		end_connect(&ends[i], end_address(&ends[i]));
	}
	for (size_t i = 0; i < CROWD_WRITES; i++)
		pattern_fill(cold.data + 2 * gap * i, sizeof(uint64_t), i);

	start = clock_now();
	for (size_t done = 0; done < CROWD_WRITES; done += qps) {
		for (size_t i = 0; i < qps; i++) {
			struct work work = work_between(IBV_WR_RDMA_WRITE, &cold, &cold,
							2 * gap * (done + i), sizeof(uint64_t));

			work.remote += gap;
			post_work(&ends[i], work);
		}
		for (size_t i = 0; i < qps; i++)
			poll_for_success(cq);
	}
	seconds = seconds_since(start);

	for (size_t i = 0; i < CROWD_WRITES; i++)
		pattern_check(cold.data + 2 * gap * i + gap, sizeof(uint64_t), i);
	must(bareverbs_odp_query(rig->context, &counters, sizeof(counters)));
	if (counters.faults < 2 * (uint64_t)CROWD_WRITES)
		support_fail("some writes did not fault");
	free(ends);
	return seconds * 1e6 / CROWD_WRITES;
}

static double warm_bandwidth(uint64_t access)
{
	struct setting setting = prepare(access);
	struct buffer target = buffer_make(setting.rig->pd, WARM_SIZE, ACCESS_ALL | access);
	uint64_t shortest = TIME_NEVER;

	for (unsigned int lap = 0; lap < WARM_LAPS; lap++) {
		const uint64_t start = clock_now();

		stream(&setting, &target, WARM_BYTES);
		shortest = min_u64(shortest, clock_now() - start);
	}
	return WARM_BYTES / (double)shortest;
}

static double cold_bandwidth(uint64_t access)
{
	struct setting setting = prepare(access);
	struct buffer target = { .data = pages_make(SWEEP_SIZE), .length = SWEEP_SIZE };
	const uint64_t start = clock_now();

	if (!access)
		must(madvise(target.data, SWEEP_SIZE, MADV_POPULATE_WRITE));
	target.mr = must_make(
		ibv_reg_mr(setting.rig->pd, target.data, SWEEP_SIZE, ACCESS_ALL | access));
	stream(&setting, &target, SWEEP_SIZE);
	return SWEEP_SIZE / seconds_since(start) / 1e9;
}

#define BUDGET "BAREVERBS_ODP_BUDGET=1G"

static const struct bench_row rows[] = {
	/*
	 * A 64-byte write from a page that was never touched, from posting to completion: the
	 * event, the pin, the UMR and the resume. The peer registers each such page and then writes
	 * from it.
	 */
	{ .name = "odp-fault",
	  .title = "One page fault, against registering the page",
	  .unit = "us",
	  .ours = { "on demand", BENCH_DRIVER, { BUDGET }, fault_us, 0 },
	  .peer = { "registered", BENCH_DRIVER, { NULL }, register_us, 0 },
	  .bound = BENCH_AT_MOST,
	  .goal = 5 },

	/* 10,000 writes that fault at both ends: all at once, or in ten waves. */
	{ .name = "odp-crowd",
	  .title = "A write that faults, on each of many QPs at once",
	  .unit = "us",
	  .ours = { "on 10,000", BENCH_DRIVER, { BUDGET }, crowd_us, 10000 },
	  .peer = { "on 1,000", BENCH_DRIVER, { BUDGET }, crowd_us, 1000 },
	  .bound = BENCH_AT_MOST,
	  .goal = 1.5 },

	/* 64 KiB writes, 16 at a time, over 4 MiB that are resident: the best of 32 laps. */
	{ .name = "odp-warm",
	  .title = "Writes to resident on-demand memory, against pinned",
	  .unit = "GB/s",
	  .ours = { "on demand", BENCH_DRIVER, { BUDGET }, warm_bandwidth, ON_DEMAND },
	  .peer = { "pinned", BENCH_DRIVER, { NULL }, warm_bandwidth, 0 },
	  .bound = BENCH_AT_LEAST,
	  .goal = 0.95,
	  .samples = 21 },

	/*
	 * The same writes, once through 256 MiB of fresh memory, with registration on the clock.
	 * The peer has the kernel touch every page in one call, pins them, and then writes.
	 */
	{ .name = "odp-sweep",
	  .title = "A sweep of cold memory, against touching, pinning and writing it",
	  .unit = "GB/s",
	  .ours = { "on demand", BENCH_DRIVER, { BUDGET }, cold_bandwidth, ON_DEMAND },
	  .peer = { "pinned", BENCH_DRIVER, { NULL }, cold_bandwidth, 0 },
	  .bound = BENCH_AT_LEAST,
	  .goal = 0.5 },
};

BENCH_ROWS(rows)
