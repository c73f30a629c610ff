/* SPDX-License-Identifier: MIT */
/*
 * RoCE v2 through UDP sockets. Packets gather until the end of a round of work, and leave in one
 * system call, those of one size and route as a single message that the kernel cuts up.
 *
 * The ICRC covers the IPv4 identification, which a socket cannot set. But Linux gives 0 to a packet
 * that an unconnected socket forbids to fragment, and counts up from there within a message.
 */
#include <netinet/udp.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "model/wire/frame.h"
#include "model/wire/netdev.h"
#include "model/wire/sys.h"
#include "model/wire/udp.h"
#include "util/clock.h"
#include "util/heap.h"
#include "util/inet.h"
#include "util/log.h"

#define SEND_BATCH 64

/*
 * The kernel's UDP_MAX_SEGMENTS is 64 or more. But older ones count the UDP header against it, in
 * udp_send_skb(), and so refuse 64 full segments.
 */
#define SEGMENTS_MOST 63
#define RECEIVE_BATCH 16
#define GROUP_BATCH 8 /* the multicast groups that one call receives from */
#define MESSAGE_MAX 65487 /* what is left of 64 KiB beside the IPv6 and UDP headers */
#define DATAGRAM_MAX (MODEL_PACKET_MAX + FRAME_ICRC_SIZE)
#define WINDOW_MOST 256

/* What a packet can count for against a socket's buffer: its allocation rounds up to twice it. */
#define BUFFER_CHARGE(mtu) (2 * (mtu) + 512)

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

static struct udp *udp_of(struct wire *wire)
{
	return container_of(wire, struct udp, wire);
}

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
	return a->socket == b->socket && a->route.traffic_class == b->route.traffic_class &&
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

static bool udp_flush(struct wire *wire, uint64_t now)
{
	struct udp *udp = udp_of(wire);

	while (udp->sent < udp->queued)
		if (!send_some(udp))
			return false;
	udp->sent = udp->queued = 0;
	udp->unbatched = false;
	return true;
}

static const struct netdev_socket *socket_for(const struct udp *udp,
					      const struct model_route *route)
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

static void *udp_reserve(struct wire *wire, const struct model_route *route, size_t length)
{
	struct udp *udp = udp_of(wire);
	struct outgoing *packet;

	if (udp->queued == SEND_BATCH && !udp_flush(wire, 0))
		return NULL;
	packet = &udp->queue[udp->queued];
	packet->route = *route;
	packet->route.udp_sport = ROCE_UDP_PORT;
	packet->socket = socket_for(udp, route);
	packet->data = udp->queued ? packet[-1].data + packet[-1].size : udp->send_buffer;
	return packet->data;
}

