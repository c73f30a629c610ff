/* SPDX-License-Identifier: MIT */
/* The commands of flow table entries, and of the headers that their actions may add. */
#include <string.h>

#include "model/eth/flow.h"
#include "util/heap.h"

#define ACTION(name) PRM_FLOW_CONTEXT_ACTION_##name
#define FATES (ACTION(ALLOW) | ACTION(DROP) | ACTION(FWD_DEST))
#define CHANGES(name) (1U << PRM_SET_FTE_MODIFY_ENABLE_MASK_##name)

static int add_destination(struct model *model, const struct flow_table *table,
			   const struct prm_dest_format_struct *destination, bool any_level,
			   struct flow_actions *actions)
{
	unsigned int type = prm_get(dest_format_struct, destination, destination_type);
	uint32_t number = prm_get(dest_format_struct, destination, destination_id);
	void *found;

	if (type == PRM_IFC_FLOW_DESTINATION_TYPE_FLOW_TABLE && !actions->next)
		found = actions->next = flow_table_after(model, table, number, any_level);
	else if (type == PRM_IFC_FLOW_DESTINATION_TYPE_TIR &&
		 table->type == PRM_FLOW_TABLE_TYPE_NIC_RX)
		found = actions->tirs[actions->tir_count++] =
			eth_object_find(model, ETH_TIR, number);
	else
		return bad_parameter(model,
				     "an entry leads to one table at most, and on receive to TIRs");
	return found ? PRM_CMD_STAT_OK : PRM_CMD_STAT_BAD_RES_ERR;
}

/* The counters follow the destinations in one list. */
static int read_lists(struct model *model, const struct command *command,
		      const struct flow_table *table, unsigned int changes,
		      struct flow_actions *actions)
{
	const struct prm_set_fte_in *in = command->in;
	const struct prm_flow_context *context = prm_child(set_fte_in, in, flow_context);
	const struct prm_dest_format_struct *list = prm_bytes(flow_context, context, destination);
	uint32_t destinations = prm_get(flow_context, context, destination_list_size);
	uint32_t counters = prm_get(flow_context, context, flow_counter_list_size);
	const struct prm_flow_counter_list *counter;
	int status = PRM_CMD_STAT_OK;

	if (destinations > ARRAY_SIZE(actions->tirs) || counters > 1 ||
	    prm_get(flow_context, context, extended_destination))
		return bad_parameter(model,
				     "an entry has at most %zu plain destinations, and a counter",
				     ARRAY_SIZE(actions->tirs));
	if (command->inlen < sizeof(*in) + (destinations + counters) * sizeof(*list))
		return card_refuse(model, PRM_CMD_STAT_BAD_INP_LEN_ERR,
				   "the command is too short for its destinations and counters");
	if (changes & CHANGES(DESTINATION_LIST)) {
		actions->next = NULL;
		actions->tir_count = 0;
		for (uint32_t i = 0; i < destinations && !status; i++)
			status = add_destination(model, table, &list[i],
						 prm_get(set_fte_in, in, ignore_flow_level),
						 actions);
	}
	if (status || !(changes & CHANGES(FLOW_COUNTERS)))
		return status;
	counter = (const void *)&list[destinations];
	actions->counter = NULL;
	if (counters)
		actions->counter =
			eth_object_find(model, ETH_FLOW_COUNTER,
					prm_get(flow_counter_list, counter, flow_counter_id));
	return counters && !actions->counter ? PRM_CMD_STAT_BAD_RES_ERR : PRM_CMD_STAT_OK;
}

static int check_actions(struct model *model, const struct flow_table *table,
			 const struct flow_actions *actions)
{
	uint32_t fate = actions->flags & FATES;

	if (actions->flags & ~(FATES | ACTION(COUNT) | ACTION(PACKET_REFORMAT)))
		return bad_parameter(model, "this card lacks some of the actions %#x",
				     actions->flags);
	if (!fate || (fate & (fate - 1)))
		return bad_parameter(model, "an entry must do one of allow, drop and forward");
	if (fate == ACTION(FWD_DEST) && !actions->next && !actions->tir_count)
		return bad_parameter(model, "an entry that forwards needs a destination");
	if ((actions->flags & ACTION(COUNT)) && !actions->counter)
		return bad_parameter(model, "an entry that counts needs a counter");
	if (actions->reformat && !prm_get(flow_table_context, &table->context, reformat_en))
		return bad_parameter(model, "flow table %#x was created without reformat_en",
				     table->object.number);
	return PRM_CMD_STAT_OK;
}

