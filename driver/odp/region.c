/* SPDX-License-Identifier: MIT */
/*
 * On-demand regions and their keys.
 *
 * A small region is one leaf, whose translations start out absent. A large one, and the implicit
 * one, is a list with a slot for each GiB of its addresses. A slot holds the null key, which
 * faults, until it is first touched and gets a leaf; so registering costs next to nothing.
 */
#include <inttypes.h>

#include "odp/card.h"
#include "util/heap.h"
#include "util/log.h"

#define LOG_SLOT 30
#define SLOT (UINT64_C(1) << LOG_SLOT)

/* Where mmap() puts memory unless it is asked for a higher address. */
#if defined(__aarch64__)
#define ADDRESS_SPACE (UINT64_C(1) << 48)
#else
#define ADDRESS_SPACE (UINT64_C(1) << 47)
#endif

struct slot {
	struct range range; /* its number */
	struct leaf leaf;
};

struct odp_region {
	struct odp *odp;
	struct mkey_span span;
	uint32_t key;
	bool two_levels;
	struct tree slots; /* those with a leaf; of one level, just number 0 */
};

static uint64_t page_size(const struct odp_region *region)
{
	return region->odp->hca->bus->page_size;
}

/* From the address that work requests use to the program's. */
static uint64_t to_memory(const struct odp_region *region, uint64_t address)
{
	return (uintptr_t)region->span.memory + (address - region->span.start);
}

/* How far work requests are off in where they place a byte within its page. */
static uint64_t skew(const struct odp_region *region)
{
	return to_memory(region, 0) % page_size(region);
}

/* A leaf's addresses start here, so that each byte has the offset in its page that it really has.
 */
static uint64_t leaf_start(const struct odp_region *region)
{
	return (uintptr_t)region->span.memory % page_size(region);
}

/*
 * The entries of a KSM count from the key's start, not from a multiple of their size. UCX relies on
 * that in uct_ib_mlx5_devx_reg_ksm_data_contig().
 */
static uint64_t slot_number(const struct odp_region *region, uint64_t address)
{
	return region->two_levels ? (address - region->span.start) >> LOG_SLOT : 0;
}

static struct slot *slot_of(struct range *range)
{
	return range ? container_of(range, struct slot, range) : NULL;
}

/* As Linux does, the key is created free, and enabled once every entry has been written. */
static int create_key(struct odp_region *region, struct prm_mkc *mkc, struct umr_list *list)
{
	struct odp *odp = region->odp;
	const bool pages = prm_get(mkc, mkc, access_mode_1_0) == PRM_MKC_ACCESS_MODE_MTT;
	int error;

	mkey_set_access(odp->hca, mkc, region->span.access);
	prm_set(mkc, mkc, pd, region->span.pd);
	prm_set(mkc, mkc, free, 1);
	prm_set(mkc, mkc, umr_en, 1);
	prm_set(mkc, mkc, translations_octword_size,
		align_up(list->count * list->entry_size, UMR_BLOCK) / UMR_OCTWORD);
	error = mkey_create(odp->hca, mkc, NULL, 0, pages, &list->key);
	if (error)
		return error;
	error = umr_enable(odp->client.umr, list, mkc);
	if (error)
		mkey_destroy(odp->hca, list->key);
	return error;
}

/* A leaf for @length bytes of the region from @address, which its key knows as @start. */
static int create_slot(struct odp_region *region, uint64_t address, uint64_t length, uint64_t start,
		       struct slot **created)
{
	const uint64_t page = page_size(region), memory = to_memory(region, address);
	const uint64_t number = slot_number(region, address);
	struct umr_list list = { .entry_size = sizeof(be64) };
	struct slot *slot = heap_alloc(sizeof(*slot));
	struct prm_mkc mkc = { 0 };
	int error;

	if (!slot)
		return refuse(ENOMEM, "no memory for an on-demand region");
	slot->range = (struct range){ .start = number, .end = number + 1 };
	slot->leaf = (struct leaf){
		.client = &region->odp->client,
		.start = align_down(memory, page),
		.end = align_up(memory + length, page),
		.writable = region->span.access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND),
	};
	list.count = (slot->leaf.end - slot->leaf.start) / page;

	prm_set(mkc, &mkc, access_mode_1_0, PRM_MKC_ACCESS_MODE_MTT);
	prm_set(mkc, &mkc, log_page_size, log2_down(page));
	prm_set64(mkc, &mkc, start_addr, start);
	prm_set64(mkc, &mkc, len, length);
	error = create_key(region, &mkc, &list);
	if (error) {
		heap_free(slot);
		return error;
	}
	slot->leaf.key = list.key;
	tree_insert(&region->slots, &slot->range);
	*created = slot;
	return 0;
}

