/* SPDX-License-Identifier: MIT */
/* Receive-side scaling: the hash by which a TIR spreads flows over the RQs of its table. */
#include <string.h>

#include "model/eth/internal.h"

#define PORT_SIZE 2
#define SPI_SIZE 4
#define AH_SPI_OFFSET 4

/* eth_cqe.rss_ip_type and rss_l4_type, from the comments in Linux's device.h. */
enum { HASHED_IPV4 = 1, HASHED_IPV6 = 2 };
enum { HASHED_TCP = 1, HASHED_UDP = 2, HASHED_SPI = 3 };

struct hash_input {
	uint8_t bytes[2 * sizeof(struct in6_addr) + 2 * PORT_SIZE];
	uint32_t length;
};

/*
 * Adds the selected halves of a source and a destination that lie side by side. A symmetric hash
 * takes their OR and their XOR instead, as Linux's Documentation/networking/scaling.rst describes.
 */
static void add_pair(struct hash_input *input, const uint8_t *pair, uint32_t size, bool source,
		     bool destination, bool symmetric)
{
	const bool mixed = symmetric && source && destination;

	for (uint32_t i = 0; source && i < size; i++)
		input->bytes[input->length++] = mixed ? pair[i] | pair[size + i] : pair[i];
	for (uint32_t i = 0; destination && i < size; i++)
		input->bytes[input->length++] = mixed ? pair[i] ^ pair[size + i] : pair[size + i];
}

/* Each set bit of the input adds the 32 bits of the key that start at its position. */
static uint32_t toeplitz(const uint8_t *key, const struct hash_input *input)
{
	uint64_t window = load_be32(key);
	uint32_t hash = 0;

	for (uint32_t i = 0; i < input->length; i++) {
		window = window << 8 | key[i + sizeof(hash)];
		for (unsigned int bit = 0; bit < 8; bit++) {
			if (input->bytes[i] & 0x80 >> bit)
				hash ^= window >> (8 - bit);
		}
	}
	return hash;
}

/* The XOR of all bytes, with its bits in reverse order. */
static uint32_t inverted_xor8(const struct hash_input *input)
{
	uint32_t folded = 0, hash = 0;

	for (uint32_t i = 0; i < input->length; i++)
		folded ^= input->bytes[i];
	for (unsigned int bit = 0; bit < 8; bit++)
		hash = hash << 1 | (folded >> bit & 1);
	return hash;
}

struct eth_hash eth_hash(const struct prm_tirc *context, const struct eth_frame *frame)
{
	const struct prm_rx_hash_field_select *select =
		prm_child(tirc, context, rx_hash_field_selector_outer);
	const unsigned int fields = prm_get(rx_hash_field_select, select, selected_fields);
	const unsigned int ports = PRM_HASH_FIELD_SEL_L4_SPORT | PRM_HASH_FIELD_SEL_L4_DPORT;
	const bool ipv6 = prm_get(rx_hash_field_select, select, l3_prot_type);
	const bool udp = prm_get(rx_hash_field_select, select, l4_prot_type);
	const bool symmetric = prm_get(tirc, context, rx_hash_symmetric);
	const unsigned int function = prm_get(tirc, context, rx_hash_fn);
	const struct eth_headers *headers = &frame->headers;
	const uint8_t *l4 = frame->bytes + headers->l4;
	struct hash_input input = { .length = 0 };
	struct eth_hash hash = { 0 };

	if (function == PRM_RX_HASH_FN_NONE || !headers->ip_version)
		return hash;
	if (headers->ip_version == (ipv6 ? 6 : 4))
		add_pair(&input, frame->bytes + headers->addresses, eth_address_size(headers),
			 fields & PRM_HASH_FIELD_SEL_SRC_IP, fields & PRM_HASH_FIELD_SEL_DST_IP,
			 symmetric);
	if (input.length)
		hash.ip_type = ipv6 ? HASHED_IPV6 : HASHED_IPV4;

	if ((fields & ports) && headers->l4 &&
	    headers->protocol == (udp ? IPPROTO_UDP : IPPROTO_TCP)) {
		add_pair(&input, l4, PORT_SIZE, fields & PRM_HASH_FIELD_SEL_L4_SPORT,
			 fields & PRM_HASH_FIELD_SEL_L4_DPORT, symmetric);
		hash.l4_type = udp ? HASHED_UDP : HASHED_TCP;
	} else if ((fields & PRM_HASH_FIELD_SEL_IPSEC_SPI) && headers->l4 &&
		   !eth_has_ports(headers)) {
		add_pair(&input, l4 + (headers->protocol == IPPROTO_AH ? AH_SPI_OFFSET : 0),
			 SPI_SIZE, true, false, false);
		hash.l4_type = HASHED_SPI;
	}
	hash.value = function == PRM_RX_HASH_FN_TOEPLITZ
			     ? toeplitz(prm_bytes(tirc, context, rx_hash_toeplitz_key), &input)
			     : inverted_xor8(&input);
	return hash;
}
