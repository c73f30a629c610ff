/* SPDX-License-Identifier: MIT */
/* Port queries. Nothing is cached, since a subnet manager may change any of it. */
#include "verbs/port.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "hca/cancel.h"
#include "prm/link.h"
#include "prm/management.h"
#include "util/clock.h"
#include "verbs/roce.h"
#include "verbs/subnet.h"

#define DEFAULT_PKEY 0xffff
#define PHYSICAL_STATE_DISABLED 3
#define PHYSICAL_STATE_LINK_UP 5

/* What an IP packet holds besides the payload: IPv6, UDP and the transport's headers. */
#define ROCE_OVERHEAD 96

/* An open that has waited this long for the port says so. */
#define LONG_WAIT (2 * NS_PER_S)
#define WAIT_POLL_US 10000

enum { WIDTH_1X = 1, WIDTH_4X = 2, WIDTH_8X = 4, WIDTH_12X = 8, WIDTH_2X = 16 };
enum { SDR = 1, DDR = 2, QDR = 4, FDR = 16, EDR = 32, HDR = 64, NDR = 128 };

/* Verbs give an Ethernet link as the InfiniBand link of the same rate. */
static const struct {
	uint32_t modes, extended_modes;
	uint8_t width, speed;
} ethernet_rates[] = {
	{ PTYS_1G, PTYS_EXT_1G, WIDTH_1X, SDR },
	{ 0, PTYS_EXT_5G, WIDTH_1X, DDR },
	{ PTYS_10G, PTYS_EXT_10G, WIDTH_1X, QDR },
	{ PTYS_25G, PTYS_EXT_25G, WIDTH_1X, EDR },
	{ PTYS_40G, PTYS_EXT_40G, WIDTH_4X, QDR },
	{ PTYS_50G, PTYS_EXT_50G, WIDTH_1X, HDR },
	{ PTYS_56G, 0, WIDTH_4X, FDR },
	{ PTYS_100G, PTYS_EXT_100G, WIDTH_4X, EDR },
	{ 0, PTYS_EXT_200G, WIDTH_4X, HDR },
	{ 0, PTYS_EXT_400G, WIDTH_4X, NDR },
};

static int query_infiniband_vport(struct hca *hca, struct prm_hca_vport_context *vport)
{
	struct prm_query_hca_vport_context_in in = { 0 };
	struct prm_query_hca_vport_context_out out = { 0 };
	int error = hca_run(hca, QUERY_HCA_VPORT_CONTEXT, &in, &out);

	*vport = *prm_child(query_hca_vport_context_out, &out, hca_vport_context);
	return error;
}

static int identify_infiniband(struct adapter *adapter)
{
	struct prm_hca_vport_context vport;
	int error = query_infiniband_vport(adapter->hca, &vport);

	adapter->node_guid = htobe64(prm_get64(hca_vport_context, &vport, node_guid));
	adapter->system_guid = htobe64(prm_get64(hca_vport_context, &vport, system_image_guid));
	adapter->grh_required = prm_get(hca_vport_context, &vport, grh_required);
	return error;
}

static int identify_ethernet(struct adapter *adapter)
{
	struct prm_nic_vport_context vport;
	int error = net_query_vport(adapter->hca, &vport);
	uint8_t link_local[16];

	error = error ?: roce_create(adapter->hca, &vport, &adapter->roce);
	if (error)
		return error;
	adapter->node_guid = htobe64(prm_get64(nic_vport_context, &vport, node_guid));
	adapter->system_guid = htobe64(prm_get64(nic_vport_context, &vport, system_image_guid));
	adapter->grh_required = true;

	/* A new virtual function has no GUID, which programs take for no device. */
	inet_link_local(roce_net(adapter->roce)->mac, link_local);
	if (!adapter->node_guid)
		memcpy(&adapter->node_guid, link_local + sizeof(__be64), sizeof(__be64));
	return 0;
}

