/* SPDX-License-Identifier: MIT */
/* Values that the fields of queues, keys, work requests and completions take. */
#ifndef PRM_WORK_H
#define PRM_WORK_H

/* A send queue is made of basic blocks, and a WQE of 16-byte segments. */
enum {
	PRM_SEND_WQE_BB = 64,
	PRM_SEND_WQE_DS = 16,
	PRM_WQE_CTRL_DS_MASK = 0x3f,
	PRM_INVALID_LKEY = 0x100,
};

enum prm_qp_state {
	PRM_QP_STATE_RST = 0,
	PRM_QP_STATE_INIT = 1,
	PRM_QP_STATE_RTR = 2,
	PRM_QP_STATE_RTS = 3,
	PRM_QP_STATE_SQER = 4,
	PRM_QP_STATE_SQD = 5,
	PRM_QP_STATE_ERR = 6,
};

enum prm_qp_service {
	PRM_QP_ST_RC = 0x0,
	PRM_QP_ST_UC = 0x1,
	PRM_QP_ST_UD = 0x2,
	PRM_QP_ST_XRC = 0x3,
	PRM_QP_ST_DCI = 0x5,
	PRM_QP_ST_DCT = 0x6,
	PRM_QP_ST_QP0 = 0x7,
	PRM_QP_ST_QP1 = 0x8,
	PRM_QP_ST_REG_UMR = 0xc,
};

enum {
	PRM_QP_PM_ARMED = 0,
	PRM_QP_PM_REARM = 1,
	PRM_QP_PM_MIGRATED = 3,
};

/* qpc.ts_format, and the capability that lists the formats. */
enum {
	PRM_TIMESTAMP_FORMAT_FREE_RUNNING = 0,
	PRM_TIMESTAMP_FORMAT_DEFAULT = 1,
	PRM_TIMESTAMP_FORMAT_CAP_REAL_TIME = 1,
};

/* qpc.rq_type */
enum {
	PRM_NON_ZERO_RQ = 0,
	PRM_SRQ_RQ = 1,
	PRM_ZERO_LEN_RQ = 3,
};

/* opt_param_mask: the optional fields that a QP transition changes. */
enum {
	PRM_QP_OPTPAR_RRE = 1 << 1,
	PRM_QP_OPTPAR_RAE = 1 << 2,
	PRM_QP_OPTPAR_RWE = 1 << 3,
	PRM_QP_OPTPAR_PKEY_INDEX = 1 << 4,
	PRM_QP_OPTPAR_Q_KEY = 1 << 5,
	PRM_QP_OPTPAR_RNR_TIMEOUT = 1 << 6,
	PRM_QP_OPTPAR_PRIMARY_ADDR_PATH = 1 << 7,
	PRM_QP_OPTPAR_SRA_MAX = 1 << 8,
	PRM_QP_OPTPAR_RRA_MAX = 1 << 9,
	PRM_QP_OPTPAR_PM_STATE = 1 << 10,
	PRM_QP_OPTPAR_RETRY_COUNT = 1 << 12,
	PRM_QP_OPTPAR_RNR_RETRY = 1 << 13,
	PRM_QP_OPTPAR_ACK_TIMEOUT = 1 << 14,
	PRM_QP_OPTPAR_PRI_PORT = 1 << 16,
};

/* qpc.cs_req and cs_res: small payloads may arrive inside the CQE. */
enum {
	PRM_REQ_SCAT_DATA32_CQE = 0x11,
	PRM_REQ_SCAT_DATA64_CQE = 0x22,
	PRM_RES_SCAT_DATA32_CQE = 0x1,
	PRM_RES_SCAT_DATA64_CQE = 0x2,
};

enum {
	PRM_ATOMIC_MODE_IB_COMP = 1,
	PRM_ATOMIC_MODE_CX = 2,
	PRM_ATOMIC_MODE_8B = 3,
	PRM_ATOMIC_OPS_CMP_SWAP = 1 << 0,
	PRM_ATOMIC_OPS_FETCH_ADD = 1 << 1,
	PRM_ATOMIC_OPS_EXTENDED_CMP_SWAP = 1 << 2,
	PRM_ATOMIC_OPS_EXTENDED_FETCH_ADD = 1 << 3,
};

enum {
	PRM_RMPC_STATE_RDY = 1,
	PRM_RMPC_STATE_ERR = 3,
	PRM_WQ_TYPE_LINKED_LIST = 0,
};

/* The op_mod of MODIFY_CQ, and the fields that each selects. */
enum {
	PRM_CQ_OPMOD_MODIFY = 0,
	PRM_CQ_OPMOD_RESIZE = 1,
	PRM_CQ_MODIFY_PERIOD = 1 << 0,
	PRM_CQ_MODIFY_COUNT = 1 << 1,
	PRM_MODIFY_CQ_MASK_LOG_SIZE = 1 << 0,
	PRM_MODIFY_CQ_MASK_PG_OFFSET = 1 << 1,
	PRM_MODIFY_CQ_MASK_PG_SIZE = 1 << 2,
};

enum prm_access_mode {
	PRM_MKC_ACCESS_MODE_PA = 0,
	PRM_MKC_ACCESS_MODE_MTT = 1,
	PRM_MKC_ACCESS_MODE_KLMS = 2,
	PRM_MKC_ACCESS_MODE_KSM = 3,
	PRM_MKC_ACCESS_MODE_MEMIC = 5,
};

/* The low bits of a translation. */
enum {
	PRM_MTT_PERM_READ = 1 << 0,
	PRM_MTT_PERM_WRITE = 1 << 1,
};

