/* SPDX-License-Identifier: MIT */
/* The cache of neighbors' MACs. Its size is fixed, whatever arrives. Its user does the locking. */
#ifndef NET_NEIGHBORS_H
#define NET_NEIGHBORS_H

#include "util/clock.h"
#include "util/inet.h"

/* As Linux's base_reachable_time. A QP keeps its peer's MAC for good, so none older is used. */
#define NEIGHBOR_LIFETIME (30 * NS_PER_S)

/* For this long, one that did not answer is not waited for again. */
#define SILENCE_LIFETIME NS_PER_S

/* An address belongs to one set, in which it displaces the oldest entry. */
#define NEIGHBOR_SETS 1024
#define NEIGHBOR_WAYS 8

struct neighbor_entry {
	struct inet_neighbor neighbor;
	uint64_t expires; /* 0 if it was never used */
};

/* Empty when zeroed. */
struct neighbors {
	struct neighbor_entry sets[NEIGHBOR_SETS][NEIGHBOR_WAYS];
};

/* The MAC is zeros for a neighbor that is silent. */
bool neighbors_find(const struct neighbors *cache, const uint8_t ip[16], uint64_t now,
		    uint8_t mac[6]);

/* Without @add, it only renews an entry that is there. A MAC of zeros records silence. */
void neighbors_learn(struct neighbors *cache, const struct inet_neighbor *neighbor, uint64_t now,
		     bool add);

#endif
