/* SPDX-License-Identifier: MIT */
/*
 * The model must hear of a hole that is punched under pinned pages. From 2.41 on, glibc makes all
 * cancellable system calls at one instruction, which cannot be diverted without spoiling
 * cancellation. So the preloaded libraries send fallocate() through syscall(3), which is.
 */
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "hooks/export.h"

static int hook_fallocate(int fd, int mode, off_t offset, off_t length)
{
	pthread_testcancel();
	return (int)syscall(SYS_fallocate, fd, mode, offset, length);
}
EXPORT_BOTH(hook_fallocate, fallocate);
