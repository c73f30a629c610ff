/* SPDX-License-Identifier: MIT */
/*
 * The supervisor of the soak test. Usage: soak [SECONDS [SEED]]
 *
 * The seed fixes the data, and what is done to whom and when. It cannot fix how the processes
 * interleave. All runs on two CPUs, with a network and a /dev/shm of 64 MiB of its own.
 */
#include "tests/interop/soak/soak.h"

#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/sandbox.h"
#include "util/rng.h"

#define GROUPS 3
#define TICK_US 20000
#define MEAN_CALM (1500 * NS_PER_MS) /* between two mishaps */
#define LONGEST_ABSENCE (3 * NS_PER_S)
#define REPORT_PERIOD (30 * NS_PER_S)

/* The smallest rings of all pairs, and each card's notes. */
#define SHM_AT_REST (2 * MIB)

struct worker {
	struct group *group;
	unsigned int rank;
	pid_t pid; /* 0 between lives */
	bool ending, killed, stopped;
	uint64_t due; /* when to start it or let it go on, or by when it must have ended */
};

/* What a worker that is never restarted has taken from the system. */
struct footprint {
	unsigned int kib, mappings, descriptors, threads;
};

static struct group *groups;
static struct worker workers[GROUPS * GROUP_MOST];
static unsigned int worker_count, mishaps;
static struct rng rng;
static int complaints; /* the workers' standard error */

unsigned int count_entries(const char *folder)
{
	DIR *listing = must_make(opendir(folder));
	unsigned int count = 0;

	for (const struct dirent *entry; (entry = readdir(listing));)
		count += entry->d_name[0] != '.';
	closedir(listing);
	return count;
}

static struct post *post_of(const struct worker *worker)
{
	return &worker->group->posts[worker->rank];
}

static void start(struct worker *worker)
{
	static char name[32];

	post_of(worker)->order = ORDER_WORK;
	post_of(worker)->resting = false;
	post_of(worker)->life++;
	fflush(NULL);
	*worker = (struct worker){ .group = worker->group, .rank = worker->rank, .pid = fork() };
	must(worker->pid < 0 ? errno : 0);
	if (worker->pid)
		return;
	snprintf(name, sizeof(name), "%s worker %u", worker->group->name, worker->rank);
	program_invocation_short_name = name;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	dup2(complaints, STDERR_FILENO);
	worker_run(worker->group, worker->rank);
}

static void end(struct worker *worker, enum order order)
{
	post_of(worker)->ended = post_of(worker)->life;
	post_of(worker)->order = order;
	worker->ending = true;
	worker->due = clock_now() + STALL_LIMIT;
}

/* The first of each group lives throughout, so that a slow leak has time to show. */
static void cause_mishap(void)
{
	struct worker *worker = &workers[rng_below(&rng, worker_count)];
	const uint64_t kind = rng_below(&rng, 5), pause = rng_below(&rng, LONGEST_ABSENCE);

	if (!worker->pid || worker->ending || worker->stopped)
		return;
	if (kind == 0 || !worker->rank) {
		if (worker->group->over_udp)
			return; /* there a stopped peer cannot be told from a dead one */
		must(kill(worker->pid, SIGSTOP));
		worker->stopped = true;
		worker->due = clock_now() + pause;
	} else if (kind <= 2) {
		end(worker, ORDER_WORK);
		worker->killed = true;
		must(kill(worker->pid, SIGKILL));
	} else {
		end(worker, kind == 3 ? ORDER_CLOSE : ORDER_EXIT);
	}
	mishaps++;
}

/* Whatever a worker, its driver or its model has to say is a failure. */
static void check_complaints(void)
{
	char text[4096];
	const ssize_t length = pread(complaints, text, sizeof(text), 0);

	if (length > 0)
		errx(EXIT_FAILURE, "%.*s", (int)length, text);
}

