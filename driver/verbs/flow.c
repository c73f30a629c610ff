/* SPDX-License-Identifier: MIT */
/* Turns either kind of flow into a rule, as Linux's mlx5_ib_create_flow() and raw_fs_rule_add(). */
#include "verbs/flow.h"

#include <string.h>

#include "util/heap.h"
#include "verbs/devx.h"
#include "verbs/raw.h"
#include "verbs/roce.h"

#define ACTION(name) PRM_FLOW_CONTEXT_ACTION_##name
#define FATES (ACTION(ALLOW) | ACTION(DROP) | ACTION(FWD_DEST))
#define GROUP_BIT 1 /* in the first byte of a MAC */

static uint8_t *destination_mac(struct prm_fte_match_param *param)
{
	return prm_bytes(fte_match_set_lyr_2_4, prm_child(fte_match_param, param, outer_headers),
			 dmac_47_16);
}

static int place_rule(struct rule *rule, enum ibv_flow_attr_type type, unsigned int priority,
		      uint32_t flags)
{
	if (flags & ~(IBV_FLOW_ATTR_FLAGS_DONT_TRAP | IBV_FLOW_ATTR_FLAGS_EGRESS))
		return refuse(EINVAL, "unknown flags %#x of a flow", flags);
	if (priority >= STEERING_PRIORITIES)
		return refuse(ENOMEM, "a flow's priority is below %u, not %u", STEERING_PRIORITIES,
			      priority);
	if (flags && (type != IBV_FLOW_ATTR_NORMAL || flags & (flags - 1)))
		return refuse(EINVAL, "only a normal flow can be for egress, or else not trap");
	rule->direction = flags & IBV_FLOW_ATTR_FLAGS_EGRESS ? PRM_FLOW_TABLE_TYPE_NIC_TX
							     : PRM_FLOW_TABLE_TYPE_NIC_RX;
	rule->passes_on = flags & IBV_FLOW_ATTR_FLAGS_DONT_TRAP || type == IBV_FLOW_ATTR_SNIFFER;
	switch (type) {
	case IBV_FLOW_ATTR_NORMAL:
		rule->stage = STAGE_FIRST_PRIORITY + 2 * priority + !rule->passes_on;
		return 0;
	case IBV_FLOW_ATTR_SNIFFER:
		rule->stage = STAGE_SNIFFER;
		return 0;
	case IBV_FLOW_ATTR_MC_DEFAULT:
		rule->stage = STAGE_MULTICAST_DEFAULT;
		*destination_mac(&rule->mask) = *destination_mac(&rule->value) = GROUP_BIT;
		return 0;
	case IBV_FLOW_ATTR_ALL_DEFAULT:
		rule->stage = STAGE_DEFAULT;
		return 0;
	}
	return refuse(EINVAL, "there is no type %d of flow", type);
}

/* @slot is where the flow keeps the object of that action. */
static int act(struct flow *flow, uint32_t action, struct object **slot, struct object *object)
{
	const int error =
		object ? context_check(to_context(flow->ibv.context),
				       &object->context->verbs.context, "object of an action")
		       : 0;

	if (error)
		return error;
	if (flow->rule.action.flags & (action & FATES ? FATES : action))
		return refuse(EINVAL, "a flow has one destination, and each other action once");
	flow->rule.action.flags |= action;
	if (slot)
		*slot = object;
	return 0;
}

static int forward(struct flow *flow, struct object *target, unsigned int type, uint32_t number)
{
	if (flow->rule.direction == PRM_FLOW_TABLE_TYPE_NIC_TX &&
	    type == PRM_IFC_FLOW_DESTINATION_TYPE_TIR)
		return refuse(EINVAL, "a flow for egress cannot lead to a receive queue");
	prm_set(dest_format_struct, &flow->rule.destination, destination_type, type);
	prm_set(dest_format_struct, &flow->rule.destination, destination_id, number);
	return act(flow, ACTION(FWD_DEST), &flow->target, target);
}

/* Whether the object that begins with @context, which may be any provider's, is the flow's. */
static int check_owner(const struct flow *flow, struct ibv_context *const *context,
		       const char *what)
{
	return context ? context_check(to_context(flow->ibv.context), *context, what)
		       : refuse(EINVAL, "the flow's %s is NULL", what);
}

