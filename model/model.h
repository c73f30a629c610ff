/* SPDX-License-Identifier: MIT */
/*
 * The model: a ConnectX-6 Dx as its pins see it. Registers and packets go in; DMA, interrupts and
 * packets come out. It has no threads, no clock and no I/O of its own, so a run is repeatable.
 * The caller lets one thread in at a time, and no callback calls back into the model.
 */
#ifndef MODEL_MODEL_H
#define MODEL_MODEL_H

#include "model/faults.h"
#include "util/base.h"

#define MODEL_PCI_DEVICE 0x101d
#define MODEL_PCI_VIRTUAL_FUNCTION 0x101e
#define MODEL_BAR_SIZE (32 * MIB)
#define MODEL_CONFIG_SIZE 4096
#define MODEL_VECTORS 16
#define MODEL_GIDS 16

/* The longest packet, from its base transport header to the end of its padded payload. */
#define MODEL_PACKET_MAX (4096 + 64)

/* The most payload in a train (see transport/train.h). reserve() may turn any train away. */
#define MODEL_TRAIN_MAX (16 * KIB)

/* The longest Ethernet frame: an MTU of 9,000, a header, a VLAN tag and the FCS. */
#define MODEL_FRAME_MAX 9022

enum model_link { MODEL_LINK_IB, MODEL_LINK_ROCE };

/*
 * Cards that share an address look like one port, so they divide its QP numbers. Each has a place,
 * which the top bits of its numbers name. QP1 is at place 0.
 */
#define MODEL_PLACES 257
#define MODEL_PLACE_SHIFT 15

static inline unsigned int model_place_of(uint32_t qpn)
{
	return qpn >> MODEL_PLACE_SHIFT;
}

struct model_config {
	enum model_link link;
	uint16_t lid, sm_lid; /* the second is that of the subnet administrator, or 0 */
	uint64_t guid;
	uint8_t mac[6];
	unsigned int mtu; /* the most payload that the link carries: 256 to 4096 */
	unsigned int
		window; /* the most packets in flight from all QPs; 0 if the link pushes back */
	bool roce_only; /* the wire carries no other frames, and no VLAN tags */
	unsigned int longest_train; /* the most payload that the wire takes as a train; often 0 */
	bool quiet; /* the driver traces commands and events, so the model need not */
	bool shares_address;
	unsigned int place; /* 0 unless it does */
	struct faults faults;
};

/* What the headers ahead of the base transport header say. The wire encodes them. */
struct model_route {
	uint16_t slid, dlid; /* InfiniBand */
	uint16_t udp_sport; /* RoCE v2; 0 means RoCE v1 */
	uint16_t vlan_id; /* RoCE and Ethernet; 0 for no tag */
	uint8_t sl;
	bool global; /* always so on RoCE; the rest is zero if not */
	uint8_t ethernet; /* not 0 if the packet is a whole Ethernet frame; global is then set too
			   */
	uint8_t reliable; /* not 0 if it should wait for a live receiver, however long; not sent */
	uint8_t train; /* not 0 for a run of packets with 2^train bytes each: see transport/train.h
			*/
	uint8_t traffic_class, hop_limit;
	uint8_t smac[6], dmac[6];
	uint32_t flow_label;
	uint8_t sgid[16], dgid[16];
};

/*
 * Where the wire allows it, each QP keeps a note of the answer that it owes, in a word that its
 * peer's card can read. The wire knows only one bit: that the answer is still being worked on.
 */
#define MODEL_NOTES (1U << 17)
#define MODEL_NOTE_ANSWERING (UINT64_C(1) << 63)

/* The wire's record of a search for a late answer. One whose card is 0 has not begun. */
struct model_inquiry {
	uint64_t card, mark;
	unsigned int stage;
	uint64_t note; /* the peer's, or 0 */
};

struct model_ops {
	/*
	 * The memory at @iova, with *@length cut to what is contiguous; NULL if the IOMMU refuses.
	 * The model may keep the answer until model_dma_changed(). The memory may have vanished
	 * since it was mapped, so the model touches it only through util/guard.h.
	 */
	void *(*dma)(void *opaque, uint64_t iova, size_t *length, bool write);
	void (*interrupt)(void *opaque, unsigned int vector);

	/*
	 * Room for a packet of up to @length bytes, which transmit() then sends; a reservation that
	 * is not sent lapses. NULL means that the link is congested: the model holds the packet and
	 * tries again in each model_progress(). A packet to nowhere is accepted, and lost.
	 */
	void *(*reserve)(void *opaque, const struct model_route *route, size_t length);
	void (*transmit)(void *opaque, size_t length);

