/* SPDX-License-Identifier: MIT */
/* The helpers' ties to cmocka. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/check.h"

void support_fail(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	fail();
	abort();
}

int fixtures_open;

int rig_setup(void **state)
{
	fixtures_open++;
	*state = rig_open();
	return 0;
}

int rig_teardown(void **state)
{
	if (*state) {
		rig_close(*state);
		fixtures_open--;
	}
	return 0;
}
