/* SPDX-License-Identifier: MIT */
/* From a flow's specifications to the card's mask and value, as in Linux's parse_flow_attr(). */
#include <net/ethernet.h>
#include <netinet/in.h>
#include <string.h>

#include "verbs/flow.h"

#define FIELD_OF(name) prm_field_fte_match_set_lyr_2_4__##name
#define ECN_BITS 2
#define VLAN_CFI_SHIFT 12
#define VLAN_PRIORITY_SHIFT 13

static struct prm_fte_match_set_lyr_2_4 *outer(struct prm_fte_match_param *param)
{
	return prm_child(fte_match_param, param, outer_headers);
}

/* A field with no mask is left as it is, since an earlier specification may have implied it. */
static void match(struct rule *rule, unsigned int field, uint32_t mask, uint32_t value)
{
	if (!prm_place(mask, field))
		return;
	prm_write(outer(&rule->mask), field, mask);
	prm_write(outer(&rule->value), field, value);
}

static void match_bytes(struct rule *rule, size_t offset, const void *mask, const void *value,
			size_t length)
{
	memcpy((uint8_t *)outer(&rule->mask) + offset, mask, length);
	memcpy((uint8_t *)outer(&rule->value) + offset, value, length);
}

/* An IPv4 address takes the last bytes of its field. */
#define match_address(rule, name, spec, member)                                         \
	match_bytes(rule,                                                               \
		    prm_offset(fte_match_set_lyr_2_4, name) + sizeof(struct in6_addr) - \
			    sizeof((spec)->val.member),                                 \
		    &(spec)->mask.member, &(spec)->val.member, sizeof((spec)->val.member))

static int match_agreeing(struct rule *rule, unsigned int field, uint32_t mask, uint32_t value)
{
	if ((prm_read(outer(&rule->value), field) ^ value) & mask &
	    prm_read(outer(&rule->mask), field))
		return refuse(EINVAL, "the flow's specifications name different protocols");
	match(rule, field, mask, value);
	return 0;
}

static int match_ethernet(struct rule *rule, const struct ibv_flow_spec_eth *spec)
{
	const uint16_t mask = be16toh(spec->mask.vlan_tag), tag = be16toh(spec->val.vlan_tag);

	match_bytes(rule, prm_offset(fte_match_set_lyr_2_4, dmac_47_16), spec->mask.dst_mac,
		    spec->val.dst_mac, ETH_ALEN);
	match_bytes(rule, prm_offset(fte_match_set_lyr_2_4, smac_47_16), spec->mask.src_mac,
		    spec->val.src_mac, ETH_ALEN);
	match(rule, FIELD_OF(cvlan_tag), !!mask, 1);
	match(rule, FIELD_OF(first_vid), mask, tag);
	match(rule, FIELD_OF(first_cfi), mask >> VLAN_CFI_SHIFT, tag >> VLAN_CFI_SHIFT);
	match(rule, FIELD_OF(first_prio), mask >> VLAN_PRIORITY_SHIFT, tag >> VLAN_PRIORITY_SHIFT);
	return match_agreeing(rule, FIELD_OF(ethertype), be16toh(spec->mask.ether_type),
			      be16toh(spec->val.ether_type));
}

static int match_version(struct rule *rule, unsigned int version, bool has_ip_version)
{
	const uint32_t type = version == 4 ? ETHERTYPE_IP : ETHERTYPE_IPV6;

	if (has_ip_version && !prm_read(outer(&rule->mask), FIELD_OF(ethertype)))
		return match_agreeing(rule, FIELD_OF(ip_version), UINT32_MAX, version);
	return match_agreeing(rule, FIELD_OF(ethertype), UINT16_MAX, type);
}

static void match_traffic_class(struct rule *rule, uint8_t mask, uint8_t value)
{
	match(rule, FIELD_OF(ip_ecn), mask, value);
	match(rule, FIELD_OF(ip_dscp), mask >> ECN_BITS, value >> ECN_BITS);
}

static int match_ipv4(struct rule *rule, const struct ibv_flow_spec_ipv4_ext *spec)
{
	if (spec->mask.flags)
		return refuse(EOPNOTSUPP, "a flow cannot match IPv4's flags");
	match_address(rule, src_ipv4_src_ipv6, spec, src_ip);
	match_address(rule, dst_ipv4_dst_ipv6, spec, dst_ip);
	match_traffic_class(rule, spec->mask.tos, spec->val.tos);
	match(rule, FIELD_OF(ttl_hoplimit), spec->mask.ttl, spec->val.ttl);
	return match_agreeing(rule, FIELD_OF(ip_protocol), spec->mask.proto, spec->val.proto);
}

