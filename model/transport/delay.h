/* SPDX-License-Identifier: MIT */
/* The fault delay-us: packets and frames that have been sent, and are still on a long cable. */
#ifndef MODEL_TRANSPORT_DELAY_H
#define MODEL_TRANSPORT_DELAY_H

#include "model/transport/link.h"

/* True after the fault has ended too, until nothing is left that a new packet could overtake. */
static inline bool delay_applies(const struct model *model)
{
	return model->config.faults.delay_us || model->delayed_count;
}

/* In place of link_carry(), which follows when the packet is due. */
enum link_result delay_packet(struct engine *engine, const struct path *path,
			      const struct packet *packet);

/* False if the cable is full. */
bool delay_frame(struct model *model, const uint8_t *frame, uint32_t length);

/* Passes on what is due. It is firmware's work, so that a healthy data path never asks. */
void delay_progress(struct model *model);

/* The delay has changed. What is on its way takes no longer than the new one. */
void delay_shorten(struct model *model);

/* The card stops. What it has sent to others leaves at once, if the wire has room. */
void delay_halt(struct model *model);

#endif
