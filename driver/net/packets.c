/* SPDX-License-Identifier: MIT */
/* RFC 826 and 5227 (ARP), 4861 (neighbor discovery), and 792 and 4443 (ping). */
#include "net/packets.h"

#include <net/ethernet.h>
#include <net/if_arp.h>
#include <netinet/icmp6.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/ip_icmp.h>

#include "util/endpoint.h"

#define VLAN_ID_MASK 0xfff
#define HOP_LIMIT 64
#define ON_LINK_HOP_LIMIT 255 /* proves that no router passed the packet on */
#define OPTION_UNIT 8

struct arp {
	struct arphdr header;
	uint8_t sender_mac[ETH_ALEN], sender_ip[4], target_mac[ETH_ALEN], target_ip[4];
};

/* A solicitation or an advertisement, with the one option that this host sends. */
struct discovery {
	struct nd_neighbor_advert message;
	struct nd_opt_hdr option;
	uint8_t mac[ETH_ALEN];
};

/* A frame that is being read. Headers are copied out, since nothing in it is aligned. */
struct arrival {
	const struct net_host *host;
	const uint8_t *sender; /* its MAC */
	const uint8_t *data; /* what has not been read yet */
	size_t length;
	uint8_t *reply;
	struct packet_news *news;
};

static const uint8_t broadcast[ETH_ALEN] = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff };
static const uint8_t all_nodes[16] = { 0xff, 0x02, [15] = 1 };

static bool take(struct arrival *in, void *header, size_t size)
{
	if (in->length < size)
		return false;
	memcpy(header, in->data, size);
	in->data += size;
	in->length -= size;
	return true;
}

static uint8_t *put(uint8_t *at, const void *data, size_t size)
{
	return mempcpy(at, data, size);
}

static uint8_t *put16(uint8_t *at, uint16_t value)
{
	return put(at, &(uint16_t){ htons(value) }, sizeof(value));
}

static uint32_t sum(uint32_t total, const void *data, size_t length)
{
	const uint8_t *bytes = data;

	for (size_t i = 0; i < length; i++)
		total += i % 2 ? bytes[i] : bytes[i] << 8;
	return total;
}

/* 0 for data that includes its right checksum. */
static uint16_t checksum(uint32_t total)
{
	while (total >> 16)
		total = (total & UINT16_MAX) + (total >> 16);
	return ~total;
}

static uint16_t icmp6_checksum(const struct ip6_hdr *ip, const void *message, size_t length)
{
	uint32_t total = sum(length + IPPROTO_ICMPV6, &ip->ip6_src, sizeof(ip->ip6_src));

	return checksum(sum(sum(total, &ip->ip6_dst, sizeof(ip->ip6_dst)), message, length));
}

static bool is_ours(const struct net_host *host, const uint8_t ip[16])
{
	for (unsigned int i = 0; i < host->address_count; i++)
		if (!memcmp(host->addresses[i].gid, ip, sizeof(host->addresses[i].gid)))
			return true;
	return false;
}

static bool is_one_host(const uint8_t ip[16])
{
	return !inet_is_multicast(ip) && !inet_is_wildcard(ip) &&
	       !(inet_is_ipv4(ip) && load_be32(ip + INET_IPV4_OFFSET) == INADDR_BROADCAST);
}

static void report(const struct arrival *in, const uint8_t ip[16], const uint8_t *mac, bool asked)
{
	if (!is_one_host(ip) || is_ours(in->host, ip) || !mac_is_unicast(mac))
		return;
	in->news->kind = asked ? NEWS_ASKED : NEWS_OVERHEARD;
	memcpy(in->news->neighbor.gid, ip, sizeof(in->news->neighbor.gid));
	memcpy(in->news->neighbor.mac, mac, ETH_ALEN);
}

static uint8_t *begin_frame(const struct net_host *host, uint8_t *frame, const uint8_t *to,
			    uint16_t type)
{
	uint8_t *at = put(put(frame, to, ETH_ALEN), host->mac, ETH_ALEN);

	if (host->vlan)
		at = put16(put16(at, ETHERTYPE_VLAN), host->vlan);
	return put16(at, type);
}

static size_t end_frame(uint8_t *frame, const uint8_t *end)
{
	const size_t length = end - frame;

	if (length >= ETH_ZLEN)
		return length;
	memset(frame + length, 0, ETH_ZLEN - length);
	return ETH_ZLEN;
}

