/* SPDX-License-Identifier: MIT */
/* `bareverbs list`: the ConnectX functions of this machine. */
#include <stdlib.h>
#include <string.h>

#include "bus/sysfs.h"
#include "cli/cli.h"
#include "cli/report.h"
#include "share/share.h"
#include "util/log.h"

#define ROW "%-13s %-26s %-10s %-6s %-5s"

static int add_name(const char *name, void *names)
{
	report_text(names, NULL, "%s", name);
	return 0;
}

static void add_index(struct json_object *card, const char *name, int index)
{
	if (index < 0)
		report_none(card, name);
	else
		report_number(card, name, index);
}

static void add_process(struct json_object *process, int pid)
{
	char name[32];

	sysfs_read(name, sizeof(name), "/proc/%d/comm", pid);
	report_number(process, "pid", pid);
	report_text(process, "name", "%s", name);
}

static void describe_sharing(struct json_object *card, const struct pci_address *pci)
{
	struct json_object *sharing, *clients;
	struct share_status status;
	const int err = share_query(pci, &status);

	if (err == -ENOENT)
		return;
	sharing = report_object(card, "shared");
	if (err) {
		report_text(sharing, "error", "%s", log_reason());
		return;
	}
	add_process(report_object(sharing, "owner"), status.owner);
	clients = report_array(sharing, "clients");
	for (uint32_t i = 0; i < status.client_count; i++)
		add_process(report_object(clients, NULL), status.clients[i]);
}

static void describe(struct json_object *card, const struct sysfs_function *function)
{
	report_text(card, "pci", "%s", function->pci.text);
	report_text(card, "product", "%s", sysfs_product(function));
	report_text(card, "id", "%04x:%04x", function->vendor, function->device);
	if (function->driver[0])
		report_text(card, "driver", "%s", function->driver);
	else
		report_none(card, "driver");
	add_index(card, "iommu_group", function->group);
	add_index(card, "numa_node", function->numa_node);
	sysfs_each(add_name, report_array(card, "interfaces"), SYSFS_DEVICES "/%s/net",
		   function->pci.text);
	sysfs_each(add_name, report_array(card, "rdma_devices"), SYSFS_DEVICES "/%s/infiniband",
		   function->pci.text);
	describe_sharing(card, &function->pci);
}

static void print_names(struct json_object *card, const char *name)
{
	struct json_object *names = json_object_object_get(card, name);

	for (size_t i = 0; i < json_object_array_length(names); i++)
		printf(" %s", json_object_get_string(json_object_array_get_idx(names, i)));
}

static void print_sharing(struct json_object *sharing)
{
	struct json_object *owner = json_object_object_get(sharing, "owner");
	struct json_object *clients = json_object_object_get(sharing, "clients");

	if (!owner) {
		printf("  %s\n", report_get(sharing, "error"));
		return;
	}
	printf("  shared by process %s%s\n", report_get(owner, "pid"),
	       json_object_array_length(clients) ? ", with:" : ", with no client yet");
	for (size_t i = 0; i < json_object_array_length(clients); i++) {
		struct json_object *client = json_object_array_get_idx(clients, i);

		printf("    %s (%s)\n", report_get(client, "pid"), report_get(client, "name"));
	}
}

static void print_table(struct json_object *cards)
{
	if (!json_object_array_length(cards)) {
		puts("This machine has no ConnectX card. The model needs none: try `bareverbs "
		     "demo`.");
		return;
	}
	printf(ROW " NAMES\n", "PCI", "PRODUCT", "DRIVER", "GROUP", "NUMA");
	for (size_t i = 0; i < json_object_array_length(cards); i++) {
		struct json_object *card = json_object_array_get_idx(cards, i);

		printf(ROW, report_get(card, "pci"), report_get(card, "product"),
		       report_get(card, "driver"), report_get(card, "iommu_group"),
		       report_get(card, "numa_node"));
		print_names(card, "interfaces");
		print_names(card, "rdma_devices");
		putchar('\n');
		if (json_object_object_get(card, "shared"))
			print_sharing(json_object_object_get(card, "shared"));
	}
}

int list_main(const struct cli_args *args)
{
	size_t count;
	const struct sysfs_function *functions = card_list(&count);
	struct json_object *report = report_new(), *cards = report_array(report, "cards");

	for (size_t i = 0; i < count; i++)
		describe(report_object(cards, NULL), &functions[i]);
	if (args->value[OPTION_JSON])
		report_print_json(report);
	else
		print_table(cards);
	json_object_put(report);
	return EXIT_SUCCESS;
}
