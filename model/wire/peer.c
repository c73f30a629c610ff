/* SPDX-License-Identifier: MIT */
/* The life of the rings between this card and another: opening, shrinking and freeing them. */
#include <string.h>

#include "model/wire/fabric.h"
#include "util/clock.h"
#include "util/heap.h"
#include "util/log.h"

/* How often a card that is being waited for is asked whether it lives. That is a system call. */
#define PROBE_PERIOD (20 * NS_PER_MS)

/* A peer that is quiet from one sweep to the next counts as idle. */
#define SWEEP_PERIOD (200 * NS_PER_MS)

/* How long it is believed that /dev/shm has no room to spare. */
#define SHORTAGE_MEMORY (10 * NS_PER_MS)

void fabric_complain(struct fabric *fabric, uint16_t lid, int error)
{
	if (!fabric->complained)
		log_line("model: packets to or from LID %u are being lost: %s", lid,
			 error == -ENOSPC ? "/dev/shm is full" : strerrordesc_np(-error));
	fabric->complained = true;
}

static bool grow_ring(struct ring_writer *writer, size_t size, bool needed)
{
	struct fabric *fabric = container_of(writer, struct peer, writer)->fabric;

	if (needed)
		return !switch_back(writer->end.ring, size);
	if (fabric->now < fabric->no_growth_until)
		return false;
	if (switch_has_spare_room(fabric->seat.member) && !switch_back(writer->end.ring, size))
		return true;
	fabric->no_growth_until = fabric->now + SHORTAGE_MEMORY;
	return false;
}

static void unmap_peer(struct peer *peer)
{
	switch_unmap(peer->writer.end.ring, RING_SIZE);
	switch_unmap(peer->reader.ring, RING_SIZE);
	switch_unmap((void *)peer->notes, SLOT_NOTES_SIZE);
	heap_free(peer);
}

/* Both rings get their pages now, so that whoever can be asked can also answer. */
static int map_peer(struct seat *seat, struct peer *peer)
{
	struct ring *out =
		switch_map(seat->member, slot_ring_offset(seat->index, peer->index), RING_SIZE);
	struct ring *in =
		switch_map(seat->member, slot_ring_offset(peer->index, seat->index), RING_SIZE);

	ring_start(&peer->writer, out, seat->identity, grow_ring);
	peer->reader.ring = in;
	peer->notes = switch_map(seat->member, slot_notes_offset(peer->index), SLOT_NOTES_SIZE);
	if (!out || !in || !peer->notes)
		return switch_fd(seat->member) < 0 ? -EBADF : -ENOMEM;
	return switch_back(out, RING_SMALLEST) ?: switch_back(in, RING_SMALLEST);
}

/* The slot must be marked, so that it keeps its card's identity. */
static struct peer *open_peer(struct fabric *fabric, unsigned int index)
{
	struct switch_slot *slot = &fabric->seat.table->slots[index];
	const uint64_t identity = atomic_load(&slot->identity);
	struct peer *peer = heap_alloc(sizeof(*peer));
	int error = -ENOMEM;

	if (peer) {
		peer->index = index;
		error = map_peer(&fabric->seat, peer);
	}
	if (error) {
		fabric_complain(fabric, identity_lid(identity), error);
		if (peer)
			unmap_peer(peer);
		return NULL;
	}
	peer->fabric = fabric;
	peer->slot = slot;
	peer->lid = identity_lid(identity);
	peer->reader.key = identity;
	list_init(&peer->written);
	list_init(&peer->unread);
	list_append(&fabric->peers, &peer->link);
	fabric->peer_at[index] = peer;
	slot_set_add(&fabric->seat.slot->peers, index);
	return peer;
}

static void forget_lid(struct fabric *fabric, const struct peer *peer)
{
	if (table_get(&fabric->by_lid, peer->lid) == peer)
		table_remove(&fabric->by_lid, peer->lid);
}

static void close_peer(struct fabric *fabric, struct peer *peer)
{
	forget_lid(fabric, peer);
	fabric->peer_at[peer->index] = NULL;
	list_remove(&peer->link);
	list_remove(&peer->written);
	list_remove(&peer->unread);
	unmap_peer(peer);
}

void peers_close(struct fabric *fabric)
{
	list_for_each(peer, &fabric->peers, struct peer, link)
		close_peer(fabric, peer);
	table_release(&fabric->by_lid);
}

struct peer *peer_by_slot(struct fabric *fabric, unsigned int index)
{
	struct seat *seat = &fabric->seat;
	struct switch_slot *slot = &seat->table->slots[index];
	struct peer *peer = fabric->peer_at[index];

	if (index == seat->index || !slot_is_live(slot) || slots_are_parted(slot, seat->slot))
		return NULL;
	if (peer)
		return peer;

	slot_set_add(&seat->slot->peers, index);
	peer = slot_is_live(slot) ? open_peer(fabric, index) : NULL;
	if (!peer) {
		slot_set_remove(&seat->slot->peers, index);
		return NULL;
	}
	slot_set_add(&slot->callers, seat->index);
	atomic_fetch_add(&slot->changes, 1);
	return peer;
}

