/* SPDX-License-Identifier: MIT */
/*
 * UNIX sockets between the processes of one user, which carry whole messages and descriptors.
 * A name is a path or, if it starts with '@', in the network namespace's abstract space. Every
 * descriptor that comes from here is kept (see fd.h). Each function refuses in words.
 */
#ifndef UTIL_LOCAL_H
#define UTIL_LOCAL_H

#include <sys/types.h>
#include <sys/uio.h>

#include "util/base.h"

#define LOCAL_NAME_MAX 108
#define LOCAL_FDS_MAX 8

struct local_fds {
	unsigned int count;
	int fd[LOCAL_FDS_MAX];
};

/* These three give a socket. The last two give -EACCES if another user is at its far end. */
int local_listen(const char *name);
int local_accept(int listener, pid_t *peer);
int local_connect(const char *name);

/* It never waits. @fds may be NULL, and stay the caller's. */
int local_send(int socket, const struct iovec *parts, size_t count, const struct local_fds *fds);

/*
 * False unless the socket has one of poll()'s @events, or has ended, within @seconds. Those may be
 * negative for no limit. Signals do not prolong the wait, and time spent stopped does not count.
 */
bool local_await(int socket, short events, int seconds);

/*
 * Waits for a message, which must fill @parts exactly: -EPROTO if it does not, and -ECONNRESET once
 * the peer has gone. @seconds are as above.
 */
int local_receive(int socket, const struct iovec *parts, size_t count, struct local_fds *fds,
		  int seconds);

void local_fds_close(struct local_fds *fds);

#endif
