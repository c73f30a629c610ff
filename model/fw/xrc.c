/* SPDX-License-Identifier: MIT */
/*
 * As much of XRC as Linux insists on. It drives no card without the capability, and makes one XRC
 * SRQ for itself as it loads. The engine refuses XRC QPs, so nothing ever arrives in such a queue.
 */
#include "model/fw/firmware.h"

struct xrc_srq {
	uint32_t pd, xrcd;
};

static void release_domains(struct model *model, struct xrc_srq srq)
{
	card_release(model, CARD_PD, srq.pd);
	card_release(model, CARD_XRCD, srq.xrcd);
}

static int create_xrc_srq(struct model *model, struct command *command)
{
	const struct prm_create_xrc_srq_in *in = command->in;
	struct prm_create_xrc_srq_out *out = command->out;
	const struct prm_xrc_srqc *context =
		prm_child(create_xrc_srq_in, in, xrc_srq_context_entry);
	struct xrc_srq srq = { prm_get(xrc_srqc, context, pd), prm_get(xrc_srqc, context, xrcd) };
	struct fw_object *object;
	int status;

	if (!pool_find(model, CARD_PD, srq.pd) || !pool_find(model, CARD_XRCD, srq.xrcd))
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR,
				   "there is no PD %#x, or no XRCD %#x", srq.pd, srq.xrcd);
	status = pool_create(model, FW_XRC_SRQ, sizeof(srq), &object);
	if (status)
		return status;
	card_hold(model, CARD_PD, srq.pd);
	card_hold(model, CARD_XRCD, srq.xrcd);
	*(struct xrc_srq *)object->data = srq;
	prm_set(create_xrc_srq_out, out, xrc_srqn, object->id);
	return PRM_CMD_STAT_OK;
}

static int destroy_xrc_srq(struct model *model, struct command *command)
{
	const struct prm_destroy_xrc_srq_in *in = command->in;
	uint32_t number = prm_get(destroy_xrc_srq_in, in, xrc_srqn);
	const struct fw_object *object = pool_find(model, FW_XRC_SRQ, number);

	if (object)
		release_domains(model, *(const struct xrc_srq *)object->data);
	return pool_destroy(model, FW_XRC_SRQ, number);
}

const struct firmware_command xrc_commands[] = {
	FW_COMMAND(CREATE_XRC_SRQ, create_xrc_srq, FW_RUNNING),
	FW_COMMAND(DESTROY_XRC_SRQ, destroy_xrc_srq, FW_RUNNING),
	{},
};
