/* SPDX-License-Identifier: MIT */
/* Polling for completions, through ibv_poll_cq() and through the extended interface. */
#include "prm/print.h"
#include "verbs/check.h"
#include "verbs/completion.h"
#include "verbs/raw.h"
#include "verbs/scatter.h"
#include "verbs/srq.h"

/* What retire() gives for a completion that the program is not to see. */
#define HIDDEN 1

static const uint8_t statuses[] = {
	[PRM_CQE_SYNDROME_LOCAL_LENGTH_ERR] = IBV_WC_LOC_LEN_ERR,
	[PRM_CQE_SYNDROME_LOCAL_QP_OP_ERR] = IBV_WC_LOC_QP_OP_ERR,
	[PRM_CQE_SYNDROME_LOCAL_PROT_ERR] = IBV_WC_LOC_PROT_ERR,
	[PRM_CQE_SYNDROME_WR_FLUSH_ERR] = IBV_WC_WR_FLUSH_ERR,
	[PRM_CQE_SYNDROME_MW_BIND_ERR] = IBV_WC_MW_BIND_ERR,
	[PRM_CQE_SYNDROME_BAD_RESP_ERR] = IBV_WC_BAD_RESP_ERR,
	[PRM_CQE_SYNDROME_LOCAL_ACCESS_ERR] = IBV_WC_LOC_ACCESS_ERR,
	[PRM_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR] = IBV_WC_REM_INV_REQ_ERR,
	[PRM_CQE_SYNDROME_REMOTE_ACCESS_ERR] = IBV_WC_REM_ACCESS_ERR,
	[PRM_CQE_SYNDROME_REMOTE_OP_ERR] = IBV_WC_REM_OP_ERR,
	[PRM_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR] = IBV_WC_RETRY_EXC_ERR,
	[PRM_CQE_SYNDROME_RNR_RETRY_EXC_ERR] = IBV_WC_RNR_RETRY_EXC_ERR,
	[PRM_CQE_SYNDROME_REMOTE_ABORTED_ERR] = IBV_WC_REM_ABORT_ERR,
};

/* Where retire() stores its results: in an ibv_wc, or in the ibv_cq_ex. */
struct outcome {
	uint64_t *wr_id;
	enum ibv_wc_status *status;
	enum ibv_wc_opcode *opcode;
};

/* The card may have written more just before it died, and that comes first. */
static cold_path const struct prm_cqe *take_after_death(struct cq *cq)
{
	const struct prm_cqe *cqe = cq_entry(cq, cq->consumed);

	if (!cq_written(cq, cq->consumed, cqe_observe(cqe)))
		return cq_next_flush(cq);
	cq->consumed++;
	return cqe;
}

/* The entry that comes next, whether or not the card has written it. */
struct head {
	const struct prm_cqe *cqe;
	uint32_t last_dword;
	uint8_t state; /* as cqe_state() gives it */
};

static always_inline struct head head_of(const struct cq *cq)
{
	const uint32_t index = cq->consumed;
	const struct prm_cqe *cqe = cq_entry(cq, index);
	const uint32_t last_dword = cqe_observe(cqe);

	cqe = not_null(cqe);
	return (struct head){ cqe, last_dword, cqe_state(cq, index, last_dword) };
}

static always_inline bool is_written(struct head head)
{
	return !prm_from(cqe, head.state, owner);
}

/* Written, for a successful send, and with no payload: all in one test. */
static always_inline bool is_plain_send(uint8_t state)
{
	return !(state & (prm_bits(cqe, owner, 1) | prm_bits(cqe, opcode, UINT32_MAX) |
			  prm_bits(cqe, format, UINT32_MAX)));
}

static always_inline void consume(struct cq *cq, const struct prm_cqe *cqe, bool assisted)
{
	cq->consumed++;
	if (assisted && log_tracing())
		prm_trace_cqe(cq->ibv.context->device->name, cqe);
	if (assisted && unlikely(cq->object.context->checker))
		check_completion(cq, cqe);
}

static always_inline bool card_is_dead(const struct cq *cq)
{
	return unlikely(atomic_load_explicit(&cq->card_dead, memory_order_acquire));
}

