/* SPDX-License-Identifier: MIT */
/* How faults are written, and what those of commands, boot and health do. */
#include <linux/pci_regs.h>
#include <stdlib.h>

#include "expect.h"
#include "util/log.h"

static void faults_are_read_as_people_type_them(void **state)
{
	struct faults faults = {};

	assert_int_equal(faults_parse("Loss=5%, seed=0x10 cmd_stuck=alloc-pd:3,crash=010,,"
				      "cmd-duplicate,page-request=-2147483648,no-umem=no,no-iommu,"
				      "cmd-fail=2err_qp,link-down",
				      &faults),
			 0);
	assert_true(faults.loss == 0.05 && faults.cmd_duplicate == 1);
	assert_int_equal(faults.seed, 16);
	assert_int_equal(faults.triggers[FAULT_CMD_STUCK].opcode, PRM_CMD_OP_ALLOC_PD);
	assert_int_equal(faults.triggers[FAULT_CMD_STUCK].nth, 3);
	assert_int_equal(faults.triggers[FAULT_CRASH].nth, 10);
	assert_int_equal(faults.triggers[FAULT_CMD_FAIL].opcode, PRM_CMD_OP_2ERR_QP);
	assert_true(faults.page_request.set && faults.page_request.value == INT32_MIN);
	assert_true(faults.link_down_ms.set && faults.no_iommu && !faults.no_umem);
	assert_int_equal(faults_parse(NULL, &faults), 0);

	assert_int_equal(
		faults_parse("loss=off,crash=No,link-down=false,no-iommu=0,vf=true", &faults), 0);
	assert_true(!faults.loss && !faults.triggers[FAULT_CRASH].nth && !faults.link_down_ms.set);
	assert_true(!faults.no_iommu && faults.vf);
	assert_int_equal(faults_parse("link-down=on", &faults), 0);
	assert_true(faults.link_down_ms.set && !faults.link_down_ms.value);
}

static void a_bad_fault_is_named_and_changes_nothing(void **state)
{
	static const char *const items[] = {
		"lost",
		"loss",
		"loss=",
		"loss=1.5",
		"loss=nan",
		"loss=0.1x",
		"seed=-1",
		"seed=99999999999999999999",
		"crash",
		"crash=0",
		"crash=NO_SUCH",
		"crash=NOP:0",
		"crash=NOP:",
		"cmd-slots=3",
		"cmd-slots=64",
		"page-request=2147483648",
		"link-down=-1",
		"no-umem=maybe",
		"=1",
	};

	for (size_t i = 0; i < ARRAY_SIZE(items); i++) {
		struct faults faults = {};
		char list[64];

		snprintf(list, sizeof(list), "seed=9,%s", items[i]);
		assert_int_equal(faults_parse(list, &faults), -EINVAL);
		assert_non_null(strstr(log_reason(), items[i]));
		assert_int_equal(faults.seed, 0);
	}
}

static void the_help_shows_how_each_is_written(void **state)
{
	char *text;
	size_t size;
	FILE *stream = open_memstream(&text, &size);

	assert_non_null(stream);
	faults_print_help(stream);
	fclose(stream);
	assert_non_null(strstr(text, "  cmd-stuck=WHICH "));
	assert_non_null(strstr(text, "  cmd-duplicate[=P] "));
	assert_non_null(strstr(text, "  no-iommu "));
	free(text);
}

static void slow_commands_overlap(void **state)
{
	struct board *board = board_new(MODEL_LINK_IB, "cmd-latency-us=200");
	uint64_t start = board->now;

	board_place_queue(board);
	post_plain(board, 0, PRM_CMD_OP_NOP);
	post_plain(board, 1, PRM_CMD_OP_ENABLE_HCA);
	board_ring(board, 3);
	assert_int_equal(board_run(board, 199 * NS_PER_US), start + 200 * NS_PER_US);
	assert_int_equal(board_finish(board, 0, NULL), BOARD_PENDING);
	assert_int_equal(board_run(board, NS_PER_US), TIME_NEVER);
	expect_ok(board_finish(board, 0, NULL));
	expect_ok(board_finish(board, 1, NULL));
	finish(board);
}

static void a_stuck_or_late_command_holds_only_its_own_slot(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "cmd-stuck=NOP,cmd-late=NOP:2,cmd-late-ms=30");

	post_plain(board, 1, PRM_CMD_OP_NOP);
	post_plain(board, 2, PRM_CMD_OP_NOP);
	board_ring(board, 1 << 1 | 1 << 2);
	expect_ok(board_do(board, NOP, 0));
	board_run(board, 29 * NS_PER_MS);
	assert_int_equal(board_finish(board, 2, NULL), BOARD_PENDING);
	assert_int_equal(board_run(board, NS_PER_MS), TIME_NEVER);
	expect_ok(board_finish(board, 2, NULL));
	assert_int_equal(board_finish(board, 1, NULL), BOARD_PENDING);
	finish(board);
}

static void a_failed_or_undelivered_command_does_nothing(void **state)
{
	struct board *board =
		started(MODEL_LINK_IB, "cmd-fail=DEALLOC_PD,cmd-undelivered=DEALLOC_PD:2");
	uint32_t pd;

	expect_ok(board_make(board, ALLOC_PD, &pd));
	expect_status(board_do(board, DEALLOC_PD, pd), INT_ERR);
	assert_int_equal(board_do(board, DEALLOC_PD, pd),
			 BOARD_UNDELIVERED + PRM_CMD_DELIVERY_STAT_FW_ERR);
	expect_ok(board_do(board, DEALLOC_PD, pd));
	finish(board);
}

