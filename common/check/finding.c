/* SPDX-License-Identifier: MIT */
/* Findings: their words, folding and suppressing them, and the exit status that they lead to. */
#include "check/finding.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "check/stack.h"
#include "util/env.h"
#include "util/heap.h"
#include "util/log.h"
#include "util/tally.h"
#include "util/tree.h"

#define SUPPRESS "BAREVERBS_SUPPRESS"
#define SUPPRESSION_MAX 256
#define ANY_KIND "all"
#define ASAN "asan"

/* clang-format off */
static const struct {
	const char *name, *cure;
	const char *event; /* what happened at the stack */
} kinds[FINDING_KINDS] = {
	[FINDING_CHANGED_BUFFER] = { "changed-buffer",
		"leave it alone until the request completes, or use IBV_SEND_INLINE", "posted" },
	[FINDING_DEREGISTERED] = { "deregistered",
		"wait for the completion before ibv_dereg_mr()", "posted" },
	[FINDING_ABANDONED] = { "abandoned",
		"signal the last request and wait for it, or flush the QP with IBV_QPS_ERR",
		"posted" },
	[FINDING_UNMAPPED] = { "unmapped",
		"deregister memory before freeing it, and register what is mapped there next",
		"registered" },
	[FINDING_UNFINISHED_READ] = { "unfinished-read",
		"wait for that completion or, on the same QP and not inline, use IBV_SEND_FENCE",
		"posted" },
	[FINDING_NOT_PORTABLE] = { "not-portable",
		"Linux with libmlx5 refuses that, so pass what it takes (docs/compatibility.md)",
		"called" },
	[FINDING_CQ_TOO_SMALL] = { "cq-overrun",
		"poll sooner, or make the CQ as large as all its queues together", "posted" },
	[FINDING_CQ_OVERRUN] = { "cq-overrun",
		"poll sooner, or make the CQ as large as all its queues together", "created" },
	[FINDING_UNSIGNALED] = { "unsignaled",
		"set IBV_SEND_SIGNALED at least once in that many, and poll for it", "posted" },
	[FINDING_LOST_EVENT] = { "lost-event",
		"only a new completion is sure to raise one, so poll until empty after arming",
		"armed" },
};
/* clang-format on */

/* Guards all below, and the stack describer. Its holder takes no other lock but the heap's. */
static pthread_mutex_t lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
static struct tree seen; /* of struct range, by repeat_key() */
static char stack_text[LOG_LINE_MAX * 3 / 4], line[LOG_LINE_MAX];

/* The process that has had a finding which no run knows of. A child of a fork is not to blame. */
static _Atomic pid_t culprit;

bool checking(void)
{
	static atomic_int known = -1;
	int on = atomic_load_explicit(&known, memory_order_relaxed);

	if (on < 0) {
		on = env_flag("BAREVERBS_CHECK");
		atomic_store_explicit(&known, on, memory_order_relaxed);
	}
	return on;
}

/* Takes the next "KIND[:TEXT]", and leaves only KIND in @item. Returns as env_next_item(). */
static int next_suppression(const char **list, char item[SUPPRESSION_MAX], const char **text)
{
	const int result = env_next_item(list, item, SUPPRESSION_MAX);
	char *colon = result > 0 ? strchr(item, ':') : NULL;

	if (colon)
		*colon = '\0';
	*text = colon ? colon + 1 : "";
	return result;
}

static int refuse_kind(const char *name)
{
	char names[160] = "";

	for (size_t i = 0; i < FINDING_KINDS; i++)
		if (!strstr(names, kinds[i].name))
			snprintf(names + strlen(names), sizeof(names) - strlen(names), "%s, ",
				 kinds[i].name);
	return refuse(EINVAL,
		      SUPPRESS ": no finding is called \"%.40s\"; the names are %s" ASAN
			       " and " ANY_KIND,
		      name, names);
}

int findings_check_suppressions(const char *list)
{
	char name[SUPPRESSION_MAX];
	const char *text;
	int result;

	while ((result = next_suppression(&list, name, &text)) > 0) {
		bool known = !strcasecmp(name, ANY_KIND) || !strcasecmp(name, ASAN);

		for (size_t i = 0; i < FINDING_KINDS; i++)
			known |= !strcasecmp(name, kinds[i].name);
		if (!known)
			return refuse_kind(name);
		if (*text && !strcasecmp(name, ASAN))
			return refuse(EINVAL, SUPPRESS ": " ASAN " takes no place after it");
	}
	return result;
}

static bool is_suppressed(const char *kind, const char *stack)
{
	const char *list = env_text(SUPPRESS), *text;
	char name[SUPPRESSION_MAX];

	while (next_suppression(&list, name, &text) > 0)
		if ((!strcasecmp(name, kind) || !strcasecmp(name, ANY_KIND)) && strstr(stack, text))
			return true;
	return false;
}

bool findings_spare_asan(void)
{
	return is_suppressed(ASAN, "");
}

static void renew_lock(void)
{
	lock = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
	seen = (struct tree){ 0 };
}

static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, renew_lock);
}

int findings_start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, watch_forks);
	tally_attach();
	return findings_check_suppressions(env_text(SUPPRESS));
}

/* One call can be unportable in several ways. Each has its own format. */
static uint64_t repeat_key(enum finding kind, uint32_t stack, const char *format)
{
	const uint32_t cause = kind == FINDING_NOT_PORTABLE ? (uintptr_t)format : kind;

	return (uint64_t)stack << 32 | cause;
}

static bool is_repeat(uint64_t key)
{
	struct range *range;

	if (tree_first(&seen, key, key + 1))
		return true;
	range = heap_alloc(sizeof(*range));
	if (range) {
		*range = (struct range){ .start = key, .end = key + 1 };
		tree_insert(&seen, range);
	}
	return false;
}

static void print(enum finding kind)
{
	const size_t length = strlen(line);

	snprintf(line + length, sizeof(line) - length, "; %s; %s at %s", kinds[kind].cure,
		 kinds[kind].event, stack_text);
	if (!tally_add_finding(line))
		culprit = getpid();
	log_long_line(line, "check: ");
}

void finding_report(enum finding kind, uint32_t stack, const char *format, ...)
{
	const int saved_errno = errno;
	int cancel_state, length;
	va_list args;

	/* A signal handler may call exit() in the very thread that is printing. */
	if (pthread_mutex_lock(&lock))
		return;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	if (!is_repeat(repeat_key(kind, stack, format))) {
		va_start(args, format);
		length = snprintf(line, sizeof(line), "%s: ", kinds[kind].name);
		vsnprintf(line + length, sizeof(line) - length, format, args);
		va_end(args);
		stack_describe(stack, stack_text, sizeof(stack_text));
		if (!is_suppressed(kinds[kind].name, stack_text))
			print(kind);
	}
	pthread_mutex_unlock(&lock);
	pthread_setcancelstate(cancel_state, NULL);
	errno = saved_errno;
}

/* With only the variable set, no `bareverbs run` stays behind to fail the run. */
static void fail_at_exit(int status, void *unused)
{
	if ((uint8_t)status || culprit != getpid())
		return;
	fflush(NULL);
	_exit(EXIT_FAILURE);
}

/* Handlers run last first, so this one follows the destructors and a card's last findings. */
__attribute__((constructor)) static void judge_last(void)
{
	on_exit(fail_at_exit, NULL);
}
