/* SPDX-License-Identifier: MIT */
/* QUERY_VPORT_COUNTER: the traffic of the function's port. RoCE counts as InfiniBand there. */
#include "model/fw/firmware.h"

static void give(struct prm_traffic_counter *counter, uint64_t packets, uint64_t octets)
{
	prm_set64(traffic_counter, counter, packets, packets);
	prm_set64(traffic_counter, counter, octets, octets);
}

static void give_frames(const struct card_port *port, struct prm_query_vport_counter_out *out)
{
#define GIVE(name, traffic) \
	give(prm_child(query_vport_counter_out, out, name), (traffic).packets, (traffic).bytes)
	GIVE(transmitted_eth_unicast, port->frames_sent[CARD_UNICAST]);
	GIVE(transmitted_eth_multicast, port->frames_sent[CARD_MULTICAST]);
	GIVE(transmitted_eth_broadcast, port->frames_sent[CARD_BROADCAST]);
	GIVE(received_eth_unicast, port->frames_received[CARD_UNICAST]);
	GIVE(received_eth_multicast, port->frames_received[CARD_MULTICAST]);
	GIVE(received_eth_broadcast, port->frames_received[CARD_BROADCAST]);
#undef GIVE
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
	give_frames(&model->port, out);
	return PRM_CMD_STAT_OK;
}

const struct firmware_command counters_commands[] = {
	FW_COMMAND(QUERY_VPORT_COUNTER, query_vport_counter, FW_RUNNING),
	{},
};
