/* SPDX-License-Identifier: MIT */
/*
 * Puts memory under watch before it is pinned.
 *
 * A mapping is always watched whole. Registering a part would split it, and the program's own
 * mremap() would then fail. The library's memory lies in mappings of its own, which are unmapped
 * under locks that an invalidation needs, and so must never be watched by accident.
 */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "odp/run.h"
#include "util/fd.h"
#include "util/log.h"

static struct {
	bool manual; /* nothing is watched: the program says what changes */
	int maps, silent;
	unsigned int opened, turn;
	struct {
		int uffd;
		uint64_t epoch;
		struct watched latest;
	} watcher[WATCHERS];
} watch = { .maps = -1, .silent = -1 };

int watch_open(bool manual)
{
	int opened = watch.maps = fd_keep(maps_open());

	watch.manual = manual;
	if (opened >= 0 && !manual)
		opened = watch.silent = fd_keep(uffd_open(true));
	while (opened >= 0 && !manual && watch.opened < WATCHERS) {
		opened = watch.watcher[watch.opened].uffd = fd_keep(uffd_open(false));
		watch_expire(watch.opened);
		watch.opened += opened >= 0;
	}
	if (opened >= 0)
		return 0;
	watch_close();
	return opened;
}

void watch_close(void)
{
	while (watch.opened)
		fd_close(watch.watcher[--watch.opened].uffd);
	if (watch.silent >= 0)
		fd_close(watch.silent);
	if (watch.maps >= 0)
		fd_close(watch.maps);
	watch.silent = watch.maps = -1;
}

int watch_descriptor(unsigned int watcher)
{
	return watcher < watch.opened ? watch.watcher[watcher].uffd : -1;
}

void watch_expire(unsigned int watcher)
{
	watch.watcher[watcher].epoch++;
}

bool watch_holds(const struct watched *watched)
{
	return watched->area.end && watched->epoch == watch.watcher[watched->watcher].epoch;
}

static int refuse_area(int error, const struct area *area)
{
	const char *why = strerrordesc_np(-error);

	if (error == -EBUSY)
		why = "another userfaultfd has it";
	else if (error == -EOPNOTSUPP)
		why = "this kernel's userfaultfd does not take that kind of mapping";
	return refuse(error == -EBUSY ? EOPNOTSUPP : -error,
		      "cannot watch %#" PRIx64 "-%#" PRIx64 " for on-demand paging: %s; "
		      "register it without IBV_ACCESS_ON_DEMAND, or see BAREVERBS_ODP=manual",
		      area->start, area->end, why);
}

/* If the area is watched already, only that watcher will take it. */
static int find_watcher(struct watched *watched)
{
	const struct run *neighbour = runs_first(watched->area.start, watched->area.end);
	const unsigned int first = neighbour ? neighbour->watcher : watch.turn++;
	int error = -EBUSY;

	for (unsigned int i = 0; error == -EBUSY && i < WATCHERS; i++) {
		watched->watcher = (first + i) % WATCHERS;
		error = uffd_watch(watch.watcher[watched->watcher].uffd, &watched->area);
	}
	return error;
}

static bool still_whole(const struct area *area)
{
	struct area now;

	return !maps_next(watch.maps, area->start, &now) && now.start <= area->start &&
	       now.end >= area->end && now.anonymous == area->anonymous;
}

static int watch_area(struct watched *watched)
{
	const struct area *area = &watched->area;
	int error = find_watcher(watched);
	int uffd = watch.watcher[watched->watcher].uffd;

	if (!error && (area->anonymous ? uffd_covers(uffd, area) : still_whole(area)))
		return 0;

	/* With nothing there at all, registering fails just as it does for the wrong kind. */
	if (error == -EOPNOTSUPP && area->anonymous && area->writable)
		return -EAGAIN;
	if (still_whole(area))
		return error ? refuse_area(error, area) : -EAGAIN;

	/* Part of the area was replaced before it was registered, perhaps by the library's memory.
	 */
	if (!error) {
		runs_invalidate(area->start, area->end);
		uffd_unwatch(uffd, area);
		for (unsigned int i = 0; i < WATCHERS; i++)
			watch_expire(i);
	}
	return -EAGAIN;
}

static int find_area(uint64_t address, struct area *area)
{
	int error = maps_next(watch.maps, address, area);

	if (error == -ENOENT || (!error && (area->start > address || !area->readable)))
		return refuse(EFAULT, "no readable memory is mapped at %#" PRIx64, address);
	return error;
}

int watch_address(uint64_t address, struct watched *watched)
{
	int error;

	for (unsigned int i = 0; i < watch.opened; i++) {
		*watched = watch.watcher[i].latest;
		if (watch_holds(watched) && watched->area.start <= address &&
		    address < watched->area.end)
			return 0;
	}

	*watched = (struct watched){ 0 };
	error = find_area(address, &watched->area);
	if (!error && !watch.manual)
		error = watch_area(watched);
	if (error) {
		*watched = (struct watched){ 0 };
		return error;
	}
	watched->epoch = watch.watcher[watched->watcher].epoch;

	/* mprotect() and shmdt() raise no event, so what they could upset is not remembered. */
	if (watched->area.writable && !watched->area.shared)
		watch.watcher[watched->watcher].latest = *watched;
	return 0;
}

static int check_area(const struct area *area, void *unused)
{
	int error;

	if (area->anonymous || !area->readable)
		return 0;
	error = uffd_watch(watch.silent, area);
	if (!error)
		uffd_unwatch(watch.silent, area);
	return error == -EOPNOTSUPP && still_whole(area) ? refuse_area(error, area) : 0;
}

int pager_check(uint64_t start, uint64_t end)
{
	int error;

	pager_lock();
	error = watch.manual ? 0 : maps_visit(watch.maps, start, end, check_area, NULL);
	pager_unlock();
	return error;
}

int pager_next_area(uint64_t address, struct area *area)
{
	int error;

	pager_lock();
	error = maps_next(watch.maps, address, area);
	pager_unlock();
	return error;
}

int pager_check_mapped(uint64_t address)
{
	struct area area;
	int error;

	pager_lock();
	error = find_area(address, &area);
	pager_unlock();
	return error;
}
