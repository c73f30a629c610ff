/* SPDX-License-Identifier: MIT */
/* The commands of flow tables and their groups. */
#include <string.h>

#include "model/eth/flow.h"
#include "util/heap.h"

#define CRITERION_SIZE sizeof(struct prm_fte_match_set_lyr_2_4)

/* Each command on a table, a group or an entry has these fields in the same place. */
static int check_type(struct model *model, const struct command *command)
{
	const struct prm_delete_fte_in *in = command->in;

	if (prm_get(delete_fte_in, in, other_vport) ||
	    prm_get(delete_fte_in, in, table_type) >= ETH_TABLE_TYPES)
		return bad_parameter(model,
				     "this card has only its own receive and transmit tables");
	return PRM_CMD_STAT_OK;
}

static struct flow_table *find(struct model *model, unsigned int type, uint32_t number)
{
	struct flow_table *table = eth_object_find(model, ETH_FLOW_TABLE, number);

	if (!table || table->type == type)
		return table;
	card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "flow table %#x has type %u, not %u", number,
		    table->type, type);
	return NULL;
}

struct flow_table *flow_table_named(struct model *model, const struct command *command)
{
	const struct prm_delete_fte_in *in = command->in;

	if (check_type(model, command))
		return NULL;
	return find(model, prm_get(delete_fte_in, in, table_type),
		    prm_get(delete_fte_in, in, table_id));
}

static unsigned int level_of(const struct flow_table *table)
{
	return prm_get(flow_table_context, &table->context, level);
}

struct flow_table *flow_table_after(struct model *model, const struct flow_table *from,
				    uint32_t number, bool any_level)
{
	struct flow_table *table = find(model, from->type, number);

	if (!table || any_level || level_of(table) > level_of(from))
		return table;
	card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR,
		    "a table of level %u cannot lead to table %#x, of level %u", level_of(from),
		    number, level_of(table));
	return NULL;
}

static int set_miss(struct model *model, struct flow_table *table,
		    const struct prm_flow_table_context *context)
{
	unsigned int action = prm_get(flow_table_context, context, table_miss_action);
	uint32_t number = prm_get(flow_table_context, context, table_miss_id);
	struct flow_table *miss = NULL;

	if (action > PRM_FLOW_TABLE_MISS_ACTION_FWD)
		return bad_parameter(model, "this card has no miss action %u", action);
	if (action == PRM_FLOW_TABLE_MISS_ACTION_FWD) {
		miss = flow_table_after(model, table, number, false);
		if (!miss)
			return PRM_CMD_STAT_BAD_RES_ERR;
		miss->object.users++;
	}
	if (table->miss)
		table->miss->object.users--;
	table->miss = miss;
	prm_set(flow_table_context, &table->context, table_miss_action, action);
	prm_set(flow_table_context, &table->context, table_miss_id, number);
	return PRM_CMD_STAT_OK;
}

