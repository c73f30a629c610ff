/* SPDX-License-Identifier: MIT */
/* The table of pinned pages, for pins.c, which keeps it, and for those that move the pages. */
#ifndef MODEL_HOST_PIECES_H
#define MODEL_HOST_PIECES_H

#include "model/host/pins.h"

struct pin_owner {
	struct host *host;
	struct list link;
	uint8_t bounce[4 * KIB]; /* for rescues, under the host's lock */
};

/* A mapping of our own that stands in for some of the program's. */
struct shelter {
	struct range former; /* the addresses that it stands in for */
	uint64_t start;
	enum pin_move kind;
	bool held; /* by an evacuation */
	bool written; /* the card may have changed it */
	struct shelter *next; /* of that evacuation, or of those that wait to be unmapped */
};

/*
 * A part of a pin that lies in one place. Its host's lock is enough to read it. Changing it takes
 * the table's lock as well.
 */
struct piece {
	struct range offset, address;
	struct pin *pin;
	struct shelter *shelter; /* NULL while it lies in the program's memory */
	const char *lost_to;
	struct piece *next; /* of those that are being moved */
};

/* The table's lock comes after the hosts', and before the heap's. */
void pieces_lock(void);
void pieces_unlock(void);

/* Takes the lock of every host that pins, and then the table's. */
void pieces_stop_cards(void);
void pieces_resume_cards(void);

/* With the table's lock held. */

/* The one whose host's lock this thread holds, or NULL. */
struct pin_owner *pieces_running_owner(void);

/* A piece at @address, of @owner. */
struct piece *pieces_find(const struct pin_owner *owner, uint64_t address);

/*
 * What lies in [@start, @end) now lies @distance further on, in @shelter: all of it, or only that
 * of @owner. Where memory is too short to split a piece, it stays.
 */
void pieces_move(const struct pin_owner *owner, uint64_t start, uint64_t end, uint64_t distance,
		 struct shelter *shelter, const char *lost_to);

bool pieces_within(uint64_t start, uint64_t end);

/* As pins_next_run(). */
bool pieces_next_run(uint64_t *start, uint64_t *end, uint64_t limit);

/* shelter.c. Frees a shelter, unless something is in it. Takes NULL. */
void shelter_release(struct shelter *shelter);

/* In the child of a fork. */
void shelters_forget(void);
bool shelters_rescue(void *to, const void *from, size_t length);

#endif
