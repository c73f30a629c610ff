/* SPDX-License-Identifier: MIT */
/* Event queues. The owner of one lets a single thread at it at a time. */
#ifndef HCA_EQ_H
#define HCA_EQ_H

#include "hca/hca.h"

struct eq {
	struct hca *hca;
	struct dma_buffer ring;
	uint32_t number, entries, consumed;
	uint32_t reported; /* what the card knows of consumed */
};

/* Armed, with room for @entries, and subscribed to each event type whose bit @events has. */
int eq_create(struct hca *hca, struct eq *eq, unsigned int vector, uint32_t entries,
	      uint64_t events);

/* On failure the card still has the ring, which then lasts until hca_close(). */
int eq_destroy(struct eq *eq);

/* Copies out the next event, if there is one. */
bool eq_pop(struct eq *eq, struct prm_eqe *eqe);

/* Tells the card what was consumed, and asks for the next interrupt. */
void eq_arm(struct eq *eq);

#endif
