/* SPDX-License-Identifier: MIT */
/* The headers of an Ethernet frame, as far as a card looks into them, and their checksums. */
#ifndef MODEL_HEADERS_H
#define MODEL_HEADERS_H

#include <linux/if_ether.h>
#include <netinet/in.h>

#include "util/base.h"

#define ETH_TAG_SIZE 4
#define ETH_TAG_OFFSET (2 * ETH_ALEN)
#define ETH_VID_MASK 0xfff
#define ETH_PRIORITY_SHIFT 13

/* Offsets are from the start of the frame. */
struct eth_headers {
	uint16_t tag_type, tag; /* of the outermost VLAN tag; 0 if there is none */
	uint16_t ethertype; /* behind all tags */
	uint8_t ip_version; /* 0 unless a whole IP header follows, and then the rest is 0 too */
	uint8_t protocol, traffic_class, hop_limit;
	bool fragment;
	bool bad_length; /* the IP header claims less than the headers take, or more than there is
			  */
	uint32_t flow_label;
	uint32_t l3, addresses; /* the source address, which the destination follows */
	uint32_t l4, payload; /* 0 unless a whole TCP, UDP, ESP or AH header follows */
	uint32_t end; /* of the IP packet, before any padding */
};

/* @frame may hold anything, of at least ETH_HLEN bytes. */
void eth_parse(const uint8_t *frame, uint32_t length, struct eth_headers *headers);

static inline uint32_t eth_address_size(const struct eth_headers *headers)
{
	return headers->ip_version == 4 ? sizeof(struct in_addr) : sizeof(struct in6_addr);
}

static inline bool eth_has_ports(const struct eth_headers *headers)
{
	return headers->l4 &&
	       (headers->protocol == IPPROTO_TCP || headers->protocol == IPPROTO_UDP);
}

static inline bool mac_is_group(const uint8_t *mac)
{
	return mac[0] & 1;
}

static inline uint16_t eth_load16(const uint8_t *bytes)
{
	return bytes[0] << 8 | bytes[1];
}

static inline void eth_store16(uint8_t *bytes, uint16_t value)
{
	bytes[0] = value >> 8;
	bytes[1] = value;
}

/* Adds big-endian words to @sum in ones' complement (RFC 1071). */
uint16_t eth_sum(uint32_t sum, const uint8_t *bytes, size_t length);

/* Whether the IP header, and the TCP or UDP packet, are there and have good checksums. */
bool eth_l3_ok(const uint8_t *frame, const struct eth_headers *headers);
bool eth_l4_ok(const uint8_t *frame, const struct eth_headers *headers);

/* These do nothing to a frame that lacks the header. */
void eth_set_l3_checksum(uint8_t *frame, const struct eth_headers *headers);
void eth_set_l4_checksum(uint8_t *frame, const struct eth_headers *headers);

/* Makes the IP packet, and a UDP datagram in it, end at @end. */
void eth_set_lengths(uint8_t *frame, struct eth_headers *headers, uint32_t end);

#endif
