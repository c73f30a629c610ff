/* SPDX-License-Identifier: MIT */
/* A small seeded generator (SplitMix64), for repeatable faults and tests. */
#ifndef UTIL_RNG_H
#define UTIL_RNG_H

#include "util/base.h"

struct rng {
	uint64_t state;
};

static inline uint64_t rng_next(struct rng *rng)
{
	uint64_t z = rng->state += UINT64_C(0x9e3779b97f4a7c15);

	z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
	return z ^ z >> 31;
}

static inline uint64_t rng_below(struct rng *rng, uint64_t bound)
{
	return (uint64_t)((unsigned __int128)rng_next(rng) * bound >> 64);
}

static inline bool rng_chance(struct rng *rng, double probability)
{
	return probability > 0 && (double)(rng_next(rng) >> 11) < probability * 0x1p53;
}

#endif
