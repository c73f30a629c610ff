/* SPDX-License-Identifier: MIT */
/*
 * The headers of a packet as they lie on the wire. All are those of the InfiniBand specification
 * but DC's, which is the model's own. It follows the base transport header of every DC packet:
 *
 *   the target's key (8 bytes) | session (8) | epoch (4) | initiator's QP (4) | oldest PSN (4)
 */
#include "model/transport/packet.h"

#include <string.h>

#include "model/model.h"
#include "util/endian.h"
#include "util/guard_inline.h"

/* The first word of the base transport header, and the last. */
#define BTH_OPCODE_SHIFT 24
#define BTH_SOLICITED (1U << 23)
#define BTH_MIGRATED (1U << 22)
#define BTH_PAD_SHIFT 20
#define BTH_PAD_MASK 3U
#define BTH_VERSION_MASK (0xfU << 16)
#define BTH_ACK_REQUEST (1U << 31)

#define MAX_PAYLOAD 4096

#define SERVICE_HEADERS (HAS_XRCETH | HAS_DCETH | HAS_DETH)
#define ONLY (IS_FIRST | IS_LAST)
#define SEND (IS_SEND | HAS_PAYLOAD)
#define WRITE (IS_WRITE | HAS_PAYLOAD)
#define MASKED (IS_ATOMIC | ONLY | HAS_RETH | HAS_PAYLOAD)
#define READ_RESPONSE (IS_RESPONSE | IS_READ | HAS_PAYLOAD)

#define HEADER(traits, trait, size) ((traits) & (trait) ? (size) : 0)

/* Adds the size of the extended headers that @traits call for. */
#define SIZED(traits)                                                                          \
	((traits) |                                                                            \
	 (HEADER(traits, HAS_XRCETH, 4) + HEADER(traits, HAS_DCETH, 28) +                      \
	  HEADER(traits, HAS_DETH, 8) + HEADER(traits, HAS_RETH, 16) +                         \
	  HEADER(traits, HAS_ATOMIC_ETH, 28) + HEADER(traits, HAS_AETH, 4) +                   \
	  HEADER(traits, HAS_ATOMIC_ACK_ETH, 8) + HEADER(traits, HAS_IMMEDIATE | HAS_IETH, 4)) \
		 << TRAITS_SIZE_SHIFT)

/* clang-format off */
#define CONNECTED(service, request)                                                                    \
	[(service) | OP_SEND_FIRST] = SIZED((request) | SEND | IS_FIRST),                              \
	[(service) | OP_SEND_MIDDLE] = SIZED((request) | SEND),                                        \
	[(service) | OP_SEND_LAST] = SIZED((request) | SEND | IS_LAST),                                \
	[(service) | OP_SEND_LAST_IMM] = SIZED((request) | SEND | IS_LAST | HAS_IMMEDIATE),            \
	[(service) | OP_SEND_ONLY] = SIZED((request) | SEND | ONLY),                                   \
	[(service) | OP_SEND_ONLY_IMM] = SIZED((request) | SEND | ONLY | HAS_IMMEDIATE),               \
	[(service) | OP_WRITE_FIRST] = SIZED((request) | WRITE | IS_FIRST | HAS_RETH),                 \
	[(service) | OP_WRITE_MIDDLE] = SIZED((request) | WRITE),                                      \
	[(service) | OP_WRITE_LAST] = SIZED((request) | WRITE | IS_LAST),                              \
	[(service) | OP_WRITE_LAST_IMM] = SIZED((request) | WRITE | IS_LAST | HAS_IMMEDIATE),          \
	[(service) | OP_WRITE_ONLY] = SIZED((request) | WRITE | ONLY | HAS_RETH),                      \
	[(service) | OP_WRITE_ONLY_IMM] = SIZED((request) | WRITE | ONLY | HAS_RETH | HAS_IMMEDIATE)

