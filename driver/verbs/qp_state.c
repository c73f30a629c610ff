/* SPDX-License-Identifier: MIT */
/* The QP state machine: which attributes each transition takes, and where the card keeps them. */
#include <string.h>

#include "verbs/ah.h"
#include "verbs/batch.h"
#include "verbs/check.h"
#include "verbs/dc.h"
#include "verbs/mr.h"
#include "verbs/port.h"
#include "verbs/qp.h"
#include "verbs/query.h"
#include "verbs/raw.h"
#include "verbs/tolerate.h"
#include "verbs/xrc.h"

#define KNOWN ((IBV_QP_DEST_QPN * 2U - 1) | IBV_QP_RATE_LIMIT)
#define UNSUPPORTED (IBV_QP_ALT_PATH | IBV_QP_RATE_LIMIT | IBV_QP_CAP)

/* The card asks for an ACK at least every 256 packets, as Linux's MLX5_IB_ACK_REQ_FREQ has it. */
#define LOG_ACK_REQUEST_INTERVAL 8

/* The attributes that each takes are in the transport's row. */
static const struct transition {
	enum ibv_qp_state from, to; /* IBV_QPS_UNKNOWN: from any */
	enum prm_command opcode;
} transitions[QP_TRANSITIONS] = {
	[QP_TO_RESET] = { IBV_QPS_UNKNOWN, IBV_QPS_RESET, PRM_CMD_OP_2RST_QP },
	[QP_TO_ERR] = { IBV_QPS_UNKNOWN, IBV_QPS_ERR, PRM_CMD_OP_2ERR_QP },
	[QP_RESET_TO_INIT] = { IBV_QPS_RESET, IBV_QPS_INIT, PRM_CMD_OP_RST2INIT_QP },
	[QP_INIT_TO_INIT] = { IBV_QPS_INIT, IBV_QPS_INIT, PRM_CMD_OP_INIT2INIT_QP },
	[QP_INIT_TO_RTR] = { IBV_QPS_INIT, IBV_QPS_RTR, PRM_CMD_OP_INIT2RTR_QP },
	[QP_RTR_TO_RTS] = { IBV_QPS_RTR, IBV_QPS_RTS, PRM_CMD_OP_RTR2RTS_QP },
	[QP_RTS_TO_RTS] = { IBV_QPS_RTS, IBV_QPS_RTS, PRM_CMD_OP_RTS2RTS_QP },
	[QP_SQE_TO_RTS] = { IBV_QPS_SQE, IBV_QPS_RTS, PRM_CMD_OP_SQERR2RTS_QP },
};

/* An optional attribute takes effect only if the command selects it. */
static const struct {
	unsigned int attribute;
	uint32_t selector;
} selectors[] = {
	{ IBV_QP_PKEY_INDEX, PRM_QP_OPTPAR_PKEY_INDEX },
	{ IBV_QP_PORT, PRM_QP_OPTPAR_PRI_PORT },
	{ IBV_QP_QKEY, PRM_QP_OPTPAR_Q_KEY },
	{ IBV_QP_PATH_MIG_STATE, PRM_QP_OPTPAR_PM_STATE },
	{ IBV_QP_MIN_RNR_TIMER, PRM_QP_OPTPAR_RNR_TIMEOUT },
	{ IBV_QP_ACCESS_FLAGS, PRM_QP_OPTPAR_RWE | PRM_QP_OPTPAR_RRE | PRM_QP_OPTPAR_RAE },
};

/* By the card's number for each. */
static const enum ibv_qp_state states[] = {
	[PRM_QP_STATE_RST] = IBV_QPS_RESET, [PRM_QP_STATE_INIT] = IBV_QPS_INIT,
	[PRM_QP_STATE_RTR] = IBV_QPS_RTR,   [PRM_QP_STATE_RTS] = IBV_QPS_RTS,
	[PRM_QP_STATE_SQER] = IBV_QPS_SQE,  [PRM_QP_STATE_SQD] = IBV_QPS_SQD,
	[PRM_QP_STATE_ERR] = IBV_QPS_ERR,
};

static const char *state_name(enum ibv_qp_state state)
{
	static const char *const names[] = { "RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR" };

	return state < ARRAY_SIZE(names) ? names[state] : "an unknown state";
}

