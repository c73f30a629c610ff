/* SPDX-License-Identifier: MIT */
/* The builders and setters of ibv_wr_post(3). */
#include "verbs/batch.h"
#include "verbs/check.h"

void batch_refuse(struct qp *qp, unsigned int opcode)
{
	qp->batch.headers = 0;
	if (!qp->batch.failure)
		qp->batch.failure = sq_refuse(qp, opcode);
}

static always_inline void begin_batch(struct qp *qp)
{
	qp->batch.first_request = qp->sq.requests;
	__atomic_store_n(&qp->batch.thread, batch_thread(), __ATOMIC_RELAXED);
}

static cold_path void wait_and_begin_batch(struct qp *qp)
{
	queue_lock_wait(&qp->sq.lock);
	begin_batch(qp);
}

static void wr_start(struct ibv_qp_ex *ex)
{
	struct qp *qp = batch_qp(ex);

	if (queue_trylock(&qp->sq.lock))
		begin_batch(qp);
	else
		wait_and_begin_batch(qp);
}

static void wr_abort(struct ibv_qp_ex *ex)
{
	struct qp *qp = batch_qp(ex);
	struct send_queue *sq = &qp->sq;

	sq->requests = qp->batch.first_request;
	sq->after_umr = SEND_AFTER_UMR; /* it may have been, and a spare fence does no harm */
	sq->block = prm_get(qp_record, qp->record, send_counter);
	qp->batch.failure = 0;
	qp->batch.setters_due = 0;
	qp->batch.key = NULL;
	__atomic_store_n(&qp->batch.open, 0, __ATOMIC_RELAXED);
	queue_unlock(&sq->lock);
}

static cold_path int drop_batch(struct qp *qp)
{
	int error = qp->batch.failure;

	if (!error)
		error = refuse(EINVAL, "a request lacks its address, or a key some of its setters");
	wr_abort(&qp->ex);
	return -error;
}

static always_inline int wr_complete(struct qp *qp, bool assisted)
{
	if (unlikely(qp->batch.failure || qp->batch.setters_due))
		return drop_batch(qp);
	if (likely(qp->sq.requests != qp->batch.first_request))
		sq_ring(qp, qp->batch.wqe, assisted);

	/* The card owns the WQE now, so a stray setter must not change it. */
	__atomic_store_n(&qp->batch.open, 0, __ATOMIC_RELAXED);
	queue_unlock(&qp->sq.lock);
	return 0;
}

static int wr_complete_plain(struct ibv_qp_ex *ex)
{
	return wr_complete(batch_qp(ex), false);
}

static int wr_complete_assisted(struct ibv_qp_ex *ex)
{
	return wr_complete(batch_qp(ex), true);
}

static int wr_complete_too_early(struct ibv_qp_ex *ex)
{
	batch_reject(batch_qp(ex), EINVAL, "QP %#x is not yet ready to send", ex->qp_base.qp_num);
	return drop_batch(batch_qp(ex));
}

void batch_follow_state(struct qp *qp)
{
	if (!qp->ex.wr_start)
		return;
	if (qp->sq.limit != qp->sq.max_wr)
		qp->ex.wr_complete = wr_complete_too_early;
	else if (context_assisted(to_context(qp->ibv.context)))
		qp->ex.wr_complete = wr_complete_assisted;
	else
		qp->ex.wr_complete = wr_complete_plain;
}

/* Ends the builder of any request that leaves the card. A setter may then give it data. */
static always_inline void finish_headers(struct qp *qp, struct prm_wqe_ctrl *wqe,
					 struct prm_wqe_parts parts, uint32_t rkey,
					 uint64_t address)
{
	if (parts.remote)
		wqe_put_remote(wqe_at(wqe, parts.remote), address, rkey);
	qp->batch.headers = parts.data / PRM_SEND_WQE_DS;
	wqe_close(&qp->sq, wqe, parts.data / PRM_SEND_WQE_DS);
}

