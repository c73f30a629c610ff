/* SPDX-License-Identifier: MIT */
/*
 * The bus to a real card: a VFIO container with the type1v2 IOMMU, one group, one device.
 *
 * A group can be opened only once, and may hold both ports of a card. Functions of one group then
 * share its container, and each has an equal slice of every range of addresses.
 */
#include <fcntl.h>
#include <linux/vfio.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bus/bus.h"
#include "bus/diagnose.h"
#include "bus/loan.h"
#include "bus/sysfs.h"
#include "bus/windows.h"
#include "util/fd.h"
#include "util/list.h"
#include "util/log.h"

#define CONTAINER_PATH "/dev/vfio/vfio"

/* For kernels that do not say: above the MSI window, and within the narrowest IOMMU. */
#define DEFAULT_FIRST_IOVA (UINT64_C(1) << 32)
#define DEFAULT_LAST_IOVA ((UINT64_C(1) << 39) - 1)
#define DEFAULT_MAPPING_LIMIT 65535

/* A kernel reports a handful. Any more are left unused. */
#define MOST_RANGES 32

struct vfio {
	struct bus bus;
	int container, group, device;
	uint64_t config_offset;
	bool resettable;

	struct list link; /* in open_buses, while it has its group */
	int group_number;
	unsigned int slice, slices;
	struct pci_windows windows;
	struct pci_window ranges[MOST_RANGES]; /* of its slice, with the windows still in them */
	unsigned int range_count;
};

/* Only the thread that opens or closes a card uses it, and the caller lets one do so at a time. */
static struct list open_buses = LIST_INITIALIZER(open_buses);

static struct vfio *vfio_of(struct bus *bus)
{
	return container_of(bus, struct vfio, bus);
}

/* Gives the ioctl's result, or a negative errno. */
static int control(int fd, unsigned long request, void *argument)
{
	int result;

	do
		result = ioctl(fd, request, argument);
	while (result < 0 && errno == EINTR);
	return result < 0 ? -errno : result;
}

static int refuse_to(const struct vfio *vfio, int error, const char *action)
{
	return refuse(-error, "%s: cannot %s: %s", vfio->bus.card.pci.text, action,
		      strerrordesc_np(-error));
}

static int open_container(struct vfio *vfio)
{
	vfio->container = fd_keep(open(CONTAINER_PATH, O_RDWR | O_CLOEXEC));
	if (vfio->container < 0)
		return refuse_to(vfio, -errno, "open " CONTAINER_PATH);
	if (control(vfio->container, VFIO_GET_API_VERSION, NULL) != VFIO_API_VERSION)
		return refuse(ENOTSUP, "the kernel's VFIO has an unknown version");
	if (control(vfio->container, VFIO_CHECK_EXTENSION, (void *)VFIO_TYPE1v2_IOMMU) <= 0)
		return refuse(ENOTSUP, "VFIO has no type1 IOMMU; run `modprobe vfio_iommu_type1`");
	return 0;
}

/* Its place among the ConnectX functions of its group, which is the same in every process. */
static int count_member(const char *name, void *context)
{
	struct vfio *vfio = context;
	struct sysfs_function member;
	struct pci_address pci;

	if (!strcmp(name, vfio->bus.card.pci.text) || pci_parse(name, &pci) ||
	    sysfs_function(&pci, &member) || !sysfs_product(&member))
		return 0;
	vfio->slices++;
	vfio->slice += strcmp(name, vfio->bus.card.pci.text) < 0;
	return 0;
}

static int find_group(struct vfio *vfio)
{
	const char *address = vfio->bus.card.pci.text;
	char number[16];
	int error = sysfs_link(number, sizeof(number), SYSFS_DEVICES "/%s/iommu_group", address);

	if (error)
		return refuse_to(vfio, error, "find its IOMMU group");
	vfio->group_number = (int)strtol(number, NULL, 10);
	vfio->slices = 1;
	return sysfs_each(count_member, vfio, SYSFS_DEVICES "/%s/iommu_group/devices", address);
}

