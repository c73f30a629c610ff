/* SPDX-License-Identifier: MIT */
/* ACCESS_REG. A write, like a read, answers with the register as it then stands. */
#include <string.h>

#include "model/fw/firmware.h"
#include "prm/management.h"

struct access {
	const void *in;
	void *out;
	bool write;
};

struct card_register {
	uint16_t id, size;
	unsigned int states;
	bool of_port; /* it has a local_port field, where PAOS has it */
	int (*access)(struct model *model, const struct access *access);
};

static int refuse_write(struct model *model, const char *what)
{
	return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR, "%s cannot be changed", what);
}

/* Nothing that the model implements depends on the host's byte order. */
static int host_endianness(struct model *model, const struct access *access)
{
	memcpy(access->out, access->in, sizeof(struct prm_host_endianness_reg));
	return PRM_CMD_STAT_OK;
}

static int node_description(struct model *model, const struct access *access)
{
	struct fw_port *port = &model->firmware->port;

	if (access->write)
		memcpy(port->description, access->in, sizeof(port->description));
	memcpy(access->out, port->description, sizeof(port->description));
	return PRM_CMD_STAT_OK;
}

static int paos(struct model *model, const struct access *access)
{
	const struct fw_port *port = &model->firmware->port;
	const struct prm_paos_reg *in = access->in;
	struct prm_paos_reg *out = access->out;
	unsigned int wanted = prm_get(paos_reg, in, admin_status);

	/*
	 * The physical port is not a virtual function's. Linux writes this and PMTU on one all the
	 * same, and fails if PMTU is refused, so writes are ignored. It never needs to read this.
	 */
	if (card_is_virtual(model) && !access->write)
		return card_refuse(model, PRM_CMD_STAT_BAD_OP_ERR,
				   "a virtual function must ask for the state of its virtual port");
	if (access->write && prm_get(paos_reg, in, ase) && !card_is_virtual(model)) {
		if (wanted != PRM_PORT_UP && wanted != PRM_PORT_DOWN)
			return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
					   "the port can be up or down, not %u", wanted);
		fw_port_set_admin(model, wanted == PRM_PORT_UP);
	}
	prm_set(paos_reg, out, admin_status, port->admin_up ? PRM_PORT_UP : PRM_PORT_DOWN);
	prm_set(paos_reg, out, oper_status, port->state == PORT_DOWN ? PRM_PORT_DOWN : PRM_PORT_UP);
	return PRM_CMD_STAT_OK;
}

static int pmtu(struct model *model, const struct access *access)
{
	const struct prm_pmtu_reg *in = access->in;
	struct prm_pmtu_reg *out = access->out;
	struct fw_port *port = &model->firmware->port;

	if (access->write) {
		int status = fw_port_check_mtu(model, prm_get(pmtu_reg, in, admin_mtu));

		if (status)
			return status;
		if (!card_is_virtual(model))
			port->mtu = prm_get(pmtu_reg, in, admin_mtu);
		fw_port_apply_mtu(model);
	}
	prm_set(pmtu_reg, out, max_mtu, fw_port_max_mtu(model));
	prm_set(pmtu_reg, out, admin_mtu, port->mtu);
	prm_set(pmtu_reg, out, oper_mtu, port->mtu);
	return PRM_CMD_STAT_OK;
}

/* Both links call themselves 100 Gb/s, on four lanes. */
static int ptys(struct model *model, const struct access *access)
{
	const struct prm_ptys_reg *in = access->in;
	struct prm_ptys_reg *out = access->out;
	unsigned int protocol = model->config.link == MODEL_LINK_IB ? PRM_PTYS_IB : PRM_PTYS_EN;

	if (access->write)
		return refuse_write(model, "the link's speed");
	if (prm_get(ptys_reg, in, proto_mask) != protocol)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "PTYS of this port takes protocol mask %u", protocol);
	prm_set(ptys_reg, out, proto_mask, protocol);
	if (protocol == PRM_PTYS_IB) {
		prm_set(ptys_reg, out, ib_link_width_oper, PRM_PTYS_WIDTH_4X);
		prm_set(ptys_reg, out, ib_proto_oper, PTYS_IB_EDR);
		return PRM_CMD_STAT_OK;
	}
	prm_set(ptys_reg, out, eth_proto_capability, PTYS_100GBASE_CR4);
	prm_set(ptys_reg, out, eth_proto_admin, PTYS_100GBASE_CR4);
	if (model->port.active)
		prm_set(ptys_reg, out, eth_proto_oper, PTYS_100GBASE_CR4);
	return PRM_CMD_STAT_OK;
}

static int pvlc(struct model *model, const struct access *access)
{
	struct prm_pvlc_reg *out = access->out;

	if (access->write)
		return refuse_write(model, "the number of virtual lanes");
	prm_set(pvlc_reg, out, vl_hw_cap, PORT_VL0_ONLY);
	prm_set(pvlc_reg, out, vl_admin, PORT_VL0_ONLY);
	prm_set(pvlc_reg, out, vl_operational, PORT_VL0_ONLY);
	return PRM_CMD_STAT_OK;
}

static int refuse_on_infiniband(struct model *model)
{
	return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR, "the register is Ethernet's");
}

/* The port sends no pause frames, and heeds none. */
static int pfcc(struct model *model, const struct access *access)
{
	const struct prm_pfcc_reg *in = access->in;

	if (model->config.link != MODEL_LINK_ROCE)
		return refuse_on_infiniband(model);
	if (access->write && (prm_get(pfcc_reg, in, pptx) || prm_get(pfcc_reg, in, pprx) ||
			      prm_get(pfcc_reg, in, pfctx) || prm_get(pfcc_reg, in, pfcrx)))
		return refuse_write(model, "flow control");
	return PRM_CMD_STAT_OK;
}

