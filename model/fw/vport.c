/* SPDX-License-Identifier: MIT */
/* The function's view of the port: its contexts, and its GID and P_Key tables. */
#include <infiniband/verbs.h>
#include <string.h>

#include "model/fw/firmware.h"
#include "util/inet.h"

/* In place of an index: the whole table. */
#define ALL_ENTRIES 0xffff

#define GID_BYTES 16

/* The port's capability bits that speak of software on the host, which sets them. */
#define SERVICES (IBV_PORT_CM_SUP | IBV_PORT_DEVICE_MGMT_SUP | IBV_PORT_VENDOR_CLASS_SUP)

static int check_port(struct model *model, enum model_link link, uint32_t vport, uint32_t port)
{
	if (model->config.link != link)
		return card_refuse(model, PRM_CMD_STAT_BAD_OP_ERR, "the port is not %s",
				   link == MODEL_LINK_IB ? "InfiniBand" : "Ethernet");
	if (link == MODEL_LINK_IB && !prm_get(cmd_hca_cap, &model->caps, ib_virt))
		return card_refuse(model, PRM_CMD_STAT_BAD_OP_ERR, "the port is not virtualized");
	if (vport || port > PORT_NUMBER)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "the card has only virtual port 0, on port 1");
	return PRM_CMD_STAT_OK;
}

#define check_hca_vport(model, layout, in)                                  \
	check_port(model, MODEL_LINK_IB, prm_get(layout, in, vport_number), \
		   prm_get(layout, in, port_num))

static int query_hca_vport_context(struct model *model, struct command *command)
{
	const struct prm_query_hca_vport_context_in *in = command->in;
	struct prm_query_hca_vport_context_out *out = command->out;
	struct prm_hca_vport_context *context =
		prm_child(query_hca_vport_context_out, out, hca_vport_context);
	int status = check_hca_vport(model, query_hca_vport_context_in, in);

	if (status)
		return status;
	prm_set(hca_vport_context, context, port_physical_state, fw_port_physical_state(model));
	prm_set(hca_vport_context, context, port_state, model->firmware->port.state);
	prm_set(hca_vport_context, context, vport_state, model->firmware->port.state);
	prm_set64(hca_vport_context, context, system_image_guid, model->config.guid);
	prm_set64(hca_vport_context, context, port_guid, model->config.guid);
	prm_set64(hca_vport_context, context, node_guid, model->config.guid);
	prm_set(hca_vport_context, context, cap_mask1, fw_port_capabilities(model));
	prm_set(hca_vport_context, context, cap_mask1_field_select, SERVICES);
	prm_set(hca_vport_context, context, lid, fw_port_lid(model));
	prm_set(hca_vport_context, context, sm_lid, fw_port_lid(model) ? model->config.sm_lid : 0);
	prm_set(hca_vport_context, context, subnet_timeout, PORT_SUBNET_TIMEOUT);
	prm_set(hca_vport_context, context, qkey_violation_counter,
		min_u64(model->port.qkey_violations, UINT16_MAX));
	prm_set(hca_vport_context, context, pkey_violation_counter,
		min_u64(model->port.pkey_violations, UINT16_MAX));
	return PRM_CMD_STAT_OK;
}

static int modify_hca_vport_context(struct model *model, struct command *command)
{
	const struct prm_modify_hca_vport_context_in *in = command->in;
	const struct prm_hca_vport_context *context =
		prm_child(modify_hca_vport_context_in, in, hca_vport_context);
	uint32_t selected = prm_get(hca_vport_context, context, cap_mask1_field_select);
	struct fw_port *port = &model->firmware->port;
	int status = check_hca_vport(model, modify_hca_vport_context_in, in);

	if (status)
		return status;
	if (prm_get(hca_vport_context, context, field_select) || selected & ~SERVICES)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "only the services of the virtual port can be changed");
	port->services &= ~selected;
	port->services |= prm_get(hca_vport_context, context, cap_mask1) & selected;
	return PRM_CMD_STAT_OK;
}

/* The entries that a query of a table with @size of them asks for. */
struct selection {
	uint32_t first, count;
};

static int select_entries(struct model *model, const struct command *command, uint32_t index,
			  uint32_t size, size_t entry_bytes, struct selection *selection)
{
	*selection = index == ALL_ENTRIES ? (struct selection){ 0, size }
					  : (struct selection){ index, 1 };
	if (selection->first >= size)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "index %u is beyond the table's %u entries", index, size);
	if (command->outlen < sizeof(struct prm_mbox_out) + selection->count * entry_bytes)
		return card_refuse(model, PRM_CMD_STAT_BAD_OUTP_LEN_ERR,
				   "%zu bytes cannot hold %u entries", command->outlen,
				   selection->count);
	return PRM_CMD_STAT_OK;
}

