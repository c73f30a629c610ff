/* SPDX-License-Identifier: MIT */
/*
 * The states of a queue pair, and which fields of its context each transition takes.
 *
 *   RESET -> INIT -> RTR -> RTS <-> SQ error (UC and UD)       any -> error       any -> RESET
 */
#include <string.h>

#include "model/check/hooks.h"
#include "model/transport/xrc.h"
#include "prm/ethernet.h"
#include "util/log.h"

#define LOG_MTU_BASE 7
#define LARGEST_MTU_CODE 5

#define PKEY PRM_QP_OPTPAR_PKEY_INDEX
#define PORT PRM_QP_OPTPAR_PRI_PORT
#define QKEY PRM_QP_OPTPAR_Q_KEY
#define RNR PRM_QP_OPTPAR_RNR_TIMEOUT

static const struct transition {
	uint16_t opcode;
	uint8_t from, to;
} transitions[QP_TRANSITIONS] = {
	[RESET_TO_INIT] = { PRM_CMD_OP_RST2INIT_QP, PRM_QP_STATE_RST, PRM_QP_STATE_INIT },
	[INIT_TO_INIT] = { PRM_CMD_OP_INIT2INIT_QP, PRM_QP_STATE_INIT, PRM_QP_STATE_INIT },
	[INIT_TO_RTR] = { PRM_CMD_OP_INIT2RTR_QP, PRM_QP_STATE_INIT, PRM_QP_STATE_RTR },
	[RTR_TO_RTS] = { PRM_CMD_OP_RTR2RTS_QP, PRM_QP_STATE_RTR, PRM_QP_STATE_RTS },
	[RTS_TO_RTS] = { PRM_CMD_OP_RTS2RTS_QP, PRM_QP_STATE_RTS, PRM_QP_STATE_RTS },
	[SQE_TO_RTS] = { PRM_CMD_OP_SQERR2RTS_QP, PRM_QP_STATE_SQER, PRM_QP_STATE_RTS },
};

#define QPC(name) prm_field_qpc__##name
#define PATH(name) \
	(prm_field_ads__##name + PRM_POSITION(prm_offset_qpc__primary_address_path, -1, 0))

/* A field is taken by one transition always, and by others if their mask has its option. */
static const struct {
	uint32_t position;
	uint16_t opcode;
	uint32_t option;
} fields[] = {
	{ PATH(pkey_index), PRM_CMD_OP_RST2INIT_QP, PKEY },
	{ PATH(vhca_port_num), PRM_CMD_OP_RST2INIT_QP, PORT },
	{ QPC(q_key), PRM_CMD_OP_RST2INIT_QP, QKEY },
	{ QPC(rre), PRM_CMD_OP_RST2INIT_QP, PRM_QP_OPTPAR_RRE },
	{ QPC(rwe), PRM_CMD_OP_RST2INIT_QP, PRM_QP_OPTPAR_RWE },
	{ QPC(rae), PRM_CMD_OP_RST2INIT_QP, PRM_QP_OPTPAR_RAE },
	{ QPC(atomic_mode), PRM_CMD_OP_RST2INIT_QP, PRM_QP_OPTPAR_RAE },
	{ QPC(counter_set_id), PRM_CMD_OP_RST2INIT_QP, 0 },
	{ QPC(mtu), PRM_CMD_OP_INIT2RTR_QP, 0 },
	{ QPC(log_msg_max), PRM_CMD_OP_INIT2RTR_QP, 0 },
	{ QPC(remote_qpn), PRM_CMD_OP_INIT2RTR_QP, 0 },
	{ QPC(next_rcv_psn), PRM_CMD_OP_INIT2RTR_QP, 0 },
	{ QPC(log_rra_max), PRM_CMD_OP_INIT2RTR_QP, 0 },
	{ QPC(min_rnr_nak), PRM_CMD_OP_INIT2RTR_QP, RNR },
	{ QPC(next_send_psn), PRM_CMD_OP_RTR2RTS_QP, 0 },
	{ QPC(log_sra_max), PRM_CMD_OP_RTR2RTS_QP, 0 },
	{ QPC(log_ack_req_freq), PRM_CMD_OP_RTR2RTS_QP, 0 },
	{ QPC(retry_count), PRM_CMD_OP_RTR2RTS_QP, 0 },
	{ QPC(rnr_retry), PRM_CMD_OP_RTR2RTS_QP, 0 },
	{ PATH(ack_timeout), PRM_CMD_OP_RTR2RTS_QP, 0 },
};

static const char *state_name(unsigned int state)
{
	static const char *const names[] = { "RESET", "INIT", "RTR", "RTS", "SQE", "SQD", "ERR" };

	return names[state];
}

static void merge(struct prm_qpc *context, const struct prm_qpc *old, const struct prm_qpc *given,
		  uint16_t opcode, uint32_t options)
{
	*context = *old;
	if (opcode == PRM_CMD_OP_INIT2RTR_QP)
		*prm_child(qpc, context, primary_address_path) =
			*prm_child(qpc, given, primary_address_path);
	if (opcode == PRM_CMD_OP_RST2INIT_QP && prm_get(qpc, given, rlky))
		prm_set(qpc, context, rlky, 1);

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		bool taken = fields[i].opcode == opcode || (fields[i].option & options);

		prm_write(context, fields[i].position,
			  prm_read(taken ? given : old, fields[i].position));
	}
}

