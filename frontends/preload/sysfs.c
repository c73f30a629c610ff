/* SPDX-License-Identifier: MIT */
/* What Linux shows of a ConnectX that is bound to vfio-pci, and the paths that lead to it. */
#include <string.h>

#include "frontends/preload/vfio.h"
#include "hooks/folder.h"
#include "hooks/paths.h"
#include "model/host/host.h"
#include "util/pci.h"

#define SPELL(number) #number
#define LINE(number) SPELL(number) "\n"

/* The card's requester id: far above the numbers that Linux hands out. */
#define GROUP_NUMBER "65280"

#define BUS_IN_SYS "devices/pci0000:ff"
#define CARD_IN_SYS BUS_IN_SYS "/" PCI_MODEL_ADDRESS
#define CARD "/sys/" CARD_IN_SYS
#define DRIVER "/sys/bus/pci/drivers/vfio-pci"
#define GROUP "/sys/kernel/iommu_groups/" GROUP_NUMBER

#define KIND "vfio"
#define DEVICES "/dev/vfio"

static const struct node {
	const char *path;
	enum {
		NODE_FOLDER, /* holds only our nodes */
		NODE_SHARED_FOLDER, /* holds the machine's files too */
		NODE_TEXT,
		NODE_LINK,
	} kind;
	const char *text; /* the contents, or the link's target */
} nodes[] = {
	{ "/sys/" BUS_IN_SYS, NODE_SHARED_FOLDER, NULL },
	{ CARD, NODE_FOLDER, NULL },
	{ CARD "/vendor", NODE_TEXT, LINE(PCI_VENDOR_MELLANOX) },
	{ CARD "/device", NODE_TEXT, LINE(MODEL_PCI_DEVICE) },
	{ CARD "/revision", NODE_TEXT, "0x00\n" },
	{ CARD "/numa_node", NODE_TEXT, "-1\n" },
	{ CARD "/driver_override", NODE_TEXT, "vfio-pci\n" },
	{ CARD "/driver", NODE_LINK, "../../../bus/pci/drivers/vfio-pci" },
	{ CARD "/iommu_group", NODE_LINK, "../../../kernel/iommu_groups/" GROUP_NUMBER },

	{ "/sys/bus/pci/devices", NODE_SHARED_FOLDER, NULL },
	{ "/sys/bus/pci/devices/" PCI_MODEL_ADDRESS, NODE_LINK, "../../../" CARD_IN_SYS },
	{ DRIVER, NODE_FOLDER, NULL },
	{ DRIVER "/" PCI_MODEL_ADDRESS, NODE_LINK, "../../../../" CARD_IN_SYS },
	{ "/sys/module/vfio_pci", NODE_SHARED_FOLDER, NULL },
	{ "/sys/module/vfio_iommu_type1", NODE_SHARED_FOLDER, NULL },

	{ "/sys/kernel/iommu_groups", NODE_SHARED_FOLDER, NULL },
	{ GROUP, NODE_FOLDER, NULL },
	{ GROUP "/devices", NODE_FOLDER, NULL },
	{ GROUP "/devices/" PCI_MODEL_ADDRESS, NODE_LINK, "../../../../" CARD_IN_SYS },
};

static bool was_used;

static never_inline bool iommu_is_missing(void)
{
	struct host_settings settings;

	return !host_settings_read(&settings) && settings.faults.no_iommu;
}

static int open_container(int flags)
{
	return vfio_open(FILE_CONTAINER, flags);
}

static int open_group(int flags)
{
	return vfio_open(FILE_GROUP, flags);
}

/* As for anyone who lacks CAP_SYS_RAWIO. */
static int open_unsafe_group(int flags)
{
	return -EPERM;
}

static const struct device_node {
	const char *path;
	int (*open)(int flags);
	enum { ALWAYS, WITH_IOMMU, WITHOUT_IOMMU } exists;
} device_nodes[] = {
	{ DEVICES "/vfio", open_container, ALWAYS },
	{ DEVICES "/" GROUP_NUMBER, open_group, WITH_IOMMU },
	{ DEVICES "/noiommu-" GROUP_NUMBER, open_unsafe_group, WITHOUT_IOMMU },
};

static bool exists(const struct device_node *node)
{
	return node->exists == ALWAYS || iommu_is_missing() == (node->exists == WITHOUT_IOMMU);
}

/* Threads that race here write the same files, and each is done before it reads. */
static bool prepare(struct folder *folder)
{
	struct process self;

	if (!process_find(0, &self))
		return false;
	*folder = folder_of(&self, KIND);
	__atomic_store_n(&was_used, true, __ATOMIC_RELAXED);
	if (!folder_make(folder))
		return false;
	if (folder_has(folder, nodes[ARRAY_SIZE(nodes) - 1].path))
		return true;
	for (const struct node *node = nodes; node < nodes + ARRAY_SIZE(nodes); node++) {
		if (node->kind == NODE_TEXT)
			folder_put(folder, node->path, node->text);
		else if (node->kind == NODE_LINK)
			folder_add_link(folder, node->path, node->text);
		else
			folder_add_folder(folder, node->path);
	}
	return true;
}

/* To all but open(), each device is /dev/null. */
static bool follow_device(struct lookup *lookup)
{
	struct folder folder;

	for (size_t i = 0; i < ARRAY_SIZE(device_nodes); i++) {
		if (!strcmp(lookup->path, device_nodes[i].path) && exists(&device_nodes[i])) {
			lookup->open = device_nodes[i].open;
			return lookup_replace(lookup, strlen(lookup->path), "/dev/null");
		}
	}
	if (!path_within(lookup->path, DEVICES) || !prepare(&folder))
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(device_nodes); i++) {
		if (exists(&device_nodes[i]))
			folder_add_link(&folder, device_nodes[i].path, "/dev/null");
		else
			folder_unlink(&folder, device_nodes[i].path);
	}
	return lookup_replace(lookup, 0, folder.path);
}

static bool follow_sysfs(struct lookup *lookup)
{
	struct folder folder;

	for (const struct node *node = nodes; node < nodes + ARRAY_SIZE(nodes); node++) {
		const char *rest = path_within(lookup->path, node->path);
		const bool shared = node->kind == NODE_SHARED_FOLDER;

		if (!rest || (shared && rest[strspn(rest, "/")]))
			continue;
		if (!prepare(&folder))
			return false;
		if (shared)
			folder_mirror(&folder, node->path);
		return lookup_replace(lookup, 0, folder.path);
	}
	return false;
}

const struct redirect redirects[] = {
	{ DEVICES, follow_device },
	{ "/sys/", follow_sysfs },
	{},
};

__attribute__((destructor)) static void remove_folder(void)
{
	struct process self;

	if (__atomic_load_n(&was_used, __ATOMIC_RELAXED) && process_find(0, &self)) {
		const struct folder folder = folder_of(&self, KIND);

		folder_remove(&folder);
	}
}
