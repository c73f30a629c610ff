/* SPDX-License-Identifier: MIT */
/*
 * Reads userfaultfd's events, and invalidates the cards' translations before the pages are reused.
 *
 * munmap() returns as soon as its event is read, and an event cannot be looked at without being
 * read. So the monitor first hides every run that the descriptor guards, then reads, then drops
 * the runs that were meant.
 */
#include <poll.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "hca/cancel.h"
#include "odp/run.h"
#include "odp/settings.h"
#include "util/clock.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/thread.h"

/*
 * madvise() raises its event before the pages go, and nothing says when they have gone. Unless
 * the call was announced, its range is invalidated once more after this long.
 */
#define SETTLE_NS (20 * NS_PER_MS)
#define SUSPECTS 64

static pthread_mutex_t membership = PTHREAD_MUTEX_INITIALIZER; /* guards starting and stopping */
static atomic_uint members;

static struct {
	pthread_t thread;
	int stop; /* an eventfd */
	atomic_bool manual;

	/* The thread's own: a queue, oldest first. */
	struct suspect {
		struct odp_change change;
		uint64_t due;
	} suspects[SUSPECTS];
	unsigned int oldest, count;
} monitor = { .stop = -1 };

static struct suspect *suspect_at(unsigned int place)
{
	return &monitor.suspects[(monitor.oldest + place) % SUSPECTS];
}

/* When the queue is full, its newest range grows to take in this one. */
static void add_suspect(uint64_t start, uint64_t end)
{
	struct suspect *suspect;

	if (monitor.count == SUSPECTS) {
		struct range *newest = &suspect_at(--monitor.count)->change.range;

		runs_mark_settled(newest);
		start = min_u64(start, newest->start);
		end = max_u64(end, newest->end);
	}
	suspect = suspect_at(monitor.count++);
	*suspect = (struct suspect){ .change.range = { .start = start, .end = end },
				     .due = clock_now() + SETTLE_NS };
	runs_mark_unsettled(&suspect->change.range);
}

/* Returns the milliseconds until the next is due, as poll() takes them. */
static int settle_suspects(uint64_t now)
{
	for (; monitor.count; monitor.count--, monitor.oldest++) {
		struct suspect *suspect = suspect_at(0);

		if (suspect->due > now)
			return (int)div_round_up(suspect->due - now, NS_PER_MS);
		if (runs_mark_settled(&suspect->change.range))
			pager_invalidate(suspect->change.range.start, suspect->change.range.end);
	}
	return -1;
}

static void handle_events(unsigned int watcher)
{
	struct uffd_event event;
	struct list hidden;

	pager_lock();
	runs_hide(watcher, &hidden);
	watch_expire(watcher);

	/* A thread that unmaps in a loop must not keep the lock from everyone else. */
	for (unsigned int i = 0; i < SUSPECTS && runs_read_event(watch_descriptor(watcher), &event);
	     i++) {
		runs_invalidate(event.start, event.end);
		if (event.early)
			add_suspect(event.start, event.end);
	}
	runs_restore(&hidden);
	pager_unlock();
}

/* How the monitor's start went. */
struct start {
	sem_t done;
	int error;
	char reason[256];
};

/* The list of mappings can be read only while the thread that opened it lives, as this one does. */
static bool open_in_monitor(struct start *start)
{
	const int error = watch_open(monitor.manual);

	start->error = error;
	if (error)
		snprintf(start->reason, sizeof(start->reason), "%s", log_reason());
	sem_post(&start->done);
	return !error;
}

static void *monitor_main(void *start)
{
	struct pollfd polled[WATCHERS + 1];

	if (!open_in_monitor(start))
		return NULL;
	for (unsigned int i = 0; i <= WATCHERS; i++)
		polled[i] =
			(struct pollfd){ .fd = i < WATCHERS ? watch_descriptor(i) : monitor.stop,
					 .events = POLLIN };
	while (!polled[WATCHERS].revents) {
		if (poll(polled, ARRAY_SIZE(polled), settle_suspects(clock_now())) < 0)
			continue;
		for (unsigned int i = 0; i < WATCHERS; i++) {
			if (polled[i].revents & POLLIN)
				handle_events(i);
			else if (polled[i].revents)
				polled[i].fd = -1; /* the program has closed it */
		}
	}
	settle_suspects(TIME_NEVER);

	/* A thread gives up its stack as it ends, and nobody would be left to read that event. */
	watch_close();
	return NULL;
}

