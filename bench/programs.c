/* SPDX-License-Identifier: MIT */
/* perftest and UCX on the model: a server and its client, unmodified, in a network of their own. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/bench.h"

/* The figures in the last line of results, counted from 0. */
enum column {
	PERFTEST_BANDWIDTH = 3,
	PERFTEST_MEAN_LATENCY = 5,
	UCX_LATENCY = 3,
	UCX_BANDWIDTH = 5,
	UCX_RATE = 7,
};

struct program {
	const char *launcher; /* arguments of the bareverbs command; NULL to run without it */
	const char *command; /* the client's has the server's address too */
	enum column column;
	bool pinned; /* each process, with all its threads, has one CPU */
};

static pid_t start(const struct program *program, unsigned int side, int output)
{
	const pid_t pid = fork();
	char line[256];

	must(pid < 0 ? errno : 0);
	if (pid)
		return pid;
	must(prctl(PR_SET_PDEATHSIG, SIGKILL));
	if (program->pinned)
		bench_take_cpu(side);
	dup2(output, STDOUT_FILENO);
	snprintf(line, sizeof(line), "exec %s %s %s %s",
		 program->launcher ? "\"$0\"/cli/bareverbs" : "", program->launcher ?: "",
		 program->command, side ? "127.0.0.1" : "");
	execl("/bin/sh", "sh", "-c", line, bench_build_folder(), (char *)NULL);
	support_fail("cannot run /bin/sh: %s", strerror(errno));
}

/* The network is new, so any socket that listens is the server's. */
static bool something_listens(void)
{
	FILE *sockets = must_make(fopen("/proc/self/net/tcp", "re"));
	bool found = false;
	char line[256];

	while (!found && fgets(line, sizeof(line), sockets))
		found = strstr(line, " 00000000:0000 0A ");
	fclose(sockets);
	return found;
}

/* Results are the lines that begin with a number. Spaces or commas part their figures. */
static double read_figure(int input, enum column column)
{
	FILE *stream = must_make(fdopen(input, "r"));
	double figure = 0;
	char line[256];

	while (fgets(line, sizeof(line), stream)) {
		char *at = line, *end = line;
		double value = 0;

		for (unsigned int i = 0; i <= column && end; i++) {
			value = strtod(at, &end);
			end = end == at ? NULL : end;
			at = end ? end + strspn(end, ",") : at;
		}
		figure = end ? value : figure;
	}
	fclose(stream);
	return figure;
}

static void finish(pid_t pid, const struct program *program)
{
	int status;

	if (waitpid(pid, &status, 0) != pid || status)
		support_fail("%s failed", program->command);
}

static double run_pair(const struct program *program)
{
	struct wait wait = { 0 };
	pid_t server, client;
	double figure;
	int output[2];

	bench_enter_network();
	server = start(program, 0, open("/dev/null", O_WRONLY | O_CLOEXEC));
	while (!something_listens())
		keep_waiting(&wait, program->command);
	must(pipe2(output, O_CLOEXEC));
	client = start(program, 1, output[1]);
	close(output[1]);
	figure = read_figure(output[0], program->column);
	finish(client, program);
	finish(server, program);
	if (figure <= 0)
		support_fail("%s gave no figure", program->command);
	return figure;
}

/* UCX_TLS, in the row's environment, chooses the transport. */
#define UCX_TAG_LAT "ucx_perftest -f -v -t tag_lat -s 8 -n 200000"
#define UCX_TAG_RATE "ucx_perftest -f -v -t tag_bw -s 8 -n 2000000"
#define UCX_TAG_BW "ucx_perftest -f -v -t tag_bw -s 65536 -n 50000 -w 1000"

enum {
	TAG_LAT,
	TAG_LAT_SHARED,
	TAG_RATE,
	TAG_RATE_SHARED,
	TAG_BW,
	TAG_BW_SHARED,
	SEND_LAT,
	SEND_LAT_PINNED,
	SEND_LAT_EVENTS,
	WRITE_LAT,
	WRITE_LAT_PINNED,
	READ_BW,
	WRITE_BW,
};

