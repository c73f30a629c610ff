/* SPDX-License-Identifier: MIT */
/*
 * A sparse array of pointers, indexed by the card's 24-bit object numbers. A look-up is two loads
 * and needs no lock. Writers must exclude each other. A zeroed table is empty.
 */
#ifndef UTIL_TABLE_H
#define UTIL_TABLE_H

#include "util/base.h"

#define TABLE_LIMIT (1U << 24)
#define TABLE_LEAF_SIZE (1U << 12)

struct table {
	void **leaves[TABLE_LIMIT / TABLE_LEAF_SIZE];
	uint32_t end; /* above every index that was ever used */
};

static always_inline void *table_get(const struct table *table, uint32_t index)
{
	void **leaf;

	if (unlikely(index >= TABLE_LIMIT))
		return NULL;
	leaf = __atomic_load_n(&table->leaves[index / TABLE_LEAF_SIZE], __ATOMIC_ACQUIRE);
	return leaf ? __atomic_load_n(&leaf[index % TABLE_LEAF_SIZE], __ATOMIC_ACQUIRE) : NULL;
}

/* Fails with -ENOMEM, -ERANGE or -EEXIST. */
int table_insert(struct table *table, uint32_t index, void *value);
void table_remove(struct table *table, uint32_t index);

/* The first value at or after *@index, which is moved to it; NULL if there is none. */
void *table_next(const struct table *table, uint32_t *index);

/* Empties the table. The values stay the caller's. */
void table_release(struct table *table);

#endif
