/* SPDX-License-Identifier: MIT */
/* An Ethernet send queue. */
#ifndef MODEL_ETH_SQ_H
#define MODEL_ETH_SQ_H

#include "model/eth/internal.h"
#include "model/queue/send_ring.h"

struct eth_sq {
	struct queue_owner owner;
	struct send_ring ring;
	struct mmu_client client;
	struct eth_tis *tis; /* NULL for a queue that sends no frames */
	uint8_t state;
	bool has_run; /* it has been out of reset, so its record may hold an old count */
	uint32_t segments_sent; /* of the WQE in progress */
	struct prm_sqc context;
};

/* send.c: executes or flushes the posted WQEs. */
enum task_result eth_sq_run(struct task *task);

#endif
