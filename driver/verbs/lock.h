/* SPDX-License-Identifier: MIT */
/* The lock of one queue: a single exchange to take, and none in a thread domain. */
#ifndef VERBS_LOCK_H
#define VERBS_LOCK_H

#include "util/barrier.h"

struct queue_lock {
	bool needed, held;
};

void queue_lock_wait(struct queue_lock *lock) __attribute__((cold));

static always_inline bool queue_trylock(struct queue_lock *lock)
{
	return unlikely(!lock->needed) ||
	       likely(!__atomic_exchange_n(&lock->held, true, __ATOMIC_ACQUIRE));
}

static always_inline void queue_lock(struct queue_lock *lock)
{
	if (!queue_trylock(lock))
		queue_lock_wait(lock);
}

/* Storing always is cheaper than asking whether it is needed. */
static always_inline void queue_unlock(struct queue_lock *lock)
{
	__atomic_store_n(&lock->held, false, __ATOMIC_RELEASE);
}

#endif
