/* SPDX-License-Identifier: MIT */
/*
 * What the files of the fabric share. The fabric joins the cards of one machine. No process runs
 * it: a sender finds the slot of the card that an address names, and writes into the ring to it.
 */
#ifndef MODEL_WIRE_FABRIC_H
#define MODEL_WIRE_FABRIC_H

#include "model/wire/slot.h"
#include "model/wire/wire.h"
#include "util/list.h"
#include "util/table.h"

/* Another card, with the ring to it and the ring from it. */
struct peer {
	struct ring_writer writer;
	struct ring_end reader; /* its key is the peer's identity */
	struct list link, written, unread; /* in the fabric's lists: peers, written and unread */
	struct switch_slot *slot;
	bool broken; /* its ring holds nonsense */
	bool streaming; /* the last look at its ring found a packet */

	struct fabric *fabric;
	unsigned int index;
	uint16_t lid;
	const _Atomic uint64_t *notes;

	uint64_t reminded_of; /* the reader's position when it was last woken, plus 1 */
	uint64_t last_consumed, last_written, last_read; /* at the last look for unread packets */
	uint64_t stalled_on, stalled_since;
	uint64_t next_probe;
	bool alive; /* at the last probe */
	uint64_t traffic; /* the sum of both positions, at the last sweep */
	bool settled; /* it has been idle since, and the ring to it has shrunk */
};

struct fabric {
	struct wire wire;
	struct seat seat;
	enum model_link link;
	uint64_t now;

	struct peer *reserved; /* NULL if the packet is in @staging */
	bool to_all; /* it then goes to every card, by @staged_route, or else to none */
	struct list written; /* since the last flush */
	struct list unread; /* as far as is known */
	uint64_t next_reminder;
	uint64_t no_growth_until;
	bool complained;

	struct list peers;
	unsigned int changes_seen, bell_seen;
	bool input_waits;

	struct switch_member own_member; /* unless the caller has one that outlasts the card */
	struct peer *peer_at[SLOTS];
	struct table by_lid; /* those that were live when last seen */
	struct model_route staged_route;
	uint8_t staging[WIRE_PACKET_MAX];
};

static inline struct fabric *fabric_of(struct wire *wire)
{
	return container_of(wire, struct fabric, wire);
}

static inline void fabric_wake_slot(struct fabric *fabric, struct switch_slot *slot)
{
	fabric->wire.counters.wire_wakeups++;
	slot_ring_bell(slot);
}

/*
 * A full barrier stands between the caller's news and this look at the flag, as one does between
 * the sleeper's setting the flag and its last look for news. One of the two sees the other.
 */
static inline bool peer_wake_if_listening(struct peer *peer)
{
	if (!atomic_load(&peer->slot->listening) || !atomic_exchange(&peer->slot->listening, false))
		return false;
	fabric_wake_slot(peer->fabric, peer->slot);
	return true;
}

/* Has the next flush show the peer what was written. */
static inline void peer_written(struct peer *peer)
{
	if (list_empty(&peer->written))
		list_append(&peer->fabric->written, &peer->written);
}

static inline bool peer_ready(const struct peer *peer)
{
	return !peer->broken && ring_ready(&peer->reader);
}

/* peer.c */

/* The live card with that LID, or in that slot; NULL if there is none, or no way to it. */
struct peer *peer_by_lid(struct fabric *fabric, uint16_t lid);
struct peer *peer_by_slot(struct fabric *fabric, unsigned int index);

/* Whether what is in the ring to @peer will be read, however late. */
bool peer_will_read(struct peer *peer);

/* Opens the rings of new callers, and frees those of the departed once they have been read. */
void peers_review(struct fabric *fabric) cold_path;

/* Shrinks the rings of peers that have fallen quiet, and finds those that have died. */
void peers_sweep(struct fabric *fabric) cold_path;
void peers_schedule_sweep(struct fabric *fabric);
void peers_close(struct fabric *fabric);

void fabric_complain(struct fabric *fabric, uint16_t lid, int error) cold_path;

/* fabric_send.c: the operations of struct wire_ops with those names. */
void *fabric_reserve(struct wire *wire, const struct model_route *route, size_t length);
void fabric_transmit(struct wire *wire, size_t length);
bool fabric_flush(struct wire *wire, uint64_t now);
bool fabric_in_transit(struct wire *wire, const struct model_route *route, uint32_t qpn,
		       struct model_inquiry *inquiry);

/* A card's MAC is a locally administered address, which ends in its LID. */
#define FABRIC_MAC_PREFIX "\x02\xba\x5e\x00"
#define FABRIC_MAC_PREFIX_SIZE 4

#define FIRST_MULTICAST_LID 0xc000
#define PERMISSIVE_LID 0xffff

static inline bool route_has_multicast_lid(const struct model_route *route)
{
	return route->global && route->dlid >= FIRST_MULTICAST_LID && route->dlid != PERMISSIVE_LID;
}

#endif
