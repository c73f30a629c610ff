/* SPDX-License-Identifier: MIT */
/*
 * The messages between a client of a shared card and its owner. A port has one QP1 and one space of
 * ports, so the owner runs the connection manager for all, as the kernel would. A client's channel
 * is the same eventfd in both processes: the owner counts events on it, and the client reads them.
 */
#ifndef CM_SHARED_H
#define CM_SHARED_H

#include "cm/commands.h"
#include "util/service.h"

#define CM_SHARED_PATHS 8 /* in one option */

struct cm_request {
	enum { CM_OPEN_CHANNEL, CM_CLOSE_CHANNEL, CM_RUN_COMMAND } kind;

	/* By the numbers that the owner gave as the result of CM_OPEN_CHANNEL. */
	int32_t channel, old_channel;
	uint32_t code;
	union cm_input in;
	struct ib_path_rec_data value[CM_SHARED_PATHS];
};

struct cm_reply {
	union cm_output out;
	uint32_t reporter; /* the id that had the event */
};

extern const struct service_type cm_service;

#endif
