/* SPDX-License-Identifier: MIT */
/*
 * Tasks that wait for room on the wire. They queue by destination, so that thousands of QPs behind
 * one slow peer cost a single try in each round, and do not delay those of another peer.
 */
#include "model/queue/core.h"

#define TURNS_PER_RETRY 32

/* Destinations may share a queue, so a task behind one that is still stuck needs a try too. */
#define RETRY_PERIOD (200 * NS_PER_US)

void congestion_init(struct engine *engine)
{
	struct congestion *congestion = &engine->congestion;

	congestion->occupied = 0;
	for (unsigned int i = 0; i < CONGESTION_QUEUES; i++)
		list_init(&congestion->queues[i]);
}

void congestion_wait(struct engine *engine, struct task *task)
{
	struct congestion *congestion = &engine->congestion;
	const unsigned int index = congestion->destination % CONGESTION_QUEUES;

	list_remove(&task->link);
	list_append(&congestion->queues[index], &task->link);
	congestion->occupied |= UINT64_C(1) << index;
}

/* Gives turns until a task finds the wire congested again. Returns when to go on. */
static uint64_t retry_queue(struct engine *engine, struct list *queue, unsigned int *turns)
{
	while (!list_empty(queue)) {
		const bool last = queue->next == queue->prev;

		if (!*turns)
			return engine->model->now;
		if (task_take_turn(engine, container_of(queue->next, struct task, link)) ==
		    TASK_CONGESTED)
			return last ? TIME_NEVER : engine->model->now + RETRY_PERIOD;
		--*turns;
	}
	return TIME_NEVER;
}

uint64_t congestion_retry(struct engine *engine)
{
	struct congestion *congestion = &engine->congestion;
	const unsigned int first = congestion->rounds++;
	unsigned int turns = TURNS_PER_RETRY;
	uint64_t due = TIME_NEVER;

	for (unsigned int i = 0; i < CONGESTION_QUEUES; i++) {
		const unsigned int index = (first + i) % CONGESTION_QUEUES;

		if (!(congestion->occupied >> index & 1))
			continue;
		due = min_u64(due, retry_queue(engine, &congestion->queues[index], &turns));
		if (list_empty(&congestion->queues[index]))
			congestion->occupied &= ~(UINT64_C(1) << index);
	}
	return due;
}
