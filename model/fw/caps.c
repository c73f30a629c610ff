/* SPDX-License-Identifier: MIT */
/* Capabilities: the most that the card offers, what is in force, and what a driver may change. */
#include <string.h>

#include "model/engine.h"
#include "model/eth/eth.h"
#include "model/fw/firmware.h"
#include "model/pci/pci.h"

#define ROCE_UDP_PORT 4791
#define LOG_MAX_UAR_PAGE 4 /* 64 KiB, in adapter pages */

/* Starts at its greatest value. */
#define AT_MOST (-1)

/* A field that SET_HCA_CAP changes, up to its value in the maximum page. */
struct setting {
	enum prm_cap_group group;
	const char *name;
	unsigned int offset, position;
	int initial;
};

#define SETTING(group, layout, name, initial)                                    \
	{                                                                        \
		PRM_CAP_##group, #name, 0, prm_field_##layout##__##name, initial \
	}
#define ODP_SETTING(service, use)                                             \
	{                                                                     \
		PRM_CAP_ODP, #service "." #use, prm_offset(odp_cap, service), \
			prm_field_odp_per_transport_service_cap__##use, 0     \
	}
#define ODP_SETTINGS(service)                                                                   \
	ODP_SETTING(service, send), ODP_SETTING(service, receive), ODP_SETTING(service, write), \
		ODP_SETTING(service, read), ODP_SETTING(service, atomic),                       \
		ODP_SETTING(service, srq_receive)

static const struct setting settings[] = {
	SETTING(GENERAL, cmd_hca_cap, log_max_qp, AT_MOST),
	SETTING(GENERAL, cmd_hca_cap, pkey_table_size, AT_MOST),
	SETTING(GENERAL, cmd_hca_cap, cmdif_checksum, 1),
	SETTING(GENERAL, cmd_hca_cap, uar_4k, 0),
	SETTING(GENERAL, cmd_hca_cap, log_uar_page_sz, 0),
	SETTING(GENERAL, cmd_hca_cap, cache_line_128byte, 0),
	SETTING(GENERAL, cmd_hca_cap, dct, 0),
	SETTING(GENERAL, cmd_hca_cap, mkey_by_name, 0),
	SETTING(GENERAL, cmd_hca_cap, disable_link_up, 0),
	SETTING(ATOMIC, atomic_caps, atomic_req_8B_endianness_mode, 0),
	SETTING(ROCE, roce_cap, sw_r_roce_src_udp_port, 0),
	ODP_SETTING(rc_odp_caps, srq_receive),
	ODP_SETTING(uc_odp_caps, srq_receive),
	ODP_SETTING(ud_odp_caps, srq_receive),
	ODP_SETTINGS(xrc_odp_caps),
	ODP_SETTINGS(dc_odp_caps),
};

#define for_each_setting(it) \
	for (const struct setting *it = settings; it < settings + ARRAY_SIZE(settings); it++)

static uint32_t get(const void *page, const struct setting *setting)
{
	return prm_read((const uint8_t *)page + setting->offset, setting->position);
}

static void set(void *page, const struct setting *setting, uint32_t value)
{
	prm_write((uint8_t *)page + setting->offset, setting->position, value);
}

/* NULL for a group that this card lacks. */
static void *current_page(struct model *model, unsigned int group)
{
	switch (group) {
	case PRM_CAP_GENERAL:
		return &model->caps;
	case PRM_CAP_ODP:
		return &model->odp_caps;
	case PRM_CAP_ATOMIC:
		return &model->atomic_caps;
	case PRM_CAP_ROCE:
		return &model->roce_caps;
	default:
		return NULL;
	}
}

