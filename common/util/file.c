/* SPDX-License-Identifier: MIT */
/* A write's signal goes to the thread that wrote, so that thread can block it and take it back. */
#include "util/file.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/intercept.h"

#define SIGNAL_BIT(number) (UINT64_C(1) << ((number)-1))

bool file_size_allows(uint64_t size)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_FSIZE, &limit) || size <= limit.rlim_cur;
}

ssize_t file_write_parts(int fd, const struct iovec *parts, int count)
{
	static const struct timespec at_once;
	const uint64_t blocked = SIGNAL_BIT(SIGPIPE) | SIGNAL_BIT(SIGXFSZ);
	uint64_t before = 0, raised;
	ssize_t written;

	direct_call(SYS_rt_sigprocmask, SIG_BLOCK, &blocked, &before, sizeof(before));
	written = direct_call(SYS_writev, fd, parts, count);
	if (written == -EPIPE || written == -EFBIG) {
		raised = SIGNAL_BIT(written == -EPIPE ? SIGPIPE : SIGXFSZ);
		direct_call(SYS_rt_sigtimedwait, &raised, NULL, &at_once, sizeof(raised));
	}
	direct_call(SYS_rt_sigprocmask, SIG_SETMASK, &before, NULL, sizeof(before));
	return written;
}

int file_append(int fd, const struct iovec *parts, int count)
{
	const ssize_t written = file_write_parts(fd, parts, count);
	size_t length = 0;
	long end;

	for (int i = 0; i < count; i++)
		length += parts[i].iov_len;
	if (written < 0 || (size_t)written == length)
		return written < 0 ? (int)written : 0;

	/* What others have added since would be unreadable. They may have cut the file already. */
	end = direct_call(SYS_lseek, fd, 0, SEEK_CUR);
	if (end >= written && direct_call(SYS_lseek, fd, 0, SEEK_END) >= end)
		direct_call(SYS_ftruncate, fd, end - written);
	return end >= 0 && !file_size_allows(end + 1) ? -EFBIG : -ENOSPC;
}