	/*
	 * Optional, both or neither: for a wire that loses nothing. The first gives the place of a
	 * QP's note, or NULL. The second is true while something that was sent to @qpn before
	 * @inquiry began, or the answer to it, may still be in a queue of a live card.
	 */
	_Atomic uint64_t *(*note)(void *opaque, uint32_t qpn);
	bool (*in_transit)(void *opaque, const struct model_route *route, uint32_t qpn,
			   struct model_inquiry *inquiry);

	/* Optional, for a wire without notes. What was transmitted leaves the process now. */
	void (*flush)(void *opaque);

	/* Optional. Sees each packet that the port sends to itself, bypassing the wire. */
	void (*looped)(void *opaque, const struct model_route *route, const void *packet,
		       size_t length);

	/* Optional. The port starts or stops taking a multicast group's packets. 0, or -errno. */
	int (*subscribe)(void *opaque, const uint8_t gid[16], bool on);

	/* Optional. RoCE address @index of the port is now @gid, which is zero for none. */
	void (*address_set)(void *opaque, unsigned int index, const uint8_t gid[16]);

	/* Optional. For the subnet administrator: whether the fabric has a port with @lid. */
	bool (*has_port)(void *opaque, uint16_t lid);

	/* The driver broke a rule of the hardware. */
	void (*violation)(void *opaque, const char *words);
};

/* All count up from the model's creation, but the firmware_ ones are what it holds now. */
/* clang-format off */
#define MODEL_COUNTERS(X)                                                       \
	X(violations) X(commands) X(firmware_pages) X(interrupts) X(dma_faults) \
	X(wqes) X(cqes) X(tx_packets) X(tx_bytes) X(rx_packets) X(rx_bytes)     \
	X(rx_malformed) X(rx_misaddressed) X(rx_duplicates)                     \
	X(rx_out_of_sequence) X(retransmissions) X(rnr_naks) X(page_faults)     \
	X(tx_frames) X(rx_frames) X(frames_dropped) X(firmware_objects)
/* clang-format on */

struct model_counters {
#define X(name) uint64_t name;
	MODEL_COUNTERS(X)
#undef X
};

struct model;

/* NULL if memory is short. */
struct model *model_create(const struct model_config *config, const struct model_ops *ops,
			   void *opaque);
void model_destroy(struct model *model);

/* A function-level reset. */
void model_reset(struct model *model);

/* Bytes in bus order. A write is latched at once; the work it asks for is model_progress()'s. */
void model_bar_read(struct model *model, uint64_t offset, void *data, size_t length);
void model_bar_write(struct model *model, uint64_t offset, const void *data, size_t length);
void model_config_read(struct model *model, uint32_t offset, void *data, size_t length);
void model_config_write(struct model *model, uint32_t offset, const void *data, size_t length);

/*
 * Does a bounded amount of the work that is due at @now, in nanoseconds. Returns when to call
 * again: @now or earlier if work is left, TIME_NEVER if only an input or room on the wire can
 * make more. The health counter and the timer follow @now, so call this before reading them.
 */
uint64_t model_progress(struct model *model, uint64_t now);

/* Takes a packet or a frame, which may hold anything. Call model_progress() after a batch. */
void model_receive(struct model *model, uint64_t now, const struct model_route *route,
		   const void *packet, size_t length);

/*
 * After a batch: true if all that it has left to do is to acknowledge messages whose senders do not
 * wait for that. The caller may then put model_progress() off until it is next convenient.
 */
bool model_may_pause(struct model *model);

/* Copies packet @index out of a train, for a capture. Gives its length, or 0 if there is none. */
size_t model_packet_of_train(const struct model_route *route, const void *bytes, size_t length,
			     uint32_t index, uint8_t packet[MODEL_PACKET_MAX]);

/* The card with @lid has gone, and all its packets have been received. It left @count notes. */
void model_peer_departed(struct model *model, uint64_t now, uint16_t lid,
			 const _Atomic uint64_t *notes, size_t count);

/* A mapping was removed: forget every answer of ops->dma(). */
void model_dma_changed(struct model *model);

/*
 * For drivers whose stores cannot be trapped. @memory stands in for the BAR from @offset on, or,
 * if it is NULL, no longer does. Stores there can be missed, so for these pages alone doorbells
 * are hints: the model finds work from ownership bits and doorbell records, and EQs stay armed.
 */
int model_shadow(struct model *model, uint64_t offset, size_t length, void *memory);

/* Looks for such work, and refreshes the shadowed registers. True if it found any. */
bool model_scan(struct model *model);

/* Counts the peers' writes that have ended without a completion, and so show only in memory. */
uint64_t model_writes_taken(const struct model *model);

/* Whether the driver has set roce_en in the virtual port. */
bool model_roce_enabled(const struct model *model);

const struct model_counters *model_counters(const struct model *model);

/* Whether it has sent a packet or taken one. ARP and ICMP, which a driver speaks unasked, aside. */
bool model_has_carried(const struct model *model);

#endif
