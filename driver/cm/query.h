/* SPDX-License-Identifier: MIT */
/* Requests to the subnet administrator, which knows the paths and groups of an InfiniBand subnet.
 */
#ifndef CM_QUERY_H
#define CM_QUERY_H

#include "cm/exchange.h"

struct cm_query {
	struct cm_exchange exchange;
	struct gsi_route route;
	struct range by_transaction;

	/* @answer is NULL if there is an @error. It may free the query. */
	void (*done)(struct cm_query *query, int error, const struct sa_mad *answer);
};

/* Returns the request, in which the caller fills in the record. */
struct sa_mad *cm_query_prepare(struct cm_query *query, struct cm_port *port, uint8_t method,
				uint16_t attribute, uint64_t components);

/* Calls @done later, unless it fails or is cancelled. */
int cm_query_start(struct cm_query *query, uint64_t patience,
		   void (*done)(struct cm_query *query, int error, const struct sa_mad *answer));

/* Leaves alone a query that is zeroed, or done. */
void cm_query_cancel(struct cm_query *query);

void cm_query_receive(struct cm_port *port, const struct mad *mad, const struct gsi_route *sender);

#endif
