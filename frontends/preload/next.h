/* SPDX-License-Identifier: MIT */
/* The functions that this library stands in front of: libc's, or another preloaded library's. */
#ifndef PRELOAD_NEXT_H
#define PRELOAD_NEXT_H

#include <fcntl.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* clang-format off */
#define NEXT_FUNCTIONS(X) X(close) X(ioctl) X(pread) X(pwrite) X(mmap) X(munmap)

enum next_function {
#define X(name) NEXT_##name,
	NEXT_FUNCTIONS(X)
#undef X
	NEXT_COUNT
};
/* clang-format on */

void *next_address(enum next_function function);

#define next(name) ((typeof(&name))next_address(NEXT_##name))

#endif
