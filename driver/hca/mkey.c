/* SPDX-License-Identifier: MIT */
/*
 * Memory keys. The IOMMU makes any pinned range contiguous, so a region needs only a few large
 * translations, provided that its IOVA and its address agree in the bits below their size.
 */
#include "hca/mkey.h"

#include <infiniband/verbs.h>
#include <inttypes.h>
#include <string.h>

#include "hca/spare_keys.h"
#include "util/heap.h"
#include "util/log.h"

#define OCTWORD 16
#define NO_QP prm_max(mkc, qpn)

#define LARGEST_PAGE_SHIFT 30
#define HUGE_PAGE_SHIFT 21

/* An indirect key's entries come in fours, and each is well below the 2 GiB that one can hold. */
#define KLM_GROUP 4
#define KLM_BYTES GIB

#define WRITE_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

void mkey_set_access(const struct hca *hca, struct prm_mkc *mkc, unsigned int access)
{
	bool relaxed = access & IBV_ACCESS_RELAXED_ORDERING;

	prm_set(mkc, mkc, lr, 1);
	prm_set(mkc, mkc, lw, !!(access & IBV_ACCESS_LOCAL_WRITE));
	prm_set(mkc, mkc, rr, !!(access & IBV_ACCESS_REMOTE_READ));
	prm_set(mkc, mkc, rw, !!(access & IBV_ACCESS_REMOTE_WRITE));
	prm_set(mkc, mkc, a, !!(access & IBV_ACCESS_REMOTE_ATOMIC));
	prm_set(mkc, mkc, relaxed_ordering_write, relaxed && hca_cap(hca, relaxed_ordering_write));
	prm_set(mkc, mkc, relaxed_ordering_read, relaxed && hca_cap(hca, relaxed_ordering_read));
}

int mkey_create(struct hca *hca, const struct prm_mkc *mkc, const void *entries, uint32_t octwords,
		bool page_rights, uint32_t *key)
{
	size_t list_size = entries ? (size_t)octwords * OCTWORD : 0;
	struct prm_create_mkey_in *in = heap_alloc(sizeof(*in) + list_size);
	uint8_t tag = atomic_fetch_add_explicit(&hca->next_key_tag, 1, memory_order_relaxed);
	struct prm_create_mkey_out out;
	struct prm_mkc *context;
	int error;

	if (!in)
		return refuse(ENOMEM, "out of memory");
	context = prm_child(create_mkey_in, in, memory_key_mkey_entry);
	*context = *mkc;
	prm_set(mkc, context, qpn, NO_QP);
	prm_set(mkc, context, mkey_7_0, tag);
	prm_set(create_mkey_in, in, pg_access, page_rights);
	prm_set(create_mkey_in, in, translations_octword_actual_size, list_size / OCTWORD);
	if (entries)
		memcpy(prm_bytes(create_mkey_in, in, klm_pas_mtt), entries, list_size);
	do
		error = hca_exec(hca, PRM_CMD_OP_CREATE_MKEY, in, sizeof(*in) + list_size, &out,
				 sizeof(out));
	while ((error == -ENOMEM || error == -EAGAIN) && spare_keys_make_room(hca));
	heap_free(in);
	if (!error)
		*key = prm_get(create_mkey_out, &out, mkey_index) << MKEY_TAG_BITS | tag;
	return error;
}

int mkey_destroy(struct hca *hca, uint32_t key)
{
	return hca_destroy(hca, PRM_CMD_OP_DESTROY_MKEY, key >> MKEY_TAG_BITS);
}

static void describe(const struct hca *hca, const struct mkey_span *span, enum prm_access_mode mode,
		     uint32_t octwords, struct prm_mkc *mkc)
{
	memset(mkc, 0, sizeof(*mkc));
	mkey_set_access(hca, mkc, span->access);
	prm_set(mkc, mkc, access_mode_1_0, mode);
	prm_set(mkc, mkc, umr_en, 1);
	prm_set(mkc, mkc, pd, span->pd);
	prm_set64(mkc, mkc, start_addr, span->start);
	prm_set64(mkc, mkc, len, span->length);
	prm_set(mkc, mkc, translations_octword_size, octwords);
}

static int push_key(struct hca *hca, const struct prm_mkc *mkc, const void *entries,
		    bool page_rights, struct pinned_region *region)
{
	uint32_t key;
	int error = mkey_create(hca, mkc, entries, prm_get(mkc, mkc, translations_octword_size),
				page_rights, &key);

	if (error)
		return error;
	region->inner_key = region->key;
	region->key = key;
	region->depth++;
	return 0;
}

static int pop_keys(struct hca *hca, struct pinned_region *region)
{
	for (; region->depth; region->depth--) {
		int error = region->spares ? spare_keys_give_back(region->spares, region->key)
					   : mkey_destroy(hca, region->key);

		if (error)
			return error;
		region->key = region->inner_key;
		region->inner_key = 0;
	}
	return 0;
}

/* A free key grants nothing, and an access of no bytes never looks at its key. */
static int push_empty_key(struct hca *hca, const struct mkey_span *span,
			  struct pinned_region *region)
{
	struct prm_mkc mkc;

	describe(hca, span, PRM_MKC_ACCESS_MODE_MTT, KLM_GROUP, &mkc);
	prm_set(mkc, &mkc, free, 1);
	prm_set(mkc, &mkc, log_page_size, PRM_ADAPTER_PAGE_SHIFT);
	return push_key(hca, &mkc, NULL, false, region);
}

