/* SPDX-License-Identifier: MIT */
/* Event queues, and the other objects that firmware keeps. */
#include "expect.h"

static void an_eq_interrupts_once_for_each_arming(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "");
	struct board_eq eq = {};

	expect_ok(board_create_eq(board, &eq, EVENT(CMD)));
	expect_ok(board_do(board, NOP, 0));
	board_ring_eq(board, &eq, false);
	assert_int_equal(board->interrupts[1], 0);

	/* Arming over an entry that was not consumed fires at once. */
	board_ring_eq(board, &eq, true);
	assert_int_equal(board->interrupts[1], 1);
	expect_completions(board, &eq);
	board_ring_eq(board, &eq, true);
	assert_int_equal(board->interrupts[1], 1);
	expect_ok(board_do(board, NOP, 0));
	expect_ok(board_do(board, NOP, 0));
	assert_int_equal(board->interrupts[1], 2);
	finish(board);
}

static void ownership_flips_on_each_lap(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "");
	struct board_eq eq = {};

	expect_ok(board_create_eq(board, &eq, EVENT(CMD)));
	for (uint32_t i = 0; i < 3 * eq.size; i++) {
		post_plain(board, i % 31, PRM_CMD_OP_NOP);
		board_ring(board, 1U << i % 31);
		assert_int_equal(expect_completions(board, &eq), 1U << i % 31);
		assert_null(board_next_event(board, &eq));
	}
	finish(board);
}

static void an_overrun_is_a_health_fault(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "");
	struct board_eq eq = {};

	expect_ok(board_create_eq(board, &eq, EVENT(CMD)));
	for (uint32_t i = 0; i < eq.size; i++)
		expect_ok(board_do(board, NOP, 0));
	assert_int_equal(health_syndrome(board), 0);
	board_do(board, NOP, 0);
	expect_violation(board, "overran");
	assert_int_equal(health_syndrome(board),
			 PRM_INITIAL_SEG_HEALTH_SYNDROME_ASYNCHRONOUS_EQ_BUF_OVERRUN);
	assert_int_equal(board_do(board, NOP, 0), BOARD_PENDING);
	finish(board);
}

static void an_unmapped_eq_is_a_health_fault(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "");
	struct board_eq eq = {};

	expect_ok(board_create_eq(board, &eq, EVENT(CMD)));
	board->unmapped_page = eq.ring;
	board_do(board, NOP, 0);
	expect_violation(board, "not mapped");
	assert_int_equal(health_syndrome(board), PRM_INITIAL_SEG_HEALTH_SYNDROME_EQ_IN_ERR);
	finish(board);
}

static void a_wrong_eq_doorbell_is_ignored_and_reported(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "");
	struct board_eq eq = {}, wrong;

	expect_ok(board_create_eq(board, &eq, EVENT(CMD)));
	wrong = eq;
	expect_ok(board_make(board, ALLOC_UAR, &wrong.uar));
	board_ring_eq(board, &wrong, true);
	expect_violation(board, "it was created on UAR");
	wrong = eq;
	wrong.number++;
	board_ring_eq(board, &wrong, true);
	expect_violation(board, "does not exist");
	wrong = eq;
	wrong.consumed = 2;
	board_ring_eq(board, &wrong, true);
	expect_violation(board, "its producer is at 1");
	assert_int_equal(board->interrupts[1], 0);
	finish(board);
}

static void an_eq_is_checked_as_it_is_created(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "");
	struct board_eq zeroed = { .ring = board_alloc(board, 4 * PAGE) }, first = {};

	expect_ok(board_create_eq(board, &zeroed, 0));
	expect_violation(board, "owner bit must start at 1");
	expect_status(board_create_eq(board, &(struct board_eq){ .uar = 3 }, 0), BAD_RES_ERR);
	expect_status(board_create_eq(board, &(struct board_eq){ .size = 2048 }, 0),
		      BAD_INP_LEN_ERR);
	expect_ok(board_create_eq(board, &first, EVENT(PAGE_REQUEST)));
	expect_status(board_create_eq(board, &(struct board_eq){}, EVENT(PAGE_REQUEST)), RES_BUSY);
	finish(board);
}

static void an_eq_reports_its_counters_and_holds_its_uar(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "");
	struct prm_query_eq_in in = {};
	struct prm_query_eq_out out;
	const struct prm_eqc *context = prm_child(query_eq_out, &out, eq_context_entry);
	struct board_eq eq = {};

	expect_ok(board_create_eq(board, &eq, EVENT(CMD)));
	expect_status(board_do(board, DEALLOC_UAR, eq.uar), RES_BUSY);
	expect_completions(board, &eq);
	expect_ok(board_do(board, NOP, 0));
	prm_set(query_eq_in, &in, eq_number, eq.number);
	expect_ok(board_call(board, QUERY_EQ, 0, &in, &out));
	assert_int_equal(prm_get(eqc, context, consumer_counter), 1);
	assert_int_equal(prm_get(eqc, context, producer_counter), 2);
	assert_int_equal(prm_get64(query_eq_out, &out, event_bitmask), EVENT(CMD));
	expect_ok(board_do(board, DESTROY_EQ, eq.number));
	expect_ok(board_do(board, DEALLOC_UAR, eq.uar));
	finish(board);
}

