/* SPDX-License-Identifier: MIT */
/* Raw-packet QPs with their buffers, and frames for them, on any provider. */
#ifndef TESTS_PACKETS_PORT_H
#define TESTS_PACKETS_PORT_H

#include <infiniband/mlx5dv.h>

#include "tests/support/support.h"

#define PORT_DEPTH 32
#define SLOT_SIZE 2048
#define UDP_HEADERS 42
#define TCP_HEADERS 54

struct frame_options {
	uint32_t source, destination; /* IPv4 addresses */
	uint16_t source_port, port, vlan;
	uint32_t payload; /* its length */
	bool tcp, no_checksums;
};

struct frame {
	size_t length;
	uint8_t bytes[4 * SLOT_SIZE];
};

/* Valid until the next call. */
const struct frame *frame_make(struct frame_options options);

struct port {
	struct ibv_cq_ex *cq; /* of receives */
	struct ibv_cq *send_cq;
	struct ibv_qp *qp;
	struct buffer slots, out;
};

/* In RTS, with each slot posted under its index. @attr and @dv are optional, and are added to. */
struct port port_make(struct rig *rig, struct ibv_qp_init_attr_ex *attr,
		      struct mlx5dv_qp_init_attr *dv);
void port_start(struct port *port);
void port_free(struct port *port);
void port_post(struct port *port, uint64_t slot);

/* Returns once the send has completed. */
void port_send(struct port *port, const struct frame *frame, unsigned int flags);

/* Waits for @frame, posts its slot again, and gives the completion. */
struct ibv_wc port_expect(struct port *port, const struct frame *frame);

/* A flow for a UDP port, or for any if that is 0. @action is an optional specification. */
struct ibv_flow *flow_make(struct ibv_qp *qp, struct ibv_flow_attr attr, uint16_t udp_port,
			   const void *action);

#endif