static void udp_transmit(struct wire *wire, size_t length)
{
	struct udp *udp = udp_of(wire);
	struct outgoing *packet = &udp->queue[udp->queued];

	packet->size = length + FRAME_ICRC_SIZE;
	if (likely(packet->socket))
		udp->queued++;
	else
		drop(udp, packet, 1,
		     "their source GID is not the card's IP address of that family");
}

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
	unsigned int count = 0;

	netdev_gid(&from->any, route.sgid);
	memcpy(route.dgid, socket->gid, sizeof(route.dgid));
	memcpy(route.dmac, udp->mac, sizeof(route.dmac));
	if (unlikely(inet_is_multicast(route.dgid))) {
		/* The kernel loops our own packets back, which the card has already done. */
		if (socket_for(udp, &route))
			return 1;
		inet_multicast_mac(route.dgid, route.dmac);
	}
	do {
		const size_t size = min_u64(left, segment);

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

static unsigned int udp_receive(struct wire *wire, wire_sink *sink, void *opaque)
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

static void udp_listen(struct wire *wire, bool for_input)
{
	udp_of(wire)->listening = for_input;
	udp_of(wire)->groups_awaited = for_input ? udp_of(wire)->netdev.group_poll : -1;
}

static void udp_sleep(struct wire *wire, uint64_t until)
{
	struct udp *udp = udp_of(wire);
	const uint64_t now = clock_now();
	struct timespec timeout = clock_timespec(until > now ? until - now : 0);
	struct pollfd fds[2 + ARRAY_SIZE(udp->netdev.sockets)] = {
		{ udp->bell, POLLIN, 0 }, { udp->groups_awaited, POLLIN, 0 }
	};
	nfds_t count = 2;
	uint64_t rings;

	for (unsigned int i = 0; udp->listening && i < udp->netdev.socket_count; i++)
		fds[count++] = (struct pollfd){ udp->netdev.sockets[i].fd, POLLIN, 0 };
	syscall(SYS_ppoll, fds, count, until == TIME_NEVER ? NULL : &timeout, NULL, 0);
	if (fds[0].revents)
		sys_read(udp->bell, &rings, sizeof(rings));
}

static void udp_wake(struct wire *wire)
{
	static const uint64_t one = 1;

	wire->counters.wire_wakeups++;
	sys_write(udp_of(wire)->bell, &one, sizeof(one));
}

int udp_subscribe(struct wire *wire, const uint8_t gid[16], bool on)
{
	struct netdev *netdev = &udp_of(wire)->netdev;
	char text[INET_TEXT_MAX];
	int error;

	if (!on) {
		netdev_leave(netdev, gid);
		return 0;
	}
	error = netdev_join(netdev, gid);
	if (error)
		log_line("model: cannot join the group %s: %s", inet_format(gid, text),
			 strerrordesc_np(-error));
	udp_wake(wire);
	return error;
}

static void udp_abandon(struct wire *wire)
{
	netdev_close(&udp_of(wire)->netdev);
	sys_close(udp_of(wire)->bell);
}

static void udp_close(struct wire *wire)
{
	udp_flush(wire, 0);
	udp_abandon(wire);
	heap_free(udp_of(wire));
}

static const struct wire_ops udp_ops = {
	.reserve = udp_reserve,
	.transmit = udp_transmit,
	.flush = udp_flush,
	.receive = udp_receive,
	.listen = udp_listen,
	.sleep = udp_sleep,
	.wake = udp_wake,
	.abandon = udp_abandon,
	.close = udp_close,
};

/* Frames carry the interface's MAC. The card's own only has to tell it from others nearby. */
static void describe(struct udp *udp, struct model_config *config)
{
	udp->mac[0] = 0x02;
	udp->mac[1] = 0xbb;
	memcpy(&udp->mac[2], udp->netdev.sockets[0].gid + INET_IPV4_OFFSET, 4);
	memcpy(config->mac, udp->mac, sizeof(udp->mac));
	config->guid = wire_guid(udp->mac);
	config->mtu = udp->netdev.mtu;
	config->roce_only = true;

	/* The peer's socket is taken to be like ours. */
	config->window = min_u64(udp->netdev.buffer_size / BUFFER_CHARGE(config->mtu), WINDOW_MOST);
	for (unsigned int i = 0; i < udp->netdev.socket_count; i++)
		memcpy(udp->wire.addresses[udp->wire.address_count++], udp->netdev.sockets[i].gid,
		       sizeof(udp->wire.addresses[0]));
}

int udp_open(const char *name, struct model_config *config, struct wire **wire)
{
	struct udp *udp = heap_alloc(sizeof(*udp));
	int error;

	if (!udp)
		return refuse(ENOMEM, "no memory for the network's buffers");
	udp->wire.ops = &udp_ops;
	udp->wire.due = TIME_NEVER;
	udp->bell = fd_keep(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (udp->bell < 0)
		error = refuse(errno, "cannot make an eventfd: %s", strerror(errno));
	else
		error = netdev_open(name, &udp->netdev);
	if (error) {
		udp_close(&udp->wire);
		return error;
	}
	for (unsigned int i = 0; i < RECEIVE_BATCH; i++)
		expect_arrival(udp, i);
	describe(udp, config);
	*wire = &udp->wire;
	return 0;
}
