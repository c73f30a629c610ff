/* SPDX-License-Identifier: MIT */
/*
 * What the function tells the card, and so the physical function's driver, that it wants to hear.
 * A virtual function gets nothing else: see esw_update_vport_addr_list() in Linux.
 */
#include "net/internal.h"
#include "util/heap.h"
#include "util/log.h"

#define PORT 1

/* Of either list. More than the card takes, or than this, makes the function hear every MAC. */
#define LOG_LONGEST_LIST 10

#define context_of(in) prm_child(modify_nic_vport_context_in, in, nic_vport_context)
#define select_field(in, name)                 \
	prm_set(modify_nic_vport_field_select, \
		prm_child(modify_nic_vport_context_in, in, field_select), name, 1)

static int modify(struct hca *hca, struct prm_modify_nic_vport_context_in *in, size_t extra)
{
	return hca_exec(hca, PRM_CMD_OP_MODIFY_NIC_VPORT_CONTEXT, in, sizeof(*in) + extra, NULL, 0);
}

int net_query_vport(struct hca *hca, struct prm_nic_vport_context *vport)
{
	struct prm_query_nic_vport_context_in in = { 0 };
	struct prm_query_nic_vport_context_out out = { 0 };
	int error = hca_run(hca, QUERY_NIC_VPORT_CONTEXT, &in, &out);

	*vport = *prm_child(query_nic_vport_context_out, &out, nic_vport_context);
	return error;
}

int net_query_link(struct hca *hca, bool *up)
{
	struct prm_query_vport_state_in in = { 0 };
	struct prm_query_vport_state_out out = { 0 };
	int error;

	hca_set_op_mod(&in, PRM_VPORT_STATE_OP_MOD_VNIC_VPORT);
	error = hca_run(hca, QUERY_VPORT_STATE, &in, &out);
	*up = prm_get(query_vport_state_out, &out, state) == PRM_VPORT_STATE_UP;
	return error;
}

/* Writes @frame_size, unless that is 0. */
static int access_port_mtu(struct hca *hca, uint32_t frame_size, struct prm_pmtu_reg *pmtu)
{
	*pmtu = (struct prm_pmtu_reg){ 0 };
	prm_set(pmtu_reg, pmtu, local_port, PORT);
	prm_set(pmtu_reg, pmtu, admin_mtu, frame_size);
	return hca_access_register(hca, PRM_REG_PMTU, frame_size, pmtu, sizeof(*pmtu));
}

/* As mlx5e_query_mtu(), the vport's is believed if it has one; but the port's still bounds it. */
int net_query_mtu(struct hca *hca, struct net_mtu *mtu)
{
	struct prm_nic_vport_context vport;
	struct prm_pmtu_reg pmtu;
	int error = access_port_mtu(hca, 0, &pmtu) ?: net_query_vport(hca, &vport);
	uint32_t size = prm_get(pmtu_reg, &pmtu, oper_mtu);

	if (error)
		return error;
	if (prm_get(nic_vport_context, &vport, mtu))
		size = min_u64(size ?: UINT16_MAX, prm_get(nic_vport_context, &vport, mtu));
	mtu->now = max_u64(size, FRAME_OVERHEAD) - FRAME_OVERHEAD;
	mtu->most = max_u64(prm_get(pmtu_reg, &pmtu, max_mtu), FRAME_OVERHEAD) - FRAME_OVERHEAD;
	return 0;
}

/* As mlx5e_set_mtu(). */
int vport_set_mtu(struct net_state *state)
{
	const uint32_t wanted = state->net.settings.mtu;
	struct prm_modify_nic_vport_context_in in = { 0 };
	struct hca *hca = state->net.hca;
	struct prm_pmtu_reg pmtu;
	struct net_mtu mtu;
	int error = net_query_mtu(hca, &mtu);

	if (error)
		return error;
	if (wanted > mtu.most)
		return refuse(EINVAL, "--mtu (BAREVERBS_MTU): the port takes at most %u, not %u",
			      mtu.most, wanted);
	select_field(&in, mtu);
	prm_set(nic_vport_context, context_of(&in), mtu, wanted + FRAME_OVERHEAD);
	error = access_port_mtu(hca, wanted + FRAME_OVERHEAD, &pmtu) ?: modify(hca, &in, 0);
	error = error ?: net_query_mtu(hca, &mtu);
	if (!error && mtu.now < wanted)
		return refuse(EINVAL,
			      "--mtu (BAREVERBS_MTU): the port stays at %u; raise the MTU of its "
			      "physical function to %u first",
			      mtu.now, wanted);
	return error;
}

static void put_mac(struct prm_mac_address_layout *address, const uint8_t mac[6])
{
	prm_set(mac_address_layout, address, mac_addr_47_32, mac_high(mac));
	prm_set(mac_address_layout, address, mac_addr_31_0, mac_low(mac));
}

static int write_list(struct net_state *state, enum prm_address_list type)
{
	const struct mac_list *list = &state->lists[type];
	struct prm_mac_address_layout *entries;
	struct prm_modify_nic_vport_context_in *in =
		heap_alloc(sizeof(*in) + list->used * sizeof(*entries));
	uint32_t count = 0;
	int error;

	if (!in)
		return refuse(ENOMEM, "out of memory");
	entries = prm_bytes(nic_vport_context, context_of(in), current_uc_mac_address);
	for (uint32_t i = 0; i < list->used; i++)
		if (list->places[i].users)
			put_mac(&entries[count++], list->places[i].mac);
	select_field(in, addresses_list);
	prm_set(nic_vport_context, context_of(in), allowed_list_type, type);
	prm_set(nic_vport_context, context_of(in), allowed_list_size, count);
	error = modify(state->net.hca, in, count * sizeof(*entries));
	heap_free(in);
	return error;
}

