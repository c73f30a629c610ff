/* SPDX-License-Identifier: MIT */
/* The tree of timers, ordered by when each must next be looked at. */
#include "model/queue/timer.h"

/* Tasks get a turn after each run. With many more, timers that restart themselves starve them. */
#define TIMERS_PER_RUN 4

void timer_init(struct timer *timer, void (*expire)(struct engine *engine, struct timer *timer))
{
	*timer = (struct timer){ .due = TIME_NEVER, .place.start = TIME_NEVER, .expire = expire };
}

void timer_requeue(struct timers *timers, struct timer *timer)
{
	if (timer->place.start != TIME_NEVER)
		tree_remove(&timers->tree, &timer->place);
	timer->place.start = timer->due;
	if (!timer_running(timer))
		return;
	timer->place.end = timer->due + 1;
	tree_insert(&timers->tree, &timer->place);
	timers->next = min_u64(timers->next, timer->due);
}

void timer_cancel(struct timers *timers, struct timer *timer)
{
	timer_stop(timer);
	timer_requeue(timers, timer);
}

void timers_run(struct engine *engine, struct timers *timers, uint64_t now)
{
	for (unsigned int i = 0; i < TIMERS_PER_RUN; i++) {
		struct range *first = tree_first(&timers->tree, 0, TIME_NEVER);
		struct timer *timer;

		timers->next = first ? first->start : TIME_NEVER;
		if (!first || first->start > now)
			return;
		timer = container_of(first, struct timer, place);
		if (timer->due > now) {
			timer_requeue(timers, timer);
		} else {
			timer_cancel(timers, timer);
			timer->expire(engine, timer);
		}
	}
}
