/* SPDX-License-Identifier: MIT */
/*
 * Which thread runs the model, and when.
 *
 * A program's own threads run it whenever they write a register or poll an empty CQ. A background
 * thread runs it at all other times, and sleeps in one of two ways:
 *
 *   on standby   while the program polls. The thread wakes on a timer, only to check that the
 *                program still polls, so that a sender need not make a system call to wake it.
 *   listening    otherwise. A packet wakes it, and so does the model's next timer. An idle card
 *                has no timer, and costs nothing.
 */
#include <sched.h>
#include <sys/prctl.h>

#include "model/host/internal.h"
#include "util/barrier.h"
#include "util/clock.h"
#include "util/thread.h"

/* A program counts as polling for this long after a poll. */
#define POLL_LIFETIME (50 * NS_PER_US)

/* After arming a CQ, a program polls a few times and then sleeps. Those polls do not count. */
#define POLLS_BEFORE_SLEEP 4

/*
 * A program that polls may post for a long time in between. After so many send doorbells in quick
 * succession they poll too, now and then, unless the thread has meanwhile had to deliver something.
 */
#define STREAM_DOORBELLS 8

/* The clock is half the cost of an idle poll. While polls come this quickly, most go without it. */
#define QUICK_POLLS (16 * NS_PER_US)
#define UNTIMED_POLLS 7

/* A sleep on standby is twice as long as the one before, between these bounds. */
#define STANDBY_SHORTEST (50 * NS_PER_US)
#define STANDBY_LONGEST NS_PER_MS

/*
 * A program may poll only now and then. A sender whose packet has waited too long then wakes the
 * thread from standby. If two such wake-ups come within this time, the thread also listens during
 * its next sleeps, and for twice as many each time. A single one is put down to the scheduler.
 */
#define LATE_WAKEUP_WINDOW (250 * NS_PER_US)
#define MOST_LISTENING_SLEEPS 255

/* After so many packets in a row more are likely, and the thread spins for a while to meet them. */
#define STREAM_PACKETS 4
#define SPIN_TIME (50 * NS_PER_US)

/*
 * A spinning thread that yields to a busy program is away for a whole time slice, while a sleeping
 * one is woken at once. After such a yield it does not spin for a while, and for longer if the
 * next attempt goes the same way.
 */
#define YIELD_LOST_SLICE (500 * NS_PER_US)
#define CROWDED_SHORTEST NS_PER_MS
#define CROWDED_LONGEST (256 * NS_PER_MS)

/* The idle rounds between two yields of the spinning thread, if the last found the core free. */
#define ROUNDS_PER_YIELD 16

/* A write that the thread takes between these times after a poll is one to wait for in the poll. */
#define PAUSE_IN_POLLS (5 * NS_PER_US)
#define WRITE_AFTER_POLL (2 * STANDBY_LONGEST)

/*
 * After any work, the thread wakes once more within this time. A program's thread that starts a
 * longer timer, as each send does, then need not wake it.
 */
#define FOLLOW_UP_DELAY (10 * NS_PER_MS)

#define CONGESTION_RETRY NS_PER_MS

/* Shadowed registers are scanned at a fraction of the time for which they have been quiet. */
#define SCAN_FRACTION 8
#define SCAN_LONGEST (8 * NS_PER_MS)

/*
 * The idle polls between two yields. They get fewer if a yield lasts long enough to show that
 * another thread ran, since that may be the peer, and more if not.
 */
#define FEWEST_IDLE_POLLS 2
#define MOST_IDLE_POLLS 256
#define YIELD_RAN_ANOTHER (2 * NS_PER_US)

/*
 * A real-time thread's yield lets no ordinary thread run, though one may hold the lock, serve a
 * page fault or be the peer. When it has polled in vain for this long, it sleeps in between.
 */
#define REAL_TIME_PATIENCE (200 * NS_PER_US)

static void run_model(struct host *host)
{
	host->congested = false;
	host->due = model_progress(host->model, host->now);
}

static void flush(struct host *host)
{
	if (unlikely(host->reporting))
		host_report(host);
	if (!host->wire->ops->flush(host->wire, host->now))
		host->congested = true;
}

/* The program gets its message first if the acknowledgement can wait, and a round is sure to come.
 */
