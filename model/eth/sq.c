/* SPDX-License-Identifier: MIT */
/* The commands of Ethernet send queues. */
#include "model/eth/sq.h"

#include "util/heap.h"

/* Linux's mlx5e_reset_txqsq_cc_pc() and DPDK's tx_recover_qp() do not clear the record. */
static void leave_reset(struct eth_sq *sq)
{
	if (sq->has_run)
		send_ring_note_old_record(&sq->ring);
	sq->ring.enabled = true;
	sq->has_run = true;
}

static void enter(struct eth_sq *sq, unsigned int state)
{
	const bool was_reset = sq->state == PRM_SQC_STATE_RST;

	sq->state = state;
	if (state == PRM_SQC_STATE_RST) {
		send_ring_reset(&sq->ring);
		sq->segments_sent = 0;
		return;
	}
	if (was_reset)
		leave_reset(sq);
	list_remove(&sq->ring.task.link);
	task_wake(&sq->ring.task);
}

static void fail(struct queue_owner *owner)
{
	struct eth_sq *sq = container_of(owner, struct eth_sq, owner);

	if (sq->state == PRM_SQC_STATE_ERR)
		return;
	enter(sq, PRM_SQC_STATE_ERR);
	eth_queue_report(sq->ring.engine->model, owner, PRM_EVENT_QUEUE_TYPE_SQ);
}

static void forget(struct queue_owner *owner)
{
	heap_free(container_of(owner, struct eth_sq, owner));
}

static const struct owner_type sq_type = { "SQ", fail, forget };

static int check_context(struct model *model, const struct prm_sqc *context)
{
	const struct prm_wq *wq = prm_child(sqc, context, wq);

	if (prm_get(sqc, context, state) != PRM_SQC_STATE_RST)
		return bad_parameter(model, "an SQ starts in the reset state");
	if (prm_get(sqc, context, hairpin) || prm_get(sqc, context, allow_swp) ||
	    prm_get(sqc, context, allow_multi_pkt_send_wqe) || prm_get(wq, wq, wq_signature) ||
	    prm_get(sqc, context, ts_format) > PRM_TIMESTAMP_FORMAT_DEFAULT)
		return bad_parameter(model, "this card's SQs have no hairpin, software parser, "
					    "multi-packet WQEs, signatures or real-time clock");
	if (prm_get(sqc, context, tis_lst_sz) > 1)
		return bad_parameter(model, "an SQ has at most one TIS");
	if (prm_get(wq, wq, wq_type) != PRM_WQ_TYPE_CYCLIC ||
	    1U << prm_get(wq, wq, log_wq_stride) != PRM_SEND_WQE_BB ||
	    prm_get(wq, wq, log_wq_sz) > LOG_MAX_QUEUE_SIZE)
		return bad_parameter(model, "an SQ is cyclic, with at most 2^%u blocks of %u bytes",
				     LOG_MAX_QUEUE_SIZE, PRM_SEND_WQE_BB);
	return PRM_CMD_STAT_OK;
}

static int build(struct model *model, struct eth_sq *sq, const struct command *command)
{
	const struct prm_create_sq_in *in = command->in;
	const struct prm_sqc *context = prm_child(create_sq_in, in, ctx);
	const struct prm_wq *wq = prm_child(sqc, context, wq);
	int status;

	if (!card_hold(model, CARD_PD, prm_get(wq, wq, pd)))
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no PD %#x",
				   prm_get(wq, wq, pd));
	sq->client = (struct mmu_client){ .pd = prm_get(wq, wq, pd),
					  .qpn = prm_max(mkc, qpn),
					  .reserved_lkey = prm_get(sqc, context, rlky),
					  .fast_register = prm_get(sqc, context, reg_umr) };
	if (prm_get(sqc, context, tis_lst_sz)) {
		sq->tis = eth_object_find(model, ETH_TIS, prm_get(sqc, context, tis_num_0));
		if (!sq->tis)
			return PRM_CMD_STAT_BAD_RES_ERR;
		sq->tis->object.users++;
	}
	sq->context = *context;
	sq->owner.user_index = prm_get(sqc, context, user_index);
	sq->ring.log_size = prm_get(wq, wq, log_wq_sz);
	status = send_ring_open(&sq->ring, prm_get(wq, wq, uar_page), prm_get(sqc, context, cqn));
	if (!status)
		status = owner_open_buffers(model, &sq->owner, command, wq);
	return status ? status : eth_queue_add(model, &sq->owner);
}

