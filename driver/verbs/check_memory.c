/* SPDX-License-Identifier: MIT */
/*
 * Keeps the check's view of memory, and tells AddressSanitizer which buffers the card has.
 *
 * The sanitizer cannot forbid a store and allow a load. A program may read what it is sending, so
 * the sources of requests are poisoned only if the user asks.
 */
#include "verbs/check_memory.h"

#include <dlfcn.h>

#include "check/finding.h"
#include "hca/mkey.h"
#include "util/env.h"
#include "util/guard.h"
#include "util/heap.h"
#include "util/sanitizer.h"

/* At each end of a result, where a program may have a flag that it spins on. */
#define WATCHED_BYTES (2 * KIB)

struct region {
	uint32_t key;
	uint64_t start, length;
	uintptr_t memory;
};

void view_init(struct memory_view *view)
{
	/* If this library is sanitized too, the model's own stores would be reported. */
	if (SANITIZING_ADDRESSES || findings_spare_asan())
		return;
	view->unpoison = dlsym(RTLD_DEFAULT, "__asan_unpoison_memory_region");
	view->poison = view->unpoison ? dlsym(RTLD_DEFAULT, "__asan_poison_memory_region") : NULL;
	view->poisons_sources = env_flag("BAREVERBS_POISON_SENDS");
}

void view_release(struct memory_view *view)
{
	struct region *region;

	for (uint32_t index = 0; (region = table_next(&view->regions, &index)); index++)
		heap_free(region);
	table_release(&view->regions);
}

static struct region *find_region(const struct memory_view *view, uint32_t key)
{
	struct region *region = table_get(&view->regions, key >> MKEY_TAG_BITS);

	return region && region->key == key ? region : NULL;
}

void view_add_region(struct memory_view *view, uint32_t key, uint64_t start, void *memory,
		     uint64_t length)
{
	struct region *region = heap_alloc(sizeof(*region));

	if (region)
		*region = (struct region){ key, start, length, (uintptr_t)memory };
	if (!region || table_insert(&view->regions, key >> MKEY_TAG_BITS, region))
		heap_free(region);
}

/* Of two requests on the same bytes, the first to finish frees them. */
static void take_back(struct memory_view *view, struct busy_buffer *buffer)
{
	if (!buffer->tree)
		return;
	tree_remove(buffer->tree, &buffer->range);
	buffer->tree = NULL;
	if (buffer->poisoned)
		view->unpoison((void *)buffer->range.start,
			       buffer->range.end - buffer->range.start);
}

void view_remove_region(struct memory_view *view, uint32_t key)
{
	struct region *region = find_region(view, key);

	if (!region)
		return;
	for (size_t use = 0; use < BUFFER_USES; use++) {
		const uint64_t start = region->memory, end = start + region->length;
		struct range *next = tree_first(&view->buffers[use], start, end);

		while (next) {
			struct busy_buffer *buffer = container_of(next, struct busy_buffer, range);

			next = tree_next(next, start, end);
			if (buffer->key == key)
				take_back(view, buffer);
		}
	}
	table_remove(&view->regions, key >> MKEY_TAG_BITS);
	heap_free(region);
}

bool view_locate(const struct memory_view *view, const struct prm_wqe_data *data,
		 struct range *place)
{
	const struct region *region = find_region(view, prm_get(wqe_data, data, lkey));
	const uint64_t length = prm_get(wqe_data, data, byte_count) ?: 2 * GIB;
	uint64_t offset;

	if (!region)
		return false;
	offset = prm_get64(wqe_data, data, addr) - region->start;
	*place = (struct range){ .start = region->memory + offset,
				 .end = region->memory + offset + length };
	return offset < region->length && length <= region->length - offset &&
	       place->start < place->end;
}

static bool add_to_digest(uint64_t *digest, uint64_t start, uint64_t end)
{
	guard_enter();
	for (uint64_t words[32]; start < end; start += sizeof(words)) {
		const size_t length = min_u64(end - start, sizeof(words));
		const size_t count = div_round_up(length, sizeof(words[0]));

		words[count - 1] = 0;
		if (!guard_copy(words, (const void *)start, length))
			return false;
		for (size_t i = 0; i < count; i++) {
			*digest = (*digest ^ words[i]) * UINT64_C(0x9e3779b97f4a7c15);
			*digest ^= *digest >> 32;
		}
	}
	return true;
}

/* Of the first and the last @watched bytes. False if they are not there. */
static bool take_digest(const struct range *place, uint64_t watched, uint64_t *digest)
{
	const uint64_t head_end = place->start + min_u64(place->end - place->start, watched);
	const uint64_t tail_start = place->end - min_u64(place->end - head_end, watched);

	*digest = 0;
	return add_to_digest(digest, place->start, head_end) &&
	       add_to_digest(digest, tail_start, place->end);
}

void view_lend(struct memory_view *view, enum buffer_use use, const struct range *place,
	       uint32_t key, struct queue_place from, struct busy_buffer **buffers)
{
	bool poisons = view->poison && (use != BUFFER_SOURCE || view->poisons_sources);
	struct busy_buffer *buffer;
	uint64_t digest;

	/* An on-demand key may name an address that has no memory, and so no shadow either. */
	if ((!poisons && use != BUFFER_RESULT) ||
	    !take_digest(place, use == BUFFER_RESULT ? WATCHED_BYTES : 1, &digest))
		return;
	buffer = heap_alloc(sizeof(*buffer));
	if (!buffer)
		return;
	*buffer = (struct busy_buffer){ .range = *place,
					.next = *buffers,
					.tree = &view->buffers[use],
					.key = key,
					.from = from,
					.poisoned = poisons,
					.digest = digest };
	*buffers = buffer;
	tree_insert(buffer->tree, &buffer->range);
	if (poisons)
		view->poison((void *)place->start, place->end - place->start);
}

void view_return(struct memory_view *view, struct busy_buffer **buffers)
{
	while (*buffers) {
		struct busy_buffer *buffer = *buffers;

		*buffers = buffer->next;
		take_back(view, buffer);
		heap_free(buffer);
	}
}

/*
 * A program need not poll to learn that a read is done. It may watch the buffer change, or see the
 * effect of a later request that was fenced.
 */
const struct busy_buffer *view_find_missing_result(struct memory_view *view,
						   const struct range *place)
{
	for (struct range *range =
		     tree_first(&view->buffers[BUFFER_RESULT], place->start, place->end);
	     range; range = tree_next(range, place->start, place->end)) {
		struct busy_buffer *result = container_of(range, struct busy_buffer, range);
		uint64_t digest;

		if (result->arrived || result->from.fences != *result->from.fences_now)
			continue;
		if (take_digest(range, WATCHED_BYTES, &digest) && digest == result->digest)
			return result;
		result->arrived = true;
	}
	return NULL;
}
