/* SPDX-License-Identifier: MIT */
/* From capability pages to device attributes. */
#include "verbs/query.h"

#include <limits.h>
#include <stdio.h>

#include "verbs/dm.h"
#include "verbs/port.h"
#include "verbs/raw.h"
#include "verbs/srq.h"

/* The IEEE's number for Mellanox, which verbs give in place of the PCI vendor. */
#define VENDOR_OUI 0x02c9

#define LARGEST_ATOMIC 256

/* As Linux's get_atomic_mode(): the largest masked atomic, up to 256 bytes, but no less than 8. */
unsigned int device_atomic_mode(const struct hca *hca, bool dc_target)
{
	const struct prm_atomic_caps *caps = &hca->caps.atomic;
	const uint32_t sizes = (dc_target ? prm_get(atomic_caps, caps, atomic_size_dc)
					  : prm_get(atomic_caps, caps, atomic_size_qp)) %
			       (2 * LARGEST_ATOMIC);

	if (!sizes || !(prm_get(atomic_caps, caps, atomic_operations) &
			(PRM_ATOMIC_OPS_EXTENDED_CMP_SWAP | PRM_ATOMIC_OPS_EXTENDED_FETCH_ADD)))
		return PRM_ATOMIC_MODE_IB_COMP;
	return max_u64(log2_down(sizes), PRM_ATOMIC_MODE_8B);
}

bool device_has_atomics(const struct hca *hca)
{
	const uint32_t both = PRM_ATOMIC_OPS_CMP_SWAP | PRM_ATOMIC_OPS_FETCH_ADD;
	const struct prm_atomic_caps *caps = &hca->caps.atomic;

	return hca_cap(hca, atomic) &&
	       (prm_get(atomic_caps, caps, atomic_operations) & both) == both &&
	       prm_get(atomic_caps, caps, atomic_size_qp) & sizeof(uint64_t) &&
	       prm_get(atomic_caps, caps, atomic_req_8B_endianness_mode);
}

/* An object's number has 24 bits, whatever the card claims. */
static int count_of(unsigned int log)
{
	return (int)min_u64(UINT64_C(1) << min_u64(log, 31), TABLE_LIMIT);
}

static unsigned int feature_flags(const struct hca *hca)
{
	unsigned int flags = IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID |
			     IBV_DEVICE_RC_RNR_NAK_GEN;

	if (hca_cap(hca, xrc))
		flags |= IBV_DEVICE_XRC;
	if (hca_cap(hca, pkv))
		flags |= IBV_DEVICE_BAD_PKEY_CNTR;
	if (hca_cap(hca, qkv))
		flags |= IBV_DEVICE_BAD_QKEY_CNTR;
	if (device_has_windows(hca))
		flags |= IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
			 IBV_DEVICE_MEM_MGT_EXTENSIONS;
	return flags;
}

void device_query(struct adapter *adapter, struct ibv_device_attr *attr)
{
	const struct hca *hca = adapter->hca;
	struct qp_limits qp = qp_limits(hca);
	int keys = count_of(hca_cap(hca, log_max_mkey));
	int groups = count_of(hca_cap(hca, log_max_mcg));
	int qps = count_of(hca_cap(hca, log_max_qp));

	*attr = (struct ibv_device_attr){
		.node_guid = adapter->node_guid,
		.sys_image_guid = adapter->system_guid,
		.max_mr_size = UINT64_MAX,
		.page_size_cap = ~(uint64_t)(hca->bus->page_size - 1),
		.vendor_id = VENDOR_OUI,
		.vendor_part_id = hca->bus->device_id,
		.hw_ver = hca->bus->revision,
		.device_cap_flags = feature_flags(hca) | raw_device_flags(adapter),
		.max_qp = qps,
		.max_qp_wr = (int)qp.max_wr,
		.max_sge = (int)qp.max_sge,
		.max_sge_rd = (int)qp.max_sge,
		.max_cq = count_of(hca_cap(hca, log_max_cq)),
		.max_cqe = (int)cq_max_entries(hca),
		.max_mr = (int)min_u64(
			keys, hca->bus->mapping_limit), /* a pinned region is one mapping */
		.max_mw = device_has_windows(hca) ? keys : 0,
		.max_pd = count_of(hca_cap(hca, log_max_pd)),
		.max_qp_rd_atom = (int)device_responder_depth(hca),
		.max_res_rd_atom =
			(int)min_u64((uint64_t)qps * device_responder_depth(hca), INT_MAX),
		.max_qp_init_rd_atom = (int)device_requester_depth(hca),
		.atomic_cap = device_has_atomics(hca) ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE,
		.max_mcast_grp = groups,
		.max_mcast_qp_attach = (int)hca_cap(hca, max_qp_mcg),
		.max_total_mcast_qp_attach =
			(int)min_u64((uint64_t)groups * hca_cap(hca, max_qp_mcg), INT_MAX),
		.max_ah = INT_MAX,
		.max_srq = count_of(hca_cap(hca, log_max_rmp)),
		.max_srq_wr = (int)srq_max_entries(hca),
		.max_srq_sge = (int)srq_max_sge(hca),
		.max_pkeys = port_pkey_count(adapter),
		.local_ca_ack_delay = hca_cap(hca, local_ca_ack_delay),
		.phys_port_cnt = 1,
	};
	snprintf(attr->fw_ver, sizeof(attr->fw_ver), "%u.%u.%04u", hca->fw_major, hca->fw_minor,
		 hca->fw_subminor);
}

void device_query_ex(struct adapter *adapter, struct ibv_device_attr_ex *attr)
{
	const struct hca *hca = adapter->hca;

	*attr = (struct ibv_device_attr_ex){
		.completion_timestamp_mask = INT64_MAX,
		.hca_core_clock = hca_cap(hca, device_frequency_khz),
		.device_cap_flags_ex = feature_flags(hca),
		.max_dm_size = dm_max_size(hca),
		.xrc_odp_caps = odp_xrc_caps(adapter->odp),
		.phys_port_cnt_ex = 1,
	};
	device_query(adapter, &attr->orig_attr);
	raw_query_device(adapter, attr);
	odp_query_caps(adapter->odp, &attr->odp_caps);
	if (hca_cap(hca, cq_moderation)) {
		attr->cq_mod_caps.max_cq_count = prm_max(cqc, cq_max_count);
		attr->cq_mod_caps.max_cq_period = prm_max(cqc, cq_period);
	}
}
