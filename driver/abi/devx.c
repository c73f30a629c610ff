/* SPDX-License-Identifier: MIT */
/* The mlx5dv functions for VFIO devices, DEVX and direct verbs. */
#include "verbs/devx.h"

#include "abi/abi.h"
#include "abi/ucx.h"
#include "verbs/qp.h"

exported struct ibv_device **mlx5dv_get_vfio_device_list(struct mlx5dv_vfio_context_attr *attr)
{
	unsigned int flags =
		attr->flags & MLX5DV_VFIO_CTX_FLAGS_INIT_LINK_DOWN ? HCA_OPEN_LINK_DOWN : 0;
	struct device *device;
	int error;

	if (attr->comp_mask || attr->flags & ~MLX5DV_VFIO_CTX_FLAGS_INIT_LINK_DOWN)
		error = unsupported("that VFIO context attribute");
	else if (!attr->pci_name)
		error = refuse(EINVAL, "pci_name is missing");
	else
		error = UNCANCELLED(device_find(attr->pci_name, flags, &device));
	if (error)
		log_line("%s", log_reason());
	return as_pointer(error, make_device_list(&device, 1, NULL, NULL));
}

exported int mlx5dv_vfio_get_events_fd(struct ibv_context *context)
{
	int fd;

	FORWARD(context, mlx5dv_vfio_get_events_fd, context);
	fd = ON(context, hca_events_fd(to_context(context)->hca));
	return fd < 0 ? as_minus_one(fd) : fd;
}

/* A thread may be cancelled here. */
exported int mlx5dv_vfio_process_events(struct ibv_context *context)
{
	int error;

	FORWARD(context, mlx5dv_vfio_process_events, context);
	error = usable(context);
	return as_errno(error ? error : hca_process_events(to_context(context)->hca));
}

exported bool mlx5dv_is_supported(struct ibv_device *device)
{
	return device_is_ours(device) || SYSTEM(mlx5dv_is_supported)(device);
}

/* Every context of ours has DEVX, asked for or not. */
exported struct ibv_context *mlx5dv_open_device(struct ibv_device *device,
						struct mlx5dv_context_attr *attr)
{
	int error = 0;

	if (!device_is_ours(device))
		return SYSTEM(mlx5dv_open_device)(device, attr);
	if (attr && (attr->comp_mask || attr->flags & ~MLX5DV_CONTEXT_FLAGS_DEVX))
		error = refuse(EINVAL, "unknown mlx5dv context attributes");
	return as_pointer(error, open_context(device));
}

/* The mask comes back with the fields that were filled in. */
exported int mlx5dv_query_device(struct ibv_context *context, struct mlx5dv_context *attr)
{
	const struct hca *hca;

	FORWARD(context, mlx5dv_query_device, context, attr);
	hca = to_context(context)->hca;
	attr->version = 0;
	attr->flags = (hca_cap(hca, cqe_version) == 1 ? MLX5DV_CONTEXT_FLAGS_CQE_V1 : 0) |
		      (hca_cap(hca, cqe_128_always) ? MLX5DV_CONTEXT_FLAGS_CQE_128B_PAD : 0);
	attr->comp_mask &= MLX5DV_CONTEXT_MASK_DC_ODP_CAPS | MLX5DV_CONTEXT_MASK_CLOCK_INFO_UPDATE;
	if (attr->comp_mask & MLX5DV_CONTEXT_MASK_DC_ODP_CAPS)
		attr->dc_odp_caps = UNCANCELLED(odp_dc_caps(to_context(context)->adapter->odp));
	if (attr->comp_mask & MLX5DV_CONTEXT_MASK_CLOCK_INFO_UPDATE)
		attr->max_clock_info_update_nsec = wall_clock_lifetime(hca);
	return 0;
}

exported int mlx5dv_get_clock_info(struct ibv_context *context, struct mlx5dv_clock_info *info)
{
	FORWARD(context, mlx5dv_get_clock_info, context, info);
	return as_errno(ON(context, wall_clock_read(to_context(context)->hca, info)));
}

/* All its fields describe a port of the e-switch. Linux too fills in none outside switchdev mode.
 */
exported int _mlx5dv_query_port(struct ibv_context *context, uint32_t port,
				struct mlx5dv_port *info, size_t size)
{
	int error;

	FORWARD(context, _mlx5dv_query_port, context, port, info, size);
	error = size < sizeof(info->flags) ? refuse(EINVAL, "there is no room for a port's flags")
					   : ON(context, port_check(port));
	if (!error)
		memset(info, 0, size);
	return as_errno(error);
}

