/* SPDX-License-Identifier: MIT */
/* The single steps of bring-up and teardown that are one command or two. */
#include "hca/function.h"

#include <stdio.h>
#include <sys/random.h>
#include <unistd.h>

#include "hca/health.h"
#include "util/log.h"

/* The step of the command set's evolution whose layouts this driver uses. */
#define ISSI 1

#define LITTLE_ENDIAN_HOST 0

#define FAST_STOP_PATIENCE (3 * NS_PER_S)
#define FAST_STOP_PAUSE_US 50

int function_enable(struct hca *hca)
{
	struct prm_enable_hca_in in = { 0 };
	struct prm_enable_hca_out out;

	hca->embedded_cpu = init_seg_get(hca, embedded_cpu);
	hca->fw_major = init_seg_get(hca, fw_rev_major);
	hca->fw_minor = init_seg_get(hca, fw_rev_minor);
	hca->fw_subminor = init_seg_get(hca, fw_rev_subminor);
	prm_set(enable_hca_in, &in, embedded_cpu_function, hca->embedded_cpu);
	return hca_run(hca, ENABLE_HCA, &in, &out);
}

int function_disable(struct hca *hca)
{
	struct prm_disable_hca_in in = { 0 };
	struct prm_disable_hca_out out;

	prm_set(disable_hca_in, &in, embedded_cpu_function, hca->embedded_cpu);
	return hca_dead(hca) ? 0 : hca_run(hca, DISABLE_HCA, &in, &out);
}

int function_set_issi(struct hca *hca)
{
	struct prm_query_issi_in query = { 0 };
	struct prm_query_issi_out offer;
	struct prm_set_issi_in in = { 0 };
	struct prm_set_issi_out out;
	int error = hca_run(hca, QUERY_ISSI, &query, &offer);

	if (error)
		return error;
	if (!(prm_get(query_issi_out, &offer, supported_issi_dw0) & 1U << ISSI))
		return refuse(EOPNOTSUPP, "firmware %u.%u.%u is too old; update it", hca->fw_major,
			      hca->fw_minor, hca->fw_subminor);
	prm_set(set_issi_in, &in, current_issi, ISSI);
	return hca_run(hca, SET_ISSI, &in, &out);
}

static bool is_virtual_function(const struct hca *hca)
{
	static const uint16_t ids[] = { 0x1014, 0x1016, 0x1018, 0x101a, 0x101c, 0x101e, 0xa2d3 };

	for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
		if (ids[i] == hca->bus->device_id)
			return true;
	return false;
}

/* The physical function does this for the whole card. */
int function_set_byte_order(struct hca *hca)
{
	struct prm_host_endianness_reg reg = { 0 };

	_Static_assert(__BYTE_ORDER == __LITTLE_ENDIAN, "only little-endian hosts are supported");
	if (is_virtual_function(hca))
		return 0;
	prm_set(host_endianness_reg, &reg, he, LITTLE_ENDIAN_HOST);
	return hca_access_register(hca, PRM_REG_HOST_ENDIANNESS, true, &reg, sizeof(reg));
}

int function_init(struct hca *hca)
{
	struct prm_init_hca_in in = { 0 };
	struct prm_init_hca_out out;
	void *owner = prm_bytes(init_hca_in, &in, sw_owner_id);

	/* Firmware tells the functions of different drivers apart by this; it is no secret. */
	if (hca_cap(hca, sw_owner_id) &&
	    getrandom(owner, prm_length(init_hca_in, sw_owner_id), GRND_NONBLOCK) < 0)
		store_be64(owner, clock_now());
	return hca_run(hca, INIT_HCA, &in, &out);
}

static int send_teardown(struct hca *hca, uint16_t profile, struct prm_teardown_hca_out *out)
{
	struct prm_teardown_hca_in in = { 0 };

	prm_set(teardown_hca_in, &in, profile, profile);
	return hca_run(hca, TEARDOWN_HCA, &in, out);
}

