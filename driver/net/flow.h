/* SPDX-License-Identifier: MIT */
/*
 * The commands of flow tables. A group is a range of a table's indices with one mask, and an entry
 * a value under that mask. The lowest index that matches wins. A table leads only to higher levels.
 */
#ifndef NET_FLOW_H
#define NET_FLOW_H

#include "hca/hca.h"
#include "prm/ethernet.h"

struct flow_table_id {
	enum prm_flow_table_type type;
	uint32_t number;
};

/* What an entry does. */
struct flow_action {
	uint32_t flags; /* PRM_FLOW_CONTEXT_ACTION_* */
	uint32_t tag;
	uint32_t counter, reformat; /* each only with its flag */
	const struct prm_dest_format_struct *destinations;
	uint32_t destination_count;
};

/* A frame that matches nothing goes on to @miss, if that is not NULL. */
int flow_table_create(struct hca *hca, enum prm_flow_table_type type, unsigned int level,
		      unsigned int log_size, bool reformat, const struct flow_table_id *miss,
		      struct flow_table_id *table);
int flow_table_set_miss(struct hca *hca, struct flow_table_id table,
			const struct flow_table_id *miss);
int flow_table_set_root(struct hca *hca, struct flow_table_id table);

/* @criteria has a PRM_MATCH_* bit for each part of @mask that is not all zeros. */
int flow_group_create(struct hca *hca, struct flow_table_id table, uint32_t first, uint32_t count,
		      unsigned int criteria, const struct prm_fte_match_param *mask,
		      uint32_t *group);

/* With @replace, the entry exists and only its action changes. */
int flow_entry_set(struct hca *hca, struct flow_table_id table, uint32_t group, uint32_t index,
		   const struct prm_fte_match_param *value, const struct flow_action *action,
		   bool replace);

/* As with hca_destroy(), these succeed on a card that is dead. */
int flow_entry_delete(struct hca *hca, struct flow_table_id table, uint32_t index);
int flow_group_destroy(struct hca *hca, struct flow_table_id table, uint32_t group);
int flow_table_destroy(struct hca *hca, struct flow_table_id table);

#endif