/* Since version 44, rdma-core has added this type, and its members after those for a PD. */
#define OBJ_DEVX (1 << 7)

/* NULL if the DEVX object among @objects is not ours. */
static const struct ibv_context *devx_owner(const struct mlx5dv_obj *objects)
{
	const char *member =
		(const char *)objects + offsetof(struct mlx5dv_obj, pd) + sizeof(objects->pd);
	const struct object *object = handle_find(*(void *const *)member);

	return object ? &object->context->verbs.context : NULL;
}

/* Each version of UCX asks about a PD or a CQ before it drives any queue. */
static int describe(struct ibv_context *context, struct mlx5dv_obj *objects, uint64_t types)
{
	if (types & (MLX5DV_OBJ_PD | MLX5DV_OBJ_CQ))
		ucx_adopt(to_context(context)->adapter);
	return direct_describe(objects, types);
}

exported int mlx5dv_init_obj(struct mlx5dv_obj *objects, uint64_t types)
{
	const struct ibv_context *contexts[] = {
		types & MLX5DV_OBJ_QP ? objects->qp.in->context : NULL,
		types & MLX5DV_OBJ_CQ ? objects->cq.in->context : NULL,
		types & MLX5DV_OBJ_SRQ ? objects->srq.in->context : NULL,
		types & MLX5DV_OBJ_AH ? objects->ah.in->context : NULL,
		types & MLX5DV_OBJ_PD ? objects->pd.in->context : NULL,
		types & MLX5DV_OBJ_DM ? objects->dm.in->context : NULL,
		types & OBJ_DEVX ? devx_owner(objects) : NULL,
	};
	const struct ibv_context *ours = NULL;
	bool others = false;

	for (size_t i = 0; i < ARRAY_SIZE(contexts); i++) {
		if (contexts[i] && is_ours(contexts[i]))
			ours = contexts[i];
		else if (contexts[i])
			others = true;
	}
	if (!ours)
		return SYSTEM(mlx5dv_init_obj)(objects, types);
	if (others)
		return as_errno(refuse(EINVAL, "the objects belong to different providers"));
	return as_errno(ON(ours, describe((struct ibv_context *)ours, objects, types)));
}

#define COMMAND (&(const struct devx_command){ in, inlen, out, outlen })

static int run(struct ibv_context *context, const struct devx_command *command)
{
	return as_errno(ON(context, devx_run(to_context(context), command)));
}

exported int mlx5dv_devx_general_cmd(struct ibv_context *context, const void *in, size_t inlen,
				     void *out, size_t outlen)
{
	FORWARD(context, mlx5dv_devx_general_cmd, context, in, inlen, out, outlen);
	return run(context, COMMAND);
}

/* A command on an object is the program's to get right, as it is with any general command. */
#define COMMAND_ON_VERBS_OBJECT(name, type)                                             \
	exported int name(struct type *object, const void *in, size_t inlen, void *out, \
			  size_t outlen)                                                \
	{                                                                               \
		FORWARD(object->context, name, object, in, inlen, out, outlen);         \
		return run(object->context, COMMAND);                                   \
	}

COMMAND_ON_VERBS_OBJECT(mlx5dv_devx_cq_query, ibv_cq)
COMMAND_ON_VERBS_OBJECT(mlx5dv_devx_srq_query, ibv_srq)
COMMAND_ON_VERBS_OBJECT(mlx5dv_devx_srq_modify, ibv_srq)
COMMAND_ON_VERBS_OBJECT(mlx5dv_devx_qp_query, ibv_qp)

static int modify(struct ibv_context *context, struct odp_queue *rings,
		  const struct devx_command *command)
{
	return as_errno(ON(context, devx_modify(to_context(context), rings, command)));
}

exported int mlx5dv_devx_cq_modify(struct ibv_cq *cq, const void *in, size_t inlen, void *out,
				   size_t outlen)
{
	FORWARD(cq->context, mlx5dv_devx_cq_modify, cq, in, inlen, out, outlen);
	return modify(cq->context, NULL, COMMAND);
}

exported int mlx5dv_devx_qp_modify(struct ibv_qp *qp, const void *in, size_t inlen, void *out,
				   size_t outlen)
{
	struct prm_qpc qpc;
	int error;

	FORWARD(qp->context, mlx5dv_devx_qp_modify, qp, in, inlen, out, outlen);
	error = modify(qp->context, &to_qp(qp)->rings, COMMAND);
	return error ? error : as_errno(UNCANCELLED(qp_read_context(to_qp(qp), &qpc)));
}

