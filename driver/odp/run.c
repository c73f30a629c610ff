/* SPDX-License-Identifier: MIT */
/* The life of a run: pinned within the budget, shown to the card, hidden from it, and unpinned. */
#include "odp/run.h"

#include <inttypes.h>

#include "odp/fair.h"
#include "util/clock.h"
#include "util/heap.h"
#include "util/log.h"

#define HUGE_PAGE (2 * MIB)

/* Shown again at once after an event. The rest come back when the card asks for them. */
#define RESTORED_RUNS 32

/* For this long after VFIO refuses a mapping, what was resident then is taken as the limit. */
#define SQUEEZE_NS NS_PER_S

/* The pager's lock: it guards the runs, the watchers and the counters. */
static struct fair_mutex lock = FAIR_MUTEX_INITIALIZER;

static struct {
	struct list by_age, by_watcher[WATCHERS];
	uint64_t budget, bytes, evictions;
	uint64_t squeezed_bytes, squeezed_until;
} resident;

/*
 * Guards both trees, and is held for no longer than a search, so that an munmap() of other memory
 * need not wait for the pager. The tree of runs changes under both locks, and is read under either.
 */
static pthread_mutex_t index_lock = PTHREAD_MUTEX_INITIALIZER;
static struct tree all_runs, unsettled;

void pager_lock(void)
{
	fair_lock(&lock);
}

void pager_unlock(void)
{
	fair_unlock(&lock);
}

/* A budget of 0 is for the child of a fork, whose locks may have been held by anyone. */
void runs_reset(uint64_t budget)
{
	if (!budget) {
		fair_init(&lock);
		pthread_mutex_init(&index_lock, NULL);
		all_runs = unsettled = (struct tree){ 0 };
	}
	list_init(&resident.by_age);
	for (unsigned int i = 0; i < WATCHERS; i++)
		list_init(&resident.by_watcher[i]);
	resident.budget = budget;
	resident.bytes = resident.squeezed_until = 0;
}

static uint64_t length_of(const struct run *run)
{
	return run->in_leaf.end - run->in_leaf.start;
}

static struct bus *bus_of(const struct run *run)
{
	return run->leaf->client->hca->bus;
}

/* The runs are the only record of a leaf's translations; the card's copy is made from them. */
static void fill_translations(const void *source, uint64_t first, uint64_t count, void *entries)
{
	const struct leaf *leaf = source;
	const uint64_t page = leaf->client->hca->bus->page_size;
	const uint64_t start = leaf->start + first * page, end = start + count * page;

	for (struct range *range = tree_first(&leaf->runs, start, end); range;
	     range = tree_next(range, start, end)) {
		const struct run *run = container_of(range, struct run, in_leaf);
		const uint64_t from = max_u64(range->start, start), to = min_u64(range->end, end);
		be64 *entry = (be64 *)entries + (from - start) / page;
		uint64_t rights = PRM_MTT_PERM_READ;

		if (!run->shown)
			continue;
		if (run->writable && leaf->writable)
			rights |= PRM_MTT_PERM_WRITE;
		for (uint64_t address = from; address < to; address += page)
			store_be64(entry++, (run->iova + address - range->start) | rights);
	}
}

static int set_shown(struct run *run, bool shown)
{
	const uint64_t page = bus_of(run)->page_size;
	const struct umr_list list = {
		.key = run->leaf->key,
		.entry_size = sizeof(be64),
		.first = (run->in_leaf.start - run->leaf->start) / page,
		.count = length_of(run) / page,
		.fill = fill_translations,
		.source = run->leaf,
	};

	run->shown = shown;
	list_remove(&run->by_watcher);
	if (shown)
		list_append(&resident.by_watcher[run->watcher], &run->by_watcher);
	return umr_write(run->leaf->client->umr, &list);
}

static void unlink_run(struct run *run)
{
	pthread_mutex_lock(&index_lock);
	tree_remove(&all_runs, &run->in_process);
	pthread_mutex_unlock(&index_lock);
	heap_free(run);
}

