/* SPDX-License-Identifier: MIT */
/* The host's IOMMU: VFIO's rules where they are asked for, and none where they are not. */
#include "model/host/iommu.h"
#include "tests/unit/wire/testing.h"
#include "util/heap.h"

#define PAGE ((uint64_t)4096)
#define MEMORY_SIZE (256 * KIB)
#define BOTH (HOST_DMA_READ | HOST_DMA_WRITE)
#define STRICT (BOTH | HOST_DMA_TYPE1)

static struct iommu iommu;
static uint8_t *memory;

static int map(uint64_t iova, void *address, uint64_t length, unsigned int flags)
{
	const struct iommu_request request = {
		.iova = iova, .length = length, .memory = address, .flags = flags
	};

	return iommu_admit(&iommu, &request) ?: iommu_pin(&request) ?: iommu_map(&iommu, &request);
}

/* The bytes unmapped, or the error. */
static int64_t unmap(uint64_t iova, uint64_t length)
{
	uint64_t unmapped;

	return iommu_unmap(&iommu, iova, length, &unmapped) ?: (int64_t)unmapped;
}

static void *translate(uint64_t iova, bool write)
{
	size_t length = 1;

	return iommu_translate(&iommu, iova, &length, write);
}

static int setup(void **state)
{
	iommu_init(&iommu, &(struct faults){ 0 });
	memory = map_pages(MEMORY_SIZE, PROT_READ | PROT_WRITE);
	return 0;
}

static int teardown(void **state)
{
	unmap(0, UINT64_MAX);
	return munmap(memory, MEMORY_SIZE) || heap_blocks() || iommu.bytes;
}

static void translation_keeps_to_range_and_rights(void **state)
{
	size_t length = MIB;

	assert_int_equal(map(MIB, memory, 2 * PAGE, HOST_DMA_READ | HOST_DMA_TYPE1), 0);
	assert_ptr_equal(iommu_translate(&iommu, MIB + 10, &length, false), memory + 10);
	assert_int_equal(length, 2 * PAGE - 10);
	assert_null(translate(MIB, true));
	assert_null(translate(MIB - 1, false));
	assert_null(translate(MIB + 2 * PAGE, false));
	assert_null(translate(UINT64_MAX, false));
}

static void bad_mappings_get_the_kernels_errors(void **state)
{
	assert_int_equal(map(MIB, memory, 2 * PAGE, STRICT), 0);
	assert_refusal(map(MIB + PAGE, memory, 2 * PAGE, STRICT), EEXIST, "overlaps");
	assert_refusal(map(0, memory, 0, STRICT), EINVAL, "empty");
	assert_refusal(map(-PAGE, memory, 2 * PAGE, STRICT), EINVAL, "wraps");
	assert_refusal(map(1, memory, PAGE, STRICT), EINVAL, "aligned");
	assert_refusal(map(0, memory + 1, PAGE, STRICT), EINVAL, "aligned");
	assert_refusal(map(0, memory, PAGE + 1, STRICT), EINVAL, "aligned");
	assert_refusal(map(0, memory, PAGE, HOST_DMA_TYPE1), EINVAL, "neither");
	assert_refusal(map(0xfee00000 - PAGE, memory, 2 * PAGE, STRICT), EINVAL, "ranges");
	assert_refusal(map(UINT64_C(1) << 48, memory, PAGE, STRICT), EINVAL, "ranges");
	assert_int_equal(map(0xfee00000 - PAGE, memory, PAGE, STRICT), 0);
	assert_int_equal(map(0xfef00000, memory, PAGE, STRICT), 0);
	assert_int_equal(iommu.info.mappings, 3);
}

static void pinning_needs_the_memory_and_makes_it_resident(void **state)
{
	const size_t piece = 64 * KIB;
	unsigned char resident = 0;

	assert_int_equal(map(0, memory, piece, STRICT), 0);
	assert_int_equal(mincore(memory + piece - getpagesize(), 1, &resident), 0);
	assert_true(resident & 1);

	assert_int_equal(mprotect(memory + piece, piece, PROT_READ), 0);
	assert_refusal(map(MIB, memory, 2 * piece, STRICT), EFAULT, "writable");
	assert_int_equal(map(MIB, memory, 2 * piece, HOST_DMA_READ | HOST_DMA_TYPE1), 0);
	assert_int_equal(munmap(memory + 2 * piece, piece), 0);
	assert_refusal(map(2 * MIB, memory, 4 * piece, HOST_DMA_READ | HOST_DMA_TYPE1), EFAULT,
		       "readable");
}

