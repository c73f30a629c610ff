/* SPDX-License-Identifier: MIT */
/* Settings from the environment, read as people type them. */
#ifndef UTIL_ENV_H
#define UTIL_ENV_H

#include "util/base.h"

/* NULL if the variable is unset or empty, or the program runs with raised privileges. */
const char *env_text(const char *name);

/* False if unset, or "0", "no", "off" or "false" in any case. */
bool env_flag(const char *name);

/* Leaves *@value alone if unset. Refuses what is not a number from @least to @most. */
int env_number(const char *name, uint64_t least, uint64_t most, uint64_t *value);

/*
 * Copies the next item of a list, separated by commas or blanks, and moves *@cursor past it.
 * Returns 1, or 0 at the end (a NULL list is empty), or -EINVAL if the item does not fit.
 */
int env_next_item(const char **cursor, char *item, size_t size);

#endif
