/* SPDX-License-Identifier: MIT */
/* The heap, and the sparse table that lives on it. */
#include <pthread.h>

#include "unit.h"
#include "util/heap.h"
#include "util/rng.h"
#include "util/table.h"

#define SLOTS 200
#define THREADS 4

static bool filled_with(const uint8_t *block, size_t size, uint8_t byte)
{
	return !size || (block[0] == byte && !memcmp(block, block + 1, size - 1));
}

/* Gives NULL if every block came zeroed and aligned, and kept its bytes. */
static void *churn(void *seed)
{
	struct rng rng = { (uintptr_t)seed };
	uint8_t *blocks[SLOTS] = { 0 };
	size_t sizes[SLOTS] = { 0 };
	bool sound = true;

	for (int step = 0; sound && step < 10000; step++) {
		size_t i = rng_below(&rng, SLOTS);

		sound = !blocks[i] || filled_with(blocks[i], sizes[i], i + 1);
		heap_free(blocks[i]);
		sizes[i] = rng_below(&rng, (size_t)2 << rng_below(&rng, 17));
		blocks[i] = heap_alloc(sizes[i]);
		if (!blocks[i])
			return seed;
		sound &= (uintptr_t)blocks[i] % 16 == 0 && filled_with(blocks[i], sizes[i], 0);
		memset(blocks[i], (int)i + 1, sizes[i]);
	}
	for (size_t i = 0; i < SLOTS; i++)
		heap_free(blocks[i]);
	return sound ? NULL : seed;
}

static void blocks_are_zeroed_aligned_and_apart_in_any_thread(void **state)
{
	size_t before = heap_blocks();
	pthread_t threads[THREADS];

	for (uintptr_t i = 0; i < THREADS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, churn, (void *)(i + 1)), 0);
	for (size_t i = 0; i < THREADS; i++) {
		void *failed;

		pthread_join(threads[i], &failed);
		assert_null(failed);
	}
	assert_int_equal(heap_blocks(), before);
}

static void an_array_whose_size_overflows_is_refused(void **state)
{
	volatile size_t half = SIZE_MAX / 2 + 1;

	assert_null(heap_array(half, 2));
}

static void the_table_agrees_with_an_array_through_any_history(void **state)
{
	static struct table table;
	static bool present[SLOTS];
	const uint32_t stride = TABLE_LIMIT / SLOTS;
	size_t before = heap_blocks();
	struct rng rng = { 2 };
	uint32_t index = 0;

	for (int step = 0; step < 5000; step++) {
		size_t i = rng_below(&rng, SLOTS);

		if (rng_chance(&rng, 0.5)) {
			assert_int_equal(table_insert(&table, i * stride, &present[i]),
					 present[i] ? -EEXIST : 0);
			present[i] = true;
		} else {
			table_remove(&table, i * stride);
			present[i] = false;
		}
		assert_ptr_equal(table_get(&table, i * stride), present[i] ? &present[i] : NULL);
		assert_null(table_get(&table, i * stride + 1));
	}
	for (size_t i = 0; i < SLOTS; i++) {
		if (!present[i])
			continue;
		assert_ptr_equal(table_next(&table, &index), &present[i]);
		assert_int_equal(index++, i * stride);
	}
	assert_null(table_next(&table, &index));
	table_release(&table);
	assert_int_equal(heap_blocks(), before);
}

static void the_table_ends_at_24_bits(void **state)
{
	static struct table table;

	assert_int_equal(table_insert(&table, TABLE_LIMIT - 1, &table), 0);
	assert_int_equal(table_insert(&table, TABLE_LIMIT, &table), -ERANGE);
	assert_null(table_get(&table, UINT32_MAX));
	table_remove(&table, UINT32_MAX);
	assert_ptr_equal(table_get(&table, TABLE_LIMIT - 1), &table);
	table_release(&table);
	assert_null(table_get(&table, TABLE_LIMIT - 1));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(blocks_are_zeroed_aligned_and_apart_in_any_thread),
		cmocka_unit_test(an_array_whose_size_overflows_is_refused),
		cmocka_unit_test(the_table_agrees_with_an_array_through_any_history),
		cmocka_unit_test(the_table_ends_at_24_bits),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
