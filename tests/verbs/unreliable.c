/* SPDX-License-Identifier: MIT */
/* The unreliable transports: UC, and UD with its address handles, GRH and Q_Key. */
#include "tests/verbs/scene.h"

static const struct qp_options uc = { .type = IBV_QPT_UC };
static const struct qp_options ud = { .type = IBV_QPT_UD };

static size_t mtu_of(const struct rig *rig)
{
	return (size_t)128 << rig->port.active_mtu;
}

static void uc_sends_and_writes_arrive_whole(void **state)
{
	static const size_t lengths[] = { 0, 1, PAGE, PAGE + 1, 20 * PAGE - 1 };
	struct scene s = scene_make(
		*state, &(struct qp_options){ .type = IBV_QPT_UC, .psn = 0xfffff8 }, 20 * PAGE);

	for (size_t i = 0; i < 2 * ARRAY_SIZE(lengths); i++) {
		size_t length = lengths[i / 2];
		struct work work = scene_work(
			&s, i % 2 ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND_WITH_IMM, 0, length);
		struct ibv_wc wc;

		work.immediate = i;
		memset(s.remote.data, 0, s.remote.length);
		wc = scene_send(&s, work, buffer_sge(&s.remote, 0, i % 2 ? 0 : length));
		assert_int_equal(wc.byte_len, length);
		assert_int_equal(be32toh(wc.imm_data), i);
		pattern_check(s.remote.data, length, LOCAL_SEED);
		bytes_check(s.remote.data + length, s.remote.length - length, 0);
	}
	scene_free(&s);
}

static void a_message_with_no_receive_is_dropped(void **state)
{
	const struct qp_options *both[] = { &uc, &ud };

	for (size_t i = 0; i < ARRAY_SIZE(both); i++) {
		struct scene s = scene_make(*state, both[i], PAGE);

		assert_int_equal(run_work(&s.a, scene_work(&s, IBV_WR_SEND, 500, 100)),
				 IBV_WC_SUCCESS);
		expect_no_completion(s.b.recv_cq);
		scene_check_alive(&s);
		scene_free(&s);
	}
}

static void a_uc_write_with_a_wrong_key_is_dropped(void **state)
{
	struct scene s = scene_make(*state, &uc, 3 * PAGE);
	struct work work = scene_work(&s, IBV_WR_RDMA_WRITE, 0, 3 * PAGE);

	work.rkey ^= 1;
	assert_int_equal(run_work(&s.a, work), IBV_WC_SUCCESS);
	scene_check_alive(&s);
	bytes_check(s.remote.data + 100, 3 * PAGE - 100, 0);
	scene_free(&s);
}

static void assert_post_fails(struct scene *s, enum ibv_wr_opcode opcode)
{
	assert_int_equal(run_work(&s->a, scene_work(s, opcode, 0, 8)), IBV_WC_LOC_QP_OP_ERR);
	assert_int_equal(end_state(&s->a), IBV_QPS_SQE);
	pair_connect(&s->pair);
	scene_check_alive(s);
}

static void operations_that_a_transport_lacks_complete_in_error(void **state)
{
	struct scene connected = scene_make(*state, &uc, PAGE),
		     datagram = scene_make(*state, &ud, PAGE);

	assert_post_fails(&connected, IBV_WR_RDMA_READ);
	assert_post_fails(&connected, IBV_WR_ATOMIC_FETCH_AND_ADD);
	assert_post_fails(&datagram, IBV_WR_RDMA_WRITE);
	assert_post_fails(&datagram, IBV_WR_RDMA_READ);
	scene_free(&connected);
	scene_free(&datagram);
}

static void datagrams_arrive_after_room_for_a_grh(void **state)
{
	struct rig *rig = *state;
	struct scene s = scene_make(rig, &ud, 2 * PAGE);
	const size_t lengths[] = { 0, 1, 33, mtu_of(rig) - 1, mtu_of(rig) };

	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		struct work work = scene_work(&s, IBV_WR_SEND_WITH_IMM, 0, lengths[i]);
		struct ibv_wc wc;

		work.immediate = 0x01020300 + i;
		wc = scene_send(&s, work, buffer_sge(&s.remote, 0, GRH_SIZE + lengths[i]));
		assert_int_equal(wc.opcode, IBV_WC_RECV);
		assert_int_equal(wc.byte_len, GRH_SIZE + lengths[i]);
		assert_int_equal(be32toh(wc.imm_data), work.immediate);
		assert_int_equal(wc.src_qp, s.a.qp->qp_num);
		assert_int_equal(!!(wc.wc_flags & IBV_WC_GRH), rig->roce);
		assert_true(rig->roce || wc.slid == rig->port.lid);
		pattern_check(s.remote.data + GRH_SIZE, lengths[i], LOCAL_SEED);
		bytes_check(s.remote.data + GRH_SIZE + lengths[i], 100, 0);
	}
	scene_free(&s);
}

