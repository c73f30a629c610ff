/* SPDX-License-Identifier: MIT */
/* Which addresses are pinned, by whom, and where each part of a pin now lies. */
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "model/host/internal.h"
#include "model/host/pieces.h"
#include "util/fd.h"
#include "util/guard.h"
#include "util/heap.h"
#include "util/intercept.h"
#include "util/log.h"

enum { FREE, TAKEN, AWAITED };

static struct {
	/* Guards the two below. No mutex, for a sanitizer's own munmap() takes it too. */
	atomic_uint lock;
	struct tree pieces; /* by address */
	struct list owners; /* changing it takes @stopping as well */

	pthread_mutex_t stopping; /* taken before the hosts' locks */
	_Atomic uint64_t taken;
	_Atomic long process; /* 0 until something is pinned */
} table = { .owners = LIST_INITIALIZER(table.owners), .stopping = PTHREAD_MUTEX_INITIALIZER };

/* How many of those locks this thread has or wants. Its own calls then go straight to the kernel.
 */
static _Thread_local volatile unsigned int depth;

void pieces_lock(void)
{
	unsigned int expected = FREE;

	depth++;
	if (atomic_compare_exchange_strong(&table.lock, &expected, TAKEN))
		return;
	while (atomic_exchange(&table.lock, AWAITED) != FREE)
		direct_call(SYS_futex, &table.lock, FUTEX_WAIT_PRIVATE, AWAITED);
}

void pieces_unlock(void)
{
	if (atomic_exchange(&table.lock, FREE) == AWAITED)
		direct_call(SYS_futex, &table.lock, FUTEX_WAKE_PRIVATE, 1);
	depth--;
}

void pieces_stop_cards(void)
{
	depth++;
	pthread_mutex_lock(&table.stopping);
	list_for_each(owner, &table.owners, struct pin_owner, link)
		host_lock_plainly(owner->host);
	pieces_lock();
}

void pieces_resume_cards(void)
{
	pieces_unlock();
	list_for_each(owner, &table.owners, struct pin_owner, link) {
		model_dma_changed(owner->host->model);
		host_unlock(owner->host);
	}
	pthread_mutex_unlock(&table.stopping);
	depth--;
}

/* glibc notes in a mutex who holds it, which costs the data path nothing more. */
struct pin_owner *pieces_running_owner(void)
{
	const long thread = direct_call(SYS_gettid, 0);

	list_for_each(owner, &table.owners, struct pin_owner, link)
		if (__atomic_load_n(&owner->host->lock.__data.__owner, __ATOMIC_RELAXED) == thread)
			return owner;
	return NULL;
}

static void forget_in_child(void)
{
	table.process = 0;
	table.lock = FREE;
	table.pieces = (struct tree){ 0 };
	list_init(&table.owners);
	pthread_mutex_init(&table.stopping, NULL);
	shelters_forget();
}

static void start_watching(void)
{
	pthread_atfork(NULL, NULL, forget_in_child);
	guard_set_rescuer(shelters_rescue);
	guard_hold_signals();
	pin_watch_calls();
	fd_watch_calls();
}

int host_start_pinning(struct host *host)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct pin_owner *owner = heap_alloc(sizeof(*owner));

	if (!owner)
		return refuse(ENOMEM, "no memory for the model");
	pthread_once(&once, start_watching);
	intercept_install();
	owner->host = host;
	pieces_stop_cards();
	if (host->iommu.pins) {
		heap_free(owner); /* another thread was quicker */
	} else {
		host_lock_plainly(host);
		list_append(&table.owners, &owner->link);
		table.process = getpid();
		host->iommu.pins = owner;
	}
	pieces_resume_cards();
	return 0;
}

void pin_owner_leave(struct pin_owner *owner)
{
	if (!owner)
		return;
	pthread_mutex_lock(&table.stopping);
	pieces_lock();
	list_remove(&owner->link);
	pieces_unlock();
	pthread_mutex_unlock(&table.stopping);
}

void pin_owner_destroy(struct pin_owner *owner)
{
	if (owner)
		pins_sweep();
	heap_free(owner);
}

static struct piece *piece_at(struct range *address)
{
	return address ? container_of(address, struct piece, address) : NULL;
}

static struct piece *piece_of(const struct pin *pin, uint64_t offset)
{
	return container_of(tree_first_disjoint(&pin->pieces, offset, offset + 1), struct piece,
			    offset);
}

static void insert(struct piece *piece)
{
	tree_insert(&piece->pin->pieces, &piece->offset);
	tree_insert(&table.pieces, &piece->address);
}

static void withdraw(struct piece *piece)
{
	tree_remove(&piece->pin->pieces, &piece->offset);
	tree_remove(&table.pieces, &piece->address);
}

bool pin_take(struct pin *pin, struct pin_owner *owner, void *memory, uint64_t length)
{
	struct piece *piece = heap_alloc(sizeof(*piece));

	if (!piece)
		return false;
	*pin = (struct pin){ .owner = owner };
	piece->pin = pin;
	piece->offset.end = length;
	piece->address.start = (uintptr_t)memory;
	piece->address.end = (uintptr_t)memory + length;
	pieces_lock();
	insert(piece);
	table.taken++;
	pieces_unlock();
	return true;
}

uint64_t pins_taken(void)
{
	return table.taken;
}