static int match_ipv6(struct rule *rule, const struct ibv_flow_spec_ipv6 *spec)
{
	match_address(rule, src_ipv4_src_ipv6, spec, src_ip);
	match_address(rule, dst_ipv4_dst_ipv6, spec, dst_ip);
	match_traffic_class(rule, spec->mask.traffic_class, spec->val.traffic_class);
	match(rule, FIELD_OF(ttl_hoplimit), spec->mask.hop_limit, spec->val.hop_limit);
	prm_set(fte_match_set_misc, prm_child(fte_match_param, &rule->mask, misc_parameters),
		outer_ipv6_flow_label, be32toh(spec->mask.flow_label));
	prm_set(fte_match_set_misc, prm_child(fte_match_param, &rule->value, misc_parameters),
		outer_ipv6_flow_label, be32toh(spec->val.flow_label));
	return match_agreeing(rule, FIELD_OF(ip_protocol), spec->mask.next_hdr, spec->val.next_hdr);
}

static int match_ports(struct rule *rule, const struct ibv_flow_spec_tcp_udp *spec)
{
	const bool tcp = spec->type == IBV_FLOW_SPEC_TCP;

	match(rule, tcp ? FIELD_OF(tcp_sport) : FIELD_OF(udp_sport), be16toh(spec->mask.src_port),
	      be16toh(spec->val.src_port));
	match(rule, tcp ? FIELD_OF(tcp_dport) : FIELD_OF(udp_dport), be16toh(spec->mask.dst_port),
	      be16toh(spec->val.dst_port));
	return match_agreeing(rule, FIELD_OF(ip_protocol), UINT8_MAX,
			      tcp ? IPPROTO_TCP : IPPROTO_UDP);
}

/* 0 for a type that is not supported. */
size_t flow_spec_size(enum ibv_flow_spec_type type)
{
	static const struct {
		enum ibv_flow_spec_type type;
		size_t size;
	} sizes[] = {
		{ IBV_FLOW_SPEC_ETH, sizeof(struct ibv_flow_spec_eth) },
		{ IBV_FLOW_SPEC_IPV4, sizeof(struct ibv_flow_spec_ipv4) },
		{ IBV_FLOW_SPEC_IPV4_EXT, sizeof(struct ibv_flow_spec_ipv4_ext) },
		{ IBV_FLOW_SPEC_IPV6, sizeof(struct ibv_flow_spec_ipv6) },
		{ IBV_FLOW_SPEC_TCP, sizeof(struct ibv_flow_spec_tcp_udp) },
		{ IBV_FLOW_SPEC_UDP, sizeof(struct ibv_flow_spec_tcp_udp) },
		{ IBV_FLOW_SPEC_ACTION_TAG, sizeof(struct ibv_flow_spec_action_tag) },
		{ IBV_FLOW_SPEC_ACTION_DROP, sizeof(struct ibv_flow_spec_action_drop) },
		{ IBV_FLOW_SPEC_ACTION_HANDLE, sizeof(struct ibv_flow_spec_action_handle) },
		{ IBV_FLOW_SPEC_ACTION_COUNT, sizeof(struct ibv_flow_spec_counter_action) },
	};

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
		if (sizes[i].type == type)
			return sizes[i].size;
	return 0;
}

int flow_match_add(struct rule *rule, const struct ibv_flow_spec *spec, bool has_ip_version)
{
	switch (spec->hdr.type) {
	case IBV_FLOW_SPEC_ETH:
		return match_ethernet(rule, &spec->eth);
	case IBV_FLOW_SPEC_IPV4:
		match_address(rule, src_ipv4_src_ipv6, &spec->ipv4, src_ip);
		match_address(rule, dst_ipv4_dst_ipv6, &spec->ipv4, dst_ip);
		return match_version(rule, 4, has_ip_version);
	case IBV_FLOW_SPEC_IPV4_EXT:
		return match_version(rule, 4, has_ip_version) ?: match_ipv4(rule, &spec->ipv4_ext);
	case IBV_FLOW_SPEC_IPV6:
		return match_version(rule, 6, has_ip_version) ?: match_ipv6(rule, &spec->ipv6);
	default:
		return match_ports(rule, &spec->tcp_udp);
	}
}
