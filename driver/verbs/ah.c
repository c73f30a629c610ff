/* SPDX-License-Identifier: MIT */
/* From a verbs address to the card's two forms of it, and back. */
#include "verbs/ah.h"

#include <netinet/in.h>
#include <netinet/ip.h>

#include "util/heap.h"
#include "util/inet.h"
#include "verbs/dc.h"
#include "verbs/port.h"
#include "verbs/roce.h"
#include "verbs/tolerate.h"

#define ETHERNET_PRIORITY_MASK 7
#define ECN_BITS 2
#define GRH_TRAFFIC_CLASS_SHIFT 20

/* Linux gives a RoCE v2 connection its route's hop limit, so programs leave theirs at 0 or 1. */
#define ROUTE_HOP_LIMIT 64

/* The card's code for a rate is the verbs code plus this, except for the rates in this table. */
#define RATE_OFFSET 5
static const enum ibv_rate low_rates[] = {
	IBV_RATE_MAX,	   IBV_RATE_56_GBPS, IBV_RATE_25_GBPS,	IBV_RATE_100_GBPS,
	IBV_RATE_200_GBPS, IBV_RATE_50_GBPS, IBV_RATE_400_GBPS,
};

/* The parts of a path that the driver derives from the verbs address. */
struct resolved {
	uint8_t mac[ETHERNET_LL_SIZE];
	uint16_t udp_port; /* 0 unless RoCE v2 */
	uint8_t traffic_class;
	uint32_t rate;
};

static uint32_t encode_rate(unsigned int rate)
{
	for (uint32_t code = 0; code < ARRAY_SIZE(low_rates); code++)
		if (low_rates[code] == rate)
			return code;
	return rate + RATE_OFFSET;
}

/* A rate that the card cannot hold gives way to the next lower code, and an unknown one to none. */
static uint32_t choose_rate(const struct hca *hca, unsigned int rate)
{
	if (rate > IBV_RATE_1200_GBPS)
		return 0;
	for (; rate >= IBV_RATE_2_5_GBPS; rate--)
		if (hca_cap(hca, stat_rate_support) & 1U << encode_rate(rate))
			return encode_rate(rate);
	return 0;
}

static int resolve_ethernet(struct adapter *adapter, const struct ibv_ah_attr *attr, uint32_t flow,
			    struct resolved *resolved)
{
	const struct ibv_global_route *grh = &attr->grh;
	struct ibv_gid_entry source;

	if (roce_query_gid(adapter->roce, grh->sgid_index, &source))
		return refuse(ENODATA, "GID index %u is empty", grh->sgid_index);
	resolved->traffic_class = grh->traffic_class ?: roce_net(adapter->roce)->settings.tos;
	if (source.gid_type == IBV_GID_TYPE_ROCE_V2) {
		if (inet_is_ipv4(source.gid.raw) != inet_is_ipv4(grh->dgid.raw) &&
		    !inet_is_multicast(grh->dgid.raw))
			return refuse(
				EINVAL,
				"of GID index %u and the destination, one is IPv4 and one IPv6",
				grh->sgid_index);
		resolved->udp_port = max_u64(
			ibv_flow_label_to_udp_sport(grh->flow_label ? grh->flow_label : flow),
			prm_get(roce_cap, &adapter->hca->caps.roce, r_roce_min_src_udp_port));
	}
	return roce_resolve(adapter->roce, &grh->dgid, resolved->mac);
}

static int resolve(struct adapter *adapter, const struct ibv_ah_attr *attr, uint32_t flow,
		   struct resolved *resolved)
{
	int error = port_check(attr->port_num);

	if (error)
		return error;

	if (adapter->grh_required && !attr->is_global)
		return refuse(EINVAL, "an address on this port needs is_global and a GID");
	if (adapter->roce && attr->grh.sgid_index >= port_gid_count(adapter))
		return refuse(EINVAL, "GID index %u is past the table of %u", attr->grh.sgid_index,
			      port_gid_count(adapter));
	*resolved = (struct resolved){ .traffic_class = attr->grh.traffic_class,
				       .rate = choose_rate(adapter->hca, attr->static_rate) };
	return adapter->roce ? resolve_ethernet(adapter, attr, flow, resolved) : 0;
}