void pin_drop(struct pin *pin)
{
	pieces_lock();
	while (pin->pieces.root) {
		struct piece *piece = container_of(pin->pieces.root, struct piece, offset);

		withdraw(piece);
		shelter_release(piece->shelter);
		heap_free(piece);
	}
	pieces_unlock();
}

void *pin_translate(const struct pin *pin, uint64_t offset, size_t *length, bool write)
{
	struct piece *piece = piece_of(pin, offset);

	if (unlikely(piece->shelter) && write)
		__atomic_store_n(&piece->shelter->written, true, __ATOMIC_RELAXED);
	*length = min_u64(*length, piece->offset.end - offset);
	return (void *)(uintptr_t)(piece->address.start + (offset - piece->offset.start));
}

const char *pin_lost_to(const struct pin *pin, uint64_t offset)
{
	return piece_of(pin, offset)->lost_to;
}

bool pieces_within(uint64_t start, uint64_t end)
{
	return tree_first(&table.pieces, start, end);
}

struct piece *pieces_find(const struct pin_owner *owner, uint64_t address)
{
	struct range *range = tree_first(&table.pieces, address, address + 1);

	while (range && piece_at(range)->pin->owner != owner)
		range = tree_next(range, address, address + 1);
	return piece_at(range);
}

/* Makes a piece of its own out of the part of @piece from @start to @end, if that is not empty. */
static void insert_part(const struct piece *piece, struct piece *part, uint64_t start, uint64_t end)
{
	if (!part)
		return;
	*part = *piece;
	part->offset.start += start - piece->address.start;
	part->offset.end -= piece->address.end - end;
	part->address.start = start;
	part->address.end = end;
	insert(part);
}

/* Cuts @piece down to what lies in [@start, @end), and leaves it out of the trees. */
static bool isolate(struct piece *piece, uint64_t start, uint64_t end)
{
	const bool below = piece->address.start<start, above = piece->address.end> end;
	struct piece *lower = below ? heap_alloc(sizeof(*lower)) : NULL;
	struct piece *upper = above ? heap_alloc(sizeof(*upper)) : NULL;

	if ((below && !lower) || (above && !upper)) {
		heap_free(lower);
		heap_free(upper);
		return false;
	}
	withdraw(piece);
	insert_part(piece, lower, piece->address.start, start);
	insert_part(piece, upper, end, piece->address.end);
	if (below) {
		piece->offset.start += start - piece->address.start;
		piece->address.start = start;
	}
	if (above) {
		piece->offset.end -= piece->address.end - end;
		piece->address.end = end;
	}
	return true;
}

/* A call that fails, or an mremap(), brings pieces back that were cut apart for it. */
static void absorb_neighbour(struct piece *piece, uint64_t offset)
{
	struct range *range = tree_first(&piece->pin->pieces, offset, offset + 1);
	struct piece *other = range ? container_of(range, struct piece, offset) : NULL;

	if (!other || other->shelter != piece->shelter || other->lost_to != piece->lost_to ||
	    other->address.start - other->offset.start !=
		    piece->address.start - piece->offset.start)
		return;
	withdraw(other);
	piece->offset.start = min_u64(piece->offset.start, other->offset.start);
	piece->offset.end = max_u64(piece->offset.end, other->offset.end);
	piece->address.start = min_u64(piece->address.start, other->address.start);
	piece->address.end = max_u64(piece->address.end, other->address.end);
	heap_free(other);
}

void pieces_move(const struct pin_owner *owner, uint64_t start, uint64_t end, uint64_t distance,
		 struct shelter *shelter, const char *lost_to)
{
	struct piece *found = NULL, *piece;

	for (struct range *range = tree_first(&table.pieces, start, end); range;
	     range = tree_next(range, start, end)) {
		piece = piece_at(range);
		if (!owner || piece->pin->owner == owner) {
			piece->next = found;
			found = piece;
		}
	}
	while ((piece = found)) {
		struct shelter *left = piece->shelter;

		found = piece->next;
		if (!isolate(piece, start, end))
			continue;
		piece->address.start += distance;
		piece->address.end += distance;
		piece->shelter = shelter;
		piece->lost_to = lost_to;
		if (!shelter && piece->offset.start)
			absorb_neighbour(piece, piece->offset.start - 1);
		if (!shelter)
			absorb_neighbour(piece, piece->offset.end);
		insert(piece);
		shelter_release(left);
	}
}

bool pins_overlap(uint64_t start, uint64_t end)
{
	bool overlaps;

	/* A child that no fork handler has seen may have the lock, taken, and no thread to free it.
	 */
	if (depth || !table.process || start >= end ||
	    (table.lock != FREE && table.process != direct_call(SYS_getpid, 0)))
		return false;
	pieces_lock();
	overlaps = pieces_within(start, end) && table.process == direct_call(SYS_getpid, 0) &&
		   !pieces_running_owner();
	pieces_unlock();
	return overlaps;
}

bool pieces_next_run(uint64_t *start, uint64_t *end, uint64_t limit)
{
	struct range *range;

	if (*start >= limit)
		return false;
	range = tree_first(&table.pieces, *start, limit);
	if (range)
		*start = max_u64(*start, range->start);
	for (*end = *start; range && range->start <= *end;
	     range = *end < limit ? tree_first(&table.pieces, *end, limit) : NULL)
		*end = min_u64(range->end, limit);
	return *end > *start;
}

bool pins_next_run(uint64_t *start, uint64_t *end, uint64_t limit)
{
	bool found;

	pieces_lock();
	found = pieces_next_run(start, end, limit);
	pieces_unlock();
	return found;
}
