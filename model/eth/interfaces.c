/* SPDX-License-Identifier: MIT */
/* What joins queues to the port: TISes, TIRs, and the tables of RQs that TIRs spread frames over.
 */
#include <string.h>

#include "model/eth/rq.h"

struct eth_rqt {
	struct eth_object object;
	uint32_t size, max_size;
	struct eth_rq *rqs[];
};

/* Each command on one of the three has its number in the same place. */
static void *named(struct model *model, enum eth_kind kind, const struct command *command)
{
	const struct prm_destroy_tis_in *in = command->in;

	return eth_object_find(model, kind, prm_get(destroy_tis_in, in, tisn));
}

/* Gives an enum prm_cmd_stat, and if that is good an object that holds its transport @domain. */
static int create_in_domain(struct model *model, enum eth_kind kind, size_t size, uint32_t domain,
			    void **object)
{
	/* DPDK's TIR for frames that are to be dropped is in no domain. */
	if ((domain || kind != ETH_TIR) && !card_hold(model, CARD_TRANSPORT_DOMAIN, domain)) {
		card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no transport domain %#x",
			    domain);
		return PRM_CMD_STAT_BAD_RES_ERR;
	}
	*object = eth_object_create(model, kind, size);
	if (*object)
		return PRM_CMD_STAT_OK;
	card_release(model, CARD_TRANSPORT_DOMAIN, domain);
	return PRM_CMD_STAT_LIM_ERR;
}

static int create_tis(struct model *model, struct command *command)
{
	const struct prm_create_tis_in *in = command->in;
	const struct prm_tisc *context = prm_child(create_tis_in, in, ctx);
	struct prm_create_tis_out *out = command->out;
	struct eth_tis *tis;
	void *object;
	int status;

	if (prm_get(tisc, context, tls_en))
		return bad_parameter(model, "this card has no TLS");
	status = create_in_domain(model, ETH_TIS, sizeof(*tis),
				  prm_get(tisc, context, transport_domain), &object);
	if (status)
		return status;
	tis = object;
	tis->context = *context;
	prm_set(create_tis_out, out, tisn, tis->object.number);
	return PRM_CMD_STAT_OK;
}

static int modify_tis(struct model *model, struct command *command)
{
	const struct prm_modify_tis_in *in = command->in;
	struct eth_tis *tis = named(model, ETH_TIS, command);

	if (!tis)
		return PRM_CMD_STAT_BAD_RES_ERR;
	if (prm_get(modify_tis_bitmask, prm_child(modify_tis_in, in, bitmask), prio))
		prm_set(tisc, &tis->context, prio,
			prm_get(tisc, prm_child(modify_tis_in, in, ctx), prio));
	return PRM_CMD_STAT_OK;
}

static int query_tis(struct model *model, struct command *command)
{
	struct prm_query_tis_out *out = command->out;
	const struct eth_tis *tis = named(model, ETH_TIS, command);

	if (!tis)
		return PRM_CMD_STAT_BAD_RES_ERR;
	*prm_child(query_tis_out, out, tis_context) = tis->context;
	return PRM_CMD_STAT_OK;
}

static int destroy_tis(struct model *model, struct command *command)
{
	struct eth_object *object = named(model, ETH_TIS, command);
	const struct eth_tis *tis = (void *)object;
	int status = eth_object_check_unused(model, object);

	if (status)
		return status;
	card_release(model, CARD_TRANSPORT_DOMAIN, prm_get(tisc, &tis->context, transport_domain));
	eth_object_free(model, object);
	return PRM_CMD_STAT_OK;
}

static int check_tir(struct model *model, const struct prm_tirc *context)
{
	if (prm_get(tirc, context, tls_en) || prm_get(tirc, context, packet_merge_mask) ||
	    prm_get(tirc, context, tunneled_offload_en))
		return bad_parameter(model, "this card has no TLS, LRO or offloads for tunnels");
	if (prm_get(tirc, context, disp_type) > PRM_TIRC_DISP_TYPE_INDIRECT)
		return bad_parameter(model, "a TIR leads to an RQ or to an RQT");
	if (prm_get(tirc, context, rx_hash_fn) > PRM_RX_HASH_FN_TOEPLITZ)
		return bad_parameter(model, "there is no hash function %u",
				     prm_get(tirc, context, rx_hash_fn));
	return PRM_CMD_STAT_OK;
}

static uint32_t *users_of_target(const struct eth_tir *tir)
{
	return tir->rq ? &tir->rq->users : &tir->rqt->object.users;
}