int port_identify(struct adapter *adapter)
{
	if (hca_cap(adapter->hca, port_type) == PRM_CAP_PORT_TYPE_ETH)
		return identify_ethernet(adapter);
	return hca_cap(adapter->hca, ib_virt) ? identify_infiniband(adapter)
					      : subnet_identify(adapter);
}

unsigned int port_gid_count(const struct adapter *adapter)
{
	if (adapter->roce)
		return roce_table_size(adapter->roce);
	return 8U << min_u64(hca_cap(adapter->hca, gid_table_size), 5);
}

unsigned int port_pkey_count(const struct adapter *adapter)
{
	return adapter->roce ? 1 : 128U << min_u64(hca_cap(adapter->hca, pkey_table_size), 5);
}

/* The largest MTU of the transport that fits in @bytes. */
static enum ibv_mtu mtu_within(uint32_t bytes, uint32_t overhead)
{
	enum ibv_mtu mtu = IBV_MTU_4096;

	while (mtu > IBV_MTU_256 && (128U << mtu) + overhead > bytes)
		mtu--;
	return mtu;
}

static int query_infiniband_mtu(struct hca *hca, struct ibv_port_attr *attr)
{
	struct prm_pmtu_reg pmtu = { 0 };
	int error;

	prm_set(pmtu_reg, &pmtu, local_port, PORT_NUMBER);
	error = hca_access_register(hca, PRM_REG_PMTU, false, &pmtu, sizeof(pmtu));
	attr->max_mtu = mtu_within(prm_get(pmtu_reg, &pmtu, max_mtu), 0);
	attr->active_mtu = mtu_within(prm_get(pmtu_reg, &pmtu, oper_mtu), 0);
	return error;
}

static int query_link(struct hca *hca, uint32_t protocol, struct prm_ptys_reg *ptys)
{
	*ptys = (struct prm_ptys_reg){ 0 };
	prm_set(ptys_reg, ptys, local_port, PORT_NUMBER);
	prm_set(ptys_reg, ptys, proto_mask, protocol);
	return hca_access_register(hca, PRM_REG_PTYS, false, ptys, sizeof(*ptys));
}

static int query_infiniband(struct hca *hca, struct ibv_port_attr *attr)
{
	/* In the order of the card's bits. */
	static const uint8_t widths[] = { WIDTH_1X, WIDTH_2X, WIDTH_4X, WIDTH_8X, WIDTH_12X };
	struct prm_hca_vport_context vport;
	struct prm_pvlc_reg lanes = { 0 };
	struct prm_ptys_reg ptys;
	int error = query_infiniband_vport(hca, &vport);

	prm_set(pvlc_reg, &lanes, local_port, PORT_NUMBER);
	if (!error)
		error = hca_access_register(hca, PRM_REG_PVLC, false, &lanes, sizeof(lanes));
	if (!error)
		error = query_link(hca, PRM_PTYS_IB, &ptys);
	if (error)
		return error;

	attr->max_vl_num = prm_get(pvlc_reg, &lanes, vl_hw_cap);
	attr->state = prm_get(hca_vport_context, &vport, vport_state);
	attr->phys_state = prm_get(hca_vport_context, &vport, port_physical_state);
	attr->port_cap_flags = prm_get(hca_vport_context, &vport, cap_mask1);
	attr->lid = prm_get(hca_vport_context, &vport, lid);
	attr->lmc = prm_get(hca_vport_context, &vport, lmc);
	attr->sm_lid = prm_get(hca_vport_context, &vport, sm_lid);
	attr->sm_sl = prm_get(hca_vport_context, &vport, sm_sl);
	attr->subnet_timeout = prm_get(hca_vport_context, &vport, subnet_timeout);
	attr->init_type_reply = prm_get(hca_vport_context, &vport, init_type_reply);
	attr->bad_pkey_cntr = prm_get(hca_vport_context, &vport, pkey_violation_counter);
	attr->qkey_viol_cntr = prm_get(hca_vport_context, &vport, qkey_violation_counter);
	if (attr->port_cap_flags & IBV_PORT_CAP_MASK2_SUP)
		attr->port_cap_flags2 = prm_get(hca_vport_context, &vport, cap_mask2);

	attr->active_speed = prm_get(ptys_reg, &ptys, ib_proto_oper);
	for (size_t bit = 0; bit < ARRAY_SIZE(widths); bit++)
		if (prm_get(ptys_reg, &ptys, ib_link_width_oper) & 1U << bit)
			attr->active_width = widths[bit];
	return query_infiniband_mtu(hca, attr);
}

