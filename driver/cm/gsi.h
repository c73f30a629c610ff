/* SPDX-License-Identifier: MIT */
/* QP1, the general services interface: the datagram QP through which ports trade MADs. */
#ifndef CM_GSI_H
#define CM_GSI_H

#include "cm/mad.h"
#include "verbs/context.h"

/* Bursts that are longer than this lose messages, which their senders then repeat. */
#define GSI_RECEIVES 1024

struct gsi {
	struct context *context;
	struct pd *pd;
	struct channel *channel;
	struct cq *send_cq, *receive_cq;
	struct qp *qp;
	struct mr *mr;
	struct gsi_buffer *buffers;
	unsigned int sending; /* posted, and not yet seen to complete */
	atomic_bool failed; /* the QP has stopped, and needs gsi_restart() */
};

/* The way to a port: as verbs give it, and as the card takes it. */
struct gsi_route {
	struct ibv_ah_attr address;
	struct prm_av vector;
};

/* After a failure too, closing the context destroys what was made. */
int gsi_open(struct gsi *gsi, struct context *context);

/*
 * Fills in the vector from the address. On Ethernet this is where an address becomes a MAC, which
 * may take a round trip. So unless the port is on the fabric, the caller must hold no lock.
 */
int gsi_resolve(struct gsi *gsi, struct gsi_route *route);

/* These three exclude each other. A message that finds no room is lost, as it may be on a wire. */
void gsi_send(struct gsi *gsi, const struct gsi_route *route, const struct mad *mad);
void gsi_flush(struct gsi *gsi);
int gsi_restart(struct gsi *gsi);

/* For one thread. After gsi_arm() it is readable once a message waits, even one that came before.
 */
int gsi_descriptor(const struct gsi *gsi);
void gsi_arm(struct gsi *gsi);

/* Returns 1 with a message and the address of its sender, 0 with none, and -EBADMSG for rubbish. */
int gsi_receive(struct gsi *gsi, struct mad *mad, struct ibv_ah_attr *sender);

#endif