static int create_tir(struct model *model, struct command *command)
{
	const struct prm_create_tir_in *in = command->in;
	const struct prm_tirc *context = prm_child(create_tir_in, in, ctx);
	struct prm_create_tir_out *out = command->out;
	int status = check_tir(model, context);
	struct eth_rqt *rqt = NULL;
	struct eth_rq *rq = NULL;
	struct eth_tir *tir;
	void *object;

	if (status)
		return status;
	if (prm_get(tirc, context, disp_type) == PRM_TIRC_DISP_TYPE_DIRECT)
		rq = eth_rq_find(model, prm_get(tirc, context, inline_rqn));
	else
		rqt = eth_object_find(model, ETH_RQT, prm_get(tirc, context, indirect_table));
	if (!rq && !rqt)
		return PRM_CMD_STAT_BAD_RES_ERR;
	status = create_in_domain(model, ETH_TIR, sizeof(*tir),
				  prm_get(tirc, context, transport_domain), &object);
	if (status)
		return status;
	tir = object;
	tir->rq = rq;
	tir->rqt = rqt;
	tir->context = *context;
	++*users_of_target(tir);
	prm_set(create_tir_out, out, tirn, tir->object.number);
	return PRM_CMD_STAT_OK;
}

static int modify_tir(struct model *model, struct command *command)
{
	const struct prm_modify_tir_in *in = command->in;
	const struct prm_modify_tir_bitmask *fields = prm_child(modify_tir_in, in, bitmask);
	const struct prm_tirc *given = prm_child(modify_tir_in, in, ctx);
	struct eth_tir *tir = named(model, ETH_TIR, command);
	struct prm_tirc context;
	int status;

	if (!tir)
		return PRM_CMD_STAT_BAD_RES_ERR;
	context = tir->context;
#define TAKE(name) prm_set(tirc, &context, name, prm_get(tirc, given, name))
	if (prm_get(modify_tir_bitmask, fields, self_lb_en))
		TAKE(self_lb_block);
	if (prm_get(modify_tir_bitmask, fields, packet_merge))
		TAKE(packet_merge_mask);
	if (prm_get(modify_tir_bitmask, fields, hash)) {
		TAKE(rx_hash_fn);
		TAKE(rx_hash_symmetric);
		memcpy(prm_bytes(tirc, &context, rx_hash_toeplitz_key),
		       prm_bytes(tirc, given, rx_hash_toeplitz_key),
		       prm_length(tirc, rx_hash_toeplitz_key));
		*prm_child(tirc, &context, rx_hash_field_selector_outer) =
			*prm_child(tirc, given, rx_hash_field_selector_outer);
	}
#undef TAKE
	status = check_tir(model, &context);
	if (!status)
		tir->context = context;
	return status;
}

static int query_tir(struct model *model, struct command *command)
{
	struct prm_query_tir_out *out = command->out;
	const struct eth_tir *tir = named(model, ETH_TIR, command);

	if (!tir)
		return PRM_CMD_STAT_BAD_RES_ERR;
	*prm_child(query_tir_out, out, tir_context) = tir->context;
	return PRM_CMD_STAT_OK;
}

static int destroy_tir(struct model *model, struct command *command)
{
	struct eth_object *object = named(model, ETH_TIR, command);
	const struct eth_tir *tir = (void *)object;
	int status = eth_object_check_unused(model, object);

	if (status)
		return status;
	--*users_of_target(tir);
	card_release(model, CARD_TRANSPORT_DOMAIN, prm_get(tirc, &tir->context, transport_domain));
	eth_object_free(model, object);
	return PRM_CMD_STAT_OK;
}

void eth_tir_receive(struct eth *eth, const struct eth_tir *tir, const struct eth_frame *frame)
{
	const struct prm_tirc *context = &tir->context;
	unsigned int own_frames = mac_is_group(frame->bytes)
					  ? PRM_TIRC_SELF_LB_BLOCK_BLOCK_MULTICAST
					  : PRM_TIRC_SELF_LB_BLOCK_BLOCK_UNICAST;
	struct eth_hash hash;

	if (frame->domain && frame->domain == prm_get(tirc, context, transport_domain) &&
	    !(prm_get(tirc, context, self_lb_block) & own_frames))
		return;
	hash = eth_hash(context, frame);
	eth_rq_receive(tir->rq ? tir->rq : tir->rqt->rqs[hash.value & (tir->rqt->size - 1)], frame,
		       hash);
}

static uint32_t listed_rq(const struct prm_rqtc *context, uint32_t index)
{
	const struct prm_rq_num *list = prm_bytes(rqtc, context, rq_num);

	return prm_get(rq_num, &list[index], rq_num);
}

/* CREATE_RQT and MODIFY_RQT place the context and the list alike. */
static int check_list(struct model *model, const struct command *command, uint32_t max_size)
{
	const struct prm_create_rqt_in *in = command->in;
	const struct prm_rqtc *context = prm_child(create_rqt_in, in, rqt_context);
	uint32_t size = prm_get(rqtc, context, rqt_actual_size);

	if (!size || (size & (size - 1)) || size > max_size)
		return bad_parameter(model, "%u entries are not a power of two within the RQT's %u",
				     size, max_size);
	if (command->inlen < sizeof(*in) + size * sizeof(struct prm_rq_num))
		return card_refuse(model, PRM_CMD_STAT_BAD_INP_LEN_ERR,
				   "the command is too short for its %u RQs", size);
	for (uint32_t i = 0; i < size; i++) {
		if (!eth_rq_find(model, listed_rq(context, i)))
			return PRM_CMD_STAT_BAD_RES_ERR;
	}
	return PRM_CMD_STAT_OK;
}

