/* SPDX-License-Identifier: MIT */
/* Values that the fields of Ethernet queues, flow tables and the virtual port take. */
#ifndef PRM_ETHERNET_H
#define PRM_ETHERNET_H

#include "prm/prm.h"

enum {
	PRM_SQC_STATE_RST = 0,
	PRM_SQC_STATE_RDY = 1,
	PRM_SQC_STATE_ERR = 3,
	PRM_RQC_STATE_RST = 0,
	PRM_RQC_STATE_RDY = 1,
	PRM_RQC_STATE_ERR = 3,
};

/* eqe_qp_srq.type */
enum {
	PRM_EVENT_QUEUE_TYPE_RQ = 1,
	PRM_EVENT_QUEUE_TYPE_SQ = 2,
};

/* wq.wq_type, beside PRM_WQ_TYPE_LINKED_LIST. A striding WQE takes many frames. */
enum {
	PRM_WQ_TYPE_CYCLIC = 1,
	PRM_WQ_TYPE_LINKED_LIST_STRIDING_RQ = 2,
	PRM_WQ_TYPE_CYCLIC_STRIDING_RQ = 3,
};

/* wq.log_wqe_num_of_strides, which is signed, and log_wqe_stride_size count from these. */
enum {
	PRM_MPWQE_LOG_NUM_STRIDES_BASE = 9,
	PRM_MPWQE_LOG_STRIDE_SZ_BASE = 6,
};

enum {
	PRM_RQC_MEM_RQ_TYPE_MEMORY_RQ_INLINE = 0,
	PRM_RQC_MEM_RQ_TYPE_MEMORY_RQ_RMP = 1,
};

enum {
	PRM_MODIFY_RQ_IN_MODIFY_BITMASK_VSD = 1 << 1,
	PRM_MODIFY_RQ_IN_MODIFY_BITMASK_SCATTER_FCS = 1 << 2,
	PRM_MODIFY_RQ_IN_MODIFY_BITMASK_RQ_COUNTER_SET_ID = 1 << 3,
};

/* sqc.min_wqe_inline_mode, and the capability that says who decides it. */
enum {
	PRM_INLINE_MODE_NONE = 0,
	PRM_INLINE_MODE_L2 = 1,
	PRM_CAP_INLINE_MODE_L2 = 0,
	PRM_CAP_INLINE_MODE_VPORT_CONTEXT = 1,
	PRM_CAP_INLINE_MODE_NOT_REQUIRED = 2,
};

/* The opcode of a send that the card cuts into segments, and wqe_eth.cs_flags. */
enum {
	PRM_OPCODE_LSO = 0x0e,
	PRM_ETH_WQE_L3_CSUM = 1 << 6,
	PRM_ETH_WQE_L4_CSUM = 1 << 7,
};

/* eth_cqe.l3_hdr_type and l4_hdr_type */
enum {
	PRM_CQE_L3_HDR_TYPE_IPV6 = 1,
	PRM_CQE_L3_HDR_TYPE_IPV4 = 2,
	PRM_CQE_L4_HDR_TYPE_TCP_NO_ACK = 1,
	PRM_CQE_L4_HDR_TYPE_UDP = 2,
	PRM_CQE_L4_HDR_TYPE_TCP_ACK_NO_DATA = 3,
	PRM_CQE_L4_HDR_TYPE_TCP_ACK_AND_DATA = 4,
};

enum {
	PRM_TIRC_DISP_TYPE_DIRECT = 0,
	PRM_TIRC_DISP_TYPE_INDIRECT = 1,
	PRM_RX_HASH_FN_NONE = 0,
	PRM_RX_HASH_FN_INVERTED_XOR8 = 1,
	PRM_RX_HASH_FN_TOEPLITZ = 2,
};

/*
 * tirc.self_lb_block. Despite the names, a set bit lets frames from the TIR's own transport domain
 * in: see mlx5e_refresh_tirs() and create_raw_packet_qp_tir() in Linux.
 */
