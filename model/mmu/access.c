/* SPDX-License-Identifier: MIT */
/*
 * Protection and translation. An access is served piece by piece: each piece descends from the
 * segment's key to a direct key, and is cut at every boundary that it meets on the way.
 */
#include <inttypes.h>

#include "model/mmu/mkey.h"
#include "util/guard_inline.h"

#define WRITES (MMU_LOCAL_WRITE | MMU_REMOTE_WRITE | MMU_ATOMIC)
#define LOCAL (MMU_LOCAL_READ | MMU_LOCAL_WRITE)

/* How far mmu_allows() looks ahead. What lies beyond is checked packet by packet. */
#define MAX_PIECES_AHEAD (1U << MMU_LOG_MAX_KLMS)

/* What remains of an access. */
struct mmu_walk {
	const struct mmu_segment *segment;
	uint32_t offset, left;
};

struct mmu_piece {
	uint64_t address;
	uint32_t length, key;
	uint8_t *memory;
};

static const char *right_name(enum mmu_right right)
{
	static const char *const names[] = { "local read", "local write", "read", "write",
					     "atomic" };

	return names[log2_down(right)];
}

static const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

static always_inline bool admits(const struct mkey *key, const struct mmu_client *client,
				 enum mmu_right right, const struct mmu_piece *piece)
{
	uint64_t offset = piece->address - key->start;

	return key->key == piece->key && (key->rights & right) && key->pd == client->pd &&
	       (key->qpn == MKEY_ANY_QP || key->qpn == client->qpn) && offset <= key->last &&
	       piece->length - 1 <= key->last - offset;
}

/* Says which of the tests in admits() failed. */
static cold_path enum mmu_status deny(struct mmu *mmu, const struct mkey *key,
				      const struct mmu_client *client, enum mmu_right right,
				      const struct mmu_piece *piece)
{
	uint64_t stray = 0;
	char what[80];

	snprintf(what, sizeof(what), "%s of %u byte%s at %#" PRIx64, right_name(right),
		 piece->length, plural(piece->length), piece->address);
	if (!key) {
		mmu_explain(mmu, "%s names key %#x, which does not exist", what, piece->key);
	} else if (key->free) {
		mmu_explain(mmu, "%s names key %#x, which is unbound or invalidated", what,
			    piece->key);
	} else if (key->key != piece->key) {
		mmu_explain(mmu, "%s names key %#x, but that key is now %#x", what, piece->key,
			    key->key);
	} else if (key->pd != client->pd) {
		mmu_explain(mmu, "%s names region %#x of PD %#x from a queue of PD %#x", what,
			    key->key, key->pd, client->pd);
	} else if (key->qpn != MKEY_ANY_QP && key->qpn != client->qpn) {
		mmu_explain(mmu, "%s names key %#x, which is bound to QP %#x", what, key->key,
			    key->qpn);
	} else if (!(key->rights & right)) {
		mmu_explain(mmu, "%s is not allowed by region %#x", what, key->key);
	} else if (piece->address < key->start) {
		stray = key->start - piece->address;
		mmu_explain(mmu, "%s starts %" PRIu64 " byte%s before region %#x", what, stray,
			    plural(stray), key->key);
	} else {
		stray = piece->address - key->start + piece->length - 1 - key->last;
		mmu_explain(mmu, "%s ends %" PRIu64 " byte%s past region %#x", what, stray,
			    plural(stray), key->key);
	}
	mmu->denial = stray ? MMU_DENIAL_RANGE : MMU_DENIAL_KEY;
	return MMU_DENIED;
}

static const void *list_entry(const struct mkey *key, uint64_t index)
{
	return key->list + index * MKEY_OCTWORD;
}

static void narrow(struct mmu_piece *piece, uint32_t key, uint64_t address, uint64_t room)
{
	piece->key = key;
	piece->address = address;
	piece->length = min_u64(piece->length, room);
}

/*
 * Unlike pages, the entries count from the key's start. UCX's keys for atomics depend on it: they
 * start a few bytes past a multiple of the entry's size, to shift every address by that much.
 */
static bool follow_fixed(const struct mkey *key, uint64_t offset, struct mmu_piece *piece)
{
	uint64_t size = UINT64_C(1) << key->log_page_size;
	uint64_t index = offset >> key->log_page_size;
	uint64_t within = offset & (size - 1);
	const struct prm_wqe_data *entry;

	if (index >= key->octwords)
		return false;
	entry = list_entry(key, index);
	narrow(piece, prm_get(wqe_data, entry, lkey), prm_get64(wqe_data, entry, addr) + within,
	       size - within);
	return true;
}