static int forward_to_qp(struct flow *flow, struct ibv_qp *ibv)
{
	const int error = check_owner(flow, ibv ? &ibv->context : NULL, "QP");

	if (error)
		return error;
	if (!to_qp(ibv)->raw || to_qp(ibv)->raw->tirn == NO_QUEUE)
		return refuse(EINVAL,
			      "a flow leads to a raw-packet QP that receives, or an RSS QP");
	return forward(flow, &to_qp(ibv)->object, PRM_IFC_FLOW_DESTINATION_TYPE_TIR,
		       to_qp(ibv)->raw->tirn);
}

static int set_tag(struct flow *flow, uint32_t tag)
{
	if (tag > prm_max(flow_context, flow_tag))
		return refuse(EINVAL, "a flow tag has 24 bits, and %#x has more", tag);
	flow->rule.action.tag = tag;
	return 0;
}

static int count_with(struct flow *flow, struct ibv_counters *ibv)
{
	const int error = check_owner(flow, ibv ? &ibv->context : NULL, "set of counters");

	if (error)
		return error;
	flow->rule.action.counter = to_counters(ibv)->number;
	return act(flow, ACTION(COUNT), &flow->counter, &to_counters(ibv)->object);
}

static int reformat_with(struct flow *flow, const struct ibv_flow_action *ibv)
{
	const int error = check_owner(flow, ibv ? &ibv->context : NULL, "action");

	if (error)
		return error;
	if (flow->rule.direction != PRM_FLOW_TABLE_TYPE_NIC_TX)
		return refuse(EINVAL, "only a flow for egress can put headers before a frame");
	flow->rule.action.reformat = to_reformat(ibv)->number;
	return act(flow, ACTION(PACKET_REFORMAT), &flow->reformat, &to_reformat(ibv)->object);
}

static void use_objects(struct flow *flow, void (*use)(struct object *object))
{
	struct object *const used[] = { flow->matcher, flow->target, flow->counter,
					flow->reformat };

	for (size_t i = 0; i < ARRAY_SIZE(used); i++)
		if (used[i])
			use(used[i]);
}

static int flow_destroy(struct object *object)
{
	struct flow *flow = container_of(object, struct flow, object);
	struct adapter *adapter = object->context->adapter;
	int error = steering_remove(adapter, &flow->rule);

	if (error)
		return error;
	if (flow->has_mac)
		net_remove_mac(roce_net(adapter->roce), flow->mac);
	use_objects(flow, object_put);
	heap_free(flow);
	return 0;
}

static const struct object_type flow_type = { .name = "flow", .destroy = flow_destroy };

/*
 * Under Linux it is the network interface that asks the port for a MAC's frames. Here the flow
 * does. A port that refuses may hear them all the same, so the flow stands either way.
 */
static void ask_for_mac(struct flow *flow, struct net *net)
{
	static const uint8_t whole[ETHERNET_LL_SIZE] = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff };

	if (flow->rule.direction != PRM_FLOW_TABLE_TYPE_NIC_RX ||
	    memcmp(destination_mac(&flow->rule.mask), whole, sizeof(whole)) != 0)
		return;
	memcpy(flow->mac, destination_mac(&flow->rule.value), sizeof(flow->mac));
	flow->has_mac = !net_add_mac(net, flow->mac);
}

/* Puts @flow into force, or frees it, as it does if describing it gave an @error. */
static int finish(struct flow *flow, int error, struct flow **result)
{
	struct context *context = to_context(flow->ibv.context);
	struct net *net = roce_net(context->adapter->roce);
	struct rule *rule = &flow->rule;

	if (!(rule->action.flags & FATES))
		rule->action.flags |= ACTION(ALLOW);
	if (!error && rule->passes_on && !(rule->action.flags & ACTION(FWD_DEST)))
		error = refuse(EINVAL, "a flow that does not trap needs a destination");
	error = error ?: net_listen(net) ?: steering_add(context->adapter, rule);
	if (error) {
		heap_free(flow);
		return error;
	}
	ask_for_mac(flow, net);
	use_objects(flow, object_get);
	object_add(&flow->object, context, &flow_type);
	*result = flow;
	return 0;
}

