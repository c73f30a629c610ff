/* SPDX-License-Identifier: MIT */
/*
 * An Ethernet port on its network. Under VFIO the card has no kernel interface, so this folder does
 * what one would: it sets the port up, answers for its addresses, and finds its neighbors.
 *
 * Frames other than RoCE go through the receive tables. As under Linux, programs' flows come first:
 *
 *   root, level 0: programs' flows --miss--> last: ARP, neighbor discovery and ping --miss--> drop
 *
 * A program that makes a root of its own by DEVX gets the tables to itself.
 *
 * On a shared card its owner does all this, and a client's calls go there: see shared.h.
 */
#ifndef NET_NET_H
#define NET_NET_H

#include <sys/types.h>

#include "net/flow.h"
#include "net/settings.h"

struct net_tables {
	struct flow_table_id root, last;
	unsigned int log_root_size, last_level;
};

/* What does not change while the card is open. */
struct net {
	struct hca *hca;
	struct net_settings settings;
	uint8_t mac[6];
	bool client; /* of a shared card */
	bool invented_mac; /* the function has none, and the user gave none */

	/* Zeros where the card lacks them. */
	struct prm_per_protocol_networking_offload_caps offloads;
	struct prm_flow_table_prop_layout receive_tables, transmit_tables;
	unsigned int inline_mode; /* the least that an SQ may have: PRM_INLINE_MODE_* */
};

/* Of an IP packet. */
struct net_mtu {
	uint32_t now, most;
};

int net_query_vport(struct hca *hca, struct prm_nic_vport_context *vport);
int net_query_link(struct hca *hca, bool *up);
int net_query_mtu(struct hca *hca, struct net_mtu *mtu);

/* Only asks the card questions. net_stop() comes before the card is closed, and the rest after. */
int net_create(struct hca *hca, const struct prm_nic_vport_context *vport, struct net **net);
void net_stop(struct net *net);
void net_destroy(struct net *net);

/* In the child of a fork, which must not keep its parent's connection to an owner. */
void net_abandon(struct net *net);

/* The IPv4 address that the platform keeps for a port that was given none. */
bool net_spare_address(const struct net *net, struct inet_prefix *prefix);

/* When a program opens the card: sets the MTU, and answers for any address that was given. */
int net_open(struct net *net);

/* Before any QP or flow is made: has the port hand this function the frames for its MAC. */
int net_listen(struct net *net);

/* The same for another unicast or multicast MAC. Each is counted. */
int net_add_mac(struct net *net, const uint8_t mac[6]);
void net_remove_mac(struct net *net, const uint8_t mac[6]);

/*
 * A direction's tables, made on first use; frames that are sent have only a root. Every index of
 * the root is the caller's, who may also put tables behind it, and leaves all as it was before the
 * put. -EBUSY if DEVX has the root, or another client of a shared card.
 */
int net_tables_get(struct net *net, enum prm_flow_table_type direction, struct net_tables *tables);
void net_tables_put(struct net *net, enum prm_flow_table_type direction);

/* Sees each of a program's DEVX commands before the card does, and gets out of its way. */
int net_before_devx(struct net *net, const void *in, size_t inlen);

/*
 * Asks the network for the MAC of @ip, which is on the link. -EHOSTUNREACH if nobody answers.
 * A client may ask for any address, and gets what the owner's resolver gives.
 */
int net_resolve(struct net *net, const uint8_t ip[16], uint8_t mac[6]);

/* For the self-test: announces the port's addresses, and waits for the card to have sent them. */
int net_announce(struct net *net);

/* The link has come up. This neither waits nor runs a command. */
void net_link_up(struct net *net);

struct net_server;
typedef int net_resolver(void *opaque, const uint8_t ip[16], uint8_t mac[6]);

/* For the process that shares the card, whose socket is named @owner. The other two take NULL. */
int net_serve(struct net *net, const char *owner, net_resolver *resolver, void *opaque,
	      struct net_server **server);
void net_stop_serving(struct net_server *server);

/* Comes before a client's objects are destroyed, since the root may lead to a table of its own. */
void net_client_departing(struct net_server *server, pid_t pid);

#endif
