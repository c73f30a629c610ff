/* SPDX-License-Identifier: MIT */
/* Leaves are made on first use and kept until the end, so that readers never meet a freed one. */
#include "util/table.h"

#include "util/heap.h"

int table_insert(struct table *table, uint32_t index, void *value)
{
	void **leaf;

	if (index >= TABLE_LIMIT)
		return -ERANGE;
	leaf = table->leaves[index / TABLE_LEAF_SIZE];
	if (!leaf) {
		leaf = heap_array(TABLE_LEAF_SIZE, sizeof(*leaf));
		if (!leaf)
			return -ENOMEM;
		__atomic_store_n(&table->leaves[index / TABLE_LEAF_SIZE], leaf, __ATOMIC_RELEASE);
	}
	if (leaf[index % TABLE_LEAF_SIZE])
		return -EEXIST;
	if (index >= table->end)
		__atomic_store_n(&table->end, index + 1, __ATOMIC_RELAXED);
	__atomic_store_n(&leaf[index % TABLE_LEAF_SIZE], value, __ATOMIC_RELEASE);
	return 0;
}

void table_remove(struct table *table, uint32_t index)
{
	if (table_get(table, index))
		__atomic_store_n(&table->leaves[index / TABLE_LEAF_SIZE][index % TABLE_LEAF_SIZE],
				 NULL, __ATOMIC_RELEASE);
}

void *table_next(const struct table *table, uint32_t *index)
{
	while (*index < __atomic_load_n(&table->end, __ATOMIC_RELAXED)) {
		void *value = table_get(table, *index);

		if (value)
			return value;
		if (__atomic_load_n(&table->leaves[*index / TABLE_LEAF_SIZE], __ATOMIC_ACQUIRE))
			++*index;
		else
			*index = align_up(*index + 1, TABLE_LEAF_SIZE);
	}
	return NULL;
}

void table_release(struct table *table)
{
	for (size_t i = 0; i < div_round_up(table->end, TABLE_LEAF_SIZE); i++) {
		heap_free(table->leaves[i]);
		table->leaves[i] = NULL;
	}
	table->end = 0;
}
