/* SPDX-License-Identifier: MIT */
/* Thread domains, and parent domains with their allocators. */
#include <infiniband/mlx5dv.h>

#include "tests/verbs/scene.h"

#define MOST_BLOCKS 32

struct allocator {
	enum { GIVE, DECLINE, FAIL } answer;
	unsigned int failures_after; /* with FAIL: this many succeed first */
	unsigned int calls, live, kinds;
	struct block {
		void *memory;
		size_t size;
		uint64_t kind;
	} blocks[MOST_BLOCKS];
};

static unsigned int kind_bit(uint64_t kind)
{
	assert_int_equal(kind >> 32, RDMA_DRIVER_MLX5);
	return 1U << (uint32_t)kind;
}

static struct block *find_block(struct allocator *allocator, const void *memory)
{
	for (size_t i = 0; i < MOST_BLOCKS; i++)
		if (allocator->blocks[i].memory == memory)
			return &allocator->blocks[i];
	support_fail("the allocator has no block at %p", memory);
}

/* ibv_alloc_parent_domain(3) asks for zeroed memory. */
static void *allocate(struct ibv_pd *pd, void *context, size_t size, size_t alignment,
		      uint64_t kind)
{
	struct allocator *allocator = context;
	struct block *block = find_block(allocator, NULL);

	allocator->kinds |= kind_bit(kind);
	if (allocator->calls++ >= allocator->failures_after && allocator->answer == FAIL)
		return NULL;
	if (allocator->answer == DECLINE)
		return IBV_ALLOCATOR_USE_DEFAULT;
	assert_int_equal(LARGEST_PAGE % alignment, 0);
	*block = (struct block){ .memory = pages_make(size), .size = size, .kind = kind };
	allocator->live++;
	return block->memory;
}

static void release(struct ibv_pd *pd, void *context, void *memory, uint64_t kind)
{
	struct allocator *allocator = context;
	struct block *block = find_block(allocator, memory);

	assert_int_equal(block->kind, kind);
	pages_free(memory, block->size);
	block->memory = NULL;
	allocator->live--;
}

static struct ibv_pd *make_parent(struct rig *rig, struct ibv_td *td, struct allocator *allocator)
{
	struct ibv_parent_domain_init_attr attr = {
		.pd = rig->pd,
		.td = td,
		.comp_mask = allocator ? IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
						 IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT
				       : 0,
		.alloc = allocate,
		.free = release,
		.pd_context = allocator,
	};

	return must_make(ibv_alloc_parent_domain(rig->context, &attr));
}

static struct ibv_cq *make_cq_in(struct ibv_pd *parent)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = 16,
					    .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD |
							 IBV_CQ_INIT_ATTR_MASK_FLAGS,
					    .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
					    .parent_domain = parent };

	return ibv_cq_ex_to_cq(must_make(ibv_create_cq_ex(parent->context, &attr)));
}

/* Makes one object of each kind in @parent, uses them all, and destroys them. */
static void work_in(struct rig *rig, struct ibv_pd *parent)
{
	struct ibv_srq_init_attr init = { .attr = { .max_wr = 8, .max_sge = 1 } };
	struct ibv_srq *srq = must_make(ibv_create_srq(parent, &init));
	struct ibv_cq *cq = make_cq_in(parent);
	struct scene s = scene_make(
		rig, &(struct qp_options){ .pd = parent, .srq = srq, .recv_cq = cq, .depth = 8 },
		PAGE);

	for (int i = 0; i < 100; i++)
		scene_check_alive(&s);
	must(ibv_resize_cq(cq, 200));
	scene_check_alive(&s);
	assert_int_equal(ibv_dealloc_pd(parent), EBUSY);
	scene_free(&s);
	must(ibv_destroy_srq(srq));
	assert_int_equal(ibv_dealloc_pd(parent), EBUSY);
	must(ibv_destroy_cq(cq));
}

static void queues_work_in_a_thread_domain(void **state)
{
	struct rig *rig = *state;
	struct ibv_td *td = must_make(ibv_alloc_td(rig->context, &(struct ibv_td_init_attr){ 0 }));
	struct ibv_pd *parent = make_parent(rig, td, NULL);

	work_in(rig, parent);
	assert_int_equal(ibv_dealloc_td(td), EBUSY);
	assert_int_equal(ibv_dealloc_pd(rig->pd), EBUSY);
	must(ibv_dealloc_pd(parent));
	must(ibv_dealloc_td(td));
}

static void a_parent_domain_protects_as_its_domain_does(void **state)
{
	struct rig *rig = *state;
	struct ibv_pd *parent = make_parent(rig, NULL, NULL);
	struct scene s = scene_make(rig, &(struct qp_options){ .pd = parent }, PAGE);
	struct buffer plain = buffer_make(rig->pd, PAGE, ACCESS_ALL);

	must(run_work(&s.a, work_between(IBV_WR_RDMA_WRITE, &s.local, &plain, 0, PAGE)));
	pattern_check(plain.data, PAGE, LOCAL_SEED);
	buffer_free(&plain);
	scene_free(&s);
	must(ibv_dealloc_pd(parent));
}

static void an_allocator_supplies_every_queue_or_declines(void **state)
{
	const unsigned int all = kind_bit(MLX5DV_RES_TYPE_QP) | kind_bit(MLX5DV_RES_TYPE_SRQ) |
				 kind_bit(MLX5DV_RES_TYPE_CQ) | kind_bit(MLX5DV_RES_TYPE_DBR);

	for (int answer = GIVE; answer <= DECLINE; answer++) {
		struct allocator allocator = { .answer = answer };
		struct ibv_pd *parent = make_parent(*state, NULL, &allocator);

		work_in(*state, parent);
		must(ibv_dealloc_pd(parent));
		assert_int_equal(allocator.kinds, all);
		assert_int_equal(allocator.live, 0);
	}
}

static void an_allocator_that_fails_gets_all_its_memory_back(void **state)
{
	struct rig *rig = *state;
	struct allocator allocator = { .answer = FAIL };
	struct ibv_pd *parent = make_parent(rig, NULL, &allocator);
	struct ibv_qp_init_attr_ex attr;
	struct end end = end_prepare(rig, &(struct qp_options){ .pd = parent }, &attr);

	while (!(end.qp = ibv_create_qp_ex(rig->context, &attr))) {
		assert_int_equal(errno, ENOMEM);
		assert_int_equal(allocator.live, 0);
		assert_true(++allocator.failures_after < MOST_BLOCKS);
		allocator.calls = 0;
	}
	assert_true(allocator.failures_after > 0);
	end_free(&end);
	assert_int_equal(allocator.live, 0);
	must(ibv_dealloc_pd(parent));
}

static void malformed_domains_are_refused(void **state)
{
	struct rig *rig = *state;
	struct ibv_parent_domain_init_attr attr = { 0 };

	assert_refused(ibv_alloc_parent_domain(rig->context, &attr), EINVAL);
	attr.pd = rig->pd;
	attr.comp_mask = 1 << 20;
	assert_null(ibv_alloc_parent_domain(rig->context, &attr));
	assert_null(ibv_alloc_td(rig->context, &(struct ibv_td_init_attr){ .comp_mask = 1 << 20 }));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(queues_work_in_a_thread_domain),
		cmocka_unit_test(a_parent_domain_protects_as_its_domain_does),
		cmocka_unit_test(an_allocator_supplies_every_queue_or_declines),
		cmocka_unit_test(an_allocator_that_fails_gets_all_its_memory_back),
		cmocka_unit_test(malformed_domains_are_refused),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
