/* SPDX-License-Identifier: MIT */
/* XRC domains, and the receive QPs that ibv_open_qp() gives more than one handle. */
#ifndef VERBS_XRC_H
#define VERBS_XRC_H

#include "verbs/context.h"

struct qp;

/* One opening of a domain. Those that were opened by the same file have the same number. */
struct xrcd {
	struct ibv_xrcd ibv;
	struct object object;
	uint32_t number;
	struct xrc_domain *domain;
};

static inline struct xrcd *to_xrcd(const struct ibv_xrcd *ibv)
{
	return container_of(ibv, struct xrcd, ibv);
}

int xrcd_open(struct context *context, const struct ibv_xrcd_init_attr *attr, struct xrcd **xrcd);

/* Makes the new handle @qp stand for the receive QP with @number, which must be in its domain. */
int xrc_qp_join(struct qp *qp, uint32_t number);

/* Gives a handle up. False if it is the last, and the caller must destroy the QP in the card. */
bool xrc_qp_leave(struct qp *qp);

/* Tells the other handles of a change of state. */
void xrc_qp_share_state(struct qp *qp);

#endif
