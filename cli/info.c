/* SPDX-License-Identifier: MIT */
/* `bareverbs info`: brings a card up, and reports what it says of itself. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "bus/sysfs.h"
#include "cli/cli.h"
#include "cli/report.h"
#include "hca/hca.h"
#include "prm/fields.h"
#include "prm/print.h"
#include "util/log.h"
#include "verbs/port.h"
#include "verbs/roce.h"

static void add_field(const struct prm_value *value, void *context)
{
	struct json_object *parent = context;

	if (value->bytes)
		return;
	if (value->parent)
		parent = json_object_object_get(parent, value->parent->name)
				 ?: report_object(parent, value->parent->name);
	report_number(parent, value->name, value->number);
}

#define add_layout(parent, name, layout, data)                                            \
	prm_each_field(prm_layout_##layout, data, sizeof(struct prm_##layout), add_field, \
		       report_object(parent, name))

static void add_guid(struct json_object *parent, const char *name, uint64_t guid)
{
	report_text(parent, name, "%04x:%04x:%04x:%04x", (uint16_t)(guid >> 48),
		    (uint16_t)(guid >> 32), (uint16_t)(guid >> 16), (uint16_t)guid);
}

static int add_card(struct hca *hca, struct json_object *card)
{
	struct sysfs_function id = { .vendor = PCI_VENDOR_MELLANOX, .device = hca->bus->device_id };

	report_text(card, "name", "%s", hca->bus->card.name);
	report_text(card, "pci", "%s", hca->bus->card.pci.text);
	report_text(card, "product", "%s", sysfs_product(&id) ?: "unknown");
	report_text(card, "id", "%04x:%04x", id.vendor, id.device);
	report_number(card, "interrupt_vectors", hca->bus->vectors);
	report_number(card, "iommu_page_size", hca->bus->page_size);
	return 0;
}

static int add_firmware(struct hca *hca, struct json_object *firmware)
{
	char board[prm_length(query_adapter_param_block, vsd_contd_psid) + 1] = "";
	struct prm_query_adapter_in in = { 0 };
	struct prm_query_adapter_out out;
	int err = hca_run(hca, QUERY_ADAPTER, &in, &out);
	const char *psid =
		prm_bytes(query_adapter_param_block,
			  prm_child(query_adapter_out, &out, query_adapter_struct), vsd_contd_psid);

	for (size_t i = 0; !err && i < sizeof(board) - 1 && isprint((unsigned char)psid[i]); i++)
		board[i] = psid[i];
	report_text(firmware, "version", "%u.%u.%04u", hca->fw_major, hca->fw_minor,
		    hca->fw_subminor);
	report_text(firmware, "board", "%s", board);
	return err;
}

static int add_infiniband(struct adapter *adapter, const struct ibv_port_attr *attr,
			  struct json_object *port)
{
	struct ibv_gid_entry first;
	int err = port_query_gid(adapter, PORT_NUMBER, 0, &first);

	if (err)
		return err;
	report_number(port, "lid", attr->lid);
	report_number(port, "sm_lid", attr->sm_lid);
	add_guid(port, "node_guid", be64toh(adapter->node_guid));
	add_guid(port, "port_guid", be64toh(first.gid.global.interface_id));
	return 0;
}

static int add_ethernet(struct adapter *adapter, struct json_object *port)
{
	const struct net *net = roce_net(adapter->roce);
	const uint8_t *mac = net->mac;
	struct prm_nic_vport_context vport;
	struct net_mtu mtu;
	int err = net_query_vport(adapter->hca, &vport) ?: net_query_mtu(adapter->hca, &mtu);

	if (err)
		return err;
	report_text(port, "mac", "%02x:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1], mac[2], mac[3],
		    mac[4], mac[5]);
	if (net->invented_mac)
		report_text(port, "mac_source", "invented");
	else
		report_text(port, "mac_source",
			    mac_is_unicast(net->settings.mac) ? "--mac" : "card");
	report_number(port, "mtu", mtu.now);
	report_number(port, "max_mtu", mtu.most);
	report_flag(port, "roce", prm_get(nic_vport_context, &vport, roce_en));
	add_guid(port, "node_guid", be64toh(adapter->node_guid));
	return 0;
}

/* The queries of verbs need no more of an adapter than this, and know the card's ways to ask. */
static int add_port(struct hca *hca, struct json_object *port)
{
	static const char *const states[] = { "unknown", "down", "init", "armed", "active" };
	struct adapter adapter = { .hca = hca,
				   .lock = PTHREAD_MUTEX_INITIALIZER,
				   .contexts = LIST_INITIALIZER(adapter.contexts) };
	bool ethernet = hca_cap(hca, port_type) == PRM_CAP_PORT_TYPE_ETH;
	struct ibv_port_attr attr;
	int err = port_identify(&adapter) ?: port_open(&adapter);

	report_text(port, "link", "%s", ethernet ? "Ethernet" : "InfiniBand");
	err = err ?: port_query(&adapter, PORT_NUMBER, &attr);
	if (!err) {
		report_text(port, "state", "%s",
			    states[attr.state < ARRAY_SIZE(states) ? attr.state : 0]);
		err = ethernet ? add_ethernet(&adapter, port)
			       : add_infiniband(&adapter, &attr, port);
	}
	if (adapter.roce)
		net_stop(roce_net(adapter.roce));
	roce_destroy(adapter.roce);
	return err;
}

