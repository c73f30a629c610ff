/* SPDX-License-Identifier: MIT */
/*
 * Pinned regions. The reference is a walk of its own through the keys that firmware was given, and
 * then through the IOMMU's mappings: each address of a region must lead to the right byte.
 */
#include <stdlib.h>
#include <sys/mman.h>

#include "hca/mkey.h"
#include "tests/unit/hca/lab.h"
#include "util/rng.h"

#define ARENA_SIZE (24 * GIB)
#define RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)

/* The last two keys that were made. */
static struct made_key {
	uint32_t index;
	struct prm_create_mkey_in in;
	uint8_t entries[64 * KIB];
} made[2];

/* Reserved, and aligned to 8 GiB. It is never touched or pinned. */
static uint8_t *reservation, *arena;
static uint32_t domain;

__typeof__(hca_exec) __real_hca_exec, __wrap_hca_exec;

int __wrap_hca_exec(struct hca *hca, enum prm_command opcode, void *in, size_t inlen, void *out,
		    size_t outlen)
{
	int error = __real_hca_exec(hca, opcode, in, inlen, out, outlen);

	if (!error && opcode == PRM_CMD_OP_CREATE_MKEY) {
		assert_true(inlen <= sizeof(made->in) + sizeof(made->entries));
		made[1] = made[0];
		made[0].index =
			prm_get(create_mkey_out, (struct prm_create_mkey_out *)out, mkey_index);
		memcpy(&made[0].in, in, sizeof(made->in));
		memcpy(made[0].entries, (uint8_t *)in + sizeof(made->in), inlen - sizeof(made->in));
	}
	return error;
}

static const struct prm_mkc *context_of(const struct made_key *key)
{
	return prm_child(create_mkey_in, &key->in, memory_key_mkey_entry);
}

static uint32_t octwords_of(const struct made_key *key)
{
	return prm_get(create_mkey_in, &key->in, translations_octword_actual_size);
}

static uint64_t offset_in(const struct made_key *key, uint32_t number, uint64_t address)
{
	uint64_t offset = address - prm_get64(mkc, context_of(key), start_addr);

	assert_int_equal(number, key->index << 8 | prm_get(mkc, context_of(key), mkey_7_0));
	assert_true(offset < prm_get64(mkc, context_of(key), len));
	return offset;
}

static void *walk_direct(const struct made_key *key, uint32_t number, uint64_t address)
{
	uint64_t page = UINT64_C(1) << prm_get(mkc, context_of(key), log_page_size);
	uint64_t index = address / page - (address - offset_in(key, number, address)) / page;
	uint64_t entry;

	assert_true(index < 2 * octwords_of(key));
	entry = load_be64(key->entries + index * sizeof(be64)) & ~UINT64_C(3);
	assert_int_equal(entry % page, 0);
	return spy_translate(entry + address % page);
}

static void *walk(uint32_t number, uint64_t address)
{
	const struct prm_wqe_data *entry = (const void *)made[0].entries;
	uint64_t offset = offset_in(&made[0], number, address);

	if (prm_get(mkc, context_of(&made[0]), access_mode_1_0) == PRM_MKC_ACCESS_MODE_MTT)
		return walk_direct(&made[0], number, address);
	for (; offset >= prm_get(wqe_data, entry, byte_count); entry++) {
		assert_in_range(prm_get(wqe_data, entry, byte_count), 1, 2 * GIB);
		offset -= prm_get(wqe_data, entry, byte_count);
	}
	return walk_direct(&made[1], prm_get(wqe_data, entry, lkey),
			   prm_get64(wqe_data, entry, addr) + offset);
}

static struct hca *open_with_domain(const char *faults)
{
	must(hca_alloc(lab_open(faults), PRM_CMD_OP_ALLOC_PD, &domain));
	return spy.hca;
}

static struct pinned_region pin(uint8_t *memory, uint64_t length, uint64_t start,
				unsigned int access)
{
	struct mkey_span span = { domain, memory, length, start, access, NULL };
	struct pinned_region region;

	if (pinned_create(spy.hca, &span, &region))
		support_fail("%s", log_reason());
	return region;
}

static uint64_t free_address_space(void)
{
	const struct space *space = &spy.hca->bus->iova;
	uint64_t total = 0;

	for (struct range *hole = tree_first(&space->holes, 0, UINT64_MAX); hole;
	     hole = tree_next(hole, 0, UINT64_MAX))
		total += hole->end - hole->start;
	return total;
}

