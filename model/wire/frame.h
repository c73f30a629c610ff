/* SPDX-License-Identifier: MIT */
/*
 * What surrounds a packet on a cable: the headers that its route stands for, and the invariant CRC.
 * A packet here runs from its base transport header to the end of its padded payload.
 */
#ifndef MODEL_WIRE_FRAME_H
#define MODEL_WIRE_FRAME_H

#include "model/model.h"

#define ROCE_UDP_PORT 4791
#define FRAME_BTH_SIZE 12
#define FRAME_QPN_OFFSET 4 /* of the word in it that ends in the destination's number */
#define FRAME_QPN_MASK 0xffffff
#define FRAME_ICRC_SIZE 4
#define FRAME_MAX (MODEL_PACKET_MAX + 72)

/*
 * Stores the ICRC of a RoCE v2 packet right behind it. Over IPv4 it covers the identification
 * @ip_id, and assumes that fragmenting is forbidden.
 */
void frame_seal(const struct model_route *route, uint16_t ip_id, uint8_t *packet, size_t length);

/*
 * Checks the ICRC behind a RoCE packet. A socket shows neither the identification of an IPv4
 * packet nor its "don't fragment" bit, so there it asks whether any values of theirs would fit.
 */
bool frame_sealed(const struct model_route *route, const uint8_t *packet, size_t length);

/* Builds the whole frame, from the Ethernet or the local route header on. Gives its length. */
size_t frame_build(enum model_link link, const struct model_route *route, const void *packet,
		   size_t length, uint8_t frame[FRAME_MAX]);

/*
 * The reverse, for an Ethernet frame that may hold anything. If it is RoCE, fills in *@route and
 * gives the packet within it, which is followed by an ICRC that is yet to be checked. Else NULL.
 */
const uint8_t *frame_unwrap(const uint8_t *frame, size_t size, struct model_route *route,
			    size_t *length);

#endif
