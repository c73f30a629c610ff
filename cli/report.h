/* SPDX-License-Identifier: MIT */
/* Reports: trees of named values, printed for people or as JSON. */
#ifndef CLI_REPORT_H
#define CLI_REPORT_H

#include <json.h>

#include "util/base.h"

/* Each adds to an object, or to an array if @name is NULL. */
struct json_object *report_object(struct json_object *parent, const char *name);
struct json_object *report_array(struct json_object *parent, const char *name);
void report_text(struct json_object *parent, const char *name, const char *format, ...)
	printf_like(3, 4);
void report_number(struct json_object *parent, const char *name, uint64_t number);
void report_flag(struct json_object *parent, const char *name, bool flag);
void report_none(struct json_object *parent, const char *name);

/* A member as text, or "-" if it has no value. */
const char *report_get(struct json_object *parent, const char *name);

/* Starts a report. Nothing here returns if memory is short. */
struct json_object *report_new(void);

void report_print_json(struct json_object *report);

/* For trees without arrays. */
void report_print_outline(struct json_object *report);

#endif
