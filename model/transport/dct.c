/* SPDX-License-Identifier: MIT */
/*
 * DC targets, and their connections. A connection is a QP that no command can name. Its failure
 * ends one initiator's session, and leaves the target as it was.
 */
#include <inttypes.h>
#include <string.h>

#include "model/transport/dc.h"
#include "util/heap.h"
#include "util/log.h"

#define LOG_MTU_BASE 7
#define LARGEST_MTU_CODE 5

/*
 * A connection is all that keeps a repeated request from being executed twice, so it is kept while
 * there is room. Past the first limit, one that has long been idle makes way for each new one.
 * Past the second, new initiators get no answer.
 */
#define CONNECTIONS_KEPT 4096
#define MOST_CONNECTIONS 32768
#define LONG_IDLE (60 * NS_PER_S)

/* As on a card, draining outlasts its command. */
#define DRAIN_TIME (100 * NS_PER_US)

struct dct {
	struct queue_owner owner; /* for its number, which is a QP's */
	struct engine *engine;
	struct model_srq *srq;
	struct model_cq *cq;
	bool holds_pd;
	bool armed; /* for an event at the next wrong key */
	struct timer drain;
	struct tree by_initiator;
	struct list by_age; /* the longest idle first */
	uint32_t connections;
	struct prm_dctc context;
};

struct initiator {
	uint8_t gid[16]; /* on RoCE */
	uint32_t lid, qpn, epoch;
};

struct dc_connection {
	struct model_qp *qp;
	struct dct *dct;
	struct initiator initiator;
	struct range hash;
	struct list by_age;
	uint64_t last_heard;
};

static void forget(struct queue_owner *owner)
{
	heap_free(container_of(owner, struct dct, owner));
}

static const struct owner_type dct_type = { .name = "DCT", .forget = forget };

static struct dct *find(struct engine *engine, uint32_t number)
{
	struct queue_owner *owner = owner_find(engine, number, &dct_type);

	return owner ? container_of(owner, struct dct, owner) : NULL;
}

static struct initiator identify(const struct model *model, const struct model_route *route,
				 uint32_t qpn, uint32_t epoch)
{
	struct initiator initiator = { .qpn = qpn, .epoch = epoch };

	if (model->config.link == MODEL_LINK_ROCE)
		memcpy(initiator.gid, route->sgid, sizeof(initiator.gid));
	else
		initiator.lid = route->slid;
	return initiator;
}

/* FNV-1a, less one bit so that a range can end after it. */
static uint64_t hash_of(const struct initiator *initiator)
{
	uint32_t words[sizeof(*initiator) / sizeof(uint32_t)];
	uint64_t hash = UINT64_C(0xcbf29ce484222325);

	memcpy(words, initiator, sizeof(words));
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		hash = (hash ^ words[i]) * UINT64_C(0x100000001b3);
	return hash >> 1;
}

static struct dc_connection *find_connection(const struct dct *dct,
					     const struct initiator *initiator)
{
	const uint64_t hash = hash_of(initiator);

	for (struct range *range = tree_first(&dct->by_initiator, hash, hash + 1); range;
	     range = tree_next(range, hash, hash + 1)) {
		struct dc_connection *connection = container_of(range, struct dc_connection, hash);

		if (!memcmp(&connection->initiator, initiator, sizeof(*initiator)))
			return connection;
	}
	return NULL;
}

/* The receive of a message that will never be finished goes back to software. */
static void end_session(struct model_qp *qp)
{
	if (qp->responder.holding)
		receive_give_up(qp);
	model_qp_reset_responder(qp);
}

static void close_connection(struct dc_connection *connection)
{
	struct dct *dct = connection->dct;

	end_session(connection->qp);
	tree_remove(&dct->by_initiator, &connection->hash);
	list_remove(&connection->by_age);
	dct->connections--;
	model_qp_destroy(connection->qp);
	heap_free(connection);
}

