/* SPDX-License-Identifier: MIT */
/* The device's regions and resets, and the part that the kernel plays in its config space. */
#include "frontends/preload/device.h"

#include <endian.h>
#include <linux/pci_regs.h>

#include "frontends/preload/argument.h"
#include "frontends/preload/bar.h"

#define REGION_SHIFT 40
#define CAPABILITY_LIMIT 48

static const struct region {
	uint64_t size;
	uint32_t flags;
} regions[VFIO_PCI_VGA_REGION_INDEX] = {
	[VFIO_PCI_BAR0_REGION_INDEX] = { MODEL_BAR_SIZE, VFIO_REGION_INFO_FLAG_READ |
								 VFIO_REGION_INFO_FLAG_WRITE |
								 VFIO_REGION_INFO_FLAG_MMAP },
	[VFIO_PCI_CONFIG_REGION_INDEX] = { MODEL_CONFIG_SIZE, VFIO_REGION_INFO_FLAG_READ |
								      VFIO_REGION_INFO_FLAG_WRITE },
};

static uint16_t read_config(struct host *host, uint32_t offset)
{
	uint16_t word;

	host_config_read(host, offset, &word, sizeof(word));
	return le16toh(word);
}

static void write_config(struct host *host, uint32_t offset, uint16_t value)
{
	uint16_t word = htole16(value);

	host_config_write(host, offset, &word, sizeof(word));
}

/* 0 if the card has none, as when it has been removed. */
static uint32_t find_capability(struct host *host, uint8_t id)
{
	uint32_t at = read_config(host, PCI_CAPABILITY_LIST) & 0xfc;

	for (int i = 0; at && i < CAPABILITY_LIMIT; i++) {
		uint16_t header = read_config(host, at);

		if ((header & 0xff) == id)
			return at;
		at = header >> 8 & 0xfc;
	}
	return 0;
}

static void update_msix(struct host *host)
{
	uint32_t msix = find_capability(host, PCI_CAP_ID_MSIX);

	if (msix)
		write_config(host, msix + PCI_MSIX_FLAGS,
			     irq_msix_is_enabled() ? PCI_MSIX_FLAGS_ENABLE : 0);
}

static bool decodes_memory(struct host *host)
{
	return read_config(host, PCI_COMMAND) & PCI_COMMAND_MEMORY;
}

static int reset(struct host *host, uint16_t command)
{
	int error;

	bar_disconnect(host);
	host_reset(host);
	write_config(host, PCI_COMMAND, command);
	update_msix(host);
	error = bar_connect(host);
	bar_set_decoding(decodes_memory(host));
	return error;
}

/* Linux restores the config space after a reset. */
static int reset_and_restore(struct host *host)
{
	return reset(host, read_config(host, PCI_COMMAND));
}

void device_open(struct host *host)
{
	reset(host, PCI_COMMAND_MEMORY);
}

void device_close(struct host *host)
{
	irq_release(host);
	bar_release(host);
	host_reset(host);
}

void device_abandon(void)
{
	irq_release(NULL);
	bar_abandon();
}

static int get_info(void *argument)
{
	struct vfio_device_info info;
	int error = argument_get(info, argument, num_irqs);

	if (error)
		return error;
	info.flags = VFIO_DEVICE_FLAGS_PCI | VFIO_DEVICE_FLAGS_RESET;
	info.num_regions = VFIO_PCI_NUM_REGIONS;
	info.num_irqs = VFIO_PCI_NUM_IRQS;
	return argument_put(argument, info, num_irqs);
}

static int get_region_info(void *argument)
{
	struct vfio_region_info info;
	int error = argument_get(info, argument, offset);

	if (error)
		return error;
	if (info.index >= ARRAY_SIZE(regions))
		return -EINVAL;
	info.flags = regions[info.index].flags;
	info.size = regions[info.index].size;
	info.offset = (uint64_t)info.index << REGION_SHIFT;
	return argument_put(argument, info, offset);
}

int device_ioctl(struct host *host, unsigned int request, void *argument)
{
	int result;

	switch (request) {
	case VFIO_DEVICE_GET_INFO:
		return get_info(argument);
	case VFIO_DEVICE_GET_REGION_INFO:
		return get_region_info(argument);
	case VFIO_DEVICE_GET_IRQ_INFO:
		return irq_get_info(argument);
	case VFIO_DEVICE_SET_IRQS:
		result = irq_set(host, argument);
		update_msix(host);
		return result;
	case VFIO_DEVICE_RESET:
		return reset_and_restore(host);
	default:
		return -ENOTTY;
	}
}

static bool asks_for_reset(struct host *host, uint32_t offset, const uint8_t *bytes, size_t length)
{
	uint32_t express = find_capability(host, PCI_CAP_ID_EXP);
	uint32_t index = express + PCI_EXP_DEVCTL + 1 - offset;

	return express && index < length && (bytes[index] & PCI_EXP_DEVCTL_BCR_FLR >> 8);
}

static int access_config(struct host *host, uint32_t offset, uint8_t *bytes, size_t length,
			 bool write)
{
	if (!write) {
		host_config_read(host, offset, bytes, length);
		return 0;
	}
	if (asks_for_reset(host, offset, bytes, length))
		return reset_and_restore(host);
	host_config_write(host, offset, bytes, length);
	bar_set_decoding(decodes_memory(host));
	return 0;
}

static int access_bar(struct host *host, uint32_t offset, uint8_t *bytes, size_t length, bool write)
{
	if (!decodes_memory(host))
		return -EIO;
	if (write)
		host_bar_write(host, offset, bytes, length);
	else
		host_bar_read(host, offset, bytes, length);
	return 0;
}

/* The kernel makes aligned accesses of at most four bytes. */
static size_t piece_size(uint64_t offset, size_t left)
{
	size_t size = sizeof(uint32_t);

	while (size > left || offset % size)
		size /= 2;
	return size;
}

ssize_t device_transfer(struct host *host, void *data, size_t length, uint64_t offset, bool write)
{
	uint64_t index = offset >> REGION_SHIFT, start = offset - (index << REGION_SHIFT);
	bool config = index == VFIO_PCI_CONFIG_REGION_INDEX;

	if (!length)
		return 0;
	if (config && (start >= MODEL_CONFIG_SIZE || length > MODEL_CONFIG_SIZE - start))
		return -EFAULT;
	if (index >= ARRAY_SIZE(regions) || start >= regions[index].size)
		return -EINVAL;
	length = min_u64(length, regions[index].size - start);

	for (size_t done = 0, size; done < length; done += size) {
		uint8_t bytes[sizeof(uint32_t)], *user = (uint8_t *)data + done;
		int error;

		size = piece_size(start + done, length - done);
		if (write && argument_copy(bytes, user, size))
			return -EFAULT;
		error = (config ? access_config : access_bar)(host, start + done, bytes, size,
							      write);
		if (error)
			return error;
		if (!write && argument_copy(user, bytes, size))
			return -EFAULT;
	}
	return (ssize_t)length;
}
