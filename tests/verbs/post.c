/* SPDX-License-Identifier: MIT */
/* Both posting interfaces: lists, signalling, and what they refuse. */
#include <infiniband/mlx5dv.h>

#include "tests/verbs/scene.h"

#define SEND_OPS                                                                          \
	(IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE | \
	 IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ |                  \
	 IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD)
#define MOST_INLINE 200

static const struct qp_options extended = { .depth = 16,
					    .inline_size = MOST_INLINE,
					    .send_ops = SEND_OPS };

static int try_post(struct end *end, struct work work, bool signalled)
{
	struct ibv_send_wr wr = work_request(end, &work), *bad = NULL;
	int error;

	if (!signalled)
		wr.send_flags &= ~IBV_SEND_SIGNALED;
	error = ibv_post_send(end->qp, &wr, &bad);
	if (error)
		assert_ptr_equal(bad, &wr);
	return error;
}

static struct work write_of_byte(const struct scene *s, size_t offset)
{
	struct work work = scene_work(s, IBV_WR_RDMA_WRITE, offset, 1);

	work.id = offset;
	return work;
}

static void add_write(struct scene *s, size_t offset, size_t length, unsigned int flags)
{
	s->a.qpx->wr_id = offset;
	s->a.qpx->wr_flags = flags;
	ibv_wr_rdma_write(s->a.qpx, s->remote.mr->rkey, (uintptr_t)s->remote.data + offset);
	ibv_wr_set_sge(s->a.qpx, s->local.mr->lkey, (uintptr_t)s->local.data + offset,
		       (uint32_t)length);
}

static void only_signalled_requests_complete_and_they_free_the_rest(void **state)
{
	struct scene s = scene_make(*state, &(struct qp_options){ .depth = 8 }, PAGE);

	for (size_t i = 0; i < 1000; i++) {
		must(try_post(&s.a, write_of_byte(&s, i), i % 8 == 7));
		if (i % 8 == 7)
			expect_completion(s.a.send_cq, i, IBV_WC_SUCCESS);
	}
	expect_no_completion(s.a.send_cq);
	pattern_check(s.remote.data, 1000, LOCAL_SEED);
	scene_free(&s);
}

static void signal_all_needs_no_flag(void **state)
{
	struct qp_options options = { .signal_all = true, .send_ops = SEND_OPS };
	struct scene s = scene_make(*state, &options, PAGE);

	must(try_post(&s.a, write_of_byte(&s, 1), false));
	ibv_wr_start(s.a.qpx);
	add_write(&s, 2, 1, 0);
	must(ibv_wr_complete(s.a.qpx));
	expect_completion(s.a.send_cq, 1, IBV_WC_SUCCESS);
	expect_completion(s.a.send_cq, 2, IBV_WC_SUCCESS);
	scene_free(&s);
}

static void an_unsignalled_request_that_fails_completes(void **state)
{
	struct scene s = scene_make(*state, NULL, PAGE);
	struct work work = write_of_byte(&s, 7);

	must(try_post(&s.a, write_of_byte(&s, 0), false));
	work.rkey ^= 1;
	must(try_post(&s.a, work, false));
	expect_completion(s.a.send_cq, 7, IBV_WC_REM_ACCESS_ERR);
	pattern_check(s.remote.data, 1, LOCAL_SEED);
	scene_free(&s);
}

static void a_full_send_queue_refuses_until_it_is_polled(void **state)
{
	struct scene s = scene_make(*state, &extended, PAGE);
	uint32_t depth = end_capacity(&s.a).max_send_wr;

	assert_in_range(depth, extended.depth, PAGE / 2);
	for (size_t i = 0; i < depth; i++)
		must(try_post(&s.a, write_of_byte(&s, i), i + 1 == depth));
	assert_int_equal(try_post(&s.a, write_of_byte(&s, depth), true), ENOMEM);
	ibv_wr_start(s.a.qpx);
	add_write(&s, depth, 1, IBV_SEND_SIGNALED);
	assert_int_equal(ibv_wr_complete(s.a.qpx), ENOMEM);

	expect_completion(s.a.send_cq, depth - 1, IBV_WC_SUCCESS);
	pattern_check(s.remote.data, depth, LOCAL_SEED);
	bytes_check(s.remote.data + depth, 1, 0);
	scene_check_alive(&s);
	scene_free(&s);
}

