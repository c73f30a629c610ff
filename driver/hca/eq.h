/* SPDX-License-Identifier: MIT */
/* Event queues. The owner of one lets a single thread at it at a time. */
#ifndef HCA_EQ_H
#define HCA_EQ_H

#include "hca/hca.h"

struct eq {
	struct hca *hca;
	struct dma_buffer ring; /* with a window, only its addresses */
	struct eq_window *window; /* or NULL */
	uint32_t number, entries, consumed;
	uint32_t reported; /* what the card knows of consumed */
	const int *relay; /* for a queue that is another process's; or NULL */
};

static inline bool eq_is_written(const struct eq *eq, const struct prm_eqe *entry, uint32_t index)
{
	const bool odd_lap = index & eq->entries;

	return prm_from(eqe, dma_observe(prm_bytes(eqe, entry, owner)), owner) == odd_lap;
}

/*
 * Armed, with room for @entries, and subscribed to each event type whose bit @events has. One for
 * other events than those of completions and commands can be given more room later, by
 * feed_attach().
 */
int eq_create(struct hca *hca, struct eq *eq, unsigned int vector, uint32_t entries,
	      uint64_t events);

/* Stands in for the owner's queue, whose events for this process arrive on the socket *@relay. */
void eq_create_relayed(struct hca *hca, struct eq *eq, const int *relay);

/* On failure the card still has the ring, which then lasts until hca_close(). */
int eq_destroy(struct eq *eq);

/* Copies out the next event, if there is one. */
bool eq_pop(struct eq *eq, struct prm_eqe *eqe);

/* Tells the card what was consumed, and asks for the next interrupt. */
void eq_arm(struct eq *eq);

#endif
