/* SPDX-License-Identifier: MIT */
/* Following a range of a window or an indirect key down to the keys that lie under it. */
#ifndef ODP_INDIRECT_H
#define ODP_INDIRECT_H

#include "hca/mkey.h"

#define INDIRECT_DEPTH 16

/* A range of any key, as a work request or an entry of another key names it. */
struct key_range {
	uint32_t key;
	uint64_t address, length;
};

/* It starts zeroed, and goes depth first in the order of the message. */
struct indirect_walk {
	unsigned int depth; /* set it to 0 to begin again */
	struct indirect_frame {
		/* Kept, in case the next key at this depth is the same. */
		struct prm_query_mkey_out *key;
		uint32_t index, entries;
		uint64_t offset, length; /* what is still to do */
		uint64_t entry, entry_offset; /* where the search for @offset goes on */
	} frames[INDIRECT_DEPTH];
};

/* What indirect_enter() gives for a key that leads to memory, and not to other keys. */
#define KEY_IS_DIRECT 1

/*
 * Asks firmware about a key. If it is indirect, gives 0, and the ranges under @range come next.
 * A key that has been invalidated keeps its entries, and is refused only if it must be @bound.
 */
int indirect_enter(struct hca *hca, struct indirect_walk *walk, const struct key_range *range,
		   bool bound);

/* Gives 1 with the next range, 0 when none is left, or a negative errno. */
int indirect_next(struct indirect_walk *walk, struct key_range *range);
void indirect_end(struct indirect_walk *walk);

#endif
