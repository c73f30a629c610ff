/* SPDX-License-Identifier: MIT */
/* The headers and checks of InfiniBand, RoCE v1, and RoCE v2 over IPv4 and IPv6. */
#include "model/wire/frame.h"

#include <libdeflate.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>
#include <stdatomic.h>
#include <string.h>

#include "model/headers.h"
#include "util/endian.h"
#include "util/inet.h"

#define ETHERTYPE_ROCE_V1 0x8915
#define NEXT_HEADER_BTH 0x1b
#define FLOW_LABEL_MASK 0xfffff
#define BTH_VARIANT_BYTE 4 /* with the congestion bits */
#define VCRC_SIZE 2

/* The CRC's polynomials have the coefficient of x^0 in their top bit. */
#define CRC_POLYNOMIAL 0xedb88320U
#define CRC_ONE 0x80000000U

struct local_route_header {
	uint8_t lane_and_version;
	uint8_t level_and_next;
	uint16_t dlid, words, slid;
};

enum { LRH_NEXT_BTH = 2, LRH_NEXT_GRH = 3, LRH_LANE_MASK = 0xf0 };

/* What stands between the link's header and the packet: nothing, a GRH, or IP and UDP. */
struct network_headers {
	union {
		struct ip6_hdr grh;
		struct {
			struct iphdr ip;
			struct udphdr udp;
		} v4;
		struct {
			struct ip6_hdr ip;
			struct udphdr udp;
		} v6;
	};
	size_t size;
};

static struct ip6_hdr global_header(const struct model_route *route, uint8_t next, size_t payload)
{
	struct ip6_hdr header = {
		.ip6_flow = htobe32(6U << 28 | (uint32_t)route->traffic_class << 20 |
				    (route->flow_label & FLOW_LABEL_MASK)),
		.ip6_plen = htobe16(payload),
		.ip6_nxt = next,
		.ip6_hlim = route->hop_limit,
	};

	memcpy(&header.ip6_src, route->sgid, sizeof(header.ip6_src));
	memcpy(&header.ip6_dst, route->dgid, sizeof(header.ip6_dst));
	return header;
}

static struct iphdr ipv4_header(const struct model_route *route, uint16_t id, size_t payload)
{
	struct iphdr header = {
		.version = 4,
		.ihl = sizeof(header) / 4,
		.tos = route->traffic_class,
		.tot_len = htobe16(sizeof(header) + payload),
		.id = htobe16(id),
		.frag_off = htobe16(IP_DF),
		.ttl = route->hop_limit,
		.protocol = IPPROTO_UDP,
	};

	memcpy(&header.saddr, route->sgid + INET_IPV4_OFFSET, sizeof(header.saddr));
	memcpy(&header.daddr, route->dgid + INET_IPV4_OFFSET, sizeof(header.daddr));
	return header;
}

static struct network_headers over_udp(const struct model_route *route, uint16_t id, size_t length)
{
	const size_t datagram = sizeof(struct udphdr) + length + FRAME_ICRC_SIZE;
	const struct udphdr udp = { .source = htobe16(route->udp_sport),
				    .dest = htobe16(ROCE_UDP_PORT),
				    .len = htobe16(datagram) };
	struct network_headers headers;

	if (inet_is_ipv4(route->dgid)) {
		headers.v4.ip = ipv4_header(route, id, datagram);
		headers.v4.udp = udp;
		headers.size = sizeof(headers.v4);
	} else {
		headers.v6.ip = global_header(route, IPPROTO_UDP, datagram);
		headers.v6.udp = udp;
		headers.size = sizeof(headers.v6);
	}
	return headers;
}

static struct network_headers under_grh(const struct model_route *route, size_t length)
{
	return (struct network_headers){
		.grh = global_header(route, NEXT_HEADER_BTH, length + FRAME_ICRC_SIZE),
		.size = sizeof(struct ip6_hdr),
	};
}

/* A route without a UDP port is one of RoCE v1. */
static struct network_headers roce_headers(const struct model_route *route, uint16_t id,
					   size_t length)
{
	return route->udp_sport ? over_udp(route, id, length) : under_grh(route, length);
}

/* The CRC takes all ones in place of whatever a switch or a router may change. */
static void mask_variant_fields(struct network_headers *headers)
{
	if (headers->size == sizeof(headers->v4)) {
		headers->v4.ip.tos = headers->v4.ip.ttl = UINT8_MAX;
		headers->v4.ip.check = headers->v4.udp.check = UINT16_MAX;
	} else if (headers->size) {
		headers->grh.ip6_flow |= htobe32(UINT32_MAX >> 4);
		headers->grh.ip6_hlim = UINT8_MAX;
		headers->v6.udp.check = UINT16_MAX;
	}
}

