/* SPDX-License-Identifier: MIT */
/* What can be made to go wrong, on purpose. Zero means no fault. */
#ifndef MODEL_FAULTS_H
#define MODEL_FAULTS_H

#include <stdio.h>

#include "util/base.h"

/* The faults that strike at one command. */
enum fault_strike {
	FAULT_CMD_STUCK,
	FAULT_CMD_LATE,
	FAULT_CMD_FAIL,
	FAULT_CMD_UNDELIVERED,
	FAULT_CRASH, /* this and the rest strike the whole card */
	FAULT_FROZEN_HEALTH,
	FAULT_REMOVE,
	FAULT_STRIKES
};

#define FAULT_ITEM_MAX 128

/* In place of a command's number, on a running card. */
#define FAULT_AT_ONCE UINT64_MAX

/* The @nth command with @opcode, or with any opcode if that is 0, since the model was created. */
struct fault_trigger {
	uint16_t opcode;
	uint64_t nth;
};

/* A number for which zero is a value like any other. */
struct fault_option {
	bool set;
	int64_t value;
};

struct faults {
	uint64_t seed;

	/* Commands. */
	struct fault_trigger triggers[FAULT_STRIKES];
	uint64_t cmd_latency_us, cmd_late_ms, cmd_slots;
	double cmd_duplicate, lost_interrupts;

	/* Firmware's pages. */
	uint64_t page_storm, page_cycle;
	struct fault_option page_request;
	bool page_bogus, page_reject;

	/* Boot and teardown. */
	uint64_t boot_delay_ms;
	bool boot_fail, no_umem;
	bool no_fast_teardown, refuse_fast_teardown, stuck_fast_teardown;

	/* The port. */
	struct fault_option link_down_ms;
	uint64_t link_delay_ms;
	bool port_init, no_ib_virt, l2_table, vf;

	/* The link: the chance of each, for each packet sent. */
	double loss, duplicate, reorder;
	uint64_t delay_us;

	/* The host. */
	uint64_t dma_map_fail; /* the mapping with this number, counted from 1, fails */
	uint64_t dma_map_limit; /* mappings at once, in place of 65,535 */
	uint64_t memlock_kib; /* pinned memory at once */
	uint64_t iommu_page_kib, iommu_bits; /* in place of 4 and 48 */
	bool no_iommu;
};

/* Applies a list such as "loss=0.05,seed=7" to @faults. A refusal names the item. */
int faults_parse(const char *list, struct faults *faults);

/* Is told the offset in struct faults of a member that has been set. */
typedef void fault_follower(void *opaque, size_t member);

/*
 * Applies one item, for a card that is running. NAME=off ends any fault, and one that takes a WHICH
 * does without. Refuses a fault that only a new card can have. @follow may be NULL.
 */
int faults_change(struct faults *faults, const char *item, fault_follower *follow, void *opaque);

/* Ends all that faults_change() can, but keeps the seed. */
void faults_end_all(struct faults *faults, fault_follower *follow, void *opaque);

/* Writes the list that gives @faults, or as many of its items as fit. It calls no malloc. */
void faults_format(const struct faults *faults, char *list, size_t size);

/* Describes every fault, for people. */
void faults_print_help(FILE *stream);

#endif
