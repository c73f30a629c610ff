/* SPDX-License-Identifier: MIT */
/* Writing and reading the records of a ring. */
#include "model/wire/ring.h"

#include <string.h>
#include <sys/mman.h>

#define BULK_LEAST 256

_Static_assert(sizeof(struct ring) == RING_SIZE, "a ring fills its pages");

/*
 * A store to a hole in a full file system is a SIGBUS, so pages are asked for ahead of use. A pair
 * that says little never pays for a whole ring. Kernels before 5.14 do not know the request.
 */
static cold_path int back(struct ring_writer *writer, size_t least)
{
	const size_t length = min_u64((size_t)1 << log2_up(least), RING_SIZE);

	if (madvise(writer->end.ring, length, MADV_POPULATE_WRITE) && errno != EINVAL)
		return -ENOSPC;
	writer->backed = length == RING_SIZE ? SIZE_MAX : length;
	return 0;
}

int ring_start(struct ring_writer *writer, struct ring *ring, uint64_t key)
{
	*writer = (struct ring_writer){ .end = { .ring = ring, .key = key } };
	return back(writer, 4 * KIB);
}

static void advance(struct ring_end *end, size_t length)
{
	length = align_up(length, RING_LINE);
	end->position += length;
	end->offset = end->offset + length == RING_CAPACITY ? 0 : end->offset + length;
}

static void publish(struct ring_end *end, size_t length)
{
	atomic_store_explicit(&ring_record(end)->stamp, end->key + end->position,
			      memory_order_release);
	advance(end, length);
}

static bool fits(const struct ring_writer *writer, size_t length)
{
	return writer->end.position - writer->consumed <= RING_CAPACITY - length;
}

static bool has_room(struct ring_writer *writer, size_t length)
{
	struct ring *ring = writer->end.ring;

	if (likely(fits(writer, length)))
		return true;
	writer->consumed = atomic_load_explicit(&ring->consumed, memory_order_acquire);
	if (fits(writer, length))
		return true;

	/* Either the reader sees the request, or the writer sees the room. */
	if (!atomic_load_explicit(&ring->wants_room, memory_order_relaxed))
		atomic_store(&ring->wants_room, true);
	writer->consumed = atomic_load(&ring->consumed);
	return fits(writer, length);
}

int ring_reserve(struct ring_writer *writer, const struct model_route *route, size_t length,
		 void **packet)
{
	struct ring_end *end = &writer->end;
	const size_t head = sizeof(struct ring_record) + (route->global ? sizeof(*route) : 0);
	const size_t size = align_up(head + length, RING_LINE);
	const size_t left = RING_CAPACITY - end->offset;
	const size_t reach = offsetof(struct ring, records) + end->offset + size + RING_LINE;
	struct ring_record *record;

	if (unlikely(reach > writer->backed) && back(writer, reach))
		return -ENOSPC;
	if (!has_room(writer, size <= left ? size : left + size))
		return -EAGAIN;
	if (size > left) {
		ring_record(end)->start = 0;
		publish(end, left);
	}

	/* The payload comes last, so a full packet that ends on a line is copied in whole lines. */
	writer->start = length >= BULK_LEAST ? size - length : head;
	record = ring_record(end);
	record->sl = route->sl;
	record->global = route->global;
	if (route->global)
		memcpy(record + 1, route, sizeof(*route));
	*packet = (uint8_t *)record + writer->start;
	return 0;
}

void ring_commit(struct ring_writer *writer, size_t length)
{
	struct ring_record *record = ring_record(&writer->end);

	record->start = writer->start;
	record->length = length;
	publish(&writer->end, writer->start + length);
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
		advance(reader, RING_CAPACITY - reader->offset);
	}

	global = record->global;
	head += global ? sizeof(packet->route) : 0;
	packet->length = record->length;
	if (start < head || packet->length > MODEL_PACKET_MAX ||
	    start + packet->length > RING_CAPACITY - reader->offset)
		return -EBADMSG;

	if (global)
		memcpy(&packet->route, ring_record(reader) + 1, sizeof(packet->route));
	else
		memset(&packet->route, 0, sizeof(packet->route));
	packet->route.global = global;
	packet->route.sl = record->sl;
	packet->data = (const uint8_t *)ring_record(reader) + start;
	advance(reader, start + packet->length);
	return 1;
}

bool ring_release(struct ring_end *reader)
{
	struct ring *ring = reader->ring;

	/*
	 * Without a fence, this can miss a request that is made just now. The ring is full then,
	 * so the next release sees it.
	 */
	atomic_store_explicit(&ring->consumed, reader->position, memory_order_release);
	if (likely(!atomic_load_explicit(&ring->wants_room, memory_order_relaxed)))
		return false;
	return atomic_exchange(&ring->wants_room, false);
}
