/* SPDX-License-Identifier: MIT */
/* Access to memory that its owner may have unmapped, without a crash and without a system call. */
#ifndef UTIL_GUARD_H
#define UTIL_GUARD_H

#include "util/base.h"

/*
 * Takes SIGSEGV and SIGBUS, once, and passes on all but the faults of the functions below.
 * Without this call they work on valid memory, and fault as any access does.
 */
int guard_install(void);

/*
 * After that, and with effect from the next intercept_install(): keeps the signals even from a
 * program that sets a handler of its own, or blocks them. It sees no difference.
 */
void guard_hold_signals(void);

extern _Thread_local bool guard_thread_is_ready;
void guard_make_thread_ready(void) cold_path;

/* Comes before guarded access in a thread of the program's, which may have blocked the signals. */
static inline void guard_enter(void)
{
	if (unlikely(!guard_thread_is_ready))
		guard_make_thread_ready();
}

/* Is given what remains of an access that faulted, as a copy. True if it has done that. */
typedef bool guard_rescuer(void *to, const void *from, size_t length);
void guard_set_rescuer(guard_rescuer *function);

/* For the signal handler. If a guarded access faulted, makes it go on and gives true. */
bool guard_recover(void *signal_context);

/* Each is false if it faulted beyond rescue. A copy may then be partly done. Its two sides may
 * overlap. */
bool guard_copy(void *to, const void *from, size_t length);

/*
 * guard_copy() into a buffer that another core has read, and will read again only once it is told.
 * The bytes arrive in any order, and the two sides must not overlap.
 */
bool guard_copy_for_other_core(void *to, const void *from, size_t length);

/* Stores @desired if the word equals *@expected, and leaves what it found in *@expected. */
bool guard_compare_exchange64(void *word, uint64_t *expected, uint64_t desired);

#endif
