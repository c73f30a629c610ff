/* SPDX-License-Identifier: MIT */
/*
 * The function's virtual port on Ethernet: its MTU, its state, and the addresses that it asks for.
 *
 * A physical function hears every frame, and its flow tables choose among them. A virtual function
 * hears only what the physical function's driver forwards to it. Linux builds those rules from the
 * lists kept here (esw_update_vport_addr_list), and lets no untrusted function be promiscuous.
 */
#include <string.h>

#include "model/fw/firmware.h"
#include "model/headers.h"
#include "util/inet.h"

#define SELECT(name) prm_bits(modify_nic_vport_field_select, name, 1)
#define CHANGEABLE                                                                     \
	(SELECT(roce_en) | SELECT(disable_uc_local_lb) | SELECT(disable_mc_local_lb) | \
	 SELECT(mtu) | SELECT(promisc) | SELECT(addresses_list))

#define FIRST_MAC_BYTE (sizeof(struct prm_mac_address_layout) - ETH_ALEN)

static bool is_listed(const struct card_address_list *list, const uint8_t *mac)
{
	for (uint32_t i = 0; i < list->size; i++) {
		if (!memcmp((const uint8_t *)&list->entries[i] + FIRST_MAC_BYTE, mac, ETH_ALEN))
			return true;
	}
	return false;
}

static bool is_in_l2_table(const struct card_port *port, const uint8_t *mac)
{
	for (size_t i = 0; i < ARRAY_SIZE(port->l2_table); i++) {
		if (!memcmp(port->l2_table[i], mac, ETH_ALEN))
			return true;
	}
	return false;
}

bool card_port_accepts(const struct model *model, const uint8_t *mac)
{
	const struct card_vport *vport = &model->port.vport;

	if (card_is_virtual(model))
		return is_listed(&vport->lists[mac_is_group(mac) ? PRM_NVPRT_LIST_TYPE_MC
								 : PRM_NVPRT_LIST_TYPE_UC],
				 mac);
	return !model->config.faults.l2_table || mac_is_group(mac) || vport->all_unicast ||
	       vport->all_frames || is_in_l2_table(&model->port, mac);
}

static int check_vport(struct model *model, uint32_t vport)
{
	if (vport)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "the card has only virtual port 0");
	return PRM_CMD_STAT_OK;
}

static int check_ethernet_vport(struct model *model, uint32_t vport)
{
	if (model->config.link != MODEL_LINK_ROCE)
		return card_refuse(model, PRM_CMD_STAT_BAD_OP_ERR, "the port is not Ethernet");
	return check_vport(model, vport);
}

/* A new virtual function has neither, until the administrator gives it them. */
static void show_identity(const struct model *model, struct prm_nic_vport_context *context)
{
	struct prm_mac_address_layout *address =
		prm_child(nic_vport_context, context, permanent_address);

	prm_set64(nic_vport_context, context, system_image_guid, model->config.guid);
	if (card_is_virtual(model))
		return;
	prm_set64(nic_vport_context, context, port_guid, model->config.guid);
	prm_set64(nic_vport_context, context, node_guid, model->config.guid);
	prm_set(mac_address_layout, address, mac_addr_47_32, mac_high(model->config.mac));
	prm_set(mac_address_layout, address, mac_addr_31_0, mac_low(model->config.mac));
}

/* Lists as many addresses as the reply has room for. */
static int query_nic_vport_context(struct model *model, struct command *command)
{
	const struct prm_query_nic_vport_context_in *in = command->in;
	struct prm_query_nic_vport_context_out *out = command->out;
	struct prm_nic_vport_context *context =
		prm_child(query_nic_vport_context_out, out, nic_vport_context);
	unsigned int type = prm_get(query_nic_vport_context_in, in, allowed_list_type);
	const struct card_vport *vport = &model->port.vport;
	int status = check_vport(model, prm_get(query_nic_vport_context_in, in, vport_number));
	const struct card_address_list *list;

	if (status)
		return status;
	if (type >= ARRAY_SIZE(vport->lists))
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR, "there is no list of type %u",
				   type);
	list = &vport->lists[type];
	show_identity(model, context);
	prm_set(nic_vport_context, context, roce_en, model->port.roce_enabled);
	prm_set(nic_vport_context, context, disable_uc_local_lb, vport->no_unicast_loopback);
	prm_set(nic_vport_context, context, disable_mc_local_lb, vport->no_multicast_loopback);
	prm_set(nic_vport_context, context, mtu, vport->mtu);
	prm_set(nic_vport_context, context, qkey_violation_counter,
		min_u64(model->port.qkey_violations, UINT16_MAX));
	prm_set(nic_vport_context, context, promisc_uc, vport->all_unicast);
	prm_set(nic_vport_context, context, promisc_mc, vport->all_multicast);
	prm_set(nic_vport_context, context, promisc_all, vport->all_frames);
	prm_set(nic_vport_context, context, allowed_list_type, type);
	prm_set(nic_vport_context, context, allowed_list_size, list->size);
	memcpy(prm_bytes(nic_vport_context, context, current_uc_mac_address), list->entries,
	       min_u64(list->size * sizeof(list->entries[0]), command->outlen - sizeof(*out)));
	return PRM_CMD_STAT_OK;
}

