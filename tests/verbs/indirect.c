/* SPDX-License-Identifier: MIT */
/* Indirect keys, which present pieces of other keys as one range that starts at 0. */
#include <infiniband/mlx5dv.h>

#include "tests/verbs/scene.h"

#define ENTRIES 16
#define RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)

/* What a ConnectX-6 Dx reports as max_indirection. */
#define MOST_LEVELS 4

static struct end configuring_end(struct rig *rig)
{
	struct qp_options options = { .depth = 4,
				      .inline_size = (ENTRIES + 4) * sizeof(struct ibv_sge),
				      .send_ops = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_LOCAL_INV };
	struct mlx5dv_qp_init_attr dv = { .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS,
					  .send_ops_flags = MLX5DV_QP_EX_WITH_MR_LIST |
							    MLX5DV_QP_EX_WITH_MR_INTERLEAVED |
							    MLX5DV_QP_EX_WITH_MKEY_CONFIGURE };
	struct ibv_qp_init_attr_ex attr;
	struct end end = end_prepare(rig, &options, &attr);

	end.qp = must_make(mlx5dv_create_qp(rig->context, &attr, &dv));
	end.qpx = must_make(ibv_qp_to_qp_ex(end.qp));
	return end;
}

/* End b lays keys out over the remote buffer. */
static struct scene configuring_scene(struct rig *rig)
{
	struct scene s = { .a = end_make(rig, NULL), .b = configuring_end(rig) };

	scene_complete(&s, ENTRIES * PAGE);
	return s;
}

static struct mlx5dv_mkey *make_key(struct rig *rig, uint16_t entries)
{
	struct mlx5dv_mkey_init_attr attr = { .pd = rig->pd,
					      .create_flags =
						      MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT |
						      MLX5DV_MKEY_INIT_ATTR_FLAGS_REMOTE_INVALIDATE,
					      .max_entries = entries };
	struct mlx5dv_mkey *key = must_make(mlx5dv_create_mkey(&attr));

	assert_true(attr.max_entries >= entries);
	return key;
}

static struct mlx5dv_qp_ex *begin(struct scene *s)
{
	ibv_wr_start(s->b.qpx);
	s->b.qpx->wr_id = 60;
	s->b.qpx->wr_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE;
	return mlx5dv_qp_ex_from_ibv_qp_ex(s->b.qpx);
}

static void finish(struct scene *s)
{
	must(ibv_wr_complete(s->b.qpx));
	assert_int_equal(expect_completion(s->b.send_cq, 60, IBV_WC_SUCCESS).opcode, MLX5DV_WC_UMR);
}

static struct mlx5dv_qp_ex *begin_configuring(struct scene *s, struct mlx5dv_mkey *key,
					      uint8_t setters)
{
	struct mlx5dv_qp_ex *dv = begin(s);

	mlx5dv_wr_mkey_configure(dv, key, setters, &(struct mlx5dv_mkey_conf_attr){ 0 });
	return dv;
}

static void lay_list(struct scene *s, struct mlx5dv_mkey *key, struct ibv_sge *sges, uint16_t count,
		     bool by_setters)
{
	if (by_setters) {
		struct mlx5dv_qp_ex *dv = begin_configuring(s, key, 2);

		mlx5dv_wr_set_mkey_access_flags(dv, RIGHTS);
		mlx5dv_wr_set_mkey_layout_list(dv, count, sges);
	} else {
		mlx5dv_wr_mr_list(begin(s), key, RIGHTS, count, sges);
	}
	finish(s);
}

static void invalidate(struct scene *s, const struct mlx5dv_mkey *key)
{
	assert_int_equal(run_work(&s->b, (struct work){ .opcode = IBV_WR_LOCAL_INV,
							.immediate = key->rkey }),
			 IBV_WC_SUCCESS);
}