/* Replaces the parts of @actions that @changes names. */
static int read_actions(struct model *model, const struct command *command,
			const struct flow_table *table, unsigned int changes,
			struct flow_actions *actions)
{
	const struct prm_set_fte_in *in = command->in;
	const struct prm_flow_context *context = prm_child(set_fte_in, in, flow_context);
	int status = read_lists(model, command, table, changes, actions);

	if (status)
		return status;
	if (changes & CHANGES(FLOW_TAG))
		actions->tag = prm_get(flow_context, context, flow_tag);
	if (changes & CHANGES(ACTION)) {
		actions->flags = prm_get(flow_context, context, action);
		actions->reformat = NULL;
		if ((actions->flags & ACTION(PACKET_REFORMAT)) &&
		    !(actions->reformat =
			      eth_object_find(model, ETH_REFORMAT,
					      prm_get(flow_context, context, packet_reformat_id))))
			return PRM_CMD_STAT_BAD_RES_ERR;
	}
	return check_actions(model, table, actions);
}

/* Adds @change to the users of all that @actions lead to. */
static void count_users(const struct flow_actions *actions, int change)
{
	for (uint32_t i = 0; i < actions->tir_count; i++)
		actions->tirs[i]->object.users += change;
	if (actions->next)
		actions->next->object.users += change;
	if (actions->counter)
		actions->counter->object.users += change;
	if (actions->reformat)
		actions->reformat->object.users += change;
}

static struct flow_entry *entry_at(const struct flow_table *table, uint64_t index)
{
	struct range *found = tree_first(&table->entries, index, index + 1);

	return found ? container_of(found, struct flow_entry, index) : NULL;
}

static int read_match(struct model *model, const struct prm_set_fte_in *in,
		      const struct flow_table *table, struct flow_entry *entry)
{
	const struct prm_flow_context *context = prm_child(set_fte_in, in, flow_context);
	uint32_t number = prm_get(flow_context, context, group_id);
	uint64_t index = prm_get(set_fte_in, in, flow_index);
	struct flow_group *group = eth_object_get(model, ETH_FLOW_GROUP, number);
	bool masked;

	if (!group || group->table != table || index < group->indices.start ||
	    index >= group->indices.end) {
		card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR,
			    "index %u of flow table %#x is not in a group %#x", (unsigned int)index,
			    table->object.number, number);
		return PRM_CMD_STAT_BAD_RES_ERR;
	}
	entry->group = group;
	masked = flow_key_read(&entry->value, prm_child(flow_context, context, match_value),
			       group->criteria);
	for (size_t i = 0; i < ARRAY_SIZE(group->mask.words); i++)
		masked &= !(entry->value.words[i] & ~group->mask.words[i]);
	if (!masked)
		return bad_parameter(model, "the entry's value has bits outside its group's mask");
	entry->index = (struct range){ .start = index, .end = index + 1 };
	entry->hash.start = flow_key_hash(&entry->value);
	entry->hash.end = entry->hash.start + 1;
	return PRM_CMD_STAT_OK;
}

static int add_entry(struct model *model, const struct command *command, struct flow_table *table)
{
	struct flow_entry *entry = heap_alloc(sizeof(*entry));
	int status;

	if (!entry)
		return card_refuse(model, PRM_CMD_STAT_NO_RES_ERR, "no memory for a flow entry");
	status = read_match(model, command->in, table, entry);
	if (!status)
		status = read_actions(model, command, table, UINT32_MAX, &entry->actions);
	if (status) {
		heap_free(entry);
		return status;
	}
	count_users(&entry->actions, 1);
	entry->group->object.users++;
	tree_insert(&table->entries, &entry->index);
	tree_insert(&entry->group->by_value, &entry->hash);
	card_account(model, sizeof(entry->value));
	return PRM_CMD_STAT_OK;
}

