/* SPDX-License-Identifier: MIT */
/*
 * The control path, beside the VFIO provider of stock rdma-core. Both drive the same model
 * through the emulated /dev/vfio, by the same calls.
 */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "bench/bench.h"
#include "prm/prm.h"
#include "util/rng.h"
#include "verbs/mlx5dv.h"

#define COMMAND_TIME (200 * NS_PER_MS)
#define MOST_THREADS 16
#define REGIONS 30000
#define REUSED_SIZE (64 * KIB)
#define WARM_UP 100
#define OPENS 10

#define FEW_PAGES 26214
#define MANY_PAGES 262144
#define SETTLED_PAGES 1024 /* more than firmware keeps spare */

#define TEXT(number) #number
#define PAGE_CYCLE(pages) "BAREVERBS_FAULT=page-cycle=" TEXT(pages)

static struct ibv_context *open_card(void)
{
	struct mlx5dv_vfio_context_attr attr = { .pci_name = BENCH_PCI_ADDRESS };
	struct ibv_device **list = must_make(mlx5dv_get_vfio_device_list(&attr));
	struct ibv_context *context = must_make(ibv_open_device(list[0]));

	ibv_free_device_list(list);
	return context;
}

struct caller {
	pthread_t thread;
	struct ibv_context *context;
	uint64_t until, commands;
};

static void *run_commands(void *argument)
{
	struct caller *caller = argument;

	for (; clock_now() < caller->until; caller->commands += 2)
		must(ibv_dealloc_pd(must_make(ibv_alloc_pd(caller->context))));
	return NULL;
}

/* Each thread allocates and frees a protection domain, over and over, for 200 ms. */
static double command_rate(uint64_t threads)
{
	struct ibv_context *context = open_card();
	struct caller callers[MOST_THREADS];
	uint64_t start = clock_now(), commands = 0;
	double seconds;

	for (uint64_t i = 0; i < threads; i++) {
		callers[i] = (struct caller){ .context = context, .until = start + COMMAND_TIME };
		must(pthread_create(&callers[i].thread, NULL, run_commands, &callers[i]));
	}
	for (uint64_t i = 0; i < threads; i++) {
		must(pthread_join(callers[i].thread, NULL));
		commands += callers[i].commands;
	}
	seconds = seconds_since(start);
	must(ibv_close_device(context));
	return (double)commands / seconds / 1000;
}

/* Registers regions of one resident page each, then deregisters them in a seeded random order. */
static double region_rate(uint64_t count)
{
	struct ibv_context *context = open_card();
	struct ibv_pd *pd = must_make(ibv_alloc_pd(context));
	struct ibv_mr **regions = must_make(calloc(count, sizeof(*regions)));
	uint8_t *memory = pages_make(count * 4 * KIB);
	struct rng rng = { 1 };
	uint64_t start;
	double seconds;

	memset(memory, 1, count * 4 * KIB);
	start = clock_now();
	for (uint64_t i = 0; i < count; i++)
		regions[i] = must_make(
			ibv_reg_mr(pd, memory + i * 4 * KIB, 4 * KIB, IBV_ACCESS_LOCAL_WRITE));
	for (uint64_t left = count; left; left--) {
		uint64_t chosen = rng_below(&rng, left);

		must(ibv_dereg_mr(regions[chosen]));
		regions[chosen] = regions[left - 1];
	}
	seconds = seconds_since(start);
	must(ibv_dealloc_pd(pd));
	must(ibv_close_device(context));
	pages_free(memory, count * 4 * KIB);
	free(regions);
	return (double)count / seconds / 1000;
}

/* Registers and deregisters one region of 64 KiB over and over, for 200 ms after a warm-up. */
static double reuse_rate(uint64_t warm_up)
{
	const unsigned int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
	struct ibv_context *context = open_card();
	struct ibv_pd *pd = must_make(ibv_alloc_pd(context));
	uint8_t *memory = pages_make(REUSED_SIZE);
	uint64_t start = clock_now(), count = 0;
	double seconds;

	memset(memory, 1, REUSED_SIZE);
	while (count <= warm_up || clock_now() < start + COMMAND_TIME) {
		if (count++ == warm_up)
			start = clock_now();
		must(ibv_dereg_mr(must_make(ibv_reg_mr(pd, memory, REUSED_SIZE, access))));
	}
	seconds = seconds_since(start);
	must(ibv_dealloc_pd(pd));
	must(ibv_close_device(context));
	pages_free(memory, REUSED_SIZE);
	return (double)(count - warm_up) / seconds / 1000;
}

static int32_t spare_firmware_pages(struct ibv_context *context)
{
	struct prm_query_pages_in in = { 0 };
	struct prm_query_pages_out out;

	prm_set(mbox_in, (struct prm_mbox_in *)&in, opcode, PRM_CMD_OP_QUERY_PAGES);
	prm_set(mbox_in, (struct prm_mbox_in *)&in, op_mod, PRM_POST_INIT_PAGES);
	must(mlx5dv_devx_general_cmd(context, &in, sizeof(in), &out, sizeof(out)));
	return -(int32_t)prm_get(query_pages_out, &out, num_pages);
}

