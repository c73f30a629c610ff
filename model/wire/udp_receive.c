/* SPDX-License-Identifier: MIT */
/* Receiving RoCE v2 from UDP sockets, where one message may hold many packets of one flow. */
#include <netinet/udp.h>
#include <string.h>
#include <sys/epoll.h>

#include "model/wire/sys.h"
#include "model/wire/udp_state.h"
#include "util/inet.h"

#define GROUP_BATCH 8 /* the multicast groups that one call receives from */

/* A multicast packet's datagram header ends in the number of the QP that sent it. */
#define SOURCE_QPN_OFFSET (FRAME_BTH_SIZE + 4)

/* No transport has this opcode. */
#define RELAY_OPCODE 0xff

/*
 * On a shared address, the kernel chooses a card by a message's first packet. A sender that puts
 * several cards' packets into one flow thus has some reach the wrong card. That card sends each on
 * to its own address, behind this header, which keeps what the original headers said.
 */
struct relay {
	uint8_t opcode, traffic_class, hop_limit, unused;
	uint8_t qpn[4]; /* where a base transport header has it */
	uint8_t sgid[16];
	uint32_t udp_sport;
};

_Static_assert(offsetof(struct relay, qpn) == FRAME_QPN_OFFSET, "the kernel steers by it");

/* Fills in the rest of @route. Gives the size of the datagrams that the kernel joined, or 0. */
static size_t read_ancillary(struct msghdr *message, struct model_route *route)
{
	size_t segment = 0;

	for (struct cmsghdr *it = CMSG_FIRSTHDR(message); it; it = CMSG_NXTHDR(message, it)) {
		const int level = it->cmsg_level, type = it->cmsg_type;
		int value = *CMSG_DATA(it);

		if (it->cmsg_len == CMSG_LEN(sizeof(value)))
			memcpy(&value, CMSG_DATA(it), sizeof(value));
		if (level == IPPROTO_UDP && type == UDP_GRO)
			segment = (size_t)value;
		else if (type == (level == IPPROTO_IP ? IP_TOS : IPV6_TCLASS))
			route->traffic_class = value;
		else if (type == (level == IPPROTO_IP ? IP_TTL : IPV6_HOPLIMIT))
			route->hop_limit = value;
	}
	return segment;
}

static void take_datagram(struct udp *udp, const struct model_route *route, const uint8_t *data,
			  size_t size, wire_sink *sink, void *opaque)
{
	if (size < FRAME_BTH_SIZE + FRAME_ICRC_SIZE || size > DATAGRAM_MAX || size % 4 ||
	    !route->udp_sport)
		udp->wire.counters.wire_malformed++;
	else if (!frame_sealed(route, data, size - FRAME_ICRC_SIZE))
		udp->wire.counters.wire_bad_icrc++;
	else
		sink(opaque, route, data, size - FRAME_ICRC_SIZE);
}

static cold_path void pass_on(struct udp *udp, const struct model_route *route, const uint8_t *data,
			      size_t size, const struct netdev_socket *socket)
{
	struct relay relay = { .opcode = RELAY_OPCODE,
			       .traffic_class = route->traffic_class,
			       .hop_limit = route->hop_limit,
			       .udp_sport = route->udp_sport };
	struct iovec parts[] = { { &relay, sizeof(relay) }, { (void *)data, size } };
	union netdev_address address;
	const struct msghdr message = {
		.msg_name = &address,
		.msg_namelen = netdev_address(&udp->netdev, socket->gid, &address),
		.msg_iov = parts,
		.msg_iovlen = ARRAY_SIZE(parts),
	};

	memcpy(relay.qpn, data + FRAME_QPN_OFFSET, sizeof(relay.qpn));
	memcpy(relay.sgid, route->sgid, sizeof(relay.sgid));
	if (syscall(SYS_sendmsg, socket->fd, &message, 0) < 0)
		udp->wire.counters.wire_dropped++;
}

/* The ICRC is still the first sender's, and is checked against the route that is put back here. */
static cold_path void take_relayed(struct udp *udp, struct model_route route, const uint8_t *data,
				   size_t size, wire_sink *sink, void *opaque)
{
	struct relay relay;

	memcpy(&relay, data, sizeof(relay));
	memcpy(route.sgid, relay.sgid, sizeof(route.sgid));
	route.udp_sport = relay.udp_sport;
	route.traffic_class = relay.traffic_class;
	route.hop_limit = relay.hop_limit;
	take_datagram(udp, &route, data + sizeof(relay), size - sizeof(relay), sink, opaque);
}

