/* SPDX-License-Identifier: MIT */
/* The rows of XRC, DC and device memory that have no namesake in Linux's mlx5_ifc.h. */
#include "check.h"
#include "linux_mlx5.h"

/* clang-format off */
LIKE(wqe_xrc, mlx5_wqe_xrc_seg)
LIKE(eqe_dct, mlx5_eqe_dct)
LIKE(dc_av, mlx5_av)
MEMBER(dc_av, dc_key, mlx5_av, key.dc_key)

/* Linux's set_srqc() fills this context in as if it were an srqc. */
IFC(xrc_srqc, dbr_addr, srqc, dbr_addr)

/*
 * No public header names these three. They fill Linux's gaps exactly, the first beside its bit and
 * the others as in CREATE_CQ. The driver sends no command that depends on them.
 */
AT(xrc_srqc, dbr_umem_id, ifc_first_of(xrc_srqc, reserved_at_60), ifc_bits_of(xrc_srqc, reserved_at_60))
AT(create_xrc_srq_in, xrc_srq_umem_offset, ifc_first_of(create_xrc_srq_in, reserved_at_280), 64)
AT(create_xrc_srq_in, xrc_srq_umem_id, ifc_first_of(create_xrc_srq_in, reserved_at_280) + 64, ifc_bits_of(create_xrc_srq_in, reserved_at_280) - 64)

/* Restated from drivers/infiniband/hw/mlx5/mlx5_ib.h. */
VALUE(MEMIC_BASE_ALIGN, 6)

/* Restated from rdma-core's providers/mlx5/mlx5_ifc.h, which is not installed. */
VALUE(OBJ_TYPE_RESERVED_QPN, 0x2c)
VALUE(OBJ_TYPE_AV_QP_MAPPING, 0x3a)
AT(cmd_hca_cap_2, log_reserved_qpn_granularity, 0x93, 5)
SIZE(create_reserved_qpn_in, 0x20)
SIZE(create_av_qp_mapping_in, 0x50)
AT(create_av_qp_mapping_in, qpn, 0xe0, 32)
AT(create_av_qp_mapping_in, remote_address_vector, 0x100, 0x180)

/* Restated from UCX's src/uct/ib/mlx5/ib_mlx5.h. */
VALUE(OPMOD_EXT_ATOMIC, 0x08)
