/* SPDX-License-Identifier: MIT */
/* IP and MAC addresses, as people type them. An IP address is kept in the form of a RoCE GID. */
#ifndef UTIL_INET_H
#define UTIL_INET_H

#include <string.h>

#include "util/base.h"
#include "util/endian.h"
#include "util/rng.h"

/* Room for any address, prefix or neighbor as text. */
#define INET_TEXT_MAX 96

/* The most that BAREVERBS_ADDRESS and BAREVERBS_NEIGHBOR may list. */
#define INET_MAX_PREFIXES 64
#define INET_MAX_NEIGHBORS 65536

struct inet_prefix {
	uint8_t gid[16];
	unsigned int bits; /* of the GID: 96 more than an IPv4 prefix says */
};

struct inet_neighbor {
	uint8_t gid[16];
	uint8_t mac[6];
};

/* On InfiniBand. */
struct inet_gid_neighbor {
	uint8_t ip[16], gid[16];
};

/* "IP/PREFIX", or a bare IP, which gets /24 or /64. Each refuses in words. */
int inet_parse_prefix(const char *text, struct inet_prefix *prefix);

/* A MAC may be written with colons, dashes, dots or nothing between its digits. */
bool inet_parse_mac(const char *text, uint8_t mac[6]);

/* "IP=MAC". */
int inet_parse_neighbor(const char *text, struct inet_neighbor *neighbor);

/* "IP=GID". The GID is written as an IPv6 address is. */
int inet_parse_gid_neighbor(const char *text, struct inet_gid_neighbor *neighbor);

bool inet_in_prefix(const struct inet_prefix *prefix, const uint8_t gid[16]);

/* Returns @text. */
const char *inet_format(const uint8_t gid[16], char text[INET_TEXT_MAX]);

#define INET_IPV4_OFFSET 12

static inline bool inet_is_ipv4(const uint8_t gid[16])
{
	return !memcmp(gid, "\0\0\0\0\0\0\0\0\0\0\xff\xff", INET_IPV4_OFFSET);
}

static inline void inet_from_ipv4(uint8_t gid[16], const void *address)
{
	memset(gid, 0, INET_IPV4_OFFSET);
	gid[10] = gid[11] = 0xff;
	memcpy(gid + INET_IPV4_OFFSET, address, 4);
}

/* ff00::/8, as InfiniBand has it too, or 224.0.0.0/4. */
static inline bool inet_is_multicast(const uint8_t gid[16])
{
	return gid[0] == 0xff || (inet_is_ipv4(gid) && gid[INET_IPV4_OFFSET] >> 4 == 0xe);
}

static inline uint64_t inet_hash(const uint8_t gid[16])
{
	struct rng rng = { load_be64(gid) };

	rng.state = rng_next(&rng) ^ load_be64(gid + sizeof(be64));
	return rng_next(&rng);
}

/* The MAC that the packets of a multicast group go to. */
void inet_multicast_mac(const uint8_t gid[16], uint8_t mac[6]);

/* The link-local address that follows from a MAC, and the reverse; false if there is none. */
void inet_link_local(const uint8_t mac[6], uint8_t gid[16]);
bool inet_mac_of(const uint8_t gid[16], uint8_t mac[6]);

/* Neither a group's, nor all zeros. */
static inline bool mac_is_unicast(const uint8_t mac[6])
{
	return !(mac[0] & 1) && memcmp(mac, "\0\0\0\0\0", 6) != 0;
}

/* The card keeps a MAC as two fields, of 16 and 32 bits. */
static inline void mac_join(uint8_t mac[6], uint32_t high, uint32_t low)
{
	mac[0] = high >> 8;
	mac[1] = high;
	store_be32(mac + 2, low);
}

static inline uint32_t mac_high(const uint8_t mac[6])
{
	return mac[0] << 8 | mac[1];
}

static inline uint32_t mac_low(const uint8_t mac[6])
{
	return load_be32(mac + 2);
}

#endif