static uint32_t entry_length(const void *entry, bool repeated)
{
	const struct prm_repeat_entry *repeat = entry;
	const struct prm_wqe_data *klm = entry;

	return repeated ? prm_get(repeat_entry, repeat, bcount)
			: prm_get(wqe_data, klm, byte_count);
}

/* The one of @count entries that holds *@offset, which becomes an offset within it. */
static const void *seek(struct mkey *key, bool repeated, uint32_t count, uint64_t *offset)
{
	uint32_t first = repeated ? 1 : 0;

	while (*offset < key->cursor_offset)
		key->cursor_offset -=
			entry_length(list_entry(key, first + --key->cursor), repeated);
	for (; key->cursor < count; key->cursor++) {
		const void *entry = list_entry(key, first + key->cursor);
		uint32_t length = entry_length(entry, repeated);

		if (*offset - key->cursor_offset < length) {
			*offset -= key->cursor_offset;
			return entry;
		}
		key->cursor_offset += length;
	}
	return NULL;
}

static bool follow_list(struct mkey *key, uint64_t offset, struct mmu_piece *piece)
{
	const struct prm_wqe_data *entry = seek(key, false, key->octwords, &offset);

	if (!entry)
		return false;
	narrow(piece, prm_get(wqe_data, entry, lkey), prm_get64(wqe_data, entry, addr) + offset,
	       prm_get(wqe_data, entry, byte_count) - offset);
	return true;
}

static bool follow_repeat(struct mkey *key, uint64_t offset, struct mmu_piece *piece)
{
	const struct prm_repeat_block *block = list_entry(key, 0);
	uint32_t cycle_length = prm_get(repeat_block, block, bcount_per_cycle);
	uint32_t count = prm_get(repeat_block, block, num_entries);
	const struct prm_repeat_entry *entry;
	uint64_t cycle;

	if (!cycle_length || count >= key->octwords)
		return false;
	cycle = offset / cycle_length;
	offset %= cycle_length;
	entry = seek(key, true, count, &offset);
	if (!entry || cycle >= prm_get(repeat_block, block, repeat_count))
		return false;
	narrow(piece, prm_get(repeat_entry, entry, key),
	       prm_get64(repeat_entry, entry, va) + cycle * prm_get(repeat_entry, entry, stride) +
		       offset,
	       prm_get(repeat_entry, entry, bcount) - offset);
	return true;
}

/* Moves @piece from an indirect key to the entry that holds its first byte. */
static bool follow(struct mmu *mmu, struct mkey *key, unsigned int depth, struct mmu_piece *piece)
{
	const struct prm_repeat_block *block = list_entry(key, 0);
	uint64_t offset = piece->address - key->start;
	bool found;

	if (depth == MMU_MAX_INDIRECTION)
		return mmu_explain(mmu, "key %#x is indirect, and already lies under %u such keys",
				   key->key, depth);
	if (key->mode == PRM_MKC_ACCESS_MODE_KSM)
		found = follow_fixed(key, offset, piece);
	else if (key->octwords && prm_get(repeat_block, block, op) == PRM_STRIDE_BLOCK_OP)
		found = follow_repeat(key, offset, piece);
	else
		found = follow_list(key, offset, piece);
	return found || mmu_explain(mmu, "no entry of indirect key %#x covers its byte %" PRIu64,
				    key->key, offset);
}

static always_inline enum mmu_status reach(struct mmu *mmu, struct dma_cache *cache, uint64_t iova,
					   bool write, struct mmu_piece *piece)
{
	piece->memory = mmu_dma(mmu, cache, iova, &piece->length, write);
	return piece->memory ? MMU_OK : MMU_DENIED;
}

/* The same for a direct key, of whose bytes @run are contiguous from @iova on. */
static always_inline enum mmu_status reach_through(struct mmu *mmu, struct mkey *key, uint64_t iova,
						   uint64_t run, bool write,
						   struct mmu_piece *piece)
{
	piece->length = min_u64(piece->length, run);
	if (unlikely(reach(mmu, &key->caches[write], iova, write, piece) != MMU_OK))
		return MMU_DENIED;
	mmu_remember(&key->recent[write], piece->address, run, &key->caches[write], iova);
	return MMU_OK;
}

