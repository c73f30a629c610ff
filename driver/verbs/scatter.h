/* SPDX-License-Identifier: MIT */
/* Scatter to CQE: a small payload comes inside its completion, and the driver copies it out. */
#ifndef VERBS_SCATTER_H
#define VERBS_SCATTER_H

#include "verbs/qp.h"

/* Whether a QP that is made with @dv, whose unused fields are 0, is to use it, each way. */
void scatter_choose(struct qp *qp, const struct hca *hca, const struct mlx5dv_qp_init_attr *dv);

/* The values of qpc.cs_req, and of qpc.cs_res or dctc.cs_res. */
unsigned int scatter_send_mode(const struct qp *qp, const struct hca *hca);
unsigned int scatter_receive_mode(const struct qp *qp);

/*
 * Each copies the payload of @cqe to the request that it completes, before that is retired, and
 * gives the completion's status. The second then makes @cqe like one that had no payload.
 */
enum ibv_wc_status scatter_result(const struct qp *qp, const struct prm_cqe *cqe);
enum ibv_wc_status scatter_receive(const struct qp *qp, const struct prm_cqe *cqe);

#endif