static bool may_pause(struct host *host)
{
	if (!(host->on_standby || host->handler.due) || !model_may_pause(host->model))
		return false;
	host->due = host->now;
	return true;
}

unsigned int host_work(struct host *host)
{
	const struct model_counters *counters = model_counters(host->model);
	const uint64_t sent = counters->tx_packets;
	unsigned int received;
	bool busy, paused;

	host->now = clock_now();
	received = host->wire->ops->receive(host->wire, host_deliver, host);
	busy = host->due <= host->now;
	paused = received && !busy && !host->congested && may_pause(host);
	if (unlikely(host->shadowed) && !paused) {
		run_model(host);
		busy |= model_scan(host->model);
	}
	if (busy || host->congested || (received && !paused))
		run_model(host);
	flush(host);
	return received ?: busy || counters->tx_packets != sent;
}

static uint64_t next_due(const struct host *host)
{
	const uint64_t due = min_u64(host->due, host->wire->due);

	return host->congested ? min_u64(due, host->now + CONGESTION_RETRY) : due;
}

/* The program's thread may never call again: wakes the other if it would oversleep a timer. */
static always_inline void hand_over_to_thread(struct host *host)
{
	if (likely(host->on_standby || next_due(host) >= host->wake_time))
		return;
	host->wake_time = 0;
	host->wire->ops->wake(host->wire);
}

void host_advance(struct host *host)
{
	host->now = clock_now();
	run_model(host);
	flush(host);
	hand_over_to_thread(host);
}

static bool polled_within(const struct host *host, uint64_t time)
{
	return atomic_load_explicit(&host->polled_at, memory_order_relaxed) + time > host->now;
}

void host_advance_after_doorbell(struct host *host)
{
	const uint64_t before = host->now;

	host->now = clock_now();
	host->doorbells = host->now - before < POLL_LIFETIME ? host->doorbells + 1 : 0;
	if (host->doorbells >= STREAM_DOORBELLS && !polled_within(host, POLL_LIFETIME / 2) &&
	    atomic_load_explicit(&host->polled_at, memory_order_relaxed)) {
		atomic_store_explicit(&host->polled_at, host->now, memory_order_relaxed);
		host->wire->ops->receive(host->wire, host_deliver, host);
	}
	run_model(host);
	flush(host);
	hand_over_to_thread(host);
}

void host_drain(struct host *host, uint64_t deadline)
{
	for (host_advance(host);
	     (host->due <= host->now || host->congested) && host->now < deadline;
	     host_advance(host))
		if (host->congested)
			thread_give_way();
}

static _Thread_local unsigned int idle_polls, polls_per_yield;
static _Thread_local uint64_t idle_since;

static never_inline void yield(void)
{
	const uint64_t before = clock_now();

	idle_since = idle_since ?: before;
	if (before - idle_since > REAL_TIME_PATIENCE)
		thread_give_way();
	else
		sched_yield();
	if (clock_now() - before > YIELD_RAN_ANOTHER)
		polls_per_yield = max_u64(polls_per_yield / 4, FEWEST_IDLE_POLLS);
	else
		polls_per_yield = min_u64(polls_per_yield * 2 + 1, MOST_IDLE_POLLS);
	idle_polls = 0;
}

/* Two programs on one core would otherwise each spin away a time slice for every message. */
bool host_yield_if_idle(bool worked)
{
	if (worked) {
		idle_polls = 0;
		idle_since = 0;
	} else if (++idle_polls >= polls_per_yield) {
		yield();
		return true;
	}
	return false;
}

static bool lock_if_free(struct host *host)
{
	guard_enter();
	return !atomic_load_explicit(&host->waiters, memory_order_relaxed) &&
	       !pthread_mutex_trylock(&host->lock);
}

/* True if a poll would find nothing but, perhaps, that some time has passed. */
static always_inline bool surely_idle(struct host *host)
{
	if (!host->untimed_polls || host->congested || host->wire->ops->has_input(host->wire))
		return false;

	/* Before what is due, so that a new request goes ahead of a delayed acknowledgement. */
	if (unlikely(host->shadowed) && model_scan(host->model))
		host->due = 0;
	if (host->due <= host->now)
		return false;
	host->untimed_polls--;
	return true;
}