/* A request if @to is NULL, and otherwise a reply. */
static size_t write_arp(const struct net_host *host, uint8_t *frame, const uint8_t *to,
			const uint8_t sender[16], const uint8_t target[16])
{
	struct arp arp = { .header = { .ar_hrd = htons(ARPHRD_ETHER),
				       .ar_pro = htons(ETHERTYPE_IP),
				       .ar_hln = ETH_ALEN,
				       .ar_pln = sizeof(arp.sender_ip),
				       .ar_op = htons(to ? ARPOP_REPLY : ARPOP_REQUEST) } };
	uint8_t *at = begin_frame(host, frame, to ?: broadcast, ETHERTYPE_ARP);

	memcpy(arp.sender_mac, host->mac, ETH_ALEN);
	memcpy(arp.sender_ip, sender + INET_IPV4_OFFSET, sizeof(arp.sender_ip));
	memcpy(arp.target_ip, target + INET_IPV4_OFFSET, sizeof(arp.target_ip));
	if (to)
		memcpy(arp.target_mac, to, ETH_ALEN);
	return end_frame(frame, put(at, &arp, sizeof(arp)));
}

static size_t answer_arp(struct arrival *in)
{
	uint8_t sender[16], target[16];
	struct arp arp;
	bool asked;

	if (!take(in, &arp, sizeof(arp)) || ntohs(arp.header.ar_hrd) != ARPHRD_ETHER ||
	    ntohs(arp.header.ar_pro) != ETHERTYPE_IP || arp.header.ar_hln != ETH_ALEN ||
	    arp.header.ar_pln != sizeof(arp.sender_ip) || !mac_is_unicast(arp.sender_mac) ||
	    (ntohs(arp.header.ar_op) != ARPOP_REQUEST && ntohs(arp.header.ar_op) != ARPOP_REPLY))
		return 0;
	inet_from_ipv4(sender, arp.sender_ip);
	inet_from_ipv4(target, arp.target_ip);

	/* To answer another's claim to the address would set two such hosts talking for ever. */
	if (is_ours(in->host, sender))
		return 0;
	asked = ntohs(arp.header.ar_op) == ARPOP_REQUEST && is_ours(in->host, target);
	report(in, sender, arp.sender_mac, asked);
	return asked ? write_arp(in->host, in->reply, arp.sender_mac, target, sender) : 0;
}

static size_t answer_ipv4(struct arrival *in)
{
	const uint8_t *start = in->data;
	uint8_t sender[16], target[16], *at, *message;
	struct iphdr ip;
	size_t header, length;

	if (!take(in, &ip, sizeof(ip)))
		return 0;
	header = ip.ihl * sizeof(uint32_t);
	length = ntohs(ip.tot_len);
	inet_from_ipv4(sender, &ip.saddr);
	inet_from_ipv4(target, &ip.daddr);
	if (ip.version != IPVERSION || header < sizeof(ip) || length < header + ICMP_MINLEN ||
	    length > sizeof(ip) + in->length || checksum(sum(0, start, header)) ||
	    ntohs(ip.frag_off) & (IP_MF | IP_OFFMASK) || ip.protocol != IPPROTO_ICMP ||
	    !is_ours(in->host, target) || !is_one_host(sender))
		return 0;
	start += header;
	length -= header;
	if (start[0] != ICMP_ECHO || start[1] || checksum(sum(0, start, length)))
		return 0;

	ip = (struct iphdr){ .version = IPVERSION,
			     .ihl = sizeof(ip) / sizeof(uint32_t),
			     .tos = ip.tos & ~IPTOS_ECN_MASK,
			     .tot_len = htons(sizeof(ip) + length),
			     .id = ip.id,
			     .ttl = HOP_LIMIT,
			     .protocol = IPPROTO_ICMP,
			     .saddr = ip.daddr,
			     .daddr = ip.saddr };
	ip.check = htons(checksum(sum(0, &ip, sizeof(ip))));
	message = put(begin_frame(in->host, in->reply, in->sender, ETHERTYPE_IP), &ip, sizeof(ip));
	at = put(message, start, length);
	memset(message, ICMP_ECHOREPLY, offsetof(struct icmphdr, un));
	put16(message + offsetof(struct icmphdr, checksum), checksum(sum(0, message, length)));
	return end_frame(in->reply, at);
}

struct ipv6_path {
	const uint8_t *mac, *from, *to;
	uint8_t hop_limit;
};

