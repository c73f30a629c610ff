/* SPDX-License-Identifier: MIT */
/*
 * Notices that wait for a DEVX program behind a descriptor: events, or the replies to commands.
 * Under Linux it reads them from a file. Here the descriptor only counts them.
 */
#ifndef VERBS_DEVX_INBOX_H
#define VERBS_DEVX_INBOX_H

#include "verbs/handle.h"

struct notice {
	struct list link;
	struct notice **waiting; /* optional: points to it until it is read or withdrawn */
	size_t size; /* of the rest, which is what the program reads */
	uint64_t tag; /* its cookie, or its wr_id */
	uint8_t data[];
};

/* Guarded by the adapter's lock. */
struct inbox {
	struct event_queue queue;
	size_t bytes; /* of notices that were made for it and are not yet read */
};

/* A zeroed notice with @length bytes of data. NULL if the inbox would pass @limit bytes. */
struct notice *inbox_reserve(struct inbox *inbox, size_t length, size_t limit);
void inbox_put(struct inbox *inbox, struct notice *notice);
void inbox_withdraw(struct inbox *inbox, struct notice *notice);

/*
 * Without the lock. Blocks unless the program made the descriptor non-blocking. Gives the size of
 * the notice; or -ENOSPC, and leaves it, if that is more than @room.
 */
ssize_t inbox_get(struct adapter *adapter, struct inbox *inbox, void *buffer, size_t room);

/* Once nothing can put more in. */
void inbox_release(struct inbox *inbox);

#endif