/* A page that nothing in can be set, so that it is both the maximum and the current one. */
static const void *fixed_page(const struct model *model, unsigned int group)
{
	if (group == PRM_CAP_GENERAL_2)
		return &model->firmware->caps_2;
	if (group == PRM_CAP_DEV_MEM)
		return &model->firmware->device_memory_caps;
	if (model->config.link != MODEL_LINK_ROCE)
		return NULL;
	if (group == PRM_CAP_ETHERNET_OFFLOADS)
		return &model->firmware->max_caps[group];
	return group == PRM_CAP_FLOW_TABLE ? &model->firmware->table_caps : NULL;
}

static void describe_function(const struct model *model, struct prm_cmd_hca_cap *caps)
{
	const struct faults *faults = &model->config.faults;

	prm_set(cmd_hca_cap, caps, cmdif_checksum, 3);
	prm_set(cmd_hca_cap, caps, driver_version, 1);
	prm_set(cmd_hca_cap, caps, fast_teardown, !faults->no_fast_teardown);
	prm_set(cmd_hca_cap, caps, mkey_by_name, 1);
	prm_set(cmd_hca_cap, caps, log_pg_sz, PRM_ADAPTER_PAGE_SHIFT);
	prm_set(cmd_hca_cap, caps, device_frequency_khz, CARD_TIMER_KHZ);
	prm_set(cmd_hca_cap, caps, device_frequency_mhz, CARD_TIMER_KHZ / 1000);

	prm_set(cmd_hca_cap, caps, uar_sz, log2_down(MODEL_BAR_SIZE / MIB));
	prm_set(cmd_hca_cap, caps, uar_4k, 1);
	prm_set(cmd_hca_cap, caps, log_uar_page_sz, LOG_MAX_UAR_PAGE);
	prm_set(cmd_hca_cap, caps, num_of_uars_per_page, 1);
	prm_set(cmd_hca_cap, caps, bf, 1);
	prm_set(cmd_hca_cap, caps, log_bf_reg_size, BAR_LOG_BLUEFLAME_SIZE);

	prm_set(cmd_hca_cap, caps, log_max_eq, FW_LOG_MAX_EQS);
	prm_set(cmd_hca_cap, caps, max_num_eqs, 1 << FW_LOG_MAX_EQS);
	prm_set(cmd_hca_cap, caps, log_max_eq_sz, FW_LOG_MAX_EQ_SIZE);
	prm_set(cmd_hca_cap, caps, log_max_pd, FW_LOG_MAX_OBJECTS);
	prm_set(cmd_hca_cap, caps, log_max_xrcd, FW_LOG_MAX_OBJECTS);
	prm_set(cmd_hca_cap, caps, log_max_transport_domain, FW_LOG_MAX_OBJECTS);
	prm_set(cmd_hca_cap, caps, log_max_uctx, FW_LOG_MAX_USERS);
	prm_set(cmd_hca_cap, caps, log_max_umem, faults->no_umem ? 0 : FW_LOG_MAX_OBJECTS);
	prm_set(cmd_hca_cap, caps, umem_uid_0, !faults->no_umem);
}

static void describe_port(const struct model *model, struct prm_cmd_hca_cap *caps)
{
	bool ethernet = model->config.link == MODEL_LINK_ROCE;

	prm_set(cmd_hca_cap, caps, num_ports, 1);
	prm_set(cmd_hca_cap, caps, port_type,
		ethernet ? PRM_CAP_PORT_TYPE_ETH : PRM_CAP_PORT_TYPE_IB);
	prm_set(cmd_hca_cap, caps, ib_virt, !ethernet && !model->config.faults.no_ib_virt);
	prm_set(cmd_hca_cap, caps, eswitch_manager,
		ethernet && model->config.faults.l2_table && !card_is_virtual(model));
	prm_set(cmd_hca_cap, caps, roce, ethernet);
	prm_set(cmd_hca_cap, caps, disable_local_lb_uc, ethernet);
	prm_set(cmd_hca_cap, caps, disable_local_lb_mc, ethernet);
	prm_set(cmd_hca_cap, caps, log_max_l2_table,
		prm_get(cmd_hca_cap, caps, eswitch_manager) ? CARD_LOG_LIST_SIZE : 0);
	prm_set(cmd_hca_cap, caps, log_max_current_uc_list, ethernet ? CARD_LOG_LIST_SIZE : 0);
	prm_set(cmd_hca_cap, caps, log_max_current_mc_list, ethernet ? CARD_LOG_LIST_SIZE : 0);
	prm_set(cmd_hca_cap, caps, log_max_vlan_list, ethernet ? CARD_LOG_LIST_SIZE : 0);
	prm_set(cmd_hca_cap, caps, fl_rc_qp_when_roce_disabled, ethernet);
	prm_set(cmd_hca_cap, caps, disable_link_up, 1);

	prm_set(cmd_hca_cap, caps, vport_counters, 1);

	/* Both sizes are logarithms, counted from the smallest table. */
	prm_set(cmd_hca_cap, caps, gid_table_size, log2_down(CARD_GIDS / 8));
	prm_set(cmd_hca_cap, caps, pkey_table_size, log2_down(CARD_PKEYS / 128));
}

