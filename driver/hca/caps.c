/* SPDX-License-Identifier: MIT */
/*
 * The capability groups, and the settings that the driver makes in each. The functions that the
 * comments name are those of Linux's mlx5_core, unless they say otherwise.
 */
#include "hca/caps.h"

#include <linux/pci_regs.h>
#include <string.h>
#include <unistd.h>

#include "util/heap.h"
#include "util/log.h"

/* Each QP number costs firmware memory at INIT_HCA, whether or not it is used. */
#define LOG_MOST_QPS 18
#define PKEY_TABLE_OF_128 0
#define ATOMIC_REPLY_IN_HOST_ORDER 1

#define general_max(hca, name) prm_get(cmd_hca_cap, &(hca)->max_caps.general, name)

struct group {
	enum prm_cap_group id;
	size_t offset, size; /* in struct hca_caps */
	unsigned int gate; /* the field of the general group that says it exists, or 0 */

	/* Changes a copy of the current values. False if there is nothing to ask for. Optional. */
	bool (*choose)(const struct hca *hca, void *wanted);
};

/* Each of these is as in handle_hca_cap(), but for the last. */
static bool choose_general(const struct hca *hca, void *page)
{
	struct prm_cmd_hca_cap *wanted = page;
	unsigned int page_shift = log2_down(sysconf(_SC_PAGESIZE));

	/* Firmware is not to check, or write, the signatures of commands and mailboxes. */
	prm_set(cmd_hca_cap, wanted, cmdif_checksum, 0);

	/* The smallest table of partition keys, and no more QPs than Linux asks for by default. */
	prm_set(cmd_hca_cap, wanted, pkey_table_size, PKEY_TABLE_OF_128);
	prm_set(cmd_hca_cap, wanted, log_max_qp,
		min_u64(general_max(hca, log_max_qp), LOG_MOST_QPS));

	/* Doorbell pages are as large as the host's. Where those are larger, each holds several
	 * UARs. */
	prm_set(cmd_hca_cap, wanted, log_uar_page_sz, page_shift - PRM_ADAPTER_PAGE_SHIFT);
	if (general_max(hca, uar_4k) && page_shift > PRM_ADAPTER_PAGE_SHIFT)
		prm_set(cmd_hca_cap, wanted, uar_4k, 1);

	/* The card pads its writes to whole cache lines, so it must know their size. */
	if (general_max(hca, cache_line_128byte))
		prm_set(cmd_hca_cap, wanted, cache_line_128byte,
			sysconf(_SC_LEVEL1_DCACHE_LINESIZE) >= 128);

	/* DC is off until it is asked for. */
	prm_set(cmd_hca_cap, wanted, dct, general_max(hca, dct));

	/* Linux turns this on wherever it is offered. Its effect is not public. */
	if (general_max(hca, mkey_by_name))
		prm_set(cmd_hca_cap, wanted, mkey_by_name, 1);

	/* INIT_HCA is to leave the link down, as in handle_hca_cap() of rdma-core's VFIO provider.
	 */
	if (hca->flags & HCA_OPEN_LINK_DOWN)
		prm_set(cmd_hca_cap, wanted, disable_link_up, 1);
	return true;
}

/* As handle_hca_cap_atomic(): the value that an atomic fetches arrives in the host's byte order. */
static bool choose_atomic(const struct hca *hca, void *page)
{
	struct prm_atomic_caps *wanted = page;

	/* Firmware is known to take this request with all else zero. */
	memset(wanted, 0, sizeof(*wanted));
	prm_set(atomic_caps, wanted, atomic_req_8B_endianness_mode, ATOMIC_REPLY_IN_HOST_ORDER);
	return prm_get(atomic_caps, &hca->caps.atomic, supported_atomic_req_8B_endianness_mode_1);
}

static bool allow_srq_faults(const struct prm_odp_per_transport_service_cap *most,
			     struct prm_odp_per_transport_service_cap *wanted)
{
	if (!prm_get(odp_per_transport_service_cap, most, srq_receive))
		return false;
	prm_set(odp_per_transport_service_cap, wanted, srq_receive, 1);
	return true;
}

#define FAULT(use) prm_bits(odp_per_transport_service_cap, use, 1)

static bool allow_all_faults(const struct prm_odp_per_transport_service_cap *most,
			     struct prm_odp_per_transport_service_cap *wanted)
{
	const uint32_t uses = load_be32(most) & (FAULT(send) | FAULT(receive) | FAULT(write) |
						 FAULT(read) | FAULT(atomic) | FAULT(srq_receive));

	store_be32(wanted, load_be32(wanted) | uses);
	return uses;
}

/* As handle_hca_cap_odp(): faults on an SRQ, and under XRC and DC, are off until asked for. */
static bool choose_odp(const struct hca *hca, void *page)
{
	const struct prm_odp_cap *most = &hca->max_caps.odp;
	struct prm_odp_cap *wanted = page;
	bool rc = allow_srq_faults(prm_child(odp_cap, most, rc_odp_caps),
				   prm_child(odp_cap, wanted, rc_odp_caps));
	bool ud = allow_srq_faults(prm_child(odp_cap, most, ud_odp_caps),
				   prm_child(odp_cap, wanted, ud_odp_caps));
	bool xrc = allow_all_faults(prm_child(odp_cap, most, xrc_odp_caps),
				    prm_child(odp_cap, wanted, xrc_odp_caps));
	bool dc = allow_all_faults(prm_child(odp_cap, most, dc_odp_caps),
				   prm_child(odp_cap, wanted, dc_odp_caps));

	return rc || ud || xrc || dc;
}