/* For a datagram to a shared address. */
static void sort_datagram(struct udp *udp, const struct model_route *route, const uint8_t *data,
			  size_t size, const struct netdev_socket *socket, wire_sink *sink,
			  void *opaque)
{
	const unsigned int place = size < FRAME_BTH_SIZE ? MODEL_PLACES : udp_place_of(data);

	if (unlikely(size > sizeof(struct relay) && data[0] == RELAY_OPCODE &&
		     udp_socket_for(udp, route)))
		take_relayed(udp, *route, data, size, sink, opaque);
	else if (unlikely(place != udp->netdev.place && place < MODEL_PLACES))
		pass_on(udp, route, data, size, socket);
	else
		take_datagram(udp, route, data, size, sink, opaque);
}

/* The kernel loops our own multicast packets back, which the card has already done. */
static bool is_echo(const struct udp *udp, const struct model_route *route, const uint8_t *data,
		    size_t size)
{
	if (!udp_socket_for(udp, route))
		return false;
	return !udp->netdev.owner[0] || size < SOURCE_QPN_OFFSET + sizeof(uint32_t) ||
	       model_place_of(load_be32(data + SOURCE_QPN_OFFSET) & FRAME_QPN_MASK) ==
		       udp->netdev.place;
}

static unsigned int take_message(struct udp *udp, const struct netdev_socket *socket,
				 struct mmsghdr *arrival, wire_sink *sink, void *opaque)
{
	const union netdev_address *from = arrival->msg_hdr.msg_name;
	const uint8_t *data = arrival->msg_hdr.msg_iov->iov_base;
	struct model_route route = {
		.global = true,
		.udp_sport = ntohs(socket->ipv4 ? from->v4.sin_port : from->v6.sin6_port),
	};
	const size_t segment = read_ancillary(&arrival->msg_hdr, &route) ?: arrival->msg_len;
	size_t left = arrival->msg_len;
	bool shared = udp->netdev.owner[0];
	unsigned int count = 0;

	netdev_gid(&from->any, route.sgid);
	memcpy(route.dgid, socket->gid, sizeof(route.dgid));
	memcpy(route.dmac, udp->mac, sizeof(route.dmac));
	if (unlikely(inet_is_multicast(route.dgid))) {
		if (is_echo(udp, &route, data, left))
			return 1;
		shared = false;
		inet_multicast_mac(route.dgid, route.dmac);
	}
	do {
		const size_t size = min_u64(left, segment);

		if (shared)
			sort_datagram(udp, &route, data, size, socket, sink, opaque);
		else
			take_datagram(udp, &route, data, size, sink, opaque);
		data += size;
		left -= size;
		count++;
	} while (left);
	return count;
}

static void expect_arrival(struct udp *udp, unsigned int index)
{
	struct envelope *envelope = &udp->arrival_envelopes[index];

	envelope->data =
		(struct iovec){ udp->receive_buffers[index], sizeof(udp->receive_buffers[index]) };
	udp->arrivals[index].msg_hdr = (struct msghdr){
		.msg_name = &envelope->address,
		.msg_namelen = sizeof(envelope->address),
		.msg_iov = &envelope->data,
		.msg_iovlen = 1,
		.msg_control = &envelope->ancillary,
		.msg_controllen = sizeof(envelope->ancillary),
	};
}

void udp_expect_arrivals(struct udp *udp)
{
	for (unsigned int i = 0; i < RECEIVE_BATCH; i++)
		expect_arrival(udp, i);
}

static unsigned int take_batch(struct udp *udp, const struct netdev_socket *socket, wire_sink *sink,
			       void *opaque)
{
	const long arrived =
		syscall(SYS_recvmmsg, socket->fd, udp->arrivals, RECEIVE_BATCH, 0, NULL);
	unsigned int count = 0;

	for (long i = 0; i < arrived; i++) {
		count += take_message(udp, socket, &udp->arrivals[i], sink, opaque);
		expect_arrival(udp, i);
	}
	return count;
}

unsigned int udp_receive(struct wire *wire, wire_sink *sink, void *opaque)
{
	struct udp *udp = udp_of(wire);
	struct epoll_event ready[GROUP_BATCH] = { 0 };
	unsigned int count = 0;
	long groups = 0;

	for (unsigned int i = 0; i < udp->netdev.socket_count; i++)
		count += take_batch(udp, &udp->netdev.sockets[i], sink, opaque);
	if (!list_empty(&udp->netdev.groups))
		groups = syscall(SYS_epoll_pwait, udp->netdev.group_poll, ready, GROUP_BATCH, 0,
				 NULL, 0);
	for (long i = 0; i < groups; i++)
		count += take_batch(udp, ready[i].data.ptr, sink, opaque);
	return count;
}
