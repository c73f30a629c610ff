/* SPDX-License-Identifier: MIT */
/*
 * What lies under a window or an indirect key. These are bound by work requests that the driver
 * may never see, so their entries are read back from the card, as in Linux's
 * pagefault_single_data_segment().
 */
#include "odp/indirect.h"

#include <inttypes.h>

#include "hca/umr.h"
#include "util/heap.h"
#include "util/log.h"

/* As many entries as a window has. Most keys are thus read in one command. */
#define FEWEST_ENTRIES 4
#define MORE_ENTRIES 64 /* times as many */
#define MOST_ENTRIES (1U << 20)

static const struct prm_mkc *context_of(const struct indirect_frame *frame)
{
	return prm_child(query_mkey_out, frame->key, memory_key_mkey_entry);
}

static const void *entry_of(const struct indirect_frame *frame, uint64_t entry)
{
	return (const uint8_t *)prm_bytes(query_mkey_out, frame->key, bsf0_klm0_pas_mtt0_1) +
	       entry * UMR_OCTWORD;
}

static unsigned int mode_of(const struct indirect_frame *frame)
{
	return prm_get(mkc, context_of(frame), access_mode_4_2) << 2 |
	       prm_get(mkc, context_of(frame), access_mode_1_0);
}

static bool is_indirect(const struct indirect_frame *frame)
{
	return mode_of(frame) == PRM_MKC_ACCESS_MODE_KLMS ||
	       mode_of(frame) == PRM_MKC_ACCESS_MODE_KSM;
}

static bool is_interleaved(const struct indirect_frame *frame)
{
	const struct prm_repeat_block *block = entry_of(frame, 0);

	return mode_of(frame) == PRM_MKC_ACCESS_MODE_KLMS &&
	       prm_get(repeat_block, block, op) == PRM_STRIDE_BLOCK_OP;
}

static void forget(struct indirect_frame *frame)
{
	heap_free(frame->key);
	frame->key = NULL;
}

/* Reads a key's context and its first @entries. */
static int query(struct hca *hca, struct indirect_frame *frame, uint32_t entries)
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
	error = hca_exec(hca, PRM_CMD_OP_QUERY_MKEY, &in, sizeof(in), frame->key, size);
	if (error)
		forget(frame);
	else
		frame->entries = min_u64(
			entries, prm_get(mkc, context_of(frame), translations_octword_size));
	return error;
}

/* By index alone: binding changes the rest of a key, and the card has checked that already. */
static int load(struct hca *hca, struct indirect_frame *frame, uint32_t key)
{
	uint32_t entries;
	int error;

	if (frame->key && frame->index == key >> MKEY_TAG_BITS)
		return 0;
	frame->index = key >> MKEY_TAG_BITS;
	error = query(hca, frame, FEWEST_ENTRIES);

	/* Linux always leaves room for all of a key's entries, and firmware may insist on that. */
	for (entries = FEWEST_ENTRIES * MORE_ENTRIES; error == -EIO && entries <= MOST_ENTRIES;
	     entries *= MORE_ENTRIES)
		error = query(hca, frame, entries);
	if (error || !is_indirect(frame))
		return error;
	entries = prm_get(mkc, context_of(frame), translations_octword_size);
	return entries > frame->entries ? query(hca, frame, min_u64(entries, MOST_ENTRIES)) : 0;
}

static bool next_in_list(struct indirect_frame *frame, struct key_range *piece)
{
	for (; frame->entry < frame->entries; frame->entry++) {
		const struct prm_wqe_data *entry = entry_of(frame, frame->entry);
		const uint64_t size = prm_get(wqe_data, entry, byte_count);
		const uint64_t skip = frame->offset - frame->entry_offset;

		if (skip < size) {
			*piece = (struct key_range){ prm_get(wqe_data, entry, lkey),
						     prm_get64(wqe_data, entry, addr) + skip,
						     size - skip };
			return true;
		}
		frame->entry_offset += size;
	}
	return false;
}

/* Entries of one size. Unlike pages, the first begins where the key does. */
static bool next_in_array(const struct indirect_frame *frame, struct key_range *piece)
{
	const uint64_t size = UINT64_C(1) << prm_get(mkc, context_of(frame), log_page_size);
	const uint64_t offset = frame->offset;
	const struct prm_wqe_data *entry;

	if (offset / size >= frame->entries)
		return false;
	entry = entry_of(frame, offset / size);
	*piece = (struct key_range){ prm_get(wqe_data, entry, lkey),
				     prm_get64(wqe_data, entry, addr) + offset % size,
				     size - offset % size };
	return true;
}

/* A block from each entry in turn, over and over, with each entry moving on by its own stride. */
static bool next_in_pattern(struct indirect_frame *frame, struct key_range *piece)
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
			*piece = (struct key_range){ prm_get(repeat_entry, entry, key),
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

static int next_piece(struct indirect_frame *frame, struct key_range *piece)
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

static int push(struct hca *hca, struct indirect_walk *walk, struct indirect_frame *frame,
		const struct key_range *piece)
{
	const struct prm_mkc *mkc = context_of(frame);
	const uint64_t start = prm_get64(mkc, mkc, start_addr);
	const uint64_t length = prm_get(mkc, mkc, length64) ? UINT64_MAX : prm_get64(mkc, mkc, len);

	if (walk->depth >= min_u64(hca_cap(hca, max_indirection), INDIRECT_DEPTH - 1))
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

int indirect_enter(struct hca *hca, struct indirect_walk *walk, const struct key_range *range,
		   bool bound)
{
	struct indirect_frame *frame = &walk->frames[walk->depth];
	int error = load(hca, frame, range->key);

	if (error)
		return error;
	if (bound && prm_get(mkc, context_of(frame), free))
		return refuse(EFAULT, "key %#x is not bound", range->key);
	return is_indirect(frame) ? push(hca, walk, frame, range) : KEY_IS_DIRECT;
}

int indirect_next(struct indirect_walk *walk, struct key_range *range)
{
	for (; walk->depth; walk->depth--) {
		struct indirect_frame *frame = &walk->frames[walk->depth - 1];

		if (frame->length)
			return next_piece(frame, range) ?: 1;
	}
	return 0;
}

void indirect_end(struct indirect_walk *walk)
{
	for (unsigned int i = 0; i < INDIRECT_DEPTH; i++)
		forget(&walk->frames[i]);
}
