/* SPDX-License-Identifier: MIT */
/* Firmware objects made by a program's own commands, and the commands that destroy them again. */
#include "prm/objects.h"
#include "util/heap.h"
#include "verbs/devx.h"

#define AT(layout, name) prm_field_##layout##__##name

/* Most objects are known by a number alone, in the same dword of the reply and of the command. */
#define NUMBERED(create_name, destroy_name, position)                                            \
	{                                                                                        \
		.create = PRM_CMD_OP_##create_name, .destroy = PRM_CMD_OP_##destroy_name,        \
		.inlen = sizeof(struct prm_mbox_in), .id_from = (position), .id_to = (position), \
	}
#define ID_8 AT(create_eq_out, eq_number)
#define ID_24 AT(alloc_pd_out, pd)
#define ID_32 AT(general_obj_out_cmd_hdr, obj_id)

#define VPORT_AND_TYPE                                                   \
	AT(delete_fte_in, other_vport), AT(delete_fte_in, vport_number), \
		AT(delete_fte_in, table_type)

static const struct kind {
	uint16_t create, destroy, inlen;
	unsigned int id_from,
		id_to; /* in the reply, and in the command that destroys; 0 for none */
	unsigned int repeated[5]; /* fields that both commands have, in the same place */
} kinds[] = {
	NUMBERED(ALLOC_PD, DEALLOC_PD, ID_24),
	NUMBERED(ALLOC_XRCD, DEALLOC_XRCD, ID_24),
	NUMBERED(ALLOC_TRANSPORT_DOMAIN, DEALLOC_TRANSPORT_DOMAIN, ID_24),
	NUMBERED(CREATE_MKEY, DESTROY_MKEY, ID_24),
	NUMBERED(CREATE_CQ, DESTROY_CQ, ID_24),
	NUMBERED(CREATE_QP, DESTROY_QP, ID_24),
	NUMBERED(CREATE_RMP, DESTROY_RMP, ID_24),
	NUMBERED(CREATE_SRQ, DESTROY_SRQ, ID_24),
	NUMBERED(CREATE_XRC_SRQ, DESTROY_XRC_SRQ, ID_24),
	NUMBERED(CREATE_XRQ, DESTROY_XRQ, ID_24),
	NUMBERED(CREATE_DCT, DESTROY_DCT, ID_24),
	NUMBERED(CREATE_SQ, DESTROY_SQ, ID_24),
	NUMBERED(CREATE_RQ, DESTROY_RQ, ID_24),
	NUMBERED(CREATE_RQT, DESTROY_RQT, ID_24),
	NUMBERED(CREATE_TIR, DESTROY_TIR, ID_24),
	NUMBERED(CREATE_TIS, DESTROY_TIS, ID_24),
	NUMBERED(ALLOC_Q_COUNTER, DEALLOC_Q_COUNTER, ID_8),
	NUMBERED(ALLOC_FLOW_COUNTER, DEALLOC_FLOW_COUNTER, ID_32),
	NUMBERED(ALLOC_PACKET_REFORMAT_CONTEXT, DEALLOC_PACKET_REFORMAT_CONTEXT, ID_32),
	NUMBERED(ALLOC_MODIFY_HEADER_CONTEXT, DEALLOC_MODIFY_HEADER_CONTEXT, ID_32),
	{ PRM_CMD_OP_CREATE_GENERAL_OBJECT,
	  PRM_CMD_OP_DESTROY_GENERAL_OBJECT,
	  sizeof(struct prm_general_obj_in_cmd_hdr),
	  ID_32,
	  AT(general_obj_in_cmd_hdr, obj_id),
	  { AT(general_obj_in_cmd_hdr, obj_type) } },
	{ PRM_CMD_OP_CREATE_PSV,
	  PRM_CMD_OP_DESTROY_PSV,
	  sizeof(struct prm_mbox_in),
	  AT(create_psv_out, psv0_index),
	  ID_24,
	  { 0 } },
	{ PRM_CMD_OP_CREATE_SCHEDULING_ELEMENT,
	  PRM_CMD_OP_DESTROY_SCHEDULING_ELEMENT,
	  sizeof(struct prm_destroy_scheduling_element_in),
	  AT(create_scheduling_element_out, scheduling_element_id),
	  AT(destroy_scheduling_element_in, scheduling_element_id),
	  { AT(destroy_scheduling_element_in, scheduling_hierarchy) } },
	{ PRM_CMD_OP_CREATE_FLOW_TABLE,
	  PRM_CMD_OP_DESTROY_FLOW_TABLE,
	  sizeof(struct prm_destroy_flow_table_in),
	  ID_24,
	  AT(destroy_flow_table_in, table_id),
	  { VPORT_AND_TYPE } },
	{ PRM_CMD_OP_CREATE_FLOW_GROUP,
	  PRM_CMD_OP_DESTROY_FLOW_GROUP,
	  sizeof(struct prm_destroy_flow_group_in),
	  ID_24,
	  AT(destroy_flow_group_in, group_id),
	  { VPORT_AND_TYPE, AT(delete_fte_in, table_id) } },
	{ PRM_CMD_OP_SET_FLOW_TABLE_ENTRY,
	  PRM_CMD_OP_DELETE_FLOW_TABLE_ENTRY,
	  sizeof(struct prm_delete_fte_in),
	  0,
	  0,
	  { VPORT_AND_TYPE, AT(delete_fte_in, table_id), AT(delete_fte_in, flow_index) } },
	{ PRM_CMD_OP_ADD_VXLAN_UDP_DPORT,
	  PRM_CMD_OP_DELETE_VXLAN_UDP_DPORT,
	  sizeof(struct prm_delete_vxlan_udp_dport_in),
	  0,
	  0,
	  { AT(delete_vxlan_udp_dport_in, vxlan_udp_port) } },
	{ PRM_CMD_OP_SET_L2_TABLE_ENTRY,
	  PRM_CMD_OP_DELETE_L2_TABLE_ENTRY,
	  sizeof(struct prm_delete_l2_table_entry_in),
	  0,
	  0,
	  { AT(delete_l2_table_entry_in, table_index) } },
	{ PRM_CMD_OP_ATTACH_TO_MCG,
	  PRM_CMD_OP_DETACH_FROM_MCG,
	  sizeof(struct prm_detach_from_mcg_in),
	  0,
	  0,
	  { AT(detach_from_mcg_in, qpn) } },
};

