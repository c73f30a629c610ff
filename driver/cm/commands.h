/* SPDX-License-Identifier: MIT */
/* One of librdmacm's commands, apart from the program's memory, so that any process can run it. */
#ifndef CM_COMMANDS_H
#define CM_COMMANDS_H

#include "cm/id.h"

union cm_input {
	struct rdma_ucm_create_id create;
	struct rdma_ucm_destroy_id destroy;
	struct rdma_ucm_bind_ip bind;
	struct rdma_ucm_resolve_ip resolve;
	struct rdma_ucm_resolve_route route;
	struct rdma_ucm_query query;
	struct rdma_ucm_connect connect;
	struct rdma_ucm_listen listen;
	struct rdma_ucm_accept accept;
	struct rdma_ucm_reject reject;
	struct rdma_ucm_disconnect disconnect;
	struct rdma_ucm_init_qp_attr qp_attr;
	struct rdma_ucm_get_event get_event;
	struct rdma_ucm_set_option option;
	struct rdma_ucm_notify notify;
	struct rdma_ucm_join_ip_mcast join;
	struct rdma_ucm_migrate_id migrate;
};

union cm_output {
	uint32_t number;
	struct rdma_ucm_query_route_resp route;
	struct ib_uverbs_qp_attr qp_attr;
	struct rdma_ucm_event_resp event;
};

struct cm_command {
	uint32_t code;
	union cm_input in;
	union cm_output out;
	struct cm_channel *channel;
	struct cm_channel *old_channel; /* of a migration; NULL if it names none */
	const void *value; /* of an option */
	struct cm_id *id; /* what it acted on, once it has run; for an event, the id that had it */
};

/* Gives 1 if it asks for an event, and there is none. */
int cm_command_run(struct cm_command *command);

/* The id that it names on its channel, or NULL. */
struct cm_id *cm_command_subject(const struct cm_command *command);

/* In forward.c: as cm_command_run(), but in the owner's process if the card is shared. */
int cm_command_dispatch(struct cm_command *command);

#endif
