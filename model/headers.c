/* SPDX-License-Identifier: MIT */
/* Takes a frame's headers apart, and checks or fills in their lengths and checksums. */
#include "model/headers.h"

#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <string.h>

#include "util/endian.h"

#define MOST_TAGS 2
#define FLOW_LABEL_BITS 20
#define EXTENSION_UNIT 8 /* IPv6 extension headers come in multiples of this */
#define TCP_DATA_OFFSET_BYTE 12
#define IPSEC_HEADER_SIZE 8 /* enough of ESP or AH to hold the SPI */

#define IPV4(field) offsetof(struct iphdr, field)
#define IPV6(field) offsetof(struct ip6_hdr, field)

/* Each of these two gives the offset of the next header, or 0 if the IP header is not whole. */
static uint32_t parse_ipv4(const uint8_t *frame, uint32_t length, uint32_t at,
			   struct eth_headers *headers)
{
	struct iphdr ip;

	if (length - at < sizeof(ip))
		return 0;
	memcpy(&ip, frame + at, sizeof(ip));
	if (ip.version != 4 || ip.ihl * 4U < sizeof(ip) || ip.ihl * 4U > length - at)
		return 0;
	headers->ip_version = 4;
	headers->protocol = ip.protocol;
	headers->traffic_class = ip.tos;
	headers->hop_limit = ip.ttl;
	headers->fragment = be16toh(ip.frag_off) & (IP_MF | IP_OFFMASK);
	headers->addresses = at + IPV4(saddr);
	headers->end = at + be16toh(ip.tot_len);
	return at + ip.ihl * 4U;
}

static bool is_extension(uint8_t protocol)
{
	return protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_ROUTING ||
	       protocol == IPPROTO_DSTOPTS || protocol == IPPROTO_FRAGMENT;
}

static uint32_t parse_ipv6(const uint8_t *frame, uint32_t length, uint32_t at,
			   struct eth_headers *headers)
{
	struct ip6_hdr ip;

	if (length - at < sizeof(ip) || frame[at] >> 4 != 6)
		return 0;
	memcpy(&ip, frame + at, sizeof(ip));
	headers->ip_version = 6;
	headers->protocol = ip.ip6_nxt;
	headers->traffic_class = be32toh(ip.ip6_flow) >> FLOW_LABEL_BITS;
	headers->flow_label = be32toh(ip.ip6_flow) & ((1U << FLOW_LABEL_BITS) - 1);
	headers->hop_limit = ip.ip6_hlim;
	headers->addresses = at + IPV6(ip6_src);
	at += sizeof(ip);
	headers->end = at + be16toh(ip.ip6_plen);

	while (is_extension(headers->protocol) && !headers->fragment &&
	       at + EXTENSION_UNIT <= length) {
		headers->fragment = headers->protocol == IPPROTO_FRAGMENT;
		headers->protocol = frame[at];
		at += EXTENSION_UNIT * (headers->fragment ? 1 : 1 + frame[at + 1]);
	}
	return min_u64(at, length);
}

/* 0 for a header that is unknown, or not whole. */
static uint32_t l4_size(const uint8_t *header, uint32_t room, uint8_t protocol)
{
	uint32_t size = 0;

	if (protocol == IPPROTO_UDP) {
		size = sizeof(struct udphdr);
	} else if (protocol == IPPROTO_ESP || protocol == IPPROTO_AH) {
		size = IPSEC_HEADER_SIZE;
	} else if (protocol == IPPROTO_TCP && room >= sizeof(struct tcphdr)) {
		size = (header[TCP_DATA_OFFSET_BYTE] >> 4) * 4U;
		size = size < sizeof(struct tcphdr) ? 0 : size;
	}
	return size <= room ? size : 0;
}

