/* SPDX-License-Identifier: MIT */
/* The fabric as a wire: plugging a card in, receiving, and sleeping. */
#include "model/wire/fabric.h"

#include <string.h>

#include "util/clock.h"
#include "util/heap.h"
#include "util/log.h"

#define RECEIVE_BATCH 16 /* from each ring, in one call */

static bool peers_changed(const struct fabric *fabric)
{
	return atomic_load(&fabric->seat.slot->changes) != fabric->changes_seen;
}

/*
 * A program that polls gets the first packet after a pause by itself. A look at the next record
 * would first have to fetch that from the writer's core.
 */
static unsigned int receive_from(struct fabric *fabric, struct peer *peer, wire_sink *sink,
				 void *opaque)
{
	const unsigned int most = fabric->wire.hurried && !peer->streaming ? 1 : RECEIVE_BATCH;
	struct ring_packet packet;
	unsigned int count = 0;
	int found = 0;

	while (count < most && (found = ring_take(&peer->reader, &packet)) > 0) {
		if (fabric->link == MODEL_LINK_IB) {
			packet.route.slid = peer->lid;
			if (likely(!route_has_multicast_lid(&packet.route)))
				packet.route.dlid = identity_lid(fabric->seat.identity);
		}
		sink(opaque, &packet.route, packet.data, packet.length);
		count++;
	}
	peer->streaming = count == most;
	__builtin_prefetch(ring_record(&peer->reader));
	if (unlikely(found < 0)) {
		fabric->wire.counters.wire_malformed++;
		peer->broken = true;
		ring_refuse(&peer->reader);
	}
	if (ring_release(&peer->reader))
		peer_wake_if_listening(peer);
	if (unlikely(fabric->wire.due == TIME_NEVER))
		peers_schedule_sweep(fabric);
	return count;
}

static unsigned int fabric_receive(struct wire *wire, wire_sink *sink, void *opaque)
{
	struct fabric *fabric = fabric_of(wire);
	unsigned int count = 0;

	if (unlikely(peers_changed(fabric)))
		peers_review(fabric);
	list_for_each(peer, &fabric->peers, struct peer, link) {
		if (peer_ready(peer))
			count += receive_from(fabric, peer, sink, opaque);
		else
			peer->streaming = false;
	}
	return count;
}

static bool fabric_has_input(struct wire *wire)
{
	struct fabric *fabric = fabric_of(wire);

	list_for_each(peer, &fabric->peers, struct peer, link) {
		if (peer_ready(peer))
			return true;
		peer->streaming = false;
	}
	return peers_changed(fabric);
}

static void fabric_listen(struct wire *wire, bool for_input)
{
	struct fabric *fabric = fabric_of(wire);
	struct switch_slot *slot = fabric->seat.slot;

	fabric->bell_seen = atomic_load(&slot->bell);
	fabric->input_waits = false;
	if (for_input != atomic_load(&slot->listening))
		atomic_store(&slot->listening, for_input);
	if (!for_input)
		return;
	__sync_synchronize();
	fabric->input_waits = fabric_has_input(wire);
}

static void fabric_sleep(struct wire *wire, uint64_t until)
{
	struct fabric *fabric = fabric_of(wire);
	struct switch_slot *slot = fabric->seat.slot;

	if (!fabric->input_waits)
		slot_wait(slot, fabric->bell_seen, until);
	if (atomic_load(&slot->listening))
		atomic_store(&slot->listening, false);
}

static void fabric_wake(struct wire *wire)
{
	fabric_wake_slot(fabric_of(wire), fabric_of(wire)->seat.slot);
}

static _Atomic uint64_t *fabric_note(struct wire *wire, uint32_t qpn)
{
	return seat_note(&fabric_of(wire)->seat, qpn);
}

static void fabric_unplug(struct wire *wire)
{
	switch_unplug(fabric_of(wire)->seat.member);
}

static void fabric_abandon(struct wire *wire)
{
	switch_abandon(fabric_of(wire)->seat.member);
}

static void fabric_close(struct wire *wire)
{
	struct fabric *fabric = fabric_of(wire);

	peers_close(fabric);
	seat_leave(&fabric->seat);
	if (fabric->seat.member == &fabric->own_member)
		switch_leave(&fabric->own_member);
	heap_free(fabric);
}

static const struct wire_ops fabric_ops = {
	.reserve = fabric_reserve,
	.transmit = fabric_transmit,
	.flush = fabric_flush,
	.receive = fabric_receive,
	.has_input = fabric_has_input,
	.note = fabric_note,
	.in_transit = fabric_in_transit,
	.listen = fabric_listen,
	.sleep = fabric_sleep,
	.wake = fabric_wake,
	.unplug = fabric_unplug,
	.abandon = fabric_abandon,
	.close = fabric_close,
};

void fabric_describe(const struct switch_member *member, struct model_config *config)
{
	config->lid = member->lid;
	memcpy(config->mac, FABRIC_MAC_PREFIX, FABRIC_MAC_PREFIX_SIZE);
	config->mac[4] = member->lid >> 8;
	config->mac[5] = member->lid & 0xff;
	config->guid = wire_guid(config->mac);
	config->mtu = 4096;
	config->longest_train = MODEL_TRAIN_MAX;
}

int fabric_attach(struct switch_member *member, struct model_config *config, struct wire **wire)
{
	struct fabric *fabric = heap_alloc(sizeof(*fabric));
	int error;

	if (!fabric)
		return refuse(ENOMEM, "no memory to join the fabric");
	error = seat_take(&fabric->seat, member);
	if (error) {
		heap_free(fabric);
		return error;
	}
	fabric->wire.ops = &fabric_ops;
	fabric->wire.due = TIME_NEVER;
	fabric->link = member->link;
	fabric->now = clock_now();
	fabric->changes_seen = atomic_load(&fabric->seat.slot->changes) - 1;
	list_init(&fabric->written);
	list_init(&fabric->unread);
	list_init(&fabric->peers);
	fabric_describe(member, config);
	*wire = &fabric->wire;
	return 0;
}

int fabric_open(const char *name, struct model_config *config, struct wire **wire)
{
	struct switch_member member;
	int error = switch_join(name, config->link, &member);

	if (error)
		return error;
	error = fabric_attach(&member, config, wire);
	if (error) {
		switch_leave(&member);
		return error;
	}
	fabric_of(*wire)->own_member = member;
	fabric_of(*wire)->seat.member = &fabric_of(*wire)->own_member;
	return 0;
}

size_t fabric_lids(struct wire *wire, uint16_t *lids, size_t most)
{
	const struct seat *seat = &fabric_of(wire)->seat;
	size_t count = 0;

	for (unsigned int i = 0; i < slots_used(seat) && count < most; i++)
		if (slot_is_live(&seat->table->slots[i]))
			lids[count++] = identity_lid(atomic_load(&seat->table->slots[i].identity));
	return count;
}
