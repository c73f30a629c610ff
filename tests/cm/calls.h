/* SPDX-License-Identifier: MIT */
/* What tests and benchmarks need of librdmacm. A helper either succeeds or calls support_fail(). */
#ifndef TESTS_CM_CALLS_H
#define TESTS_CM_CALLS_H

#include <rdma/rdma_cma.h>

#include "tests/support/support.h"

#define RESOLVE_MS 2000

union ip_address {
	struct sockaddr any;
	struct sockaddr_in ipv4;
	struct sockaddr_in6 ipv6;
};

union ip_address ip_address(const char *text, uint16_t port);

/* As an argument. */
#define AT(text, port) (&(union ip_address[]) { ip_address(text, port) } -> any)

struct rdma_cm_id *id_make(struct rdma_event_channel *channel, enum rdma_port_space space);

/* With a QP too, if it has one. */
void id_free(struct rdma_cm_id *id);

/* The caller acknowledges it. */
struct rdma_cm_event *next_event(struct rdma_event_channel *channel);

/*
 * Makes @count connections at once, each with its own QP and private data, and then ends them all.
 * The server takes them from @listener, and the client makes them to @server.
 */
void churn_serve(struct rdma_cm_id *listener, size_t count);
void churn_connect(struct rdma_event_channel *channel, struct sockaddr *server, size_t count);

#endif
