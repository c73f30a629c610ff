/* SPDX-License-Identifier: MIT */
/* Mapping pages before the card asks: those under a new region, and those of ibv_advise_mr(). */
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "odp/card.h"
#include "util/heap.h"
#include "util/log.h"

/* Faults wait while one step is taken. */
#define STEP_PAGES 512

/* A new region is searched for resident pages in pieces of this many. */
#define SEARCH_PAGES 65536

#define MOST_WAITING_RANGES (1U << 20)

struct advice {
	struct list link;
	uint32_t pd;
	enum ibv_advise_mr_advice kind;
	struct demand demand;
	uint32_t count, next;
	uint64_t done; /* bytes of the next range */
	struct ibv_sge ranges[];
};

/* The errors are those of the kernel's driver. */
static int find_region(struct odp *odp, const struct advice *advice, const struct ibv_sge *range,
		       struct odp_region **region)
{
	*region = region_find(odp, range->lkey);
	if (!*region)
		return refuse(ENOENT, "key %#x is not that of an on-demand region", range->lkey);
	if (region_span(*region)->pd != advice->pd)
		return refuse(EPERM, "key %#x belongs to another protection domain", range->lkey);
	if (advice->demand.write && !(region_span(*region)->access & IBV_ACCESS_LOCAL_WRITE))
		return refuse(EPERM, "key %#x does not allow writing", range->lkey);
	return region_check(*region, range->addr, range->length);
}

/* Maps only the pages that the program has in memory already. */
static int fill_present(struct odp_region *region, uint64_t address, uint64_t memory,
			uint64_t length, uint64_t page, struct demand *demand)
{
	const uint64_t base = align_down(memory, page), end = memory + length;
	const size_t pages = div_round_up(end - base, page);
	unsigned char present[STEP_PAGES];
	int error = 0;

	if (mincore((void *)(uintptr_t)base, end - base, present))
		return refuse(EFAULT, "part of the advised range is not mapped");
	for (size_t first = 0, last; !error && first < pages; first = last + 1) {
		const uint64_t from = max_u64(base + first * page, memory);

		for (last = first; last < pages && present[last] & 1; last++)
			;
		if (last > first)
			error = region_fill(region, address + (from - memory),
					    min_u64(base + last * page, end) - from, demand);
	}
	return error;
}

/* Maps the resident pages of a piece of a new region, by the program's addresses. */
static int fill_resident(struct odp *odp, struct odp_region *region, uint64_t start, uint64_t end,
			 unsigned char *present, struct demand *demand)
{
	const struct mkey_span *span = region_span(region);
	const uint64_t page = odp->hca->bus->page_size, base = align_down(start, page);
	const size_t pages = div_round_up(end - base, page);
	int error = 0;

	if (mincore((void *)(uintptr_t)base, end - base, present))
		return -EFAULT;
	for (size_t first = 0; !error && first < pages;) {
		const unsigned char *found = memchr(present + first, 1, pages - first);
		uint64_t from, to;

		if (!found)
			break;
		first = (size_t)(found - present);
		from = max_u64(base + first * page, start);
		to = min_u64(align_down(from, STEP_PAGES * page) + STEP_PAGES * page, end);
		fair_lock(&odp->region_lock);
		error = fill_present(region, span->start + (from - (uintptr_t)span->memory), from,
				     to - from, page, demand);
		fair_unlock(&odp->region_lock);
		first = div_round_up(to - base, page);
	}
	return error;
}

/*
 * Linux does the same in mlx5_ib_init_odp_mr(), and programs with an rnr_retry of 0 rely on it.
 * Whatever cannot be mapped now is left to fault.
 */
void advice_map_resident(struct odp *odp, struct odp_region *region)
{
	const struct mkey_span *span = region_span(region);
	const uint64_t page = odp->hca->bus->page_size;
	const uint64_t end = (uintptr_t)span->memory + span->length;
	unsigned char *present = heap_alloc(min_u64(span->length / page + 2, SEARCH_PAGES));
	struct demand demand = { .advised = true };
	uint64_t at = (uintptr_t)span->memory;
	struct area area;
	int error = 0;

	while (present && at < end && error != DEMAND_SPENT && !pager_next_area(at, &area)) {
		const uint64_t stop = min_u64(area.end, end);

		error = 0;
		for (at = max_u64(at, area.start); area.readable && !error && at < stop;) {
			const uint64_t to =
				min_u64(align_down(at, page) + SEARCH_PAGES * page, stop);

			error = fill_resident(odp, region, at, to, present, &demand);
			at = to;
		}
		at = area.end;
	}
	heap_free(present);
}