static int add_spec(struct flow *flow, const struct net *net, const struct ibv_flow_spec *spec)
{
	const struct prm_flow_table_prop_layout *caps =
		flow->rule.direction == PRM_FLOW_TABLE_TYPE_NIC_RX ? &net->receive_tables
								   : &net->transmit_tables;

	switch (spec->hdr.type) {
	case IBV_FLOW_SPEC_ACTION_TAG:
		return set_tag(flow, spec->flow_tag.tag_id);
	case IBV_FLOW_SPEC_ACTION_DROP:
		return act(flow, ACTION(DROP), NULL, NULL);
	case IBV_FLOW_SPEC_ACTION_HANDLE:
		return reformat_with(flow, spec->handle.action);
	case IBV_FLOW_SPEC_ACTION_COUNT:
		return count_with(flow, spec->flow_count.counters);
	default:
		/* Linux looks at no headers for sniffers and defaults. */
		if (flow->rule.stage < STAGE_FIRST_PRIORITY ||
		    flow->rule.stage >= STAGE_MULTICAST_DEFAULT)
			return 0;
		return flow_match_add(
			&flow->rule, spec,
			prm_get(flow_table_fields_supported,
				prm_child(flow_table_prop_layout, caps, ft_field_support),
				outer_ip_version));
	}
}

/* The specifications follow @attr with no regard for alignment, each as long as it says. */
static int add_specs(struct flow *flow, const struct net *net, const struct ibv_flow_attr *attr)
{
	const uint8_t *next = (const uint8_t *)(attr + 1);
	int error = 0;

	for (unsigned int i = 0; i < attr->num_of_specs && !error; i++) {
		struct ibv_flow_spec spec = { 0 };
		size_t size;

		memcpy(&spec, next, sizeof(spec.hdr));
		size = flow_spec_size(spec.hdr.type);
		if (!size)
			return refuse(EOPNOTSUPP,
				      "flow specifications of type %#x are not supported",
				      spec.hdr.type);
		if (spec.hdr.size < size)
			return refuse(EINVAL,
				      "a flow specification of type %#x has %zu bytes, not %u",
				      spec.hdr.type, size, spec.hdr.size);
		memcpy(&spec, next, size);
		next += spec.hdr.size;
		error = add_spec(flow, net, &spec);
	}
	return error;
}

int flow_create(struct qp *qp, const struct ibv_flow_attr *attr, struct flow **result)
{
	struct flow *flow;
	struct net *net;
	int error;

	if (!qp->raw)
		return refuse(EOPNOTSUPP, "only a raw-packet QP can have flows");
	if (attr->comp_mask)
		return refuse(EINVAL, "unknown attributes %#x of a flow", attr->comp_mask);
	error = raw_port(qp->object.context->adapter, &net) ?: port_check(attr->port);
	if (error)
		return error;
	flow = heap_alloc(sizeof(*flow));
	if (!flow)
		return out_of_memory();
	flow->ibv.context = qp->ibv.context;
	flow->target = &qp->object;
	error = place_rule(&flow->rule, attr->type, attr->priority, attr->flags)
			?: add_specs(flow, net, attr);
	if (!error && flow->rule.direction == PRM_FLOW_TABLE_TYPE_NIC_RX &&
	    !(flow->rule.action.flags & FATES))
		error = forward_to_qp(flow, &qp->ibv);
	return finish(flow, error, result);
}

static int read_parameters(const struct mlx5dv_flow_match_parameters *given,
			   struct prm_fte_match_param *param)
{
	if (!given || given->match_sz > sizeof(*param))
		return refuse(EINVAL, "a mask or a value has at most %zu bytes", sizeof(*param));
	memcpy(param, given->match_buf, given->match_sz);
	return 0;
}

static int matcher_destroy(struct object *object)
{
	struct mlx5dv_flow_matcher *matcher =
		container_of(object, struct mlx5dv_flow_matcher, handle.object);

	handle_remove(&matcher->handle);
	heap_free(matcher);
	return 0;
}

static const struct object_type matcher_type = { .name = "flow matcher",
						 .destroy = matcher_destroy };

static int describe_matcher(const struct mlx5dv_flow_matcher_attr *attr, struct rule *rule)
{
	const size_t part = sizeof(struct prm_fte_match_set_lyr_2_4);
	uint32_t flags = attr->flags;
	int error;

	if (attr->comp_mask & ~(uint64_t)MLX5DV_FLOW_MATCHER_MASK_FT_TYPE ||
	    attr->type != IBV_FLOW_ATTR_NORMAL)
		return refuse(EOPNOTSUPP, "a matcher is for normal flows, with known attributes");
	if (attr->comp_mask && attr->ft_type == MLX5DV_FLOW_TABLE_TYPE_NIC_TX)
		flags |= IBV_FLOW_ATTR_FLAGS_EGRESS;
	else if (attr->comp_mask && attr->ft_type != MLX5DV_FLOW_TABLE_TYPE_NIC_RX)
		return refuse(EOPNOTSUPP, "only the NIC's flow tables are supported");
	error = place_rule(rule, attr->type, attr->priority, flags)
			?: read_parameters(attr->match_mask, &rule->mask);

	/* The card ignores the parts of the mask that the criteria leave out. */
	for (size_t i = 0; i < sizeof(rule->mask) / part; i++)
		if (!(attr->match_criteria_enable >> i & 1))
			memset((uint8_t *)&rule->mask + i * part, 0, part);
	return error;
}

