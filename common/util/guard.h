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

/* Each is false if it faulted. A copy may then be partly done. Its two sides may overlap. */
bool guard_copy(void *to, const void *from, size_t length);

/* Aligned and atomic, with the bytes as they lie in memory: an acquire, a release, and both. */
bool guard_load32(const void *from, uint32_t *value);
bool guard_store32(void *to, uint32_t value);

/* Stores @desired if the word equals *@expected, and leaves what it found in *@expected. */
bool guard_compare_exchange64(void *word, uint64_t *expected, uint64_t desired);

#endif
