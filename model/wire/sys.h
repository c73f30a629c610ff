/* SPDX-License-Identifier: MIT */
/*
 * System calls for use under the host's lock. The C library's own are cancellation points, and a
 * front end that emulates a device interposes on them. These set errno in the usual way.
 */
#ifndef MODEL_WIRE_SYS_H
#define MODEL_WIRE_SYS_H

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/fd.h"

static inline int sys_open(const char *path, int flags, mode_t mode)
{
	return (int)syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, mode);
}

/* Takes -1 too. */
static inline void sys_close(int fd)
{
	fd_close(fd);
}

static inline ssize_t sys_read(int fd, void *data, size_t length)
{
	return syscall(SYS_read, fd, data, length);
}

static inline ssize_t sys_write(int fd, const void *data, size_t length)
{
	return syscall(SYS_write, fd, data, length);
}

#endif
