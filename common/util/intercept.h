/* SPDX-License-Identifier: MIT */
/*
 * Taking over chosen system calls of this process, with no privilege.
 *
 * Exporting munmap() would miss the calls that free() and the loader make for themselves. So the
 * loaded code is searched for the system call instructions, and the way to each is diverted. Other
 * libraries patch the first bytes of libc's functions, before or after us (UCX, libfabric, Open
 * MPI). They then reach the kernel through syscall(3), which is diverted too.
 *
 * Missed are code that is loaded later, and an instruction whose number is not a constant nearby.
 */
#ifndef UTIL_INTERCEPT_H
#define UTIL_INTERCEPT_H

#include "util/base.h"

#define INTERCEPT_NUMBERS 512

struct system_call {
	long number;
	uint64_t argument[6];
};

/*
 * Runs in place of the call, and gives what the kernel would: a negative errno on failure. It may
 * find itself in a signal handler, inside malloc, or in a thread that is ending.
 */
typedef long intercept_handler(const struct system_call *call);

/* Has effect after the next intercept_install(), and for the life of the process. */
void intercept_add(long number, intercept_handler *handler);

/* Takes the loader's lock. Code that the system forbids us to change is left as it is. */
void intercept_install(void);

/* Makes the call, past every handler, and leaves errno alone. */
long intercept_run(const struct system_call *call);

#define ARGUMENTS_OF(a, b, c, d, e, f, ...)                                                \
	{                                                                                  \
		(uint64_t)(a), (uint64_t)(b), (uint64_t)(c), (uint64_t)(d), (uint64_t)(e), \
			(uint64_t)(f)                                                      \
	}
#define direct_call(number, ...) \
	intercept_run(&(struct system_call){ number, ARGUMENTS_OF(__VA_ARGS__, 0, 0, 0, 0, 0, 0) })

static inline bool call_failed(long result)
{
	return result < 0 && result > -4096;
}

#endif
