/* SPDX-License-Identifier: MIT */
/* The rows whose peer needs a kernel driver. Each sample boots the guest, and runs a script. */
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/bench.h"

#define GUEST (SOURCE_FOLDER "/tests/guest/run")
#define INSTRUCTIONS (SOURCE_FOLDER "/bench/count-instructions")
#define PERFTEST (SOURCE_FOLDER "/bench/run-perftest")
#define CONNECTIONS (SOURCE_FOLDER "/bench/run-connections")

double bench_number_from(const char *const command[])
{
	posix_spawn_file_actions_t actions;
	char text[64] = "";
	int output[2], status;
	FILE *stream;
	pid_t pid;

	must(setenv("BAREVERBS_BUILD", bench_build_folder(), 1));
	must(pipe2(output, O_CLOEXEC));
	must(posix_spawn_file_actions_init(&actions));
	must(posix_spawn_file_actions_adddup2(&actions, output[1], STDOUT_FILENO));
	must(posix_spawn(&pid, command[0], &actions, NULL, (char **)command, environ));
	posix_spawn_file_actions_destroy(&actions);
	close(output[1]);
	stream = must_make(fdopen(output[0], "r"));
	if (!fgets(text, sizeof(text), stream) || waitpid(pid, &status, 0) != pid || status)
		support_fail("%s failed", command[0]);
	fclose(stream);
	return strtod(text, NULL);
}

enum { NEW_INTERFACE = 1, BATCHED = 2, STOCK = 4 };

static double instructions(uint64_t how)
{
	return bench_number_from((const char *[]){
		GUEST, "--driver", how & STOCK ? "kernel" : "vfio", "--", INSTRUCTIONS,
		bench_build_folder(), how & NEW_INTERFACE ? "wr" : "post_send",
		how & BATCHED ? "32" : "1", NULL });
}

static double frame_instructions(uint64_t how)
{
	return bench_number_from((const char *[]){
		GUEST, "--driver", how & STOCK ? "kernel" : "vfio", "--link", "roce", "--",
		INSTRUCTIONS, bench_build_folder(), "raw", "1", NULL });
}

static double perftest(const char *provider, uint64_t size)
{
	return bench_number_from((const char *[]){ GUEST, "--no-card", "--", PERFTEST,
						   bench_build_folder(), provider,
						   size == 8 ? "rate" : "bandwidth", NULL });
}

static double perftest_on_model(uint64_t size)
{
	return perftest("model", size);
}

static double perftest_on_soft_roce(uint64_t size)
{
	return perftest("soft-roce", size);
}

static double connections(uint64_t on_model)
{
	return bench_number_from((const char *[]){ GUEST, "--no-card", "--", CONNECTIONS,
						   bench_build_folder(),
						   on_model ? "model" : "soft-roce", NULL });
}

/* A count does not vary, so one sample is enough. */
#define INSTRUCTION_ROW(suffix, words, how)                                                   \
	{                                                                                     \
		.name = "hardware-" suffix, .title = "Post and poll an 8-byte write: " words, \
		.unit = "instructions",                                                       \
		.ours = { "bareverbs on vfio-pci", .measure = instructions, (how) },          \
		.peer = { "libmlx5 on mlx5_ib", .measure = instructions, (how) | STOCK },     \
		.bound = BENCH_AT_MOST, .goal = 0.4, .samples = 1, .guest = true,             \
	}

#define PERFTEST_ROW(suffix, words, in_unit, size, least)                                         \
	{                                                                                         \
		.name = "perftest-" suffix, .title = "ib_write_bw in the guest: " words,          \
		.unit = (in_unit), .ours = { "bareverbs", .measure = perftest_on_model, (size) }, \
		.peer = { "Soft-RoCE", .measure = perftest_on_soft_roce, (size) },                \
		.bound = BENCH_AT_LEAST, .goal = (least), .samples = 3, .guest = true,            \
	}

static const struct bench_row rows[] = {
	INSTRUCTION_ROW("post-1", "ibv_post_send, singly", 0),
	INSTRUCTION_ROW("post-32", "ibv_post_send, 32 at once", BATCHED),
	INSTRUCTION_ROW("wr-1", "ibv_wr_*, singly", NEW_INTERFACE),
	INSTRUCTION_ROW("wr-32", "ibv_wr_*, 32 at once", NEW_INTERFACE | BATCHED),
	{
		.name = "hardware-raw",
		.title = "Send and receive a 64-byte frame, with both polls",
		.unit = "instructions",
		.ours = { "bareverbs on vfio-pci", .measure = frame_instructions, 0 },
		.peer = { "libmlx5 on mlx5_ib", .measure = frame_instructions, STOCK },
		.bound = BENCH_AT_MOST,
		.goal = 0.6,
		.samples = 1,
		.guest = true,
	},
	PERFTEST_ROW("rate", "8 bytes", "thousand/s", 8, 8),
	PERFTEST_ROW("bandwidth", "64 KiB", "MiB/s", 64 * KIB, 10),
	{
		.name = "cm-rate",
		.title = "Make and end rdma_cm connections in the guest",
		.unit = "per second",
		.ours = { "bareverbs", .measure = connections, true },
		.peer = { "Soft-RoCE", .measure = connections, false },
		.bound = BENCH_AT_LEAST,
		.goal = 1,
		.samples = 3,
		.guest = true,
	},
};

BENCH_ROWS(rows)
