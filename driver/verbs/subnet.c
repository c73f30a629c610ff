/* SPDX-License-Identifier: MIT */
/* Port queries by subnet management packet. */
#include "verbs/subnet.h"

#include "prm/management.h"

/* The op_mod of MAD_IFC: the host is trusted, so neither management key is checked. */
#define IGNORE_KEYS 3

/* In a directed-route packet, this bit of the status only marks a reply. */
#define STATUS_RETURNING 0x8000

#define LMC_MASK 0x07
#define FIVE_BITS 0x1f
#define HIGH(byte) ((byte) >> 4)
#define LOW(byte) ((byte)&0x0f)

static int get(struct hca *hca, uint16_t attribute, uint32_t modifier, struct smp *reply)
{
	struct prm_mad_ifc_in in = { 0 };
	struct prm_mad_ifc_out out = { 0 };
	int error;

	hca_set_op_mod(&in, IGNORE_KEYS);
	prm_set(mad_ifc_in, &in, port, PORT_NUMBER);
	*(struct smp *)prm_bytes(mad_ifc_in, &in, mad) = (struct smp){
		.base_version = SMP_VERSION,
		.class = SMP_CLASS_LID_ROUTED,
		.class_version = SMP_VERSION,
		.method = SMP_METHOD_GET,
		.attribute = htobe16(attribute),
		.modifier = htobe32(modifier),
	};
	error = hca_run(hca, MAD_IFC, &in, &out);
	*reply = *(const struct smp *)prm_bytes(mad_ifc_out, &out, response_mad_packet);
	if (!error && be16toh(reply->status) & ~STATUS_RETURNING)
		return refuse(EIO, "the port answered a query of attribute %#x with status %#x",
			      attribute, be16toh(reply->status));
	return error;
}

int subnet_identify(struct adapter *adapter)
{
	struct smp reply;
	int error = get(adapter->hca, SMP_NODE_INFO, 0, &reply);

	adapter->node_guid = reply.data.node.node_guid;
	adapter->system_guid = reply.data.node.system_image_guid;
	return error;
}

int subnet_query_port(struct hca *hca, struct ibv_port_attr *attr)
{
	struct smp reply;
	const struct smp_port_info *info = &reply.data.port;
	int error = get(hca, SMP_PORT_INFO, PORT_NUMBER, &reply);

	if (error)
		return error;
	attr->state = LOW(info->speed_supported_and_state);
	attr->phys_state = HIGH(info->physical_state_and_default);
	attr->port_cap_flags = be32toh(info->capabilities);
	attr->lid = be16toh(info->lid);
	attr->lmc = info->lmc & LMC_MASK;
	attr->sm_lid = be16toh(info->sm_lid);
	attr->sm_sl = LOW(info->mtu_and_sm_sl);
	attr->subnet_timeout = info->subnet_timeout & FIVE_BITS;
	attr->init_type_reply = HIGH(info->init_reply_and_max_mtu);
	attr->bad_pkey_cntr = be16toh(info->p_key_violations);
	attr->qkey_viol_cntr = be16toh(info->q_key_violations);
	attr->max_mtu = LOW(info->init_reply_and_max_mtu);
	attr->active_mtu = HIGH(info->mtu_and_sm_sl);
	attr->max_vl_num = HIGH(info->lanes_and_init_type);
	attr->active_width = info->width_active & FIVE_BITS;
	attr->active_speed = HIGH(info->speed_active_and_enabled);

	/* The speeds from FDR up have a field of their own; verbs put its bits above the others. */
	if (attr->port_cap_flags & IBV_PORT_EXTENDED_SPEEDS_SUP &&
	    HIGH(info->extended_speed_active_and_supported))
		attr->active_speed = HIGH(info->extended_speed_active_and_supported) << 4;
	return 0;
}

int subnet_query_gid(struct hca *hca, unsigned int index, union ibv_gid *gid)
{
	struct smp reply;
	int error = get(hca, SMP_PORT_INFO, PORT_NUMBER, &reply);

	if (error)
		return error;
	*gid = (union ibv_gid){ .global.subnet_prefix = reply.data.port.subnet_prefix };
	if (index >= reply.data.port.guids)
		return 0;
	error = get(hca, SMP_GUID_INFO, index / ARRAY_SIZE(reply.data.guids), &reply);
	gid->global.interface_id = reply.data.guids[index % ARRAY_SIZE(reply.data.guids)];
	return error;
}

int subnet_query_pkey(struct hca *hca, unsigned int index, __be16 *pkey)
{
	struct smp reply;
	int error = get(hca, SMP_PKEY_TABLE, index / ARRAY_SIZE(reply.data.pkeys), &reply);

	if (!error)
		*pkey = reply.data.pkeys[index % ARRAY_SIZE(reply.data.pkeys)];
	return error;
}
