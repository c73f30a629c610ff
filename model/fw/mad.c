/* SPDX-License-Identifier: MIT */
/* MAD_IFC: the port's subnet management agent, which answers Get and refuses Set. */
#include <infiniband/verbs.h>
#include <string.h>

#include "model/fw/firmware.h"
#include "prm/management.h"

enum { SPEED_SDR = 1, EXTENDED_SPEED_EDR = 2 };

static uint8_t halves(unsigned int high, unsigned int low)
{
	return high << 4 | low;
}

/* Each of these gives a MAD status. */
static int node_description(const struct model *model, uint32_t modifier, struct smp *reply)
{
	memcpy(reply->data.description, model->firmware->port.description, SMP_DATA_SIZE);
	return 0;
}

static int node_info(const struct model *model, uint32_t modifier, struct smp *reply)
{
	reply->data.node = (struct smp_node_info){
		.base_version = SMP_VERSION,
		.class_version = SMP_VERSION,
		.node_type = IBV_NODE_CA,
		.ports = 1,
		.system_image_guid = htobe64(model->config.guid),
		.node_guid = htobe64(model->config.guid),
		.port_guid = htobe64(model->config.guid),
		.partitions = htobe16(CARD_PKEYS),
		.device_id = htobe16(MODEL_PCI_DEVICE),
		.port_and_vendor = htobe32(PORT_NUMBER << 24 | FW_VENDOR_OUI),
	};
	return 0;
}

static int guid_info(const struct model *model, uint32_t block, struct smp *reply)
{
	if (block >= CARD_GIDS / ARRAY_SIZE(reply->data.guids))
		return SMP_STATUS_BAD_VALUE;
	if (!block)
		reply->data.guids[0] = htobe64(model->config.guid);
	return 0;
}

static int port_info(const struct model *model, uint32_t port, struct smp *reply)
{
	unsigned int mtu = IBV_MTU_256 + log2_down(model->config.mtu / 256);

	if (port > PORT_NUMBER)
		return SMP_STATUS_BAD_VALUE;
	reply->data.port = (struct smp_port_info){
		.subnet_prefix = htobe64(PORT_SUBNET_PREFIX),
		.lid = htobe16(fw_port_lid(model)),
		.sm_lid = htobe16(fw_port_lid(model) ? model->config.sm_lid : 0),
		.capabilities = htobe32(fw_port_capabilities(model)),
		.port = PORT_NUMBER,
		.width_enabled = PORT_WIDTH_4X,
		.width_supported = PORT_WIDTH_4X,
		.width_active = PORT_WIDTH_4X,
		.speed_supported_and_state = halves(SPEED_SDR, model->firmware->port.state),
		.physical_state_and_default = halves(fw_port_physical_state(model), PORT_POLLING),
		.speed_active_and_enabled = halves(SPEED_SDR, SPEED_SDR),
		.mtu_and_sm_sl = halves(mtu, 0),
		.lanes_and_init_type = halves(PORT_VL0_ONLY, 0),
		.init_reply_and_max_mtu = halves(0, mtu),
		.operational_lanes_and_filters = halves(PORT_VL0_ONLY, 0),
		.p_key_violations = htobe16(min_u64(model->port.pkey_violations, UINT16_MAX)),
		.q_key_violations = htobe16(min_u64(model->port.qkey_violations, UINT16_MAX)),
		.guids = CARD_GIDS,
		.subnet_timeout = PORT_SUBNET_TIMEOUT,
		.extended_speed_active_and_supported =
			halves(EXTENDED_SPEED_EDR, EXTENDED_SPEED_EDR),
		.extended_speed_enabled = EXTENDED_SPEED_EDR,
	};
	return 0;
}

static int pkey_table(const struct model *model, uint32_t block, struct smp *reply)
{
	const size_t count = ARRAY_SIZE(reply->data.pkeys);

	if (block >= CARD_PKEYS / count)
		return SMP_STATUS_BAD_VALUE;
	for (size_t i = 0; i < count; i++)
		reply->data.pkeys[i] = htobe16(model->port.pkeys[block * count + i]);
	return 0;
}

static const struct {
	uint16_t id;
	int (*get)(const struct model *model, uint32_t modifier, struct smp *reply);
} attributes[] = {
	{ SMP_NODE_DESCRIPTION, node_description },
	{ SMP_NODE_INFO, node_info },
	{ SMP_GUID_INFO, guid_info },
	{ SMP_PORT_INFO, port_info },
	{ SMP_PKEY_TABLE, pkey_table },
};

static int answer(const struct model *model, const struct smp *request, struct smp *reply)
{
	if (request->base_version != SMP_VERSION || request->class_version != SMP_VERSION ||
	    (request->class != SMP_CLASS_LID_ROUTED && request->class != SMP_CLASS_DIRECTED_ROUTE))
		return SMP_STATUS_BAD_VERSION;
	for (size_t i = 0; i < ARRAY_SIZE(attributes); i++) {
		if (request->method == SMP_METHOD_GET &&
		    attributes[i].id == be16toh(request->attribute))
			return attributes[i].get(model, be32toh(request->modifier), reply);
	}
	return SMP_STATUS_BAD_ATTRIBUTE;
}

static int mad_ifc(struct model *model, struct command *command)
{
	const struct prm_mad_ifc_in *in = command->in;
	struct prm_mad_ifc_out *out = command->out;
	const struct smp *request = prm_bytes(mad_ifc_in, in, mad);
	struct smp *reply = prm_bytes(mad_ifc_out, out, response_mad_packet);

	if (model->config.link != MODEL_LINK_IB)
		return card_refuse(model, PRM_CMD_STAT_BAD_OP_ERR, "the port is not InfiniBand");
	if (prm_get(mad_ifc_in, in, port) != PORT_NUMBER)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR, "the card has only port 1");
	*reply = *request;
	memset(&reply->data, 0, sizeof(reply->data));
	reply->method = SMP_METHOD_GET_RESPONSE;
	reply->status = htobe16(answer(model, request, reply));
	return PRM_CMD_STAT_OK;
}

const struct firmware_command mad_commands[] = {
	FW_COMMAND(MAD_IFC, mad_ifc, FW_RUNNING),
	{},
};
