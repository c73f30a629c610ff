/* SPDX-License-Identifier: MIT */
/* The card on its bus: configuration space, MSI-X, doorbell pages and shadows. */
#include <linux/pci_regs.h>

#include "expect.h"

static void the_header_names_a_connectx_with_one_large_bar(void **state)
{
	struct board *board = board_new(MODEL_LINK_IB, "");

	board_config_write(board, PCI_VENDOR_ID, 4, 0);
	assert_int_equal(board_config_read(board, PCI_VENDOR_ID, 4), 0x101d15b3);
	assert_int_equal(board_config_read(board, PCI_CLASS_DEVICE, 2), 0x0207);
	board_config_write(board, PCI_BASE_ADDRESS_0, 4, UINT32_MAX);
	board_config_write(board, PCI_BASE_ADDRESS_2, 4, UINT32_MAX);
	assert_int_equal(board_config_read(board, PCI_BASE_ADDRESS_0, 4), 0xfe00000c);
	assert_int_equal(board_config_read(board, PCI_BASE_ADDRESS_2, 4), 0);
	assert_int_equal(board_config_read(board, MODEL_CONFIG_SIZE - 2, 4), 0xffff0000);
	assert_int_equal(board_get(board, cmdif_rev), PRM_CMD_IF_REV);
	assert_int_equal(board_read(board, MODEL_BAR_SIZE), UINT32_MAX);
	finish(board);
}

static void a_function_reset_forgets_everything(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "");
	uint32_t express = board_capability(board, PCI_CAP_ID_EXP), pd;

	expect_ok(board_make(board, ALLOC_PD, &pd));
	assert_true(board_config_read(board, express + PCI_EXP_DEVCAP, 4) & PCI_EXP_DEVCAP_FLR);
	board_config_write(board, express + PCI_EXP_DEVCTL, 2, PCI_EXP_DEVCTL_BCR_FLR);
	assert_false(board_config_read(board, express + PCI_EXP_DEVCTL, 2) &
		     PCI_EXP_DEVCTL_BCR_FLR);
	assert_int_equal(board_config_read(board, PCI_COMMAND, 2), 0);
	assert_int_equal(pages_held(board), 0);
	expect_ok(board_start(board));
	expect_status(board_do(board, DEALLOC_PD, pd), BAD_RES_ERR);
	finish(board);
}

static void a_masked_vector_is_pending_until_unmasked(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "");
	uint32_t msix = board_capability(board, PCI_CAP_ID_MSIX);
	uint32_t pending = board_config_read(board, msix + PCI_MSIX_PBA, 4);
	uint32_t control = board_config_read(board, msix + PCI_MSIX_TABLE, 4) +
			   PCI_MSIX_ENTRY_SIZE + PCI_MSIX_ENTRY_VECTOR_CTRL;
	struct board_eq eq = {};

	assert_int_equal(board_config_read(board, msix + PCI_MSIX_FLAGS, 2), MODEL_VECTORS - 1);
	expect_ok(board_create_eq(board, &eq, EVENT(CMD)));
	board_ring_eq(board, &eq, true);
	board_write(board, control, __builtin_bswap32(PCI_MSIX_ENTRY_CTRL_MASKBIT));
	board_config_write(board, msix + PCI_MSIX_FLAGS, 2, PCI_MSIX_FLAGS_MASKALL);
	expect_ok(board_do(board, NOP, 0));
	assert_int_equal(__builtin_bswap32(board_read(board, pending)), 1 << 1);

	board_write(board, control, 0);
	assert_int_equal(board->interrupts[1], 0);
	board_config_write(board, msix + PCI_MSIX_FLAGS, 2, PCI_MSIX_FLAGS_ENABLE);
	assert_int_equal(board->interrupts[1], 1);
	assert_int_equal(board_read(board, pending), 0);
	finish(board);
}

static void the_timer_and_the_health_counter_follow_the_clock(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "");
	uint32_t count = board_get(board, health_counter);

	assert_int_equal(board_run(board, 3 * NS_PER_MS), TIME_NEVER);
	assert_int_not_equal(board_get(board, health_counter), count);
	assert_int_equal((uint64_t)board_get(board, internal_timer_h) << 32 |
				 board_get(board, internal_timer_l),
			 board->now);
	finish(board);
}

