/* SPDX-License-Identifier: MIT */
/* Functions that could be given our objects, for features that we lack. Each says EOPNOTSUPP. */
#include "abi/abi.h"
#include "verbs/handle.h"
#include "verbs/qp.h"

#define LACKING(type, failure, name, ours, arguments, ...) \
	exported type name(__VA_ARGS__)                    \
	{                                                  \
		if (!(ours))                               \
			return SYSTEM(name) arguments;     \
		as_errno(unsupported(#name));              \
		return failure;                            \
	}

#define NO_ACTION(...) LACKING(int, EOPNOTSUPP, __VA_ARGS__)
#define NO_OBJECT(type, ...) LACKING(struct type *, NULL, __VA_ARGS__)
#define NO_EFFECT(...) LACKING(void, , __VA_ARGS__)

/* clang-format off */

/* Sharing objects between processes, atomics on device memory, dma-buf and ECE. */
NO_OBJECT(ibv_pd, ibv_import_pd, is_ours(context), (context, pd_handle),
	  struct ibv_context *context, uint32_t pd_handle)
NO_OBJECT(ibv_mr, ibv_import_mr, is_ours(pd->context), (pd, mr_handle), struct ibv_pd *pd,
	  uint32_t mr_handle)
NO_OBJECT(ibv_dm, ibv_import_dm, is_ours(context), (context, dm_handle),
	  struct ibv_context *context, uint32_t dm_handle)
NO_EFFECT(ibv_unimport_pd, is_ours(pd->context), (pd), struct ibv_pd *pd)
NO_EFFECT(ibv_unimport_mr, is_ours(mr->context), (mr), struct ibv_mr *mr)
NO_EFFECT(ibv_unimport_dm, is_ours(dm->context), (dm), struct ibv_dm *dm)
LACKING(void *, NULL, mlx5dv_dm_map_op_addr, is_ours(dm->context), (dm, op), struct ibv_dm *dm,
	uint8_t op)
NO_OBJECT(ibv_mr, ibv_reg_dmabuf_mr, is_ours(pd->context),
	  (pd, offset, length, iova, fd, access), struct ibv_pd *pd, uint64_t offset, size_t length,
	  uint64_t iova, int fd, int access)
NO_ACTION(ibv_query_ece, is_ours(qp->context), (qp, ece), struct ibv_qp *qp,
	  struct ibv_ece *ece)
NO_ACTION(ibv_set_ece, is_ours(qp->context), (qp, ece), struct ibv_qp *qp,
	  struct ibv_ece *ece)

/* Software steering, and the flow actions of IPsec and header rewriting. */
NO_OBJECT(mlx5dv_steering_anchor, mlx5dv_create_steering_anchor, is_ours(context),
	  (context, attr), struct ibv_context *context, struct mlx5dv_steering_anchor_attr *attr)
NO_OBJECT(ibv_flow_action, mlx5dv_create_flow_action_esp, is_ours(ctx),
	  (ctx, esp, mlx5_attr), struct ibv_context *ctx, struct ibv_flow_action_esp_attr *esp,
	  struct mlx5dv_flow_action_esp *mlx5_attr)
NO_OBJECT(ibv_flow_action, mlx5dv_create_flow_action_modify_header, is_ours(ctx),
	  (ctx, actions_sz, actions, ft_type), struct ibv_context *ctx, size_t actions_sz,
	  uint64_t actions[], enum mlx5_ib_uapi_flow_table_type ft_type)
NO_OBJECT(mlx5dv_dr_domain, mlx5dv_dr_domain_create, is_ours(ctx), (ctx, type),
	  struct ibv_context *ctx, enum mlx5dv_dr_domain_type type)
NO_OBJECT(mlx5dv_dr_action, mlx5dv_dr_action_create_dest_ibv_qp, is_ours(ibqp->context),
	  (ibqp), struct ibv_qp *ibqp)
NO_OBJECT(mlx5dv_dr_action, mlx5dv_dr_action_create_dest_devx_tir, handle_find(devx_obj),
	  (devx_obj), struct mlx5dv_devx_obj *devx_obj)
NO_OBJECT(mlx5dv_dr_action, mlx5dv_dr_action_create_flow_counter, handle_find(devx_obj),
	  (devx_obj, offset), struct mlx5dv_devx_obj *devx_obj, uint32_t offset)

/* Crypto. */
NO_ACTION(mlx5dv_crypto_login, is_ours(context), (context, login_attr),
	  struct ibv_context *context, struct mlx5dv_crypto_login_attr *login_attr)
NO_ACTION(mlx5dv_crypto_login_query_state, is_ours(context), (context, state),
	  struct ibv_context *context, enum mlx5dv_crypto_login_state *state)
NO_ACTION(mlx5dv_crypto_logout, is_ours(context), (context), struct ibv_context *context)
NO_OBJECT(mlx5dv_crypto_login_obj, mlx5dv_crypto_login_create, is_ours(context),
	  (context, login_attr), struct ibv_context *context,
	  struct mlx5dv_crypto_login_attr_ex *login_attr)
NO_OBJECT(mlx5dv_dek, mlx5dv_dek_create, is_ours(context), (context, init_attr),
	  struct ibv_context *context, struct mlx5dv_dek_init_attr *init_attr)

/* Scheduling, bonding and DC's streams. */
NO_OBJECT(mlx5dv_pp, mlx5dv_pp_alloc, is_ours(context),
	  (context, pp_context_sz, pp_context, flags), struct ibv_context *context,
	  size_t pp_context_sz, const void *pp_context, uint32_t flags)
NO_OBJECT(mlx5dv_sched_node, mlx5dv_sched_node_create, is_ours(context),
	  (context, sched_attr), struct ibv_context *context,
	  const struct mlx5dv_sched_attr *sched_attr)
NO_OBJECT(mlx5dv_sched_leaf, mlx5dv_sched_leaf_create, is_ours(context),
	  (context, sched_attr), struct ibv_context *context,
	  const struct mlx5dv_sched_attr *sched_attr)
NO_ACTION(mlx5dv_modify_qp_sched_elem, is_ours(qp->context), (qp, requestor, responder),
	  struct ibv_qp *qp, const struct mlx5dv_sched_leaf *requestor,
	  const struct mlx5dv_sched_leaf *responder)
NO_ACTION(mlx5dv_query_qp_lag_port, is_ours(qp->context), (qp, port_num, active_port_num),
	  struct ibv_qp *qp, uint8_t *port_num, uint8_t *active_port_num)
NO_ACTION(mlx5dv_modify_qp_lag_port, is_ours(qp->context), (qp, port_num),
	  struct ibv_qp *qp, uint8_t port_num)
NO_ACTION(mlx5dv_dci_stream_id_reset, is_ours(qp->context), (qp, stream_id),
	  struct ibv_qp *qp, uint16_t stream_id)

/* Services of the kernel driver. */
NO_OBJECT(mlx5dv_var, mlx5dv_alloc_var, is_ours(context), (context, flags),
	  struct ibv_context *context, uint32_t flags)
NO_ACTION(mlx5dv_set_context_attr, is_ours(context), (context, type, attr),
	  struct ibv_context *context, enum mlx5dv_set_ctx_attr_type type, void *attr)

/* This one returns a count, or a negative errno. */
LACKING(int, -EOPNOTSUPP, mlx5dv_qp_cancel_posted_send_wrs, qp_owns_key_ops(mqp), (mqp, wr_id),
	struct mlx5dv_qp_ex *mqp, uint64_t wr_id)

/* clang-format on */
