/* SPDX-License-Identifier: MIT */
/* userfaultfd, used only for its events about changes to the address space. */
#ifndef ODP_UFFD_H
#define ODP_UFFD_H

#include "util/maps.h"

struct uffd_event {
	uint64_t start, end;
	bool early; /* the pages are still there, and go once the event has been read */
};

/* Returns a descriptor that does not block. One that is @silent reports nothing. */
int uffd_open(bool silent);

/* -EBUSY if another descriptor has some of the area; -EOPNOTSUPP for memory of the wrong kind. */
int uffd_watch(int uffd, const struct area *area);
void uffd_unwatch(int uffd, const struct area *area);

/* Whether an anonymous area is, at this instant, one watched mapping with no event under way. */
bool uffd_covers(int uffd, const struct area *area);

/* Reading an event lets the thread that caused it go on. False if there is none. */
bool uffd_read(int uffd, struct uffd_event *event);

#endif
