/* SPDX-License-Identifier: MIT */
/* Which queues can have it follows Linux's create_user_qp() and create_dct(). */
#include "verbs/scatter.h"

#include "util/env.h"
#include "verbs/srq.h"
#include "verbs/wqe.h"

/* The part of a payload that is still to be copied. */
struct payload {
	const uint8_t *from;
	size_t left;
	uint32_t null_key;
};

/* libmlx5 has it unless its variable is 0. Here it must be asked for: see docs/architecture.md. */
void scatter_choose(struct qp *qp, const struct hca *hca, uint32_t flags)
{
	const struct transport *transport = qp->transport;
	const bool allowed = flags & MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE;

	if (!hca_cap(hca, sctr_data_cqe) || flags & MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE ||
	    !(allowed || env_flag("MLX5_SCATTER_TO_CQE")) || transport->xrc)
		return;
	qp->scatter_to_cqe = transport->receives && (transport->connected || transport->dc_target);

	/* Only a signaled request has a CQE. A program that allows it knows that. */
	qp->scatter_results =
		sq_has_opcode(&qp->sq, IBV_WR_RDMA_READ) && (allowed || qp->signal_all);
}

static bool has_wide_entries(const struct ibv_cq *cq)
{
	return to_cq(cq)->stride > sizeof(struct prm_cqe);
}

unsigned int scatter_send_mode(const struct qp *qp, const struct hca *hca)
{
	if (!qp->scatter_results)
		return 0;
	if (has_wide_entries(qp->ibv.send_cq))
		return PRM_REQ_SCAT_DATA64_CQE;
	return qp->transport->connected || hca_cap(hca, dc_req_scat_data_cqe)
		       ? PRM_REQ_SCAT_DATA32_CQE
		       : 0;
}

/* A DC target's completion needs its first half for the sender's address. */
unsigned int scatter_receive_mode(const struct qp *qp)
{
	if (!qp->scatter_to_cqe)
		return 0;
	if (has_wide_entries(qp->ibv.recv_cq))
		return PRM_RES_SCAT_DATA64_CQE;
	return qp->transport->dc_target ? 0 : PRM_RES_SCAT_DATA32_CQE;
}

/* Up to 32 bytes lie in the CQE's first half, and up to 64 ahead of it in an entry of 128. */
static struct payload payload_of(const struct qp *qp, const struct ibv_cq *cq,
				 const struct prm_cqe *cqe)
{
	struct payload payload = { prm_bytes(cqe, cqe, scattered_data), 0,
				   qp->object.context->adapter->null_key };
	const unsigned int format = prm_get(cqe, cqe, format);

	if (format == PRM_INLINE_DATA32_SEG) {
		payload.left = prm_length(cqe, scattered_data);
	} else if (format == PRM_INLINE_DATA64_SEG && has_wide_entries(cq)) {
		payload.from = (const uint8_t *)(cqe - 1);
		payload.left = sizeof(*cqe);
	}
	return payload;
}

static void copy_to(const struct prm_wqe_data *data, struct payload *payload)
{
	const uint32_t room = prm_get(wqe_data, data, byte_count);
	const size_t length = room ? min_u64(payload->left, room) : payload->left;

	if (!payload->null_key || prm_get(wqe_data, data, lkey) != payload->null_key)
		memcpy((void *)(uintptr_t)prm_get64(wqe_data, data, addr), payload->from, length);
	payload->from += length;
	payload->left -= length;
}

void scatter_receive(const struct qp *qp, const struct prm_cqe *cqe)
{
	struct payload payload = payload_of(qp, qp->ibv.recv_cq, cqe);
	const struct srq *srq = qp->srq;
	const uint32_t index = prm_get(cqe, cqe, wqe_counter);
	const struct prm_wqe_data *data =
		srq ? (const void *)(srq_entry(srq, index & (srq->entries - 1)) + 1)
		    : rq_entry(&qp->rq, qp->rq.tail);
	const struct prm_wqe_data *end = data + (srq ? srq->max_sge : qp->rq.max_sge);

	payload.left = min_u64(payload.left, prm_get(cqe, cqe, byte_cnt));
	for (; payload.left && data < end && prm_get(wqe_data, data, lkey) != PRM_INVALID_LKEY;
	     data++)
		copy_to(data, &payload);
}

/* The request's segments add up to its result. They may run over the end of the ring. */
void scatter_result(const struct qp *qp, const struct prm_cqe *cqe)
{
	struct payload payload = payload_of(qp, qp->ibv.send_cq, cqe);
	const uint32_t block = prm_get(cqe, cqe, wqe_counter);
	const struct prm_wqe_ctrl *wqe = sq_entry(&qp->sq, block);
	const struct prm_wqe_parts parts = prm_wqe_parts_of(qp->sq.address_size, wqe);

	if (!parts.atomic && prm_get(wqe_ctrl, wqe, opcode) != PRM_OPCODE_RDMA_READ)
		return;
	for (uint32_t i = parts.data / PRM_SEND_WQE_DS;
	     payload.left && i < prm_get(wqe_ctrl, wqe, ds); i++)
		copy_to(wqe_at(sq_entry(&qp->sq, block + i / SEGMENTS_PER_BLOCK),
			       i % SEGMENTS_PER_BLOCK * PRM_SEND_WQE_DS),
			&payload);
}