static const struct transition_masks *masks_of(const struct qp *qp,
					       const struct transition *transition)
{
	return &qp->transport->masks[transition - transitions];
}

static int find_transition(const struct qp *qp, enum ibv_qp_state from, enum ibv_qp_state to,
			   unsigned int mask, const struct transition **result)
{
	if (mask & ~KNOWN)
		return refuse(EOPNOTSUPP, "unknown QP attributes %#x", mask & ~KNOWN);
	if (to == IBV_QPS_SQD || mask & UNSUPPORTED)
		return refuse(EINVAL, "the SQD state, alternate paths, rate limits and "
				      "resizing are not supported");
	for (size_t i = 0; i < ARRAY_SIZE(transitions); i++) {
		const struct transition *t = &transitions[i];
		const struct transition_masks *masks = masks_of(qp, t);
		unsigned int missing = masks->required & ~mask;
		unsigned int extra = mask & ~(masks->required | masks->optional | IBV_QP_STATE);

		if (masks->refused || t->to != to ||
		    (t->from != from && t->from != IBV_QPS_UNKNOWN))
			continue;
		if (missing || extra)
			return refuse(EINVAL, "going from %s to %s %s the attributes %#x",
				      state_name(from), state_name(to),
				      missing ? "needs" : "does not take",
				      missing ? missing : extra);
		*result = t;
		return 0;
	}
	return refuse(EINVAL, "a QP of type %s cannot go from %s to %s", qp->transport->name,
		      state_name(from), state_name(to));
}

/* Other numbers keep only as many bits as their fields have, as in Linux. */
static int check_values(const struct qp *qp, const struct ibv_qp_attr *attr, unsigned int mask)
{
	const struct adapter *adapter = qp->object.context->adapter;
	const struct {
		unsigned int attribute;
		const char *name;
		uint32_t value, least, most;
	} ranges[] = {
		{ IBV_QP_PORT, "port_num", attr->port_num, PORT_NUMBER, PORT_NUMBER },
		{ IBV_QP_PKEY_INDEX, "pkey_index", attr->pkey_index, 0,
		  port_pkey_count(adapter) - 1 },
		{ IBV_QP_PATH_MTU, "path_mtu", attr->path_mtu, IBV_MTU_256, IBV_MTU_4096 },
		{ IBV_QP_MAX_QP_RD_ATOMIC, "max_rd_atomic", attr->max_rd_atomic, 0,
		  device_requester_depth(adapter->hca) },
		{ IBV_QP_MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", attr->max_dest_rd_atomic, 0,
		  device_responder_depth(adapter->hca) },
	};

	for (size_t i = 0; i < ARRAY_SIZE(ranges); i++)
		if (mask & ranges[i].attribute &&
		    (ranges[i].value < ranges[i].least || ranges[i].value > ranges[i].most))
			return refuse(EINVAL, "%s is %u, and must be from %u to %u", ranges[i].name,
				      ranges[i].value, ranges[i].least, ranges[i].most);
	if (mask & IBV_QP_ACCESS_FLAGS && attr->qp_access_flags & IBV_ACCESS_REMOTE_ATOMIC &&
	    !device_has_atomics(adapter->hca))
		return refuse(EOPNOTSUPP, "the card has no atomic operations");
	return 0;
}

/*
 * Other processes know a shared QP only by the card's context, in which no responder resources look
 * like one. So there, one is rounded up to two.
 */
static unsigned int log_responder_depth(const struct qp *qp, unsigned int depth)
{
	return depth == 1 && xrc_qp_is_shared(qp) ? 1 : log2_up(depth);
}

/*
 * With no responder resources, reads and atomics are refused: Linux's set_qpc_atomic_flags(). In
 * INIT a QP has none yet, and answers nothing. A shared one then keeps those rights in the card,
 * for whichever process takes it to RTR.
 */
static void write_access(const struct qp *qp, const struct ibv_qp_attr *attr, unsigned int mask,
			 struct prm_qpc *qpc)
{
	const bool gives_depth = mask & IBV_QP_MAX_DEST_RD_ATOMIC;
	const bool pending = xrc_qp_is_shared(qp) && qp->ibv.state <= IBV_QPS_INIT && !gives_depth;
	unsigned int access = mask & IBV_QP_ACCESS_FLAGS ? attr->qp_access_flags : qp->access;

