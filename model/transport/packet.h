/* SPDX-License-Identifier: MIT */
/* InfiniBand transport packets, from the base transport header to the padded payload. */
#ifndef MODEL_TRANSPORT_PACKET_H
#define MODEL_TRANSPORT_PACKET_H

#include <string.h>

#include "util/base.h"

/* Sequence numbers, message numbers and QP numbers all have 24 bits. */
#define PSN_BITS 24
#define PSN_MASK ((1U << PSN_BITS) - 1)

/* An opcode is a service in its top three bits, and an operation in the rest. */
enum packet_service {
	SERVICE_RC = 0x00,
	SERVICE_UC = 0x20,
	SERVICE_UD = 0x60,
	SERVICE_XRC = 0xa0,
	SERVICE_DC = 0xc0, /* the specification leaves these opcodes to manufacturers */
	SERVICE_MASK = 0xe0,
};

enum packet_operation {
	OP_SEND_FIRST,
	OP_SEND_MIDDLE,
	OP_SEND_LAST,
	OP_SEND_LAST_IMM,
	OP_SEND_ONLY,
	OP_SEND_ONLY_IMM,
	OP_WRITE_FIRST,
	OP_WRITE_MIDDLE,
	OP_WRITE_LAST,
	OP_WRITE_LAST_IMM,
	OP_WRITE_ONLY,
	OP_WRITE_ONLY_IMM,
	OP_READ_REQUEST,
	OP_READ_RESPONSE_FIRST,
	OP_READ_RESPONSE_MIDDLE,
	OP_READ_RESPONSE_LAST,
	OP_READ_RESPONSE_ONLY,
	OP_ACKNOWLEDGE,
	OP_ATOMIC_ACKNOWLEDGE,
	OP_COMPARE_SWAP,
	OP_FETCH_ADD,
	OP_SEND_LAST_INVALIDATE = 0x16,
	OP_SEND_ONLY_INVALIDATE,

	/*
	 * The specification reserves these, and a ConnectX's own are not public. A RETH names the
	 * word, and the payload is the operands as the WQE has them.
	 */
	OP_MASKED_COMPARE_SWAP = 0x1e,
	OP_MASKED_FETCH_ADD,
};

/* What an opcode says about its packet. */
enum packet_trait {
	IS_SEND = 1 << 0,
	IS_WRITE = 1 << 1,
	IS_READ = 1 << 2,
	IS_ATOMIC = 1 << 3,
	IS_RESPONSE = 1 << 4,
	IS_FIRST = 1 << 5,
	IS_LAST = 1 << 6,
	HAS_DETH = 1 << 7,
	HAS_RETH = 1 << 8,
	HAS_ATOMIC_ETH = 1 << 9,
	HAS_AETH = 1 << 10,
	HAS_ATOMIC_ACK_ETH = 1 << 11,
	HAS_IMMEDIATE = 1 << 12,
	HAS_IETH = 1 << 13,
	HAS_PAYLOAD = 1 << 14,
	HAS_XRCETH = 1 << 15,
	HAS_DCETH = 1 << 16,
};

/* The syndrome of an acknowledgement: a kind, and five bits that depend on it. */
enum {
	AETH_KIND_MASK = 0xe0,
	AETH_VALUE_MASK = 0x1f,
	AETH_KIND_ACK = 0x00,
	AETH_KIND_RNR = 0x20,

	AETH_ACK = AETH_KIND_ACK | AETH_VALUE_MASK, /* with no count of credits */
	AETH_NAK_SEQUENCE = 0x60,
	AETH_NAK_INVALID_REQUEST = 0x61,
	AETH_NAK_ACCESS = 0x62,
	AETH_NAK_OPERATION = 0x63,
};

/* Only the fields of the headers that the opcode calls for mean anything. */
struct packet {
	uint8_t opcode, syndrome;
	bool solicited, ack_request;
	bool unasked; /* the acknowledgement will come anyway, so the header does not ask for it */
	uint16_t pkey;
	uint32_t qpn, psn, msn;
	union {
		uint32_t qkey; /* UD */
		uint32_t srqn; /* XRC */
		uint32_t
			epoch; /* DC: tells the initiator's card from earlier ones at its address */
	};
	uint32_t source_qpn;
	uint32_t rkey, dma_length;
	uint32_t immediate; /* or the key to invalidate */
	uint32_t length;
	const void *payload; /* to be read under guard */
	uint64_t address;
	uint64_t operand, compare; /* an atomic's answer comes back in the first */

	/* DC. A response repeats the session and the epoch, and leaves the rest zero. */
	uint64_t dc_key, session;
	uint32_t oldest_psn;
};

/* In two halves, as GCC clears anything larger with x86's string store, which is slow to start. */
static always_inline void packet_clear(struct packet *packet)
{
	memset(packet, 0, offsetof(struct packet, address));
	memset((char *)packet + offsetof(struct packet, address), 0,
	       sizeof(*packet) - offsetof(struct packet, address));
}

#define BTH_SIZE 12

/* Zero for an opcode that this card does not know. The top byte sizes its extended headers. */
#define TRAITS_SIZE_SHIFT 24
extern const uint32_t packet_traits[256];

static inline enum packet_operation packet_operation(const struct packet *packet)
{
	return packet->opcode & ~SERVICE_MASK;
}

/* How many operands a masked atomic has, each as long as its word; 0 for any other operation. */
static inline unsigned int masked_operands(enum packet_operation operation)
{
	return operation == OP_MASKED_COMPARE_SWAP ? 4 : operation == OP_MASKED_FETCH_ADD ? 2 : 0;
}

static inline size_t headers_size(uint32_t traits)
{
	return BTH_SIZE + (traits >> TRAITS_SIZE_SHIFT);
}

static inline size_t packet_size(const struct packet *packet)
{
	return headers_size(packet_traits[packet->opcode]) +
	       align_up(packet->length, sizeof(uint32_t));
}

/* Writes packet_size() bytes. False if the payload could not be read. */
bool packet_encode(const struct packet *packet, void *bytes);

/* False if @bytes are no packet. The payload stays where it is. */
bool packet_decode(struct packet *packet, const void *bytes, size_t size);

/* How far @psn is ahead of @base, or behind it, in a space that wraps. */
static inline int32_t psn_distance(uint32_t psn, uint32_t base)
{
	return (int32_t)((psn - base) << (32 - PSN_BITS)) >> (32 - PSN_BITS);
}

/* An empty message takes one packet too. */
static inline uint32_t packets_in(uint32_t length, unsigned int log_mtu)
{
	return length ? ((length - 1) >> log_mtu) + 1 : 1;
}

#endif
