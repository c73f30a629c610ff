/* SPDX-License-Identifier: MIT */
/* Writing and reading the records of a ring. */
#include "model/wire/ring.h"

#include <string.h>
#include <sys/mman.h>

#define BULK_LEAST 256
#define LONGEST_RUN (32 * KIB)
#define SHORTEST_LAP (64 * KIB)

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

void ring_publish(struct ring_writer *writer)
{
	if (writer->withheld)
		atomic_store_explicit(&writer->withheld->stamp,
				      writer->end.key + writer->withheld_at, memory_order_release);
	writer->withheld = NULL;
}

static void end_record(struct ring_writer *writer, size_t length)
{
	struct ring_end *end = &writer->end;

	if (writer->withheld) {
		atomic_store_explicit(&ring_record(end)->stamp, end->key + end->position,
				      memory_order_relaxed);
	} else {
		writer->withheld = ring_record(end);
		writer->withheld_at = end->position;
	}
	advance(end, length);
	if (end->position - writer->withheld_at >= LONGEST_RUN)
		ring_publish(writer);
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

	writer->cramped = true;

	/* Either the reader sees the request, or the writer sees the room. */
	if (!atomic_load_explicit(&ring->wants_room, memory_order_relaxed))
		atomic_store(&ring->wants_room, true);
	writer->consumed = atomic_load(&ring->consumed);
	return fits(writer, length);
}

/*
 * At the end of the pages that the ring has. It gets more only if they were too few, and makes do
 * if there are none. Gives 1 to start the next lap here, 0 to go on, or -ENOSPC.
 */
static never_inline int turn_or_grow(struct ring_writer *writer, size_t size, size_t reach)
{
	const struct ring_end *end = &writer->end;

	if (writer->backed >= SHORTEST_LAP && !writer->cramped &&
	    has_room(writer, RING_CAPACITY - end->offset + size))
		return 1;
	writer->cramped = false;
	if (!back(writer, reach))
		return 0;
	return size <= end->offset ? 1 : -ENOSPC;
}

int ring_reserve(struct ring_writer *writer, const struct model_route *route, size_t length,
		 void **packet)
{
	struct ring_end *end = &writer->end;
	const size_t head = sizeof(struct ring_record) + (route->global ? sizeof(*route) : 0);
	const size_t size = align_up(head + length, RING_LINE);
	const size_t left = RING_CAPACITY - end->offset;
	const size_t reach = offsetof(struct ring, records) + end->offset + size + RING_LINE;
	const int turn =
		unlikely(reach > writer->backed) ? turn_or_grow(writer, size, reach) : size > left;
	struct ring_record *record;

	if (unlikely(turn < 0))
		return turn;
	if (!has_room(writer, turn ? left + size : size))
		return -EAGAIN;
	if (turn) {
		ring_record(end)->start = 0;
		end_record(writer, left);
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
	end_record(writer, writer->start + length);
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
