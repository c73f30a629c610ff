/* SPDX-License-Identifier: MIT */
/* Which queues can have it follows Linux's create_user_qp() and create_dct(). */
#include "verbs/scatter.h"

#include "util/env.h"
#include "verbs/destination.h"
#include "verbs/srq.h"
#include "verbs/wqe.h"

#define VARIABLE "MLX5_SCATTER_TO_CQE"

/* The part of a payload that is still to be copied. */
struct payload {
	const uint8_t *from;
	size_t left;
};

/* As in libmlx5's create_qp(), either flag overrides the variable. */
void scatter_choose(struct qp *qp, const struct hca *hca, const struct mlx5dv_qp_init_attr *dv)
{
	const struct transport *transport = qp->transport;
	const bool allowed = dv->create_flags & MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE;

	if (!hca_cap(hca, sctr_data_cqe) || transport->xrc ||
	    dv->create_flags & MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE ||
	    (!allowed && env_text(VARIABLE) && !env_flag(VARIABLE)))
		return;
	qp->scatter_to_cqe = transport->receives && (transport->connected || transport->dc_target);

	/*
	 * A fenced request must find an earlier result in memory, so unlike libmlx5 this waits to
	 * be asked. Only a signaled request has a CQE. And a QP with mlx5dv's operations may give a
	 * key a new layout before the poll. A program that allows it knows all three.
	 */
	qp->scatter_results =
		sq_has_opcode(&qp->sq, IBV_WR_RDMA_READ) &&
		(allowed || (env_flag(VARIABLE) && qp->signal_all && !dv->send_ops_flags));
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
static struct payload payload_of(const struct ibv_cq *cq, const struct prm_cqe *cqe)
{
	struct payload payload = { prm_bytes(cqe, cqe, scattered_data), 0 };
	const unsigned int format = prm_get(cqe, cqe, format);

	if (format == PRM_INLINE_DATA32_SEG) {
		payload.left = prm_length(cqe, scattered_data);
	} else if (format == PRM_INLINE_DATA64_SEG && has_wide_entries(cq)) {
		payload.from = (const uint8_t *)(cqe - 1);
		payload.left = sizeof(*cqe);
	}
	return payload;
}

static int copy_to(const struct qp *qp, const struct prm_wqe_data *data, struct payload *payload)
{
	const uint32_t room = prm_get(wqe_data, data, byte_count) ?: MAX_SEGMENT_LENGTH;
	const struct key_range range = { prm_get(wqe_data, data, lkey),
					 prm_get64(wqe_data, data, addr),
					 min_u64(payload->left, room) };
	const uint8_t *from = payload->from;

	payload->from += range.length;
	payload->left -= range.length;
	return destination_write(qp->object.context, &range, from);
}

/* An entry is the driver's to change until it is released. */
static enum ibv_wc_status status_of(const struct prm_cqe *cqe, int error)
{
	if (likely(!error))
		return IBV_WC_SUCCESS;
	log_trace("a payload in a completion is lost: %s", log_reason());
	prm_set(cqe, cqe, vendor_err_synd, 0);
	return IBV_WC_LOC_PROT_ERR;
}

static void restore_sender(const struct qp *qp, const struct prm_cqe *cqe)
{
	prm_put(cqe, cqe, ml_path, 0);
	prm_put(cqe, cqe, slid, prm_bits(cqe, slid, qp->peer.lid));
	prm_put(cqe, cqe, rqpn, prm_bits(cqe, rqpn, qp->peer.qpn));
}

enum ibv_wc_status scatter_receive(const struct qp *qp, const struct prm_cqe *cqe)
{
	struct payload payload = payload_of(qp->ibv.recv_cq, cqe);
	const struct srq *srq = qp->srq;
	const uint32_t index = prm_get(cqe, cqe, wqe_counter);
	const struct prm_wqe_data *data =
		srq ? (const void *)(srq_entry(srq, index & (srq->entries - 1)) + 1)
		    : rq_entry(&qp->rq, qp->rq.tail);
	const struct prm_wqe_data *end = data + (srq ? srq->max_sge : qp->rq.max_sge);
	int error = 0;

	payload.left = min_u64(payload.left, prm_get(cqe, cqe, byte_cnt));
	while (!error && payload.left && data < end &&
	       prm_get(wqe_data, data, lkey) != PRM_INVALID_LKEY)
		error = copy_to(qp, data++, &payload);
	if (prm_get(cqe, cqe, format) == PRM_INLINE_DATA32_SEG)
		restore_sender(qp, cqe);
	return status_of(cqe, error);
}

/* The request's segments add up to its result. They may run over the end of the ring. */
enum ibv_wc_status scatter_result(const struct qp *qp, const struct prm_cqe *cqe)
{
	struct payload payload = payload_of(qp->ibv.send_cq, cqe);
	const uint32_t block = prm_get(cqe, cqe, wqe_counter);
	const struct prm_wqe_ctrl *wqe = sq_entry(&qp->sq, block);
	const struct prm_wqe_parts parts = prm_wqe_parts_of(qp->sq.address_size, wqe);
	int error = 0;

	if (!parts.atomic && prm_get(wqe_ctrl, wqe, opcode) != PRM_OPCODE_RDMA_READ)
		return IBV_WC_SUCCESS;
	for (uint32_t i = parts.data / PRM_SEND_WQE_DS;
	     !error && payload.left && i < prm_get(wqe_ctrl, wqe, ds); i++)
		error = copy_to(qp,
				wqe_at(sq_entry(&qp->sq, block + i / SEGMENTS_PER_BLOCK),
				       i % SEGMENTS_PER_BLOCK * PRM_SEND_WQE_DS),
				&payload);
	return status_of(cqe, error);
}
