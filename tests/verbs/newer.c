/* SPDX-License-Identifier: MIT */
/* Functions of rdma-core after version 44, called as a program built for it would call them. */
#include "tests/verbs/scene.h"

struct mr_init_attr {
	size_t length;
	int access;
	uint64_t comp_mask, iova;
	void *memory;
	int fd;
	uint64_t fd_offset;
	void *dma_handle, *buffer;
};

enum { HAS_IOVA = 1 << 0, HAS_MEMORY = 1 << 1, HAS_FD = 1 << 2 };

/* The C names are our own, in case the system's headers declare these too. */
struct ibv_mr *reg_mr_ex(struct ibv_pd *pd, struct mr_init_attr *attr) __asm__("ibv_reg_mr_ex");
void *alloc_buf(struct ibv_pd *pd, size_t size, void **buffer) __asm__("ibv_alloc_buf");
struct ibv_mr *reg_buf_mr(struct ibv_pd *pd, void *buffer, void *memory, size_t length,
			  int access) __asm__("ibv_reg_buf_mr");
void free_buf(void *buffer) __asm__("ibv_free_buf");
int query_port_speed(struct ibv_context *context, uint32_t port,
		     uint64_t *speed) __asm__("ibv_query_port_speed");

/* Writes a page to @address of @mr, and checks that it lands at @memory. */
static void assert_writable(struct rig *rig, struct ibv_mr *mr, uint64_t address, void *memory)
{
	struct scene s = scene_make(rig, NULL, PAGE);
	struct work work = scene_work(&s, IBV_WR_RDMA_WRITE, 0, PAGE);

	work.remote = address;
	work.rkey = mr->rkey;
	assert_int_equal(run_work(&s.a, work), IBV_WC_SUCCESS);
	pattern_check(memory, PAGE, LOCAL_SEED);
	scene_free(&s);
}

static void a_region_is_registered_from_attributes(void **state)
{
	struct rig *rig = *state;
	struct mr_init_attr attr = { .length = PAGE,
				     .access = ACCESS_ALL,
				     .comp_mask = HAS_IOVA | HAS_MEMORY,
				     .iova = 7 * LARGEST_PAGE,
				     .memory = pages_make(PAGE) };
	struct ibv_mr *mr = must_make(reg_mr_ex(rig->pd, &attr));

	assert_writable(rig, mr, attr.iova, attr.memory);
	must(ibv_dereg_mr(mr));
	attr.comp_mask = HAS_IOVA;
	assert_refused(reg_mr_ex(rig->pd, &attr), EINVAL);
	attr.comp_mask = HAS_IOVA | HAS_FD;
	assert_refused(reg_mr_ex(rig->pd, &attr), EOPNOTSUPP);
	pages_free(attr.memory, PAGE);
}

static void a_buffer_is_registered_only_within_itself_and_its_domain(void **state)
{
	struct rig *rig = *state;
	struct ibv_pd *other = must_make(ibv_alloc_pd(rig->context));
	void *buffer;
	uint8_t *memory = must_make(alloc_buf(rig->pd, 2 * PAGE, &buffer));
	struct ibv_mr *mr = must_make(reg_buf_mr(rig->pd, buffer, memory + PAGE, PAGE, ACCESS_ALL));

	assert_writable(rig, mr, (uintptr_t)memory + PAGE, memory + PAGE);
	must(ibv_dereg_mr(mr));
	assert_refused(reg_buf_mr(rig->pd, buffer, memory + PAGE, PAGE + 1, ACCESS_ALL), EINVAL);
	assert_refused(reg_buf_mr(other, buffer, memory, PAGE, ACCESS_ALL), EINVAL);
	free_buf(buffer);
	assert_refused(alloc_buf(rig->pd, 0, &buffer), EINVAL);
	must(ibv_dealloc_pd(other));
}

static void the_port_gives_its_speed(void **state)
{
	struct rig *rig = *state;
	uint64_t speed = 0;

	must(query_port_speed(rig->context, PORT, &speed));
	assert_in_range(speed, 25, 12000);
	assert_int_equal(query_port_speed(rig->context, 256 + PORT, &speed), EINVAL);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_region_is_registered_from_attributes),
		cmocka_unit_test(a_buffer_is_registered_only_within_itself_and_its_domain),
		cmocka_unit_test(the_port_gives_its_speed),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
