/* SPDX-License-Identifier: MIT */
/* What the tests of the wire share: numbered packets, and child processes. */
#ifndef TESTS_UNIT_WIRE_TESTING_H
#define TESTS_UNIT_WIRE_TESTING_H

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "model/wire/frame.h"
#include "model/wire/wire.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/rng.h"

#define PATIENCE (60 * NS_PER_S)

#define assert_refusal(call, error, words)                           \
	do {                                                         \
		assert_int_equal(call, -(error));                    \
		if (!strstr(log_reason(), words))                    \
			fail_msg("the reason is: %s", log_reason()); \
	} while (0)

/* For a child process, where cmocka's assertions do not reach the parent. */
#define require(condition)                                                              \
	do {                                                                            \
		if (!(condition)) {                                                     \
			fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition); \
			_exit(1);                                                       \
		}                                                                       \
	} while (0)

static inline int status_of(pid_t child)
{
	int status = -1;

	assert_int_equal(waitpid(child, &status, 0), child);
	return status;
}

static inline uint8_t *map_pages(size_t length, int protection)
{
	void *pages = mmap(NULL, length, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	require(pages != MAP_FAILED);
	return pages;
}

static inline void fill(void *data, size_t length, uint64_t seed)
{
	struct rng rng = { seed };

	for (size_t at = 0; at < length; at += sizeof(uint64_t)) {
		const uint64_t word = rng_next(&rng);

		memcpy((char *)data + at, &word, min_u64(sizeof(word), length - at));
	}
}

/* One end of a wire, which numbers the packets that it sends and checks those that it gets. */
struct station {
	struct wire *wire;
	struct model_config config;
	uint32_t qpn; /* that its packets are for, and that it expects */
	uint64_t sent, received, wrong;
	struct model_route last_route;
	size_t last_length;
};

static inline void fill_packet(const struct station *station, uint8_t *packet, size_t length,
			       uint64_t number)
{
	fill(packet, length, number);
	if (length < FRAME_BTH_SIZE)
		return;
	packet[0] &= 0x7f; /* an opcode of the specification's */
	store_be32(packet + FRAME_QPN_OFFSET, station->qpn);
}

static inline bool station_send(struct station *from, const struct model_route *route,
				size_t length)
{
	void *packet = from->wire->ops->reserve(from->wire, route, length);

	if (!packet)
		return false;
	fill_packet(from, packet, length, from->sent++);
	from->wire->ops->transmit(from->wire, length);
	return true;
}

static inline void station_flush(struct station *station)
{
	station->wire->ops->flush(station->wire, clock_now());
}

static inline void station_take(void *opaque, const struct model_route *route, const void *packet,
				size_t length)
{
	struct station *station = opaque;
	uint8_t expected[WIRE_PACKET_MAX];

	require(length <= sizeof(expected));
	fill_packet(station, expected, length, station->received++);
	station->wrong += memcmp(packet, expected, length) != 0;
	station->last_route = *route;
	station->last_length = length;
}

static inline unsigned int station_receive(struct station *station)
{
	return station->wire->ops->receive(station->wire, station_take, station);
}

/* Sleeps between packets, so a lost wake-up fails it. */
static inline void station_await(struct station *station, const uint64_t *counter, uint64_t value)
{
	const uint64_t deadline = clock_now() + PATIENCE;

	while (*counter < value) {
		if (station_receive(station))
			continue;
		station->wire->ops->listen(station->wire, true);
		station->wire->ops->sleep(station->wire, deadline);
		require(clock_now() < deadline);
	}
}

static inline void station_close(struct station *station)
{
	station->wire->ops->close(station->wire);
}

#endif