static bool check_limits(struct model_qp *qp, const struct prm_qpc *context)
{
	const struct prm_ads *ads = prm_child(qpc, context, primary_address_path);

	if (prm_get(ads, ads, vhca_port_num) != 1)
		return explain(qp->engine, "the card has no port %u",
			       prm_get(ads, ads, vhca_port_num));
	if (prm_get(ads, ads, pkey_index) >= CARD_PKEYS)
		return explain(qp->engine, "the port has no P_Key with index %u",
			       prm_get(ads, ads, pkey_index));
	if (prm_get(qpc, context, log_sra_max) > LOG_MAX_READS ||
	    prm_get(qpc, context, log_rra_max) > LOG_MAX_READS)
		return explain(qp->engine, "at most %u reads and atomics may be outstanding",
			       MAX_READS);
	if (prm_get(qpc, context, rae) && !prm_get(qpc, context, atomic_mode))
		return explain(qp->engine, "rae is set, but no atomic_mode");
	return true;
}

static bool connect_path(struct model_qp *qp, const struct prm_qpc *context)
{
	unsigned int mtu = prm_get(qpc, context, mtu), log_mtu = LOG_MTU_BASE + mtu;
	unsigned int link_mtu = qp->engine->model->config.mtu;
	unsigned int log_message = prm_get(qpc, context, log_msg_max);

	if (!mtu || mtu > LARGEST_MTU_CODE)
		return explain(qp->engine, "%u is not the code of an MTU", mtu);
	if (log_message > LOG_MAX_MESSAGE)
		return explain(qp->engine, "messages are at most 2^%u bytes", LOG_MAX_MESSAGE);
	qp->max_message = 1U << log_message;
	if (!qp->transport->connected) {
		qp->log_mtu = min_u64(log_mtu, log2_down(link_mtu));
		if (qp->transport->single_packet)
			qp->max_message = min_u64(qp->max_message, qp_mtu(qp));
		return true;
	}

	if (!link_path_from_context(qp->engine, &qp->path,
				    prm_child(qpc, context, primary_address_path)))
		return false;
	qp->log_mtu = log_mtu;
	qp->remote_qpn = prm_get(qpc, context, remote_qpn);
	link_path_aim(qp->engine, &qp->path, qp->remote_qpn);
	qp->responder.expected = prm_get(qpc, context, next_rcv_psn);
	qp->path.route.reliable = qp->transport->reliable;
	notes_open(qp);
	return true;
}

