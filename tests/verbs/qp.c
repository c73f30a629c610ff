/* SPDX-License-Identifier: MIT */
/* A queue pair's states and attributes; flushes; and peers that are not ready or not there. */
#include "tests/verbs/scene.h"

static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };

static struct end lone_end(struct rig *rig, enum ibv_qp_type type)
{
	struct end end = end_make(rig, &(struct qp_options){ .type = type });

	end.peer = end_address(&end);
	return end;
}

static int try_move(struct end *end, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr;
	int mask = end_transition(end, state, &attr);

	return ibv_modify_qp(end->qp, &attr, mask);
}

static void climb_to(struct end *end, enum ibv_qp_state state)
{
	end_move(end, IBV_QPS_RESET);
	for (enum ibv_qp_state next = IBV_QPS_INIT; next <= state; next++)
		end_move(end, next);
	assert_int_equal(end_state(end), state);
	assert_int_equal(end->qp->state, state);
}

static struct ibv_qp_attr query(const struct end *end, struct ibv_qp_init_attr *init)
{
	struct ibv_qp_attr attr;

	must(ibv_query_qp(end->qp, &attr, (IBV_QP_DEST_QPN << 1) - 1, init));
	return attr;
}

static void states_are_climbed_one_at_a_time(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct end end = lone_end(*state, types[i]);

		for (enum ibv_qp_state from = IBV_QPS_RESET; from <= IBV_QPS_RTS; from++) {
			climb_to(&end, from);
			for (enum ibv_qp_state to = IBV_QPS_INIT; to <= IBV_QPS_RTS; to++) {
				if (to == from + 1 || (to == from && to == IBV_QPS_INIT))
					continue;
				assert_int_equal(try_move(&end, to), EINVAL);
				assert_int_equal(end_state(&end), from);
			}
		}
		end_free(&end);
	}
}

static void error_is_left_only_by_reset(void **state)
{
	struct end end = lone_end(*state, IBV_QPT_RC);

	for (enum ibv_qp_state from = IBV_QPS_INIT; from <= IBV_QPS_RTS; from++) {
		climb_to(&end, from);
		end_move(&end, IBV_QPS_ERR);
		end_move(&end, IBV_QPS_ERR);
		assert_int_equal(try_move(&end, from), EINVAL);
		assert_int_equal(end_state(&end), IBV_QPS_ERR);
	}
	end_free(&end);
}

static void each_step_needs_all_of_its_attributes_and_no_stranger(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct end end = lone_end(*state, types[i]);
		int stranger = types[i] == IBV_QPT_UD ? IBV_QP_DEST_QPN : IBV_QP_QKEY;

		for (enum ibv_qp_state to = IBV_QPS_INIT; to <= IBV_QPS_RTS; to++) {
			struct ibv_qp_attr attr;
			int mask = end_transition(&end, to, &attr);

			for (int bit = IBV_QP_STATE << 1; bit <= mask; bit <<= 1)
				if (mask & bit)
					assert_int_equal(ibv_modify_qp(end.qp, &attr, mask & ~bit),
							 EINVAL);
			assert_int_equal(ibv_modify_qp(end.qp, &attr, mask | stranger), EINVAL);
			assert_int_equal(end_state(&end), to - 1);
			end_move(&end, to);
		}
		end_free(&end);
	}
}

#define assert_step_refuses(end, to, member, value)                              \
	do {                                                                     \
		struct ibv_qp_attr attr;                                         \
		int mask = end_transition(end, to, &attr);                       \
                                                                                 \
		attr.member = value;                                             \
		assert_int_equal(ibv_modify_qp((end)->qp, &attr, mask), EINVAL); \
	} while (0)