static void a_domain_is_freed_once(void **state)
{
	static const uint16_t pairs[][2] = {
		{ PRM_CMD_OP_ALLOC_PD, PRM_CMD_OP_DEALLOC_PD },
		{ PRM_CMD_OP_ALLOC_XRCD, PRM_CMD_OP_DEALLOC_XRCD },
		{ PRM_CMD_OP_ALLOC_TRANSPORT_DOMAIN, PRM_CMD_OP_DEALLOC_TRANSPORT_DOMAIN },
	};
	struct board *board = started(MODEL_LINK_IB, "");

	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
		uint32_t number;

		expect_ok(board_simple(board, pairs[i][0], 0, &number));
		expect_status(board_simple(board, pairs[i][1], 0, NULL), BAD_RES_ERR);
		expect_ok(board_simple(board, pairs[i][1], number, NULL));
		expect_status(board_simple(board, pairs[i][1], number, NULL), BAD_RES_ERR);
	}
	finish(board);
}

static int as_user(struct board *board, uint32_t uid, uint16_t opcode, uint32_t *pd)
{
	struct prm_dealloc_pd_in in = {};
	struct prm_alloc_pd_out out;
	int status;

	prm_set(mbox_in, (struct prm_mbox_in *)&in, uid, uid);
	prm_set(dealloc_pd_in, &in, pd, *pd);
	status = board_exec(board, opcode, 0, &in, sizeof(in), &out, sizeof(out));
	if (opcode == PRM_CMD_OP_ALLOC_PD)
		*pd = prm_get(alloc_pd_out, &out, pd);
	return status;
}

static void a_user_cannot_reach_the_objects_of_another(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "");
	struct prm_create_uctx_in in = {};
	struct prm_create_uctx_out out;
	uint32_t users[2], pd = 0;

	for (size_t i = 0; i < ARRAY_SIZE(users); i++) {
		expect_ok(board_call(board, CREATE_UCTX, 0, &in, &out));
		users[i] = prm_get(create_uctx_out, &out, uid);
	}
	expect_ok(as_user(board, users[0], PRM_CMD_OP_ALLOC_PD, &pd));
	expect_status(as_user(board, users[1], PRM_CMD_OP_DEALLOC_PD, &pd), BAD_RES_ERR);
	expect_ok(as_user(board, users[0], PRM_CMD_OP_DEALLOC_PD, &pd));
	expect_ok(board_do(board, DESTROY_UCTX, users[0]));
	expect_status(as_user(board, users[0], PRM_CMD_OP_ALLOC_PD, &pd), BAD_PARAM_ERR);
	finish(board);
}

static int create_umem(struct board *board, uint64_t pages, uint32_t log_size, uint32_t offset)
{
	struct {
		struct prm_create_umem_in in;
		be64 page;
	} command = {};
	struct prm_umem *umem = prm_child(create_umem_in, &command.in, umem);
	struct prm_create_umem_out out;
	int status;

	prm_set64(umem, umem, num_of_mtt, pages);
	prm_set(umem, umem, log_page_size, log_size);
	prm_set(umem, umem, page_offset, offset);
	store_be64(&command.page, (BOARD_IOVA + PAGE) | PRM_MTT_PERM_READ);
	status = board_call(board, CREATE_UMEM, 0, &command, &out);
	return status ? status
		      : board_do(board, DESTROY_UMEM, prm_get(create_umem_out, &out, umem_id));
}

static void a_umem_is_checked_as_it_is_created(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "");

	expect_ok(create_umem(board, 1, 0, PAGE - 8));
	expect_status(create_umem(board, 1, 0, PAGE), BAD_PARAM_ERR);
	expect_status(create_umem(board, 1, 1, 0), BAD_PARAM_ERR);
	expect_status(create_umem(board, 0, 0, 0), BAD_PARAM_ERR);
	expect_status(create_umem(board, UINT64_C(1) << 61, 0, 0), BAD_INP_LEN_ERR);
	finish(board);

	board = started(MODEL_LINK_IB, "no-umem");
	expect_status(create_umem(board, 1, 0, 0), BAD_OP_ERR);
	finish(board);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_eq_interrupts_once_for_each_arming),
		cmocka_unit_test(ownership_flips_on_each_lap),
		cmocka_unit_test(an_overrun_is_a_health_fault),
		cmocka_unit_test(an_unmapped_eq_is_a_health_fault),
		cmocka_unit_test(a_wrong_eq_doorbell_is_ignored_and_reported),
		cmocka_unit_test(an_eq_is_checked_as_it_is_created),
		cmocka_unit_test(an_eq_reports_its_counters_and_holds_its_uar),
		cmocka_unit_test(a_domain_is_freed_once),
		cmocka_unit_test(a_user_cannot_reach_the_objects_of_another),
		cmocka_unit_test(a_umem_is_checked_as_it_is_created),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
