/* SPDX-License-Identifier: MIT */
/* Polling for completions, through ibv_poll_cq() and through the extended interface. */
#include <string.h>

#include "prm/print.h"
#include "util/clock.h"
#include "verbs/check.h"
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

static always_inline const struct prm_cqe *take(struct cq *cq, bool assisted)
{
	uint32_t index = cq->consumed;
	const struct prm_cqe *cqe = cq_entry(cq, index);

	if (!cq_written(cq, index, cqe_observe(cqe)))
		return unlikely(atomic_load_explicit(&cq->card_dead, memory_order_acquire))
			       ? take_after_death(cq)
			       : NULL;
	cq->consumed = index + 1;
	if (assisted && log_tracing())
		prm_trace_cqe(cq->ibv.context->device->name, cqe);
	if (assisted && unlikely(cq->object.context->checker))
		check_completion(cq, cqe);
	return not_null(cqe);
}

static always_inline struct qp *find_qp(struct cq *cq, uint32_t qpn)
{
	struct qp *qp;

	if (likely(qpn == cq->recent_qpn))
		return not_null(cq->recent_qp);
	qp = table_get(cq->qps, qpn);
	if (likely(qp)) {
		cq->recent_qpn = qpn;
		cq->recent_qp = qp;
	}
	return qp;
}

/* A completion also frees the room of the unsignaled requests before it. */
static always_inline void retire_send(struct send_queue *sq, const struct prm_cqe *cqe,
				      struct outcome outcome)
{
	const struct send_slot *slot = &sq->slots[prm_get(cqe, cqe, wqe_counter) & sq->block_mask];

	*outcome.wr_id = slot->wr_id;
	*outcome.opcode = slot->end.wc_opcode;
	__atomic_store_n(&sq->tail.word, slot->end.word, __ATOMIC_RELEASE);
}

