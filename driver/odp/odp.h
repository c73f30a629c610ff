/* SPDX-License-Identifier: MIT */
/* On-demand paging: regions whose pages are mapped when the card first touches them. */
#ifndef ODP_ODP_H
#define ODP_ODP_H

#include <infiniband/verbs.h>

#include "hca/mkey.h"
#include "util/tree.h"

struct bareverbs_odp_counters;
struct odp;
struct odp_region;

/* Cheap: threads, queues and descriptors wait for the first region. */
int odp_create(struct hca *hca, struct odp **odp);

/* Frees any regions whose keys are still live. */
void odp_destroy(struct odp *odp);

/* In the child of a fork. */
void odp_abandon(struct odp *odp);

/* What both the card and this process can do. */
void odp_query_caps(struct odp *odp, struct ibv_odp_caps *caps);
uint32_t odp_xrc_caps(struct odp *odp);
uint32_t odp_dc_caps(struct odp *odp);

/* A span from NULL with length SIZE_MAX is the implicit region. */
int odp_region_create(struct odp *odp, const struct mkey_span *span, struct odp_region **region,
		      uint32_t *key);

/* After a failure, only another try may follow. On a dead card it succeeds. */
int odp_region_destroy(struct odp_region *region);

int odp_advise(struct odp *odp, uint32_t pd, enum ibv_advise_mr_advice advice, uint32_t flags,
	       const struct ibv_sge *ranges, uint32_t count);

/* The rings of a QP or an SRQ, since a fault on a WQE names only its place in one. */
struct odp_queue {
	uint32_t number;
	bool shared; /* an SRQ */
	bool no_links; /* in its WQEs, although it is shared */
	bool borrowed; /* the rings are the program's memory, which it may have unmapped */
	uint32_t address_size; /* in each send WQE, as prm_wqe_parts() takes it */
	const void *send_ring, *recv_ring; /* NULL where there is none */
	uint32_t send_blocks, recv_entries; /* powers of two */
	unsigned int log_recv_stride;

	/* These start as 0, and are the pager's. */
	bool has_rnr_timer;
	uint8_t rnr_timer;
};

/* @queue stays the caller's. Once it is removed, no fault reads its rings. */
int odp_queue_add(struct odp *odp, struct odp_queue *queue);
void odp_queue_remove(struct odp *odp, struct odp_queue *queue);

/* A page that was mapped for a sender must stay until it has waited out the QP's min_rnr_timer. */
void odp_queue_set_rnr_timer(struct odp *odp, struct odp_queue *queue, unsigned int code);

int odp_invalidate(struct odp *odp, void *memory, size_t length);
void odp_read_counters(struct odp *odp, struct bareverbs_odp_counters *counters);

/* A call that is about to take pages away from the program. */
struct odp_change {
	struct range range;
	bool announced; /* by odp_change_begin(), rather than heard of from the kernel */
};

/*
 * Brackets such a call, whether or not any card is open. The cards forget the range before its
 * addresses can be reused; and again afterwards if it is @still_mapped, as after madvise().
 */
void odp_change_begin(struct odp_change *change, const void *memory, size_t length);
void odp_change_end(struct odp_change *change, bool still_mapped);

#endif