/*
 * If the card may still hold the run's translations, they are @stale: the IOMMU then stops the
 * card, and those addresses are never given to other memory.
 */
static void unpin(struct run *run, bool stale)
{
	struct bareverbs_odp_counters *counters = &run->leaf->client->counters;
	const uint64_t length = length_of(run);

	stale = stale && !hca_dead(run->leaf->client->hca);
	if (!bus_unmap(bus_of(run), run->iova, length) && !stale)
		bus_iova_free(bus_of(run), run->iova, length);
	resident.bytes -= length;
	counters->resident_bytes -= length;
	counters->resident_runs--;
	list_remove(&run->by_age);
	list_remove(&run->by_watcher);
	tree_remove(&run->leaf->runs, &run->in_leaf);
	unlink_run(run);
}

void run_drop(struct run *run)
{
	unpin(run, run->shown && set_shown(run, false));
}

/* On failure the run is gone. */
int run_show(struct run *run)
{
	int error = set_shown(run, true);

	if (error)
		unpin(run, true);
	return error;
}

void run_touch(struct run *run, uint64_t serial)
{
	run->serial = serial;
	list_remove(&run->by_age);
	list_append(&resident.by_age, &run->by_age);
}

/* Makes room for @wanted, from any card or from its own, but never from the demand it serves. */
static bool evict_for(const struct run *wanted, bool same_card)
{
	list_for_each(run, &resident.by_age, struct run, by_age) {
		if (run->serial == wanted->serial ||
		    (same_card && run->leaf->client != wanted->leaf->client))
			continue;
		run->leaf->client->counters.evictions++;
		resident.evictions++;
		run_drop(run);
		return true;
	}
	return false;
}

uint64_t runs_room(void)
{
	if (resident.squeezed_until && clock_now() >= resident.squeezed_until)
		resident.squeezed_until = 0;
	return resident.squeezed_until ? min_u64(resident.squeezed_bytes, resident.budget)
				       : resident.budget;
}

uint64_t runs_evicted(void)
{
	return resident.evictions;
}

/*
 * A quarter of VFIO's mappings is left for queues and pinned regions. The clients of a shared card
 * have one limit among them, and none can evict another's pages, so each takes much less.
 */
static uint64_t most_runs(const struct bus *bus)
{
	return bus->loan ? bus->mapping_limit / 8 : bus->mapping_limit - bus->mapping_limit / 4;
}

uint64_t run_weight(const struct run *run)
{
	return max_u64(length_of(run), runs_room() / max_u64(most_runs(bus_of(run)), 1));
}

static int pin(struct run *run)
{
	const struct bareverbs_odp_counters *counters = &run->leaf->client->counters;
	const uint64_t length = length_of(run), start = run->in_leaf.start;
	struct bus *bus = bus_of(run);
	bool squeezed = false;
	int error;

	while (counters->resident_runs >= most_runs(bus))
		if (!evict_for(run, true))
			return refuse(ENOSPC, "VFIO has no DMA mappings left");
	while (resident.bytes + length > resident.budget)
		if (!evict_for(run, false))
			return refuse(ENOMEM, "the budget of %" PRIu64 " bytes is used up",
				      resident.budget);

	/* A whole huge page can be one entry in the IOMMU. */
	error = bus_iova_alloc(bus, length, length == HUGE_PAGE ? HUGE_PAGE : bus->page_size, 0,
			       &run->iova);
	if (error)
		return error;
	while ((error = bus_map(bus, run->iova, (void *)(uintptr_t)start, length, run->writable))) {
		if (error != -ENOMEM && error != -ENOSPC)
			break;
		if (!squeezed) {
			resident.squeezed_bytes = resident.bytes;
			resident.squeezed_until = clock_now() + SQUEEZE_NS;
			squeezed = true;
		}
		if (!evict_for(run, error == -ENOSPC))
			break;
	}
	if (error)
		bus_iova_free(bus, run->iova, length);
	return error;
}

