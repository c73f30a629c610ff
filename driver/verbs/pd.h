/* SPDX-License-Identifier: MIT */
/* Protection domains, thread domains, and parent domains, which join them to an allocator. */
#ifndef VERBS_PD_H
#define VERBS_PD_H

#include "verbs/context.h"

struct td {
	struct ibv_td ibv;
	struct object object;
	struct hca_uar uar; /* its own, so that threads do not share a doorbell */
	void *uar_page; /* once a program has asked for it */
};

struct pd {
	struct ibv_pd ibv;
	struct object object;
	uint32_t number;

	/* Only in a parent domain. */
	struct pd *base;
	struct td *td;
	struct ibv_parent_domain_init_attr allocator;
};

/* A ring or a doorbell record, which a parent domain's allocator may have supplied. */
struct queue_memory {
	struct dma_buffer dma;
	struct pd *lender;
	void *borrowed;
	uint64_t resource_type;
};

static inline struct pd *to_pd(const struct ibv_pd *ibv)
{
	return container_of(ibv, struct pd, ibv);
}

int pd_create(struct context *context, struct pd **pd);
int pd_create_parent(struct context *context, const struct ibv_parent_domain_init_attr *attr,
		     struct pd **pd);
int td_create(struct context *context, const struct ibv_td_init_attr *attr, struct td **td);

/* Zeroed. @pd may be NULL. @resource_type is one of MLX5DV_RES_TYPE_*. */
int queue_memory_alloc(struct context *context, struct pd *pd, size_t size, uint64_t resource_type,
		       struct queue_memory *memory);

/* Leaves zeroed @memory alone. */
void queue_memory_free(struct context *context, struct queue_memory *memory);

#endif
