/* SPDX-License-Identifier: MIT */
/* Building reports with json-c, and printing them. */
#include "cli/report.h"

#include <ctype.h>
#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "util/log.h"

#define VALUE_COLUMN 42

static void insist(bool enough_memory)
{
	if (enough_memory)
		return;
	log_line("out of memory");
	exit(EXIT_FAILURE);
}

static struct json_object *attach(struct json_object *parent, const char *name,
				  struct json_object *value)
{
	insist(value);
	insist(!(name ? json_object_object_add(parent, name, value)
		      : json_object_array_add(parent, value)));
	return value;
}

struct json_object *report_new(void)
{
	struct json_object *report = json_object_new_object();

	insist(report);
	return report;
}

struct json_object *report_object(struct json_object *parent, const char *name)
{
	return attach(parent, name, json_object_new_object());
}

struct json_object *report_array(struct json_object *parent, const char *name)
{
	return attach(parent, name, json_object_new_array());
}

/* Names of processes and interfaces may hold any bytes, which neither JSON nor a terminal takes. */
static void make_printable(char *text)
{
	locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL), before = uselocale(utf8);

	for (size_t left = strlen(text), length; left; text += length, left -= length) {
		length = mbrlen(text, left, &(mbstate_t){ 0 });
		if (length > left || iscntrl((unsigned char)*text)) {
			*text = '?';
			length = 1;
		}
	}
	uselocale(before);
	if (utf8)
		freelocale(utf8);
}

void report_text(struct json_object *parent, const char *name, const char *format, ...)
{
	va_list args;
	char *text;

	va_start(args, format);
	insist(vasprintf(&text, format, args) >= 0);
	va_end(args);
	make_printable(text);
	attach(parent, name, json_object_new_string(text));
	free(text);
}

void report_number(struct json_object *parent, const char *name, uint64_t number)
{
	attach(parent, name, json_object_new_uint64(number));
}

void report_flag(struct json_object *parent, const char *name, bool flag)
{
	attach(parent, name, json_object_new_boolean(flag));
}

void report_none(struct json_object *parent, const char *name)
{
	insist(!json_object_object_add(parent, name, NULL));
}

const char *report_get(struct json_object *parent, const char *name)
{
	return json_object_get_string(json_object_object_get(parent, name)) ?: "-";
}

void report_print_json(struct json_object *report)
{
	const char *text = json_object_to_json_string_ext(
		report,
		JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE);

	insist(text);
	puts(text);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as our own reports. */
static void print_level(struct json_object *object, int indent)
{
	struct json_object_iterator at = json_object_iter_begin(object);
	struct json_object_iterator end = json_object_iter_end(object);

	for (; !json_object_iter_equal(&at, &end); json_object_iter_next(&at)) {
		struct json_object *value = json_object_iter_peek_value(&at);
		const char *name = json_object_iter_peek_name(&at);

		if (json_object_is_type(value, json_type_object)) {
			printf("%*s%s:\n", indent, "", name);
			print_level(value, indent + 2);
		} else {
			printf("%*s%-*s %s\n", indent, "", VALUE_COLUMN - indent, name,
			       value ? json_object_get_string(value) : "-");
		}
	}
}

void report_print_outline(struct json_object *report)
{
	print_level(report, 0);
}
