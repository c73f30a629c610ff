/* SPDX-License-Identifier: MIT */
/*
 * gcc's AddressSanitizer refuses to start behind a preloaded library, lest that hide its malloc().
 * Ours do not, and say so here. `bareverbs run` says it in ASAN_OPTIONS too, for the program that
 * has this function itself; this is for the script that replaces the variable.
 */
#include "hooks/export.h"

/* It runs before the sanitizer is ready. */
__attribute__((no_sanitize("address"))) static const char *default_options(void)
{
	return "verify_asan_link_order=0";
}
EXPORT(default_options, __asan_default_options);