	if (!pending && !(gives_depth ? attr->max_dest_rd_atomic : qp->max_dest_rd_atomic))
		access &= IBV_ACCESS_REMOTE_WRITE;
	prm_set(qpc, qpc, rwe, !!(access & IBV_ACCESS_REMOTE_WRITE));
	prm_set(qpc, qpc, rre, !!(access & IBV_ACCESS_REMOTE_READ));
	if (access & IBV_ACCESS_REMOTE_ATOMIC) {
		prm_set(qpc, qpc, rae, 1);
		prm_set(qpc, qpc, atomic_mode, device_atomic_mode(qp->object.context->hca, false));
	}
}

/* Both ends of a connection arrive at the same label, and different connections seldom do. */
static uint32_t flow_of(uint32_t local_qpn, uint32_t remote_qpn)
{
	uint64_t product = (uint64_t)local_qpn * remote_qpn;

	return (product ^ product >> 20 ^ product >> 40) & IB_GRH_FLOWLABEL_MASK;
}

static int write_context(const struct qp *qp, const struct ibv_qp_attr *attr, unsigned int mask,
			 struct prm_qpc *qpc)
{
	struct adapter *adapter = qp->object.context->adapter;
	struct prm_ads *path = prm_child(qpc, qpc, primary_address_path);

	qp_describe(qp, qpc);
	prm_set(qpc, qpc, log_ack_req_freq, LOG_ACK_REQUEST_INTERVAL);
	prm_set(ads, path, vhca_port_num, PORT_NUMBER);
	if (qp->transport->fixed_mtu) {
		prm_set(qpc, qpc, mtu, qp->transport->fixed_mtu);
		prm_set(qpc, qpc, log_msg_max,
			log2_up(256) + qp->transport->fixed_mtu - IBV_MTU_256);
	}
	if (mask & IBV_QP_PATH_MTU) {
		prm_set(qpc, qpc, mtu, attr->path_mtu);
		prm_set(qpc, qpc, log_msg_max, hca_cap(adapter->hca, log_max_msg));
	}
	if (mask & (IBV_QP_ACCESS_FLAGS | IBV_QP_MAX_DEST_RD_ATOMIC))
		write_access(qp, attr, mask, qpc);
	if (mask & IBV_QP_PATH_MIG_STATE && attr->path_mig_state != IBV_MIG_MIGRATED)
		prm_set(qpc, qpc, pm_state,
			attr->path_mig_state == IBV_MIG_REARM ? PRM_QP_PM_REARM : PRM_QP_PM_ARMED);
	if (mask & IBV_QP_PKEY_INDEX)
		prm_set(ads, path, pkey_index, attr->pkey_index);
	if (mask & IBV_QP_QKEY)
		prm_set(qpc, qpc, q_key, attr->qkey);
	if (mask & IBV_QP_DEST_QPN)
		prm_set(qpc, qpc, remote_qpn, attr->dest_qp_num);
	if (mask & IBV_QP_RQ_PSN)
		prm_set(qpc, qpc, next_rcv_psn, attr->rq_psn);
	if (mask & IBV_QP_SQ_PSN)
		prm_set(qpc, qpc, next_send_psn, attr->sq_psn);
	if (mask & IBV_QP_MIN_RNR_TIMER)
		prm_set(qpc, qpc, min_rnr_nak, attr->min_rnr_timer);
	if (mask & IBV_QP_TIMEOUT)
		prm_set(ads, path, ack_timeout, attr->timeout);
	if (mask & IBV_QP_RETRY_CNT)
		prm_set(qpc, qpc, retry_count, attr->retry_cnt);
	if (mask & IBV_QP_RNR_RETRY)
		prm_set(qpc, qpc, rnr_retry, attr->rnr_retry);
	if (mask & IBV_QP_MAX_QP_RD_ATOMIC)
		prm_set(qpc, qpc, log_sra_max, log2_up(attr->max_rd_atomic));
	if (mask & IBV_QP_MAX_DEST_RD_ATOMIC)
		prm_set(qpc, qpc, log_rra_max, log_responder_depth(qp, attr->max_dest_rd_atomic));
	if (mask & IBV_QP_AV && !qp->transport->connected)
		path_write_priority(adapter, &attr->ah_attr, path);
	else if (mask & IBV_QP_AV)
		return path_write(adapter, &attr->ah_attr, flow_of(qp->number, attr->dest_qp_num),
				  path);
	return 0;
}

