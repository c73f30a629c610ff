/* SPDX-License-Identifier: MIT */
/*
 * Our devices have no node in /dev/infiniband, and UCX passes over a device unless stat() and
 * access() find a character device there that it could read and write. It never opens the node.
 * For our devices' names alone, those two calls therefore look at /dev/null.
 */
#undef _FILE_OFFSET_BITS /* which would rename our stat() to stat64() */

#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/base.h"

#define NODE_PREFIX "/dev/infiniband/bareverbs-"

static void *_Atomic next_stat, *_Atomic next_access;

/* Another library's constructor may call before ours has run. */
static void *next(void *_Atomic *function, const char *name)
{
	if (!atomic_load_explicit(function, memory_order_relaxed))
		atomic_store_explicit(function, dlsym(RTLD_NEXT, name), memory_order_relaxed);
	return atomic_load_explicit(function, memory_order_relaxed);
}

/* Both calls are allowed in a signal handler, and dlsym() is not. */
__attribute__((constructor)) static void look_up_early(void)
{
	next(&next_stat, "stat");
	next(&next_access, "access");
}

/* The C library declares that @path is never NULL, yet programs expect EFAULT for it. */
static const char *redirect(const char *volatile path)
{
	return path && !strncmp(path, NODE_PREFIX, strlen(NODE_PREFIX)) ? "/dev/null" : path;
}

exported int stat(const char *restrict path, struct stat *restrict status)
{
	typeof(stat) *real = next(&next_stat, "stat");

	return real(redirect(path), status);
}

exported int access(const char *path, int mode)
{
	typeof(access) *real = next(&next_access, "access");

	return real(redirect(path), mode);
}
