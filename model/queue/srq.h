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

int handle_create_srq(struct model *model, struct command *command);
int handle_modify_srq(struct model *model, struct command *command);
int handle_query_srq(struct model *model, struct command *command);
int handle_destroy_srq(struct model *model, struct command *command);

#endif