static struct work through(const struct scene *s, const struct mlx5dv_mkey *key,
			   enum ibv_wr_opcode opcode, size_t offset, size_t length)
{
	return (struct work){ .opcode = opcode,
			      .local = buffer_sge(&s->local, offset, length),
			      .remote = offset,
			      .rkey = key->rkey };
}

/* Checks that the pieces hold the local buffer's first bytes, and that nothing else changed. */
static void assert_only_pieces_written(struct scene *s, const struct ibv_sge *sges, size_t count)
{
	const uint8_t *flat = s->local.data;

	for (size_t i = 0; i < count; flat += sges[i++].length) {
		assert_memory_equal((void *)(uintptr_t)sges[i].addr, flat, sges[i].length);
		memset((void *)(uintptr_t)sges[i].addr, 0, sges[i].length);
	}
	bytes_check(s->remote.data, s->remote.length, 0);
}

/* Writes in two parts, so that one starts within a piece; then reads it all back. */
static void assert_key_covers(struct scene *s, const struct mlx5dv_mkey *key,
			      const struct ibv_sge *sges, size_t count)
{
	size_t sum = 0;

	for (size_t i = 0; i < count; i++)
		sum += sges[i].length;
	must(run_work(&s->a, through(s, key, IBV_WR_RDMA_WRITE, sum / 3, sum - sum / 3)));
	must(run_work(&s->a, through(s, key, IBV_WR_RDMA_WRITE, 0, sum / 3)));
	memset(s->local.data, 0, sum);
	must(run_work(&s->a, through(s, key, IBV_WR_RDMA_READ, 0, sum)));
	pattern_check(s->local.data, sum, LOCAL_SEED);
	scene_expect_error(s, through(s, key, IBV_WR_RDMA_WRITE, sum, 1), IBV_WC_REM_ACCESS_ERR);
	assert_only_pieces_written(s, sges, count);
}

static void a_list_joins_its_pieces_in_order(void **state)
{
	struct scene s = configuring_scene(*state);
	struct mlx5dv_mkey *key = make_key(*state, ENTRIES);
	struct ibv_sge sges[ENTRIES];

	for (uint16_t n = 0; n < 2 * ENTRIES; n++) {
		uint16_t count = 1 + n / 2;

		for (size_t i = 0; i < count; i++)
			sges[i] = buffer_sge(&s.remote, (count - 1 - i) * PAGE + n,
					     3 + (i * 997 + n) % 4000);
		lay_list(&s, key, sges, count, n % 2);
		assert_key_covers(&s, key, sges, count);
		invalidate(&s, key);
	}
	must(mlx5dv_destroy_mkey(key));
	scene_free(&s);
}

static void an_interleaved_layout_repeats_and_skips(void **state)
{
	enum { REPEATS = 7, STRANDS = 3 };
	struct scene s = configuring_scene(*state);
	struct mlx5dv_mkey *key = make_key(*state, STRANDS + 1);
	struct mlx5dv_mr_interleaved strands[STRANDS] = {
		{ (uintptr_t)s.remote.data + 4 * PAGE, 512, 4, s.remote.mr->lkey },
		{ (uintptr_t)s.remote.data + 1, 8, 0, s.remote.mr->lkey },
		{ (uintptr_t)s.remote.data + 8 * PAGE, 1001, 999, s.remote.mr->lkey },
	};
	struct ibv_sge pieces[REPEATS * STRANDS];
	struct mlx5dv_qp_ex *dv;

	for (size_t i = 0; i < ARRAY_SIZE(pieces); i++) {
		const struct mlx5dv_mr_interleaved *strand = &strands[i % STRANDS];

		pieces[i].addr =
			strand->addr + i / STRANDS * (strand->bytes_count + strand->bytes_skip);
		pieces[i].length = strand->bytes_count;
	}
	mlx5dv_wr_mr_interleaved(begin(&s), key, RIGHTS, REPEATS, STRANDS, strands);
	finish(&s);
	assert_key_covers(&s, key, pieces, ARRAY_SIZE(pieces));
	invalidate(&s, key);

	dv = begin_configuring(&s, key, 2);
	mlx5dv_wr_set_mkey_layout_interleaved(dv, REPEATS - 2, STRANDS, strands);
	mlx5dv_wr_set_mkey_access_flags(dv, RIGHTS);
	finish(&s);
	assert_key_covers(&s, key, pieces, (REPEATS - 2) * STRANDS);
	must(mlx5dv_destroy_mkey(key));
	scene_free(&s);
}

