/* SPDX-License-Identifier: MIT */
/*
 * The soak test. Workers in groups keep data moving between every two of a group, and check each
 * byte, while a supervisor stops, kills and restarts them. They meet in shared memory.
 */
#ifndef TESTS_INTEROP_SOAK_SOAK_H
#define TESTS_INTEROP_SOAK_SOAK_H

#include <stdatomic.h>

#include "tests/support/support.h"
#include "util/clock.h"

#define GROUP_MOST 8
#define LANES 64 /* QPs between two workers */

/* Anything that takes longer has stalled. On an overloaded machine, a request took 40 s. */
#define STALL_LIMIT (120 * NS_PER_S)

/* Where one end of a lane is. */
struct lane_address {
	struct address address;
	uint64_t target;
	uint32_t rkey;
};

/* What a worker tells one other. A key names the two lives that it is meant for; 0 is none. */
struct offer {
	_Atomic uint64_t key, connected;
	struct lane_address lanes[LANES];
	atomic_uint received[LANES]; /* messages that the program has seen */
};

enum order {
	ORDER_WORK,
	ORDER_REST, /* finish what is under way, and wait */
	ORDER_CLOSE, /* destroy everything, look for leaks, and exit */
	ORDER_EXIT, /* exit with all still open */
};

struct post {
	atomic_uint life; /* counts the processes that have held this post */
	atomic_uint ended; /* the last life that the supervisor has set about ending */
	atomic_uint order;
	atomic_bool resting;
	struct offer offers[GROUP_MOST];
};

struct group {
	const char *name, *link;
	bool over_udp;
	unsigned int size;
	uint64_t seed;
	_Atomic uint64_t requests, bytes, connections, explained_errors, page_faults;
	_Atomic uint64_t slowest; /* of the requests that succeeded, in nanoseconds */
	struct post posts[GROUP_MOST];
};

/* Does not return. It writes to standard error only if it fails. */
_Noreturn void worker_run(struct group *group, unsigned int rank);

/* How many entries a folder has. */
unsigned int count_entries(const char *folder);

#endif
