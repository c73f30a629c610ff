/* SPDX-License-Identifier: MIT */
/*
 * The connection manager with a test in the place of its peer. The test holds cm_lock throughout,
 * so the port's thread does nothing: messages arrive, and time passes, only when the test says.
 */
#ifndef TESTS_CM_WIRE_H
#define TESTS_CM_WIRE_H

#include "cm/connection.h"

#define SERVER_PORT 7471
#define PEER_LID 0x4321
#define PEER_GUID 0x1122334455667788
#define OUR_QPN 0x77

extern struct wire {
	struct cm_port *port;
	struct cm_channel *channel;
	struct gsi_route peer;
	struct mad last; /* that the port sent */
	unsigned int sent; /* since wire_open(), or since the test cleared it */
	size_t blocks; /* of the heap, that the test's thread has taken and not freed */
} wire;

void wire_open(void);

/* Destroys every id, and lets all time pass. False if anything is left. */
bool wire_close(void);

void wire_pass(uint64_t duration);

struct cm_id *wire_listen(uint16_t port_space, enum ibv_qp_type type, unsigned int backlog);

/* An id that has sent its request. */
struct cm_id *wire_connect(uint16_t port_space, enum ibv_qp_type type);

/* The peer's request for SERVER_PORT in @port_space: SIDR_REQ for UDP, and otherwise REQ for RC. */
struct mad wire_request(uint16_t port_space, uint32_t peer_id, uint32_t qpn);
struct mad wire_message(enum mad_attribute attribute, uint32_t peer_id, uint32_t our_id);
void wire_deliver(const struct mad *mad);

/* As librdmacm would, with a QP. */
int wire_accept(struct cm_id *id);

#endif