static int write_av(struct adapter *adapter, const struct ibv_ah_attr *attr, struct prm_av *av)
{
	const struct ibv_global_route *grh = &attr->grh;
	struct resolved resolved;
	int error = resolve(adapter, attr, 0, &resolved);

	if (error)
		return error;
	prm_set(av, av, stat_rate, resolved.rate);
	if (adapter->roce) {
		prm_set(av, av, sl, (attr->sl & ETHERNET_PRIORITY_MASK) << 1);
		prm_set(av, av, rlid, resolved.udp_port);
		memcpy(prm_bytes(av, av, rmac), resolved.mac, sizeof(resolved.mac));
	} else {
		prm_set(av, av, sl, attr->sl);
		prm_set(av, av, rlid, attr->dlid);
		prm_set(av, av, mlid, attr->src_path_bits);
	}
	if (attr->is_global) {
		prm_set(av, av, grh, !adapter->roce); /* reserved where every packet has one */
		prm_set(av, av, tclass, resolved.traffic_class);
		prm_set(av, av, hop_limit, grh->hop_limit);
		prm_set(av, av, src_addr_index, grh->sgid_index);
		prm_set(av, av, flow_label, grh->flow_label);
		memcpy(prm_bytes(av, av, rgid), grh->dgid.raw, sizeof(grh->dgid.raw));
	}
	return 0;
}

static int ah_destroy(struct object *object)
{
	struct ah *ah = container_of(object, struct ah, object);
	int error = ah_unmap(ah);

	if (error)
		return error;
	if (ah->held)
		object_put(&ah->held->object);
	heap_free(ah);
	return 0;
}

static const struct object_type ah_type = { .name = "address handle", .destroy = ah_destroy };

int ah_create(struct pd *pd, const struct ibv_ah_attr *attr, struct ah **result)
{
	struct context *context = pd->object.context;
	struct prm_av av = { 0 };
	int error = write_av(context->adapter, attr, &av);
	struct ah *ah;

	if (error)
		return error;
	ah = heap_alloc(sizeof(*ah));
	if (!ah)
		return out_of_memory();
	ah->ibv = (struct ibv_ah){ .context = pd->ibv.context, .pd = &pd->ibv };
	ah->av = av;
	/* On InfiniBand, libmlx5 makes a handle without the kernel, which so never counts it. */
	ah->held = context->adapter->roce ? pd : NULL;
	if (ah->held)
		object_get(&pd->object);
	object_add(&ah->object, context, &ah_type);
	*result = ah;
	return 0;
}

/* A RoCE v2 datagram over IPv4 has its IP header in the last 20 of the 40 bytes, and no GRH. */
static bool holds_ipv4(const struct ibv_grh *grh, struct iphdr *ip)
{
	const uint8_t *bytes = (const uint8_t *)(grh + 1) - sizeof(*ip);
	uint32_t sum = 0;

	memcpy(ip, bytes, sizeof(*ip));
	if (ip->version != IPVERSION || ip->ihl != sizeof(*ip) / 4)
		return false;
	if (be32toh(grh->version_tclass_flow) >> 28 != 6)
		return true;

	/* It looks like both, so let the checksum decide. */
	for (size_t i = 0; i < sizeof(*ip); i += 2)
		sum += bytes[i] << 8 | bytes[i + 1];
	return sum % 0xffff == 0;
}

int ah_attr_from_wc(struct adapter *adapter, unsigned int port, const struct ibv_wc *wc,
		    const struct ibv_grh *grh, struct ibv_ah_attr *attr)
{
	enum ibv_gid_type type = adapter->roce ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_IB;
	int index;
	union ibv_gid ours;
	struct iphdr ip;

	*attr = (struct ibv_ah_attr){
		.dlid = wc->slid,
		.sl = wc->sl,
		.src_path_bits = wc->dlid_path_bits,
		.port_num = port,
	};
	if (!(wc->wc_flags & IBV_WC_GRH))
		return 0;
	index = port_check(port);
	if (index)
		return index;

	attr->is_global = 1;
	attr->grh.hop_limit = UINT8_MAX;
	if (adapter->roce && holds_ipv4(grh, &ip)) {
		inet_from_ipv4(attr->grh.dgid.raw, &ip.saddr);
		inet_from_ipv4(ours.raw, &ip.daddr);
		attr->grh.traffic_class = ip.tos;
	} else {
		attr->grh.dgid = grh->sgid;
		ours = grh->dgid;
		attr->grh.flow_label = be32toh(grh->version_tclass_flow) & IB_GRH_FLOWLABEL_MASK;
		attr->grh.traffic_class =
			be32toh(grh->version_tclass_flow) >> GRH_TRAFFIC_CLASS_SHIFT;
		if (adapter->roce && grh->next_hdr != IPPROTO_UDP)
			type = IBV_GID_TYPE_ROCE_V1;
	}
	index = port_find_gid(adapter, &ours, type);
	if (index < 0)
		return index == -ENOENT ? -EINVAL : index;
	attr->grh.sgid_index = index;
	return 0;
}