/* Also checks that it takes few translations, and no more address space than its pages. */
static void check_region(uint8_t *memory, uint64_t length, uint64_t start, struct rng *rng)
{
	const uint64_t page = spy.hca->bus->page_size, before = free_address_space();
	struct pinned_region region = pin(memory, length, start, RIGHTS);

	assert_ptr_equal(walk(region.key, start), memory);
	assert_ptr_equal(walk(region.key, start + length - 1), memory + length - 1);
	for (int i = 0; i < 8; i++) {
		uint64_t offset = rng_below(rng, length);

		assert_ptr_equal(walk(region.key, start + offset), memory + offset);
	}
	assert_true(2 * octwords_of(&made[!!region.inner_key]) <= 4 + length / GIB);
	assert_int_equal(before - free_address_space(),
			 align_up((uintptr_t)memory % page + length, page));
	must(pinned_destroy(spy.hca, &region));
	assert_int_equal(free_address_space(), before);
}

static uint64_t choose_start(struct rng *rng, const uint8_t *memory, uint64_t length)
{
	const uint64_t boundary = UINT64_C(1) << (12 + rng_below(rng, 52));
	const uint64_t starts[] = {
		(uintptr_t)memory,
		(uintptr_t)memory + rng_below(rng, GIB) * 64 * KIB,
		(uintptr_t)memory % (64 * KIB),
		0,
		boundary - rng_below(rng, min_u64(boundary, length)),
		rng_next(rng) / 2,
		-length,
	};

	return starts[rng_below(rng, ARRAY_SIZE(starts))];
}

static void check_random_regions(const char *faults, uint64_t seed)
{
	struct rng rng = { seed };

	open_with_domain(faults);
	for (int i = 0; i < 400; i++) {
		uint64_t length = 1 + rng_below(&rng, UINT64_C(1) << rng_below(&rng, 35));
		uint8_t *memory = arena + rng_below(&rng, ARENA_SIZE - length);

		check_region(memory, length, choose_start(&rng, memory, length), &rng);
	}
}

static void every_address_of_any_region_leads_to_its_byte(void **state)
{
	check_random_regions("", 1);
}

static void the_same_holds_with_large_iommu_pages(void **state)
{
	check_random_regions("iommu-page-kib=64", 2);
}

static void check_at(uint64_t address, uint64_t length)
{
	uint8_t *memory = arena + address % (8 * GIB);
	struct rng rng = { 3 };

	check_region(memory, length, address, &rng);
	check_region(memory, length, (uintptr_t)memory, &rng);
}

static void a_region_across_an_8_gib_boundary_translates_rightly(void **state)
{
	open_with_domain("");
	check_at(0x7fc1f28f1000, 0xf000000);
}

static void the_card_writes_to_both_ends_of_such_a_region(void **state)
{
	const uint64_t start = 0x7fc1f28f1000, length = 0xf000000, piece = 100;
	uint8_t *memory = pages_make(length);
	struct rig *rig = rig_open();
	struct ibv_mr *mr = must_make(ibv_reg_mr_iova(rig->pd, memory, length, start, RIGHTS));
	struct buffer source = buffer_make(rig->pd, piece, 0);
	struct pair pair = pair_make(rig, NULL);

	for (uint64_t offset = 0; offset < length; offset += length - piece) {
		pattern_fill(source.data, piece, offset);
		must(run_work(&pair.a, (struct work){ .opcode = IBV_WR_RDMA_WRITE,
						      .local = buffer_sge(&source, 0, piece),
						      .remote = start + offset,
						      .rkey = mr->rkey }));
		pattern_check(memory + offset, piece, offset);
	}
	pair_free(&pair);
	buffer_free(&source);
	must(ibv_dereg_mr(mr));
	rig_close(rig);
	pages_free(memory, length);
}

static void a_small_region_across_a_huge_boundary_fits_a_narrow_iommu(void **state)
{
	open_with_domain("iommu-bits=39");
	check_at(0x7f7fff9a8000, 0x3c32000);
}

static void a_crowded_address_space_still_takes_a_large_region(void **state)
{
	struct pinned_region region;

	open_with_domain("iommu-bits=32");
	region = pin(arena, 3 * GIB + 512 * MIB, (uintptr_t)arena, RIGHTS);
	assert_ptr_equal(walk(region.key, (uintptr_t)arena + 3 * GIB), arena + 3 * GIB);
}

static void freeing_a_region_leaves_its_neighbours_address_space_alone(void **state)
{
	struct pinned_region regions[64];

	open_with_domain("");
	for (size_t round = 0; round < 4; round++) {
		for (size_t i = 0; i < ARRAY_SIZE(regions); i++) {
			uint8_t *memory = arena + i * 12 * KIB;

			if (round && i % 2 == round % 2)
				must(pinned_destroy(spy.hca, &regions[i]));
			if (!round || i % 2 == round % 2)
				regions[i] = pin(memory, 12 * KIB, (uintptr_t)memory, RIGHTS);
		}
		for (size_t i = 0; i < ARRAY_SIZE(regions); i++)
			assert_ptr_equal(spy_translate(regions[i].mapping.iova + 12 * KIB - 1),
					 arena + (i + 1) * 12 * KIB - 1);
	}
}