static always_inline const struct prm_cqe *take(struct cq *cq, bool assisted)
{
	const struct head head = head_of(cq);

	if (!is_written(head))
		return card_is_dead(cq) ? take_after_death(cq) : NULL;
	consume(cq, head.cqe, assisted);
	return head.cqe;
}

static always_inline struct qp *find_qp(struct cq *cq, const struct prm_cqe *cqe)
{
	const uint32_t qpn = ((const be32 *)prm_bytes(cqe, cqe, qpn))->raw &
			     htobe32(prm_bits(cqe, qpn, UINT32_MAX));
	struct qp *qp;

	if (likely(qpn == cq->recent_qpn.raw))
		return not_null(cq->recent_qp);
	qp = table_get(cq->qps, be32toh(qpn));
	if (likely(qp))
		cq_remember(cq, be32toh(qpn), qp);
	return qp;
}

/* The QP of the send that @head completes, if that is a plain one. */
static always_inline struct qp *plain_sender(struct cq *cq, struct head head)
{
	return likely(is_plain_send(head.state)) ? find_qp(cq, head.cqe) : NULL;
}

/* A completion also frees the room of the unsignaled requests before it. */
static always_inline union send_mark retire_send(struct send_queue *sq, uint32_t block,
						 uint64_t *wr_id)
{
	const struct send_slot *slot = &sq->slots[block & sq->block_mask];
	const union send_mark end = { .word = slot->end.word };

	*wr_id = slot->wr_id;
	__atomic_store_n(&sq->tail.word, end.word, __ATOMIC_RELEASE);
	return end;
}

static cold_path int refuse_completion(const struct cq *cq, const struct prm_cqe *cqe)
{
	return refuse(EIO,
		      "CQ %#x has a completion, of opcode %u for QP %#x, that matches no request",
		      cq->number, prm_get(cqe, cqe, opcode), prm_get(cqe, cqe, qpn));
}

/* @srq is where the receive came from, and @qp matters only if that is NULL. */
static always_inline int retire_receive(const struct cq *cq, struct qp *qp, struct srq *srq,
					const struct prm_cqe *cqe, struct outcome outcome)
{
	struct recv_queue *rq;

	*outcome.opcode = prm_get(cqe, cqe, opcode) == PRM_CQE_RESP_WR_IMM
				  ? IBV_WC_RECV_RDMA_WITH_IMM
				  : IBV_WC_RECV;
	if (unlikely(!srq && !qp->rq.entries))
		return refuse_completion(cq, cqe);
	if (prm_get(cqe, cqe, format) && qp && qp->scatter_to_cqe && !*outcome.status)
		*outcome.status = scatter_receive(qp, cqe);
	if (srq) {
		*outcome.wr_id = srq_complete(srq, prm_get(cqe, cqe, wqe_counter));
		return 0;
	}
	rq = &qp->rq;
	*outcome.wr_id = rq->wr_ids[rq->tail & (rq->entries - 1)];
	__atomic_store_n(&rq->tail, rq->tail + 1, __ATOMIC_RELEASE);
	return 0;
}

static cold_path int retire_failure(struct cq *cq, struct qp *qp, struct srq *srq,
				    const struct prm_cqe *cqe, struct outcome outcome)
{
	uint32_t syndrome = prm_get(cqe, cqe, syndrome), kind = prm_get(cqe, cqe, opcode);

	if (kind == PRM_CQE_REQ_ERR ? !qp : kind != PRM_CQE_RESP_ERR || !(qp || srq))
		return refuse_completion(cq, cqe);
	*outcome.status = syndrome < ARRAY_SIZE(statuses) && statuses[syndrome]
				  ? statuses[syndrome]
				  : IBV_WC_GENERAL_ERR;
	if (kind == PRM_CQE_REQ_ERR) {
		*outcome.opcode =
			retire_send(&qp->sq, prm_get(cqe, cqe, wqe_counter), outcome.wr_id)
				.wc_opcode;
		return 0;
	}
	if (srq && syndrome == PRM_CQE_SYNDROME_REMOTE_ABORTED_ERR &&
	    prm_get(cqe, cqe, vendor_err_synd) == PRM_CQE_VENDOR_SYNDROME_ODP_PFAULT) {
		srq_repost(srq, prm_get(cqe, cqe, wqe_counter));
		cq_release_entries(cq);
		return HIDDEN;
	}
	return retire_receive(cq, qp, srq, cqe, outcome);
}

