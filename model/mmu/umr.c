/* SPDX-License-Identifier: MIT */
/*
 * Changes to a key from the data path: UMR work requests, which also bind and invalidate windows,
 * and invalidation by a peer. Nothing here allocates.
 */
#include <inttypes.h>
#include <string.h>

#include "model/mmu/mkey.h"
#include "util/guard.h"

#define LIST_ALIGNMENT 2048
#define OFFSET_LOW_BITS 16

struct mmu_umr_wqe {
	struct prm_wqe_ctrl control;
	struct prm_wqe_umr umr;
	struct prm_mkc context;
	struct prm_wqe_data list[]; /* the translations, or one pointer to them */
};

/* The part of the key's list that a request replaces, in bytes. */
struct update {
	uint64_t offset;
	struct mmu_segment source;
};

static const struct {
	uint32_t mask, position;
} masked_fields[] = {
	{ PRM_MKEY_MASK_PAGE_SIZE, prm_field_mkc__log_page_size },
	{ PRM_MKEY_MASK_PD, prm_field_mkc__pd },
	{ PRM_MKEY_MASK_EN_RINVAL, prm_field_mkc__en_rinval },
	{ PRM_MKEY_MASK_KEY, prm_field_mkc__mkey_7_0 },
	{ PRM_MKEY_MASK_QPN, prm_field_mkc__qpn },
	{ PRM_MKEY_MASK_LR, prm_field_mkc__lr },
	{ PRM_MKEY_MASK_LW, prm_field_mkc__lw },
	{ PRM_MKEY_MASK_RR, prm_field_mkc__rr },
	{ PRM_MKEY_MASK_RW, prm_field_mkc__rw },
	{ PRM_MKEY_MASK_A, prm_field_mkc__a },
	{ PRM_MKEY_MASK_SMALL_FENCE, prm_field_mkc__small_fence_on_rdma_read_response },
	{ PRM_MKEY_MASK_FREE, prm_field_mkc__free },
};

/* For what no program can cause through a correct driver. */
#define broken_rule(mmu, ...) \
	(mmu_explain(mmu, __VA_ARGS__), card_violation((mmu)->model, "%s", (mmu)->why), false)

static bool may_change(struct mmu *mmu, const struct mmu_client *client, const struct mkey *key,
		       unsigned int flags)
{
	if (!prm_get(mkc, &key->context, umr_en))
		return mmu_explain(mmu, "key %#x was made without umr_en", key->key);
	if (key->pd != client->pd && !client->any_pd)
		return mmu_explain(mmu, "key %#x is in PD %#x, and the QP in PD %#x", key->key,
				   key->pd, client->pd);
	if ((flags & PRM_UMR_CHECK_FREE) && key->free)
		return mmu_explain(mmu, "key %#x is free", key->key);
	if ((flags & PRM_UMR_CHECK_NOT_FREE) && !key->free)
		return mmu_explain(mmu, "key %#x is still bound; invalidate it first", key->key);
	if ((flags & PRM_UMR_CHECK_QPN) && key->qpn != MKEY_ANY_QP && key->qpn != client->qpn)
		return mmu_explain(mmu, "key %#x is bound to QP %#x", key->key, key->qpn);
	return true;
}

static bool change_context(struct mmu *mmu, struct prm_mkc *context, const struct mmu_umr_wqe *wqe)
{
	/* With no signature keys, the two masks of theirs have nothing to change. */
	uint64_t known = PRM_MKEY_MASK_LEN | PRM_MKEY_MASK_START_ADDR | PRM_MKEY_MASK_BSF_EN |
			 PRM_MKEY_MASK_EN_SIGERR;
	uint64_t mask = prm_get64(wqe_umr, &wqe->umr, mkey_mask);
	uint64_t length = prm_get64(mkc, &wqe->context, len);

	for (size_t i = 0; i < ARRAY_SIZE(masked_fields); i++) {
		unsigned int position = masked_fields[i].position;

		if (mask & masked_fields[i].mask)
			prm_write(context, position, prm_read(&wqe->context, position));
		known |= masked_fields[i].mask;
	}
	if (mask & PRM_MKEY_MASK_START_ADDR)
		prm_set64(mkc, context, start_addr, prm_get64(mkc, &wqe->context, start_addr));
	if (mask & PRM_MKEY_MASK_LEN) {
		prm_set64(mkc, context, len, length);
		prm_set(mkc, context, length64, !length && prm_get(mkc, &wqe->context, length64));
	}
	return !(mask & ~known) ||
	       broken_rule(mmu, "a UMR sets mask bits %#" PRIx64 ", which the card does not offer",
			   mask & ~known);
}

static bool find_source(struct mmu *mmu, const struct mmu_umr_wqe *wqe, size_t room,
			struct mmu_segment *source)
{
	if (prm_get(wqe_umr, &wqe->umr, flags) & PRM_UMR_INLINE) {
		source->bytes = (const uint8_t *)wqe->list;
		return room >= source->length ||
		       broken_rule(mmu, "a UMR has room for %zu bytes of its inline list of %u",
				   room, source->length);
	}
	if (room < sizeof(wqe->list[0]) ||
	    prm_get(wqe_data, wqe->list, byte_count) < source->length)
		return broken_rule(mmu, "a UMR does not point to all %u bytes of its list",
				   source->length);
	source->key = prm_get(wqe_data, wqe->list, lkey);
	source->address = prm_get64(wqe_data, wqe->list, addr);
	return source->address % LIST_ALIGNMENT == 0 ||
	       broken_rule(mmu, "a UMR's list at %#" PRIx64 " is not aligned to 2 KiB",
			   source->address);
}

