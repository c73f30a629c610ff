/* SPDX-License-Identifier: MIT */
/* Memory windows and indirect keys. To the card both are lists of other keys, filled in by UMR. */
#ifndef VERBS_WINDOW_H
#define VERBS_WINDOW_H

#include "verbs/handle.h"
#include "verbs/mlx5dv.h"
#include "verbs/mr.h"

/* The card reads and writes such a list in blocks of this many entries. */
#define KLMS_PER_BLOCK (PRM_SEND_WQE_BB / sizeof(struct prm_wqe_data))

struct window {
	union {
		struct ibv_mw mw;
		struct mlx5dv_mkey mkey;
	};
	struct handle handle;
	struct pd *pd;
	uint32_t key; /* as created: binding changes its tag */
	uint32_t entries;
	bool update_tag; /* each configuration gives the key a new one */
};

int window_create(struct pd *pd, enum ibv_mw_type type, struct window **window);
int window_create_indirect(struct mlx5dv_mkey_init_attr *attr, struct window **window);

#endif
