/* SPDX-License-Identifier: MIT */
/* For programs that fork a process for each card. */
#ifndef TESTS_SUPPORT_SANDBOX_H
#define TESTS_SUPPORT_SANDBOX_H

#include <stddef.h>

/*
 * Gives the process, which must have only one thread, a network with nothing but loopback, and an
 * empty /dev/shm of 64 MiB, as a container has. It needs no privilege.
 */
void sandbox_enter(void);

size_t sandbox_shm_in_use(void);

/* Zeroed memory that children share. */
void *sandbox_shared(size_t length);

#endif
