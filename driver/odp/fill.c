/* SPDX-License-Identifier: MIT */
/* Turns a demand for pages into runs, one at a time, and reads ahead of a sequential stream. */
#include <inttypes.h>

#include "odp/run.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/thread.h"

/* A run is also the unit of eviction and of invalidation. None crosses a multiple of this. */
#define LONGEST_RUN (2 * MIB)

/* One demand may have a quarter of the room: a transfer has two ends, and each may fault ahead. */
#define SHARES 4

/* Other faults wait while one is served. */
#define LARGEST_SHARE (64 * MIB)

#define SHORTEST_STREAK (128 * KIB)
#define LONGEST_GUESS (16 * MIB)

/* How long to keep trying for an area that other threads keep changing. */
#define PATIENCE_NS (5 * NS_PER_S)

/* Under the pager's lock. */
static uint64_t last_serial;

struct cursor {
	struct leaf *leaf;
	uint64_t at, end;
	uint64_t urgent_end; /* the card can do nothing without the pages before this */
	struct demand *demand;
	bool guess;
	bool worked; /* something had to be mapped or shown */
};

static uint64_t page_size(const struct leaf *leaf)
{
	return leaf->client->hca->bus->page_size;
}

static struct run *first_run(const struct leaf *leaf, uint64_t start, uint64_t end)
{
	struct range *range = tree_first(&leaf->runs, start, end);

	return range ? container_of(range, struct run, in_leaf) : NULL;
}

static uint64_t streak_before(const struct leaf *leaf, uint64_t address)
{
	const struct run *run = address ? first_run(leaf, address - 1, address) : NULL;

	return run ? run->streak : 0;
}

/*
 * Private memory is pinned for writing even if the card only reads it. Otherwise the pin could
 * land on the zero page, or a file's, which the program's next store would silently leave behind.
 */
static int create_run(struct cursor *cursor, uint64_t end, struct run **created)
{
	const struct watched *watched = &cursor->demand->watched;
	const uint64_t page = page_size(cursor->leaf);
	struct run run = {
		.in_leaf.start = cursor->at,
		.leaf = cursor->leaf,
		.serial = cursor->demand->serial,
		.watcher = watched->watcher,
		.writable =
			watched->area.writable && (cursor->leaf->writable || !watched->area.shared),
	};
	uint64_t length = min_u64(end, watched->area.end) - cursor->at;
	int error;

	if (cursor->demand->write && !run.writable)
		return refuse(EFAULT, "the memory at %#" PRIx64 " is read-only", cursor->at);
	for (;;) {
		run.in_leaf.end = cursor->at + length;
		run.streak = streak_before(cursor->leaf, cursor->at) + length;
		error = run_create(&run, cursor->guess, created);

		/* Linux lets a shared mapping of a disk file be pinned only for reading. */
		if (error == -EFAULT && watched->area.shared && run.writable &&
		    !cursor->demand->write)
			run.writable = false;
		else if ((error == -ENOMEM || error == -ENOSPC) && length > page && !cursor->guess)
			length = align_up(length / 2, page);
		else
			return error;
	}
}

static int map_gap(struct cursor *cursor, uint64_t end, struct run **created)
{
	struct watched *watched = &cursor->demand->watched;
	int error = 0;

	end = min_u64(end, align_down(cursor->at, LONGEST_RUN) + LONGEST_RUN);

	/* Read-ahead stays in the area that the card did touch, and watches nothing new. */
	if (cursor->guess)
		return watch_holds(watched) && watched->area.start <= cursor->at &&
				       cursor->at < watched->area.end
			       ? create_run(cursor, end, created)
			       : DEMAND_SPENT;

	/* What is remembered of an area may be from before an mprotect(): look again, once. */
	for (unsigned int attempt = 0; attempt < 2; attempt++) {
		error = watch_address(cursor->at, watched);
		if (error)
			break;
		error = create_run(cursor, end, created);
		if (error != -EFAULT)
			break;
		watch_expire(watched->watcher);
	}
	return error;
}

