/* SPDX-License-Identifier: MIT */
/* The order of bring-up and teardown, and the rules for capabilities. */
#include "expect.h"

#define FAST PRM_TEARDOWN_HCA_IN_PROFILE_PREPARE_FAST_TEARDOWN

static void each_step_of_bring_up_needs_those_before_it(void **state)
{
	struct board *board = board_new(MODEL_LINK_IB, "");
	struct prm_cmd_hca_cap caps;

	board_place_queue(board);
	expect_status(board_do(board, SET_ISSI, 1), BAD_SYS_STATE_ERR);
	expect_status(board_do(board, ENABLE_HCA, 1), BAD_PARAM_ERR);
	expect_ok(board_do(board, ENABLE_HCA, 0));
	expect_status(board_give(board, 6, NULL), BAD_SYS_STATE_ERR);
	expect_status(board_do(board, SET_ISSI, 2), BAD_PARAM_ERR);
	expect_ok(board_do(board, SET_ISSI, 1));
	expect_status(board_query_caps(board, PRM_CAP_GENERAL, true, &caps), BAD_SYS_STATE_ERR);
	expect_ok(board_give(board, 6, NULL));
	expect_ok(board_query_caps(board, PRM_CAP_GENERAL, true, &caps));
	expect_status(board_do(board, INIT_HCA, 0), BAD_SYS_STATE_ERR);
	expect_status(board_do(board, ALLOC_PD, 0), BAD_SYS_STATE_ERR);
	expect_status(board_do(board, DESTROY_QP, 0), BAD_SYS_STATE_ERR);
	expect_ok(board_init(board));
	expect_ok(board_do(board, ALLOC_PD, 0));
	expect_status(board_set_caps(board, PRM_CAP_GENERAL, &caps), BAD_SYS_STATE_ERR);
	expect_status(board_do(board, DISABLE_HCA, 0), BAD_SYS_STATE_ERR);
	assert_in_range(pages_held(board) * PAGE, 1, MIB);
	finish(board);
}

static void a_graceful_close_returns_every_page_and_can_start_again(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "");
	uint64_t held = pages_held(board);
	uint32_t count, pd;

	expect_ok(board_make(board, ALLOC_PD, &pd));
	expect_ok(board_do(board, TEARDOWN_HCA, 0));
	expect_ok(board_take(board, 1000, NULL, &count));
	assert_int_equal(count, held);
	expect_ok(board_do(board, DISABLE_HCA, 0));
	expect_ok(board_start(board));
	expect_status(board_do(board, DEALLOC_PD, pd), BAD_RES_ERR);

	expect_ok(board_do(board, TEARDOWN_HCA, 0));
	expect_ok(board_do(board, DISABLE_HCA, 0));
	expect_violation(board, "reclaim them first");
	finish(board);
}

static void fast_teardown_is_prepared_and_then_final(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "");

	write_interface(board, PRM_NIC_IFC_DISABLED);
	expect_violation(board, "without a successful TEARDOWN_HCA");
	assert_int_equal(board_get(board, nic_interface), PRM_NIC_IFC_FULL);

	expect_ok(board_do(board, TEARDOWN_HCA, FAST));
	expect_status(board_do(board, ALLOC_PD, 0), BAD_SYS_STATE_ERR);
	write_interface(board, PRM_NIC_IFC_DISABLED);
	assert_int_equal(board_get(board, nic_interface), PRM_NIC_IFC_DISABLED);
	assert_int_equal(pages_held(board), 0);
	assert_int_equal(board_do(board, TEARDOWN_HCA, 0), BOARD_PENDING);
	expect_violation(board, "told to disable itself");
	expect_ok(board_start(board));
	finish(board);
}