static uint32_t select_fields(const struct qp *qp, const struct transition *transition,
			      unsigned int mask)
{
	uint32_t selected = 0;

	if (mask & IBV_QP_MAX_DEST_RD_ATOMIC)
		mask |= IBV_QP_ACCESS_FLAGS;
	mask &= masks_of(qp, transition)->optional;
	for (size_t i = 0; i < ARRAY_SIZE(selectors); i++)
		if (mask & selectors[i].attribute)
			selected |= selectors[i].selector;
	if (!qp->transport->reliable)
		selected &= ~(PRM_QP_OPTPAR_RRE | PRM_QP_OPTPAR_RAE);
	return selected;
}

static int run_transition(struct qp *qp, const struct transition *transition,
			  const struct ibv_qp_attr *attr, unsigned int mask)
{
	struct hca *hca = qp->object.context->hca;
	struct prm_rst2init_qp_in in = { 0 }; /* each command that takes a context has this form */
	int error;

	if (qp->transport->dc_target)
		return dct_modify(qp, transition - transitions, attr);
	if (qp->raw)
		return raw_modify(qp, transition - transitions);

	/* 2RST and 2ERR take only the number. Like a destroy, they succeed on a dead card. */
	if (transition->from == IBV_QPS_UNKNOWN)
		return hca_destroy(hca, transition->opcode, qp->number);

	prm_set(rst2init_qp_in, &in, qpn, qp->number);
	prm_set(rst2init_qp_in, &in, opt_param_mask, select_fields(qp, transition, mask));
	error = write_context(qp, attr, mask, prm_child(rst2init_qp_in, &in, qpc));
	return error ? error : hca_exec(hca, transition->opcode, &in, sizeof(in), NULL, 0);
}

/* False if this thread has the lock already: a program may change the state within a batch. */
static bool lock_sends(struct qp *qp)
{
	if (__atomic_load_n(&qp->batch.thread, __ATOMIC_RELAXED) == batch_thread())
		return false;
	queue_lock(&qp->sq.lock);
	return true;
}

/* Posting checks the state through the limit of each queue, which it reads anyway. */
static void set_limits(struct qp *qp, enum ibv_qp_state state)
{
	bool locked = lock_sends(qp);

	sq_set_limit(&qp->sq, state >= IBV_QPS_RTS ? qp->sq.max_wr : 0);
	batch_follow_state(qp);
	if (!locked && state == IBV_QPS_RESET)
		batch_reject(qp, EINVAL, "QP %#x was reset within the batch", qp->number);
	if (locked)
		queue_unlock(&qp->sq.lock);
	queue_lock(&qp->rq.lock);
	qp->rq.limit = state >= IBV_QPS_INIT ? qp->rq.entries : 0;
	queue_unlock(&qp->rq.lock);
}

static void empty_send_queue(struct qp *qp)
{
	struct cq *send_cq = to_cq(qp->ibv.send_cq);
	bool locked;

	cq_purge(send_cq, qp);

	/* Under the CQ's lock too, since a dead card's CQ reads these to find what to flush. */
	locked = lock_sends(qp);
	queue_lock(&send_cq->lock);
	qp->sq.requests = qp->sq.block = qp->sq.after_umr = qp->batch.first_request = 0;
	__atomic_store_n(&qp->sq.tail.word, 0, __ATOMIC_RELAXED);
	dma_publish(prm_bytes(qp_record, qp->record, send_counter), 0);
	queue_unlock(&send_cq->lock);
	if (locked)
		queue_unlock(&qp->sq.lock);
}

static void empty_recv_queue(struct qp *qp)
{
	struct cq *recv_cq = to_cq(qp->ibv.recv_cq);

	if (qp->ibv.recv_cq != qp->ibv.send_cq)
		cq_purge(recv_cq, qp);
	queue_lock(&qp->rq.lock);
	queue_lock(&recv_cq->lock);
	qp->rq.head = 0;
	__atomic_store_n(&qp->rq.tail, 0, __ATOMIC_RELAXED);
	dma_publish(prm_bytes(qp_record, qp->record, recv_counter), 0);
	queue_unlock(&recv_cq->lock);
	queue_unlock(&qp->rq.lock);
}

