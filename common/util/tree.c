/* SPDX-License-Identifier: MIT */
/* The AVL tree behind tree.h. Each node sums up its subtree, which is what steers the searches. */
#include "util/tree.h"

enum { LEFT, RIGHT };

static int height(const struct range *node)
{
	return node ? node->height : 0;
}

/* False if the summary was right already, so that those above it are too. */
static bool summarize(struct range *node)
{
	const uint64_t last_end = node->last_end, longest = node->longest;
	const int old_height = node->height;

	node->last_end = node->end;
	node->longest = node->end - node->start;
	node->height = 1;
	for (int side = LEFT; side <= RIGHT; side++) {
		const struct range *child = node->child[side];

		if (!child)
			continue;
		node->last_end = max_u64(node->last_end, child->last_end);
		node->longest = max_u64(node->longest, child->longest);
		if (child->height >= node->height)
			node->height = child->height + 1;
	}
	return node->last_end != last_end || node->longest != longest || node->height != old_height;
}

static void adopt(struct range *parent, int side, struct range *child)
{
	parent->child[side] = child;
	if (child)
		child->parent = parent;
}

/* Hangs @heir where @node hangs. */
static void replace(struct tree *tree, const struct range *node, struct range *heir)
{
	struct range *parent = node->parent;

	if (parent) {
		adopt(parent, parent->child[RIGHT] == node, heir);
		return;
	}
	tree->root = heir;
	if (heir)
		heir->parent = NULL;
}

/* Lifts the child on @side into the place of @node, and returns it. */
static struct range *rotate(struct tree *tree, struct range *node, int side)
{
	struct range *child = node->child[side];

	replace(tree, node, child);
	adopt(node, side, child->child[!side]);
	adopt(child, !side, node);
	summarize(node);
	summarize(child);
	return child;
}

static void rebalance(struct tree *tree, struct range *node)
{
	for (; node; node = node->parent) {
		int heavy = height(node->child[RIGHT]) > height(node->child[LEFT]);
		struct range *child = node->child[heavy];

		if (!child || height(child) - height(node->child[!heavy]) < 2) {
			if (!summarize(node))
				return;
			continue;
		}
		if (child->child[!heavy] &&
		    height(child->child[!heavy]) > height(child->child[heavy]))
			rotate(tree, child, !heavy);
		node = rotate(tree, node, heavy);
	}
}

void tree_insert(struct tree *tree, struct range *range)
{
	struct range **link = &tree->root;

	range->parent = range->child[LEFT] = range->child[RIGHT] = NULL;
	while (*link) {
		range->parent = *link;
		link = &(*link)->child[range->start >= (*link)->start];
	}
	*link = range;
	range->last_end = range->end;
	range->longest = range->end - range->start;
	range->height = 1;
	rebalance(tree, range->parent);
}

void tree_remove(struct tree *tree, struct range *range)
{
	struct range *heir = range->child[RIGHT], *lowest_changed;

	if (!heir || !range->child[LEFT]) {
		replace(tree, range, heir ? heir : range->child[LEFT]);
		rebalance(tree, range->parent);
		return;
	}
	while (heir->child[LEFT])
		heir = heir->child[LEFT];
	lowest_changed = heir;
	if (heir->parent != range) {
		lowest_changed = heir->parent;
		adopt(heir->parent, LEFT, heir->child[RIGHT]);
		adopt(heir, RIGHT, range->child[RIGHT]);
	}
	adopt(heir, LEFT, range->child[LEFT]);
	replace(tree, range, heir);

	/* The nodes above count on this summary. Rebalancing from below may stop short of it. */
	heir->last_end = range->last_end;
	heir->longest = range->longest;
	heir->height = range->height;
	rebalance(tree, lowest_changed);
	rebalance(tree, heir);
}

void tree_resize(struct range *range, uint64_t start, uint64_t end)
{
	range->start = start;
	range->end = end;
	while (range && summarize(range))
		range = range->parent;
}

static struct range *first_below(struct range *node, uint64_t start, uint64_t end)
{
	while (node && node->last_end > start) {
		if (node->child[LEFT] && node->child[LEFT]->last_end > start)
			node = node->child[LEFT];
		else if (node->start >= end)
			return NULL;
		else if (node->end > start)
			return node;
		else
			node = node->child[RIGHT];
	}
	return NULL;
}

struct range *tree_first(const struct tree *tree, uint64_t start, uint64_t end)
{
	return first_below(tree->root, start, end);
}

struct range *tree_first_disjoint(const struct tree *tree, uint64_t start, uint64_t end)
{
	struct range *lowest = NULL;

	for (struct range *node = tree->root; node; node = node->child[node->end <= start]) {
		if (start - node->start < node->end - node->start)
			return node;
		lowest = node->end > start ? node : lowest;
	}
	return lowest && lowest->start < end ? lowest : NULL;
}

struct range *tree_next(struct range *range, uint64_t start, uint64_t end)
{
	for (;;) {
		struct range *found = first_below(range->child[RIGHT], start, end);

		if (found)
			return found;
		while (range->parent && range->parent->child[RIGHT] == range)
			range = range->parent;
		range = range->parent;
		if (!range || range->start >= end)
			return NULL;
		if (range->end > start)
			return range;
	}
}

struct range *tree_first_fit(const struct tree *tree, uint64_t length)
{
	struct range *node = tree->root;

	while (node && node->longest >= length) {
		if (node->child[LEFT] && node->child[LEFT]->longest >= length)
			node = node->child[LEFT];
		else if (node->end - node->start >= length)
			return node;
		else
			node = node->child[RIGHT];
	}
	return NULL;
}
