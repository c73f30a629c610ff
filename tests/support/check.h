/* SPDX-License-Identifier: MIT */
/* cmocka, with the headers that it needs first, and a rig as a fixture. */
#ifndef TESTS_SUPPORT_CHECK_H
#define TESTS_SUPPORT_CHECK_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tests/support/support.h"

/* Set-up and teardown, for a group or a test, whose *state is then a struct rig. */
int rig_setup(void **state);
int rig_teardown(void **state);

/* Not 0 after a teardown that failed, which cmocka leaves out of its verdict on a group. */
extern int fixtures_open;

/* As cmocka_run_group_tests(), but only the tests that match argv[1], if there is one. */
#define run_tests_matching(argc, argv, tests, setup, teardown)  \
	(cmocka_set_test_filter((argc) > 1 ? (argv)[1] : NULL), \
	 cmocka_run_group_tests(tests, setup, teardown) || fixtures_open)

/* @call gives NULL and sets errno to @error. */
#define assert_refused(call, error)             \
	do {                                    \
		errno = 0;                      \
		assert_null(call);              \
		assert_int_equal(errno, error); \
	} while (0)

#endif
