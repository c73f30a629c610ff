/* SPDX-License-Identifier: MIT */
/* The multicast groups whose packets a datagram QP takes. */
#ifndef VERBS_MULTICAST_H
#define VERBS_MULTICAST_H

#include "verbs/qp.h"

/* Attaching twice changes nothing. While a QP is attached, it cannot be destroyed. */
int qp_attach(struct qp *qp, const union ibv_gid *gid, uint16_t lid);
int qp_detach(struct qp *qp, const union ibv_gid *gid, uint16_t lid);

#endif
