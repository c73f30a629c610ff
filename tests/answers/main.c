/* SPDX-License-Identifier: MIT */
/* How answers are put into words, and the list of subjects. */
#include <stdarg.h>
#include <stdio.h>

#include "tests/answers/answers.h"

struct rig *rig;

static char words[256];

void note(const char *format, ...)
{
	char word[sizeof(words)];
	size_t used = strlen(words);
	va_list args;

	va_start(args, format);
	vsnprintf(word, sizeof(word), format, args);
	va_end(args);
	if (snprintf(words + used, sizeof(words) - used, " %s", word) >=
	    (int)(sizeof(words) - used))
		support_fail("an answer is too long");
}

void answer(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vprintf(format, args);
	va_end(args);
	printf(":%s\n", words);
	fflush(stdout);
	words[0] = '\0';
}

static const char *errno_name(int error)
{
	return error ? strerrorname_np(error) ?: "unknown" : "no-errno";
}

/* Verbs have three conventions for a failure, and the answer shows which was used. */
bool note_result(long result)
{
	if (result == -1)
		note("-1 %s", errno_name(errno));
	else if (result)
		note("%s%s", result < 0 ? "-" : "",
		     errno_name((int)(result < 0 ? -result : result)));
	else
		note("ok");
	return !result;
}

bool note_object(const void *object)
{
	note("%s", object ? "ok" : errno_name(errno));
	return object;
}

const char *transport_name(enum ibv_qp_type type)
{
	return type == IBV_QPT_RC ? "RC" : type == IBV_QPT_UC ? "UC" : "UD";
}

const char *state_name(enum ibv_qp_state state)
{
	static const char *const names[] = { "RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR" };

	return state < ARRAY_SIZE(names) ? names[state] : "UNKNOWN";
}

void end_reach(struct end *end, enum ibv_qp_state state)
{
	end->peer = end_address(end);
	end_move(end, IBV_QPS_RESET);
	for (enum ibv_qp_state next = IBV_QPS_INIT; next <= min_u64(state, IBV_QPS_RTS); next++)
		end_move(end, next);
	if (state == IBV_QPS_ERR)
		end_move(end, state);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*ask_all)(void);
	} subjects[] = {
		{ "queries", ask_queries }, { "memory", ask_memory }, { "queues", ask_queues },
		{ "states", ask_states },   { "work", ask_work },
	};

	rig = rig_open();
	for (size_t i = 0; i < ARRAY_SIZE(subjects); i++)
		if (argc < 2 || !strcmp(argv[1], subjects[i].name))
			subjects[i].ask_all();
	rig_close(rig);
	return 0;
}
