/* SPDX-License-Identifier: MIT */
/* Memory on the card: allocating it, copying to and from it, and using it in traffic. */
#include "tests/verbs/scene.h"
#include "verbs/mlx5dv.h"

#define SIZE (2 * PAGE + 100)
#define ACCESS_DM (IBV_ACCESS_ZERO_BASED | IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE)

static struct ibv_dm *alloc(struct rig *rig, size_t length, uint32_t log_alignment)
{
	return ibv_alloc_dm(
		rig->context,
		&(struct ibv_alloc_dm_attr){ .length = length, .log_align_req = log_alignment });
}

static size_t max_size(struct rig *rig)
{
	struct ibv_device_attr_ex attr;

	must(ibv_query_device_ex(rig->context, NULL, &attr));
	assert_true(attr.max_dm_size >= 4 * SIZE);
	return attr.max_dm_size;
}

static void fill(struct ibv_dm *dm, size_t offset, size_t length, uint64_t seed)
{
	static uint8_t bytes[SIZE + 1];

	pattern_fill(bytes + 1, length, seed);
	must(ibv_memcpy_to_dm(dm, offset, bytes + 1, length));
}

static void check(struct ibv_dm *dm, size_t offset, size_t length, uint64_t seed)
{
	static uint8_t bytes[SIZE + 1];

	must(ibv_memcpy_from_dm(bytes + 1, dm, offset, length));
	pattern_check(bytes + 1, length, seed);
}

static void allocations_keep_their_own_bytes(void **state)
{
	static const size_t lengths[] = { 4, SIZE, 64, PAGE, 100 };
	struct ibv_dm *dms[ARRAY_SIZE(lengths)];

	for (size_t i = 0; i < ARRAY_SIZE(dms); i++) {
		dms[i] = must_make(alloc(*state, lengths[i], (uint32_t)(2 * i)));
		fill(dms[i], 0, lengths[i], i);
	}
	for (size_t i = 0; i < ARRAY_SIZE(dms); i++) {
		check(dms[i], 0, lengths[i], i);
		must(ibv_free_dm(dms[i]));
	}
}

static void all_of_it_can_be_had_and_no_more(void **state)
{
	const size_t most = max_size(*state);

	assert_refused(alloc(*state, 0, 0), EINVAL);
	assert_refused(alloc(*state, most + 1, 0), EINVAL);
	assert_refused(alloc(*state, 64, 40), EINVAL);
	for (int lap = 0; lap < 20; lap++) {
		struct ibv_dm *all = must_make(alloc(*state, most, 0));

		assert_refused(alloc(*state, 1, 0), ENOMEM);
		must(ibv_free_dm(all));
	}
}

static void a_copy_is_whole_words_inside_it(void **state)
{
	struct ibv_dm *dm = must_make(alloc(*state, 100, 0));
	uint8_t bytes[8] = { 0 };

	fill(dm, 0, 100, 1);
	assert_int_equal(ibv_memcpy_to_dm(dm, 96, bytes, 8), EFAULT);
	assert_int_equal(ibv_memcpy_to_dm(dm, -4, bytes, 8), EFAULT);
	assert_int_equal(ibv_memcpy_to_dm(dm, 2, bytes, 4), EINVAL);
	assert_int_equal(ibv_memcpy_from_dm(bytes, dm, 0, 3), EINVAL);
	check(dm, 0, 100, 1);
	must(ibv_free_dm(dm));
}

static void a_region_is_zero_based_and_holds_its_memory(void **state)
{
	struct rig *rig = *state;
	struct ibv_dm *dm = must_make(alloc(rig, PAGE, 0));
	struct ibv_mr *mr;

	assert_refused(ibv_reg_dm_mr(rig->pd, dm, 0, PAGE, IBV_ACCESS_LOCAL_WRITE), EINVAL);
	assert_refused(ibv_reg_dm_mr(rig->pd, dm, 0, PAGE, ACCESS_DM | IBV_ACCESS_ON_DEMAND),
		       EINVAL);
	assert_refused(ibv_reg_dm_mr(rig->pd, dm, 0, PAGE, ACCESS_DM & ~IBV_ACCESS_LOCAL_WRITE),
		       EINVAL);
	assert_refused(ibv_reg_dm_mr(rig->pd, dm, 4, PAGE, ACCESS_DM), EINVAL);
	mr = must_make(ibv_reg_dm_mr(rig->pd, dm, 0, PAGE, ACCESS_DM));
	assert_int_equal(ibv_free_dm(dm), EBUSY);
	assert_int_not_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, ACCESS_DM),
			     0);
	must(ibv_dereg_mr(mr));
	must(ibv_free_dm(dm));
}