static void empty_rqt(struct eth_rqt *rqt)
{
	while (rqt->size)
		rqt->rqs[--rqt->size]->users--;
}

static void fill_rqt(struct model *model, struct eth_rqt *rqt, const struct prm_rqtc *context)
{
	empty_rqt(rqt);
	for (; rqt->size < prm_get(rqtc, context, rqt_actual_size); rqt->size++) {
		rqt->rqs[rqt->size] = eth_rq_find(model, listed_rq(context, rqt->size));
		rqt->rqs[rqt->size]->users++;
	}
}

static int create_rqt(struct model *model, struct command *command)
{
	const struct prm_create_rqt_in *in = command->in;
	const struct prm_rqtc *context = prm_child(create_rqt_in, in, rqt_context);
	uint32_t max_size = prm_get(rqtc, context, rqt_max_size);
	struct prm_create_rqt_out *out = command->out;
	struct eth_rqt *rqt;
	int status;

	if (max_size > 1U << ETH_LOG_MAX_RQT_SIZE)
		return bad_parameter(model, "an RQT has at most 2^%u entries",
				     ETH_LOG_MAX_RQT_SIZE);
	status = check_list(model, command, max_size);
	if (status)
		return status;
	rqt = eth_object_create(model, ETH_RQT, sizeof(*rqt) + max_size * sizeof(struct eth_rq *));
	if (!rqt)
		return PRM_CMD_STAT_LIM_ERR;
	rqt->max_size = max_size;
	fill_rqt(model, rqt, context);
	prm_set(create_rqt_out, out, rqtn, rqt->object.number);
	return PRM_CMD_STAT_OK;
}

static int modify_rqt(struct model *model, struct command *command)
{
	const struct prm_modify_rqt_in *in = command->in;
	struct eth_rqt *rqt = named(model, ETH_RQT, command);
	int status;

	if (!rqt)
		return PRM_CMD_STAT_BAD_RES_ERR;
	if (!prm_get(rqt_bitmask, prm_child(modify_rqt_in, in, bitmask), rqn_list))
		return PRM_CMD_STAT_OK;
	status = check_list(model, command, rqt->max_size);
	if (!status)
		fill_rqt(model, rqt, prm_child(modify_rqt_in, in, ctx));
	return status;
}

/* Lists as many RQs as the reply has room for. */
static int query_rqt(struct model *model, struct command *command)
{
	struct prm_query_rqt_out *out = command->out;
	struct prm_rqtc *context = prm_child(query_rqt_out, out, rqt_context);
	struct prm_rq_num *list = prm_bytes(rqtc, context, rq_num);
	size_t room = (command->outlen - sizeof(*out)) / sizeof(*list);
	const struct eth_rqt *rqt = named(model, ETH_RQT, command);

	if (!rqt)
		return PRM_CMD_STAT_BAD_RES_ERR;
	prm_set(rqtc, context, rqt_max_size, rqt->max_size);
	prm_set(rqtc, context, rqt_actual_size, rqt->size);
	for (size_t i = 0; i < min_u64(rqt->size, room); i++)
		prm_set(rq_num, &list[i], rq_num, rqt->rqs[i]->owner.number);
	return PRM_CMD_STAT_OK;
}

static int destroy_rqt(struct model *model, struct command *command)
{
	struct eth_object *object = named(model, ETH_RQT, command);
	int status = eth_object_check_unused(model, object);

	if (status)
		return status;
	empty_rqt((struct eth_rqt *)object);
	eth_object_free(model, object);
	return PRM_CMD_STAT_OK;
}

const struct command_handler eth_interface_commands[] = {
	ETH_COMMAND(CREATE_TIS, create_tis),
	ETH_COMMAND(MODIFY_TIS, modify_tis),
	ETH_COMMAND(QUERY_TIS, query_tis),
	ETH_COMMAND(DESTROY_TIS, destroy_tis),
	ETH_COMMAND(CREATE_TIR, create_tir),
	ETH_COMMAND(MODIFY_TIR, modify_tir),
	ETH_COMMAND(QUERY_TIR, query_tir),
	ETH_COMMAND(DESTROY_TIR, destroy_tir),
	ETH_COMMAND(CREATE_RQT, create_rqt),
	ETH_COMMAND(MODIFY_RQT, modify_rqt),
	ETH_COMMAND(QUERY_RQT, query_rqt),
	ETH_COMMAND(DESTROY_RQT, destroy_rqt),
	{},
};
