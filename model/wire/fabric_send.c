/* SPDX-License-Identifier: MIT */
/* Sending on the fabric: to one card or to all, and finding out what has become of a packet. */
#include <string.h>

#include "model/wire/fabric.h"
#include "model/wire/ring_write.h"
#include "util/clock.h"

/* A card that was polling is woken if it leaves packets lying for this long. */
#define REMINDER_PERIOD (50 * NS_PER_US)

/* As in a real switch, unreliable packets for a port that takes none for this long are dropped. */
#define STALL_LIMIT (2 * NS_PER_S)

/* 0 if the address is not that of a single card. */
static always_inline uint16_t lid_of(const struct fabric *fabric, const struct model_route *route)
{
	if (fabric->link == MODEL_LINK_IB)
		return route->dlid <= SWITCH_LID_MAX ? route->dlid : 0;
	if (memcmp(route->dmac, FABRIC_MAC_PREFIX, FABRIC_MAC_PREFIX_SIZE) != 0)
		return 0;
	return route->dmac[4] << 8 | route->dmac[5];
}

/* As an Ethernet switch does, this floods what is for a group, or an unknown address. */
static bool goes_to_all(const struct fabric *fabric, const struct model_route *route)
{
	if (fabric->link == MODEL_LINK_IB)
		return route_has_multicast_lid(route);
	return !lid_of(fabric, route);
}

/* The ring has turned a packet away with @error. True if that should wait, and not be lost. */
static never_inline bool worth_waiting(struct peer *peer, int error, bool reliable)
{
	struct fabric *fabric = peer->fabric;

	if (peer->writer.withheld)
		peer_written(peer);
	if (error != -EAGAIN) {
		fabric_complain(fabric, peer->lid, error);
		return false;
	}
	if (!peer->stalled_since || peer->stalled_on != peer->writer.consumed) {
		peer->stalled_on = peer->writer.consumed;
		peer->stalled_since = clock_now();
	}
	return peer_will_read(peer) &&
	       (reliable || fabric->now < peer->stalled_since + STALL_LIMIT);
}

/* A packet for all waits until each has room for it. */
static never_inline void *reserve_for_all(struct fabric *fabric, const struct model_route *route,
					  size_t length)
{
	for (unsigned int i = 0; i < slots_used(&fabric->seat); i++) {
		struct peer *peer = peer_by_slot(fabric, i);
		void *packet;
		const int error = peer ? ring_reserve(&peer->writer, route, length, &packet) : 0;

		if (error && worth_waiting(peer, error, false))
			return NULL;
	}
	fabric->to_all = true;
	fabric->staged_route = *route;
	return fabric->staging;
}

static never_inline void transmit_staged(struct fabric *fabric, size_t length)
{
	if (!fabric->to_all) {
		fabric->wire.counters.wire_dropped++;
		return;
	}
	list_for_each(peer, &fabric->peers, struct peer, link) {
		void *packet;

		if (!slot_is_live(peer->slot) || slots_are_parted(peer->slot, fabric->seat.slot))
			continue;
		if (ring_reserve(&peer->writer, &fabric->staged_route, length, &packet)) {
			fabric->wire.counters.wire_dropped++;
			continue;
		}
		memcpy(packet, fabric->staging, length);
		ring_commit(&peer->writer, length);
		peer_written(peer);
	}
}

/* A train goes only where there is ample room. Its packets can always go one by one instead. */
static never_inline void *reserve_for_train(struct peer *peer, const struct model_route *route,
					    size_t length)
{
	void *packet;

	if (!peer || !slot_is_live(peer->slot) || length > peer->writer.backed / 2 ||
	    ring_reserve(&peer->writer, route, length, &packet))
		return NULL;
	peer->fabric->reserved = peer;
	return packet;
}

void *fabric_reserve(struct wire *wire, const struct model_route *route, size_t length)
{
	struct fabric *fabric = fabric_of(wire);
	const uint16_t lid = lid_of(fabric, route);
	struct peer *peer = table_get(&fabric->by_lid, lid);
	void *packet;
	int error;

	fabric->reserved = NULL;
	fabric->to_all = false;
	if (route->train)
		return reserve_for_train(peer, route, length);
	if (unlikely(!peer || !slot_is_live(peer->slot))) {
		if (goes_to_all(fabric, route))
			return reserve_for_all(fabric, route, length);
		peer = lid ? peer_by_lid(fabric, lid) : NULL;
		if (!peer)
			return fabric->staging;
	}
	error = ring_reserve(&peer->writer, route, length, &packet);
	if (unlikely(error))
		return worth_waiting(peer, error, route->reliable) ? NULL : fabric->staging;
	fabric->reserved = peer;
	return packet;
}