static void peers_write_read_and_add_in_it(void **state)
{
	const size_t offset = 64, length = SIZE - 2 * offset;
	struct scene s = scene_make(*state, NULL, SIZE);
	struct ibv_dm *dm = must_make(alloc(*state, SIZE, 0));
	struct ibv_mr *mr = must_make(ibv_reg_dm_mr(s.a.rig->pd, dm, offset, length, ACCESS_DM));
	struct work work = { .opcode = IBV_WR_RDMA_WRITE,
			     .local = buffer_sge(&s.local, 0, length),
			     .rkey = mr->rkey };
	uint64_t word = 40;

	assert_int_equal(run_work(&s.a, work), IBV_WC_SUCCESS);
	check(dm, offset, length, LOCAL_SEED);
	fill(dm, offset, length, 2);
	work.opcode = IBV_WR_RDMA_READ;
	assert_int_equal(run_work(&s.a, work), IBV_WC_SUCCESS);
	pattern_check(s.local.data, length, 2);
	work.remote = 1;
	scene_expect_error(&s, work, IBV_WC_REM_ACCESS_ERR);

	must(ibv_memcpy_to_dm(dm, offset + 8, &word, sizeof(word)));
	work = (struct work){ .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
			      .local = buffer_sge(&s.local, 0, sizeof(word)),
			      .remote = 8,
			      .rkey = mr->rkey,
			      .compare_add = 2 };
	assert_int_equal(run_work(&s.a, work), IBV_WC_SUCCESS);
	must(ibv_memcpy_from_dm(&word, dm, offset + 8, sizeof(word)));
	assert_true(word == 42 && *(uint64_t *)s.local.data == 40);
	must(ibv_dereg_mr(mr));
	must(ibv_free_dm(dm));
	scene_free(&s);
}

static void a_message_goes_from_it_and_into_it(void **state)
{
	struct scene s = scene_make(*state, NULL, PAGE);
	struct ibv_dm *dm = must_make(alloc(*state, SIZE, 0));
	struct ibv_mr *mr = must_make(ibv_reg_dm_mr(s.a.rig->pd, dm, 0, SIZE, ACCESS_DM));

	fill(dm, 4, PAGE, 3);
	scene_send(&s, (struct work){ .opcode = IBV_WR_SEND, .local = { 4, PAGE, mr->lkey } },
		   (struct ibv_sge){ PAGE + 8, PAGE, mr->lkey });
	check(dm, PAGE + 8, PAGE, 3);
	must(ibv_dereg_mr(mr));
	must(ibv_free_dm(dm));
	scene_free(&s);
}

/* As UCX does, to send small messages from it. */
static void a_program_can_store_to_it_directly(void **state)
{
	struct scene s = scene_make(*state, NULL, SIZE);
	struct ibv_dm *dm = must_make(alloc(*state, SIZE, 0));
	struct ibv_mr *mr = must_make(ibv_reg_dm_mr(s.a.rig->pd, dm, 0, SIZE, ACCESS_DM));
	struct mlx5dv_dm direct = { 0 };
	struct work work = scene_work(&s, IBV_WR_RDMA_WRITE, 0, SIZE);

	fill(dm, 0, SIZE, 4);
	must(mlx5dv_init_obj(&(struct mlx5dv_obj){ .dm = { dm, &direct } }, MLX5DV_OBJ_DM));
	assert_int_equal(direct.length, SIZE);
	pattern_check(direct.buf, SIZE, 4);
	pattern_fill(direct.buf, SIZE, 5);
	work.local = (struct ibv_sge){ 0, SIZE, mr->lkey };
	assert_int_equal(run_work(&s.a, work), IBV_WC_SUCCESS);
	pattern_check(s.remote.data, SIZE, 5);
	check(dm, 0, SIZE, 5);
	must(ibv_dereg_mr(mr));
	must(ibv_free_dm(dm));
	scene_free(&s);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(allocations_keep_their_own_bytes),
		cmocka_unit_test(all_of_it_can_be_had_and_no_more),
		cmocka_unit_test(a_copy_is_whole_words_inside_it),
		cmocka_unit_test(a_region_is_zero_based_and_holds_its_memory),
		cmocka_unit_test(peers_write_read_and_add_in_it),
		cmocka_unit_test(a_message_goes_from_it_and_into_it),
		cmocka_unit_test(a_program_can_store_to_it_directly),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
