/* SPDX-License-Identifier: MIT */
/* Writing a record into a ring. Each packet takes these steps, so they are not calls. */
#ifndef MODEL_WIRE_RING_WRITE_H
#define MODEL_WIRE_RING_WRITE_H

#include <errno.h>
#include <string.h>

#include "model/wire/ring.h"
#include "util/guard_inline.h"

#define RING_BULK_LEAST 256
#define RING_WRITE_AHEAD (3 * RING_LINE) /* beyond the pair of lines that the reader waits on */
#define RING_LONGEST_RUN (32 * KIB)

static always_inline void ring_advance(struct ring_end *end, size_t length)
{
	length = align_up(length, RING_LINE);
	end->position += length;
	end->offset = end->offset + length == RING_CAPACITY ? 0 : end->offset + length;
}

/* Shows the reader all that was committed. A long run is shown piece by piece without this. */
static always_inline void ring_publish(struct ring_writer *writer)
{
	if (writer->withheld)
		atomic_store_explicit(&writer->withheld->stamp,
				      writer->end.key + writer->withheld_at, memory_order_release);
	writer->withheld = NULL;
}

static always_inline void ring_end_record(struct ring_writer *writer, size_t length)
{
	struct ring_end *end = &writer->end;

	if (writer->withheld) {
		atomic_store_explicit(&ring_record(end)->stamp, end->key + end->position,
				      memory_order_relaxed);
	} else {
		writer->withheld = ring_record(end);
		writer->withheld_at = end->position;
	}
	ring_advance(end, length);
	atomic_store_explicit(&end->ring->produced, end->position, memory_order_release);
	if (end->position - writer->withheld_at >= RING_LONGEST_RUN)
		ring_publish(writer);
}

static always_inline bool ring_fits(const struct ring_writer *writer, size_t length)
{
	return writer->end.position - writer->consumed <= RING_CAPACITY - length;
}

/* How much of the ring must have pages for a record at the writer's place, and the next stamp. */
static always_inline size_t ring_reach(const struct ring_writer *writer, size_t size)
{
	return offsetof(struct ring, records) + writer->end.offset + size + RING_LINE;
}

/* The long way of ring_reserve(), for a record of @size bytes. */
int ring_make_room(struct ring_writer *writer, size_t size);

/*
 * -EAGAIN if the ring is full; the reader is then asked to say when it no longer is, and there may
 * be something to publish. -ENOSPC if the ring cannot be made large enough.
 */
static always_inline int ring_reserve(struct ring_writer *writer, const struct model_route *route,
				      size_t length, void **packet)
{
	struct ring_end *end = &writer->end;
	const size_t head = sizeof(struct ring_record) + (route->global ? sizeof(*route) : 0);
	const size_t size = align_up(head + length, RING_LINE);
	struct ring_record *record;

	if (unlikely(ring_reach(writer, size) > writer->backed || !ring_fits(writer, size))) {
		const int error = ring_make_room(writer, size);

		if (error)
			return error;
	}

	/* The payload comes last, so a full packet that ends on a line is copied in whole lines. */
	writer->start = length >= RING_BULK_LEAST ? size - length : head;
	record = ring_record(end);
	guard_prefetch_for_write((uint8_t *)record + size + RING_WRITE_AHEAD);
	record->sl = route->sl;
	record->train = route->train;
	record->global = route->global;
	if (route->global)
		memcpy(record + 1, route, sizeof(*route));
	*packet = (uint8_t *)record + writer->start;
	return 0;
}

static always_inline void ring_commit(struct ring_writer *writer, size_t length)
{
	struct ring_record *record = ring_record(&writer->end);

	record->start = writer->start;
	record->length = length;
	ring_end_record(writer, writer->start + length);
}

#endif
