/* SPDX-License-Identifier: MIT */
/*
 * A client of a shared card, beside a sole owner. Both use the emulated /dev/vfio, which reaches
 * one process's memory only, so the client's owner is a second copy of the driver in that process.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/bench.h"

#define SLOW_FIRMWARE "BAREVERBS_FAULT=cmd-latency-us=200"
#define CLIENT "BAREVERBS_TEST_OWNER=bench"
#define AS_CLIENT SOURCE_FOLDER "/tests/share/as-client"
#define INSTRUCTIONS (SOURCE_FOLDER "/bench/count-instructions")
#define REGIONS 500
#define REGION_SIZE (64 * KIB)

/* The regions are all there at once, so that no key is used twice. */
static double registration_time(uint64_t unused)
{
	struct rig *rig = rig_open();
	uint8_t *memory = pages_make(REGIONS * REGION_SIZE);
	struct ibv_mr *regions[REGIONS];
	uint64_t start;
	double seconds;

	memset(memory, 1, REGIONS * REGION_SIZE);
	start = clock_now();
	for (size_t i = 0; i < REGIONS; i++)
		regions[i] = must_make(
			ibv_reg_mr(rig->pd, memory + i * REGION_SIZE, REGION_SIZE, ACCESS_ALL));
	for (size_t i = 0; i < REGIONS; i++)
		must(ibv_dereg_mr(regions[i]));
	seconds = seconds_since(start);
	pages_free(memory, REGIONS * REGION_SIZE);
	rig_close(rig);
	return seconds * 1e6 / REGIONS;
}

static double instructions(uint64_t as_client)
{
	char *command, *owner;
	double count;

	must(asprintf(&command, "%s/cli/bareverbs", bench_build_folder()) < 0);
	must(asprintf(&owner, "%s/" BENCH_OWNER_LIBRARY, bench_build_folder()) < 0);
	must(setenv("BAREVERBS_TEST_OWNER", "hotpath", true));
	count = bench_number_from((const char *[]){ command, "run", "--device", BENCH_PCI_ADDRESS,
						    "--", as_client ? AS_CLIENT : "env",
						    as_client ? owner : "--", INSTRUCTIONS,
						    bench_build_folder(), "post_send", "1", NULL });
	free(command);
	free(owner);
	return count;
}

static const struct bench_row sharing_rows[] = {
	{
		.name = "shared-post",
		.title = "Post and poll an 8-byte write on a shared card",
		.unit = "instructions",
		.ours = { "client", .measure = instructions, true },
		.peer = { "sole owner", .measure = instructions, false },
		.bound = BENCH_AT_MOST,
		.goal = 1,
		.samples = 1,
	},
	{
		.name = "shared-regions",
		.title = "Register and release 64 KiB on a shared card, with commands of 200 us",
		.unit = "us",
		.ours = { "client",
			  BENCH_CLIENT_VFIO,
			  { SLOW_FIRMWARE, CLIENT },
			  registration_time,
			  0 },
		.peer = { "sole owner",
			  BENCH_DRIVER_VFIO,
			  { SLOW_FIRMWARE },
			  registration_time,
			  0 },
		.bound = BENCH_AT_MOST,
		.goal = 1.5,
	},
};

BENCH_ROWS(sharing_rows)
