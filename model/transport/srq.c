/* SPDX-License-Identifier: MIT */
/* The commands of shared receive queues, which the card calls receive memory pools. */
#include "model/transport/srq.h"

#include "util/heap.h"

#define SMALLEST_STRIDE (sizeof(struct prm_wqe_srq_next) + sizeof(struct prm_wqe_data))

static int build(struct model *model, struct srq *srq, const struct command *command)
{
	const struct prm_create_rmp_in *in = command->in;
	const struct prm_wq *wq = prm_child(rmpc, prm_child(create_rmp_in, in, ctx), wq);
	unsigned int log_size = prm_get(wq, wq, log_wq_sz);
	unsigned int log_stride = prm_get(wq, wq, log_wq_stride);
	struct buffer_place place = { .in_umem = prm_get(wq, wq, wq_umem_valid),
				      .umem = prm_get(wq, wq, wq_umem_id),
				      .umem_offset = prm_get64(wq, wq, wq_umem_offset),
				      .list = prm_bytes(wq, wq, pas),
				      .log_page_size = prm_get(wq, wq, log_wq_pg_sz),
				      .page_offset = prm_get(wq, wq, page_offset) };
	int status;

	if (prm_get(rmpc, &srq->context, state) != PRM_RMPC_STATE_RDY ||
	    prm_get(wq, wq, wq_type) != PRM_WQ_TYPE_LINKED_LIST || prm_get(wq, wq, wq_signature))
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "an RMP starts ready, as a linked list with no signatures");
	if (log_size > LOG_MAX_QUEUE_SIZE || 1U << log_stride < SMALLEST_STRIDE ||
	    1U << log_stride > MAX_RECEIVE_WQE)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "an RMP has at most 2^%u entries of %zu to %u bytes",
				   LOG_MAX_QUEUE_SIZE, SMALLEST_STRIDE, MAX_RECEIVE_WQE);
	srq->queue = (struct receive_queue){ &srq->ring, &srq->record, .log_size = log_size,
					     .log_stride = log_stride };
	srq->limit = prm_get(wq, wq, lwm);

	status =
		buffer_open_ring(model, &srq->ring, command, &place, 1U << (log_size + log_stride));
	if (status)
		return status;
	status = buffer_open_record(model, &srq->record, prm_get(wq, wq, dbr_umem_valid),
				    prm_get(wq, wq, dbr_umem_id), prm_get64(wq, wq, dbr_addr));
	if (status)
		return status;
	if (!registry_add(&model->engine->srqs, srq, &srq->number))
		return card_refuse(model, PRM_CMD_STAT_LIM_ERR, "all %u RMPs are in use",
				   model->engine->srqs.count);
	return PRM_CMD_STAT_OK;
}

static void dismantle(struct model *model, struct srq *srq)
{
	buffer_close(model, &srq->record);
	buffer_close(model, &srq->ring);
	card_release(model, CARD_PD, srq->pd);
	heap_free(srq);
}

void srq_forget(void *object)
{
	struct srq *srq = object;

	buffer_forget(&srq->ring);
	heap_free(srq);
}

int handle_create_srq(struct model *model, struct command *command)
{
	const struct prm_create_rmp_in *in = command->in;
	struct prm_create_rmp_out *out = command->out;
	const struct prm_rmpc *context = prm_child(create_rmp_in, in, ctx);
	uint32_t pd = prm_get(wq, prm_child(rmpc, context, wq), pd);
	struct srq *srq = heap_alloc(sizeof(*srq));
	int status;

	if (!srq)
		return card_refuse(model, PRM_CMD_STAT_NO_RES_ERR, "no memory for an RMP");
	if (!card_hold(model, CARD_PD, pd)) {
		heap_free(srq);
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no PD %#x", pd);
	}
	srq->pd = pd;
	srq->context = *context;
	status = build(model, srq, command);
	if (status) {
		dismantle(model, srq);
		return status;
	}
	card_account(model, sizeof(*context));
	prm_set(create_rmp_out, out, rmpn, srq->number);
	return PRM_CMD_STAT_OK;
}

/* Each command on an RMP has its number in the same place. */
static struct srq *named_srq(struct model *model, const struct command *command)
{
	const struct prm_destroy_rmp_in *in = command->in;
	uint32_t number = prm_get(destroy_rmp_in, in, rmpn);
	struct srq *srq = registry_get(&model->engine->srqs, number);

	if (!srq)
		card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no RMP %#x", number);
	return srq;
}

int handle_modify_srq(struct model *model, struct command *command)
{
	const struct prm_modify_rmp_in *in = command->in;
	const struct prm_rmpc *context = prm_child(modify_rmp_in, in, ctx);
	uint32_t limit = prm_get(wq, prm_child(rmpc, context, wq), lwm);
	struct srq *srq = named_srq(model, command);

	if (!srq)
		return PRM_CMD_STAT_BAD_RES_ERR;
	if (prm_get(modify_rmp_in, in, rmp_state) != PRM_RMPC_STATE_RDY ||
	    prm_get(rmpc, context, state) != PRM_RMPC_STATE_RDY)
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_STATE_ERR,
				   "an RMP can only go from ready to ready");
	if (!prm_get(rmp_bitmask, prm_child(modify_rmp_in, in, bitmask), lwm))
		return PRM_CMD_STAT_OK;
	if (limit >> srq->queue.log_size)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "a limit of %u is not below the size of RMP %#x", limit,
				   srq->number);
	srq->limit = limit;
	return PRM_CMD_STAT_OK;
}

int handle_query_srq(struct model *model, struct command *command)
{
	struct prm_query_rmp_out *out = command->out;
	struct prm_rmpc *context = prm_child(query_rmp_out, out, rmp_context);
	struct prm_wq *wq = prm_child(rmpc, context, wq);
	const struct srq *srq = named_srq(model, command);

	if (!srq)
		return PRM_CMD_STAT_BAD_RES_ERR;
	*context = srq->context;
	prm_set(wq, wq, lwm, srq->limit);
	prm_set(wq, wq, hw_counter, srq->queue.taken);
	prm_set(wq, wq, sw_counter, srq->queue.posted);
	return PRM_CMD_STAT_OK;
}

int handle_destroy_srq(struct model *model, struct command *command)
{
	struct srq *srq = named_srq(model, command);

	if (!srq)
		return PRM_CMD_STAT_BAD_RES_ERR;
	if (srq->users)
		return card_refuse(model, PRM_CMD_STAT_RES_BUSY, "%u QPs still use RMP %#x",
				   srq->users, srq->number);
	registry_remove(&model->engine->srqs, srq->number);
	card_account(model, -(int64_t)sizeof(srq->context));
	dismantle(model, srq);
	return PRM_CMD_STAT_OK;
}
