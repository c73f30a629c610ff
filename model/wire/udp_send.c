/* SPDX-License-Identifier: MIT */
/*
 * Sending RoCE v2 through UDP sockets. Packets gather until the end of a round of work, and leave
 * in one system call, those of one size and route as a single message that the kernel cuts up.
 *
 * The ICRC covers the IPv4 identification, which a socket cannot set. But Linux gives 0 to a packet
 * that an unconnected socket forbids to fragment, and counts up from there within a message.
 */
#include <netinet/udp.h>
#include <string.h>

#include "model/wire/sys.h"
#include "model/wire/udp_state.h"
#include "util/inet.h"
#include "util/log.h"

/*
 * The kernel's UDP_MAX_SEGMENTS is 64 or more. But older ones count the UDP header against it, in
 * udp_send_skb(), and so refuse 64 full segments.
 */
#define SEGMENTS_MOST 63
#define MESSAGE_MAX 65487 /* what is left of 64 KiB beside the IPv6 and UDP headers */

static cold_path void drop(struct udp *udp, const struct outgoing *packet, unsigned int count,
			   const char *reason)
{
	char text[INET_TEXT_MAX];

	udp->wire.counters.wire_dropped += count;
	if (!udp->complained)
		log_line("model: packets to %s are being lost: %s",
			 inet_format(packet->route.dgid, text), reason);
	udp->complained = true;
}

static void add_ancillary(struct msghdr *message, int level, int type, const void *value,
			  size_t size)
{
	struct cmsghdr *item = (void *)((char *)message->msg_control + message->msg_controllen);

	*item = (struct cmsghdr){ .cmsg_len = CMSG_LEN(size),
				  .cmsg_level = level,
				  .cmsg_type = type };
	memcpy(CMSG_DATA(item), value, size);
	message->msg_controllen += CMSG_SPACE(size);
}

static bool same_way(const struct outgoing *a, const struct outgoing *b)
{
	return a->socket == b->socket && a->place == b->place &&
	       a->route.traffic_class == b->route.traffic_class &&
	       a->route.hop_limit == b->route.hop_limit &&
	       !memcmp(a->route.dgid, b->route.dgid, sizeof(a->route.dgid));
}

/* How many of @most packets make one message. All but its last must have the same size. */
static unsigned int run_length(const struct udp *udp, const struct outgoing *first,
			       unsigned int most)
{
	unsigned int count = 1;

	while (udp->netdev.segments && !udp->unbatched && count < min_u64(most, SEGMENTS_MOST) &&
	       same_way(first, &first[count]) && first[count - 1].size == first->size &&
	       first[count].size <= first->size && (count + 1) * first->size <= MESSAGE_MAX)
		count++;
	return count;
}

static struct msghdr make_message(const struct udp *udp, struct outgoing *first, unsigned int count,
				  struct envelope *envelope)
{
	const int traffic_class = first->route.traffic_class, hop_limit = first->route.hop_limit;
	const bool ipv4 = first->socket->ipv4;
	const int level = ipv4 ? IPPROTO_IP : IPPROTO_IPV6;
	const uint16_t segment = first->size;
	struct msghdr message = { .msg_name = &envelope->address,
				  .msg_iov = &envelope->data,
				  .msg_iovlen = 1,
				  .msg_control = &envelope->ancillary };

	*envelope = (struct envelope){ .data.iov_base = first->data };
	message.msg_namelen = netdev_address(&udp->netdev, first->route.dgid, &envelope->address);
	for (unsigned int i = 0; i < count; i++) {
		frame_seal(&first[i].route, i, first[i].data, first[i].size - FRAME_ICRC_SIZE);
		envelope->data.iov_len += first[i].size;
	}
	if (count > 1)
		add_ancillary(&message, IPPROTO_UDP, UDP_SEGMENT, &segment, sizeof(segment));
	if (traffic_class)
		add_ancillary(&message, level, ipv4 ? IP_TOS : IPV6_TCLASS, &traffic_class,
			      sizeof(traffic_class));
	if (hop_limit)
		add_ancillary(&message, level, ipv4 ? IP_TTL : IPV6_HOPLIMIT, &hop_limit,
			      sizeof(hop_limit));
	return message;
}

