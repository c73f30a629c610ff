/* SPDX-License-Identifier: MIT */
/* Firmware's pages: how it asks for them, uses them and returns them, with and without faults. */
#include "expect.h"

static struct board *listening(const char *faults, struct board_eq *eq)
{
	struct board *board = started(MODEL_LINK_IB, faults);

	*eq = (struct board_eq){};
	expect_ok(board_create_eq(board, eq, EVENT(PAGE_REQUEST)));
	return board;
}

static int cannot_give(struct board *board)
{
	struct prm_manage_pages_in in = {};

	board_header(&in, PRM_CMD_OP_MANAGE_PAGES, PRM_PAGES_CANT_GIVE);
	board_post(board, 31, &in, sizeof(in), sizeof(struct prm_manage_pages_out));
	board_ring(board, 1U << 31);
	return board_finish(board, 31, NULL);
}

/* Allocates PDs until one does not succeed at once, and gives its status. */
static int exhaust(struct board *board, uint32_t *last)
{
	for (int i = 0; i < 100000; i++) {
		uint32_t pd;
		int status = board_make(board, ALLOC_PD, &pd);

		if (status)
			return status;
		*last = pd;
	}
	return 0;
}

static void a_bad_page_spoils_the_whole_gift(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "");
	uint64_t held = pages_held(board), good = board_alloc(board, 2 * PAGE);
	const struct {
		uint64_t page;
		const char *words;
	} cases[] = { { good, "already" }, { good + PAGE + 8, "aligned" }, { PAGE, "not mapped" } };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		expect_status(board_give_list(board, (uint64_t[]){ good, cases[i].page }, 2),
			      BAD_PARAM_ERR);
		expect_violation(board, cases[i].words);
		assert_int_equal(pages_held(board), held);
	}
	finish(board);
}

static void firmware_notices_a_page_that_was_reused_or_unmapped(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "");
	uint64_t page, returned;
	uint32_t count;

	expect_ok(board_give(board, 1, &page));
	memset(board_at(board, page), 0, PAGE);
	expect_ok(board_take(board, 1, &returned, &count));
	assert_int_equal(returned, page);
	expect_violation(board, "overwritten");
	expect_ok(board_give(board, 1, &page));
	board->unmapped_page = page;
	expect_ok(board_take(board, 1, &returned, &count));
	expect_violation(board, "unmapped");
	finish(board);
}

static void a_command_waits_for_the_pages_that_it_needs(void **state)
{
	struct board_eq eq;
	struct board *board = listening("", &eq);
	uint32_t last = 0;
	int32_t wanted;

	assert_int_equal(exhaust(board, &last), BOARD_PENDING);
	wanted = expect_page_request(board, &eq);
	assert_in_range(wanted, 1, 256);
	assert_null(board_next_event(board, &eq));
	expect_ok(board_give(board, wanted, NULL));
	expect_ok(board_finish(board, 0, NULL));
	finish(board);
}

static void without_pages_a_command_fails_and_the_card_carries_on(void **state)
{
	struct board_eq eq;
	struct board *board = listening("", &eq);
	uint32_t last = 0;

	assert_int_equal(exhaust(board, &last), BOARD_PENDING);
	expect_page_request(board, &eq);
	expect_ok(cannot_give(board));
	expect_status(board_finish(board, 0, NULL), LIM_ERR);
	assert_null(board_next_event(board, &eq));
	expect_ok(board_do(board, DEALLOC_PD, last));
	expect_ok(board_do(board, ALLOC_PD, 0));

	assert_int_equal(board_do(board, ALLOC_PD, 0), BOARD_PENDING);
	expect_ok(board_give(board, expect_page_request(board, &eq), NULL));
	expect_ok(board_finish(board, 0, NULL));
	finish(board);

	board = started(MODEL_LINK_IB, "");
	expect_status(exhaust(board, &last), LIM_ERR);
	finish(board);
}

static void an_unanswered_request_comes_again_while_a_command_waits(void **state)
{
	struct board_eq eq;
	struct board *board = listening("", &eq);
	uint32_t last = 0;

	assert_int_equal(exhaust(board, &last), BOARD_PENDING);
	expect_page_request(board, &eq);
	for (int lost = 0; lost < 3; lost++) {
		board_run(board, NS_PER_S);
		assert_true(expect_page_request(board, &eq) > 0);
	}
	finish(board);
}

