/* SPDX-License-Identifier: MIT */
/* Layouts and constants against Linux's headers. Only those that have no namesake are listed. */
#include "check.h"
#include "linux_mlx5.h"
#include "namesakes.h"

/* clang-format off */

/* The command interface. */
SIZE(init_seg, offsetof(struct mlx5_init_seg, ieee1588_clk))
MEMBERS(init_seg, mlx5_init_seg)
IFC(init_seg, fw_rev_minor, initial_seg, fw_rev_minor)
IFC(init_seg, fw_rev_major, initial_seg, fw_rev_major)
IFC(init_seg, cmdif_rev, initial_seg, cmd_interface_rev)
IFC(init_seg, fw_rev_subminor, initial_seg, fw_rev_subminor)
IFC(init_seg, cmdq_addr_l, initial_seg, cmdq_phy_addr_31_12)
IFC(init_seg, log_cmdq_size, initial_seg, log_cmdq_size)
IFC(init_seg, log_cmdq_stride, initial_seg, log_cmdq_stride)
IFC(init_seg, cmd_doorbell, initial_seg, command_doorbell_vector)
IFC(init_seg, initializing, initial_seg, initializing)
IFC(init_seg, embedded_cpu, initial_seg, embedded_cpu)
IFC(init_seg, health_counter, initial_seg, health_counter)

LIKE(health_buffer, health_buffer)

LIKE(cmd_entry, mlx5_cmd_layout)
IFC(cmd_entry, status, cmd_queue_entry, status)
IFC(cmd_entry, own, cmd_queue_entry, ownership)

LIKE(cmd_block, mlx5_cmd_prot_block)

/* Any command shows the header that all share. */
IFC_SIZE(mbox_in, alloc_pd_in)
IFC(mbox_in, opcode, alloc_pd_in, opcode)
IFC(mbox_in, uid, alloc_pd_in, uid)
IFC(mbox_in, op_mod, alloc_pd_in, op_mod)

IFC_SIZE(mbox_out, alloc_pd_out)
IFC(mbox_out, status, alloc_pd_out, status)
IFC(mbox_out, syndrome, alloc_pd_out, syndrome)

VALUE(BOOT_PAGES, MLX5_QUERY_PAGES_IN_OP_MOD_BOOT_PAGES)
VALUE(INIT_PAGES, MLX5_QUERY_PAGES_IN_OP_MOD_INIT_PAGES)
VALUE(POST_INIT_PAGES, MLX5_QUERY_PAGES_IN_OP_MOD_REGULAR_PAGES)
VALUE(PAGES_CANT_GIVE, MLX5_MANAGE_PAGES_IN_OP_MOD_ALLOCATION_FAIL)
VALUE(PAGES_GIVE, MLX5_MANAGE_PAGES_IN_OP_MOD_ALLOCATION_SUCCESS)
VALUE(PAGES_TAKE, MLX5_MANAGE_PAGES_IN_OP_MOD_HCA_RETURN_PAGES)
VALUE(CQE_STRIDE_64, CQE_STRIDE_64)
VALUE(CQE_STRIDE_128, CQE_STRIDE_128)
VALUE(CQE_STRIDE_128_PAD, CQE_STRIDE_128_PAD)
VALUE(CQ_OPMOD_MODIFY, MLX5_MODIFY_CQ_IN_OP_MOD_MODIFY_CQ)

/* Events. */
LIKE(eqe, mlx5_eqe)
IFC(eqe, owner, eqe, owner)

LIKE(eqe_comp, mlx5_eqe_comp)
IFC(eqe_comp, cqn, comp_event, cq_number)

LIKE(eqe_qp_srq, mlx5_eqe_qp_srq)
IFC(eqe_qp_srq, qp_srq_n, qp_events, qpn_rqn_sqn)

LIKE(eqe_cq_err, mlx5_eqe_cq_err)
IFC(eqe_cq_err, cqn, cq_error, cqn)

LIKE(eqe_port_state, mlx5_eqe_port_state)
IFC(eqe_port_state, port, port_state_change_event, port_num)