static always_inline enum mmu_status translate(struct mmu *mmu, struct mkey *key, bool write,
					       struct mmu_piece *piece)
{
	uint64_t offset = key->skew + (piece->address - key->start);
	uint64_t size = UINT64_C(1) << key->log_page_size;
	uint64_t index = offset >> key->log_page_size, entries = 2 * (uint64_t)key->octwords;
	uint64_t within = offset & (size - 1), run = size;
	const be64 *mtt = (const be64 *)key->list;
	uint64_t entry;

	if (key->mode == PRM_MKC_ACCESS_MODE_PA)
		return reach_through(mmu, key, piece->address, UINT64_MAX, write, piece);
	if (unlikely(index >= entries)) {
		mmu_explain(mmu, "region %#x has no translation for %#" PRIx64, key->key,
			    piece->address);
		return MMU_DENIED;
	}
	entry = load_be64(&mtt[index]);
	if (unlikely(!(entry & (write ? PRM_MTT_PERM_WRITE : PRM_MTT_PERM_READ))))
		return MMU_ABSENT;

	while (run - within < piece->length && ++index < entries &&
	       load_be64(&mtt[index]) == entry + run)
		run += size;
	return reach_through(mmu, key, align_down(entry, size) + within, run - within, write,
			     piece);
}

static never_inline enum mmu_status reach_device_memory(struct mmu *mmu, const struct mkey *key,
							struct mmu_piece *piece)
{
	piece->memory = card_device_memory(mmu->model, key->skew + piece->address, &piece->length);
	if (piece->memory)
		return MMU_OK;
	mmu_explain(mmu, "the device memory under key %#x has been freed", key->key);
	return MMU_DENIED;
}

static never_inline enum mmu_status use_special_key(struct mmu *mmu,
						    const struct mmu_client *client,
						    enum mmu_right right, unsigned int depth,
						    bool checking, struct mmu_piece *piece)
{
	static const uint8_t zeros[MMU_MAX_COPY];
	struct dma_cache cache = { 0 };

	if (piece->key == MKEY_NULL && depth)
		return checking ? MMU_OK : MMU_ABSENT;
	if (piece->key == MKEY_DUMP_FILL && (right & LOCAL)) {
		piece->memory = right & WRITES ? mmu->discarded : (uint8_t *)zeros;
		if (!checking)
			piece->length = min_u64(piece->length, sizeof(zeros));
		return MMU_OK;
	}
	if (piece->key == MKEY_RESERVED && client->reserved_lkey && (right & LOCAL) && !depth)
		return checking ? MMU_OK
				: reach(mmu, &cache, piece->address, right & WRITES, piece);
	return deny(mmu, NULL, client, right, piece);
}

/* Beneath a window or an indirect key, local rights are enough. */
static always_inline enum mmu_status descend(struct mmu *mmu, const struct mmu_access *access,
					     bool checking, struct mmu_piece *piece)
{
	enum mmu_right right = access->right;

	for (unsigned int depth = 0;; depth++) {
		struct mkey *key = mkey_find(mmu, piece->key);

		if (unlikely(!key))
			return use_special_key(mmu, access->client, right, depth, checking, piece);
		if (unlikely(!admits(key, access->client, right, piece)))
			return deny(mmu, key, access->client, right, piece);
		if (likely(key->mode <= PRM_MKC_ACCESS_MODE_MTT))
			return checking ? MMU_OK : translate(mmu, key, right & WRITES, piece);
		if (key->mode == PRM_MKC_ACCESS_MODE_MEMIC)
			return checking ? MMU_OK : reach_device_memory(mmu, key, piece);
		if (!follow(mmu, key, depth, piece))
			return MMU_DENIED;
		right = right & WRITES ? MMU_LOCAL_WRITE : MMU_LOCAL_READ;
	}
}

static always_inline struct mmu_walk walk_start(const struct mmu_access *access)
{
	return (struct mmu_walk){ access->segments, access->offset, access->length };
}

/* Takes the next piece off @walk. When only @checking, finds no memory for it. */
static always_inline enum mmu_status step(struct mmu *mmu, const struct mmu_access *access,
					  struct mmu_walk *walk, bool checking,
					  struct mmu_piece *piece)
{
	const struct mmu_segment *segment = walk->segment;
	enum mmu_status status = MMU_OK;