static int open_group(struct vfio *vfio)
{
	const char *address = vfio->bus.card.pci.text;
	char path[32];

	snprintf(path, sizeof(path), "/dev/vfio/%d", vfio->group_number);
	vfio->group = fd_keep(open(path, O_RDWR | O_CLOEXEC));
	if (vfio->group < 0 && errno == EBUSY)
		return refuse(EBUSY,
			      "%s: %s is in use; an IOMMU group has one owner at a time, which can "
			      "be `bareverbs share`",
			      address, path);
	return vfio->group < 0 ? refuse_to(vfio, -errno, "open its group in /dev/vfio") : 0;
}

static int attach_group(struct vfio *vfio)
{
	struct vfio_group_status status = { .argsz = sizeof(status) };
	const char *address = vfio->bus.card.pci.text;
	int error = control(vfio->group, VFIO_GROUP_GET_STATUS, &status);

	if (error)
		return refuse_to(vfio, error, "query its group");
	if (!(status.flags & VFIO_GROUP_FLAGS_VIABLE))
		return refuse(EBUSY, "%s: bind every device of its IOMMU group to vfio-pci",
			      address);
	error = control(vfio->group, VFIO_GROUP_SET_CONTAINER, &vfio->container);
	if (error)
		return refuse_to(vfio, error, "put its group in a container");
	error = control(vfio->container, VFIO_SET_IOMMU, (void *)VFIO_TYPE1v2_IOMMU);
	if (error == -EPERM)
		return refuse(EPERM,
			      "%s: the IOMMU does not remap interrupts; enable that in the "
			      "machine's firmware, or with intremap=on in a guest",
			      address);
	return error ? refuse_to(vfio, error, "attach it to the IOMMU") : 0;
}

static int join_group(struct vfio *vfio)
{
	list_for_each(sibling, &open_buses, struct vfio, link) {
		if (sibling->group_number != vfio->group_number || bus_inherited(&sibling->bus) ||
		    sibling->slice == vfio->slice)
			continue;
		vfio->container = fd_keep(fcntl(sibling->container, F_DUPFD_CLOEXEC, 0));
		if (vfio->container >= 0)
			vfio->group = fd_keep(fcntl(sibling->group, F_DUPFD_CLOEXEC, 0));
		return vfio->group < 0 ? refuse_to(vfio, -errno, "share its group") : 0;
	}
	return open_container(vfio) ?: open_group(vfio) ?: attach_group(vfio);
}

static int add_range(struct vfio *vfio, uint64_t first, uint64_t last)
{
	const uint64_t size = align_down((last - first) / vfio->slices, vfio->bus.page_size);
	struct pci_window gap;
	int error = 0;

	if (first > last || !size || vfio->range_count == MOST_RANGES)
		return 0;
	first += vfio->slice * size;
	if (vfio->slice + 1 < vfio->slices)
		last = first + size - 1;
	gap = vfio->ranges[vfio->range_count++] = (struct pci_window){ first, last };
	while (!error && windows_find_gap(&vfio->windows, &gap)) {
		error = bus_add_iova_range(&vfio->bus, gap.first, gap.last);
		if (gap.last == last)
			break;
		gap = (struct pci_window){ gap.last + 1, last };
	}
	return error;
}

/* The kernel aligns these to four bytes only. */
static int add_ranges(struct vfio *vfio, const uint8_t *capability, size_t room)
{
	struct vfio_iommu_type1_info_cap_iova_range header;
	struct vfio_iova_range range;
	size_t offset = sizeof(header);
	int error = 0;

	memcpy(&header, capability, sizeof(header));
	for (; header.nr_iovas-- && offset + sizeof(range) <= room && !error;
	     offset += sizeof(range)) {
		memcpy(&range, capability + offset, sizeof(range));
		error = add_range(vfio, range.start, range.end);
	}
	return error;
}

