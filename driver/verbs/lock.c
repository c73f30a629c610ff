/* SPDX-License-Identifier: MIT */
/* Waiting for a queue's lock, whose holder may have lost its CPU. */
#include "verbs/lock.h"

#include "util/thread.h"

#define SPINS_BEFORE_YIELD 200

void queue_lock_wait(struct queue_lock *lock)
{
	for (unsigned int spins = 0;
	     __atomic_load_n(&lock->held, __ATOMIC_RELAXED) || !queue_trylock(lock); spins++) {
		if (spins < SPINS_BEFORE_YIELD)
			cpu_relax();
		else
			thread_give_way();
	}
}