LIKE(eqe_cmd, mlx5_eqe_cmd)
LIKE(eqe_page_req, mlx5_eqe_page_req)

#define PFAULT_TYPE (MLX5_PFAULT_REQUESTOR | MLX5_PFAULT_WRITE | MLX5_PFAULT_RDMA)

LIKE(eqe_wqe_fault, mlx5_eqe_page_fault)
MEMBER(eqe_wqe_fault, wqe_index, mlx5_eqe_page_fault, wqe.wqe_index)
MEMBER(eqe_wqe_fault, packet_length, mlx5_eqe_page_fault, wqe.packet_length)
MEMBER(eqe_wqe_fault, token, mlx5_eqe_page_fault, wqe.token)
PART(eqe_wqe_fault, type, mlx5_eqe_page_fault, wqe.pftype_wq, PFAULT_TYPE << 24)
PART(eqe_wqe_fault, wq_number, mlx5_eqe_page_fault, wqe.pftype_wq, MLX5_24BIT_MASK)

LIKE(eqe_rdma_fault, mlx5_eqe_page_fault)
MEMBER(eqe_rdma_fault, r_key, mlx5_eqe_page_fault, rdma.r_key)
MEMBER(eqe_rdma_fault, packet_length, mlx5_eqe_page_fault, rdma.packet_length)
MEMBER(eqe_rdma_fault, rdma_op_len, mlx5_eqe_page_fault, rdma.rdma_op_len)
MEMBER(eqe_rdma_fault, rdma_va, mlx5_eqe_page_fault, rdma.rdma_va)
PART(eqe_rdma_fault, type, mlx5_eqe_page_fault, rdma.pftype_token, PFAULT_TYPE << 24)
PART(eqe_rdma_fault, token, mlx5_eqe_page_fault, rdma.pftype_token, MLX5_24BIT_MASK)

/* Work requests. */
LIKE(wqe_ctrl, mlx5_wqe_ctrl_seg)
PART(wqe_ctrl, opmod, mlx5_wqe_ctrl_seg, opmod_idx_opcode,
     UINT32_MAX ^ MLX5_WQE_CTRL_WQE_INDEX_MASK ^ MLX5_WQE_CTRL_OPCODE_MASK)
PART(wqe_ctrl, index, mlx5_wqe_ctrl_seg, opmod_idx_opcode, MLX5_WQE_CTRL_WQE_INDEX_MASK)
PART(wqe_ctrl, opcode, mlx5_wqe_ctrl_seg, opmod_idx_opcode, MLX5_WQE_CTRL_OPCODE_MASK)
PART(wqe_ctrl, qpn, mlx5_wqe_ctrl_seg, qpn_ds, MLX5_WQE_CTRL_QPN_MASK)
PART(wqe_ctrl, ds, mlx5_wqe_ctrl_seg, qpn_ds, MLX5_WQE_CTRL_DS_MASK)

LIKE(wqe_raddr, mlx5_wqe_raddr_seg)
LIKE(wqe_atomic, mlx5_wqe_atomic_seg)
LIKE(wqe_data, mlx5_wqe_data_seg)

LIKE(wqe_inline, mlx5_wqe_inline_seg)
PART(wqe_inline, is_inline, mlx5_wqe_inline_seg, byte_count, MLX5_INLINE_SEG)
PART(wqe_inline, byte_count, mlx5_wqe_inline_seg, byte_count, MLX5_WQE_INLINE_SEG_BYTE_COUNT_MASK)
AT(wqe_inline, data, offsetof(struct mlx5_wqe_inline_seg, data) * 8, 0)

LIKE(av, mlx5_av)
MEMBER(av, qkey, mlx5_av, key.qkey.qkey)
PART(av, extended, mlx5_av, dqp_dct, MLX5_EXTENDED_UD_AV)
PART(av, dqp, mlx5_av, dqp_dct, MLX5_24BIT_MASK)