static int query_ethernet(struct hca *hca, struct ibv_port_attr *attr)
{
	struct prm_nic_vport_context vport;
	struct prm_ptys_reg ptys;
	struct net_mtu mtu;
	bool up;
	int error = net_query_vport(hca, &vport) ?: net_query_link(hca, &up);

	error = error ?: net_query_mtu(hca, &mtu);
	if (error)
		return error;

	/* The rate is the physical port's, which a virtual function may not be told. */
	if (query_link(hca, PRM_PTYS_EN, &ptys))
		ptys = (struct prm_ptys_reg){ 0 };
	attr->max_mtu = mtu_within(mtu.most, ROCE_OVERHEAD);
	attr->active_mtu = mtu_within(mtu.now, ROCE_OVERHEAD);
	attr->state = up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
	attr->phys_state = up ? PHYSICAL_STATE_LINK_UP : PHYSICAL_STATE_DISABLED;
	attr->port_cap_flags = IBV_PORT_IP_BASED_GIDS;
	attr->max_vl_num = 1; /* lane 0 alone */
	attr->qkey_viol_cntr = prm_get(nic_vport_context, &vport, qkey_violation_counter);

	attr->active_width = WIDTH_1X;
	attr->active_speed = SDR;
	for (size_t i = 0; i < ARRAY_SIZE(ethernet_rates); i++) {
		if (prm_get(ptys_reg, &ptys, eth_proto_oper) & ethernet_rates[i].modes ||
		    prm_get(ptys_reg, &ptys, ext_eth_proto_oper) &
			    ethernet_rates[i].extended_modes) {
			attr->active_width = ethernet_rates[i].width;
			attr->active_speed = ethernet_rates[i].speed;
		}
	}
	return 0;
}

int port_query(struct adapter *adapter, unsigned int port, struct ibv_port_attr *attr)
{
	int error = port_check(port);

	if (error)
		return error;
	*attr = (struct ibv_port_attr){
		.gid_tbl_len = (int)port_gid_count(adapter),
		.pkey_tbl_len = port_pkey_count(adapter),
		.max_msg_sz = 1U << hca_cap(adapter->hca, log_max_msg),
		.link_layer = adapter->roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND,
		.flags = adapter->grh_required ? IBV_QPF_GRH_REQUIRED : 0,
	};
	if (adapter->roce)
		return query_ethernet(adapter->hca, attr);
	return hca_cap(adapter->hca, ib_virt) ? query_infiniband(adapter->hca, attr)
					      : subnet_query_port(adapter->hca, attr);
}

static const char *why_inactive(const struct ibv_port_attr *attr)
{
	return attr->state == IBV_PORT_DOWN ? "its link is down; check the cable and the switch"
					    : "no subnet manager has made it active";
}

/*
 * vfio-pci resets the function at each open, so the link has to train again, and on InfiniBand a
 * subnet manager has to find it. Programs look at the port once, and quit if it is not active.
 */
static void await_link(struct adapter *adapter, uint64_t patience)
{
	const char *name = adapter->hca->card.name;
	const uint64_t began = clock_now();
	struct ibv_port_attr attr;
	bool told = false;

	for (uint64_t waited; (waited = clock_now() - began) < patience; usleep(WAIT_POLL_US)) {
		if (port_query(adapter, PORT_NUMBER, &attr) || attr.state == IBV_PORT_ACTIVE)
			break;
		if (waited >= LONG_WAIT && !told)
			log_line("%s: waiting up to %" PRIu64
				 " ms (--link-wait-ms) for the port: %s",
				 name, patience / NS_PER_MS, why_inactive(&attr));
		told = waited >= LONG_WAIT;
	}
}