static void describe_roce(struct prm_roce_cap *caps)
{
	prm_set(roce_cap, caps, roce_version, 1 << PRM_ROCE_VERSION_1 | 1 << PRM_ROCE_VERSION_2);
	prm_set(roce_cap, caps, l3_type, PRM_ROCE_L3_TYPE_IPV4_CAP | PRM_ROCE_L3_TYPE_IPV6_CAP);
	prm_set(roce_cap, caps, roce_address_table_size, CARD_GIDS);
	prm_set(roce_cap, caps, fl_rc_qp_when_roce_enabled, 1);
	prm_set(roce_cap, caps, fl_rc_qp_when_roce_disabled, 1);
	prm_set(roce_cap, caps, sw_r_roce_src_udp_port, 1);
	prm_set(roce_cap, caps, r_roce_dest_udp_port, ROCE_UDP_PORT);
	prm_set(roce_cap, caps, r_roce_min_src_udp_port, 0xc000);
	prm_set(roce_cap, caps, r_roce_max_src_udp_port, 0xffff);
}

void fw_caps_reset(struct model *model)
{
	union caps_page *max = model->firmware->max_caps;
	struct prm_atomic_caps *atomic = &max[PRM_CAP_ATOMIC].atomic;

	memset(max, 0, sizeof(model->firmware->max_caps));
	engine_describe(&model->config, &max[PRM_CAP_GENERAL].general, atomic,
			&max[PRM_CAP_ODP].odp);
	prm_set(atomic_caps, atomic, atomic_req_8B_endianness_mode,
		prm_get(atomic_caps, atomic, supported_atomic_req_8B_endianness_mode_1));
	describe_function(model, &max[PRM_CAP_GENERAL].general);
	describe_port(model, &max[PRM_CAP_GENERAL].general);
	general_objects_describe(&max[PRM_CAP_GENERAL].general, &model->firmware->caps_2);
	device_memory_describe(&max[PRM_CAP_GENERAL].general, &model->firmware->device_memory_caps);
	if (model->config.link == MODEL_LINK_ROCE) {
		describe_roce(&max[PRM_CAP_ROCE].roce);
		eth_describe(&max[PRM_CAP_GENERAL].general,
			     &max[PRM_CAP_ETHERNET_OFFLOADS].offloads,
			     &model->firmware->table_caps);
	}

	for (unsigned int group = 0; group <= PRM_CAP_ROCE; group++) {
		if (current_page(model, group))
			memcpy(current_page(model, group), &max[group], sizeof(*max));
	}
	for_each_setting(setting) {
		if (setting->initial != AT_MOST)
			set(current_page(model, setting->group), setting, setting->initial);
	}
}

static int check_request(struct model *model, unsigned int function)
{
	if (model->counters.firmware_pages < FW_BOOT_PAGES)
		return card_refuse(model, PRM_CMD_STAT_BAD_SYS_STATE_ERR,
				   "capabilities come after the boot pages");
	if (function)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "the card has only function 0");
	return PRM_CMD_STAT_OK;
}

