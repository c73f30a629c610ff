/* SPDX-License-Identifier: MIT */
/*
 * The holes (free ranges) of an address space, in a tree. There are never more holes than areas and
 * allocations together, so whoever adds one of those sets a node aside, and freeing always finds
 * one.
 */
#include "bus/space.h"

#include "util/heap.h"

static void put_spare(struct space *space, struct range *node)
{
	node->parent = space->spares;
	space->spares = node;
}

static int reserve_node(struct space *space)
{
	struct range *node;

	if (space->nodes > space->areas + space->allocations)
		return 0;
	node = heap_alloc(sizeof(*node));
	if (!node)
		return -ENOMEM;
	put_spare(space, node);
	space->nodes++;
	return 0;
}

static void add_hole(struct space *space, uint64_t start, uint64_t end)
{
	struct range *hole = space->spares;

	if (start == end || !hole)
		return;
	space->spares = hole->parent;
	hole->start = start;
	hole->end = end;
	tree_insert(&space->holes, hole);
}

static void remove_hole(struct space *space, struct range *hole)
{
	tree_remove(&space->holes, hole);
	put_spare(space, hole);
}

static void cut(struct space *space, struct range *hole, uint64_t start, uint64_t end)
{
	uint64_t hole_end = hole->end;

	if (hole->start < start) {
		tree_resize(hole, hole->start, start);
		add_hole(space, end, hole_end);
	} else if (end < hole_end) {
		tree_resize(hole, end, hole_end);
	} else {
		remove_hole(space, hole);
	}
}

/* Makes a hole, and merges it with those that it touches. */
static void join(struct space *space, uint64_t start, uint64_t end)
{
	struct range *before = start ? tree_first_disjoint(&space->holes, start - 1, start) : NULL;
	struct range *after = tree_first_disjoint(&space->holes, end, end + 1);

	if (after)
		end = after->end;
	if (before && after)
		remove_hole(space, after);
	if (before)
		tree_resize(before, before->start, end);
	else if (after)
		tree_resize(after, start, end);
	else
		add_hole(space, start, end);
}

int space_add_area(struct space *space, uint64_t start, uint64_t end)
{
	int error = reserve_node(space);

	if (error)
		return error;
	space->areas++;
	join(space, start, end);
	return 0;
}

void space_remove_area(struct space *space, uint64_t start, uint64_t end)
{
	cut(space, tree_first_disjoint(&space->holes, start, end), start, end);
	space->areas--;
}

static uint64_t lead_in(const struct range *hole, uint64_t align, uint64_t phase)
{
	return (phase - hole->start) & (align - 1);
}

static bool fits(const struct range *hole, uint64_t length, uint64_t align, uint64_t phase)
{
	uint64_t size = hole->end - hole->start;

	return size >= length && size - length >= lead_in(hole, align, phase);
}

static struct range *find_hole(const struct space *space, uint64_t length, uint64_t align,
			       uint64_t phase)
{
	struct range *hole = tree_first_fit(&space->holes, length), *roomy = NULL;
	uint64_t padded;

	if (!hole || fits(hole, length, align, phase))
		return hole;
	if (!__builtin_add_overflow(length, align - 1, &padded))
		roomy = tree_first_fit(&space->holes, padded);
	if (roomy)
		return roomy;

	/* Only a space that is all but full is searched hole by hole. */
	while (hole && !fits(hole, length, align, phase))
		hole = tree_next(hole, 0, UINT64_MAX);
	return hole;
}

int space_alloc(struct space *space, uint64_t length, uint64_t align, uint64_t phase,
		uint64_t *start)
{
	struct range *hole = find_hole(space, length, align, phase);
	int error = hole ? reserve_node(space) : -ENOSPC;

	if (error)
		return error;
	space->allocations++;
	*start = hole->start + lead_in(hole, align, phase);
	cut(space, hole, *start, *start + length);
	return 0;
}

void space_free(struct space *space, uint64_t start, uint64_t length)
{
	join(space, start, start + length);
	space->allocations--;
}

void space_release(struct space *space)
{
	while (space->holes.root)
		remove_hole(space, space->holes.root);
	while (space->spares) {
		struct range *node = space->spares;

		space->spares = node->parent;
		heap_free(node);
	}
	*space = (struct space){ 0 };
}
