/* SPDX-License-Identifier: MIT */
/* The wire to a TAP device, which the test makes in a network namespace of its own. */
#include <fcntl.h>
#include <linux/if_tun.h>
#include <netpacket/packet.h>

#include "tests/unit/wire/loopback.h"

#define DEVICE "tap0"
#define PACKET_SIZE 64

static bool roce_enabled;

static bool ask(void *opaque)
{
	return roce_enabled;
}

/* Gives a socket whose frames reach the wire. The kernel's own may come between them. */
static int plug_in(struct station *card)
{
	struct ifreq request = { .ifr_name = DEVICE, .ifr_flags = IFF_TAP | IFF_NO_PI };
	struct sockaddr_ll address = { .sll_family = AF_PACKET };
	const int maker = open("/dev/net/tun", O_RDWR), cable = socket(AF_PACKET, SOCK_RAW, 0);

	require(!ioctl(maker, TUNSETIFF, &request) && !ioctl(maker, TUNSETPERSIST, 1));
	close(maker);
	require(!tap_open(DEVICE, &card->config, &card->wire));
	card->wire->roce_enabled = ask;
	request.ifr_flags = IFF_UP;
	require(!ioctl(cable, SIOCSIFFLAGS, &request));
	address.sll_ifindex = (int)if_nametoindex(DEVICE);
	require(!bind(cable, (struct sockaddr *)&address, sizeof(address)));
	return cable;
}

struct arrival {
	const uint8_t *dmac;
	bool ethernet;
	size_t length;
	uint8_t bytes[WIRE_PACKET_MAX];
};

static void keep(void *opaque, const struct model_route *route, const void *packet, size_t length)
{
	struct arrival *arrival = opaque;

	if (memcmp(route->ethernet ? packet : route->dmac, arrival->dmac, sizeof(route->dmac)) != 0)
		return;
	arrival->ethernet = route->ethernet;
	arrival->length = length;
	memcpy(arrival->bytes, packet, length);
}

static void await(struct wire *wire, struct arrival *arrival)
{
	const uint64_t deadline = clock_now() + PATIENCE;

	wire->ops->listen(wire, true);
	while (!arrival->length && !wire->counters.wire_bad_icrc) {
		wire->ops->sleep(wire, deadline);
		require(clock_now() < deadline);
		wire->ops->receive(wire, keep, arrival);
	}
}

static void roce_is_an_ordinary_frame_while_it_is_disabled(void **state)
{
	struct model_route route = { .global = true, .udp_sport = 50000, .dmac = { 2, 3, 4 } };
	uint8_t packet[PACKET_SIZE], frame[FRAME_MAX];
	struct station card = {};
	const int cable = plug_in(&card);
	size_t size;

	inet_from_ipv4(route.sgid, (const uint8_t[]){ 192, 0, 2, 1 });
	inet_from_ipv4(route.dgid, (const uint8_t[]){ 192, 0, 2, 2 });
	fill_packet(&card, packet, sizeof(packet), 1);
	size = frame_build(MODEL_LINK_ROCE, &route, packet, sizeof(packet), frame);

	/* The last has a wrong ICRC, as any other use of the UDP port would. */
	for (int round = 0; round < 3; round++) {
		struct arrival arrival = { .dmac = route.dmac };

		roce_enabled = round == 0;
		frame[size - 1] ^= round == 2;
		assert_int_equal(write(cable, frame, size), size);
		await(card.wire, &arrival);
		assert_int_equal(arrival.ethernet, !roce_enabled);
		assert_int_equal(arrival.length, roce_enabled ? sizeof(packet) : size);
		assert_memory_equal(arrival.bytes, roce_enabled ? packet : frame, arrival.length);
	}
	close(cable);
	station_close(&card);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(roce_is_an_ordinary_frame_while_it_is_disabled),
	};

	enter_network();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