static int query_hca_cap(struct model *model, struct command *command)
{
	const struct prm_query_hca_cap_in *in = command->in;
	struct prm_query_hca_cap_out *out = command->out;
	unsigned int group = command->op_mod >> 1;
	int status = check_request(model, prm_get(query_hca_cap_in, in, function_id));
	const void *page = fixed_page(model, group);
	size_t size = sizeof(union caps_page);

	/* A group that the card lacks reads as zeros, and programs probe for features that way. */
	if (status || !(page || current_page(model, group)))
		return status;
	if (!page)
		page = command->op_mod & 1 ? current_page(model, group)
					   : &model->firmware->max_caps[group];
	if (group == PRM_CAP_FLOW_TABLE)
		size = min_u64(sizeof(model->firmware->table_caps),
			       command->outlen - prm_offset(query_hca_cap_out, capability));
	memcpy(prm_bytes(query_hca_cap_out, out, capability), page, size);
	return PRM_CMD_STAT_OK;
}

/* Drivers send the fixed fields back as they read them, or as zero. Neither asks for anything. */
static int check_fixed_fields(struct model *model, unsigned int group,
			      const union caps_page *wanted)
{
	const uint8_t *current = current_page(model, group);
	union caps_page fixed = *wanted;

	for_each_setting(setting) {
		if (setting->group == group)
			set(&fixed, setting, 0);
	}
	for (size_t offset = 0; offset < sizeof(fixed); offset += sizeof(be32)) {
		uint32_t raised =
			load_be32((uint8_t *)&fixed + offset) & ~load_be32(current + offset);

		if (raised)
			return card_refuse(
				model, PRM_CMD_STAT_BAD_PARAM_ERR,
				"bits %#x at offset %#zx of capability group %u cannot be set",
				raised, offset, group);
	}
	return PRM_CMD_STAT_OK;
}

static int check_settings(struct model *model, unsigned int group, const union caps_page *wanted)
{
	for_each_setting(setting) {
		uint32_t most = get(&model->firmware->max_caps[setting->group], setting);

		if (setting->group == group && get(wanted, setting) > most)
			return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
					   "capability %s is at most %u, not %u", setting->name,
					   most, get(wanted, setting));
	}
	return check_fixed_fields(model, group, wanted);
}

static int set_hca_cap(struct model *model, struct command *command)
{
	const struct prm_set_hca_cap_in *in = command->in;
	const union caps_page *wanted = prm_bytes(set_hca_cap_in, in, capability);
	struct prm_cmd_hca_cap *caps = &model->caps;
	unsigned int group = command->op_mod >> 1;
	int status = check_request(model, prm_get(set_hca_cap_in, in, function_id));

	if (!status && !current_page(model, group))
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "capability group %#x is absent, or cannot be set", group);

	if (!status)
		status = check_settings(model, group, wanted);
	if (status)
		return status;
	for_each_setting(setting) {
		if (setting->group == group)
			set(current_page(model, group), setting, get(wanted, setting));
	}
	prm_set(cmd_hca_cap, caps, num_of_uars_per_page,
		prm_get(cmd_hca_cap, caps, uar_4k)
			? 1 << prm_get(cmd_hca_cap, caps, log_uar_page_sz)
			: 1);
	return PRM_CMD_STAT_OK;
}

const struct firmware_command fw_caps_commands[] = {
	FW_COMMAND_SIZED(QUERY_HCA_CAP, sizeof(struct prm_query_hca_cap_in),
			 prm_offset(query_hca_cap_out, capability) + sizeof(union caps_page),
			 query_hca_cap, FW_ENABLED | FW_RUNNING),
	FW_COMMAND_SIZED(SET_HCA_CAP,
			 prm_offset(set_hca_cap_in, capability) + sizeof(union caps_page),
			 sizeof(struct prm_set_hca_cap_out), set_hca_cap, FW_ENABLED),
	{},
};
