/* SPDX-License-Identifier: MIT */
/* What a flow can act with: counters, and a tunnel's headers. */
#include <string.h>

#include "util/heap.h"
#include "verbs/flow.h"
#include "verbs/raw.h"

/* Unlike other objects' numbers, these two have all 32 bits of the same dword. */
static int release(struct hca *hca, enum prm_command opcode, uint32_t number)
{
	struct prm_dealloc_flow_counter_in in = { 0 };
	int error;

	prm_set(dealloc_flow_counter_in, &in, flow_counter_id, number);
	error = hca_dead(hca) ? 0 : hca_exec(hca, opcode, &in, sizeof(in), NULL, 0);
	return hca_dead(hca) ? 0 : error;
}

static int counters_destroy(struct object *object)
{
	struct counters *counters = container_of(object, struct counters, object);
	int error =
		release(object->context->hca, PRM_CMD_OP_DEALLOC_FLOW_COUNTER, counters->number);

	if (!error)
		heap_free(counters);
	return error;
}

static const struct object_type counters_type = { .name = "set of counters",
						  .destroy = counters_destroy };

int counters_create(struct context *context, const struct ibv_counters_init_attr *attr,
		    struct counters **result)
{
	struct prm_alloc_flow_counter_in in = { 0 };
	struct prm_alloc_flow_counter_out out = { 0 };
	struct counters *counters;
	struct net *net;
	int error = raw_port(context->adapter, &net);

	if (error)
		return error;
	if (attr->comp_mask || !prm_get(flow_table_prop_layout, &net->receive_tables, flow_counter))
		return refuse(EOPNOTSUPP, "the card has no such flow counters");
	counters = heap_alloc(sizeof(*counters));
	error = counters ? hca_run(context->hca, ALLOC_FLOW_COUNTER, &in, &out) : out_of_memory();
	if (error) {
		heap_free(counters);
		return error;
	}
	counters->ibv.context = &context->verbs.context;
	counters->number = prm_get(alloc_flow_counter_out, &out, flow_counter_id);
	object_add(&counters->object, context, &counters_type);
	*result = counters;
	return 0;
}

int counters_attach(struct counters *counters, const struct ibv_counter_attach_attr *attr)
{
	pthread_mutex_t *lock = &counters->object.context->adapter->setup_lock;
	int error = 0;

	if (attr->comp_mask || attr->counter_desc > IBV_COUNTER_BYTES)
		return refuse(EOPNOTSUPP, "only packets and bytes can be counted");
	if (counters->object.users)
		return refuse(EBUSY, "a flow already uses the counters");
	pthread_mutex_lock(lock);
	if (counters->point_count < MOST_COUNTER_POINTS)
		counters->points[counters->point_count++] = *attr;
	else
		error = refuse(ENOMEM, "a set of counters has at most %u points",
			       MOST_COUNTER_POINTS);
	pthread_mutex_unlock(lock);
	return error;
}

/* Points with one index add up, as in Linux's mlx5_ib_read_counters(). */
int counters_read(struct counters *counters, uint64_t *values, uint32_t count)
{
	struct adapter *adapter = counters->object.context->adapter;
	struct prm_query_flow_counter_in in = { 0 };
	struct {
		struct prm_query_flow_counter_out header;
		struct prm_traffic_counter traffic;
	} out = { 0 };
	int error;

	prm_set(query_flow_counter_in, &in, flow_counter_id, counters->number);
	error = hca_run(adapter->hca, QUERY_FLOW_COUNTER, &in, &out);
	if (error)
		return error;
	memset(values, 0, count * sizeof(*values));
	pthread_mutex_lock(&adapter->setup_lock);
	for (uint32_t i = 0; i < counters->point_count && !error; i++) {
		const struct ibv_counter_attach_attr *point = &counters->points[i];

		if (point->index >= count)
			error = refuse(EINVAL,
				       "there is room for %u counters, and one has index %u", count,
				       point->index);
		else if (point->counter_desc == IBV_COUNTER_PACKETS)
			values[point->index] += prm_get64(traffic_counter, &out.traffic, packets);
		else
			values[point->index] += prm_get64(traffic_counter, &out.traffic, octets);
	}
	pthread_mutex_unlock(&adapter->setup_lock);
	return error;
}

static int reformat_destroy(struct object *object)
{
	struct reformat *reformat = container_of(object, struct reformat, object);
	int error = release(object->context->hca, PRM_CMD_OP_DEALLOC_PACKET_REFORMAT_CONTEXT,
			    reformat->number);

	if (!error)
		heap_free(reformat);
	return error;
}

static const struct object_type reformat_type = { .name = "flow action",
						  .destroy = reformat_destroy };

/* As Linux's mlx5_cmd_packet_reformat_alloc(). */
static int alloc_reformat(struct hca *hca, const void *headers, size_t length, uint32_t *number)
{
	const size_t size = align_up(sizeof(struct prm_alloc_packet_reformat_context_in) + length,
				     sizeof(be32));
	struct prm_alloc_packet_reformat_context_in *in = heap_alloc(size);
	struct prm_alloc_packet_reformat_context_out out = { 0 };
	struct prm_packet_reformat_context_in *context;
	int error;

	if (!in)
		return out_of_memory();
	context = prm_child(alloc_packet_reformat_context_in, in, packet_reformat_context);
	prm_set(packet_reformat_context_in, context, reformat_type,
		PRM_REFORMAT_TYPE_L2_TO_L2_TUNNEL);
	prm_set(packet_reformat_context_in, context, reformat_data_size, length);
	memcpy(prm_bytes(packet_reformat_context_in, context, reformat_data), headers, length);
	error = hca_exec(hca, PRM_CMD_OP_ALLOC_PACKET_REFORMAT_CONTEXT, in, size, &out,
			 sizeof(out));
	*number = prm_get(alloc_packet_reformat_context_out, &out, packet_reformat_id);
	heap_free(in);
	return error;
}

int reformat_create(struct context *context, const void *headers, size_t length,
		    struct reformat **result)
{
	const size_t most = prm_max(packet_reformat_context_in, reformat_data_size);
	struct reformat *reformat;
	struct net *net;
	int error = raw_port(context->adapter, &net);

	if (error)
		return error;
	if (!prm_get(flow_table_prop_layout, &net->transmit_tables, reformat))
		return refuse(EOPNOTSUPP, "the card cannot put headers before a frame");
	if (!headers || !length || length > most)
		return refuse(EINVAL, "a tunnel's headers have from 1 to %zu bytes", most);
	reformat = heap_alloc(sizeof(*reformat));
	error = reformat ? alloc_reformat(context->hca, headers, length, &reformat->number)
			 : out_of_memory();
	if (error) {
		heap_free(reformat);
		return error;
	}
	reformat->ibv.context = &context->verbs.context;
	object_add(&reformat->object, context, &reformat_type);
	*result = reformat;
	return 0;
}