static void values_out_of_range_are_refused(void **state)
{
	struct rig *rig = *state;
	struct end end = lone_end(rig, IBV_QPT_RC);

	end.options.global = true;
	assert_step_refuses(&end, IBV_QPS_INIT, port_num, 0);
	assert_step_refuses(&end, IBV_QPS_INIT, port_num, rig->device.phys_port_cnt + 1);
	assert_step_refuses(&end, IBV_QPS_INIT, pkey_index, rig->port.pkey_tbl_len);
	assert_step_refuses(&end, IBV_QPS_INIT, qp_state, IBV_QPS_UNKNOWN + 5);
	end_move(&end, IBV_QPS_INIT);
	assert_step_refuses(&end, IBV_QPS_RTR, path_mtu, 0);
	assert_step_refuses(&end, IBV_QPS_RTR, path_mtu, IBV_MTU_4096 + 1);
	assert_step_refuses(&end, IBV_QPS_RTR, max_dest_rd_atomic, rig->device.max_qp_rd_atom + 1);
	assert_step_refuses(&end, IBV_QPS_RTR, ah_attr.grh.sgid_index, UINT8_MAX);
	end_move(&end, IBV_QPS_RTR);
	assert_step_refuses(&end, IBV_QPS_RTS, max_rd_atomic, rig->device.max_qp_init_rd_atom + 1);
	end_move(&end, IBV_QPS_RTS);
	end_free(&end);
}

static void a_query_gives_back_what_was_set(void **state)
{
	struct qp_options options = { .depth = 20,
				      .sges = 3,
				      .inline_size = 50,
				      .signal_all = true,
				      .psn = 0xabcdef,
				      .mtu = IBV_MTU_512,
				      .timeout = 19,
				      .retries = 5,
				      .denied = IBV_ACCESS_REMOTE_ATOMIC,
				      .global = true };
	struct pair pair = pair_make(*state, &options);
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr got = query(&pair.a, &init), set;

	end_transition(&pair.a, IBV_QPS_RTS, &set);
	assert_int_equal(got.qp_state, IBV_QPS_RTS);
	assert_int_equal(got.path_mtu, set.path_mtu);
	assert_int_equal(got.rq_psn, set.rq_psn);
	assert_int_equal(got.sq_psn, set.sq_psn);
	assert_int_equal(got.dest_qp_num, set.dest_qp_num);
	assert_int_equal(got.qp_access_flags & ACCESS_REMOTE, set.qp_access_flags);
	assert_int_equal(got.max_rd_atomic, set.max_rd_atomic);
	assert_int_equal(got.max_dest_rd_atomic, set.max_dest_rd_atomic);
	assert_int_equal(got.min_rnr_timer, set.min_rnr_timer);
	assert_int_equal(got.port_num, PORT);
	assert_int_equal(got.timeout, set.timeout);
	assert_int_equal(got.retry_cnt, set.retry_cnt);
	assert_int_equal(got.rnr_retry, set.rnr_retry);
	assert_int_equal(got.ah_attr.dlid, set.ah_attr.dlid);
	assert_true(got.ah_attr.is_global);
	assert_int_equal(got.ah_attr.grh.sgid_index, set.ah_attr.grh.sgid_index);
	assert_int_equal(got.ah_attr.grh.hop_limit, set.ah_attr.grh.hop_limit);
	assert_memory_equal(&got.ah_attr.grh.dgid, &set.ah_attr.grh.dgid, sizeof(union ibv_gid));

	assert_int_equal(init.qp_type, IBV_QPT_RC);
	assert_ptr_equal(init.send_cq, pair.a.send_cq);
	assert_ptr_equal(init.recv_cq, pair.a.recv_cq);
	assert_null(init.srq);
	assert_true(init.sq_sig_all);
	assert_memory_equal(&init.cap, &got.cap, sizeof(got.cap));
	assert_true(got.cap.max_send_wr >= 20 && got.cap.max_recv_wr >= 20);
	assert_true(got.cap.max_send_sge >= 3 && got.cap.max_recv_sge >= 3);
	assert_true(got.cap.max_inline_data >= 50);
	pair_free(&pair);
}

static void a_query_follows_the_sequence_numbers(void **state)
{
	struct qp_options options = { .psn = 0xfffffe, .mtu = IBV_MTU_256 };
	struct scene s = scene_make(*state, &options, PAGE);
	struct ibv_qp_init_attr init;

	assert_int_equal(run_work(&s.a, scene_work(&s, IBV_WR_RDMA_WRITE, 0, 5 * 256)),
			 IBV_WC_SUCCESS);
	assert_int_equal(query(&s.a, &init).sq_psn, 3);
	assert_int_equal(query(&s.b, &init).rq_psn, 3);
	scene_free(&s);
}

