/* SPDX-License-Identifier: MIT */
/* The Ethernet side as a whole: its life, its capabilities and its commands. */
#include <string.h>

#include "model/eth/internal.h"
#include "util/heap.h"

#define FIRST_OBJECT 0x10

static void start(struct eth *eth)
{
	memset(eth->roots, 0, sizeof(eth->roots));
	memset(eth->chosen_roots, 0, sizeof(eth->chosen_roots));
	memset(eth->has_level_0, 0, sizeof(eth->has_level_0));
	memset(eth->q_counters, 0, sizeof(eth->q_counters));
	eth->rng.state = eth->engine->model->config.faults.seed;
	eth->unsent = 0;
	eth->drain = (struct task){ LIST_INITIALIZER(eth->drain.link), &eth->engine->sending,
				    eth_port_drain };
}

int eth_create(struct engine *engine)
{
	struct eth *eth = heap_alloc(sizeof(*eth));

	if (!eth)
		return -ENOMEM;
	eth->engine = engine;
	registry_init(&eth->objects, FIRST_OBJECT, ETH_LOG_MAX_OBJECTS);
	start(eth);
	engine->eth = eth;
	return 0;
}

static void forget(void *pointer)
{
	struct eth_object *object = pointer;

	if (object->kind == ETH_FLOW_TABLE)
		eth_table_forget(object);
	heap_free(object);
}

void eth_reset(struct engine *engine)
{
	registry_clear(&engine->eth->objects, forget);
	start(engine->eth);
}

static void describe_queues(struct prm_cmd_hca_cap *caps)
{
	prm_set(cmd_hca_cap, caps, eth_net_offloads, 1);
	prm_set(cmd_hca_cap, caps, nic_flow_table, 1);
	prm_set(cmd_hca_cap, caps, rts2rts_qp_udp_sport, 1);
	prm_set(cmd_hca_cap, caps, pad_tx_eth_packet, 1);
	prm_set(cmd_hca_cap, caps, log_max_sq, ETH_LOG_MAX_QUEUES);
	prm_set(cmd_hca_cap, caps, log_max_rq, ETH_LOG_MAX_QUEUES);
	prm_set(cmd_hca_cap, caps, log_max_tis, ETH_LOG_MAX_QUEUES);
	prm_set(cmd_hca_cap, caps, log_max_tir, ETH_LOG_MAX_QUEUES);
	prm_set(cmd_hca_cap, caps, log_max_rqt, ETH_LOG_MAX_QUEUES);
	prm_set(cmd_hca_cap, caps, log_max_rqt_size, ETH_LOG_MAX_RQT_SIZE);
	prm_set(cmd_hca_cap, caps, max_flow_counter_15_0, UINT16_MAX);
	prm_set(cmd_hca_cap, caps, basic_cyclic_rcv_wqe, 1);
	prm_set(cmd_hca_cap, caps, striding_rq, 1);
	prm_set(cmd_hca_cap, caps, ext_stride_num_range, 1);
	prm_set(cmd_hca_cap, caps, log_min_stride_sz_rq, PRM_MPWQE_LOG_STRIDE_SZ_BASE);
	prm_set(cmd_hca_cap, caps, log_max_stride_sz_rq,
		PRM_MPWQE_LOG_STRIDE_SZ_BASE + prm_max(wq, log_wqe_stride_size));
}

static void describe_offloads(struct prm_per_protocol_networking_offload_caps *caps)
{
#define OFFER(name, value) prm_set(per_protocol_networking_offload_caps, caps, name, value)
	OFFER(csum_cap, 1);
	OFFER(cqe_checksum_full, 1);
	OFFER(vlan_cap, 1);
	OFFER(wqe_vlan_insert, 1);
	OFFER(wqe_inline_mode, PRM_CAP_INLINE_MODE_NOT_REQUIRED);
	OFFER(max_lso_cap, ETH_LOG_MAX_LSO);
	OFFER(rss_ind_tbl_cap, ETH_LOG_MAX_RQT_SIZE);
	OFFER(self_lb_en_modifiable, 1);
	OFFER(reg_umr_sq, 1);
#undef OFFER
}

static void describe_table(struct prm_flow_table_prop_layout *caps)
{
#define OFFER(name, value) prm_set(flow_table_prop_layout, caps, name, value)
	OFFER(ft_support, 1);
	OFFER(flow_counter, 1);
	OFFER(flow_modify_en, 1);
	OFFER(modify_root, 1);
	OFFER(identified_miss_table_mode, 1);
	OFFER(flow_table_modify, 1);
	OFFER(reformat, 1);
	OFFER(ignore_flow_level, 1);
	OFFER(max_ft_level, ETH_MAX_LEVEL);
	OFFER(log_max_ft_size, ETH_LOG_MAX_TABLE_SIZE);
	OFFER(log_max_ft_num, ETH_LOG_MAX_QUEUES);
	OFFER(log_max_flow, ETH_LOG_MAX_TABLE_SIZE);
	OFFER(log_max_destination, ETH_LOG_MAX_DESTINATIONS);
#undef OFFER
	eth_describe_matches(prm_child(flow_table_prop_layout, caps, ft_field_support));
	eth_describe_matches(prm_child(flow_table_prop_layout, caps, ft_field_bitmask_support));
}

void eth_describe(struct prm_cmd_hca_cap *general,
		  struct prm_per_protocol_networking_offload_caps *offloads,
		  struct prm_flow_table_nic_cap *tables)
{
	describe_queues(general);
	describe_offloads(offloads);
	prm_set(flow_table_nic_cap, tables, nic_rx_multi_path_tirs, 1);
	prm_set(flow_table_nic_cap, tables, nic_rx_multi_path_tirs_fts, 1);
	prm_set(flow_table_nic_cap, tables, encap_general_header, 1);
	prm_set(flow_table_nic_cap, tables, log_max_packet_reformat_context, ETH_LOG_MAX_QUEUES);
	prm_set(flow_table_nic_cap, tables, max_encap_header_size, ETH_MAX_ENCAPSULATION);
	describe_table(prm_child(flow_table_nic_cap, tables, flow_table_properties_nic_receive));
	describe_table(prm_child(flow_table_nic_cap, tables, flow_table_properties_nic_transmit));
}

const struct command_handler *eth_command(uint16_t opcode)
{
	static const struct command_handler *const tables[] = {
		eth_sq_commands,    eth_rq_commands,	eth_interface_commands,
		eth_table_commands, eth_entry_commands, eth_counter_commands,
	};

	for (size_t i = 0; i < ARRAY_SIZE(tables); i++) {
		for (const struct command_handler *row = tables[i]; row->run; row++) {
			if (row->opcode == opcode)
				return row;
		}
	}
	return NULL;
}
