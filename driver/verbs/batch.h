/* SPDX-License-Identifier: MIT */
/*
 * The ibv_wr_*() interface, whose calls return nothing. A builder opens a request and leaves it
 * whole; a setter adds to it. The first error is kept for ibv_wr_complete(), which drops the batch.
 */
#ifndef VERBS_BATCH_H
#define VERBS_BATCH_H

#include "verbs/wqe.h"

static always_inline struct qp *batch_qp(struct ibv_qp_ex *ex)
{
	return container_of(ex, struct qp, ex);
}

/* Fails the batch, since the queue has no room or its transport lacks @opcode. */
void batch_refuse(struct qp *qp, unsigned int opcode) __attribute__((cold));

/* Opens a request of @operation, on a QP whose transport must have @needed. NULL if it cannot. */
static always_inline struct prm_wqe_ctrl *batch_open(struct qp *qp, enum ibv_wr_opcode operation,
						     enum ibv_wr_opcode needed, uint32_t immediate)
{
	struct send_queue *sq = &qp->sq;
	struct prm_wqe_ctrl *wqe;

	if (unlikely(!sq_has_room(sq) || !sq_has_opcode(sq, needed))) {
		batch_refuse(qp, needed);
		return NULL;
	}
	qp->batch.wqe = wqe = sq_entry(sq, sq->block);
	wqe_open(sq, wqe, operations[operation], qp->ex.wr_id, qp->ex.wr_flags, immediate);
	return not_null(wqe);
}

/* Fails the batch with words of its own, unless an earlier failure is the cause. */
#define batch_reject(qp, error, ...)                                      \
	do {                                                              \
		if (!(qp)->batch.failure)                                 \
			(qp)->batch.failure = refuse(error, __VA_ARGS__); \
	} while (0)

#endif
