/* SPDX-License-Identifier: MIT */
/* InfiniBand's subnet packets, which are plain structs, against Linux's ib_smi.h and ib_mad.h. */
#include "prm/management.h"

#include <stddef.h>

#include "linux_mlx5.h"

#define EQUAL(ours, theirs) \
	_Static_assert((long)(ours) == (long)(theirs), #ours " is not " #theirs);
#define STARTS(type, member, their_type, their_member) \
	EQUAL(offsetof(struct type, member), offsetof(struct their_type, their_member))

/* clang-format off */
EQUAL(sizeof(struct smp), sizeof(struct ib_smp))
STARTS(smp, base_version, ib_smp, base_version)
STARTS(smp, class, ib_smp, mgmt_class)
STARTS(smp, class_version, ib_smp, class_version)
STARTS(smp, method, ib_smp, method)
STARTS(smp, status, ib_smp, status)
STARTS(smp, hops, ib_smp, hop_ptr)
STARTS(smp, transaction, ib_smp, tid)
STARTS(smp, attribute, ib_smp, attr_id)
STARTS(smp, reserved, ib_smp, resv)
STARTS(smp, modifier, ib_smp, attr_mod)
STARTS(smp, key_and_route, ib_smp, mkey)
STARTS(smp, data, ib_smp, data)
STARTS(smp, paths, ib_smp, initial_path)

EQUAL(sizeof(struct smp_node_info), sizeof(struct ib_node_info))
STARTS(smp_node_info, base_version, ib_node_info, base_version)
STARTS(smp_node_info, class_version, ib_node_info, class_version)
STARTS(smp_node_info, node_type, ib_node_info, node_type)
STARTS(smp_node_info, ports, ib_node_info, num_ports)
STARTS(smp_node_info, system_image_guid, ib_node_info, sys_guid)
STARTS(smp_node_info, node_guid, ib_node_info, node_guid)
STARTS(smp_node_info, port_guid, ib_node_info, port_guid)
STARTS(smp_node_info, partitions, ib_node_info, partition_cap)
STARTS(smp_node_info, device_id, ib_node_info, device_id)
STARTS(smp_node_info, revision, ib_node_info, revision)
STARTS(smp_node_info, port_and_vendor, ib_node_info, local_port_num)

STARTS(smp_port_info, m_key, ib_port_info, mkey)
STARTS(smp_port_info, subnet_prefix, ib_port_info, gid_prefix)
STARTS(smp_port_info, lid, ib_port_info, lid)
STARTS(smp_port_info, sm_lid, ib_port_info, sm_lid)
STARTS(smp_port_info, capabilities, ib_port_info, cap_mask)
STARTS(smp_port_info, diagnostic_code, ib_port_info, diag_code)
STARTS(smp_port_info, m_key_lease, ib_port_info, mkey_lease_period)
STARTS(smp_port_info, port, ib_port_info, local_port_num)
STARTS(smp_port_info, width_enabled, ib_port_info, link_width_enabled)
STARTS(smp_port_info, width_supported, ib_port_info, link_width_supported)
STARTS(smp_port_info, width_active, ib_port_info, link_width_active)
STARTS(smp_port_info, speed_supported_and_state, ib_port_info, linkspeed_portstate)
STARTS(smp_port_info, physical_state_and_default, ib_port_info, portphysstate_linkdown)
STARTS(smp_port_info, lmc, ib_port_info, mkeyprot_resv_lmc)
STARTS(smp_port_info, speed_active_and_enabled, ib_port_info, linkspeedactive_enabled)
STARTS(smp_port_info, mtu_and_sm_sl, ib_port_info, neighbormtu_mastersmsl)
STARTS(smp_port_info, lanes_and_init_type, ib_port_info, vlcap_inittype)
STARTS(smp_port_info, arbitration, ib_port_info, vl_high_limit)
STARTS(smp_port_info, init_reply_and_max_mtu, ib_port_info, inittypereply_mtucap)
STARTS(smp_port_info, stall, ib_port_info, vlstallcnt_hoqlife)
STARTS(smp_port_info, operational_lanes_and_filters, ib_port_info, operationalvl_pei_peo_fpi_fpo)
STARTS(smp_port_info, m_key_violations, ib_port_info, mkey_violations)
STARTS(smp_port_info, p_key_violations, ib_port_info, pkey_violations)
STARTS(smp_port_info, q_key_violations, ib_port_info, qkey_violations)
STARTS(smp_port_info, guids, ib_port_info, guid_cap)
STARTS(smp_port_info, subnet_timeout, ib_port_info, clientrereg_resv_subnetto)
STARTS(smp_port_info, timing_and_errors, ib_port_info, resv_resptimevalue)

/* mlx5_query_mad_ifc_port() in drivers/infiniband/hw/mlx5/mad.c reads this one by number. */
EQUAL(offsetof(struct smp_port_info, extended_speed_active_and_supported), 62)

EQUAL(SMP_VERSION, IB_MGMT_BASE_VERSION)
EQUAL(SMP_DATA_SIZE, IB_SMP_DATA_SIZE)
EQUAL(SMP_CLASS_LID_ROUTED, IB_MGMT_CLASS_SUBN_LID_ROUTED)
EQUAL(SMP_CLASS_DIRECTED_ROUTE, IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE)
EQUAL(SMP_METHOD_GET, IB_MGMT_METHOD_GET)
EQUAL(SMP_METHOD_GET_RESPONSE, IB_MGMT_METHOD_GET_RESP)
EQUAL(SMP_STATUS_BAD_VERSION, IB_MGMT_MAD_STATUS_BAD_VERSION)
EQUAL(SMP_STATUS_BAD_ATTRIBUTE, IB_MGMT_MAD_STATUS_UNSUPPORTED_METHOD_ATTRIB)
EQUAL(SMP_STATUS_BAD_VALUE, IB_MGMT_MAD_STATUS_INVALID_ATTRIB_VALUE)
EQUAL(SMP_NODE_DESCRIPTION, IB_SMP_ATTR_NODE_DESC)
EQUAL(SMP_NODE_INFO, IB_SMP_ATTR_NODE_INFO)
EQUAL(SMP_GUID_INFO, IB_SMP_ATTR_GUID_INFO)
EQUAL(SMP_PORT_INFO, IB_SMP_ATTR_PORT_INFO)
EQUAL(SMP_PKEY_TABLE, IB_SMP_ATTR_PKEY_TABLE)
EQUAL(PTYS_100GBASE_CR4, 1 << MLX5E_100GBASE_CR4)

/* MLX5_PTYS_RATE_EDR in drivers/net/ethernet/mellanox/mlx5/core/ipoib/ethtool.c */
EQUAL(PTYS_IB_EDR, 1 << 5)