static int check_list(struct model *model, const struct command *command,
		      const struct prm_nic_vport_context *context)
{
	uint32_t size = prm_get(nic_vport_context, context, allowed_list_size);

	if (prm_get(nic_vport_context, context, allowed_list_type) > PRM_NVPRT_LIST_TYPE_VLAN ||
	    size > 1U << CARD_LOG_LIST_SIZE)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "a list has at most %u unicast addresses, groups or VLANs",
				   1U << CARD_LOG_LIST_SIZE);
	if (command->inlen < sizeof(struct prm_modify_nic_vport_context_in) +
				     size * sizeof(struct prm_mac_address_layout))
		return card_refuse(model, PRM_CMD_STAT_BAD_INP_LEN_ERR,
				   "the command is too short for its list of %u", size);
	return PRM_CMD_STAT_OK;
}

static void change(struct model *model, const struct prm_nic_vport_context *context,
		   uint32_t selected)
{
	struct card_vport *vport = &model->port.vport;

#define given(name) prm_get(nic_vport_context, context, name)
	if (selected & SELECT(roce_en))
		model->port.roce_enabled = given(roce_en);
	if (selected & SELECT(disable_uc_local_lb))
		vport->no_unicast_loopback = given(disable_uc_local_lb);
	if (selected & SELECT(disable_mc_local_lb))
		vport->no_multicast_loopback = given(disable_mc_local_lb);
	if (selected & SELECT(mtu)) {
		vport->mtu = given(mtu);
		fw_port_apply_mtu(model);
	}
	if (selected & SELECT(promisc)) {
		vport->all_unicast = given(promisc_uc);
		vport->all_multicast = given(promisc_mc);
		vport->all_frames = given(promisc_all);
	}
	if (selected & SELECT(addresses_list)) {
		struct card_address_list *list = &vport->lists[given(allowed_list_type)];

		list->size = given(allowed_list_size);
		memcpy(list->entries, prm_bytes(nic_vport_context, context, current_uc_mac_address),
		       list->size * sizeof(list->entries[0]));
	}
#undef given
}

static int modify_nic_vport_context(struct model *model, struct command *command)
{
	const struct prm_modify_nic_vport_context_in *in = command->in;
	const struct prm_nic_vport_context *context =
		prm_child(modify_nic_vport_context_in, in, nic_vport_context);
	uint32_t selected = load_be32(prm_child(modify_nic_vport_context_in, in, field_select));
	int status =
		check_ethernet_vport(model, prm_get(modify_nic_vport_context_in, in, vport_number));

	if (!status && (selected & ~CHANGEABLE))
		status = card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				     "fields %#x of the virtual port cannot be changed",
				     selected & ~CHANGEABLE);
	if (!status && (selected & SELECT(mtu)))
		status = fw_port_check_mtu(model, prm_get(nic_vport_context, context, mtu));
	if (!status && (selected & SELECT(addresses_list)))
		status = check_list(model, command, context);
	if (!status)
		change(model, context, selected);
	return status;
}

static int query_vport_state(struct model *model, struct command *command)
{
	const struct prm_query_vport_state_in *in = command->in;
	struct prm_query_vport_state_out *out = command->out;
	int status = check_ethernet_vport(model, prm_get(query_vport_state_in, in, vport_number));

	if (status)
		return status;
	if (command->op_mod != PRM_VPORT_STATE_OP_MOD_VNIC_VPORT)
		return card_refuse(model, PRM_CMD_STAT_BAD_OP_ERR, "the card has no e-switch");
	prm_set(query_vport_state_out, out, admin_state, PRM_VPORT_STATE_UP);
	prm_set(query_vport_state_out, out, state,
		model->port.active ? PRM_VPORT_STATE_UP : PRM_VPORT_STATE_DOWN);
	return PRM_CMD_STAT_OK;
}

const struct firmware_command nic_vport_commands[] = {
	FW_COMMAND(QUERY_NIC_VPORT_CONTEXT, query_nic_vport_context, FW_RUNNING),
	FW_COMMAND(MODIFY_NIC_VPORT_CONTEXT, modify_nic_vport_context, FW_RUNNING),
	FW_COMMAND(QUERY_VPORT_STATE, query_vport_state, FW_RUNNING),
	{},
};