/* The first message, of @count packets, was refused. False if it is worth trying later. */
static cold_path bool send_failed(struct udp *udp, int error, unsigned int count)
{
	if (error == EAGAIN || error == EINTR)
		return false;
	if ((error == EIO || error == EINVAL) && count > 1) {
		/* The route's device cannot cut it up, or the kernel will not. */
		udp->netdev.segments = error != EIO;
		udp->unbatched = true;
		return true;
	}

	/* A firewall or a full queue is plain loss, which the transport expects. */
	if (error == EPERM || error == ENOBUFS)
		udp->wire.counters.wire_dropped += count;
	else
		drop(udp, &udp->queue[udp->sent], count, strerrordesc_np(error));
	udp->sent += count;
	return true;
}

/* Sends what is next for one socket. False if that has no room. */
static bool send_some(struct udp *udp)
{
	const struct netdev_socket *socket = udp->queue[udp->sent].socket;
	struct envelope *envelopes = udp->envelopes;
	struct mmsghdr *messages = udp->messages;
	unsigned int ends[SEND_BATCH], count = 0, next = udp->sent;
	long sent;

	do {
		const unsigned int run = run_length(udp, &udp->queue[next], udp->queued - next);

		messages[count].msg_hdr =
			make_message(udp, &udp->queue[next], run, &envelopes[count]);
		next += run;
		ends[count++] = next;
	} while (next < udp->queued && udp->queue[next].socket == socket);

	sent = syscall(SYS_sendmmsg, socket->fd, messages, count, 0);
	if (sent <= 0)
		return send_failed(udp, errno, ends[0] - udp->sent);
	udp->sent = ends[sent - 1];
	return true;
}

bool udp_flush(struct wire *wire, uint64_t now)
{
	struct udp *udp = udp_of(wire);

	while (udp->sent < udp->queued)
		if (!send_some(udp))
			return false;
	udp->sent = udp->queued = 0;
	udp->unbatched = false;
	return true;
}

const struct netdev_socket *udp_socket_for(const struct udp *udp, const struct model_route *route)
{
	for (unsigned int i = 0;
	     route->udp_sport && !route->ethernet && i < udp->netdev.socket_count; i++) {
		const struct netdev_socket *socket = &udp->netdev.sockets[i];

		if (!memcmp(socket->gid, route->sgid, sizeof(socket->gid)) &&
		    socket->ipv4 == inet_is_ipv4(route->dgid))
			return socket;
	}
	return NULL;
}

void *udp_reserve(struct wire *wire, const struct model_route *route, size_t length)
{
	struct udp *udp = udp_of(wire);
	struct outgoing *packet;

	if (udp->queued == SEND_BATCH && !udp_flush(wire, 0))
		return NULL;
	packet = &udp->queue[udp->queued];
	packet->route = *route;
	packet->socket = udp_socket_for(udp, route);
	packet->data = udp->queued ? packet[-1].data + packet[-1].size : udp->send_buffer;
	return packet->data;
}

void udp_transmit(struct wire *wire, size_t length)
{
	struct udp *udp = udp_of(wire);
	struct outgoing *packet = &udp->queue[udp->queued];

	packet->size = length + FRAME_ICRC_SIZE;
	if (unlikely(!packet->socket)) {
		drop(udp, packet, 1,
		     "their source GID is not the card's IP address of that family");
		return;
	}

	/* Nothing joins packets on their way to the machine's own address. */
	packet->place = udp_place_of(packet->data);
	if (packet->place && packet->place < MODEL_PLACES &&
	    memcmp(packet->route.dgid, packet->route.sgid, sizeof(packet->route.sgid)) != 0)
		packet->socket = netdev_source(&udp->netdev, packet->socket, packet->place);
	packet->route.udp_sport = packet->socket->port;
	udp->queued++;
}
