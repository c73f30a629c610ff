/* SPDX-License-Identifier: MIT */
/* A card opened through VFIO with plain system calls, be they emulated or the kernel's. */
#ifndef TESTS_UNIT_FRONTENDS_RIG_H
#define TESTS_UNIT_FRONTENDS_RIG_H

#include <fcntl.h>
#include <linux/vfio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "tests/unit/frontends/command.h"

#define READ_WRITE (VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE)

#define assert_fails(call, error)                       \
	do {                                            \
		errno = 0;                              \
		assert_int_equal((intptr_t)(call), -1); \
		assert_int_equal(errno, error);         \
	} while (0)

struct rig {
	int container, group, device;
	off_t config;
	size_t bar_size;
	uint8_t *bar;
	void *queue;
};

/* The card's address: BAREVERBS_TEST_CARD, or the emulated one. */
const char *card_address(void);
const char *group_path(void);

int open_container(void);
int open_group(void);

/* With the BAR mapped, bus mastering on and a page at QUEUE_IOVA. */
struct rig rig_open(void);
void rig_close(struct rig *rig);

/* These two open a rig around a test, as *state. */
int rig_setup(void **state);
int rig_teardown(void **state);

/* Uses the card up: it is not fresh the next time. */
bool card_is_fresh(struct rig *rig);

uint16_t config_read(const struct rig *rig, uint32_t offset);
void config_write(const struct rig *rig, uint32_t offset, uint16_t value);

void *pages(size_t length, int protection);
int dma_map(const struct rig *rig, uint64_t iova, void *memory, uint64_t size, uint32_t flags);

/* The bytes that were unmapped, or -1. */
int64_t dma_unmap(const struct rig *rig, uint64_t iova, uint64_t size, uint32_t flags);

/* Copies a capability of the IOMMU, which must exist. Returns the smallest page size. */
uint64_t iommu_capability(const struct rig *rig, uint16_t id, void *capability, size_t size);
uint32_t mappings_left(const struct rig *rig);

size_t open_descriptors(void);

#endif
