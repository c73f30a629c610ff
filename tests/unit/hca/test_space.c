/* SPDX-License-Identifier: MIT */
/* The allocator of address ranges, against a reference that keeps one flag for each address. */
#include "bus/space.h"
#include "tests/unit/hca/lab.h"
#include "util/heap.h"
#include "util/rng.h"

#define ADDRESSES 2048
#define MOST_LIVE 128

/* Addresses start high, so that arithmetic in 32 bits would show. */
#define BASE (UINT64_C(0x7fff) << 32)

struct claim {
	uint64_t start, length;
};

static bool vacant[ADDRESSES];

static void mark(struct claim claim, bool is_vacant)
{
	for (uint64_t i = claim.start - BASE; i < claim.start - BASE + claim.length; i++) {
		assert_true(i < ADDRESSES && vacant[i] != is_vacant);
		vacant[i] = is_vacant;
	}
}

static bool reference_has_room(uint64_t length, uint64_t align, uint64_t phase)
{
	uint64_t run = 0;

	for (uint64_t i = ADDRESSES; i--;) {
		run = vacant[i] ? run + 1 : 0;
		if (run >= length && (BASE + i) % align == phase % align)
			return true;
	}
	return false;
}

static size_t count_holes(const struct space *space)
{
	size_t count = 0;

	for (struct range *hole = tree_first(&space->holes, 0, UINT64_MAX); hole;
	     hole = tree_next(hole, 0, UINT64_MAX))
		count++;
	return count;
}

static bool claim_at_random(struct space *space, struct rng *rng, struct claim *claim)
{
	uint64_t align = UINT64_C(1) << rng_below(rng, 9), phase = rng_next(rng);
	int error;

	claim->length = 1 + rng_below(rng, UINT64_C(1) << rng_below(rng, 9));
	error = space_alloc(space, claim->length, align, phase, &claim->start);
	assert_int_equal(error, reference_has_room(claim->length, align, phase) ? 0 : -ENOSPC);
	if (error)
		return false;
	assert_int_equal(claim->start % align, phase % align);
	mark(*claim, false);
	return true;
}

static void play(uint64_t seed)
{
	static const struct claim areas[] = { { BASE + 3, 700 }, { BASE + 800, 1200 } };
	struct rng rng = { seed };
	struct space space = { 0 };
	struct claim live[MOST_LIVE];
	size_t count = 0;

	memset(vacant, 0, sizeof(vacant));
	for (size_t i = 0; i < ARRAY_SIZE(areas); i++) {
		must(space_add_area(&space, areas[i].start, areas[i].start + areas[i].length));
		mark(areas[i], true);
	}
	for (int turn = 0; turn < 2000 || count; turn++) {
		if (turn < 2000 && count < MOST_LIVE && (!count || rng_below(&rng, 8) < 5)) {
			count += claim_at_random(&space, &rng, &live[count]);
		} else {
			struct claim *claim = &live[rng_below(&rng, count)];

			space_free(&space, claim->start, claim->length);
			mark(*claim, true);
			*claim = live[--count];
		}
	}
	assert_int_equal(count_holes(&space), ARRAY_SIZE(areas));
	assert_int_equal(space.holes.root->longest, areas[1].length);
	space_release(&space);
}

static void ranges_never_overlap_and_are_refused_only_if_none_fits(void **state)
{
	size_t blocks = heap_blocks();

	for (uint64_t seed = 1; seed <= 25; seed++)
		play(seed);
	assert_int_equal(heap_blocks(), blocks);
}

static void freeing_needs_no_memory_and_the_tree_stays_shallow(void **state)
{
	const uint64_t count = 100000;
	struct space space = { 0 };
	uint64_t start;
	size_t blocks;

	must(space_add_area(&space, 0, count));
	for (uint64_t i = 0; i < count; i++) {
		must(space_alloc(&space, 1, 1, 0, &start));
		assert_int_equal(start, i);
	}
	blocks = heap_blocks();
	spy_fail(SPY_ALLOCATION, 1);
	for (uint64_t i = 0; i < count; i += 2)
		space_free(&space, i, 1);
	assert_int_equal(count_holes(&space), count / 2);
	assert_true((unsigned int)space.holes.root->height <= log2_up(count) * 3 / 2);
	for (uint64_t i = 1; i < count; i += 2)
		space_free(&space, i, 1);
	assert_false(spy_fail(SPY_ALLOCATION, 0));
	assert_int_equal(heap_blocks(), blocks);
	assert_int_equal(space.holes.root->longest, count);
	space_release(&space);
}

static void a_failed_allocation_changes_nothing(void **state)
{
	struct space space = { 0 };
	uint64_t start;

	must(space_add_area(&space, 16, UINT64_MAX - 16));
	spy_fail(SPY_ALLOCATION, 1);
	assert_int_equal(space_alloc(&space, 8, 64, 0, &start), -ENOMEM);
	assert_int_equal(space_alloc(&space, UINT64_MAX - 40, 64, 0, &start), -ENOSPC);
	must(space_alloc(&space, UINT64_MAX - 32, 1, 0, &start));
	assert_int_equal(start, 16);
	space_release(&space);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(ranges_never_overlap_and_are_refused_only_if_none_fits),
		cmocka_unit_test(freeing_needs_no_memory_and_the_tree_stays_shallow),
		cmocka_unit_test(a_failed_allocation_changes_nothing),
	};

	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
