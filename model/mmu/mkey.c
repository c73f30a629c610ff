/* SPDX-License-Identifier: MIT */
/* The commands that make, show and destroy memory keys. */
#include "model/mmu/mkey.h"

#include <inttypes.h>
#include <string.h>

#include "util/heap.h"

/* A list of 1 GiB, which spans 512 GiB of the smallest pages. */
#define MAX_OCTWORDS (1U << 26)

#define MTT_PRESENT (PRM_MTT_PERM_READ | PRM_MTT_PERM_WRITE)

void mkey_decode(struct mkey *key)
{
	const struct prm_mkc *context = &key->context;
	bool endless = prm_get(mkc, context, length64);

	key->key = align_down(key->key, 1 << MKEY_TAG_BITS) | prm_get(mkc, context, mkey_7_0);
	key->pd = prm_get(mkc, context, pd);
	key->qpn = prm_get(mkc, context, qpn);
	key->mode = prm_get(mkc, context, access_mode_4_2) << 2 |
		    prm_get(mkc, context, access_mode_1_0);
	key->log_page_size = prm_get(mkc, context, log_page_size);
	key->free = prm_get(mkc, context, free);
	key->start = prm_get64(mkc, context, start_addr);
	key->last = endless ? UINT64_MAX - key->start : prm_get64(mkc, context, len) - 1;
	if (!key->in_umem)
		key->skew = key->start & ((UINT64_C(1) << key->log_page_size) - 1);

	/* Work requests count device memory from 0. */
	if (key->mode == PRM_MKC_ACCESS_MODE_MEMIC) {
		key->skew = key->start;
		key->start = 0;
	}

	key->rights = (prm_get(mkc, context, lr) ? MMU_LOCAL_READ : 0) |
		      (prm_get(mkc, context, lw) ? MMU_LOCAL_WRITE : 0) |
		      (prm_get(mkc, context, rr) ? MMU_REMOTE_READ : 0) |
		      (prm_get(mkc, context, rw) ? MMU_REMOTE_WRITE : 0) |
		      (prm_get(mkc, context, a) ? MMU_ATOMIC : 0);
	if (key->free || (!endless && !prm_get64(mkc, context, len)))
		key->rights = 0;
	mkey_forget_translations(key);
}

bool mkey_is_sound(struct mmu *mmu, const struct mkey *key)
{
	uint64_t entries = (uint64_t)prm_get(mkc, &key->context, translations_octword_size) *
			   (key->mode == PRM_MKC_ACCESS_MODE_MTT ? 2 : 1);

	if (!key->rights)
		return true;
	if (key->last > UINT64_MAX - key->start)
		return mmu_explain(mmu, "the key runs past the end of the address space");
	if (key->mode == PRM_MKC_ACCESS_MODE_MEMIC &&
	    (key->last == UINT64_MAX ||
	     !card_has_device_memory(mmu->model, key->skew, key->last + 1)))
		return mmu_explain(mmu, "the key does not lie in one allocation of device memory");
	if (!mkey_is_paged(key))
		return true;
	if (key->log_page_size < PRM_ADAPTER_PAGE_SHIFT)
		return mmu_explain(mmu, "a key's log_page_size is absolute, so %u is too small",
				   key->log_page_size);
	if (!prm_get(mkc, &key->context, length64) &&
	    (key->last > UINT64_MAX - key->skew ||
	     (key->skew + key->last) >> key->log_page_size >= entries))
		return mmu_explain(mmu, "%" PRIu64 " pages of 2^%u do not cover %" PRIu64 " bytes",
				   entries, key->log_page_size, key->last + 1);
	return true;
}

void mkey_forget(void *object)
{
	struct mkey *key = object;

	heap_free(key->list);
	heap_free(key);
}

