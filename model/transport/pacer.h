/* SPDX-License-Identifier: MIT */
/*
 * Pacing, on a link that has no flow control. All the card's QPs together keep one window of
 * packets in flight, which is about what a socket holds. Each destination that is in use has an
 * equal share of it, so a dead peer holds up no other, and its QPs take turns in a queue.
 */
#ifndef MODEL_TRANSPORT_PACER_H
#define MODEL_TRANSPORT_PACER_H

#include "model/queue/core.h"

#define PACER_LANES 256 /* destinations are hashed into so many */

struct model_qp;

struct pacer_lane {
	struct engine *engine;
	struct list waiting; /* the send tasks of QPs */
	struct task task; /* gives the first of them its turn */
	struct model_qp *granted; /* whose turn it is */
	uint32_t in_flight;
	uint32_t epoch; /* counts the times that all in flight was written off */
	uint8_t boost; /* its share is doubled so often */
	bool answered; /* since the timer was started */
	struct timer silence;
};

struct pacer {
	uint32_t cut; /* what loss has taken off the window */
	uint32_t busy_lanes; /* those with packets in flight */
	struct pacer_lane lanes[PACER_LANES];
};

/* A QP's part. */
struct pacer_account {
	struct pacer_lane *lane; /* NULL if the QP is not paced */
	uint32_t in_flight, epoch;
	uint32_t wanted; /* the packets that it is waiting to have room for */
};

void pacer_init(struct engine *engine);
void pacer_enrol(struct model_qp *qp);

/* The rest are for paced QPs only. The most that the QPs to its destination have in flight. */
uint32_t pacer_share(const struct model_qp *qp);

bool pacer_admits(const struct model_qp *qp, uint32_t packets);

/* Queues the send task, which is running, until there is room for @packets. */
void pacer_wait(struct model_qp *qp, uint32_t packets);
void pacer_charge(struct model_qp *qp, uint32_t packets);

/* No more than @outstanding of the QP's packets are still in flight. */
void pacer_settle(struct model_qp *qp, uint32_t outstanding);
void pacer_note_answer(struct model_qp *qp);
void pacer_note_loss(struct model_qp *qp);

#endif
