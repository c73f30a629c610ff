/* SPDX-License-Identifier: MIT */
/* Taking a slot in a switch, and vacating it for a card that leaves or has died. */
#include "model/wire/slot.h"

#include <linux/futex.h>
#include <string.h>

#include "model/wire/sys.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/rng.h"

#define TABLE_SIZE (12 * MIB)
#define NOTES_PER_PAGE (4 * KIB / sizeof(uint64_t))

_Static_assert(sizeof(struct slot_table) <= TABLE_SIZE, "the table fits its place");
_Static_assert(SLOT_NOTES_SIZE == RING_SIZE, "all that follows the table has one size");

off_t slot_notes_offset(unsigned int index)
{
	return (off_t)(TABLE_SIZE + (size_t)index * index * RING_SIZE);
}

off_t slot_pair_offset(unsigned int one, unsigned int other)
{
	return slot_notes_offset(max_u64(one, other)) +
	       (off_t)((1 + 2 * min_u64(one, other)) * RING_SIZE);
}

off_t slot_ring_offset(unsigned int from, unsigned int to)
{
	return slot_pair_offset(from, to) + (from > to ? (off_t)RING_SIZE : 0);
}

void slot_ring_bell(struct switch_slot *slot)
{
	atomic_fetch_add(&slot->bell, 1);
	syscall(SYS_futex, &slot->bell, FUTEX_WAKE, 1, NULL, NULL, 0);
}

void slot_wait(struct switch_slot *slot, unsigned int seen, uint64_t until)
{
	const struct timespec deadline = clock_timespec(until);

	syscall(SYS_futex, &slot->bell, FUTEX_WAIT_BITSET, seen,
		until == TIME_NEVER ? NULL : &deadline, NULL, FUTEX_BITSET_MATCH_ANY);
}

static bool has_marked(const struct switch_slot *slot, unsigned int index)
{
	return slot_set_has(&slot->callers, index) || slot_set_has(&slot->peers, index);
}

/* With the slot's lock. A live peer may have packets left to read, so it frees the rings itself. */
static void vacate(struct seat *seat, unsigned int index)
{
	struct switch_slot *slots = seat->table->slots;

	atomic_store(&slots[index].state, SLOT_VACANT);
	for (unsigned int other = 0; other < slots_used(seat); other++) {
		if (slot_is_live(&slots[other]) && has_marked(&slots[other], index)) {
			atomic_fetch_add(&slots[other].changes, 1);
			if (atomic_exchange(&slots[other].listening, false))
				slot_ring_bell(&slots[other]);
		} else if (has_marked(&slots[index], other)) {
			switch_punch(seat->member, slot_pair_offset(index, other), 2 * RING_SIZE);
		}
	}
}

bool slot_probe(struct seat *seat, unsigned int index)
{
	const int error = switch_lock(seat->member, SWITCH_LOCK_SLOT(index));

	if (error)
		return error == -EAGAIN;
	if (atomic_load(&seat->table->slots[index].state) != SLOT_VACANT)
		vacate(seat, index);
	switch_unlock(seat->member, SWITCH_LOCK_SLOT(index));
	return false;
}

static void probe_all(struct seat *seat)
{
	for (unsigned int i = 0; i < slots_used(seat); i++)
		if (atomic_load(&seat->table->slots[i].state) != SLOT_VACANT)
			slot_probe(seat, i);
}

int slot_find(const struct seat *seat, uint16_t lid)
{
	for (unsigned int i = 0; i < slots_used(seat); i++) {
		const struct switch_slot *slot = &seat->table->slots[i];

		if (slot != seat->slot && slot_is_live(slot) &&
		    identity_lid(atomic_load(&slot->identity)) == lid)
			return (int)i;
	}
	return -ENOENT;
}

static bool is_marked_by_any(const struct seat *seat, unsigned int index)
{
	for (unsigned int i = 0; i < slots_used(seat); i++)
		if (slot_is_live(&seat->table->slots[i]) &&
		    has_marked(&seat->table->slots[i], index))
			return true;
	return false;
}

/* Makes the file hold the slot, with its notes and its rings to lower slots. */
static int make_room(struct seat *seat, unsigned int index)
{
	unsigned int used = atomic_load(&seat->table->used);
	int error = switch_extend(seat->member, slot_notes_offset(index + 1));

	if (!error)
		error = switch_back(seat->table, offsetof(struct slot_table, slots) +
							 (index + 1) * sizeof(struct switch_slot));
	while (!error && used <= index &&
	       !atomic_compare_exchange_weak(&seat->table->used, &used, index + 1))
		continue;
	return error;
}

static int clear_rings_and_notes(struct seat *seat, unsigned int index)
{
	const off_t start = slot_notes_offset(index);
	int error = switch_punch(seat->member, start, slot_notes_offset(index + 1) - start);

	for (unsigned int i = index + 1; !error && i < slots_used(seat); i++)
		error = switch_punch(seat->member, slot_pair_offset(index, i), 2 * RING_SIZE);
	return error;
}