static uint64_t peak_resident_bytes(void)
{
	struct rusage usage;

	must(getrusage(RUSAGE_SELF, &usage));
	return (uint64_t)usage.ru_maxrss * KIB;
}

/* A hypervisor may take free memory away, and then its first use costs more than all the rest. */
static void warm_memory(struct rendezvous *meeting, uint64_t size)
{
	uint8_t *memory = pages_make(size);

	madvise(memory, size, MADV_HUGEPAGE);
	for (uint64_t offset = 0; offset < size; offset += PRM_ADAPTER_PAGE_SIZE)
		memory[offset] = 1;
}

/*
 * Firmware asks for the pages as the card opens, writes to each, and offers them all back. The
 * time runs from before the open until they have been resident and firmware no longer has them.
 */
static double page_time(uint64_t pages)
{
	struct ibv_context *context;
	struct wait wait = { 0 };
	uint64_t start;
	double seconds;

	bench_fork(warm_memory, pages * PRM_ADAPTER_PAGE_SIZE * 5 / 4);
	bench_join();
	start = clock_now();
	context = open_card();
	while (peak_resident_bytes() < pages * PRM_ADAPTER_PAGE_SIZE ||
	       spare_firmware_pages(context) > SETTLED_PAGES) {
		keep_waiting(&wait, "firmware's pages to come and go");
		readable_within(mlx5dv_vfio_get_events_fd(context), 1);
		must(mlx5dv_vfio_process_events(context));
	}
	seconds = seconds_since(start);
	must(ibv_close_device(context));
	return seconds * NS_PER_S / (double)pages;
}

/* Opens and closes the card ten times. */
static double open_time(uint64_t count)
{
	uint64_t start = clock_now();

	for (uint64_t i = 0; i < count; i++)
		must(ibv_close_device(open_card()));
	return seconds_since(start) * 1000 / (double)count;
}

#define BESIDE_STOCK(setting, measure, argument)                                    \
	.ours = { "bareverbs", BENCH_DRIVER_VFIO, { setting }, measure, argument }, \
	.peer = { bench_stock_label, BENCH_STOCK_VFIO, { setting }, measure, argument }

static const struct bench_row control_rows[] = {
	{
		.name = "control-commands",
		.title = "Firmware commands from one thread",
		.unit = "k/s",
		BESIDE_STOCK(NULL, command_rate, 1),
		.bound = BENCH_AT_LEAST,
		.goal = 3,
	},
	{
		.name = "control-slow",
		.title = "Commands of 200 us from one thread",
		.unit = "k/s",
		BESIDE_STOCK("BAREVERBS_FAULT=cmd-latency-us=200", command_rate, 1),
		.bound = BENCH_AT_LEAST,
		.goal = 1,
	},
	{
		.name = "control-threads",
		.title = "Commands of 200 us from 16 threads",
		.unit = "k/s",
		BESIDE_STOCK("BAREVERBS_FAULT=cmd-latency-us=200", command_rate, MOST_THREADS),
		.bound = BENCH_AT_LEAST,
		.goal = 8,
	},
	{
		.name = "control-regions",
		.title = "Register 30,000 regions, release them at random",
		.unit = "k/s",
		BESIDE_STOCK(NULL, region_rate, REGIONS),
		.bound = BENCH_AT_LEAST,
		.goal = 5,
		.samples = 3,
	},
	{
		.name = "control-reuse",
		.title = "Register and release a region, warm, with commands of 200 us",
		.unit = "k/s",
		BESIDE_STOCK("BAREVERBS_FAULT=cmd-latency-us=200", reuse_rate, WARM_UP),
		.bound = BENCH_AT_LEAST,
		.goal = 10,
	},
	{
		.name = "control-pages",
		.title = "Give and take 262,144 firmware pages",
		.unit = "ns/page",
		BESIDE_STOCK(PAGE_CYCLE(MANY_PAGES), page_time, MANY_PAGES),
		.bound = BENCH_AT_MOST,
		.goal = 1,
		.samples = 3,
	},
	{
		.name = "control-open",
		.title = "Open and close",
		.unit = "ms",
		BESIDE_STOCK(NULL, open_time, OPENS),
		.bound = BENCH_AT_MOST,
		.goal = 0.8,
	},
	{
		.name = "control-scale",
		.title = "Ten times as many firmware pages",
		.unit = "ns/page",
		.ours = { "262,144",
			  BENCH_DRIVER_VFIO,
			  { PAGE_CYCLE(MANY_PAGES) },
			  page_time,
			  MANY_PAGES },
		.peer = { "26,214",
			  BENCH_DRIVER_VFIO,
			  { PAGE_CYCLE(FEW_PAGES) },
			  page_time,
			  FEW_PAGES },
		.bound = BENCH_AT_MOST,
		.goal = 1.5,
		.samples = 3,
	},
};

BENCH_ROWS(control_rows)
