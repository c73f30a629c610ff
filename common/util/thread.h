/* SPDX-License-Identifier: MIT */
/* The library's own threads. */
#ifndef UTIL_THREAD_H
#define UTIL_THREAD_H

#include <pthread.h>

/* Starts a thread that takes none of the program's signals. @name has at most 15 characters. */
int thread_start(pthread_t *thread, const char *name, void *(*body)(void *), void *argument);

#endif
