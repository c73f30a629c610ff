/* SPDX-License-Identifier: MIT */
/*
 * The ibv_wr_*() interface, whose calls return nothing. A builder opens a request and leaves it
 * valid, though without data; a setter adds to it. The first error is kept for ibv_wr_complete(),
 * which drops the batch.
 */
#ifndef VERBS_BATCH_H
#define VERBS_BATCH_H

#include "verbs/wqe.h"

static always_inline struct qp *batch_qp(struct ibv_qp_ex *ex)
{
	return container_of(ex, struct qp, ex);
}

/* Tells the calling thread from the others in one instruction. */
static always_inline uint32_t batch_thread(void)
{
	return (uint32_t)(uintptr_t)__builtin_thread_pointer();
}

/* A batch may be built in any state. This makes ibv_wr_complete() refuse while the QP cannot send.
 */
void batch_follow_state(struct qp *qp);

/* Fails the batch, since the queue has no room or its transport lacks @opcode. */
void batch_refuse(struct qp *qp, unsigned int opcode) __attribute__((cold));

/* Opens a request of @operation, on a QP whose transport must have @needed. NULL if it cannot. */
static always_inline struct prm_wqe_ctrl *batch_open(struct qp *qp, enum ibv_wr_opcode operation,
						     enum ibv_wr_opcode needed, uint32_t immediate)
{
	struct prm_wqe_ctrl *wqe = sq_entry(&qp->sq, qp->sq.block);

	if (unlikely(sq_outstanding(&qp->sq) >= qp->sq.max_wr || !sq_has_opcode(&qp->sq, needed))) {
		batch_refuse(qp, needed);
		return NULL;
	}
	qp->batch.wqe = wqe;
	wqe_open(&qp->sq, wqe, operations[operation], qp->ex.wr_id, qp->ex.wr_flags, immediate);
	return not_null(wqe);
}

/* Where the latest request's address goes; NULL, and the batch fails, unless it lacks one. */
void *batch_take_address(struct qp *qp, enum addressing addressing);

/* Fails the batch with this message, unless it has failed already. */
#define batch_reject(qp, error, ...)                                      \
	do {                                                              \
		if (!(qp)->batch.failure)                                 \
			(qp)->batch.failure = refuse(error, __VA_ARGS__); \
	} while (0)

#endif
