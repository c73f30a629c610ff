/* SPDX-License-Identifier: MIT */
/*
 * What Linux has renamed, nested or widened between 6.1 and 6.12. The card's layouts are the same.
 * LINUX_HAS_x is defined if the headers at hand have the word x.
 */
#include "check.h"
#include "linux_mlx5.h"
#include "prm/work.h"

/* clang-format off */
#ifdef LINUX_HAS_MLX5_TERMINATE_SCATTER_LIST_LKEY
VALUE(INVALID_LKEY, MLX5_TERMINATE_SCATTER_LIST_LKEY)
#else
VALUE(INVALID_LKEY, MLX5_INVALID_LKEY)
#endif

/* The old name went to another bit. */
#ifdef LINUX_HAS_relaxed_ordering_read_pci_enabled
IFC(cmd_hca_cap, relaxed_ordering_read, cmd_hca_cap, relaxed_ordering_read_pci_enabled)
#else
IFC(cmd_hca_cap, relaxed_ordering_read, cmd_hca_cap, relaxed_ordering_read)
#endif

/* Later cards have a sixth bit above these. */
AT(mkc, log_page_size, ifc_first_of(mkc, log_page_size) + ifc_bits_of(mkc, log_page_size) - 5, 5)

#ifdef LINUX_HAS_op_param
IFC(general_obj_in_cmd_hdr, log_obj_range, general_obj_in_cmd_hdr, op_param.create.log_obj_range)
#else
IFC(general_obj_in_cmd_hdr, log_obj_range, general_obj_in_cmd_hdr, log_obj_range)
#endif

#ifdef LINUX_HAS_qp_pas_or_qpc_ext_and_pas
SIZE(query_qp_out, ifc_first_of(query_qp_out, qp_pas_or_qpc_ext_and_pas) / 8)
IFC_TAIL(query_qp_out, pas, query_qp_out, qp_pas_or_qpc_ext_and_pas)
#else
IFC_SIZE(query_qp_out, query_qp_out)
IFC_TAIL(query_qp_out, pas, query_qp_out, pas)
#endif

/* A second scheme of page faults came beside the one that we use. */
#ifdef LINUX_HAS_transport_page_fault_scheme_cap
#define ODP_CAP(member) transport_page_fault_scheme_cap.member
#define RESUME(member) page_fault_info.trans_page_fault_info.member
IFC(page_fault_resume_in, token, page_fault_resume_in, RESUME(fault_token))
MEMBER(eqe_wqe_fault, bytes_committed, mlx5_eqe_page_fault, wqe.bytes_committed)
MEMBER(eqe_rdma_fault, bytes_committed, mlx5_eqe_page_fault, rdma.bytes_committed)
#else
#define ODP_CAP(member) member
#define RESUME(member) member
IFC(page_fault_resume_in, token, page_fault_resume_in, token)
MEMBER(eqe_wqe_fault, bytes_committed, mlx5_eqe_page_fault, bytes_committed)
MEMBER(eqe_rdma_fault, bytes_committed, mlx5_eqe_page_fault, bytes_committed)
#endif
IFC(odp_cap, rc_odp_caps, odp_cap, ODP_CAP(rc_odp_caps))
IFC(odp_cap, uc_odp_caps, odp_cap, ODP_CAP(uc_odp_caps))
IFC(odp_cap, ud_odp_caps, odp_cap, ODP_CAP(ud_odp_caps))
IFC(odp_cap, xrc_odp_caps, odp_cap, ODP_CAP(xrc_odp_caps))
IFC(odp_cap, dc_odp_caps, odp_cap, ODP_CAP(dc_odp_caps))
IFC(page_fault_resume_in, error, page_fault_resume_in, RESUME(error))
IFC(page_fault_resume_in, page_fault_type, page_fault_resume_in, RESUME(page_fault_type))
IFC(page_fault_resume_in, wq_number, page_fault_resume_in, RESUME(wq_number))

#define IS_SERVICE_CAP(member) _Static_assert(__builtin_types_compatible_p( \
	typeof(((struct mlx5_ifc_odp_cap_bits *)0)->ODP_CAP(member)), \
	struct mlx5_ifc_odp_per_transport_service_cap_bits), #member " is of another layout");
IS_SERVICE_CAP(rc_odp_caps) IS_SERVICE_CAP(uc_odp_caps) IS_SERVICE_CAP(ud_odp_caps)
IS_SERVICE_CAP(xrc_odp_caps) IS_SERVICE_CAP(dc_odp_caps)
	/* clang-format on */
