/* SPDX-License-Identifier: MIT */
/*
 * Where the parts of a send WQE lie, for all that builds or reads one on the driver's side:
 *
 *   control | the transport's address | remote address | atomic operands | data
 *
 * The order is that of _mlx5_post_send() in libmlx5. The model works it out for itself, as a check.
 */
#ifndef PRM_SEND_WQE_H
#define PRM_SEND_WQE_H

#include "prm/prm.h"

/* An address vector whose "extended" bit is clear ends after this many bytes. */
#define SHORT_AV_SIZE 16

/* Offsets in bytes from the start of the WQE. A part that the opcode lacks has offset 0. */
struct prm_wqe_parts {
	uint32_t address, remote, atomic, data;
};

/* @address_size is the transport's. With a constant @opcode this folds to a few additions. */
static always_inline struct prm_wqe_parts prm_wqe_parts(uint32_t address_size, unsigned int opcode)
{
	const bool atomic = opcode == PRM_OPCODE_ATOMIC_CS || opcode == PRM_OPCODE_ATOMIC_FA ||
			    opcode == PRM_OPCODE_ATOMIC_MASKED_CS ||
			    opcode == PRM_OPCODE_ATOMIC_MASKED_FA;
	struct prm_wqe_parts parts = { .data = sizeof(struct prm_wqe_ctrl) };

	/* These two never leave the card. */
	if (opcode == PRM_OPCODE_UMR || opcode == PRM_OPCODE_NOP)
		return parts;
	parts.address = address_size ? parts.data : 0;
	parts.data += address_size;
	if (atomic || opcode == PRM_OPCODE_RDMA_WRITE || opcode == PRM_OPCODE_RDMA_WRITE_IMM ||
	    opcode == PRM_OPCODE_RDMA_READ) {
		parts.remote = parts.data;
		parts.data += sizeof(struct prm_wqe_raddr);
	}
	if (atomic) {
		parts.atomic = parts.data;
		parts.data += sizeof(struct prm_wqe_atomic);
	}
	return parts;
}

/* The same for a finished WQE, in which a program may have put a short address vector. */
static inline struct prm_wqe_parts prm_wqe_parts_of(uint32_t address_size,
						    const struct prm_wqe_ctrl *wqe)
{
	const unsigned int opcode = prm_get(wqe_ctrl, wqe, opcode);
	struct prm_wqe_parts parts;

	if (address_size == sizeof(struct prm_av) &&
	    !prm_get(av, (const struct prm_av *)(wqe + 1), extended))
		address_size = SHORT_AV_SIZE;
	parts = prm_wqe_parts(address_size, opcode);

	/* A masked atomic has four operands or two, of the size that its opmod gives. */
	if (opcode == PRM_OPCODE_ATOMIC_MASKED_CS || opcode == PRM_OPCODE_ATOMIC_MASKED_FA) {
		const uint32_t size = sizeof(be32)
				      << prm_get(wqe_ctrl, wqe, opmod) % PRM_OPMOD_EXT_ATOMIC;

		parts.data = parts.atomic +
			     align_up(size * (opcode == PRM_OPCODE_ATOMIC_MASKED_CS ? 4 : 2),
				      PRM_SEND_WQE_DS);
	}
	return parts;
}

#endif