static void describe_responder(const struct prm_dctc *target, struct prm_qpc *qpc)
{
	prm_set(qpc, qpc, st, PRM_QP_ST_DCT);
	prm_set(qpc, qpc, no_sq, 1);
	prm_set(qpc, qpc, rq_type, PRM_SRQ_RQ);
	prm_set(qpc, qpc, log_rra_max, LOG_MAX_READS);
	prm_set(qpc, qpc, srqn_rmpn_xrqn, prm_get(dctc, target, srqn_xrqn));
	prm_set(qpc, qpc, cqn_rcv, prm_get(dctc, target, cqn));
	prm_set(qpc, qpc, pd, prm_get(dctc, target, pd));
	prm_set(qpc, qpc, user_index, prm_get(dctc, target, user_index));
	prm_set(qpc, qpc, rre, prm_get(dctc, target, rre));
	prm_set(qpc, qpc, rwe, prm_get(dctc, target, rwe));
	prm_set(qpc, qpc, rae, prm_get(dctc, target, rae));
	prm_set(qpc, qpc, atomic_mode, prm_get(dctc, target, atomic_mode));
	prm_set(qpc, qpc, cs_res, prm_get(dctc, target, cs_res));
	prm_set(qpc, qpc, min_rnr_nak, prm_get(dctc, target, min_rnr_nak));
}

static bool make_room(struct dct *dct)
{
	struct dc_connection *oldest = list_first(&dct->by_age, struct dc_connection, by_age);

	if (dct->connections >= CONNECTIONS_KEPT &&
	    dct->engine->model->now - oldest->last_heard > LONG_IDLE) {
		oldest->qp->responder.ack_due = false;
		close_connection(oldest);
	}
	return dct->connections < MOST_CONNECTIONS;
}

static struct dc_connection *open_connection(struct dct *dct, const struct initiator *initiator)
{
	struct model *model = dct->engine->model;
	struct prm_create_qp_in in = { 0 };
	const struct command command = { .in = &in, .inlen = sizeof(in) };
	struct dc_connection *connection = make_room(dct) ? heap_alloc(sizeof(*connection)) : NULL;
	struct model_qp *qp;

	describe_responder(&dct->context, prm_child(create_qp_in, &in, qpc));
	if (!connection || model_qp_create(model, &command, &qp)) {
		log_trace("model: DCT %#x has no room for more than %u initiators",
			  dct->owner.number, dct->connections);
		heap_free(connection);
		return NULL;
	}
	qp->dc.connection = connection;
	qp->dc.target = dct->owner.number;
	qp->dc.epoch = initiator->epoch;
	qp->client.qpn = dct->owner.number;
	qp->remote_qpn = initiator->qpn;
	qp->pkey_index = prm_get(dctc, &dct->context, pkey_index);
	qp->log_mtu = min_u64(LOG_MTU_BASE + prm_get(dctc, &dct->context, mtu),
			      log2_down(model->config.mtu));

	*connection = (struct dc_connection){ .qp = qp, .dct = dct, .initiator = *initiator };
	connection->hash.start = hash_of(initiator);
	connection->hash.end = connection->hash.start + 1;
	tree_insert(&dct->by_initiator, &connection->hash);
	list_append(&dct->by_age, &connection->by_age);
	dct->connections++;
	return connection;
}

static void post_event(struct dct *dct, enum prm_event type)
{
	struct prm_eqe eqe = { 0 };

	prm_set(eqe, &eqe, type, type);
	prm_set(eqe_dct, (struct prm_eqe_dct *)prm_bytes(eqe, &eqe, data), dctn, dct->owner.number);
	card_post_event(dct->engine->model, &eqe);
}

static void refuse_key(struct dct *dct, struct model_qp *qp, uint64_t key)
{
	struct prm_dctc *context = &dct->context;

	log_trace("model: DCT %#x refuses QP %#x, which gives the key %#" PRIx64, dct->owner.number,
		  qp->remote_qpn, key);
	prm_set(dctc, context, dc_access_key_violation_count,
		prm_get(dctc, context, dc_access_key_violation_count) + 1);
	if (dct->armed)
		post_event(dct, PRM_EVENT_TYPE_DCT_KEY_VIOLATION);
	dct->armed = false;
	qp->state = PRM_QP_STATE_ERR;
	qp->responder.ack_syndrome = AETH_NAK_ACCESS;
}