static void it_serves_as_a_local_key(void **state)
{
	struct scene s = configuring_scene(*state);
	struct mlx5dv_mkey *key = make_key(*state, 2);
	struct ibv_sge sges[] = { buffer_sge(&s.remote, 2 * PAGE, 5000),
				  buffer_sge(&s.remote, 7, 3000) };
	struct ibv_sge whole = { .length = 8000, .lkey = key->lkey };

	lay_list(&s, key, sges, 2, false);
	scene_send(&s, scene_work(&s, IBV_WR_SEND, 0, 8000), whole);
	memset(s.local.data, 0, 8000);
	must(run_work(&s.b, (struct work){ .opcode = IBV_WR_RDMA_WRITE,
					   .local = whole,
					   .remote = (uintptr_t)s.local.data,
					   .rkey = s.local.mr->rkey }));
	pattern_check(s.local.data, 8000, LOCAL_SEED);
	assert_only_pieces_written(&s, sges, 2);
	must(mlx5dv_destroy_mkey(key));
	scene_free(&s);
}

static void keys_nest_as_deep_as_the_card_allows(void **state)
{
	struct scene s = configuring_scene(*state);
	struct mlx5dv_mkey *keys[MOST_LEVELS + 1];
	struct ibv_sge pieces[MOST_LEVELS + 1];

	/* Each level is all of the level beneath, and one piece more. */
	for (size_t level = 0; level <= MOST_LEVELS; level++) {
		struct ibv_sge sges[2] = { { .length = (uint32_t)level * 3000 } };

		keys[level] = make_key(*state, 2);
		sges[0].lkey = level ? keys[level - 1]->lkey : 0;
		sges[1] = pieces[level] = buffer_sge(&s.remote, (MOST_LEVELS - level) * PAGE, 3000);
		lay_list(&s, keys[level], level ? sges : sges + 1, level ? 2 : 1, level % 2);
		if (level < MOST_LEVELS)
			assert_key_covers(&s, keys[level], pieces, level + 1);
	}
	scene_expect_error(&s, through(&s, keys[MOST_LEVELS], IBV_WR_RDMA_WRITE, 0, 1),
			   IBV_WC_REM_ACCESS_ERR);

	invalidate(&s, keys[0]);
	scene_expect_error(&s, through(&s, keys[1], IBV_WR_RDMA_WRITE, 0, 1),
			   IBV_WC_REM_ACCESS_ERR);
	bytes_check(s.remote.data, s.remote.length, 0);
	for (size_t level = 0; level <= MOST_LEVELS; level++)
		must(mlx5dv_destroy_mkey(keys[level]));
	scene_free(&s);
}

static void a_key_that_contains_itself_fails_cleanly(void **state)
{
	struct scene s = configuring_scene(*state);
	struct mlx5dv_mkey *key = make_key(*state, 1);

	lay_list(&s, key, &(struct ibv_sge){ .length = 100, .lkey = key->lkey }, 1, false);
	scene_expect_error(&s, through(&s, key, IBV_WR_RDMA_WRITE, 0, 100), IBV_WC_REM_ACCESS_ERR);
	scene_check_alive(&s);
	must(mlx5dv_destroy_mkey(key));
	scene_free(&s);
}

