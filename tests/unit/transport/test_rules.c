/* SPDX-License-Identifier: MIT */
/* What the card asks of a driver: doorbells, well-formed WQEs, and the QP state machine. */
#include "expect.h"

static struct rig_qp *lone_qp(void)
{
	struct rig_qp *qp = rig_qp(rig.a, USUAL);

	rig_connect(qp, qp);
	return qp;
}

static void work_waits_for_its_own_doorbell(void **state)
{
	struct rig_qp *qp = lone_qp();
	const struct prm_wqe_ctrl *control = rig_write_work(qp, WORK(NOP));
	uint32_t other_uar;

	rig_ring(rig.a, rig.a->uar, control);
	expect_violation(rig.a->board, "write the record first");
	rig_record(qp);
	rig_run(60 * NS_PER_S);
	expect_nothing(qp);

	expect_ok(board_make(rig.a->board, ALLOC_UAR, &other_uar));
	rig_ring(rig.a, other_uar, control);
	expect_violation(rig.a->board, "but belongs to UAR");
	expect_nothing(qp);
	rig_ring(rig.a, rig.a->uar, control);
	expect_sent(qp);

	expect_ok(board_do(rig.a->board, DESTROY_QP, qp->number));
	rig_ring(rig.a, rig.a->uar, control);
	expect_violation(rig.a->board, "has no send queue");
}

static void a_cq_is_armed_on_its_own_page_after_its_record(void **state)
{
	struct rig_cq *cq = rig_cq(rig.a, 4, sizeof(struct prm_cqe));
	struct prm_cq_record elsewhere;

	cq->record = &elsewhere;
	rig_arm(cq, 0, false);
	expect_violation(rig.a->board, "before its record says so");
	expect_ok(board_make(rig.a->board, ALLOC_UAR, &rig.a->uar));
	rig_arm(cq, 0, false);
	expect_violation(rig.a->board, "but belongs to UAR");
}

static void a_ring_cannot_hold_more_than_its_size(void **state)
{
	struct rig_qp *qp = lone_qp();

	qp->sent = 1 << RIG_LOG_QUEUE;
	rig_post(qp, WORK(NOP));
	expect_violation(rig.a->board, "in a ring of 256 blocks");
	expect_queue_event(rig.a, WQ_CATAS_ERROR, qp->number);

	qp = lone_qp();
	qp->received = 1 << RIG_LOG_QUEUE;
	rig_post_receive(qp, NULL, 0);
	rig_post(qp, WORK(SEND));
	rig_run(NS_PER_S);
	expect_violation(rig.a->board, "the receive record");
}

static void a_malformed_wqe_is_a_violation(void **state)
{
	static const struct {
		uint32_t position, value;
		const char *words;
	} cases[] = {
		{ prm_field_wqe_ctrl__index, 1, "calls itself WQE 1" },
		{ prm_field_wqe_ctrl__qpn, 3, "of QP 0x3" },
		{ prm_field_wqe_ctrl__ds, 0, "has 0 bytes" },
		{ prm_field_wqe_ctrl__ds, 5, "in 1 posted blocks" },
		{ prm_field_wqe_ctrl__ds, 1, "its segments take 32" },
		{ prm_field_wqe_ctrl__ds, 3, "its segments take 64" },
	};
	struct mmu_segment text = { .bytes = rig_alloc(20), .length = 20 };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct rig_qp *qp = lone_qp();
		struct prm_wqe_ctrl *control =
			rig_write_work(qp, WORK(RDMA_WRITE, .local = { text }, .remote.key = 1));

		rig_record(qp);
		rig_ring(rig.a, rig.a->uar, control);
		prm_write(control, cases[i].position, cases[i].value);
		expect_send_error(qp, LOCAL_QP_OP_ERR);
		expect_violation(rig.a->board, cases[i].words);
	}
}