/* Were the ring too short for its depth, the first requests would be overwritten as they wait. */
static void the_whole_depth_holds_requests_of_the_greatest_size(void **state)
{
	struct ibv_cq *cq =
		must_make(ibv_create_cq(((struct rig *)*state)->context, 256, NULL, NULL, 0));
	struct qp_options options = { .depth = 11, .inline_size = MOST_INLINE, .send_cq = cq };
	struct scene s = scene_make(*state, &options, 256 * PAGE);
	struct ibv_qp_cap capacity = end_capacity(&s.a);
	const size_t length = capacity.max_inline_data;

	assert_in_range(length, MOST_INLINE, PAGE);
	assert_in_range(capacity.max_send_wr, options.depth, 256);
	for (size_t i = 0; i < capacity.max_send_wr; i++) {
		struct work work = scene_work(&s, IBV_WR_SEND, i * length, length);

		work.id = i;
		work.flags = IBV_SEND_INLINE;
		post_work(&s.a, work);
	}
	for (size_t i = 0; i < capacity.max_send_wr; i++) {
		post_receive(&s.b, i, buffer_sge(&s.remote, i * length, length));
		expect_completion(s.b.recv_cq, i, IBV_WC_SUCCESS);
		expect_completion(cq, i, IBV_WC_SUCCESS);
	}
	pattern_check(s.remote.data, capacity.max_send_wr * length, LOCAL_SEED);
	scene_free(&s);
	must(ibv_destroy_cq(cq));
}

static void a_full_receive_queue_refuses(void **state)
{
	struct scene s = scene_make(*state, &extended, PAGE);
	struct ibv_recv_wr wr = { 0 }, *bad = NULL;
	uint32_t depth = end_capacity(&s.b).max_recv_wr;

	for (size_t i = 0; i < depth; i++)
		post_receive(&s.b, i, (struct ibv_sge){ 0 });
	assert_int_equal(ibv_post_recv(s.b.qp, &wr, &bad), ENOMEM);
	assert_ptr_equal(bad, &wr);

	assert_int_equal(run_work(&s.a, scene_work(&s, IBV_WR_SEND, 0, 0)), IBV_WC_SUCCESS);
	expect_completion(s.b.recv_cq, 0, IBV_WC_SUCCESS);
	must(ibv_post_recv(s.b.qp, &wr, &bad));
	scene_free(&s);
}

/* Posts a good request, @wrong, and another good one, as one list. */
static void expect_list_to_stop_at(struct scene *s, struct ibv_send_wr wrong)
{
	struct work first = write_of_byte(s, 0), last = write_of_byte(s, 1);
	struct ibv_send_wr list[] = { work_request(&s->a, &first), wrong,
				      work_request(&s->a, &last) };
	struct ibv_send_wr *bad = NULL;

	list[0].next = &list[1];
	list[1].next = &list[2];
	memset(s->remote.data, 0, s->remote.length);
	assert_true(ibv_post_send(s->a.qp, list, &bad) > 0);
	assert_ptr_equal(bad, &list[1]);
	expect_completion(s->a.send_cq, 0, IBV_WC_SUCCESS);
	expect_no_completion(s->a.send_cq);
	pattern_check(s->remote.data, 1, LOCAL_SEED);
	bytes_check(s->remote.data + 1, s->remote.length - 1, 0);
}