static void close_stop(void)
{
	if (monitor.stop >= 0)
		fd_close(monitor.stop);
	monitor.stop = -1;
}

/* A child's copies of the descriptors would keep the parent's memory watched, with no reader. */
static void forget_in_child(void)
{
	pthread_mutex_init(&membership, NULL);
	members = 0;
	monitor.count = 0;
	runs_reset(0);
	watch_close();
	close_stop();
}

__attribute__((constructor)) static void survive_fork(void)
{
	pthread_atfork(NULL, NULL, forget_in_child);
}

static int start_thread(void)
{
	hold_cancellation();
	struct start start;
	int error;

	sem_init(&start.done, false, 0);
	error = thread_start(&monitor.thread, "bareverbs-watch", monitor_main, &start);
	while (!error && sem_wait(&start.done))
		;
	if (!error && start.error) {
		pthread_join(monitor.thread, NULL);
		error = refuse(-start.error, "%s", start.reason);
	}
	sem_destroy(&start.done);
	return error;
}

static int start_monitor(void)
{
	struct odp_settings settings;
	int error = odp_settings_read(&settings);

	if (error)
		return error;
	runs_reset(settings.budget);
	monitor.manual = settings.manual;
	monitor.stop = fd_keep(eventfd(0, EFD_CLOEXEC));
	if (monitor.stop < 0)
		return refuse(errno, "cannot make an eventfd: %s", strerror(errno));
	error = start_thread();
	if (error)
		close_stop();
	return error;
}

int pager_join(void)
{
	int error;

	pthread_mutex_lock(&membership);
	error = members ? 0 : start_monitor();
	members += !error;
	pthread_mutex_unlock(&membership);
	return error;
}

void pager_leave(void)
{
	pthread_mutex_lock(&membership);
	if (!--members) {
		eventfd_write(monitor.stop, 1);
		pthread_join(monitor.thread, NULL);
		close_stop();
	}
	pthread_mutex_unlock(&membership);
}

uint64_t pager_room(void)
{
	uint64_t room;

	pager_lock();
	room = runs_room();
	pager_unlock();
	return room / max_u64(members, 1);
}

int pager_probe(void)
{
	struct odp_settings settings;
	int opened;

	if (members)
		return 0;
	opened = odp_settings_read(&settings) ?: maps_open();
	if (opened >= 0 && !settings.manual) {
		fd_close(opened);
		opened = uffd_open(true);
		if (opened == -EOPNOTSUPP)
			return refuse(
				EOPNOTSUPP,
				"no on-demand paging: %s; allow it, or set BAREVERBS_ODP=manual "
				"and call bareverbs_odp_invalidate() when mappings change",
				log_reason());
	}
	if (opened < 0)
		return opened;
	fd_close(opened);
	return 0;
}

void odp_change_begin(struct odp_change *change, const void *memory, size_t length)
{
	const uint64_t start = (uintptr_t)memory;
	uint64_t page, end;

	change->announced = false;
	if (!members)
		return;

	/* The kernel will refuse the rest, and change nothing. */
	page = (uint64_t)getpagesize();
	end = align_up(start + length, page);
	if (start % page || end <= start)
		return;
	*change = (struct odp_change){ .range = { .start = start, .end = end }, .announced = true };
	if (runs_mark_unsettled(&change->range))
		pager_invalidate(start, end);
}

void odp_change_end(struct odp_change *change, bool still_mapped)
{
	const int saved_errno = errno;

	/* A fault may have come since the beginning. Only an event would tell of an unmapping. */
	if (change->announced && runs_mark_settled(&change->range) &&
	    (still_mapped || monitor.manual))
		pager_invalidate(change->range.start, change->range.end);
	errno = saved_errno;
}