static int query_hca_vport_gid(struct model *model, struct command *command)
{
	const struct prm_query_hca_vport_gid_in *in = command->in;
	struct prm_query_hca_vport_gid_out *out = command->out;
	uint8_t *gids = prm_bytes(query_hca_vport_gid_out, out, gid);
	struct selection wanted;
	int status = check_hca_vport(model, query_hca_vport_gid_in, in);

	if (!status)
		status = select_entries(model, command,
					prm_get(query_hca_vport_gid_in, in, gid_index), CARD_GIDS,
					GID_BYTES, &wanted);
	if (status)
		return status;
	for (uint32_t i = 0; i < wanted.count; i++)
		memcpy(gids + i * GID_BYTES, model->port.gids[wanted.first + i].gid, GID_BYTES);
	prm_set(query_hca_vport_gid_out, out, gids_num, wanted.count);
	return PRM_CMD_STAT_OK;
}

static int query_hca_vport_pkey(struct model *model, struct command *command)
{
	const struct prm_query_hca_vport_pkey_in *in = command->in;
	struct prm_query_hca_vport_pkey_out *out = command->out;
	struct prm_pkey *pkeys = prm_bytes(query_hca_vport_pkey_out, out, pkey);
	struct selection wanted;

	/* Linux asks an Ethernet port for its one P_Key too. */
	int status = check_port(model, model->config.link,
				prm_get(query_hca_vport_pkey_in, in, vport_number),
				prm_get(query_hca_vport_pkey_in, in, port_num));

	if (!status)
		status = select_entries(model, command,
					prm_get(query_hca_vport_pkey_in, in, pkey_index),
					CARD_PKEYS, sizeof(*pkeys), &wanted);
	if (status)
		return status;
	for (uint32_t i = 0; i < wanted.count; i++)
		prm_set(pkey, &pkeys[i], pkey, model->port.pkeys[wanted.first + i]);
	return PRM_CMD_STAT_OK;
}

static int check_address_index(struct model *model, uint32_t index, uint32_t port)
{
	int status = check_port(model, MODEL_LINK_ROCE, 0, port);

	if (!status && index >= CARD_GIDS)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "index %u is beyond the %u RoCE addresses", index, CARD_GIDS);
	return status;
}

static unsigned int l3_type_of(const struct card_gid *gid)
{
	return inet_is_ipv4(gid->gid) ? PRM_ROCE_L3_TYPE_IPV4 : PRM_ROCE_L3_TYPE_IPV6;
}

static int check_address(struct model *model, const struct prm_roce_addr_layout *address,
			 const struct card_gid *gid)
{
	if (gid->roce_version != PRM_ROCE_VERSION_1 && gid->roce_version != PRM_ROCE_VERSION_2)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "RoCE version %u is not offered", gid->roce_version);
	if (gid->roce_version == PRM_ROCE_VERSION_2 &&
	    prm_get(roce_addr_layout, address, roce_l3_type) != l3_type_of(gid))
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "the L3 type is not that of the address");
	return PRM_CMD_STAT_OK;
}

static int set_roce_address(struct model *model, struct command *command)
{
	static const struct card_gid empty;
	const struct prm_set_roce_address_in *in = command->in;
	const struct prm_roce_addr_layout *address =
		prm_child(set_roce_address_in, in, roce_address);
	uint32_t index = prm_get(set_roce_address_in, in, roce_address_index);
	struct card_gid gid = { .roce_version = prm_get(roce_addr_layout, address, roce_version) };
	int status =
		check_address_index(model, index, prm_get(set_roce_address_in, in, vhca_port_num));

	memcpy(gid.gid, prm_bytes(roce_addr_layout, address, source_l3_address), GID_BYTES);
	mac_join(gid.mac, prm_get(roce_addr_layout, address, source_mac_47_32),
		 prm_get(roce_addr_layout, address, source_mac_31_0));
	gid.tagged = prm_get(roce_addr_layout, address, vlan_valid);
	gid.vlan_id = gid.tagged ? prm_get(roce_addr_layout, address, vlan_id) : 0;
	gid.valid = memcmp(gid.gid, empty.gid, GID_BYTES) != 0;
	if (!status && gid.valid)
		status = check_address(model, address, &gid);
	if (status)
		return status;
	model->port.gids[index] = gid.valid ? gid : empty;

	/* The fabric takes an address that it is told of to be behind the card's own MAC. */
	if (model->ops->address_set)
		model->ops->address_set(
			model->opaque, index,
			memcmp(gid.mac, model->config.mac, sizeof(gid.mac)) ? empty.gid : gid.gid);
	return PRM_CMD_STAT_OK;
}