static int add_health(struct hca *hca, struct json_object *health)
{
	uint32_t counter = bus_read32(hca->bus, prm_offset(init_seg, health_counter));
	uint32_t word = bus_read32(hca->bus,
				   prm_offset(init_seg, health) + prm_offset(health_buffer, synd));
	unsigned int syndrome = prm_from(health_buffer, word, synd);

	if (syndrome)
		report_text(health, "state", "%s", prm_health_name(syndrome));
	else
		report_text(health, "state", "%s", hca_dead(hca) ? "dead" : "good");
	report_number(health, "counter", prm_from(init_seg, counter, health_counter));
	report_number(health, "syndrome", syndrome);
	report_number(health, "extended_syndrome", prm_from(health_buffer, word, ext_synd));
	return 0;
}

static int add_capabilities(struct hca *hca, struct json_object *capabilities)
{
	add_layout(capabilities, "general", cmd_hca_cap, &hca->caps.general);
	if (hca_cap(hca, roce))
		add_layout(capabilities, "roce", roce_cap, &hca->caps.roce);
	if (hca_cap(hca, atomic))
		add_layout(capabilities, "atomic", atomic_caps, &hca->caps.atomic);
	if (hca_cap(hca, pg))
		add_layout(capabilities, "odp", odp_cap, &hca->caps.odp);
	return 0;
}

static const struct {
	const char *name;
	int (*add)(struct hca *hca, struct json_object *section);
} sections[] = {
	{ "card", add_card },	  { "firmware", add_firmware },		{ "port", add_port },
	{ "health", add_health }, { "capabilities", add_capabilities },
};

static void ignore_event(struct hca_listener *listener, const struct prm_eqe *eqe)
{
}

static void ignore_death(struct hca_listener *listener)
{
}

int info_main(const struct cli_args *args)
{
	static struct hca_listener listener = { ignore_event, ignore_death };
	static struct bus_card cards[BUS_MAX_CARDS];
	int status = EXIT_SUCCESS;
	struct json_object *report;
	struct hca *hca;

	if (card_choose(args))
		return cli_misuse();
	if (card_diagnose(args->value[OPTION_DEVICE]) || bus_list(cards) < 1 ||
	    hca_open(&cards[0], 0, &listener, &hca))
		return cli_fail();

	/* A section that fails says so in its place; the others may explain why. */
	report = report_new();
	for (size_t i = 0; i < ARRAY_SIZE(sections); i++) {
		struct json_object *section = report_object(report, sections[i].name);

		if (sections[i].add(hca, section)) {
			report_text(section, "error", "%s", log_reason());
			status = EXIT_FAILURE;
		}
	}
	hca_close(hca);

	if (args->value[OPTION_JSON])
		report_print_json(report);
	else
		report_print_outline(report);
	json_object_put(report);
	return status;
}
