/* SPDX-License-Identifier: MIT */
/* Reading /sys, and telling a ConnectX from other functions. */
#include "bus/sysfs.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/log.h"

static const struct {
	uint16_t device;
	const char *name;
} products[] = {
	{ 0x1013, "ConnectX-4" },
	{ 0x1014, "ConnectX-4 VF" },
	{ 0x1015, "ConnectX-4 Lx" },
	{ 0x1016, "ConnectX-4 Lx VF" },
	{ 0x1017, "ConnectX-5" },
	{ 0x1018, "ConnectX-5 VF" },
	{ 0x1019, "ConnectX-5 Ex" },
	{ 0x101a, "ConnectX-5 Ex VF" },
	{ 0x101b, "ConnectX-6" },
	{ 0x101c, "ConnectX-6 VF" },
	{ 0x101d, "ConnectX-6 Dx" },
	{ 0x101e, "ConnectX VF" },
	{ 0x101f, "ConnectX-6 Lx" },
	{ 0x1021, "ConnectX-7" },
	{ 0x1023, "ConnectX-8" },
	{ 0x1025, "ConnectX-9" },
	{ 0x1027, "ConnectX-10" },
	{ 0xa2d2, "BlueField ConnectX-5" },
	{ 0xa2d3, "BlueField ConnectX-5 VF" },
	{ 0xa2d6, "BlueField-2 ConnectX-6 Dx" },
	{ 0xa2dc, "BlueField-3 ConnectX-7" },
	{ 0xa2df, "BlueField-4 ConnectX-8" },
};

/* A path that does not fit becomes "", which names nothing. */
#define format_path(path, format)                                                     \
	do {                                                                          \
		va_list args;                                                         \
		va_start(args, format);                                               \
		if (vsnprintf(path, sizeof(path), format, args) >= (int)sizeof(path)) \
			(path)[0] = '\0';                                             \
		va_end(args);                                                         \
	} while (0)

int sysfs_read(char *text, size_t size, const char *path_format, ...)
{
	char path[SYSFS_PATH_MAX];
	ssize_t length;
	int fd, err;

	format_path(path, path_format);
	text[0] = '\0';
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	length = read(fd, text, size - 1);
	err = length < 0 ? -errno : 0;
	close(fd);
	text[length < 0 ? 0 : length] = '\0';
	text[strcspn(text, "\n")] = '\0';
	return err;
}

int sysfs_link(char *name, size_t size, const char *path_format, ...)
{
	char path[SYSFS_PATH_MAX], target[SYSFS_PATH_MAX];
	const char *last;
	ssize_t length;

	format_path(path, path_format);
	name[0] = '\0';
	length = readlink(path, target, sizeof(target) - 1);
	if (length < 0)
		return -errno;
	target[length] = '\0';
	last = strrchr(target, '/');
	if ((size_t)snprintf(name, size, "%s", last ? last + 1 : target) >= size)
		return -ENAMETOOLONG;
	return 0;
}

bool sysfs_exists(const char *path_format, ...)
{
	char path[SYSFS_PATH_MAX];

	format_path(path, path_format);
	return !access(path, F_OK);
}

int sysfs_each(int (*visit)(const char *name, void *context), void *context,
	       const char *path_format, ...)
{
	char path[SYSFS_PATH_MAX];
	const struct dirent *entry;
	int result = 0;
	DIR *folder;

	format_path(path, path_format);
	folder = opendir(path);
	if (!folder)
		return 0;
	while (!result && (entry = readdir(folder)))
		if (entry->d_name[0] != '.')
			result = visit(entry->d_name, context);
	closedir(folder);
	return result;
}

/* -1 if the function has no such attribute. */
static long read_number(const struct pci_address *pci, const char *attribute)
{
	char text[32];

	if (sysfs_read(text, sizeof(text), SYSFS_DEVICES "/%s/%s", pci->text, attribute))
		return -1;
	return strtol(text, NULL, 0);
}

int sysfs_function(const struct pci_address *pci, struct sysfs_function *function)
{
	long vendor = read_number(pci, "vendor");
	char group[16];

	*function = (struct sysfs_function){ .pci = *pci, .group = -1, .numa_node = -1 };
	if (vendor < 0)
		return refuse(ENODEV, "there is no PCI function %s", pci->text);
	function->vendor = vendor;
	function->device = read_number(pci, "device");
	function->numa_node = read_number(pci, "numa_node");
	sysfs_link(function->driver, sizeof(function->driver), SYSFS_DEVICES "/%s/driver",
		   pci->text);
	if (!sysfs_link(group, sizeof(group), SYSFS_DEVICES "/%s/iommu_group", pci->text))
		function->group = strtol(group, NULL, 10);
	return 0;
}

const char *sysfs_product(const struct sysfs_function *function)
{
	for (size_t i = 0; function->vendor == PCI_VENDOR_MELLANOX && i < ARRAY_SIZE(products); i++)
		if (products[i].device == function->device)
			return products[i].name;
	return NULL;
}

bool sysfs_bound_to(const struct sysfs_function *function, const char *driver)
{
	return !strcmp(function->driver, driver) ||
	       (!strcmp(driver, SYSFS_VFIO_DRIVER) && !strcmp(function->driver, "mlx5_vfio_pci"));
}

struct listing {
	const char *driver;
	struct sysfs_function *functions;
	size_t count, room;
};

static int list_function(const char *name, void *context)
{
	struct listing *listing = context;
	struct sysfs_function function;
	struct pci_address pci;
	size_t at;

	if (pci_parse(name, &pci) || read_number(&pci, "vendor") != PCI_VENDOR_MELLANOX ||
	    sysfs_function(&pci, &function) || !sysfs_product(&function) ||
	    (listing->driver && !sysfs_bound_to(&function, listing->driver)))
		return 0;

	for (at = listing->count; at && strcmp(listing->functions[at - 1].pci.text, pci.text) > 0;
	     at--)
		if (at < listing->room)
			listing->functions[at] = listing->functions[at - 1];
	if (at < listing->room)
		listing->functions[at] = function;
	listing->count += listing->count < listing->room;
	return 0;
}

size_t sysfs_list(const char *driver, struct sysfs_function *functions, size_t room)
{
	struct listing listing = { .driver = driver, .functions = functions, .room = room };

	sysfs_each(list_function, &listing, SYSFS_DEVICES);
	return listing.count;
}
