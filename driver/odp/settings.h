/* SPDX-License-Identifier: MIT */
/* What the user and the system allow on-demand paging. */
#ifndef ODP_SETTINGS_H
#define ODP_SETTINGS_H

#include "util/base.h"

struct odp_settings {
	bool manual;
	uint64_t budget; /* bytes that may be resident */
};

/* From BAREVERBS_ODP and BAREVERBS_ODP_BUDGET. -EOPNOTSUPP if paging is turned off. */
int odp_settings_read(struct odp_settings *settings);

#endif
