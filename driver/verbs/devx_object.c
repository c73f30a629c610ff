/* SPDX-License-Identifier: MIT */
/* Firmware objects made by a program's own commands, and the commands that destroy them again. */
#include "hca/dct.h"
#include "prm/undo.h"
#include "util/heap.h"
#include "verbs/devx.h"

struct mlx5dv_devx_obj {
	struct handle handle;
	struct undo undo;
};

/* The driver must know of these, so they have calls of their own or none, as under Linux. */
static bool is_reserved(const struct prm_mbox_in *in)
{
	uint32_t opcode = prm_get(mbox_in, in, opcode);

	return opcode == PRM_CMD_OP_CREATE_EQ || opcode == PRM_CMD_OP_ALLOC_UAR ||
	       opcode == PRM_CMD_OP_CREATE_UMEM || opcode == PRM_CMD_OP_CREATE_UCTX;
}

static int prepare_undo(const struct devx_command *command, struct undo *undo)
{
	int error = undo_prepare(command->in, command->in ? command->inlen : 0, command->out,
				 command->out ? command->outlen : 0, undo);

	if (error == -ENOENT || is_reserved(command->in))
		return refuse(EINVAL, "the command is not one that creates an object");
	return error ? refuse(EINVAL, "the command, or the room for its reply, is too short") : 0;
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
	int error = dct_drain_before(hca, object->undo.in);

	if (!error)
		error = hca_exec_raw(hca, object->undo.in, object->undo.inlen, &out, sizeof(out));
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
	error = prepare_undo(command, &object->undo);
	if (!error)
		error = devx_run(context, command);
	if (!error)
		error = prepare_undo(command, &object->undo);
	if (error) {
		heap_free(object);
		return error;
	}
	handle_add(&object->handle, object, context, &devx_object_type);
	*result = object;
	return 0;
}
