/* SPDX-License-Identifier: MIT */
/* Takes a frame through the flow tables. Each group costs it one search, whatever it holds. */
#include <string.h>

#include "model/eth/flow.h"

#define TCP_FLAGS_WORD 12
#define CFI_SHIFT 12
#define DSCP_SHIFT 2
#define GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)

#define put(name, value) prm_set(fte_match_set_lyr_2_4, &key->outer, name, value)
#define get(from, name) prm_get(fte_match_set_lyr_2_4, &(from)->outer, name)
#define place_of(name) ((uint8_t *)prm_bytes(fte_match_set_lyr_2_4, &key->outer, name))

void eth_describe_matches(struct prm_flow_table_fields_supported *fields)
{
#define OUTER(name) prm_field_flow_table_fields_supported__outer_##name
	static const uint32_t supported[] = {
		OUTER(dmac),	   OUTER(smac),	     OUTER(ether_type), OUTER(ip_version),
		OUTER(first_prio), OUTER(first_cfi), OUTER(first_vid),	OUTER(ipv4_ttl),
		OUTER(sip),	   OUTER(dip),	     OUTER(frag),	OUTER(ip_protocol),
		OUTER(ip_ecn),	   OUTER(ip_dscp),   OUTER(udp_sport),	OUTER(udp_dport),
		OUTER(tcp_sport),  OUTER(tcp_dport), OUTER(tcp_flags),
	};
#undef OUTER

	for (size_t i = 0; i < ARRAY_SIZE(supported); i++)
		prm_write(fields, supported[i], 1);
}

void flow_key_of_all_fields(union flow_key *key)
{
	memset(key, 0, sizeof(*key));
	memset(&key->outer, UINT8_MAX, sizeof(key->outer));
	prm_set(fte_match_set_misc, &key->misc, outer_ipv6_flow_label, UINT32_MAX);
}

uint64_t flow_key_hash(const union flow_key *key)
{
	uint64_t hash = 0;

	for (size_t i = 0; i < ARRAY_SIZE(key->words); i++) {
		hash = (hash ^ key->words[i]) * GOLDEN_RATIO;
		hash ^= hash >> 32;
	}
	return hash >> 1;
}

/* An IPv4 address takes the last bytes of its field. */
static void put_ip(union flow_key *key, const struct eth_frame *frame)
{
	const struct eth_headers *headers = &frame->headers;
	const uint8_t *addresses = frame->bytes + headers->addresses;
	const uint32_t size = eth_address_size(headers), skip = sizeof(struct in6_addr) - size;

	put(ip_version, headers->ip_version);
	put(ip_protocol, headers->protocol);
	put(ip_dscp, headers->traffic_class >> DSCP_SHIFT);
	put(ip_ecn, headers->traffic_class);
	put(ttl_hoplimit, headers->hop_limit);
	put(frag, headers->fragment);
	if (headers->ip_version == 4)
		put(ipv4_ihl, frame->bytes[headers->l3]);
	memcpy(place_of(src_ipv4_src_ipv6) + skip, addresses, size);
	memcpy(place_of(dst_ipv4_dst_ipv6) + skip, addresses + size, size);
	prm_set(fte_match_set_misc, &key->misc, outer_ipv6_flow_label, headers->flow_label);
}

static void make_key(union flow_key *key, const struct eth_frame *frame)
{
	const struct eth_headers *headers = &frame->headers;
	const uint8_t *l4 = frame->bytes + headers->l4;

	memset(key, 0, sizeof(*key));
	memcpy(place_of(dmac_47_16), frame->bytes, ETH_ALEN);
	memcpy(place_of(smac_47_16), frame->bytes + ETH_ALEN, ETH_ALEN);
	put(ethertype, headers->ethertype);
	put(cvlan_tag, headers->tag_type == ETH_P_8021Q);
	put(svlan_tag, headers->tag_type == ETH_P_8021AD);
	put(first_prio, headers->tag >> ETH_PRIORITY_SHIFT);
	put(first_cfi, headers->tag >> CFI_SHIFT);
	put(first_vid, headers->tag);
	if (headers->ip_version)
		put_ip(key, frame);
	if (headers->l4 && headers->protocol == IPPROTO_TCP) {
		put(tcp_sport, eth_load16(l4));
		put(tcp_dport, eth_load16(l4 + sizeof(uint16_t)));
		put(tcp_flags, eth_load16(l4 + TCP_FLAGS_WORD));
	} else if (headers->l4 && headers->protocol == IPPROTO_UDP) {
		put(udp_sport, eth_load16(l4));
		put(udp_dport, eth_load16(l4 + sizeof(uint16_t)));
	}
}

