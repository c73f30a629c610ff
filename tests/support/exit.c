/* SPDX-License-Identifier: MIT */
/* How a helper fails in a program that is not a cmocka test. */
#include <err.h>
#include <stdarg.h>
#include <stdlib.h>

#include "tests/support/support.h"

void support_fail(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	verrx(EXIT_FAILURE, format, arguments);
}
