/* SPDX-License-Identifier: MIT */
/*
 * The vendor's syndrome of a failed completion, which verbs show as vendor_err. No public document
 * lists them. These are the values that users of ConnectX cards have published with each status.
 */
#include "model/transport/qp.h"

static const uint8_t by_syndrome[] = {
	[PRM_CQE_SYNDROME_LOCAL_LENGTH_ERR] = 0xd7,
	[PRM_CQE_SYNDROME_LOCAL_QP_OP_ERR] = 0x68,
	[PRM_CQE_SYNDROME_LOCAL_PROT_ERR] = 0x33, /* in writing to local memory */
	[PRM_CQE_SYNDROME_WR_FLUSH_ERR] = 0xf9,
	[PRM_CQE_SYNDROME_MW_BIND_ERR] = 0x78,
	[PRM_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR] = 0x8a,
	[PRM_CQE_SYNDROME_REMOTE_ACCESS_ERR] = 0x88,
	[PRM_CQE_SYNDROME_REMOTE_OP_ERR] = 0x89,
	[PRM_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR] = 0x81,
	[PRM_CQE_SYNDROME_RNR_RETRY_EXC_ERR] = 0x87,
	[PRM_CQE_SYNDROME_REMOTE_ABORTED_ERR] = PRM_CQE_VENDOR_SYNDROME_ODP_PFAULT,
};

/* A local protection error in reading what is to be sent. */
static const uint8_t by_denial[] = {
	[MMU_DENIAL_OTHER] = 0x51,
	[MMU_DENIAL_KEY] = 0x52,
	[MMU_DENIAL_RANGE] = 0x53,
};

/* Where no value is known, the syndrome stands in, so that a failure never has 0. */
uint8_t vendor_syndrome(uint8_t syndrome)
{
	return syndrome < ARRAY_SIZE(by_syndrome) && by_syndrome[syndrome] ? by_syndrome[syndrome]
									   : syndrome;
}

uint8_t vendor_syndrome_of_send(const struct model_qp *qp, const struct flight *flight)
{
	if (flight->syndrome == PRM_CQE_SYNDROME_LOCAL_PROT_ERR &&
	    !operation_fetches(flight->operation))
		return by_denial[qp->engine->mmu.denial];
	return vendor_syndrome(flight->syndrome);
}
