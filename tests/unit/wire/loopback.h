/* SPDX-License-Identifier: MIT */
/* What the tests of the UDP wire share: a network namespace with only a loopback interface. */
#ifndef TESTS_UNIT_WIRE_LOOPBACK_H
#define TESTS_UNIT_WIRE_LOOPBACK_H

#include <arpa/inet.h>
#include <net/if.h>
#include <netinet/udp.h>
#include <sched.h>
#include <sys/ioctl.h>

#include "tests/unit/wire/testing.h"
#include "util/heap.h"
#include "util/inet.h"

static inline void configure_loopback(unsigned long request, struct ifreq settings)
{
	const int fd = socket(AF_INET, SOCK_DGRAM, 0);

	strcpy(settings.ifr_name, "lo");
	require(!ioctl(fd, request, &settings));
	close(fd);
}

static inline void enter_network(void)
{
	require(!unshare(CLONE_NEWNET) || !unshare(CLONE_NEWUSER | CLONE_NEWNET));
	configure_loopback(SIOCSIFFLAGS, (struct ifreq){ .ifr_flags = IFF_UP });
}

static inline struct model_route route_between(const uint8_t *from, const uint8_t *to)
{
	struct model_route route = {
		.global = true, .udp_sport = 50000, .hop_limit = 17, .traffic_class = 0x68
	};

	memcpy(route.sgid, from, sizeof(route.sgid));
	memcpy(route.dgid, to, sizeof(route.dgid));
	return route;
}

static inline int nothing_is_left(void **state)
{
	return heap_blocks() != 0;
}

static inline void stream(struct station *from, struct station *to, const struct model_route *route)
{
	struct rng rng = { 5 };

	for (int burst = 0; burst < 100; burst++) {
		const size_t usual = FRAME_BTH_SIZE + 4 * rng_below(&rng, 1038);

		for (uint64_t left = 1 + rng_below(&rng, usual < 256 ? 100 : 20); left; left--)
			assert_true(station_send(from, route, rng_chance(&rng, 0.8) ? usual : 64));
		station_flush(from);
		station_await(to, &to->received, from->sent);
	}
	assert_int_equal(to->wrong, 0);
	assert_memory_equal(to->last_route.sgid, route->sgid, sizeof(route->sgid));
	assert_memory_equal(to->last_route.dgid, route->dgid, sizeof(route->dgid));
	assert_int_equal(to->last_route.hop_limit, 17);
	assert_int_equal(to->last_route.traffic_class, 0x68);
}

#define TEST(test) cmocka_unit_test_teardown(test, nothing_is_left)

#endif