/* @lrh counts only if there are no network headers. */
static uint32_t icrc(const struct local_route_header *lrh, struct network_headers headers,
		     const uint8_t *packet, size_t length)
{
	const size_t bth_size = min_u64(length, FRAME_BTH_SIZE);
	uint8_t start[sizeof(*lrh) + sizeof(headers.v6) + FRAME_BTH_SIZE];
	uint8_t *bth = start + sizeof(*lrh) + headers.size;

	memset(start, UINT8_MAX, sizeof(*lrh));
	if (lrh && !headers.size) {
		memcpy(start, lrh, sizeof(*lrh));
		start[offsetof(struct local_route_header, lane_and_version)] |= LRH_LANE_MASK;
	}
	mask_variant_fields(&headers);
	memcpy(start + sizeof(*lrh), &headers.v6, headers.size);
	memcpy(bth, packet, bth_size);
	bth[BTH_VARIANT_BYTE] = UINT8_MAX;
	return libdeflate_crc32(libdeflate_crc32(0, start, (size_t)(bth - start) + bth_size),
				packet + bth_size, length - bth_size);
}

static void store_icrc(uint8_t *place, uint32_t crc)
{
	crc = htole32(crc);
	memcpy(place, &crc, sizeof(crc));
}

void frame_seal(const struct model_route *route, uint16_t ip_id, uint8_t *packet, size_t length)
{
	store_icrc(packet + length, icrc(NULL, roce_headers(route, ip_id, length), packet, length));
}

static uint32_t crc_multiply(uint32_t a, uint32_t b)
{
	uint32_t product = 0;

	for (; a; a <<= 1) {
		product ^= a & CRC_ONE ? b : 0;
		b = b >> 1 ^ (b & 1 ? CRC_POLYNOMIAL : 0);
	}
	return product;
}

/* x to the power of -32 * @words: the factor that undoes the CRC's work on so many words. */
static uint32_t crc_rewind_factor(size_t words)
{
	static _Atomic uint32_t known[FRAME_MAX / 4];
	uint32_t factor = atomic_load_explicit(&known[words], memory_order_relaxed);
	uint32_t power = CRC_POLYNOMIAL << 1 | 1; /* x^-1 */

	if (factor)
		return factor;
	factor = CRC_ONE;
	for (size_t bits = 32 * words; bits; bits >>= 1) {
		if (bits & 1)
			factor = crc_multiply(factor, power);
		power = crc_multiply(power, power);
	}
	atomic_store_explicit(&known[words], factor, memory_order_relaxed);
	return factor;
}

bool frame_sealed(const struct model_route *route, const uint8_t *packet, size_t length)
{
	const struct network_headers headers = roce_headers(route, 0, length);
	const size_t from_id = headers.size - offsetof(struct iphdr, id) + length;
	uint32_t error;

	if (length < FRAME_BTH_SIZE || length > MODEL_PACKET_MAX || length % 4)
		return false;
	memcpy(&error, packet + length, sizeof(error));
	error = le32toh(error) ^ icrc(NULL, headers, packet, length);
	if (!error || headers.size != sizeof(headers.v4))
		return !error;

	/*
	 * A CRC is linear. Wound back to the word that holds the identification and the flags, the
	 * error is how that word would have to differ from ours to explain it.
	 */
	error = __builtin_bswap32(crc_multiply(error, crc_rewind_factor(from_id / 4)));
	return !(error & UINT16_MAX & ~IP_DF);
}

/* Gives the end of the header. */
static uint8_t *write_ethernet_header(const struct model_route *route, uint8_t *frame)
{
	const uint16_t ip = inet_is_ipv4(route->dgid) ? ETH_P_IP : ETH_P_IPV6;
	uint8_t *at = mempcpy(mempcpy(frame, route->dmac, ETH_ALEN), route->smac, ETH_ALEN);

	if (route->vlan_id) {
		eth_store16(at, ETH_P_8021Q);
		eth_store16(at + sizeof(uint16_t), route->vlan_id & ETH_VID_MASK);
		at += ETH_TAG_SIZE;
	}
	eth_store16(at, route->udp_sport ? ip : ETHERTYPE_ROCE_V1);
	return at + sizeof(uint16_t);
}

/* RoCE v2 has no UDP checksum, except that IPv6 demands one. */
static void set_checksums(uint8_t *frame, size_t size)
{
	struct eth_headers headers;

	eth_parse(frame, size, &headers);
	eth_set_l3_checksum(frame, &headers);
	if (headers.ip_version == 6)
		eth_set_l4_checksum(frame, &headers);
}

