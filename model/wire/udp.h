/* SPDX-License-Identifier: MIT */
/* What only the wire of a network interface does. */
#ifndef MODEL_WIRE_UDP_H
#define MODEL_WIRE_UDP_H

#include "model/wire/wire.h"

/* As udp_open(), but if the address is shared the card takes a place on it: see places.h. */
int udp_join_or_open(const char *netdev, struct model_config *config, struct wire **wire);

/* As host_owner(). */
const char *udp_owner(struct wire *wire, int *fd);

/* As in struct model_ops. Other wires hand every group's packets to the card, unasked. */
int udp_subscribe(struct wire *wire, const uint8_t gid[16], bool on);

#endif
