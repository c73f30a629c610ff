/* SPDX-License-Identifier: MIT */
/*
 * A card's place on the fabric: a sparse file in /dev/shm, named after the switch and the LID, that
 * only its user can open. It holds a head, and then the rings in which others send to the card.
 *
 * The card holds a lock on the file while it lives. Whoever can take that lock removes the file.
 */
#ifndef MODEL_WIRE_MAILBOX_H
#define MODEL_WIRE_MAILBOX_H

#include "model/wire/ring.h"

#define MAILBOX_RINGS 1024 /* so many cards can send to one */
#define MAILBOX_LID_MAX 0xbfff
#define MAILBOX_NAME_MAX 64

struct mailbox_head {
	/* Random above the LID; 0 until the rest is ready, and again once the card has gone. */
	_Atomic uint64_t identity;
	uint32_t version, link;
	atomic_uint changes; /* counts senders that came or went */
	atomic_uint listening; /* the card sleeps, and the next sender should wake it */
	atomic_uint bell; /* a futex */

	/* The identity of each ring's sender, who sets it. The card clears it, and the ring. */
	_Alignas(2 * RING_LINE) _Atomic uint64_t senders[MAILBOX_RINGS];
};

struct mailbox {
	struct mailbox_head *head;
	uint64_t identity;
	int fd;
};

/* The path of a switch's mailboxes, up to the LID. */
struct mailbox_prefix {
	char text[32 + 3 * MAILBOX_NAME_MAX];
};

static inline uint16_t mailbox_lid(uint64_t identity)
{
	return (uint16_t)identity;
}

static inline bool mailbox_gone(const struct mailbox *box)
{
	return atomic_load_explicit(&box->head->identity, memory_order_acquire) != box->identity;
}

int mailbox_prefix(const char *name, struct mailbox_prefix *prefix);

/* Takes a free LID. Refuses in words. */
int mailbox_create(const struct mailbox_prefix *prefix, enum model_link link, struct mailbox *box);

/* Tells the senders that its card has gone, and frees the LID. Only the first call does. */
void mailbox_remove(const struct mailbox_prefix *prefix, struct mailbox *box);

/* Another card's. -ENOENT if there is none that is ready, of this user, version and link. */
int mailbox_open(const struct mailbox_prefix *prefix, uint16_t lid, enum model_link link,
		 struct mailbox *box);

/* The first keeps the mapping, which is all that a sender needs once it has its ring. */
void mailbox_close_file(struct mailbox *box);
void mailbox_close(struct mailbox *box);

/* Remove the mailboxes of cards that died: one, or all of this user's on any switch. */
void mailbox_reap(const struct mailbox_prefix *prefix, uint16_t lid);
void mailbox_reap_all(void);

/* NULL on failure. */
struct ring *mailbox_map_ring(const struct mailbox *box, unsigned int index);
void mailbox_unmap_ring(struct ring *ring);

/* Zeroes one of the card's own rings, gives its pages back, and offers it to the next sender. */
void mailbox_free_ring(struct mailbox *box, unsigned int index);

void mailbox_ring_bell(struct mailbox *box);

/* Returns at @until, or once the bell differs from @seen. */
void mailbox_wait(struct mailbox *box, unsigned int seen, uint64_t until);

#endif
