/* SPDX-License-Identifier: MIT */
/* Lines on standard error, and the reason behind the last refusal. Nothing here allocates. */
#ifndef UTIL_LOG_H
#define UTIL_LOG_H

#include "util/base.h"

/* Longer lines are cut, and end in "...". */
#define LOG_LINE_MAX 2048

/* Writes "bareverbs: ...". Unasked, only to say why a device failed or did not open. */
void log_line(const char *format, ...) printf_like(1, 2);

/* The same for a short start, followed by @rest, which it may change. It takes little stack. */
void log_long_line(char *rest, const char *format, ...) printf_like(2, 3);

/* Whether BAREVERBS_TRACE is on. */
bool log_tracing(void);

#define log_trace(...)                         \
	do {                                   \
		if (log_tracing())             \
			log_line(__VA_ARGS__); \
	} while (0)

void log_set_reason(const char *format, ...) printf_like(1, 2) __attribute__((cold));

/* This thread's latest reason, or "". */
const char *log_reason(void);

/* Gives -@error, having kept the words for log_reason() and for the trace. */
#define refuse(error, ...) (log_set_reason(__VA_ARGS__), -(error))

#endif