/* The physical function grants this only to a virtual function that it trusts. */
static int write_overflow(struct net_state *state)
{
	struct prm_modify_nic_vport_context_in in = { 0 };

	select_field(&in, promisc);
	prm_set(nic_vport_context, context_of(&in), promisc_uc,
		state->lists[PRM_NVPRT_LIST_TYPE_UC].overflow > 0);
	prm_set(nic_vport_context, context_of(&in), promisc_mc,
		state->lists[PRM_NVPRT_LIST_TYPE_MC].overflow > 0);
	return modify(state->net.hca, &in, 0);
}

/*
 * The L2 table sorts a port's frames among its physical functions. As in mlx5_mpfs_init() and
 * mlx5e_execute_l2_action(), a card may have none, and to fail here is not fatal.
 */
static void write_l2_entry(struct hca *hca, uint32_t index, const uint8_t *mac)
{
	struct prm_set_l2_table_entry_in in = { 0 };

	if (!hca_cap(hca, eswitch_manager) || !hca_cap(hca, log_max_l2_table) ||
	    index >> hca_cap(hca, log_max_l2_table))
		return;
	prm_set(set_l2_table_entry_in, &in, table_index, index);
	if (mac)
		put_mac(prm_child(set_l2_table_entry_in, &in, mac_address), mac);
	if (hca_exec(hca, mac ? PRM_CMD_OP_SET_L2_TABLE_ENTRY : PRM_CMD_OP_DELETE_L2_TABLE_ENTRY,
		     &in, sizeof(in), NULL, 0) &&
	    mac && !hca_dead(hca))
		log_line("%s may not hear its MAC: %s", hca->card.name, log_reason());
}

static enum prm_address_list type_of(const uint8_t mac[6])
{
	return mac[0] & 1 ? PRM_NVPRT_LIST_TYPE_MC : PRM_NVPRT_LIST_TYPE_UC;
}

static struct listed_mac *find(const struct mac_list *list, const uint8_t mac[6])
{
	for (uint32_t i = 0; i < list->used; i++)
		if (list->places[i].users && !memcmp(list->places[i].mac, mac, 6))
			return &list->places[i];
	return NULL;
}

static struct listed_mac *free_place(struct mac_list *list)
{
	for (uint32_t i = 0; i < list->used; i++)
		if (!list->places[i].users)
			return &list->places[i];
	return list->used < list->size ? &list->places[list->used++] : NULL;
}

static int allocate(struct net_state *state, enum prm_address_list type)
{
	struct mac_list *list = &state->lists[type];
	const unsigned int log_size = type == PRM_NVPRT_LIST_TYPE_UC
					      ? hca_cap(state->net.hca, log_max_current_uc_list)
					      : hca_cap(state->net.hca, log_max_current_mc_list);

	list->size = 1U << min_u64(log_size, LOG_LONGEST_LIST);
	list->places = heap_array(list->size, sizeof(*list->places));
	return list->places ? 0 : refuse(ENOMEM, "out of memory");
}

int vport_add_mac(struct net_state *state, const uint8_t mac[6])
{
	const enum prm_address_list type = type_of(mac);
	struct mac_list *list = &state->lists[type];
	struct listed_mac *place = find(list, mac);
	int error = list->places ? 0 : allocate(state, type);

	if (error)
		return error;
	if (place) {
		place->users++;
		return 0;
	}
	place = free_place(list);
	if (!place) {
		error = list->overflow++ ? 0 : write_overflow(state);
		list->overflow -= error != 0;
		return error;
	}
	memcpy(place->mac, mac, sizeof(place->mac));
	place->users = 1;
	error = write_list(state, type);
	if (error)
		place->users = 0;
	else if (type == PRM_NVPRT_LIST_TYPE_UC)
		write_l2_entry(state->net.hca, place - list->places, mac);
	return error;
}

/* If a command fails, the function only hears more than it needs to. */
void vport_remove_mac(struct net_state *state, const uint8_t mac[6])
{
	const enum prm_address_list type = type_of(mac);
	struct mac_list *list = &state->lists[type];
	struct listed_mac *place = find(list, mac);

	if (!place && list->overflow && !--list->overflow)
		write_overflow(state);
	if (!place || --place->users)
		return;
	write_list(state, type);
	if (type == PRM_NVPRT_LIST_TYPE_UC)
		write_l2_entry(state->net.hca, place - list->places, NULL);
}

/* As mlx5e_vport_context_update_vlans(). */
int vport_add_vlan(struct net_state *state)
{
	struct {
		struct prm_modify_nic_vport_context_in command;
		struct prm_vlan_layout vlan;
	} in = { 0 };

	select_field(&in.command, addresses_list);
	prm_set(nic_vport_context, context_of(&in.command), allowed_list_type,
		PRM_NVPRT_LIST_TYPE_VLAN);
	prm_set(nic_vport_context, context_of(&in.command), allowed_list_size, 1);
	prm_set(vlan_layout, &in.vlan, vlan, state->net.settings.vlan);
	return hca_exec(state->net.hca, PRM_CMD_OP_MODIFY_NIC_VPORT_CONTEXT, &in, sizeof(in), NULL,
			0);
}
