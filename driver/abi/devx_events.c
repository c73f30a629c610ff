/* SPDX-License-Identifier: MIT */
/* The mlx5dv functions for what reaches a DEVX program later: events, and replies to queries. */
#include "abi/abi.h"
#include "verbs/devx.h"

static struct ibv_context *context_of(const struct object *object)
{
	return &object->context->verbs.context;
}

exported struct mlx5dv_devx_event_channel *
mlx5dv_devx_create_event_channel(struct ibv_context *context,
				 enum mlx5dv_devx_create_event_channel_flags flags)
{
	struct mlx5dv_devx_event_channel *channel;

	FORWARD(context, mlx5dv_devx_create_event_channel, context, flags);
	return as_pointer(ON(context, devx_channel_create(to_context(context), flags, &channel)),
			  channel);
}

exported void mlx5dv_devx_destroy_event_channel(struct mlx5dv_devx_event_channel *channel)
{
	struct object *ours = handle_find(channel);

	if (ours)
		destroy(ours);
	else
		SYSTEM(mlx5dv_devx_destroy_event_channel)(channel);
}

/* @size is in bytes. */
exported int mlx5dv_devx_subscribe_devx_event(struct mlx5dv_devx_event_channel *channel,
					      struct mlx5dv_devx_obj *object, uint16_t size,
					      uint16_t types[], uint64_t cookie)
{
	const struct devx_interest interest = { object, types, size / sizeof(*types), cookie,
						NULL };
	const struct object *ours = handle_find(channel);

	if (!ours)
		return SYSTEM(mlx5dv_devx_subscribe_devx_event)(channel, object, size, types,
								cookie);
	if (size % sizeof(*types))
		return as_errno(refuse(EINVAL, "the size of a list of events is in bytes"));
	return as_errno(ON(context_of(ours), devx_subscribe(channel, &interest)));
}

exported int mlx5dv_devx_subscribe_devx_event_fd(struct mlx5dv_devx_event_channel *channel, int fd,
						 struct mlx5dv_devx_obj *object, uint16_t type)
{
	const struct devx_interest interest = { object, &type, 1, .eventfd = &fd };
	const struct object *ours = handle_find(channel);

	if (!ours)
		return SYSTEM(mlx5dv_devx_subscribe_devx_event_fd)(channel, fd, object, type);
	return as_errno(ON(context_of(ours), devx_subscribe(channel, &interest)));
}

/* A thread may be cancelled while it waits here. */
exported ssize_t mlx5dv_devx_get_event(struct mlx5dv_devx_event_channel *channel,
				       struct mlx5dv_devx_async_event_hdr *event, size_t room)
{
	const struct object *ours = handle_find(channel);
	ssize_t size;

	if (!ours)
		return SYSTEM(mlx5dv_devx_get_event)(channel, event, room);
	size = usable(context_of(ours)) ?: devx_get_event(channel, event, room);
	return size < 0 ? as_minus_one((int)size) : size;
}

exported struct mlx5dv_devx_cmd_comp *mlx5dv_devx_create_cmd_comp(struct ibv_context *context)
{
	struct mlx5dv_devx_cmd_comp *replies;

	FORWARD(context, mlx5dv_devx_create_cmd_comp, context);
	return as_pointer(ON(context, devx_replies_create(to_context(context), &replies)), replies);
}

exported void mlx5dv_devx_destroy_cmd_comp(struct mlx5dv_devx_cmd_comp *replies)
{
	struct object *ours = handle_find(replies);

	if (ours)
		destroy(ours);
	else
		SYSTEM(mlx5dv_devx_destroy_cmd_comp)(replies);
}

exported int mlx5dv_devx_obj_query_async(struct mlx5dv_devx_obj *object, const void *in,
					 size_t inlen, size_t outlen, uint64_t wr_id,
					 struct mlx5dv_devx_cmd_comp *replies)
{
	const struct devx_command command = { in, inlen, NULL, outlen };
	const struct object *ours = handle_find(object), *channel = handle_find(replies);

	if (!ours)
		return SYSTEM(mlx5dv_devx_obj_query_async)(object, in, inlen, outlen, wr_id,
							   replies);
	if (!channel || channel->context != ours->context)
		return as_errno(refuse(EINVAL, "the channel belongs to another context"));
	return as_errno(ON(context_of(ours), devx_query_async(replies, &command, wr_id)));
}

/* A thread may be cancelled while it waits here. */
exported int mlx5dv_devx_get_async_cmd_comp(struct mlx5dv_devx_cmd_comp *replies,
					    struct mlx5dv_devx_async_cmd_hdr *reply, size_t room)
{
	const struct object *ours = handle_find(replies);

	if (!ours)
		return SYSTEM(mlx5dv_devx_get_async_cmd_comp)(replies, reply, room);
	return as_errno(usable(context_of(ours)) ?: devx_get_reply(replies, reply, room));
}
