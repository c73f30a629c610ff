/* SPDX-License-Identifier: MIT */
/* The part of wqe_umr.mkey_mask that is too wide for an int. */
#ifndef PRM_UMR_H
#define PRM_UMR_H

enum {
	PRM_MKEY_MASK_RELAXED_ORDERING_READ = 1ULL << 47,
};

#endif
