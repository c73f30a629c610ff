/* SPDX-License-Identifier: MIT */
/*
 * An interval tree: half-open ranges that may overlap, in an AVL tree ordered by their start.
 * The nodes live in the caller's objects, so nothing here allocates. A zeroed tree is empty.
 * Insertion, removal and each search take O(log n).
 */
#ifndef UTIL_TREE_H
#define UTIL_TREE_H

#include "util/base.h"

struct range {
	uint64_t start, end; /* in a tree, only tree_resize() may change them */

	struct range *parent, *child[2];
	uint64_t last_end, longest; /* over the subtree */
	int height;
};

struct tree {
	struct range *root;
};

void tree_insert(struct tree *tree, struct range *range);
void tree_remove(struct tree *tree, struct range *range);

/* Moves the ends of a range, which must keep its place in the order. */
void tree_resize(struct range *range, uint64_t start, uint64_t end);

/* The ranges that overlap [@start, @end), lowest first; NULL after the last. */
struct range *tree_first(const struct tree *tree, uint64_t start, uint64_t end);
struct range *tree_next(struct range *range, uint64_t start, uint64_t end);

/* tree_first() for a tree whose ranges never overlap. It reads half as many nodes. */
struct range *tree_first_disjoint(const struct tree *tree, uint64_t start, uint64_t end);

/* The lowest range that is at least @length long, or NULL. */
struct range *tree_first_fit(const struct tree *tree, uint64_t length);

#endif
