/* SPDX-License-Identifier: MIT */
/*
 * Extended reliable connections, as in annex A14 of the InfiniBand specification. The connection is
 * RC's, but each request names an SRQ of the responder's XRC domain. That SRQ gives the request its
 * protection domain, its receive buffer and its CQ.
 */
#ifndef MODEL_TRANSPORT_XRC_H
#define MODEL_TRANSPORT_XRC_H

#include "model/transport/qp.h"

int handle_create_xrc_srq(struct model *model, struct command *command);
int handle_destroy_xrc_srq(struct model *model, struct command *command);
int handle_query_xrc_srq(struct model *model, struct command *command);
int handle_arm_xrc_srq(struct model *model, struct command *command);

/* Checks what a new QP's context names, and holds its domain. Gives an enum prm_cmd_stat. */
int xrc_open(struct model_qp *qp);
void xrc_close(struct model_qp *qp);

void xrc_add_headers(const struct model_qp *qp, const struct model_wqe *wqe, struct packet *packet);

/* The SRQ that @request names. NULL, with a reason, if @qp may not use it. */
struct model_srq *xrc_find_srq(struct model_qp *qp, const struct packet *request);

/* Makes that SRQ the QP's own, until the next message names another. False with a reason. */
bool xrc_select(struct model_qp *qp, const struct packet *request);
void xrc_deselect(struct model_qp *qp);

#endif