static struct card_traffic all_casts(const struct card_traffic *traffic)
{
	struct card_traffic sum = { 0 };

	for (unsigned int cast = 0; cast < CARD_CASTS; cast++) {
		sum.packets += traffic[cast].packets;
		sum.bytes += traffic[cast].bytes;
	}
	return sum;
}

/* Only IEEE 802.3's group counts anything, and that leaves RoCE out. */
static int ppcnt(struct model *model, const struct access *access)
{
	const struct prm_ppcnt_reg *in = access->in;
	struct prm_ppcnt_reg *out = access->out;
	struct prm_eth_802_3_cntrs_grp_data_layout *set = prm_bytes(ppcnt_reg, out, counter_set);
	const struct card_port *port = &model->port;

	if (model->config.link != MODEL_LINK_ROCE)
		return refuse_on_infiniband(model);
	if (access->write || prm_get(ppcnt_reg, in, clr))
		return refuse_write(model, "the port's counters");
	prm_set(ppcnt_reg, out, grp, prm_get(ppcnt_reg, in, grp));
	if (prm_get(ppcnt_reg, in, grp) != PRM_IEEE_802_3_COUNTERS_GROUP)
		return PRM_CMD_STAT_OK;
#define COUNTER(name, value) \
	store_be64(prm_bytes(eth_802_3_cntrs_grp_data_layout, set, a_##name##_high), value)
	COUNTER(frames_transmitted_ok, all_casts(port->frames_sent).packets);
	COUNTER(octets_transmitted_ok, all_casts(port->frames_sent).bytes);
	COUNTER(multicast_frames_xmitted_ok, port->frames_sent[CARD_MULTICAST].packets);
	COUNTER(broadcast_frames_xmitted_ok, port->frames_sent[CARD_BROADCAST].packets);
	COUNTER(frames_received_ok, all_casts(port->frames_received).packets);
	COUNTER(octets_received_ok, all_casts(port->frames_received).bytes);
	COUNTER(multicast_frames_received_ok, port->frames_received[CARD_MULTICAST].packets);
	COUNTER(broadcast_frames_received_ok, port->frames_received[CARD_BROADCAST].packets);
	COUNTER(frame_too_long_errors, port->frames_too_long);
#undef COUNTER
	return PRM_CMD_STAT_OK;
}

static const struct card_register registers[] = {
	{ PRM_REG_HOST_ENDIANNESS, sizeof(struct prm_host_endianness_reg), FW_ENABLED | FW_RUNNING,
	  false, host_endianness },
	{ PRM_REG_NODE_DESC, SMP_DATA_SIZE, FW_RUNNING, false, node_description },
	{ PRM_REG_PAOS, sizeof(struct prm_paos_reg), FW_RUNNING, true, paos },
	{ PRM_REG_PFCC, sizeof(struct prm_pfcc_reg), FW_RUNNING, true, pfcc },
	{ PRM_REG_PPCNT, sizeof(struct prm_ppcnt_reg), FW_RUNNING, true, ppcnt },
	{ PRM_REG_PMTU, sizeof(struct prm_pmtu_reg), FW_RUNNING, true, pmtu },
	{ PRM_REG_PTYS, sizeof(struct prm_ptys_reg), FW_RUNNING, true, ptys },
	{ PRM_REG_PVLC, sizeof(struct prm_pvlc_reg), FW_RUNNING, true, pvlc },
};

static int access_one(struct model *model, const struct card_register *reg, struct command *command)
{
	const struct prm_access_register_in *in = command->in;
	struct prm_access_register_out *out = command->out;
	struct access access = {
		.in = prm_bytes(access_register_in, in, register_data),
		.out = prm_bytes(access_register_out, out, register_data),
		.write = command->op_mod == PRM_ACCESS_REGISTER_IN_OP_MOD_WRITE,
	};
	const struct prm_paos_reg *port_in = access.in;
	struct prm_paos_reg *port_out = access.out;

	if (!(reg->states & model->firmware->state))
		return card_refuse(model, PRM_CMD_STAT_BAD_SYS_STATE_ERR,
				   "register %#x comes after INIT_HCA", reg->id);
	if (command->inlen < sizeof(*in) + reg->size)
		return card_refuse(model, PRM_CMD_STAT_BAD_INP_LEN_ERR,
				   "register %#x takes %u bytes", reg->id, reg->size);
	if (command->outlen < sizeof(*out) + reg->size)
		return card_refuse(model, PRM_CMD_STAT_BAD_OUTP_LEN_ERR,
				   "register %#x gives %u bytes", reg->id, reg->size);
	if (reg->of_port) {
		if (prm_get(paos_reg, port_in, local_port) != PORT_NUMBER)
			return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
					   "the card has only port 1");
		prm_set(paos_reg, port_out, local_port, PORT_NUMBER);
	}
	return reg->access(model, &access);
}

static int access_register(struct model *model, struct command *command)
{
	const struct prm_access_register_in *in = command->in;
	uint32_t id = prm_get(access_register_in, in, register_id);

	if (command->op_mod > PRM_ACCESS_REGISTER_IN_OP_MOD_READ)
		return card_refuse(model, PRM_CMD_STAT_BAD_OP_ERR, "ACCESS_REG has no op_mod %u",
				   command->op_mod);
	for (size_t i = 0; i < ARRAY_SIZE(registers); i++) {
		if (registers[i].id == id)
			return access_one(model, &registers[i], command);
	}
	return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR, "there is no register %#x", id);
}

const struct firmware_command registers_commands[] = {
	FW_COMMAND(ACCESS_REG, access_register, FW_ENABLED | FW_RUNNING),
	{},
};
