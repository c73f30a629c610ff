/* SPDX-License-Identifier: MIT */
/*
 * Dynamically connected transport. An initiator (DCI) is RC's requester, aimed at one target (DCT)
 * at a time. A target keeps one of RC's responders, a connection, for each initiator that it has
 * heard from.
 *
 * NVIDIA's wire format is not public. This one is the model's own, and no real card speaks it. Its
 * packets are RC's, with opcodes from 0xc0 and one more header: see packet.c. There is no
 * handshake. Each time an initiator turns to another target it starts a session, whose number only
 * ever rises, and every request gives the oldest PSN that is unacknowledged. So whichever packet
 * arrives first tells the target where to begin, and a late packet of an earlier session is known
 * for what it is.
 */
#ifndef MODEL_TRANSPORT_DC_H
#define MODEL_TRANSPORT_DC_H

#include "model/transport/qp.h"

/* dci.c */

/* Turns to the target of @wqe. False if @flight must wait for those before it, or has failed. */
bool dci_aim(struct model_qp *qp, struct flight *flight, const struct model_wqe *wqe);
void dci_add_headers(const struct model_qp *qp, const struct model_wqe *wqe, struct packet *packet);

/* The initiator that is waiting for @response, or NULL. */
struct model_qp *dci_addressee(struct engine *engine, const struct packet *response);

/* dct.c */
int handle_create_dct(struct model *model, struct command *command);
int handle_drain_dct(struct model *model, struct command *command);
int handle_destroy_dct(struct model *model, struct command *command);
int handle_query_dct(struct model *model, struct command *command);
int handle_arm_dct(struct model *model, struct command *command);

/* The connection that is to take @request, opened if need be; NULL if it is to be dropped. */
struct model_qp *dct_addressee(struct engine *engine, const struct model_route *route,
			       const struct packet *request);

/* The connection that serves an initiator of this same card, or NULL. */
struct model_qp *dct_connection_of(const struct model_qp *initiator);

void dct_receive(struct model_qp *qp, const struct model_route *route,
		 const struct packet *request);

#endif
