/* SPDX-License-Identifier: MIT */
/* The library's own threads. */
#ifndef UTIL_THREAD_H
#define UTIL_THREAD_H

#include <pthread.h>

/*
 * Starts a thread that takes none of the program's signals, and does not keep the process alive.
 * @name has at most 15 characters, and @body must end by returning.
 */
int thread_start(pthread_t *thread, const char *name, void *(*body)(void *), void *argument);

/*
 * For a loop that waits for another thread: yields. A real-time thread sleeps for a moment instead,
 * since its yield would never let one of lower priority run. It is no cancellation point.
 */
void thread_give_way(void);

#endif
