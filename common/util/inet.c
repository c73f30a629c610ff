/* SPDX-License-Identifier: MIT */
/* Parsing and printing of addresses, and the modified EUI-64 rule of RFC 4291. */
#include "util/inet.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdlib.h>

#include "util/log.h"

#define IPV4_BITS (8 * INET_IPV4_OFFSET)
#define UNIVERSAL_LOCAL_BIT 0x02

static bool parse_ip(const char *text, size_t length, uint8_t gid[16])
{
	char copy[INET6_ADDRSTRLEN] = { 0 };
	struct in_addr ipv4;

	if (length >= 2 && text[0] == '[' && text[length - 1] == ']') {
		text++;
		length -= 2;
	}
	if (length >= sizeof(copy))
		return false;
	memcpy(copy, text, length);
	if (inet_pton(AF_INET, copy, &ipv4) != 1)
		return inet_pton(AF_INET6, copy, gid) == 1;
	inet_from_ipv4(gid, &ipv4);
	return true;
}

bool inet_parse_mac(const char *text, uint8_t mac[6])
{
	char digits[13] = { 0 };
	size_t count = 0;

	for (; *text; text++) {
		if (isxdigit((unsigned char)*text) && count < sizeof(digits) - 1)
			digits[count++] = *text;
		else if (!strchr(":-.", *text) || count % 2)
			return false;
	}
	for (size_t i = 0; i < 6; i++)
		mac[i] = strtoull(digits, NULL, 16) >> (40 - 8 * i);
	return count == sizeof(digits) - 1;
}

int inet_parse_prefix(const char *text, struct inet_prefix *prefix)
{
	const char *slash = strchrnul(text, '/');
	unsigned long bits, most;
	char *end;

	if (!parse_ip(text, slash - text, prefix->gid))
		return refuse(EINVAL, "\"%s\" is not an address such as 192.0.2.1/24", text);
	most = inet_is_ipv4(prefix->gid) ? 32 : 128;
	bits = most == 32 ? 24 : 64;
	if (*slash) {
		bits = strtoul(slash + 1, &end, 10);
		if (!isdigit((unsigned char)slash[1]) || *end || bits > most)
			return refuse(EINVAL, "the prefix in \"%s\" must be from 0 to %lu", text,
				      most);
	}
	prefix->bits = most == 32 ? bits + IPV4_BITS : bits;
	return 0;
}

int inet_parse_neighbor(const char *text, struct inet_neighbor *neighbor)
{
	const char *equals = strchr(text, '=');

	if (!equals || !parse_ip(text, equals - text, neighbor->gid) ||
	    !inet_parse_mac(equals + 1, neighbor->mac))
		return refuse(EINVAL,
			      "\"%s\" is not a neighbor such as 192.0.2.2=02:00:5e:00:53:01", text);
	return 0;
}

int inet_parse_gid_neighbor(const char *text, struct inet_gid_neighbor *neighbor)
{
	const char *equals = strchr(text, '=');

	if (!equals || !parse_ip(text, equals - text, neighbor->ip) ||
	    !parse_ip(equals + 1, strlen(equals + 1), neighbor->gid) || inet_is_ipv4(neighbor->gid))
		return refuse(EINVAL, "\"%s\" is not a neighbor such as 192.0.2.2=fe80::2:c903:1:2",
			      text);
	return 0;
}

bool inet_in_prefix(const struct inet_prefix *prefix, const uint8_t gid[16])
{
	unsigned int bytes = prefix->bits / 8, rest = prefix->bits % 8;

	return !memcmp(prefix->gid, gid, bytes) &&
	       (!rest || !((prefix->gid[bytes] ^ gid[bytes]) >> (8 - rest)));
}

const char *inet_format(const uint8_t gid[16], char text[INET_TEXT_MAX])
{
	if (inet_is_ipv4(gid))
		return inet_ntop(AF_INET, gid + INET_IPV4_OFFSET, text, INET_TEXT_MAX);
	return inet_ntop(AF_INET6, gid, text, INET_TEXT_MAX);
}

/* RFC 1112, section 6.4, and RFC 2464, section 7. */
void inet_multicast_mac(const uint8_t gid[16], uint8_t mac[6])
{
	const uint32_t low = load_be32(gid + INET_IPV4_OFFSET);

	if (inet_is_ipv4(gid))
		mac_join(mac, 0x0100, 0x5e000000 | (low & 0x7fffff));
	else
		mac_join(mac, 0x3333, low);
}

void inet_link_local(const uint8_t mac[6], uint8_t gid[16])
{
	const uint8_t address[16] = {
		0xfe,	0x80,	[8] = mac[0] ^ UNIVERSAL_LOCAL_BIT,
		mac[1], mac[2], 0xff,
		0xfe,	mac[3], mac[4],
		mac[5],
	};

	memcpy(gid, address, sizeof(address));
}

bool inet_mac_of(const uint8_t gid[16], uint8_t mac[6])
{
	const uint8_t guess[6] = {
		gid[8] ^ UNIVERSAL_LOCAL_BIT, gid[9], gid[10], gid[13], gid[14], gid[15]
	};
	uint8_t derived[16];

	inet_link_local(guess, derived);
	if (memcmp(derived, gid, sizeof(derived)) != 0)
		return false;
	memcpy(mac, guess, sizeof(guess));
	return true;
}