static int fill_step(struct odp *odp, struct advice *advice, struct odp_region *region)
{
	const struct ibv_sge *range = &advice->ranges[advice->next];
	const struct mkey_span *span = region_span(region);
	const uint64_t page = odp->hca->bus->page_size, step = STEP_PAGES * page;
	const uint64_t address = range->addr + advice->done;
	const uint64_t memory = (uintptr_t)span->memory + (address - span->start);
	const uint64_t length = min_u64(range->length - advice->done, step - memory % step);

	advice->done += length;
	if (advice->done == range->length) {
		advice->done = 0;
		advice->next++;
	}
	if (length && advice->kind == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		return fill_present(region, address, memory, length, page, &advice->demand);
	return region_fill(region, address, length, &advice->demand);
}

/* The region is looked up afresh each time, since it may have gone. */
static int take_step(struct odp *odp, struct advice *advice)
{
	struct odp_region *region;
	int error;

	fair_lock(&odp->region_lock);
	error = find_region(odp, advice, &advice->ranges[advice->next], &region);
	error = error ?: fill_step(odp, advice, region);
	fair_unlock(&odp->region_lock);
	return error;
}

static void finish(struct odp *odp, struct advice *advice)
{
	pthread_mutex_lock(&odp->queue_lock);
	list_remove(&advice->link);
	odp->advice_ranges -= advice->count;
	pthread_mutex_unlock(&odp->queue_lock);
	heap_free(advice);
}

static struct advice *oldest(struct odp *odp)
{
	struct advice *advice;

	pthread_mutex_lock(&odp->queue_lock);
	advice = list_first(&odp->advice, struct advice, link);
	pthread_mutex_unlock(&odp->queue_lock);
	return advice;
}

bool advice_step(struct odp *odp)
{
	struct advice *advice = oldest(odp);

	if (advice && (take_step(odp, advice) || advice->next == advice->count))
		finish(odp, advice);
	return advice;
}

void advice_discard(struct odp *odp)
{
	for (struct advice *advice; (advice = oldest(odp));)
		finish(odp, advice);
}

static int enqueue(struct odp *odp, struct advice *advice)
{
	bool room;

	pthread_mutex_lock(&odp->queue_lock);
	room = odp->advice_ranges + advice->count <= MOST_WAITING_RANGES;
	if (room) {
		odp->advice_ranges += advice->count;
		list_append(&odp->advice, &advice->link);
	}
	pthread_mutex_unlock(&odp->queue_lock);
	if (!room)
		return refuse(ENOMEM, "%u advised ranges are waiting already", MOST_WAITING_RANGES);
	eventfd_write(odp->wake, 1);
	return 0;
}

static int check_ranges(struct odp *odp, const struct advice *advice, bool waits)
{
	struct odp_region *region;
	int error = 0;

	fair_lock(&odp->region_lock);
	for (uint32_t i = 0; !error && i < advice->count; i++) {
		error = find_region(odp, advice, &advice->ranges[i], &region);

		/* Linux looks at a range only as it prefetches, so only a caller who waits is told.
		 */
		if (error == -EFAULT && !waits)
			error = 0;
	}
	fair_unlock(&odp->region_lock);
	return error;
}

int odp_advise(struct odp *odp, uint32_t pd, enum ibv_advise_mr_advice kind, uint32_t flags,
	       const struct ibv_sge *ranges, uint32_t count)
{
	struct advice *advice;
	int error;

	if ((unsigned int)kind > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		return refuse(EOPNOTSUPP, "there is no advice number %d", kind);
	if (flags & ~IBV_ADVISE_MR_FLAG_FLUSH)
		return refuse(EINVAL, "advice takes no flags but IBV_ADVISE_MR_FLAG_FLUSH");
	if (!ranges || !count || count > MOST_WAITING_RANGES)
		return refuse(EINVAL, "advice takes from 1 to %u ranges", MOST_WAITING_RANGES);
	if (odp->abandoned || hca_dead(odp->hca))
		return refuse(EIO, "the card is dead, or belongs to the parent process");

	advice = heap_alloc(sizeof(*advice) + count * sizeof(*ranges));
	if (!advice)
		return refuse(ENOMEM, "no memory for %u advised ranges", count);
	advice->pd = pd;
	advice->kind = kind;
	advice->demand.write = kind == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
	advice->demand.advised = true;
	advice->count = count;
	memcpy(advice->ranges, ranges, count * sizeof(*ranges));

	error = check_ranges(odp, advice, flags & IBV_ADVISE_MR_FLAG_FLUSH);
	if (!error && !(flags & IBV_ADVISE_MR_FLAG_FLUSH)) {
		error = enqueue(odp, advice);
		if (!error)
			return 0;
	}
	while (!error && advice->next < count)
		error = take_step(odp, advice);
	heap_free(advice);
	return error == DEMAND_SPENT ? 0 : error;
}
