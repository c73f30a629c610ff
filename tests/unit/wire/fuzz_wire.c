/* SPDX-License-Identifier: MIT */
/* Hostile bytes as the contents of a ring, and as a datagram with its route. */
#include <stdlib.h>
#include <string.h>

#include "model/wire/frame.h"
#include "model/wire/ring.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool condition)
{
	if (!condition)
		abort();
}

static void frame(const struct model_route *route, const void *data, size_t length)
{
	uint8_t *packet = malloc(length + FRAME_ICRC_SIZE), *built = malloc(FRAME_MAX);

	require(packet && built);
	require(frame_build(MODEL_LINK_IB, route, data, length, built) > length);
	require(frame_build(MODEL_LINK_ROCE, route, data, length, built) > length);
	memcpy(packet, data, length);
	memcpy(packet + length, &route->flow_label, FRAME_ICRC_SIZE);
	frame_sealed(route, packet, length);
	frame_seal(route, route->slid, packet, length);
	require(frame_sealed(route, packet, length) == (length >= FRAME_BTH_SIZE && !(length % 4)));
	free(packet);
	free(built);
}

/* The input lies across the end of a lap. A writer can stamp any record, so each is stamped. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct ring ring;
	const size_t tail = align_up(min_u64(size, RING_CAPACITY / 2), RING_LINE) + RING_LINE;
	struct ring_end reader = { .ring = &ring, .key = 1, .offset = RING_CAPACITY - tail };
	struct ring_packet packet;

	size = min_u64(size, tail);
	memset(&ring.records[reader.offset], 0, tail);
	memcpy(&ring.records[reader.offset], data, size);
	memcpy(ring.records, data, size);
	for (int i = 0; i < 16; i++) {
		int found;

		ring_record(&reader)->stamp = reader.key + reader.position;
		found = ring_take(&reader, &packet);
		require(reader.offset < RING_CAPACITY && reader.offset % RING_LINE == 0);
		if (found < 0)
			break;
		if (!found)
			continue;
		require(packet.length <=
				(packet.route.ethernet
					 ? WIRE_PACKET_MAX
					 : MODEL_PACKET_MAX +
						   (packet.route.train ? MODEL_TRAIN_MAX : 0)) &&
			(const uint8_t *)packet.data + packet.length <= (uint8_t *)(&ring + 1));
		if (!packet.route.ethernet && !packet.route.train)
			frame(&packet.route, packet.data, packet.length);
		ring_release(&reader);
	}
	return 0;
}
