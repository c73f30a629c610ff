/* SPDX-License-Identifier: MIT */
/*
 * The queue is bounded by the client's objects, since each raises only a few events before its
 * holder acts on it (see hca/feed.c). Datagrams, because a socket of that kind reports no hang-up
 * that a client's threads would spin on.
 */
#include "share/relay.h"

#include <string.h>
#include <sys/socket.h>

#include "util/fd.h"
#include "util/heap.h"
#include "util/log.h"

struct waiting {
	struct list link;
	uint64_t subject;
	struct prm_eqe eqe;
};

static void drop(struct waiting *event)
{
	list_remove(&event->link);
	heap_free(event);
}

void relay_init(struct relay *relay)
{
	relay->socket = -1;
	list_init(&relay->backlog);
}

int relay_open(struct relay *relay)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, ends))
		return refuse(errno, "the owner cannot make a socket: %s", strerror(errno));
	relay->socket = fd_keep(ends[0]);
	return ends[1];
}

void relay_close(struct relay *relay)
{
	list_for_each(event, &relay->backlog, struct waiting, link)
		drop(event);
	fd_close(relay->socket);
	relay->socket = -1;
}

/* An event for a client that has closed its end counts as sent. */
static bool try_sending(const struct relay *relay, const struct prm_eqe *eqe)
{
	return send(relay->socket, eqe, sizeof(*eqe), MSG_DONTWAIT | MSG_NOSIGNAL) >= 0 ||
	       (errno != EAGAIN && errno != ENOBUFS && errno != ENOMEM);
}

bool relay_send(struct relay *relay, const struct prm_eqe *eqe, uint64_t subject)
{
	const bool first = !relay_is_behind(relay);
	struct waiting *event;

	if (first && try_sending(relay, eqe))
		return false;
	event = heap_alloc(sizeof(*event));
	if (!event) {
		log_line("out of memory: an event for a client is lost");
		return false;
	}
	event->subject = subject;
	event->eqe = *eqe;
	list_append(&relay->backlog, &event->link);
	return first;
}

void relay_flush(struct relay *relay)
{
	list_for_each(event, &relay->backlog, struct waiting, link) {
		if (!try_sending(relay, &event->eqe))
			return;
		drop(event);
	}
}

void relay_forget(struct relay *relay, uint64_t subject)
{
	list_for_each(event, &relay->backlog, struct waiting, link)
		if (event->subject == subject)
			drop(event);
}
