/* SPDX-License-Identifier: MIT */
/*
 * Who runs the model, and when.
 *
 * The program's threads do, whenever they write a register or poll. The host's thread stands in
 * for them. While the program polls, it only watches: it wakes on a timer to see that this is still
 * so, and nobody spends a system call on it. Otherwise it listens: it sleeps until a packet comes
 * or the model's next timer runs out, which for an idle card is never.
 */
#include <sched.h>
#include <sys/prctl.h>

#include "model/host/internal.h"
#include "util/barrier.h"
#include "util/clock.h"
#include "util/thread.h"

/* A program counts as polling for this long after a poll. */
#define POLL_LIFETIME (50 * NS_PER_US)

/* The watching thread looks in ever less often, between these bounds. */
#define WATCH_LEAST (50 * NS_PER_US)
#define WATCH_MOST NS_PER_MS

/*
 * If the program leaves packets to a watching thread again and again, each time this soon after the
 * last, the thread listens too, for ever more sleeps. Once is only a hiccup of the scheduler.
 */
#define NEGLECT_MEMORY (250 * NS_PER_US)
#define WARY_SLEEPS_MOST 255

/* After so many packets in a row more are likely, and the thread waits for them awake. */
#define STREAM_PACKETS 4
#define LINGER (50 * NS_PER_US)

/* After any work it wakes once more, so that setting a timer later than this need not wake it. */
#define AFTERTHOUGHT (10 * NS_PER_MS)

#define CONGESTION_RETRY NS_PER_MS

/* Shadowed registers are scanned at a fraction of the time for which they have been quiet. */
#define SCAN_FRACTION 8
#define SCAN_MOST (8 * NS_PER_MS)

/* Idle polls before a yield: few if the last one let another thread run, for it may be the peer. */
#define PATIENCE_LEAST 2
#define PATIENCE_MOST 256
#define YIELD_WAS_USED (2 * NS_PER_US)

static void run_model(struct host *host)
{
	host->congested = false;
	host->due = model_progress(host->model, host->now);
}

static void flush(struct host *host)
{
	if (!host->wire->ops->flush(host->wire, host->now))
		host->congested = true;
}

/* One round of everything. Gives the number of packets received, or 1 for any other work. */
static unsigned int work(struct host *host)
{
	const struct model_counters *counters = model_counters(host->model);
	const uint64_t sent = counters->tx_packets;
	unsigned int received;
	bool busy;

	host->now = clock_now();
	received = host->wire->ops->receive(host->wire, host_deliver, host);
	busy = host->due <= host->now;
	if (unlikely(host->shadowed)) {
		run_model(host);
		busy |= model_scan(host->model);
	}
	if (received || busy || host->congested)
		run_model(host);
	flush(host);
	return received ?: busy || counters->tx_packets != sent;
}

static uint64_t next_due(const struct host *host)
{
	return host->congested ? min_u64(host->due, host->now + CONGESTION_RETRY) : host->due;
}

/* The program's thread is leaving, perhaps for good. */
static void hand_over(struct host *host)
{
	if (likely(host->watching || next_due(host) >= host->alarm))
		return;
	host->alarm = 0;
	host->wire->ops->wake(host->wire);
}

void host_advance(struct host *host)
{
	host->now = clock_now();
	run_model(host);
	flush(host);
	hand_over(host);
}

/* Two programs on one core would otherwise each spin away a time slice for every message. */
static void pace(bool worked)
{
	static _Thread_local unsigned int idle_polls, patience;
	uint64_t before;

	if (worked || ++idle_polls < patience) {
		idle_polls = worked ? 0 : idle_polls;
		return;
	}
	before = clock_now();
	sched_yield();
	if (clock_now() - before > YIELD_WAS_USED)
		patience = max_u64(patience / 4, PATIENCE_LEAST);
	else
		patience = min_u64(patience * 2 + 1, PATIENCE_MOST);
	idle_polls = 0;
}

