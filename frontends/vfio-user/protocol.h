/* SPDX-License-Identifier: MIT */
/*
 * The messages of vfio-user 0.1, in the host's byte order. Those about regions and interrupts carry
 * the structures of the kernel's ioctls.
 */
#ifndef VFIO_USER_PROTOCOL_H
#define VFIO_USER_PROTOCOL_H

#include <linux/vfio.h>
#include <stdint.h>

#define VFIO_USER_MAJOR 0
#define VFIO_USER_MINOR 1

enum vfio_user_command {
	VFIO_USER_VERSION = 1,
	VFIO_USER_DMA_MAP = 2,
	VFIO_USER_DMA_UNMAP = 3,
	VFIO_USER_DEVICE_GET_INFO = 4,
	VFIO_USER_DEVICE_GET_REGION_INFO = 5,
	VFIO_USER_DEVICE_GET_IRQ_INFO = 7,
	VFIO_USER_DEVICE_SET_IRQS = 8,
	VFIO_USER_REGION_READ = 9,
	VFIO_USER_REGION_WRITE = 10,
	VFIO_USER_DEVICE_RESET = 13,
};

enum vfio_user_flags {
	VFIO_USER_TYPE_MASK = 0xf, /* 0 for a command */
	VFIO_USER_TYPE_REPLY = 1,
	VFIO_USER_NO_REPLY = 1 << 4,
	VFIO_USER_ERROR = 1 << 5,
};

struct vfio_user_header {
	uint16_t id, command;
	uint32_t size; /* with this header */
	uint32_t flags, error;
};

struct vfio_user_version {
	uint16_t major, minor; /* then JSON text and a null byte */
};

struct vfio_user_dma_map {
	uint32_t argsz, flags; /* VFIO_DMA_MAP_FLAG_READ and _WRITE */
	uint64_t offset, iova, size;
};

struct vfio_user_dma_unmap {
	uint32_t argsz, flags; /* VFIO_DMA_UNMAP_FLAG_ALL */
	uint64_t iova, size;
};

struct vfio_user_device_info {
	uint32_t argsz, flags, num_regions, num_irqs;
};

struct vfio_user_irq_set {
	uint32_t argsz, flags, index, start, count;
};

struct vfio_user_access {
	uint64_t offset;
	uint32_t region, count; /* then the bytes */
};

#endif