static void a_type1_mapping_is_never_split(void **state)
{
	assert_int_equal(map(0, memory, 2 * PAGE, STRICT), 0);
	assert_int_equal(map(4 * PAGE, memory, 2 * PAGE, STRICT), 0);
	assert_refusal(unmap(PAGE, 5 * PAGE), EINVAL, "split");
	assert_refusal(unmap(0, 5 * PAGE), EINVAL, "split");
	assert_refusal(unmap(0, 0), EINVAL, "empty");
	assert_refusal(unmap(2 * PAGE, 1), EINVAL, "aligned");
	assert_int_equal(unmap(2 * PAGE, 2 * PAGE), 0);
	assert_non_null(translate(0, true));
	assert_int_equal(unmap(0, 8 * PAGE), 4 * PAGE);
	assert_null(translate(0, true));
}

static void there_are_65535_type1_mappings(void **state)
{
	for (uint64_t i = 0; i < 65535; i++)
		assert_int_equal(map(i * PAGE, memory, PAGE, STRICT), 0);
	assert_refusal(map(GIB, memory, PAGE, STRICT), ENOSPC, "no more");
	assert_int_equal(unmap(0, PAGE), PAGE);
	assert_int_equal(iommu.info.mappings_left, 1);
	assert_int_equal(map(GIB, memory, PAGE, STRICT), 0);
}

static void faults_tighten_the_limits(void **state)
{
	uint8_t *aligned = (uint8_t *)align_up((uintptr_t)memory, 64 * KIB);

	iommu_init(&iommu, &(struct faults){ .no_iommu = true });
	assert_refusal(map(0, memory, PAGE, STRICT), ENODEV, "no IOMMU");

	iommu_init(&iommu, &(struct faults){ .iommu_page_kib = 64, .iommu_bits = 30 });
	assert_int_equal(iommu.info.ranges, 1);
	assert_refusal(map(0, aligned, PAGE, STRICT), EINVAL, "aligned");
	assert_refusal(map(GIB, aligned, 64 * KIB, STRICT), EINVAL, "ranges");

	iommu_init(&iommu,
		   &(struct faults){ .dma_map_fail = 2, .dma_map_limit = 2, .memlock_kib = 12 });
	assert_int_equal(map(0, memory, 2 * PAGE, STRICT), 0);
	assert_refusal(map(MIB, memory, PAGE, STRICT), ENOMEM, "dma-map-fail");
	assert_refusal(map(MIB, memory, 2 * PAGE, STRICT), ENOMEM, "locked memory");
	assert_int_equal(map(MIB, memory, PAGE, STRICT), 0);
	assert_refusal(map(2 * MIB, memory, PAGE, STRICT), ENOSPC, "no more");
}

static void loose_mappings_behave_as_a_page_table(void **state)
{
	uint8_t *table[64] = { 0 };
	struct rng rng = { 2 };

	for (int round = 0; round < 5000; round++) {
		const uint64_t first = rng_below(&rng, 56), count = 1 + rng_below(&rng, 8);
		uint8_t *target = memory + rng_below(&rng, 56) * PAGE;
		const bool mapping = rng_chance(&rng, 0.6);
		uint64_t present = 0;

		for (uint64_t i = 0; i < count; i++)
			present += !!table[first + i];
		if (mapping)
			assert_int_equal(map(first * PAGE, target, count * PAGE, BOTH),
					 present ? -EEXIST : 0);
		else
			assert_int_equal(unmap(first * PAGE, count * PAGE), present * PAGE);
		for (uint64_t i = 0; i < count && !(mapping && present); i++)
			table[first + i] = mapping ? target + i * PAGE : NULL;
		for (uint64_t i = 0; i < ARRAY_SIZE(table); i++)
			assert_ptr_equal(translate(i * PAGE, true), table[i]);
	}
}

static void a_million_loose_mappings_come_and_go(void **state)
{
	for (uint64_t i = 0; i < MIB; i++)
		assert_int_equal(map(2 * i * PAGE, memory, PAGE, BOTH), 0);
	for (uint64_t i = 0; i < MIB; i += 8)
		assert_int_equal(unmap((2 * i + 1) * PAGE, PAGE), 0);
	assert_int_equal(unmap(0, UINT64_C(1) << 40), MIB * PAGE);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(translation_keeps_to_range_and_rights),
		TEST(bad_mappings_get_the_kernels_errors),
		TEST(pinning_needs_the_memory_and_makes_it_resident),
		TEST(a_type1_mapping_is_never_split),
		TEST(there_are_65535_type1_mappings),
		TEST(faults_tighten_the_limits),
		TEST(loose_mappings_behave_as_a_page_table),
		TEST(a_million_loose_mappings_come_and_go),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
