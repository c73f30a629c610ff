/* SPDX-License-Identifier: MIT */
/* Opens a card the way that the kernel's documentation of VFIO describes. */
#include "tests/unit/frontends/rig.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

#include "util/pci.h"

#define LARGEST_PAGE (64 * KIB)

const char *card_address(void)
{
	const char *chosen = getenv("BAREVERBS_TEST_CARD");

	return chosen ? chosen : PCI_MODEL_ADDRESS;
}

const char *group_path(void)
{
	static char path[128];
	char target[128] = "";

	snprintf(path, sizeof(path), "/sys/bus/pci/devices/%s/iommu_group", card_address());
	assert_true(readlink(path, target, sizeof(target) - 1) > 0);
	snprintf(path, sizeof(path), "/dev/vfio/%s", basename(target));
	return path;
}

static int must_open(const char *path)
{
	int fd = open(path, O_RDWR | O_CLOEXEC);

	assert_return_code(fd, errno);
	return fd;
}

int open_container(void)
{
	return must_open("/dev/vfio/vfio");
}

int open_group(void)
{
	return must_open(group_path());
}

static struct vfio_region_info region(int device, uint32_t index)
{
	struct vfio_region_info info = { .argsz = sizeof(info), .index = index };

	assert_return_code(ioctl(device, VFIO_DEVICE_GET_REGION_INFO, &info), errno);
	return info;
}

struct rig rig_open(void)
{
	/* A card may outlive its rig, in a child's hands, so this is never freed. */
	static uint8_t memory[2 * LARGEST_PAGE];
	struct rig rig = { .container = open_container(), .group = open_group() };
	struct vfio_region_info bar;

	assert_return_code(ioctl(rig.group, VFIO_GROUP_SET_CONTAINER, &rig.container), errno);
	assert_return_code(ioctl(rig.container, VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU), errno);
	rig.device = ioctl(rig.group, VFIO_GROUP_GET_DEVICE_FD, card_address());
	assert_return_code(rig.device, errno);

	rig.config = (off_t)region(rig.device, VFIO_PCI_CONFIG_REGION_INDEX).offset;
	bar = region(rig.device, VFIO_PCI_BAR0_REGION_INDEX);
	rig.bar_size = bar.size;
	rig.bar = mmap(NULL, bar.size, PROT_READ | PROT_WRITE, MAP_SHARED, rig.device,
		       (off_t)bar.offset);
	assert_ptr_not_equal(rig.bar, MAP_FAILED);

	assert_int_equal(config_read(&rig, PCI_COMMAND) & (PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER),
			 PCI_COMMAND_MEMORY);
	config_write(&rig, PCI_COMMAND, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER);
	rig.queue = memory + -(uintptr_t)memory % LARGEST_PAGE;
	memset(rig.queue, 0, LARGEST_PAGE);
	assert_return_code(dma_map(&rig, QUEUE_IOVA, rig.queue, LARGEST_PAGE, READ_WRITE), errno);
	return rig;
}

void rig_close(struct rig *rig)
{
	if (rig->bar)
		munmap(rig->bar, rig->bar_size);
	close(rig->device);
	close(rig->group);
	close(rig->container);
	*rig = (struct rig){ .container = -1, .group = -1, .device = -1 };
}

int rig_setup(void **state)
{
	static struct rig rig;

	rig = rig_open();
	*state = &rig;
	return 0;
}

int rig_teardown(void **state)
{
	rig_close(*state);
	return 0;
}

static uint32_t load_register(void *bar, size_t offset)
{
	return dma_observe((char *)bar + offset);
}

static void store_register(void *bar, size_t offset, uint32_t value)
{
	dma_publish((char *)bar + offset, value);
}

bool card_is_fresh(struct rig *rig)
{
	static const struct registers mapped = { load_register, store_register };

	return enable_hca(&mapped, rig->bar, rig->queue);
}

uint16_t config_read(const struct rig *rig, uint32_t offset)
{
	uint16_t word = 0;

	assert_int_equal(pread(rig->device, &word, sizeof(word), rig->config + offset), 2);
	return le16toh(word);
}

void config_write(const struct rig *rig, uint32_t offset, uint16_t value)
{
	uint16_t word = htole16(value);

	assert_int_equal(pwrite(rig->device, &word, sizeof(word), rig->config + offset), 2);
}

void *pages(size_t length, int protection)
{
	void *memory = mmap(NULL, length, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert_ptr_not_equal(memory, MAP_FAILED);
	return memory;
}

int dma_map(const struct rig *rig, uint64_t iova, void *memory, uint64_t size, uint32_t flags)
{
	struct vfio_iommu_type1_dma_map map = { sizeof(map), flags, (uintptr_t)memory, iova, size };

	return ioctl(rig->container, VFIO_IOMMU_MAP_DMA, &map);
}

int64_t dma_unmap(const struct rig *rig, uint64_t iova, uint64_t size, uint32_t flags)
{
	struct vfio_iommu_type1_dma_unmap unmap = {
		.argsz = sizeof(unmap), .flags = flags, .iova = iova, .size = size
	};

	return ioctl(rig->container, VFIO_IOMMU_UNMAP_DMA, &unmap) ? -1 : (int64_t)unmap.size;
}

uint64_t iommu_capability(const struct rig *rig, uint16_t id, void *capability, size_t size)
{
	union {
		struct vfio_iommu_type1_info info;
		uint8_t bytes[1024];
	} reply = { .bytes = { 0 } };
	struct vfio_info_cap_header header = { 0 };
	uint32_t at = 0;

	/* The first call only learns how much room the chain needs. */
	reply.info.argsz = sizeof(reply.info);
	assert_return_code(ioctl(rig->container, VFIO_IOMMU_GET_INFO, &reply), errno);
	assert_int_equal(reply.info.flags, VFIO_IOMMU_INFO_PGSIZES | VFIO_IOMMU_INFO_CAPS);
	assert_int_equal(reply.info.cap_offset, 0);
	assert_in_range(reply.info.argsz, sizeof(reply.info) + 1, sizeof(reply) - size);
	assert_return_code(ioctl(rig->container, VFIO_IOMMU_GET_INFO, &reply), errno);

	for (header.next = reply.info.cap_offset; header.id != id;) {
		assert_in_range(header.next, at + 1, reply.info.argsz - sizeof(header));
		at = header.next;
		memcpy(&header, reply.bytes + at, sizeof(header));
	}
	memcpy(capability, reply.bytes + at, size);
	return reply.info.iova_pgsizes & -reply.info.iova_pgsizes;
}

uint32_t mappings_left(const struct rig *rig)
{
	struct vfio_iommu_type1_info_dma_avail available;

	iommu_capability(rig, VFIO_IOMMU_TYPE1_INFO_DMA_AVAIL, &available, sizeof(available));
	return available.avail;
}

size_t open_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	size_t count = 0;

	assert_non_null(folder);
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}