/* @request and @response are the headers that the service adds to each. */
#define RELIABLE(service, request, response)                                                           \
	CONNECTED(service, request),                                                                   \
	[(service) | OP_READ_REQUEST] = SIZED((request) | IS_READ | ONLY | HAS_RETH),                  \
	[(service) | OP_COMPARE_SWAP] = SIZED((request) | IS_ATOMIC | ONLY | HAS_ATOMIC_ETH),          \
	[(service) | OP_FETCH_ADD] = SIZED((request) | IS_ATOMIC | ONLY | HAS_ATOMIC_ETH),             \
	[(service) | OP_MASKED_COMPARE_SWAP] = SIZED((request) | MASKED),                              \
	[(service) | OP_MASKED_FETCH_ADD] = SIZED((request) | MASKED),                                 \
	[(service) | OP_SEND_LAST_INVALIDATE] = SIZED((request) | SEND | IS_LAST | HAS_IETH),          \
	[(service) | OP_SEND_ONLY_INVALIDATE] = SIZED((request) | SEND | ONLY | HAS_IETH),             \
	[(service) | OP_READ_RESPONSE_FIRST] = SIZED((response) | READ_RESPONSE | IS_FIRST | HAS_AETH), \
	[(service) | OP_READ_RESPONSE_MIDDLE] = SIZED((response) | READ_RESPONSE),                     \
	[(service) | OP_READ_RESPONSE_LAST] = SIZED((response) | READ_RESPONSE | IS_LAST | HAS_AETH),  \
	[(service) | OP_READ_RESPONSE_ONLY] = SIZED((response) | READ_RESPONSE | ONLY | HAS_AETH),     \
	[(service) | OP_ACKNOWLEDGE] = SIZED((response) | IS_RESPONSE | ONLY | HAS_AETH),              \
	[(service) | OP_ATOMIC_ACKNOWLEDGE] =                                                          \
		SIZED((response) | IS_RESPONSE | IS_ATOMIC | ONLY | HAS_AETH | HAS_ATOMIC_ACK_ETH)
/* clang-format on */

const uint32_t packet_traits[256] = {
	RELIABLE(SERVICE_RC, 0, 0),
	RELIABLE(SERVICE_XRC, HAS_XRCETH, 0),
	RELIABLE(SERVICE_DC, HAS_DCETH, HAS_DCETH),
	CONNECTED(SERVICE_UC, 0),
	[SERVICE_UD | OP_SEND_ONLY] = SIZED(SEND | ONLY | HAS_DETH),
	[SERVICE_UD | OP_SEND_ONLY_IMM] = SIZED(SEND | ONLY | HAS_DETH | HAS_IMMEDIATE),
};

static void put32(uint8_t **at, uint32_t value)
{
	store_be32(*at, value);
	*at += sizeof(value);
}

static void put64(uint8_t **at, uint64_t value)
{
	store_be64(*at, value);
	*at += sizeof(value);
}

static uint8_t *encode_service(const struct packet *packet, unsigned int traits, uint8_t *at)
{
	if (traits & HAS_XRCETH)
		put32(&at, packet->srqn);
	if (traits & HAS_DCETH) {
		put64(&at, packet->dc_key);
		put64(&at, packet->session);
		put32(&at, packet->epoch);
		put32(&at, packet->source_qpn);
		put32(&at, packet->oldest_psn & PSN_MASK);
	}
	if (traits & HAS_DETH) {
		put32(&at, packet->qkey);
		put32(&at, packet->source_qpn);
	}
	return at;
}

