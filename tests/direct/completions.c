/* SPDX-License-Identifier: MIT */
/* Entries of 128 bytes, payloads inside completions, and the clock that stamps them. */
#include <time.h>

#include "tests/direct/direct.h"

static const struct mlx5dv_qp_init_attr scattering = {
	.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
	.create_flags = MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE
};

static struct ibv_cq_ex *try_cq(struct rig *rig, uint16_t size, uint32_t flags)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = 7,
					    .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP };
	struct mlx5dv_cq_init_attr dv = { .comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE |
						       MLX5DV_CQ_INIT_ATTR_MASK_FLAGS,
					  .flags = flags,
					  .cqe_size = size };

	return mlx5dv_create_cq(rig->context, &attr, &dv);
}

static struct ibv_cq *cq_make(struct rig *rig, uint16_t size, uint32_t flags)
{
	return ibv_cq_ex_to_cq(must_make(try_cq(rig, size, flags)));
}

/* The entry that was polled last, whole. */
static const uint8_t *latest_entry(struct ibv_cq *cq, size_t size)
{
	struct mlx5dv_cq ring = { 0 };

	must(mlx5dv_init_obj(&(struct mlx5dv_obj){ .cq = { cq, &ring } }, MLX5DV_OBJ_CQ));
	assert_int_equal(ring.cqe_size, size);
	return (uint8_t *)ring.buf + (be32toh(ring.dbrec[0]) - 1) % ring.cqe_cnt * size;
}

static void expect_format(struct ibv_cq *cq, size_t size, uint32_t length)
{
	const struct prm_cqe *cqe = (const struct prm_cqe *)(latest_entry(cq, size) + size) - 1;

	assert_int_equal(prm_get(cqe, cqe, format), length > size / 2 ? PRM_NO_INLINE_DATA
						    : length > 32     ? PRM_INLINE_DATA64_SEG
								      : PRM_INLINE_DATA32_SEG);
}

/* Lists of twelve segments take four blocks, so requests also run over the end of the ring. */
static void read_in_pieces(struct scene *s, uint32_t length)
{
	struct work work = scene_work(s, IBV_WR_RDMA_READ, 0, length);
	struct ibv_send_wr wr = work_request(&s->a, &work), *bad;
	struct ibv_sge pieces[12];

	for (uint32_t i = 0; i < ARRAY_SIZE(pieces); i++)
		pieces[i] = buffer_sge(&s->local, length * i / 12,
				       length * (i + 1) / 12 - length * i / 12);
	wr.sg_list = pieces;
	wr.num_sge = ARRAY_SIZE(pieces);
	must(ibv_post_send(s->a.qp, &wr, &bad));
	assert_int_equal(expect_completion(s->a.send_cq, 0, IBV_WC_SUCCESS).byte_len, length);
}

static void carry_payloads(struct rig *rig, uint16_t size, uint32_t flags, bool shared)
{
	struct ibv_srq_init_attr pool = { .attr = { .max_wr = 3, .max_sge = 2 } };
	const struct qp_options options = {
		.send_cq = cq_make(rig, size, flags),
		.recv_cq = cq_make(rig, size, flags),
		.srq = shared ? must_make(ibv_create_srq(rig->pd, &pool)) : NULL,
		.depth = 2,
		.sges = 12,
	};
	struct scene s = { .a = end_make_dv(rig, &options, scattering),
			   .b = end_make_dv(rig, &options, scattering) };
	struct work add;

	scene_complete(&s, PAGE);
	for (uint32_t length = 1; length <= 70; length++) {
		struct ibv_sge halves[] = { buffer_sge(&s.remote, 0, length / 2),
					    buffer_sge(&s.remote, length / 2, 100) };
		struct ibv_recv_wr wr = { .sg_list = halves, .num_sge = 2 }, *bad;

		pattern_fill(s.local.data, length, length);
		must(shared ? ibv_post_srq_recv(options.srq, &wr, &bad)
			    : ibv_post_recv(s.b.qp, &wr, &bad));
		assert_int_equal(run_work(&s.a, scene_work(&s, IBV_WR_SEND, 0, length)),
				 IBV_WC_SUCCESS);
		assert_int_equal(expect_completion(s.b.recv_cq, 0, IBV_WC_SUCCESS).byte_len,
				 length);
		expect_format(s.b.recv_cq, size, length);
		pattern_check(s.remote.data, length, length);
		bytes_check(s.remote.data + length, 100, 0);

		memset(s.local.data, 0, PAGE);
		read_in_pieces(&s, length);
		expect_format(s.a.send_cq, size, length);
		pattern_check(s.local.data, length, length);
		bytes_check(s.local.data + length, 100, 0);
	}
	memset(s.local.data, 0, PAGE);
	add = scene_work(&s, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, sizeof(uint64_t));
	assert_int_equal(run_work(&s.a, add), IBV_WC_SUCCESS);
	expect_format(s.a.send_cq, size, sizeof(uint64_t));
	pattern_check(s.local.data, sizeof(uint64_t), 70);
	bytes_check(s.local.data + sizeof(uint64_t), 100, 0);

	scene_free(&s);
	if (shared)
		must(ibv_destroy_srq(options.srq));
	must(ibv_destroy_cq(options.send_cq));
	must(ibv_destroy_cq(options.recv_cq));
}