static void fill_slots(const void *source, uint64_t first, uint64_t count, void *entries)
{
	const struct odp_region *region = source;
	struct prm_wqe_data *entry = entries;

	for (uint64_t number = first; number < first + count; number++, entry++) {
		const struct slot *slot = slot_of(tree_first(&region->slots, number, number + 1));

		prm_set(wqe_data, entry, byte_count, SLOT);
		prm_set(wqe_data, entry, lkey, slot ? slot->leaf.key : region->odp->null_key);
		prm_set64(wqe_data, entry, addr, slot ? leaf_start(region) : 0);
	}
}

static struct umr_list slot_list(const struct odp_region *region, uint64_t first, uint64_t count)
{
	return (struct umr_list){
		.key = region->key,
		.entry_size = sizeof(struct prm_wqe_data),
		.first = first,
		.count = count,
		.fill = fill_slots,
		.source = region,
	};
}

static void free_slot(struct odp_region *region, struct slot *slot)
{
	tree_remove(&region->slots, &slot->range);
	heap_free(slot);
}

static int find_slot(struct odp_region *region, uint64_t address, struct slot **slot)
{
	const struct mkey_span *span = &region->span;
	const uint64_t number = slot_number(region, address);
	const uint64_t offset = number << LOG_SLOT;
	const struct umr_list list = slot_list(region, number, 1);
	int error;

	*slot = slot_of(tree_first(&region->slots, number, number + 1));
	if (*slot)
		return 0;

	/* A leaf takes up the card's memory for good, so none is made for an unmapped address. */
	error = pager_check_mapped(to_memory(region, address));
	error = error
			?: create_slot(region, span->start + offset,
				       min_u64(span->length - offset, SLOT), leaf_start(region),
				       slot);
	if (error)
		return error;
	error = umr_write(region->odp->client.umr, &list);
	if (error) {
		mkey_destroy(region->odp->hca, (*slot)->leaf.key);
		free_slot(region, *slot);
	}
	return error;
}

static int create_top_key(struct odp_region *region)
{
	const struct mkey_span *span = &region->span;
	struct prm_mkc mkc = { 0 };
	struct umr_list list;
	struct slot *slot;
	int error;

	if (!region->two_levels) {
		error = create_slot(region, span->start, span->length, span->start, &slot);
		region->key = error ? 0 : slot->leaf.key;
		return error;
	}

	/* Firmware checks the length as if the entries were pages, which may take one more. */
	list = slot_list(region, 0, div_round_up(span->start % SLOT + span->length, SLOT));
	prm_set(mkc, &mkc, access_mode_1_0, PRM_MKC_ACCESS_MODE_KSM);
	prm_set(mkc, &mkc, log_page_size, LOG_SLOT);
	prm_set64(mkc, &mkc, start_addr, span->start);
	prm_set64(mkc, &mkc, len, span->length);
	error = create_key(region, &mkc, &list);
	region->key = list.key;
	return error;
}

/* Checks the span, and chooses the shape of the keys. */
static int plan(struct odp_region *region)
{
	struct mkey_span *span = &region->span;
	const struct hca *hca = region->odp->hca;
	const uint64_t memory = (uintptr_t)span->memory, page = page_size(region);

	if (!memory && span->length == SIZE_MAX) {
		if (span->start)
			return refuse(EINVAL, "the implicit on-demand region must start at iova 0");
		if (!odp_has_two_levels(hca))
			return refuse(EOPNOTSUPP, "this card has no implicit on-demand region");
		span->length = ADDRESS_SPACE;
		region->two_levels = true;
		return 0;
	}
	if (!span->length || memory > ADDRESS_SPACE || span->length > ADDRESS_SPACE - memory ||
	    span->start + span->length - 1 < span->start)
		return refuse(EINVAL,
			      "%" PRIu64 " bytes at %p, iova %#" PRIx64 ", are no valid range",
			      span->length, span->memory, span->start);

	region->two_levels = odp_has_two_levels(hca) && (span->length > SLOT || skew(region));
	if (!region->two_levels && skew(region))
		return refuse(EINVAL,
			      "on this card, iova and address need the same offset in a page");
	if (!region->two_levels &&
	    !umr_can_fill(hca, div_round_up(memory % page + span->length, page)))
		return refuse(EINVAL,
			      "on this card, an on-demand region has fewer than 65,536 pages");
	return pager_check(memory, memory + span->length);
}