static int read_iommu(struct vfio *vfio)
{
	union {
		struct vfio_iommu_type1_info info;
		uint8_t bytes[2 * KIB];
	} reply = { .bytes = { 0 } };
	const size_t last = sizeof(reply) - sizeof(struct vfio_iommu_type1_info_cap_iova_range);
	struct vfio_iommu_type1_info_dma_avail capability;
	struct bus *bus = &vfio->bus;
	size_t offset;
	int error;

	windows_read(&bus->card.pci, &vfio->windows);
	reply.info.argsz = sizeof(reply);
	error = control(vfio->container, VFIO_IOMMU_GET_INFO, &reply);
	if (error)
		return refuse_to(vfio, error, "query the IOMMU");
	if (reply.info.flags & VFIO_IOMMU_INFO_PGSIZES)
		bus->page_size =
			max_u64(bus->page_size, reply.info.iova_pgsizes & -reply.info.iova_pgsizes);

	bus->mapping_limit = DEFAULT_MAPPING_LIMIT;
	offset = reply.info.flags & VFIO_IOMMU_INFO_CAPS ? reply.info.cap_offset : 0;
	while (offset && offset <= last && !error) {
		memcpy(&capability, reply.bytes + offset, sizeof(capability));
		if (capability.header.id == VFIO_IOMMU_TYPE1_INFO_DMA_AVAIL)
			bus->mapping_limit = capability.avail;
		if (capability.header.id == VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE)
			error = add_ranges(vfio, reply.bytes + offset, sizeof(reply) - offset);
		offset = capability.header.next > offset ? capability.header.next : 0;
	}
	if (error || bus->iova.areas)
		return error;
	return add_range(vfio, DEFAULT_FIRST_IOVA, DEFAULT_LAST_IOVA);
}

static int query_device(struct vfio *vfio)
{
	struct vfio_device_info info = { .argsz = sizeof(info) };
	struct vfio_region_info config = { .argsz = sizeof(config),
					   .index = VFIO_PCI_CONFIG_REGION_INDEX };
	int error = control(vfio->device, VFIO_DEVICE_GET_INFO, &info);

	if (!error)
		error = control(vfio->device, VFIO_DEVICE_GET_REGION_INFO, &config);
	if (error)
		return refuse_to(vfio, error, "query the device");
	vfio->resettable = info.flags & VFIO_DEVICE_FLAGS_RESET;
	vfio->config_offset = config.offset;
	return 0;
}

static int open_device(struct vfio *vfio)
{
	int fd = control(vfio->group, VFIO_GROUP_GET_DEVICE_FD, vfio->bus.card.pci.text);

	/* The kernel resets the function here, and sets close-on-exec itself. */
	if (fd < 0)
		return refuse_to(vfio, fd, "open the device");
	vfio->device = fd_keep(fd);
	return query_device(vfio);
}

static int map_bar(struct vfio *vfio)
{
	struct vfio_region_info region = { .argsz = sizeof(region),
					   .index = VFIO_PCI_BAR0_REGION_INDEX };
	int error = control(vfio->device, VFIO_DEVICE_GET_REGION_INFO, &region);
	void *bar;

	if (error)
		return refuse_to(vfio, error, "query its registers");
	if (!(region.flags & VFIO_REGION_INFO_FLAG_MMAP))
		return refuse_to(vfio, -ENOTSUP, "map its registers");
	bar = mmap(NULL, region.size, PROT_READ | PROT_WRITE, MAP_SHARED, vfio->device,
		   (off_t)region.offset);
	if (bar == MAP_FAILED)
		return refuse_to(vfio, -errno, "map its registers");
	vfio->bus.bar = bar;
	vfio->bus.bar_size = region.size;

	/* A child's copy of the mapping would keep the device open. */
	if (madvise(bar, region.size, MADV_DONTFORK))
		return refuse_to(vfio, -errno, "hide its registers from children");
	return 0;
}

/* Connects @count interrupts from @start to the same @eventfd. */
static int set_irqs(struct vfio *vfio, uint32_t index, uint32_t start, uint32_t count, int eventfd)
{
	const struct vfio_irq_set header = {
		.argsz = sizeof(header) + count * sizeof(int32_t),
		.flags = VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER,
		.index = index,
		.start = start,
		.count = count,
	};
	int32_t request[sizeof(header) / sizeof(int32_t) + BUS_MAX_VECTORS];

	memcpy(request, &header, sizeof(header));
	for (uint32_t i = 0; i < count; i++)
		request[sizeof(header) / sizeof(int32_t) + i] = eventfd;
	return control(vfio->device, VFIO_DEVICE_SET_IRQS, request);
}