static bool plan_update(struct mmu *mmu, const struct mmu_client *client, const struct mkey *key,
			const struct mmu_umr_wqe *wqe, size_t size, struct update *update)
{
	uint32_t octwords = prm_get(wqe_umr, &wqe->umr, xlt_octowords);
	uint64_t offset = 0;

	if (!octwords)
		return true;
	if (prm_get(wqe_umr, &wqe->umr, flags) & PRM_UMR_TRANSLATION_OFFSET_EN)
		offset = (uint64_t)prm_get(wqe_umr, &wqe->umr, xlt_offset_47_16)
				 << OFFSET_LOW_BITS |
			 prm_get(wqe_umr, &wqe->umr, xlt_offset);
	if (octwords % MKEY_LIST_STEP || offset % MKEY_LIST_STEP)
		return broken_rule(mmu,
				   "a UMR writes %u octwords at %" PRIu64
				   "; both must be multiples of 64 bytes",
				   octwords, offset);
	if (offset + octwords > key->octwords)
		return mmu_explain(mmu, "key %#x has room for %u octwords, not for %" PRIu64,
				   key->key, key->octwords, offset + octwords);
	if (key->mode == PRM_MKC_ACCESS_MODE_MTT && !client->fast_register)
		return mmu_explain(mmu, "key %#x lists pages, which only a QP with fre may write",
				   key->key);

	update->offset = offset * MKEY_OCTWORD;
	update->source.length = octwords * MKEY_OCTWORD;
	return find_source(mmu, wqe, size - sizeof(*wqe), &update->source);
}

static bool write_list(struct mmu *mmu, const struct mmu_client *client, struct mkey *key,
		       const struct update *update)
{
	struct mmu_access access = { client, MMU_LOCAL_READ, &update->source, 0,
				     update->source.length };

	if (!mmu_allows(mmu, &access))
		return false;
	for (; access.offset < update->source.length; access.offset += access.length) {
		enum mmu_status status;
		const void *data;

		access.length = min_u64(update->source.length - access.offset, MMU_MAX_COPY);
		status = mmu_gather(mmu, &access, &data);
		if (status == MMU_ABSENT)
			return mmu_explain(mmu, "a UMR's list must not lie in absent pages");
		if (status != MMU_OK)
			return false;

		/* The list may have been read through this very key. */
		mkey_forget_translations(key);
		if (!guard_copy(key->list + update->offset + access.offset, data, access.length))
			return mmu_memory_gone(mmu);
	}
	return true;
}

static bool commit(struct mmu *mmu, const struct mmu_client *client, struct mkey *key,
		   const struct mkey *changed, const struct update *update)
{
	bool written;

	if (changed->pd != key->pd && !client->any_pd)
		return mmu_explain(mmu, "only the UMR QP may move key %#x to another PD", key->key);
	if (!card_hold(mmu->model, CARD_PD, changed->pd))
		return mmu_explain(mmu, "there is no PD %#x", changed->pd);
	written = write_list(mmu, client, key, update);
	card_release(mmu->model, CARD_PD, written ? key->pd : changed->pd);
	if (written)
		*key = *changed;
	return written;
}

bool mmu_run_umr(struct mmu *mmu, const struct mmu_client *client, const void *bytes, size_t size)
{
	const struct mmu_umr_wqe *wqe = bytes;
	uint32_t name = prm_get(wqe_ctrl, &wqe->control, imm);
	struct mkey *key = mkey_find(mmu, name);
	struct update update = { 0 };
	struct mkey changed;

	if (size < sizeof(*wqe))
		return broken_rule(mmu, "a UMR of %zu bytes lacks its key context", size);
	if (!key)
		return mmu_explain(mmu, "key %#x does not exist", name);
	if (!may_change(mmu, client, key, prm_get(wqe_umr, &wqe->umr, flags)) ||
	    !plan_update(mmu, client, key, wqe, size, &update))
		return false;

	changed = *key;
	if (!change_context(mmu, &changed.context, wqe))
		return false;
	mkey_decode(&changed);
	return mkey_is_sound(mmu, &changed) && commit(mmu, client, key, &changed, &update);
}

bool mmu_may_invalidate(struct mmu *mmu, const struct mmu_client *client, uint32_t name)
{
	const struct mkey *key = mkey_find(mmu, name);

	if (!key || key->key != name)
		return mmu_explain(mmu, "the key to invalidate, %#x, does not exist", name);
	if (!prm_get(mkc, &key->context, en_rinval))
		return mmu_explain(mmu, "a peer may not invalidate key %#x", name);
	return may_change(mmu, client, key, PRM_UMR_CHECK_QPN);
}

void mmu_invalidate(struct mmu *mmu, uint32_t name)
{
	struct mkey *key = mkey_find(mmu, name);

	prm_set(mkc, &key->context, free, 1);
	prm_set(mkc, &key->context, qpn, MKEY_ANY_QP);
	mkey_decode(key);
}
