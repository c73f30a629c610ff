/* SPDX-License-Identifier: MIT */
/* What the files of the UDP wire share. */
#ifndef MODEL_WIRE_UDP_STATE_H
#define MODEL_WIRE_UDP_STATE_H

#include <sys/socket.h>

#include "model/wire/frame.h"
#include "model/wire/netdev.h"
#include "model/wire/udp.h"

#define SEND_BATCH 64
#define RECEIVE_BATCH 16
#define DATAGRAM_MAX (MODEL_PACKET_MAX + FRAME_ICRC_SIZE)

/* Segment size, traffic class and hop limit. */
struct ancillary {
	_Alignas(struct cmsghdr) char bytes[3 * CMSG_SPACE(sizeof(int))];
};

/* What a struct mmsghdr points to. */
struct envelope {
	union netdev_address address;
	struct iovec data;
	struct ancillary ancillary;
};

struct outgoing {
	struct model_route route;
	const struct netdev_socket *socket; /* NULL if the route is not one that we can take */
	uint8_t *data;
	size_t size; /* with the ICRC */
	unsigned int place; /* of the QP that it is for */
};

struct udp {
	struct wire wire;
	struct netdev netdev;
	uint8_t mac[6];
	int bell;
	bool listening, complained;
	int groups_awaited; /* netdev.group_poll, for the thread that sleeps */

	/* Those from @sent to @queued wait. Their bytes follow each other in @send_buffer. */
	struct outgoing queue[SEND_BATCH];
	unsigned int sent, queued;
	bool unbatched; /* they go as single packets, since a message of several was refused */

	struct envelope envelopes[SEND_BATCH]; /* these two are too large for a small stack */
	struct mmsghdr messages[SEND_BATCH];

	struct mmsghdr arrivals[RECEIVE_BATCH];
	struct envelope arrival_envelopes[RECEIVE_BATCH];

	uint8_t send_buffer[SEND_BATCH * DATAGRAM_MAX];
	uint8_t receive_buffers[RECEIVE_BATCH][64 * KIB];
};

static inline struct udp *udp_of(struct wire *wire)
{
	return container_of(wire, struct udp, wire);
}

/* That of the place in a base transport header. */
static inline unsigned int udp_place_of(const uint8_t *packet)
{
	return model_place_of(load_be32(packet + FRAME_QPN_OFFSET) & FRAME_QPN_MASK);
}

/* As in struct wire_ops. */
void *udp_reserve(struct wire *wire, const struct model_route *route, size_t length);
void udp_transmit(struct wire *wire, size_t length);
bool udp_flush(struct wire *wire, uint64_t now);
unsigned int udp_receive(struct wire *wire, wire_sink *sink, void *opaque);

/* Comes before the first udp_receive(). */
void udp_expect_arrivals(struct udp *udp);

/* The socket of the RoCE port from which @route starts; NULL if the card cannot take that route. */
const struct netdev_socket *udp_socket_for(const struct udp *udp, const struct model_route *route);

#endif