/* An op_mod of 1 changes the actions of an entry, as in Linux's mlx5_cmd_update_fte(). */
static int set_fte(struct model *model, struct command *command)
{
	const struct prm_set_fte_in *in = command->in;
	uint32_t index = prm_get(set_fte_in, in, flow_index);
	struct flow_table *table = flow_table_named(model, command);
	struct flow_actions actions;
	struct flow_entry *entry;
	int status;

	if (!table)
		return PRM_CMD_STAT_BAD_RES_ERR;
	if (command->op_mod > 1)
		return bad_parameter(model, "an entry can only be set or changed");
	entry = entry_at(table, index);
	if (!entry != !command->op_mod)
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_STATE_ERR,
				   "index %u of flow table %#x is %s", index, table->object.number,
				   entry ? "taken" : "empty");
	if (!entry)
		return add_entry(model, command, table);

	actions = entry->actions;
	status = read_actions(model, command, table, prm_get(set_fte_in, in, modify_enable_mask),
			      &actions);
	if (status)
		return status;
	count_users(&entry->actions, -1);
	entry->actions = actions;
	count_users(&entry->actions, 1);
	return PRM_CMD_STAT_OK;
}

static int delete_fte(struct model *model, struct command *command)
{
	const struct prm_delete_fte_in *in = command->in;
	uint32_t index = prm_get(delete_fte_in, in, flow_index);
	struct flow_table *table = flow_table_named(model, command);
	struct flow_entry *entry;

	if (!table)
		return PRM_CMD_STAT_BAD_RES_ERR;
	entry = entry_at(table, index);
	if (!entry)
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR,
				   "index %u of flow table %#x is empty", index,
				   table->object.number);
	count_users(&entry->actions, -1);
	entry->group->object.users--;
	tree_remove(&table->entries, &entry->index);
	tree_remove(&entry->group->by_value, &entry->hash);
	card_account(model, -(int64_t)sizeof(entry->value));
	heap_free(entry);
	return PRM_CMD_STAT_OK;
}

static int alloc_packet_reformat_context(struct model *model, struct command *command)
{
	const struct prm_alloc_packet_reformat_context_in *in = command->in;
	const struct prm_packet_reformat_context_in *context =
		prm_child(alloc_packet_reformat_context_in, in, packet_reformat_context);
	const uint8_t *data = prm_bytes(packet_reformat_context_in, context, reformat_data);
	uint32_t length = prm_get(packet_reformat_context_in, context, reformat_data_size);
	struct prm_alloc_packet_reformat_context_out *out = command->out;
	struct eth_reformat *reformat;

	if (prm_get(packet_reformat_context_in, context, reformat_type) !=
		    PRM_REFORMAT_TYPE_L2_TO_L2_TUNNEL ||
	    length < ETH_HLEN || length > ETH_MAX_ENCAPSULATION)
		return bad_parameter(model,
				     "this card only puts %u to %u bytes of headers before a frame",
				     ETH_HLEN, ETH_MAX_ENCAPSULATION);
	if (command->inlen < (size_t)(data - (const uint8_t *)in) + length)
		return card_refuse(model, PRM_CMD_STAT_BAD_INP_LEN_ERR,
				   "the command is too short for its headers");
	reformat = eth_object_create(model, ETH_REFORMAT, sizeof(*reformat));
	if (!reformat)
		return PRM_CMD_STAT_LIM_ERR;
	reformat->length = length;
	memcpy(reformat->bytes, data, length);
	prm_set(alloc_packet_reformat_context_out, out, packet_reformat_id,
		reformat->object.number);
	return PRM_CMD_STAT_OK;
}

static int dealloc_packet_reformat_context(struct model *model, struct command *command)
{
	const struct prm_dealloc_packet_reformat_context_in *in = command->in;
	struct eth_object *object = eth_object_find(
		model, ETH_REFORMAT,
		prm_get(dealloc_packet_reformat_context_in, in, packet_reformat_id));
	int status = eth_object_check_unused(model, object);

	if (!status)
		eth_object_free(model, object);
	return status;
}

const struct command_handler eth_entry_commands[] = {
	ETH_COMMAND(SET_FLOW_TABLE_ENTRY, set_fte),
	ETH_COMMAND(DELETE_FLOW_TABLE_ENTRY, delete_fte),
	ETH_COMMAND(ALLOC_PACKET_REFORMAT_CONTEXT, alloc_packet_reformat_context),
	ETH_COMMAND(DEALLOC_PACKET_REFORMAT_CONTEXT, dealloc_packet_reformat_context),
	{},
};
