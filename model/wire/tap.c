/* SPDX-License-Identifier: MIT */
/*
 * A TAP device as the port's cable. The host's kernel is at the other end, and can answer, route or
 * bridge what the card sends. RoCE packets travel as the frames that a real card would make.
 */
#include <libdeflate.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>

#include "model/headers.h"
#include "model/wire/frame.h"
#include "model/wire/sys.h"
#include "model/wire/wire.h"
#include "util/clock.h"
#include "util/fd.h"
#include "util/heap.h"
#include "util/log.h"

#define TAP_DEVICE "/dev/net/tun"
#define RECEIVE_BATCH 32

/* The kernel never pushes back, and by default queues 1,000 frames for a TAP that reads slowly. */
#define WINDOW 256

struct tap {
	struct wire wire;
	int fd, bell;
	bool listening;
	struct model_route route; /* of the reserved packet */
	uint8_t reserved[WIRE_PACKET_MAX], built[FRAME_MAX], received[WIRE_PACKET_MAX];
};

static struct tap *tap_of(struct wire *wire)
{
	return container_of(wire, struct tap, wire);
}

static void *tap_reserve(struct wire *wire, const struct model_route *route, size_t length)
{
	tap_of(wire)->route = *route;
	return tap_of(wire)->reserved;
}

static void tap_transmit(struct wire *wire, size_t length)
{
	struct tap *tap = tap_of(wire);
	const uint8_t *frame = tap->reserved;

	if (!tap->route.ethernet) {
		length = frame_build(MODEL_LINK_ROCE, &tap->route, frame, length, tap->built);
		frame = tap->built;
	}
	if (sys_write(tap->fd, frame, length) != (ssize_t)length)
		wire->counters.wire_dropped++;
}

static bool tap_flush(struct wire *wire, uint64_t now)
{
	return true;
}

/* Linux's mlx5.rst, on enable_roce: a port without RoCE takes its packets as any other frames. */
static void take_frame(struct tap *tap, size_t size, wire_sink *sink, void *opaque)
{
	struct model_route route;
	size_t length;
	const uint8_t *packet = frame_unwrap(tap->received, size, &route, &length);

	if (size < ETH_HLEN) {
		tap->wire.counters.wire_malformed++;
	} else if (!packet || !tap->wire.roce_enabled(tap->wire.opaque)) {
		route.ethernet = true;
		sink(opaque, &route, tap->received, size);
	} else if (frame_sealed(&route, packet, length)) {
		sink(opaque, &route, packet, length);
	} else {
		tap->wire.counters.wire_bad_icrc++;
	}
}

static unsigned int tap_receive(struct wire *wire, wire_sink *sink, void *opaque)
{
	struct tap *tap = tap_of(wire);
	unsigned int count = 0;
	ssize_t size;

	for (; count < RECEIVE_BATCH &&
	       (size = sys_read(tap->fd, tap->received, sizeof(tap->received))) >= 0;
	     count++)
		take_frame(tap, min_u64(size, sizeof(tap->received)), sink, opaque);
	return count;
}

static void tap_listen(struct wire *wire, bool for_input)
{
	tap_of(wire)->listening = for_input;
}

static void tap_sleep(struct wire *wire, uint64_t until)
{
	struct tap *tap = tap_of(wire);
	const uint64_t now = clock_now();
	struct timespec timeout = clock_timespec(until > now ? until - now : 0);
	const struct timespec *limit = until == TIME_NEVER ? NULL : &timeout;
	struct pollfd fds[] = { { tap->bell, POLLIN, 0 }, { tap->fd, POLLIN, 0 } };
	uint64_t rings;

	syscall(SYS_ppoll, fds, 1 + tap->listening, limit, NULL, 0);

	/* A device that was deleted reports an error for ever, and is no reason to stay awake. */
	if (fds[1].revents & POLLERR)
		syscall(SYS_ppoll, fds, 1, limit, NULL, 0);
	if (fds[0].revents)
		sys_read(tap->bell, &rings, sizeof(rings));
}

static void tap_wake(struct wire *wire)
{
	static const uint64_t one = 1;

	wire->counters.wire_wakeups++;
	sys_write(tap_of(wire)->bell, &one, sizeof(one));
}

static void tap_abandon(struct wire *wire)
{
	sys_close(tap_of(wire)->fd);
	sys_close(tap_of(wire)->bell);
}

static void tap_close(struct wire *wire)
{
	tap_abandon(wire);
	heap_free(tap_of(wire));
}

static const struct wire_ops tap_ops = {
	.reserve = tap_reserve,
	.transmit = tap_transmit,
	.flush = tap_flush,
	.receive = tap_receive,
	.listen = tap_listen,
	.sleep = tap_sleep,
	.wake = tap_wake,
	.abandon = tap_abandon,
	.close = tap_close,
};

/* TUNSETIFF would make a missing device, with nothing at its other end. */
int tap_check(const char *name)
{
	if (!if_nametoindex(name))
		return refuse(ENODEV,
			      "there is no interface %s; make it with `ip tuntap add %s mode tap`",
			      name, name);
	return 0;
}

/* The card's MAC follows from the device's name, so that it is the same each time. */
static void describe(const char *name, struct model_config *config)
{
	uint32_t hash = htobe32(libdeflate_crc32(0, name, strlen(name)));

	config->mac[0] = 0x02;
	config->mac[1] = 0xbc;
	memcpy(&config->mac[2], &hash, sizeof(hash));
	config->guid = wire_guid(config->mac);
	config->mtu = 4096;
	config->window = WINDOW;
}

static int attach(struct tap *tap, const char *name)
{
	struct ifreq request = { .ifr_flags = IFF_TAP | IFF_NO_PI };

	tap->fd = fd_keep(sys_open(TAP_DEVICE, O_RDWR | O_NONBLOCK, 0));
	if (tap->fd < 0)
		return refuse(errno, "cannot open " TAP_DEVICE ": %s", strerror(errno));
	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	if (!syscall(SYS_ioctl, tap->fd, TUNSETIFF, &request))
		return 0;
	if (errno == EINVAL)
		return refuse(EINVAL, "%s is not a TAP device with a single queue", name);
	if (errno == EBUSY)
		return refuse(EBUSY, "%s already has a card; give each its own TAP device", name);
	if (errno == EPERM)
		return refuse(EPERM, "%s belongs to another user; see `ip tuntap help`", name);
	return refuse(errno, "cannot attach to %s: %s", name, strerror(errno));
}

int tap_open(const char *name, struct model_config *config, struct wire **wire)
{
	int error = tap_check(name);
	struct tap *tap;

	if (error)
		return error;
	tap = heap_alloc(sizeof(*tap));
	if (!tap)
		return refuse(ENOMEM, "no memory for the TAP device's buffers");
	tap->wire.ops = &tap_ops;
	tap->wire.due = TIME_NEVER;
	tap->fd = -1;
	tap->bell = fd_keep(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	error = tap->bell < 0 ? refuse(errno, "cannot make an eventfd: %s", strerror(errno))
			      : attach(tap, name);
	if (error) {
		tap_close(&tap->wire);
		return error;
	}
	describe(name, config);
	*wire = &tap->wire;
	return 0;
}
