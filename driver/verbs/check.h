/* SPDX-License-Identifier: MIT */
/*
 * The part of `bareverbs run --check` that needs no model, and so works on a real card. It follows
 * each request from its post to the poll of its completion.
 *
 * Only the assisted data path calls it. Call all but the first two only if context->checker is set.
 */
#ifndef VERBS_CHECK_H
#define VERBS_CHECK_H

#include "verbs/mr.h"
#include "verbs/qp.h"
#include "verbs/srq.h"

/* Sets context->checker, if the check is on. */
int check_open(struct context *context);
void check_close(struct context *context);

/* The second comes before the end of the key. */
void check_region_added(const struct mr *mr);
void check_region_removed(struct context *context, uint32_t key);

void check_cq_added(const struct cq *cq, bool may_overrun);
void check_cq_removed(const struct cq *cq);
void check_cq_failed(const struct cq *cq, unsigned int syndrome);

/* With the queue's lock held, before the card is told. The first takes all that is new. */
void check_sends(const struct qp *qp);
void check_receive(const struct qp *qp, uint32_t index);
void check_srq_receive(const struct srq *srq, uint32_t index);

/* Bytes that are being copied into a request of an open batch; and those of a whole list. */
void check_inline_data(const struct qp *qp, const void *bytes, size_t length);
void check_inline_requests(const struct qp *qp, const struct ibv_send_wr *wr);
int post_send_checked(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);

/* With the CQ's lock held, before the request leaves its queue. */
void check_completion(struct cq *cq, const struct prm_cqe *cqe);

/* A request has found no room. */
void check_full_send_queue(const struct qp *qp);

/* Their requests will never complete. */
void check_qp_emptied(const struct qp *qp);
void check_srq_removed(const struct srq *srq);

#endif
