/* SPDX-License-Identifier: MIT */
/* The commands of Ethernet receive queues, and their error state. */
#include "model/eth/rq.h"

#include "util/heap.h"

/* False if a list cannot be followed. A cyclic ring's WQEs need not be read. */
static bool flush_next(struct eth_rq *rq)
{
	struct receive_ring *ring = &rq->own_ring;
	struct receive receive;
	uint16_t index;

	if (!ring->linked)
		index = ring->taken++;
	else if (receive_ring_take(ring, &receive, &index) != RECEIVE_TAKEN)
		return false;
	eth_rq_complete_in_error(rq, index, PRM_CQE_SYNDROME_WR_FLUSH_ERR);
	return true;
}

static void flush(struct engine *engine, struct timer *timer)
{
	struct eth_rq *rq = container_of(timer, struct eth_rq, flush_timer);
	struct receive_ring *ring = &rq->own_ring;

	if (rq->rmp || !prm_get(rqc, &rq->context, flush_in_error_en) || rq->cq->broken ||
	    !receive_ring_read_record(ring))
		return;
	if (ring->strides.left) {
		ring->strides.left = 0;
		eth_rq_complete_in_error(rq, ring->strides.wqe, PRM_CQE_SYNDROME_WR_FLUSH_ERR);
	}
	while (receive_ring_available(ring)) {
		if (!flush_next(rq))
			return;
	}
	rq->flush_interval = receive_flush_interval(rq->flush_interval);
	timer_start(&engine->timers, timer, engine->model->now + rq->flush_interval);
}

void eth_rq_fail(struct eth_rq *rq)
{
	if (rq->state == PRM_RQC_STATE_ERR)
		return;
	rq->state = PRM_RQC_STATE_ERR;
	rq->flush_interval = 0;
	timer_start(&rq->engine->timers, &rq->flush_timer, rq->engine->model->now);
}

static void fail(struct queue_owner *owner)
{
	struct eth_rq *rq = container_of(owner, struct eth_rq, owner);

	if (rq->state != PRM_RQC_STATE_ERR)
		eth_queue_report(rq->engine->model, owner, PRM_EVENT_QUEUE_TYPE_RQ);
	eth_rq_fail(rq);
}

static void forget(struct queue_owner *owner)
{
	heap_free(container_of(owner, struct eth_rq, owner));
}

static const struct owner_type rq_type = { "RQ", fail, forget };

struct eth_rq *eth_rq_find(struct model *model, uint32_t number)
{
	struct queue_owner *owner = owner_find(model->engine, number, &rq_type);

	if (owner)
		return container_of(owner, struct eth_rq, owner);
	card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no RQ %#x", number);
	return NULL;
}

/* Counter set 0 stands for none. */
static int check_counter_set(struct model *model, const struct prm_rqc *context)
{
	unsigned int set = prm_get(rqc, context, counter_set_id);

	if (set && !eth_of(model)->q_counters[set].allocated)
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no counter set %u",
				   set);
	return PRM_CMD_STAT_OK;
}

static int check_context(struct model *model, const struct prm_rqc *context)
{
	if (prm_get(rqc, context, state) != PRM_RQC_STATE_RST)
		return bad_parameter(model, "an RQ starts in the reset state");
	if (prm_get(rqc, context, hairpin) || prm_get(rqc, context, delay_drop_en) ||
	    prm_get(rqc, context, scatter_fcs) ||
	    prm_get(rqc, context, ts_format) > PRM_TIMESTAMP_FORMAT_DEFAULT)
		return bad_parameter(
			model,
			"this card's RQs have no hairpin, delayed drop, FCS or real-time clock");
	if (prm_get(rqc, context, mem_rq_type) > PRM_RQC_MEM_RQ_TYPE_MEMORY_RQ_RMP)
		return bad_parameter(model, "an RQ's buffers are its own or an RMP's");
	return check_counter_set(model, context);
}

static int use_rmp(struct model *model, struct eth_rq *rq)
{
	uint32_t number = prm_get(rqc, &rq->context, rmpn);

	rq->rmp = model_srq_find(model->engine, number);
	if (!rq->rmp)
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no RMP %#x", number);
	rq->rmp->users++;
	rq->ring = &rq->rmp->ring;
	rq->client.pd = rq->rmp->pd;
	return PRM_CMD_STAT_OK;
}

static int make_ring(struct model *model, struct eth_rq *rq, const struct command *command)
{
	const struct prm_create_rq_in *in = command->in;
	const struct prm_wq *wq = prm_child(rqc, prm_child(create_rq_in, in, ctx), wq);
	uint32_t pd = prm_get(wq, wq, pd);

	/* Linux's RQ for frames that are to be dropped has no PD, and is never given a buffer. */
	if (pd && !card_hold(model, CARD_PD, pd))
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no PD %#x", pd);
	rq->client.pd = pd;
	rq->ring = &rq->own_ring;
	return receive_ring_open(rq->ring, model->engine, &rq->owner, command, wq, false);
}

static void dismantle(struct model *model, struct eth_rq *rq)
{
	timer_cancel(&rq->engine->timers, &rq->flush_timer);
	owner_close_buffers(model, &rq->owner);
	model_cq_release(rq->cq);
	if (rq->rmp)
		rq->rmp->users--;
	else
		card_release(model, CARD_PD, rq->client.pd);
	heap_free(rq);
}

