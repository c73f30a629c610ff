/* SPDX-License-Identifier: MIT */
/* Shared receive queues: linked lists, whose entries the card finishes in any order. */
#ifndef VERBS_SRQ_H
#define VERBS_SRQ_H

#include "verbs/cq.h"
#include "verbs/xrc.h"

#define SRQ_EVENTS 2

struct srq {
	struct ibv_srq ibv;

	/* The lock guards the list of free entries, which always keeps one: its tail. */
	struct queue_lock lock;
	uint8_t *ring;
	uint32_t entries; /* a power of two */
	unsigned int log_stride;
	uint32_t max_sge;
	uint32_t head, tail;
	uint32_t posted;
	uint64_t *wr_ids;
	struct prm_qp_record *record;

	uint32_t number;
	struct xrcd *xrcd; /* NULL unless it is an XRC SRQ, as is the next */
	struct cq *cq;
	struct object object;
	struct queue_memory ring_memory, record_memory;
	struct odp_queue rings;
	struct event events[SRQ_EVENTS];
};

static inline struct srq *to_srq(const struct ibv_srq *ibv)
{
	return container_of(ibv, struct srq, ibv);
}

/* Each entry is this link, then its data segments. */
static always_inline struct prm_wqe_srq_next *srq_entry(const struct srq *srq, uint32_t index)
{
	return (struct prm_wqe_srq_next *)(srq->ring + ((size_t)index << srq->log_stride));
}

uint32_t srq_max_entries(const struct hca *hca);
uint32_t srq_max_sge(const struct hca *hca);

int srq_create(struct pd *pd, struct ibv_srq_init_attr *attr, struct srq **srq);
int srq_create_xrc(struct context *context, struct ibv_srq_init_attr_ex *attr, struct srq **srq);
int srq_modify(struct srq *srq, const struct ibv_srq_attr *attr, unsigned int mask);
int srq_query(struct srq *srq, struct ibv_srq_attr *attr);

/* Has the card make a queue of 1 << @log_entries from these buffers. */
int srq_create_in_card(struct hca *hca, uint32_t pd, const struct dma_buffer *ring, uint64_t record,
		       unsigned int log_entries, unsigned int log_stride, uint32_t *number);

struct xrc_srq_owners {
	uint32_t pd, xrcd, cq;
};

int srq_create_xrc_in_card(struct hca *hca, const struct xrc_srq_owners *owners,
			   const struct dma_buffer *ring, uint64_t record, unsigned int log_entries,
			   unsigned int log_stride, uint32_t *number);

/* The XRC SRQ whose receive @cqe completes, or NULL. Its QP may be gone, so that cannot tell. */
struct srq *srq_of_xrc_completion(const struct cq *cq, const struct prm_cqe *cqe);

/* Frees an entry that the card has finished with, and returns its wr_id. */
uint64_t srq_complete(struct srq *srq, uint32_t index);

/* Posts the same request again, after a page fault has used up its entry. */
void srq_repost(struct srq *srq, uint32_t index);

int post_srq_recv_plain(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int post_srq_recv_assisted(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

#endif
