/* SPDX-License-Identifier: MIT */
/* What the tests of on-demand paging share: a connected pair, pinned scratch memory, and counts. */
#ifndef TESTS_ODP_STAGE_H
#define TESTS_ODP_STAGE_H

#include <bareverbs.h>
#include <unistd.h>

#include "tests/support/check.h"

#define PAGE ((size_t)getpagesize())
#define ACCESS_ODP (ACCESS_ALL | IBV_ACCESS_ON_DEMAND)
#define SCRATCH_SIZE MIB

struct stage {
	struct rig *rig;
	struct pair pair;
	struct buffer scratch; /* pinned */
	struct bareverbs_odp_counters mark;
};

/* With a device opened for the whole group by rig_setup(). The end checks that nothing is left. */
int stage_setup(void **state);
int stage_teardown(void **state);

#define staged_test(test) cmocka_unit_test_setup_teardown(test, stage_setup, stage_teardown)

/* With a device of its own, opened while the variable @name is @value. */
struct stage *stage_open(const char *name, const char *value);
void stage_close(struct stage *stage);

struct bareverbs_odp_counters counters_now(const struct stage *stage);

/* How far a counter has moved since stage_mark(), or the start of the test. */
void stage_mark(struct stage *stage);
#define since_mark(stage, counter) (counters_now(stage).counter - (stage)->mark.counter)

/* The DMA mappings that VFIO itself says are left, or 0 if the card is not behind VFIO. */
uint64_t vfio_mappings_left(void);

struct ibv_mr *implicit_make(struct ibv_pd *pd);

/* RDMA between the start of the scratch buffer and any key. A failure reconnects the pair. */
enum ibv_wc_status rdma(struct stage *stage, enum ibv_wr_opcode opcode, uint32_t rkey,
			uint64_t address, size_t length);

/* Writes a pattern at @memory through a key that knows it by its own address, and checks it. */
void write_and_check(struct stage *stage, uint32_t rkey, void *memory, size_t length,
		     uint64_t seed);

/* Reads such memory, and checks that the card sees what the program does. */
void read_and_check(struct stage *stage, uint32_t rkey, const void *memory, size_t length);

int advise(struct ibv_mr *mr, enum ibv_advise_mr_advice advice, uint32_t flags, uint64_t address,
	   size_t length);

#endif
