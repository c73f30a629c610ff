/* SPDX-License-Identifier: MIT */
/* Inside the benchmark program: taking samples, and reporting them. */
#ifndef BENCH_HARNESS_H
#define BENCH_HARNESS_H

#include <stdio.h>

#include "bench/bench.h"

#define MOST_SAMPLES 99

struct series {
	double samples[MOST_SAMPLES];
	unsigned int count;
};

struct result {
	const struct bench_row *row;
	struct series ours, peer;
	bool failed;
};

/* Starts this program again, with --sample, to take one. False if that fails. */
bool sample_take(const struct bench_row *row, const struct bench_side *side, struct series *series);

/* What that process then does. */
int sample_give(const struct bench_side *side);

void report_heading(void);
void report_row(const struct result *result);
void report_json(FILE *stream, const struct result *results, size_t count);

#endif
