/* SPDX-License-Identifier: MIT */
/*
 * Packets from one process to another, through shared memory that starts zeroed.
 *
 * A record begins on a cache line, with a stamp that is written last: its position plus a random
 * key. The reader waits on the stamp, so a small packet costs a single cache miss. Each side keeps
 * its position to itself, and takes nothing that it reads from the ring on trust.
 *
 * The first stamp of a run of records is written after the others. A reader that kept up with the
 * writer would take each line away from it while it was still being written.
 *
 * Only the first part of a ring has pages behind it, and the writer starts a new lap where they
 * end. It gets more while the reader lags, and gives them back when the ring is idle.
 */
#ifndef MODEL_WIRE_RING_H
#define MODEL_WIRE_RING_H

#include <stdatomic.h>

#include "model/wire/wire.h"

#define RING_LINE 64
#define RING_SIZE MIB /* with the head; a multiple of every page size */
#define RING_CAPACITY (RING_SIZE - 6 * RING_LINE)
#define RING_SMALLEST (8 * KIB) /* enough for any packet but a jumbo frame */

struct ring {
	/* The reader's position. Lines are fetched in pairs, hence the spacing. */
	_Alignas(2 * RING_LINE) _Atomic uint64_t consumed;
	_Alignas(2 * RING_LINE) atomic_uint wants_room;
	atomic_uint refused; /* the reader has found nonsense, and reads no more */
	_Alignas(2 * RING_LINE) _Atomic uint64_t produced; /* the writer's position; seldom read */
	_Alignas(2 * RING_LINE) uint8_t records[RING_CAPACITY];
};

struct ring_record {
	_Atomic uint64_t stamp;
	uint16_t start, length; /* of the packet; a start of 0 sends the reader to the next lap */
	uint8_t sl, train, global; /* if global, a struct model_route follows */
};

struct ring_end {
	struct ring *ring;
	uint64_t key;
	uint64_t position; /* bytes since the beginning */
	uint32_t offset; /* the same, within the lap */
};

struct ring_writer;

/* Puts pages behind the first @size bytes. Unless they are @needed, it may decline. */
typedef bool ring_grower(struct ring_writer *writer, size_t size, bool needed);

struct ring_writer {
	struct ring_end end;
	uint64_t consumed; /* as last seen */
	size_t backed; /* how much of the ring has pages behind it */
	bool cramped; /* it has been full since it last grew */
	uint16_t start; /* of the reserved packet */

	/* The first record that the reader has not been shown, if any, and its position. */
	struct ring_record *withheld;
	uint64_t withheld_at;

	ring_grower *grow;
};

/* The caller sees to pages for the first RING_SMALLEST bytes. */
void ring_start(struct ring_writer *writer, struct ring *ring, uint64_t key, ring_grower *grow);

/*
 * 1 if the caller may now take away all pages but the first RING_SMALLEST; 0 if there are none.
 * -EAGAIN until the reader has caught up, and again there may be something to publish.
 */
int ring_shrink(struct ring_writer *writer);

static inline uint64_t ring_consumed(const struct ring_writer *writer)
{
	return atomic_load_explicit(&writer->end.ring->consumed, memory_order_acquire);
}

static inline bool ring_refused(const struct ring_writer *writer)
{
	return atomic_load_explicit(&writer->end.ring->refused, memory_order_relaxed);
}

struct ring_packet {
	struct model_route route; /* the LIDs are left to the caller */
	const void *data;
	size_t length;
};

static always_inline struct ring_record *ring_record(const struct ring_end *end)
{
	return (struct ring_record *)&end->ring->records[end->offset];
}

static always_inline bool ring_ready(const struct ring_end *reader)
{
	return atomic_load_explicit(&ring_record(reader)->stamp, memory_order_acquire) ==
	       reader->key + reader->position;
}

/* 1 for a packet, which is good until ring_release(); 0 for none; -EBADMSG for nonsense. */
int ring_take(struct ring_end *reader, struct ring_packet *packet);

/* Gives back all that was taken. True if the writer has asked to be told. */
bool ring_release(struct ring_end *reader);

/* For a ring whose writer has gone: publishes what that had only committed. False if it is empty.
 */
bool ring_salvage(struct ring_end *reader);

static inline uint64_t ring_produced(const struct ring_end *reader)
{
	return atomic_load_explicit(&reader->ring->produced, memory_order_acquire);
}

static inline void ring_refuse(struct ring_end *reader)
{
	atomic_store_explicit(&reader->ring->refused, true, memory_order_relaxed);
}

#endif
