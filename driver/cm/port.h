/* SPDX-License-Identifier: MIT */
/* A card's port, as the connection manager keeps it from its first use until the card dies. */
#ifndef CM_PORT_H
#define CM_PORT_H

#include "bus/directory.h"
#include "cm/gsi.h"
#include "cm/index.h"
#include "util/clock.h"

/* Guards everything in this folder. Every function here needs it held, unless it says otherwise. */
extern pthread_mutex_t cm_lock;

#define CM_MAX_ADDRESSES (INET_MAX_PREFIXES + 2 * BUS_MAX_ADDRESSES)

/* Linux's default for the hop limit of a route. */
#define CM_ROCE_HOP_LIMIT 64

struct cm_address {
	struct inet_prefix prefix;
	uint8_t gid_index;
};

struct cm_port {
	struct device *device;
	struct context *context;
	struct gsi gsi;
	struct bus *bus;
	const struct bus_directory_ops *directory; /* NULL unless it is on the fabric */
	struct rng rng;
	uint64_t salt;

	/* What the port is. The subnet manager may change these. */
	bool ethernet;
	struct ibv_port_attr attr;
	uint16_t pkey; /* the one at index 0, which is the only partition that is served */
	struct endpoint_owner self;
	uint8_t self_gid_index;
	uint8_t ack_delay;

	/* Its own IP addresses; and on InfiniBand, the GIDs of others, in the order of their IPs.
	 */
	struct cm_address addresses[CM_MAX_ADDRESSES];
	unsigned int address_count;
	struct inet_gid_neighbor *neighbors;
	size_t neighbor_count;
	bool complained;

	/* Of exchange.c. */
	struct tree timers;
	struct list deferred;
	unsigned int unanswered;

	/* Of connection.c. */
	struct tree by_local_id, by_remote_id, by_remote_qpn;
	struct list orphans;
	unsigned int orphan_count;
	uint32_t last_id;

	struct tree peers, queries, groups;
	uint64_t next_probe;

	/* Ids whose peer's MAC must be found, and whether a thread is at it. */
	struct list unresolved;
	bool resolving;
	pthread_cond_t resolved;

	bool closing;
	int alarm_fd;
	uint64_t alarm; /* when the thread next wakes by itself */
};

/* Notes which cards there are, and their GUIDs as the program's librdmacm has just read them. */
int cm_cards_learn(void);
unsigned int cm_card_count(void);
struct device *cm_card_device(unsigned int index);

/* In place of cm_cards_learn(), for the owner of a shared card. */
void cm_cards_own(struct device *device);

/* Tells all peers, and waits until every port has closed its card. */
void cm_ports_close(void);

/* Opens the port of the card with that index, unless it is open. */
int cm_port_get(unsigned int index, struct cm_port **port);

/* The GUID by which librdmacm knows the card. In the child of a fork it may be the parent's. */
__be64 cm_port_listed_guid(const struct cm_port *port);

/* Has the port's thread wake no later than @when. */
void cm_port_wake(struct cm_port *port, uint64_t when);

/* In address.c: reads what the port is, and the addresses that the user gave. */
int cm_port_describe(struct cm_port *port);
int cm_port_read_addresses(struct cm_port *port);

/* The port's entry for @ip, or NULL. */
const struct cm_address *cm_port_address(const struct cm_port *port, const uint8_t ip[16]);

/* The best address from which to reach @ip, or NULL. */
const struct cm_address *cm_port_source(const struct cm_port *port, const uint8_t ip[16]);

/* On InfiniBand: the GID of the port that has @ip, or NULL. */
const uint8_t *cm_port_neighbor(const struct cm_port *port, const uint8_t ip[16]);

bool cm_is_loopback(const uint8_t ip[16]);

/* Whether the kernel has @ip on some interface of this network namespace. */
bool cm_is_local(const uint8_t ip[16], uint32_t scope);

/* The specification's form of a time is an exponent: 4.096 us times 2 to that power. */
static inline uint64_t cm_duration(unsigned int exponent)
{
	return UINT64_C(4096) << exponent;
}

#endif
