/* SPDX-License-Identifier: MIT */
/*
 * Fails each allocation, system call and firmware command of a program's life in turn, and looks
 * for what is left: memory, descriptors, threads, mappings, address space, objects and pages.
 */
#include <stdio.h>
#include <stdlib.h>

#include "hca/worker.h"
#include "tests/unit/hca/lab.h"
#include "tests/unit/hca/workload.h"

/* So that the close has all its commands. */
#define REGULAR "no-fast-teardown"

/* What the layers above held on the card when they closed it, beyond what they found there. */
static struct leftovers {
	long buffers, objects, address_ranges;
} at_open, left;

static struct leftovers count_holdings(struct hca *hca)
{
	struct leftovers held;

	worker_pause(hca);
	held = (struct leftovers){
		.buffers = spy_buffers(),
		.objects = spy_objects(),
		.address_ranges = (long)hca->bus->iova.allocations - spy_mappings() + spy_windows(),
	};
	worker_resume(hca);
	return held;
}

static void note_open(struct hca *hca)
{
	at_open = count_holdings(hca);
}

static void note_close(struct hca *hca)
{
	left = count_holdings(hca);
	left.buffers -= at_open.buffers;
	left.objects = hca_dead(hca) ? 0 : left.objects - at_open.objects;
}

static bool is_destroy(int opcode)
{
	return opcode == PRM_CMD_OP_DEALLOC_UAR || opcode == PRM_CMD_OP_DEALLOC_XRCD ||
	       opcode == PRM_CMD_OP_DEALLOC_PD || opcode == PRM_CMD_OP_DESTROY_MKEY ||
	       opcode == PRM_CMD_OP_DESTROY_CQ || opcode == PRM_CMD_OP_DESTROY_QP ||
	       opcode == PRM_CMD_OP_DESTROY_RMP || opcode == PRM_CMD_OP_DESTROY_EQ;
}

static long count_commands(bool (*matches)(const struct deed *deed))
{
	long count = 0;

	for (size_t i = 0; i < spy_deeds(); i++) {
		struct deed deed = spy_deed(i);

		count += deed.opcode < DEED_MAP && (!matches || matches(&deed));
	}
	return count;
}

static bool is_failed_destroy(const struct deed *deed)
{
	return !deed->succeeded && is_destroy(deed->opcode);
}

static long failed_unmaps(void)
{
	long count = 0;

	for (size_t i = 0; (i = spy_find(i, DEED_UNMAP, ANY)) != SIZE_MAX; i++)
		count += !spy_deed(i).succeeded;
	return count;
}

#define expect(condition)                                                                       \
	do {                                                                                    \
		if (!(condition))                                                               \
			support_fail("with %s, after %s failed (%s): not so that %s", what,     \
				     outcome.failed ? outcome.failed : "nothing", log_reason(), \
				     #condition);                                               \
	} while (0)

/* What the card may still use is rightly kept until it is stopped, if a command is @unanswered. */
static struct outcome run_and_check(const char *what, const struct census *census, bool unanswered)
{
	struct outcome outcome;

	left = (struct leftovers){ 0 };
	spy_forget();
	spy.opened = note_open;
	spy.closing = note_close;
	lab_capture_begin();
	outcome = workload_run(NULL);
	lab_capture_end();

	expect(!spy.hca);
	expect(!outcome.failed || outcome.error > 0);
	expect(unanswered || !outcome.kept);
	expect(unanswered || !left.address_ranges);
	expect(unanswered || count_commands(is_failed_destroy) || (!left.buffers && !left.objects));
	expect(spy_mappings() <= failed_unmaps());
	expect(!spy_firmware_pages() || spy_count(DEED_RESET, ANY));
	expect(lab_census_is(census));
	return outcome;
}

static void nothing_fails_and_nothing_is_left_when_all_goes_well(void **state)
{
	struct census census = lab_census();
	struct outcome outcome;

	lab_card(REGULAR);
	outcome = run_and_check("no failure", &census, false);
	if (outcome.failed)
		fail_msg("%s: %s: %s", outcome.failed, strerror(outcome.error), log_reason());
	assert_int_equal(spy_count(DEED_RESET, ANY), 0);
	assert_int_equal(spy_objects(), 0);
}

static void sweep_calls(enum spy_call kind, const char *name, long least)
{
	struct census census = lab_census();
	long nth = 0, failures = 0;
	char what[64];

	lab_card(REGULAR);
	do {
		snprintf(what, sizeof(what), "%s %ld failing", name, ++nth);
		spy_fail(kind, nth);
		failures += !!run_and_check(what, &census, false).failed;
	} while (spy_fail(kind, 0));
	print_message("%ld %ss, of which %ld made a call fail\n", nth - 1, name, failures);
	assert_true(failures >= least);
}

static void each_allocation_may_fail(void **state)
{
	sweep_calls(SPY_ALLOCATION, "allocation", 30);
}

static void each_system_call_may_fail(void **state)
{
	sweep_calls(SPY_SYSTEM_CALL, "system call", 10);
}

static void sweep_commands(const char *fault, bool unanswered)
{
	struct census census = lab_census();
	long commands, failures = 0;
	char faults[64];

	lab_card(REGULAR);
	workload_run(NULL);
	commands = count_commands(NULL);
	if (unanswered)
		lab_set_timeout(15);
	for (long nth = 1; nth <= commands; nth++) {
		snprintf(faults, sizeof(faults), REGULAR ",%s=%ld", fault, nth);
		lab_card(faults);
		failures += !!run_and_check(faults, &census, unanswered).failed;
	}
	print_message("%ld commands, of which %ld made a call fail\n", commands, failures);
	assert_true(failures >= commands / 2);
}

static void each_command_may_be_refused(void **state)
{
	sweep_commands("cmd-fail", false);
}

static void each_command_may_be_undelivered(void **state)
{
	sweep_commands("cmd-undelivered", false);
}

static void each_command_may_be_stuck(void **state)
{
	sweep_commands("cmd-stuck", true);
}

static void firmware_may_crash_at_each_command(void **state)
{
	sweep_commands("crash", false);
}

static void the_card_may_vanish_at_each_command(void **state)
{
	sweep_commands("remove", false);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		lab_test(nothing_fails_and_nothing_is_left_when_all_goes_well),
		lab_test(each_allocation_may_fail),
		lab_test(each_system_call_may_fail),
		lab_test(each_command_may_be_refused),
		lab_test(each_command_may_be_undelivered),
		lab_test(each_command_may_be_stuck),
		lab_test(firmware_may_crash_at_each_command),
		lab_test(the_card_may_vanish_at_each_command),
	};

	workload_pages = true;
	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