static void go_live(struct seat *seat, unsigned int index)
{
	struct rng rng = { clock_now() ^ (uint64_t)getpid() << 40 };
	struct switch_slot *slot = &seat->table->slots[index];

	for (size_t i = 0; i < ARRAY_SIZE(slot->peers.words); i++) {
		atomic_store_explicit(&slot->peers.words[i], 0, memory_order_relaxed);
		atomic_store_explicit(&slot->callers.words[i], 0, memory_order_relaxed);
	}
	for (size_t i = 0; i < MODEL_GIDS; i++)
		slot->addresses[i][0] = slot->addresses[i][1] = 0;
	memset(&slot->panel, 0, sizeof(slot->panel));
	atomic_store(&slot->listening, false);
	atomic_store(&slot->overwhelmed, false);
	atomic_store(&slot->notes, 0);

	/* With the top bit alone of the first two set, no stamp in a ring is ever 0. */
	seat->identity = UINT64_C(1) << 63 | rng_next(&rng) >> 18 << 16 | seat->member->lid;
	seat->slot = slot;
	seat->index = index;
	atomic_store(&slot->identity, seat->identity);
	atomic_store(&slot->state, SLOT_LIVE);
}

/*
 * With the slot's lock; -EAGAIN if the slot is not free after all. A card marks a slot and then
 * reads its state, and here the order is the reverse, so one of the two sees the other.
 */
static int occupy(struct seat *seat, unsigned int index)
{
	struct switch_slot *slot = &seat->table->slots[index];
	int error = make_room(seat, index);

	if (error)
		return error;
	if (atomic_load(&slot->state) != SLOT_VACANT)
		vacate(seat, index);
	atomic_store(&slot->state, SLOT_JOINING);
	error = is_marked_by_any(seat, index) ? -EAGAIN : clear_rings_and_notes(seat, index);
	if (!error &&
	    !(seat->notes = switch_map(seat->member, slot_notes_offset(index), SLOT_NOTES_SIZE)))
		error = -ENOMEM;
	if (error)
		atomic_store(&slot->state, SLOT_VACANT);
	else
		go_live(seat, index);
	return error;
}

static int find_free_slot(struct seat *seat)
{
	int error = -EAGAIN;

	probe_all(seat);
	for (unsigned int i = 0; i < SLOTS && error == -EAGAIN; i++) {
		if (i < slots_used(seat) && slot_is_live(&seat->table->slots[i]))
			continue;
		error = switch_lock(seat->member, SWITCH_LOCK_SLOT(i));
		if (error)
			continue;
		error = occupy(seat, i);
		if (error)
			switch_unlock(seat->member, SWITCH_LOCK_SLOT(i));
	}
	return error;
}

static int explain(int error, const char *path)
{
	if (error == -EAGAIN)
		return refuse(ENOSPC,
			      "the fabric has its limit of %d cards; choose another --fabric",
			      SLOTS);
	if (error == -EFBIG)
		return refuse(EFBIG,
			      "the limit on a file's size keeps %s, a sparse file, from holding "
			      "another card; raise it with `ulimit -f`",
			      path);
	return refuse(-error, "no room for a card in %s: %s", path, strerror(-error));
}

int seat_take(struct seat *seat, struct switch_member *member)
{
	int error = switch_extend(member, TABLE_SIZE);

	*seat = (struct seat){ .member = member };
	if (!error && !(seat->table = switch_map(member, 0, TABLE_SIZE)))
		error = -ENOMEM;
	if (!error)
		error = switch_back(seat->table, sizeof(seat->table->used));
	if (!error)
		error = find_free_slot(seat);
	if (!error)
		return 0;
	switch_unmap(seat->table, TABLE_SIZE);
	return explain(error, member->path);
}

/* The notes stay, for peers to read. The slot's next card clears them. */
void seat_leave(struct seat *seat)
{
	vacate(seat, seat->index);
	switch_unlock(seat->member, SWITCH_LOCK_SLOT(seat->index));
	probe_all(seat);
	switch_unmap(seat->notes, SLOT_NOTES_SIZE);
	switch_unmap(seat->table, TABLE_SIZE);
}

int seat_look_in(struct seat *seat, struct switch_member *member)
{
	struct stat status;

	*seat = (struct seat){ .member = member };
	if (!fstat(switch_fd(member), &status) && status.st_size < (off_t)TABLE_SIZE)
		return 0;
	seat->table = switch_map(member, 0, TABLE_SIZE);
	if (seat->table && !switch_back(seat->table, sizeof(seat->table->used)))
		return 0;
	seat_look_away(seat);
	return refuse(ENOMEM, "cannot map %s: memory or /dev/shm is full", member->path);
}

void seat_look_away(struct seat *seat)
{
	switch_unmap(seat->table, TABLE_SIZE);
	seat->table = NULL;
}

_Atomic uint64_t *seat_note(struct seat *seat, uint32_t qpn)
{
	const size_t count = align_up(qpn + 1, NOTES_PER_PAGE);

	if (qpn >= MODEL_NOTES)
		return NULL;
	if (count > atomic_load(&seat->slot->notes)) {
		if (switch_back(seat->notes, count * sizeof(*seat->notes)))
			return NULL;
		atomic_store(&seat->slot->notes, count);
	}
	return &seat->notes[qpn];
}