void eth_parse(const uint8_t *frame, uint32_t length, struct eth_headers *headers)
{
	uint32_t at = ETH_HLEN, next = 0, size;

	*headers = (struct eth_headers){ .ethertype = eth_load16(frame + ETH_TAG_OFFSET) };
	for (int tags = 0;
	     tags < MOST_TAGS && at + ETH_TAG_SIZE <= length &&
	     (headers->ethertype == ETH_P_8021Q || headers->ethertype == ETH_P_8021AD);
	     tags++, at += ETH_TAG_SIZE) {
		if (!tags) {
			headers->tag_type = headers->ethertype;
			headers->tag = eth_load16(frame + at);
		}
		headers->ethertype = eth_load16(frame + at + sizeof(headers->tag));
	}

	if (headers->ethertype == ETH_P_IP)
		next = parse_ipv4(frame, length, at, headers);
	else if (headers->ethertype == ETH_P_IPV6)
		next = parse_ipv6(frame, length, at, headers);
	if (!next)
		return;
	headers->l3 = at;
	size = headers->fragment ? 0 : l4_size(frame + next, length - next, headers->protocol);
	if (size) {
		headers->l4 = next;
		headers->payload = next + size;
	}
	headers->bad_length = headers->end < next + size || headers->end > length;
	if (headers->bad_length)
		headers->end = length;
}

uint16_t eth_sum(uint32_t sum, const uint8_t *bytes, size_t length)
{
	uint64_t total = sum;
	uint32_t word;

	/* Carries out of 16 bits come round again at the end, so wider words add up the same. */
	for (; length >= sizeof(word); bytes += sizeof(word), length -= sizeof(word)) {
		memcpy(&word, bytes, sizeof(word));
		total += be32toh(word);
	}
	word = 0;
	memcpy(&word, bytes, length);
	total += be32toh(word);
	while (total > UINT16_MAX)
		total = (total & UINT16_MAX) + (total >> 16);
	return total;
}

static uint16_t sum_ipv4_header(const uint8_t *ip)
{
	return eth_sum(0, ip, (size_t)(ip[0] & 0xf) * 4);
}

/* Over the pseudo-header too. */
static uint16_t sum_l4(const uint8_t *frame, const struct eth_headers *headers)
{
	uint32_t length = headers->end - headers->l4;
	uint16_t pseudo = eth_sum(headers->protocol + length, frame + headers->addresses,
				  (size_t)2 * eth_address_size(headers));

	return eth_sum(pseudo, frame + headers->l4, length);
}

static uint32_t l4_checksum_at(const struct eth_headers *headers)
{
	return headers->l4 + (headers->protocol == IPPROTO_TCP ? offsetof(struct tcphdr, check)
							       : offsetof(struct udphdr, check));
}

bool eth_l3_ok(const uint8_t *frame, const struct eth_headers *headers)
{
	return headers->ip_version && !headers->bad_length &&
	       (headers->ip_version == 6 || sum_ipv4_header(frame + headers->l3) == UINT16_MAX);
}

bool eth_l4_ok(const uint8_t *frame, const struct eth_headers *headers)
{
	if (!eth_has_ports(headers) || headers->bad_length)
		return false;

	/* UDP may go without a checksum over IPv4 (RFC 768), but not over IPv6 (RFC 8200). */
	if (headers->protocol == IPPROTO_UDP && !eth_load16(frame + l4_checksum_at(headers)))
		return headers->ip_version == 4;
	return sum_l4(frame, headers) == UINT16_MAX;
}

void eth_set_l3_checksum(uint8_t *frame, const struct eth_headers *headers)
{
	uint8_t *ip = frame + headers->l3;

	if (headers->ip_version != 4)
		return;
	eth_store16(ip + IPV4(check), 0);
	eth_store16(ip + IPV4(check), ~sum_ipv4_header(ip));
}

void eth_set_l4_checksum(uint8_t *frame, const struct eth_headers *headers)
{
	uint16_t checksum;

	if (!eth_has_ports(headers))
		return;
	eth_store16(frame + l4_checksum_at(headers), 0);
	checksum = ~sum_l4(frame, headers);
	if (!checksum && headers->protocol == IPPROTO_UDP)
		checksum = UINT16_MAX;
	eth_store16(frame + l4_checksum_at(headers), checksum);
}

void eth_set_lengths(uint8_t *frame, struct eth_headers *headers, uint32_t end)
{
	uint8_t *ip = frame + headers->l3;

	if (!headers->ip_version)
		return;
	headers->end = end;
	headers->bad_length = false;
	if (headers->ip_version == 4)
		eth_store16(ip + IPV4(tot_len), end - headers->l3);
	else
		eth_store16(ip + IPV6(ip6_plen), end - headers->l3 - sizeof(struct ip6_hdr));
	if (headers->l4 && headers->protocol == IPPROTO_UDP)
		eth_store16(frame + headers->l4 + offsetof(struct udphdr, len), end - headers->l4);
}
