/* SPDX-License-Identifier: MIT */
/* A send queue: a ring of 64-byte blocks, which WQEs take one or more of. */
#ifndef MODEL_QUEUE_SEND_RING_H
#define MODEL_QUEUE_SEND_RING_H

#include "model/queue/owner.h"

/* The counters run on through 16 bits, in blocks: retired <= fetched <= posted <= rung. */
struct send_ring {
	struct engine *engine;
	struct queue_owner *owner;
	struct model_cq *cq;
	uint32_t offset; /* within the owner's buffer */
	uint32_t uar;
	uint16_t rung; /* as last read from the record */
	uint16_t posted; /* the same, but for what the check holds back */
	uint16_t fetched;
	uint16_t retired; /* software may write over the blocks before this */
	uint16_t old_count; /* if not 0, what the record still says from before a reset */
	uint8_t log_size;
	bool enabled; /* out of reset, so that doorbells count */
	bool bad_record; /* found by a scan, and not to be reported again */
	struct task task; /* the owner's, woken when work is posted */
	struct list on_page;
};

/* Makes the ring safe to close. The caller then sets its size and offset. */
void send_ring_init(struct send_ring *ring, struct engine *engine, struct queue_owner *owner,
		    enum task_result (*run)(struct task *task));

/* Takes hold of the ring's UAR and CQ. Gives an enum prm_cmd_stat. */
int send_ring_open(struct send_ring *ring, uint32_t uar, uint32_t cqn);
void send_ring_close(struct send_ring *ring);

/* Back to an empty ring that ignores doorbells. */
void send_ring_reset(struct send_ring *ring);

/* For a ring that leaves reset. Scans then find no work until its record has changed. */
void send_ring_note_old_record(struct send_ring *ring);

/* Takes the doorbell of the WQE that starts with @control. */
void send_ring_doorbell(struct send_ring *ring, const struct prm_wqe_ctrl *control);

/* Looks for work in the record, as no doorbell may come. True if it found any. */
bool send_ring_scan(struct send_ring *ring);

static inline uint16_t wqe_blocks(const struct prm_wqe_ctrl *control)
{
	return max_u64(1, div_round_up((uint64_t)prm_get(wqe_ctrl, control, ds) * PRM_SEND_WQE_DS,
				       PRM_SEND_WQE_BB));
}

static inline uint32_t wqe_size(const struct prm_wqe_ctrl *control)
{
	return prm_get(wqe_ctrl, control, ds) * PRM_SEND_WQE_DS;
}

/* The next three are false, with a reason, if they fail. This one reads a single block. */
static always_inline bool send_ring_read(const struct send_ring *ring, uint16_t index, void *block)
{
	uint32_t slot = index & ((1U << ring->log_size) - 1);

	return mmu_buffer_read(&ring->engine->mmu, &ring->owner->ring,
			       ring->offset + slot * PRM_SEND_WQE_BB, block, PRM_SEND_WQE_BB);
}

/* Whether @control can be that of the WQE at @index. */
static always_inline bool send_ring_check(const struct send_ring *ring, uint16_t index,
					  const struct prm_wqe_ctrl *control)
{
	const struct queue_owner *owner = ring->owner;
	uint16_t posted = ring->posted - index;

	if (unlikely(prm_get(wqe_ctrl, control, index) != index ||
		     prm_get(wqe_ctrl, control, qpn) != owner->number))
		return violation(ring->engine, "WQE %u of %s %#x calls itself WQE %u of %s %#x",
				 index, owner->type->name, owner->number,
				 prm_get(wqe_ctrl, control, index), owner->type->name,
				 prm_get(wqe_ctrl, control, qpn));
	if (unlikely(!wqe_size(control) || wqe_blocks(control) > posted))
		return violation(ring->engine, "WQE %u of %s %#x has %u bytes, in %u posted blocks",
				 index, owner->type->name, owner->number, wqe_size(control),
				 posted);
	return true;
}

/* Reads what follows the first block of the WQE at @index, which has @size bytes in all. */
static inline bool send_ring_read_rest(const struct send_ring *ring, uint16_t index, uint8_t *wqe,
				       uint32_t size)
{
	for (uint32_t at = PRM_SEND_WQE_BB; at < size; at += PRM_SEND_WQE_BB) {
		if (unlikely(!send_ring_read(ring, ++index, &wqe[at])))
			return false;
	}
	return true;
}

/* Moves past the next WQE, but not past what is posted, whatever @control claims. */
static inline void send_ring_advance(struct send_ring *ring, const struct prm_wqe_ctrl *control)
{
	ring->fetched += min_u64(wqe_blocks(control), (uint16_t)(ring->posted - ring->fetched));
}

#endif
