/* SPDX-License-Identifier: MIT */
/*
 * close() and its kin pass over the descriptors that util/fd.h keeps. Closing one succeeds and does
 * nothing. Its number cannot be had with dup2(), which gives EBUSY.
 */
#include "hooks/descriptors.h"

#include <dlfcn.h>
#include <limits.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "hooks/export.h"
#include "util/fd.h"

/* Another library's constructor may call before ours has run; the kernel is then asked directly. */
static struct {
	typeof(&close) close;
	typeof(&close_range) close_range;
	typeof(&closefrom) closefrom;
	typeof(&dup2) dup2;
	typeof(&dup3) dup3;
} later;

/* These calls are allowed in a signal handler and after fork(), and dlsym() is not. */
__attribute__((constructor)) static void find_later(void)
{
	later.close = dlsym(RTLD_NEXT, "close");
	later.close_range = dlsym(RTLD_NEXT, "close_range");
	later.closefrom = dlsym(RTLD_NEXT, "closefrom");
	later.dup2 = dlsym(RTLD_NEXT, "dup2");
	later.dup3 = dlsym(RTLD_NEXT, "dup3");
}

static int fail(int error)
{
	errno = error;
	return -1;
}

static int close_directly(int fd)
{
	return (int)syscall(SYS_close, fd);
}

__attribute__((weak)) int hook_closing(int fd, int (*next)(int fd))
{
	return next(fd);
}

static int hook_close(int fd)
{
	return fd_is_kept(fd) ? 0 : hook_closing(fd, later.close ?: close_directly);
}
EXPORT(hook_close, close);

static int close_span(unsigned int first, unsigned int last, int flags)
{
	const long result = later.close_range ? later.close_range(first, last, flags)
					      : syscall(SYS_close_range, first, last, flags);

	return result ? -errno : 0;
}

static int hook_close_range(unsigned int first, unsigned int last, int flags)
{
	const int error = fd_close_others(first, last, flags, close_span);

	return error ? fail(-error) : 0;
}
EXPORT(hook_close_range, close_range);

static void hook_closefrom(int fd)
{
	fd = fd < 0 ? 0 : fd;
	if (!hook_close_range(fd, UINT_MAX, 0))
		return;

	/* The kernel is older than 5.9, or a sandbox forbids the call. */
	for (; fd < fd_kept_end(); fd++)
		hook_close(fd);
	if (!later.closefrom)
		find_later();
	later.closefrom(fd);
}
EXPORT(hook_closefrom, closefrom);

static int hook_dup3(int from, int to, int flags)
{
	if (from != to && fd_is_kept(to))
		return fail(EBUSY);
	return later.dup3 ? later.dup3(from, to, flags) : (int)syscall(SYS_dup3, from, to, flags);
}
EXPORT(hook_dup3, dup3);

static int hook_dup2(int from, int to)
{
	if (from != to && fd_is_kept(to))
		return fail(EBUSY);
	if (!later.dup2)
		find_later();
	return later.dup2(from, to);
}
EXPORT(hook_dup2, dup2);
