/* SPDX-License-Identifier: MIT */
/* The data-path engine, as firmware sees it: keys, CQs, QPs and SRQs, and their commands. */
#ifndef MODEL_ENGINE_H
#define MODEL_ENGINE_H

#include "model/card.h"

/* Sets model->engine. */
int engine_create(struct model *model);
void engine_destroy(struct model *model);

/* Forgets every object, without DMA and without releasing what it held of firmware's. */
void engine_reset(struct model *model);

/* Adds the engine's features and limits to the capability pages. */
void engine_describe(const struct model_config *config, struct prm_cmd_hca_cap *general,
		     struct prm_atomic_caps *atomic, struct prm_odp_cap *odp);

/* The handler of a key, CQ, QP, SRQ or page-fault command; NULL for any other opcode. */
const struct command_handler *engine_command(uint16_t opcode);

bool engine_has_qp(struct model *model, uint32_t number);

/* The first 8 bytes written to a BlueFlame register at @offset in the page, or to cq_arm. */
void engine_ring(struct model *model, uint32_t uar, uint32_t offset, const void *doorbell);
void engine_arm(struct model *model, uint32_t uar, const struct prm_cq_doorbell *doorbell);

/*
 * Finds work on some of a shadowed page's queues, from their doorbell records. True if there was
 * any, or if some queue has not been looked at since there last was.
 */
bool engine_scan(struct model *model, uint32_t uar);

enum engine_queue { ENGINE_SEND_RING, ENGINE_CQ };

/* Looks at once at the queue that a doorbell on such a page names. True if it had work. */
bool engine_hint(struct model *model, uint32_t uar, enum engine_queue kind, uint32_t number);

/* As model_progress(), model_receive() and model_dma_changed(), with the time in model->now. */
uint64_t engine_progress(struct model *model);
void engine_receive(struct model *model, const struct model_route *route, const void *packet,
		    size_t length);
void engine_dma_changed(struct model *model);

/* As model_peer_departed(). */
void engine_peer_departed(struct model *model, uint16_t lid, const _Atomic uint64_t *notes,
			  size_t count);

/* Sends the acknowledgements of the messages just received, and then completes their receives. */
void engine_release_receipts(struct model *model);

/* The card has stopped running, so its peers must not wait for the answers that it owes. */
void engine_halt(struct model *model);

#endif