int port_open(struct adapter *adapter)
{
	hold_cancellation();
	uint64_t patience_ms;
	int error = net_read_link_wait(&patience_ms);
	bool first;

	pthread_mutex_lock(&adapter->lock);
	first = list_empty(&adapter->contexts);
	pthread_mutex_unlock(&adapter->lock);
	if (!error && adapter->roce)
		error = net_open(roce_net(adapter->roce));
	if (!error && first && !(adapter->hca->flags & HCA_OPEN_LINK_DOWN))
		await_link(adapter, patience_ms * NS_PER_MS);

	/* Port events go only to contexts, and there was none during the wait. */
	if (!error && first && adapter->roce)
		net_link_up(roce_net(adapter->roce));
	return error;
}

static int query_infiniband_gid(struct hca *hca, unsigned int index, union ibv_gid *gid)
{
	struct prm_query_hca_vport_gid_in in = { 0 };
	struct {
		struct prm_query_hca_vport_gid_out header;
		union ibv_gid gid;
	} out = { 0 };
	int error;

	prm_set(query_hca_vport_gid_in, &in, gid_index, index);
	error = hca_run(hca, QUERY_HCA_VPORT_GID, &in, &out);
	*gid = out.gid;
	return error;
}

int port_query_gid(struct adapter *adapter, unsigned int port, unsigned int index,
		   struct ibv_gid_entry *entry)
{
	int error = port_check(port);

	if (error)
		return error;
	if (index >= port_gid_count(adapter))
		return refuse(EINVAL, "GID index %u is past the table of %u", index,
			      port_gid_count(adapter));
	*entry = (struct ibv_gid_entry){ .gid_index = index, .port_num = port };
	if (adapter->roce)
		return roce_query_gid(adapter->roce, index, entry);
	entry->gid_type = IBV_GID_TYPE_IB;
	error = hca_cap(adapter->hca, ib_virt)
			? query_infiniband_gid(adapter->hca, index, &entry->gid)
			: subnet_query_gid(adapter->hca, index, &entry->gid);
	return error || entry->gid.global.interface_id ? error : -ENODATA;
}

int port_find_gid(struct adapter *adapter, const union ibv_gid *gid, enum ibv_gid_type type)
{
	for (unsigned int index = 0; index < port_gid_count(adapter); index++) {
		struct ibv_gid_entry entry;
		int error = port_query_gid(adapter, PORT_NUMBER, index, &entry);

		if (error && error != -ENODATA)
			return error;
		if (!error && entry.gid_type == type &&
		    !memcmp(entry.gid.raw, gid->raw, sizeof(gid->raw)))
			return (int)index;
	}
	return refuse(ENOENT, "the packet was sent to a GID that the port does not have");
}

int port_query_pkey(struct adapter *adapter, unsigned int port, unsigned int index, __be16 *pkey)
{
	struct prm_query_hca_vport_pkey_in in = { 0 };
	struct {
		struct prm_query_hca_vport_pkey_out header;
		struct prm_pkey pkey;
	} out = { 0 };
	int error = port_check(port);

	if (error)
		return error;
	if (index >= port_pkey_count(adapter))
		return refuse(EINVAL, "P_Key index %u is past the table of %u", index,
			      port_pkey_count(adapter));
	if (adapter->roce) {
		*pkey = htobe16(DEFAULT_PKEY);
		return 0;
	}
	if (!hca_cap(adapter->hca, ib_virt))
		return subnet_query_pkey(adapter->hca, index, pkey);
	prm_set(query_hca_vport_pkey_in, &in, pkey_index, index);
	error = hca_run(adapter->hca, QUERY_HCA_VPORT_PKEY, &in, &out);
	if (!error)
		*pkey = htobe16(prm_get(pkey, &out.pkey, pkey));
	return error;
}
