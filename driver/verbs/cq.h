/* SPDX-License-Identifier: MIT */
/* Completion queues and their channels. */
#ifndef VERBS_CQ_H
#define VERBS_CQ_H

#include "verbs/lock.h"
#include "verbs/mlx5dv.h"
#include "verbs/pd.h"

struct qp;

struct channel {
	struct ibv_comp_channel ibv;
	struct object object;
	struct event_queue queue;
};

/* A place in the send queue, just after some request. Small enough for one atomic access. */
union send_mark {
	struct {
		uint32_t requests; /* posted so far */
		uint16_t block; /* the counter of basic blocks, as the card keeps it */
		uint8_t wc_opcode; /* of that request */
	};
	uint64_t word;
};

struct cq {
	union {
		struct ibv_cq ibv;
		struct ibv_cq_ex ex;
	};

	/* The lock guards these, and the tails of the work queues that complete here. */
	struct queue_lock lock;
	uint8_t *first; /* the CQE in the ring's first entry: the last 64 bytes of it */
	uint32_t entries, index_mask; /* a power of two, and one less */
	uint32_t stride; /* 64 or 128 */
	uint32_t consumed;
	struct prm_cq_record *record;
	be32 recent_qpn; /* NO_QUEUE, or that of the latest completion */
	struct qp *recent_qp;
	const struct table *qps;
	atomic_bool serves_xrc; /* an XRC SRQ completes here, or once did */
	const struct table *_Atomic receivers; /* the adapter's, once frames have completed here */

	/* Of the extended interface: the completion that is being read. */
	const struct prm_cqe *current;
	union send_mark current_mark; /* only its opcode counts, which may be a receive's too */
	uint64_t wall_ticks, wall_ns; /* the card's clock and CLOCK_REALTIME, at one moment */

	/* Once the card is dead, the driver makes up flush completions, one at a time in @flush. */
	atomic_bool card_dead;
	struct prm_cqe flush;
	struct list queues; /* of struct cq_user, under the adapter's lock */

	uint32_t number;
	atomic_uint arm_sequence; /* completion events so far */
	atomic_bool armed;
	bool padded;
	bool direct; /* the program reads the ring itself, so @consumed means nothing */
	struct object object;
	struct pd *parent;
	struct queue_memory ring_memory, record_memory;
	struct event completion_event, error_event;
};

/* One of a QP's two queues, on the list of the CQ where it completes. */
struct cq_user {
	struct list link;
	struct qp *qp;
};

static inline struct channel *to_channel(const struct ibv_comp_channel *ibv)
{
	return container_of(ibv, struct channel, ibv);
}

static inline struct cq *to_cq(const struct ibv_cq *ibv)
{
	return container_of(ibv, struct cq, ibv);
}

static always_inline struct prm_cqe *cq_entry(const struct cq *cq, uint32_t index)
{
	const uint32_t offset = (index & cq->index_mask) * cq->stride;

	return (struct prm_cqe *)(cq->first + offset);
}

/* The same in any ring of @entries that is, or will be, the CQ's. */
static inline struct prm_cqe *cq_entry_in(const struct cq *cq, const struct queue_memory *ring,
					  uint32_t entries, uint32_t index)
{
	const size_t end = (size_t)((index & (entries - 1)) + 1) * cq->stride;

	return (struct prm_cqe *)((uint8_t *)ring->dma.memory + end) - 1;
}

/* The value of cqc.cqe_sz. */
static inline unsigned int cq_entry_format(const struct cq *cq)
{
	if (cq->stride == sizeof(struct prm_cqe))
		return PRM_CQE_STRIDE_64;
	return cq->padded ? PRM_CQE_STRIDE_128_PAD : PRM_CQE_STRIDE_128;
}

/* The last dword of an entry. The card writes it last, and flips its owner bit on each lap. */
static always_inline uint32_t cqe_observe(const struct prm_cqe *cqe)
{
	return dma_observe(prm_bytes(cqe, cqe, owner));
}

/* Its last byte, with an owner bit that is set until the card has written the entry with @index. */
static always_inline uint8_t cqe_state(const struct cq *cq, uint32_t index, uint32_t last_dword)
{
	return (uint8_t)last_dword ^ (uint8_t)prm_bits(cqe, owner, (index & cq->entries) != 0);
}

static always_inline bool cq_written(const struct cq *cq, uint32_t index, uint32_t last_dword)
{
	return !prm_from(cqe, cqe_state(cq, index, last_dword), owner);
}

static always_inline void cq_remember(struct cq *cq, uint32_t qpn, struct qp *qp)
{
	cq->recent_qpn.raw = htobe32(qpn);
	cq->recent_qp = qp;
}

/* Hands the entries that were consumed back to the card, after the last read of them. */
static always_inline void cq_release_entries(struct cq *cq)
{
	dma_publish(prm_bytes(cq_record, cq->record, consumer_index),
		    prm_bits(cq_record, consumer_index, cq->consumed));
}

/* How far the card has been told that entries are consumed. It needs no lock. */
static inline uint32_t cq_released(const struct cq *cq)
{
	return prm_from(cq_record, dma_observe(prm_bytes(cq_record, cq->record, consumer_index)),
			consumer_index);
}

int channel_create(struct context *context, struct channel **channel);
int channel_get_event(struct channel *channel, struct cq **cq);

uint32_t cq_max_entries(const struct hca *hca);
int cq_create(struct context *context, const struct ibv_cq_init_attr_ex *attr, struct cq **cq);

/* The same with mlx5dv's attributes, which may be NULL. Only this heeds MLX5_CQE_SIZE. */
int cq_create_dv(struct context *context, const struct ibv_cq_init_attr_ex *attr,
		 const struct mlx5dv_cq_init_attr *dv, struct cq **cq);
int cq_moderate(struct cq *cq, const struct ibv_modify_cq_attr *attr);
int cq_resize(struct cq *cq, int entries);

/* From the adapter's listener: a completion event came; the card died. */
void cq_notify(struct cq *cq);
void cq_card_died(struct cq *cq);

/* Allocates a ring of @entries whose first completion will have index @first. */
int cq_ring_alloc(struct cq *cq, uint32_t entries, uint32_t first, struct queue_memory *memory);

void cq_attach(struct cq *cq, struct cq_user *user);
void cq_detach(struct cq *cq, struct cq_user *user);

/* Drops the completions of a QP that the card has reset. */
void cq_purge(struct cq *cq, struct qp *qp);

/* With the lock held: drops those of an XRC SRQ that the card has destroyed. */
void cq_purge_xrc_srq(struct cq *cq, uint32_t number);

/* With the lock held, once the card is dead: the next flush, or NULL if no work is outstanding. */
const struct prm_cqe *cq_next_flush(struct cq *cq);

/* Whether cq_next_flush() would give one. This needs the adapter's lock, and not the CQ's. */
bool cq_has_flushes(struct cq *cq);

/* The data path. These return what the verbs of the same names do. */
int poll_cq_plain(struct ibv_cq *cq, int count, struct ibv_wc *wc);
int poll_cq_assisted(struct ibv_cq *cq, int count, struct ibv_wc *wc);
int cq_arm(struct ibv_cq *cq, int solicited_only);
void cq_set_extended_ops(struct cq *cq, bool assisted);
void cq_set_wall_clock(struct cq *cq, struct hca *hca);

#endif
