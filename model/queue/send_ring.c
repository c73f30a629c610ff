/* SPDX-License-Identifier: MIT */
/* A send queue's life, and how it learns from its doorbell record that work was posted. */
#include "model/queue/send_ring.h"

#include "model/check/hooks.h"

void send_ring_init(struct send_ring *ring, struct engine *engine, struct queue_owner *owner,
		    enum task_result (*run)(struct task *task))
{
	*ring = (struct send_ring){
		.engine = engine,
		.owner = owner,
		.task = { LIST_INITIALIZER(ring->task.link), &engine->sending, run },
		.on_page = LIST_INITIALIZER(ring->on_page),
	};
}

int send_ring_open(struct send_ring *ring, uint32_t uar, uint32_t cqn)
{
	int status = doorbell_page_join(ring->engine, uar, ENGINE_SEND_RING, &ring->on_page);

	if (status)
		return status;
	ring->uar = uar;
	ring->owner->send_ring = ring;
	return model_cq_hold(ring->engine, cqn, &ring->cq);
}

void send_ring_close(struct send_ring *ring)
{
	if (ring->engine->check)
		check_ring_ends(ring);
	list_remove(&ring->task.link);
	model_cq_release(ring->cq);
	doorbell_page_leave(ring->engine, ring->uar, &ring->on_page);
}

void send_ring_reset(struct send_ring *ring)
{
	if (ring->engine->check)
		check_ring_ends(ring);
	list_remove(&ring->task.link);
	ring->rung = 0;
	ring->posted = 0;
	ring->fetched = 0;
	ring->retired = 0;
	ring->old_count = 0;
	ring->enabled = false;
	ring->bad_record = false;
}

static always_inline bool read_record(struct send_ring *ring, uint16_t *posted)
{
	uint32_t word;

	if (unlikely(!mmu_buffer_observe(&ring->engine->mmu, &ring->owner->record,
					 prm_offset(qp_record, send_counter), &word))) {
		ring->owner->type->fail(ring->owner);
		return false;
	}
	*posted = prm_from(qp_record, word, send_counter);
	return true;
}

static always_inline bool take_work(struct send_ring *ring, uint16_t posted)
{
	uint16_t occupied = posted - ring->retired;

	if (unlikely(occupied > 1U << ring->log_size ||
		     occupied < (uint16_t)(ring->rung - ring->retired))) {
		card_violation(
			ring->engine->model,
			"the record of %s %#x moves from %u to %u, in a ring of %u blocks that "
			"is busy from %u on",
			ring->owner->type->name, ring->owner->number, ring->rung, posted,
			1U << ring->log_size, ring->retired);
		ring->owner->type->fail(ring->owner);
		return false;
	}
	ring->rung = posted;
	ring->old_count = 0;
	if (unlikely(ring->engine->check) && check_holds_work(ring))
		return true;
	ring->posted = posted;
	task_wake(&ring->task);
	return true;
}

void send_ring_note_old_record(struct send_ring *ring)
{
	uint32_t word;

	if (mmu_buffer_observe(&ring->engine->mmu, &ring->owner->record,
			       prm_offset(qp_record, send_counter), &word))
		ring->old_count = prm_from(qp_record, word, send_counter);
}

void send_ring_doorbell(struct send_ring *ring, const struct prm_wqe_ctrl *control)
{
	uint16_t end = prm_get(wqe_ctrl, control, index) + wqe_blocks(control), posted;

	if (unlikely(!ring->enabled || !read_record(ring, &posted)))
		return;
	if (unlikely((int16_t)(posted - end) < 0))
		card_violation(ring->engine->model,
			       "%s %#x is rung up to block %u while its record says %u; write the "
			       "record first",
			       ring->owner->type->name, ring->owner->number, end, posted);
	else
		take_work(ring, posted);
}

bool send_ring_scan(struct send_ring *ring)
{
	uint16_t posted;

	if (!ring->enabled || ring->bad_record)
		return false;
	if (read_record(ring, &posted)) {
		if (posted == (ring->old_count ?: ring->rung))
			return false;
		if (take_work(ring, posted))
			return true;
	}
	ring->bad_record = true;
	return true;
}
