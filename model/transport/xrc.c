/* SPDX-License-Identifier: MIT */
/* XRC's shared receive queues, and how a responder moves from one to another. */
#include "model/transport/xrc.h"

#include "util/heap.h"

#define LOG_SEGMENT_SIZE 4
#define NO_USER_INDEX prm_max(xrc_srqc, user_index)

struct xrc_srq {
	struct model_srq srq;
	struct model_cq *cq;
	uint32_t xrcd;
	bool holds_pd, holds_xrcd;
	struct list responders; /* the QPs that have it selected */
	struct prm_xrc_srqc context;
};

static struct xrc_srq *to_xrc(struct model_srq *srq)
{
	return container_of(srq, struct xrc_srq, srq);
}

static void forget(struct queue_owner *owner)
{
	heap_free(container_of(owner, struct xrc_srq, srq.owner));
}

static const struct owner_type xrc_srq_type = { .name = "XRC SRQ", .forget = forget };

/* These share their numbers with RMPs, since drivers keep both kinds in one table. */
static struct xrc_srq *find(struct engine *engine, uint32_t number)
{
	struct model_srq *srq = registry_get(&engine->srqs, number);

	return srq && srq->owner.type == &xrc_srq_type ? to_xrc(srq) : NULL;
}

static int hold_domains(struct model *model, struct xrc_srq *xrc)
{
	xrc->srq.pd = prm_get(xrc_srqc, &xrc->context, pd);
	xrc->xrcd = prm_get(xrc_srqc, &xrc->context, xrcd);
	xrc->holds_pd = card_hold(model, CARD_PD, xrc->srq.pd);
	xrc->holds_xrcd = card_hold(model, CARD_XRCD, xrc->xrcd);
	if (!xrc->holds_pd || !xrc->holds_xrcd)
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no %s %#x",
				   xrc->holds_pd ? "XRCD" : "PD",
				   xrc->holds_pd ? xrc->xrcd : xrc->srq.pd);
	return model_cq_hold(model->engine, prm_get(xrc_srqc, &xrc->context, cqn), &xrc->cq);
}

static int open_ring(struct model *model, struct xrc_srq *xrc, const struct command *command)
{
	const struct prm_create_xrc_srq_in *in = command->in;
	const struct prm_xrc_srqc *context = &xrc->context;
	struct queue_owner *owner = &xrc->srq.owner;
	unsigned int log_size = prm_get(xrc_srqc, context, log_xrc_srq_size);
	unsigned int log_stride = prm_get(xrc_srqc, context, log_rq_stride) + LOG_SEGMENT_SIZE;
	const struct mmu_buffer_place place = {
		.in_umem = prm_get(create_xrc_srq_in, in, xrc_srq_umem_valid),
		.umem = prm_get(create_xrc_srq_in, in, xrc_srq_umem_id),
		.umem_offset = prm_get64(create_xrc_srq_in, in, xrc_srq_umem_offset),
		.list = prm_bytes(create_xrc_srq_in, in, pas),
		.log_page_size = prm_get(xrc_srqc, context, log_page_size),
		.page_offset = prm_get(xrc_srqc, context, page_offset),
	};
	int status;

	if (prm_get(xrc_srqc, context, wq_signature))
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "on this card an XRC SRQ has no signatures");
	if (log_stride == LOG_SEGMENT_SIZE || 1U << log_stride > MAX_RECEIVE_WQE)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "an XRC SRQ has entries of %u to %u bytes, not %u",
				   2U << LOG_SEGMENT_SIZE, MAX_RECEIVE_WQE, 1U << log_stride);
	xrc->srq.ring = (struct receive_ring){ model->engine,
					       owner,
					       .limit = prm_get(xrc_srqc, context, lwm),
					       .log_size = log_size,
					       .log_stride = log_stride,
					       .linked = true,
					       .has_header = true };
	status = mmu_buffer_open_ring(model, &owner->ring, command, &place,
				      UINT64_C(1) << (log_size + log_stride));
	if (status)
		return status;
	return mmu_buffer_open_record(
		model, &owner->record, prm_get(xrc_srqc, context, dbr_umem_valid),
		prm_get(xrc_srqc, context, dbr_umem_id), prm_get64(xrc_srqc, context, dbr_addr));
}

