/* SPDX-License-Identifier: MIT */
/* What the kernel says of PCI functions, under /sys. */
#ifndef BUS_SYSFS_H
#define BUS_SYSFS_H

#include "util/pci.h"

#define SYSFS_PCI "/sys/bus/pci"
#define SYSFS_DEVICES SYSFS_PCI "/devices"
#define SYSFS_VFIO_DRIVER "vfio-pci"
#define SYSFS_IOMMU_MODULE "vfio_iommu_type1"

/* Room for any path that is made of a folder above, an address and an attribute or two. */
#define SYSFS_PATH_MAX 512

struct sysfs_function {
	struct pci_address pci;
	uint16_t vendor, device;
	char driver[64]; /* "" if there is none */
	int group; /* of the IOMMU, or -1 */
	int numa_node; /* or -1 */
};

/* Refuses with -ENODEV if there is no such function. */
int sysfs_function(const struct pci_address *pci, struct sysfs_function *function);

/* The product, such as "ConnectX-6 Dx", or NULL if this is no ConnectX-4 or later. */
const char *sysfs_product(const struct sysfs_function *function);

/* Whether it is bound to @driver. For VFIO, its variant for virtual functions counts too. */
bool sysfs_bound_to(const struct sysfs_function *function, const char *driver);

/*
 * The ConnectX functions that are bound to @driver, or all of them if it is NULL, by address.
 * Returns how many it stored: the lowest @room, if there are more.
 */
size_t sysfs_list(const char *driver, struct sysfs_function *functions, size_t room);

/* The first line of a file. Gives a negative errno, and leaves log_reason() alone. */
int sysfs_read(char *text, size_t size, const char *path_format, ...) printf_like(3, 4);

/* The last component of a link's target. Fails in the same way. */
int sysfs_link(char *name, size_t size, const char *path_format, ...) printf_like(3, 4);

bool sysfs_exists(const char *path_format, ...) printf_like(1, 2);

/*
 * Calls @visit with each name in a folder until it gives other than 0, and returns that.
 * A folder that cannot be read is empty.
 */
int sysfs_each(int (*visit)(const char *name, void *context), void *context,
	       const char *path_format, ...) printf_like(3, 4);

#endif