static int query_roce_address(struct model *model, struct command *command)
{
	const struct prm_query_roce_address_in *in = command->in;
	struct prm_query_roce_address_out *out = command->out;
	struct prm_roce_addr_layout *address = prm_child(query_roce_address_out, out, roce_address);
	uint32_t index = prm_get(query_roce_address_in, in, roce_address_index);
	int status = check_address_index(model, index,
					 prm_get(query_roce_address_in, in, vhca_port_num));
	const struct card_gid *gid;

	if (status || !model->port.gids[index].valid)
		return status;
	gid = &model->port.gids[index];
	memcpy(prm_bytes(roce_addr_layout, address, source_l3_address), gid->gid, GID_BYTES);
	prm_set(roce_addr_layout, address, source_mac_47_32, mac_high(gid->mac));
	prm_set(roce_addr_layout, address, source_mac_31_0, mac_low(gid->mac));
	prm_set(roce_addr_layout, address, vlan_valid, gid->tagged);
	prm_set(roce_addr_layout, address, vlan_id, gid->vlan_id);
	prm_set(roce_addr_layout, address, roce_l3_type, l3_type_of(gid));
	prm_set(roce_addr_layout, address, roce_version, gid->roce_version);
	return PRM_CMD_STAT_OK;
}

static int check_l2_index(struct model *model, uint32_t index)
{
	if (!prm_get(cmd_hca_cap, &model->caps, eswitch_manager))
		return card_refuse(model, PRM_CMD_STAT_BAD_OP_ERR, "the function has no L2 table");
	if (index >= ARRAY_SIZE(model->port.l2_table))
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "the L2 table has %zu entries",
				   ARRAY_SIZE(model->port.l2_table));
	return PRM_CMD_STAT_OK;
}

static int set_l2_table_entry(struct model *model, struct command *command)
{
	const struct prm_set_l2_table_entry_in *in = command->in;
	const struct prm_mac_address_layout *address =
		prm_child(set_l2_table_entry_in, in, mac_address);
	const uint32_t index = prm_get(set_l2_table_entry_in, in, table_index);
	int status = check_l2_index(model, index);

	if (status)
		return status;
	if (prm_get(set_l2_table_entry_in, in, vlan_valid))
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR, "VLANs are not offered");
	mac_join(model->port.l2_table[index], prm_get(mac_address_layout, address, mac_addr_47_32),
		 prm_get(mac_address_layout, address, mac_addr_31_0));
	return PRM_CMD_STAT_OK;
}

static int delete_l2_table_entry(struct model *model, struct command *command)
{
	const struct prm_delete_l2_table_entry_in *in = command->in;
	const uint32_t index = prm_get(delete_l2_table_entry_in, in, table_index);
	int status = check_l2_index(model, index);

	if (!status)
		memset(model->port.l2_table[index], 0, sizeof(model->port.l2_table[index]));
	return status;
}

const struct firmware_command vport_commands[] = {
	FW_COMMAND(QUERY_HCA_VPORT_CONTEXT, query_hca_vport_context, FW_RUNNING),
	FW_COMMAND(MODIFY_HCA_VPORT_CONTEXT, modify_hca_vport_context, FW_RUNNING),
	FW_COMMAND(QUERY_HCA_VPORT_GID, query_hca_vport_gid, FW_RUNNING),
	FW_COMMAND(QUERY_HCA_VPORT_PKEY, query_hca_vport_pkey, FW_RUNNING),
	FW_COMMAND(SET_ROCE_ADDRESS, set_roce_address, FW_RUNNING),
	FW_COMMAND(QUERY_ROCE_ADDRESS, query_roce_address, FW_RUNNING),
	FW_COMMAND(SET_L2_TABLE_ENTRY, set_l2_table_entry, FW_RUNNING),
	FW_COMMAND(DELETE_L2_TABLE_ENTRY, delete_l2_table_entry, FW_RUNNING),
	{},
};
