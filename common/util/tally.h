/* SPDX-License-Identifier: MIT */
/*
 * What the processes of a run tell the `bareverbs run` that decides its exit status. Each such run
 * has a file of counters, and BAREVERBS_RUN_TALLY lists those of all the runs around a process. A
 * count is a store to shared memory, so it stands however the process ends.
 */
#ifndef UTIL_TALLY_H
#define UTIL_TALLY_H

#include <stdatomic.h>

#include "util/base.h"

#define TALLY_VARIABLE "BAREVERBS_RUN_TALLY"

/* How many runs can be inside one another. */
#define TALLY_DEPTH 16

/* A program may link another release than the one that runs it, so add only at the end. */
enum tally_kind {
	TALLY_BUSY_CARDS, /* modelled ones that have carried a packet */
	TALLY_FINDINGS,
	TALLY_BUSY_REAL_CARDS,
};

struct tally {
	_Atomic uint64_t counts[64];

	/* Findings that went elsewhere than to the run's standard error, for it to repeat. */
	uint64_t takes_findings;
	uint64_t error_device, error_inode;
	_Atomic uint64_t text_length; /* it counts on when the text is full */
	char text[16 * KIB]; /* each ends with a NUL */

	uint64_t awaited; /* a bit for each kind whose count the run requires to be above 0 */
};

/*
 * Maps the files, once. Call it when a card opens, since the process may later lose sight of them.
 * False if no run is counting.
 */
bool tally_attach(void);

/* Attaches if need be. It calls no malloc, and is no cancellation point. */
void tally_add(enum tally_kind kind);

/* Whether any run still lacks a count of this kind, which it requires. */
bool tally_awaits(enum tally_kind kind);

/* If this is set, _exit() calls it, for what has happened but is not counted yet. */
extern void (*_Atomic tally_last_look)(void);

/* Counts a finding that goes to standard error. False if no run will fail for it. */
bool tally_add_finding(const char *words);

#endif
