/* SPDX-License-Identifier: MIT */
/*
 * Stands before cmocka, by the linker's --wrap, and keeps from it the cases that
 * BAREVERBS_TEST_LEAVE_OUT names, each between blanks. They are those that an emulator cannot run.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/check.h"

__typeof__(_cmocka_run_group_tests) __real__cmocka_run_group_tests, __wrap__cmocka_run_group_tests;

static bool is_left_out(const char *name)
{
	const char *names = getenv("BAREVERBS_TEST_LEAVE_OUT");
	char word[256];

	snprintf(word, sizeof(word), " %s ", name);
	return names && strstr(names, word);
}

int __wrap__cmocka_run_group_tests(const char *group, const struct CMUnitTest *const tests,
				   const size_t count, CMFixtureFunction setup,
				   CMFixtureFunction teardown)
{
	static struct CMUnitTest kept[256];
	size_t used = 0;

	if (count > sizeof(kept) / sizeof(kept[0]))
		return -1;
	for (size_t i = 0; i < count; i++) {
		if (is_left_out(tests[i].name))
			printf("[ LEFT OUT ] %s\n", tests[i].name);
		else
			kept[used++] = tests[i];
	}
	return __real__cmocka_run_group_tests(group, kept, used, setup, teardown);
}
