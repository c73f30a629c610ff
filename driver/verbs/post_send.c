/* SPDX-License-Identifier: MIT */
/* ibv_post_send(), and ibv_bind_mw() on top of it. */
#include "verbs/wqe.h"

static always_inline int put_payload(const struct send_queue *sq, void *at,
				     const struct ibv_send_wr *wr, bool may_inline)
{
	const struct ibv_sge *sge = wr->sg_list;

	if (may_inline && wr->send_flags & IBV_SEND_INLINE)
		return wqe_put_inline_list(at, sq->max_inline, sge, wr->num_sge);
	if (unlikely(wr->num_sge != 1 || !length_is_plain(sge->length)))
		return wqe_put_list(at, sq->max_sge, sge, wr->num_sge);
	wqe_put_data(at, sge->lkey, sge->addr, sge->length);
	return 1;
}

/* Makes a request of the WQE at the head, unless building it gave an error for @segments. */
static always_inline int finish(struct send_queue *sq, struct prm_wqe_ctrl *wqe,
				const struct ibv_send_wr *wr, enum ibv_wr_opcode opcode,
				uint32_t immediate, int segments)
{
	if (unlikely(segments < 0))
		return segments;
	wqe_open(sq, wqe, operations[opcode], wr->wr_id, wr->send_flags, immediate);
	wqe_close(sq, wqe, segments);
	return 0;
}

/* For the operations that carry data, which goes at @data. */
static always_inline int finish_transfer(struct send_queue *sq, struct prm_wqe_ctrl *wqe,
					 const struct ibv_send_wr *wr, enum ibv_wr_opcode opcode,
					 uint32_t immediate, void *data)
{
	int headers = (int)((struct prm_wqe_ctrl *)data - wqe);
	int segments = put_payload(sq, data, wr, opcode != IBV_WR_RDMA_READ);

	return unlikely(segments < 0) ? segments
				      : finish(sq, wqe, wr, opcode, immediate, headers + segments);
}

static always_inline int put_rdma(struct send_queue *sq, struct prm_wqe_ctrl *wqe,
				  const struct ibv_send_wr *wr, enum ibv_wr_opcode opcode,
				  uint32_t immediate)
{
	return finish_transfer(sq, wqe, wr, opcode, immediate,
			       wqe_put_remote(wqe + 1, wr->wr.rdma.remote_addr, wr->wr.rdma.rkey));
}

static always_inline int put_send(struct qp *qp, struct prm_wqe_ctrl *wqe,
				  const struct ibv_send_wr *wr, enum ibv_wr_opcode opcode,
				  uint32_t immediate)
{
	void *data = wqe + 1;

	if (qp->ibv.qp_type == IBV_QPT_UD) {
		if (unlikely(!wr->wr.ud.ah))
			return refuse(EINVAL, "a datagram needs an address handle");
		data = wqe_put_destination(data, wr->wr.ud.ah, wr->wr.ud.remote_qpn,
					   wr->wr.ud.remote_qkey);
	}
	return finish_transfer(&qp->sq, wqe, wr, opcode, immediate, data);
}