	for (; walk->offset >= segment->length; segment++)
		walk->offset -= segment->length;
	*piece = (struct mmu_piece){ .address = segment->address + walk->offset,
				     .length = min_u64(walk->left, segment->length - walk->offset),
				     .key = segment->key };
	if (segment->bytes)
		piece->memory = (uint8_t *)segment->bytes + walk->offset;
	else
		status = descend(mmu, access, checking, piece);

	walk->segment = segment;
	walk->offset += piece->length;
	walk->left -= piece->length;
	return status;
}

static always_inline bool within_first_segment(const struct mmu_access *access)
{
	return access->length &&
	       (uint64_t)access->offset + access->length <= access->segments->length;
}

/* The key of that segment; NULL unless it admits the access. */
static always_inline const struct mkey *admitting_key(struct mmu *mmu,
						      const struct mmu_access *access)
{
	const struct mmu_piece piece = { .address = access->segments->address + access->offset,
					 .length = access->length,
					 .key = access->segments->key };
	const struct mkey *key = mkey_find(mmu, piece.key);

	return key && admits(key, access->client, access->right, &piece) ? key : NULL;
}

/*
 * Most accesses lie in their first segment, and in the memory that its key led to last time. Gives
 * that memory if the key admits this access too. NULL means only that the long way must be taken.
 */
static always_inline uint8_t *find_recent(struct mmu *mmu, const struct mmu_access *access,
					  bool write)
{
	const struct mmu_segment *segment = access->segments;
	const struct mkey *key;

	if (!within_first_segment(access))
		return NULL;
	if (segment->bytes)
		return (uint8_t *)segment->bytes + access->offset;
	key = admitting_key(mmu, access);
	return key ? mmu_cached(mmu, &key->recent[write], segment->address + access->offset,
				access->length)
		   : NULL;
}

/* True for an access that lies in its first segment, under a direct key that admits it. */
static always_inline bool allowed_at_once(struct mmu *mmu, const struct mmu_access *access)
{
	const struct mmu_segment *segment = access->segments;
	const struct mkey *key;

	if (!within_first_segment(access) || segment->bytes)
		return false;
	key = admitting_key(mmu, access);
	return key && key->mode <= PRM_MKC_ACCESS_MODE_MTT;
}

static never_inline bool allows(struct mmu *mmu, const struct mmu_access *access)
{
	struct mmu_walk walk = walk_start(access);
	struct mmu_piece piece;

	for (unsigned int i = 0; walk.left && i < MAX_PIECES_AHEAD; i++) {
		if (step(mmu, access, &walk, true, &piece) != MMU_OK)
			return false;
	}
	return true;
}

bool mmu_allows(struct mmu *mmu, const struct mmu_access *access)
{
	return allowed_at_once(mmu, access) || allows(mmu, access);
}

static enum mmu_status copy(struct mmu *mmu, void *to, const void *from, size_t length)
{
	if (likely(guard_copy(to, from, length)))
		return MMU_OK;
	mmu_memory_gone(mmu);
	return MMU_DENIED;
}

/* Moves an access of several pieces, to or from @data; if that is NULL, only tries them. */
static never_inline enum mmu_status move_pieces(struct mmu *mmu, const struct mmu_access *access,
						uint8_t *data)
{
	enum mmu_status status = MMU_OK;
	struct mmu_piece piece;

	for (struct mmu_walk walk = walk_start(access); walk.left && status == MMU_OK;) {
		status = step(mmu, access, &walk, false, &piece);
		if (status != MMU_OK || !data)
			continue;
		status = access->right & WRITES ? copy(mmu, piece.memory, data, piece.length)
						: copy(mmu, data, piece.memory, piece.length);
		data += piece.length;
	}
	return status;
}

static never_inline enum mmu_status gather(struct mmu *mmu, const struct mmu_access *access,
					   const void **data)
{
	struct mmu_walk walk = walk_start(access);
	enum mmu_status status;
	struct mmu_piece piece;

	*data = mmu->gathered;
	if (!walk.left)
		return MMU_OK;
	status = step(mmu, access, &walk, false, &piece);
	if (unlikely(status != MMU_OK))
		return status;
	if (walk.left)
		return move_pieces(mmu, access, mmu->gathered);
	*data = piece.memory;
	return MMU_OK;
}

enum mmu_status mmu_gather(struct mmu *mmu, const struct mmu_access *access, const void **data)
{
	*data = find_recent(mmu, access, false);
	return likely(*data) ? MMU_OK : gather(mmu, access, data);
}

