/* SPDX-License-Identifier: MIT */
/* Flow tables, groups and entries, as in fs_cmd.c of Linux's mlx5_core. */
#include "net/flow.h"

#include "util/heap.h"
#include "util/log.h"

#define CHANGES(name) (1U << PRM_SET_FTE_MODIFY_ENABLE_MASK_##name)

/* Every command on a table, a group or an entry names the table in the same place. */
static void name_table(void *in, struct flow_table_id table)
{
	prm_set(delete_fte_in, (struct prm_delete_fte_in *)in, table_type, table.type);
	prm_set(delete_fte_in, (struct prm_delete_fte_in *)in, table_id, table.number);
}

static void describe_miss(struct prm_flow_table_context *context, const struct flow_table_id *miss)
{
	if (!miss)
		return;
	prm_set(flow_table_context, context, table_miss_action, PRM_FLOW_TABLE_MISS_ACTION_FWD);
	prm_set(flow_table_context, context, table_miss_id, miss->number);
}

int flow_table_create(struct hca *hca, enum prm_flow_table_type type, unsigned int level,
		      unsigned int log_size, bool reformat, const struct flow_table_id *miss,
		      struct flow_table_id *table)
{
	struct prm_create_flow_table_in in = { 0 };
	struct prm_create_flow_table_out out = { 0 };
	struct prm_flow_table_context *context =
		prm_child(create_flow_table_in, &in, flow_table_context);
	int error;

	prm_set(create_flow_table_in, &in, table_type, type);
	prm_set(flow_table_context, context, level, level);
	prm_set(flow_table_context, context, log_size, log_size);
	prm_set(flow_table_context, context, reformat_en, reformat);
	describe_miss(context, miss);
	error = hca_run(hca, CREATE_FLOW_TABLE, &in, &out);
	if (!error)
		*table = (struct flow_table_id){ type,
						 prm_get(create_flow_table_out, &out, table_id) };
	return error;
}

int flow_table_set_miss(struct hca *hca, struct flow_table_id table,
			const struct flow_table_id *miss)
{
	struct prm_modify_flow_table_in in = { 0 };
	struct prm_modify_flow_table_out out;

	name_table(&in, table);
	prm_set(modify_flow_table_in, &in, modify_field_select,
		PRM_MODIFY_FLOW_TABLE_MISS_TABLE_ID);
	describe_miss(prm_child(modify_flow_table_in, &in, flow_table_context), miss);
	return hca_run(hca, MODIFY_FLOW_TABLE, &in, &out);
}

int flow_table_set_root(struct hca *hca, struct flow_table_id table)
{
	struct prm_set_flow_table_root_in in = { 0 };
	struct prm_set_flow_table_root_out out;

	name_table(&in, table);
	return hca_run(hca, SET_FLOW_TABLE_ROOT, &in, &out);
}

int flow_group_create(struct hca *hca, struct flow_table_id table, uint32_t first, uint32_t count,
		      unsigned int criteria, const struct prm_fte_match_param *mask,
		      uint32_t *group)
{
	struct prm_create_flow_group_in *in = heap_alloc(sizeof(*in));
	struct prm_create_flow_group_out out = { 0 };
	int error;

	if (!in)
		return refuse(ENOMEM, "out of memory");
	name_table(in, table);
	prm_set(create_flow_group_in, in, start_flow_index, first);
	prm_set(create_flow_group_in, in, end_flow_index, first + count - 1);
	prm_set(create_flow_group_in, in, match_criteria_enable, criteria);
	*prm_child(create_flow_group_in, in, match_criteria) = *mask;
	error = hca_run(hca, CREATE_FLOW_GROUP, in, &out);
	if (!error)
		*group = prm_get(create_flow_group_out, &out, group_id);
	heap_free(in);
	return error;
}

/* The counter follows the destinations, in one list. */
static void describe_action(struct prm_flow_context *context, const struct flow_action *action)
{
	struct prm_dest_format_struct *list = prm_bytes(flow_context, context, destination);
	struct prm_flow_counter_list *counter = (void *)&list[action->destination_count];

	prm_set(flow_context, context, action, action->flags);
	prm_set(flow_context, context, flow_tag, action->tag);
	prm_set(flow_context, context, destination_list_size, action->destination_count);
	for (uint32_t i = 0; i < action->destination_count; i++)
		list[i] = action->destinations[i];
	if (action->flags & PRM_FLOW_CONTEXT_ACTION_PACKET_REFORMAT)
		prm_set(flow_context, context, packet_reformat_id, action->reformat);
	if (action->flags & PRM_FLOW_CONTEXT_ACTION_COUNT) {
		prm_set(flow_context, context, flow_counter_list_size, 1);
		prm_set(flow_counter_list, counter, flow_counter_id, action->counter);
	}
}

int flow_entry_set(struct hca *hca, struct flow_table_id table, uint32_t group, uint32_t index,
		   const struct prm_fte_match_param *value, const struct flow_action *action,
		   bool replace)
{
	const size_t listed =
		action->destination_count + !!(action->flags & PRM_FLOW_CONTEXT_ACTION_COUNT);
	const size_t length =
		sizeof(struct prm_set_fte_in) + listed * sizeof(struct prm_dest_format_struct);
	struct prm_set_fte_in *in = heap_alloc(length);
	struct prm_flow_context *context;
	int error;

	if (!in)
		return refuse(ENOMEM, "out of memory");
	name_table(in, table);
	prm_set(set_fte_in, in, flow_index, index);
	if (replace) {
		hca_set_op_mod(in, 1);
		prm_set(set_fte_in, in, modify_enable_mask,
			CHANGES(ACTION) | CHANGES(FLOW_TAG) | CHANGES(DESTINATION_LIST) |
				CHANGES(FLOW_COUNTERS));
	}
	context = prm_child(set_fte_in, in, flow_context);
	prm_set(flow_context, context, group_id, group);
	*prm_child(flow_context, context, match_value) = *value;
	describe_action(context, action);
	error = hca_exec(hca, PRM_CMD_OP_SET_FLOW_TABLE_ENTRY, in, length, NULL, 0);
	heap_free(in);
	return error;
}

static int destroy(struct hca *hca, enum prm_command opcode, struct flow_table_id table, void *in)
{
	int error;

	if (hca_dead(hca))
		return 0;
	name_table(in, table);
	error = hca_exec(hca, opcode, in, sizeof(struct prm_delete_fte_in), NULL, 0);
	return hca_dead(hca) ? 0 : error;
}

int flow_entry_delete(struct hca *hca, struct flow_table_id table, uint32_t index)
{
	struct prm_delete_fte_in in = { 0 };

	prm_set(delete_fte_in, &in, flow_index, index);
	return destroy(hca, PRM_CMD_OP_DELETE_FLOW_TABLE_ENTRY, table, &in);
}

int flow_group_destroy(struct hca *hca, struct flow_table_id table, uint32_t group)
{
	struct prm_destroy_flow_group_in in = { 0 };

	prm_set(destroy_flow_group_in, &in, group_id, group);
	return destroy(hca, PRM_CMD_OP_DESTROY_FLOW_GROUP, table, &in);
}

int flow_table_destroy(struct hca *hca, struct flow_table_id table)
{
	struct prm_destroy_flow_table_in in = { 0 };

	return destroy(hca, PRM_CMD_OP_DESTROY_FLOW_TABLE, table, &in);
}
