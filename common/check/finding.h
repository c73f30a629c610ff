/* SPDX-License-Identifier: MIT */
/*
 * What `bareverbs run --check` says about a program's mistakes. driver/verbs/check.c finds those
 * that show in the program's calls, and model/check those that only the card's side can see.
 */
#ifndef CHECK_FINDING_H
#define CHECK_FINDING_H

#include "util/base.h"

enum finding {
	FINDING_CHANGED_BUFFER,
	FINDING_DEREGISTERED,
	FINDING_ABANDONED,
	FINDING_UNMAPPED,
	FINDING_UNFINISHED_READ,
	FINDING_NOT_PORTABLE,
	FINDING_CQ_TOO_SMALL,
	FINDING_CQ_OVERRUN,
	FINDING_UNSIGNALED,
	FINDING_LOST_EVENT,
	FINDING_KINDS,
};

/* Whether BAREVERBS_CHECK is on. */
bool checking(void);

/* When a card opens under the check. Refuses a BAREVERBS_SUPPRESS that makes no sense. */
int findings_start(void);
int findings_check_suppressions(const char *list);

/* Whether BAREVERBS_SUPPRESS says to leave AddressSanitizer out of it. */
bool findings_spare_asan(void);

/*
 * Prints the cause, the kind's cure and @stack, and fails the run; unless it is suppressed, or has
 * been said of that stack before. Any lock may be held: it calls no malloc.
 */
void finding_report(enum finding kind, uint32_t stack, const char *format, ...) printf_like(3, 4)
	__attribute__((cold));

#endif