static int take_number(struct model *model, struct xrc_srq *xrc)
{
	struct queue_owner *owner = &xrc->srq.owner;

	if (!registry_add(&model->engine->srqs, &xrc->srq, &owner->number))
		return card_refuse(model, PRM_CMD_STAT_LIM_ERR, "all %u SRQs are in use",
				   model->engine->srqs.count);
	owner->user_index = prm_get(xrc_srqc, &xrc->context, user_index);
	if (owner->user_index == NO_USER_INDEX || !prm_get(cmd_hca_cap, &model->caps, cqe_version))
		owner->user_index = owner->number;
	return PRM_CMD_STAT_OK;
}

static void dismantle(struct model *model, struct xrc_srq *xrc)
{
	owner_close_buffers(model, &xrc->srq.owner);
	model_cq_release(xrc->cq);
	if (xrc->holds_xrcd)
		card_release(model, CARD_XRCD, xrc->xrcd);
	if (xrc->holds_pd)
		card_release(model, CARD_PD, xrc->srq.pd);
	heap_free(xrc);
}

int handle_create_xrc_srq(struct model *model, struct command *command)
{
	const struct prm_create_xrc_srq_in *in = command->in;
	struct prm_create_xrc_srq_out *out = command->out;
	struct xrc_srq *xrc = heap_alloc(sizeof(*xrc));
	int status;

	if (!xrc)
		return card_refuse(model, PRM_CMD_STAT_NO_RES_ERR, "no memory for an XRC SRQ");
	xrc->srq.owner.type = &xrc_srq_type;
	xrc->context = *prm_child(create_xrc_srq_in, in, xrc_srq_context_entry);
	list_init(&xrc->responders);
	status = hold_domains(model, xrc);
	if (!status)
		status = open_ring(model, xrc, command);
	if (!status)
		status = take_number(model, xrc);
	if (status) {
		dismantle(model, xrc);
		return status;
	}
	card_account(model, sizeof(xrc->context));
	prm_set(create_xrc_srq_out, out, xrc_srqn, xrc->srq.owner.number);
	return PRM_CMD_STAT_OK;
}

static struct xrc_srq *find_or_refuse(struct model *model, uint32_t number)
{
	struct xrc_srq *xrc = find(model->engine, number);

	if (!xrc)
		card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no XRC SRQ %#x", number);
	return xrc;
}

/* Each command on one has its number in the same place. */
static struct xrc_srq *named(struct model *model, const struct command *command)
{
	const struct prm_destroy_xrc_srq_in *in = command->in;

	return find_or_refuse(model, prm_get(destroy_xrc_srq_in, in, xrc_srqn));
}

/* No QP keeps it alive. The rest of a message that was arriving in it will be refused. */
int handle_destroy_xrc_srq(struct model *model, struct command *command)
{
	struct xrc_srq *xrc = named(model, command);

	if (!xrc)
		return PRM_CMD_STAT_BAD_RES_ERR;
	list_for_each(qp, &xrc->responders, struct model_qp, on_xrc_srq)
		xrc_deselect(qp);
	registry_remove(&model->engine->srqs, xrc->srq.owner.number);
	card_account(model, -(int64_t)sizeof(xrc->context));
	dismantle(model, xrc);
	return PRM_CMD_STAT_OK;
}

int handle_query_xrc_srq(struct model *model, struct command *command)
{
	struct prm_query_xrc_srq_out *out = command->out;
	struct prm_xrc_srqc *context = prm_child(query_xrc_srq_out, out, xrc_srq_context_entry);
	const struct xrc_srq *xrc = named(model, command);

	if (!xrc)
		return PRM_CMD_STAT_BAD_RES_ERR;
	*context = xrc->context;
	prm_set(xrc_srqc, context, lwm, xrc->srq.ring.limit);
	prm_set(xrc_srqc, context, wqe_cnt, receive_ring_available(&xrc->srq.ring));
	return PRM_CMD_STAT_OK;
}

