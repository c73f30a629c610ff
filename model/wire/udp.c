/* SPDX-License-Identifier: MIT */
/* The wire of a network interface, RoCE v2 through UDP sockets: opening it, and waiting on it. */
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>

#include "model/wire/places.h"
#include "model/wire/sys.h"
#include "model/wire/udp_state.h"
#include "util/clock.h"
#include "util/heap.h"
#include "util/inet.h"
#include "util/log.h"

#define WINDOW_MOST 256

/* What a packet can count for against a socket's buffer: its allocation rounds up to twice it. */
#define BUFFER_CHARGE(mtu) (2 * (mtu) + 512)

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
	config->shares_address = udp->netdev.owner[0];
	config->place = udp->netdev.place;

	/* The peer's socket is taken to be like ours. */
	config->window = min_u64(udp->netdev.buffer_size / BUFFER_CHARGE(config->mtu), WINDOW_MOST);
	for (unsigned int i = 0; i < udp->netdev.socket_count; i++)
		memcpy(udp->wire.addresses[udp->wire.address_count++], udp->netdev.sockets[i].gid,
		       sizeof(udp->wire.addresses[0]));
}

static int open_by(int (*open)(const char *name, struct netdev *netdev), const char *name,
		   struct model_config *config, struct wire **wire)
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
		error = open(name, &udp->netdev);
	if (error) {
		udp_close(&udp->wire);
		return error;
	}
	udp_expect_arrivals(udp);
	describe(udp, config);
	*wire = &udp->wire;
	return 0;
}

int udp_open(const char *name, struct model_config *config, struct wire **wire)
{
	return open_by(netdev_open, name, config, wire);
}

int udp_join_or_open(const char *name, struct model_config *config, struct wire **wire)
{
	return open_by(places_join_or_open, name, config, wire);
}

const char *udp_owner(struct wire *wire, int *fd)
{
	*fd = udp_of(wire)->netdev.owner_fd;
	return udp_of(wire)->netdev.owner;
}