static void it_works_only_while_valid_and_within_its_rights(void **state)
{
	struct scene s = configuring_scene(*state);
	struct mlx5dv_mkey *key = make_key(*state, 1);
	struct ibv_sge sge = buffer_sge(&s.remote, 5, 100);
	struct work write = through(&s, key, IBV_WR_RDMA_WRITE, 0, 100);

	scene_expect_error(&s, write, IBV_WC_REM_ACCESS_ERR);
	mlx5dv_wr_mr_list(begin(&s), key, IBV_ACCESS_REMOTE_READ, 1, &sge);
	finish(&s);
	scene_expect_error(&s, write, IBV_WC_REM_ACCESS_ERR);

	/* Setting the rights alone keeps the layout. */
	mlx5dv_wr_set_mkey_access_flags(begin_configuring(&s, key, 1), RIGHTS);
	finish(&s);
	assert_key_covers(&s, key, &sge, 1);

	scene_send(&s, (struct work){ .opcode = IBV_WR_SEND_WITH_INV, .immediate = key->rkey },
		   (struct ibv_sge){ 0 });
	scene_expect_error(&s, write, IBV_WC_REM_ACCESS_ERR);
	bytes_check(s.remote.data, s.remote.length, 0);
	must(mlx5dv_destroy_mkey(key));
	scene_free(&s);
}

static void a_layout_too_long_for_the_key_is_refused(void **state)
{
	struct scene s = configuring_scene(*state);
	struct mlx5dv_mkey *key = make_key(*state, 4);
	struct ibv_sge sges[ENTRIES];

	for (size_t i = 0; i < ENTRIES; i++)
		sges[i] = buffer_sge(&s.remote, i * PAGE, 10);
	mlx5dv_wr_mr_list(begin(&s), key, RIGHTS, ENTRIES, sges);
	assert_true(ibv_wr_complete(s.b.qpx) > 0);
	lay_list(&s, key, sges, 4, false);
	assert_key_covers(&s, key, sges, 4);
	must(mlx5dv_destroy_mkey(key));
	scene_free(&s);
}

static void signatures_and_encryption_are_unsupported(void **state)
{
	struct scene s = configuring_scene(*state);
	struct mlx5dv_mkey *key = make_key(*state, 1);
	struct mlx5dv_mkey_init_attr attr = { .pd = s.b.options.pd, .max_entries = 1 };

	attr.create_flags =
		MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT | MLX5DV_MKEY_INIT_ATTR_FLAGS_BLOCK_SIGNATURE;
	assert_refused(mlx5dv_create_mkey(&attr), EOPNOTSUPP);
	attr.create_flags =
		MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT | MLX5DV_MKEY_INIT_ATTR_FLAGS_CRYPTO;
	assert_refused(mlx5dv_create_mkey(&attr), EOPNOTSUPP);

	mlx5dv_wr_set_mkey_sig_block(begin_configuring(&s, key, 1),
				     &(struct mlx5dv_sig_block_attr){ 0 });
	assert_int_equal(ibv_wr_complete(s.b.qpx), EOPNOTSUPP);
	mlx5dv_wr_set_mkey_crypto(begin_configuring(&s, key, 1), &(struct mlx5dv_crypto_attr){ 0 });
	assert_int_equal(ibv_wr_complete(s.b.qpx), EOPNOTSUPP);
	must(mlx5dv_destroy_mkey(key));
	scene_free(&s);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_list_joins_its_pieces_in_order),
		cmocka_unit_test(an_interleaved_layout_repeats_and_skips),
		cmocka_unit_test(it_serves_as_a_local_key),
		cmocka_unit_test(keys_nest_as_deep_as_the_card_allows),
		cmocka_unit_test(a_key_that_contains_itself_fails_cleanly),
		cmocka_unit_test(it_works_only_while_valid_and_within_its_rights),
		cmocka_unit_test(a_layout_too_long_for_the_key_is_refused),
		cmocka_unit_test(signatures_and_encryption_are_unsupported),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