static void begin_session(struct dct *dct, struct model_qp *qp, const struct model_route *route,
			  const struct packet *request)
{
	/* The initiator has all its answers, or has given up on them. */
	qp->responder.ack_due = false;
	end_session(qp);

	link_path_back(dct->engine, &qp->path, route);
	link_path_aim(dct->engine, &qp->path, qp->remote_qpn);
	if (route->global) {
		qp->path.route.traffic_class = prm_get(dctc, &dct->context, tclass);
		qp->path.route.hop_limit = prm_get(dctc, &dct->context, hop_limit) ?: UINT8_MAX;
	}
	qp->path.route.reliable = true;
	notes_open(qp);
	qp->dc.session = request->session;
	qp->state = PRM_QP_STATE_RTR;
	qp->responder.established = true;
	qp->responder.expected = request->oldest_psn;
	if (request->dc_key != prm_get64(dctc, &dct->context, dc_access_key))
		refuse_key(dct, qp, request->dc_key);
}

struct model_qp *dct_addressee(struct engine *engine, const struct model_route *route,
			       const struct packet *request)
{
	const struct initiator initiator =
		identify(engine->model, route, request->source_qpn, request->epoch);
	struct dct *dct = find(engine, request->qpn);
	struct dc_connection *connection;

	if (unlikely(!dct || prm_get(dctc, &dct->context, state) != PRM_DCTC_STATE_ACTIVE ||
		     !request->session))
		return NULL;
	connection = find_connection(dct, &initiator) ?: open_connection(dct, &initiator);
	if (unlikely(!connection || request->session < connection->qp->dc.session))
		return NULL;
	if (request->session > connection->qp->dc.session)
		begin_session(dct, connection->qp, route, request);
	else if (unlikely(request->dc_key != prm_get64(dctc, &dct->context, dc_access_key) &&
			  connection->qp->state != PRM_QP_STATE_ERR))
		return NULL;

	connection->last_heard = engine->model->now;
	list_remove(&connection->by_age);
	list_append(&dct->by_age, &connection->by_age);
	return connection->qp;
}

struct model_qp *dct_connection_of(const struct model_qp *initiator)
{
	struct engine *engine = initiator->engine;
	const struct initiator name = identify(engine->model, &initiator->path.route,
					       initiator->owner.number, engine->dc_epoch);
	const struct dct *dct = find(engine, initiator->remote_qpn);
	const struct dc_connection *connection = dct ? find_connection(dct, &name) : NULL;

	return connection ? connection->qp : NULL;
}

/* A failed connection repeats its NAK, in case that was lost. */
void dct_receive(struct model_qp *qp, const struct model_route *route, const struct packet *request)
{
	const uint8_t syndrome = qp->responder.ack_syndrome;

	if (likely(qp->state != PRM_QP_STATE_ERR))
		responder_receive(qp, route, request);
	else if (syndrome >= AETH_NAK_INVALID_REQUEST)
		replies_acknowledge(qp, syndrome);
}

static int check_context(struct model *model, const struct prm_dctc *context)
{
	unsigned int mtu = prm_get(dctc, context, mtu);

	if (!prm_get(cmd_hca_cap, &model->caps, dct))
		return card_refuse(model, PRM_CMD_STAT_BAD_OP_ERR,
				   "the capability dct has not been set");
	if (!mtu || mtu > LARGEST_MTU_CODE)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "%u is not the code of an MTU", mtu);
	if (prm_get(dctc, context, port) != 1 || prm_get(dctc, context, pkey_index) >= CARD_PKEYS)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "the card has no port %u with P_Key index %u",
				   prm_get(dctc, context, port),
				   prm_get(dctc, context, pkey_index));
	if (prm_get(dctc, context, rae) && !prm_get(dctc, context, atomic_mode))
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "rae is set, but no atomic_mode");
	return PRM_CMD_STAT_OK;
}

static int build(struct model *model, struct dct *dct)
{
	const struct prm_dctc *context = &dct->context;
	int status = check_context(model, context);

	if (status)
		return status;
	dct->holds_pd = card_hold(model, CARD_PD, prm_get(dctc, context, pd));
	if (!dct->holds_pd)
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no PD %#x",
				   prm_get(dctc, context, pd));
	dct->srq = model_srq_find(dct->engine, prm_get(dctc, context, srqn_xrqn));
	if (!dct->srq)
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no RMP %#x",
				   prm_get(dctc, context, srqn_xrqn));
	dct->srq->users++;
	status = model_cq_hold(dct->engine, prm_get(dctc, context, cqn), &dct->cq);
	if (!status && !registry_add(&dct->engine->owners, &dct->owner, &dct->owner.number))
		return card_refuse(model, PRM_CMD_STAT_LIM_ERR, "all %u QPs are in use",
				   dct->engine->owners.count);
	return status;
}

