/* SPDX-License-Identifier: MIT */
/*
 * Gives programs' rules their places in the card's flow tables. As in Linux's fs_core, each stage
 * is a table, made on first use, whose misses go on to the next:
 *
 *   root -> sniffers -> priority 0, not trapping -> priority 0 -> ... -> the two defaults -> last
 *
 * The root and the last table on receive are those of net/net.h. Rules of one stage with one mask
 * share groups. Those with one value as well share an entry, which leads to all their destinations.
 */
#ifndef VERBS_STEERING_H
#define VERBS_STEERING_H

#include "net/flow.h"
#include "verbs/adapter.h"

/* As many as Linux has: MLX5_BY_PASS_NUM_REGULAR_PRIOS. */
#define STEERING_PRIORITIES 16

enum {
	STAGE_SNIFFER,
	STAGE_FIRST_PRIORITY,
	STAGE_MULTICAST_DEFAULT = STAGE_FIRST_PRIORITY + 2 * STEERING_PRIORITIES,
	STAGE_DEFAULT,
	STEERING_STAGES,
};

struct rule {
	enum prm_flow_table_type direction;
	unsigned int stage;
	bool passes_on; /* the next stage sees the frame too */
	struct prm_fte_match_param mask, value;
	struct flow_action action; /* without destinations */
	struct prm_dest_format_struct destination; /* if the action forwards */

	/* These are steering's. */
	struct list link;
	struct steering_entry *entry;
};

/* -EEXIST if a rule with the same match acts otherwise. @rule must stay until it is removed. */
int steering_add(struct adapter *adapter, struct rule *rule);

/* After a failure the rule is still in force. */
int steering_remove(struct adapter *adapter, struct rule *rule);

#endif
