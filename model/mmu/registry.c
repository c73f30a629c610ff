/* SPDX-License-Identifier: MIT */
/*
 * Numbers are given in rotation, so that a stale packet or key rarely meets a new owner. The
 * rotation spans twice the live objects, which keeps both the search and the table short.
 */
#include "model/mmu/registry.h"

#define SHORTEST_ROTATION 4096

void registry_init(struct registry *registry, uint32_t first, unsigned int log_limit)
{
	registry->first = first;
	registry->next = first;
	registry->limit = 1U << log_limit;
}

void registry_move(struct registry *registry, uint32_t offset)
{
	registry->first += offset;
	registry->next += offset;
	registry->limit += offset;
}

void registry_clear(struct registry *registry, void (*forget)(void *object))
{
	void *object;

	for (uint32_t number = 0; (object = table_next(&registry->table, &number)); number++)
		forget(object);
	table_release(&registry->table);
	registry->count = 0;
	registry->next = registry->first;
}

bool registry_add(struct registry *registry, void *object, uint32_t *number)
{
	uint32_t span = max_u64(SHORTEST_ROTATION, 2 * registry->count);
	uint32_t end = min_u64(registry->first + span, registry->limit);

	if (registry->first + registry->count == registry->limit)
		return false;
	do {
		if (registry->next >= end)
			registry->next = registry->first;
		*number = registry->next++;
	} while (registry_get(registry, *number));

	if (table_insert(&registry->table, *number, object))
		return false;
	registry->count++;
	return true;
}

void registry_remove(struct registry *registry, uint32_t number)
{
	table_remove(&registry->table, number);
	registry->count--;
}
