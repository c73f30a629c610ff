/* SPDX-License-Identifier: MIT */
/* What an object costs when there are ten times as many, and what an idle device costs. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "bench/bench.h"
#include "util/rng.h"

#define PAGE (4 * KIB)
#define REGIONS_PER_QP 5
#define BUSY_PAIRS 50
#define POSTS 500000
#define IDLE_S 2

static struct pair *make_pairs(struct rig *rig, struct ibv_cq *cq, size_t count)
{
	const struct qp_options options = { .send_cq = cq, .recv_cq = cq, .depth = 16, .sges = 1 };
	struct pair *pairs = must_make(calloc(count, sizeof(*pairs)));

	for (size_t i = 0; i < count; i++)
		pairs[i] = pair_make(rig, &options);
	return pairs;
}

static struct ibv_mr **make_regions(struct rig *rig, uint8_t *memory, size_t count)
{
	struct ibv_mr **mrs = must_make(calloc(count, sizeof(*mrs)));

	for (size_t i = 0; i < count; i++)
		mrs[i] = must_make(ibv_reg_mr(rig->pd, memory + i * PAGE, PAGE, ACCESS_ALL));
	return mrs;
}

static struct ibv_cq *make_cq(struct rig *rig)
{
	return must_make(ibv_create_cq(rig->context, 64, NULL, NULL, 0));
}

static struct work write_within(const struct ibv_mr *mr)
{
	return (struct work){ .opcode = IBV_WR_RDMA_WRITE,
			      .local = { (uintptr_t)mr->addr, 8, mr->lkey },
			      .remote = (uintptr_t)mr->addr + 64,
			      .rkey = mr->rkey };
}

static double queue_pair_life(uint64_t count)
{
	struct rig *rig = rig_open();
	struct buffer buffer = buffer_make(rig->pd, PAGE, ACCESS_ALL);
	struct ibv_cq *cq = make_cq(rig);
	uint64_t start = clock_now();
	struct pair *pairs = make_pairs(rig, cq, count / 2);

	for (size_t i = 0; i < count / 2; i++)
		must(run_work(&pairs[i].a, write_within(buffer.mr)));
	for (size_t i = 0; i < count / 2; i++)
		pair_free(&pairs[i]);
	free(pairs);
	return seconds_since(start) * 1e6 / (double)count;
}

static double region_life(uint64_t count)
{
	struct rig *rig = rig_open();
	uint8_t *memory = pages_make(count * PAGE);
	struct rng rng = { 1 };
	uint64_t start = clock_now();
	struct ibv_mr **mrs = make_regions(rig, memory, count);

	for (size_t left = count; left;) {
		size_t chosen = rng_below(&rng, left);

		must(ibv_dereg_mr(mrs[chosen]));
		mrs[chosen] = mrs[--left];
	}
	free(mrs);
	return seconds_since(start) * 1e6 / (double)count;
}

/* The busy ones are spread evenly among the rest, and are as many at either size. */
static double post_among(uint64_t qps)
{
	const size_t regions = qps * REGIONS_PER_QP;
	struct rig *rig = rig_open();
	struct ibv_cq *cq = make_cq(rig);
	struct pair *pairs = make_pairs(rig, cq, qps / 2);
	struct ibv_mr **mrs = make_regions(rig, pages_make(regions * PAGE), regions);
	uint64_t start = clock_now();

	for (size_t n = 0; n < POSTS; n++) {
		size_t busy = n % BUSY_PAIRS;

		must(run_work(&pairs[busy * (qps / 2 / BUSY_PAIRS)].a,
			      write_within(mrs[busy * (regions / BUSY_PAIRS)])));
	}
	free(mrs);
	free(pairs);
	return seconds_since(start) * 1e9 / POSTS;
}

/* A device that has been used, and still has its queue pairs. */
static void open_and_use(void)
{
	struct rig *rig = rig_open();
	struct buffer buffer = buffer_make(rig->pd, PAGE, ACCESS_ALL);
	struct pair pair = pair_make(rig, NULL);

	must(run_work(&pair.a, write_within(buffer.mr)));
}

static double resident_mib(uint64_t unused)
{
	char line[256] = "", *resident;
	FILE *statm;

	open_and_use();
	statm = must_make(fopen("/proc/self/statm", "re"));
	must_make(fgets(line, sizeof(line), statm));
	fclose(statm);
	strtoul(line, &resident, 10);
	return strtod(resident, NULL) * getpagesize() / MIB;
}

static double processor_seconds(void)
{
	struct timespec used;

	must(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used));
	return (double)used.tv_sec + (double)used.tv_nsec / NS_PER_S;
}

static double idle_percent(uint64_t unused)
{
	double before;

	open_and_use();
	before = processor_seconds();
	sleep(IDLE_S);
	return 100 * (processor_seconds() - before) / IDLE_S;
}

static const struct bench_row rows[] = {
	{
		.name = "scale-qps",
		.title = "Create, connect, use and destroy a QP",
		.unit = "us",
		.ours = { "among 10,000", BENCH_DRIVER, .measure = queue_pair_life, 10000 },
		.peer = { "among 1,000", BENCH_DRIVER, .measure = queue_pair_life, 1000 },
		.bound = BENCH_AT_MOST,
		.goal = 1.5,
	},
	{
		.name = "scale-regions",
		.title = "Register a region, and release it in random order",
		.unit = "us",
		.ours = { "among 50,000", BENCH_DRIVER, .measure = region_life, 50000 },
		.peer = { "among 5,000", BENCH_DRIVER, .measure = region_life, 5000 },
		.bound = BENCH_AT_MOST,
		.goal = 1.5,
	},
	{
		.name = "scale-post",
		.title = "Post and complete an 8-byte write",
		.unit = "ns",
		.ours = { "10,000 QPs and 50,000 regions", BENCH_DRIVER, .measure = post_among,
			  10000 },
		.peer = { "1,000 QPs and 5,000 regions", BENCH_DRIVER, .measure = post_among,
			  1000 },
		.bound = BENCH_AT_MOST,
		.goal = 1.5,
	},
	{
		.name = "idle-memory",
		.title = "Resident memory of a process with an open device",
		.unit = "MiB",
		.ours = { "bareverbs", BENCH_DRIVER, .measure = resident_mib },
		.bound = BENCH_AT_MOST,
		.goal = 32,
	},
	{
		.name = "idle-cpu",
		.title = "CPU time of an idle open device",
		.unit = "% of a core",
		.ours = { "bareverbs", BENCH_DRIVER, .measure = idle_percent },
		.bound = BENCH_AT_MOST,
		.goal = 1,
		.samples = 3,
	},
};

BENCH_ROWS(rows)