static void a_wqe_must_stay_until_it_completes(void **state)
{
	struct rig_qp *qp = lone_qp();

	rig_post(qp, WORK(SEND));
	expect_nothing(qp);
	prm_set(wqe_ctrl, (struct prm_wqe_ctrl *)qp->sq, opcode, PRM_OPCODE_NOP);
	rig_run(NS_PER_MS);
	expect_send_error(qp, LOCAL_QP_OP_ERR);
	expect_violation(rig.a->board, "changed before its completion");
}

static void a_count_of_zero_means_2_gib(void **state)
{
	struct rig_qp *qp = lone_qp();
	struct prm_wqe_ctrl *control =
		rig_write_work(qp, WORK(SEND, .local = { whole(rig_region(rig.a, 8, 0)) }));

	prm_set(wqe_data, (struct prm_wqe_data *)&control[1], byte_count, 0);
	rig_record(qp);
	rig_ring(rig.a, rig.a->uar, control);
	expect_send_error(qp, LOCAL_LENGTH_ERR);
	expect_words(rig.a, "2147483648 bytes");
}

static void a_service_has_only_its_own_opcodes(void **state)
{
	struct pair pair = rig_pair(rig.b, OPTIONS(.service = PRM_QP_ST_UC));

	rig_post(pair.from, WORK(RDMA_READ, .remote.key = 1));
	expect_send_error(pair.from, LOCAL_QP_OP_ERR);

	pair = rig_pair(rig.b, OPTIONS(.closed = true));
	rig_post(pair.from, WORK(RDMA_READ, .remote.key = 1));
	expect_send_error(pair.from, REMOTE_INVAL_REQ_ERR);
	expect_words(rig.b, "allow no remote reads");
}

static void transitions_come_in_order_with_their_own_fields(void **state)
{
	struct rig_qp *qp = rig_qp(rig.a, OPTIONS(.psn = 77));
	struct prm_qpc context, blank = {}, seen;

	rig_context(qp, qp, &context);
	expect_status(rig_modify(qp, PRM_CMD_OP_INIT2RTR_QP, 0, &context), BAD_QP_STATE_ERR);
	expect_status(rig_modify(qp, PRM_CMD_OP_RST2INIT_QP, 0, &blank), BAD_PARAM_ERR);
	expect_ok(rig_modify(qp, PRM_CMD_OP_RST2INIT_QP, 0, &context));
	seen = rig_query(qp);
	assert_true(prm_get(qpc, &seen, rre) && !prm_get(qpc, &seen, remote_qpn));

	expect_status(rig_modify(qp, PRM_CMD_OP_INIT2RTR_QP, 0, &blank), BAD_PARAM_ERR);
	expect_status(rig_modify(qp, PRM_CMD_OP_INIT2RTR_QP, PRM_QP_OPTPAR_Q_KEY, &context),
		      BAD_PARAM_ERR);
	assert_int_equal(state_of(qp), PRM_QP_STATE_INIT);
	expect_ok(rig_modify(qp, PRM_CMD_OP_INIT2RTR_QP, 0, &context));
	rig_post(qp, WORK(NOP));
	expect_nothing(qp);
	expect_ok(rig_modify(qp, PRM_CMD_OP_RTR2RTS_QP, 0, &context));
	expect_sent(qp);

	expect_ok(rig_modify(qp, PRM_CMD_OP_RTS2RTS_QP, PRM_QP_OPTPAR_RRE, &blank));
	seen = rig_query(qp);
	assert_true(!prm_get(qpc, &seen, rre) && prm_get(qpc, &seen, rwe));
	assert_int_equal(prm_get(qpc, &seen, next_send_psn), 77);
	assert_int_equal(prm_get(ads, prm_child(qpc, &seen, primary_address_path), ack_timeout),
			 14);
}

