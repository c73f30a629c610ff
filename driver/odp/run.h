/* SPDX-License-Identifier: MIT */
/* Inside the pager: runs, the budget that they share, and the watchers that guard them. */
#ifndef ODP_RUN_H
#define ODP_RUN_H

#include "odp/odp.h"
#include "odp/pager.h"
#include "odp/uffd.h"

/* An event hides every run under its userfaultfd, so areas are spread over several. */
#define WATCHERS 16

struct run {
	struct range in_leaf,
		in_process; /* the same addresses, in the leaf's tree and the process's */
	struct list by_age; /* least recently wanted first */
	struct list by_watcher; /* while it is shown */
	struct leaf *leaf;
	uint64_t iova;
	uint64_t streak; /* how many consecutive bytes, ending with it, have faulted */
	uint64_t serial; /* of the demand that last wanted it */
	unsigned int watcher;
	bool writable, shown;
};

/* run.c. All but the last four need the pager's lock. */

/* @run is filled in but for its links and its IOVA. A @guess (read-ahead) avoids unsettled ranges.
 */
int run_create(const struct run *run, bool guess, struct run **created);
int run_show(struct run *run);
void run_touch(struct run *run, uint64_t serial);
void run_drop(struct run *run);
void runs_invalidate(uint64_t start, uint64_t end);
struct run *runs_first(uint64_t start, uint64_t end);

/* Hides what a watcher guards, and later shows the youngest of what is left of it again. */
void runs_hide(unsigned int watcher, struct list *hidden);
void runs_restore(struct list *hidden);

/* How many bytes can be resident at once. */
uint64_t runs_room(void);

/* The room that a run takes up: its length, or more where DMA mappings would run out first. */
uint64_t run_weight(const struct run *run);

/* Counts up, from the pager's start. */
uint64_t runs_evicted(void);

void runs_reset(uint64_t budget);

/* A range is unsettled while a call is removing its pages. Both say whether any run overlaps it. */
bool runs_mark_unsettled(struct range *range);
bool runs_mark_settled(struct range *range);

/* As uffd_read(), but clears event->early if odp_change_end() is going to report the same call. */
bool runs_read_event(int uffd, struct uffd_event *event);

/* watch.c. The first three are for the pager's start and end; the rest need its lock. */

int watch_open(bool manual);
void watch_close(void);
int watch_descriptor(unsigned int watcher);

/* Finds and watches the area at @address. -EAGAIN if it changed meanwhile. */
int watch_address(uint64_t address, struct watched *watched);
bool watch_holds(const struct watched *watched);

/* Forgets what is known of a watcher's areas. */
void watch_expire(unsigned int watcher);

#endif
