/* SPDX-License-Identifier: MIT */
/* DEVX: firmware objects, doorbell pages, memory and interrupts that a program drives itself. */
#ifndef VERBS_DEVX_H
#define VERBS_DEVX_H

#include "prm/undo.h"
#include "verbs/handle.h"
#include "verbs/mlx5dv.h"

/* A command and the room for its reply, both the program's. */
struct devx_command {
	const void *in;
	size_t inlen;
	void *out;
	size_t outlen;
};

struct mlx5dv_devx_obj {
	struct handle handle;
	uint16_t opcode; /* that made it */
	uint32_t number; /* if it is a queue or a key */
	uint32_t key; /* if it is one that polls may write to; otherwise 0 */
	struct undo undo;
	struct odp_queue rings;
};

/* -EREMOTEIO if firmware refused it, with the status in the reply. */
int devx_run(struct context *context, const struct devx_command *command);

/* The same for a command that changes an object. @rings are the object's, or NULL. */
int devx_modify(struct context *context, struct odp_queue *rings,
		const struct devx_command *command);

/* Each of these is freed by object_destroy(handle_find(pointer)). */
int devx_object_create(struct context *context, const struct devx_command *command,
		       struct mlx5dv_devx_obj **object);
int devx_uar_create(struct context *context, uint32_t flags, struct mlx5dv_devx_uar **uar);
int devx_umem_create(struct context *context, const struct mlx5dv_devx_umem_in *attr,
		     struct mlx5dv_devx_umem **umem);
int devx_vector_create(struct context *context, struct mlx5dv_devx_msi_vector **vector);
int devx_eq_create(struct context *context, const struct devx_command *command,
		   struct mlx5dv_devx_eq **eq);
int devx_channel_create(struct context *context, uint32_t flags,
			struct mlx5dv_devx_event_channel **channel);
int devx_replies_create(struct context *context, struct mlx5dv_devx_cmd_comp **replies);

/* Where a part of a umem is in this process; NULL if there is no such umem, or no such part. */
const void *devx_umem_at(struct adapter *adapter, uint32_t id, uint64_t offset, uint64_t length);

/* devx_ring.c. Each takes a command with at least a header; the first changes it. */
void devx_mark_umems(struct adapter *adapter, void *in, size_t inlen);
int devx_memory_register(struct mlx5dv_devx_obj *object, const void *in, size_t inlen);
void devx_note_rnr_timer(struct adapter *adapter, struct odp_queue *rings, const void *in,
			 size_t inlen);

/* Types of event on an object, or on the port if that is NULL. */
struct devx_interest {
	const struct mlx5dv_devx_obj *object;
	const uint16_t *types;
	size_t count;
	uint64_t cookie;
	const int *eventfd; /* optional: signalled in place of the channel */
};

int devx_subscribe(struct mlx5dv_devx_event_channel *channel, const struct devx_interest *interest);

/* Gives the size of the event. */
ssize_t devx_get_event(struct mlx5dv_devx_event_channel *channel, void *buffer, size_t room);

/* The first needs the adapter's lock. The second ends an object's subscriptions. */
void devx_events_dispatch(struct adapter *adapter, const struct prm_eqe *eqe);
void devx_events_forget(const struct mlx5dv_devx_obj *object);

/* The reply comes through devx_get_reply(), and @command->out is not used. */
int devx_query_async(struct mlx5dv_devx_cmd_comp *replies, const struct devx_command *command,
		     uint64_t wr_id);
int devx_get_reply(struct mlx5dv_devx_cmd_comp *replies, void *buffer, size_t room);

/* mlx5dv_get_clock_info(), and for how many nanoseconds what it gives can be used. */
int wall_clock_read(struct hca *hca, struct mlx5dv_clock_info *info);
uint64_t wall_clock_lifetime(const struct hca *hca);

/* mlx5dv_init_obj(), for objects that are all ours. */
int direct_describe(struct mlx5dv_obj *objects, uint64_t types);

#endif
