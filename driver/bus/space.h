/* SPDX-License-Identifier: MIT */
/*
 * An allocator of address ranges, lowest first, in O(log n). Its owner lets one thread in at a
 * time. A zeroed space is empty.
 */
#ifndef BUS_SPACE_H
#define BUS_SPACE_H

#include "util/tree.h"

struct space {
	struct tree holes;
	struct range *spares; /* chained through their parent */
	size_t nodes; /* holes and spares */
	size_t areas, allocations;
};

/* An area is [@start, @end). It overlaps no other, and is wholly free when it is removed. */
int space_add_area(struct space *space, uint64_t start, uint64_t end);
void space_remove_area(struct space *space, uint64_t start, uint64_t end);

/* *@start equals @phase modulo @align, a power of two. Fails with -ENOSPC or -ENOMEM. */
int space_alloc(struct space *space, uint64_t length, uint64_t align, uint64_t phase,
		uint64_t *start);

/* Takes exactly what one space_alloc() gave. It neither allocates nor frees memory. */
void space_free(struct space *space, uint64_t start, uint64_t length);

void space_release(struct space *space);

#endif
