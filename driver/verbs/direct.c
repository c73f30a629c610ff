/* SPDX-License-Identifier: MIT */
/* Direct verbs: shows a program the rings and doorbells of its objects, to drive them itself. */
#include "check/finding.h"
#include "util/env.h"
#include "verbs/ah.h"
#include "verbs/devx.h"
#include "verbs/dm.h"
#include "verbs/qp.h"
#include "verbs/srq.h"

#define KNOWN_TYPES                                                                       \
	(MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ | MLX5DV_OBJ_SRQ | MLX5DV_OBJ_AH | MLX5DV_OBJ_PD | \
	 MLX5DV_OBJ_DM)

/* The doorbell page of @td, or the adapter's if that is NULL. */
static int doorbell_page(struct adapter *adapter, struct td *td, void **page)
{
	void **exposed = td ? &td->uar_page : &adapter->uar_page;
	int error = 0;

	pthread_mutex_lock(&adapter->setup_lock);
	if (!*exposed)
		error = bus_expose(adapter->hca->bus, td ? td->uar.offset : adapter->uar.offset,
				   exposed);
	*page = *exposed;
	pthread_mutex_unlock(&adapter->setup_lock);
	return error;
}

static int describe_qp(const struct qp *qp, struct mlx5dv_qp *out)
{
	void *page;
	int error = doorbell_page(qp->object.context->adapter, qp_thread_domain(qp), &page);

	if (error)
		return error;
	out->dbrec = (__be32 *)qp->record;
	out->sq.buf = qp->sq.ring;
	out->sq.wqe_cnt = qp->sq.block_mask + 1;
	out->sq.stride = PRM_SEND_WQE_BB;
	out->rq.buf = qp->rq.ring;
	out->rq.wqe_cnt = qp->rq.entries;
	out->rq.stride = 1U << qp->rq.log_stride;
	out->bf.reg = (uint8_t *)page + prm_offset(uar, blueflame);
	out->bf.size = 0; /* the page is uncached: doorbells only */
	out->comp_mask = 0;
	return 0;
}

static int describe_cq(struct cq *cq, struct mlx5dv_cq *out)
{
	int error = doorbell_page(cq->object.context->adapter, NULL, &out->cq_uar);

	if (error)
		return error;
	cq->direct = true;
	out->buf = cq->ring_memory.dma.memory;
	out->dbrec = (__be32 *)cq->record;
	out->cqe_cnt = cq->entries;
	out->cqe_size = cq->stride;
	out->cqn = cq->number;
	out->comp_mask = 0;
	return 0;
}

static void describe_srq(const struct srq *srq, struct mlx5dv_srq *out)
{
	out->buf = srq->ring;
	out->dbrec = (__be32 *)srq->record;
	out->stride = 1U << srq->log_stride;
	out->head = srq->head;
	out->tail = srq->tail;
	out->comp_mask &= MLX5DV_SRQ_MASK_SRQN;
	if (out->comp_mask)
		out->srqn = srq->number;
}

static int describe_dm(struct dm *dm, struct mlx5dv_dm *out)
{
	out->length = dm->length;
	out->comp_mask &= MLX5DV_DM_MASK_REMOTE_VA;
	if (out->comp_mask)
		out->remote_va = 0;
	return dm_expose(dm, &out->buf);
}

int direct_describe(struct mlx5dv_obj *objects, uint64_t types)
{
	int error = 0;

	if (types & ~(uint64_t)KNOWN_TYPES)
		return refuse(EOPNOTSUPP, "only QPs, CQs, SRQs, address handles, PDs and device "
					  "memory can be driven directly");
	if (types & MLX5DV_OBJ_QP)
		error = describe_qp(to_qp(objects->qp.in), objects->qp.out);
	if (types & MLX5DV_OBJ_CQ && !error)
		error = describe_cq(to_cq(objects->cq.in), objects->cq.out);
	if (types & MLX5DV_OBJ_DM && !error)
		error = describe_dm(to_dm(objects->dm.in), objects->dm.out);
	if (types & MLX5DV_OBJ_SRQ)
		describe_srq(to_srq(objects->srq.in), objects->srq.out);
	if (types & MLX5DV_OBJ_AH)
		*objects->ah.out = (struct mlx5dv_ah){
			.av = (struct mlx5_wqe_av *)&to_ah(objects->ah.in)->av
		};
	if (types & MLX5DV_OBJ_PD)
		*objects->pd.out = (struct mlx5dv_pd){ .pdn = to_pd(objects->pd.in)->number };
	return error;
}

bool card_invites_direct(const struct bus_card *card)
{
	if (!card->ops->expose)
		return true;
	return env_text("BAREVERBS_DIRECT") ? env_flag("BAREVERBS_DIRECT") : !checking();
}
