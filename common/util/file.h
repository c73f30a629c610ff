/* SPDX-License-Identifier: MIT */
/*
 * Growing and writing files without a signal to the program. The kernel answers a write past
 * RLIMIT_FSIZE with SIGXFSZ, and one to a pipe with no reader with SIGPIPE. Either would kill it.
 */
#ifndef UTIL_FILE_H
#define UTIL_FILE_H

#include <sys/uio.h>

#include "util/base.h"

/* Whether `ulimit -f` lets a file be @size bytes long. Ask before ftruncate() or fallocate(). */
bool file_size_allows(uint64_t size);

/* As writev() and write(), with no signal and no cancellation point. Both give a negative errno. */
ssize_t file_write_parts(int fd, const struct iovec *parts, int count);

static inline ssize_t file_write(int fd, const void *data, size_t length)
{
	return file_write_parts(fd, &(struct iovec){ (void *)data, length }, 1);
}

/*
 * Adds one record to a file that is open for appending, whole or not at all: a part that a full
 * disk let through is taken off again. Gives 0 or a negative errno.
 */
int file_append(int fd, const struct iovec *parts, int count);

#endif