static void a_reset_qp_starts_again_from_zero(void **state)
{
	struct rig_qp *qp = lone_qp();

	for (int life = 0; life < 2; life++) {
		rig_post_receive(qp, NULL, 0);
		rig_post(qp, WORK(SEND, .unsignaled = true));
		rig_post(qp, WORK(SEND));
		assert_int_equal(prm_get(cqe, expect_received(qp, SEND), wqe_counter), 0);
		expect_ok(board_do(rig.a->board, 2RST_QP, qp->number));
		rig_run(NS_PER_S);
		expect_nothing(qp);
		qp->sent = 0;
		qp->received = 0;
		*qp->record = (struct prm_qp_record){};
		rig_connect(qp, qp);
	}
}

static void the_first_packet_in_rtr_is_announced(void **state)
{
	struct rig_qp *from = rig_qp(rig.a, USUAL), *to = rig_qp(rig.b, USUAL);
	struct prm_qpc context;

	rig_connect(from, to);
	rig_context(to, from, &context);
	expect_ok(rig_modify(to, PRM_CMD_OP_RST2INIT_QP, 0, &context));
	expect_ok(rig_modify(to, PRM_CMD_OP_INIT2RTR_QP, 0, &context));
	for (int i = 0; i < 2; i++) {
		rig_post(from, WORK(RDMA_WRITE, .remote.key = 1));
		expect_sent(from);
	}
	expect_queue_event(rig.b, COMM_EST, to->number);
	expect_no_event(rig.b);
}

static void a_roce_path_needs_a_gid_and_a_source_port(void **state)
{
	struct prm_qpc context;
	struct prm_ads *path = prm_child(qpc, &context, primary_address_path);
	struct rig_qp *qp;

	reopen(MODEL_LINK_ROCE, "");
	qp = rig_qp(rig.a, USUAL);
	rig_context(qp, qp, &context);
	expect_ok(rig_modify(qp, PRM_CMD_OP_RST2INIT_QP, 0, &context));
	prm_set(ads, path, src_addr_index, 200);
	expect_status(rig_modify(qp, PRM_CMD_OP_INIT2RTR_QP, 0, &context), BAD_PARAM_ERR);
	expect_words(rig.a, "no GID with index 200");
	prm_set(ads, path, src_addr_index, 0);
	prm_set(ads, path, udp_sport, 4791);
	expect_status(rig_modify(qp, PRM_CMD_OP_INIT2RTR_QP, 0, &context), BAD_PARAM_ERR);
	expect_words(rig.a, "UDP source port 4791");
}

static void what_a_qp_uses_cannot_be_destroyed(void **state)
{
	struct rig_qp *qp = lone_qp();
	struct board *board = rig.a->board;

	expect_status(board_do(board, DESTROY_CQ, qp->cq->number), RES_BUSY);
	expect_status(board_do(board, DEALLOC_PD, rig.a->pd), RES_BUSY);
	expect_ok(board_do(board, DESTROY_QP, qp->number));
	expect_status(board_do(board, DESTROY_QP, qp->number), BAD_RES_ERR);
	expect_ok(board_do(board, DEALLOC_PD, rig.a->pd));
	expect_status(board_do(board, DEALLOC_UAR, rig.a->uar), RES_BUSY);
	expect_ok(board_do(board, DESTROY_CQ, qp->cq->number));
	expect_ok(board_do(board, DEALLOC_UAR, rig.a->uar));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(work_waits_for_its_own_doorbell),
		TEST(a_cq_is_armed_on_its_own_page_after_its_record),
		TEST(a_ring_cannot_hold_more_than_its_size),
		TEST(a_malformed_wqe_is_a_violation),
		TEST(a_wqe_must_stay_until_it_completes),
		TEST(a_count_of_zero_means_2_gib),
		TEST(a_service_has_only_its_own_opcodes),
		TEST(transitions_come_in_order_with_their_own_fields),
		TEST(a_reset_qp_starts_again_from_zero),
		TEST(the_first_packet_in_rtr_is_announced),
		TEST(a_roce_path_needs_a_gid_and_a_source_port),
		TEST(what_a_qp_uses_cannot_be_destroyed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
