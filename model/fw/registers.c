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

	if (access->write && prm_get(paos_reg, in, ase)) {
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

	if (access->write && prm_get(pmtu_reg, in, admin_mtu) != fw_port_mtu(model))
		return refuse_write(model, "the MTU");
	prm_set(pmtu_reg, out, max_mtu, fw_port_mtu(model));
	prm_set(pmtu_reg, out, admin_mtu, fw_port_mtu(model));
	prm_set(pmtu_reg, out, oper_mtu, fw_port_mtu(model));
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

static const struct card_register registers[] = {
	{ PRM_REG_HOST_ENDIANNESS, sizeof(struct prm_host_endianness_reg), FW_ENABLED | FW_RUNNING,
	  false, host_endianness },
	{ PRM_REG_NODE_DESC, SMP_DATA_SIZE, FW_RUNNING, false, node_description },
	{ PRM_REG_PAOS, sizeof(struct prm_paos_reg), FW_RUNNING, true, paos },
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