static int make_list(struct model *model, struct mkey *key, uint64_t octwords)
{
	uint32_t most =
		key->mode == PRM_MKC_ACCESS_MODE_KLMS ? 1U << MMU_LOG_MAX_KLMS : MAX_OCTWORDS;

	if (octwords > most)
		return card_refuse(model, PRM_CMD_STAT_LIM_ERR,
				   "a list of %" PRIu64 " octwords is past the limit of %u",
				   octwords, most);
	key->octwords = align_up(octwords, MKEY_LIST_STEP);
	key->list = heap_array(key->octwords, MKEY_OCTWORD);
	if (!key->list)
		return card_refuse(model, PRM_CMD_STAT_NO_RES_ERR, "no memory for the key's list");
	return PRM_CMD_STAT_OK;
}

static int list_from_umem(struct model *model, struct mkey *key,
			  const struct prm_create_mkey_in *in)
{
	uint32_t id = prm_get(create_mkey_in, in, mkey_umem_id);
	uint64_t offset = prm_get64(create_mkey_in, in, mkey_umem_offset);
	const struct card_umem *umem = card_umem(model, id);
	uint64_t room, first, count;
	int status;

	if (!umem)
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no umem %#x", id);
	room = umem->pages << umem->log_page_size;
	room -= min_u64(room, umem->page_offset);
	if (key->mode != PRM_MKC_ACCESS_MODE_MTT || offset >= room || key->last >= room - offset)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "a key on umem %#x must be an MTT key that lies within it", id);

	/* A umem's pages may be larger than a key's can be. */
	offset += umem->page_offset;
	key->log_page_size = min_u64(umem->log_page_size, prm_max(mkc, log_page_size));
	key->skew = offset & ((UINT64_C(1) << key->log_page_size) - 1);
	first = offset >> key->log_page_size;
	count = ((key->skew + key->last) >> key->log_page_size) + 1;
	status = make_list(model, key, div_round_up(count, 2));
	if (status)
		return status;
	for (uint64_t i = 0; i < count; i++) {
		uint64_t at = (first + i) << key->log_page_size;

		store_be64(key->list + i * sizeof(be64),
			   umem->mtt[at >> umem->log_page_size] +
				   (at & ((UINT64_C(1) << umem->log_page_size) - 1)));
	}
	prm_set(mkc, &key->context, log_page_size, key->log_page_size);
	prm_set(mkc, &key->context, translations_octword_size, key->octwords);
	key->in_umem = true;
	key->umem = id;
	return PRM_CMD_STAT_OK;
}

static int list_from_command(struct model *model, struct mkey *key, const struct command *command)
{
	const struct prm_create_mkey_in *in = command->in;
	uint64_t octwords = prm_get(mkc, &key->context, translations_octword_size);
	uint64_t given = prm_get(create_mkey_in, in, translations_octword_actual_size);
	size_t size = given * MKEY_OCTWORD;
	int status;

	if (given > octwords)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "%" PRIu64 " octwords are given to a key with room for %" PRIu64,
				   given, octwords);
	if (size > command->inlen - sizeof(*in))
		return card_refuse(model, PRM_CMD_STAT_BAD_INP_LEN_ERR,
				   "the command is too short for %" PRIu64 " octwords", given);
	status = make_list(model, key, octwords);
	if (status)
		return status;

	memcpy(key->list, prm_bytes(create_mkey_in, in, klm_pas_mtt), size);
	key->accounted += size;
	if (key->mode == PRM_MKC_ACCESS_MODE_MTT && !prm_get(create_mkey_in, in, pg_access)) {
		for (size_t at = 0; at < size; at += sizeof(be64))
			store_be64(key->list + at, load_be64(key->list + at) | MTT_PRESENT);
	}
	return PRM_CMD_STAT_OK;
}

