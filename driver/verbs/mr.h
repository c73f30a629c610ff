/* SPDX-License-Identifier: MIT */
/* Memory regions: pinned, on demand, of device memory, or the null region. */
#ifndef VERBS_MR_H
#define VERBS_MR_H

#include "hca/mkey.h"
#include "verbs/pd.h"

#define ACCESS_REMOTE (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
#define ACCESS_REMOTE_CHANGE (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

/* What stands behind a region's key. */
struct mr_backing {
	enum { MR_NULL, MR_PINNED, MR_ON_DEMAND, MR_ON_DEVICE } kind;
	struct mkey_span span;
	uint32_t key;
	struct pinned_region pinned;
	struct odp_region *on_demand;
	struct dm *dm;
	uint64_t dm_offset;
};

struct mr {
	struct ibv_mr ibv;
	struct object object;
	struct mr_backing backing;
	struct pd *held; /* NULL for the null region, whose key belongs to no domain */
};

static inline struct mr *to_mr(const struct ibv_mr *ibv)
{
	return container_of(ibv, struct mr, ibv);
}

int mr_create(struct pd *pd, void *memory, size_t length, uint64_t iova, unsigned int access,
	      struct mr **mr);
int mr_create_on_device(struct pd *pd, struct dm *dm, uint64_t offset, size_t length,
			unsigned int access, struct mr **mr);
int mr_create_null(struct pd *pd, struct mr **mr);

/* As ibv_rereg_mr(3), except that a failure always leaves the region as it was. */
int mr_change(struct mr *mr, unsigned int flags, struct ibv_pd *pd, void *memory, size_t length,
	      unsigned int access);

#endif
