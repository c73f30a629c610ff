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

/* What a user typed must not be able to start a line of its own, or steer a terminal. */
static struct iovec printable(char *text, size_t most)
{
	size_t length = strlen(text);

	if (length > most) {
		length = most;
		strcpy(text + length - strlen(ELLIPSIS), ELLIPSIS);
	}
	for (size_t i = 0; i < length; i++)
		if ((unsigned char)text[i] < ' ' || text[i] == 0x7f)
			text[i] = '?';
	return (struct iovec){ text, length };
}

static void write_line(char *start, char *rest)
{
	const size_t room = LOG_LINE_MAX - strlen(PREFIX "\n");
	struct iovec parts[] = {
		{ PREFIX, strlen(PREFIX) }, printable(start, room), { 0 }, { "\n", 1 }
	};

	if (rest)
		parts[2] = printable(rest, room - parts[1].iov_len);
	file_write_parts(STDERR_FILENO, parts, ARRAY_SIZE(parts));
}

void log_line(const char *format, ...)
{
	char line[LOG_LINE_MAX];
	int saved_errno = errno;
	va_list args;

	va_start(args, format);
	vsnprintf(line, sizeof(line), format, args);
	va_end(args);
	write_line(line, NULL);
	errno = saved_errno;
}

void log_long_line(char *rest, const char *format, ...)
{
	char start[128];
	int saved_errno = errno;
	va_list args;

	va_start(args, format);
	vsnprintf(start, sizeof(start), format, args);
	va_end(args);
	write_line(start, rest);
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
