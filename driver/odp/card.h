/* SPDX-License-Identifier: MIT */
/* On-demand paging for one card: from a fault, through keys, down to the pager's leaves. */
#ifndef ODP_CARD_H
#define ODP_CARD_H

#include "hca/eq.h"
#include "odp/fair.h"
#include "odp/indirect.h"
#include "odp/odp.h"
#include "odp/pager.h"
#include "util/table.h"

/* The codes of min_rnr_timer. */
#define RNR_TIMERS 32

/* Faults that have left the EQ and wait their turn. Only the fault thread touches it. */
struct backlog {
	struct fault_queue {
		struct list faults; /* oldest first */
		size_t length;
	} sources, destinations; /* on memory that the card reads, and that it writes */

	uint32_t *signatures; /* of faults that were served by evicting: a lossy hash table */
	bool thrashing;
	uint64_t round, next_tick;
	size_t admitted, passed_over; /* sources, in the first tick of this round */
};

struct odp {
	struct hca *hca;
	struct pager_client client;
	bool abandoned;

	pthread_mutex_t start_lock; /* guards the creation of the fields down to @thread */
	_Atomic bool started;
	uint32_t null_key; /* faults at any access; 0 if the card has none */
	uint32_t dump_key; /* that of ibv_alloc_null_mr(), which never faults; or 0 */
	unsigned int vector;
	int interrupt, wake; /* eventfds */
	struct eq eq;
	struct backlog backlog;
	pthread_t thread;
	_Atomic bool stopping;

	/* Held for the whole of a fault, so that no region goes in the middle of one. */
	struct fair_mutex region_lock;
	struct table regions; /* by key index */
	bool complained;

	pthread_mutex_t queue_lock; /* guards these, and is held while a ring is read */
	struct table qps, srqs;
	uint32_t rnr_timers[RNR_TIMERS]; /* how many of the QPs have each */
	struct list advice;
	size_t advice_ranges;
};

/* odp.c: brings up the queues and threads, unless that is done. */
int odp_start(struct odp *odp);
bool odp_has_two_levels(const struct hca *hca);

/* region.c. All need the region lock. */

struct odp_region *region_find(struct odp *odp, uint32_t key);
const struct mkey_span *region_span(const struct odp_region *region);

/* @address is as work requests give it. */
int region_check(const struct odp_region *region, uint64_t address, uint64_t length);
int region_fill(struct odp_region *region, uint64_t address, uint64_t length,
		struct demand *demand);

/* Frees a region without a word to the card about its keys. */
void region_free(struct odp_region *region);

/* walk.c: one fault's way down through windows and indirect keys. Needs the region lock. */

#define WALK_MEMORY 8

struct walk {
	struct odp *odp;
	struct demand demand;
	uint64_t covered; /* bytes of the message so far */
	unsigned int steps;

	struct indirect_walk keys;
	uint32_t pinned[WALK_MEMORY]; /* keys that were found to need nothing */
	unsigned int pinned_count;
};

/* Faults in what lies under a range of any key. Returns 0, DEMAND_SPENT or an error. */
int walk_key(struct walk *walk, uint32_t key, uint64_t address, uint64_t length);
void walk_end(struct walk *walk);

/* wqe.c: walks the data segments of the work request that a fault names. */
int wqe_walk(struct walk *walk, const struct prm_eqe_wqe_fault *fault);

/* The longest that any of the card's QPs tells a sender to wait, in nanoseconds. */
uint64_t odp_longest_rnr_wait(struct odp *odp);

/* fault.c: the thread that serves faults, and advice between them. */
void *fault_main(void *odp);

bool fault_writes(const struct prm_eqe *eqe);

/* A hash that is the same when a transfer faults again at the same byte. */
uint64_t fault_signature(const struct prm_eqe *eqe);

/* Maps a fault's pages for @demand, which starts as the pager wants it, and finishes the fault. */
void fault_serve(struct odp *odp, const struct prm_eqe *eqe, struct demand *demand);

/* Counts a fault, and resumes its queue. With an @error, the work request fails. */
void fault_finish(struct odp *odp, const struct prm_eqe *eqe, int error);

/* backlog.c */
int backlog_init(struct backlog *backlog);
void backlog_release(struct backlog *backlog);

/* Takes new faults and serves some. Returns when it wants to run next, if none comes before. */
uint64_t backlog_step(struct odp *odp);

/* advice.c: does one step of the prefetches that are queued. False if there is none. */
bool advice_step(struct odp *odp);
void advice_discard(struct odp *odp);

/* Maps what the program has in memory under a new region, as far as the budget allows. */
void advice_map_resident(struct odp *odp, struct odp_region *region);

#endif
