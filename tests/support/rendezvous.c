/* SPDX-License-Identifier: MIT */
/* Meets a peer over TCP, or through files. */
#include "tests/support/rendezvous.h"

#include <fcntl.h>
#include <limits.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/support.h"

#define RETRY_US 5000

static const int on = 1;

static struct addrinfo *resolve(const char *where)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
	const char *colon = strrchr(where, ':');
	char host[NI_MAXHOST] = "127.0.0.1";
	struct addrinfo *address;
	int error;

	if (colon) {
		int brackets = where[0] == '[' && colon - where > 2;

		snprintf(host, sizeof(host), "%.*s", (int)(colon - where) - 2 * brackets,
			 where + brackets);
	}
	error = getaddrinfo(host, colon ? colon + 1 : where, &hints, &address);
	if (error)
		support_fail("%s: %s", where, gai_strerror(error));
	return address;
}

static int descriptor(int fd, const char *what)
{
	if (fd < 0)
		support_fail("%s: %s", what, strerror(errno));
	return fd;
}

static void wait_for_peer(int fd)
{
	if (!readable_within(fd, (int)support_patience_s * 1000))
		support_fail("waited %u s in vain for the peer", support_patience_s);
}

static int accept_one(const struct addrinfo *address)
{
	int listener = descriptor(socket(address->ai_family, SOCK_STREAM, 0), "socket"), fd;

	must(setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)));
	must(bind(listener, address->ai_addr, address->ai_addrlen));
	must(listen(listener, 1));
	wait_for_peer(listener);
	fd = descriptor(accept(listener, NULL, NULL), "accept");
	close(listener);
	return fd;
}

static int connect_patiently(const struct addrinfo *address)
{
	struct wait wait = { 0 };

	for (;;) {
		int fd = descriptor(socket(address->ai_family, SOCK_STREAM, 0), "socket");

		if (!connect(fd, address->ai_addr, address->ai_addrlen))
			return fd;
		close(fd);
		usleep(RETRY_US);
		keep_waiting(&wait, "the server to listen");
	}
}

struct rendezvous rendezvous_tcp(const char *where, unsigned int side)
{
	struct addrinfo *address = resolve(where);
	int fd = side ? connect_patiently(address) : accept_one(address);

	freeaddrinfo(address);
	must(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)));
	return (struct rendezvous){ .socket = fd, .side = side };
}

struct rendezvous rendezvous_folder(const char *folder, unsigned int side)
{
	return (struct rendezvous){ .socket = -1, .folder = folder, .side = side };
}

static void swap_on_socket(int fd, const void *mine, void *theirs, size_t length)
{
	if (send(fd, mine, length, MSG_NOSIGNAL) != (ssize_t)length)
		support_fail("the peer has gone");
	wait_for_peer(fd);
	if (recv(fd, theirs, length, MSG_WAITALL) != (ssize_t)length)
		support_fail("the peer has gone");
}

static void step_path(const struct rendezvous *meeting, unsigned int side, char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "%s/%s.%u", meeting->folder, side ? "client" : "server",
		 meeting->step);
}

/* A file that is absent or short is still being written. */
static bool read_whole(const char *path, void *data, size_t length)
{
	int fd = open(path, O_RDONLY);
	bool whole;

	if (fd < 0)
		return false;
	whole = read(fd, data, length) == (ssize_t)length;
	close(fd);
	return whole;
}

static void swap_in_folder(struct rendezvous *meeting, const void *mine, void *theirs,
			   size_t length)
{
	struct wait wait = { 0 };
	char path[PATH_MAX];
	int fd;

	step_path(meeting, meeting->side, path);
	fd = descriptor(open(path, O_WRONLY | O_CREAT | O_EXCL, 0644), path);
	must(write(fd, mine, length) == (ssize_t)length ? 0 : EIO);
	must(close(fd));

	step_path(meeting, !meeting->side, path);
	while (!read_whole(path, theirs, length)) {
		usleep(RETRY_US);
		keep_waiting(&wait, path);
	}
}

void rendezvous_swap(struct rendezvous *meeting, const void *mine, void *theirs, size_t length)
{
	if (meeting->folder)
		swap_in_folder(meeting, mine, theirs, length);
	else
		swap_on_socket(meeting->socket, mine, theirs, length);
	meeting->step++;
}

void rendezvous_barrier(struct rendezvous *meeting)
{
	char mine = 0, theirs;

	rendezvous_swap(meeting, &mine, &theirs, sizeof(mine));
}
