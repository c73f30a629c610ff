/* SPDX-License-Identifier: MIT */
/* XRC's domains and shared QPs, DC's reserved numbers, and device memory. */
#include "abi/abi.h"
#include "verbs/dc.h"
#include "verbs/dm.h"
#include "verbs/mr.h"
#include "verbs/srq.h"
#include "verbs/xrc.h"

static struct ibv_xrcd *open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr)
{
	struct xrcd *xrcd;

	return as_pointer(ON(context, xrcd_open(to_context(context), attr, &xrcd)), &xrcd->ibv);
}

static int close_xrcd(struct ibv_xrcd *xrcd)
{
	return destroy(&to_xrcd(xrcd)->object);
}

static int get_srq_num(struct ibv_srq *srq, uint32_t *number)
{
	*number = to_srq(srq)->number;
	return 0;
}

static struct ibv_qp *open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
	struct qp *qp;

	return as_pointer(ON(context, qp_open(to_context(context), attr, &qp)), &qp->ibv);
}

exported int mlx5dv_reserved_qpn_alloc(struct ibv_context *context, uint32_t *qpn)
{
	FORWARD(context, mlx5dv_reserved_qpn_alloc, context, qpn);
	return as_errno(ON(context, reserved_qpn_alloc(to_context(context), qpn)));
}

exported int mlx5dv_reserved_qpn_dealloc(struct ibv_context *context, uint32_t qpn)
{
	FORWARD(context, mlx5dv_reserved_qpn_dealloc, context, qpn);
	if (to_context(context)->adapter->inherited)
		return 0;
	return as_errno(UNCANCELLED(reserved_qpn_free(to_context(context), qpn)));
}

exported int mlx5dv_map_ah_to_qp(struct ibv_ah *ah, uint32_t qpn)
{
	FORWARD(ah->context, mlx5dv_map_ah_to_qp, ah, qpn);
	return as_errno(ON(ah->context, ah_map_to_qp(to_ah(ah), qpn)));
}

static int memcpy_to_dm(struct ibv_dm *dm, uint64_t offset, const void *from, size_t length)
{
	return as_errno(ON(dm->context, dm_write(to_dm(dm), offset, from, length)));
}

static int memcpy_from_dm(void *to, struct ibv_dm *dm, uint64_t offset, size_t length)
{
	return as_errno(ON(dm->context, dm_read(to_dm(dm), offset, to, length)));
}

static struct ibv_dm *create_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
	struct dm *dm;

	if (as_errno(ON(context, dm_create(to_context(context), attr, &dm))))
		return NULL;
	dm->ibv.memcpy_to_dm = memcpy_to_dm;
	dm->ibv.memcpy_from_dm = memcpy_from_dm;
	return &dm->ibv;
}

/*
 * Under the kernel, a forked child may use its parent's context. Ours reaches no firmware, so the
 * child opens the device for itself. Device memory alone is of use without its context's objects.
 */
static struct ibv_dm *create_dm_in_child(struct ibv_device *device, struct ibv_alloc_dm_attr *attr)
{
	struct ibv_context *own = open_context(device);
	struct ibv_dm *dm = own ? create_dm(own, attr) : NULL;
	const int saved_errno = errno;

	if (dm)
		to_dm(dm)->owns_context = true;
	else if (own)
		ibv_close_device(own);
	errno = saved_errno;
	return dm;
}

exported struct ibv_dm *mlx5dv_alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr,
					struct mlx5dv_alloc_dm_attr *dv)
{
	int error = 0;

	FORWARD(context, mlx5dv_alloc_dm, context, attr, dv);
	if (dv && dv->comp_mask)
		error = refuse(EINVAL, "unknown mlx5dv attributes of device memory");
	else if (dv && dv->type != MLX5DV_DM_TYPE_MEMIC)
		error = unsupported("device memory for software steering");
	if (as_errno(error))
		return NULL;
	return to_context(context)->adapter->inherited ? create_dm_in_child(context->device, attr)
						       : create_dm(context, attr);
}

static struct ibv_dm *alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
	return mlx5dv_alloc_dm(context, attr, NULL);
}

static int free_dm(struct ibv_dm *dm)
{
	struct ibv_context *own =
		to_dm(dm)->owns_context && !usable(dm->context) ? dm->context : NULL;
	const int error = destroy(&to_dm(dm)->object);

	if (own && !error)
		ibv_close_device(own);
	return error;
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset,
				size_t length, unsigned int access)
{
	struct mr *mr;

	if (as_errno(context_check(to_context(pd->context), dm->context, "device memory")))
		return NULL;
	return as_pointer(ON(pd->context, mr_create_on_device(to_pd(pd), to_dm(dm), offset, length,
							      access, &mr)),
			  &mr->ibv);
}

void set_transport_ops(struct verbs_context *verbs)
{
	verbs->open_xrcd = open_xrcd;
	verbs->close_xrcd = close_xrcd;
	verbs->get_srq_num = get_srq_num;
	verbs->open_qp = open_qp;
	verbs->alloc_dm = alloc_dm;
	verbs->free_dm = free_dm;
	verbs->reg_dm_mr = reg_dm_mr;
}
