/* SPDX-License-Identifier: MIT */
/*
 * Timers that are cheap to put off. Every acknowledgement restarts one, so stopping or postponing
 * only notes the new time; the timer keeps its place in the tree until that place comes up.
 */
#ifndef MODEL_QUEUE_TIMER_H
#define MODEL_QUEUE_TIMER_H

#include "util/clock.h"
#include "util/tree.h"

struct engine;

struct timer {
	uint64_t due;
	struct range place; /* starts at TIME_NEVER while out of the tree */
	void (*expire)(struct engine *engine, struct timer *timer);
};

struct timers {
	struct tree tree;
	uint64_t next; /* nothing is due before this */
};

void timer_init(struct timer *timer, void (*expire)(struct engine *engine, struct timer *timer));
void timer_requeue(struct timers *timers, struct timer *timer);

/* Unlike timer_stop(), this lets the timer's memory go. */
void timer_cancel(struct timers *timers, struct timer *timer);

/* Expires a bounded number of those due at @now. */
void timers_run(struct engine *engine, struct timers *timers, uint64_t now);

static inline void timer_start(struct timers *timers, struct timer *timer, uint64_t due)
{
	timer->due = due;
	if (due < timer->place.start)
		timer_requeue(timers, timer);
}

static inline void timer_stop(struct timer *timer)
{
	timer->due = TIME_NEVER;
}

static inline bool timer_running(const struct timer *timer)
{
	return timer->due != TIME_NEVER;
}

#endif
