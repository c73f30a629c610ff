/* SPDX-License-Identifier: MIT */
/* Abstract names have no permissions, so each end asks the kernel whose the other is. */
#include "util/local.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/fd.h"
#include "util/log.h"

/* A connection waits only while the listener's backlog is full. */
#define CONNECT_PATIENCE_S 10

union rights {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(LOCAL_FDS_MAX * sizeof(int))];
};

/* For a call that has just failed. Closes @fd. */
static int give_up(int fd, const char *action, const char *name)
{
	const int error = errno;

	fd_close(fd);
	return refuse(error, "cannot %s %s: %s", action, name, strerror(error));
}

static int make_socket(const char *name, struct sockaddr_un *address, socklen_t *length)
{
	const size_t size = strlen(name);
	int fd;

	if (size >= sizeof(address->sun_path))
		return refuse(ENAMETOOLONG, "the socket's name %s is too long", name);
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	memcpy(address->sun_path, name, size);
	if (*name == '@')
		address->sun_path[0] = '\0';
	*length = offsetof(struct sockaddr_un, sun_path) + size;
	fd = fd_keep(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
	return fd < 0 ? give_up(-1, "make a socket for", name) : fd;
}

static int check_peer(int fd, pid_t *pid)
{
	struct ucred peer;
	socklen_t length = sizeof(peer);

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length))
		return give_up(fd, "identify", "the socket's peer");
	*pid = peer.pid;
	if (peer.uid == geteuid())
		return fd;
	fd_close(fd);
	return refuse(EACCES, "process %d belongs to another user, %u", peer.pid, peer.uid);
}

int local_listen(const char *name)
{
	struct sockaddr_un address;
	socklen_t length;
	const int fd = make_socket(name, &address, &length);

	if (fd >= 0 && (bind(fd, (struct sockaddr *)&address, length) || listen(fd, SOMAXCONN)))
		return give_up(fd, "listen on", name);
	return fd;
}

int local_accept(int listener, pid_t *peer)
{
	const int fd = fd_keep(accept4(listener, NULL, NULL, SOCK_CLOEXEC));

	return fd < 0 ? give_up(-1, "accept", "a client") : check_peer(fd, peer);
}

int local_connect(const char *name)
{
	const struct timeval patience = { .tv_sec = CONNECT_PATIENCE_S };
	struct sockaddr_un address;
	socklen_t length;
	const int fd = make_socket(name, &address, &length);
	const uint64_t deadline = clock_now() + CONNECT_PATIENCE_S * NS_PER_S;
	pid_t peer;

	if (fd < 0)
		return fd;
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
	while (connect(fd, (struct sockaddr *)&address, length))
		if (errno != EINTR || clock_now() > deadline)
			return give_up(fd, "connect to", name);
	return check_peer(fd, &peer);
}

int local_send(int socket, const struct iovec *parts, size_t count, const struct local_fds *fds)
{
	struct msghdr message = { .msg_iov = (struct iovec *)parts, .msg_iovlen = count };
	union rights rights = { .bytes = { 0 } };

	if (fds && fds->count) {
		const size_t size = fds->count * sizeof(int);

		rights.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(size),
						  .cmsg_level = SOL_SOCKET,
						  .cmsg_type = SCM_RIGHTS };
		memcpy(CMSG_DATA(&rights.header), fds->fd, size);
		message.msg_control = &rights;
		message.msg_controllen = CMSG_SPACE(size);
	}
	if (sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0)
		return 0;
	return errno == EPIPE ? refuse(ECONNRESET, "it has gone")
			      : give_up(-1, "send", "a message");
}

/* A second at a time, and no wait counts for more, however long this process was stopped in it. */
bool local_await(int socket, short events, int seconds)
{
	struct pollfd wait = { .fd = socket, .events = events };
	uint64_t left = seconds < 0 ? UINT64_MAX : seconds * NS_PER_S;

	do {
		const uint64_t start = clock_now(), slice = min_u64(left, NS_PER_S);
		const int ready = poll(&wait, 1, (int)((slice + NS_PER_MS - 1) / NS_PER_MS));

		if (ready > 0)
			return true;
		left -= ready ? min_u64(clock_now() - start, slice) : slice;
	} while (left);
	return false;
}

static void take_rights(struct msghdr *message, struct local_fds *fds)
{
	const struct cmsghdr *header = CMSG_FIRSTHDR(message);

	if (!header || header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS)
		return;
	fds->count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
	memcpy(fds->fd, CMSG_DATA(header), fds->count * sizeof(int));
	for (unsigned int i = 0; i < fds->count; i++)
		fds->fd[i] = fd_keep(fds->fd[i]);
}

int local_receive(int socket, const struct iovec *parts, size_t count, struct local_fds *fds,
		  int seconds)
{
	union rights rights;
	struct msghdr message = { .msg_iov = (struct iovec *)parts,
				  .msg_iovlen = count,
				  .msg_control = &rights,
				  .msg_controllen = sizeof(rights) };
	size_t expected = 0;
	ssize_t length;

	fds->count = 0;
	if (seconds >= 0 && !local_await(socket, POLLIN, seconds))
		return refuse(ETIMEDOUT, "it has not answered in %d s; it may be stopped", seconds);

	/*
	 * A peer that has closed with our message unread gives ECONNRESET once, ahead of what it
	 * sent before (Linux's unix_release_sock()). That may be its reason.
	 */
	while ((length = recvmsg(socket, &message, MSG_CMSG_CLOEXEC)) < 0)
		if (errno != EINTR && errno != ECONNRESET)
			return give_up(-1, "receive", "a message");
	take_rights(&message, fds);
	for (size_t i = 0; i < count; i++)
		expected += parts[i].iov_len;
	if ((size_t)length == expected && !(message.msg_flags & MSG_TRUNC))
		return 0;
	local_fds_close(fds);
	return length ? refuse(EPROTO, "its message has the wrong length")
		      : refuse(ECONNRESET, "it has gone");
}

void local_fds_close(struct local_fds *fds)
{
	while (fds->count)
		fd_close(fds->fd[--fds->count]);
}