bool packet_encode(const struct packet *packet, void *bytes)
{
	unsigned int traits = packet_traits[packet->opcode];
	uint32_t pad = -packet->length & BTH_PAD_MASK;
	uint8_t *at = bytes;

	put32(&at, (uint32_t)packet->opcode << BTH_OPCODE_SHIFT |
			   (packet->solicited ? BTH_SOLICITED : 0) | BTH_MIGRATED |
			   pad << BTH_PAD_SHIFT | packet->pkey);
	put32(&at, packet->qpn);
	put32(&at, (packet->ack_request && !packet->unasked ? BTH_ACK_REQUEST : 0) |
			   (packet->psn & PSN_MASK));
	if (unlikely(traits & SERVICE_HEADERS))
		at = encode_service(packet, traits, at);
	if (traits & (HAS_RETH | HAS_ATOMIC_ETH)) {
		put64(&at, packet->address);
		put32(&at, packet->rkey);
	}
	if (traits & HAS_RETH)
		put32(&at, packet->dma_length);
	if (traits & HAS_AETH)
		put32(&at, (uint32_t)packet->syndrome << PSN_BITS | (packet->msn & PSN_MASK));
	if (unlikely(traits & (HAS_ATOMIC_ETH | HAS_ATOMIC_ACK_ETH))) {
		put64(&at, packet->operand);
		if (traits & HAS_ATOMIC_ETH)
			put64(&at, packet->compare);
	}
	if (traits & (HAS_IMMEDIATE | HAS_IETH))
		put32(&at, packet->immediate);

	if (pad)
		store_be32(at + align_down(packet->length, sizeof(be32)), 0);
	if (packet->length >= GUARD_LONG_COPY)
		return guard_copy_for_other_core(at, packet->payload, packet->length);
	return guard_copy_upwards(at, packet->payload, packet->length);
}

static uint32_t take32(const uint8_t **at)
{
	*at += sizeof(be32);
	return load_be32(*at - sizeof(be32));
}

static uint64_t take64(const uint8_t **at)
{
	*at += sizeof(be64);
	return load_be64(*at - sizeof(be64));
}

static const uint8_t *decode_service(struct packet *packet, unsigned int traits, const uint8_t *at)
{
	if (traits & HAS_XRCETH)
		packet->srqn = take32(&at) & PSN_MASK;
	if (traits & HAS_DCETH) {
		packet->dc_key = take64(&at);
		packet->session = take64(&at);
		packet->epoch = take32(&at);
		packet->source_qpn = take32(&at) & PSN_MASK;
		packet->oldest_psn = take32(&at) & PSN_MASK;
	}
	if (traits & HAS_DETH) {
		packet->qkey = take32(&at);
		packet->source_qpn = take32(&at) & PSN_MASK;
	}
	return at;
}

static void decode_extensions(struct packet *packet, unsigned int traits, const uint8_t *at)
{
	if (unlikely(traits & SERVICE_HEADERS))
		at = decode_service(packet, traits, at);
	if (traits & (HAS_RETH | HAS_ATOMIC_ETH)) {
		packet->address = take64(&at);
		packet->rkey = take32(&at);
	}
	if (traits & HAS_RETH)
		packet->dma_length = take32(&at);
	if (traits & HAS_AETH) {
		uint32_t word = take32(&at);

		packet->syndrome = word >> PSN_BITS;
		packet->msn = word & PSN_MASK;
	}
	if (unlikely(traits & (HAS_ATOMIC_ETH | HAS_ATOMIC_ACK_ETH))) {
		packet->operand = take64(&at);
		if (traits & HAS_ATOMIC_ETH)
			packet->compare = take64(&at);
	}
	if (traits & (HAS_IMMEDIATE | HAS_IETH))
		packet->immediate = take32(&at);
	packet->payload = at;
}

/* Each word is read once: the sender may share the memory, and still be writing to it. */
bool packet_decode(struct packet *packet, const void *bytes, size_t size)
{
	const uint8_t *at = bytes;
	uint32_t first, last, traits;
	size_t overhead;

	if (size < BTH_SIZE || size % sizeof(be32))
		return false;
	first = take32(&at);
	traits = packet_traits[first >> BTH_OPCODE_SHIFT];
	overhead = headers_size(traits) + (first >> BTH_PAD_SHIFT & BTH_PAD_MASK);
	if (!traits || (first & BTH_VERSION_MASK) || size < overhead ||
	    size - overhead > (traits & HAS_PAYLOAD ? MAX_PAYLOAD : 0))
		return false;

	packet_clear(packet);
	packet->opcode = first >> BTH_OPCODE_SHIFT;
	packet->solicited = first & BTH_SOLICITED;
	packet->pkey = (uint16_t)first;
	packet->qpn = take32(&at) & PSN_MASK;
	packet->length = size - overhead;
	last = take32(&at);
	packet->ack_request = last & BTH_ACK_REQUEST;
	packet->psn = last & PSN_MASK;
	decode_extensions(packet, traits, at);
	return true;
}
