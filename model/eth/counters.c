/* SPDX-License-Identifier: MIT */
/* Flow counters, which entries feed, and counter sets, which count the frames that RQs lose. */
#include "model/eth/internal.h"

static int alloc_flow_counter(struct model *model, struct command *command)
{
	const struct prm_alloc_flow_counter_in *in = command->in;
	struct prm_alloc_flow_counter_out *out = command->out;
	struct eth_flow_counter *counter;

	if (prm_get(alloc_flow_counter_in, in, flow_counter_bulk))
		return bad_parameter(model, "this card gives flow counters one at a time");
	counter = eth_object_create(model, ETH_FLOW_COUNTER, sizeof(*counter));
	if (!counter)
		return PRM_CMD_STAT_LIM_ERR;
	prm_set(alloc_flow_counter_out, out, flow_counter_id, counter->object.number);
	return PRM_CMD_STAT_OK;
}

static int dealloc_flow_counter(struct model *model, struct command *command)
{
	const struct prm_dealloc_flow_counter_in *in = command->in;
	struct eth_object *object = eth_object_find(
		model, ETH_FLOW_COUNTER, prm_get(dealloc_flow_counter_in, in, flow_counter_id));
	int status = eth_object_check_unused(model, object);

	if (!status)
		eth_object_free(model, object);
	return status;
}

/* A query of several gives zeros for the numbers among them that are no counter's. */
static int query_flow_counter(struct model *model, struct command *command)
{
	const struct prm_query_flow_counter_in *in = command->in;
	struct prm_query_flow_counter_out *out = command->out;
	struct prm_traffic_counter *list = prm_bytes(query_flow_counter_out, out, flow_statistics);
	uint32_t first = prm_get(query_flow_counter_in, in, flow_counter_id);
	uint32_t several = prm_get(query_flow_counter_in, in, num_of_counters);
	uint32_t count = max_u64(several, 1);

	if (command->outlen < sizeof(*out) + count * sizeof(*list))
		return card_refuse(model, PRM_CMD_STAT_BAD_OUTP_LEN_ERR,
				   "%zu bytes cannot hold %u counters", command->outlen, count);
	if (!several && !eth_object_find(model, ETH_FLOW_COUNTER, first))
		return PRM_CMD_STAT_BAD_RES_ERR;
	for (uint32_t i = 0; i < count; i++) {
		struct eth_flow_counter *counter =
			eth_object_get(model, ETH_FLOW_COUNTER, first + i);

		if (!counter)
			continue;
		prm_set64(traffic_counter, &list[i], packets, counter->traffic.packets);
		prm_set64(traffic_counter, &list[i], octets, counter->traffic.bytes);
		if (prm_get(query_flow_counter_in, in, clear))
			counter->traffic = (struct card_traffic){ 0 };
	}
	return PRM_CMD_STAT_OK;
}

static int alloc_q_counter(struct model *model, struct command *command)
{
	struct prm_alloc_q_counter_out *out = command->out;
	struct eth_q_counter *sets = eth_of(model)->q_counters;

	for (unsigned int id = 1; id < ETH_Q_COUNTERS; id++) {
		if (!sets[id].allocated) {
			sets[id] = (struct eth_q_counter){ .allocated = true };
			prm_set(alloc_q_counter_out, out, counter_set_id, id);
			return PRM_CMD_STAT_OK;
		}
	}
	return card_refuse(model, PRM_CMD_STAT_LIM_ERR, "all %u counter sets are in use",
			   ETH_Q_COUNTERS - 1);
}

static struct eth_q_counter *find_set(struct model *model, unsigned int id)
{
	struct eth_q_counter *set = &eth_of(model)->q_counters[id];

	if (set->allocated)
		return set;
	card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no counter set %u", id);
	return NULL;
}

static int dealloc_q_counter(struct model *model, struct command *command)
{
	const struct prm_dealloc_q_counter_in *in = command->in;
	struct eth_q_counter *set =
		find_set(model, prm_get(dealloc_q_counter_in, in, counter_set_id));

	if (!set)
		return PRM_CMD_STAT_BAD_RES_ERR;
	set->allocated = false;
	return PRM_CMD_STAT_OK;
}

static int query_q_counter(struct model *model, struct command *command)
{
	const struct prm_query_q_counter_in *in = command->in;
	struct prm_query_q_counter_out *out = command->out;
	struct eth_q_counter *set =
		find_set(model, prm_get(query_q_counter_in, in, counter_set_id));

	if (!set)
		return PRM_CMD_STAT_BAD_RES_ERR;
	prm_set(query_q_counter_out, out, out_of_buffer, set->out_of_buffer);
	if (prm_get(query_q_counter_in, in, clear))
		set->out_of_buffer = 0;
	return PRM_CMD_STAT_OK;
}

const struct command_handler eth_counter_commands[] = {
	ETH_COMMAND(ALLOC_FLOW_COUNTER, alloc_flow_counter),
	ETH_COMMAND(DEALLOC_FLOW_COUNTER, dealloc_flow_counter),
	ETH_COMMAND(QUERY_FLOW_COUNTER, query_flow_counter),
	ETH_COMMAND(ALLOC_Q_COUNTER, alloc_q_counter),
	ETH_COMMAND(DEALLOC_Q_COUNTER, dealloc_q_counter),
	ETH_COMMAND(QUERY_Q_COUNTER, query_q_counter),
	{},
};