static void misplaced_writes_are_violations(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "");
	uint32_t uar, half = 0;

	expect_ok(board_make(board, ALLOC_UAR, &uar));
	board_write(board, prm_offset(init_seg, health_counter), 1);
	expect_violation(board, "read-only");
	model_bar_write(board->model, prm_offset(init_seg, cmd_doorbell), &half, 2);
	expect_violation(board, "aligned dwords");
	board_write(board, uar * PAGE + prm_offset(uar, blueflame), 0);
	expect_violation(board, "8 bytes in one write");
	board_write(board, uar * PAGE + prm_offset(uar, cq_arm), 0);
	expect_violation(board, "8 bytes in one write");
	board_write(board, (uar + 1) * PAGE + prm_offset(uar, eq_arm), 0);
	expect_violation(board, "no UAR is allocated");
	expect_ok(board_do(board, DEALLOC_UAR, uar));
	board_write(board, uar * PAGE + prm_offset(uar, eq_arm), 0);
	expect_violation(board, "no UAR is allocated");
	finish(board);
}

static struct board *with_large_uar_pages(bool uar_4k)
{
	struct board *board = enabled(MODEL_LINK_IB, "");
	struct prm_cmd_hca_cap caps;

	expect_ok(board_query_caps(board, PRM_CAP_GENERAL, true, &caps));
	prm_set(cmd_hca_cap, &caps, log_uar_page_sz, 4);
	prm_set(cmd_hca_cap, &caps, uar_4k, uar_4k);
	expect_ok(board_set_caps(board, PRM_CAP_GENERAL, &caps));
	expect_ok(board_init(board));
	expect_ok(board_query_caps(board, PRM_CAP_GENERAL, true, &caps));
	assert_int_equal(prm_get(cmd_hca_cap, &caps, num_of_uars_per_page), uar_4k ? 16 : 1);
	return board;
}

static void a_large_uar_lies_at_its_index_times_its_size(void **state)
{
	struct board *board = with_large_uar_pages(false);
	struct board_eq eq = {};

	expect_ok(board_create_eq(board, &eq, EVENT(CMD)));
	board_ring_eq(board, &eq, true);
	expect_violation(board, "no UAR is allocated");
	eq.uar *= 16;
	board_ring_eq(board, &eq, true);
	expect_ok(board_do(board, NOP, 0));
	assert_int_equal(board->interrupts[1], 1);
	finish(board);
}

static void with_uar_4k_a_large_page_holds_sixteen_uars(void **state)
{
	struct board *board = with_large_uar_pages(true);
	struct board_eq eq = {};
	uint32_t first;

	expect_ok(board_make(board, ALLOC_UAR, &first));
	assert_int_equal(first % 16, 0);
	eq.uar = first + 15;
	expect_ok(board_create_eq(board, &eq, EVENT(CMD)));
	board_ring_eq(board, &eq, true);
	expect_ok(board_do(board, NOP, 0));
	assert_int_equal(board->interrupts[1], 1);
	expect_status(board_do(board, DEALLOC_UAR, first), RES_BUSY);
	finish(board);
}

static void every_uar_is_distinct_and_inside_the_bar(void **state)
{
	struct board *board = with_large_uar_pages(false);
	bool seen[(MODEL_BAR_SIZE - MIB) / (64 * KIB)] = { true }; /* the rest is device memory */
	uint32_t uar, previous = 0;

	for (size_t i = 1; i < ARRAY_SIZE(seen); i++, previous = uar) {
		expect_ok(board_make(board, ALLOC_UAR, &uar));
		assert_in_range(uar, 1, ARRAY_SIZE(seen) - 1);
		assert_false(seen[uar]);
		assert_int_not_equal(uar, previous + 1);
		seen[uar] = true;
	}
	expect_status(board_make(board, ALLOC_UAR, &uar), LIM_ERR);
	expect_ok(board_do(board, DEALLOC_UAR, previous));
	expect_ok(board_make(board, ALLOC_UAR, &uar));
	finish(board);
}