/* If the card will not fill a spare key, this succeeds and leaves the region without one. */
static int push_spare_key(struct hca *hca, const struct mkey_span *span, unsigned int shift,
			  uint64_t first, size_t pages, struct pinned_region *region)
{
	struct prm_mkc mkc;
	int error = spare_keys_take(span->spares, &region->key);

	if (error)
		return error;
	region->depth = 1;
	describe(hca, span, PRM_MKC_ACCESS_MODE_MTT, 0, &mkc);
	prm_set(mkc, &mkc, log_page_size, shift);
	if (spare_keys_enable(span->spares, region->key, &mkc, first, pages))
		return pop_keys(hca, region);
	region->spares = span->spares;
	return 0;
}

static int push_new_key(struct hca *hca, const struct mkey_span *span, unsigned int shift,
			uint64_t first, size_t pages, struct pinned_region *region)
{
	uint64_t page_size = UINT64_C(1) << shift;
	size_t octwords = div_round_up(pages * sizeof(be64), OCTWORD);
	uint64_t rights = hca_cap(hca, pg) ? PRM_MTT_PERM_READ | PRM_MTT_PERM_WRITE : 0;
	be64 *entries = heap_array(octwords, OCTWORD);
	struct prm_mkc mkc;
	int error;

	if (!entries)
		return refuse(ENOMEM, "out of memory");
	for (size_t i = 0; i < pages; i++)
		store_be64(&entries[i], (first + i * page_size) | rights);
	describe(hca, span, PRM_MKC_ACCESS_MODE_MTT, octwords, &mkc);
	prm_set(mkc, &mkc, log_page_size, shift);
	error = push_key(hca, &mkc, entries, rights, region);
	heap_free(entries);
	return error;
}

static int push_direct_key(struct hca *hca, const struct mkey_span *span, unsigned int shift,
			   struct pinned_region *region)
{
	const uint64_t page_size = UINT64_C(1) << shift;
	const uint64_t first = align_down(region->mapping.iova, page_size);
	const size_t pages = div_round_up(region->mapping.iova - first + span->length, page_size);

	if (span->spares && spare_keys_suit(span->spares, pages, span->access)) {
		int error = push_spare_key(hca, span, shift, first, pages, region);

		if (error || region->depth)
			return error;
	}
	return push_new_key(hca, span, shift, first, pages, region);
}

/* Shows the region's key, which knows the memory by its own address, at @span->start. */
static int push_indirect_key(struct hca *hca, const struct mkey_span *span,
			     struct pinned_region *region)
{
	size_t count = div_round_up(span->length, KLM_BYTES), room = align_up(count, KLM_GROUP);
	struct prm_wqe_data *entries = heap_array(room, sizeof(*entries));
	struct prm_mkc mkc;
	int error;

	if (!entries)
		return refuse(ENOMEM, "out of memory");
	for (size_t i = 0; i < count; i++) {
		uint64_t offset = i * KLM_BYTES;

		prm_set(wqe_data, &entries[i], byte_count,
			min_u64(span->length - offset, KLM_BYTES));
		prm_set(wqe_data, &entries[i], lkey, region->key);
		prm_set64(wqe_data, &entries[i], addr, (uintptr_t)span->memory + offset);
	}
	describe(hca, span, PRM_MKC_ACCESS_MODE_KLMS, room, &mkc);
	error = push_key(hca, &mkc, entries, false, region);
	heap_free(entries);
	return error;
}

static int map_in_pages_of(struct hca *hca, const struct mkey_span *span, unsigned int shift,
			   struct pinned_region *region)
{
	return dma_borrow_at(hca->bus, span->memory, span->length, region->writable,
			     UINT64_C(1) << shift, span->start, &region->mapping);
}

/* A page is at most as long as the region, so placing it skips less address space than it uses. */
static int pin(struct hca *hca, const struct mkey_span *span, struct pinned_region *region)
{
	unsigned int shift = log2_down(max_u64(span->length, hca->bus->page_size));
	int error;

	shift = min_u64(shift, LARGEST_PAGE_SHIFT);
	error = map_in_pages_of(hca, span, shift, region);

	/* A crowded address space may still have room at a lesser alignment. */
	if (error == -ENOMEM && shift == LARGEST_PAGE_SHIFT) {
		shift = HUGE_PAGE_SHIFT;
		error = map_in_pages_of(hca, span, shift, region);
	}
	return error ? error : push_direct_key(hca, span, shift, region);
}

/* A translation keeps an address's offset in its page; only an indirect key can change it. */
static int build(struct hca *hca, const struct mkey_span *span, struct pinned_region *region)
{
	struct mkey_span beneath = *span;
	int error;

	if (!span->length)
		return push_empty_key(hca, span, region);
	if (!((span->start - (uintptr_t)span->memory) & (hca->bus->page_size - 1)))
		return pin(hca, span, region);

	beneath.spares = NULL;
	beneath.start = (uintptr_t)span->memory;
	beneath.access &= IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING;
	error = pin(hca, &beneath, region);
	return error ? error : push_indirect_key(hca, span, region);
}

int pinned_create(struct hca *hca, const struct mkey_span *span, struct pinned_region *region)
{
	int error;

	*region = (struct pinned_region){ .writable = span->access & WRITE_ACCESS };
	if (span->length && span->length - 1 > UINT64_MAX - span->start)
		return refuse(EINVAL, "%" PRIu64 " bytes from 0x%" PRIx64 " wrap around",
			      span->length, span->start);
	error = build(hca, span, region);
	if (!error)
		return 0;

	/* A key that firmware has, or may yet make, must never lead to another region's memory. */
	if (pop_keys(hca, region) || error == -ETIMEDOUT)
		dma_revoke(hca->bus, &region->mapping);
	dma_free(hca->bus, &region->mapping);
	return error;
}

int pinned_destroy(struct hca *hca, struct pinned_region *region)
{
	int error = pop_keys(hca, region);

	if (!error)
		dma_free(hca->bus, &region->mapping);
	return error;
}