static bool adopt_domain(struct model_qp *qp, uint32_t pd)
{
	struct model *model = qp->engine->model;

	if (!card_hold(model, CARD_PD, pd))
		return qp->holds_pd || explain(qp->engine, "there is no PD %#x", pd);
	if (qp->holds_pd)
		card_release(model, CARD_PD, qp->client.pd);
	qp->holds_pd = true;
	qp->client.pd = pd;
	return true;
}

static bool prepare(struct model_qp *qp, uint16_t opcode, const struct prm_qpc *context,
		    const struct prm_qpc *given)
{
	if (!check_limits(qp, context))
		return false;
	if (qp->client.any_pd)
		return opcode != PRM_CMD_OP_RST2INIT_QP ||
		       (qp->holds_pd && !prm_get(qpc, given, pd)) ||
		       adopt_domain(qp, prm_get(qpc, given, pd));
	return opcode != PRM_CMD_OP_INIT2RTR_QP || connect_path(qp, context);
}

/* Of the optional parameters above the first 32, the card has only RoCE v2's UDP source port. */
static bool change_source_port(struct model_qp *qp, const struct prm_rts2rts_qp_in *in,
			       struct prm_qpc *context)
{
	const uint64_t options = prm_get64(rts2rts_qp_in, in, opt_param_mask_95_32);
	struct path path;

	if (!options)
		return true;
	if (options != PRM_QPC_OPT_MASK_32_UDP_SPORT || !qp->transport->connected ||
	    qp->engine->model->config.link != MODEL_LINK_ROCE)
		return explain(qp->engine, "it has no further optional parameters %#llx",
			       (unsigned long long)options);
	prm_write(context, PATH(udp_sport),
		  prm_read(prm_child(rts2rts_qp_in, in, qpc), PATH(udp_sport)));
	if (!link_path_from_context(qp->engine, &path,
				    prm_child(qpc, context, primary_address_path)))
		return false;
	qp->path.route.udp_sport = path.route.udp_sport;
	return true;
}

int handle_modify_qp(struct model *model, struct command *command)
{
	const struct prm_rst2init_qp_in *in = command->in;
	const struct prm_qpc *given = prm_child(rst2init_qp_in, in, qpc);
	uint32_t options = prm_get(rst2init_qp_in, in, opt_param_mask), allowed;
	const struct transition *transition = transitions;
	struct model_qp *qp = model_qp_named(model, command);
	struct prm_qpc context;

	if (!qp)
		return PRM_CMD_STAT_BAD_RES_ERR;
	while (transition->opcode != command->opcode)
		transition++;
	if (qp->state != transition->from)
		return card_refuse(model, PRM_CMD_STAT_BAD_QP_STATE_ERR,
				   "QP %#x is in %s, not in %s", qp->owner.number,
				   state_name(qp->state), state_name(transition->from));
	allowed = qp->transport->options[transition - transitions];
	if (options & ~allowed)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "from %s to %s, QP %#x has no optional parameters %#x",
				   state_name(transition->from), state_name(transition->to),
				   qp->owner.number, options & ~allowed);
	merge(&context, &qp->context, given, command->opcode, options);
	if (!prepare(qp, command->opcode, &context, given) ||
	    (command->opcode == PRM_CMD_OP_RTS2RTS_QP &&
	     !change_source_port(qp, command->in, &context)))
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR, "QP %#x: %s",
				   qp->owner.number, qp->engine->mmu.why);

	if (qp->state == PRM_QP_STATE_SQER)
		completer_flush(qp);
	qp->context = context;
	qp->sq.enabled = true;
	qp->pkey_index = prm_read(&context, PATH(pkey_index));
	qp->client.reserved_lkey = prm_get(qpc, &context, rlky);
	if (qp->state != PRM_QP_STATE_ERR)
		qp->state = transition->to;
	if (command->opcode == PRM_CMD_OP_RTR2RTS_QP)
		completer_start(qp);
	return PRM_CMD_STAT_OK;
}