/* Writes @message with its first byte, the type, replaced. */
static size_t write_icmp6(const struct net_host *host, uint8_t *frame, struct ipv6_path path,
			  uint8_t type, const void *message, size_t length)
{
	struct ip6_hdr ip = { .ip6_flow = htonl(6 << 28),
			      .ip6_plen = htons(length),
			      .ip6_nxt = IPPROTO_ICMPV6,
			      .ip6_hlim = path.hop_limit };
	uint8_t *copy, *end;

	memcpy(&ip.ip6_src, path.from, sizeof(ip.ip6_src));
	memcpy(&ip.ip6_dst, path.to, sizeof(ip.ip6_dst));
	copy = put(begin_frame(host, frame, path.mac, ETHERTYPE_IPV6), &ip, sizeof(ip));
	end = put(copy, message, length);
	copy[0] = type;
	put16(copy + offsetof(struct icmp6_hdr, icmp6_cksum), 0);
	put16(copy + offsetof(struct icmp6_hdr, icmp6_cksum), icmp6_checksum(&ip, copy, length));
	return end_frame(frame, end);
}

static size_t write_discovery(const struct net_host *host, uint8_t *frame, struct ipv6_path path,
			      uint8_t type, uint32_t flags, const uint8_t target[16])
{
	struct discovery discovery = { .option = { type == ND_NEIGHBOR_SOLICIT
							   ? ND_OPT_SOURCE_LINKADDR
							   : ND_OPT_TARGET_LINKADDR,
						   1 } };

	discovery.message.nd_na_flags_reserved = flags;
	memcpy(&discovery.message.nd_na_target, target, sizeof(struct in6_addr));
	memcpy(discovery.mac, host->mac, ETH_ALEN);
	path.hop_limit = ON_LINK_HOP_LIMIT;
	return write_icmp6(host, frame, path, type, &discovery, sizeof(discovery));
}

/* Finds the MAC in the option @type, or NULL. False if the options are malformed. */
static bool find_mac_option(const struct arrival *in, uint8_t type, const uint8_t **mac)
{
	*mac = NULL;
	for (size_t at = 0, size; at < in->length; at += size) {
		if (in->length - at < OPTION_UNIT)
			return false;
		size = (size_t)in->data[at + 1] * OPTION_UNIT;
		if (!size || size > in->length - at)
			return false;
		if (in->data[at] == type && size == OPTION_UNIT)
			*mac = in->data + at + sizeof(struct nd_opt_hdr);
	}
	return true;
}

/* The checks are those of RFC 4861, sections 7.1.1 and 7.1.2. */
static size_t answer_discovery(struct arrival *in, const struct ip6_hdr *ip)
{
	const uint8_t *sender = ip->ip6_src.s6_addr, *target, *mac;
	struct nd_neighbor_advert message;
	bool asked;

	if (ip->ip6_hlim != ON_LINK_HOP_LIMIT || !take(in, &message, sizeof(message)))
		return 0;
	asked = message.nd_na_type == ND_NEIGHBOR_SOLICIT;
	target = message.nd_na_target.s6_addr;
	if (!is_one_host(target) || inet_is_ipv4(target) ||
	    !find_mac_option(in, asked ? ND_OPT_SOURCE_LINKADDR : ND_OPT_TARGET_LINKADDR, &mac))
		return 0;
	if (!asked) {
		if (mac)
			report(in, target, mac, false);
		return 0;
	}
	if (!is_ours(in->host, target))
		return 0;

	/* One who has no address yet is testing whether this one is free, and hears only groups. */
	if (inet_is_wildcard(sender))
		return mac ? 0 : packet_announce(in->host, target, in->reply);
	if (mac)
		report(in, sender, mac, true);
	return write_discovery(
		in->host, in->reply,
		(struct ipv6_path){ .mac = in->sender, .from = target, .to = sender },
		ND_NEIGHBOR_ADVERT, ND_NA_FLAG_SOLICITED | ND_NA_FLAG_OVERRIDE, target);
}