static int count_irqs(struct vfio *vfio, uint32_t index)
{
	struct vfio_irq_info info = { .argsz = sizeof(info), .index = index };
	int error = control(vfio->device, VFIO_DEVICE_GET_IRQ_INFO, &info);

	return error ? error : (int)min_u64(info.count, BUS_MAX_VECTORS);
}

/* The first request fixes the number of vectors, so it asks for all, with nothing connected. */
static int enable_vectors(struct vfio *vfio)
{
	int count = count_irqs(vfio, VFIO_PCI_MSIX_IRQ_INDEX);

	while (count > 0) {
		/* A kernel that is short of vectors answers with the number that it has. */
		int available = set_irqs(vfio, VFIO_PCI_MSIX_IRQ_INDEX, 0, count, -1);

		if (!available) {
			vfio->bus.vectors = count;
			return 0;
		}
		count = available < count ? available : 0;
	}
	return refuse_to(vfio, count ? count : -ENOSPC, "enable its MSI-X vectors");
}

static int connect_notice(struct vfio *vfio, uint32_t index, int *fd)
{
	int error, count = count_irqs(vfio, index);

	/* Only PCI Express functions report errors. */
	if (!count || count == -EINVAL)
		return 0;
	if (count < 0)
		return refuse_to(vfio, count, "query its notices");
	*fd = fd_keep(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	error = *fd < 0 ? -errno : set_irqs(vfio, index, 0, 1, *fd);
	return error ? refuse_to(vfio, error, "ask for the kernel's notices") : 0;
}

static int connect_notices(struct vfio *vfio)
{
	int error = connect_notice(vfio, VFIO_PCI_ERR_IRQ_INDEX, &vfio->bus.error_fd);

	return error ? error : connect_notice(vfio, VFIO_PCI_REQ_IRQ_INDEX, &vfio->bus.request_fd);
}

static void close_once(int *fd)
{
	if (fd_release(*fd))
		close(*fd);
	*fd = -1;
}

static void vfio_abandon(struct bus *bus)
{
	struct vfio *vfio = vfio_of(bus);

	list_remove(&vfio->link);
	close_once(&vfio->device);
	close_once(&vfio->group);
	close_once(&vfio->container);
	close_once(&bus->error_fd);
	close_once(&bus->request_fd);
}

static int vfio_unmap(struct bus *bus, uint64_t iova, uint64_t length, uint64_t *unmapped)
{
	struct vfio_iommu_type1_dma_unmap request = {
		.argsz = sizeof(request),
		.iova = iova,
		.size = length,
	};
	int error = control(vfio_of(bus)->container, VFIO_IOMMU_UNMAP_DMA, &request);

	*unmapped = request.size;
	return error;
}

/* A container that is shared outlives the bus, and would keep whatever is still mapped. */
static void empty_slice(struct vfio *vfio)
{
	for (uint64_t unmapped; vfio->range_count; vfio->range_count--) {
		const struct pci_window *range = &vfio->ranges[vfio->range_count - 1];
		const uint64_t first = align_up(range->first, vfio->bus.page_size);

		vfio_unmap(&vfio->bus, first,
			   align_down(range->last - first + 1, vfio->bus.page_size), &unmapped);
	}
}

static void vfio_close(struct bus *bus)
{
	if (vfio_of(bus)->slices > 1)
		empty_slice(vfio_of(bus));
	if (bus->bar)
		munmap(bus->bar, bus->bar_size);
	bus->bar = NULL;
	vfio_abandon(bus);
}

/* The state of the machine usually says more than the errno of the call that met it. */
static int explain(struct bus *bus, int error)
{
	char reason[256];
	int obstacle;

	snprintf(reason, sizeof(reason), "%s", log_reason());
	vfio_close(bus);
	obstacle = diagnose_card(&bus->card.pci);
	return obstacle ? obstacle : refuse(-error, "%s", reason);
}

/* The device's descriptor keeps its group open, and in the container. */
static int borrow(struct vfio *vfio, const struct bus_loan *loan)
{
	struct bus *bus = &vfio->bus;

	bus->page_size = loan->page_size;
	bus->vectors = loan->vectors;
	bus->mapping_limit = loan->mapping_limit;
	memcpy(bus->owner, loan->owner, sizeof(bus->owner));
	vfio->container = fd_keep_copy(loan->container);
	vfio->device = vfio->container < 0 ? -1 : fd_keep_copy(loan->device);
	if (vfio->device < 0)
		return refuse_to(vfio, -errno, "keep its descriptors");
	return query_device(vfio) ?: map_bar(vfio);
}

void vfio_descriptors(struct bus *bus, int *container, int *device)
{
	*container = vfio_of(bus)->container;
	*device = vfio_of(bus)->device;
}

static int vfio_open(struct bus *bus)
{
	static int (*const steps[])(struct vfio *) = {
		find_group, join_group,	    read_iommu,	     open_device,
		map_bar,    enable_vectors, connect_notices,
	};
	struct vfio *vfio = vfio_of(bus);
	int error = 0;

	vfio->container = vfio->group = vfio->device = -1;
	list_init(&vfio->link);
	if (bus->loan)
		return borrow(vfio, bus->loan);
	for (size_t i = 0; i < ARRAY_SIZE(steps) && !error; i++)
		error = steps[i](vfio);
	if (error)
		return explain(bus, error);
	list_append(&open_buses, &vfio->link);
	return 0;
}

static int vfio_reset(struct bus *bus)
{
	struct vfio *vfio = vfio_of(bus);
	int error = vfio->resettable ? control(vfio->device, VFIO_DEVICE_RESET, NULL) : -ENOTSUP;

	return error ? refuse_to(vfio, error, "reset it") : 0;
}

static int config_result(struct vfio *vfio, ssize_t done, size_t length)
{
	if (done == (ssize_t)length)
		return 0;
	return refuse_to(vfio, done < 0 ? -errno : -EIO, "reach its configuration space");
}

static int vfio_config_read(struct bus *bus, uint32_t offset, void *data, size_t length)
{
	struct vfio *vfio = vfio_of(bus);
	off_t at = (off_t)(vfio->config_offset + offset);

	return config_result(vfio, pread(vfio->device, data, length, at), length);
}

static int vfio_config_write(struct bus *bus, uint32_t offset, const void *data, size_t length)
{
	struct vfio *vfio = vfio_of(bus);
	off_t at = (off_t)(vfio->config_offset + offset);

	return config_result(vfio, pwrite(vfio->device, data, length, at), length);
}

static int vfio_set_interrupt(struct bus *bus, unsigned int vector, int eventfd)
{
	int error = set_irqs(vfio_of(bus), VFIO_PCI_MSIX_IRQ_INDEX, vector, 1, eventfd);

	return error ? refuse_to(vfio_of(bus), error, "connect an MSI-X vector") : 0;
}

static int vfio_map(struct bus *bus, uint64_t iova, void *memory, uint64_t length, bool writable)
{
	struct vfio_iommu_type1_dma_map request = {
		.argsz = sizeof(request),
		.flags = VFIO_DMA_MAP_FLAG_READ | (writable ? VFIO_DMA_MAP_FLAG_WRITE : 0),
		.vaddr = (uintptr_t)memory,
		.iova = iova,
		.size = length,
	};

	return control(vfio_of(bus)->container, VFIO_IOMMU_MAP_DMA, &request);
}

const struct bus_ops bus_vfio = {
	.name = "vfio",
	.size = sizeof(struct vfio),
	.open = vfio_open,
	.close = vfio_close,
	.abandon = vfio_abandon,
	.reset = vfio_reset,
	.config_read = vfio_config_read,
	.config_write = vfio_config_write,
	.set_interrupt = vfio_set_interrupt,
	.map = vfio_map,
	.unmap = vfio_unmap,
};