static void scan(struct board *board, bool finds)
{
	assert_int_equal(model_scan(board->model), finds);
	board_run(board, 0);
}

static void a_shadowed_queue_works_with_and_without_its_doorbell(void **state)
{
	static struct prm_init_seg __attribute__((aligned(PAGE))) shadow;
	struct board *board = board_new(MODEL_LINK_IB, "remove=3");
	uint32_t count;

	assert_int_equal(model_shadow(board->model, 1, PAGE, &shadow), -EINVAL);
	assert_int_equal(model_shadow(board->model, 0, sizeof(shadow), &shadow), 0);
	assert_int_equal(prm_get(init_seg, &shadow, log_cmdq_size), 5);
	board->queue = board_alloc(board, PAGE);
	board_config_write(board, PCI_COMMAND, 2, PCI_COMMAND_MASTER);
	prm_set(init_seg, &shadow, cmdq_addr_h, board->queue >> 32);
	prm_put(init_seg, &shadow, cmdq_addr_l, (uint32_t)board->queue);
	post_plain(board, 4, PRM_CMD_OP_ENABLE_HCA);
	prm_set(init_seg, &shadow, cmd_doorbell, 1 << 4);
	scan(board, true);
	expect_ok(board_finish(board, 4, NULL));
	assert_int_equal(prm_get(init_seg, &shadow, log_cmdq_size), 5);

	post_plain(board, 9, PRM_CMD_OP_NOP);
	scan(board, true);
	assert_int_equal(board_finish(board, 9, NULL), BOARD_PENDING);
	scan(board, true);
	expect_ok(board_finish(board, 9, NULL));

	count = prm_get(init_seg, &shadow, health_counter);
	board_run(board, NS_PER_S);
	prm_set(init_seg, &shadow, cmd_doorbell, 1 << 9);
	scan(board, false);
	assert_int_not_equal(prm_get(init_seg, &shadow, health_counter), count);

	post_plain(board, 0, PRM_CMD_OP_NOP);
	prm_set(init_seg, &shadow, cmd_doorbell, 1);
	scan(board, true);
	assert_int_equal(prm_get(init_seg, &shadow, cmdif_rev), 0xffff);
	model_reset(board->model);
	assert_int_equal(prm_get(init_seg, &shadow, cmdif_rev), PRM_CMD_IF_REV);
	finish(board);
}

static void an_eq_on_a_shadowed_page_stays_armed(void **state)
{
	static struct prm_uar __attribute__((aligned(PAGE))) shadow;
	struct board *board = started(MODEL_LINK_IB, "");
	struct board_eq eq = { .size = 4 };

	expect_ok(board_make(board, ALLOC_UAR, &eq.uar));
	assert_int_equal(model_shadow(board->model, eq.uar * PAGE, PAGE, &shadow), 0);
	expect_ok(board_create_eq(board, &eq, EVENT(CMD)));
	store_be32(prm_child(uar, &shadow, eq_arm), 0xdeadbeef);
	scan(board, false);
	for (unsigned int i = 1; i <= 3 * eq.size; i++) {
		expect_ok(board_do(board, NOP, 0));
		assert_non_null(board_next_event(board, &eq));
		assert_int_equal(board->interrupts[1], i);
	}
	finish(board);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_header_names_a_connectx_with_one_large_bar),
		cmocka_unit_test(a_function_reset_forgets_everything),
		cmocka_unit_test(a_masked_vector_is_pending_until_unmasked),
		cmocka_unit_test(the_timer_and_the_health_counter_follow_the_clock),
		cmocka_unit_test(misplaced_writes_are_violations),
		cmocka_unit_test(a_large_uar_lies_at_its_index_times_its_size),
		cmocka_unit_test(with_uar_4k_a_large_page_holds_sixteen_uars),
		cmocka_unit_test(every_uar_is_distinct_and_inside_the_bar),
		cmocka_unit_test(a_shadowed_queue_works_with_and_without_its_doorbell),
		cmocka_unit_test(an_eq_on_a_shadowed_page_stays_armed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