static void dismantle(struct model *model, struct eth_sq *sq)
{
	owner_close_buffers(model, &sq->owner);
	send_ring_close(&sq->ring);
	if (sq->tis)
		sq->tis->object.users--;
	card_release(model, CARD_PD, sq->client.pd);
	heap_free(sq);
}

static int create_sq(struct model *model, struct command *command)
{
	const struct prm_create_sq_in *in = command->in;
	struct prm_create_sq_out *out = command->out;
	int status = check_context(model, prm_child(create_sq_in, in, ctx));
	struct eth_sq *sq;

	if (status)
		return status;
	sq = heap_alloc(sizeof(*sq));
	if (!sq)
		return card_refuse(model, PRM_CMD_STAT_NO_RES_ERR, "no memory for an SQ");
	sq->owner.type = &sq_type;
	send_ring_init(&sq->ring, model->engine, &sq->owner, eth_sq_run);
	status = build(model, sq, command);
	if (status)
		dismantle(model, sq);
	else
		prm_set(create_sq_out, out, sqn, sq->owner.number);
	return status;
}

/* Each command on an SQ has its number in the same place. */
static struct eth_sq *named_sq(struct model *model, const struct command *command)
{
	const struct prm_destroy_sq_in *in = command->in;
	uint32_t number = prm_get(destroy_sq_in, in, sqn);
	struct queue_owner *owner = owner_find(model->engine, number, &sq_type);

	if (owner)
		return container_of(owner, struct eth_sq, owner);
	card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no SQ %#x", number);
	return NULL;
}

static int modify_sq(struct model *model, struct command *command)
{
	const struct prm_modify_sq_in *in = command->in;
	unsigned int to = prm_get(sqc, prm_child(modify_sq_in, in, ctx), state);
	struct eth_sq *sq = named_sq(model, command);
	int status;

	if (!sq)
		return PRM_CMD_STAT_BAD_RES_ERR;
	if (prm_get64(modify_sq_in, in, modify_bitmask))
		return bad_parameter(model, "only the state of an SQ can be changed");
	status = eth_queue_check_transition(model, &sq->owner, sq->state,
					    prm_get(modify_sq_in, in, sq_state), to);
	if (!status)
		enter(sq, to);
	return status;
}

static int query_sq(struct model *model, struct command *command)
{
	struct prm_query_sq_out *out = command->out;
	struct prm_sqc *context = prm_child(query_sq_out, out, sq_context);
	const struct eth_sq *sq = named_sq(model, command);

	if (!sq)
		return PRM_CMD_STAT_BAD_RES_ERR;
	*context = sq->context;
	prm_set(sqc, context, state, sq->state);
	prm_set(wq, prm_child(sqc, context, wq), hw_counter, sq->ring.fetched);
	prm_set(wq, prm_child(sqc, context, wq), sw_counter, sq->ring.posted);
	return PRM_CMD_STAT_OK;
}

static int destroy_sq(struct model *model, struct command *command)
{
	struct eth_sq *sq = named_sq(model, command);

	if (!sq)
		return PRM_CMD_STAT_BAD_RES_ERR;
	eth_queue_remove(model, &sq->owner);
	dismantle(model, sq);
	return PRM_CMD_STAT_OK;
}

const struct command_handler eth_sq_commands[] = {
	ETH_COMMAND(CREATE_SQ, create_sq),
	ETH_COMMAND(MODIFY_SQ, modify_sq),
	ETH_COMMAND(QUERY_SQ, query_sq),
	ETH_COMMAND(DESTROY_SQ, destroy_sq),
	{},
};
