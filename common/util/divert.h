/* SPDX-License-Identifier: MIT */
/* What intercept.c needs from each processor: to find a system call, and to divert it. */
#ifndef UTIL_DIVERT_H
#define UTIL_DIVERT_H

#include "util/intercept.h"

#define DIVERT_STUB_SIZE 80

/* How far a stub may lie from its site. A branch on arm64 reaches 128 MiB. */
#define DIVERT_REACH (100 * MIB)

/*
 * One instruction is replaced, @head, by a jump to a stub. The stub does what lay from there up to
 * the system call, and goes back to before it or, if a handler has taken it, to after it.
 */
struct site {
	uint8_t *head, *call;
};

/* The first site in [@start, @end) whose call lies at or after @from. */
bool divert_find(uint8_t *start, uint8_t *from, const uint8_t *end, struct site *site);
void divert_write_stub(const struct site *site, uint8_t *stub);

/* In one store, since other threads may be running the code. */
void divert_write_jump(const struct site *site, const uint8_t *stub);

/* intercept.c. The stubs' common code reads the table, and calls the function. */
extern intercept_handler *intercept_handlers[INTERCEPT_NUMBERS];
long intercept_dispatch(const struct system_call *call);

static inline bool intercept_wants(uint64_t number)
{
	return number < INTERCEPT_NUMBERS && intercept_handlers[number];
}

#endif
