/* SPDX-License-Identifier: MIT */
/* Finds a command's handler, and makes the checks that all commands share. */
#include "model/engine.h"
#include "model/eth/eth.h"
#include "model/fw/firmware.h"
#include "prm/print.h"

static const struct firmware_command *const tables[] = {
	objects_commands,	fw_pages_commands,	  fw_function_commands, fw_caps_commands,
	fw_eq_commands,		vport_commands,		  registers_commands,	mad_commands,
	device_memory_commands, general_objects_commands, counters_commands,	nic_vport_commands,
};

/* The commands that make contexts, and so wait while firmware is short of pages. */
static const uint16_t makers[] = {
	PRM_CMD_OP_CREATE_MKEY,
	PRM_CMD_OP_CREATE_CQ,
	PRM_CMD_OP_CREATE_QP,
	PRM_CMD_OP_CREATE_RMP,
	PRM_CMD_OP_CREATE_UMEM,
	PRM_CMD_OP_ALLOC_PD,
	PRM_CMD_OP_ALLOC_UAR,
	PRM_CMD_OP_ALLOC_XRCD,
	PRM_CMD_OP_ALLOC_TRANSPORT_DOMAIN,
	PRM_CMD_OP_CREATE_XRC_SRQ,
	PRM_CMD_OP_CREATE_DCT,
	PRM_CMD_OP_CREATE_GENERAL_OBJECT,
	PRM_CMD_OP_CREATE_SQ,
	PRM_CMD_OP_CREATE_RQ,
	PRM_CMD_OP_CREATE_TIS,
	PRM_CMD_OP_CREATE_TIR,
	PRM_CMD_OP_CREATE_RQT,
	PRM_CMD_OP_CREATE_FLOW_TABLE,
	PRM_CMD_OP_CREATE_FLOW_GROUP,
	PRM_CMD_OP_SET_FLOW_TABLE_ENTRY,
};

bool dispatch_needs_pages(uint16_t opcode)
{
	for (size_t i = 0; i < ARRAY_SIZE(makers); i++) {
		if (makers[i] == opcode)
			return true;
	}
	return false;
}

static const struct command_handler *find_handler(const struct model *model, uint16_t opcode,
						  unsigned int *states)
{
	for (size_t i = 0; i < ARRAY_SIZE(tables); i++) {
		for (const struct firmware_command *row = tables[i]; row->states; row++) {
			if (row->handler.opcode == opcode) {
				*states = row->states;
				return &row->handler;
			}
		}
	}
	*states = FW_RUNNING;
	return engine_command(opcode) ?: model->engine->eth ? eth_command(opcode) : NULL;
}

static const char *state_words(enum fw_state state)
{
	switch (state) {
	case FW_DISABLED:
		return "before ENABLE_HCA";
	case FW_ENABLED:
		return "after ENABLE_HCA, while the function is not initialized";
	case FW_RUNNING:
		return "between INIT_HCA and TEARDOWN_HCA";
	default:
		return "during fast teardown";
	}
}

static int run_as_user(struct model *model, const struct command_handler *handler,
		       struct command *command)
{
	int status;

	if (command->uid && command->uid != FW_SHARED_UID &&
	    !pool_find(model, FW_USER_CONTEXT, command->uid))
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR, "there is no user context %u",
				   command->uid);
	model->firmware->uid = command->uid;
	status = handler->run(model, command);
	model->firmware->uid = 0;
	return status;
}

int dispatch(struct model *model, struct command *command)
{
	enum fw_state state = model->firmware->state;
	unsigned int states;
	const struct command_handler *handler = find_handler(model, command->opcode, &states);

	if (!handler)
		return card_refuse(model, PRM_CMD_STAT_BAD_OP_ERR, "there is no command %#x",
				   command->opcode);
	if (!(states & state))
		return card_refuse(model, PRM_CMD_STAT_BAD_SYS_STATE_ERR, "%s is not allowed %s",
				   prm_command_name(command->opcode), state_words(state));
	if (command->inlen < handler->min_inlen)
		return card_refuse(model, PRM_CMD_STAT_BAD_INP_LEN_ERR,
				   "%s takes %u bytes, not %zu", prm_command_name(command->opcode),
				   handler->min_inlen, command->inlen);
	if (command->outlen < handler->min_outlen)
		return card_refuse(model, PRM_CMD_STAT_BAD_OUTP_LEN_ERR,
				   "%s gives %u bytes, not %zu", prm_command_name(command->opcode),
				   handler->min_outlen, command->outlen);
	return run_as_user(model, handler, command);
}
