/* SPDX-License-Identifier: MIT */
/* The device's limits and features, as verbs give them. */
#ifndef VERBS_QUERY_H
#define VERBS_QUERY_H

#include "verbs/adapter.h"

void device_query(struct adapter *adapter, struct ibv_device_attr *attr);
void device_query_ex(struct adapter *adapter, struct ibv_device_attr_ex *attr);

/* Whether it has both 8-byte atomics, with results in the host's byte order. */
bool device_has_atomics(const struct hca *hca);

/* The atomic_mode of a QP, or of a DC target, that allows atomics. */
unsigned int device_atomic_mode(const struct hca *hca, bool dc_target);

static inline bool device_has_windows(const struct hca *hca)
{
	return hca_cap(hca, imaicl) && !hca_cap(hca, umr_indirect_mkey_disabled);
}

/* The reads and atomics that one QP may have under way. */
static inline uint32_t device_requester_depth(const struct hca *hca)
{
	return 1U << min_u64(hca_cap(hca, log_max_ra_req_qp), prm_max(qpc, log_sra_max));
}

static inline uint32_t device_responder_depth(const struct hca *hca)
{
	return 1U << min_u64(hca_cap(hca, log_max_ra_res_qp), prm_max(qpc, log_rra_max));
}

#endif
