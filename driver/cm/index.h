/* SPDX-License-Identifier: MIT */
/* Finding objects by a number, in a tree. Several may have one number; its top bit is ignored. */
#ifndef CM_INDEX_H
#define CM_INDEX_H

#include "util/rng.h"
#include "util/tree.h"

#define INDEX_KEY_MASK (UINT64_MAX >> 1)

/* A zeroed node is in no index. */
static inline bool index_holds(const struct range *node)
{
	return node->end;
}

static inline void index_remove(struct tree *index, struct range *node)
{
	if (index_holds(node))
		tree_remove(index, node);
	*node = (struct range){ 0 };
}

/* Moves @node, if it is there already. */
static inline void index_add(struct tree *index, struct range *node, uint64_t key)
{
	index_remove(index, node);
	node->start = key & INDEX_KEY_MASK;
	node->end = node->start + 1;
	tree_insert(index, node);
}

static inline void *index_object(struct range *node, size_t offset)
{
	return node ? (char *)node - offset : NULL;
}

static inline struct range *index_node(const struct tree *index, uint64_t key)
{
	return tree_first(index, key & INDEX_KEY_MASK, (key & INDEX_KEY_MASK) + 1);
}

/* The first object with @key; and the one with the lowest key. Each gives NULL for none. */
#define index_find(index, key, type, member) \
	((type *)index_object(index_node(index, key), offsetof(type, member)))
#define index_first(index, type, member) \
	((type *)index_object(tree_first(index, 0, UINT64_MAX), offsetof(type, member)))

/* The next object with the same key as @it; and with any key. */
#define index_next(it, member)                                                                    \
	((typeof(it))index_object(tree_next(&(it)->member, (it)->member.start, (it)->member.end), \
				  offsetof(typeof(*(it)), member)))
#define index_after(it, member)                                            \
	((typeof(it))index_object(tree_next(&(it)->member, 0, UINT64_MAX), \
				  offsetof(typeof(*(it)), member)))

/* One key for two numbers. A peer that does not know @salt cannot make them collide. */
static inline uint64_t index_key(uint64_t salt, uint64_t first, uint64_t second)
{
	struct rng rng = { salt ^ first };

	rng.state = rng_next(&rng) ^ second;
	return rng_next(&rng);
}

#endif