/* As batch_open(). Where the transport needs an address, a setter must follow to give it. */
static always_inline struct prm_wqe_ctrl *open_addressed(struct qp *qp, enum ibv_wr_opcode opcode,
							 uint32_t immediate)
{
	struct prm_wqe_ctrl *wqe = batch_open(qp, opcode, opcode, immediate);

	if (wqe && qp->sq.address_size && unlikely(qp->batch.setters_due++))
		batch_reject(qp, EINVAL, "a request lacks its address");
	return wqe;
}

static never_inline void build_any(struct qp *qp, uint32_t rkey, uint64_t address,
				   uint32_t immediate, enum ibv_wr_opcode opcode)
{
	struct prm_wqe_ctrl *wqe = open_addressed(qp, opcode, immediate);

	if (wqe)
		finish_headers(qp, wqe, wqe_parts(qp->sq.address_size, opcode), rkey, address);
}

/* A send, a write or a read. @rkey and @address mean nothing to a send. */
static always_inline void build(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint32_t rkey,
				uint64_t address, uint32_t immediate)
{
	struct qp *qp = batch_qp(ex);
	const struct prm_wqe_parts parts = wqe_parts(0, opcode);
	struct send_place place;

	if (unlikely(!sq_takes_short(&qp->sq, opcode))) {
		build_any(qp, rkey, address, immediate, opcode);
		return;
	}
	place = sq_advance(&qp->sq, operations[opcode]);
	if (parts.remote)
		wqe_put_remote(wqe_at(place.wqe, parts.remote), address, rkey);
	place.slot->wr_id = ex->wr_id;
	wqe_put_control(&qp->sq, place, &qp->sq.shorts[opcode].start, ex->wr_flags, immediate);
	qp->batch.wqe = place.wqe;
	qp->batch.headers = parts.data / PRM_SEND_WQE_DS;
}

static void wr_rdma_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
	build(ex, IBV_WR_RDMA_WRITE, rkey, address, 0);
}

static void wr_rdma_write_imm(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address,
			      __be32 immediate)
{
	build(ex, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, address, be32toh(immediate));
}

static void wr_rdma_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
	build(ex, IBV_WR_RDMA_READ, rkey, address, 0);
}

static void wr_send(struct ibv_qp_ex *ex)
{
	build(ex, IBV_WR_SEND, 0, 0, 0);
}

static void wr_send_imm(struct ibv_qp_ex *ex, __be32 immediate)
{
	build(ex, IBV_WR_SEND_WITH_IMM, 0, 0, be32toh(immediate));
}

static void wr_send_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
	build(ex, IBV_WR_SEND_WITH_INV, 0, 0, rkey);
}

static always_inline void build_atomic(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode,
				       uint32_t rkey, uint64_t address, uint64_t swap_or_add,
				       uint64_t compare)
{
	struct qp *qp = batch_qp(ex);
	const struct prm_wqe_parts parts = wqe_parts(qp->sq.address_size, opcode);
	struct prm_wqe_ctrl *wqe = open_addressed(qp, opcode, 0);

	if (!wqe)
		return;
	wqe_put_atomic(wqe_at(wqe, parts.atomic), swap_or_add, compare);
	finish_headers(qp, wqe, parts, rkey, address);
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address,
			      uint64_t compare, uint64_t swap)
{
	build_atomic(ex, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, address, swap, compare);
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, uint64_t add)
{
	build_atomic(ex, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, address, add, 0);
}

/* Sizes the latest request, unless building it gave an error for @segments. */
static void close_or_fail(struct qp *qp, uint32_t headers, int segments)
{
	if (likely(segments >= 0))
		wqe_close(&qp->sq, qp->batch.wqe, headers + segments);
	else if (!qp->batch.failure)
		qp->batch.failure = segments;
}

