/* SPDX-License-Identifier: MIT */
/*
 * What the file of a switch holds. Each running card has a slot, the lowest that was free:
 *
 *   | table of slots | notes 0 | notes 1, rings 0-1 | notes 2, rings 0-2, rings 1-2 | ...
 *
 * Every two slots have a ring each way, at a place that follows from their numbers. So nothing is
 * allocated, and there is no lock that a stopped or killed process could hold against the others.
 *
 * A card marks the slots whose rings it uses. A slot gets a new card only when no live card has it
 * marked, so a card that is slow to notice a departure can never disturb the newcomer.
 */
#ifndef MODEL_WIRE_SLOT_H
#define MODEL_WIRE_SLOT_H

#include "model/wire/panel.h"
#include "model/wire/ring.h"
#include "model/wire/switch.h"

#define SLOTS 4096
#define SLOT_NOTES_SIZE (MODEL_NOTES * sizeof(uint64_t))

enum slot_state { SLOT_VACANT, SLOT_JOINING, SLOT_LIVE };

struct slot_set {
	_Atomic uint64_t words[SLOTS / 64];
};

struct switch_slot {
	_Alignas(2 * RING_LINE) atomic_uint state;
	atomic_uint changes; /* counts peers that came or went, and visits to the panel */
	atomic_uint listening; /* the card sleeps, and the next sender should wake it */
	atomic_uint bell; /* a futex */
	atomic_uint overwhelmed; /* it could not map the rings of some caller */
	atomic_uint notes; /* how many have pages behind them */
	_Atomic uint64_t identity; /* random above the LID; it stays when the card has gone */

	/* The card marks its peers before it touches their rings. Those who begin mark themselves.
	 */
	_Alignas(2 * RING_LINE) struct slot_set peers;
	struct slot_set callers;

	_Atomic uint64_t addresses[MODEL_GIDS][2]; /* its RoCE GIDs; zero for none */

	struct panel panel;
};

struct slot_table {
	atomic_uint used; /* no slot from here on has ever had a card, or has pages */
	struct switch_slot slots[SLOTS];
};

/* A card's own place in a switch. */
struct seat {
	struct switch_member *member;
	struct slot_table *table;
	struct switch_slot *slot;
	unsigned int index;
	uint64_t identity;
	_Atomic uint64_t *notes;
};

/* Refuses with a message. */
int seat_take(struct seat *seat, struct switch_member *member);
void seat_leave(struct seat *seat);

/* For a visitor: only the table, which is NULL if there is none yet. Refuses with a message. */
int seat_look_in(struct seat *seat, struct switch_member *member);
void seat_look_away(struct seat *seat);

/* As in struct model_ops. */
_Atomic uint64_t *seat_note(struct seat *seat, uint32_t qpn);

/* The slot of another live card; -ENOENT if there is none. */
int slot_find(const struct seat *seat, uint16_t lid);

/* False if the card has died, and then its slot is vacated; or if there is no way to tell. */
bool slot_probe(struct seat *seat, unsigned int index);

/* Where the ring from one slot to another is. It is next to the ring that leads back. */
off_t slot_ring_offset(unsigned int from, unsigned int to);
off_t slot_pair_offset(unsigned int one, unsigned int other);
off_t slot_notes_offset(unsigned int index);

void slot_ring_bell(struct switch_slot *slot);

/* Returns at @until, or once the bell differs from @seen. */
void slot_wait(struct switch_slot *slot, unsigned int seen, uint64_t until);

static inline unsigned int slots_used(const struct seat *seat)
{
	return min_u64(atomic_load(&seat->table->used), SLOTS);
}

static inline bool slot_is_live(const struct switch_slot *slot)
{
	return atomic_load(&slot->state) == SLOT_LIVE;
}

static inline bool slots_are_parted(const struct switch_slot *one, const struct switch_slot *other)
{
	return atomic_load(&one->panel.side) != atomic_load(&other->panel.side);
}

static inline uint16_t identity_lid(uint64_t identity)
{
	return (uint16_t)identity;
}

static inline bool slot_set_has(const struct slot_set *set, unsigned int index)
{
	return atomic_load(&set->words[index / 64]) >> index % 64 & 1;
}

static inline void slot_set_add(struct slot_set *set, unsigned int index)
{
	atomic_fetch_or(&set->words[index / 64], UINT64_C(1) << index % 64);
}

static inline void slot_set_remove(struct slot_set *set, unsigned int index)
{
	atomic_fetch_and(&set->words[index / 64], ~(UINT64_C(1) << index % 64));
}

#endif