enum prm_opcode {
	PRM_OPCODE_NOP = 0x00,
	PRM_OPCODE_SEND_INVAL = 0x01,
	PRM_OPCODE_RDMA_WRITE = 0x08,
	PRM_OPCODE_RDMA_WRITE_IMM = 0x09,
	PRM_OPCODE_SEND = 0x0a,
	PRM_OPCODE_SEND_IMM = 0x0b,
	PRM_OPCODE_RDMA_READ = 0x10,
	PRM_OPCODE_ATOMIC_CS = 0x11,
	PRM_OPCODE_ATOMIC_FA = 0x12,
	PRM_OPCODE_ATOMIC_MASKED_CS = 0x14,
	PRM_OPCODE_ATOMIC_MASKED_FA = 0x15,
	PRM_OPCODE_UMR = 0x25,
};

/* wqe_ctrl.opmod of a masked atomic: this, plus the logarithm of its size in dwords. */
enum { PRM_OPMOD_EXT_ATOMIC = 0x08 };

/* cqc.cqe_sz. With padding, the card writes all 128 bytes of each entry. */
enum {
	PRM_CQE_STRIDE_64 = 0,
	PRM_CQE_STRIDE_128 = 1,
	PRM_CQE_STRIDE_128_PAD = 2,
};

/* wqe_ctrl.fm_ce_se */
enum {
	PRM_WQE_CTRL_SOLICITED = 1 << 1,
	PRM_WQE_CTRL_CQ_UPDATE = 2 << 2,
	PRM_WQE_CTRL_CQ_UPDATE_AND_EQE = 3 << 2,
	PRM_FENCE_MODE_INITIATOR_SMALL = 1 << 5,
	PRM_FENCE_MODE_FENCE = 2 << 5,
	PRM_FENCE_MODE_STRONG_ORDERING = 3 << 5,
	PRM_FENCE_MODE_SMALL_AND_FENCE = 4 << 5,
};

/* wqe_umr.flags. The two checks are named, as in Linux, for the state that makes them fail. */
enum {
	PRM_UMR_CHECK_QPN = 1 << 3,
	PRM_UMR_TRANSLATION_OFFSET_EN = 1 << 4,
	PRM_UMR_CHECK_NOT_FREE = 1 << 5,
	PRM_UMR_CHECK_FREE = 2 << 5,
	PRM_UMR_INLINE = 1 << 7,
};

/* wqe_umr.mkey_mask: the fields of the key that a UMR changes. */
enum {
	PRM_MKEY_MASK_LEN = 1 << 0,
	PRM_MKEY_MASK_PAGE_SIZE = 1 << 1,
	PRM_MKEY_MASK_START_ADDR = 1 << 6,
	PRM_MKEY_MASK_PD = 1 << 7,
	PRM_MKEY_MASK_EN_RINVAL = 1 << 8,
	PRM_MKEY_MASK_EN_SIGERR = 1 << 9,
	PRM_MKEY_MASK_BSF_EN = 1 << 12,
	PRM_MKEY_MASK_KEY = 1 << 13,
	PRM_MKEY_MASK_QPN = 1 << 14,
	PRM_MKEY_MASK_LR = 1 << 17,
	PRM_MKEY_MASK_LW = 1 << 18,
	PRM_MKEY_MASK_RR = 1 << 19,
	PRM_MKEY_MASK_RW = 1 << 20,
	PRM_MKEY_MASK_A = 1 << 21,
	PRM_MKEY_MASK_SMALL_FENCE = 1 << 23,
	PRM_MKEY_MASK_RELAXED_ORDERING_WRITE = 1 << 25,
	PRM_MKEY_MASK_FREE = 1 << 29,
};

/* repeat_block.op */
enum {
	PRM_STRIDE_BLOCK_OP = 0x400,
};

enum prm_cqe_opcode {
	PRM_CQE_REQ = 0,
	PRM_CQE_RESP_WR_IMM = 1,
	PRM_CQE_RESP_SEND = 2,
	PRM_CQE_RESP_SEND_IMM = 3,
	PRM_CQE_RESP_SEND_INV = 4,
	PRM_CQE_RESIZE_CQ = 5,
	PRM_CQE_REQ_ERR = 13,
	PRM_CQE_RESP_ERR = 14,
	PRM_CQE_INVALID = 15,
};

/* cqe.format */
enum {
	PRM_NO_INLINE_DATA = 0,
	PRM_INLINE_DATA32_SEG = 1,
	PRM_INLINE_DATA64_SEG = 2,
};

enum prm_cqe_syndrome {
	PRM_CQE_SYNDROME_LOCAL_LENGTH_ERR = 0x01,
	PRM_CQE_SYNDROME_LOCAL_QP_OP_ERR = 0x02,
	PRM_CQE_SYNDROME_LOCAL_PROT_ERR = 0x04,
	PRM_CQE_SYNDROME_WR_FLUSH_ERR = 0x05,
	PRM_CQE_SYNDROME_MW_BIND_ERR = 0x06,
	PRM_CQE_SYNDROME_BAD_RESP_ERR = 0x10,
	PRM_CQE_SYNDROME_LOCAL_ACCESS_ERR = 0x11,
	PRM_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR = 0x12,
	PRM_CQE_SYNDROME_REMOTE_ACCESS_ERR = 0x13,
	PRM_CQE_SYNDROME_REMOTE_OP_ERR = 0x14,
	PRM_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR = 0x15,
	PRM_CQE_SYNDROME_RNR_RETRY_EXC_ERR = 0x16,
	PRM_CQE_SYNDROME_REMOTE_ABORTED_ERR = 0x22,
};

/* With REMOTE_ABORTED_ERR: a page fault used up this SRQ entry, and nothing was received. */
enum {
	PRM_CQE_VENDOR_SYNDROME_ODP_PFAULT = 0x93,
};

#endif
