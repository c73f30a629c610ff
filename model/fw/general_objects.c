/* SPDX-License-Identifier: MIT */
/*
 * General objects, of which the card has two types. A block of reserved QP numbers lets many
 * connections of a connection manager share one DC QP. A mapping from an address to a QP is advice
 * to congestion control, which the model does not have, so it is only checked and counted.
 */
#include "model/engine.h"
#include "model/fw/firmware.h"

void general_objects_describe(struct prm_cmd_hca_cap *general, struct prm_cmd_hca_cap_2 *more)
{
	prm_set64(cmd_hca_cap, general, general_obj_types,
		  UINT64_C(1) << PRM_OBJ_TYPE_RESERVED_QPN | UINT64_C(1)
								     << PRM_OBJ_TYPE_AV_QP_MAPPING);
	prm_set(cmd_hca_cap, general, hca_cap_2, 1);
	prm_set(cmd_hca_cap_2, more, log_reserved_qpn_granularity, FW_LOG_RESERVED_QPNS);
}

static int check_reserved_qpns(struct model *model, const struct command *command)
{
	const struct prm_general_obj_in_cmd_hdr *in = command->in;

	if (prm_get(general_obj_in_cmd_hdr, in, log_obj_range) != FW_LOG_RESERVED_QPNS)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "QP numbers are reserved 2^%u at a time", FW_LOG_RESERVED_QPNS);
	return PRM_CMD_STAT_OK;
}

static int check_mapping(struct model *model, const struct command *command)
{
	const struct prm_create_av_qp_mapping_in *in = command->in;
	const uint32_t qpn = prm_get(create_av_qp_mapping_in, in, qpn);

	if (!engine_has_qp(model, qpn))
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no QP %#x", qpn);
	return PRM_CMD_STAT_OK;
}

static const struct general_type {
	uint16_t type, pool, inlen;
	int (*check)(struct model *model, const struct command *command);
} types[] = {
	{ PRM_OBJ_TYPE_RESERVED_QPN, FW_RESERVED_QPNS, sizeof(struct prm_create_reserved_qpn_in),
	  check_reserved_qpns },
	{ PRM_OBJ_TYPE_AV_QP_MAPPING, FW_QP_MAPPING, sizeof(struct prm_create_av_qp_mapping_in),
	  check_mapping },
};

static const struct general_type *type_of(struct model *model, const struct command *command)
{
	const struct prm_general_obj_in_cmd_hdr *in = command->in;
	const uint32_t type = prm_get(general_obj_in_cmd_hdr, in, obj_type);

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		if (types[i].type == type)
			return &types[i];
	}
	card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
		    "this card has no general objects of type %#x", type);
	return NULL;
}

static int create(struct model *model, struct command *command)
{
	const struct general_type *type = type_of(model, command);
	struct prm_general_obj_out_cmd_hdr *out = command->out;
	struct fw_object *object;
	int status;

	if (!type)
		return PRM_CMD_STAT_BAD_PARAM_ERR;
	if (command->inlen < type->inlen)
		return card_refuse(model, PRM_CMD_STAT_BAD_INP_LEN_ERR,
				   "an object of type %#x takes %u bytes, not %zu", type->type,
				   type->inlen, command->inlen);
	status = type->check(model, command);
	if (status)
		return status;
	status = pool_create(model, type->pool, 0, &object);
	if (!status)
		prm_set(general_obj_out_cmd_hdr, out, obj_id, object->id);
	return status;
}

static int destroy(struct model *model, struct command *command)
{
	const struct prm_general_obj_in_cmd_hdr *in = command->in;
	const struct general_type *type = type_of(model, command);

	return type ? pool_destroy(model, type->pool, prm_get(general_obj_in_cmd_hdr, in, obj_id))
		    : PRM_CMD_STAT_BAD_PARAM_ERR;
}

#define HEADER_IN sizeof(struct prm_general_obj_in_cmd_hdr)
#define HEADER_OUT sizeof(struct prm_general_obj_out_cmd_hdr)

const struct firmware_command general_objects_commands[] = {
	FW_COMMAND_SIZED(CREATE_GENERAL_OBJECT, HEADER_IN, HEADER_OUT, create, FW_RUNNING),
	FW_COMMAND_SIZED(DESTROY_GENERAL_OBJECT, HEADER_IN, HEADER_OUT, destroy, FW_RUNNING),
	{},
};
