/* SPDX-License-Identifier: MIT */
/* Receive WQEs: taking them from a QP's ring or an SRQ's list, and completing them. */
#include "model/transport/qp.h"

static uint16_t available(const struct receive_queue *queue)
{
	return queue->posted - queue->taken;
}

static bool read_record(struct qp *qp)
{
	struct receive_queue *queue = qp->rq;
	uint32_t word;
	uint16_t posted;

	if (unlikely(!buffer_observe(&qp->engine->mmu, queue->record,
				     prm_offset(qp_record, recv_counter), &word)))
		return false;
	posted = prm_from(qp_record, word, recv_counter);
	if (unlikely((uint16_t)(posted - queue->taken) > 1U << queue->log_size))
		return violation(
			qp->engine,
			"the receive record of QP %#x says %u, with %u taken from %u entries",
			qp->number, posted, queue->taken, 1U << queue->log_size);
	queue->posted = posted;
	return true;
}

/* Also gives the index that an SRQ's entry links to. */
static bool fetch(struct qp *qp, uint16_t index, struct receive *receive, uint16_t *next)
{
	const struct receive_queue *queue = qp->rq;
	struct prm_wqe_data entries[ARRAY_SIZE(receive->segments)];
	const struct prm_wqe_srq_next *link = (const void *)entries;
	uint32_t size = 1U << queue->log_stride, slot = index & ((1U << queue->log_size) - 1);
	struct mmu_segment *segment = receive->segments;

	if (unlikely(!buffer_read(&qp->engine->mmu, queue->ring, (uint64_t)slot * size, entries,
				  size)))
		return false;
	*next = prm_get(wqe_srq_next, link, next_wqe_index);
	receive->client = qp->client;
	if (qp->srq)
		receive->client.pd = qp->srq->pd;
	receive->capacity = 0;
	for (size_t i = qp->srq ? 1 : 0; i < size / sizeof(entries[0]); i++, segment++) {
		*segment = wqe_segment(&entries[i]);
		if (segment->key == PRM_INVALID_LKEY)
			break;
		receive->capacity += segment->length;
	}
	return true;
}

static bool take_shared(struct qp *qp, uint16_t next)
{
	struct srq *srq = qp->srq;

	if (unlikely(srq->next >> srq->queue.log_size))
		return violation(qp->engine, "the list of SRQ %#x leads to entry %u of %u",
				 srq->number, srq->next, 1U << srq->queue.log_size);
	srq->next = next;
	if (available(&srq->queue) < srq->limit) {
		srq->limit = 0;
		engine_post_event(qp->engine, PRM_EVENT_TYPE_SRQ_RQ_LIMIT, srq->number);
	}
	return true;
}

static cold_path bool lose_queue(struct qp *qp)
{
	qp->responder.deaf = true;
	qp_break(qp, PRM_EVENT_TYPE_WQ_CATAS_ERROR);
	return false;
}

bool receive_claim(struct qp *qp, struct receive *receive)
{
	struct responder *responder = &qp->responder;
	struct receive_queue *queue = qp->rq;
	uint16_t next;

	if (responder->holding)
		return fetch(qp, responder->held, receive, &next) || lose_queue(qp);
	if (unlikely(!queue))
		return false;

	/* The record shares its cache line with software, so it is read only when it matters. */
	if (available(queue) <= (qp->srq ? qp->srq->limit : 0) && unlikely(!read_record(qp)))
		return lose_queue(qp);
	if (!available(queue))
		return false;

	responder->held = qp->srq ? qp->srq->next : queue->taken;
	if (unlikely(!fetch(qp, responder->held, receive, &next)))
		return lose_queue(qp);
	queue->taken++;
	if (qp->srq && unlikely(!take_shared(qp, next)))
		return lose_queue(qp);
	responder->holding = true;
	return true;
}

bool receive_fits_cqe(const struct qp *qp, uint32_t length)
{
	unsigned int mode = prm_get(qpc, &qp->context, cs_res);

	return length <= (mode == PRM_RES_SCAT_DATA64_CQE   ? cq_data_room(qp->receive_cq)
			  : mode == PRM_RES_SCAT_DATA32_CQE ? CQE_SMALL_DATA
							    : 0);
}

static void release(struct qp *qp, struct prm_cqe *cqe, const void *data, uint32_t length)
{
	qp->responder.holding = false;
	prm_set(cqe, cqe, wqe_counter, qp->responder.held);
	qp_complete(qp, qp->receive_cq, cqe, data, length);
}

void receive_complete(struct qp *qp, struct prm_cqe *cqe, const struct packet *packet,
		      uint32_t length, bool in_cqe)
{
	unsigned int traits = packet_traits[packet->opcode];
	unsigned int opcode = traits & IS_WRITE	       ? PRM_CQE_RESP_WR_IMM
			      : traits & HAS_IMMEDIATE ? PRM_CQE_RESP_SEND_IMM
			      : traits & HAS_IETH      ? PRM_CQE_RESP_SEND_INV
						       : PRM_CQE_RESP_SEND;

	prm_set(cqe, cqe, opcode, opcode);
	prm_set(cqe, cqe, solicited, packet->solicited);
	prm_set(cqe, cqe, byte_cnt, length);
	prm_set(cqe, cqe, imm_inval_pkey,
		opcode == PRM_CQE_RESP_SEND ? packet->pkey : packet->immediate);
	release(qp, cqe, packet->payload, in_cqe ? length : 0);
}

static void release_with_error(struct qp *qp, uint8_t syndrome, uint8_t vendor_syndrome)
{
	struct prm_cqe cqe = { 0 };

	prm_set(cqe, &cqe, opcode, PRM_CQE_RESP_ERR);
	prm_set(cqe, &cqe, syndrome, syndrome);
	prm_set(cqe, &cqe, vendor_err_synd, vendor_syndrome);
	release(qp, &cqe, NULL, 0);
}

void receive_fail(struct qp *qp, uint8_t syndrome)
{
	qp_trace_failure(qp, "receive", qp->responder.held, syndrome);
	qp_fail(qp);
	release_with_error(qp, syndrome, 0);
}

void receive_abort(struct qp *qp)
{
	release_with_error(qp, PRM_CQE_SYNDROME_REMOTE_ABORTED_ERR,
			   PRM_CQE_VENDOR_SYNDROME_ODP_PFAULT);
}

bool receive_flush(struct qp *qp)
{
	if (qp->responder.holding)
		release_with_error(qp, PRM_CQE_SYNDROME_WR_FLUSH_ERR, 0);
	if (qp->rq != &qp->own_rq || qp->receive_cq->broken || qp->responder.deaf)
		return false;
	if (!read_record(qp))
		return lose_queue(qp);
	while (available(qp->rq)) {
		qp->responder.held = qp->rq->taken++;
		release_with_error(qp, PRM_CQE_SYNDROME_WR_FLUSH_ERR, 0);
	}
	return true;
}