struct peer *peer_by_lid(struct fabric *fabric, uint16_t lid)
{
	struct peer *peer = table_get(&fabric->by_lid, lid);
	int index;

	if (peer && slot_is_live(peer->slot))
		return peer;
	if (peer)
		forget_lid(fabric, peer);
	index = slot_find(&fabric->seat, lid);
	peer = index < 0 ? NULL : peer_by_slot(fabric, index);
	if (!peer || peer->lid != lid)
		return NULL;

	/* If this fails, the next packet only has to search again. */
	table_insert(&fabric->by_lid, lid, peer);
	return peer;
}

bool peer_will_read(struct peer *peer)
{
	struct fabric *fabric = peer->fabric;

	if (fabric->now >= peer->next_probe) {
		peer->next_probe = fabric->now + PROBE_PERIOD;
		peer->alive = slot_probe(&fabric->seat, peer->index);
	}
	if (!peer->alive || ring_refused(&peer->writer))
		return false;
	return !atomic_load(&peer->slot->overwhelmed) ||
	       slot_set_has(&peer->slot->peers, fabric->seat.index);
}

/* False while the card that has gone has packets left to read. */
static bool see_off(struct fabric *fabric, struct peer *peer)
{
	struct seat *seat = &fabric->seat;
	const unsigned int index = peer->index;

	if (!peer->broken && ring_salvage(&peer->reader))
		return false;
	if (fabric->wire.departed)
		fabric->wire.departed(fabric->wire.opaque, peer->lid, peer->notes,
				      min_u64(atomic_load(&peer->slot->notes), MODEL_NOTES));
	close_peer(fabric, peer);
	switch_punch(seat->member, slot_pair_offset(seat->index, index), 2 * RING_SIZE);
	slot_set_remove(&seat->slot->callers, index);
	slot_set_remove(&seat->slot->peers, index);
	return true;
}

static void attend(struct fabric *fabric)
{
	if (fabric->wire.attend)
		fabric->wire.attend(fabric->wire.opaque, &fabric->seat.slot->panel);
}

/* A peer that is not in by_lid is looked up for each packet, and that heeds a partition. */
void peers_review(struct fabric *fabric)
{
	struct seat *seat = &fabric->seat;
	bool again = false, overwhelmed = false;
	unsigned int asked;

	fabric->changes_seen = atomic_load(&seat->slot->changes);
	asked = atomic_load(&seat->slot->panel.asked);
	for (unsigned int i = 0; i < slots_used(seat); i++) {
		struct peer *peer = fabric->peer_at[i];

		if (!peer && i != seat->index && slot_set_has(&seat->slot->callers, i)) {
			peer = open_peer(fabric, i);
			overwhelmed |= !peer;
		}
		if (peer && !slot_is_live(peer->slot))
			again |= !see_off(fabric, peer);
		else if (peer && slots_are_parted(peer->slot, seat->slot))
			forget_lid(fabric, peer);
	}
	attend(fabric);
	atomic_store(&seat->slot->panel.answered, asked);
	fabric->changes_seen -= again;
	atomic_store(&seat->slot->overwhelmed, overwhelmed);
	peers_schedule_sweep(fabric);
}

void peers_schedule_sweep(struct fabric *fabric)
{
	fabric->wire.due = min_u64(fabric->wire.due, fabric->now + SWEEP_PERIOD);
}

/* False if the peer has yet to read something. */
static bool shrink(struct fabric *fabric, struct peer *peer)
{
	struct seat *seat = &fabric->seat;
	const uint64_t before = peer->writer.end.position;
	const int shrunk = ring_shrink(&peer->writer);

	if (shrunk > 0)
		switch_punch(seat->member,
			     slot_ring_offset(seat->index, peer->index) + (off_t)RING_SMALLEST,
			     RING_SIZE - RING_SMALLEST);

	/* A peer that slept through the end of a lap would look busy, and never time out. */
	if (peer->writer.withheld || peer->writer.end.position != before)
		peer_written(peer);
	return shrunk >= 0;
}

static uint64_t traffic(const struct peer *peer)
{
	return peer->writer.end.position + peer->reader.position;
}

void peers_sweep(struct fabric *fabric)
{
	bool again = false;

	list_for_each(peer, &fabric->peers, struct peer, link) {
		if (traffic(peer) != peer->traffic)
			peer->settled = false;
		else if (!peer->settled)
			peer->settled = !peer_will_read(peer) || shrink(fabric, peer);
		peer->traffic = traffic(peer);
		again |= !peer->settled;
	}
	attend(fabric); /* so that the report of a process that is then stopped is recent */
	fabric->wire.due = TIME_NEVER;
	if (atomic_load(&fabric->seat.slot->overwhelmed))
		atomic_fetch_add(&fabric->seat.slot->changes, 1); /* to try again */
	if (again)
		peers_schedule_sweep(fabric);
}
