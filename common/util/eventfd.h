/* SPDX-License-Identifier: MIT */
/* Signalling an eventfd that is someone else's, and so may be full and may block. */
#ifndef UTIL_EVENTFD_H
#define UTIL_EVENTFD_H

#include <poll.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/*
 * One that is full is readable already, so nothing is lost by leaving it. O_NONBLOCK would be no
 * cure, since its owner shares that flag. This is no cancellation point, and passes no hook.
 */
static inline void eventfd_raise(int fd)
{
	struct pollfd room = { .fd = fd, .events = POLLOUT };
	const uint64_t one = 1;

	if (syscall(SYS_ppoll, &room, 1, &(struct timespec){ 0 }, NULL, 0) < 0 ||
	    room.revents & POLLOUT)
		syscall(SYS_write, fd, &one, sizeof(one));
}

#endif