/* A failure, a send that is not plain, or a receive on a CQ that XRC uses. */
static never_inline int retire_other(struct cq *cq, struct qp *qp, const struct prm_cqe *cqe,
				     uint64_t *wr_id, enum ibv_wc_status *status,
				     enum ibv_wc_opcode *opcode)
{
	const struct outcome outcome = { wr_id, status, opcode };
	struct srq *srq = srq_of_xrc_completion(cq, cqe);

	/* The QP that an XRC completion names is not attached to this CQ, and goes unannounced. */
	if (srq)
		cq_remember(cq, NO_QUEUE, NULL);
	else if (qp)
		srq = qp->srq;
	if (qp && prm_get(cqe, cqe, opcode) == PRM_CQE_REQ) {
		if (qp->scatter_results && prm_get(cqe, cqe, format))
			*status = scatter_result(qp, cqe);
		*opcode = retire_send(&qp->sq, prm_get(cqe, cqe, wqe_counter), wr_id).wc_opcode;
		return 0;
	}
	if (is_receive(cqe) && (qp || srq))
		return retire_receive(cq, qp, srq, cqe, outcome);
	return retire_failure(cq, qp, srq, cqe, outcome);
}

/* Takes the request that @cqe completes off its queue. Returns 0, HIDDEN or a negative errno. */
static always_inline int retire(struct cq *cq, const struct prm_cqe *cqe, struct outcome outcome)
{
	struct qp *qp = prm_get(cqe, cqe, opcode) == PRM_CQE_REQ ? NULL : raw_receiver(cq, cqe);

	if (likely(!qp))
		qp = find_qp(cq, cqe);
	*outcome.status = IBV_WC_SUCCESS;
	if (likely(qp && is_receive(cqe) &&
		   !atomic_load_explicit(&cq->serves_xrc, memory_order_relaxed)))
		return retire_receive(cq, qp, qp->srq, cqe, outcome);
	return retire_other(cq, qp, cqe, outcome.wr_id, outcome.status, outcome.opcode);
}

static always_inline void fill_common(const struct prm_cqe *cqe, uint32_t qpn,
				      enum ibv_wc_opcode opcode, struct ibv_wc *wc)
{
	wc->qp_num = qpn;
	wc->byte_len = byte_len_of(cqe, opcode);
	wc->vendor_err = 0;
	wc->wc_flags = 0;
}

/* Out of line, so that a run of successful sends needs few registers. Returns as retire(). */
static never_inline int complete_any(struct cq *cq, const struct prm_cqe *cqe, struct ibv_wc *wc)
{
	int result = retire(cq, cqe, (struct outcome){ &wc->wr_id, &wc->status, &wc->opcode });

	fill_common(cqe, prm_get(cqe, cqe, qpn), wc->opcode, wc);
	if (unlikely(!is_receive(cqe))) {
		wc->vendor_err = wc->status ? prm_get(cqe, cqe, vendor_err_synd) : 0;
		return result;
	}
	wc->wc_flags = receive_flags_of(cqe);
	wc->imm_data = immediate_of(cqe);
	wc->src_qp = prm_get(cqe, cqe, rqpn);
	wc->slid = prm_get(cqe, cqe, slid);
	wc->sl = prm_get(cqe, cqe, sl);
	wc->dlid_path_bits = prm_get(cqe, cqe, ml_path);
	wc->pkey_index = 0;
	return result;
}

static cold_path int complete_lost_frame(struct cq *cq, const struct qp *qp,
					 const struct prm_cqe *cqe, struct ibv_wc *wc)
{
	const int result = complete_any(cq, cqe, wc);

	wc->qp_num = qp->ibv.qp_num;
	return result;
}

static always_inline void complete_send(struct qp *qp, const struct prm_cqe *cqe,
					uint32_t last_dword, struct ibv_wc *wc)
{
	const enum ibv_wc_opcode opcode =
		retire_send(&qp->sq, prm_from(cqe, last_dword, wqe_counter), &wc->wr_id).wc_opcode;

	wc->status = IBV_WC_SUCCESS;
	wc->opcode = opcode;
	fill_common(cqe, qp->ibv.qp_num, opcode, wc);
}