int matcher_create(struct context *context, const struct mlx5dv_flow_matcher_attr *attr,
		   struct mlx5dv_flow_matcher **result)
{
	struct mlx5dv_flow_matcher *matcher;
	struct net *net;
	int error = raw_port(context->adapter, &net);

	if (error)
		return error;
	matcher = heap_alloc(sizeof(*matcher));
	error = matcher ? describe_matcher(attr, &matcher->rule) : out_of_memory();
	if (error) {
		heap_free(matcher);
		return error;
	}
	handle_add(&matcher->handle, matcher, context, &matcher_type);
	*result = matcher;
	return 0;
}

/* The command that would destroy a DEVX object holds its number. */
static int act_with_devx(struct flow *flow, struct mlx5dv_devx_obj *devx, bool counts)
{
	struct object *object = handle_find(devx);
	const void *undo = object ? devx->undo.in : NULL;
	const uint32_t opcode = object ? devx->opcode : 0;

	if (counts && opcode == PRM_CMD_OP_ALLOC_FLOW_COUNTER) {
		flow->rule.action.counter =
			prm_get(dealloc_flow_counter_in,
				(const struct prm_dealloc_flow_counter_in *)undo, flow_counter_id);
		return act(flow, ACTION(COUNT), &flow->counter, object);
	}
	if (!counts && opcode == PRM_CMD_OP_CREATE_TIR)
		return forward(flow, object, PRM_IFC_FLOW_DESTINATION_TYPE_TIR, devx->number);
	if (!counts && opcode == PRM_CMD_OP_CREATE_FLOW_TABLE)
		return forward(flow, object, PRM_IFC_FLOW_DESTINATION_TYPE_FLOW_TABLE,
			       prm_get(destroy_flow_table_in,
				       (const struct prm_destroy_flow_table_in *)undo, table_id));
	return refuse(EINVAL, "the DEVX object is not a %s",
		      counts ? "flow counter" : "TIR or a flow table");
}

static int add_action(struct flow *flow, const struct mlx5dv_flow_action_attr *action)
{
	switch (action->type) {
	case MLX5DV_FLOW_ACTION_DEST_IBV_QP:
		return forward_to_qp(flow, action->qp);
	case MLX5DV_FLOW_ACTION_DROP:
		return act(flow, ACTION(DROP), NULL, NULL);
	case MLX5DV_FLOW_ACTION_DEFAULT_MISS:
		return act(flow, ACTION(ALLOW), NULL, NULL);
	case MLX5DV_FLOW_ACTION_IBV_COUNTER:
		return count_with(flow, action->counter);
	case MLX5DV_FLOW_ACTION_IBV_FLOW_ACTION:
		return reformat_with(flow, action->action);
	case MLX5DV_FLOW_ACTION_TAG:
		return set_tag(flow, action->tag_value);
	case MLX5DV_FLOW_ACTION_DEST_DEVX:
		return act_with_devx(flow, action->obj, false);
	case MLX5DV_FLOW_ACTION_COUNTERS_DEVX:
		return act_with_devx(flow, action->obj, true);
	}
	return refuse(EOPNOTSUPP, "flow actions of type %d are not supported", action->type);
}

int flow_create_matched(struct mlx5dv_flow_matcher *matcher,
			const struct mlx5dv_flow_match_parameters *value, size_t count,
			const struct mlx5dv_flow_action_attr *actions, struct flow **result)
{
	struct flow *flow = heap_alloc(sizeof(*flow));
	int error;

	if (!flow)
		return out_of_memory();
	flow->ibv.context = &matcher->handle.object.context->verbs.context;
	flow->matcher = &matcher->handle.object;
	flow->rule = matcher->rule;
	error = read_parameters(value, &flow->rule.value);
	for (size_t i = 0; i < count && !error; i++)
		error = add_action(flow, &actions[i]);
	return finish(flow, error, result);
}