void model_qp_fail(struct model_qp *qp)
{
	if (qp->state == PRM_QP_STATE_ERR)
		return;
	qp->state = PRM_QP_STATE_ERR;
	qp->sq.enabled = true;
	qp->flush_interval = 0;
	timer_stop(&qp->timer);
	memset(qp->faults, 0, sizeof(qp->faults));

	/* It may be waiting for room on the wire, which a flush does not need. */
	list_remove(&qp->sq.task.link);
	task_wake(&qp->sq.task);
	if (qp_is_paced(qp))
		pacer_settle(qp, 0);
}

void model_qp_break(struct model_qp *qp, enum prm_event event)
{
	if (qp->state == PRM_QP_STATE_ERR)
		return;
	log_trace("model: QP %#x fails: %s", qp->owner.number, qp->engine->mmu.why);
	model_qp_fail(qp);
	model_qp_post_event(qp, event);
}

void model_qp_flush(struct model_qp *qp)
{
	uint64_t *interval = &qp->flush_interval;
	bool first = !*interval, more;

	completer_flush(qp);
	if (qp->state != PRM_QP_STATE_ERR)
		return;
	more = receive_flush(qp);
	if (first && qp->srq && qp->transport->has_receive_queue)
		model_qp_post_event(qp, PRM_EVENT_TYPE_SRQ_LAST_WQE);
	*interval = receive_flush_interval(*interval);
	if (more)
		timer_start(&qp->engine->timers, &qp->timer, qp->engine->model->now + *interval);
}

void model_qp_expire(struct engine *engine, struct timer *timer)
{
	struct model_qp *qp = container_of(timer, struct model_qp, timer);

	if (qp->state == PRM_QP_STATE_ERR)
		model_qp_flush(qp);
	else
		completer_expire(qp);
}

int handle_qp_to_error(struct model *model, struct command *command)
{
	struct model_qp *qp = model_qp_named(model, command);

	if (!qp)
		return PRM_CMD_STAT_BAD_RES_ERR;
	notes_catch_up(qp);
	model_qp_fail(qp);
	model_qp_flush(qp);
	return PRM_CMD_STAT_OK;
}

void model_qp_stop(struct model_qp *qp)
{
	/*
	 * Software has seen these messages complete, so their sender must too. If the ring is full,
	 * or the acknowledgement is behind a read, the note says it.
	 */
	if (qp->responder.ack_due && qp->responder.replies_sent == qp->responder.replies_queued &&
	    qp->engine->model->running)
		replies_run(&qp->answer_task);
	notes_close(qp);
	xrc_deselect(qp);
	timer_cancel(&qp->engine->timers, &qp->timer);
	list_remove(&qp->sq.task.link);
	list_remove(&qp->answer_task.link);
	if (qp_is_paced(qp))
		pacer_settle(qp, 0);
}

void model_qp_reset_responder(struct model_qp *qp)
{
	model_qp_stop(qp);
	qp->responder = (struct responder){ 0 };
	memset(qp->faults, 0, sizeof(qp->faults));
}

int handle_qp_to_reset(struct model *model, struct command *command)
{
	struct model_qp *qp = model_qp_named(model, command);

	if (!qp)
		return PRM_CMD_STAT_BAD_RES_ERR;
	if (model->engine->check)
		check_qp_ends(&qp->sq);
	model_qp_reset_responder(qp);
	qp->state = PRM_QP_STATE_RST;
	qp->requester = (struct requester){ 0 };
	qp->dc.session = 0;
	send_ring_reset(&qp->sq);
	receive_ring_reset(&qp->own_rq);
	*prm_child(qpc, &qp->context, primary_address_path) = (struct prm_ads){ 0 };
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		prm_write(&qp->context, fields[i].position, 0);
	return PRM_CMD_STAT_OK;
}
