/* SPDX-License-Identifier: MIT */
/* QUERY_VPORT_COUNTER: the traffic of the function's port. RoCE counts as InfiniBand there. */
#include "model/fw/firmware.h"

static void give(struct prm_traffic_counter *counter, uint64_t packets, uint64_t octets)
{
	prm_set64(traffic_counter, counter, packets, packets);
	prm_set64(traffic_counter, counter, octets, octets);
}

static int query_vport_counter(struct model *model, struct command *command)
{
	const struct prm_query_vport_counter_in *in = command->in;
	struct prm_query_vport_counter_out *out = command->out;
	const struct model_counters *all = &model->counters;
	const struct card_traffic *sent = &model->multicast_sent;
	const struct card_traffic *received = &model->multicast_received;

	if (prm_get(query_vport_counter_in, in, vport_number) ||
	    prm_get(query_vport_counter_in, in, clear))
		return card_refuse(
			model, PRM_CMD_STAT_BAD_PARAM_ERR,
			"only the counters of virtual port 0 exist, and they cannot be cleared");
	give(prm_child(query_vport_counter_out, out, transmitted_ib_unicast),
	     all->tx_packets - sent->packets, all->tx_bytes - sent->bytes);
	give(prm_child(query_vport_counter_out, out, received_ib_unicast),
	     all->rx_packets - received->packets, all->rx_bytes - received->bytes);
	give(prm_child(query_vport_counter_out, out, transmitted_ib_multicast), sent->packets,
	     sent->bytes);
	give(prm_child(query_vport_counter_out, out, received_ib_multicast), received->packets,
	     received->bytes);
	prm_set64(traffic_counter, prm_child(query_vport_counter_out, out, received_errors),
		  packets, all->rx_malformed);
	return PRM_CMD_STAT_OK;
}

const struct firmware_command counters_commands[] = {
	FW_COMMAND(QUERY_VPORT_COUNTER, query_vport_counter, FW_RUNNING),
	{},
};
