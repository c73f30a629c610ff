/* SPDX-License-Identifier: MIT */
/*
 * The owner of work queues: a QP, a shared receive queue, or an Ethernet send or receive queue.
 * It is all that the rings know of it. Each has one buffer for its WQEs and one doorbell record.
 */
#ifndef MODEL_QUEUE_OWNER_H
#define MODEL_QUEUE_OWNER_H

#include "model/queue/cq.h"

struct queue_owner;
struct send_ring;

struct owner_type {
	const char *name; /* for messages */

	/* Its ring or its CQ cannot be used, for the reason last given: enter the error state. */
	void (*fail)(struct queue_owner *owner);

	/* Frees it after a reset, without DMA and without releasing what it held. */
	void (*forget)(struct queue_owner *owner);
};

struct queue_owner {
	const struct owner_type *type;
	uint32_t number;
	uint32_t user_index; /* software's name for it, which each CQE carries */
	struct send_ring *send_ring; /* NULL if it has none */
	struct mmu_buffer ring, record;
};

/* NULL unless @number is that of an owner of @type. */
static always_inline struct queue_owner *owner_find(struct engine *engine, uint32_t number,
						    const struct owner_type *type)
{
	struct queue_owner *owner = registry_get(&engine->owners, number);

	return owner && owner->type == type ? owner : NULL;
}

/* Posts a finished @cqe. A failed CQ fails the owner. */
static always_inline void owner_post(struct queue_owner *owner, struct model_cq *cq,
				     struct prm_cqe *cqe, const void *data, uint32_t length)
{
	if (unlikely(!model_cq_post(cq, cqe, data, length))) {
		mmu_explain(&cq->engine->mmu, "its CQ %#x has failed", cq->number);
		owner->type->fail(owner);
	}
}

/* The same, for one that lacks only the user index. */
static always_inline void owner_complete(struct queue_owner *owner, struct model_cq *cq,
					 struct prm_cqe *cqe, const void *data, uint32_t length)
{
	prm_set(cqe, cqe, srqn_uidx, owner->user_index);
	owner_post(owner, cq, cqe, data, length);
}

/* A data segment of any WQE. Its byte count of zero stands for 2 GiB. */
static inline struct mmu_segment wqe_segment(const struct prm_wqe_data *data)
{
	uint32_t length = prm_get(wqe_data, data, byte_count) & INT32_MAX;

	return (struct mmu_segment){ .address = prm_get64(wqe_data, data, addr),
				     .length = length ? length : 2 * GIB,
				     .key = prm_get(wqe_data, data, lkey) };
}

/* Reads a send WQE's data segment, which may be inline. Gives the bytes that it takes there. */
static always_inline uint32_t wqe_take_segment(const void *bytes, struct mmu_segment *segment)
{
	const struct prm_wqe_inline *header = bytes;

	if (!prm_get(wqe_inline, header, is_inline)) {
		*segment = wqe_segment(bytes);
		return sizeof(struct prm_wqe_data);
	}
	*segment = (struct mmu_segment){ .length = prm_get(wqe_inline, header, byte_count),
					 .bytes = prm_bytes(wqe_inline, header, data) };
	return align_up(sizeof(*header) + segment->length, PRM_SEND_WQE_DS);
}

/* Opens the ring and the record that @wq, a part of @command, places. An enum prm_cmd_stat. */
int owner_open_buffers(struct model *model, struct queue_owner *owner,
		       const struct command *command, const struct prm_wq *wq);
void owner_close_buffers(struct model *model, struct queue_owner *owner);

/* For registry_clear(). */
void owner_forget(void *object);

#endif