/* A bit for each of 64 commands whose event came twice; and how many interrupts arrived. */
static uint64_t duplicates_with(const char *faults, unsigned int *interrupts)
{
	struct board *board = started(MODEL_LINK_IB, faults);
	struct board_eq eq = {};
	uint64_t twice = 0;

	expect_ok(board_create_eq(board, &eq, EVENT(CMD)));
	for (int i = 0; i < 64; i++) {
		board_ring_eq(board, &eq, true);
		expect_ok(board_do(board, NOP, 0));
		assert_int_equal(expect_completions(board, &eq), 1);
		twice = twice << 1 | !!board_next_event(board, &eq);
	}
	*interrupts = board->interrupts[1];
	finish(board);
	return twice;
}

static void chance_follows_the_seed(void **state)
{
	unsigned int interrupts;
	uint64_t first = duplicates_with("seed=1,cmd-duplicate=0.5", &interrupts);

	assert_int_equal(interrupts, 64);
	assert_int_equal(duplicates_with("seed=1,cmd-duplicate=0.5", &interrupts), first);
	assert_int_not_equal(duplicates_with("seed=2,cmd-duplicate=0.5", &interrupts), first);
	assert_int_equal(duplicates_with("cmd-duplicate", &interrupts), UINT64_MAX);
	assert_int_equal(duplicates_with("lost-interrupts=0.5", &interrupts), 0);
	assert_in_range(interrupts, 16, 48);
}

static void a_slow_boot_must_be_awaited_twice(void **state)
{
	struct board *board = board_new(MODEL_LINK_IB, "boot-delay-ms=100");

	board_run(board, 99 * NS_PER_MS);
	assert_true(board_get(board, initializing));
	board_place_queue(board);
	expect_violation(board, "initializing");
	board_run(board, NS_PER_MS);
	assert_false(board_get(board, initializing));

	board_place_queue(board);
	board_do(board, ENABLE_HCA, 0);
	expect_violation(board, "initializing");
	board_run(board, 100 * NS_PER_MS);
	expect_ok(board_enable(board));
	finish(board);

	board = board_new(MODEL_LINK_IB, "boot-fail");
	assert_int_equal(board_run(board, 1000 * NS_PER_S), TIME_NEVER);
	assert_true(board_get(board, initializing));
	finish(board);
}

static bool heart_beats(struct board *board)
{
	uint32_t count = board_get(board, health_counter);

	board_run(board, NS_PER_S);
	return board_get(board, health_counter) != count;
}

static void expect_revival(struct board *board)
{
	model_reset(board->model);
	expect_ok(board_start(board));
	expect_ok(board_do(board, NOP, 0));
	assert_int_equal(health_syndrome(board), 0);
	assert_true(heart_beats(board));
	finish(board);
}

static void a_crash_shows_in_the_health_buffer_until_a_reset(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "crash=NOP");

	assert_int_equal(board_do(board, NOP, 0), BOARD_PENDING);
	assert_int_equal(health_syndrome(board), PRM_INITIAL_SEG_HEALTH_SYNDROME_FW_INTERNAL_ERR);
	assert_false(heart_beats(board));
	expect_revival(board);
}

static void a_software_reset_clears_a_crash(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "crash=NOP");

	board_do(board, NOP, 0);
	write_interface(board, PRM_NIC_IFC_SW_RESET);
	assert_int_equal(board_get(board, nic_interface), PRM_NIC_IFC_DISABLED);
	expect_ok(board_start(board));
	finish(board);
}

static void a_frozen_counter_is_the_only_sign(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "frozen-health");

	assert_false(heart_beats(board));
	assert_int_equal(health_syndrome(board), 0);
	expect_ok(board_do(board, NOP, 0));
	expect_revival(board);
}

static void a_removed_card_reads_all_ones(void **state)
{
	struct board *board = board_new(MODEL_LINK_IB, "remove=3");

	assert_int_equal(board_start(board), BOARD_PENDING);
	assert_int_equal(model_counters(board->model)->commands, 3);
	assert_int_equal(board_read(board, prm_offset(init_seg, health_counter)), UINT32_MAX);
	assert_int_equal(board_config_read(board, PCI_VENDOR_ID, 4), UINT32_MAX);
	board_ring(board, UINT32_MAX);
	expect_revival(board);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(faults_are_read_as_people_type_them),
		cmocka_unit_test(a_bad_fault_is_named_and_changes_nothing),
		cmocka_unit_test(the_help_shows_how_each_is_written),
		cmocka_unit_test(slow_commands_overlap),
		cmocka_unit_test(a_stuck_or_late_command_holds_only_its_own_slot),
		cmocka_unit_test(a_failed_or_undelivered_command_does_nothing),
		cmocka_unit_test(chance_follows_the_seed),
		cmocka_unit_test(a_slow_boot_must_be_awaited_twice),
		cmocka_unit_test(a_crash_shows_in_the_health_buffer_until_a_reset),
		cmocka_unit_test(a_software_reset_clears_a_crash),
		cmocka_unit_test(a_frozen_counter_is_the_only_sign),
		cmocka_unit_test(a_removed_card_reads_all_ones),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
