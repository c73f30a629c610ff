/* SPDX-License-Identifier: MIT */
/* Puts a call stack into words, from the symbols and debug information of the loaded files. */
#include <gnu/lib-names.h>
#include <link.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "check/stack.h"

/* gcc's libbacktrace, which calls no malloc. Its header lies where only gcc looks. */
struct backtrace_state;
typedef void backtrace_error(void *data, const char *words, int error);
struct backtrace_state *backtrace_create_state(const char *program, int threaded,
					       backtrace_error *on_error, void *data);
int backtrace_pcinfo(struct backtrace_state *state, uintptr_t address,
		     int (*on_line)(void *data, uintptr_t address, const char *file, int line,
				    const char *function),
		     backtrace_error *on_error, void *data);
int backtrace_syminfo(struct backtrace_state *state, uintptr_t address,
		      void (*on_symbol)(void *data, uintptr_t address, const char *name,
					uintptr_t start, uintptr_t size),
		      backtrace_error *on_error, void *data);

struct description {
	char *text;
	size_t size, length;
	size_t kept; /* the length without the nameless frames of libc that end it */
	bool finished; /* with main(): what called that is of no interest */

	/* Of the frame at hand. */
	uintptr_t address, offset;
	const char *object, *symbol;
	unsigned long long objects_loaded;
	bool has_line;
};

static const char *file_name(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 : path;
}

static printf_like(2, 3) void append(struct description *description, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(description->text + description->length, description->size - description->length,
		  format, args);
	va_end(args);
	description->length += strlen(description->text + description->length);
}

/* False for the frames in which libc starts a program or a thread. */
static bool start_frame(struct description *description, const char *function)
{
	const char *name = function ?: "?";

	description->finished |= strstr(name, "__libc_start_") || !strcmp(name, "start_thread");
	if (description->finished)
		return false;
	append(description, "%s%s", description->length ? " < " : "", name);
	description->finished = !strcmp(name, "main");
	return true;
}

static void ignore_error(void *data, const char *words, int error)
{
}

/* Comes once more for each function that was inlined there. */
static int on_line(void *data, uintptr_t address, const char *file, int line, const char *function)
{
	struct description *description = data;

	if (file && start_frame(description, function ?: description->symbol)) {
		append(description, " (%s:%d)", file_name(file), line);
		description->has_line = true;
	}
	return 0;
}

static void on_symbol(void *data, uintptr_t address, const char *name, uintptr_t start,
		      uintptr_t size)
{
	((struct description *)data)->symbol = name;
}

static int on_object(struct dl_phdr_info *object, size_t size, void *data)
{
	struct description *description = data;
	const uintptr_t offset = description->address - object->dlpi_addr;

	description->objects_loaded = object->dlpi_adds;
	for (size_t i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];

		if (segment->p_type == PT_LOAD && offset - segment->p_vaddr < segment->p_memsz) {
			description->object = *object->dlpi_name ? file_name(object->dlpi_name)
								 : program_invocation_short_name;
			description->offset = offset;
			return 1;
		}
	}
	return 0;
}

/* A state knows only the files that were loaded when it was first used, and cannot be freed. */
static struct backtrace_state *state_for(unsigned long long objects_loaded)
{
	static struct backtrace_state *state;
	static unsigned long long known;

	if (!state || known != objects_loaded)
		state = backtrace_create_state(NULL, false, ignore_error, NULL);
	known = objects_loaded;
	return state;
}

static void describe_frame(struct description *description, uintptr_t address)
{
	struct backtrace_state *state;

	description->address = description->offset = address;
	description->object = description->symbol = NULL;
	description->has_line = false;
	dl_iterate_phdr(on_object, description);
	state = state_for(description->objects_loaded);
	if (state && description->object) {
		backtrace_syminfo(state, address, on_symbol, ignore_error, description);
		backtrace_pcinfo(state, address, on_line, ignore_error, description);
	}
	if (!description->has_line && start_frame(description, description->symbol))
		append(description, " (%s+%#lx)", description->object ?: "", description->offset);

	/* Without libc's debug symbols, the frames that start a thread have no name. */
	if (description->has_line || description->symbol ||
	    strcmp(description->object ?: "", LIBC_SO) != 0)
		description->kept = description->length;
}

void stack_describe(uint32_t stack, char *text, size_t size)
{
	struct description description = { .text = text, .size = size };
	const uintptr_t *frames;
	const size_t depth = stack_frames(stack, &frames);

	/* The byte before a return address belongs to the call. */
	*text = '\0';
	for (size_t i = 0; i < depth && !description.finished; i++)
		describe_frame(&description, frames[i] - 1);
	description.length = description.kept;
	text[description.length] = '\0';
	if (!description.length)
		append(&description, "? (no-stack)");
}