static struct local_route_header local_header(const struct model_route *route, size_t rest)
{
	return (struct local_route_header){
		.level_and_next = route->sl << 4 | (route->global ? LRH_NEXT_GRH : LRH_NEXT_BTH),
		.dlid = htobe16(route->dlid),
		.words = htobe16((sizeof(struct local_route_header) + rest) / 4),
		.slid = htobe16(route->slid),
	};
}

size_t frame_build(enum model_link link, const struct model_route *route, const void *packet,
		   size_t length, uint8_t frame[FRAME_MAX])
{
	const bool ib = link == MODEL_LINK_IB;
	struct network_headers headers = { .size = 0 };
	struct local_route_header lrh;
	uint8_t *end;

	if (!ib && route->udp_sport)
		headers = over_udp(route, 0, length);
	else if (!ib || route->global)
		headers = under_grh(route, length);
	lrh = local_header(route, headers.size + length + FRAME_ICRC_SIZE);

	end = ib ? mempcpy(frame, &lrh, sizeof(lrh)) : write_ethernet_header(route, frame);
	end = mempcpy(end, &headers.v6, headers.size);
	end = mempcpy(end, packet, length);
	store_icrc(end, icrc(&lrh, headers, end - length, length));
	end += FRAME_ICRC_SIZE;
	if (!ib)
		set_checksums(frame, (size_t)(end - frame));

	/* The variant CRC belongs to one hop of a cable, which there is not. */
	if (ib)
		end = mempcpy(end, "\0", VCRC_SIZE);
	return (size_t)(end - frame);
}

static void read_global_header(const uint8_t *bytes, struct model_route *route)
{
	struct ip6_hdr header;

	memcpy(&header, bytes, sizeof(header));
	route->traffic_class = be32toh(header.ip6_flow) >> 20;
	route->flow_label = be32toh(header.ip6_flow) & FLOW_LABEL_MASK;
	route->hop_limit = header.ip6_hlim;
	memcpy(route->sgid, &header.ip6_src, sizeof(route->sgid));
	memcpy(route->dgid, &header.ip6_dst, sizeof(route->dgid));
}

/* These two give where the packet starts, and *@end where its ICRC ends; 0 if there is none. */
static size_t unwrap_v1(const uint8_t *frame, size_t size, const struct eth_headers *headers,
			struct model_route *route, size_t *end)
{
	const size_t grh = ETH_HLEN + (headers->tag_type ? ETH_TAG_SIZE : 0);
	const size_t start = grh + sizeof(struct ip6_hdr);

	if (size < start)
		return 0;
	read_global_header(frame + grh, route);
	*end = start + eth_load16(frame + grh + offsetof(struct ip6_hdr, ip6_plen));
	return start;
}

static size_t unwrap_v2(const uint8_t *frame, const struct eth_headers *headers,
			struct model_route *route, size_t *end)
{
	const uint8_t *udp = frame + headers->l4, *addresses = frame + headers->addresses;

	if (!headers->l4 || headers->protocol != IPPROTO_UDP || !eth_l3_ok(frame, headers) ||
	    eth_load16(udp + offsetof(struct udphdr, dest)) != ROCE_UDP_PORT)
		return 0;
	route->udp_sport = eth_load16(udp + offsetof(struct udphdr, source));
	if (headers->ip_version == 6) {
		read_global_header(frame + headers->l3, route);
	} else {
		route->traffic_class = headers->traffic_class;
		route->hop_limit = headers->hop_limit;
		inet_from_ipv4(route->sgid, addresses);
		inet_from_ipv4(route->dgid, addresses + sizeof(struct in_addr));
	}
	*end = headers->end;
	return headers->payload;
}

const uint8_t *frame_unwrap(const uint8_t *frame, size_t size, struct model_route *route,
			    size_t *length)
{
	struct eth_headers headers;
	size_t start, end = 0;

	if (size < ETH_HLEN)
		return NULL;
	eth_parse(frame, size, &headers);
	*route = (struct model_route){ .global = true, .vlan_id = headers.tag & ETH_VID_MASK };
	memcpy(route->dmac, frame, ETH_ALEN);
	memcpy(route->smac, frame + ETH_ALEN, ETH_ALEN);
	start = headers.ethertype == ETHERTYPE_ROCE_V1
			? unwrap_v1(frame, size, &headers, route, &end)
			: unwrap_v2(frame, &headers, route, &end);
	if (!start || end > size || end < start + FRAME_ICRC_SIZE)
		return NULL;
	*length = end - start - FRAME_ICRC_SIZE;
	return frame + start;
}
