/* SPDX-License-Identifier: MIT */
/* Dynamically connected transport: targets, and the general objects that go with it. */
#ifndef VERBS_DC_H
#define VERBS_DC_H

#include "verbs/ah.h"
#include "verbs/qp.h"

/*
 * dct.c. To the card a target is no QP: it has commands of its own, and no states to go through.
 * It is made on the way to RTR, and has no number before that.
 */
int dct_modify(struct qp *qp, enum qp_transition transition, const struct ibv_qp_attr *attr);
int dct_query(struct qp *qp, struct ibv_qp_attr *attr);

/* Drains it, and drops its completions. It can then be destroyed in the card. */
int dct_stop(struct qp *qp);

/* dc_objects.c */
int reserved_qpn_alloc(struct context *context, uint32_t *qpn);
int reserved_qpn_free(struct context *context, uint32_t qpn);

/* Tells congestion control that what is sent by @ah belongs with the QP @qpn. */
int ah_map_to_qp(struct ah *ah, uint32_t qpn);
int ah_unmap(struct ah *ah);

#endif
