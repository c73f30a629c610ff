/* SPDX-License-Identifier: MIT */
/*
 * XRC domains, and the receive QPs that ibv_open_qp() gives more than one handle. On a shared card,
 * a domain that has a file is common to all clients, and so are its QPs.
 */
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

/* For a receive QP, this stands in the place of ibv.mutex, of which each handle has its own. */
pthread_mutex_t *xrc_qp_lock(const struct qp *qp);

/* Whether other processes may have handles on @qp, and change it. */
bool xrc_qp_is_shared(const struct qp *qp);

/*
 * These do nothing for any other QP. They come just before the card makes one, just after, and
 * after one is opened. The last two destroy it if they fail.
 */
int xrc_qp_prepare(struct qp *qp, struct prm_qpc *qpc);
int xrc_qp_publish(struct qp *qp);
int xrc_qp_catch_up(struct qp *qp);

/* For a shared QP: takes what a handle remembers from the card's context. */
void xrc_qp_learn(struct qp *qp, const struct prm_qpc *qpc);

/* Makes the new handle @qp stand for the receive QP with @number, which must be in its domain. */
int xrc_qp_join(struct qp *qp, uint32_t number);

/* Gives a handle up, and with the last the QP. Once that is done, another call does nothing. */
int xrc_qp_close(struct qp *qp);

/* With xrc_qp_lock() held: tells the other handles of a change of state. */
void xrc_qp_share_state(struct qp *qp);

#endif
