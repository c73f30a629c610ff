/* SPDX-License-Identifier: MIT */
/* DEVX: firmware objects, doorbell pages, memory and interrupts that a program drives itself. */
#ifndef VERBS_DEVX_H
#define VERBS_DEVX_H

#include "verbs/handle.h"
#include "verbs/mlx5dv.h"

/* A command and the room for its reply, both the program's. */
struct devx_command {
	const void *in;
	size_t inlen;
	void *out;
	size_t outlen;
};

/* -EREMOTEIO if firmware refused it, with the status in the reply. */
int devx_run(struct context *context, const struct devx_command *command);

/* Each of the rest is freed by object_destroy(handle_find(pointer)). */
int devx_object_create(struct context *context, const struct devx_command *command,
		       struct mlx5dv_devx_obj **object);
int devx_uar_create(struct context *context, uint32_t flags, struct mlx5dv_devx_uar **uar);
int devx_umem_create(struct context *context, const struct mlx5dv_devx_umem_in *attr,
		     struct mlx5dv_devx_umem **umem);
int devx_vector_create(struct context *context, struct mlx5dv_devx_msi_vector **vector);
int devx_eq_create(struct context *context, const struct devx_command *command,
		   struct mlx5dv_devx_eq **eq);

/* mlx5dv_init_obj(), for objects that are all ours. */
int direct_describe(struct mlx5dv_obj *objects, uint64_t types);

#endif
