/* SPDX-License-Identifier: MIT */
/* The command queue: what it takes to have a command delivered, and how commands complete. */
#include <linux/pci_regs.h>

#include "expect.h"

static void a_doorbell_needs_a_queue_and_bus_mastering(void **state)
{
	struct board *board = board_new(MODEL_LINK_IB, "");

	board_ring(board, 1);
	expect_violation(board, "before the queue's address");
	board_place_queue(board);
	board_config_write(board, PCI_COMMAND, 2, PCI_COMMAND_MEMORY);
	assert_int_equal(board_do(board, ENABLE_HCA, 0), BOARD_PENDING);
	expect_violation(board, "bus mastering is off");
	finish(board);
}

static void the_address_comes_high_word_first_and_aligned(void **state)
{
	struct board *board = board_new(MODEL_LINK_IB, "");

	board_write(board, prm_offset(init_seg, cmdq_addr_l), PAGE);
	expect_violation(board, "write the high word before it");
	board_write(board, prm_offset(init_seg, cmdq_addr_h), 0);
	board_write(board, prm_offset(init_seg, cmdq_addr_l), PAGE + 0x800);
	expect_violation(board, "not aligned");
	finish(board);
}

static void an_entry_needs_its_doorbell_and_a_doorbell_its_entry(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "cmd-slots=4");

	post_plain(board, 1, PRM_CMD_OP_NOP);
	board_run(board, NS_PER_S);
	assert_int_equal(board_finish(board, 1, NULL), BOARD_PENDING);
	board_ring(board, 1 << 2);
	expect_violation(board, "ownership bit is clear");
	board_ring(board, 1 << 4);
	expect_violation(board, "the queue has 4 slots");
	finish(board);
}

enum part { ENTRY, FIRST_INPUT, SECOND_INPUT, FIRST_OUTPUT };

#define FLAW(part, layout, name, bits, status, words)                                       \
	{                                                                                   \
		part, prm_offset(layout, name), bits, PRM_CMD_DELIVERY_STAT_##status, words \
	}

static void a_malformed_command_is_not_delivered(void **state)
{
	enum { LENGTH = 0x400 };
	static const struct {
		enum part part;
		size_t offset;
		uint32_t flipped;
		int status;
		const char *words;
	} flaws[] = {
		FLAW(ENTRY, cmd_entry, type, 1 << 24, CMD_DESCR_ERR, "type is not 7"),
		FLAW(ENTRY, cmd_entry, type, 1, RES_FLD_NOT_CLR_ERR, "reserved"),
		FLAW(ENTRY, cmd_entry, own, 1 << 8, RES_FLD_NOT_CLR_ERR, "reserved"),
		FLAW(ENTRY, cmd_entry, inlen, LENGTH | 7, IN_LENGTH_ERR, "input"),
		FLAW(ENTRY, cmd_entry, inlen, 1U << 31, IN_LENGTH_ERR, "input"),
		FLAW(ENTRY, cmd_entry, outlen, LENGTH | 7, OUT_LENGTH_ERR, "output"),
		FLAW(ENTRY, cmd_entry, inlen, 2 * LENGTH, FW_ERR, "chain is too short"),
		FLAW(ENTRY, cmd_entry, in_ptr + 4, 0x200, IN_PTR_ALIGN_ERR, "1 KiB"),
		FLAW(ENTRY, cmd_entry, out_ptr + 4, 0x200, OUT_PTR_ALIGN_ERR, "1 KiB"),
		FLAW(FIRST_INPUT, cmd_block, next, 1 << 8, FW_ERR, "not mapped"),
		FLAW(SECOND_INPUT, cmd_block, block_num, 1, BAD_BLK_NUM_ERR, "numbered"),
		FLAW(SECOND_INPUT, cmd_block, token, 1 << 16, TOK_ERR, "token"),
		FLAW(FIRST_OUTPUT, cmd_block, token, 1 << 16, TOK_ERR, "token"),
	};
	struct board *board = started(MODEL_LINK_IB, "");
	be32 in[LENGTH / sizeof(be32)] = {};
	uint32_t first, second;

	expect_ok(board_make(board, ALLOC_PD, &first));
	board_header(in, PRM_CMD_OP_ALLOC_PD, 0);
	for (size_t i = 0; i < ARRAY_SIZE(flaws); i++) {
		struct prm_cmd_entry *entry = board_post(board, 0, in, LENGTH, LENGTH);
		uint8_t *input = board_at(board, prm_get64(cmd_entry, entry, in_ptr));
		uint8_t *parts[] = { (uint8_t *)entry, input, input + KIB,
				     board_at(board, prm_get64(cmd_entry, entry, out_ptr)) };
		uint8_t *word = parts[flaws[i].part] + flaws[i].offset;

		store_be32(word, load_be32(word) ^ flaws[i].flipped);
		board_ring(board, 1);
		assert_int_equal(board_finish(board, 0, NULL), BOARD_UNDELIVERED + flaws[i].status);
		expect_violation(board, flaws[i].words);
	}

	/* None of them ran. */
	expect_ok(board_make(board, ALLOC_PD, &second));
	assert_int_equal(second, first + 1);
	finish(board);
}

