/* SPDX-License-Identifier: MIT */
/* Firmware's demands for pages: many, huge, senseless, rejected and bogus. */
#include "hca/pages.h"
#include "hca/worker.h"
#include "tests/unit/hca/lab.h"

#define MANAGE PRM_CMD_OP_MANAGE_PAGES
#define EMBEDDED_CPU (1U << 31)

/* What firmware returns at most in one command. */
#define FIRMWARE_BATCH 50000

static void demand(uint32_t function, int32_t count)
{
	struct prm_eqe eqe = { 0 };
	struct prm_eqe_page_req *request = prm_bytes(eqe, &eqe, data);

	prm_set(eqe, &eqe, type, PRM_EVENT_TYPE_PAGE_REQUEST);
	prm_set(eqe_page_req, request, func_id, function);
	prm_set(eqe_page_req, request, ec_function, !!(function & EMBEDDED_CPU));
	prm_set(eqe_page_req, request, num_pages, (uint32_t)count);
	spy_forge_event(&eqe);
}

/* How many MANAGE_PAGES of this kind name @function. */
static size_t answers_to(uint32_t function, int op_mod)
{
	size_t found = 0;

	for (size_t i = 0; (i = spy_find(i, MANAGE, op_mod)) != SIZE_MAX; i++)
		found += spy_deed(i).argument == function;
	return found;
}

static long pages_moved(int op_mod)
{
	long pages = 0;

	for (size_t i = 0; (i = spy_find(i, MANAGE, op_mod)) != SIZE_MAX; i++) {
		struct deed deed = spy_deed(i);

		assert_true(deed.count <= FIRMWARE_BATCH);
		if (deed.succeeded)
			pages += op_mod == PRM_PAGES_GIVE ? deed.count : deed.answer;
	}
	return pages;
}

static void assert_books_balance(void)
{
	worker_pause(spy.hca);
	assert_int_equal(pages_lent(spy.hca), spy_firmware_pages());
	worker_resume(spy.hca);
	must(lab_ping(spy.hca));
}

static void any_number_of_demands_wait_their_turn(void **state)
{
	const uint32_t functions = 1000;
	struct hca *hca = lab_open("");

	worker_pause(hca);
	for (uint32_t function = 1; function <= functions; function++)
		demand(function, 1);
	worker_resume(hca);
	await(answers_to(functions, PRM_PAGES_GIVE));
	for (uint32_t function = 1; function <= functions; function += 37)
		assert_int_equal(answers_to(function, PRM_PAGES_GIVE), 1);
	assert_books_balance();
}

static void storms_of_demands_lose_no_page(void **state)
{
	struct hca *hca = lab_open("page-storm=2000,no-fast-teardown");

	for (size_t takes = 1; takes <= 10; takes++)
		await(!lab_ping(hca) && spy_count(MANAGE, PRM_PAGES_TAKE) >= takes);
	assert_books_balance();
	lab_close();
	assert_int_equal(spy_firmware_pages(), 0);
	assert_int_equal(spy_count(DEED_RESET, ANY), 0);
}

static void serving_a_demand_does_not_block_the_caller(void **state)
{
	struct hca *hca = lab_open("");

	worker_pause(hca);
	demand(5, 8);
	must(hca_process_events(hca));
	must(lab_ping(hca));
	assert_int_equal(answers_to(5, ANY), 0);
	worker_resume(hca);
	await(answers_to(5, ANY));
}

static void a_demand_for_nothing_is_ignored(void **state)
{
	lab_open("");
	demand(1, 0);
	demand(2, 1);
	await(answers_to(2, ANY));
	assert_int_equal(answers_to(1, ANY), 0);
}

static void the_answer_names_the_embedded_cpu_if_the_demand_did(void **state)
{
	lab_open("");
	demand(EMBEDDED_CPU | 3, 1);
	demand(EMBEDDED_CPU | 4, -1);
	await(answers_to(EMBEDDED_CPU | 3, PRM_PAGES_GIVE));
	await(answers_to(EMBEDDED_CPU | 4, PRM_PAGES_TAKE));
}