static const struct program programs[] = {
	[TAG_LAT] = { "run --", UCX_TAG_LAT, .column = UCX_LATENCY },
	[TAG_LAT_SHARED] = { NULL, UCX_TAG_LAT, .column = UCX_LATENCY },
	[TAG_RATE] = { "run --", UCX_TAG_RATE, .column = UCX_RATE },
	[TAG_RATE_SHARED] = { NULL, UCX_TAG_RATE, .column = UCX_RATE },
	[TAG_BW] = { "run --", UCX_TAG_BW, .column = UCX_BANDWIDTH },
	[TAG_BW_SHARED] = { NULL, UCX_TAG_BW, .column = UCX_BANDWIDTH },
	[SEND_LAT] = { "run --", "ib_send_lat -F -s 8 -n 50000", .column = PERFTEST_MEAN_LATENCY },
	[SEND_LAT_PINNED] = { "run --", "ib_send_lat -F -s 8 -n 50000",
			      .column = PERFTEST_MEAN_LATENCY, true },
	[SEND_LAT_EVENTS] = { "run --", "ib_send_lat -F -s 8 -n 20000 -e",
			      .column = PERFTEST_MEAN_LATENCY },
	[WRITE_LAT] = { "run --", "ib_write_lat -F -s 8 -n 50000",
			.column = PERFTEST_MEAN_LATENCY },
	[WRITE_LAT_PINNED] = { "run --", "ib_write_lat -F -s 8 -n 50000",
			       .column = PERFTEST_MEAN_LATENCY, true },
	[READ_BW] = { "run --", "ib_read_bw -F -N -s 65536 -n 60000",
		      .column = PERFTEST_BANDWIDTH },
	[WRITE_BW] = { "run --", "ib_write_bw -F -N -s 65536 -n 60000",
		       .column = PERFTEST_BANDWIDTH },
};

static double run(uint64_t program)
{
	return run_pair(&programs[program]);
}

static double run_for_millions(uint64_t program)
{
	return run(program) / 1e6;
}

/* perftest with its default sizes and counts. The row's environment turns the check on. */
enum { DEFAULT_WRITE_BW, DEFAULT_SEND_LAT, DEFAULT_WRITE_LAT };

static const struct program default_runs[] = {
	[DEFAULT_WRITE_BW] = { "run --", "ib_write_bw -F", .column = PERFTEST_BANDWIDTH },
	[DEFAULT_SEND_LAT] = { "run --", "ib_send_lat -F", .column = PERFTEST_MEAN_LATENCY },
	[DEFAULT_WRITE_LAT] = { "run --", "ib_write_lat -F", .column = PERFTEST_MEAN_LATENCY },
	{ "run --", "ib_read_bw -F", .column = PERFTEST_BANDWIDTH },
	{ "run --", "ib_send_bw -F", .column = PERFTEST_BANDWIDTH },
	{ "run --", "ib_atomic_bw -F", .column = PERFTEST_BANDWIDTH },
	{ "run --", "ib_read_lat -F", .column = PERFTEST_MEAN_LATENCY },
	{ "run --", "ib_atomic_lat -F", .column = PERFTEST_MEAN_LATENCY },
};

static double run_default(uint64_t program)
{
	return run_pair(&default_runs[program]);
}

static double time_default_runs(uint64_t unused)
{
	const uint64_t start = clock_now();

	for (size_t i = 0; i < ARRAY_SIZE(default_runs); i++)
		run_default(i);
	return seconds_since(start);
}

#define CHECK_ROW(row_name, row_title, row_unit, function, argument, row_bound, row_goal)        \
	{                                                                                        \
		.name = (row_name), .title = (row_title), .unit = (row_unit),                    \
		.ours = { "--check", BENCH_PLAIN, { "BAREVERBS_CHECK=1" }, function, argument }, \
		.peer = { "without", .measure = (function), argument }, .bound = (row_bound),    \
		.goal = (row_goal), .samples = 3                                                 \
	}

#define VERBS "UCX_TLS=rc_verbs,ud_verbs", "BAREVERBS_DIRECT=0"
#define DIRECT "UCX_TLS=rc_x"
#define SHARED "UCX_TLS=posix,cma"

