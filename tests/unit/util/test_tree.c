/* SPDX-License-Identifier: MIT */
/* The interval tree, against a plain array. */
#include "unit.h"
#include "util/rng.h"
#include "util/tree.h"

#define RANGES 300
#define SPACE 4000

struct world {
	struct tree tree;
	struct range ranges[RANGES];
	bool present[RANGES];
};

static void check_overlaps(struct world *world, uint64_t start, uint64_t end)
{
	bool seen[RANGES] = { 0 };
	uint64_t last = 0;

	for (struct range *range = tree_first(&world->tree, start, end); range;
	     range = tree_next(range, start, end)) {
		assert_true(range->start >= last);
		assert_false(seen[range - world->ranges]);
		seen[range - world->ranges] = true;
		last = range->start;
	}
	for (size_t i = 0; i < RANGES; i++)
		assert_int_equal(seen[i], world->present[i] && world->ranges[i].start < end &&
						  world->ranges[i].end > start);
}

static void check_first_fit(struct world *world, uint64_t length)
{
	const struct range *found = tree_first_fit(&world->tree, length);
	uint64_t lowest = UINT64_MAX;

	for (size_t i = 0; i < RANGES; i++)
		if (world->present[i] && world->ranges[i].end - world->ranges[i].start >= length)
			lowest = min_u64(lowest, world->ranges[i].start);
	assert_int_equal(found ? found->start : UINT64_MAX, lowest);
	assert_true(!found || found->end - found->start >= length);
}

/* A change stops climbing where a summary is right already, so each must always be. */
static void check_summary(const struct range *node)
{
	uint64_t last_end = node->end, longest = node->end - node->start;
	int heights[2] = { 0 };

	for (int side = 0; side < 2; side++) {
		const struct range *child = node->child[side];

		if (!child)
			continue;
		heights[side] = child->height;
		last_end = max_u64(last_end, child->last_end);
		longest = max_u64(longest, child->longest);
	}
	assert_in_range(heights[0] - heights[1] + 1, 0, 2);
	assert_int_equal(node->height, 1 + max_u64(heights[0], heights[1]));
	assert_int_equal(node->last_end, last_end);
	assert_int_equal(node->longest, longest);
}

static void searches_agree_with_an_array_through_any_history(void **state)
{
	static struct world world;
	struct rng rng = { 1 };

	for (int step = 0; step < 30000; step++) {
		size_t i = rng_below(&rng, RANGES);
		uint64_t start = rng_below(&rng, SPACE), length = 1 + rng_below(&rng, 200);

		if (world.present[i]) {
			tree_remove(&world.tree, &world.ranges[i]);
		} else {
			world.ranges[i].start = rng_below(&rng, SPACE);
			world.ranges[i].end = world.ranges[i].start + 1 + rng_below(&rng, 190);
			tree_insert(&world.tree, &world.ranges[i]);
		}
		world.present[i] = !world.present[i];
		for (size_t j = 0; j < RANGES; j++)
			if (world.present[j])
				check_summary(&world.ranges[j]);
		check_overlaps(&world, start, start + length);
		check_first_fit(&world, length);
	}
}

static void both_searches_agree_on_disjoint_ranges(void **state)
{
	static struct world world;
	const uint64_t room = SPACE / RANGES;
	struct rng rng = { 1 };

	for (int step = 0; step < 30000; step++) {
		const size_t i = rng_below(&rng, RANGES);
		const uint64_t start = rng_below(&rng, SPACE),
			       end = start + 1 + rng_below(&rng, 40);

		if (world.present[i]) {
			tree_remove(&world.tree, &world.ranges[i]);
		} else {
			world.ranges[i].start = i * room + rng_below(&rng, 2);
			world.ranges[i].end = (i + 1) * room - rng_below(&rng, room - 1);
			tree_insert(&world.tree, &world.ranges[i]);
		}
		world.present[i] = !world.present[i];
		assert_ptr_equal(tree_first_disjoint(&world.tree, start, end),
				 tree_first(&world.tree, start, end));
	}
}

static void ranges_that_touch_do_not_overlap(void **state)
{
	struct range range = { .start = UINT64_MAX - 20, .end = UINT64_MAX - 10 };
	struct tree tree = { 0 };

	assert_null(tree_first(&tree, 0, UINT64_MAX));
	tree_insert(&tree, &range);
	assert_null(tree_first(&tree, 0, range.start));
	assert_null(tree_first(&tree, range.end, UINT64_MAX));
	assert_ptr_equal(tree_first(&tree, range.end - 1, UINT64_MAX), &range);
}

static void ordered_input_leaves_the_tree_shallow(void **state)
{
	static struct range ranges[1 << 16];
	struct tree tree = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(ranges); i++) {
		ranges[i] = (struct range){ .start = i, .end = i + 1 };
		tree_insert(&tree, &ranges[i]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(ranges) / 2; i++)
		tree_remove(&tree, &ranges[i]);

	/* An AVL tree is at most 1.44 times as deep as a perfect one. */
	for (size_t i = ARRAY_SIZE(ranges) / 2; i < ARRAY_SIZE(ranges); i++) {
		int depth = 0;

		for (const struct range *range = &ranges[i]; range; range = range->parent)
			depth++;
		assert_in_range(depth, 1, 22);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(searches_agree_with_an_array_through_any_history),
		cmocka_unit_test(both_searches_agree_on_disjoint_ranges),
		cmocka_unit_test(ranges_that_touch_do_not_overlap),
		cmocka_unit_test(ordered_input_leaves_the_tree_shallow),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
