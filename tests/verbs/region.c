/* SPDX-License-Identifier: MIT */
/* Memory regions: any address, length and iova; registering again; the null region. */
#include <sys/mman.h>

#include "tests/verbs/scene.h"

static struct work write_to(const struct scene *s, const struct ibv_mr *mr, uint64_t address,
			    size_t length)
{
	struct work work = scene_work(s, IBV_WR_RDMA_WRITE, 0, length);

	work.remote = address;
	work.rkey = mr->rkey;
	return work;
}

/* Writes the first and last bytes of a region that starts at @iova, and tries their neighbours. */
static void assert_edges(struct scene *s, const struct ibv_mr *mr, uint64_t iova)
{
	const size_t length = min_u64(mr->length, PAGE + 1), tail = mr->length - length;
	uint8_t *data = mr->addr;

	must(run_work(&s->a, write_to(s, mr, iova, length)));
	pattern_check(data, length, LOCAL_SEED);
	memset(data, 0, length);
	must(run_work(&s->a, write_to(s, mr, iova + tail, length)));
	pattern_check(data + tail, length, LOCAL_SEED);
	memset(data + tail, 0, length);
	scene_expect_error(s, write_to(s, mr, iova - 1, 1), IBV_WC_REM_ACCESS_ERR);
	scene_expect_error(s, write_to(s, mr, iova + mr->length, 1), IBV_WC_REM_ACCESS_ERR);
}

static void a_region_has_exactly_its_bytes(void **state)
{
	static const size_t starts[] = { 0, 1, PAGE - 1 }, lengths[] = { 1, 2, PAGE, 5 * PAGE + 3 };
	struct scene s = scene_make(*state, NULL, 8 * PAGE);

	for (size_t n = 0; n < ARRAY_SIZE(starts) * ARRAY_SIZE(lengths); n++) {
		uint8_t *start = s.remote.data + starts[n % ARRAY_SIZE(starts)];
		size_t length = lengths[n / ARRAY_SIZE(starts)];
		struct ibv_mr *mr =
			must_make(ibv_reg_mr(s.b.options.pd, start, length, ACCESS_ALL));

		assert_ptr_equal(mr->addr, start);
		assert_int_equal(mr->length, length);
		assert_ptr_equal(mr->pd, s.b.options.pd);
		assert_edges(&s, mr, (uintptr_t)start);
		bytes_check(s.remote.data, s.remote.length, 0);
		must(ibv_dereg_mr(mr));
	}
	scene_free(&s);
}

static void a_region_answers_at_any_iova(void **state)
{
	static const uint64_t bases[] = { 0, 0x10000, 0xffff0000, UINT64_C(0xfffffffff0000000) };
	const size_t length = 40 * PAGE;
	struct scene s = scene_make(*state, NULL, length + PAGE);

	for (size_t n = 0; n < 2 * ARRAY_SIZE(bases); n++) {
		size_t offset = n % 2 ? 123 : 0;
		uint64_t iova = bases[n / 2] + offset;
		struct ibv_mr *mr = must_make(ibv_reg_mr_iova(
			s.b.options.pd, s.remote.data + offset, length, iova, ACCESS_ALL));

		assert_edges(&s, mr, iova);
		bytes_check(s.remote.data, s.remote.length, 0);
		must(ibv_dereg_mr(mr));
	}
	scene_free(&s);
}

/* Read-only, its untouched pages are all the one page of zeros, and take no memory. */
static void a_huge_region_crosses_an_8_gib_boundary(void **state)
{
	const size_t boundary = 8 * GIB, length = align_up(scaled(5 * GIB), MIB),
		     span = boundary + 2 * length;
	uint8_t *all =
		mmap(NULL, span, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	uint8_t *middle = (uint8_t *)align_up((uintptr_t)all + length, boundary);
	uint8_t *start = middle - length / 4 - 16 * PAGE;
	uint8_t *places[] = { start + 5, middle - PAGE, start + length - 4 - 2 * PAGE };
	struct scene s = scene_make(*state, NULL, 2 * PAGE);
	struct work read = scene_work(&s, IBV_WR_RDMA_READ, 0, 2 * PAGE);
	struct ibv_mr *mr;

	assert_ptr_not_equal(all, MAP_FAILED);
	must(mprotect(start, length, PROT_READ | PROT_WRITE));
	for (size_t i = 0; i < ARRAY_SIZE(places); i++)
		pattern_fill(places[i], 2 * PAGE, i);
	must(mprotect(start, length, PROT_READ));
	mr = must_make(ibv_reg_mr(s.b.options.pd, start + 5, length - 9, IBV_ACCESS_REMOTE_READ));
	read.rkey = mr->rkey;
	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		read.remote = (uintptr_t)places[i];
		must(run_work(&s.a, read));
		pattern_check(s.local.data, 2 * PAGE, i);
	}
	must(ibv_dereg_mr(mr));
	must(munmap(all, span));
	scene_free(&s);
}

