/* SPDX-License-Identifier: MIT */
/* Access to this process's memory as a debugger has it: with no signal, and past mprotect(). */
#ifndef UTIL_PEEK_H
#define UTIL_PEEK_H

#include <sys/types.h>

#include "util/base.h"

/*
 * Copies from @address to @buffer or, to @write, the other way. Gives how many bytes it could; or
 * -EFAULT if the first is not there; or another errno if that cannot be told.
 */
ssize_t peek(uint64_t address, void *buffer, size_t length, bool write);

#endif
