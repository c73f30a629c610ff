/* SPDX-License-Identifier: MIT */
/* What can be made to go wrong, on purpose. Zero means no fault. */
#ifndef MODEL_FAULTS_H
#define MODEL_FAULTS_H

#include <stdio.h>

#include "util/base.h"

struct faults {
	uint64_t seed;

	/* The link: the chance of each, for each packet sent. */
	double loss, duplicate, reorder;

	/* The host. */
	uint64_t dma_map_fail; /* the mapping with this number, counted from 1, fails */
	uint64_t dma_map_limit; /* mappings at once, in place of 65,535 */
	uint64_t memlock_kib; /* pinned memory at once */
	uint64_t iommu_page_kib, iommu_bits; /* in place of 4 and 48 */
	bool no_iommu;
};

/* Applies a list such as "loss=0.05,seed=7" to @faults. Refuses with words that name the item. */
int faults_parse(const char *list, struct faults *faults);

/* Describes every fault, for people. */
void faults_print_help(FILE *stream);

#endif
