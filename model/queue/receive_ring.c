/* SPDX-License-Identifier: MIT */
/* Takes receive WQEs from a ring or a linked list. */
#include "model/queue/receive_ring.h"

#include "prm/print.h"

#define FIRST_FLUSH_INTERVAL (50 * NS_PER_US)
#define LAST_FLUSH_INTERVAL (100 * NS_PER_MS)

#define LOG_FEWEST_STRIDES 3
#define STRIDE_SHIFT 2 /* aligns the IP header */

static int divide_into_strides(struct receive_ring *ring, const struct prm_wq *wq)
{
	const int sign = (int)prm_max(wq, log_wqe_num_of_strides) / 2 + 1;
	int log_count = ((int)prm_get(wq, wq, log_wqe_num_of_strides) ^ sign) - sign +
			PRM_MPWQE_LOG_NUM_STRIDES_BASE;

	if (log_count < LOG_FEWEST_STRIDES)
		return card_refuse(ring->engine->model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "a WQE has at least 2^%u strides", LOG_FEWEST_STRIDES);
	ring->strides = (struct strides){
		.count = 1U << log_count,
		.size = 1U << (prm_get(wq, wq, log_wqe_stride_size) + PRM_MPWQE_LOG_STRIDE_SZ_BASE),
		.shift = prm_get(wq, wq, two_byte_shift_en) ? STRIDE_SHIFT : 0,
	};
	return PRM_CMD_STAT_OK;
}

int receive_ring_open(struct receive_ring *ring, struct engine *engine, struct queue_owner *owner,
		      const struct command *command, const struct prm_wq *wq, bool cyclic_header)
{
	const unsigned int type = prm_get(wq, wq, wq_type);
	const bool header = type != PRM_WQ_TYPE_CYCLIC || cyclic_header;
	const size_t smallest = sizeof(struct prm_wqe_data) * (header ? 2 : 1);
	struct model *model = engine->model;
	int status = PRM_CMD_STAT_OK;

	*ring = (struct receive_ring){ engine,
				       owner,
				       .log_size = prm_get(wq, wq, log_wq_sz),
				       .log_stride = prm_get(wq, wq, log_wq_stride),
				       .linked = type == PRM_WQ_TYPE_LINKED_LIST ||
						 type == PRM_WQ_TYPE_LINKED_LIST_STRIDING_RQ,
				       .has_header = header };
	if (type > (engine->eth ? PRM_WQ_TYPE_CYCLIC_STRIDING_RQ : PRM_WQ_TYPE_CYCLIC) ||
	    prm_get(wq, wq, wq_signature))
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "this card has no signatures, nor receive queues of type %u",
				   type);
	if (ring->log_size > LOG_MAX_QUEUE_SIZE || 1U << ring->log_stride < smallest ||
	    1U << ring->log_stride > MAX_RECEIVE_WQE)
		return card_refuse(
			model, PRM_CMD_STAT_BAD_PARAM_ERR,
			"such a receive queue has at most 2^%u entries of %zu to %u bytes",
			LOG_MAX_QUEUE_SIZE, smallest, MAX_RECEIVE_WQE);
	if (type >= PRM_WQ_TYPE_LINKED_LIST_STRIDING_RQ)
		status = divide_into_strides(ring, wq);
	return status ? status : owner_open_buffers(model, owner, command, wq);
}

uint64_t receive_flush_interval(uint64_t last)
{
	return last ? min_u64(2 * last, LAST_FLUSH_INTERVAL) : FIRST_FLUSH_INTERVAL;
}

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