/* What Linux checks of a connection's path, though not of a handle's: see mlx5_set_path(). */
static int check_path(struct adapter *adapter, const struct ibv_ah_attr *attr)
{
	struct ibv_gid_entry source;

	if (attr->static_rate > IBV_RATE_1200_GBPS)
		return refuse(EINVAL, "unknown static rate %u", attr->static_rate);
	if (attr->static_rate &&
	    (attr->static_rate < IBV_RATE_2_5_GBPS || attr->static_rate > IBV_RATE_600_GBPS))
		tolerate("a path has the static rate %u, which Linux 6.1 does not know",
			 attr->static_rate);

	/* On InfiniBand the first GID is always there, and to ask for one takes commands. */
	if (adapter->roce || !attr->is_global || !attr->grh.sgid_index)
		return 0;
	return port_query_gid(adapter, PORT_NUMBER, attr->grh.sgid_index, &source);
}

void path_write_priority(const struct adapter *adapter, const struct ibv_ah_attr *attr,
			 struct prm_ads *path)
{
	if (adapter->roce)
		prm_set(ads, path, eth_prio, attr->sl & ETHERNET_PRIORITY_MASK);
	else
		prm_set(ads, path, sl, attr->sl);
}

int path_write(struct adapter *adapter, const struct ibv_ah_attr *attr, uint32_t flow,
	       struct prm_ads *path)
{
	const struct ibv_global_route *grh = &attr->grh;
	struct resolved resolved;
	int error = check_path(adapter, attr) ?: resolve(adapter, attr, flow, &resolved);

	if (error)
		return error;
	prm_set(ads, path, stat_rate, resolved.rate);
	if (adapter->roce) {
		prm_set(ads, path, rmac_47_32, mac_high(resolved.mac));
		prm_set(ads, path, rmac_31_0, mac_low(resolved.mac));
		prm_set(ads, path, eth_prio, attr->sl & ETHERNET_PRIORITY_MASK);
		prm_set(ads, path, udp_sport, resolved.udp_port);
		prm_set(ads, path, dscp,
			resolved.udp_port ? resolved.traffic_class >> ECN_BITS : 0);
	} else {
		prm_set(ads, path, rlid, attr->dlid);
		prm_set(ads, path, mlid, attr->src_path_bits);
		prm_set(ads, path, grh, attr->is_global != 0);
		prm_set(ads, path, sl, attr->sl);
	}
	if (attr->is_global) {
		prm_set(ads, path, src_addr_index, grh->sgid_index);
		prm_set(ads, path, hop_limit,
			max_u64(grh->hop_limit, resolved.udp_port ? ROUTE_HOP_LIMIT : 0));
		prm_set(ads, path, tclass, resolved.traffic_class);
		prm_set(ads, path, flow_label, grh->flow_label);
		memcpy(prm_bytes(ads, path, rgid_rip), grh->dgid.raw, sizeof(grh->dgid.raw));
	}
	return 0;
}

void path_read(const struct adapter *adapter, const struct prm_ads *path, struct ibv_ah_attr *attr)
{
	uint32_t rate = prm_get(ads, path, stat_rate);

	*attr = (struct ibv_ah_attr){
		.dlid = prm_get(ads, path, rlid),
		.sl = adapter->roce ? prm_get(ads, path, eth_prio) : prm_get(ads, path, sl),
		.src_path_bits = prm_get(ads, path, mlid),
		.static_rate = rate < ARRAY_SIZE(low_rates) ? low_rates[rate] : rate - RATE_OFFSET,
		.is_global = adapter->roce || prm_get(ads, path, grh),
		.port_num = PORT_NUMBER,
	};
	if (!attr->is_global)
		return;
	attr->grh.sgid_index = prm_get(ads, path, src_addr_index);
	attr->grh.hop_limit = prm_get(ads, path, hop_limit);
	attr->grh.traffic_class = prm_get(ads, path, tclass);
	attr->grh.flow_label = prm_get(ads, path, flow_label);
	memcpy(attr->grh.dgid.raw, prm_bytes(ads, path, rgid_rip), sizeof(attr->grh.dgid.raw));
}