static bool lock_if_free(struct host *host)
{
	return !atomic_load_explicit(&host->waiters, memory_order_relaxed) &&
	       !pthread_mutex_trylock(&host->lock);
}

void host_poll(struct host *host)
{
	bool worked = false;

	if (lock_if_free(host)) {
		worked = work(host);
		atomic_store_explicit(&host->polled_at, host->now, memory_order_relaxed);
		hand_over(host);
		host_unlock(host);
	} else {
		atomic_store_explicit(&host->polled_at, clock_now(), memory_order_relaxed);
	}
	pace(worked);
}

/* What the host's thread remembers from one round to the next. */
struct habits {
	uint64_t worked_at, watch_period;
	unsigned int streak; /* packets since it last slept */
	uint64_t needed_at; /* when a packet last woke it although the program polls */
	unsigned int wary, wariness; /* sleeps to go, and of how many */
};

static bool program_polls(const struct host *host)
{
	return atomic_load_explicit(&host->polled_at, memory_order_relaxed) + POLL_LIFETIME >
	       host->now;
}

/* Lets others have the lock, and the core too if @idle. */
static void breathe(struct host *host, bool idle)
{
	host_unlock(host);
	if (idle)
		sched_yield();
	while (atomic_load_explicit(&host->waiters, memory_order_relaxed))
		sched_yield();
	host_take_lock(host);
}

static uint64_t choose_alarm(const struct host *host, const struct habits *habits)
{
	const uint64_t quiet = host->now - habits->worked_at;
	uint64_t alarm = next_due(host);

	if (host->watching)
		return host->now + habits->watch_period;
	if (host->shadowed)
		return min_u64(alarm, host->now + min_u64(quiet / SCAN_FRACTION, SCAN_MOST));
	return quiet < AFTERTHOUGHT ? min_u64(alarm, host->now + AFTERTHOUGHT) : alarm;
}

/* Only a sender that has waited in vain wakes a thread that does not listen. */
static void note_need(struct habits *habits, bool listening)
{
	const uint64_t now = clock_now();

	if (!listening) {
		habits->wariness = now - habits->needed_at < NEGLECT_MEMORY
					   ? min_u64(2 * habits->wariness + 1, WARY_SLEEPS_MOST)
					   : 0;
		habits->wary = habits->wariness;
	}
	habits->needed_at = now;
}

static void rest(struct host *host, struct habits *habits, bool polling)
{
	struct wire *wire = host->wire;
	const bool listening = !polling || habits->wary;
	uint64_t alarm;

	habits->watch_period =
		host->watching ? min_u64(habits->watch_period * 2, WATCH_MOST) : WATCH_LEAST;
	habits->wary -= habits->wary > 0;
	habits->streak = 0;
	host->watching = polling;
	wire->ops->listen(wire, listening);

	/* Room that was made before the wire listened wakes nobody. */
	if (host->congested && !polling && work(host)) {
		habits->worked_at = host->now;
		return;
	}
	alarm = host->alarm = choose_alarm(host, habits);
	host_unlock(host);
	wire->ops->sleep(wire, alarm);
	host_lock(host);
	host->alarm = 0;

	if (polling && clock_now() < alarm)
		note_need(habits, listening);
}

static void *stand_in(void *argument)
{
	struct host *host = argument;
	struct habits habits = { 0 };

	prctl(PR_SET_TIMERSLACK, 5 * NS_PER_US);
	host_lock(host);
	while (!host->stopping) {
		const unsigned int done = work(host);
		const bool polling = program_polls(host);
		const bool expecting = host->shadowed || habits.streak >= STREAM_PACKETS;

		if (done) {
			habits.worked_at = host->now;
			habits.streak += done;
		}
		if (!polling && (done || (expecting && host->now < habits.worked_at + LINGER)))
			breathe(host, !done);
		else
			rest(host, &habits, polling);
	}
	host_unlock(host);
	return NULL;
}

int host_start_thread(struct host *host)
{
	return thread_start(&host->thread, "bareverbs-model", stand_in, host);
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
