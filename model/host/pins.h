/* SPDX-License-Identifier: MIT */
/*
 * Pinned memory. A card keeps the pages that it was given, whatever the program does with their
 * addresses. The model can only follow an address, so it is told of each call that would take pages
 * away (pin_calls.c), and has them moved to a shelter first. What went unseen is found by the
 * fault, and replaced by blank pages.
 *
 * This is the one place that knows whether the program still has the memory behind a mapping.
 */
#ifndef MODEL_HOST_PINS_H
#define MODEL_HOST_PINS_H

#include "util/list.h"
#include "util/tree.h"

struct pin_owner;

/* The pages of one DMA mapping. It must not move while it is in use. */
struct pin {
	struct pin_owner *owner;
	struct tree pieces; /* by their offset */
};

/* host_start_pinning() makes one. After the first of these its host is left alone. Both take NULL.
 */
void pin_owner_leave(struct pin_owner *owner);
void pin_owner_destroy(struct pin_owner *owner);

/* The next four are called with the host's lock held. The first is false if memory is short. */
bool pin_take(struct pin *pin, struct pin_owner *owner, void *memory, uint64_t length);
void pin_drop(struct pin *pin);

/* Where the byte at @offset now lies, with *@length cut to what is contiguous. */
void *pin_translate(const struct pin *pin, uint64_t offset, size_t *length, bool write);

/* The call that took that byte from the program, such as "munmap"; NULL if it still has it. */
const char *pin_lost_to(const struct pin *pin, uint64_t offset);

/* The rest is for pin_calls.c, and takes the locks itself. */

/* What becomes of pinned pages. */
enum pin_move {
	PIN_STAY,
	PIN_COPY, /* the card gets a copy, and nobody else sees those pages again */
	PIN_ALIAS, /* of shared memory: the card gets a second mapping of the same pages */
	PIN_BLANK, /* they are gone already */
};

/* The moves for one system call. It starts zeroed but for the first three. */
struct evacuation {
	const char *cause; /* NULL if the program keeps the pages */
	enum pin_move if_private, if_shared;
	struct shelter *shelters;
};

/* False too where nothing can be done: in a child, or inside the model. Quick, and calls nothing.
 */
bool pins_overlap(uint64_t start, uint64_t end);

/* How many pins there have ever been. */
uint64_t pins_taken(void);

/* The lowest run of pinned addresses in [*@start, @limit). False if there is none. */
bool pins_next_run(uint64_t *start, uint64_t *end, uint64_t limit);

/* Before the call, for any number of ranges. */
void pins_evacuate(struct evacuation *evacuation, uint64_t start, uint64_t end);

/* After it, one of these: the pages are gone, or the program has them, @distance further on. */
void pins_commit(struct evacuation *evacuation);
void pins_return(struct evacuation *evacuation, uint64_t distance);

/* Unmaps the aliases that are no longer needed. That may wait for the reader of a userfaultfd. */
void pins_sweep(void);

/* pin_calls.c. Takes the loader's lock. */
void pin_watch_calls(void);

#endif