static uint8_t sum_of(const void *start, size_t length)
{
	uint8_t sum = 0;

	for (size_t i = 0; i < length; i++)
		sum ^= ((const uint8_t *)start)[i];
	return sum;
}

static void signatures_are_checked_only_when_asked_for(void **state)
{
	struct board *board = enabled(MODEL_LINK_IB, "");
	struct prm_cmd_entry *entry = board_entry(board, 0);
	struct prm_cmd_hca_cap caps;

	expect_ok(board_query_caps(board, PRM_CAP_GENERAL, true, &caps));
	assert_int_equal(sum_of(entry, sizeof(*entry)), 0xff);
	assert_int_equal(sum_of(board_at(board, prm_get64(cmd_entry, entry, out_ptr)),
				sizeof(struct prm_cmd_block)),
			 0xff);
	prm_set(cmd_hca_cap, &caps, cmdif_checksum, 3);
	board_set_caps(board, PRM_CAP_GENERAL, &caps);

	post_plain(board, 0, PRM_CMD_OP_NOP);
	prm_set(cmd_entry, entry, sig, sum_of(entry, sizeof(*entry)));
	board_ring(board, 1);
	assert_int_equal(board_finish(board, 0, NULL),
			 BOARD_UNDELIVERED + PRM_CMD_DELIVERY_STAT_SIGNAT_ERR);
	expect_violation(board, "signature");
	post_plain(board, 0, PRM_CMD_OP_NOP);
	prm_set(cmd_entry, entry, sig, ~sum_of(entry, sizeof(*entry)));
	board_ring(board, 1);
	expect_ok(board_finish(board, 0, NULL));
	finish(board);
}

static void firmware_refuses_what_it_does_not_know(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "");
	struct prm_mbox_in in = {};
	struct prm_mbox_out out;

	expect_status(board_exec(board, 0x930, 0, &in, sizeof(in), &out, sizeof(out)), BAD_OP_ERR);
	assert_int_not_equal(prm_get(mbox_out, &out, syndrome), 0);
	expect_status(board_call(board, CREATE_EQ, 0, &in, &out), BAD_INP_LEN_ERR);
	expect_status(board_call(board, QUERY_ADAPTER, 0, &in, &out), BAD_OUTP_LEN_ERR);
	prm_set(mbox_in, &in, uid, 1);
	expect_status(board_call(board, ALLOC_PD, 0, &in, &out), BAD_PARAM_ERR);
	finish(board);
}

static void all_slots_complete_out_of_order_in_one_event(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "");
	struct board_eq eq = {};
	uint32_t previous = UINT32_MAX;

	expect_ok(board_create_eq(board, &eq, EVENT(CMD)));
	assert_null(board_next_event(board, &eq));
	for (unsigned int slot = 0; slot < PRM_MAX_COMMANDS; slot++)
		post_plain(board, slot, PRM_CMD_OP_ALLOC_PD);
	board_ring(board, UINT32_MAX);
	assert_int_equal(expect_completions(board, &eq), UINT32_MAX);
	for (unsigned int slot = 0; slot < PRM_MAX_COMMANDS; slot++) {
		struct prm_alloc_pd_out out;

		expect_ok(board_finish(board, slot, &out));
		assert_in_range(prm_get(alloc_pd_out, &out, pd), 1, previous - 1);
		previous = prm_get(alloc_pd_out, &out, pd);
	}
	expect_ok(board_do(board, DESTROY_EQ, eq.number));
	assert_null(board_next_event(board, &eq));
	finish(board);
}

static void a_slot_that_firmware_owns_must_be_left_alone(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "cmd-late=NOP");

	assert_int_equal(board_do(board, NOP, 0), BOARD_PENDING);
	assert_int_equal(board_do(board, ALLOC_PD, 0), BOARD_PENDING);
	expect_violation(board, "still owns");
	board_run(board, NS_PER_S);
	expect_violation(board, "rewritten");
	finish(board);
}

static void the_command_eq_is_created_alone(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "");
	struct board_eq eq = {};

	expect_ok(board_make(board, ALLOC_UAR, &eq.uar));
	post_plain(board, 1, PRM_CMD_OP_NOP);
	board_write(board, prm_offset(init_seg, cmd_doorbell), 1 << 1);
	expect_ok(board_create_eq(board, &eq, EVENT(CMD)));
	expect_violation(board, "another command was outstanding");
	finish(board);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_doorbell_needs_a_queue_and_bus_mastering),
		cmocka_unit_test(the_address_comes_high_word_first_and_aligned),
		cmocka_unit_test(an_entry_needs_its_doorbell_and_a_doorbell_its_entry),
		cmocka_unit_test(a_malformed_command_is_not_delivered),
		cmocka_unit_test(signatures_are_checked_only_when_asked_for),
		cmocka_unit_test(firmware_refuses_what_it_does_not_know),
		cmocka_unit_test(all_slots_complete_out_of_order_in_one_event),
		cmocka_unit_test(a_slot_that_firmware_owns_must_be_left_alone),
		cmocka_unit_test(the_command_eq_is_created_alone),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
