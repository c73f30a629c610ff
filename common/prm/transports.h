/* SPDX-License-Identifier: MIT */
/* Values that the fields of tables/transports.def take. */
#ifndef PRM_TRANSPORTS_H
#define PRM_TRANSPORTS_H

/* The op_mod of ARM_XRC_SRQ. */
enum { PRM_ARM_XRC_SRQ_IN_OP_MOD_XRC_SRQ = 1 };

enum prm_dct_state {
	PRM_DCTC_STATE_ACTIVE = 0,
	PRM_DCTC_STATE_DRAINING = 1,
	PRM_DCTC_STATE_DRAINED = 2,
};

/* Types of general object. Each is also a bit of the capability general_obj_types. */
enum {
	PRM_OBJ_TYPE_RESERVED_QPN = 0x2c,
	PRM_OBJ_TYPE_AV_QP_MAPPING = 0x3a,
};

/* Device memory comes in multiples of 2^6 bytes, and its alignment is counted from there. */
enum { PRM_MEMIC_BASE_ALIGN = 6 };

#endif
