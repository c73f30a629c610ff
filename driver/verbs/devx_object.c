/* SPDX-License-Identifier: MIT */
/* Firmware objects made by a program's own commands, and the commands that destroy them again. */
#include <string.h>

#include "hca/dct.h"
#include "util/heap.h"
#include "verbs/destination.h"
#include "verbs/devx.h"
#include "verbs/roce.h"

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

	if (error == -ENOENT || !command->in || is_reserved(command->in))
		return refuse(EINVAL, "the command is not one that creates an object");
	return error ? refuse(EINVAL, "the command, or the room for its reply, is too short") : 0;
}

int devx_run(struct context *context, const struct devx_command *command)
{
	if (!command->in || !command->out)
		return refuse(EINVAL, "a command needs an input, and room for its reply");
	if (context->adapter->roce &&
	    net_before_devx(roce_net(context->adapter->roce), command->in, command->inlen))
		return -EBUSY;
	return hca_exec_raw(context->hca, command->in, command->inlen, command->out,
			    command->outlen);
}

/* A copy of the program's command, with the bits that Linux would add. The caller frees it. */
static int amend(struct adapter *adapter, const struct devx_command *command, void **copy)
{
	if (!command->in || command->inlen < sizeof(struct prm_mbox_in) ||
	    command->inlen > UINT32_MAX)
		return refuse(EINVAL, "a command has from %zu bytes to 4 GiB",
			      sizeof(struct prm_mbox_in));
	*copy = heap_alloc(command->inlen);
	if (!*copy)
		return out_of_memory();
	memcpy(*copy, command->in, command->inlen);
	devx_mark_umems(adapter, *copy, command->inlen);
	return 0;
}

int devx_modify(struct context *context, struct odp_queue *rings,
		const struct devx_command *command)
{
	struct devx_command amended = *command;
	void *in = NULL;
	int error = amend(context->adapter, command, &in);

	if (error)
		return error;
	amended.in = in;
	error = devx_run(context, &amended);
	if (!error && rings)
		devx_note_rnr_timer(context->adapter, rings, in, command->inlen);
	heap_free(in);
	return error;
}

static int devx_object_destroy(struct object *base)
{
	struct mlx5dv_devx_obj *object = container_of(base, struct mlx5dv_devx_obj, handle.object);
	struct hca *hca = base->context->hca;
	struct prm_mbox_out out;
	int error = dct_drain_before(hca, object->undo.in);

	/* First, since firmware may give the key to another thread at once. */
	if (object->key)
		destination_remove(base->context, object->key);
	if (!error)
		error = hca_exec_raw(hca, object->undo.in, object->undo.inlen, &out, sizeof(out));
	if (error && !hca_dead(hca))
		return error;
	rings_unregister(base->context->adapter, &object->rings);
	devx_events_forget(object);
	handle_remove(&object->handle);
	heap_free(object);
	return 0;
}

static const struct object_type devx_object_type = { .name = "DEVX object",
						     .destroy = devx_object_destroy };

static int create_in_card(struct context *context, const struct devx_command *command,
			  struct mlx5dv_devx_obj *object)
{
	struct adapter *adapter = context->adapter;
	int error = 0;

	object->opcode = prm_get(mbox_in, (const struct prm_mbox_in *)command->in, opcode);
	if (adapter->roce &&
	    (object->opcode == PRM_CMD_OP_CREATE_QP || object->opcode == PRM_CMD_OP_CREATE_DCT))
		error = roce_listen(adapter->roce, adapter->hca);
	error = error ?: devx_run(context, command) ?: prepare_undo(command, &object->undo);
	if (error)
		return error;

	/* Events of the number's last owner must not reach the new one. */
	hca_flush_events(context->hca);
	object->number =
		prm_get(destroy_qp_in, (const struct prm_destroy_qp_in *)object->undo.in, qpn);
	handle_add(&object->handle, object, context, &devx_object_type);
	return 0;
}

int devx_object_create(struct context *context, const struct devx_command *command,
		       struct mlx5dv_devx_obj **result)
{
	struct mlx5dv_devx_obj *object = heap_alloc(sizeof(*object));
	struct devx_command amended = *command;
	void *in = NULL;
	int error;

	if (!object)
		return out_of_memory();

	/* This sees that it can be undone at all. The reply then gives the number to undo it by. */
	error = prepare_undo(command, &object->undo) ?: amend(context->adapter, command, &in);
	amended.in = in;
	if (!error)
		error = create_in_card(context, &amended, object);
	if (error) {
		heap_free(object);
	} else {
		error = devx_memory_register(object, in, command->inlen);
		if (error)
			object_destroy(&object->handle.object);
		else
			*result = object;
	}
	heap_free(in);
	return error;
}
