/* SPDX-License-Identifier: MIT */
/* cmocka, and what firmware's tests expect again and again. */
#ifndef TESTS_FIRMWARE_EXPECT_H
#define TESTS_FIRMWARE_EXPECT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "board.h"
#include "util/heap.h"

#define EVENT(name) (UINT64_C(1) << PRM_EVENT_TYPE_##name)

#define expect_ok(status) assert_int_equal(status, PRM_CMD_STAT_OK)
#define expect_status(status, name) assert_int_equal(status, PRM_CMD_STAT_##name)

/* Exactly one rule was broken since the last time, and its words include @words. */
#define expect_violation(board, words)                                        \
	do {                                                                  \
		assert_int_equal((board)->violations, 1);                     \
		if (!strstr((board)->violation, words))                       \
			fail_msg("the violation is: %s", (board)->violation); \
		(board)->violations = 0;                                      \
	} while (0)

static inline struct board *started(enum model_link link, const char *faults)
{
	struct board *board = board_new(link, faults);

	expect_ok(board_start(board));
	return board;
}

static inline struct board *enabled(enum model_link link, const char *faults)
{
	struct board *board = board_new(link, faults);

	board_place_queue(board);
	expect_ok(board_enable(board));
	return board;
}

/* Ends a test in which no violation is left unexpected, and the model leaks nothing. */
static inline void finish(struct board *board)
{
	assert_string_equal(board->violations ? board->violation : "", "");
	board_free(board);
	assert_int_equal(heap_blocks(), 0);
}

static inline uint64_t pages_held(const struct board *board)
{
	return model_counters(board->model)->firmware_pages;
}

static inline struct prm_cmd_entry *post_plain(struct board *board, unsigned int slot,
					       uint16_t opcode)
{
	struct prm_mbox_in in = {};

	board_header(&in, opcode, 0);
	return board_post(board, slot, &in, sizeof(in), sizeof(struct prm_mbox_out));
}

static inline const void *expect_event(struct board *board, struct board_eq *eq,
				       enum prm_event type)
{
	const struct prm_eqe *eqe = board_next_event(board, eq);

	assert_non_null(eqe);
	assert_int_equal(prm_get(eqe, eqe, type), type);
	board_ring_eq(board, eq, false);
	return prm_bytes(eqe, eqe, data);
}

static inline uint32_t expect_completions(struct board *board, struct board_eq *eq)
{
	const struct prm_eqe_cmd *data = expect_event(board, eq, PRM_EVENT_TYPE_CMD);

	return prm_get(eqe_cmd, data, vector);
}

static inline int32_t expect_page_request(struct board *board, struct board_eq *eq)
{
	const struct prm_eqe_page_req *data = expect_event(board, eq, PRM_EVENT_TYPE_PAGE_REQUEST);

	return (int32_t)prm_get(eqe_page_req, data, num_pages);
}

static inline unsigned int health_syndrome(struct board *board)
{
	uint32_t word =
		board_read(board, prm_offset(init_seg, health) + prm_offset(health_buffer, synd));

	return prm_from(health_buffer, word, synd);
}

static inline void write_interface(struct board *board, enum prm_nic_interface mode)
{
	board_write(board, prm_offset(init_seg, cmdq_addr_l),
		    (uint32_t)board->queue | prm_bits(init_seg, nic_interface, mode));
	board_run(board, 0);
}

#endif
