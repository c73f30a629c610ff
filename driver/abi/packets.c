/* SPDX-License-Identifier: MIT */
/* Packet I/O: work queues, indirection tables, flows and what they act with, UDP source ports. */
#include "abi/abi.h"
#include "verbs/flow.h"
#include "verbs/raw.h"

exported struct ibv_wq *mlx5dv_create_wq(struct ibv_context *context, struct ibv_wq_init_attr *attr,
					 struct mlx5dv_wq_init_attr *dv)
{
	struct ibv_wq *wq;

	FORWARD(context, mlx5dv_create_wq, context, attr, dv);
	return as_pointer(dv && dv->comp_mask
				  ? unsupported("a striding work queue, except by DEVX,")
				  : ON(context, wq_create(to_context(context), attr, &wq)),
			  wq);
}

static struct ibv_wq *create_wq(struct ibv_context *context, struct ibv_wq_init_attr *attr)
{
	return mlx5dv_create_wq(context, attr, NULL);
}

static int modify_wq(struct ibv_wq *wq, struct ibv_wq_attr *attr)
{
	return as_errno(ON(wq->context, wq_modify(wq, attr)));
}

static int destroy_wq(struct ibv_wq *wq)
{
	return destroy(&wq_qp(wq)->object);
}

static struct ibv_rwq_ind_table *create_table(struct ibv_context *context,
					      struct ibv_rwq_ind_table_init_attr *attr)
{
	struct indirection_table *table;

	return as_pointer(ON(context, indirection_table_create(to_context(context), attr, &table)),
			  &table->ibv);
}

static int destroy_table(struct ibv_rwq_ind_table *table)
{
	return destroy(&container_of(table, struct indirection_table, ibv)->object);
}

/* A command that names a work queue or a table is like any other to our driver. */
#define DEVX_COMMAND(name, type)                                                         \
	exported int name(struct type *object, const void *in, size_t inlen, void *out,  \
			  size_t outlen)                                                 \
	{                                                                                \
		FORWARD(object->context, name, object, in, inlen, out, outlen);          \
		return mlx5dv_devx_general_cmd(object->context, in, inlen, out, outlen); \
	}

DEVX_COMMAND(mlx5dv_devx_wq_query, ibv_wq)
DEVX_COMMAND(mlx5dv_devx_wq_modify, ibv_wq)
DEVX_COMMAND(mlx5dv_devx_ind_tbl_query, ibv_rwq_ind_table)
DEVX_COMMAND(mlx5dv_devx_ind_tbl_modify, ibv_rwq_ind_table)

static struct ibv_flow *create_flow(struct ibv_qp *qp, struct ibv_flow_attr *attr)
{
	struct flow *flow;

	return as_pointer(ON(qp->context, flow_create(to_qp(qp), attr, &flow)), &flow->ibv);
}

static int destroy_flow(struct ibv_flow *flow)
{
	return destroy(&container_of(flow, struct flow, ibv)->object);
}

exported struct mlx5dv_flow_matcher *
mlx5dv_create_flow_matcher(struct ibv_context *context, struct mlx5dv_flow_matcher_attr *attr)
{
	struct mlx5dv_flow_matcher *matcher;

	FORWARD(context, mlx5dv_create_flow_matcher, context, attr);
	return as_pointer(ON(context, matcher_create(to_context(context), attr, &matcher)),
			  matcher);
}

DESTROY_HANDLE(mlx5dv_destroy_flow_matcher, mlx5dv_flow_matcher)

exported struct ibv_flow *mlx5dv_create_flow(struct mlx5dv_flow_matcher *matcher,
					     struct mlx5dv_flow_match_parameters *value,
					     size_t count, struct mlx5dv_flow_action_attr actions[])
{
	const struct object *object = handle_find(matcher);
	struct flow *flow;

	if (!object)
		return SYSTEM(mlx5dv_create_flow)(matcher, value, count, actions);
	return as_pointer(ON(&object->context->verbs.context,
			     flow_create_matched(matcher, value, count, actions, &flow)),
			  &flow->ibv);
}

exported struct ibv_flow_action *
mlx5dv_create_flow_action_packet_reformat(struct ibv_context *context, size_t size, void *data,
					  enum mlx5dv_flow_action_packet_reformat_type type,
					  enum mlx5dv_flow_table_type table)
{
	struct reformat *reformat;
	int error;

	FORWARD(context, mlx5dv_create_flow_action_packet_reformat, context, size, data, type,
		table);
	if (type != MLX5DV_FLOW_ACTION_PACKET_REFORMAT_TYPE_L2_TO_L2_TUNNEL ||
	    table != MLX5DV_FLOW_TABLE_TYPE_NIC_TX)
		error = unsupported("reformatting, other than into an L2 tunnel on egress,");
	else
		error = ON(context, reformat_create(to_context(context), data, size, &reformat));
	return as_pointer(error, &reformat->ibv);
}

static int destroy_flow_action(struct ibv_flow_action *action)
{
	return destroy(&to_reformat(action)->object);
}

static struct ibv_counters *create_counters(struct ibv_context *context,
					    struct ibv_counters_init_attr *attr)
{
	struct counters *counters;

	return as_pointer(ON(context, counters_create(to_context(context), attr, &counters)),
			  &counters->ibv);
}

static int attach_counters(struct ibv_counters *counters, struct ibv_counter_attach_attr *attr,
			   struct ibv_flow *flow)
{
	return as_errno(flow ? unsupported("attaching counters to a flow that exists")
			     : ON(counters->context, counters_attach(to_counters(counters), attr)));
}

static int read_counters(struct ibv_counters *counters, uint64_t *values, uint32_t count,
			 uint32_t flags)
{
	if (flags & ~IBV_READ_COUNTERS_ATTR_PREFER_CACHED)
		return as_errno(refuse(EINVAL, "unknown flags %#x", flags));
	return as_errno(ON(counters->context, counters_read(to_counters(counters), values, count)));
}

static int destroy_counters(struct ibv_counters *counters)
{
	return destroy(&to_counters(counters)->object);
}

exported int mlx5dv_modify_qp_udp_sport(struct ibv_qp *qp, uint16_t port)
{
	FORWARD(qp->context, mlx5dv_modify_qp_udp_sport, qp, port);
	return as_errno(ON(qp->context, qp_set_udp_port(to_qp(qp), port)));
}

void set_packet_ops(struct verbs_context *verbs)
{
	verbs->create_wq = create_wq;
	verbs->modify_wq = modify_wq;
	verbs->destroy_wq = destroy_wq;
	verbs->create_rwq_ind_table = create_table;
	verbs->destroy_rwq_ind_table = destroy_table;
	verbs->ibv_create_flow = create_flow;
	verbs->ibv_destroy_flow = destroy_flow;
	verbs->destroy_flow_action = destroy_flow_action;
	verbs->create_counters = create_counters;
	verbs->attach_counters_point_flow = attach_counters;
	verbs->read_counters = read_counters;
	verbs->destroy_counters = destroy_counters;
}