static int create_rq(struct model *model, struct command *command)
{
	const struct prm_create_rq_in *in = command->in;
	const struct prm_rqc *context = prm_child(create_rq_in, in, ctx);
	struct prm_create_rq_out *out = command->out;
	int status = check_context(model, context);
	struct eth_rq *rq;

	if (status)
		return status;
	rq = heap_alloc(sizeof(*rq));
	if (!rq)
		return card_refuse(model, PRM_CMD_STAT_NO_RES_ERR, "no memory for an RQ");
	rq->owner.type = &rq_type;
	rq->owner.user_index = prm_get(rqc, context, user_index);
	rq->engine = model->engine;
	rq->context = *context;
	rq->client.qpn = prm_max(mkc, qpn);
	rq->client.reserved_lkey = prm_get(rqc, context, rlky);
	timer_init(&rq->flush_timer, flush);

	status = prm_get(rqc, context, mem_rq_type) == PRM_RQC_MEM_RQ_TYPE_MEMORY_RQ_RMP
			 ? use_rmp(model, rq)
			 : make_ring(model, rq, command);
	if (!status)
		status = model_cq_hold(model->engine, prm_get(rqc, context, cqn), &rq->cq);
	if (!status)
		status = eth_queue_add(model, &rq->owner);
	if (status)
		dismantle(model, rq);
	else
		prm_set(create_rq_out, out, rqn, rq->owner.number);
	return status;
}

/* Each command on an RQ has its number in the same place. */
static struct eth_rq *named_rq(struct model *model, const struct command *command)
{
	const struct prm_destroy_rq_in *in = command->in;

	return eth_rq_find(model, prm_get(destroy_rq_in, in, rqn));
}

static int change_fields(struct model *model, struct eth_rq *rq, const struct prm_rqc *given,
			 uint64_t fields)
{
	const uint64_t vsd = PRM_MODIFY_RQ_IN_MODIFY_BITMASK_VSD;
	const uint64_t counters = PRM_MODIFY_RQ_IN_MODIFY_BITMASK_RQ_COUNTER_SET_ID;

	if (fields & ~(vsd | counters))
		return bad_parameter(model, "fields %#x of an RQ cannot be changed",
				     (unsigned int)(fields & ~(vsd | counters)));
	if (fields & counters) {
		int status = check_counter_set(model, given);

		if (status)
			return status;
		prm_set(rqc, &rq->context, counter_set_id, prm_get(rqc, given, counter_set_id));
	}
	if (fields & vsd)
		prm_set(rqc, &rq->context, vsd, prm_get(rqc, given, vsd));
	return PRM_CMD_STAT_OK;
}

static int modify_rq(struct model *model, struct command *command)
{
	const struct prm_modify_rq_in *in = command->in;
	const struct prm_rqc *given = prm_child(modify_rq_in, in, ctx);
	unsigned int to = prm_get(rqc, given, state);
	struct eth_rq *rq = named_rq(model, command);
	int status;

	if (!rq)
		return PRM_CMD_STAT_BAD_RES_ERR;
	status = eth_queue_check_transition(model, &rq->owner, rq->state,
					    prm_get(modify_rq_in, in, rq_state), to);
	if (!status)
		status = change_fields(model, rq, given,
				       prm_get64(modify_rq_in, in, modify_bitmask));
	if (status)
		return status;
	if (to == PRM_RQC_STATE_ERR)
		eth_rq_fail(rq);
	if (to == PRM_RQC_STATE_RST) {
		timer_stop(&rq->flush_timer);
		receive_ring_reset(&rq->own_ring);
	}
	rq->state = to;
	return PRM_CMD_STAT_OK;
}

static int query_rq(struct model *model, struct command *command)
{
	struct prm_query_rq_out *out = command->out;
	struct prm_rqc *context = prm_child(query_rq_out, out, rq_context);
	const struct eth_rq *rq = named_rq(model, command);

	if (!rq)
		return PRM_CMD_STAT_BAD_RES_ERR;
	*context = rq->context;
	prm_set(rqc, context, state, rq->state);
	prm_set(wq, prm_child(rqc, context, wq), hw_counter, rq->own_ring.taken);
	prm_set(wq, prm_child(rqc, context, wq), sw_counter, rq->own_ring.posted);
	return PRM_CMD_STAT_OK;
}

static int destroy_rq(struct model *model, struct command *command)
{
	struct eth_rq *rq = named_rq(model, command);

	if (!rq)
		return PRM_CMD_STAT_BAD_RES_ERR;
	if (rq->users)
		return card_refuse(model, PRM_CMD_STAT_RES_BUSY,
				   "TIRs or RQTs still lead to RQ %#x", rq->owner.number);
	eth_queue_remove(model, &rq->owner);
	dismantle(model, rq);
	return PRM_CMD_STAT_OK;
}

const struct command_handler eth_rq_commands[] = {
	ETH_COMMAND(CREATE_RQ, create_rq),
	ETH_COMMAND(MODIFY_RQ, modify_rq),
	ETH_COMMAND(QUERY_RQ, query_rq),
	ETH_COMMAND(DESTROY_RQ, destroy_rq),
	{},
};