static int create_flow_table(struct model *model, struct command *command)
{
	const struct prm_create_flow_table_in *in = command->in;
	const struct prm_flow_table_context *context =
		prm_child(create_flow_table_in, in, flow_table_context);
	struct prm_create_flow_table_out *out = command->out;
	int status = check_type(model, command);
	struct flow_table *table;

	if (status)
		return status;
	if (prm_get(flow_table_context, context, decap_en) ||
	    prm_get(flow_table_context, context, sw_owner) ||
	    prm_get(flow_table_context, context, termination_table))
		return bad_parameter(model, "this card has no decapsulation, software steering or "
					    "termination tables");
	if (prm_get(flow_table_context, context, level) > ETH_MAX_LEVEL ||
	    prm_get(flow_table_context, context, log_size) > ETH_LOG_MAX_TABLE_SIZE)
		return bad_parameter(model, "a flow table has at most level %u, and 2^%u entries",
				     ETH_MAX_LEVEL, ETH_LOG_MAX_TABLE_SIZE);

	/* Linux's mlx5_chains_create_table() tells of this rule. */
	if (!prm_get(flow_table_context, context, level) &&
	    eth_of(model)->has_level_0[prm_get(create_flow_table_in, in, table_type)])
		return card_refuse(model, PRM_CMD_STAT_RES_BUSY,
				   "there is already a table of level 0");
	table = eth_object_create(model, ETH_FLOW_TABLE, sizeof(*table));
	if (!table)
		return PRM_CMD_STAT_LIM_ERR;
	table->type = prm_get(create_flow_table_in, in, table_type);
	table->context = *context;
	status = set_miss(model, table, context);
	if (status) {
		eth_object_free(model, &table->object);
		return status;
	}

	/* It needs no SET_FLOW_TABLE_ROOT, which Caladan never sends. */
	if (!level_of(table)) {
		eth_of(model)->roots[table->type] = table;
		eth_of(model)->has_level_0[table->type] = true;
	}
	prm_set(create_flow_table_out, out, table_id, table->object.number);
	return PRM_CMD_STAT_OK;
}

static int modify_flow_table(struct model *model, struct command *command)
{
	const struct prm_modify_flow_table_in *in = command->in;
	struct flow_table *table = flow_table_named(model, command);

	if (!table)
		return PRM_CMD_STAT_BAD_RES_ERR;
	if (prm_get(modify_flow_table_in, in, modify_field_select) !=
	    PRM_MODIFY_FLOW_TABLE_MISS_TABLE_ID)
		return bad_parameter(model, "only a table's miss action can be changed");
	return set_miss(model, table, prm_child(modify_flow_table_in, in, flow_table_context));
}

static int query_flow_table(struct model *model, struct command *command)
{
	struct prm_query_flow_table_out *out = command->out;
	const struct flow_table *table = flow_table_named(model, command);

	if (!table)
		return PRM_CMD_STAT_BAD_RES_ERR;
	*prm_child(query_flow_table_out, out, flow_table_context) = table->context;
	return PRM_CMD_STAT_OK;
}

static int set_flow_table_root(struct model *model, struct command *command)
{
	struct flow_table *table = flow_table_named(model, command);

	if (!table)
		return PRM_CMD_STAT_BAD_RES_ERR;
	if (command->op_mod)
		return card_refuse(
			model, PRM_CMD_STAT_BAD_OP_ERR,
			"a root goes only when its table is destroyed, or another is set");
	eth_of(model)->roots[table->type] = table;
	eth_of(model)->chosen_roots[table->type] = table;
	return PRM_CMD_STAT_OK;
}

/* Linux destroys its last table while that is the root. */
static int destroy_flow_table(struct model *model, struct command *command)
{
	struct flow_table *table = flow_table_named(model, command);
	struct eth *eth = eth_of(model);
	int status =
		table ? eth_object_check_unused(model, &table->object) : PRM_CMD_STAT_BAD_RES_ERR;

	if (status)
		return status;
	if (!level_of(table))
		eth->has_level_0[table->type] = false;
	if (eth->chosen_roots[table->type] == table)
		eth->chosen_roots[table->type] = NULL;
	if (eth->roots[table->type] == table)
		eth->roots[table->type] = eth->chosen_roots[table->type];
	if (table->miss)
		table->miss->object.users--;
	eth_object_free(model, &table->object);
	return PRM_CMD_STAT_OK;
}

void eth_table_forget(struct eth_object *object)
{
	struct flow_table *table = container_of(object, struct flow_table, object);

	while (table->entries.root) {
		struct range *index = table->entries.root;

		tree_remove(&table->entries, index);
		heap_free(container_of(index, struct flow_entry, index));
	}
}