static void a_completion_and_its_grh_are_enough_to_reply(void **state)
{
	struct rig *rig = *state;

	for (int global = 0; global <= 1; global++) {
		struct scene s = scene_make(
			rig, &(struct qp_options){ .type = IBV_QPT_UD, .global = global }, PAGE);
		struct ibv_wc wc = scene_send(&s, scene_work(&s, IBV_WR_SEND, 0, 50),
					      buffer_sge(&s.remote, 0, PAGE));
		struct ibv_grh *grh = (struct ibv_grh *)s.remote.data;
		struct ibv_ah_attr path;

		must(ibv_init_ah_from_wc(rig->context, PORT, &wc, grh, &path));
		assert_int_equal(path.is_global, global || rig->roce);
		if (path.is_global) {
			assert_memory_equal(&path.grh.dgid, &rig->gid, sizeof(rig->gid));
			assert_int_equal(path.grh.sgid_index, rig->gid_index);
		}

		must(ibv_destroy_ah(s.b.ah));
		s.b.ah = must_make(ibv_create_ah_from_wc(rig->pd, &wc, grh, PORT));
		post_receive(&s.a, 1, buffer_sge(&s.local, 1000, 1000));
		post_work(&s.b, work_between(IBV_WR_SEND, &s.remote, NULL, GRH_SIZE, 50));
		expect_completion(s.a.recv_cq, 1, IBV_WC_SUCCESS);
		pattern_check(s.local.data + 1000 + GRH_SIZE, 50, LOCAL_SEED);
		scene_free(&s);
	}
}

static void send_with_qkey(struct scene *s, uint32_t qkey, size_t length)
{
	struct work work = scene_work(s, IBV_WR_SEND, 0, length);
	struct ibv_send_wr wr = work_request(&s->a, &work), *bad;

	wr.wr.ud.remote_qkey = qkey;
	must(ibv_post_send(s->a.qp, &wr, &bad));
	expect_completion(s->a.send_cq, 0, IBV_WC_SUCCESS);
}

static void only_the_right_qkey_is_admitted(void **state)
{
	const uint32_t use_my_own = 0x80000000;
	struct scene s = scene_make(*state, &ud, PAGE);
	struct ibv_qp_attr attr = { .qkey = QKEY + 1 };

	post_receive(&s.b, 1, buffer_sge(&s.remote, 0, PAGE));
	send_with_qkey(&s, QKEY + 1, 1);
	send_with_qkey(&s, use_my_own, 2);
	assert_int_equal(expect_completion(s.b.recv_cq, 1, IBV_WC_SUCCESS).byte_len, GRH_SIZE + 2);

	must(ibv_modify_qp(s.b.qp, &attr, IBV_QP_QKEY));
	post_receive(&s.b, 2, buffer_sge(&s.remote, 0, PAGE));
	send_with_qkey(&s, QKEY, 3);
	send_with_qkey(&s, QKEY + 1, 4);
	assert_int_equal(expect_completion(s.b.recv_cq, 2, IBV_WC_SUCCESS).byte_len, GRH_SIZE + 4);
	scene_free(&s);
}

static void one_sender_reaches_many_by_the_new_interface(void **state)
{
	enum { RECEIVERS = 5, SLOT = 200 };
	struct qp_options options = { .type = IBV_QPT_UD,
				      .inline_size = 64,
				      .send_ops = IBV_QP_EX_WITH_SEND };
	struct scene s = scene_make(*state, &options, PAGE);
	struct end receivers[RECEIVERS];

	for (size_t i = 0; i < RECEIVERS; i++) {
		receivers[i] = end_make(*state, &ud);
		end_connect(&receivers[i], end_address(&s.a));
		post_receive(&receivers[i], i, buffer_sge(&s.remote, i * SLOT, SLOT));
		pattern_fill(s.local.data + i * SLOT, 60, i);
	}
	ibv_wr_start(s.a.qpx);
	for (size_t i = 0; i < RECEIVERS; i++) {
		/* The address may come before the data, or after it. */
		s.a.qpx->wr_flags = 0;
		ibv_wr_send(s.a.qpx);
		if (i % 2)
			ibv_wr_set_inline_data(s.a.qpx, s.local.data + i * SLOT, 60);
		ibv_wr_set_ud_addr(s.a.qpx, s.a.ah, receivers[i].qp->qp_num, QKEY);
		if (!(i % 2))
			ibv_wr_set_sge(s.a.qpx, s.local.mr->lkey,
				       (uintptr_t)s.local.data + i * SLOT, 60);
	}
	must(ibv_wr_complete(s.a.qpx));
	for (size_t i = 0; i < RECEIVERS; i++) {
		expect_completion(receivers[i].recv_cq, i, IBV_WC_SUCCESS);
		pattern_check(s.remote.data + i * SLOT + GRH_SIZE, 60, i);
		end_free(&receivers[i]);
	}
	scene_free(&s);
}