/*
 * To the card the kind of tag is one field, which either bit of a mask selects as a whole: see
 * first_vlan_qualifier in Linux's dr_ste_v1.c. Its en_fs.c relies on that for untagged frames.
 */
static void apply_mask(union flow_key *key, const union flow_key *whole, const union flow_key *mask)
{
	for (size_t i = 0; i < ARRAY_SIZE(key->words); i++)
		key->words[i] = whole->words[i] & mask->words[i];
	if (get(mask, cvlan_tag) || get(mask, svlan_tag)) {
		put(cvlan_tag, get(whole, cvlan_tag));
		put(svlan_tag, get(whole, svlan_tag));
	}
}

static const struct flow_entry *match_in_group(const struct flow_group *group,
					       const union flow_key *key)
{
	const struct flow_entry *best = NULL;
	union flow_key masked;
	uint64_t hash;

	apply_mask(&masked, key, &group->mask);
	hash = flow_key_hash(&masked);
	for (struct range *at = tree_first(&group->by_value, hash, hash + 1); at;
	     at = tree_next(at, hash, hash + 1)) {
		const struct flow_entry *entry = container_of(at, struct flow_entry, hash);

		if (!memcmp(entry->value.words, masked.words, sizeof(masked)) &&
		    (!best || entry->index.start < best->index.start))
			best = entry;
	}
	return best;
}

/* NULL for a miss. */
static const struct flow_actions *match(const struct flow_table *table, const union flow_key *key)
{
	for (struct range *at = tree_first(&table->groups, 0, UINT64_MAX); at;
	     at = tree_next(at, 0, UINT64_MAX)) {
		const struct flow_group *group = container_of(at, struct flow_group, indices);
		const struct flow_entry *entry =
			group->by_value.root ? match_in_group(group, key) : NULL;

		if (entry)
			return &entry->actions;
	}
	return NULL;
}

/* The card fills in the lengths and the checksum of the new IP and UDP headers. */
static bool encapsulate(struct eth_frame *frame, const struct eth_reformat *reformat)
{
	if (frame->length + reformat->length > sizeof(frame->bytes))
		return false;
	memmove(frame->bytes + reformat->length, frame->bytes, frame->length);
	memcpy(frame->bytes, reformat->bytes, reformat->length);
	frame->length += reformat->length;
	eth_parse(frame->bytes, frame->length, &frame->headers);
	eth_set_lengths(frame->bytes, &frame->headers, frame->length);
	eth_set_l3_checksum(frame->bytes, &frame->headers);
	return true;
}

/* Does all but lead on to the next table. False if the frame is dropped. */
static bool act(struct eth *eth, const struct flow_actions *actions, struct eth_frame *frame)
{
	if (actions->flags & PRM_FLOW_CONTEXT_ACTION_COUNT) {
		actions->counter->traffic.packets++;
		actions->counter->traffic.bytes += frame->length;
	}
	if (actions->flags & PRM_FLOW_CONTEXT_ACTION_DROP) {
		eth_drop(eth, frame, "a flow entry says so");
		return false;
	}
	if (actions->reformat && !encapsulate(frame, actions->reformat)) {
		eth_drop(eth, frame, "with its new headers it is longer than any MTU");
		return false;
	}
	if (actions->tag)
		frame->flow_tag = actions->tag;
	if (actions->flags & PRM_FLOW_CONTEXT_ACTION_FWD_DEST) {
		for (uint32_t i = 0; i < actions->tir_count; i++)
			eth_tir_receive(eth, actions->tirs[i], frame);
	}
	return true;
}

bool eth_steer(struct eth *eth, enum prm_flow_table_type type, struct eth_frame *frame)
{
	const struct flow_table *table = eth->roots[type];
	bool delivered = false;
	union flow_key key;

	if (table)
		make_key(&key, frame);
	for (unsigned int hops = 0; table; hops++) {
		const struct flow_actions *actions = match(table, &key);

		if (hops == ETH_MAX_HOPS) {
			eth_drop(eth, frame, "the flow tables lead it in a circle");
			return false;
		}
		if (!actions) {
			table = table->miss;
			continue;
		}
		if (!act(eth, actions, frame))
			return false;
		if (!(actions->flags & PRM_FLOW_CONTEXT_ACTION_FWD_DEST))
			break;
		if (actions->reformat)
			make_key(&key, frame);
		delivered |= actions->tir_count > 0;
		table = actions->next;
	}

	/* By default a frame that is being sent goes on, and one that was received does not. */
	if (type == PRM_FLOW_TABLE_TYPE_NIC_RX && !delivered && !frame->domain)
		eth_drop(eth, frame, "no flow entry leads it to a TIR");
	return true;
}