static void a_send_list_stops_at_the_first_bad_request(void **state)
{
	struct scene s = scene_make(*state, &extended, PAGE);
	struct ibv_qp_cap capacity = end_capacity(&s.a);
	struct work work = scene_work(&s, IBV_WR_RDMA_WRITE, 0, capacity.max_inline_data + 1);
	const struct ibv_send_wr good = work_request(&s.a, &work);
	struct ibv_send_wr wr;
	struct ibv_sge sges[64];

	for (size_t i = 0; i < ARRAY_SIZE(sges); i++)
		sges[i] = buffer_sge(&s.local, i, 1);
	wr = good;
	wr.sg_list = sges;
	wr.num_sge = (int)capacity.max_send_sge + 1;
	expect_list_to_stop_at(&s, wr);

	wr = good;
	wr.send_flags |= IBV_SEND_INLINE;
	expect_list_to_stop_at(&s, wr);

	wr = good;
	wr.opcode = IBV_WR_TSO;
	expect_list_to_stop_at(&s, wr);
	wr.opcode = (enum ibv_wr_opcode)1000;
	expect_list_to_stop_at(&s, wr);
	scene_check_alive(&s);
	scene_free(&s);
}

static void a_receive_list_stops_at_the_first_bad_request(void **state)
{
	struct scene s = scene_make(*state, &extended, PAGE);
	struct ibv_sge sges[64] = { buffer_sge(&s.remote, 0, PAGE) };
	struct ibv_recv_wr list[] = {
		{ .wr_id = 1, .next = &list[1], .sg_list = sges, .num_sge = 1 },
		{ .wr_id = 2, .next = &list[2], .sg_list = sges },
		{ .wr_id = 3, .sg_list = sges, .num_sge = 1 },
	}, *bad;

	list[1].num_sge = (int)end_capacity(&s.b).max_recv_sge + 1;
	assert_int_equal(ibv_post_recv(s.b.qp, list, &bad), EINVAL);
	assert_ptr_equal(bad, &list[1]);
	end_move(&s.b, IBV_QPS_ERR);
	expect_completion(s.b.recv_cq, 1, IBV_WC_WR_FLUSH_ERR);
	expect_no_completion(s.b.recv_cq);
	scene_free(&s);
}

static void sending_needs_rts_and_receiving_needs_init(void **state)
{
	struct scene s = scene_make(*state, &extended, PAGE);
	struct ibv_recv_wr wr = { 0 }, *bad;

	end_move(&s.a, IBV_QPS_RESET);
	assert_int_equal(ibv_post_recv(s.a.qp, &wr, &bad), EINVAL);
	for (enum ibv_qp_state next = IBV_QPS_INIT; next <= IBV_QPS_RTS; next++) {
		assert_int_equal(try_post(&s.a, write_of_byte(&s, 0), true), ENOMEM);
		ibv_wr_start(s.a.qpx);
		add_write(&s, 0, 1, IBV_SEND_SIGNALED);
		assert_int_equal(ibv_wr_complete(s.a.qpx), EINVAL);
		end_move(&s.a, next);
		must(ibv_post_recv(s.a.qp, &wr, &bad));
	}
	expect_no_completion(s.a.send_cq);
	bytes_check(s.remote.data, PAGE, 0);
	scene_check_alive(&s);
	scene_free(&s);
}

