/* SPDX-License-Identifier: MIT */
/*
 * Finds the on-demand regions under a key. Windows and indirect keys are bound by work requests
 * that the driver never sees, so their entries are read back from the card. The walk goes depth
 * first and in the order of the message, on a stack of its own.
 */
#include <inttypes.h>

#include "odp/card.h"
#include "util/heap.h"
#include "util/log.h"

/* The card needs a whole packet's pages to move on, and no packet is longer. */
#define LONGEST_PACKET (4 * KIB)

/* A pattern of tiny blocks is served a part at a time, so that other faults get their turn. */
#define MOST_STEPS 65536

/* As many entries as a window has. Most keys are thus read in one command. */
#define FEWEST_ENTRIES 4
#define MORE_ENTRIES 64 /* times as many */
#define MOST_ENTRIES (1U << 20)

/* What one entry of a key stands for. */
struct piece {
	uint32_t key;
	uint64_t address, length;
};

static const struct prm_mkc *context_of(const struct frame *frame)
{
	return prm_child(query_mkey_out, frame->key, memory_key_mkey_entry);
}

static const void *entry_of(const struct frame *frame, uint64_t entry)
{
	return (const uint8_t *)prm_bytes(query_mkey_out, frame->key, bsf0_klm0_pas_mtt0_1) +
	       entry * UMR_OCTWORD;
}

static unsigned int mode_of(const struct frame *frame)
{
	return prm_get(mkc, context_of(frame), access_mode_4_2) << 2 |
	       prm_get(mkc, context_of(frame), access_mode_1_0);
}

static bool is_indirect(const struct frame *frame)
{
	return mode_of(frame) == PRM_MKC_ACCESS_MODE_KLMS ||
	       mode_of(frame) == PRM_MKC_ACCESS_MODE_KSM;
}

static bool is_interleaved(const struct frame *frame)
{
	const struct prm_repeat_block *block = entry_of(frame, 0);

	return mode_of(frame) == PRM_MKC_ACCESS_MODE_KLMS &&
	       prm_get(repeat_block, block, op) == PRM_STRIDE_BLOCK_OP;
}

static void forget(struct frame *frame)
{
	heap_free(frame->key);
	frame->key = NULL;
}

/* Reads a key's context and its first @entries. */
static int query(struct walk *walk, struct frame *frame, uint32_t entries)
{
	const size_t size =
		prm_offset(query_mkey_out, bsf0_klm0_pas_mtt0_1) + (size_t)entries * UMR_OCTWORD;
	struct prm_query_mkey_in in = { 0 };
	int error;

	forget(frame);
	frame->key = heap_alloc(size);
	if (!frame->key)
		return refuse(ENOMEM, "no memory for the entries of a key");
	prm_set(query_mkey_in, &in, mkey_index, frame->index);
	error = hca_exec(walk->odp->hca, PRM_CMD_OP_QUERY_MKEY, &in, sizeof(in), frame->key, size);
	if (error)
		forget(frame);
	else
		frame->entries = min_u64(
			entries, prm_get(mkc, context_of(frame), translations_octword_size));
	return error;
}

/* By index alone: binding changes the rest of a key, and the card has checked that already. */
static int load(struct walk *walk, struct frame *frame, uint32_t key)
{
	uint32_t entries;
	int error;

	if (frame->key && frame->index == key >> MKEY_TAG_BITS)
		return 0;
	frame->index = key >> MKEY_TAG_BITS;
	error = query(walk, frame, FEWEST_ENTRIES);

	/* Linux always leaves room for all of a key's entries, and firmware may insist on that. */
	for (entries = FEWEST_ENTRIES * MORE_ENTRIES; error == -EIO && entries <= MOST_ENTRIES;
	     entries *= MORE_ENTRIES)
		error = query(walk, frame, entries);
	if (error || !is_indirect(frame))
		return error;
	entries = prm_get(mkc, context_of(frame), translations_octword_size);
	return entries > frame->entries ? query(walk, frame, min_u64(entries, MOST_ENTRIES)) : 0;
}

static bool next_in_list(struct frame *frame, struct piece *piece)
{
	for (; frame->entry < frame->entries; frame->entry++) {
		const struct prm_wqe_data *entry = entry_of(frame, frame->entry);
		const uint64_t size = prm_get(wqe_data, entry, byte_count);
		const uint64_t skip = frame->offset - frame->entry_offset;

		if (skip < size) {
			*piece = (struct piece){ prm_get(wqe_data, entry, lkey),
						 prm_get64(wqe_data, entry, addr) + skip,
						 size - skip };
			return true;
		}
		frame->entry_offset += size;
	}
	return false;
}

/* Entries of one size. Unlike pages, the first begins where the key does. */
static bool next_in_array(const struct frame *frame, struct piece *piece)
{
	const uint64_t size = UINT64_C(1) << prm_get(mkc, context_of(frame), log_page_size);
	const uint64_t offset = frame->offset;
	const struct prm_wqe_data *entry;

	if (offset / size >= frame->entries)
		return false;
	entry = entry_of(frame, offset / size);
	*piece = (struct piece){ prm_get(wqe_data, entry, lkey),
				 prm_get64(wqe_data, entry, addr) + offset % size,
				 size - offset % size };
	return true;
}