/* Moves the cursor past one run. */
static int advance(struct cursor *cursor)
{
	struct demand *demand = cursor->demand;
	const uint64_t page = page_size(cursor->leaf);
	struct run *run = first_run(cursor->leaf, cursor->at, cursor->end);
	uint64_t end = cursor->end;
	const uint64_t evictions = runs_evicted();
	bool claimed = false, weighed = false;
	int error = 0;

	if (run && run->in_leaf.start <= cursor->at && demand->write && !run->writable) {
		if (cursor->guess)
			return DEMAND_SPENT;
		run_drop(run);
		run = first_run(cursor->leaf, cursor->at, cursor->end);
	}
	if (run && run->in_leaf.start <= cursor->at) {
		claimed = run->serial == demand->serial;
		weighed = run->serial >= demand->weighed_from;
		run_touch(run, demand->serial);
		if (!run->shown) {
			cursor->worked = true;
			error = run_show(run);
		}
	} else {
		uint64_t left = demand->allowance - min_u64(demand->claimed, demand->allowance);

		end = min_u64(end, cursor->at + max_u64(align_down(left, page), page));
		cursor->worked = true;
		error = map_gap(cursor, run ? min_u64(end, run->in_leaf.start) : end, &run);
	}
	demand->evicted |= runs_evicted() != evictions;
	if (error)
		return error;
	if (!weighed)
		demand->weight += run_weight(run);
	if (!claimed)
		demand->claimed += min_u64(run->in_leaf.end, cursor->end) - cursor->at;
	cursor->at = run->in_leaf.end;
	return 0;
}

static void begin_demand(struct demand *demand)
{
	demand->serial = ++last_serial;
	demand->weighed_from = demand->weighed_from ?: demand->serial;
	demand->allowance = runs_room();
	if (!demand->advised)
		demand->allowance =
			min_u64(demand->allowance / SHARES / (demand->rivals + 1), LARGEST_SHARE);
}

/* The lock is let go after each run, so that no munmap() waits for more than one. */
static int sweep(struct cursor *cursor)
{
	struct demand *demand = cursor->demand;
	const uint64_t deadline = clock_now() + PATIENCE_NS;
	int error = 0;

	while (!error && cursor->at < cursor->end) {
		pager_lock();
		if (!demand->serial)
			begin_demand(demand);
		if (demand->claimed >= demand->allowance && cursor->at >= cursor->urgent_end)
			error = DEMAND_SPENT;
		else
			error = advance(cursor);
		pager_unlock();

		if (error == -EAGAIN && !cursor->guess && clock_now() < deadline) {
			thread_give_way();
			error = 0;
		}
	}
	if (error == -EAGAIN && !cursor->guess)
		return refuse(EFAULT, "the mapping at %#" PRIx64 " will not hold still",
			      cursor->at);
	if ((error == -ENOMEM || error == -ENOSPC) && cursor->at >= cursor->urgent_end &&
	    demand->claimed)
		return DEMAND_SPENT;
	return error;
}

int pager_fill(struct leaf *leaf, uint64_t start, uint64_t end, struct demand *demand)
{
	struct cursor cursor = { .leaf = leaf, .at = start, .end = end, .demand = demand };
	const struct run *before;
	uint64_t streak = 0;
	int error;

	/* Only what earlier demands did makes a stream: one long message is not one. */
	pager_lock();
	before = start ? first_run(leaf, start - 1, start) : NULL;
	if (before && before->serial != demand->serial)
		streak = before->streak;
	pager_unlock();

	if (demand->urgent)
		cursor.urgent_end = start + page_size(leaf) + demand->urgent;
	error = sweep(&cursor);
	if (!error && cursor.worked && streak >= SHORTEST_STREAK) {
		demand->ahead_leaf = leaf;
		demand->ahead_start = cursor.at;
		demand->ahead_length = min_u64(2 * (streak + end - start), LONGEST_GUESS);
	}
	return error;
}

void pager_fill_ahead(struct demand *demand)
{
	struct cursor cursor = { .leaf = demand->ahead_leaf, .demand = demand, .guess = true };

	if (!cursor.leaf)
		return;
	cursor.at = demand->ahead_start;
	cursor.end = min_u64(cursor.at + demand->ahead_length, cursor.leaf->end);
	sweep(&cursor);
}
