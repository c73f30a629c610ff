/* SPDX-License-Identifier: MIT */
/* ARP, neighbor discovery and ping, as bytes. Nothing here has state, or trusts a frame. */
#ifndef NET_PACKETS_H
#define NET_PACKETS_H

#include "util/inet.h"

/* Room for any frame but the reply to a ping, which is as long as the request. */
#define PACKET_ROOM 128

/* The user's addresses, the link-local one, and the platform's spare one. */
#define HOST_MAX_ADDRESSES (INET_MAX_PREFIXES + 2)

/* The port, as the network knows it. */
struct net_host {
	uint8_t mac[6];
	uint16_t vlan; /* 0 for none */
	unsigned int address_count;
	struct inet_prefix addresses[HOST_MAX_ADDRESSES];
};

/* What a frame says about its sender. */
struct packet_news {
	enum {
		NEWS_NONE,
		NEWS_OVERHEARD, /* worth having only for a neighbor that is known or wanted */
		NEWS_ASKED, /* the neighbor is looking for this port, so is about to be wanted */
	} kind;
	struct inet_neighbor neighbor;
};

/*
 * Reads a frame, and returns the length of the reply that it wrote, or 0. @reply has room for
 * @length + PACKET_ROOM bytes.
 */
size_t packet_answer(const struct net_host *host, const uint8_t *frame, size_t length,
		     uint8_t *reply, struct packet_news *news);

/* Each returns its frame's length. The first asks who has @ip; the second says that @host has. */
size_t packet_ask(const struct net_host *host, const uint8_t ip[16], uint8_t frame[PACKET_ROOM]);
size_t packet_announce(const struct net_host *host, const uint8_t ip[16],
		       uint8_t frame[PACKET_ROOM]);

/* The MAC of the group to which questions about @ip go. */
void packet_group_of(const uint8_t ip[16], uint8_t mac[6]);

/* And that of all the link's IPv6 nodes, to which announcements go. */
void packet_all_nodes(uint8_t mac[6]);

#endif
