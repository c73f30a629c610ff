/* SPDX-License-Identifier: MIT */
/* The files that Linux has for an RDMA device, written into a folder. */
#ifndef SYSFS_ATTRIBUTES_H
#define SYSFS_ATTRIBUTES_H

#include "hooks/folder.h"
#include "verbs/adapter.h"

#define CLASS_PATH "/sys/class/infiniband"

/* The files fall into parts, each of which takes its own questions to the card. */
enum {
	PART_IDENTITY = 1 << 0, /* which never changes */
	PART_PORT = 1 << 1,
	PART_TABLES = 1 << 2,
	PART_COUNTERS = 1 << 3,
	ALL_PARTS = (1 << 4) - 1,
};

/* The parts that a reader of @path may see. It is the end of a path, from a device's name on. */
unsigned int attributes_parts_at(const char *path);

/* The device's folder and its link in the class, for which the card need not be open. */
void attributes_add_device(const struct folder *folder, const struct device *device);

/* What the card will not tell stays as it was. */
void attributes_write(const struct folder *folder, const struct device *device,
		      struct adapter *adapter, unsigned int parts);
bool attributes_written(const struct folder *folder, const struct device *device);

/* For a card that has died, or will not open: its port is down. */
void attributes_write_failed(const struct folder *folder, const struct device *device);

#endif
