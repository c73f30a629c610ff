/* SPDX-License-Identifier: MIT */
/*
 * The firmware objects that carry Ethernet frames. hca_destroy() takes any of them.
 *
 *   SQ --> TIS --> the port --> flow tables --> TIR --> RQ, or an RQT of RQs
 *
 * A TIS and a TIR each belong to a transport domain (ALLOC_TRANSPORT_DOMAIN), which does not hear
 * its own frames unless the TIR says so.
 */
#ifndef NET_QUEUES_H
#define NET_QUEUES_H

#include "hca/hca.h"
#include "prm/ethernet.h"

/* A cyclic ring of 2^@log_size entries. @record is the address of a struct prm_qp_record. */
struct net_ring {
	const struct dma_buffer *buffer;
	uint64_t record;
	uint32_t pd, cqn, user_index;
	unsigned int log_size;
};

int net_tis_create(struct hca *hca, uint32_t domain, uint32_t *tisn);

/* Both queues start in the reset state, and flush their entries in the error state. */
int net_sq_create(struct hca *hca, const struct net_ring *ring, uint32_t uar, uint32_t tisn,
		  unsigned int inline_mode, uint32_t *sqn);
int net_rq_create(struct hca *hca, const struct net_ring *ring, unsigned int log_stride,
		  bool strip_vlan, uint32_t *rqn);

/* Between the states PRM_SQC_STATE_* or PRM_RQC_STATE_*. @from must be the present one. */
int net_sq_modify(struct hca *hca, uint32_t sqn, unsigned int from, unsigned int to);
int net_rq_modify(struct hca *hca, uint32_t rqn, unsigned int from, unsigned int to);
int net_sq_state(struct hca *hca, uint32_t sqn, unsigned int *state);
int net_rq_state(struct hca *hca, uint32_t rqn, unsigned int *state);

/* @count is a power of two. */
int net_rqt_create(struct hca *hca, const uint32_t *rqns, uint32_t count, uint32_t *rqtn);

/* The second is for a TIR that leads straight to one RQ. */
int net_tir_create(struct hca *hca, const struct prm_tirc *context, uint32_t *tirn);
int net_tir_create_direct(struct hca *hca, uint32_t domain, uint32_t rqn, uint32_t *tirn);

#endif
