/* SPDX-License-Identifier: MIT */
/* Send work requests, fetched from the ring and taken apart. */
#ifndef MODEL_TRANSPORT_WQE_H
#define MODEL_TRANSPORT_WQE_H

#include "model/queue/send_ring.h"
#include "model/transport/packet.h"

struct model_qp;

/* What a WQE's opcode asks for. */
struct wqe_operation {
	const char *name;
	uint8_t opcode;
	uint8_t kind; /* IS_SEND, IS_WRITE, IS_READ or IS_ATOMIC; 0 if it sends nothing */
	uint8_t packets[4]; /* the opcodes of a middle, first, last and only packet */
};

struct model_wqe {
	const struct wqe_operation *operation;
	uint32_t size, length; /* of the WQE, and of its message */
	const void *address; /* the transport's own segment, if it has one */
	const struct prm_wqe_raddr *remote;
	const struct prm_wqe_atomic *atomic;
	uint32_t word_size; /* of an atomic */
	union {
		struct prm_wqe_ctrl control;
		uint8_t bytes[MAX_SEND_WQE];
	};
	struct mmu_segment segments[MAX_SEND_WQE / PRM_SEND_WQE_DS];
};

/* Reads and atomics fetch data, and are done only when it has come. */
static inline bool operation_fetches(const struct wqe_operation *operation)
{
	return operation->kind & (IS_READ | IS_ATOMIC);
}

/* Only the first block, as a flush needs. False if the ring cannot be read. */
bool model_wqe_fetch_control(struct model_qp *qp, uint16_t index, struct model_wqe *wqe);

/* Gives 0, or with a reason the syndrome that the WQE fails with. Its operation is always set. */
uint8_t model_wqe_fetch(struct model_qp *qp, uint16_t index, struct model_wqe *wqe);

#endif