struct mlx5dv_devx_obj {
	struct handle handle;
	struct devx_undo undo;
};

static const struct kind *find_kind(const struct devx_command *command)
{
	const struct prm_mbox_in *in = command->in;
	uint32_t opcode = prm_get(mbox_in, in, opcode);

	/* With an op_mod, this command changes an entry that is already there. */
	if (opcode == PRM_CMD_OP_SET_FLOW_TABLE_ENTRY && prm_get(mbox_in, in, op_mod))
		return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		if (kinds[i].create == opcode)
			return &kinds[i];
	return NULL;
}

int devx_prepare_undo(const struct devx_command *command, struct devx_undo *undo)
{
	struct prm_mbox_in *header = (struct prm_mbox_in *)&undo->in;
	const struct kind *kind =
		command->in && command->inlen >= sizeof(*header) ? find_kind(command) : NULL;

	if (!kind)
		return refuse(EINVAL, "the command is not one that creates an object");
	if (command->inlen < kind->inlen || !command->out ||
	    command->outlen < PRM_OFFSET_OF(kind->id_from) + sizeof(be32))
		return refuse(EINVAL, "the command, or the room for its reply, is too short");

	*undo = (struct devx_undo){ .inlen = kind->inlen };
	prm_set(mbox_in, header, opcode, kind->destroy);
	prm_set(mbox_in, header, uid,
		prm_get(mbox_in, (const struct prm_mbox_in *)command->in, uid));
	if (kind->id_from)
		prm_write(header, kind->id_to, prm_read(command->out, kind->id_from));
	for (size_t i = 0; i < ARRAY_SIZE(kind->repeated) && kind->repeated[i]; i++)
		prm_write(header, kind->repeated[i], prm_read(command->in, kind->repeated[i]));
	if (kind->create == PRM_CMD_OP_ATTACH_TO_MCG)
		memcpy(prm_bytes(detach_from_mcg_in, (struct prm_detach_from_mcg_in *)header,
				 multicast_gid),
		       prm_bytes(detach_from_mcg_in,
				 (const struct prm_detach_from_mcg_in *)command->in, multicast_gid),
		       prm_length(detach_from_mcg_in, multicast_gid));
	return 0;
}

int devx_run(struct context *context, const struct devx_command *command)
{
	if (!command->in || !command->out)
		return refuse(EINVAL, "a command needs an input, and room for its reply");
	return hca_exec_raw(context->hca, command->in, command->inlen, command->out,
			    command->outlen);
}

static int devx_object_destroy(struct object *base)
{
	struct mlx5dv_devx_obj *object = container_of(base, struct mlx5dv_devx_obj, handle.object);
	struct hca *hca = base->context->hca;
	struct prm_mbox_out out;
	int error = hca_exec_raw(hca, &object->undo.in, object->undo.inlen, &out, sizeof(out));

	if (error && !hca_dead(hca))
		return error;
	handle_remove(&object->handle);
	heap_free(object);
	return 0;
}

static const struct object_type devx_object_type = { .name = "DEVX object",
						     .destroy = devx_object_destroy };

int devx_object_create(struct context *context, const struct devx_command *command,
		       struct mlx5dv_devx_obj **result)
{
	struct mlx5dv_devx_obj *object = heap_alloc(sizeof(*object));
	int error;

	if (!object)
		return out_of_memory();

	/* First to see that it can be undone at all, and again once the reply has its number. */
	error = devx_prepare_undo(command, &object->undo);
	if (!error)
		error = devx_run(context, command);
	if (!error)
		error = devx_prepare_undo(command, &object->undo);
	if (error) {
		heap_free(object);
		return error;
	}
	handle_add(&object->handle, object, context, &devx_object_type);
	*result = object;
	return 0;
}