void fabric_transmit(struct wire *wire, size_t length)
{
	struct fabric *fabric = fabric_of(wire);
	struct peer *peer = fabric->reserved;

	if (unlikely(!peer)) {
		transmit_staged(fabric, length);
		return;
	}
	ring_commit(&peer->writer, length);

	/* The reader may be waiting for the first packet of a round. The rest go together. */
	if (list_empty(&peer->written)) {
		ring_publish(&peer->writer);
		peer_written(peer);
	}
}

/*
 * A card whose program polls does not listen, and its thread notices only after a while that the
 * program has stopped. A sender that is waiting for it knows sooner. A card that is still
 * sending has not stopped: it is only busy, and waking its thread would hold it up.
 */
static never_inline void remind(struct fabric *fabric)
{
	list_for_each(peer, &fabric->unread, struct peer, unread) {
		const uint64_t consumed = ring_consumed(&peer->writer);

		if (consumed == peer->writer.end.position) {
			list_remove(&peer->unread);
		} else if (consumed == peer->last_consumed && consumed < peer->last_written &&
			   peer->reader.position == peer->last_read) {
			if (peer->reminded_of != consumed + 1)
				fabric_wake_slot(fabric, peer->slot);
			peer->reminded_of = consumed + 1;
			list_remove(&peer->unread);
		}
		peer->last_consumed = consumed;
		peer->last_read = peer->reader.position;
		peer->last_written = peer->writer.end.position;
	}
}

static void publish(struct fabric *fabric)
{
	list_for_each(peer, &fabric->written, struct peer, written)
		ring_publish(&peer->writer);
	__sync_synchronize();
	list_for_each(peer, &fabric->written, struct peer, written) {
		list_remove(&peer->written);
		if (!peer_wake_if_listening(peer) && list_empty(&peer->unread))
			list_append(&fabric->unread, &peer->unread);
	}
	if (unlikely(fabric->wire.due == TIME_NEVER))
		peers_schedule_sweep(fabric);
}

bool fabric_flush(struct wire *wire, uint64_t now)
{
	struct fabric *fabric = fabric_of(wire);

	fabric->now = now;
	if (unlikely(now >= wire->due))
		peers_sweep(fabric);
	if (!list_empty(&fabric->written))
		publish(fabric);
	if (now >= fabric->next_reminder) {
		fabric->next_reminder = now + REMINDER_PERIOD;
		remind(fabric);
	}
	return true;
}

static uint64_t read_note(const struct peer *peer, uint32_t qpn)
{
	if (qpn >= min_u64(atomic_load(&peer->slot->notes), MODEL_NOTES))
		return 0;
	return atomic_load(&peer->notes[qpn]);
}

/*
 * A request and its answer pass through three queues: the ring to the peer, the peer's own, and the
 * ring back. Each is first in, first out, so the inquiry follows them through one after another,
 * and comes to an end however busy the two cards are.
 */
enum { INQUIRY_OUTWARD, INQUIRY_HOMEWARD };

bool fabric_in_transit(struct wire *wire, const struct model_route *route, uint32_t qpn,
		       struct model_inquiry *inquiry)
{
	struct fabric *fabric = fabric_of(wire);
	struct peer *peer = table_get(&fabric->by_lid, lid_of(fabric, route));

	if (!peer)
		return false;
	if (!inquiry->card)
		inquiry->note = read_note(peer, qpn);

	/* If it has just been found dead, its last packets and its notes are still to be read. */
	if (!peer_will_read(peer) || !slot_is_live(peer->slot))
		return !slot_is_live(peer->slot);

	if (inquiry->card != peer->reader.key)
		*inquiry = (struct model_inquiry){ .card = peer->reader.key,
						   .stage = INQUIRY_OUTWARD,
						   .note = inquiry->note,
						   .mark = peer->writer.end.position };
	if (inquiry->stage == INQUIRY_OUTWARD) {
		if (ring_consumed(&peer->writer) < inquiry->mark)
			return true;
		inquiry->note = read_note(peer, qpn);
		if (inquiry->note & MODEL_NOTE_ANSWERING)
			return true;
		inquiry->stage = INQUIRY_HOMEWARD;
		inquiry->mark = ring_produced(&peer->reader);
	}
	return !peer->broken && peer->reader.position < inquiry->mark;
}