enum {
	PRM_TIRC_SELF_LB_BLOCK_BLOCK_UNICAST = 1 << 0,
	PRM_TIRC_SELF_LB_BLOCK_BLOCK_MULTICAST = 1 << 1,
};

/* rx_hash_field_select */
enum {
	PRM_L3_PROT_TYPE_IPV4 = 0,
	PRM_L3_PROT_TYPE_IPV6 = 1,
	PRM_L4_PROT_TYPE_TCP = 0,
	PRM_L4_PROT_TYPE_UDP = 1,
	PRM_HASH_FIELD_SEL_SRC_IP = 1 << 0,
	PRM_HASH_FIELD_SEL_DST_IP = 1 << 1,
	PRM_HASH_FIELD_SEL_L4_SPORT = 1 << 2,
	PRM_HASH_FIELD_SEL_L4_DPORT = 1 << 3,
	PRM_HASH_FIELD_SEL_IPSEC_SPI = 1 << 4,
};

enum prm_flow_table_type {
	PRM_FLOW_TABLE_TYPE_NIC_RX = 0,
	PRM_FLOW_TABLE_TYPE_NIC_TX = 1,
};

enum {
	PRM_FLOW_TABLE_MISS_ACTION_DEF = 0,
	PRM_FLOW_TABLE_MISS_ACTION_FWD = 1,
	PRM_MODIFY_FLOW_TABLE_MISS_TABLE_ID = 1 << 0,
};

/* match_criteria_enable: a bit for each 64 bytes of fte_match_param. */
enum {
	PRM_MATCH_OUTER_HEADERS = 1 << 0,
	PRM_MATCH_MISC_PARAMETERS = 1 << 1,
};

enum {
	PRM_FLOW_CONTEXT_ACTION_ALLOW = 1 << 0,
	PRM_FLOW_CONTEXT_ACTION_DROP = 1 << 1,
	PRM_FLOW_CONTEXT_ACTION_FWD_DEST = 1 << 2,
	PRM_FLOW_CONTEXT_ACTION_COUNT = 1 << 3,
	PRM_FLOW_CONTEXT_ACTION_PACKET_REFORMAT = 1 << 4,
};

enum {
	PRM_IFC_FLOW_DESTINATION_TYPE_FLOW_TABLE = 1,
	PRM_IFC_FLOW_DESTINATION_TYPE_TIR = 2,
};

/* The numbers of the bits in set_fte_in.modify_enable_mask. */
enum {
	PRM_SET_FTE_MODIFY_ENABLE_MASK_ACTION = 0,
	PRM_SET_FTE_MODIFY_ENABLE_MASK_FLOW_TAG = 1,
	PRM_SET_FTE_MODIFY_ENABLE_MASK_DESTINATION_LIST = 2,
	PRM_SET_FTE_MODIFY_ENABLE_MASK_FLOW_COUNTERS = 3,
};

enum { PRM_REFORMAT_TYPE_L2_TO_L2_TUNNEL = 2 };

/* nic_vport_context.allowed_list_type */
enum prm_address_list {
	PRM_NVPRT_LIST_TYPE_UC = 0,
	PRM_NVPRT_LIST_TYPE_MC = 1,
	PRM_NVPRT_LIST_TYPE_VLAN = 2,
};

/* roce_cap.l3_type */
enum {
	PRM_ROCE_L3_TYPE_IPV4_CAP = 1 << 1,
	PRM_ROCE_L3_TYPE_IPV6_CAP = 1 << 2,
};

/* QUERY_VPORT_STATE */
enum {
	PRM_VPORT_STATE_OP_MOD_VNIC_VPORT = 0,
	PRM_VPORT_STATE_DOWN = 0,
	PRM_VPORT_STATE_UP = 1,
};

/* rts2rts_qp_in.opt_param_mask_95_32 */
enum { PRM_QPC_OPT_MASK_32_UDP_SPORT = 1 << 2 };

/* ppcnt_reg.grp */
enum { PRM_IEEE_802_3_COUNTERS_GROUP = 0 };

#endif