static never_inline enum mmu_status scatter(struct mmu *mmu, const struct mmu_access *access,
					    const void *data)
{
	struct mmu_walk walk = walk_start(access);
	enum mmu_status status;
	struct mmu_piece piece;

	if (!walk.left)
		return MMU_OK;
	status = step(mmu, access, &walk, false, &piece);
	if (unlikely(status != MMU_OK))
		return status;
	if (!walk.left)
		return copy(mmu, piece.memory, data, piece.length);
	status = move_pieces(mmu, access, NULL);
	return status == MMU_OK ? move_pieces(mmu, access, (uint8_t *)data) : status;
}

enum mmu_status mmu_scatter(struct mmu *mmu, const struct mmu_access *access, const void *data)
{
	uint8_t *memory = find_recent(mmu, access, true);

	return likely(memory) ? copy(mmu, memory, data, access->length)
			      : scatter(mmu, access, data);
}

uint32_t mmu_span(struct mmu *mmu, const struct mmu_access *access, void **memory)
{
	struct mmu_walk walk = walk_start(access);
	struct mmu_piece piece;

	*memory = find_recent(mmu, access, access->right & WRITES);
	if (likely(*memory))
		return access->length;
	if (!walk.left || step(mmu, access, &walk, false, &piece) != MMU_OK)
		return 0;
	*memory = piece.memory;
	return piece.length;
}

static enum mmu_status find_word(struct mmu *mmu, const struct mmu_access *access, void **word)
{
	struct mmu_walk walk = walk_start(access);
	struct mmu_piece piece;
	enum mmu_status status = step(mmu, access, &walk, false, &piece);

	if (status == MMU_OK && (walk.left || (uintptr_t)piece.memory & (access->length - 1))) {
		mmu_explain(mmu,
			    "key %#x does not lead the atomic at %#" PRIx64 " to an aligned word",
			    access->segments->key, access->segments->address);
		return MMU_DENIED;
	}
	*word = piece.memory;
	return status;
}

static enum mmu_status exchange(struct mmu *mmu, void *word, uint64_t *expected, uint64_t desired)
{
	if (likely(guard_compare_exchange64(word, expected, desired)))
		return MMU_OK;
	mmu_memory_gone(mmu);
	return MMU_DENIED;
}

enum mmu_status mmu_compare_swap(struct mmu *mmu, const struct mmu_access *access, uint64_t compare,
				 uint64_t swap, uint64_t *original)
{
	void *word;
	enum mmu_status status = find_word(mmu, access, &word);

	*original = compare;
	return status == MMU_OK ? exchange(mmu, word, original, swap) : status;
}

enum mmu_status mmu_fetch_add(struct mmu *mmu, const struct mmu_access *access, uint64_t add,
			      uint64_t *original)
{
	void *word;
	enum mmu_status status = find_word(mmu, access, &word);

	for (*original = 0; status == MMU_OK;) {
		uint64_t guess = *original;

		status = exchange(mmu, word, original, guess + add);
		if (*original == guess)
			break;
	}
	return status;
}

static uint64_t apply_masked(const struct mmu_masked *masked, uint64_t value)
{
	if (masked->adds)
		return ((value & ~masked->boundaries) + (masked->operand & ~masked->boundaries)) ^
		       ((value ^ masked->operand) & masked->boundaries);
	if ((value ^ masked->compare) & masked->compare_mask)
		return value;
	return (value & ~masked->swap_mask) | (masked->operand & masked->swap_mask);
}

/* A word of 4 bytes is exchanged with the other half of its 8, which keeps its value. */
enum mmu_status mmu_masked_atomic(struct mmu *mmu, const struct mmu_access *access,
				  const struct mmu_masked *masked, uint64_t *original)
{
	void *word = NULL;
	enum mmu_status status = find_word(mmu, access, &word);
	const uintptr_t within = (uintptr_t)word % sizeof(uint64_t);

	for (uint64_t found = 0; status == MMU_OK;) {
		const uint64_t guess = found;
		union {
			uint64_t whole;
			uint32_t halves[2];
		} next = { guess };
		uint32_t *half = &next.halves[within / sizeof(*half)];

		*original = access->length == sizeof(*half) ? *half : guess;
		if (access->length == sizeof(*half))
			*half = apply_masked(masked, *half);
		else
			next.whole = apply_masked(masked, guess);
		status = exchange(mmu, (uint8_t *)word - within, &found, next.whole);
		if (found == guess)
			break;
	}
	return status;
}
