/* SPDX-License-Identifier: MIT */
/*
 * What the user has said about a port's network. Each variable is a list, and an item that ends in
 * "@CARD", a device's name or PCI address, is for that card alone.
 */
#ifndef NET_SETTINGS_H
#define NET_SETTINGS_H

#include "bus/bus.h"
#include "util/inet.h"

enum net_family { NET_IPV4, NET_IPV6, NET_FAMILIES };

struct net_settings {
	unsigned int address_count;
	struct inet_prefix addresses[INET_MAX_PREFIXES];

	/* Each is zero unless it was given. */
	uint8_t gateways[NET_FAMILIES][16];
	uint8_t mac[6];
	uint32_t mtu; /* of an IP packet */
	uint32_t vlan, tos;
};

static inline enum net_family net_family_of(const uint8_t ip[16])
{
	return inet_is_ipv4(ip) ? NET_IPV4 : NET_IPV6;
}

/* With no @card it only checks them all. */
int net_settings_read(const struct bus_card *card, struct net_settings *settings);

/* How long an open waits for the port, on either kind of link. */
int net_read_link_wait(uint64_t *ms);

#endif
