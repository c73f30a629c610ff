/* SPDX-License-Identifier: MIT */
/* The fields of a completion, as both polling interfaces give them to a program. */
#ifndef VERBS_COMPLETION_H
#define VERBS_COMPLETION_H

#include "verbs/cq.h"

static always_inline bool is_receive(const struct prm_cqe *cqe)
{
	return prm_get(cqe, cqe, opcode) - PRM_CQE_RESP_WR_IMM <=
	       PRM_CQE_RESP_SEND_INV - PRM_CQE_RESP_WR_IMM;
}

static always_inline uint32_t byte_len_of(const struct prm_cqe *cqe, enum ibv_wc_opcode opcode)
{
	return unlikely(opcode == IBV_WC_COMP_SWAP || opcode == IBV_WC_FETCH_ADD)
		       ? sizeof(uint64_t)
		       : prm_get(cqe, cqe, byte_cnt);
}

/* An immediate stays big-endian, and an invalidated key does not. */
static always_inline __be32 immediate_of(const struct prm_cqe *cqe)
{
	uint32_t value = prm_get(cqe, cqe, imm_inval_pkey);

	return prm_get(cqe, cqe, opcode) == PRM_CQE_RESP_SEND_INV ? value : htobe32(value);
}

static always_inline unsigned int receive_flags_of(const struct prm_cqe *cqe)
{
	static const uint8_t flags[] = {
		[PRM_CQE_RESP_WR_IMM] = IBV_WC_WITH_IMM,
		[PRM_CQE_RESP_SEND_IMM] = IBV_WC_WITH_IMM,
		[PRM_CQE_RESP_SEND_INV] = IBV_WC_WITH_INV,
	};

	return flags[prm_get(cqe, cqe, opcode)] | (prm_get(cqe, cqe, grh) ? IBV_WC_GRH : 0);
}

static always_inline struct cq *ex_cq(struct ibv_cq_ex *ex)
{
	return container_of(ex, struct cq, ex);
}

/* Fills in the functions behind ibv_wc_read_*(). */
void cq_set_readers(struct cq *cq);

#endif
