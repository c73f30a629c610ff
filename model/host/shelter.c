/* SPDX-License-Identifier: MIT */
/*
 * Moves pinned pages to where only the card has them, and back.
 *
 * Private pages are copied, though mremap() would be quicker. A userfaultfd may watch them, ours or
 * another library's, and would hold that call, with the cards stopped, for a reader who may need a
 * card. For the same reason no card is stopped while the program's own call is in the kernel.
 */
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "model/host/internal.h"
#include "model/host/pieces.h"
#include "util/heap.h"
#include "util/intercept.h"
#include "util/maps.h"
#include "util/peek.h"

/* The cards stand still for one such copy at a time: some milliseconds, far below any timeout. */
#define COPY_MOST (8 * MIB)

/* Under the table's lock. */
static struct {
	struct tree blank; /* by their former addresses, which the model may still be holding */
	struct shelter *_Atomic spent;
} shelters;

static uint64_t page_size(void)
{
	return (uint64_t)getpagesize();
}

static uint64_t size_of(const struct shelter *shelter)
{
	return shelter->former.end - shelter->former.start;
}

/*
 * With a barred page on each side, or the kernel might merge it with the program's memory. And not
 * on pinned addresses, which are free if their unmapping went unseen. Gives 0 if memory is short.
 */
static uint64_t map_apart(uint64_t size)
{
	const uint64_t page = page_size(), whole = size + 2 * page;

	for (uint64_t room = whole;; room *= 2) {
		const long start = direct_call(SYS_mmap, NULL, room, PROT_NONE,
					       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

		if (call_failed(start))
			return 0;
		if (!pieces_within(start, start + whole) &&
		    !direct_call(SYS_mprotect, start + page, size, PROT_READ | PROT_WRITE)) {
			direct_call(SYS_munmap, start + whole, room - whole);
			direct_call(SYS_madvise, start, whole, MADV_DONTFORK);
			return start + page;
		}
		direct_call(SYS_munmap, start, room);
	}
}

/* With the table's lock held. */
static struct shelter *shelter_create(enum pin_move kind, uint64_t start, uint64_t end)
{
	struct shelter *shelter = heap_alloc(sizeof(*shelter));

	if (shelter)
		shelter->start = map_apart(end - start);
	if (!shelter || !shelter->start) {
		heap_free(shelter);
		return NULL;
	}
	shelter->kind = kind;
	shelter->former.start = start;
	shelter->former.end = end;
	if (kind == PIN_BLANK)
		tree_insert(&shelters.blank, &shelter->former);
	return shelter;
}

static void shelter_destroy(struct shelter *shelter)
{
	direct_call(SYS_munmap, shelter->start - page_size(), size_of(shelter) + 2 * page_size());
	heap_free(shelter);
}

void shelter_release(struct shelter *shelter)
{
	if (!shelter || shelter->held ||
	    pieces_within(shelter->start, shelter->start + size_of(shelter)))
		return;
	if (shelter->kind == PIN_BLANK)
		tree_remove(&shelters.blank, &shelter->former);
	if (shelter->kind != PIN_ALIAS) {
		shelter_destroy(shelter);
		return;
	}

	/* An alias is watched by whoever watched the original, and this may be that very thread. */
	shelter->next = shelters.spent;
	shelters.spent = shelter;
}

void pins_sweep(void)
{
	struct shelter *shelter = shelters.spent ? atomic_exchange(&shelters.spent, NULL) : NULL;

	while (shelter) {
		struct shelter *next = shelter->next;

		shelter_destroy(shelter);
		shelter = next;
	}
}

void shelters_forget(void)
{
	shelters.blank = (struct tree){ 0 };
	shelters.spent = NULL;
}

/* Copies the pinned pages in from @home, or @back. Those that cannot be reached are left out. */
static void exchange_pages(const struct shelter *shelter, uint64_t home, bool back)
{
	const uint64_t base = back ? shelter->start : home, limit = base + size_of(shelter);

	for (uint64_t at = base, end; pieces_next_run(&at, &end, limit);) {
		while (at < end) {
			const ssize_t part = peek(home + (at - base),
						  (void *)(uintptr_t)(shelter->start + (at - base)),
						  end - at, back);

			at += part > 0 ? (uint64_t)part : page_size();
		}
	}
}

static bool make_alias(const struct shelter *shelter)
{
	const long alias = direct_call(SYS_mremap, shelter->former.start, 0, size_of(shelter),
				       MREMAP_MAYMOVE | MREMAP_FIXED, shelter->start);

	/* The kernel may have unmapped the target before it failed. */
	if (call_failed(alias))
		direct_call(SYS_mmap, shelter->start, size_of(shelter), PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
	else
		direct_call(SYS_madvise, alias, size_of(shelter), MADV_DONTFORK);
	return !call_failed(alias);
}

static void move_out(struct evacuation *evacuation, enum pin_move kind, uint64_t start,
		     uint64_t end)
{
	struct shelter *shelter;

	pieces_lock();
	shelter = shelter_create(kind, start, end);
	pieces_unlock();
	if (!shelter)
		return;
	shelter->held = true;
	shelter->next = evacuation->shelters;
	evacuation->shelters = shelter;

	/* Huge pages and devices' memory have no aliases. A copy will do only if they are going. */
	if (kind == PIN_ALIAS && !make_alias(shelter)) {
		shelter->kind = PIN_COPY;
		if (!evacuation->cause)
			return;
	}
	pieces_stop_cards();
	if (shelter->kind == PIN_COPY)
		exchange_pages(shelter, start, false);
	pieces_move(NULL, start, end, shelter->start - start, shelter, evacuation->cause);
	pieces_resume_cards();
}

/* What to do from @start on, and up to where. Without /proc all memory is taken to be private. */
static enum pin_move choose(const struct evacuation *evacuation, int maps, struct area *area,
			    uint64_t start, uint64_t *end)
{
	if (maps >= 0 && area->end <= start && maps_next(maps, start, area))
		*area = (struct area){ .start = UINT64_MAX, .end = UINT64_MAX };
	if (maps < 0)
		return evacuation->if_private;
	*end = min_u64(*end, start < area->start ? area->start : area->end);
	if (start < area->start)
		return evacuation->cause ? PIN_BLANK : PIN_STAY;
	return area->shared ? evacuation->if_shared : evacuation->if_private;
}

/* Runs share a shelter, gaps and all, since a process may have only 65,530 mappings. */
static uint64_t end_of_last_run(uint64_t start, uint64_t limit)
{
	uint64_t last = start + page_size(), end;

	for (; pins_next_run(&start, &end, limit); start = end)
		last = end;
	return last;
}

void pins_evacuate(struct evacuation *evacuation, uint64_t start, uint64_t limit)
{
	struct area area = { 0 };
	uint64_t end;
	int maps;

	if (!pins_overlap(start, limit))
		return;
	maps = evacuation->if_private == evacuation->if_shared ? -1 : maps_open_briefly();
	for (; pins_next_run(&start, &end, limit); start = end) {
		uint64_t most = limit;
		const enum pin_move kind = choose(evacuation, maps, &area, start, &most);

		if (kind == PIN_COPY)
			most = min_u64(most, start + COPY_MOST);
		end = kind == PIN_STAY ? most : end_of_last_run(start, most);
		if (kind != PIN_STAY)
			move_out(evacuation, kind, start, end);
	}
	if (maps >= 0)
		direct_call(SYS_close, maps);
}

static struct shelter *take_first(struct evacuation *evacuation)
{
	struct shelter *shelter = evacuation->shelters;

	if (shelter)
		evacuation->shelters = shelter->next;
	return shelter;
}

void pins_commit(struct evacuation *evacuation)
{
	struct shelter *shelter;

	while ((shelter = take_first(evacuation))) {
		pieces_lock();
		shelter->held = false;
		shelter_release(shelter);
		pieces_unlock();
	}
}

void pins_return(struct evacuation *evacuation, uint64_t distance)
{
	struct shelter *shelter;

	while ((shelter = take_first(evacuation))) {
		const uint64_t home = shelter->former.start + distance;

		pieces_stop_cards();
		if (shelter->kind == PIN_COPY && shelter->written)
			exchange_pages(shelter, home, true);
		if (shelter->kind != PIN_BLANK)
			pieces_move(NULL, shelter->start, shelter->start + size_of(shelter),
				    home - shelter->start, NULL,
				    distance ? evacuation->cause : NULL);
		shelter->held = false;
		shelter_release(shelter);
		pieces_resume_cards();
	}
}

/* Gives the card a blank page for the one at @address. */
static bool replace_page(struct pin_owner *owner, uint64_t address)
{
	const uint64_t start = align_down(address, page_size()), end = start + page_size();
	struct shelter *shelter = shelter_create(PIN_BLANK, start, end);

	if (!shelter)
		return false;
	shelter->held = true;
	pieces_move(owner, start, end, shelter->start - start, shelter, "a call that went unseen");
	shelter->held = false;
	shelter_release(shelter);
	model_dma_changed(owner->host->model);
	return true;
}

/* Where the blank page for @address is, or 0. */
static uint64_t find_replacement(const struct pin_owner *owner, uint64_t address)
{
	for (struct range *range = tree_first(&shelters.blank, address, address + 1); range;
	     range = tree_next(range, address, address + 1)) {
		const struct shelter *shelter = container_of(range, struct shelter, former);
		const uint64_t replacement = shelter->start + (address - range->start);

		if (pieces_find(owner, replacement))
			return replacement;
	}
	return 0;
}

/* Between @owner's bounce buffer and @length bytes in one page, whatever has become of that. */
static bool reach(struct pin_owner *owner, uint64_t address, size_t length, bool write)
{
	const ssize_t result = peek(address, owner->bounce, length, write);
	uint64_t replacement;
	char byte;

	if (result != -EFAULT)
		return result == (ssize_t)length;

	/* A page that can still be read is not gone, and the program may be waiting for the write.
	 */
	if (write && peek(address, &byte, sizeof(byte), false) > 0)
		return false;
	if (pieces_find(owner, address) && !replace_page(owner, address))
		return false;
	replacement = find_replacement(owner, address);
	return replacement && peek(replacement, owner->bounce, length, write) == (ssize_t)length;
}

/* How much lies before the next page boundary or, @downwards, after the last. */
static size_t room_at(uint64_t address, bool downwards)
{
	const size_t block = sizeof(((struct pin_owner *)NULL)->bounce);

	return downwards ? (address - 1) % block + 1 : block - address % block;
}

bool shelters_rescue(void *to, const void *from, size_t length)
{
	uint64_t target = (uintptr_t)to, source = (uintptr_t)from;
	const bool downwards = target - source < length;
	struct pin_owner *owner;

	pieces_lock();
	owner = pieces_running_owner();
	while (owner && length) {
		const size_t edge = downwards ? length : 0;
		const size_t part = min_u64(length, min_u64(room_at(target + edge, downwards),
							    room_at(source + edge, downwards)));
		const size_t at = downwards ? length - part : 0;

		if (!reach(owner, source + at, part, false) ||
		    !reach(owner, target + at, part, true))
			break;
		length -= part;
		target += downwards ? 0 : part;
		source += downwards ? 0 : part;
	}
	pieces_unlock();
	return !length;
}