static void one_batch_holds_every_operation(void **state)
{
	static const enum ibv_wc_opcode opcodes[] = {
		IBV_WC_SEND,	  IBV_WC_SEND,	    IBV_WC_RDMA_WRITE, IBV_WC_RDMA_WRITE,
		IBV_WC_RDMA_READ, IBV_WC_FETCH_ADD, IBV_WC_COMP_SWAP,
	};
	struct scene s = scene_make(*state, &extended, 2 * PAGE);
	uint64_t *results = (uint64_t *)(s.local.data + PAGE),
		 *words = (uint64_t *)(s.remote.data + PAGE);
	uint64_t local = (uintptr_t)s.local.data, remote = (uintptr_t)s.remote.data;
	uint32_t lkey = s.local.mr->lkey, rkey = s.remote.mr->rkey;
	struct ibv_sge sges[] = { buffer_sge(&s.local, 200, 30), buffer_sge(&s.local, 230, 70) };
	struct ibv_data_buf pieces[] = { { s.local.data + 300, 1 }, { s.local.data + 301, 99 } };
	struct ibv_qp_ex *qpx = s.a.qpx;

	for (size_t i = 0; i < 3; i++)
		post_receive(&s.b, i, buffer_sge(&s.remote, i * 100, 100));
	words[0] = 77;
	words[1] = 5;
	ibv_wr_start(qpx);
	qpx->wr_id = 0;
	qpx->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_send(qpx);
	ibv_wr_set_sge(qpx, lkey, local, 100);
	qpx->wr_id++;
	ibv_wr_send_imm(qpx, htobe32(11));
	ibv_wr_set_inline_data(qpx, s.local.data + 100, 100);
	qpx->wr_id++;
	ibv_wr_rdma_write(qpx, rkey, remote + 200);
	ibv_wr_set_sge_list(qpx, ARRAY_SIZE(sges), sges);
	qpx->wr_id++;
	ibv_wr_rdma_write_imm(qpx, rkey, remote + 300, htobe32(12));
	ibv_wr_set_inline_data_list(qpx, ARRAY_SIZE(pieces), pieces);
	qpx->wr_id++;
	ibv_wr_rdma_read(qpx, rkey, (uintptr_t)&words[0]);
	ibv_wr_set_sge(qpx, lkey, (uintptr_t)&results[0], 8);
	qpx->wr_id++;
	ibv_wr_atomic_fetch_add(qpx, rkey, (uintptr_t)&words[1], 10);
	ibv_wr_set_sge(qpx, lkey, (uintptr_t)&results[1], 8);
	qpx->wr_id++;
	ibv_wr_atomic_cmp_swp(qpx, rkey, (uintptr_t)&words[1], 15, 99);
	ibv_wr_set_sge(qpx, lkey, (uintptr_t)&results[2], 8);
	must(ibv_wr_complete(qpx));

	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++)
		assert_int_equal(expect_completion(s.a.send_cq, i, IBV_WC_SUCCESS).opcode,
				 opcodes[i]);
	expect_completion(s.b.recv_cq, 0, IBV_WC_SUCCESS);
	assert_int_equal(be32toh(expect_completion(s.b.recv_cq, 1, IBV_WC_SUCCESS).imm_data), 11);
	assert_int_equal(be32toh(expect_completion(s.b.recv_cq, 2, IBV_WC_SUCCESS).imm_data), 12);
	pattern_check(s.remote.data, 400, LOCAL_SEED);
	assert_memory_equal(results, ((uint64_t[]){ 77, 5, 15 }), 3 * sizeof(*results));
	assert_int_equal(words[1], 99);
	scene_free(&s);
}

static void an_aborted_or_faulty_batch_posts_nothing(void **state)
{
	struct scene s = scene_make(*state, &extended, PAGE);

	for (int lap = 0; lap < 100; lap++) {
		ibv_wr_start(s.a.qpx);
		add_write(&s, 1000, 10, IBV_SEND_SIGNALED);
		ibv_wr_abort(s.a.qpx);

		ibv_wr_start(s.a.qpx);
		add_write(&s, 1000, 10, IBV_SEND_SIGNALED);
		ibv_wr_send(s.a.qpx);
		ibv_wr_set_inline_data(s.a.qpx, s.local.data, PAGE);
		add_write(&s, 1010, 10, IBV_SEND_SIGNALED);
		assert_true(ibv_wr_complete(s.a.qpx) > 0);

		ibv_wr_start(s.a.qpx);
		must(ibv_wr_complete(s.a.qpx));
		scene_check_alive(&s);
	}
	expect_no_completion(s.a.send_cq);
	bytes_check(s.remote.data + 1000, 20, 0);
	scene_free(&s);
}

static void the_interfaces_take_turns_on_one_ring(void **state)
{
	struct scene s = scene_make(*state, &extended, PAGE);

	for (size_t length = 0; length <= MOST_INLINE; length++) {
		pattern_fill(s.local.data, PAGE, length);
		ibv_wr_start(s.a.qpx);
		add_write(&s, length, 0, 0);
		s.a.qpx->wr_flags = 0;
		ibv_wr_rdma_write(s.a.qpx, s.remote.mr->rkey, (uintptr_t)s.remote.data);
		ibv_wr_set_inline_data(s.a.qpx, s.local.data, length);
		must(ibv_wr_complete(s.a.qpx));
		assert_int_equal(run_work(&s.a, write_of_byte(&s, length)), IBV_WC_SUCCESS);
		pattern_check(s.remote.data, length + 1, length);
	}
	scene_free(&s);
}

