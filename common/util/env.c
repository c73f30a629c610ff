/* SPDX-License-Identifier: MIT */
/* Parsing of BAREVERBS_* variables. */
#include "util/env.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "util/log.h"

#define BLANKS " \t\r\n"
#define SEPARATORS "," BLANKS

const char *env_text(const char *name)
{
	const char *text = secure_getenv(name);

	return text && text[strspn(text, BLANKS)] ? text : NULL;
}

bool env_flag(const char *name)
{
	static const char *const off[] = { "0", "no", "off", "false" };
	const char *text = env_text(name);

	for (size_t i = 0; text && i < ARRAY_SIZE(off); i++)
		if (!strcasecmp(text, off[i]))
			return false;
	return text;
}

int env_number(const char *name, uint64_t least, uint64_t most, uint64_t *value)
{
	const char *text = env_text(name);
	uint64_t number;
	char *end;

	if (!text)
		return 0;
	errno = 0;
	number = strtoull(text, &end, strpbrk(text, "xX") ? 16 : 10);
	if (errno || end[strspn(end, BLANKS)] || strchr(text, '-') || number < least ||
	    number > most)
		return refuse(EINVAL,
			      "%s is \"%s\"; it takes a number from %" PRIu64 " to %" PRIu64, name,
			      text, least, most);
	*value = number;
	return 0;
}

int env_next_item(const char **cursor, char *item, size_t size)
{
	const char *start;
	size_t length;

	if (!*cursor)
		return 0;
	start = *cursor + strspn(*cursor, SEPARATORS);
	length = strcspn(start, SEPARATORS);
	*cursor = start + length;
	if (length >= size)
		return refuse(EINVAL, "\"%.32s...\" is longer than %zu characters", start,
			      size - 1);
	memcpy(item, start, length);
	item[length] = '\0';
	return length > 0;
}
