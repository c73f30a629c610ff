/* SPDX-License-Identifier: MIT */
/* The commands of shared receive queues, which the card calls receive memory pools. */
#include "model/queue/srq.h"

#include "util/heap.h"

static int build(struct model *model, struct model_srq *srq, const struct command *command)
{
	const struct prm_create_rmp_in *in = command->in;
	const struct prm_wq *wq = prm_child(rmpc, prm_child(create_rmp_in, in, ctx), wq);
	int status;

	if (prm_get(rmpc, &srq->context, state) != PRM_RMPC_STATE_RDY)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR, "an RMP starts ready");
	status = receive_ring_open(&srq->ring, model->engine, &srq->owner, command, wq,
				   !prm_get(rmpc, &srq->context, basic_cyclic_rcv_wqe));
	if (status)
		return status;
	srq->ring.limit = prm_get(wq, wq, lwm);
	if (!registry_add(&model->engine->srqs, srq, &srq->owner.number))
		return card_refuse(model, PRM_CMD_STAT_LIM_ERR, "all %u RMPs are in use",
				   model->engine->srqs.count);
	return PRM_CMD_STAT_OK;
}

static void dismantle(struct model *model, struct model_srq *srq)
{
	owner_close_buffers(model, &srq->owner);
	card_release(model, CARD_PD, srq->pd);
	heap_free(srq);
}

static void forget(struct queue_owner *owner)
{
	heap_free(container_of(owner, struct model_srq, owner));
}

/* It has no CQ of its own, and trouble with its ring fails the queue that was taking from it. */
static const struct owner_type srq_type = { .name = "SRQ", .forget = forget };

struct model_srq *model_srq_find(struct engine *engine, uint32_t number)
{
	struct model_srq *srq = registry_get(&engine->srqs, number);

	return srq && srq->owner.type == &srq_type ? srq : NULL;
}

int handle_create_srq(struct model *model, struct command *command)
{
	const struct prm_create_rmp_in *in = command->in;
	struct prm_create_rmp_out *out = command->out;
	const struct prm_rmpc *context = prm_child(create_rmp_in, in, ctx);
	uint32_t pd = prm_get(wq, prm_child(rmpc, context, wq), pd);
	struct model_srq *srq = heap_alloc(sizeof(*srq));
	int status;

	if (!srq)
		return card_refuse(model, PRM_CMD_STAT_NO_RES_ERR, "no memory for an RMP");
	if (!card_hold(model, CARD_PD, pd)) {
		heap_free(srq);
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no PD %#x", pd);
	}
	srq->owner.type = &srq_type;
	srq->pd = pd;
	srq->context = *context;
	status = build(model, srq, command);
	if (status) {
		dismantle(model, srq);
		return status;
	}
	card_account(model, sizeof(*context));
	prm_set(create_rmp_out, out, rmpn, srq->owner.number);
	return PRM_CMD_STAT_OK;
}

/* Each command on an RMP has its number in the same place. */
static struct model_srq *named_srq(struct model *model, const struct command *command)
{
	const struct prm_destroy_rmp_in *in = command->in;
	uint32_t number = prm_get(destroy_rmp_in, in, rmpn);
	struct model_srq *srq = model_srq_find(model->engine, number);

	if (!srq)
		card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no RMP %#x", number);
	return srq;
}

int handle_modify_srq(struct model *model, struct command *command)
{
	const struct prm_modify_rmp_in *in = command->in;
	const struct prm_rmpc *context = prm_child(modify_rmp_in, in, ctx);
	uint32_t limit = prm_get(wq, prm_child(rmpc, context, wq), lwm);
	struct model_srq *srq = named_srq(model, command);

	if (!srq)
		return PRM_CMD_STAT_BAD_RES_ERR;
	if (prm_get(modify_rmp_in, in, rmp_state) != PRM_RMPC_STATE_RDY ||
	    prm_get(rmpc, context, state) != PRM_RMPC_STATE_RDY)
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_STATE_ERR,
				   "an RMP can only go from ready to ready");
	if (!prm_get(rmp_bitmask, prm_child(modify_rmp_in, in, bitmask), lwm))
		return PRM_CMD_STAT_OK;
	if (limit >> srq->ring.log_size)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "a limit of %u is not below the size of RMP %#x", limit,
				   srq->owner.number);
	srq->ring.limit = limit;
	return PRM_CMD_STAT_OK;
}

int handle_query_srq(struct model *model, struct command *command)
{
	struct prm_query_rmp_out *out = command->out;
	struct prm_rmpc *context = prm_child(query_rmp_out, out, rmp_context);
	struct prm_wq *wq = prm_child(rmpc, context, wq);
	const struct model_srq *srq = named_srq(model, command);

	if (!srq)
		return PRM_CMD_STAT_BAD_RES_ERR;
	*context = srq->context;
	prm_set(wq, wq, lwm, srq->ring.limit);
	prm_set(wq, wq, hw_counter, srq->ring.taken);
	prm_set(wq, wq, sw_counter, srq->ring.posted);
	return PRM_CMD_STAT_OK;
}

int handle_destroy_srq(struct model *model, struct command *command)
{
	struct model_srq *srq = named_srq(model, command);

	if (!srq)
		return PRM_CMD_STAT_BAD_RES_ERR;
	if (srq->users)
		return card_refuse(model, PRM_CMD_STAT_RES_BUSY, "%u queues still use RMP %#x",
				   srq->users, srq->owner.number);
	registry_remove(&model->engine->srqs, srq->owner.number);
	card_account(model, -(int64_t)sizeof(srq->context));
	dismantle(model, srq);
	return PRM_CMD_STAT_OK;
}
