/* SPDX-License-Identifier: MIT */
/* The card as vfio-pci presents it. The caller serialises everything here. */
#ifndef PRELOAD_DEVICE_H
#define PRELOAD_DEVICE_H

#include <sys/types.h>

#include "model/host/host.h"

void device_open(struct host *host);
void device_close(struct host *host);

/* In the child of a fork. */
void device_abandon(void);

int device_ioctl(struct host *host, unsigned int request, void *argument);
ssize_t device_transfer(struct host *host, void *data, size_t length, uint64_t offset, bool write);

/* VFIO_DEVICE_GET_IRQ_INFO and VFIO_DEVICE_SET_IRQS. */
int irq_get_info(void *argument);
int irq_set(struct host *host, void *argument);
bool irq_msix_is_enabled(void);

/* @host is NULL in the child of a fork. */
void irq_release(struct host *host);

#endif