static void small_payloads_come_inside_entries_of_either_size(void **state)
{
	for (int shared = 0; shared < 2; shared++) {
		carry_payloads(*state, 64, 0, shared);
		carry_payloads(*state, 128, 0, shared);
		carry_payloads(*state, 128, MLX5DV_CQ_INIT_ATTR_FLAGS_CQE_PAD, shared);
	}
}

static void payloads_survive_a_resize_and_a_purge(void **state)
{
	struct rig *rig = *state;
	const struct qp_options options = { .recv_cq = cq_make(rig, 128, 0) };
	struct scene scenes[2];

	for (size_t i = 0; i < 2; i++) {
		scenes[i] = (struct scene){ .a = end_make(rig, NULL),
					    .b = end_make_dv(rig, &options, scattering) };
		scene_complete(&scenes[i], PAGE);
	}
	for (size_t i = 0; i < 6; i++) {
		struct scene *s = &scenes[i % 2];

		post_receive(&s->b, i, buffer_sge(&s->remote, i / 2 * 60, 60));
		assert_int_equal(run_work(&s->a, scene_work(s, IBV_WR_SEND, i / 2 * 60, 60)),
				 IBV_WC_SUCCESS);
	}
	must(ibv_resize_cq(options.recv_cq, 100));
	scene_free(&scenes[1]);
	bytes_check(scenes[0].remote.data, 180, 0);
	for (size_t i = 0; i < 6; i += 2)
		expect_completion(options.recv_cq, i, IBV_WC_SUCCESS);
	pattern_check(scenes[0].remote.data, 180, LOCAL_SEED);
	scene_free(&scenes[0]);
	must(ibv_destroy_cq(options.recv_cq));
}

static void only_padding_makes_the_card_write_a_whole_entry(void **state)
{
	struct rig *rig = *state;

	assert_refused(try_cq(rig, 64, MLX5DV_CQ_INIT_ATTR_FLAGS_CQE_PAD), EINVAL);
	assert_refused(try_cq(rig, 96, 0), EINVAL);
	for (uint32_t flags = 0; flags <= MLX5DV_CQ_INIT_ATTR_FLAGS_CQE_PAD; flags++) {
		struct ibv_cq *cq = cq_make(rig, 128, flags);
		struct scene s = scene_make(rig, &(struct qp_options){ .send_cq = cq }, PAGE);
		struct mlx5dv_cq ring = { 0 };

		must(mlx5dv_init_obj(&(struct mlx5dv_obj){ .cq = { cq, &ring } }, MLX5DV_OBJ_CQ));
		memset(ring.buf, 0xaa, 64);
		must(run_work(&s.a, scene_work(&s, IBV_WR_RDMA_WRITE, 0, 8)));
		bytes_check(latest_entry(cq, 128), 64, flags ? 0 : 0xaa);
		scene_free(&s);
		must(ibv_destroy_cq(cq));
	}
}

static uint64_t time_of_day(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void timestamps_convert_to_the_time_of_day(void **state)
{
	struct rig *rig = *state;
	struct mlx5dv_context device = { .comp_mask = MLX5DV_CONTEXT_MASK_CLOCK_INFO_UPDATE };
	struct ibv_device_attr_ex attr;
	struct mlx5dv_clock_info info;
	const uint64_t before = time_of_day(), second = 1000000000;
	uint64_t ticks_per_second;

	must(mlx5dv_get_clock_info(rig->context, &info));
	assert_in_range(mlx5dv_ts_to_ns(&info, info.last_cycles), before, time_of_day());
	must(ibv_query_device_ex(rig->context, NULL, &attr));
	ticks_per_second = attr.hca_core_clock * 1000;
	assert_in_range(mlx5dv_ts_to_ns(&info, info.last_cycles - ticks_per_second),
			info.nsec - second - 1000, info.nsec - second + 1000);

	/* Up to the end of the time for which the information holds. */
	must(mlx5dv_query_device(rig->context, &device));
	assert_int_equal(device.comp_mask, MLX5DV_CONTEXT_MASK_CLOCK_INFO_UPDATE);
	assert_true(device.max_clock_info_update_nsec > 60 * second);
	assert_int_equal(
		(mlx5dv_ts_to_ns(&info, info.last_cycles + device.max_clock_info_update_nsec /
								   second * ticks_per_second) -
		 info.nsec + second / 2) /
			second,
		device.max_clock_info_update_nsec / second);
}

static void a_port_outside_an_eswitch_has_no_fields(void **state)
{
	struct rig *rig = *state;
	struct mlx5dv_port port = { .flags = UINT64_MAX };

	must(mlx5dv_query_port(rig->context, PORT, &port));
	assert_int_equal(port.flags, 0);
	assert_int_equal(mlx5dv_query_port(rig->context, PORT + 1, &port), EINVAL);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(small_payloads_come_inside_entries_of_either_size),
		cmocka_unit_test(payloads_survive_a_resize_and_a_purge),
		cmocka_unit_test(only_padding_makes_the_card_write_a_whole_entry),
		cmocka_unit_test(timestamps_convert_to_the_time_of_day),
		cmocka_unit_test(a_port_outside_an_eswitch_has_no_fields),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