LIKE(wqe_umr, mlx5_wqe_umr_ctrl_seg)
LIKE(repeat_block, mlx5_stride_block_ctrl_seg)
LIKE(repeat_entry, mlx5_stride_block_entry)
LIKE(wqe_srq_next, mlx5_wqe_srq_next_seg)

/* Completions and doorbells. */
LIKE(cqe, mlx5_cqe64)
AT(cqe, scattered_data, 0, bits_of(mlx5_err_cqe, rsvd0))
PART(cqe, rqpn, mlx5_cqe64, flags_rqpn, MLX5_24BIT_MASK)
PART(cqe, srqn_uidx, mlx5_cqe64, srqn, MLX5_24BIT_MASK)
MEMBER(cqe, imm_inval_pkey, mlx5_cqe64, immediate)
MEMBER(cqe, vendor_err_synd, mlx5_err_cqe, vendor_err_synd)
MEMBER(cqe, syndrome, mlx5_err_cqe, syndrome)
PART(cqe, wqe_opcode, mlx5_err_cqe, s_wqe_opcode_qpn, UINT32_MAX ^ MLX5_24BIT_MASK)
PART(cqe, qpn, mlx5_err_cqe, s_wqe_opcode_qpn, MLX5_24BIT_MASK)
PART(cqe, owner, mlx5_cqe64, op_own, MLX5_CQE_OWNER_MASK)

SIZE(uar, MLX5_ADAPTER_PAGE_SIZE)
AT(uar, cq_arm, MLX5_CQ_DOORBELL * 8, 64)
AT(uar, blueflame, MLX5_BF_OFFSET * 8, (MLX5_ADAPTER_PAGE_SIZE - MLX5_BF_OFFSET) * 8)

/*
 * Facts that Linux 6.1 states in code alone, so they are restated here, each with its place.
 * "core" is drivers/net/ethernet/mellanox/mlx5/core, and "ib" is drivers/infiniband/hw/mlx5.
 */

/* core/cmd.c */
VALUE(CMD_IF_REV, 5)
VALUE(CMD_DELIVERY_STAT_OK, 0x0)
VALUE(CMD_DELIVERY_STAT_SIGNAT_ERR, 0x1)
VALUE(CMD_DELIVERY_STAT_TOK_ERR, 0x2)
VALUE(CMD_DELIVERY_STAT_BAD_BLK_NUM_ERR, 0x3)
VALUE(CMD_DELIVERY_STAT_OUT_PTR_ALIGN_ERR, 0x4)
VALUE(CMD_DELIVERY_STAT_IN_PTR_ALIGN_ERR, 0x5)
VALUE(CMD_DELIVERY_STAT_FW_ERR, 0x6)
VALUE(CMD_DELIVERY_STAT_IN_LENGTH_ERR, 0x7)
VALUE(CMD_DELIVERY_STAT_OUT_LENGTH_ERR, 0x8)
VALUE(CMD_DELIVERY_STAT_RES_FLD_NOT_CLR_ERR, 0x9)
VALUE(CMD_DELIVERY_STAT_CMD_DESCR_ERR, 0x10)

/* core/mlx5_core.h, and mlx5_get_nic_state() in core/health.c: a bit wider than mlx5_ifc.h has it */
VALUE(NIC_IFC_FULL, 0)
VALUE(NIC_IFC_DISABLED, 1)
VALUE(NIC_IFC_NO_DRAM_NIC, 2)
VALUE(NIC_IFC_SW_RESET, 7)
PART(init_seg, nic_interface, mlx5_init_seg, cmdq_addr_l_sz, 7 << MLX5_NIC_IFC_OFFSET)

/* struct mlx5_reg_host_endianness in core/main.c */
SIZE(host_endianness_reg, 16)
AT(host_endianness_reg, he, 0, 8)

/* EC_FUNCTION_MASK in core/pagealloc.c */
PART(eqe_page_req, ec_function, mlx5_eqe_page_req, ec_function, 0x8000)

/* mlx5_eq_update_ci() in core/eq.c */
SIZE(eq_doorbell, 4)
MASKED(eq_doorbell, eqn, 0, 32, 0xff000000)
MASKED(eq_doorbell, consumer_index, 0, 32, 0xffffff)
AT(uar, eq_arm, 0x40 * 8, 32)
AT(uar, eq_update, (0x40 + 2 * sizeof(__be32)) * 8, 32)