/* A successful send whose completion carries no payload, in one test. */
static always_inline bool is_plain_send(const struct prm_cqe *cqe)
{
	const uint8_t *last = (const uint8_t *)(cqe + 1) - 1;

	return !(*last & (prm_bits(cqe, opcode, UINT32_MAX) | prm_bits(cqe, format, UINT32_MAX)));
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
		retire_send(&qp->sq, cqe, outcome);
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

static always_inline bool is_receive(const struct prm_cqe *cqe)
{
	return prm_get(cqe, cqe, opcode) - PRM_CQE_RESP_WR_IMM <=
	       PRM_CQE_RESP_SEND_INV - PRM_CQE_RESP_WR_IMM;
}

/* A failure, a result that came inside its completion, or a receive on a CQ that XRC uses. */
static never_inline int retire_other(struct cq *cq, struct qp *qp, const struct prm_cqe *cqe,
				     uint64_t *wr_id, enum ibv_wc_status *status,
				     enum ibv_wc_opcode *opcode)
{
	const struct outcome outcome = { wr_id, status, opcode };
	struct srq *srq = srq_of_xrc_completion(cq, cqe) ?: qp ? qp->srq : NULL;

	if (qp && prm_get(cqe, cqe, opcode) == PRM_CQE_REQ) {
		if (qp->scatter_results)
			*status = scatter_result(qp, cqe);
		retire_send(&qp->sq, cqe, outcome);
		return 0;
	}
	if (is_receive(cqe) && (qp || srq))
		return retire_receive(cq, qp, srq, cqe, outcome);
	return retire_failure(cq, qp, srq, cqe, outcome);
}

/* Takes the request that @cqe completes off its queue. Returns 0, HIDDEN or a negative errno. */
static always_inline int retire(struct cq *cq, const struct prm_cqe *cqe, struct outcome outcome)
{
	struct qp *qp = is_plain_send(cqe) ? NULL : raw_receiver(cq, cqe);

	if (likely(!qp))
		qp = find_qp(cq, prm_get(cqe, cqe, qpn));
	*outcome.status = IBV_WC_SUCCESS;
	if (likely(qp) && is_plain_send(cqe)) {
		retire_send(&qp->sq, cqe, outcome);
		return 0;
	}
	if (likely(qp && is_receive(cqe) &&
		   !atomic_load_explicit(&cq->serves_xrc, memory_order_relaxed)))
		return retire_receive(cq, qp, qp->srq, cqe, outcome);
	return retire_other(cq, qp, cqe, outcome.wr_id, outcome.status, outcome.opcode);
}

static always_inline uint32_t byte_len_of(const struct prm_cqe *cqe, enum ibv_wc_opcode opcode)
{
	return opcode == IBV_WC_COMP_SWAP || opcode == IBV_WC_FETCH_ADD
		       ? sizeof(uint64_t)
		       : prm_get(cqe, cqe, byte_cnt);
}

/* An immediate stays big-endian, and an invalidated key does not. */
static always_inline __be32 immediate_of(const struct prm_cqe *cqe)
{
	uint32_t value = prm_get(cqe, cqe, imm_inval_pkey);

	return prm_get(cqe, cqe, opcode) == PRM_CQE_RESP_SEND_INV ? value : htobe32(value);
}

static always_inline unsigned int receive_flags_of(const struct prm_cqe *cqe)
{
	static const uint8_t flags[] = {
		[PRM_CQE_RESP_WR_IMM] = IBV_WC_WITH_IMM,
		[PRM_CQE_RESP_SEND_IMM] = IBV_WC_WITH_IMM,
		[PRM_CQE_RESP_SEND_INV] = IBV_WC_WITH_INV,
	};

	return flags[prm_get(cqe, cqe, opcode)] | (prm_get(cqe, cqe, grh) ? IBV_WC_GRH : 0);
}

static always_inline void fill_common(const struct prm_cqe *cqe, uint32_t qpn, struct ibv_wc *wc)
{
	wc->qp_num = qpn;
	wc->byte_len = byte_len_of(cqe, wc->opcode);
	wc->vendor_err = 0;
	wc->wc_flags = 0;
}

/* Out of line, so that a run of successful sends needs few registers. Returns as retire(). */
static never_inline int complete_any(struct cq *cq, const struct prm_cqe *cqe, struct ibv_wc *wc)
{
	int result = retire(cq, cqe, (struct outcome){ &wc->wr_id, &wc->status, &wc->opcode });

	fill_common(cqe, prm_get(cqe, cqe, qpn), wc);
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

static never_inline int complete(struct cq *cq, const struct prm_cqe *cqe, struct ibv_wc *wc)
{
	struct qp *qp = raw_receiver(cq, cqe);
	struct recv_queue *rq;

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

/* Handles the completion of a successful send. For any other it does nothing, and gives false. */
static always_inline bool complete_send(struct cq *cq, const struct prm_cqe *cqe, struct ibv_wc *wc)
{
	uint32_t qpn = prm_get(cqe, cqe, qpn);
	struct qp *qp;

	if (!is_plain_send(cqe))
		return false;
	qp = find_qp(cq, qpn);
	if (unlikely(!qp))
		return false;
	retire_send(&qp->sq, cqe, (struct outcome){ &wc->wr_id, &wc->status, &wc->opcode });
	wc->status = IBV_WC_SUCCESS;
	fill_common(cqe, qpn, wc);
	return true;
}

/* An idle poll leaves the record alone, so that its cache line stays where the card reads it. */
static always_inline void end_poll(struct cq *cq, bool found)
{
	if (found) {
		cq_release_entries(cq);
		__builtin_prefetch(cq_entry(cq, cq->consumed));
	}
	queue_unlock(&cq->lock);
}

static always_inline int poll_cq(struct cq *cq, int count, struct ibv_wc *wc, bool assisted)
{
	int polled = 0;

	queue_lock(&cq->lock);
	while (polled < count) {
		const struct prm_cqe *cqe = take(cq, assisted);
		int result;

		if (!cqe)
			break;
		result = complete_send(cq, cqe, wc) ? 0 : complete(cq, cqe, wc);
		if (likely(!result)) {
			polled++;
			wc++;
		} else if (result != HIDDEN) {
			/* The good ones go out first; the next poll meets the bad one again. */
			if (polled)
				cq->consumed--;
			else
				polled = result;
			break;
		}
	}
	end_poll(cq, polled);
	return polled;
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

		if (polled || idled)
			return polled;
		bus_idle(cq->object.context->hca->bus);
	}
}

static always_inline struct cq *ex_cq(struct ibv_cq_ex *ex)
{
	return container_of(ex, struct cq, ex);
}

static always_inline struct outcome current_outcome(struct cq *cq)
{
	return (struct outcome){ &cq->ex.wr_id, &cq->ex.status, &cq->current_opcode };
}

/* Out of line, as complete() is, so that a successful send needs few registers. */
static never_inline int retire_current(struct cq *cq)
{
	return retire(cq, cq->current, current_outcome(cq));
}

static always_inline int next_poll(struct cq *cq, bool assisted)
{
	int result;

	do {
		const struct prm_cqe *cqe = take(cq, assisted);

		if (!cqe)
			return ENOENT;
		cq->current = cqe;
		if (is_plain_send(cqe)) {
			struct qp *qp = find_qp(cq, prm_get(cqe, cqe, qpn));

			if (likely(qp)) {
				cq->ex.status = IBV_WC_SUCCESS;
				retire_send(&qp->sq, cqe, current_outcome(cq));
				return 0;
			}
		}
		result = retire_current(cq);
	} while (unlikely(result == HIDDEN));
	return -result;
}

static always_inline int start_poll(struct cq *cq, const struct ibv_poll_cq_attr *attr,
				    bool assisted)
{
	int error;

	if (unlikely(attr && attr->comp_mask))
		return -refuse(EINVAL, "unknown poll attributes %#x", attr->comp_mask);
	queue_lock(&cq->lock);
	error = next_poll(cq, assisted);
	if (error)
		end_poll(cq, false);
	return error;
}

static int start_poll_plain(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	return start_poll(ex_cq(ex), attr, false);
}

static int start_poll_assisted(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	for (bool idled = false;; idled = true) {
		int error = start_poll(ex_cq(ex), attr, true);

		if (error != ENOENT || idled)
			return error;
		bus_idle(ex_cq(ex)->object.context->hca->bus);
	}
}

static int next_poll_plain(struct ibv_cq_ex *ex)
{
	return next_poll(ex_cq(ex), false);
}

/* Some programs call only this, until it finds something. */
static int next_poll_assisted(struct ibv_cq_ex *ex)
{
	int error = next_poll(ex_cq(ex), true);

	if (error == ENOENT)
		bus_idle(ex_cq(ex)->object.context->hca->bus);
	return error;
}

static void end_poll_ex(struct ibv_cq_ex *ex)
{
	end_poll(ex_cq(ex), true);
}

static uint32_t qp_num_of(const struct cq *cq)
{
	const struct qp *qp = raw_receiver(cq, cq->current);

	return qp ? qp->ibv.qp_num : prm_get(cqe, cq->current, qpn);
}

/* NULL unless the completion is that of a frame that was received. */
static const struct prm_eth_cqe *frame_of(const struct cq *cq)
{
	return raw_receiver(cq, cq->current) && is_receive(cq->current) ? frame_cqe(cq->current)
									: NULL;
}

static unsigned int flags_of(const struct cq *cq)
{
	if (!is_receive(cq->current))
		return 0;
	return frame_of(cq) ? frame_flags(cq->current) : receive_flags_of(cq->current);
}

#define READER(type, name, value)                     \
	static type read_##name(struct ibv_cq_ex *ex) \
	{                                             \
		const struct cq *cq = ex_cq(ex);      \
		return (value);                       \
	}

READER(enum ibv_wc_opcode, opcode, cq->current_opcode)
READER(uint32_t, vendor_err, ex->status ? prm_get(cqe, cq->current, vendor_err_synd) : 0)
READER(uint32_t, byte_len, byte_len_of(cq->current, cq->current_opcode))
READER(__be32, imm_data, immediate_of(cq->current))
READER(uint32_t, qp_num, qp_num_of(cq))
READER(uint32_t, src_qp, prm_get(cqe, cq->current, rqpn))
READER(unsigned int, wc_flags, flags_of(cq))
READER(uint32_t, slid, prm_get(cqe, cq->current, slid))
READER(uint8_t, sl, prm_get(cqe, cq->current, sl))
READER(uint8_t, dlid_path_bits, prm_get(cqe, cq->current, ml_path))
READER(uint16_t, cvlan, frame_of(cq) ? prm_get(eth_cqe, frame_cqe(cq->current), vlan_info) : 0)
READER(uint32_t, flow_tag, frame_of(cq) ? prm_get(eth_cqe, frame_cqe(cq->current), flow_tag) : 0)
READER(uint64_t, completion_ts, prm_get64(cqe, cq->current, timestamp))

void cq_set_wall_clock(struct cq *cq, struct hca *hca)
{
	struct timespec now;

	cq->wall_ticks = hca_read_clock(hca);
	clock_gettime(CLOCK_REALTIME, &now);
	cq->wall_ns = (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

/* The clocks drift apart, so they are read again once a completion is a second later. */
static uint64_t read_completion_wallclock_ns(struct ibv_cq_ex *ex)
{
	struct cq *cq = container_of(ex, struct cq, ex);
	struct hca *hca = cq->object.context->hca;
	const int64_t per_ms = (int64_t)max_u64(hca_cap(hca, device_frequency_khz), 1);
	const uint64_t stamp = read_completion_ts(ex);
	int64_t ticks;

	if ((int64_t)(stamp - cq->wall_ticks) / per_ms > (int64_t)(NS_PER_S / NS_PER_MS) &&
	    !cq->card_dead)
		cq_set_wall_clock(cq, hca);
	ticks = (int64_t)(stamp - cq->wall_ticks);
	return cq->wall_ns + (uint64_t)(ticks / per_ms) * NS_PER_MS +
	       (uint64_t)(ticks % per_ms * (int64_t)NS_PER_MS / per_ms);
}

/* Only tag matching would fill this in. */
static void read_tm_info(struct ibv_cq_ex *ex, struct ibv_wc_tm_info *info)
{
	*info = (struct ibv_wc_tm_info){ 0 };
}

void cq_set_extended_ops(struct cq *cq, bool assisted)
{
	struct ibv_cq_ex *ex = &cq->ex;

	ex->start_poll = assisted ? start_poll_assisted : start_poll_plain;
	ex->next_poll = assisted ? next_poll_assisted : next_poll_plain;
	ex->end_poll = end_poll_ex;
	ex->read_opcode = read_opcode;
	ex->read_vendor_err = read_vendor_err;
	ex->read_byte_len = read_byte_len;
	ex->read_imm_data = read_imm_data;
	ex->read_qp_num = read_qp_num;
	ex->read_src_qp = read_src_qp;
	ex->read_wc_flags = read_wc_flags;
	ex->read_slid = read_slid;
	ex->read_sl = read_sl;
	ex->read_dlid_path_bits = read_dlid_path_bits;
	ex->read_completion_ts = read_completion_ts;
	ex->read_completion_wallclock_ns = read_completion_wallclock_ns;
	ex->read_cvlan = read_cvlan;
	ex->read_flow_tag = read_flow_tag;
	ex->read_tm_info = read_tm_info;
}
