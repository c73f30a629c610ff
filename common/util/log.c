/* SPDX-License-Identifier: MIT */
/* Formats on the stack and writes once, so that lines from several threads never mix. */
#include "util/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "util/env.h"
#include "util/file.h"

#define PREFIX "bareverbs: "
#define ELLIPSIS "..."

static _Thread_local char reason[384];

void log_line(const char *format, ...)
{
	char line[LOG_LINE_MAX] = PREFIX;
	const size_t start = strlen(PREFIX);
	int saved_errno = errno;
	size_t length;
	va_list args;

	va_start(args, format);
	length = start + (size_t)vsnprintf(line + start, sizeof(line) - start, format, args);
	va_end(args);
	if (length >= sizeof(line)) {
		length = sizeof(line) - 1;
		strcpy(line + length - strlen(ELLIPSIS), ELLIPSIS);
	}

	/* What a user typed must not be able to start a line of its own, or steer a terminal. */
	for (size_t i = start; i < length; i++)
		if ((unsigned char)line[i] < ' ' || line[i] == 0x7f)
			line[i] = '?';
	line[length++] = '\n';

	file_write(STDERR_FILENO, line, length);
	errno = saved_errno;
}

bool log_tracing(void)
{
	static atomic_int known = -1;
	int tracing = atomic_load_explicit(&known, memory_order_relaxed);

	if (tracing < 0) {
		tracing = env_flag("BAREVERBS_TRACE");
		atomic_store_explicit(&known, tracing, memory_order_relaxed);
	}
	return tracing;
}

void log_set_reason(const char *format, ...)
{
	/* The arguments may include the previous reason. */
	char text[sizeof(reason)];
	int saved_errno = errno;
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	memcpy(reason, text, strlen(text) + 1);
	log_trace("refused: %s", reason);
	errno = saved_errno;
}

const char *log_reason(void)
{
	return reason;
}