static void an_absurd_demand_is_declined_without_taking_memory(void **state)
{
	struct hca *hca = lab_open("page-request=2147483647");

	await(spy_count(MANAGE, PRM_PAGES_CANT_GIVE));
	assert_true(spy_count(DEED_MAP, ANY) < 16);
	assert_true(pages_lent(hca) < 2048);
	assert_books_balance();
}

static void the_most_negative_offer_is_taken_in_batches(void **state)
{
	lab_open("page-request=-2147483648");
	await(spy_count(MANAGE, PRM_PAGES_TAKE));
	assert_int_equal(spy_deed(spy_find(0, MANAGE, PRM_PAGES_TAKE)).count, PAGES_BATCH);
	assert_books_balance();
}

static void a_huge_offer_accepts_short_replies(void **state)
{
	struct hca *hca = lab_open("page-request=9000");

	await(pages_lent(hca) > 9000);
	demand(0, -1000000);
	await(pages_moved(PRM_PAGES_TAKE) >= 9000);
	assert_books_balance();
}

static void many_pages_move_in_bounded_batches_and_their_memory_is_freed(void **state)
{
	struct hca *hca = lab_open("page-cycle=20000");

	await(pages_moved(PRM_PAGES_TAKE) >= 20000);
	assert_true(pages_moved(PRM_PAGES_GIVE) >= 20000);
	assert_true(spy_count(DEED_MAP, ANY) < 100);
	assert_books_balance();
	assert_true(hca->bus->mapped_bytes < 16 * MIB);
}

static int32_t shortfall;

/* Each answer lets firmware make its next request, which is for all that it still lacks. */
static void ask_for_the_rest(struct slot *slot, int opcode, int op_mod)
{
	const struct prm_manage_pages_in *in = prm_bytes(cmd_entry, slot->entry, in);

	if (opcode != MANAGE || op_mod != PRM_PAGES_GIVE || shortfall <= 0)
		return;
	shortfall -= (int32_t)prm_get(manage_pages_in, in, input_num_entries);
	demand(shortfall > 0 ? 0 : 1, shortfall > 0 ? shortfall : 1);
}

static void a_demand_that_is_restated_after_each_batch_is_met_once(void **state)
{
	const int32_t wanted = 4 * PAGES_BATCH + 100;
	long before;

	lab_open("");
	before = pages_moved(PRM_PAGES_GIVE);
	shortfall = wanted;
	spy.forge_reply = ask_for_the_rest;
	demand(0, wanted);
	await(answers_to(1, PRM_PAGES_GIVE));
	assert_in_range(pages_moved(PRM_PAGES_GIVE) - before, wanted, wanted + PAGES_BATCH / 2);
	assert_books_balance();
}

#define GREEDY_ROUNDS 6

static atomic_int greedy_rounds;

/* Before each batch has been given, firmware wants more than a batch again. */
static void ask_for_more(struct slot *slot, int opcode, int op_mod)
{
	if (opcode == MANAGE && op_mod == PRM_PAGES_GIVE && ++greedy_rounds < GREEDY_ROUNDS)
		demand(0, PAGES_BATCH + 1);
}

static void demands_that_never_end_do_not_hold_up_an_offer(void **state)
{
	struct hca *hca = lab_open("");
	size_t from = spy_deeds(), first_give, take;

	worker_pause(hca);
	demand(0, PAGES_BATCH + 1);
	demand(7, -1);
	spy.forge_reply = ask_for_more;
	worker_resume(hca);
	await(greedy_rounds >= GREEDY_ROUNDS && answers_to(7, PRM_PAGES_TAKE));
	first_give = spy_find(from, MANAGE, PRM_PAGES_GIVE);
	take = spy_find(from, MANAGE, PRM_PAGES_TAKE);
	assert_true(take < spy_find(first_give + 1, MANAGE, PRM_PAGES_GIVE));
}

static void a_demand_that_memory_cannot_meet_is_rolled_back_and_declined(void **state)
{
	struct hca *hca = lab_open("memlock-kib=12000,page-request=4000");

	await(spy_count(MANAGE, PRM_PAGES_CANT_GIVE));
	assert_true(pages_lent(hca) < 2048);
	assert_true(hca->bus->mapped_bytes < 6 * MIB);
	assert_books_balance();
}