int run_create(const struct run *wanted, bool guess, struct run **created)
{
	struct bareverbs_odp_counters *counters = &wanted->leaf->client->counters;
	struct run *run = heap_alloc(sizeof(*run));
	bool clear;
	int error;

	if (!run)
		return refuse(ENOMEM, "no memory to keep track of on-demand pages");
	*run = *wanted;
	run->in_process = run->in_leaf;
	list_init(&run->by_watcher);

	/* Either this sees a change that has begun, or that change sees the run. */
	pthread_mutex_lock(&index_lock);
	clear = !guess || !tree_first(&unsettled, run->in_leaf.start, run->in_leaf.end);
	tree_insert(&all_runs, &run->in_process);
	pthread_mutex_unlock(&index_lock);

	error = clear ? pin(run) : -EAGAIN;
	if (error) {
		unlink_run(run);
		return error;
	}
	tree_insert(&run->leaf->runs, &run->in_leaf);
	list_append(&resident.by_age, &run->by_age);
	resident.bytes += length_of(run);
	counters->resident_bytes += length_of(run);
	counters->resident_runs++;
	counters->pages += length_of(run) / bus_of(run)->page_size;
	*created = run;
	return run_show(run);
}

struct run *runs_first(uint64_t start, uint64_t end)
{
	struct range *range = tree_first(&all_runs, start, end);

	return range ? container_of(range, struct run, in_process) : NULL;
}

void runs_invalidate(uint64_t start, uint64_t end)
{
	struct run *run;

	while (start < end && (run = runs_first(start, end))) {
		run->leaf->client->counters.invalidations++;
		run_drop(run);
	}
}

void runs_hide(unsigned int watcher, struct list *hidden)
{
	struct list *shown = &resident.by_watcher[watcher];

	list_init(hidden);
	for (unsigned int count = 0; !list_empty(shown); count++) {
		struct run *run = container_of(shown->prev, struct run, by_watcher);

		if (set_shown(run, false))
			unpin(run, true);
		else if (count < RESTORED_RUNS)
			list_append(hidden, &run->by_watcher);
	}
}

void runs_restore(struct list *hidden)
{
	while (!list_empty(hidden))
		run_show(container_of(hidden->prev, struct run, by_watcher));
}

static bool mark(void (*change)(struct tree *, struct range *), struct range *range)
{
	bool overlaps;

	pthread_mutex_lock(&index_lock);
	change(&unsettled, range);
	overlaps = tree_first(&all_runs, range->start, range->end);
	pthread_mutex_unlock(&index_lock);
	return overlaps;
}

bool runs_mark_unsettled(struct range *range)
{
	return mark(tree_insert, range);
}

bool runs_mark_settled(struct range *range)
{
	return mark(tree_remove, range);
}

bool runs_read_event(int uffd, struct uffd_event *event)
{
	bool got;

	/* Reading the event wakes its thread. The lock keeps that from marking its range settled
	 * yet. */
	pthread_mutex_lock(&index_lock);
	got = uffd_read(uffd, event);
	for (struct range *range = got ? tree_first(&unsettled, event->start, event->end) : NULL;
	     range; range = tree_next(range, event->start, event->end))
		if (range->start <= event->start && event->end <= range->end &&
		    container_of(range, struct odp_change, range)->announced)
			event->early = false;
	pthread_mutex_unlock(&index_lock);
	return got;
}

void pager_empty(struct leaf *leaf)
{
	for (bool more = true; more;) {
		pager_lock();
		more = leaf->runs.root;
		if (more)
			run_drop(container_of(leaf->runs.root, struct run, in_leaf));
		pager_unlock();
	}
}

void pager_invalidate(uint64_t start, uint64_t end)
{
	pager_lock();
	runs_invalidate(start, end);
	pager_unlock();
}