static void wr_bind_mw(struct ibv_qp_ex *ex, struct ibv_mw *mw, uint32_t rkey,
		       const struct ibv_mw_bind_info *info)
{
	struct qp *qp = batch_qp(ex);
	struct prm_wqe_ctrl *wqe =
		batch_open(qp, IBV_WR_BIND_MW, IBV_WR_BIND_MW, mw ? mw->rkey : 0);

	qp->batch.headers = 0;
	if (wqe)
		close_or_fail(qp, 0, wqe_put_bind(qp, wqe, mw, rkey, info));
}

static void wr_local_inv(struct ibv_qp_ex *ex, uint32_t key)
{
	struct qp *qp = batch_qp(ex);
	struct prm_wqe_ctrl *wqe = batch_open(qp, IBV_WR_LOCAL_INV, IBV_WR_LOCAL_INV, key);

	qp->batch.headers = 0;
	if (wqe)
		close_or_fail(qp, 0, wqe_put_invalidate(wqe, key));
}

static void refuse_operation(struct ibv_qp_ex *ex)
{
	batch_reject(batch_qp(ex), EOPNOTSUPP,
		     "atomic writes are not supported, and TSO needs a raw-packet QP");
}

static void wr_send_tso(struct ibv_qp_ex *ex, void *header, uint16_t header_size, uint16_t mss)
{
	refuse_operation(ex);
}

static void wr_atomic_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address,
			    const void *value)
{
	refuse_operation(ex);
}

/* Where the data of the latest request goes; NULL, and the batch fails, if it takes none. */
static void *data_place(struct qp *qp)
{
	if (likely(qp->batch.headers))
		return qp->batch.wqe + qp->batch.headers;
	batch_reject(qp, EINVAL, "a setter follows no request that takes it");
	return NULL;
}

static bool is_atomic(const struct qp *qp)
{
	return qp->batch.headers &&
	       prm_wqe_parts(0, prm_get(wqe_ctrl, qp->batch.wqe, opcode)).atomic;
}

/* An address lies in a WQE's first block, so it is never among what wqe_close() has moved. */
void *batch_take_address(struct qp *qp, enum addressing addressing)
{
	if (unlikely(qp->transport->addressing != addressing || !qp->batch.setters_due ||
		     !qp->batch.headers)) {
		batch_reject(qp, EINVAL,
			     "a request takes one address, of the kind that its QP has");
		return NULL;
	}
	qp->batch.setters_due--;
	return qp->batch.wqe + 1;
}

static void wr_set_ud_addr(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	struct prm_av *av = batch_take_address(batch_qp(ex), ADDRESS_DATAGRAM);

	if (unlikely(!ah))
		batch_reject(batch_qp(ex), EINVAL, "a datagram needs an address handle");
	else if (av)
		wqe_put_destination(av, ah, qpn, qkey);
}

static void wr_set_xrc_srqn(struct ibv_qp_ex *ex, uint32_t srqn)
{
	struct prm_wqe_xrc *xrc = batch_take_address(batch_qp(ex), ADDRESS_XRC);

	if (xrc)
		wqe_put_xrc_srq(xrc, srqn);
}

static never_inline void wr_set_sge_list(struct ibv_qp_ex *ex, size_t count,
					 const struct ibv_sge *list)
{
	struct qp *qp = batch_qp(ex);
	void *data = data_place(qp);

	if (data)
		close_or_fail(qp, qp->batch.headers,
			      wqe_put_list(data, is_atomic(qp) ? 1 : qp->sq.max_sge, list, count));
}

static cold_path void set_unusual_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t address,
				      uint32_t length)
{
	wr_set_sge_list(ex, 1,
			&(struct ibv_sge){ .addr = address, .length = length, .lkey = lkey });
}

static always_inline void set_sge(struct qp *qp, size_t headers, uint32_t lkey, uint64_t address,
				  uint32_t length)
{
	struct prm_wqe_ctrl *wqe = qp->batch.wqe;

	wqe_put_data((struct prm_wqe_data *)(wqe + headers), lkey, address, length);
	wqe_close(&qp->sq, wqe, headers + 1);
}