bool flow_key_read(union flow_key *key, const struct prm_fte_match_param *param,
		   unsigned int criteria)
{
	static const uint8_t nothing[CRITERION_SIZE];
	const uint8_t *part = (const uint8_t *)param;
	union flow_key known;

	memset(key, 0, sizeof(*key));
	for (size_t at = 0; at < sizeof(*param); at += CRITERION_SIZE, criteria >>= 1) {
		if ((criteria & 1) && at < sizeof(*key))
			memcpy((uint8_t *)key + at, part + at, CRITERION_SIZE);
		else if ((criteria & 1) && memcmp(part + at, nothing, CRITERION_SIZE) != 0)
			return false;
	}
	flow_key_of_all_fields(&known);
	for (size_t i = 0; i < ARRAY_SIZE(key->words); i++) {
		if (key->words[i] & ~known.words[i])
			return false;
	}
	return true;
}

static int create_flow_group(struct model *model, struct command *command)
{
	const struct prm_create_flow_group_in *in = command->in;
	struct prm_create_flow_group_out *out = command->out;
	uint64_t start = prm_get(create_flow_group_in, in, start_flow_index);
	uint64_t last = prm_get(create_flow_group_in, in, end_flow_index);
	unsigned int criteria = prm_get(create_flow_group_in, in, match_criteria_enable);
	struct flow_table *table = flow_table_named(model, command);
	struct flow_group *group;
	union flow_key mask;

	if (!table)
		return PRM_CMD_STAT_BAD_RES_ERR;
	if (start > last || last >> prm_get(flow_table_context, &table->context, log_size) ||
	    tree_first(&table->groups, start, last + 1))
		return bad_parameter(model, "indices %u to %u are not free in flow table %#x",
				     (unsigned int)start, (unsigned int)last, table->object.number);
	if (prm_get(create_flow_group_in, in, group_type) ||
	    !flow_key_read(&mask, prm_child(create_flow_group_in, in, match_criteria), criteria))
		return bad_parameter(model, "this card matches only the outer L2 to L4 headers");
	group = eth_object_create(model, ETH_FLOW_GROUP, sizeof(*group));
	if (!group)
		return PRM_CMD_STAT_LIM_ERR;
	group->table = table;
	group->criteria = criteria;
	group->mask = mask;
	group->indices = (struct range){ .start = start, .end = last + 1 };
	tree_insert(&table->groups, &group->indices);
	table->object.users++;
	prm_set(create_flow_group_out, out, group_id, group->object.number);
	return PRM_CMD_STAT_OK;
}

static int destroy_flow_group(struct model *model, struct command *command)
{
	const struct prm_destroy_flow_group_in *in = command->in;
	struct flow_table *table = flow_table_named(model, command);
	struct flow_group *group;
	int status;

	if (!table)
		return PRM_CMD_STAT_BAD_RES_ERR;
	group = eth_object_get(model, ETH_FLOW_GROUP, prm_get(destroy_flow_group_in, in, group_id));
	if (!group || group->table != table)
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR,
				   "flow table %#x has no group %#x", table->object.number,
				   prm_get(destroy_flow_group_in, in, group_id));
	status = eth_object_check_unused(model, &group->object);
	if (status)
		return status;
	tree_remove(&table->groups, &group->indices);
	table->object.users--;
	eth_object_free(model, &group->object);
	return PRM_CMD_STAT_OK;
}

const struct command_handler eth_table_commands[] = {
	ETH_COMMAND(CREATE_FLOW_TABLE, create_flow_table),
	ETH_COMMAND(MODIFY_FLOW_TABLE, modify_flow_table),
	ETH_COMMAND(QUERY_FLOW_TABLE, query_flow_table),
	ETH_COMMAND(DESTROY_FLOW_TABLE, destroy_flow_table),
	ETH_COMMAND(SET_FLOW_TABLE_ROOT, set_flow_table_root),
	ETH_COMMAND(CREATE_FLOW_GROUP, create_flow_group),
	ETH_COMMAND(DESTROY_FLOW_GROUP, destroy_flow_group),
	{},
};
