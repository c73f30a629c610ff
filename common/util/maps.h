/* SPDX-License-Identifier: MIT */
/* The kernel's view of this process's address space. Nothing here allocates. */
#ifndef UTIL_MAPS_H
#define UTIL_MAPS_H

#include "util/base.h"

/* One mapping, as the kernel keeps it: neighbours of the same kind have been merged. */
struct area {
	uint64_t start, end;
	bool readable, writable, shared;
	bool anonymous; /* no file is behind it, not even one in memory */
	uint64_t device, inode, offset; /* of that file */
};

/* Each returns a descriptor for the rest, which works only while the calling thread lives. */
int maps_open(void);
int maps_open_briefly(void);

/* The area that holds @address, or else the next above it; -ENOENT if there is none. */
int maps_next(int maps, uint64_t address, struct area *area);

/* Visits each area that overlaps [@start, @end), until a visit returns other than 0. */
int maps_visit(int maps, uint64_t start, uint64_t end, int (*visit)(const struct area *, void *),
	       void *context);

#endif
