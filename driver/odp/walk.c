/* SPDX-License-Identifier: MIT */
/* Finds the on-demand regions under a key, and fills them in the order of the message. */
#include "odp/card.h"

/* The card needs a whole packet's pages to move on, and no packet is longer. */
#define LONGEST_PACKET (4 * KIB)

/* A pattern of tiny blocks is served a part at a time, so that other faults get their turn. */
#define MOST_STEPS 65536

static bool needs_nothing(const struct walk *walk, uint32_t key)
{
	for (unsigned int i = 0; i < min_u64(walk->pinned_count, WALK_MEMORY); i++)
		if (walk->pinned[i] == key)
			return true;
	return walk->odp->dump_key && key == walk->odp->dump_key;
}

static int fill(struct walk *walk, struct odp_region *region, const struct key_range *piece)
{
	int error;

	walk->demand.urgent = LONGEST_PACKET - min_u64(walk->covered, LONGEST_PACKET);
	error = region_fill(region, piece->address, piece->length, &walk->demand);
	walk->covered += piece->length;
	return error;
}

static int visit(struct walk *walk, const struct key_range *piece)
{
	struct odp_region *region = region_find(walk->odp, piece->key);

	if (region)
		return fill(walk, region, piece);
	if (!needs_nothing(walk, piece->key)) {
		int result = indirect_enter(walk->odp->hca, &walk->keys, piece, true);

		if (result != KEY_IS_DIRECT)
			return result;
		walk->pinned[walk->pinned_count++ % WALK_MEMORY] = piece->key;
	}

	/* Pinned memory cannot have been what faulted, unless something on demand came first. */
	if (walk->covered)
		walk->covered += piece->length;
	return 0;
}

int walk_key(struct walk *walk, uint32_t key, uint64_t address, uint64_t length)
{
	struct key_range piece = { key, address, length };

	walk->keys.depth = 0;
	for (;;) {
		int result = visit(walk, &piece);

		if (result)
			return result;
		result = indirect_next(&walk->keys, &piece);
		if (result <= 0)
			return result;
		if (++walk->steps > MOST_STEPS)
			return DEMAND_SPENT;
	}
}

void walk_end(struct walk *walk)
{
	indirect_end(&walk->keys);
}
