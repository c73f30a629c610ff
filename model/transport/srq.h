/* SPDX-License-Identifier: MIT */
/* Receive queues: a QP's own, which is a ring, and shared ones, which are linked lists. */
#ifndef MODEL_TRANSPORT_SRQ_H
#define MODEL_TRANSPORT_SRQ_H

#include "model/transport/cq.h"

struct receive_queue {
	struct buffer *ring, *record;
	uint16_t taken, posted; /* the second as last read from the record */
	uint8_t log_size, log_stride;
};

struct srq {
	struct receive_queue queue;
	uint16_t next; /* the index of the list's head */
	uint16_t limit; /* 0 while its event is not armed */
	uint32_t number, pd, users;
	struct buffer ring, record;
	struct prm_rmpc context;
};

int handle_create_srq(struct model *model, struct command *command);
int handle_modify_srq(struct model *model, struct command *command);
int handle_query_srq(struct model *model, struct command *command);
int handle_destroy_srq(struct model *model, struct command *command);
void srq_forget(void *object);

#endif
