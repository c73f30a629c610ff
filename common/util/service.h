/* SPDX-License-Identifier: MIT */
/*
 * Something that the owner of a shared card or address does for its clients, over a local socket.
 * A client makes one call at a time. Each has a thread of its own in the owner, so that none waits
 * for another.
 */
#ifndef UTIL_SERVICE_H
#define UTIL_SERVICE_H

#include "util/local.h"

struct service_call {
	void *request; /* it may hold anything, when it is served */
	void *reply; /* zeroed, when it is served */

	/* Whoever receives descriptors must close them; the server's rest are closed for it. */
	struct local_fds request_fds, reply_fds;
};

struct service_client {
	void *opaque; /* as given to service_start() */
	pid_t pid; /* 0 if it is outside our PID namespace */
	void *state; /* zeroed at first */
};

struct service_type {
	const char *suffix; /* of the socket's name, after the owner's */
	unsigned int version; /* of the messages */
	size_t request_size, reply_size, state_size;

	/* The client gets the result and, if that is negative, log_reason(). */
	int (*serve)(struct service_client *client, struct service_call *call);
	void (*depart)(struct service_client *client);
};

/* Whether it has hung up, though it has not departed yet. */
bool service_client_has_gone(const struct service_client *client);

struct service;

int service_start(const struct service_type *type, const char *owner, void *opaque,
		  struct service **service);

/* Returns once every client has departed. Takes NULL. */
void service_stop(struct service *service);

/* Gives a socket, for fd_close(). -ECONNREFUSED or -ENOENT if there is no such owner. */
int service_connect(const struct service_type *type, const char *owner);

/* The server's result. If that does not come, the socket is shut down and this gives -ENOLINK. */
int service_call(const struct service_type *type, int socket, struct service_call *call);

#endif
