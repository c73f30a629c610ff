/* SPDX-License-Identifier: MIT */
/* What the files of this folder share about a port. */
#ifndef NET_INTERNAL_H
#define NET_INTERNAL_H

#include "net/net.h"
#include "net/packets.h"

/* What a frame holds besides its IP packet: the header, a VLAN tag and the FCS. */
#define FRAME_OVERHEAD 22

struct listed_mac {
	uint8_t mac[6];
	uint32_t users; /* 0 for a free place */
};

/* The MACs of one kind that the function asks to hear. */
struct mac_list {
	struct listed_mac *places;
	uint32_t size, used; /* all places from @used on are free */
	uint32_t overflow; /* users of MACs that found no place */
};

struct net_state {
	struct net net;
	struct net_host host;
	atomic_bool link_came_up;
	int owner; /* of a client: the connection to it; else -1 */

	pthread_mutex_t lock; /* guards the rest, and is held across commands */
	bool opened, responder_failed;
	atomic_bool listening; /* a client needs no lock for it */
	struct mac_list lists[PRM_NVPRT_LIST_TYPE_MC + 1];
	struct responder *responder;
	union net_reply *reply; /* of a client: the owner's latest */

	struct net_tables tables;
	struct flow_table_id transmit_root;
	bool has_root, has_last;
	bool devx_has_root;
	unsigned int root_users; /* programs' flows, through net_tables_get() */
};

static inline struct net_state *state_of(struct net *net)
{
	return container_of(net, struct net_state, net);
}

/* All of these need the lock, unless the port is being destroyed. */

int vport_set_mtu(struct net_state *state);
int vport_add_mac(struct net_state *state, const uint8_t mac[6]);
void vport_remove_mac(struct net_state *state, const uint8_t mac[6]);
int vport_add_vlan(struct net_state *state);

/* Makes the root and the last table, where they do not exist. */
int tables_create(struct net_state *state);
void tables_destroy(struct net_state *state);

int responder_start(struct net_state *state);
void responder_stop(struct responder *responder);

/* These need no lock. Each gives false if it waited in vain. */
bool responder_announce(struct responder *responder);
bool responder_resolve(struct responder *responder, const uint8_t ip[16], uint8_t mac[6]);

#endif