static void read_only_memory_is_mapped_read_only(void **state)
{
	struct hca *hca = open_with_domain("");
	uint8_t *memory = pages_make(8 * KIB);
	struct mkey_span span = { domain, memory, 8 * KIB, (uintptr_t)memory, RIGHTS, NULL };
	struct pinned_region region;
	size_t from;

	must(mprotect(memory, 8 * KIB, PROT_READ));
	assert_int_equal(pinned_create(hca, &span, &region), -EFAULT);
	assert_contains(log_reason(), "writable");
	from = spy_deeds();
	region = pin(memory, 8 * KIB, span.start, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_MW_BIND);
	assert_false(spy_deed(spy_find(from, DEED_MAP, ANY)).writable);
	assert_false(prm_get(mkc, context_of(made), lw));
	must(pinned_destroy(hca, &region));
	pages_free(memory, 8 * KIB);
}

static void optional_features_are_used_only_where_the_card_has_them(void **state)
{
	struct prm_cmd_hca_cap *caps = &open_with_domain("")->caps.general;

	for (int has = 1; has >= 0; has--) {
		prm_set(cmd_hca_cap, caps, pg, has);
		prm_set(cmd_hca_cap, caps, relaxed_ordering_write, has);
		prm_set(cmd_hca_cap, caps, relaxed_ordering_read, has);
		pin(arena, 64, (uintptr_t)arena, IBV_ACCESS_RELAXED_ORDERING);
		assert_int_equal(prm_get(mkc, context_of(made), relaxed_ordering_write), has);
		assert_int_equal(prm_get(mkc, context_of(made), relaxed_ordering_read), has);
		assert_int_equal(prm_get(create_mkey_in, &made->in, pg_access), has);
		assert_int_equal(load_be64(made->entries) & 3, has ? 3 : 0);
	}
}

static void the_key_beneath_an_indirect_one_grants_no_remote_rights(void **state)
{
	open_with_domain("");
	pin(arena, 64, 1, RIGHTS);
	assert_true(prm_get(mkc, context_of(&made[0]), rw));
	assert_false(prm_get(mkc, context_of(&made[1]), rw));
}

static void an_empty_region_pins_nothing_and_a_wrapping_one_is_refused(void **state)
{
	struct hca *hca = open_with_domain("");
	struct mkey_span wrapping = { domain, arena, 4 * KIB, -4 * KIB + 1, RIGHTS, NULL };
	size_t from = spy_deeds();
	struct pinned_region region = pin(NULL, 0, 0, RIGHTS);

	must(pinned_destroy(hca, &region));
	assert_int_equal(pinned_create(hca, &wrapping, &region), -EINVAL);
	assert_int_equal(spy_find(from, DEED_MAP, ANY), SIZE_MAX);
}

static void a_region_stays_mapped_while_its_key_cannot_be_destroyed(void **state)
{
	struct hca *hca = open_with_domain("cmd-fail=DESTROY_MKEY:2");
	struct pinned_region region = pin(arena, 64, 1, RIGHTS);
	uint64_t iova = region.mapping.iova;

	assert_int_equal(pinned_destroy(hca, &region), -EIO);
	assert_ptr_equal(spy_translate(iova), arena);
	must(pinned_destroy(hca, &region));
	assert_null(spy_translate(iova));
}

static int reserve_arena(void **state)
{
	reservation = mmap(NULL, ARENA_SIZE + 8 * GIB, PROT_NONE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	arena = (uint8_t *)align_up((uintptr_t)reservation, 8 * GIB);
	spy.imaginary = arena;
	spy.imaginary_size = ARENA_SIZE;
	return reservation == MAP_FAILED;
}

static int release_arena(void **state)
{
	return munmap(reservation, ARENA_SIZE + 8 * GIB);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		lab_test(every_address_of_any_region_leads_to_its_byte),
		lab_test(the_same_holds_with_large_iommu_pages),
		lab_test(a_region_across_an_8_gib_boundary_translates_rightly),
		lab_test(the_card_writes_to_both_ends_of_such_a_region),
		lab_test(a_small_region_across_a_huge_boundary_fits_a_narrow_iommu),
		lab_test(a_crowded_address_space_still_takes_a_large_region),
		lab_test(freeing_a_region_leaves_its_neighbours_address_space_alone),
		lab_test(read_only_memory_is_mapped_read_only),
		lab_test(optional_features_are_used_only_where_the_card_has_them),
		lab_test(the_key_beneath_an_indirect_one_grants_no_remote_rights),
		lab_test(an_empty_region_pins_nothing_and_a_wrapping_one_is_refused),
		lab_test(a_region_stays_mapped_while_its_key_cannot_be_destroyed),
	};

	return run_tests_matching(argc, argv, tests, reserve_arena, release_arena);
}
