/* SPDX-License-Identifier: MIT */
/*
 * Marks input that we accept and Linux with libmlx5 does not, so that a program which depends on it
 * would fail there. docs/compatibility.md lists each; tests/answers checks that none lacks its
 * mark.
 */
#ifndef VERBS_TOLERATE_H
#define VERBS_TOLERATE_H

#include "check/finding.h"
#include "check/stack.h"
#include "util/log.h"

/* The words name the input, and what the stock stack wants instead. */
#define tolerate(...)                                                                       \
	do {                                                                                \
		log_trace("tolerated: " __VA_ARGS__);                                       \
		if (checking())                                                             \
			finding_report(FINDING_NOT_PORTABLE, stack_capture(), __VA_ARGS__); \
	} while (0)

#endif