/* As handle_hca_cap_roce(): the driver chooses each connection's UDP source port, not firmware. */
static bool choose_roce(const struct hca *hca, void *page)
{
	prm_set(roce_cap, (struct prm_roce_cap *)page, sw_r_roce_src_udp_port, 1);
	return prm_get(roce_cap, &hca->max_caps.roce, sw_r_roce_src_udp_port) &&
	       !prm_get(roce_cap, &hca->caps.roce, sw_r_roce_src_udp_port);
}

#define PLACE(member) offsetof(struct hca_caps, member), sizeof(((struct hca_caps *)0)->member)

static const struct group groups[] = {
	{ PRM_CAP_GENERAL, PLACE(general), 0, choose_general },
	{ PRM_CAP_ATOMIC, PLACE(atomic), prm_field_cmd_hca_cap__atomic, choose_atomic },
	{ PRM_CAP_ODP, PLACE(odp), prm_field_cmd_hca_cap__pg, choose_odp },
	{ PRM_CAP_ROCE, PLACE(roce), prm_field_cmd_hca_cap__roce, choose_roce },
	{ PRM_CAP_GENERAL_2, PLACE(general_2), prm_field_cmd_hca_cap__hca_cap_2, NULL },
	{ PRM_CAP_DEV_MEM, PLACE(device_memory), prm_field_cmd_hca_cap__device_memory, NULL },
};

/* Here and in change(), 4 KiB of capabilities are too much for a small stack. */
static int query(struct hca *hca, const struct group *group, bool current)
{
	struct hca_caps *caps = current ? &hca->caps : &hca->max_caps;
	struct prm_query_hca_cap_in in = { 0 };
	struct prm_query_hca_cap_out *out = heap_alloc(sizeof(*out));
	int error;

	if (!out)
		return refuse(ENOMEM, "out of memory");
	hca_set_op_mod(&in, group->id << 1 | current);
	error = hca_run(hca, QUERY_HCA_CAP, &in, out);
	if (!error)
		memcpy((uint8_t *)caps + group->offset,
		       prm_bytes(query_hca_cap_out, out, capability), group->size);
	heap_free(out);
	return error;
}

static int change(struct hca *hca, const struct group *group)
{
	struct prm_set_hca_cap_in *in = heap_alloc(sizeof(*in));
	struct prm_set_hca_cap_out out;
	void *wanted;
	int error;

	if (!in)
		return refuse(ENOMEM, "out of memory");
	wanted = prm_bytes(set_hca_cap_in, in, capability);
	memcpy(wanted, (uint8_t *)&hca->caps + group->offset, group->size);
	hca_set_op_mod(in, group->id << 1);
	error = group->choose(hca, wanted) ? hca_run(hca, SET_HCA_CAP, in, &out) : 0;
	heap_free(in);
	return error;
}

static int negotiate(struct hca *hca, const struct group *group)
{
	if (!group->choose)
		return 0;
	return query(hca, group, true) ?: query(hca, group, false) ?: change(hca, group);
}

static int read_current(struct hca *hca, const struct group *group)
{
	return query(hca, group, true);
}

static int for_each_group(struct hca *hca, int (*visit)(struct hca *, const struct group *))
{
	int error = 0;

	for (size_t i = 0; i < ARRAY_SIZE(groups) && !error; i++)
		if (!groups[i].gate || prm_read(&hca->caps.general, groups[i].gate))
			error = visit(hca, &groups[i]);
	return error;
}

int caps_negotiate(struct hca *hca)
{
	return for_each_group(hca, negotiate);
}

/* What cannot be read is taken to be off. The count ends a list that loops. */
static bool pcie_allows_relaxed_ordering(struct bus *bus)
{
	uint8_t at = 0, header[2];
	uint16_t control = 0;

	bus->ops->config_read(bus, PCI_CAPABILITY_LIST, &at, sizeof(at));
	for (unsigned int i = 0; at && i < PCI_CFG_SPACE_SIZE / sizeof(uint32_t); i++) {
		if (bus->ops->config_read(bus, at, header, sizeof(header)))
			break;
		if (header[PCI_CAP_LIST_ID] == PCI_CAP_ID_EXP)
			bus->ops->config_read(bus, at + PCI_EXP_DEVCTL, &control, sizeof(control));
		at = header[PCI_CAP_LIST_NEXT];
	}
	return le16toh(control) & PCI_EXP_DEVCTL_RELAX_EN;
}

int caps_read(struct hca *hca)
{
	const int error = for_each_group(hca, read_current);

	/* As in mlx5e_mkey_set_relaxed_ordering(). Linux turns it off under faulty root ports. */
	if (!error && hca_cap(hca, relaxed_ordering_read) &&
	    !pcie_allows_relaxed_ordering(hca->bus))
		prm_set(cmd_hca_cap, &hca->caps.general, relaxed_ordering_read, 0);
	return error;
}