static void enter_state(struct qp *qp, enum ibv_qp_state state)
{
	set_limits(qp, state);
	if (state == IBV_QPS_RESET) {
		if (qp->transport->sends)
			empty_send_queue(qp);
		if (qp->transport->receives)
			empty_recv_queue(qp);
		if (to_context(qp->ibv.context)->checker)
			check_qp_emptied(qp);
		qp->access = qp->max_dest_rd_atomic = 0;
	}
	__atomic_store_n(&qp->ibv.state, state, __ATOMIC_RELAXED);
	if (qp->xrcd)
		xrc_qp_share_state(qp);
}

static int query_context(struct qp *qp, struct prm_qpc *qpc)
{
	struct hca *hca = qp->object.context->hca;
	struct prm_query_qp_in in = { 0 };
	struct prm_query_qp_out out = { 0 };
	uint32_t state;
	int error;

	prm_set(query_qp_in, &in, qpn, qp->number);
	error = qp->raw ? raw_query_context(qp, prm_child(query_qp_out, &out, qpc))
			: hca_run(hca, QUERY_QP, &in, &out);
	if (error)
		return error;
	*qpc = *prm_child(query_qp_out, &out, qpc);
	state = prm_get(qpc, qpc, state);
	if (state >= ARRAY_SIZE(states))
		return refuse(EIO, "the card gives QP %#x the unknown state %u", qp->number, state);
	if (states[state] != qp->ibv.state)
		enter_state(qp, states[state]);
	if (xrc_qp_is_shared(qp))
		xrc_qp_learn(qp, qpc);
	return 0;
}

int qp_modify_locked(struct qp *qp, const struct ibv_qp_attr *attr, unsigned int mask)
{
	enum ibv_qp_state from, to = mask & IBV_QP_STATE ? attr->qp_state : qp->ibv.state;
	const struct transition *transition;
	struct prm_qpc qpc;
	int error = 0;

	/* The card leaves RTS by itself, when a request fails. Other processes move a shared QP. */
	if ((to == IBV_QPS_RTS && qp->ibv.state == IBV_QPS_RTS) || xrc_qp_is_shared(qp))
		error = query_context(qp, &qpc);
	from = qp->ibv.state;
	if (!(mask & IBV_QP_STATE))
		to = from;
	if (!error)
		error = find_transition(qp, from, to, mask, &transition);
	if (!error)
		error = check_values(qp, attr, mask);
	if (!error)
		error = run_transition(qp, transition, attr, mask);
	if (error)
		return error;

	if (from == IBV_QPS_RESET && to == IBV_QPS_ERR)
		tolerate("QP %#x goes from RESET straight to ERR", qp->number);
	if (mask & IBV_QP_CUR_STATE && attr->cur_qp_state != from)
		tolerate("cur_qp_state says %s of a QP in %s", state_name(attr->cur_qp_state),
			 state_name(from));
	if (mask & IBV_QP_ACCESS_FLAGS)
		qp->access = attr->qp_access_flags;
	if (mask & IBV_QP_MAX_DEST_RD_ATOMIC)
		qp->max_dest_rd_atomic = attr->max_dest_rd_atomic;
	if (mask & IBV_QP_DEST_QPN)
		qp->peer = (struct qp_peer){ attr->dest_qp_num, qp->object.context->adapter->roce
									? 0
									: attr->ah_attr.dlid };
	if (mask & IBV_QP_MIN_RNR_TIMER)
		odp_queue_set_rnr_timer(qp->object.context->adapter->odp, &qp->rings,
					attr->min_rnr_timer);
	enter_state(qp, to);
	return 0;
}

static pthread_mutex_t *state_lock(struct qp *qp)
{
	return qp->xrcd ? xrc_qp_lock(qp) : &qp->ibv.mutex;
}

int qp_modify(struct qp *qp, const struct ibv_qp_attr *attr, unsigned int mask)
{
	int error;

	pthread_mutex_lock(state_lock(qp));
	error = qp_modify_locked(qp, attr, mask & ~qp->transport->ignored);
	pthread_mutex_unlock(state_lock(qp));
	return error;
}

