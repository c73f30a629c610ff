/* SPDX-License-Identifier: MIT */
/* ibv_post_send(), and ibv_bind_mw() on top of it. */
#include "verbs/check.h"
#include "verbs/raw.h"
#include "verbs/tolerate.h"
#include "verbs/wqe.h"

static cold_path void note_inline_result(const struct send_queue *sq, const struct ibv_send_wr *wr)
{
	if (wr->num_sge > 0 && wr->num_sge <= (int)sq->max_sge)
		tolerate("a read or an atomic has IBV_SEND_INLINE");
}

static always_inline int put_payload(const struct send_queue *sq, void *at,
				     const struct ibv_send_wr *wr, bool may_inline)
{
	const struct ibv_sge *sge = wr->sg_list;

	if (may_inline && wr->send_flags & IBV_SEND_INLINE)
		return wqe_put_inline_list(sq, at, sge, wr->num_sge);
	if (unlikely(wr->send_flags & IBV_SEND_INLINE))
		note_inline_result(sq, wr);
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

/* A send, a write or a read. Any address is in place already. */
static always_inline int put_transfer(struct send_queue *sq, struct prm_wqe_ctrl *wqe,
				      const struct ibv_send_wr *wr, enum ibv_wr_opcode opcode,
				      uint32_t immediate, uint32_t address_size)
{
	const struct prm_wqe_parts parts = wqe_parts(address_size, opcode);
	int segments;

	if (parts.remote)
		wqe_put_remote(wqe_at(wqe, parts.remote), wr->wr.rdma.remote_addr,
			       wr->wr.rdma.rkey);
	segments = put_payload(sq, wqe_at(wqe, parts.data), wr, opcode != IBV_WR_RDMA_READ);
	if (unlikely(segments < 0))
		return segments;
	return finish(sq, wqe, wr, opcode, immediate,
		      (int)(parts.data / PRM_SEND_WQE_DS) + segments);
}

static int put_atomic(struct send_queue *sq, struct prm_wqe_ctrl *wqe, const struct ibv_send_wr *wr)
{
	const struct prm_wqe_parts parts = prm_wqe_parts(sq->address_size, PRM_OPCODE_ATOMIC_CS);

	struct prm_wqe_data *data = wqe_at(wqe, parts.data);
	const struct prm_wqe_data *end = wqe_at(wqe, min_u64(sq->wqe_size, MAX_WQE_CONTENT));

	if (unlikely(wr->num_sge > (int)sq->max_sge))
		return refuse(ENOMEM, "the request has %d segments, and the queue takes %u",
			      wr->num_sge, sq->max_sge);
	if (unlikely(wr->send_flags & IBV_SEND_INLINE))
		note_inline_result(sq, wr);
	wqe_put_remote(wqe_at(wqe, parts.remote), wr->wr.atomic.remote_addr, wr->wr.atomic.rkey);
	if (wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
		wqe_put_atomic(wqe_at(wqe, parts.atomic), wr->wr.atomic.swap,
			       wr->wr.atomic.compare_add);
	else
		wqe_put_atomic(wqe_at(wqe, parts.atomic), wr->wr.atomic.compare_add, 0);
	/* As in libmlx5, a segment counts as 8 bytes whatever its length, and the card wants one.
	 */
	for (int i = 0; i < wr->num_sge && data < end; i++)
		if (wr->sg_list[i].length)
			wqe_put_data(data++, wr->sg_list[i].lkey, wr->sg_list[i].addr,
				     sizeof(uint64_t));
	return finish(sq, wqe, wr, wr->opcode, 0, (int)(data - (struct prm_wqe_data *)wqe));
}

/* libmlx5 posts an opcode that only other transports have, and the card then fails the request. */
static cold_path int put_unknown(struct qp *qp, struct prm_wqe_ctrl *wqe,
				 const struct ibv_send_wr *wr)
{
	const unsigned int opcode = wr->opcode;

	if (opcode > IBV_WR_SEND_WITH_INV || qp->transport->opcodes >> opcode & 1 ||
	    operations[opcode].opcode == PRM_OPCODE_UMR)
		return sq_refuse(qp, opcode);
	return finish(&qp->sq, wqe, wr, opcode, 0, 1);
}

static always_inline int put_address(const struct qp *qp, void *at, const struct ibv_send_wr *wr)
{
	switch (qp->transport->addressing) {
	case ADDRESS_NONE:
		break;
	case ADDRESS_DATAGRAM:
		if (unlikely(!wr->wr.ud.ah))
			return refuse(EINVAL, "a datagram needs an address handle");
		wqe_put_destination(at, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
		break;
	case ADDRESS_XRC:
		wqe_put_xrc_srq(at, wr->qp_type.xrc.remote_srqn);
		break;
	case ADDRESS_DC:
		return refuse(EINVAL, "only mlx5dv_wr_set_dc_addr() can name a DC target");
	}
	return 0;
}

static int put_key_change(struct qp *qp, struct prm_wqe_ctrl *wqe, const struct ibv_send_wr *wr)
{
	int segments;

	if (wr->opcode == IBV_WR_LOCAL_INV)
		return finish(&qp->sq, wqe, wr, IBV_WR_LOCAL_INV, wr->invalidate_rkey,
			      wqe_put_invalidate(wqe, wr->invalidate_rkey));
	segments = wqe_put_bind(qp, wqe, wr->bind_mw.mw, wr->bind_mw.rkey, &wr->bind_mw.bind_info);
	return segments < 0
		       ? segments
		       : finish(&qp->sq, wqe, wr, IBV_WR_BIND_MW, wr->bind_mw.mw->rkey, segments);
}

/* Any request of any transport. Out of line, so that it costs the fast path no registers. */
static never_inline int put_any(struct qp *qp, struct prm_wqe_ctrl *wqe,
				const struct ibv_send_wr *wr)
{
	struct send_queue *sq = &qp->sq;
	const uint32_t address_size = sq->address_size;
	int error;

	if (unlikely(!sq_has_opcode(sq, wr->opcode)))
		return put_unknown(qp, wqe, wr);
	if (wr->opcode == IBV_WR_LOCAL_INV || wr->opcode == IBV_WR_BIND_MW)
		return put_key_change(qp, wqe, wr);
	error = put_address(qp, wqe + 1, wr);
	if (unlikely(error))
		return error;

	switch (wr->opcode) {
	case IBV_WR_SEND:
		return put_transfer(sq, wqe, wr, IBV_WR_SEND, 0, address_size);
	case IBV_WR_SEND_WITH_IMM:
		return put_transfer(sq, wqe, wr, IBV_WR_SEND_WITH_IMM, be32toh(wr->imm_data),
				    address_size);
	case IBV_WR_SEND_WITH_INV:
		return put_transfer(sq, wqe, wr, IBV_WR_SEND_WITH_INV, wr->invalidate_rkey,
				    address_size);
	case IBV_WR_RDMA_WRITE:
		return put_transfer(sq, wqe, wr, IBV_WR_RDMA_WRITE, 0, address_size);
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		return put_transfer(sq, wqe, wr, IBV_WR_RDMA_WRITE_WITH_IMM, be32toh(wr->imm_data),
				    address_size);
	case IBV_WR_RDMA_READ:
		return put_transfer(sq, wqe, wr, IBV_WR_RDMA_READ, 0, address_size);
	default:
		return put_atomic(sq, wqe, wr);
	}
}

static always_inline int put_other(struct qp *qp, struct prm_wqe_ctrl *wqe,
				   const struct ibv_send_wr *wr)
{
	return qp->raw ? raw_put_request(qp, wqe, wr) : put_any(qp, wqe, wr);
}

static always_inline int put_request(struct qp *qp, struct prm_wqe_ctrl *wqe,
				     const struct ibv_send_wr *wr)
{
	struct send_queue *sq = &qp->sq;
	enum ibv_wr_opcode opcode = wr->opcode;

	if (opcode == IBV_WR_RDMA_WRITE && likely(sq_has_short_opcode(sq, IBV_WR_RDMA_WRITE)))
		return put_transfer(sq, wqe, wr, IBV_WR_RDMA_WRITE, 0, 0);
	if (opcode == IBV_WR_SEND && sq_has_short_opcode(sq, IBV_WR_SEND))
		return put_transfer(sq, wqe, wr, IBV_WR_SEND, 0, 0);
	if (opcode == IBV_WR_RDMA_READ && sq_has_short_opcode(sq, IBV_WR_RDMA_READ))
		return put_transfer(sq, wqe, wr, IBV_WR_RDMA_READ, 0, 0);
	return put_other(qp, wqe, wr);
}

static always_inline void end_post(struct qp *qp, const struct prm_wqe_ctrl *last, bool assisted)
{
	if (likely(last))
		sq_ring(qp, last, assisted);
	queue_unlock(&qp->sq.lock);
}

typedef int request_builder(struct qp *qp, struct prm_wqe_ctrl *wqe, const struct ibv_send_wr *wr);

/* Goes on with a list from @wr. @last is the WQE before it, or NULL. */
static always_inline int post_list(struct qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad,
				   const struct prm_wqe_ctrl *last, bool assisted,
				   request_builder *build)
{
	struct send_queue *sq = &qp->sq;
	int error = 0;

	for (; wr; wr = wr->next) {
		struct prm_wqe_ctrl *wqe = sq_entry(sq, sq->block);

		error = likely(sq_outstanding(sq) < sq->limit) ? build(qp, wqe, wr)
							       : sq_refuse(qp, wr->opcode);
		if (unlikely(error)) {
			*bad = wr;
			break;
		}
		last = wqe;
	}
	end_post(qp, last, assisted);
	return -error;
}

static never_inline int post_any(struct qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad,
				 const struct prm_wqe_ctrl *last, bool assisted)
{
	return post_list(qp, wr, bad, last, assisted, put_request);
}

/* For a QP whose requests all carry an address, or are frames. */
static never_inline int post_addressed(struct qp *qp, struct ibv_send_wr *wr,
				       struct ibv_send_wr **bad, bool assisted)
{
	return post_list(qp, wr, bad, NULL, assisted, put_other);
}

/* Builds a request that fits in one block and cannot fail, and gives its WQE. */
static always_inline struct prm_wqe_ctrl *put_simple(struct send_queue *sq,
						     const struct ibv_send_wr *wr,
						     const struct ibv_sge *sge, uint32_t length,
						     enum ibv_wr_opcode opcode)
{
	const struct prm_wqe_parts parts = wqe_parts(0, opcode);
	const struct send_place place = sq_advance(sq, operations[opcode]);

	wqe_put_data(wqe_at(place.wqe, parts.data), sge->lkey, sge->addr, length);
	if (parts.remote)
		wqe_put_remote(wqe_at(place.wqe, parts.remote), wr->wr.rdma.remote_addr,
			       wr->wr.rdma.rkey);
	place.slot->wr_id = wr->wr_id;
	wqe_put_control(sq, place, &sq->shorts[opcode].start, wr->send_flags, 0);
	wqe_close(sq, place.wqe, parts.data / PRM_SEND_WQE_DS + 1);
	return place.wqe;
}

static always_inline bool is_short(const struct send_queue *sq, const struct ibv_send_wr *wr,
				   enum ibv_wr_opcode opcode)
{
	return wr->opcode == opcode && likely(sq_takes_short(sq, opcode));
}

/*
 * Most requests are a write, a send or a read of one buffer, on a connected QP. They need no call,
 * and so no registers are saved for them. The first of another kind takes the rest of the list.
 */
static always_inline int post_locked(struct qp *qp, struct ibv_send_wr *wr,
				     struct ibv_send_wr **bad, bool assisted)
{
	struct send_queue *sq = &qp->sq;
	const struct prm_wqe_ctrl *last = NULL;

	if (unlikely(!sq->short_opcodes))
		return post_addressed(qp, wr, bad, assisted);
	for (; wr; wr = wr->next) {
		const struct ibv_sge *sge = wr->sg_list;
		uint32_t length;

		if (unlikely(wr->send_flags & IBV_SEND_INLINE || wr->num_sge != 1))
			return post_any(qp, wr, bad, last, assisted);
		length = sge->length;
		if (unlikely(!length_is_plain(length)))
			return post_any(qp, wr, bad, last, assisted);
		if (is_short(sq, wr, IBV_WR_RDMA_WRITE))
			last = put_simple(sq, wr, sge, length, IBV_WR_RDMA_WRITE);
		else if (is_short(sq, wr, IBV_WR_SEND))
			last = put_simple(sq, wr, sge, length, IBV_WR_SEND);
		else if (is_short(sq, wr, IBV_WR_RDMA_READ))
			last = put_simple(sq, wr, sge, length, IBV_WR_RDMA_READ);
		else
			return post_any(qp, wr, bad, last, assisted);
	}
	end_post(qp, last, assisted);
	return 0;
}

static cold_path int wait_and_post(struct qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad,
				   bool assisted)
{
	queue_lock_wait(&qp->sq.lock);
	return post_any(qp, wr, bad, NULL, assisted);
}

static always_inline int post_send(struct qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad,
				   bool assisted)
{
	return queue_trylock(&qp->sq.lock) ? post_locked(qp, wr, bad, assisted)
					   : wait_and_post(qp, wr, bad, assisted);
}

int post_send_plain(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	return post_send(to_qp(qp), wr, bad, false);
}

int post_send_assisted(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	return post_send(to_qp(qp), wr, bad, true);
}

int post_send_checked(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	check_inline_requests(to_qp(qp), wr);
	return post_send_assisted(qp, wr, bad);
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
