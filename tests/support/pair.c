/* SPDX-License-Identifier: MIT */
/* Makes queue pairs of any transport, and connects them on either link type. */
#include "tests/support/support.h"

#define RD_ATOMIC 16
#define RNR_TIMER 8 /* 0.16 ms */
#define RNR_FOR_EVER 7

static struct qp_options with_defaults(struct rig *rig, const struct qp_options *given)
{
	struct qp_options options = given ? *given : (struct qp_options){ 0 };

	options.type = options.type ?: IBV_QPT_RC;
	options.pd = options.pd ?: rig->pd;
	options.depth = options.depth ?: 64;
	options.sges = options.sges ?: 4;
	options.mtu = options.mtu ?: rig->port.active_mtu;
	options.timeout = options.timeout ?: 18;
	options.retries = options.retries ?: 7;
	return options;
}

static struct ibv_cq *given_or_new_cq(const struct end *end, struct ibv_cq *given)
{
	if (given)
		return given;
	return must_make(ibv_create_cq(end->rig->context, (int)end->options.depth, NULL, NULL, 0));
}

struct end end_prepare(struct rig *rig, const struct qp_options *given,
		       struct ibv_qp_init_attr_ex *attr)
{
	struct end end = { .rig = rig, .options = with_defaults(rig, given) };
	const struct qp_options *options = &end.options;

	end.send_cq = given_or_new_cq(&end, options->send_cq);
	end.recv_cq = given_or_new_cq(&end, options->recv_cq);
	*attr = (struct ibv_qp_init_attr_ex){
		.send_cq = end.send_cq,
		.recv_cq = end.recv_cq,
		.srq = options->srq,
		.cap = { .max_send_wr = options->depth,
			 .max_recv_wr = options->srq ? 0 : options->depth,
			 .max_send_sge = options->sges,
			 .max_recv_sge = options->srq ? 0 : options->sges,
			 .max_inline_data = options->inline_size },
		.qp_type = options->type,
		.sq_sig_all = options->signal_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD |
			     (options->send_ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = options->pd,
		.send_ops_flags = options->send_ops,
	};
	return end;
}

struct end end_make(struct rig *rig, const struct qp_options *options)
{
	struct ibv_qp_init_attr_ex attr;
	struct end end = end_prepare(rig, options, &attr);

	end.qp = must_make(ibv_create_qp_ex(rig->context, &attr));
	if (end.options.send_ops)
		end.qpx = must_make(ibv_qp_to_qp_ex(end.qp));
	return end;
}

struct address end_address(const struct end *end)
{
	return (struct address){ .gid = end->rig->gid,
				 .qpn = end->qp->qp_num,
				 .lid = end->rig->port.lid };
}

struct ibv_ah_attr end_path(const struct end *end)
{
	struct ibv_ah_attr path = { .dlid = end->peer.lid, .port_num = PORT };

	if (end->rig->roce || end->options.global) {
		path.is_global = 1;
		path.grh = (struct ibv_global_route){ .dgid = end->peer.gid,
						      .sgid_index = (uint8_t)end->rig->gid_index,
						      .hop_limit = 64 };
	}
	return path;
}

/* What ibv_modify_qp(3) requires of each step. */
static int required_mask(enum ibv_qp_type type, enum ibv_qp_state state)
{
	bool datagram = type == IBV_QPT_UD, reliable = !datagram && type != IBV_QPT_UC;

	/* A DC initiator has no peer of its own, and no responder. */
	if (type == IBV_QPT_DRIVER && state == IBV_QPS_INIT)
		return IBV_QP_PKEY_INDEX | IBV_QP_PORT;
	if (type == IBV_QPT_DRIVER && state == IBV_QPS_RTR)
		return IBV_QP_PATH_MTU;
	if (state == IBV_QPS_INIT)
		return IBV_QP_PKEY_INDEX | IBV_QP_PORT |
		       (datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	if (state == IBV_QPS_RTR && !datagram)
		return IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		       (reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
	if (state == IBV_QPS_RTS && reliable)
		return IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT |
		       IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT;
	return state == IBV_QPS_RTS ? IBV_QP_SQ_PSN : 0;
}

int end_transition(const struct end *end, enum ibv_qp_state state, struct ibv_qp_attr *attr)
{
	const struct qp_options *options = &end->options;
	const struct ibv_device_attr *device = &end->rig->device;
	unsigned int rights = options->type == IBV_QPT_UC ? IBV_ACCESS_REMOTE_WRITE : ACCESS_REMOTE;

	*attr = (struct ibv_qp_attr){
		.qp_state = state,
		.port_num = PORT,
		.qkey = QKEY,
		.qp_access_flags = rights & ~options->denied,
		.ah_attr = end_path(end),
		.path_mtu = options->mtu,
		.dest_qp_num = end->peer.qpn,
		.rq_psn = options->psn,
		.sq_psn = options->psn,
		.max_dest_rd_atomic = (uint8_t)min_u64(RD_ATOMIC, device->max_qp_rd_atom),
		.max_rd_atomic = (uint8_t)min_u64(RD_ATOMIC, device->max_qp_init_rd_atom),
		.min_rnr_timer = RNR_TIMER,
		.timeout = options->timeout,
		.retry_cnt = options->retries,
		.rnr_retry = options->no_rnr_retry ? 0 : RNR_FOR_EVER,
	};
	return IBV_QP_STATE | required_mask(options->type, state);
}

void end_move(struct end *end, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr;
	int mask = end_transition(end, state, &attr);

	must(ibv_modify_qp(end->qp, &attr, mask));
}

enum ibv_qp_state end_state(const struct end *end)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	must(ibv_query_qp(end->qp, &attr, IBV_QP_STATE, &init));
	return attr.qp_state;
}

void end_connect(struct end *end, struct address peer)
{
	end->peer = peer;
	if (end->qp->state != IBV_QPS_RESET)
		end_move(end, IBV_QPS_RESET);
	end_move(end, IBV_QPS_INIT);
	end_move(end, IBV_QPS_RTR);
	end_move(end, IBV_QPS_RTS);
	if (end->options.type == IBV_QPT_UD || end->options.type == IBV_QPT_DRIVER) {
		struct ibv_ah_attr path = end_path(end);

		if (end->ah)
			must(ibv_destroy_ah(end->ah));
		end->ah = must_make(ibv_create_ah(end->options.pd, &path));
	}
}

void end_free(struct end *end)
{
	if (end->qp)
		must(ibv_destroy_qp(end->qp));
	if (end->ah)
		must(ibv_destroy_ah(end->ah));
	if (!end->options.send_cq)
		must(ibv_destroy_cq(end->send_cq));
	if (!end->options.recv_cq)
		must(ibv_destroy_cq(end->recv_cq));
	*end = (struct end){ 0 };
}

void pair_connect(struct pair *pair)
{
	end_connect(&pair->a, end_address(&pair->b));
	end_connect(&pair->b, end_address(&pair->a));
}

struct pair pair_make(struct rig *rig, const struct qp_options *options)
{
	struct pair pair = { .a = end_make(rig, options), .b = end_make(rig, options) };

	pair_connect(&pair);
	return pair;
}

void pair_free(struct pair *pair)
{
	end_free(&pair->a);
	end_free(&pair->b);
}