static void empty_leaves(struct odp_region *region)
{
	for (struct range *range = tree_first(&region->slots, 0, UINT64_MAX); range;
	     range = tree_next(range, 0, UINT64_MAX))
		pager_empty(&slot_of(range)->leaf);
}

void region_free(struct odp_region *region)
{
	empty_leaves(region);
	while (region->slots.root)
		free_slot(region, slot_of(region->slots.root));
	if (region_find(region->odp, region->key) == region)
		table_remove(&region->odp->regions, region->key >> MKEY_TAG_BITS);
	heap_free(region);
}

int odp_region_create(struct odp *odp, const struct mkey_span *span, struct odp_region **result,
		      uint32_t *key)
{
	struct odp_region *region;
	int error = odp_start(odp);

	if (error)
		return error;
	region = heap_alloc(sizeof(*region));
	if (!region)
		return refuse(ENOMEM, "no memory for an on-demand region");
	region->odp = odp;
	region->span = *span;
	error = plan(region) ?: create_top_key(region);

	fair_lock(&odp->region_lock);
	if (!error && table_insert(&odp->regions, region->key >> MKEY_TAG_BITS, region)) {
		mkey_destroy(odp->hca, region->key);
		error = refuse(ENOMEM, "cannot keep track of key %#x", region->key);
	}
	if (error) {
		region_free(region);
	} else {
		*result = region;
		*key = region->key;
	}
	fair_unlock(&odp->region_lock);
	if (!error && span->length != SIZE_MAX)
		advice_map_resident(odp, region);
	return error;
}

/* May be called again after a failure, and then skips what is gone already. */
static int destroy_keys(struct odp_region *region)
{
	struct odp *odp = region->odp;
	int error = 0;

	if (region_find(odp, region->key) == region) {
		error = mkey_destroy(odp->hca, region->key);
		if (!error)
			table_remove(&odp->regions, region->key >> MKEY_TAG_BITS);
	}
	while (!error && region->two_levels && region->slots.root) {
		struct slot *slot = slot_of(region->slots.root);

		error = mkey_destroy(odp->hca, slot->leaf.key);
		if (!error)
			free_slot(region, slot);
	}
	return error;
}

int odp_region_destroy(struct odp_region *region)
{
	struct odp *odp = region->odp;
	int error;

	if (odp->abandoned)
		return 0;
	fair_lock(&odp->region_lock);

	/* First, so that no invalidation can write to a key that is gone. */
	empty_leaves(region);
	error = destroy_keys(region);
	if (!error)
		region_free(region);
	fair_unlock(&odp->region_lock);
	return error;
}

struct odp_region *region_find(struct odp *odp, uint32_t key)
{
	struct odp_region *region = table_get(&odp->regions, key >> MKEY_TAG_BITS);

	return region && region->key == key ? region : NULL;
}

const struct mkey_span *region_span(const struct odp_region *region)
{
	return &region->span;
}

int region_check(const struct odp_region *region, uint64_t address, uint64_t length)
{
	const uint64_t offset = address - region->span.start;

	if (address < region->span.start || offset > region->span.length ||
	    length > region->span.length - offset)
		return refuse(EFAULT, "%" PRIu64 " bytes at %#" PRIx64 " are outside key %#x",
			      length, address, region->key);
	return 0;
}

int region_fill(struct odp_region *region, uint64_t address, uint64_t length, struct demand *demand)
{
	const uint64_t page = page_size(region);
	int error = region_check(region, address, length);

	while (!error && length) {
		const uint64_t memory = to_memory(region, address);
		const uint64_t piece =
			region->two_levels ? min_u64(length, SLOT - address % SLOT) : length;
		struct slot *slot;

		error = find_slot(region, address, &slot);
		if (error)
			break;
		if (demand->write && !slot->leaf.writable)
			return refuse(EFAULT, "key %#x does not allow writing", region->key);
		error = pager_fill(&slot->leaf, align_down(memory, page),
				   align_up(memory + piece, page), demand);
		address += piece;
		length -= piece;
	}
	return error;
}