static never_inline int complete(struct cq *cq, const struct prm_cqe *cqe, struct ibv_wc *wc)
{
	const uint32_t last_dword = load_be32(prm_bytes(cqe, cqe, owner));
	struct recv_queue *rq;
	struct qp *qp;

	if (is_plain_send(last_dword & ~prm_bits(cqe, owner, 1)) && (qp = find_qp(cq, cqe))) {
		complete_send(qp, cqe, last_dword, wc);
		return 0;
	}
	qp = raw_receiver(cq, cqe);
	if (!qp)
		return complete_any(cq, cqe, wc);
	if (unlikely(prm_get(cqe, cqe, opcode) != PRM_CQE_RESP_SEND))
		return complete_lost_frame(cq, qp, cqe, wc);
	rq = &qp->rq;
	*wc = (struct ibv_wc){ .wr_id = rq->wr_ids[rq->tail & (rq->entries - 1)],
			       .opcode = IBV_WC_RECV,
			       .byte_len = prm_get(cqe, cqe, byte_cnt),
			       .qp_num = qp->ibv.qp_num,
			       .wc_flags = frame_flags(cqe) };
	__atomic_store_n(&rq->tail, rq->tail + 1, __ATOMIC_RELEASE);
	return 0;
}

/* An idle poll leaves the record alone, so that its cache line stays where the card reads it. */
static always_inline void end_poll(struct cq *cq, bool found)
{
	if (found) {
		__builtin_prefetch(cq_entry(cq, cq->consumed));
		cq_release_entries(cq);
	}
	queue_unlock(&cq->lock);
}

/* Goes on with a poll that has found @polled already, from @cqe, which may be of any kind. */
static always_inline int poll_any(struct cq *cq, int count, struct ibv_wc *wc, int polled,
				  const struct prm_cqe *cqe, bool assisted)
{
	while (cqe) {
		const int result = complete(cq, cqe, wc);

		if (likely(!result)) {
			wc++;
			if (++polled == count)
				break;
		} else if (result != HIDDEN) {
			/* The good ones go out first; the next poll meets the bad one again. */
			if (polled)
				cq->consumed--;
			else
				polled = result;
			break;
		}
		cqe = take(cq, assisted);
	}
	end_poll(cq, polled);
	return polled;
}

static never_inline int poll_any_plain(struct cq *cq, int count, struct ibv_wc *wc, int polled,
				       const struct prm_cqe *cqe)
{
	return poll_any(cq, count, wc, polled, cqe, false);
}

static cold_path int poll_after_death(struct cq *cq, int count, struct ibv_wc *wc, int polled)
{
	return poll_any_plain(cq, count, wc, polled, take_after_death(cq));
}

/* With the lock held. On the plain path every call is a tail call, so no registers are saved. */
static always_inline int poll_locked(struct cq *cq, int count, struct ibv_wc *wc, bool assisted)
{
	int polled = 0;

	for (; polled < count; polled++) {
		const struct head head = head_of(cq);
		struct qp *sender = plain_sender(cq, head);

		if (likely(sender)) {
			consume(cq, head.cqe, assisted);
			complete_send(sender, head.cqe, head.last_dword, wc++);
		} else if (is_written(head)) {
			consume(cq, head.cqe, assisted);
			return assisted ? poll_any(cq, count, wc, polled, head.cqe, true)
					: poll_any_plain(cq, count, wc, polled, head.cqe);
		} else if (card_is_dead(cq)) {
			return poll_after_death(cq, count, wc, polled);
		} else {
			break;
		}
	}
	end_poll(cq, polled);
	return polled;
}

static cold_path int wait_and_poll(struct cq *cq, int count, struct ibv_wc *wc, bool assisted)
{
	queue_lock_wait(&cq->lock);
	return poll_locked(cq, count, wc, assisted);
}

static always_inline int poll_cq(struct cq *cq, int count, struct ibv_wc *wc, bool assisted)
{
	return queue_trylock(&cq->lock) ? poll_locked(cq, count, wc, assisted)
					: wait_and_poll(cq, count, wc, assisted);
}

int poll_cq_plain(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	return poll_cq(to_cq(cq), count, wc, false);
}