static int put_atomic(struct send_queue *sq, struct prm_wqe_ctrl *wqe, const struct ibv_send_wr *wr)
{
	void *at = wqe_put_remote(wqe + 1, wr->wr.atomic.remote_addr, wr->wr.atomic.rkey);

	if (unlikely(wr->num_sge != 1 || wr->sg_list->length < sizeof(uint64_t)))
		return refuse(EINVAL, "an atomic needs one segment of 8 bytes for its result");
	if (wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
		at = wqe_put_atomic(at, wr->wr.atomic.swap, wr->wr.atomic.compare_add);
	else
		at = wqe_put_atomic(at, wr->wr.atomic.compare_add, 0);
	wqe_put_data(at, wr->sg_list->lkey, wr->sg_list->addr, sizeof(uint64_t));
	return finish(sq, wqe, wr, wr->opcode, 0, SEGMENTS_PER_BLOCK);
}

/* Out of line, so that they cost the common requests no registers. */
static never_inline int put_uncommon(struct qp *qp, struct prm_wqe_ctrl *wqe,
				     const struct ibv_send_wr *wr)
{
	struct send_queue *sq = &qp->sq;
	int segments;

	switch (wr->opcode) {
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		return put_rdma(sq, wqe, wr, IBV_WR_RDMA_WRITE_WITH_IMM, be32toh(wr->imm_data));
	case IBV_WR_SEND_WITH_IMM:
		return put_send(qp, wqe, wr, IBV_WR_SEND_WITH_IMM, be32toh(wr->imm_data));
	case IBV_WR_SEND_WITH_INV:
		return put_send(qp, wqe, wr, IBV_WR_SEND_WITH_INV, wr->invalidate_rkey);
	case IBV_WR_LOCAL_INV:
		return finish(sq, wqe, wr, IBV_WR_LOCAL_INV, wr->invalidate_rkey,
			      wqe_put_invalidate(wqe, wr->invalidate_rkey));
	case IBV_WR_BIND_MW:
		segments = wqe_put_bind(qp, wqe, wr->bind_mw.mw, wr->bind_mw.rkey,
					&wr->bind_mw.bind_info);
		return segments < 0 ? segments
				    : finish(sq, wqe, wr, IBV_WR_BIND_MW, wr->bind_mw.mw->rkey,
					     segments);
	default:
		return put_atomic(sq, wqe, wr);
	}
}

static always_inline int put_request(struct qp *qp, struct prm_wqe_ctrl *wqe,
				     const struct ibv_send_wr *wr)
{
	struct send_queue *sq = &qp->sq;
	enum ibv_wr_opcode opcode = wr->opcode;

	if (unlikely(!sq_has_room(sq) || !sq_has_opcode(sq, opcode)))
		return sq_refuse(qp, opcode);
	if (opcode == IBV_WR_RDMA_WRITE)
		return put_rdma(sq, wqe, wr, IBV_WR_RDMA_WRITE, 0);
	if (opcode == IBV_WR_SEND)
		return put_send(qp, wqe, wr, IBV_WR_SEND, 0);
	if (opcode == IBV_WR_RDMA_READ)
		return put_rdma(sq, wqe, wr, IBV_WR_RDMA_READ, 0);
	return put_uncommon(qp, wqe, wr);
}

static always_inline int post_send(struct qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad,
				   bool assisted)
{
	const struct prm_wqe_ctrl *last = NULL;
	int error = 0;

	queue_lock(&qp->sq.lock);
	for (; wr; wr = wr->next) {
		struct prm_wqe_ctrl *wqe = sq_entry(&qp->sq, qp->sq.block);

		error = put_request(qp, wqe, wr);
		if (unlikely(error)) {
			*bad = wr;
			break;
		}
		last = wqe;
	}
	if (likely(last))
		sq_ring(qp, last, assisted);
	queue_unlock(&qp->sq.lock);
	return -error;
}

int post_send_plain(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	return post_send(to_qp(qp), wr, bad, false);
}

int post_send_assisted(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	return post_send(to_qp(qp), wr, bad, true);
}

int post_bind(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	struct ibv_send_wr *bad, wr = {
		.wr_id = bind->wr_id,
		.opcode = IBV_WR_BIND_MW,
		.send_flags = bind->send_flags,
		.bind_mw = { .mw = mw,
			     .rkey = ibv_inc_rkey(mw->rkey),
			     .bind_info = bind->bind_info },
	};
	int error = context_check(to_context(mw->context), qp->context, "queue pair");

	error = error ? -error : ibv_post_send(qp, &wr, &bad);
	if (!error)
		mw->rkey = wr.bind_mw.rkey;
	return error;
}