int function_teardown(struct hca *hca)
{
	struct prm_teardown_hca_out out;

	if (hca_dead(hca))
		return 0;
	return send_teardown(hca, PRM_TEARDOWN_HCA_IN_PROFILE_GRACEFUL_CLOSE, &out);
}

/* Once this is asked for, the card takes no more commands, whatever comes of it. */
static int disable_interface(struct hca *hca)
{
	uint64_t deadline = clock_now() + min_u64(FAST_STOP_PATIENCE, hca->timeout);
	uint32_t queue = init_seg_get(hca, cmdq_addr_l);

	bus_write32(hca->bus, prm_offset(init_seg, nic_interface),
		    prm_bits(init_seg, cmdq_addr_l, queue) |
			    prm_bits(init_seg, nic_interface, PRM_NIC_IFC_DISABLED));
	for (;;) {
		bool late = clock_now() >= deadline;

		if (init_seg_get(hca, nic_interface) == PRM_NIC_IFC_DISABLED)
			return 0;
		health_check(hca);
		if (late || hca_dead(hca))
			return refuse(ETIMEDOUT, "firmware did not disable its interface");
		usleep(FAST_STOP_PAUSE_US);
	}
}

int function_stop_fast(struct hca *hca)
{
	struct prm_teardown_hca_out out = { 0 };
	int error;

	if (hca_dead(hca) || !hca_cap(hca, fast_teardown))
		return 0;
	error = send_teardown(hca, PRM_TEARDOWN_HCA_IN_PROFILE_PREPARE_FAST_TEARDOWN, &out);
	if (error == -ETIMEDOUT)
		return error;
	if (error ||
	    prm_get(teardown_hca_out, &out, state) == PRM_TEARDOWN_HCA_OUT_FORCE_STATE_FAIL)
		return 0;
	error = disable_interface(hca);
	if (!error)
		health_retire(hca);
	return error;
}

int function_announce_driver(struct hca *hca)
{
	struct prm_set_driver_version_in in = { 0 };
	struct prm_set_driver_version_out out = { 0 };
	int error;

	if (!hca_cap(hca, driver_version))
		return 0;
	snprintf(prm_bytes(set_driver_version_in, &in, driver_version),
		 prm_length(set_driver_version_in, driver_version), "Linux,bareverbs,%s",
		 BAREVERBS_VERSION);
	error = hca_run(hca, SET_DRIVER_VERSION, &in, &out);

	/* Firmware only passes the name on to the machine's management, and may not care for it. */
	return prm_get(mbox_out, (struct prm_mbox_out *)&out, status) ? 0 : error;
}

static int enable_roce(struct hca *hca)
{
	struct prm_modify_nic_vport_context_in in = { 0 };
	struct prm_modify_nic_vport_context_out out;

	prm_set(modify_nic_vport_field_select,
		prm_child(modify_nic_vport_context_in, &in, field_select), roce_en, 1);
	prm_set(nic_vport_context, prm_child(modify_nic_vport_context_in, &in, nic_vport_context),
		roce_en, 1);
	return hca_run(hca, MODIFY_NIC_VPORT_CONTEXT, &in, &out);
}

/* Clears the switch that keeps a port's own QPs from reaching each other. */
static int enable_self_loopback(struct hca *hca)
{
	struct prm_modify_nic_vport_context_in in = { 0 };
	struct prm_modify_nic_vport_context_out out;

	prm_set(modify_nic_vport_field_select,
		prm_child(modify_nic_vport_context_in, &in, field_select), disable_uc_local_lb, 1);
	return hca_run(hca, MODIFY_NIC_VPORT_CONTEXT, &in, &out);
}

int function_enable_port(struct hca *hca)
{
	int error = 0;

	if (hca_cap(hca, port_type) != PRM_CAP_PORT_TYPE_ETH)
		return 0;
	if (hca_cap(hca, roce))
		error = enable_roce(hca);
	if (!error && hca_cap(hca, disable_local_lb_uc))
		error = enable_self_loopback(hca);
	return error;
}