static never_inline bool poll_in_full(struct host *host, unsigned int (*work)(struct host *host))
{
	bool worked;

	host->doorbells = 0;
	host->wire->hurried = true;
	worked = work(host);
	host->wire->hurried = false;
	if (unlikely(host->uncounted_polls)) {
		host->uncounted_polls--;
	} else {
		if (host->wire->ops->has_input && polled_within(host, QUICK_POLLS))
			host->untimed_polls = UNTIMED_POLLS;
		atomic_store_explicit(&host->polled_at, host->now, memory_order_relaxed);
	}
	hand_over_to_thread(host);
	return worked;
}

bool host_poll_locked(struct host *host, unsigned int (*work)(struct host *host))
{
	return !surely_idle(host) && poll_in_full(host, work);
}

static never_inline bool poll_and_linger(struct host *host)
{
	const uint64_t cqes = model_counters(host->model)->cqes;
	const bool worked = host_poll_locked(host, host_work);

	if (model_counters(host->model)->cqes != cqes)
		host_linger_for_write(host);
	return worked;
}

bool host_poll(struct host *host)
{
	bool worked = false;

	if (unlikely(host->checking))
		host_checked_poll(host);
	if (lock_if_free(host)) {
		worked = unlikely(host->expected_writes)
				 ? poll_and_linger(host)
				 : !surely_idle(host) && poll_in_full(host, host_work);
		host_unlock(host);
	} else if (!atomic_load_explicit(&host->uncounted_polls, memory_order_relaxed)) {
		atomic_store_explicit(&host->polled_at, clock_now(), memory_order_relaxed);
	}

	/*
	 * Much can happen during a yield. Told that its CQ is empty, libfabric's rxm would next
	 * find that the peer has gone, and fail a send whose completion is there by then.
	 */
	return host_yield_if_idle(worked) || worked || host->checking;
}

void host_expect_sleep(struct host *host)
{
	atomic_store_explicit(&host->polled_at, 0, memory_order_relaxed);
	atomic_store_explicit(&host->uncounted_polls, POLLS_BEFORE_SLEEP, memory_order_relaxed);
	host->untimed_polls = 0;
	host->doorbells = 0;
	if (host->on_standby) {
		host->on_standby = false;
		host->wake_time = 0;
		host->wire->ops->wake(host->wire);
	}
}

/* What the background thread remembers from one round to the next. */
struct sleep_policy {
	uint64_t worked_at, standby_period;
	unsigned int streak; /* packets since it last slept */
	unsigned int rounds_to_yield;
	uint64_t crowded_until, crowded_for; /* it shares its core with a busy program */
	uint64_t woken_at; /* when a packet last woke it although the program polls */
	unsigned int listening_sleeps; /* how many sleeps on standby are to listen as well */
	unsigned int listening_sleeps_left;
};

static void note_yield(struct sleep_policy *policy, uint64_t before, uint64_t after)
{
	policy->rounds_to_yield = after - before < YIELD_RAN_ANOTHER ? ROUNDS_PER_YIELD : 0;
	if (after - before < YIELD_LOST_SLICE)
		return;
	policy->crowded_for =
		before < policy->crowded_until + CROWDED_SHORTEST + policy->crowded_for
			? min_u64(4 * policy->crowded_for, CROWDED_LONGEST)
			: CROWDED_SHORTEST;
	policy->crowded_until = after + policy->crowded_for;
}

/* Lets waiting threads have the lock, and any thread the core if @idle. */
static void give_way(struct host *host, struct sleep_policy *policy, bool idle)
{
	const uint64_t before = host->now;

	host_unlock(host);
	if (idle && !policy->rounds_to_yield--) {
		sched_yield();
		note_yield(policy, before, clock_now());
	}
	host_lock_after_others(host);
}

static uint64_t choose_wake_time(const struct host *host, const struct sleep_policy *policy)
{
	const uint64_t quiet = host->now - policy->worked_at;
	uint64_t wake_time = next_due(host);

	if (host->on_standby)
		return host->now + policy->standby_period;
	if (host->shadowed)
		return min_u64(wake_time, host->now + min_u64(quiet / SCAN_FRACTION, SCAN_LONGEST));
	return quiet < FOLLOW_UP_DELAY ? min_u64(wake_time, host->now + FOLLOW_UP_DELAY)
				       : wake_time;
}

