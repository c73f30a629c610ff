/* SPDX-License-Identifier: MIT */
/* The trace. A process decides once whether it is on, so this is a program of its own. */
#include <stdlib.h>

#include "tests/unit/hca/lab.h"

static size_t occurrences(const char *text, const char *words)
{
	size_t count = 0;

	for (; (text = strstr(text, words)); text++)
		count++;
	return count;
}

static void a_command_and_its_reply_are_each_traced_once(void **state)
{
	struct hca *hca = lab_open("");
	const char *said;

	lab_capture_begin();
	must(lab_ping(hca));
	said = lab_capture_end();
	assert_int_equal(occurrences(said, "command NOP"), 1);
	assert_int_equal(occurrences(said, "reply NOP"), 1);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		lab_test(a_command_and_its_reply_are_each_traced_once),
	};

	setenv("BAREVERBS_TRACE", "1", true);
	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