static void regions_over_the_same_pages_are_independent(void **state)
{
	struct scene s = scene_make(*state, NULL, 4 * PAGE);
	struct ibv_mr *inner =
		must_make(ibv_reg_mr(s.b.options.pd, s.remote.data + 100, 2 * PAGE, ACCESS_ALL));

	must(ibv_dereg_mr(s.remote.mr));
	s.remote.mr = inner;
	assert_edges(&s, inner, (uintptr_t)inner->addr);
	scene_free(&s);
}

static void read_only_memory_can_be_sent_and_read(void **state)
{
	struct scene s = scene_make(*state, NULL, PAGE);
	struct buffer fixed = { .data = pages_make(PAGE), .length = PAGE };
	struct ibv_pd *pd = s.a.options.pd;

	pattern_fill(fixed.data, PAGE, 7);
	must(mprotect(fixed.data, PAGE, PROT_READ));
	assert_refused(ibv_reg_mr(pd, fixed.data, PAGE, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	fixed.mr = must_make(ibv_reg_mr(pd, fixed.data, PAGE, IBV_ACCESS_REMOTE_READ));
	must(run_work(&s.a, work_between(IBV_WR_RDMA_WRITE, &fixed, &s.remote, 0, PAGE)));
	must(run_work(&s.a, work_between(IBV_WR_RDMA_READ, &s.local, &fixed, 0, PAGE)));
	pattern_check(s.remote.data, PAGE, 7);
	pattern_check(s.local.data, PAGE, 7);
	buffer_free(&fixed);
	scene_free(&s);
}

static void bad_flags_and_missing_memory_are_refused(void **state)
{
	struct ibv_pd *pd = ((struct rig *)*state)->pd;
	const size_t page = LARGEST_PAGE;
	uint8_t *data = pages_make(page);

	assert_refused(ibv_reg_mr(pd, data, page, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	assert_refused(ibv_reg_mr(pd, data, page, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
	assert_refused(ibv_reg_mr(pd, data, page, 1 << 15), EINVAL);
	assert_refused(ibv_reg_mr(pd, data, SIZE_MAX - 5, ACCESS_ALL), EINVAL);
	assert_refused(ibv_reg_mr(pd, data, page + 1, ACCESS_ALL), EFAULT);
	assert_refused(ibv_reg_mr(pd, NULL, page, ACCESS_ALL), EFAULT);
	pages_free(data, page);
}

static void optional_flags_are_accepted(void **state)
{
	const unsigned int unknown = IBV_ACCESS_OPTIONAL_FIRST << 5;
	struct scene s = scene_make(*state, NULL, 2 * PAGE);
	struct buffer relaxed = buffer_make(s.b.options.pd, PAGE,
					    ACCESS_ALL | IBV_ACCESS_RELAXED_ORDERING | unknown);

	assert_edges(&s, relaxed.mr, (uintptr_t)relaxed.data);
	buffer_free(&relaxed);
	scene_free(&s);
}

static void registering_again_moves_a_region(void **state)
{
	struct scene s = scene_make(*state, NULL, 100 * PAGE);
	struct ibv_mr *mr = must_make(ibv_reg_mr(s.b.options.pd, s.remote.data, PAGE, ACCESS_ALL));
	uint8_t *moved = s.remote.data + PAGE + 7;

	assert_edges(&s, mr, (uintptr_t)s.remote.data);
	must(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, moved, 90 * PAGE, 0));
	assert_ptr_equal(mr->addr, moved);
	assert_int_equal(mr->length, 90 * PAGE);
	assert_edges(&s, mr, (uintptr_t)moved);
	scene_expect_error(&s, write_to(&s, mr, (uintptr_t)s.remote.data, 1),
			   IBV_WC_REM_ACCESS_ERR);
	bytes_check(s.remote.data, s.remote.length, 0);
	must(ibv_dereg_mr(mr));
	scene_free(&s);
}

static void registering_again_changes_rights_and_domain(void **state)
{
	struct rig *rig = *state;
	struct scene s = scene_make(rig, NULL, 2 * PAGE);
	struct ibv_pd *other = must_make(ibv_alloc_pd(rig->context));
	struct ibv_mr *mr = must_make(ibv_reg_mr(rig->pd, s.remote.data, PAGE, 0));
	const uint64_t address = (uintptr_t)mr->addr;

	must(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, ACCESS_ALL));
	assert_edges(&s, mr, address);

	must(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, other, NULL, 0, 0));
	assert_ptr_equal(mr->pd, other);
	assert_int_equal(ibv_dealloc_pd(other), EBUSY);
	scene_expect_error(&s, write_to(&s, mr, address, 1), IBV_WC_REM_ACCESS_ERR);

	must(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD | IBV_REREG_MR_CHANGE_ACCESS, rig->pd, NULL, 0,
			  IBV_ACCESS_REMOTE_READ));
	must(ibv_dealloc_pd(other));
	scene_expect_error(&s, write_to(&s, mr, address, 1), IBV_WC_REM_ACCESS_ERR);
	bytes_check(s.remote.data, s.remote.length, 0);
	must(ibv_dereg_mr(mr));
	scene_free(&s);
}

static void bad_input_to_registering_again_leaves_the_region_whole(void **state)
{
	struct scene s = scene_make(*state, NULL, 2 * PAGE);
	struct ibv_mr *mr = s.remote.mr;

	assert_int_equal(ibv_rereg_mr(mr, 1 << 10, NULL, NULL, 0, 0), IBV_REREG_MR_ERR_INPUT);
	assert_int_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, NULL, 0, 0),
			 IBV_REREG_MR_ERR_INPUT);
	assert_edges(&s, mr, (uintptr_t)mr->addr);
	scene_free(&s);
}