int poll_cq_assisted(struct ibv_cq *ibv, int count, struct ibv_wc *wc)
{
	struct cq *cq = to_cq(ibv);

	for (bool idled = false;; idled = true) {
		int polled = poll_cq(cq, count, wc, true);

		if (polled || idled || !bus_idle(cq->object.context->hca->bus))
			return polled;
	}
}

/* A poll that fails as it starts is over, and the program will not end it. */
static always_inline int fail_poll(struct cq *cq, int error, bool starting)
{
	if (starting)
		end_poll(cq, false);
	return error;
}

/* Makes any completion the current one, or the next if that is hidden. @cqe may be NULL. */
static never_inline int present(struct cq *cq, const struct prm_cqe *cqe, bool starting,
				bool assisted)
{
	for (; cqe; cqe = take(cq, assisted)) {
		enum ibv_wc_opcode opcode = IBV_WC_SEND;
		const int result =
			retire(cq, cqe, (struct outcome){ &cq->ex.wr_id, &cq->ex.status, &opcode });

		cq->current = cqe;
		cq->current_mark.wc_opcode = opcode;
		if (likely(result != HIDDEN))
			return likely(!result) ? 0 : fail_poll(cq, -result, starting);
	}
	return fail_poll(cq, ENOENT, starting);
}

static cold_path int present_after_death(struct cq *cq, bool starting, bool assisted)
{
	return present(cq, take_after_death(cq), starting, assisted);
}

/* Every call here is a tail call, so that a plain send and an empty queue save no registers. */
static always_inline int next_poll(struct cq *cq, bool starting, bool assisted)
{
	const struct head head = head_of(cq);
	struct qp *sender = plain_sender(cq, head);

	if (likely(sender)) {
		consume(cq, head.cqe, assisted);
		cq->current = head.cqe;
		cq->ex.status = IBV_WC_SUCCESS;
		cq->current_mark = retire_send(
			&sender->sq, prm_from(cqe, head.last_dword, wqe_counter), &cq->ex.wr_id);
		return 0;
	}
	if (!is_written(head))
		return card_is_dead(cq) ? present_after_death(cq, starting, assisted)
					: fail_poll(cq, ENOENT, starting);
	consume(cq, head.cqe, assisted);
	return present(cq, head.cqe, starting, assisted);
}

static cold_path int refuse_attributes(const struct ibv_poll_cq_attr *attr)
{
	return -refuse(EINVAL, "unknown poll attributes %#x", attr->comp_mask);
}

static cold_path int wait_and_start_poll(struct cq *cq, bool assisted)
{
	queue_lock_wait(&cq->lock);
	return next_poll(cq, true, assisted);
}

static always_inline int start_poll(struct cq *cq, const struct ibv_poll_cq_attr *attr,
				    bool assisted)
{
	if (likely(attr) && unlikely(attr->comp_mask))
		return refuse_attributes(attr);
	if (!queue_trylock(&cq->lock))
		return wait_and_start_poll(cq, assisted);
	return next_poll(cq, true, assisted);
}

static int start_poll_plain(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	return start_poll(ex_cq(ex), attr, false);
}

static int start_poll_assisted(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	for (bool idled = false;; idled = true) {
		int error = start_poll(ex_cq(ex), attr, true);

		if (error != ENOENT || idled || !bus_idle(ex_cq(ex)->object.context->hca->bus))
			return error;
	}
}

static int next_poll_plain(struct ibv_cq_ex *ex)
{
	return next_poll(ex_cq(ex), false, false);
}

/* Some programs call only this, until it finds something. */
static int next_poll_assisted(struct ibv_cq_ex *ex)
{
	int error = next_poll(ex_cq(ex), false, true);

	if (error == ENOENT)
		bus_idle(ex_cq(ex)->object.context->hca->bus);
	return error;
}

static void end_poll_ex(struct ibv_cq_ex *ex)
{
	end_poll(ex_cq(ex), true);
}

void cq_set_extended_ops(struct cq *cq, bool assisted)
{
	struct ibv_cq_ex *ex = &cq->ex;

	ex->start_poll = assisted ? start_poll_assisted : start_poll_plain;
	ex->next_poll = assisted ? next_poll_assisted : next_poll_plain;
	ex->end_poll = end_poll_ex;
	cq_set_readers(cq);
}
