/* SPDX-License-Identifier: MIT */
/* The flow tables that lead to programs' own, and giving way to a program that wants the root. */
#include "net/shared.h"
#include "util/log.h"

#define LOG_ROOT_SIZE 16
#define LOG_LAST_SIZE 2
#define MOST_LEVELS 64

#define table_cap(state, name) prm_get(flow_table_prop_layout, &(state)->net.receive_tables, name)

static int create_root(struct net_state *state)
{
	struct net_tables *tables = &state->tables;
	struct hca *hca = state->net.hca;
	int error;

	tables->log_root_size = min_u64(table_cap(state, log_max_ft_size), LOG_ROOT_SIZE);
	error = flow_table_create(hca, PRM_FLOW_TABLE_TYPE_NIC_RX, 0, tables->log_root_size, false,
				  &tables->last, &tables->root);
	if (error)
		return error;
	error = table_cap(state, modify_root) ? flow_table_set_root(hca, tables->root) : 0;
	if (error)
		flow_table_destroy(hca, tables->root);
	state->has_root = !error;
	return error;
}

int tables_create(struct net_state *state)
{
	struct net_tables *tables = &state->tables;

	if (!table_cap(state, ft_support) || !table_cap(state, identified_miss_table_mode) ||
	    table_cap(state, max_ft_level) < 2)
		return refuse(EOPNOTSUPP, "the card has no receive flow tables");
	if (state->devx_has_root && !state->has_root)
		return refuse(EBUSY, "the program has made a root flow table of its own, by DEVX");
	if (!state->has_last) {
		int error;

		tables->last_level = min_u64(table_cap(state, max_ft_level), MOST_LEVELS) - 1;
		error = flow_table_create(state->net.hca, PRM_FLOW_TABLE_TYPE_NIC_RX,
					  tables->last_level, LOG_LAST_SIZE, false, NULL,
					  &tables->last);
		if (error)
			return error;
		state->has_last = true;
	}
	return state->has_root ? 0 : create_root(state);
}

static void destroy_root(struct net_state *state)
{
	if (state->has_root && !flow_table_destroy(state->net.hca, state->tables.root))
		state->has_root = false;
}

void tables_destroy(struct net_state *state)
{
	destroy_root(state);
	if (state->has_last && !state->has_root)
		flow_table_destroy(state->net.hca, state->tables.last);
}

static int get_receive_tables(struct net_state *state, struct net_tables *tables)
{
	const int error = tables_create(state);

	if (!error) {
		state->root_users++;
		*tables = state->tables;
	}
	return error;
}

static int make_transmit_root(struct net_state *state, struct net_tables *tables)
{
	const struct prm_flow_table_prop_layout *caps = &state->net.transmit_tables;
	struct flow_table_id *root = &state->transmit_root;
	struct hca *hca = state->net.hca;
	int error;

	if (!prm_get(flow_table_prop_layout, caps, ft_support) ||
	    !prm_get(flow_table_prop_layout, caps, identified_miss_table_mode))
		return refuse(EOPNOTSUPP, "the card has no flow tables for frames that are sent");
	error = flow_table_create(hca, PRM_FLOW_TABLE_TYPE_NIC_TX, 0, 0, false, NULL, root);
	if (error)
		return error;
	*tables = (struct net_tables){
		.root = *root, .last_level = prm_get(flow_table_prop_layout, caps, max_ft_level)
	};
	if (prm_get(flow_table_prop_layout, caps, modify_root))
		error = flow_table_set_root(hca, *root);
	if (error)
		flow_table_destroy(hca, *root);
	return error;
}

int net_tables_get(struct net *net, enum prm_flow_table_type direction, struct net_tables *tables)
{
	struct net_state *state = state_of(net);
	int error;

	if (net->client)
		return client_ask(state, NET_TABLES_GET, &(uint32_t){ direction }, sizeof(uint32_t),
				  tables, sizeof(*tables));
	pthread_mutex_lock(&state->lock);
	error = direction == PRM_FLOW_TABLE_TYPE_NIC_RX ? get_receive_tables(state, tables)
							: make_transmit_root(state, tables);
	pthread_mutex_unlock(&state->lock);
	return error;
}

void net_tables_put(struct net *net, enum prm_flow_table_type direction)
{
	struct net_state *state = state_of(net);

	if (bus_inherited(net->hca->bus))
		return;
	if (net->client) {
		client_ask(state, NET_TABLES_PUT, &(uint32_t){ direction }, sizeof(uint32_t), NULL,
			   0);
		return;
	}
	pthread_mutex_lock(&state->lock);
	if (direction != PRM_FLOW_TABLE_TYPE_NIC_RX)
		flow_table_destroy(net->hca, state->transmit_root);
	else if (!--state->root_users && state->devx_has_root)
		destroy_root(state);
	pthread_mutex_unlock(&state->lock);
}

/* A table of level 0 is the root as soon as it exists, which Caladan relies on. */
static bool makes_root(const struct prm_create_flow_table_in *in, size_t inlen)
{
	uint32_t opcode;

	if (inlen < sizeof(*in) ||
	    prm_get(create_flow_table_in, in, table_type) != PRM_FLOW_TABLE_TYPE_NIC_RX ||
	    prm_get(create_flow_table_in, in, other_vport))
		return false;
	opcode = prm_get(mbox_in, (const struct prm_mbox_in *)in, opcode);
	return opcode == PRM_CMD_OP_SET_FLOW_TABLE_ROOT ||
	       (opcode == PRM_CMD_OP_CREATE_FLOW_TABLE &&
		!prm_get(flow_table_context,
			 prm_child(create_flow_table_in, in, flow_table_context), level));
}

int net_before_devx(struct net *net, const void *in, size_t inlen)
{
	struct net_state *state = state_of(net);

	if (!makes_root(in, inlen) || hca_dead(net->hca))
		return 0;
	if (net->client)
		return refuse(EBUSY, "a shared card's root flow table is its owner's, who answers "
				     "ARP through it; open the card alone to make another");
	pthread_mutex_lock(&state->lock);
	state->devx_has_root = true;
	if (!state->root_users)
		destroy_root(state);
	pthread_mutex_unlock(&state->lock);
	return 0;
}