/* mlx5_cq_set_ci() and mlx5_cq_arm() in include/linux/mlx5/cq.h */
SIZE(cq_record, 8)
MASKED(cq_record, consumer_index, 0, 32, 0xffffff)
MASKED(cq_record, arm_sn, 4, 32, 3 << 28)
MASKED(cq_record, arm_solicited, 4, 32, MLX5_CQ_DB_REQ_NOT_SOL)
MASKED(cq_record, arm_index, 4, 32, 0xffffff)
SIZE(cq_doorbell, 8)
MASKED(cq_doorbell, arm_sn, 0, 32, 3 << 28)
MASKED(cq_doorbell, arm_solicited, 0, 32, MLX5_CQ_DB_REQ_NOT_SOL)
MASKED(cq_doorbell, arm_index, 0, 32, 0xffffff)
MASKED(cq_doorbell, cqn, 4, 32, MLX5_24BIT_MASK)

/* mlx5r_ring_db() and mlx5_ib_post_recv() in ib/wr.c */
SIZE(qp_record, 8)
MASKED(qp_record, recv_counter, MLX5_RCV_DBR * sizeof(__be32), 32, 0xffff)
MASKED(qp_record, send_counter, MLX5_SND_DBR * sizeof(__be32), 32, 0xffff)

/* create_ib_ah() in ib/ah.c */
PART(av, stat_rate, mlx5_av, stat_rate_sl, 0xf0)
PART(av, sl, mlx5_av, stat_rate_sl, 0x0f)
PART(av, fl, mlx5_av, fl_mlid, 0x80)
PART(av, mlid, mlx5_av, fl_mlid, 0x7f)
PART(av, grh, mlx5_av, grh_gid_fl, 1 << 30)
PART(av, src_addr_index, mlx5_av, grh_gid_fl, 0xff << 20)
PART(av, flow_label, mlx5_av, grh_gid_fl, (1 << 20) - 1)

/* handle_responder() in ib/cq.c; a port has at most seven path bits */
PART(cqe, ml_path, mlx5_cqe64, ml_path, 0x7f)
PART(cqe, grh, mlx5_cqe64, flags_rqpn, 3 << 28)
PART(cqe, sl, mlx5_cqe64, flags_rqpn, 0xf << 24)

/* ib/qp.c */
VALUE(REQ_SCAT_DATA32_CQE, 0x11)
VALUE(REQ_SCAT_DATA64_CQE, 0x22)
VALUE(RES_SCAT_DATA32_CQE, 0x1)
VALUE(RES_SCAT_DATA64_CQE, 0x2)

/*
 * Where DEVX programs put a umem in place of a page list. Linux leaves these reserved. The first
 * eight are as in rdma-core's tests/mlx5_prm_structs.py; the last three fill Linux's gap exactly.
 */
AT(cqc, dbr_umem_id, 0x04 * 8, 32)
AT(create_cq_in, cq_umem_offset, 0x50 * 8, 64)
AT(create_cq_in, cq_umem_id, 0x58 * 8, 32)
AT(qpc, dbr_umem_id, 0xe4 * 8, 32)
AT(create_qp_in, wq_umem_offset, 0x100 * 8, 64)
AT(create_qp_in, wq_umem_id, 0x108 * 8, 32)
AT(create_mkey_in, mkey_umem_id, 0x64 * 8, 32)
AT(create_mkey_in, mkey_umem_offset, 0x68 * 8, 64)
#define WQ_GAP (ifc_first_of(wq, log_wqe_stride_size) + ifc_bits_of(wq, log_wqe_stride_size))
AT(wq, dbr_umem_id, WQ_GAP, 32)
AT(wq, wq_umem_id, WQ_GAP + 32, 32)
AT(wq, wq_umem_offset, WQ_GAP + 64, ifc_first_of(wq, headers_mkey) - WQ_GAP - 64)
