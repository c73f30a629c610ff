/* SPDX-License-Identifier: MIT */
/* The host's side of the check: it tells the model who calls, and prints what the model finds. */
#include <stdio.h>
#include <string.h>

#include "check/stack.h"
#include "model/check.h"
#include "model/host/internal.h"
#include "model/wire/sys.h"
#include "util/clock.h"
#include "util/env.h"
#include "util/log.h"

/* A thread that has run for this long has had its chance to poll. */
#define ENOUGH_CPU_TIME (2 * NS_PER_MS)

/* The kernel's clock of one thread's CPU time: MAKE_THREAD_CPUCLOCK() with CPUCLOCK_SCHED. */
#define THREAD_CLOCK(thread) ((clockid_t)(~(thread) << 3 | 6))

static _Thread_local uint32_t own_id;

/* By thread id, roughly: those that may sleep on a host's lock, and would rather go on. */
static atomic_uint entering[64];

static uint32_t this_thread(void)
{
	if (!own_id)
		own_id = gettid();
	return own_id;
}

static void forget_threads(void)
{
	own_id = 0;
	memset(entering, 0, sizeof(entering));
}

static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_threads);
}

static void enter(struct host *host)
{
	atomic_uint *count = &entering[this_thread() % ARRAY_SIZE(entering)];

	++*count;
	host_lock(host);
	--*count;
}

/* Its state follows its name, which may hold anything. A thread that cannot be found sleeps. */
static bool is_asleep(uint32_t thread)
{
	char text[64];
	const char *name_end;
	ssize_t length;
	int fd;

	snprintf(text, sizeof(text), "/proc/self/task/%u/stat", thread);
	fd = sys_open(text, O_RDONLY, 0);
	length = fd < 0 ? 0 : sys_read(fd, text, sizeof(text));
	sys_close(fd);
	name_end = length > 2 ? memrchr(text, ')', length - 2) : NULL;
	return !name_end || !strchr("RDTt", name_end[2]);
}

static enum model_thread_state state_of(uint32_t thread, uint64_t *mark)
{
	struct timespec time;
	uint64_t used;

	if ((is_asleep(thread) && !entering[thread % ARRAY_SIZE(entering)]) ||
	    syscall(SYS_clock_gettime, THREAD_CLOCK(thread), &time))
		return MODEL_THREAD_SLEEPS;
	used = time.tv_sec * NS_PER_S + time.tv_nsec + 1;
	*mark = *mark ?: used;
	return used - *mark < ENOUGH_CPU_TIME ? MODEL_THREAD_HELD_UP : MODEL_THREAD_RUNS;
}

/* Our driver, on the other side of an emulated /dev/vfio, finds two kinds with their stacks. */
static void on_finding(void *opaque, enum finding kind, uint32_t stack, const char *cause)
{
	const struct host *host = opaque;

	if (!host->beside_driver || (kind != FINDING_DEREGISTERED && kind != FINDING_CQ_OVERRUN))
		finding_report(kind, stack, "%s", cause);
}

int host_start_check(struct host *host, const struct host_settings *settings)
{
	static const struct model_observer observer = { on_finding, state_of };
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	const int error = checking() ? findings_start() : 0;

	if (error || !checking())
		return error;
	host->beside_driver = !settings->quiet && !env_flag("BAREVERBS_STOCK");
	pthread_once(&once, watch_forks);
	host->checking = model_check_start(host->model, &observer);
	return host->checking ? 0 : refuse(ENOMEM, "no memory for the check");
}

void host_checked_write(struct host *host, uint64_t offset, const void *data, size_t length)
{
	const struct model_caller caller = { stack_capture(), this_thread() };

	enter(host);
	model_check_write(host->model, clock_now(), caller, offset, data, length);
	host_advance(host);
	host_note_write(host, offset);
	host_unlock(host);
}

void host_checked_poll(struct host *host)
{
	enum model_poll outcome;

	enter(host);
	outcome = model_check_poll(host->model, clock_now(), this_thread());
	if (outcome == MODEL_POLL_STARTED)
		host_advance(host);
	host_unlock(host);

	/* A poll that brings the thread's own work nearer is no reason to give up the core. */
	if (outcome != MODEL_POLL_IDLE)
		host_yield_if_idle(true);
}

void host_event_taken(struct host *host, uint32_t cqn)
{
	if (!host->checking)
		return;
	enter(host);
	model_check_event_taken(host->model, cqn);
	host_unlock(host);
}