static void rights_change_while_ready_to_send(void **state)
{
	struct scene s = scene_make(*state, &(struct qp_options){ .denied = ACCESS_REMOTE }, PAGE);
	struct ibv_qp_attr attr = { .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
				    .min_rnr_timer = 3 };
	struct ibv_qp_init_attr init;

	must(ibv_modify_qp(s.b.qp, &attr, IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER));
	assert_int_equal(query(&s.b, &init).min_rnr_timer, 3);
	assert_int_equal(run_work(&s.a, scene_work(&s, IBV_WR_RDMA_WRITE, 0, 10)), IBV_WC_SUCCESS);
	attr.qp_access_flags = 0;
	must(ibv_modify_qp(s.b.qp, &attr, IBV_QP_ACCESS_FLAGS));
	assert_int_not_equal(run_work(&s.a, scene_work(&s, IBV_WR_RDMA_WRITE, 10, 10)),
			     IBV_WC_SUCCESS);
	pattern_check(s.remote.data, 10, LOCAL_SEED);
	bytes_check(s.remote.data + 10, 10, 0);
	scene_free(&s);
}

static void a_receiver_need_not_be_ready_to_send(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct scene s = scene_make(*state, &(struct qp_options){ .type = types[i] }, PAGE);

		climb_to(&s.b, IBV_QPS_RTR);
		scene_check_alive(&s);
		scene_free(&s);
	}
}

static void a_queue_pair_may_lack_either_queue(void **state)
{
	struct rig *rig = *state;
	struct ibv_qp_init_attr_ex attr;
	struct scene s;

	s.a = end_prepare(rig, NULL, &attr);
	attr.cap.max_recv_wr = attr.cap.max_recv_sge = 0;
	s.a.qp = must_make(ibv_create_qp_ex(rig->context, &attr));
	s.b = end_prepare(rig, NULL, &attr);
	attr.cap.max_send_wr = attr.cap.max_send_sge = 0;
	s.b.qp = must_make(ibv_create_qp_ex(rig->context, &attr));
	scene_complete(&s, PAGE);
	scene_check_alive(&s);
	scene_free(&s);
}

static void post_numbered(struct scene *s, enum ibv_wr_opcode opcode, uint64_t first, uint64_t last)
{
	struct work work = scene_work(s, opcode, 0, 8);

	for (work.id = first; work.id <= last; work.id++)
		post_work(&s->a, work);
}

static void expect_flushed(const struct end *end, struct ibv_cq *cq, uint64_t first, uint64_t last)
{
	for (uint64_t id = first; id <= last; id++)
		assert_int_equal(expect_completion(cq, id, IBV_WC_WR_FLUSH_ERR).qp_num,
				 end->qp->qp_num);
	expect_no_completion(cq);
}

static void the_error_state_flushes_old_and_new_work_in_order(void **state)
{
	struct scene s = scene_make(*state, NULL, PAGE);

	for (uint64_t id = 0; id < 5; id++)
		post_receive(&s.a, id, buffer_sge(&s.local, 0, 8));
	post_numbered(&s, IBV_WR_SEND, 10, 19);
	end_move(&s.a, IBV_QPS_ERR);
	expect_flushed(&s.a, s.a.send_cq, 10, 19);
	expect_flushed(&s.a, s.a.recv_cq, 0, 4);

	post_numbered(&s, IBV_WR_RDMA_WRITE, 20, 21);
	expect_flushed(&s.a, s.a.send_cq, 20, 21);
	post_receive(&s.a, 5, buffer_sge(&s.local, 0, 8));
	expect_flushed(&s.a, s.a.recv_cq, 5, 5);
	bytes_check(s.remote.data, PAGE, 0);
	scene_free(&s);
}

static void a_failure_flushes_what_follows_it_at_both_ends(void **state)
{
	struct scene s = scene_make(*state, NULL, PAGE);
	struct work bad = scene_work(&s, IBV_WR_RDMA_WRITE, 100, 8);

	post_receive(&s.b, 7, buffer_sge(&s.remote, 200, 8));
	post_numbered(&s, IBV_WR_RDMA_WRITE, 1, 2);
	bad.id = 3;
	bad.rkey ^= 1;
	post_work(&s.a, bad);
	post_numbered(&s, IBV_WR_SEND, 4, 6);
	expect_completion(s.a.send_cq, 1, IBV_WC_SUCCESS);
	expect_completion(s.a.send_cq, 2, IBV_WC_SUCCESS);
	expect_completion(s.a.send_cq, 3, IBV_WC_REM_ACCESS_ERR);
	expect_flushed(&s.a, s.a.send_cq, 4, 6);
	expect_flushed(&s.b, s.b.recv_cq, 7, 7);
	assert_int_equal(end_state(&s.b), IBV_QPS_ERR);
	bytes_check(s.remote.data + 8, PAGE - 8, 0);
	scene_free(&s);
}