static int build_key(struct mmu *mmu, struct mkey *key, const struct command *command)
{
	const struct prm_create_mkey_in *in = command->in;
	struct model *model = mmu->model;
	int status = PRM_CMD_STAT_OK;
	uint32_t index;

	key->context = *prm_child(create_mkey_in, in, memory_key_mkey_entry);
	key->accounted = sizeof(key->context);
	mkey_decode(key);
	if ((key->mode > PRM_MKC_ACCESS_MODE_KSM && key->mode != PRM_MKC_ACCESS_MODE_MEMIC) ||
	    prm_get(mkc, &key->context, bsf_en))
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "this card has no steering memory, signature or crypto keys");

	if (prm_get(create_mkey_in, in, mkey_umem_valid))
		status = list_from_umem(model, key, in);
	else if (key->mode != PRM_MKC_ACCESS_MODE_PA && key->mode != PRM_MKC_ACCESS_MODE_MEMIC)
		status = list_from_command(model, key, command);
	if (status)
		return status;
	if (!mkey_is_sound(mmu, key))
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR, "%s", mmu->why);

	if (!card_hold(model, CARD_PD, key->pd))
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no PD %#x", key->pd);
	if (!registry_add(&mmu->keys, key, &index)) {
		card_release(model, CARD_PD, key->pd);
		return card_refuse(model, PRM_CMD_STAT_LIM_ERR, "all %u keys are in use",
				   mmu->keys.count);
	}
	key->key |= index << MKEY_TAG_BITS;
	return PRM_CMD_STAT_OK;
}

int mmu_create_key(struct mmu *mmu, struct command *command)
{
	struct prm_create_mkey_out *out = command->out;
	struct mkey *key = heap_alloc(sizeof(*key));
	int status;

	if (!key)
		return card_refuse(mmu->model, PRM_CMD_STAT_NO_RES_ERR, "no memory for a key");
	status = build_key(mmu, key, command);
	if (status) {
		mkey_forget(key);
		return status;
	}
	if (key->in_umem)
		card_hold(mmu->model, CARD_UMEM, key->umem);
	card_account(mmu->model, (int64_t)key->accounted);
	prm_set(create_mkey_out, out, mkey_index, key->key >> MKEY_TAG_BITS);
	return PRM_CMD_STAT_OK;
}

static int no_such_key(struct mmu *mmu, uint32_t index)
{
	return card_refuse(mmu->model, PRM_CMD_STAT_BAD_RES_ERR, "no key has index %#x", index);
}

int mmu_query_key(struct mmu *mmu, struct command *command)
{
	const struct prm_query_mkey_in *in = command->in;
	struct prm_query_mkey_out *out = command->out;
	uint32_t index = prm_get(query_mkey_in, in, mkey_index);
	const struct mkey *key = registry_get(&mmu->keys, index);
	size_t room = command->outlen - prm_offset(query_mkey_out, bsf0_klm0_pas_mtt0_1);

	if (!key)
		return no_such_key(mmu, index);
	*prm_child(query_mkey_out, out, memory_key_mkey_entry) = key->context;
	if (key->list)
		memcpy(prm_bytes(query_mkey_out, out, bsf0_klm0_pas_mtt0_1), key->list,
		       min_u64(room, (uint64_t)key->octwords * MKEY_OCTWORD));
	return PRM_CMD_STAT_OK;
}

int mmu_destroy_key(struct mmu *mmu, struct command *command)
{
	const struct prm_destroy_mkey_in *in = command->in;
	uint32_t index = prm_get(destroy_mkey_in, in, mkey_index);
	struct mkey *key = registry_get(&mmu->keys, index);

	if (!key)
		return no_such_key(mmu, index);
	registry_remove(&mmu->keys, index);
	if (key->in_umem)
		card_release(mmu->model, CARD_UMEM, key->umem);
	card_release(mmu->model, CARD_PD, key->pd);
	card_account(mmu->model, -(int64_t)key->accounted);
	mkey_forget(key);
	return PRM_CMD_STAT_OK;
}

int mmu_query_special_keys(struct mmu *mmu, struct command *command)
{
	struct prm_query_special_contexts_out *out = command->out;

	prm_set(query_special_contexts_out, out, resd_lkey, MKEY_RESERVED);
	prm_set(query_special_contexts_out, out, null_mkey, MKEY_NULL);
	prm_set(query_special_contexts_out, out, dump_fill_mkey, MKEY_DUMP_FILL);
	return PRM_CMD_STAT_OK;
}
