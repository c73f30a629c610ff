/* SPDX-License-Identifier: MIT */
/* The little of verbs that the demo and the self-test need. Failures are refusals in words. */
#ifndef CLI_ENDPOINT_H
#define CLI_ENDPOINT_H

#include <infiniband/verbs.h>

#include "util/base.h"

#define ENDPOINT_PORT 1
#define ENDPOINT_DEPTH 64
#define ENDPOINT_TIMEOUT_S 20
#define ENDPOINT_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)

struct endpoint {
	struct ibv_context *context;
	struct ibv_device_attr_ex device;
	struct ibv_port_attr port;
	struct ibv_gid_entry gid;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
};

/* What a peer must know to reach a queue pair. */
struct qp_address {
	union ibv_gid gid;
	uint32_t qpn;
	uint16_t lid;
};

/* Opens the first device that bareverbs drives. Close it even if a step fails. */
int endpoint_open(struct endpoint *endpoint);

/* Waits for the port to be active, and makes the PD and the CQ. */
int endpoint_prepare(struct endpoint *endpoint);
bool endpoint_has_died(const struct endpoint *endpoint);
int endpoint_close(struct endpoint *endpoint);

/* A reliable-connected queue pair. */
int endpoint_create_qp(struct endpoint *endpoint, struct ibv_qp **qp, struct qp_address *address);
int endpoint_connect(struct endpoint *endpoint, struct ibv_qp *qp, const struct qp_address *peer);

/* Fresh memory, registered. */
int endpoint_map(struct endpoint *endpoint, size_t size, unsigned int access, struct ibv_mr **mr);
int endpoint_unmap(struct ibv_mr *mr);

/* Posts @wr, signalled, with one buffer. */
int endpoint_post(struct ibv_qp *qp, const struct ibv_send_wr *wr, const struct ibv_mr *mr,
		  size_t offset, size_t length);

/* Waits for one completion, which must have the @expected status. */
int endpoint_complete(struct endpoint *endpoint, enum ibv_wc_status expected);

/* For a call into verbs that failed with @error. */
int endpoint_refuse(const char *call, int error);

/* Words that differ with their place and with @seed. */
void pattern_write(void *memory, size_t size, uint64_t seed);
int pattern_verify(const void *memory, size_t size, uint64_t seed);

#endif
