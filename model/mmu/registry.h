/* SPDX-License-Identifier: MIT */
/* The objects of one kind, by the numbers that the card gives them. */
#ifndef MODEL_MMU_REGISTRY_H
#define MODEL_MMU_REGISTRY_H

#include "util/table.h"

struct registry {
	uint32_t first, limit; /* the numbers that may be given */
	uint32_t count, next;
	struct table table;
};

void registry_init(struct registry *registry, uint32_t first, unsigned int log_limit);

/* Before the first object: raises all the numbers by @offset. */
void registry_move(struct registry *registry, uint32_t offset);

/* Calls @forget on each object, and starts again. */
void registry_clear(struct registry *registry, void (*forget)(void *object));

/* False if numbers or memory have run out. */
bool registry_add(struct registry *registry, void *object, uint32_t *number);
void registry_remove(struct registry *registry, uint32_t number);

static always_inline void *registry_get(const struct registry *registry, uint32_t number)
{
	return table_get(&registry->table, number);
}

#endif
