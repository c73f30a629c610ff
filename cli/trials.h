/* SPDX-License-Identifier: MIT */
/* The traffic that the self-test sends: each trial has two fresh queue pairs on one port. */
#ifndef CLI_TRIALS_H
#define CLI_TRIALS_H

#include "cli/endpoint.h"

struct loop;

struct trial {
	const char *name;
	unsigned int access; /* of the two regions, beyond ENDPOINT_ACCESS */
	int (*run)(struct loop *loop);
};

/* Ends with a row that has no name. */
extern const struct trial trials[];

/* Whether the device claims what the trial needs. */
bool trial_offered(const struct trial *trial, const struct endpoint *endpoint);
int trial_run(const struct trial *trial, struct endpoint *endpoint);

#endif
