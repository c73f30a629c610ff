/* SPDX-License-Identifier: MIT */
/* Changing memory keys in place, by work requests on a queue pair that does nothing else. */
#ifndef HCA_UMR_H
#define HCA_UMR_H

#include "hca/mkey.h"

/* Lists are written in whole blocks, so a key that is to be changed needs room for whole ones. */
#define UMR_BLOCK 64
#define UMR_OCTWORD 16

struct umr;

int umr_create(struct hca *hca, struct umr **umr);
void umr_destroy(struct umr *umr);

/* Whether the card lets a key of @entries translations be filled in this way. */
bool umr_can_fill(const struct hca *hca, uint64_t entries);

/* A stretch of a key's translations. */
struct umr_list {
	uint32_t key;
	size_t entry_size;
	uint64_t first, count;

	/*
	 * Asked for the stretch in pieces, widened to whole blocks. @entries starts out zeroed,
	 * and stays so if this is NULL.
	 */
	void (*fill)(const void *source, uint64_t first, uint64_t count, void *entries);
	const void *source;
};

/*
 * Any thread may call these. Each returns once the card has done the work and has stopped using
 * what was replaced. None allocates, unless the queue pair has to be restarted after an error.
 */
int umr_write(struct umr *umr, const struct umr_list *list);

/* Fills a key that is free, and then makes it live as @mkc describes. */
int umr_enable(struct umr *umr, const struct umr_list *list, const struct prm_mkc *mkc);

/* Makes a key free, and moves it to umr_pd(), so that its own domain can go. */
int umr_revoke(struct umr *umr, uint32_t key);
uint32_t umr_pd(const struct umr *umr);

/* Whether the card lets all these bits of enum ibv_access_flags change. */
bool umr_can_change_access(const struct hca *hca, unsigned int changed);

/* Rights are of enum ibv_access_flags. -EOPNOTSUPP if the card cannot make this change. */
int umr_set_access(struct umr *umr, uint32_t key, uint32_t pd, unsigned int old_access,
		   unsigned int access);

#endif
