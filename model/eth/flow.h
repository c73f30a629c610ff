/* SPDX-License-Identifier: MIT */
/*
 * Flow tables. A table is a sparse array of entries, and a group is a run of its indices with one
 * mask. An entry matches a frame whose fields equal its value under that mask, and the lowest
 * index wins. Misses lead only to tables of a higher level, as do entries unless told not to.
 */
#ifndef MODEL_ETH_FLOW_H
#define MODEL_ETH_FLOW_H

#include "model/eth/internal.h"
#include "util/tree.h"

/* The part of fte_match_param that this card can match. */
union flow_key {
	struct {
		struct prm_fte_match_set_lyr_2_4 outer;
		struct prm_fte_match_set_misc misc;
	};
	uint64_t words[(sizeof(struct prm_fte_match_set_lyr_2_4) +
			sizeof(struct prm_fte_match_set_misc)) /
		       sizeof(uint64_t)];
};

struct flow_table {
	struct eth_object object;
	enum prm_flow_table_type type;
	struct flow_table *miss; /* NULL if a miss takes the default action */
	struct tree groups, entries; /* by index */
	struct prm_flow_table_context context;
};

struct flow_group {
	struct eth_object object;
	struct flow_table *table;
	struct range indices;
	struct tree by_value; /* its entries, by the hash of their values */
	unsigned int criteria;
	union flow_key mask;
};

struct flow_actions {
	uint32_t flags, tag;
	struct eth_flow_counter *counter;
	struct eth_reformat *reformat;
	struct flow_table *next;
	uint32_t tir_count;
	struct eth_tir *tirs[1 << ETH_LOG_MAX_DESTINATIONS];
};

struct flow_entry {
	struct range index, hash;
	struct flow_group *group;
	union flow_key value;
	struct flow_actions actions;
};

/* flow_table.c. Both are NULL, and have refused with BAD_RES_ERR, if there is no such table. */
struct flow_table *flow_table_named(struct model *model, const struct command *command);
struct flow_table *flow_table_after(struct model *model, const struct flow_table *from,
				    uint32_t number, bool any_level);

/* Copies the parts of @param that @criteria enables. False if the card cannot match them all. */
bool flow_key_read(union flow_key *key, const struct prm_fte_match_param *param,
		   unsigned int criteria);

/* steering.c */
uint64_t flow_key_hash(const union flow_key *key);

/* Sets each bit that the card takes from a frame. */
void flow_key_of_all_fields(union flow_key *key);

#endif