static const struct bench_row rows[] = {
	{
		.name = "ucx-latency",
		.title = "ucx_perftest tag_lat, 8 bytes",
		.unit = "us",
		.ours = { "rc_verbs on the model", BENCH_PLAIN, { VERBS }, run, TAG_LAT },
		.peer = { "UCX's shared memory", BENCH_PLAIN, { SHARED }, run, TAG_LAT_SHARED },
		.bound = BENCH_AT_MOST,
		.goal = 3,
	},
	{
		.name = "ucx-rate",
		.title = "ucx_perftest tag_bw, 8 bytes",
		.unit = "million/s",
		.ours = { "rc_verbs on the model",
			  BENCH_PLAIN,
			  { VERBS },
			  run_for_millions,
			  TAG_RATE },
		.peer = { "UCX's shared memory",
			  BENCH_PLAIN,
			  { SHARED },
			  run_for_millions,
			  TAG_RATE_SHARED },
		.bound = BENCH_AT_LEAST,
		.goal = 0.5,
	},
	{
		.name = "ucx-bandwidth",
		.title = "ucx_perftest tag_bw, 64 KiB",
		.unit = "MiB/s",
		.ours = { "rc_verbs on the model", BENCH_PLAIN, { VERBS }, run, TAG_BW },
		.peer = { "UCX's shared memory", BENCH_PLAIN, { SHARED }, run, TAG_BW_SHARED },
		.bound = BENCH_AT_LEAST,
		.goal = 2,
	},
	{
		.name = "ucx-direct",
		.title = "ucx_perftest tag_lat, 8 bytes, on its own transport",
		.unit = "us",
		.ours = { "rc_x", BENCH_PLAIN, { DIRECT }, run, TAG_LAT },
		.peer = { "rc_verbs", BENCH_PLAIN, { VERBS }, run, TAG_LAT },
		.bound = BENCH_AT_MOST,
		.goal = 1.5,
	},
	{
		.name = "ucx-direct-rate",
		.title = "ucx_perftest tag_bw, 8 bytes, on its own transport",
		.unit = "million/s",
		.ours = { "rc_x", BENCH_PLAIN, { DIRECT }, run_for_millions, TAG_RATE },
		.peer = { "rc_verbs", BENCH_PLAIN, { VERBS }, run_for_millions, TAG_RATE },
		.bound = BENCH_AT_LEAST,
		.goal = 0.67,
	},
	{
		.name = "ucx-direct-bandwidth",
		.title = "ucx_perftest tag_bw, 64 KiB, on its own transport",
		.unit = "MiB/s",
		.ours = { "rc_x", BENCH_PLAIN, { DIRECT }, run, TAG_BW },
		.peer = { "rc_verbs", BENCH_PLAIN, { VERBS }, run, TAG_BW },
		.bound = BENCH_AT_LEAST,
		.goal = 0.67,
	},
	{
		.name = "event-latency",
		.title = "8-byte sends, awaited in ibv_get_cq_event, one way",
		.unit = "us",
		.ours = { "ib_send_lat -e", .measure = run, SEND_LAT_EVENTS },
		.peer = { "an eventfd wake-up", .measure = bench_eventfd_wakeup },
		.bound = BENCH_AT_MOST,
		.goal = 1.15,
	},
	{
		.name = "write-latency",
		.title = "8-byte writes, awaited by reading memory, one way",
		.unit = "us",
		.ours = { "ib_write_lat", .measure = run, WRITE_LAT },
		.peer = { "ib_send_lat", .measure = run, SEND_LAT },
		.bound = BENCH_AT_MOST,
		.goal = 10,
	},
	{
		.name = "write-pinned",
		.title = "The same, with each process held to one CPU",
		.unit = "us",
		.ours = { "ib_write_lat", .measure = run, WRITE_LAT_PINNED },
		.peer = { "ib_send_lat", .measure = run, SEND_LAT_PINNED },
		.bound = BENCH_AT_MOST,
		.goal = 10,
	},
	{
		.name = "read-bandwidth",
		.title = "64 KiB reads between processes",
		.unit = "MiB/s",
		.ours = { "ib_read_bw", .measure = run, READ_BW },
		.peer = { "ib_write_bw", .measure = run, WRITE_BW },
		.bound = BENCH_AT_LEAST,
		.goal = 0.8,
	},
	CHECK_ROW("check-perftest", "perftest's eight default runs, from start to end", "s",
		  time_default_runs, 0, BENCH_AT_MOST, 10),
	CHECK_ROW("check-bandwidth", "What the default ib_write_bw reports", "MiB/s", run_default,
		  DEFAULT_WRITE_BW, BENCH_AT_LEAST, 0.1),
	CHECK_ROW("check-send", "What the default ib_send_lat reports", "us", run_default,
		  DEFAULT_SEND_LAT, BENCH_AT_MOST, 10),
	CHECK_ROW("check-write", "What the default ib_write_lat reports", "us", run_default,
		  DEFAULT_WRITE_LAT, BENCH_AT_MOST, 10),
};

BENCH_ROWS(rows)
