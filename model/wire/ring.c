/* SPDX-License-Identifier: MIT */
/* Making room in a ring, and reading its records. */
#include "model/wire/ring_write.h"

#include <string.h>

#define SHORTEST_LAP (64 * KIB)

_Static_assert(sizeof(struct ring) == RING_SIZE, "a ring fills its pages");

void ring_start(struct ring_writer *writer, struct ring *ring, uint64_t key, ring_grower *grow)
{
	*writer = (struct ring_writer){ .end = { .ring = ring, .key = key },
					.backed = RING_SMALLEST,
					.grow = grow };
}

static bool has_room(struct ring_writer *writer, size_t length)
{
	struct ring *ring = writer->end.ring;

	if (likely(ring_fits(writer, length)))
		return true;
	writer->consumed = atomic_load_explicit(&ring->consumed, memory_order_acquire);
	if (ring_fits(writer, length))
		return true;

	writer->cramped = true;

	/* Either the reader sees the request, or the writer sees the room. */
	if (!atomic_load_explicit(&ring->wants_room, memory_order_relaxed))
		atomic_store(&ring->wants_room, true);
	writer->consumed = atomic_load(&ring->consumed);
	return ring_fits(writer, length);
}

static void start_next_lap(struct ring_writer *writer)
{
	ring_record(&writer->end)->start = 0;
	ring_end_record(writer, RING_CAPACITY - writer->end.offset);
}

/* At the end of the ring's pages. It gets more only if they were too few, and else makes do. */
static int turn_or_grow(struct ring_writer *writer, size_t size)
{
	const size_t left = RING_CAPACITY - writer->end.offset;
	const size_t larger = (size_t)1 << log2_up(ring_reach(writer, size));
	const bool needed = ring_reach(writer, size) - writer->end.offset > writer->backed;

	if (larger <= RING_SIZE &&
	    (writer->backed < SHORTEST_LAP || writer->cramped || !has_room(writer, left + size))) {
		writer->cramped = false;
		if (writer->grow(writer, larger, needed)) {
			writer->backed = larger;
			return 0;
		}
		if (needed)
			return -ENOSPC;
	}
	if (!has_room(writer, left))
		return -EAGAIN;
	start_next_lap(writer);
	return 0;
}

int ring_make_room(struct ring_writer *writer, size_t size)
{
	const int error =
		ring_reach(writer, size) > writer->backed ? turn_or_grow(writer, size) : 0;

	return error ?: has_room(writer, size) ? 0 : -EAGAIN;
}

int ring_shrink(struct ring_writer *writer)
{
	if (ring_consumed(writer) != writer->end.position)
		return -EAGAIN;
	if (writer->backed == RING_SMALLEST)
		return 0;
	if (ring_reach(writer, 0) > RING_SMALLEST) {
		start_next_lap(writer);
		return -EAGAIN;
	}
	writer->backed = RING_SMALLEST;
	writer->cramped = false;
	return 1;
}

static size_t longest_by(const struct model_route *route)
{
	if (unlikely(route->ethernet))
		return WIRE_PACKET_MAX;
	return MODEL_PACKET_MAX + (route->train ? MODEL_TRAIN_MAX : 0);
}

int ring_take(struct ring_end *reader, struct ring_packet *packet)
{
	const volatile struct ring_record *record;
	size_t start, head = sizeof(*record);
	bool global;

	for (;;) {
		if (!ring_ready(reader))
			return 0;
		record = ring_record(reader);
		start = record->start;
		if (likely(start))
			break;
		if (!reader->offset)
			return -EBADMSG;
		ring_advance(reader, RING_CAPACITY - reader->offset);
	}

	global = record->global;
	head += global ? sizeof(packet->route) : 0;
	packet->length = record->length;
	if (start < head || start + packet->length > RING_CAPACITY - reader->offset)
		return -EBADMSG;

	if (global)
		memcpy(&packet->route, ring_record(reader) + 1, sizeof(packet->route));
	else
		memset(&packet->route, 0, sizeof(packet->route));
	packet->route.global = global;
	packet->route.sl = record->sl;
	packet->route.train = record->train;
	if (packet->length > longest_by(&packet->route))
		return -EBADMSG;
	packet->data = (const uint8_t *)ring_record(reader) + start;
	ring_advance(reader, start + packet->length);
	return 1;
}

bool ring_release(struct ring_end *reader)
{
	struct ring *ring = reader->ring;

	/*
	 * Without a fence, this can miss a request that is made just now. The next release sees it,
	 * and if the ring held only one packet, the writer soon tries again by itself.
	 */
	atomic_store_explicit(&ring->consumed, reader->position, memory_order_release);
	if (likely(!atomic_load_explicit(&ring->wants_room, memory_order_relaxed)))
		return false;
	return atomic_exchange(&ring->wants_room, false);
}

bool ring_salvage(struct ring_end *reader)
{
	if (ring_produced(reader) > reader->position)
		atomic_store(&ring_record(reader)->stamp, reader->key + reader->position);
	return ring_ready(reader);
}
