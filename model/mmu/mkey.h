/* SPDX-License-Identifier: MIT */
/* A memory key, as the files of the memory unit share it. */
#ifndef MODEL_MMU_MKEY_H
#define MODEL_MMU_MKEY_H

#include "model/mmu/mmu.h"

/* A key is an index and a tag. The lowest indexes are the card's own. */
#define MKEY_TAG_BITS 8
#define MKEY_FIRST_INDEX 0x10
#define MKEY_RESERVED 0x200
#define MKEY_NULL 0x300
#define MKEY_DUMP_FILL 0x700

#define MKEY_ANY_QP 0xffffff

/* Lists are sized in octwords, and are read and written four at a time. */
#define MKEY_OCTWORD 16
#define MKEY_LIST_STEP 4

struct mkey {
	/* What each access needs, taken from @context by mkey_decode(). */
	uint32_t key, pd, qpn;
	uint8_t mode, rights, log_page_size;
	bool free;
	uint64_t start, last; /* the last byte's offset */
	uint64_t skew; /* where @start lies in the first page; for device memory, in the BAR */

	/* For reads and for writes: from the key's addresses, and from I/O addresses. */
	struct dma_cache recent[2], caches[2];

	uint8_t *list; /* MTTs or KLMs, in bus order */
	uint32_t octwords;

	/* The KLM that was used last and the bytes before it, so that a sweep does not search. */
	uint32_t cursor;
	uint64_t cursor_offset;

	bool in_umem;
	uint32_t umem;
	uint64_t accounted;
	struct prm_mkc context;
};

static always_inline struct mkey *mkey_find(struct mmu *mmu, uint32_t key)
{
	return registry_get(&mmu->keys, key >> MKEY_TAG_BITS);
}

static inline bool mkey_is_paged(const struct mkey *key)
{
	return key->mode == PRM_MKC_ACCESS_MODE_MTT || key->mode == PRM_MKC_ACCESS_MODE_KSM;
}

static inline void mkey_forget_translations(struct mkey *key)
{
	key->cursor = 0;
	key->cursor_offset = 0;
	key->recent[false].length = 0;
	key->recent[true].length = 0;
}

/* Call it after each change of the context or the list. */
void mkey_decode(struct mkey *key);

/* False, with a reason, if the decoded @key could not translate all that it spans. */
bool mkey_is_sound(struct mmu *mmu, const struct mkey *key);

void mkey_forget(void *object);

#endif