static void dismantle(struct model *model, struct dct *dct)
{
	timer_cancel(&dct->engine->timers, &dct->drain);
	model_cq_release(dct->cq);
	if (dct->srq)
		dct->srq->users--;
	if (dct->holds_pd)
		card_release(model, CARD_PD, prm_get(dctc, &dct->context, pd));
	heap_free(dct);
}

static void finish_draining(struct engine *engine, struct timer *timer)
{
	struct dct *dct = container_of(timer, struct dct, drain);

	list_for_each(connection, &dct->by_age, struct dc_connection, by_age)
		close_connection(connection);
	prm_set(dctc, &dct->context, state, PRM_DCTC_STATE_DRAINED);
	post_event(dct, PRM_EVENT_TYPE_DCT_DRAINED);
}

int handle_create_dct(struct model *model, struct command *command)
{
	const struct prm_create_dct_in *in = command->in;
	struct prm_create_dct_out *out = command->out;
	struct dct *dct = heap_alloc(sizeof(*dct));
	int status;

	if (!dct)
		return card_refuse(model, PRM_CMD_STAT_NO_RES_ERR, "no memory for a DCT");
	dct->owner.type = &dct_type;
	dct->engine = model->engine;
	dct->context = *prm_child(create_dct_in, in, dct_context_entry);
	prm_set(dctc, &dct->context, state, PRM_DCTC_STATE_ACTIVE);
	prm_set(dctc, &dct->context, dc_access_key_violation_count, 0);
	list_init(&dct->by_age);
	timer_init(&dct->drain, finish_draining);
	status = build(model, dct);
	if (status) {
		dismantle(model, dct);
		return status;
	}
	card_account(model, sizeof(dct->context));
	prm_set(create_dct_out, out, dctn, dct->owner.number);
	return PRM_CMD_STAT_OK;
}

/* Each command on a DCT has its number in the same place. */
static struct dct *named(struct model *model, const struct command *command)
{
	const struct prm_destroy_dct_in *in = command->in;
	struct dct *dct = find(model->engine, prm_get(destroy_dct_in, in, dctn));

	if (!dct)
		card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no DCT %#x",
			    prm_get(destroy_dct_in, in, dctn));
	return dct;
}

int handle_drain_dct(struct model *model, struct command *command)
{
	struct dct *dct = named(model, command);

	if (!dct)
		return PRM_CMD_STAT_BAD_RES_ERR;
	prm_set(dctc, &dct->context, state, PRM_DCTC_STATE_DRAINING);
	timer_start(&dct->engine->timers, &dct->drain, model->now + DRAIN_TIME);
	return PRM_CMD_STAT_OK;
}

int handle_destroy_dct(struct model *model, struct command *command)
{
	struct dct *dct = named(model, command);

	if (!dct)
		return PRM_CMD_STAT_BAD_RES_ERR;
	if (prm_get(dctc, &dct->context, state) != PRM_DCTC_STATE_DRAINED)
		return card_refuse(
			model, PRM_CMD_STAT_BAD_RES_STATE_ERR,
			"DCT %#x is not drained; send DRAIN_DCT, and wait for it to finish",
			dct->owner.number);
	registry_remove(&model->engine->owners, dct->owner.number);
	card_account(model, -(int64_t)sizeof(dct->context));
	dismantle(model, dct);
	return PRM_CMD_STAT_OK;
}

int handle_query_dct(struct model *model, struct command *command)
{
	struct prm_query_dct_out *out = command->out;
	const struct dct *dct = named(model, command);

	if (!dct)
		return PRM_CMD_STAT_BAD_RES_ERR;
	*prm_child(query_dct_out, out, dct_context_entry) = dct->context;
	return PRM_CMD_STAT_OK;
}

int handle_arm_dct(struct model *model, struct command *command)
{
	struct dct *dct = named(model, command);

	if (!dct)
		return PRM_CMD_STAT_BAD_RES_ERR;
	dct->armed = true;
	return PRM_CMD_STAT_OK;
}