static struct end scattering_end(struct rig *rig, const struct qp_options *options)
{
	struct mlx5dv_qp_init_attr dv = { .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
					  .create_flags = MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE };
	struct ibv_qp_init_attr_ex attr;
	struct end end = end_prepare(rig, options, &attr);

	end.qp = must_make(mlx5dv_create_qp(rig->context, &attr, &dv));
	return end;
}

static void data_carried_in_completions_reaches_its_buffer(void **state)
{
	const struct qp_options options = { .depth = 4, .signal_all = true };
	struct scene s = { .a = scattering_end(*state, &options),
			   .b = scattering_end(*state, &options) };

	scene_complete(&s, PAGE);
	for (uint32_t length = 0; length <= 70; length++) {
		struct ibv_sge halves[] = { buffer_sge(&s.remote, 0, length / 2),
					    buffer_sge(&s.remote, length / 2, 100) };
		struct ibv_recv_wr wr = { .sg_list = halves, .num_sge = 2 }, *bad;

		pattern_fill(s.local.data, length, length);
		must(ibv_post_recv(s.b.qp, &wr, &bad));
		assert_int_equal(run_work(&s.a, scene_work(&s, IBV_WR_SEND, 0, length)),
				 IBV_WC_SUCCESS);
		assert_int_equal(expect_completion(s.b.recv_cq, 0, IBV_WC_SUCCESS).byte_len,
				 length);
		pattern_check(s.remote.data, length, length);
		bytes_check(s.remote.data + length, 100, 0);

		memset(s.local.data, 0, PAGE);
		assert_int_equal(run_work(&s.a, scene_work(&s, IBV_WR_RDMA_READ, 0, length)),
				 IBV_WC_SUCCESS);
		pattern_check(s.local.data, length, length);
		bytes_check(s.local.data + length, 100, 0);
	}
	scene_free(&s);
}

static void the_null_region_drops_its_share_of_a_completions_data(void **state)
{
	const struct qp_options options = { .signal_all = true };
	struct scene s = { .a = scattering_end(*state, &options),
			   .b = scattering_end(*state, &options) };
	struct ibv_mr *null = must_make(ibv_alloc_null_mr(((struct rig *)*state)->pd));
	struct ibv_sge sges[2] = { { .length = 10, .lkey = null->lkey } };
	struct ibv_recv_wr wr = { .sg_list = sges, .num_sge = 2 }, *bad;

	scene_complete(&s, PAGE);
	sges[1] = buffer_sge(&s.remote, 0, 100);
	must(ibv_post_recv(s.b.qp, &wr, &bad));
	assert_int_equal(run_work(&s.a, scene_work(&s, IBV_WR_SEND, 0, 30)), IBV_WC_SUCCESS);
	expect_completion(s.b.recv_cq, 0, IBV_WC_SUCCESS);
	assert_memory_equal(s.remote.data, s.local.data + 10, 20);
	bytes_check(s.remote.data + 20, 80, 0);
	must(ibv_dereg_mr(null));
	scene_free(&s);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_signalled_requests_complete_and_they_free_the_rest),
		cmocka_unit_test(signal_all_needs_no_flag),
		cmocka_unit_test(an_unsignalled_request_that_fails_completes),
		cmocka_unit_test(a_full_send_queue_refuses_until_it_is_polled),
		cmocka_unit_test(the_whole_depth_holds_requests_of_the_greatest_size),
		cmocka_unit_test(a_full_receive_queue_refuses),
		cmocka_unit_test(a_send_list_stops_at_the_first_bad_request),
		cmocka_unit_test(a_receive_list_stops_at_the_first_bad_request),
		cmocka_unit_test(sending_needs_rts_and_receiving_needs_init),
		cmocka_unit_test(one_batch_holds_every_operation),
		cmocka_unit_test(an_aborted_or_faulty_batch_posts_nothing),
		cmocka_unit_test(the_interfaces_take_turns_on_one_ring),
		cmocka_unit_test(data_carried_in_completions_reaches_its_buffer),
		cmocka_unit_test(the_null_region_drops_its_share_of_a_completions_data),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
