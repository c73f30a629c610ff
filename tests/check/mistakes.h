/* SPDX-License-Identifier: MIT */
/* Small programs with one classic mistake each. Without the mistake, each is its own right twin. */
#ifndef TESTS_CHECK_MISTAKES_H
#define TESTS_CHECK_MISTAKES_H

#include "tests/support/support.h"

/* More than travels in a completion. */
#define MESSAGE 256

/* Two QPs that are connected to each other. Only @remote holds the pattern with SEED at first. */
struct stage {
	struct rig *rig;
	struct pair pair;
	struct buffer local, remote, spare;
};

#define SEED 1

struct mistake {
	const char *name;
	void (*run)(struct stage *stage, bool wrong);
};

/* Each ends with a row that has no name. */
extern const struct mistake findings[], timings[];

/* A MESSAGE between the starts of two buffers. The flags are all that it has. */
void post(struct end *end, enum ibv_wr_opcode opcode, const struct buffer *local,
	  const struct buffer *remote, unsigned int flags);

void succeed(struct ibv_cq *cq);

#endif
