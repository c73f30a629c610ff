/* SPDX-License-Identifier: MIT */
/* Moves the library's descriptors out of the program's way, and remembers which they are. */
#include "util/fd.h"

#include <fcntl.h>
#include <linux/close_range.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/intercept.h"

/* Ours start here, which leaves all that select() can take to the program. */
#define FLOOR 1024

/* A higher descriptor works, but is not protected. */
#define KEPT_MOST 65536

/* For each kept descriptor a digest of its file, since a raw system call can still close it. */
static _Atomic uint32_t marks[KEPT_MOST];
static atomic_uint marks_end;
static _Atomic pid_t keeper;

/* Defined in a program that was built with a sanitizer. */
void __sanitizer_syscall_pre_impl_close(long fd) __attribute__((weak, visibility("default")));

/*
 * TSan sees libc make a descriptor. Unless it hears of the end too, it reports a race when another
 * thread gets the same number. It did not see the high ones made.
 */
static void close_one(int fd)
{
	if (__sanitizer_syscall_pre_impl_close && fd < FLOOR)
		__sanitizer_syscall_pre_impl_close(fd);
	direct_call(SYS_close, fd);
}

/* 0 if @fd is not open. All eventfds look alike. */
static uint32_t digest(int fd)
{
	struct stat status = { 0 };
	const bool open = !direct_call(SYS_fstat, fd, &status);

	return open ? (uint32_t)(status.st_ino << 12 ^ status.st_dev << 1) | 1 : 0;
}

static int mark(int fd)
{
	unsigned int end = marks_end;

	if (fd < 0 || fd >= KEPT_MOST)
		return fd;
	keeper = getpid();
	marks[fd] = digest(fd);
	while (end <= (unsigned int)fd && !atomic_compare_exchange_weak(&marks_end, &end, fd + 1))
		;
	return fd;
}

/* Under a low limit on descriptors, ours take its top quarter. */
static int copy_high(int fd)
{
	const int saved_errno = errno;
	struct rlimit limit = { 0 };
	int copy;

	getrlimit(RLIMIT_NOFILE, &limit);
	copy = (int)syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC,
			    min_u64(FLOOR, limit.rlim_cur - limit.rlim_cur / 4));
	errno = saved_errno;
	return copy;
}

int fd_keep(int fd)
{
	const int copy = fd >= 0 && fd < FLOOR ? copy_high(fd) : -1;

	if (copy < 0)
		return mark(fd);
	close_one(fd);
	return mark(copy);
}

int fd_keep_copy(int fd)
{
	const int copy = copy_high(fd);

	return mark(copy >= 0 ? copy : (int)syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, 0));
}

int fd_keep_beside(int fd)
{
	/* Each copy is a descriptor that the program cannot have, so only the first few get one. */
	enum { COPIED_BELOW = 128 };
	const int copy = fd >= 0 && fd < COPIED_BELOW ? copy_high(fd) : -1;

	return mark(copy >= 0 ? copy : fd);
}

bool fd_release(int fd)
{
	const uint32_t kept = fd >= 0 && fd < KEPT_MOST ? atomic_exchange(&marks[fd], 0) : 0;

	return fd >= 0 && (!kept || kept == digest(fd));
}

void fd_close(int fd)
{
	if (fd_release(fd))
		close_one(fd);
}

void fd_close_beside(int kept, int fd)
{
	if (fd != kept && !fd_is_kept(fd) && digest(fd) == digest(kept))
		close_one(fd);
	fd_close(kept);
}

bool fd_is_kept(int fd)
{
	const uint32_t kept = (unsigned int)fd < marks_end ? marks[fd] : 0;

	/* The child of a vfork() sees these marks, and has descriptors of its own. */
	return kept && keeper == getpid() && kept == digest(fd);
}

int fd_kept_end(void)
{
	return (int)marks_end;
}

static int close_directly(unsigned int first, unsigned int last, int flags)
{
	return (int)direct_call(SYS_close_range, first, last, flags);
}

int fd_close_others(unsigned int first, unsigned int last, int flags,
		    int (*close_span)(unsigned int first, unsigned int last, int flags))
{
	const unsigned int end = flags & CLOSE_RANGE_CLOEXEC ? 0 : marks_end;
	unsigned int from = first;
	int error = 0;

	for (unsigned int fd = first; !error && fd <= last && fd < end; fd++) {
		if (!fd_is_kept((int)fd))
			continue;
		if (from < fd)
			error = close_span(from, fd - 1, flags);
		from = fd + 1;
	}
	if (!error && (from <= last || from == first))
		error = close_span(from, last, flags);
	return error;
}

static long on_close(const struct system_call *call)
{
	return fd_is_kept((int)call->argument[0]) ? 0 : intercept_run(call);
}

static long on_close_range(const struct system_call *call)
{
	return fd_close_others((unsigned int)call->argument[0], (unsigned int)call->argument[1],
			       (int)call->argument[2], close_directly);
}

static long on_dup(const struct system_call *call)
{
	return fd_is_kept((int)call->argument[1]) ? -EBUSY : intercept_run(call);
}

void fd_watch_calls(void)
{
#ifdef SYS_dup2
	intercept_add(SYS_dup2, on_dup);
#endif
	intercept_add(SYS_dup3, on_dup);
	intercept_add(SYS_close, on_close);
	intercept_add(SYS_close_range, on_close_range);
}

static void forget_in_child(void)
{
	for (unsigned int fd = 0; fd < marks_end; fd++)
		if (marks[fd])
			marks[fd] = 0;
	marks_end = 0;
}

__attribute__((constructor)) static void survive_fork(void)
{
	pthread_atfork(NULL, NULL, forget_in_child);
}
