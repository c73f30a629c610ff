/* SPDX-License-Identifier: MIT */
/*
 * The pager keeps the cards' translations true to the address space. There is one in a process,
 * since a mapping takes one userfaultfd and all cards share RLIMIT_MEMLOCK.
 *
 * A leaf is a key that holds page translations. A watcher is one userfaultfd. A demand is one fault
 * or one prefetch. A run is a range of pages that is pinned, mapped and evicted as one. It is
 * "shown" while its leaf has its translations, and "hidden" while it is pinned without them.
 *
 *               fault                 an event is waiting on its watcher
 *     (none) ---------->  shown  ------------------------------------------>  hidden
 *        ^                  |    <------------------------------------------    |
 *        |                  |       the event was about other memory            |
 *        +------------------+---------------------------------------------------+
 *                     its memory changed, or it was evicted
 *
 * A thread in munmap() or free() waits for the pager's lock. Its holder therefore never calls
 * malloc, never unmaps memory, and takes only the locks of the UMR queue, the bus and the heap.
 */
#ifndef ODP_PAGER_H
#define ODP_PAGER_H

#include <bareverbs.h>

#include "hca/umr.h"
#include "util/list.h"
#include "util/maps.h"
#include "util/tree.h"

/* A card, as the pager knows it. */
struct pager_client {
	struct hca *hca;
	struct umr *umr;
	struct bareverbs_odp_counters counters; /* under the pager's lock */
};

/* A key that holds translations: the first is for the page at @start. */
struct leaf {
	struct pager_client *client;
	uint32_t key;
	uint64_t start, end; /* whole pages of the address space */
	bool writable;
	struct tree runs; /* under the pager's lock */
};

/* An area whose changes will be heard of, for as long as its watcher's epoch stays the same. */
struct watched {
	struct area area;
	unsigned int watcher;
	uint64_t epoch;
};

/* One fault or one piece of advice, which may reach many leaves. */
struct demand {
	bool write;
	bool advised; /* by the program, which may have the whole budget */
	uint64_t urgent; /* bytes that the next fill must map, even beyond its share */
	unsigned int rivals; /* other faults that are waiting for room */

	/* Demands that are weighed together pass this on, from 0, so that no run counts twice. */
	uint64_t weighed_from;

	/* The results, which start as 0: the room that its runs take up, and whether others left.
	 */
	uint64_t weight;
	bool evicted;

	/* The pager's own; they start as 0. */
	uint64_t serial, allowance, claimed;
	struct watched watched;
	struct leaf *ahead_leaf;
	uint64_t ahead_start, ahead_length;
};

/* Not an error: the demand has had its share of the budget. The card will ask for the rest. */
#define DEMAND_SPENT 1

/* Why this process cannot page on demand, or 0. */
int pager_probe(void);

/* The pager runs from the first of these to the last. Neither may be called with a lock held. */
int pager_join(void);
void pager_leave(void);

/* Refuses a range that holds memory of a kind that cannot be watched. */
int pager_check(uint64_t start, uint64_t end);

/* Refuses an address where there is nothing to read. */
int pager_check_mapped(uint64_t address);

/* The first area that ends after @address. -ENOENT if there is none. */
int pager_next_area(uint64_t address, struct area *area);

/* How many bytes each card can count on having resident at once. */
uint64_t pager_room(void);

/* Makes the pages [@start, @end) of a leaf present to the card. */
int pager_fill(struct leaf *leaf, uint64_t start, uint64_t end, struct demand *demand);

/* If the demand carried on from earlier ones, maps what is likely to be wanted next. */
void pager_fill_ahead(struct demand *demand);

/* Drops every run of a leaf. */
void pager_empty(struct leaf *leaf);

/* Drops every run that overlaps a range, on any card. */
void pager_invalidate(uint64_t start, uint64_t end);

void pager_lock(void);
void pager_unlock(void);

#endif
