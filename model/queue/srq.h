/* SPDX-License-Identifier: MIT */
/* Shared receive queues, which the card calls receive memory pools (RMPs). */
#ifndef MODEL_QUEUE_SRQ_H
#define MODEL_QUEUE_SRQ_H

#include "model/queue/receive_ring.h"

struct model_srq {
	struct queue_owner owner;
	struct receive_ring ring;
	uint32_t pd, users;
	struct prm_rmpc context;
};

/* NULL unless @number is an RMP's. XRC's SRQs are in the same registry. */
struct model_srq *model_srq_find(struct engine *engine, uint32_t number);

int handle_create_srq(struct model *model, struct command *command);
int handle_modify_srq(struct model *model, struct command *command);
int handle_query_srq(struct model *model, struct command *command);
int handle_destroy_srq(struct model *model, struct command *command);

#endif