static void a_gift_that_never_reaches_firmware_is_followed_by_a_refusal(void **state)
{
	lab_open("cmd-undelivered=MANAGE_PAGES:3");
	demand(0, 100);
	await(answers_to(0, PRM_PAGES_CANT_GIVE));
	assert_books_balance();
}

static void rejected_pages_are_freed_and_the_next_demand_is_served(void **state)
{
	struct hca *hca = lab_open("page-reject");

	demand(1, 3000);
	demand(2, 3000);
	await(answers_to(2, PRM_PAGES_GIVE));
	assert_int_equal(answers_to(1, PRM_PAGES_CANT_GIVE), 0);
	assert_books_balance();
	assert_true(hca->bus->mapped_bytes < 6 * MIB);
}

static void a_demand_is_answered_even_if_it_cannot_be_queued(void **state)
{
	struct hca *hca = lab_open("");

	worker_pause(hca);
	spy_fail(SPY_ALLOCATION, 1);
	demand(9, 1);
	assert_true(spy_fail(SPY_ALLOCATION, 0));
	worker_resume(hca);
	await(answers_to(9, ANY));
}

static enum lie { UNKNOWN, REPEATED, UNALIGNED, TOO_MANY, LIES } lie;

static void lie_about_pages(struct slot *slot, int opcode, int op_mod)
{
	const size_t list = prm_offset(manage_pages_out, pas);
	uint8_t *count = spy_reply_byte(slot, prm_offset(manage_pages_out, output_num_entries));
	uint8_t *first = spy_reply_byte(slot, list), *second = spy_reply_byte(slot, list + 8);

	if (opcode != MANAGE || op_mod != PRM_PAGES_TAKE || load_be32(count) < 2)
		return;
	if (lie == TOO_MANY)
		store_be32(count, INT32_MAX);
	else if (lie == REPEATED)
		store_be64(second, load_be64(first));
	else
		store_be64(second, load_be64(second) + (lie == UNKNOWN ? 64 * GIB : 8));
}

static void a_page_that_firmware_never_had_is_a_fault_of_the_card(void **state)
{
	for (lie = 0; lie < LIES; lie++) {
		struct hca *hca = lab_open("");

		lab_capture_begin();
		spy.forge_reply = lie_about_pages;
		demand(0, 16);
		demand(0, -16);
		await(heard.deaths);
		assert_contains(lab_capture_end(), "has failed: firmware returned");
		assert_int_equal(lab_ping(hca), -EIO);
		lab_close();
	}
}

static void bogus_pages_at_teardown_end_in_a_reset(void **state)
{
	lab_open("page-bogus,no-fast-teardown");
	lab_capture_begin();
	lab_close();
	lab_capture_end();
	assert_int_equal(spy_count(DEED_RESET, ANY), 1);
	assert_int_equal(spy_count(PRM_CMD_OP_DISABLE_HCA, ANY), 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		lab_test(any_number_of_demands_wait_their_turn),
		lab_test(storms_of_demands_lose_no_page),
		lab_test(serving_a_demand_does_not_block_the_caller),
		lab_test(a_demand_for_nothing_is_ignored),
		lab_test(the_answer_names_the_embedded_cpu_if_the_demand_did),
		lab_test(an_absurd_demand_is_declined_without_taking_memory),
		lab_test(the_most_negative_offer_is_taken_in_batches),
		lab_test(a_huge_offer_accepts_short_replies),
		lab_test(many_pages_move_in_bounded_batches_and_their_memory_is_freed),
		lab_test(a_demand_that_is_restated_after_each_batch_is_met_once),
		lab_test(demands_that_never_end_do_not_hold_up_an_offer),
		lab_test(a_demand_that_memory_cannot_meet_is_rolled_back_and_declined),
		lab_test(a_gift_that_never_reaches_firmware_is_followed_by_a_refusal),
		lab_test(rejected_pages_are_freed_and_the_next_demand_is_served),
		lab_test(a_demand_is_answered_even_if_it_cannot_be_queued),
		lab_test(a_page_that_firmware_never_had_is_a_fault_of_the_card),
		lab_test(bogus_pages_at_teardown_end_in_a_reset),
	};

	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