static void a_reset_forgets_all_work(void **state)
{
	struct scene s = scene_make(*state, &(struct qp_options){ .depth = 8 }, PAGE);

	for (int lap = 0; lap < 10; lap++) {
		post_numbered(&s, IBV_WR_RDMA_WRITE, 1, 2);
		post_numbered(&s, IBV_WR_SEND, 3, 7);
		post_receive(&s.a, 8, buffer_sge(&s.local, 0, 8));
		pair_connect(&s.pair);
		scene_check_alive(&s);
	}
	end_move(&s.a, IBV_QPS_ERR);
	expect_no_completion(s.a.send_cq);
	expect_no_completion(s.a.recv_cq);
	scene_free(&s);
}

static void a_send_waits_for_a_late_receive(void **state)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM };
	struct scene s = scene_make(*state, NULL, 3 * PAGE);

	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		memset(s.remote.data, 0, 3 * PAGE);
		post_work(&s.a, scene_work(&s, opcodes[i], 0, 3 * PAGE));
		expect_no_completion(s.a.send_cq);
		post_receive(&s.b, 1, buffer_sge(&s.remote, 0, 3 * PAGE));
		expect_completion(s.a.send_cq, 0, IBV_WC_SUCCESS);
		assert_int_equal(expect_completion(s.b.recv_cq, 1, IBV_WC_SUCCESS).byte_len,
				 3 * PAGE);
		pattern_check(s.remote.data, 3 * PAGE, LOCAL_SEED);
	}
	scene_free(&s);
}

static void a_sender_that_will_not_wait_fails_alone(void **state)
{
	struct scene s = scene_make(*state, &(struct qp_options){ .no_rnr_retry = true }, PAGE);

	assert_int_equal(run_work(&s.a, scene_work(&s, IBV_WR_SEND, 0, 8)),
			 IBV_WC_RNR_RETRY_EXC_ERR);
	assert_int_equal(end_state(&s.a), IBV_QPS_ERR);
	assert_int_equal(end_state(&s.b), IBV_QPS_RTS);
	scene_free(&s);
}

static void a_silent_peer_exhausts_the_retries(void **state)
{
	struct scene s =
		scene_make(*state, &(struct qp_options){ .timeout = 8, .retries = 2 }, PAGE);
	struct work work = scene_work(&s, IBV_WR_RDMA_WRITE, 0, 8);

	end_move(&s.b, IBV_QPS_RESET);
	scene_expect_error(&s, work, IBV_WC_RETRY_EXC_ERR);
	end_move(&s.b, IBV_QPS_ERR);
	scene_expect_error(&s, work, IBV_WC_RETRY_EXC_ERR);
	must(ibv_destroy_qp(s.b.qp));
	s.b.qp = NULL;
	assert_int_equal(run_work(&s.a, work), IBV_WC_RETRY_EXC_ERR);
	bytes_check(s.remote.data, PAGE, 0);
	scene_free(&s);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(states_are_climbed_one_at_a_time),
		cmocka_unit_test(error_is_left_only_by_reset),
		cmocka_unit_test(each_step_needs_all_of_its_attributes_and_no_stranger),
		cmocka_unit_test(values_out_of_range_are_refused),
		cmocka_unit_test(a_query_gives_back_what_was_set),
		cmocka_unit_test(a_query_follows_the_sequence_numbers),
		cmocka_unit_test(rights_change_while_ready_to_send),
		cmocka_unit_test(a_receiver_need_not_be_ready_to_send),
		cmocka_unit_test(a_queue_pair_may_lack_either_queue),
		cmocka_unit_test(the_error_state_flushes_old_and_new_work_in_order),
		cmocka_unit_test(a_failure_flushes_what_follows_it_at_both_ends),
		cmocka_unit_test(a_reset_forgets_all_work),
		cmocka_unit_test(a_send_waits_for_a_late_receive),
		cmocka_unit_test(a_sender_that_will_not_wait_fails_alone),
		cmocka_unit_test(a_silent_peer_exhausts_the_retries),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