static never_inline void set_any_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t address,
				     uint32_t length)
{
	struct qp *qp = batch_qp(ex);

	if (likely(qp->batch.headers && length_is_plain(length)))
		set_sge(qp, qp->batch.headers, lkey, address, length);
	else
		set_unusual_sge(ex, lkey, address, length);
}

static void wr_set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t address, uint32_t length)
{
	struct qp *qp = batch_qp(ex);
	const size_t headers = qp->batch.headers;

	/* A request that stays within its first block cannot run over the end of the ring. */
	if (likely(headers && headers < SEGMENTS_PER_BLOCK && length_is_plain(length)))
		set_sge(qp, headers, lkey, address, length);
	else
		set_any_sge(ex, lkey, address, length);
}

static void wr_set_inline_data_list(struct ibv_qp_ex *ex, size_t count,
				    const struct ibv_data_buf *buffers)
{
	struct qp *qp = batch_qp(ex);
	void *data = data_place(qp);

	if (unlikely(is_atomic(qp)))
		batch_reject(qp, EINVAL, "an atomic cannot have inline data");
	else if (data)
		close_or_fail(qp, qp->batch.headers,
			      wqe_put_inline(data, qp->sq.max_inline, buffers, count));
}

static void wr_set_inline_data(struct ibv_qp_ex *ex, void *bytes, size_t length)
{
	wr_set_inline_data_list(ex, 1, &(struct ibv_data_buf){ .addr = bytes, .length = length });
}

static void wr_set_checked_inline_list(struct ibv_qp_ex *ex, size_t count,
				       const struct ibv_data_buf *buffers)
{
	for (size_t i = 0; i < count; i++)
		check_inline_data(batch_qp(ex), buffers[i].addr, buffers[i].length);
	wr_set_inline_data_list(ex, count, buffers);
}

static void wr_set_checked_inline(struct ibv_qp_ex *ex, void *bytes, size_t length)
{
	wr_set_checked_inline_list(ex, 1,
				   &(struct ibv_data_buf){ .addr = bytes, .length = length });
}

void qp_set_extended_ops(struct qp *qp)
{
	struct ibv_qp_ex *ex = &qp->ex;

	ex->wr_start = wr_start;
	ex->wr_complete = wr_complete_too_early;
	ex->wr_abort = wr_abort;
	ex->wr_send = wr_send;
	ex->wr_send_imm = wr_send_imm;
	ex->wr_send_inv = wr_send_inv;
	ex->wr_rdma_write = wr_rdma_write;
	ex->wr_rdma_write_imm = wr_rdma_write_imm;
	ex->wr_rdma_read = wr_rdma_read;
	ex->wr_atomic_cmp_swp = wr_atomic_cmp_swp;
	ex->wr_atomic_fetch_add = wr_atomic_fetch_add;
	ex->wr_bind_mw = wr_bind_mw;
	ex->wr_local_inv = wr_local_inv;
	ex->wr_set_ud_addr = wr_set_ud_addr;
	ex->wr_set_sge = wr_set_sge;
	ex->wr_set_sge_list = wr_set_sge_list;
	ex->wr_set_inline_data = wr_set_inline_data;
	ex->wr_set_inline_data_list = wr_set_inline_data_list;
	ex->wr_send_tso = wr_send_tso;
	ex->wr_set_xrc_srqn = wr_set_xrc_srqn;
	ex->wr_atomic_write = wr_atomic_write;
	if (to_context(qp->ibv.context)->checker) {
		ex->wr_set_inline_data = wr_set_checked_inline;
		ex->wr_set_inline_data_list = wr_set_checked_inline_list;
	}
}

/* The child has no ring, and the lock may have been held at the fork. Every request is refused. */
void qp_abandon(struct object *object)
{
	static struct prm_qp_record no_record;
	struct qp *qp = container_of(object, struct qp, object);

	qp->sq.lock.needed = false;
	qp->sq.max_wr = 0;
	sq_set_limit(&qp->sq, 0);
	qp->record = &no_record;
	qp->batch = (struct batch){ 0 };
}
