/* SPDX-License-Identifier: MIT */
/* The life of a queue pair, from CREATE_QP to DESTROY_QP, and what its completions share. */
#include "model/transport/qp.h"
#include "model/check/hooks.h"

#include "model/transport/xrc.h"
#include "util/heap.h"
#include "util/log.h"

#define LOG_SEGMENT_SIZE 4
#define NO_USER_INDEX prm_max(qpc, user_index)

static int choose_transport(struct model *model, struct model_qp *qp)
{
	unsigned int type = prm_get(qpc, &qp->context, st);

	qp->transport = model_transport_find(type);
	if (!qp->transport)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "this card has no QPs of service type %#x", type);
	if (type == PRM_QP_ST_QP1 && model->engine->gsi)
		return card_refuse(model, PRM_CMD_STAT_RES_BUSY, "the port already has its QP 1");
	if (prm_get(qpc, &qp->context, wq_signature))
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR, "this card signs no WQEs");
	return PRM_CMD_STAT_OK;
}

/* Linux names the PD of its UMR QP only at the first transition. */
static int join_domain(struct model *model, struct model_qp *qp)
{
	qp->client.pd = prm_get(qpc, &qp->context, pd);
	qp->client.any_pd = prm_get(qpc, &qp->context, st) == PRM_QP_ST_REG_UMR;
	qp->client.fast_register = prm_get(qpc, &qp->context, fre);
	qp->holds_pd = card_hold(model, CARD_PD, qp->client.pd);
	if (!qp->holds_pd && !qp->client.any_pd)
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no PD %#x",
				   qp->client.pd);
	return PRM_CMD_STAT_OK;
}

static int make_receive_queue(struct model *model, struct model_qp *qp)
{
	const struct prm_qpc *context = &qp->context;
	unsigned int type = prm_get(qpc, context, rq_type);
	unsigned int log_stride = prm_get(qpc, context, log_rq_stride) + LOG_SEGMENT_SIZE;
	uint32_t srqn = prm_get(qpc, context, srqn_rmpn_xrqn);

	/* Linux gives XRC QPs and DC initiators the type of an SRQ, which they never use. */
	if (type == PRM_ZERO_LEN_RQ || (type == PRM_SRQ_RQ && !qp->transport->has_receive_queue))
		return PRM_CMD_STAT_OK;
	if (!qp->transport->has_receive_queue)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "a %s QP has no receive queue", qp->transport->name);
	if (type == PRM_SRQ_RQ) {
		qp->srq = model_srq_find(model->engine, srqn);
		if (!qp->srq)
			return card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no RMP %#x",
					   srqn);
		qp->srq->users++;
		if (qp->srq->ring.strides.count)
			return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
					   "a QP's RMP cannot be divided into strides");
		qp->rq = &qp->srq->ring;
	} else if (type == PRM_NON_ZERO_RQ && 1U << log_stride <= MAX_RECEIVE_WQE) {
		qp->own_rq = (struct receive_ring){ qp->engine, &qp->owner,
						    .log_size = prm_get(qpc, context, log_rq_size),
						    .log_stride = log_stride };
		qp->rq = &qp->own_rq;
		qp->sq.offset = align_up(1U << (qp->rq->log_size + log_stride), PRM_SEND_WQE_BB);
	} else {
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "this card has no receive queue of type %u and stride 2^%u",
				   type, log_stride);
	}
	return model_cq_hold(qp->engine, prm_get(qpc, context, cqn_rcv), &qp->receive_cq);
}

static int make_send_queue(struct model *model, struct model_qp *qp)
{
	if (prm_get(qpc, &qp->context, no_sq))
		return PRM_CMD_STAT_OK;
	if (!qp->transport->has_send_queue)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR, "a %s QP has no send queue",
				   qp->transport->name);
	return send_ring_open(&qp->sq, prm_get(qpc, &qp->context, uar_page),
			      prm_get(qpc, &qp->context, cqn_snd));
}

/* One buffer holds the receive queue, and then the send queue. */
static int open_buffers(struct model *model, struct model_qp *qp, const struct command *command)
{
	const struct prm_create_qp_in *in = command->in;
	const struct prm_qpc *context = &qp->context;
	uint64_t size = qp->sq.offset + (qp->sq.cq ? PRM_SEND_WQE_BB << qp->sq.log_size : 0);
	struct mmu_buffer_place place = { .in_umem = prm_get(create_qp_in, in, wq_umem_valid),
					  .umem = prm_get(create_qp_in, in, wq_umem_id),
					  .umem_offset =
						  prm_get64(create_qp_in, in, wq_umem_offset),
					  .list = prm_bytes(create_qp_in, in, pas),
					  .log_page_size = prm_get(qpc, context, log_page_size),
					  .page_offset = prm_get(qpc, context, page_offset) };
	int status;

	if (!size)
		return PRM_CMD_STAT_OK;
	status = mmu_buffer_open_ring(model, &qp->owner.ring, command, &place, size);
	if (status)
		return status;
	return mmu_buffer_open_record(
		model, &qp->owner.record, prm_get(qpc, context, dbr_umem_valid),
		prm_get(qpc, context, dbr_umem_id), prm_get64(qpc, context, dbr_addr));
}