/* A block from each entry in turn, over and over, with each entry moving on by its own stride. */
static bool next_in_pattern(struct frame *frame, struct piece *piece)
{
	const struct prm_repeat_block *block = entry_of(frame, 0);
	const uint64_t period = prm_get(repeat_block, block, bcount_per_cycle);
	const uint64_t count = prm_get(repeat_block, block, num_entries);
	const uint64_t cycle = period ? frame->offset / period : UINT64_MAX;

	if (count >= frame->entries || cycle >= prm_get(repeat_block, block, repeat_count))
		return false;
	if (frame->entry_offset < cycle * period) {
		frame->entry = 0;
		frame->entry_offset = cycle * period;
	}
	for (; frame->entry < count; frame->entry++) {
		const struct prm_repeat_entry *entry = entry_of(frame, frame->entry + 1);
		const uint64_t size = prm_get(repeat_entry, entry, bcount);
		const uint64_t skip = frame->offset - frame->entry_offset;

		if (skip < size) {
			*piece = (struct piece){ prm_get(repeat_entry, entry, key),
						 prm_get64(repeat_entry, entry, va) + skip +
							 cycle * prm_get(repeat_entry, entry,
									 stride),
						 size - skip };
			return true;
		}
		frame->entry_offset += size;
	}
	return false;
}

static int next_piece(struct frame *frame, struct piece *piece)
{
	bool found;

	if (mode_of(frame) == PRM_MKC_ACCESS_MODE_KSM)
		found = next_in_array(frame, piece);
	else
		found = is_interleaved(frame) ? next_in_pattern(frame, piece)
					      : next_in_list(frame, piece);
	if (!found)
		return refuse(EFAULT, "the entries of key index %#x end before offset %" PRIu64,
			      frame->index, frame->offset);
	piece->length = min_u64(piece->length, frame->length);
	frame->offset += piece->length;
	frame->length -= piece->length;
	return 0;
}

static int push(struct walk *walk, struct frame *frame, const struct piece *piece)
{
	const struct prm_mkc *mkc = context_of(frame);
	const uint64_t start = prm_get64(mkc, mkc, start_addr);
	const uint64_t length = prm_get(mkc, mkc, length64) ? UINT64_MAX : prm_get64(mkc, mkc, len);

	if (walk->depth >= min_u64(hca_cap(walk->odp->hca, max_indirection), WALK_DEPTH - 1))
		return refuse(EFAULT, "key %#x lies under too many others", piece->key);
	if (piece->address < start || piece->address - start > length ||
	    piece->length > length - (piece->address - start))
		return refuse(EFAULT, "%" PRIu64 " bytes at %#" PRIx64 " are outside key %#x",
			      piece->length, piece->address, piece->key);
	frame->offset = piece->address - start;
	frame->length = piece->length;
	frame->entry = frame->entry_offset = 0;
	walk->depth++;
	return 0;
}

static bool needs_nothing(const struct walk *walk, uint32_t key)
{
	for (unsigned int i = 0; i < min_u64(walk->pinned_count, WALK_MEMORY); i++)
		if (walk->pinned[i] == key)
			return true;
	return walk->odp->dump_key && key == walk->odp->dump_key;
}

static int fill(struct walk *walk, struct odp_region *region, const struct piece *piece)
{
	int error;

	walk->demand.urgent = LONGEST_PACKET - min_u64(walk->covered, LONGEST_PACKET);
	error = region_fill(region, piece->address, piece->length, &walk->demand);
	walk->covered += piece->length;
	return error;
}

static int visit(struct walk *walk, const struct piece *piece)
{
	struct odp_region *region = region_find(walk->odp, piece->key);
	struct frame *frame = &walk->frames[walk->depth];

	if (region)
		return fill(walk, region, piece);
	if (!needs_nothing(walk, piece->key)) {
		int error = load(walk, frame, piece->key);

		if (error)
			return error;
		if (prm_get(mkc, context_of(frame), free))
			return refuse(EFAULT, "key %#x is not bound", piece->key);
		if (is_indirect(frame))
			return push(walk, frame, piece);
		walk->pinned[walk->pinned_count++ % WALK_MEMORY] = piece->key;
	}

	/* Pinned memory cannot have been what faulted, unless something on demand came first. */
	if (walk->covered)
		walk->covered += piece->length;
	return 0;
}

int walk_key(struct walk *walk, uint32_t key, uint64_t address, uint64_t length)
{
	struct piece piece = { key, address, length };
	int error;

	walk->depth = 0;
	error = visit(walk, &piece);
	while (!error && walk->depth) {
		struct frame *frame = &walk->frames[walk->depth - 1];

		if (!frame->length)
			walk->depth--;
		else if (++walk->steps > MOST_STEPS)
			error = DEMAND_SPENT;
		else
			error = next_piece(frame, &piece) ?: visit(walk, &piece);
	}
	return error;
}

void walk_end(struct walk *walk)
{
	for (unsigned int i = 0; i < WALK_DEPTH; i++)
		forget(&walk->frames[i]);
}