static size_t answer_ipv6(struct arrival *in)
{
	struct ip6_hdr ip;
	const uint8_t *sender = ip.ip6_src.s6_addr, *target = ip.ip6_dst.s6_addr;

	if (!take(in, &ip, sizeof(ip)) || ip.ip6_vfc >> 4 != 6 || ip.ip6_nxt != IPPROTO_ICMPV6 ||
	    ntohs(ip.ip6_plen) > in->length || ntohs(ip.ip6_plen) < sizeof(struct icmp6_hdr) ||
	    inet_is_multicast(sender) || inet_is_ipv4(sender) || inet_is_ipv4(target))
		return 0;
	in->length = ntohs(ip.ip6_plen);
	if (in->data[1] || icmp6_checksum(&ip, in->data, in->length))
		return 0;
	if (in->data[0] == ND_NEIGHBOR_SOLICIT || in->data[0] == ND_NEIGHBOR_ADVERT)
		return answer_discovery(in, &ip);
	if (in->data[0] != ICMP6_ECHO_REQUEST || !is_ours(in->host, target) || !is_one_host(sender))
		return 0;
	return write_icmp6(in->host, in->reply,
			   (struct ipv6_path){ in->sender, target, sender, HOP_LIMIT },
			   ICMP6_ECHO_REPLY, in->data, in->length);
}

size_t packet_answer(const struct net_host *host, const uint8_t *frame, size_t length,
		     uint8_t *reply, struct packet_news *news)
{
	struct arrival in = { host, NULL, frame, length, reply, news };
	struct ether_header header;
	struct {
		uint16_t control, type;
	} tag = { 0 };

	news->kind = NEWS_NONE;
	if (!take(&in, &header, sizeof(header)) || !mac_is_unicast(header.ether_shost) ||
	    !memcmp(header.ether_shost, host->mac, ETH_ALEN) ||
	    (!(header.ether_dhost[0] & 1) && memcmp(header.ether_dhost, host->mac, ETH_ALEN) != 0))
		return 0;
	in.sender = header.ether_shost;
	tag.type = header.ether_type;
	if ((ntohs(tag.type) == ETHERTYPE_VLAN && !take(&in, &tag, sizeof(tag))) ||
	    (ntohs(tag.control) & VLAN_ID_MASK) != host->vlan)
		return 0;
	switch (ntohs(tag.type)) {
	case ETHERTYPE_ARP:
		return answer_arp(&in);
	case ETHERTYPE_IP:
		return answer_ipv4(&in);
	case ETHERTYPE_IPV6:
		return answer_ipv6(&in);
	default:
		return 0;
	}
}

/* RFC 4291, section 2.7.1. */
static void solicited_node(const uint8_t ip[16], uint8_t group[16])
{
	memcpy(group, (uint8_t[16]){ 0xff, 0x02, [11] = 1, 0xff, ip[13], ip[14], ip[15] }, 16);
}

void packet_group_of(const uint8_t ip[16], uint8_t mac[6])
{
	uint8_t group[16];

	solicited_node(ip, group);
	if (inet_is_ipv4(ip))
		memcpy(mac, broadcast, ETH_ALEN);
	else
		inet_multicast_mac(group, mac);
}

void packet_all_nodes(uint8_t mac[6])
{
	inet_multicast_mac(all_nodes, mac);
}

/* An address in the same prefix as @ip; or else any of its family; or else zeros. */
static const uint8_t *source_for(const struct net_host *host, const uint8_t ip[16])
{
	static const uint8_t none[16];
	const uint8_t *source = none;

	for (unsigned int i = 0; i < host->address_count; i++) {
		const struct inet_prefix *address = &host->addresses[i];

		if (inet_is_ipv4(address->gid) != inet_is_ipv4(ip))
			continue;
		if (inet_in_prefix(address, ip))
			return address->gid;
		source = source == none ? address->gid : source;
	}
	return source;
}

size_t packet_ask(const struct net_host *host, const uint8_t ip[16], uint8_t frame[PACKET_ROOM])
{
	const uint8_t *source = source_for(host, ip);
	uint8_t group[16], mac[ETH_ALEN];

	if (inet_is_ipv4(ip))
		return write_arp(host, frame, NULL, source, ip);
	solicited_node(ip, group);
	packet_group_of(ip, mac);
	return write_discovery(host, frame,
			       (struct ipv6_path){ .mac = mac, .from = source, .to = group },
			       ND_NEIGHBOR_SOLICIT, 0, ip);
}

size_t packet_announce(const struct net_host *host, const uint8_t ip[16],
		       uint8_t frame[PACKET_ROOM])
{
	uint8_t mac[ETH_ALEN];

	if (inet_is_ipv4(ip))
		return write_arp(host, frame, NULL, ip, ip);
	packet_all_nodes(mac);
	return write_discovery(host, frame,
			       (struct ipv6_path){ .mac = mac, .from = ip, .to = all_nodes },
			       ND_NEIGHBOR_ADVERT, ND_NA_FLAG_OVERRIDE, ip);
}
