/* SPDX-License-Identifier: MIT */
/* The type 1 IOMMU of the container that holds the group. The card lives as long as it does. */
#ifndef PRELOAD_IOMMU_H
#define PRELOAD_IOMMU_H

#include <sys/types.h>

#include "model/host/host.h"

/* The caller serialises these four. */
int iommu_create(ino_t container, bool first_version);
void iommu_destroy(void);
void iommu_abandon(void);
struct host *iommu_host(void); /* NULL if there is no IOMMU */

/* Any thread, at any time. An unmapping waits for nothing that waits for malloc. */
int iommu_ioctl(ino_t container, unsigned int request, void *argument);

#endif
