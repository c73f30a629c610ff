/* SPDX-License-Identifier: MIT */
/*
 * Pacing, on a link that has no flow control. All the card's QPs together keep one window of
 * packets in flight, which is about what a socket holds. Each destination that is in use has an
 * equal share of it, so a dead peer holds up no other, and its QPs take turns in a queue.
 *
 * Other cards send to the same sockets, and loss is the only sign of how much. So each destination
 * also has a limit, which behaves like TCP's congestion window (RFC 5681): a loss halves it, and it
 * grows by one packet in each round trip.
 */
#ifndef MODEL_TRANSPORT_PACER_H
#define MODEL_TRANSPORT_PACER_H

#include "model/queue/core.h"

#define PACER_LANES 256 /* destinations are hashed into so many */

struct model_qp;

struct pacer_lane {
	struct engine *engine; /* NULL until the lane has its first QP */
	struct list waiting; /* the send tasks of QPs */
	struct task task; /* gives the first of them its turn */
	struct model_qp *granted; /* whose turn it is */
	uint32_t in_flight;
	uint32_t limit; /* 0 until the first loss */
	uint32_t acknowledged; /* packets, since the limit last changed */
	uint64_t limited_at, answered_at;
	uint64_t round_trip; /* about the longest of late */
	uint32_t epoch; /* counts the times that all in flight was written off */
	uint8_t boost; /* its share is doubled so often */
	struct timer silence;
};

struct pacer {
	bool used; /* a card on the fabric never touches the lanes */
	uint32_t busy_lanes; /* those with packets in flight */
	struct pacer_lane lanes[PACER_LANES];
};

/* A QP's part. */
struct pacer_account {
	struct pacer_lane *lane; /* NULL if the QP is not paced */
	uint32_t in_flight, epoch;
	uint32_t wanted; /* the packets that it is waiting to have room for */
	uint64_t sent_at; /* when it last began to have packets in flight, or got an answer */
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

/* The same, because of an answer. */
void pacer_note_answer(struct model_qp *qp, uint32_t outstanding);

/* The QP is about to send again what it has in flight. */
void pacer_note_loss(struct model_qp *qp);

/* How long an answer may take before that hints at a loss. */
uint64_t pacer_patience(const struct model_qp *qp);

#endif