static void watch(struct worker *worker, bool restart)
{
	const uint64_t now = clock_now();
	int status;

	if (worker->pid && waitpid(worker->pid, &status, WNOHANG) == worker->pid) {
		check_complaints();
		if (!worker->ending || status != (worker->killed ? SIGKILL : 0))
			errx(EXIT_FAILURE, "%s worker %u ended with status %#x",
			     worker->group->name, worker->rank, status);
		worker->pid = 0;
		worker->due = now + (uint64_t)post_of(worker)->life % 4 * LONGEST_ABSENCE / 3;
	} else if (now < worker->due) {
		return;
	} else if (!worker->pid) {
		if (restart)
			start(worker);
	} else if (worker->stopped) {
		must(kill(worker->pid, SIGCONT));
		worker->stopped = false;
	} else if (worker->ending) {
		errx(EXIT_FAILURE, "%s worker %u does not end", worker->group->name, worker->rank);
	}
}

static void tick(bool restart)
{
	usleep(TICK_US);
	check_complaints();
	for (unsigned int i = 0; i < worker_count; i++)
		watch(&workers[i], restart);
}

static void report(uint64_t began)
{
	for (const struct group *group = groups; group < groups + GROUPS; group++)
		printf("%4" PRIu64 " s %-11s %8" PRIu64 " requests, the slowest %4.1f s; %6" PRIu64
		       " MiB; %4" PRIu64 " connections; %6" PRIu64 " errors from ended peers\n",
		       (clock_now() - began) / NS_PER_S, group->name, group->requests,
		       (double)group->slowest / NS_PER_S, group->bytes / MIB, group->connections,
		       group->explained_errors);
	fflush(stdout);
}

static void stir(uint64_t began, uint64_t until)
{
	uint64_t next_mishap = clock_now() + MEAN_CALM, next_report = clock_now() + REPORT_PERIOD;

	for (unsigned int i = 0; i < worker_count; i++)
		post_of(&workers[i])->order = ORDER_WORK;
	while (clock_now() < until) {
		tick(true);
		if (clock_now() > next_mishap) {
			cause_mishap();
			next_mishap += rng_below(&rng, 2 * MEAN_CALM);
		}
		if (clock_now() > next_report) {
			report(began);
			next_report += REPORT_PERIOD;
		}
	}
}

/* Until all are back and connected, all requests are done, and the rings have shrunk. */
static void come_to_rest(void)
{
	const uint64_t deadline = clock_now() + 2 * STALL_LIMIT;

	for (unsigned int i = 0; i < worker_count; i++)
		post_of(&workers[i])->resting = false;
	for (unsigned int resting = 0;
	     resting < worker_count || sandbox_shm_in_use() > SHM_AT_REST;) {
		if (clock_now() > deadline)
			errx(EXIT_FAILURE,
			     "%u of %u workers are at rest, and /dev/shm holds %zu KiB", resting,
			     worker_count, sandbox_shm_in_use() / KIB);
		tick(true);
		resting = 0;
		for (const struct worker *it = workers; it < workers + worker_count; it++) {
			if (!it->pid || it->ending)
				continue;
			post_of(it)->order = ORDER_REST;
			resting += post_of(it)->resting && !it->stopped;
		}
	}
}

static struct footprint footprint_of(const struct worker *worker)
{
	struct footprint footprint = { 0 };
	char text[512];
	FILE *file;

	snprintf(text, sizeof(text), "/proc/%d/fd", worker->pid);
	footprint.descriptors = count_entries(text);
	snprintf(text, sizeof(text), "/proc/%d/task", worker->pid);
	footprint.threads = count_entries(text);
	snprintf(text, sizeof(text), "/proc/%d/smaps", worker->pid);
	file = must_make(fopen(text, "re"));
	while (fgets(text, sizeof(text), file)) {
		if (strncmp(text, "Anonymous:", strlen("Anonymous:")) != 0)
			continue;
		footprint.kib += strtoul(text + strlen("Anonymous:"), NULL, 10);
		footprint.mappings++;
	}
	fclose(file);
	return footprint;
}

