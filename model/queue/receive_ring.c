/* SPDX-License-Identifier: MIT */
/* Takes receive WQEs from a ring or a linked list. */
#include "model/queue/receive_ring.h"

#include "prm/print.h"

bool receive_ring_read_record(struct receive_ring *ring)
{
	struct queue_owner *owner = ring->owner;
	uint32_t word;
	uint16_t posted;

	if (unlikely(!mmu_buffer_observe(&ring->engine->mmu, &owner->record,
					 prm_offset(qp_record, recv_counter), &word)))
		return false;
	posted = prm_from(qp_record, word, recv_counter);
	if (unlikely((uint16_t)(posted - ring->taken) > 1U << ring->log_size))
		return violation(
			ring->engine,
			"the receive record of %s %#x says %u, with %u taken from %u entries",
			owner->type->name, owner->number, posted, ring->taken,
			1U << ring->log_size);
	ring->posted = posted;
	return true;
}

/* Also gives the index that the WQE links to, if it has a header. */
static always_inline bool fetch(struct receive_ring *ring, uint16_t index, struct receive *receive,
				uint16_t *next)
{
	struct prm_wqe_data entries[ARRAY_SIZE(receive->segments)];
	const struct prm_wqe_srq_next *link = (const void *)entries;
	uint32_t size = 1U << ring->log_stride, slot = index & ((1U << ring->log_size) - 1);
	struct mmu_segment *segment = receive->segments;

	if (unlikely(!mmu_buffer_read(&ring->engine->mmu, &ring->owner->ring, (uint64_t)slot * size,
				      entries, size)))
		return false;
	*next = prm_get(wqe_srq_next, link, next_wqe_index);
	if (card_traces(ring->engine->model))
		prm_trace_recv("model", ring->owner->number, entries + ring->has_header,
			       size / sizeof(entries[0]) - ring->has_header);
	receive->capacity = 0;
	for (size_t i = ring->has_header; i < size / sizeof(entries[0]); i++, segment++) {
		*segment = wqe_segment(&entries[i]);
		if (segment->key == PRM_INVALID_LKEY)
			break;
		receive->capacity += segment->length;
	}
	return true;
}

bool receive_ring_fetch(struct receive_ring *ring, uint16_t index, struct receive *receive)
{
	uint16_t next;

	return fetch(ring, index, receive, &next);
}

static bool follow_link(struct receive_ring *ring, uint16_t next)
{
	const struct queue_owner *owner = ring->owner;

	if (unlikely(ring->head >> ring->log_size))
		return violation(ring->engine, "the list of %s %#x leads to entry %u of %u",
				 owner->type->name, owner->number, ring->head,
				 1U << ring->log_size);
	ring->head = next;
	return true;
}

enum receive_result receive_ring_take(struct receive_ring *ring, struct receive *receive,
				      uint16_t *index)
{
	uint16_t next;

	/* The record shares its cache line with software, so it is read only when it matters. */
	if (receive_ring_available(ring) <= ring->limit &&
	    unlikely(!receive_ring_read_record(ring)))
		return RECEIVE_FAILED;
	if (!receive_ring_available(ring))
		return RECEIVE_EMPTY;

	*index = ring->linked ? ring->head : ring->taken;
	if (unlikely(!fetch(ring, *index, receive, &next)))
		return RECEIVE_FAILED;
	ring->taken++;
	if (ring->linked && unlikely(!follow_link(ring, next)))
		return RECEIVE_FAILED;
	if (unlikely(receive_ring_available(ring) < ring->limit)) {
		ring->limit = 0;
		engine_post_event(ring->engine, PRM_EVENT_TYPE_SRQ_RQ_LIMIT, ring->owner->number);
	}
	return RECEIVE_TAKEN;
}