static void a_later_address_does_not_make_up_for_a_missing_one(void **state)
{
	struct qp_options options = { .type = IBV_QPT_UD, .send_ops = IBV_QP_EX_WITH_SEND };
	struct scene s = scene_make(*state, &options, PAGE);

	ibv_wr_start(s.a.qpx);
	s.a.qpx->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_send(s.a.qpx);
	ibv_wr_send(s.a.qpx);
	for (int i = 0; i < 2; i++)
		ibv_wr_set_ud_addr(s.a.qpx, s.a.ah, s.b.qp->qp_num, QKEY);
	assert_int_equal(ibv_wr_complete(s.a.qpx), EINVAL);
	expect_no_completion(s.a.send_cq);
	scene_free(&s);
}

static void a_datagram_over_the_mtu_stops_only_the_send_queue(void **state)
{
	struct scene s = scene_make(*state, &ud, 2 * PAGE);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTS };

	assert_int_equal(run_work(&s.a, scene_work(&s, IBV_WR_SEND, 0, mtu_of(*state) + 1)),
			 IBV_WC_LOC_LEN_ERR);
	assert_int_equal(end_state(&s.a), IBV_QPS_SQE);
	assert_int_equal(run_work(&s.a, scene_work(&s, IBV_WR_SEND, 0, 1)), IBV_WC_WR_FLUSH_ERR);

	post_receive(&s.a, 1, buffer_sge(&s.local, PAGE, PAGE));
	post_work(&s.b, work_between(IBV_WR_SEND, &s.remote, NULL, 0, 10));
	expect_completion(s.a.recv_cq, 1, IBV_WC_SUCCESS);

	must(ibv_modify_qp(s.a.qp, &attr, IBV_QP_STATE));
	scene_check_alive(&s);
	scene_free(&s);
}

static void a_stopped_send_queue_restarts_only_when_asked(void **state)
{
	struct scene s = scene_make(*state, &ud, 2 * PAGE);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTS, .qkey = QKEY };

	assert_int_equal(run_work(&s.a, scene_work(&s, IBV_WR_SEND, 0, mtu_of(*state) + 1)),
			 IBV_WC_LOC_LEN_ERR);
	assert_int_equal(ibv_modify_qp(s.a.qp, &attr, IBV_QP_QKEY), EINVAL);
	assert_int_equal(end_state(&s.a), IBV_QPS_SQE);
	must(ibv_modify_qp(s.a.qp, &attr, IBV_QP_STATE | IBV_QP_QKEY));
	scene_check_alive(&s);
	scene_free(&s);
}

static void a_datagram_never_overruns_its_receive(void **state)
{
	struct scene s = scene_make(*state, &ud, PAGE);

	post_receive(&s.b, 1, buffer_sge(&s.remote, 0, GRH_SIZE + 99));
	assert_int_equal(run_work(&s.a, scene_work(&s, IBV_WR_SEND, 0, 100)), IBV_WC_SUCCESS);
	expect_completion(s.b.recv_cq, 1, IBV_WC_LOC_LEN_ERR);
	bytes_check(s.remote.data + GRH_SIZE + 99, 100, 0);
	scene_free(&s);
}

static void an_address_handle_checks_its_port_and_gid(void **state)
{
	struct rig *rig = *state;
	struct end end = { .rig = rig,
			   .options.global = true,
			   .peer = { .gid = rig->gid, .lid = rig->port.lid } };
	struct ibv_ah_attr path = end_path(&end);

	path.port_num = rig->device.phys_port_cnt + 1;
	assert_refused(ibv_create_ah(rig->pd, &path), EINVAL);
	path = end_path(&end);
	path.grh.sgid_index = UINT8_MAX;
	if (rig->roce)
		assert_refused(ibv_create_ah(rig->pd, &path), EINVAL);
	else
		must(ibv_destroy_ah(must_make(ibv_create_ah(rig->pd, &path))));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(uc_sends_and_writes_arrive_whole),
		cmocka_unit_test(a_message_with_no_receive_is_dropped),
		cmocka_unit_test(a_uc_write_with_a_wrong_key_is_dropped),
		cmocka_unit_test(operations_that_a_transport_lacks_complete_in_error),
		cmocka_unit_test(datagrams_arrive_after_room_for_a_grh),
		cmocka_unit_test(a_completion_and_its_grh_are_enough_to_reply),
		cmocka_unit_test(only_the_right_qkey_is_admitted),
		cmocka_unit_test(one_sender_reaches_many_by_the_new_interface),
		cmocka_unit_test(a_later_address_does_not_make_up_for_a_missing_one),
		cmocka_unit_test(a_datagram_over_the_mtu_stops_only_the_send_queue),
		cmocka_unit_test(a_stopped_send_queue_restarts_only_when_asked),
		cmocka_unit_test(a_datagram_never_overruns_its_receive),
		cmocka_unit_test(an_address_handle_checks_its_port_and_gid),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
