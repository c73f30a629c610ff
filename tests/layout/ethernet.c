/* SPDX-License-Identifier: MIT */
/* Ethernet's layouts and constants against Linux's, where they have no namesake. */
#include "prm/ethernet.h"
#include "check.h"
#include "linux_mlx5.h"

/* clang-format off */
LIKE(wqe_eth, mlx5_wqe_eth_seg)
PART(wqe_eth, insert_vlan, mlx5_wqe_eth_seg, insert.type, MLX5_ETH_WQE_INSERT_VLAN)
PART(wqe_eth, inline_size, mlx5_wqe_eth_seg, inline_hdr.sz, MLX5_WQE_INLINE_SEG_BYTE_COUNT_MASK)
PART(wqe_eth, svlan, mlx5_wqe_eth_seg, insert.type, MLX5_ETH_WQE_SVLAN)
MEMBER(wqe_eth, vlan_tci, mlx5_wqe_eth_seg, insert.vlan_tci)
MEMBER(wqe_eth, inline_start, mlx5_wqe_eth_seg, inline_hdr.start)

LIKE(eth_cqe, mlx5_cqe64)
PART(eth_cqe, rss_l4_type, mlx5_cqe64, rss_hash_type, CQE_RSS_HTYPE_L4)
PART(eth_cqe, rss_ip_type, mlx5_cqe64, rss_hash_type, CQE_RSS_HTYPE_IP)
PART(eth_cqe, l4_ok, mlx5_cqe64, hds_ip_ext, CQE_L4_OK)
PART(eth_cqe, l3_ok, mlx5_cqe64, hds_ip_ext, CQE_L3_OK)
PART(eth_cqe, l2_ok, mlx5_cqe64, hds_ip_ext, CQE_L2_OK)
PART(eth_cqe, flow_tag, mlx5_cqe64, sop_drop_qpn, MLX5_24BIT_MASK)

VALUE(CQE_L4_HDR_TYPE_TCP_NO_ACK, CQE_L4_HDR_TYPE_TCP_NO_ACK)
VALUE(CQE_L4_HDR_TYPE_UDP, CQE_L4_HDR_TYPE_UDP)
VALUE(CQE_L4_HDR_TYPE_TCP_ACK_NO_DATA, CQE_L4_HDR_TYPE_TCP_ACK_NO_DATA)
VALUE(CQE_L4_HDR_TYPE_TCP_ACK_AND_DATA, CQE_L4_HDR_TYPE_TCP_ACK_AND_DATA)
VALUE(VPORT_STATE_DOWN, VPORT_STATE_DOWN)
VALUE(VPORT_STATE_UP, VPORT_STATE_UP)

/* Facts that are stated in code alone, and so restated here. First, Linux's device.h. */
PART(eth_cqe, l4_hdr_type, mlx5_cqe64, l4_l3_hdr_type, 0x70) /* get_cqe_l4_hdr_type() */
PART(eth_cqe, vlan_stripped, mlx5_cqe64, l4_l3_hdr_type, 0x01) /* cqe_has_vlan() */
PART(eth_cqe, filler, mlx5_cqe64, byte_cnt, 0x80000000) /* struct mpwrq_cqe_bc */
PART(eth_cqe, strides, mlx5_cqe64, byte_cnt, 0x7fff0000)
PART(eth_cqe, stride_bytes, mlx5_cqe64, byte_cnt, 0xffff)

/* enum fs_flow_table_type in Linux's fs_core.h */
VALUE(FLOW_TABLE_TYPE_NIC_RX, 0)
VALUE(FLOW_TABLE_TYPE_NIC_TX, 1)

/* get_cqe_l3_hdr_type() in rdma-core's cq.c */
PART(eth_cqe, l3_hdr_type, mlx5_cqe64, l4_l3_hdr_type, 0x0c)

/* rdma-core's providers/mlx5/mlx5_ifc.h, which is not installed */
AT(cmd_hca_cap, rts2rts_qp_udp_sport, 0x151, 1)
AT(rts2rts_qp_in, opt_param_mask_95_32, 0x840, 0x40)
VALUE(QPC_OPT_MASK_32_UDP_SPORT, 1 << 2)
