/* SPDX-License-Identifier: MIT */
/* Device memory: a little memory on the card, which the host reaches through the BAR. */
#ifndef VERBS_DM_H
#define VERBS_DM_H

#include "util/tree.h"
#include "verbs/context.h"

struct dm {
	struct ibv_dm ibv;
	struct object object;
	struct range window; /* the whole pages of the BAR that are kept for it */
	uint64_t address; /* in the BAR, somewhere in the window */
	size_t length; /* as the program asked for it */
	void *exposed; /* the window, once a program has asked to reach it itself */
	bool owns_context; /* that was opened for it, and is closed with it */
};

static inline struct dm *to_dm(const struct ibv_dm *ibv)
{
	return container_of(ibv, struct dm, ibv);
}

/* 0 if the card has none. */
uint64_t dm_max_size(const struct hca *hca);

/* The caller fills in the two functions of dm->ibv. */
int dm_create(struct context *context, const struct ibv_alloc_dm_attr *attr, struct dm **dm);
int dm_write(struct dm *dm, uint64_t offset, const void *from, size_t length);
int dm_read(struct dm *dm, uint64_t offset, void *to, size_t length);

/* Gives the address at which the program can load and store. */
int dm_expose(struct dm *dm, void **memory);

/* A key for @span, whose @start is an offset in @dm. Work requests count from 0. */
int dm_create_key(struct dm *dm, const struct mkey_span *span, uint32_t *key);

#endif
