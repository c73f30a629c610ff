/* SPDX-License-Identifier: MIT */
/* Domains, regions, windows and indirect keys. */
#include <bareverbs.h>

#include "abi/abi.h"
#include "verbs/mr.h"
#include "verbs/qp.h"
#include "verbs/tolerate.h"
#include "verbs/window.h"

/* The functions behind the macros of the same names. */
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

exported struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct pd *pd;

	FORWARD(context, ibv_alloc_pd, context);
	return as_pointer(ON(context, pd_create(to_context(context), &pd)), &pd->ibv);
}

exported int ibv_dealloc_pd(struct ibv_pd *pd)
{
	FORWARD(pd->context, ibv_dealloc_pd, pd);
	return destroy(&to_pd(pd)->object);
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
					  struct ibv_parent_domain_init_attr *attr)
{
	struct pd *pd;

	return as_pointer(ON(context, pd_create_parent(to_context(context), attr, &pd)), &pd->ibv);
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	struct td *td;

	return as_pointer(ON(context, td_create(to_context(context), attr, &td)), &td->ibv);
}

static int dealloc_td(struct ibv_td *td)
{
	return destroy(&container_of(td, struct td, ibv)->object);
}

static struct ibv_mr *reg_mr(struct ibv_pd *pd, void *memory, size_t length, uint64_t iova,
			     unsigned int access)
{
	struct mr *mr;

	return as_pointer(ON(pd->context, mr_create(to_pd(pd), memory, length, iova, access, &mr)),
			  &mr->ibv);
}

exported struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *memory, size_t length, int access)
{
	FORWARD(pd->context, ibv_reg_mr, pd, memory, length, access);
	return reg_mr(pd, memory, length, (uintptr_t)memory, access);
}

exported struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *memory, size_t length,
					uint64_t iova, int access)
{
	FORWARD(pd->context, ibv_reg_mr_iova, pd, memory, length, iova, access);
	return reg_mr(pd, memory, length, iova, access);
}

exported struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *memory, size_t length,
					 uint64_t iova, unsigned int access)
{
	FORWARD(pd->context, ibv_reg_mr_iova2, pd, memory, length, iova, access);
	return reg_mr(pd, memory, length, iova, access);
}

static struct ibv_mr *alloc_null_mr(struct ibv_pd *pd)
{
	struct mr *mr;

	return as_pointer(ON(pd->context, mr_create_null(to_pd(pd), &mr)), &mr->ibv);
}

static int check_rereg(int flags, const void *memory, size_t length, int access)
{
	if (!flags || flags & ~IBV_REREG_MR_FLAGS_SUPPORTED)
		return refuse(EINVAL, "ibv_rereg_mr cannot make the changes %#x", flags);
	if (flags & IBV_REREG_MR_CHANGE_TRANSLATION && (!memory || !length))
		return refuse(EINVAL, "a new translation needs an address and a length");
	if (access && !(flags & IBV_REREG_MR_CHANGE_ACCESS))
		return refuse(EINVAL, "new access flags need IBV_REREG_MR_CHANGE_ACCESS");
	return 0;
}

/* After any failure the old region is still valid, which is what this code tells the caller. */
exported int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *memory,
			  size_t length, int access)
{
	int error;

	FORWARD(mr->context, ibv_rereg_mr, mr, flags, pd, memory, length, access);
	error = check_rereg(flags, memory, length, access);
	if (!error)
		error = ON(mr->context, mr_change(to_mr(mr), flags, pd, memory, length, access));
	return as_errno(error) ? IBV_REREG_MR_ERR_INPUT : 0;
}

exported int ibv_dereg_mr(struct ibv_mr *mr)
{
	FORWARD(mr->context, ibv_dereg_mr, mr);
	return destroy(&to_mr(mr)->object);
}

static int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		     struct ibv_sge *ranges, uint32_t count)
{
	struct odp *odp = to_context(pd->context)->adapter->odp;

	for (uint32_t i = 0; ranges && i < count && flags & IBV_ADVISE_MR_FLAG_FLUSH; i++)
		if (!ranges[i].length)
			tolerate("a range of advice has no bytes");
	return as_errno(
		ON(pd->context, odp_advise(odp, to_pd(pd)->number, advice, flags, ranges, count)));
}

exported int bareverbs_odp_query(struct ibv_context *context, struct bareverbs_odp_counters *result,
				 size_t size)
{
	struct bareverbs_odp_counters counters;
	int error = check_ours(context);

	if (!error)
		error = ON(context,
			   (odp_read_counters(to_context(context)->adapter->odp, &counters), 0));
	if (!error)
		copy_sized(result, size, &counters, sizeof(counters));
	return as_errno(error);
}

exported int bareverbs_odp_invalidate(struct ibv_context *context, void *memory, size_t length)
{
	int error = check_ours(context);

	return as_errno(error ? error
			      : ON(context, odp_invalidate(to_context(context)->adapter->odp,
							   memory, length)));
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct window *window;

	return as_pointer(ON(pd->context, window_create(to_pd(pd), type, &window)), &window->mw);
}

static int dealloc_mw(struct ibv_mw *mw)
{
	return destroy(&container_of(mw, struct window, mw)->handle.object);
}

exported struct mlx5dv_mkey *mlx5dv_create_mkey(struct mlx5dv_mkey_init_attr *attr)
{
	struct window *window;

	FORWARD(attr->pd->context, mlx5dv_create_mkey, attr);
	return as_pointer(ON(attr->pd->context, window_create_indirect(attr, &window)),
			  &window->mkey);
}

DESTROY_HANDLE(mlx5dv_destroy_mkey, mlx5dv_mkey)

/* Only a key with a signature can have an error to report. */
exported int _mlx5dv_mkey_check(struct mlx5dv_mkey *mkey, struct mlx5dv_mkey_err *error,
				size_t size)
{
	if (!handle_find(mkey))
		return SYSTEM(_mlx5dv_mkey_check)(mkey, error, size);
	return as_errno(refuse(EINVAL, "key %#x has no signature", mkey->lkey));
}

void set_memory_ops(struct verbs_context *verbs)
{
	verbs->alloc_parent_domain = alloc_parent_domain;
	verbs->alloc_td = alloc_td;
	verbs->dealloc_td = dealloc_td;
	verbs->alloc_null_mr = alloc_null_mr;
	verbs->advise_mr = advise_mr;
	verbs->context.ops.alloc_mw = alloc_mw;
	verbs->context.ops.bind_mw = post_bind;
	verbs->context.ops.dealloc_mw = dealloc_mw;
}
