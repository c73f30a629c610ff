/* SPDX-License-Identifier: MIT */
/*
 * A card's place on the fabric: a sparse file in /dev/shm, named after the switch and the LID, that
 * only its user can open. It holds a head, and then the rings in which others send to the card.
 *
 * The card holds a lock on the file while it lives. Whoever can take that lock removes the file.
 */
#ifndef MODEL_WIRE_INBOX_H
#define MODEL_WIRE_INBOX_H

#include "model/wire/ring.h"

#define INBOX_RINGS 1024 /* so many cards can send to one */
#define INBOX_LID_MAX 0xbfff
#define INBOX_NAME_MAX 64

struct inbox_head {
	/* Random above the LID; 0 until the rest is ready, and again once the card has gone. */
	_Atomic uint64_t identity;
	uint32_t version, link;
	atomic_uint changes; /* counts senders that came or went */
	atomic_uint listening; /* the card sleeps, and the next sender should wake it */
	atomic_uint bell; /* a futex */

	/* The identity of each ring's sender, who sets it. The card clears it, and the ring. */
	_Alignas(2 * RING_LINE) _Atomic uint64_t senders[INBOX_RINGS];
};

struct inbox {
	struct inbox_head *head;
	uint64_t identity;
	int fd;
};

/* The path of a switch's inboxes, up to the LID. */
struct inbox_prefix {
	char text[32 + 3 * INBOX_NAME_MAX];
};

static inline uint16_t inbox_lid(uint64_t identity)
{
	return (uint16_t)identity;
}

static inline bool inbox_gone(const struct inbox *box)
{
	return atomic_load_explicit(&box->head->identity, memory_order_acquire) != box->identity;
}

int inbox_prefix(const char *name, struct inbox_prefix *prefix);

/* Takes a free LID. Refuses with a message. */
int inbox_create(const struct inbox_prefix *prefix, enum model_link link, struct inbox *box);

/* Tells the senders that its card has gone, and frees the LID. Only the first call does. */
void inbox_remove(const struct inbox_prefix *prefix, struct inbox *box);

/* Another card's. -ENOENT if there is none that is ready, of this user, version and link. */
int inbox_open(const struct inbox_prefix *prefix, uint16_t lid, enum model_link link,
	       struct inbox *box);

/* The first keeps the mapping, which is all that a sender needs once it has its ring. */
void inbox_close_file(struct inbox *box);
void inbox_close(struct inbox *box);

/* Remove the inboxes of cards that died: one, or all of this user's on any switch. */
void inbox_reap(const struct inbox_prefix *prefix, uint16_t lid);
void inbox_reap_all(void);

/* NULL on failure. */
struct ring *inbox_map_ring(const struct inbox *box, unsigned int index);
void inbox_unmap_ring(struct ring *ring);

/* Zeroes one of the card's own rings, gives its pages back, and offers it to the next sender. */
void inbox_free_ring(struct inbox *box, unsigned int index);

void inbox_ring_bell(struct inbox *box);

/* Returns at @until, or once the bell differs from @seen. */
void inbox_wait(struct inbox *box, unsigned int seen, uint64_t until);

#endif