static void the_null_region_swallows_bytes_and_gives_zeros(void **state)
{
	struct scene s = scene_make(*state, NULL, 4 * PAGE);
	struct ibv_mr *null = must_make(ibv_alloc_null_mr(s.b.options.pd));
	struct ibv_sge sges[] = {
		{ .addr = (uintptr_t)s.remote.data, .length = 5000, .lkey = null->lkey },
		buffer_sge(&s.remote, 5000, 5000)
	};
	struct ibv_recv_wr wr = { .sg_list = sges, .num_sge = 2 }, *bad;
	struct work zeros = scene_work(&s, IBV_WR_RDMA_WRITE, 5000, 5000);

	must(ibv_post_recv(s.b.qp, &wr, &bad));
	must(run_work(&s.a, scene_work(&s, IBV_WR_SEND, 0, 10000)));
	assert_int_equal(expect_completion(s.b.recv_cq, 0, IBV_WC_SUCCESS).byte_len, 10000);
	bytes_check(s.remote.data, 5000, 0);
	assert_memory_equal(s.remote.data + 5000, s.local.data + 5000, 5000);

	zeros.local.lkey = null->lkey;
	must(run_work(&s.a, zeros));
	bytes_check(s.remote.data, s.remote.length, 0);
	must(ibv_dereg_mr(null));
	scene_free(&s);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_region_has_exactly_its_bytes),
		cmocka_unit_test(a_region_answers_at_any_iova),
		cmocka_unit_test(a_huge_region_crosses_an_8_gib_boundary),
		cmocka_unit_test(regions_over_the_same_pages_are_independent),
		cmocka_unit_test(read_only_memory_can_be_sent_and_read),
		cmocka_unit_test(bad_flags_and_missing_memory_are_refused),
		cmocka_unit_test(optional_flags_are_accepted),
		cmocka_unit_test(registering_again_moves_a_region),
		cmocka_unit_test(registering_again_changes_rights_and_domain),
		cmocka_unit_test(bad_input_to_registering_again_leaves_the_region_whole),
		cmocka_unit_test(the_null_region_swallows_bytes_and_gives_zeros),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