static void only_spare_pages_are_offered_and_returned(void **state)
{
	struct board_eq eq;
	struct board *board = listening("", &eq);
	uint32_t count;

	expect_ok(board_give(board, 1000, NULL));
	assert_in_range(-expect_page_request(board, &eq), 900, 1064);
	expect_ok(board_take(board, 2000, NULL, &count));
	assert_in_range(count, 1000, 1064);
	assert_true(expect_page_request(board, &eq) > 0);
	finish(board);
}

static void a_cycle_asks_for_its_pages_and_returns_them_in_batches(void **state)
{
	struct board_eq eq;
	struct board *board = listening("page-cycle=50010", &eq);
	uint64_t held = pages_held(board);
	uint32_t count;

	assert_int_equal(expect_page_request(board, &eq), 50010);
	expect_ok(board_give(board, 50000, NULL));
	assert_null(board_next_event(board, &eq));
	board_run(board, NS_PER_S);
	assert_int_equal(expect_page_request(board, &eq), 10);
	expect_ok(board_give(board, 10, NULL));
	assert_int_equal(expect_page_request(board, &eq), -50010);
	expect_ok(board_take(board, 50010, NULL, &count));
	assert_int_equal(count, 50000);
	assert_int_equal(expect_page_request(board, &eq), -10);
	expect_ok(board_take(board, 10, NULL, &count));
	assert_int_equal(pages_held(board), held);
	assert_int_equal(board_run(board, NS_PER_S), TIME_NEVER);
	assert_null(board_next_event(board, &eq));
	finish(board);
}

static void one_request_can_have_any_size(void **state)
{
	static const int32_t sizes[] = { 0, 7, INT32_MAX, INT32_MIN };

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		struct board *board;
		struct board_eq eq;
		char fault[32];

		snprintf(fault, sizeof(fault), "page-request=%d", sizes[i]);
		board = listening(fault, &eq);
		assert_int_equal(expect_page_request(board, &eq), sizes[i]);
		board_run(board, NS_PER_S);
		assert_null(board_next_event(board, &eq));
		finish(board);
	}
}

static void a_storm_recurs_and_never_overruns_its_eq(void **state)
{
	struct board_eq eq;
	struct board *board = listening("page-storm=1000", &eq);

	for (int burst = 0; burst < 2; burst++) {
		for (int i = 0; i < 1000; i++) {
			board_run(board, NS_PER_MS);
			assert_in_range(expect_page_request(board, &eq) * (i % 2 ? -1 : 1), 1, 8);
		}
		board_run(board, NS_PER_S);
		assert_null(board_next_event(board, &eq));
		for (int i = 0; i < 16; i++)
			expect_ok(board_do(board, NOP, 0));
	}
	finish(board);
}

static void bogus_pages_follow_true_ones(void **state)
{
	struct board *board = started(MODEL_LINK_IB, "page-bogus");
	uint64_t first, pages[5];
	uint32_t count;

	expect_ok(board_give(board, 3, &first));
	expect_ok(board_take(board, 5, pages, &count));
	assert_int_equal(count, 5);
	assert_int_equal(pages[0], first + 2 * PAGE);
	assert_int_equal(pages[1], first + PAGE);
	assert_true(pages[2] > BOARD_IOVA + BOARD_MEMORY);
	assert_int_equal(pages[3], pages[0]);
	assert_int_equal(pages[4], first + 8);
	finish(board);
}

static void rejected_pages_stay_the_drivers(void **state)
{
	struct board_eq eq;
	struct board *board = listening("page-reject,page-request=9", &eq);
	uint64_t held = pages_held(board);

	expect_status(board_give(board, expect_page_request(board, &eq), NULL), BAD_RES_STATE_ERR);
	assert_int_equal(pages_held(board), held);
	finish(board);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_bad_page_spoils_the_whole_gift),
		cmocka_unit_test(firmware_notices_a_page_that_was_reused_or_unmapped),
		cmocka_unit_test(a_command_waits_for_the_pages_that_it_needs),
		cmocka_unit_test(without_pages_a_command_fails_and_the_card_carries_on),
		cmocka_unit_test(an_unanswered_request_comes_again_while_a_command_waits),
		cmocka_unit_test(only_spare_pages_are_offered_and_returned),
		cmocka_unit_test(a_cycle_asks_for_its_pages_and_returns_them_in_batches),
		cmocka_unit_test(one_request_can_have_any_size),
		cmocka_unit_test(a_storm_recurs_and_never_overruns_its_eq),
		cmocka_unit_test(bogus_pages_follow_true_ones),
		cmocka_unit_test(rejected_pages_stay_the_drivers),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
