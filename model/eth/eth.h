/* SPDX-License-Identifier: MIT */
/*
 * The card's Ethernet side, as the engine sees it. A frame goes this way:
 *
 *   SQ -> TIS -> transmit tables -> port -> the wire
 *                                    | loopback
 *   the wire -> port -> receive tables -> TIR -> RQ, or RQT -> RQ -> its own ring, or an RMP's
 *
 * A TIS and a TIR (transport interface, send and receive) put a queue into a transport domain. An
 * RQT is the table of RQs that a hash picks from. RoCE packets go straight to QPs, past all this.
 */
#ifndef MODEL_ETH_ETH_H
#define MODEL_ETH_ETH_H

#include "model/queue/core.h"

/* Sets engine->eth. */
int eth_create(struct engine *engine);

/* As engine_reset(). SQs and RQs go with the engine's other queues. */
void eth_reset(struct engine *engine);

void eth_describe(struct prm_cmd_hca_cap *general,
		  struct prm_per_protocol_networking_offload_caps *offloads,
		  struct prm_flow_table_nic_cap *tables);

/* NULL for an opcode that is not Ethernet's. */
const struct command_handler *eth_command(uint16_t opcode);

/* Takes a frame from the wire, which may hold anything. */
void eth_receive(struct model *model, const void *frame, size_t length);

#endif