/* As libmlx5's mlx5dv_modify_qp_udp_sport(). The port picks a path through the switches. */
int qp_set_udp_port(struct qp *qp, uint16_t port)
{
	const struct adapter *adapter = qp->object.context->adapter;
	struct prm_rts2rts_qp_in in = { 0 };

	if (!adapter->roce || !hca_cap(adapter->hca, rts2rts_qp_udp_sport) ||
	    !qp->transport->connected || qp->transport->xrc || qp->ibv.state != IBV_QPS_RTS)
		return refuse(EOPNOTSUPP, "the UDP source port can change only for an RC or UC QP "
					  "in RTS, on a RoCE card that allows it");
	prm_set(rts2rts_qp_in, &in, qpn, qp->number);
	prm_set64(rts2rts_qp_in, &in, opt_param_mask_95_32, PRM_QPC_OPT_MASK_32_UDP_SPORT);
	prm_set(ads, prm_child(qpc, prm_child(rts2rts_qp_in, &in, qpc), primary_address_path),
		udp_sport, port);
	return hca_exec(adapter->hca, PRM_CMD_OP_RTS2RTS_QP, &in, sizeof(in), NULL, 0);
}

int qp_read_context(struct qp *qp, struct prm_qpc *qpc)
{
	int error;

	pthread_mutex_lock(state_lock(qp));
	error = query_context(qp, qpc);
	pthread_mutex_unlock(state_lock(qp));
	return error;
}

static int query_locked(struct qp *qp, struct ibv_qp_attr *attr)
{
	struct prm_qpc qpc;
	const struct prm_ads *path = prm_child(qpc, &qpc, primary_address_path);
	int error = query_context(qp, &qpc);

	if (error)
		return error;
	*attr = (struct ibv_qp_attr){
		.qp_state = states[prm_get(qpc, &qpc, state)],
		.cur_qp_state = states[prm_get(qpc, &qpc, state)],
		.path_mtu = prm_get(qpc, &qpc, mtu),
		.path_mig_state = IBV_MIG_MIGRATED,
		.qkey = prm_get(qpc, &qpc, q_key),
		.rq_psn = prm_get(qpc, &qpc, next_rcv_psn),
		.sq_psn = prm_get(qpc, &qpc, next_send_psn),
		.dest_qp_num = prm_get(qpc, &qpc, remote_qpn),
		.qp_access_flags = qp->access,
		.cap = qp_capacity(qp),
		.pkey_index = prm_get(ads, path, pkey_index),
		.max_rd_atomic = 1U << prm_get(qpc, &qpc, log_sra_max),
		.max_dest_rd_atomic =
			qp->max_dest_rd_atomic ? 1U << prm_get(qpc, &qpc, log_rra_max) : 0,
		.min_rnr_timer = prm_get(qpc, &qpc, min_rnr_nak),
		.port_num = prm_get(ads, path, vhca_port_num),
		.timeout = prm_get(ads, path, ack_timeout),
		.retry_cnt = prm_get(qpc, &qpc, retry_count),
		.rnr_retry = prm_get(qpc, &qpc, rnr_retry),
	};
	if (qp->transport->connected)
		path_read(qp->object.context->adapter, path, &attr->ah_attr);
	return 0;
}

static int query_attributes(struct qp *qp, struct ibv_qp_attr *attr)
{
	int error;

	pthread_mutex_lock(state_lock(qp));
	error = query_locked(qp, attr);
	pthread_mutex_unlock(state_lock(qp));
	return error;
}

int qp_query(struct qp *qp, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init_attr)
{
	int error = qp->transport->dc_target ? dct_query(qp, attr) : query_attributes(qp, attr);

	if (error)
		return error;
	*init_attr = (struct ibv_qp_init_attr){
		.qp_context = qp->ibv.qp_context,
		.send_cq = qp->ibv.send_cq,
		.recv_cq = qp->ibv.recv_cq,
		.srq = qp->ibv.srq,
		.cap = attr->cap,
		.qp_type = qp->ibv.qp_type,
		.sq_sig_all = qp->signal_all,
	};
	return 0;
}