static void fast_teardown_can_be_absent_refused_or_stuck(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "no-fast-teardown");
	struct prm_teardown_hca_in in = {};
	struct prm_teardown_hca_out out;
	struct prm_cmd_hca_cap caps;

	expect_ok(board_query_caps(board, PRM_CAP_GENERAL, false, &caps));
	assert_false(prm_get(cmd_hca_cap, &caps, fast_teardown));
	expect_status(board_do(board, TEARDOWN_HCA, FAST), BAD_PARAM_ERR);
	finish(board);

	board = started(MODEL_LINK_IB, "refuse-fast-teardown");
	prm_set(teardown_hca_in, &in, profile, FAST);
	expect_ok(board_call(board, TEARDOWN_HCA, 0, &in, &out));
	assert_int_equal(prm_get(teardown_hca_out, &out, state),
			 PRM_TEARDOWN_HCA_OUT_FORCE_STATE_FAIL);
	expect_ok(board_do(board, TEARDOWN_HCA, 0));
	finish(board);

	board = started(MODEL_LINK_IB, "stuck-fast-teardown");
	expect_ok(board_do(board, TEARDOWN_HCA, FAST));
	write_interface(board, PRM_NIC_IFC_DISABLED);
	board_run(board, 10 * NS_PER_S);
	assert_int_equal(board_get(board, nic_interface), PRM_NIC_IFC_FULL);
	board_do(board, TEARDOWN_HCA, 0);
	expect_violation(board, "told to disable itself");
	finish(board);
}

static void a_capability_changes_only_within_its_maximum(void **state)
{
	struct board *board = enabled(MODEL_LINK_IB, "");
	struct prm_cmd_hca_cap before, most, wanted, after;

	expect_ok(board_query_caps(board, PRM_CAP_GENERAL, true, &before));
	expect_ok(board_query_caps(board, PRM_CAP_GENERAL, false, &most));
	assert_true(prm_get(cmd_hca_cap, &before, log_max_qp) > 14);
	assert_true(prm_get(cmd_hca_cap, &before, log_max_mkey) > 16);

	wanted = before;
	prm_set(cmd_hca_cap, &wanted, mkey_by_name, 1);
	prm_set(cmd_hca_cap, &wanted, log_max_qp, prm_get(cmd_hca_cap, &most, log_max_qp) + 1);
	expect_status(board_set_caps(board, PRM_CAP_GENERAL, &wanted), BAD_PARAM_ERR);
	prm_set(cmd_hca_cap, &wanted, log_max_qp, 12);
	prm_set(cmd_hca_cap, &wanted, eswitch_manager, 1);
	expect_status(board_set_caps(board, PRM_CAP_GENERAL, &wanted), BAD_PARAM_ERR);
	expect_ok(board_query_caps(board, PRM_CAP_GENERAL, true, &after));
	assert_memory_equal(&after, &before, sizeof(after));

	prm_set(cmd_hca_cap, &wanted, eswitch_manager, 0);
	prm_set(cmd_hca_cap, &wanted, pg, 0);
	expect_ok(board_set_caps(board, PRM_CAP_GENERAL, &wanted));
	expect_ok(board_query_caps(board, PRM_CAP_GENERAL, true, &after));
	prm_set(cmd_hca_cap, &wanted, pg, 1);
	assert_memory_equal(&after, &wanted, sizeof(after));
	expect_status(board_set_caps(board, 0x7e, &(__typeof__(wanted)){ 0 }), BAD_PARAM_ERR);
	finish(board);
}

static void paging_for_srqs_must_be_switched_on(void **state)
{
	struct board *board = enabled(MODEL_LINK_IB, "");
	struct prm_odp_cap caps;
	const struct prm_odp_per_transport_service_cap *rc = prm_child(odp_cap, &caps, rc_odp_caps);

	expect_ok(board_query_caps(board, PRM_CAP_ODP, true, &caps));
	assert_false(prm_get(odp_per_transport_service_cap, rc, srq_receive));
	expect_ok(board_query_caps(board, PRM_CAP_ODP, false, &caps));
	expect_ok(board_set_caps(board, PRM_CAP_ODP, &caps));
	expect_ok(board_query_caps(board, PRM_CAP_ODP, true, &caps));
	assert_true(prm_get(odp_per_transport_service_cap, rc, srq_receive));
	finish(board);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_step_of_bring_up_needs_those_before_it),
		cmocka_unit_test(a_graceful_close_returns_every_page_and_can_start_again),
		cmocka_unit_test(fast_teardown_is_prepared_and_then_final),
		cmocka_unit_test(fast_teardown_can_be_absent_refused_or_stuck),
		cmocka_unit_test(a_capability_changes_only_within_its_maximum),
		cmocka_unit_test(paging_for_srqs_must_be_switched_on),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