int handle_arm_xrc_srq(struct model *model, struct command *command)
{
	const struct prm_arm_xrc_srq_in *in = command->in;
	uint32_t limit = prm_get(arm_xrc_srq_in, in, lwm);
	struct xrc_srq *xrc = named(model, command);

	if (!xrc)
		return PRM_CMD_STAT_BAD_RES_ERR;
	if (command->op_mod != PRM_ARM_XRC_SRQ_IN_OP_MOD_XRC_SRQ || limit >> xrc->srq.ring.log_size)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "XRC SRQ %#x is armed with op_mod 1, and a limit below its size",
				   xrc->srq.owner.number);
	xrc->srq.ring.limit = limit;
	return PRM_CMD_STAT_OK;
}

/* Linux names an XRC SRQ and a receive CQ in every XRC QP, though no message ever goes to them. */
int xrc_open(struct model_qp *qp)
{
	struct model *model = qp->engine->model;
	const struct prm_qpc *context = &qp->context;

	if (prm_get(qpc, context, rq_type) == PRM_SRQ_RQ &&
	    !find_or_refuse(model, prm_get(qpc, context, srqn_rmpn_xrqn)))
		return PRM_CMD_STAT_BAD_RES_ERR;
	if (!cq_find(qp->engine, prm_get(qpc, context, cqn_rcv)))
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no CQ %#x",
				   prm_get(qpc, context, cqn_rcv));
	qp->holds_xrcd = card_hold(model, CARD_XRCD, prm_get(qpc, context, xrcd));
	if (!qp->holds_xrcd)
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no XRCD %#x",
				   prm_get(qpc, context, xrcd));
	return PRM_CMD_STAT_OK;
}

void xrc_close(struct model_qp *qp)
{
	if (qp->holds_xrcd)
		card_release(qp->engine->model, CARD_XRCD, prm_get(qpc, &qp->context, xrcd));
}

void xrc_add_headers(const struct model_qp *qp, const struct model_wqe *wqe, struct packet *packet)
{
	packet->srqn =
		prm_get(wqe_xrc, (const struct prm_wqe_xrc *)wqe->address, xrc_srqn) & PSN_MASK;
}

struct model_srq *xrc_find_srq(struct model_qp *qp, const struct packet *request)
{
	struct xrc_srq *xrc = find(qp->engine, request->srqn);
	uint32_t xrcd = prm_get(qpc, &qp->context, xrcd);

	if (unlikely(qp->sq.cq))
		mmu_explain(&qp->engine->mmu, "it is an XRC send QP, and takes no requests");
	else if (unlikely(!xrc || xrc->xrcd != xrcd))
		mmu_explain(&qp->engine->mmu, "its XRC domain %#x has no SRQ %#x", xrcd,
			    request->srqn);
	else
		return &xrc->srq;
	return NULL;
}

bool xrc_select(struct model_qp *qp, const struct packet *request)
{
	struct model_srq *srq;

	if (likely(qp->srq && qp->srq->owner.number == request->srqn))
		return true;
	srq = xrc_find_srq(qp, request);
	if (!srq)
		return false;
	if (qp->responder.kind || qp->responder.holding)
		return explain(qp->engine, "a message moves to SRQ %#x half way", request->srqn);

	xrc_deselect(qp);
	list_append(&to_xrc(srq)->responders, &qp->on_xrc_srq);
	qp->srq = srq;
	qp->rq = &srq->ring;
	qp->receive_cq = to_xrc(srq)->cq;
	qp->client.pd = srq->pd;
	qp->owner.user_index = srq->owner.user_index;
	return true;
}

void xrc_deselect(struct model_qp *qp)
{
	if (list_empty(&qp->on_xrc_srq))
		return;
	list_remove(&qp->on_xrc_srq);
	qp->srq = NULL;
	qp->rq = NULL;
	qp->receive_cq = NULL;
	qp->client.pd = prm_get(qpc, &qp->context, pd);
	qp->responder.holding = false;
	qp->faults[FAULT_PLACE].state = FAULT_NONE;
}
