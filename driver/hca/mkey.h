/* SPDX-License-Identifier: MIT */
/* Memory keys, and regions of pinned memory behind them. */
#ifndef HCA_MKEY_H
#define HCA_MKEY_H

#include "hca/hca.h"

/* A key is its index, then a byte that binding may change. */
#define MKEY_TAG_BITS 8

/* Sets the rights and ordering that @access (ibv_access_flags) asks for and the card has. */
void mkey_set_access(const struct hca *hca, struct prm_mkc *mkc, unsigned int access);

/*
 * Creates the key that @mkc describes; its tag and its QP number (none) are filled in here.
 * @entries, which may be NULL, holds its first @octwords of translations, in the card's byte order.
 * With @page_rights the card obeys the permission bits in each translation, and faults on the rest.
 */
int mkey_create(struct hca *hca, const struct prm_mkc *mkc, const void *entries, uint32_t octwords,
		bool page_rights, uint32_t *key);
int mkey_destroy(struct hca *hca, uint32_t key);

struct mkey_span {
	uint32_t pd;
	void *memory;
	uint64_t length;
	uint64_t start; /* the address by which work requests know @memory */
	unsigned int access; /* enum ibv_access_flags, already checked */
	struct spare_keys *spares; /* where a pinned region may take its key from; or NULL */
};

struct pinned_region {
	uint32_t key; /* open to UMR */
	uint32_t inner_key; /* the one that translates, if key is indirect; otherwise 0 */
	bool writable; /* whether the IOMMU lets the card write */

	unsigned int depth; /* how many of the two keys exist */
	struct spare_keys *spares; /* that the key goes back to; or NULL */
	struct dma_buffer mapping;
};

int pinned_create(struct hca *hca, const struct mkey_span *span, struct pinned_region *region);

/* On failure the region is still there. */
int pinned_destroy(struct hca *hca, struct pinned_region *region);

#endif
