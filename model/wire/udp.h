/* SPDX-License-Identifier: MIT */
/* What only the wire of a network interface does. */
#ifndef MODEL_WIRE_UDP_H
#define MODEL_WIRE_UDP_H

#include "model/wire/wire.h"

/* As in struct model_ops. Other wires hand every group's packets to the card, unasked. */
int udp_subscribe(struct wire *wire, const uint8_t gid[16], bool on);

#endif