static int take_number(struct model *model, struct model_qp *qp)
{
	if (!registry_add(&qp->engine->owners, &qp->owner, &qp->owner.number))
		return card_refuse(model, PRM_CMD_STAT_LIM_ERR, "all %u QPs are in use",
				   qp->engine->owners.count);
	qp->client.qpn = qp->owner.number;
	if (prm_get(qpc, &qp->context, st) == PRM_QP_ST_QP1)
		qp->engine->gsi = qp;

	/* Completions carry the SRQ's number for software that gives no index of its own. */
	qp->owner.user_index = prm_get(qpc, &qp->context, user_index);
	if (qp->owner.user_index == NO_USER_INDEX ||
	    !prm_get(cmd_hca_cap, &model->caps, cqe_version))
		qp->owner.user_index = qp->srq ? qp->srq->owner.number : 0;
	return PRM_CMD_STAT_OK;
}

static int build(struct model *model, struct model_qp *qp, const struct command *command)
{
	int status = choose_transport(model, qp);

	if (!status)
		status = join_domain(model, qp);
	if (!status && qp->transport->open)
		status = qp->transport->open(qp);
	if (!status)
		status = make_receive_queue(model, qp);
	if (!status)
		status = make_send_queue(model, qp);
	if (!status)
		status = open_buffers(model, qp, command);
	return status ? status : take_number(model, qp);
}

static void dismantle(struct model *model, struct model_qp *qp)
{
	model_qp_stop(qp);
	xrc_close(qp);
	owner_close_buffers(model, &qp->owner);
	send_ring_close(&qp->sq);
	model_cq_release(qp->receive_cq);
	if (qp->srq)
		qp->srq->users--;
	if (qp->holds_pd)
		card_release(model, CARD_PD, qp->client.pd);
	heap_free(qp);
}

static void fail(struct queue_owner *owner)
{
	model_qp_break(container_of(owner, struct model_qp, owner), PRM_EVENT_TYPE_WQ_CATAS_ERROR);
}

static void forget(struct queue_owner *owner)
{
	struct model_qp *qp = container_of(owner, struct model_qp, owner);

	notes_close(qp);
	heap_free(qp->dc.connection);
	heap_free(qp);
}

const struct owner_type model_qp_type = { "QP", fail, forget };

static struct model_qp *allocate(struct engine *engine, const struct prm_qpc *context)
{
	unsigned int log_sq_size = prm_get(qpc, context, log_sq_size);
	uint32_t flights = 1U << min_u64(log_sq_size, LOG_MAX_WINDOW);
	struct model_qp *qp = heap_alloc(sizeof(*qp) + flights * sizeof(qp->flights[0]));

	if (!qp)
		return NULL;
	qp->engine = engine;
	qp->context = *context;
	qp->owner.type = &model_qp_type;
	qp->flight_mask = flights - 1;
	send_ring_init(&qp->sq, engine, &qp->owner, requester_run);
	qp->sq.log_size = log_sq_size;
	if (prm_get(qpc, context, latency_sensitive))
		qp->sq.task.queue = &engine->urgent;
	qp->answer_task = (struct task){ LIST_INITIALIZER(qp->answer_task.link), &engine->answering,
					 replies_run };
	list_init(&qp->on_xrc_srq);
	timer_init(&qp->timer, model_qp_expire);
	return qp;
}

int model_qp_create(struct model *model, const struct command *command, struct model_qp **result)
{
	const struct prm_create_qp_in *in = command->in;
	struct model_qp *qp = allocate(model->engine, prm_child(create_qp_in, in, qpc));
	int status;

	if (!qp) {
		card_refuse(model, PRM_CMD_STAT_NO_RES_ERR, "no memory for a QP");
		return PRM_CMD_STAT_NO_RES_ERR;
	}
	status = build(model, qp, command);
	if (status)
		dismantle(model, qp);
	else
		*result = qp;
	return status;
}

void model_qp_destroy(struct model_qp *qp)
{
	registry_remove(&qp->engine->owners, qp->owner.number);
	dismantle(qp->engine->model, qp);
}

