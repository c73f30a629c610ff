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
	TALLY_BUSY_CARDS, /* those that have carried a packet */
	TALLY_FINDINGS,
};

struct tally {
	_Atomic uint64_t counts[64];
};

/*
 * Maps the files, once. Call it when a card opens, since the process may later lose sight of them.
 * False if no run is counting.
 */
bool tally_attach(void);

/* Attaches if need be. It calls no malloc, and is no cancellation point. */
void tally_add(enum tally_kind kind);

#endif
