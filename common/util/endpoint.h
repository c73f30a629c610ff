/* SPDX-License-Identifier: MIT */
/* What a connection manager binds to, and the record of it that the cards of a fabric share. */
#ifndef UTIL_ENDPOINT_H
#define UTIL_ENDPOINT_H

#include "util/inet.h"

#define ENDPOINT_SPACES 4

struct endpoint {
	uint8_t ip[16]; /* in the form of a GID */
	uint16_t port;
	uint8_t space; /* each port space has its own ports */
	bool ipv6_only; /* otherwise the wildcard :: takes IPv4 too */
	bool shared; /* with others that say the same, as SO_REUSEADDR does */
};

/* Who has bound an endpoint, and how to reach them. */
struct endpoint_owner {
	uint64_t member; /* tells each use of a directory from all others; never 0 */
	uint64_t guid;
	uint8_t gid[16];
	uint16_t lid;
};

static inline bool inet_is_wildcard(const uint8_t ip[16])
{
	static const uint8_t zero[16];
	const size_t from = inet_is_ipv4(ip) ? INET_IPV4_OFFSET : 0;

	return !memcmp(ip + from, zero, sizeof(zero) - from);
}

/* Whether what is sent to @ip, at the same port, arrives at @bound. */
static inline bool endpoint_covers(const struct endpoint *bound, const uint8_t ip[16])
{
	if (!inet_is_wildcard(bound->ip))
		return !memcmp(bound->ip, ip, sizeof(bound->ip));
	if (inet_is_ipv4(bound->ip))
		return inet_is_ipv4(ip);
	return !inet_is_ipv4(ip) || !bound->ipv6_only;
}

/* For two with the same space and port. */
static inline bool endpoints_conflict(const struct endpoint *a, const struct endpoint *b)
{
	return !(a->shared && b->shared) &&
	       (endpoint_covers(a, b->ip) || endpoint_covers(b, a->ip));
}

#endif