int handle_create_qp(struct model *model, struct command *command)
{
	const struct prm_create_qp_in *in = command->in;
	struct prm_create_qp_out *out = command->out;
	struct model_qp *qp;
	int status;

	if (prm_get(qpc, prm_child(create_qp_in, in, qpc), st) == PRM_QP_ST_DCT)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "a DC target is made by CREATE_DCT");
	status = model_qp_create(model, command, &qp);
	if (status)
		return status;
	card_account(model, sizeof(qp->context));
	prm_set(create_qp_out, out, qpn, qp->owner.number);
	return PRM_CMD_STAT_OK;
}

bool engine_has_qp(struct model *model, uint32_t number)
{
	const struct model_qp *qp = qp_find(model->engine, number);

	return qp && !qp->dc.connection;
}

struct model_qp *model_qp_named(struct model *model, const struct command *command)
{
	const struct prm_destroy_qp_in *in = command->in;
	uint32_t number = prm_get(destroy_qp_in, in, qpn);

	if (engine_has_qp(model, number))
		return qp_find(model->engine, number);
	card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no QP %#x", number);
	return NULL;
}

int handle_destroy_qp(struct model *model, struct command *command)
{
	struct model_qp *qp = model_qp_named(model, command);

	if (!qp)
		return PRM_CMD_STAT_BAD_RES_ERR;
	if (qp->groups)
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_STATE_ERR,
				   "QP %#x is still in a multicast group", qp->owner.number);
	if (model->engine->check)
		check_qp_ends(&qp->sq);
	if (model->engine->gsi == qp)
		model->engine->gsi = NULL;
	card_account(model, -(int64_t)sizeof(qp->context));
	model_qp_destroy(qp);
	return PRM_CMD_STAT_OK;
}

int handle_query_qp(struct model *model, struct command *command)
{
	struct prm_query_qp_out *out = command->out;
	struct prm_qpc *context = prm_child(query_qp_out, out, qpc);
	const struct model_qp *qp = model_qp_named(model, command);

	if (!qp)
		return PRM_CMD_STAT_BAD_RES_ERR;
	*context = qp->context;
	prm_set(qpc, context, state, qp->state);
	prm_set(qpc, context, next_send_psn, qp->requester.sent);
	prm_set(qpc, context, last_acked_psn, qp->requester.acked - 1);
	prm_set(qpc, context, next_rcv_psn, qp->responder.expected);
	prm_set(qpc, context, rmsn, qp->responder.msn);
	prm_set(qpc, context, hw_sq_wqebb_counter, qp->sq.fetched);
	prm_set(qpc, context, sw_sq_wqebb_counter, qp->sq.posted);
	prm_set(qpc, context, hw_rq_counter, qp->own_rq.taken);
	prm_set(qpc, context, sw_rq_counter, qp->own_rq.posted);
	return PRM_CMD_STAT_OK;
}

void model_qp_complete(struct model_qp *qp, struct model_cq *cq, struct prm_cqe *cqe,
		       const void *data, uint32_t length)
{
	prm_set(cqe, cqe, qpn, qp_visible_number(qp));
	owner_complete(&qp->owner, cq, cqe, data, length);
}

void model_qp_post_event(struct model_qp *qp, enum prm_event event)
{
	if (!qp->dc.connection)
		engine_post_event(qp->engine, event, qp->owner.number);
}

void model_qp_trace_failure(const struct model_qp *qp, const char *what, uint16_t index,
			    uint8_t syndrome)
{
	static const char *const names[] = {
		[PRM_CQE_SYNDROME_LOCAL_LENGTH_ERR] = "local length error",
		[PRM_CQE_SYNDROME_LOCAL_QP_OP_ERR] = "local operation error",
		[PRM_CQE_SYNDROME_LOCAL_PROT_ERR] = "local protection error",
		[PRM_CQE_SYNDROME_MW_BIND_ERR] = "bind error",
		[PRM_CQE_SYNDROME_BAD_RESP_ERR] = "bad response",
		[PRM_CQE_SYNDROME_LOCAL_ACCESS_ERR] = "local access error",
		[PRM_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR] = "invalid request",
		[PRM_CQE_SYNDROME_REMOTE_ACCESS_ERR] = "remote access error",
		[PRM_CQE_SYNDROME_REMOTE_OP_ERR] = "remote operation error",
		[PRM_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR] = "retries exceeded",
		[PRM_CQE_SYNDROME_RNR_RETRY_EXC_ERR] = "RNR retries exceeded",
	};

	log_trace("model: QP %#x: the %s in WQE %u fails (%s): %s", qp_visible_number(qp), what,
		  index, names[syndrome], qp->engine->mmu.why);
}
