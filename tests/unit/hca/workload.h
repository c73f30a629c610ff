/* SPDX-License-Identifier: MIT */
/* A program's whole life, through the public interface: it opens, makes one of everything, closes.
 */
#ifndef TESTS_UNIT_HCA_WORKLOAD_H
#define TESTS_UNIT_HCA_WORKLOAD_H

#include <stdbool.h>

/* Whether it uses on-demand paging too. */
extern bool workload_pages;

struct outcome {
	const char *failed; /* the first call that did, or NULL */
	int error;
	const char *kept; /* an object that resisted a second attempt to destroy it, or NULL */
};

/* Stops at the first failure, and undoes the rest. @midway, if any, runs while all exists. */
struct outcome workload_run(void (*midway)(void));

#endif