exported int mlx5dv_devx_obj_query(struct mlx5dv_devx_obj *handle, const void *in, size_t inlen,
				   void *out, size_t outlen)
{
	struct object *object = handle_find(handle);

	if (!object)
		return SYSTEM(mlx5dv_devx_obj_query)(handle, in, inlen, out, outlen);
	return run(&object->context->verbs.context, COMMAND);
}

exported int mlx5dv_devx_obj_modify(struct mlx5dv_devx_obj *handle, const void *in, size_t inlen,
				    void *out, size_t outlen)
{
	struct object *object = handle_find(handle);

	if (!object)
		return SYSTEM(mlx5dv_devx_obj_modify)(handle, in, inlen, out, outlen);
	return modify(&object->context->verbs.context, &handle->rings, COMMAND);
}

exported struct mlx5dv_devx_obj *mlx5dv_devx_obj_create(struct ibv_context *context, const void *in,
							size_t inlen, void *out, size_t outlen)
{
	struct mlx5dv_devx_obj *object;

	FORWARD(context, mlx5dv_devx_obj_create, context, in, inlen, out, outlen);
	return as_pointer(ON(context, devx_object_create(to_context(context), COMMAND, &object)),
			  object);
}

exported int mlx5dv_devx_query_eqn(struct ibv_context *context, uint32_t vector, uint32_t *eqn)
{
	FORWARD(context, mlx5dv_devx_query_eqn, context, vector, eqn);
	return as_errno(ON(context, hca_roomy_comp_eqn(to_context(context)->hca, vector, eqn)));
}

exported struct mlx5dv_devx_uar *mlx5dv_devx_alloc_uar(struct ibv_context *context, uint32_t flags)
{
	struct mlx5dv_devx_uar *uar;

	FORWARD(context, mlx5dv_devx_alloc_uar, context, flags);
	return as_pointer(ON(context, devx_uar_create(to_context(context), flags, &uar)), uar);
}

/* This cannot fail, so a page that a queue still uses is freed when its context closes. */
exported void mlx5dv_devx_free_uar(struct mlx5dv_devx_uar *uar)
{
	struct object *object = handle_find(uar);

	if (object)
		destroy(object);
	else
		SYSTEM(mlx5dv_devx_free_uar)(uar);
}

exported struct mlx5dv_devx_umem *mlx5dv_devx_umem_reg_ex(struct ibv_context *context,
							  struct mlx5dv_devx_umem_in *attr)
{
	struct mlx5dv_devx_umem *umem;

	FORWARD(context, mlx5dv_devx_umem_reg_ex, context, attr);
	return as_pointer(ON(context, devx_umem_create(to_context(context), attr, &umem)), umem);
}

exported struct mlx5dv_devx_umem *mlx5dv_devx_umem_reg(struct ibv_context *context, void *memory,
						       size_t size, uint32_t access)
{
	struct mlx5dv_devx_umem_in attr = {
		.addr = memory, .size = size, .access = access, .pgsz_bitmap = UINT64_MAX
	};

	FORWARD(context, mlx5dv_devx_umem_reg, context, memory, size, access);
	return mlx5dv_devx_umem_reg_ex(context, &attr);
}

exported struct mlx5dv_devx_msi_vector *mlx5dv_devx_alloc_msi_vector(struct ibv_context *context)
{
	struct mlx5dv_devx_msi_vector *vector;

	FORWARD(context, mlx5dv_devx_alloc_msi_vector, context);
	return as_pointer(ON(context, devx_vector_create(to_context(context), &vector)), vector);
}

exported struct mlx5dv_devx_eq *mlx5dv_devx_create_eq(struct ibv_context *context, const void *in,
						      size_t inlen, void *out, size_t outlen)
{
	struct mlx5dv_devx_eq *eq;

	FORWARD(context, mlx5dv_devx_create_eq, context, in, inlen, out, outlen);
	return as_pointer(ON(context, devx_eq_create(to_context(context), COMMAND, &eq)), eq);
}

DESTROY_HANDLE(mlx5dv_devx_obj_destroy, mlx5dv_devx_obj)
DESTROY_HANDLE(mlx5dv_devx_umem_dereg, mlx5dv_devx_umem)
DESTROY_HANDLE(mlx5dv_devx_free_msi_vector, mlx5dv_devx_msi_vector)
DESTROY_HANDLE(mlx5dv_devx_destroy_eq, mlx5dv_devx_eq)
