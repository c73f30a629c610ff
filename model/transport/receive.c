/* SPDX-License-Identifier: MIT */
/* The receive WQE that a QP holds for the message in progress, and its completion. */
#include "model/transport/qp.h"

static cold_path bool fail_queue(struct model_qp *qp)
{
	qp->responder.rq_failed = true;
	model_qp_break(qp, PRM_EVENT_TYPE_WQ_CATAS_ERROR);
	return false;
}

bool receive_claim(struct model_qp *qp, struct receive *receive)
{
	struct responder *responder = &qp->responder;
	enum receive_result result;

	receive->client = qp->client;
	if (qp->srq)
		receive->client.pd = qp->srq->pd;
	if (responder->holding)
		return receive_ring_fetch(qp->rq, responder->held, receive) || fail_queue(qp);
	if (unlikely(!qp->rq))
		return false;

	result = receive_ring_take(qp->rq, receive, &responder->held);
	if (unlikely(result == RECEIVE_FAILED))
		return fail_queue(qp);
	responder->holding = result == RECEIVE_TAKEN;
	return responder->holding;
}

bool receive_fits_cqe(const struct model_qp *qp, uint32_t length)
{
	unsigned int mode = prm_get(qpc, &qp->context, cs_res);

	return length <= (mode == PRM_RES_SCAT_DATA64_CQE   ? cq_data_room(qp->receive_cq)
			  : mode == PRM_RES_SCAT_DATA32_CQE ? CQE_SMALL_DATA
							    : 0);
}

static void release(struct model_qp *qp, struct prm_cqe *cqe, const void *data, uint32_t length)
{
	qp->responder.holding = false;
	prm_set(cqe, cqe, wqe_counter, qp->responder.held);
	if (qp->engine->link->holding_receipts)
		receipts_hold(qp, cqe, data, length);
	else
		model_qp_complete(qp, qp->receive_cq, cqe, data, length);
}

void receive_complete(struct model_qp *qp, struct prm_cqe *cqe, const struct packet *packet,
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

static void release_with_error(struct model_qp *qp, uint8_t syndrome)
{
	struct prm_cqe cqe = { 0 };

	prm_set(cqe, &cqe, opcode, PRM_CQE_RESP_ERR);
	prm_set(cqe, &cqe, syndrome, syndrome);
	prm_set(cqe, &cqe, vendor_err_synd, vendor_syndrome(syndrome));
	release(qp, &cqe, NULL, 0);
}

void receive_fail(struct model_qp *qp, uint8_t syndrome)
{
	model_qp_trace_failure(qp, "receive", qp->responder.held, syndrome);
	responder_fail(qp);
	release_with_error(qp, syndrome);
}

void receive_abort(struct model_qp *qp)
{
	release_with_error(qp, PRM_CQE_SYNDROME_REMOTE_ABORTED_ERR);
}

/* Nothing is acknowledged, so the completion need not be held back. */
void receive_give_up(struct model_qp *qp)
{
	struct prm_cqe cqe = { 0 };

	qp->responder.holding = false;
	prm_set(cqe, &cqe, opcode, PRM_CQE_RESP_ERR);
	prm_set(cqe, &cqe, syndrome, PRM_CQE_SYNDROME_REMOTE_ABORTED_ERR);
	prm_set(cqe, &cqe, wqe_counter, qp->responder.held);
	model_qp_complete(qp, qp->receive_cq, &cqe, NULL, 0);
}

bool receive_flush(struct model_qp *qp)
{
	if (qp->responder.holding)
		release_with_error(qp, PRM_CQE_SYNDROME_WR_FLUSH_ERR);
	if (qp->rq != &qp->own_rq || qp->receive_cq->broken || qp->responder.rq_failed)
		return false;
	if (!receive_ring_read_record(qp->rq))
		return fail_queue(qp);
	while (receive_ring_available(qp->rq)) {
		qp->responder.held = qp->rq->taken++;
		release_with_error(qp, PRM_CQE_SYNDROME_WR_FLUSH_ERR);
	}
	return true;
}
