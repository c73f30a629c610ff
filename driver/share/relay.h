/* SPDX-License-Identifier: MIT */
/*
 * Events on their way to a client: a socket, and behind it a queue for what a client that is not
 * reading has no room for. Nothing here waits. The caller lets one thread in at a time.
 */
#ifndef SHARE_RELAY_H
#define SHARE_RELAY_H

#include "prm/prm.h"
#include "util/list.h"

struct relay {
	int socket; /* or -1 */
	struct list backlog;
};

void relay_init(struct relay *relay);

/* Returns the client's end. */
int relay_open(struct relay *relay);
void relay_close(struct relay *relay);

/*
 * @subject says what the event is about, for relay_forget(). True if it is the first that has to
 * wait: relay_flush() is then due whenever the socket is writable.
 */
bool relay_send(struct relay *relay, const struct prm_eqe *eqe, uint64_t subject);
void relay_flush(struct relay *relay);
void relay_forget(struct relay *relay, uint64_t subject);

static inline bool relay_is_behind(const struct relay *relay)
{
	return !list_empty(&relay->backlog);
}

#endif