/* The margins are for buffers that had not all been touched at first. */
static void compare(const struct worker *worker, const struct footprint *before)
{
	const struct footprint after = footprint_of(worker);

	printf("%-11s worker 0: %u to %u KiB, %u to %u mappings, %u to %u descriptors, "
	       "%u to %u threads\n",
	       worker->group->name, before->kib, after.kib, before->mappings, after.mappings,
	       before->descriptors, after.descriptors, before->threads, after.threads);
	if (after.kib > before->kib + 32 * KIB || after.mappings > before->mappings * 5 / 4 ||
	    after.descriptors > before->descriptors + 16 || after.threads > before->threads)
		errx(EXIT_FAILURE, "it leaks");
}

static void close_all(void)
{
	for (unsigned int i = 0; i < worker_count; i++)
		end(&workers[i], ORDER_CLOSE);
	for (unsigned int i = 0; i < worker_count; i++)
		while (workers[i].pid)
			tick(false);
	if (count_entries("/dev/shm"))
		errx(EXIT_FAILURE, "files are left in /dev/shm");
	for (const struct group *group = groups; group < groups + GROUPS; group++)
		if (!group->bytes || !group->page_faults)
			errx(EXIT_FAILURE, "group %s moved no data, or paged none", group->name);
}

static void keep_to_two_cpus(void)
{
	cpu_set_t cpus;

	must(sched_getaffinity(0, sizeof(cpus), &cpus));
	for (int cpu = CPU_SETSIZE - 1; CPU_COUNT(&cpus) > 2; cpu--)
		CPU_CLR(cpu, &cpus);
	must(sched_setaffinity(0, sizeof(cpus), &cpus));
}

static void make_groups(void)
{
	groups = sandbox_shared(GROUPS * sizeof(*groups));
	groups[0] = (struct group){ .name = "ib-fabric", .link = "ib", .size = GROUP_MOST };
	groups[1] = (struct group){ .name = "roce-fabric", .link = "roce", .size = 4 };
	groups[2] =
		(struct group){ .name = "roce-udp", .link = "roce", .over_udp = true, .size = 4 };
	for (struct group *group = groups; group < groups + GROUPS; group++) {
		group->seed = rng_next(&rng);
		for (unsigned int rank = 0; rank < group->size; rank++)
			workers[worker_count++] = (struct worker){ .group = group, .rank = rank };
	}
}

static uint64_t number_from(const char *text)
{
	char *end;
	const uint64_t number = strtoull(text, &end, 0);

	if (!*text || *end)
		errx(2, "\"%s\" is not a number; usage: soak [SECONDS [SEED]]", text);
	return number;
}

int main(int argc, char **argv)
{
	const uint64_t length = (argc > 1 ? number_from(argv[1]) : 600) * NS_PER_S;
	const uint64_t began = clock_now();
	struct footprint early[ARRAY_SIZE(workers)] = { 0 };

	rng.state = argc > 2 ? number_from(argv[2]) : 1;
	printf("soaking for %" PRIu64 " s with seed %" PRIu64 "\n", length / NS_PER_S, rng.state);
	sandbox_enter();
	keep_to_two_cpus();
	complaints = memfd_create("complaints", 0);
	must(fcntl(complaints, F_SETFL, O_APPEND));
	make_groups();

	stir(began, began + length / 4);
	come_to_rest();
	for (unsigned int i = 0; i < worker_count; i++)
		if (!workers[i].rank)
			early[i] = footprint_of(&workers[i]);
	stir(began, max_u64(began + length, clock_now() + length / 2));
	come_to_rest();
	for (unsigned int i = 0; i < worker_count; i++)
		if (!workers[i].rank)
			compare(&workers[i], &early[i]);
	close_all();
	report(began);
	printf("%u times a worker was stopped, killed or told to exit\n1 passed, 0 failed\n",
	       mishaps);
	return EXIT_SUCCESS;
}
