/* SPDX-License-Identifier: MIT */
/* cmocka, and a way to read what is written to standard error. */
#ifndef TESTS_UNIT_UTIL_UNIT_H
#define TESTS_UNIT_UTIL_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/log.h"

#define assert_contains(text, part)                                  \
	do {                                                         \
		if (!strstr(text, part))                             \
			fail_msg("\"%s\" lacks \"%s\"", text, part); \
	} while (0)

/* Gives the descriptor that capture_end() restores. */
static inline int capture_begin(void)
{
	int saved = dup(STDERR_FILENO), file = memfd_create("stderr", 0);

	assert_true(saved >= 0 && file >= 0 && dup2(file, STDERR_FILENO) >= 0);
	close(file);
	return saved;
}

static inline const char *capture_end(int saved)
{
	static char text[4 * LOG_LINE_MAX];
	ssize_t length = pread(STDERR_FILENO, text, sizeof(text) - 1, 0);

	dup2(saved, STDERR_FILENO);
	close(saved);
	text[length < 0 ? 0 : length] = '\0';
	return text;
}

#define stderr_of(statement)                  \
	({                                    \
		int saved_ = capture_begin(); \
		statement;                    \
		capture_end(saved_);          \
	})

#endif
