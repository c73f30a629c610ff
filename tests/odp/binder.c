/* SPDX-License-Identifier: MIT */
/* Windows and indirect keys, each bound by a work request that is waited for. */
#include "tests/odp/binder.h"

#define BIND_ID 0xb1

int binder_setup(void **state)
{
	const struct qp_options options = {
		.inline_size = (MOST_ENTRIES + 1) * sizeof(struct ibv_sge) * 2,
		.send_ops = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ |
			    IBV_QP_EX_WITH_BIND_MW,
	};
	struct mlx5dv_qp_init_attr direct = {
		.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS,
		.send_ops_flags = MLX5DV_QP_EX_WITH_MR_LIST | MLX5DV_QP_EX_WITH_MR_INTERLEAVED,
	};
	struct ibv_qp_init_attr_ex attr;
	struct stage *stage;
	struct end *end;

	stage_setup(state);
	stage = *state;
	end = &stage->pair.a;
	end_free(end);
	*end = end_prepare(stage->rig, &options, &attr);
	end->qp = must_make(mlx5dv_create_qp(stage->rig->context, &attr, &direct));
	end->qpx = ibv_qp_to_qp_ex(end->qp);
	pair_connect(&stage->pair);
	return 0;
}

/* A window of type 2 serves only the queue pair that bound it, so the responder binds. */
void window_bind(struct stage *stage, struct ibv_mw *window, struct ibv_mr *mr, uint64_t address,
		 size_t length)
{
	const struct ibv_mw_bind_info info = { mr, address, length,
					       ACCESS_REMOTE | IBV_ACCESS_LOCAL_WRITE };
	struct ibv_mw_bind bind = { BIND_ID, IBV_SEND_SIGNALED, info };
	struct ibv_send_wr *bad, wr = { .wr_id = BIND_ID,
					.opcode = IBV_WR_BIND_MW,
					.send_flags = IBV_SEND_SIGNALED,
					.bind_mw = { window, ibv_inc_rkey(window->rkey), info } };

	if (window->type == IBV_MW_TYPE_1)
		must(ibv_bind_mw(stage->pair.b.qp, window, &bind));
	else
		must(ibv_post_send(stage->pair.b.qp, &wr, &bad));
	expect_completion(stage->pair.b.send_cq, BIND_ID, IBV_WC_SUCCESS);
	window->rkey = wr.bind_mw.rkey;
}

static struct mlx5dv_mkey *begin_key(struct stage *stage)
{
	struct mlx5dv_mkey_init_attr attr = { .pd = stage->rig->pd,
					      .create_flags = MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT,
					      .max_entries = MOST_ENTRIES + 1 };
	struct mlx5dv_mkey *key = must_make(mlx5dv_create_mkey(&attr));
	struct ibv_qp_ex *qp = stage->pair.a.qpx;

	ibv_wr_start(qp);
	qp->wr_id = BIND_ID;
	qp->wr_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE;
	return key;
}

static struct mlx5dv_mkey *finish_key(struct stage *stage, struct mlx5dv_mkey *key)
{
	must(ibv_wr_complete(stage->pair.a.qpx));
	expect_completion(stage->pair.a.send_cq, BIND_ID, IBV_WC_SUCCESS);
	return key;
}

struct mlx5dv_mkey *list_make(struct stage *stage, struct ibv_sge *entries, unsigned int count)
{
	struct mlx5dv_mkey *key = begin_key(stage);

	mlx5dv_wr_mr_list(mlx5dv_qp_ex_from_ibv_qp_ex(stage->pair.a.qpx), key,
			  IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE, count, entries);
	return finish_key(stage, key);
}

struct mlx5dv_mkey *pattern_make(struct stage *stage, struct mlx5dv_mr_interleaved *entries,
				 unsigned int count, unsigned int repeats)
{
	struct mlx5dv_mkey *key = begin_key(stage);

	mlx5dv_wr_mr_interleaved(mlx5dv_qp_ex_from_ibv_qp_ex(stage->pair.a.qpx), key,
				 IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE, repeats, count, entries);
	return finish_key(stage, key);
}
