/* SPDX-License-Identifier: MIT */
/* An Ethernet receive queue. Its buffers are in a ring of its own, or in a shared one (an RMP). */
#ifndef MODEL_ETH_RQ_H
#define MODEL_ETH_RQ_H

#include "model/eth/internal.h"
#include "model/queue/srq.h"

struct eth_rq {
	struct queue_owner owner;
	struct engine *engine;
	struct receive_ring *ring, own_ring;
	struct model_srq *rmp;
	struct model_cq *cq;
	struct mmu_client client;
	uint32_t users; /* TIRs, and entries of RQTs */
	uint8_t state;
	struct timer flush_timer;
	uint64_t flush_interval;
	struct prm_rqc context;
};

/* Enters the error state, and flushes the queue's own ring if its context asks for that. */
void eth_rq_fail(struct eth_rq *rq);

/* receive.c */
void eth_rq_complete_in_error(struct eth_rq *rq, uint16_t index, uint8_t syndrome);

#endif