/* If the thread was not listening, a sender woke it because the program was slow to poll. */
static void note_early_wakeup(struct sleep_policy *policy, bool listening)
{
	const uint64_t now = clock_now();

	if (!listening) {
		policy->listening_sleeps =
			now - policy->woken_at < LATE_WAKEUP_WINDOW
				? min_u64(2 * policy->listening_sleeps + 1, MOST_LISTENING_SLEEPS)
				: 0;
		policy->listening_sleeps_left = policy->listening_sleeps;
	}
	policy->woken_at = now;
}

/* A thread that has just woken may have taken the holder's core, so it does not spin. */
static void lock_after_sleep(struct host *host)
{
	if (!pthread_mutex_trylock(&host->lock))
		return;
	atomic_fetch_add_explicit(&host->waiters, 1, memory_order_relaxed);
	pthread_mutex_lock(&host->lock);
	atomic_fetch_sub_explicit(&host->waiters, 1, memory_order_relaxed);

	/* A poll is dated by its start, and one that sends much may outlast POLL_LIFETIME. */
	if (!host->uncounted_polls && polled_within(host, STANDBY_LONGEST))
		atomic_store_explicit(&host->polled_at, clock_now(), memory_order_relaxed);
}

static void go_to_sleep(struct host *host, struct sleep_policy *policy, bool polling)
{
	struct wire *wire = host->wire;
	const bool listening = !polling || policy->listening_sleeps_left;
	uint64_t wake_time;

	policy->standby_period = host->on_standby
					 ? min_u64(policy->standby_period * 2, STANDBY_LONGEST)
					 : STANDBY_SHORTEST;
	policy->listening_sleeps_left -= policy->listening_sleeps_left > 0;
	policy->streak = 0;
	host->on_standby = polling;
	wire->ops->listen(wire, listening);

	/* A peer that made room in its ring before listen() sent no wake-up, so try once more. */
	if (host->congested && !polling && host_work(host)) {
		policy->worked_at = host->now;
		return;
	}
	wake_time = host->wake_time = choose_wake_time(host, policy);
	host_unlock(host);
	wire->ops->sleep(wire, wake_time);
	lock_after_sleep(host);
	host->wake_time = 0;

	if (polling && clock_now() < wake_time)
		note_early_wakeup(policy, listening);
}

/* One round, after which it tells the program's threads if they should have waited for a write. */
static unsigned int work_in_background(struct host *host)
{
	const uint64_t writes = model_writes_taken(host->model);
	const uint64_t cqes = model_counters(host->model)->cqes;
	const unsigned int done = host_work_and_handle(host) ?: host->shadow_changed;

	host->shadow_changed = false;
	if (model_writes_taken(host->model) != writes || model_counters(host->model)->cqes != cqes)
		host->doorbells = 0;
	if (model_writes_taken(host->model) != writes && polled_within(host, WRITE_AFTER_POLL) &&
	    !polled_within(host, PAUSE_IN_POLLS))
		host_expect_writes(host);
	return done;
}

static void *background_thread(void *argument)
{
	struct host *host = argument;
	struct sleep_policy policy = { 0 };

	prctl(PR_SET_TIMERSLACK, 5 * NS_PER_US);
	host_lock(host);
	while (!host->stopping) {
		const unsigned int done = work_in_background(host);
		const bool polling = polled_within(host, POLL_LIFETIME);
		const bool expecting = host->shadowed || (policy.streak >= STREAM_PACKETS &&
							  host->now >= policy.crowded_until);

		if (done) {
			policy.worked_at = host->now;
			policy.streak += done;
		}
		if (!polling && (done || (expecting && host->now < policy.worked_at + SPIN_TIME)))
			give_way(host, &policy, !done);
		else
			go_to_sleep(host, &policy, polling);
	}
	host_unlock(host);
	return NULL;
}

int host_start_thread(struct host *host)
{
	return thread_start(&host->thread, "bareverbs-model", background_thread, host);
}

void host_stop_thread(struct host *host)
{
	int cancel_state;

	host_lock(host);
	host->stopping = true;
	host->wire->ops->wake(host->wire);
	host_unlock(host);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_join(host->thread, NULL);
	pthread_setcancelstate(cancel_state, NULL);
}
