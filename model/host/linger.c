/* SPDX-License-Identifier: MIT */
/*
 * Keeping a program's thread in the model a little longer, when an answer is about to come.
 *
 * Once the program has left, the next packet has to wake the background thread. That takes ten
 * times as long as a peer takes to answer. There are two cases in which it pays to wait:
 *
 *   - The program is about to sleep until a completion event.
 *   - A poll has found a completion, and the program will then watch memory for a peer's write.
 *     That shows in writes that the background thread had to take just after a poll.
 *
 * Each wait has a short limit. One that was in vain is followed by chances that are passed over,
 * twice as many each time, so a program whose peer is slow spins under a microsecond on average.
 */
#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>

#include "model/host/internal.h"
#include "util/clock.h"
#include "util/intercept.h"

/* Long enough for a peer that was asleep to wake and answer, so that both can then stay awake. */
#define PATIENCE (100 * NS_PER_US)
#define MOST_PASSED_OVER 255

/* An event that comes this soon takes less time than the system calls around a longer wait. */
#define PROMPT_EVENT (3 * NS_PER_US)

/*
 * A write may come that has nothing to do with the completion, which was then held up for nothing.
 * So only the first few may be slow, while the peer wakes; and even prompt ones do not show for
 * ever that the program waits for them.
 */
#define PROMPT_WRITE (5 * NS_PER_US)
#define MOST_SLOW_WRITES 3
#define WRITES_PER_SIGN 4096

/* A program that arms this often without waiting in the call has gone over to poll(). */
#define ARMS_PER_WAIT 32

#define SIGNAL_BIT(number) (UINT64_C(1) << ((number)-1))

/* The kernel ends a thread that causes one of these while it is blocked. */
#define SYNCHRONOUS_SIGNALS \
	(SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGTRAP) | SIGNAL_BIT(SIGSYS))

static bool worth_trying(struct host_backoff *backoff)
{
	if (!backoff->left)
		return true;
	backoff->left--;
	return false;
}

static void note_outcome(struct host_backoff *backoff, bool in_time)
{
	backoff->length = in_time ? 0 : min_u64(2 * backoff->length + 1, MOST_PASSED_OVER);
	backoff->left = backoff->length;
}

/* One poll, by a thread that has the lock. Others get their turn with it afterwards. */
static void poll_and_give_way(struct host *host, unsigned int (*work)(struct host *host))
{
	const bool worked = host_poll_locked(host, work);

	host_unlock(host);
	host_yield_if_idle(worked);
	host_lock_after_others(host);
}

void host_expect_writes(struct host *host)
{
	host->expected_writes = WRITES_PER_SIGN;
}

void host_linger_for_write(struct host *host)
{
	const struct model_counters *counters = model_counters(host->model);
	const uint64_t writes = model_writes_taken(host->model), cqes = counters->cqes;
	const uint64_t start = host->now;
	bool came = false;

	if (writes != host->writes_at_post || !worth_trying(&host->write_backoff))
		return;
	while (!came && counters->cqes == cqes && host->now < start + PATIENCE) {
		poll_and_give_way(host, host_work);
		came = model_writes_taken(host->model) != writes;
	}
	if (came && host->now < start + PROMPT_WRITE) {
		host->slow_writes = 0;
		note_outcome(&host->write_backoff, true);
	} else if (!came || ++host->slow_writes > MOST_SLOW_WRITES) {
		host->slow_writes = 0;
		host->expected_writes = 0;
		note_outcome(&host->write_backoff, false);
	}
	host->expected_writes -= host->expected_writes > 0;
}

/* Whether a signal that has come since @mask was widened would have ended a read() with EINTR. */
static bool signal_interrupts(uint64_t mask)
{
	uint64_t pending = 0;

	direct_call(SYS_rt_sigpending, &pending, sizeof(pending));
	for (pending &= ~mask; pending; pending &= pending - 1) {
		struct sigaction action;

		if (!sigaction(__builtin_ctzll(pending) + 1, NULL, &action) &&
		    action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN &&
		    !(action.sa_flags & SA_RESTART))
			return true;
	}
	return false;
}

static bool linger_for_event(struct host *host, const atomic_uint *events)
{
	const uint64_t start = clock_now(), deadline = start + PATIENCE;

	host->arms_before_sleep = ARMS_PER_WAIT;
	host->uncounted_polls = 0;
	do
		poll_and_give_way(host, host_work_and_handle);
	while (!atomic_load(events) && host->now < deadline);
	note_outcome(&host->event_backoff, atomic_load(events) && host->now < deadline);
	host->events_are_prompt = atomic_load(events) && host->now < start + PROMPT_EVENT;
	return atomic_load(events);
}

/* For a program whose last event was prompt. It does not yield, as the peer has its own core. */
static bool catch_prompt_event(struct host *host, const atomic_uint *events)
{
	uint64_t deadline;

	host_lock(host);
	deadline = clock_now() + PROMPT_EVENT;
	while (host->events_are_prompt && !atomic_load(events)) {
		host->arms_before_sleep = ARMS_PER_WAIT;
		host_poll_locked(host, host_work_and_handle);
		host->events_are_prompt = host->now < deadline;
	}
	host_unlock(host);
	return atomic_load(events);
}

/* Programs end the wait with a signal, so one that comes meanwhile is kept until the outcome. */
static int await_with_signals_held(struct host *host, const atomic_uint *events)
{
	const uint64_t blocked = ~SYNCHRONOUS_SIGNALS;
	bool came = false, interrupted;
	uint64_t mask = 0;

	direct_call(SYS_rt_sigprocmask, SIG_BLOCK, &blocked, &mask, sizeof(mask));
	host_lock(host);
	if (!host->checking && worth_trying(&host->event_backoff))
		came = linger_for_event(host, events);
	if (!came) {
		host->arms_before_sleep = 0;
		host_expect_sleep(host);
	}
	host_unlock(host);
	interrupted = !came && signal_interrupts(mask);
	direct_call(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof(mask));
	return interrupted ? -EINTR : 0;
}

int host_await(struct host *host, const atomic_uint *events, int fd)
{
	if (catch_prompt_event(host, events) || direct_call(SYS_fcntl, fd, F_GETFL) & O_NONBLOCK)
		return 0;
	return await_with_signals_held(host, events);
}
