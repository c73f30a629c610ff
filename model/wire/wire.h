/* SPDX-License-Identifier: MIT */
/*
 * What a modelled port is plugged into: the fabric in shared memory, a network interface, or a TAP
 * device. The caller lets one thread in at a time, except where an operation says otherwise.
 */
#ifndef MODEL_WIRE_WIRE_H
#define MODEL_WIRE_WIRE_H

#include "model/model.h"
#include "util/endian.h"

#define WIRE_ADDRESSES 2

/* On the fabric, an Ethernet frame may be this long. Any other packet keeps to MODEL_PACKET_MAX. */
#define WIRE_PACKET_MAX (9 * KIB)

#define WIRE_COUNTERS(X) X(wire_dropped) X(wire_malformed) X(wire_bad_icrc) X(wire_wakeups)

struct wire_counters {
#define X(name) uint64_t name;
	WIRE_COUNTERS(X)
#undef X
};

/* Takes a packet, which may hold anything. It may send, but must not receive. */
typedef void wire_sink(void *opaque, const struct model_route *route, const void *packet,
		       size_t length);

struct panel;

struct wire {
	const struct wire_ops *ops;
	struct wire_counters counters;

	/* As GIDs, IPv4 first. */
	uint8_t addresses[WIRE_ADDRESSES][16];
	size_t address_count;

	uint64_t due; /* when flush() must next be called, even if nothing is sent */

	/* The caller's. A program is polling, so receive() may stop early to let it see a packet.
	 */
	bool hurried;

	/* The caller's, and optional. As model_peer_departed(); only receive() calls it. */
	void (*departed)(void *opaque, uint16_t lid, const _Atomic uint64_t *notes, size_t count);

	/* The caller's. As model_roce_enabled(); only a TAP device's receive() calls it. */
	bool (*roce_enabled)(void *opaque);

	/* The caller's, and optional. Obeys a panel's orders, and fills in its report. */
	void (*attend)(void *opaque, struct panel *panel);
	void *opaque;
};

struct wire_ops {
	/* As in struct model_ops. A packet may wait for flush(). */
	void *(*reserve)(struct wire *wire, const struct model_route *route, size_t length);
	void (*transmit)(struct wire *wire, size_t length);

	/* Ends a round of work, even one that sent nothing. False if packets are still waiting. */
	bool (*flush)(struct wire *wire, uint64_t now);

	/* Passes on a bounded number of packets, and says how many. */
	unsigned int (*receive)(struct wire *wire, wire_sink *sink, void *opaque);

	/* Optional, if it needs no system call. False if receive() would do nothing. */
	bool (*has_input)(struct wire *wire);

	/* Both or neither, as in struct model_ops. */
	_Atomic uint64_t *(*note)(struct wire *wire, uint32_t qpn);
	bool (*in_transit)(struct wire *wire, const struct model_route *route, uint32_t qpn,
			   struct model_inquiry *inquiry);

	/*
	 * One thread may sleep, alongside the others' calls, until @until or wake(). It calls
	 * listen() first, in turn, and no wake() after that is missed. If @for_input, a waiting or
	 * new packet ends the sleep too, as does room that is made later; the peer pays for that.
	 */
	void (*listen)(struct wire *wire, bool for_input);
	void (*sleep)(struct wire *wire, uint64_t until);
	void (*wake)(struct wire *wire);

	/* Optional. Removes what would outlive the process, which is ending. The wire still works.
	 */
	void (*unplug)(struct wire *wire);

	/* In the child of a fork: closes descriptors, and touches nothing else. */
	void (*abandon)(struct wire *wire);
	void (*close)(struct wire *wire);
};

/* As on a ConnectX, the GUID is the MAC with two bytes set in its middle. */
static inline uint64_t wire_guid(const uint8_t *mac)
{
	const uint8_t guid[8] = { mac[0], mac[1], mac[2], 0x03, 0x00, mac[3], mac[4], mac[5] };

	return load_be64(guid);
}

/* Each fills in the addresses and the MTU of @config, and refuses with a message. */
int fabric_open(const char *name, struct model_config *config, struct wire **wire);
int udp_open(const char *netdev, struct model_config *config, struct wire **wire);
int tap_open(const char *name, struct model_config *config, struct wire **wire);

/* Refuses, with a message, a TAP device that does not exist. */
int tap_check(const char *name);

/*
 * The parts of fabric_open(), for a caller that keeps a member of the switch, and with it a LID,
 * for longer than a card. The member must outlive the wire, and serves one wire at a time.
 */
struct switch_member;
void fabric_describe(const struct switch_member *member, struct model_config *config);
int fabric_attach(struct switch_member *member, struct model_config *config, struct wire **wire);

/* For a fabric's @wire. The first lists a GID as this card's; the second gives its owner's LID, or
 * 0. */
void fabric_announce(struct wire *wire, unsigned int index, const uint8_t gid[16]);
uint16_t fabric_find_address(struct wire *wire, const uint8_t gid[16]);
bool fabric_has_port(struct wire *wire, uint16_t lid);

/* The LIDs of the cards on the switch of a fabric's @wire, with its own. Gives their number. */
size_t fabric_lids(struct wire *wire, uint16_t *lids, size_t most);

#endif
