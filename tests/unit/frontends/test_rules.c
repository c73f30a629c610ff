/* SPDX-License-Identifier: MIT */
/* VFIO's rules. Every case runs on the emulation, and in the guest on Linux itself. */
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/wait.h>

#include "tests/unit/frontends/rig.h"

#define MSIX VFIO_PCI_MSIX_IRQ_INDEX
#define IOVA (UINT64_C(1) << 32)
#define MSI_WINDOW UINT64_C(0xfee00000)

static uint32_t group_flags(int group)
{
	struct vfio_group_status status = { .argsz = sizeof(status) };

	assert_return_code(ioctl(group, VFIO_GROUP_GET_STATUS, &status), errno);
	return status.flags;
}

static void the_steps_of_opening_have_an_order(void **state)
{
	struct vfio_iommu_type1_info info = { .argsz = sizeof(info) };
	int container = open_container(), other = open_container(), group = open_group(), device;

	assert_int_equal(ioctl(container, VFIO_GET_API_VERSION), VFIO_API_VERSION);
	assert_int_equal(ioctl(container, VFIO_CHECK_EXTENSION, VFIO_TYPE1v2_IOMMU), 1);
	assert_int_equal(ioctl(container, VFIO_CHECK_EXTENSION, VFIO_SPAPR_TCE_IOMMU), 0);
	assert_int_equal(group_flags(group), VFIO_GROUP_FLAGS_VIABLE);
	assert_fails(ioctl(container, VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU), EINVAL);
	assert_fails(ioctl(group, VFIO_GROUP_UNSET_CONTAINER), EINVAL);
	assert_fails(ioctl(group, VFIO_GROUP_GET_DEVICE_FD, card_address()), EINVAL);
	assert_fails(ioctl(group, VFIO_GROUP_SET_CONTAINER, &(int){ -1 }), EBADF);
	assert_fails(ioctl(group, VFIO_GROUP_SET_CONTAINER, &group), EINVAL);

	assert_int_equal(ioctl(group, VFIO_GROUP_SET_CONTAINER, &container), 0);
	assert_true(group_flags(group) & VFIO_GROUP_FLAGS_CONTAINER_SET);
	assert_fails(ioctl(group, VFIO_GROUP_SET_CONTAINER, &other), EINVAL);
	assert_fails(ioctl(container, VFIO_IOMMU_GET_INFO, &info), EINVAL);
	assert_fails(ioctl(group, VFIO_GROUP_GET_DEVICE_FD, card_address()), EINVAL);
	assert_fails(ioctl(other, VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU), EINVAL);
	assert_fails(ioctl(container, VFIO_SET_IOMMU, VFIO_SPAPR_TCE_IOMMU), ENODEV);

	assert_int_equal(ioctl(container, VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU), 0);
	assert_fails(ioctl(container, VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU), EINVAL);
	assert_fails(ioctl(other, VFIO_IOMMU_GET_INFO, &info), EINVAL);
	assert_fails(ioctl(group, VFIO_GROUP_GET_DEVICE_FD, "0000:77:00.0"), ENODEV);
	device = ioctl(group, VFIO_GROUP_GET_DEVICE_FD, card_address());
	assert_int_equal(fcntl(device, F_GETFD), FD_CLOEXEC);
	assert_fails(ioctl(group, VFIO_GROUP_UNSET_CONTAINER), EBUSY);
	assert_fails(ioctl(group, VFIO_DEVICE_RESET), ENOTTY);
	assert_fails(ioctl(device, VFIO_GET_API_VERSION), ENOTTY);

	close(device);
	assert_int_equal(ioctl(group, VFIO_GROUP_UNSET_CONTAINER), 0);
	assert_fails(ioctl(container, VFIO_IOMMU_GET_INFO, &info), EINVAL);
	close(group);
	close(other);
	close(container);
}

static void the_group_is_busy_while_anything_refers_to_it(void **state)
{
	struct rig *rig = *state;
	int copy = dup(rig->device);

	assert_fails(open(group_path(), O_RDWR), EBUSY);
	close(rig->container);
	close(rig->group);
	close(rig->device);
	rig->container = rig->group = -1;
	rig->device = copy;
	assert_fails(open(group_path(), O_RDWR), EBUSY);
	assert_int_equal(config_read(rig, PCI_VENDOR_ID), 0x15b3);

	/* A part of a mapping is enough, and the card still works through it. */
	close(copy);
	rig->device = -1;
	munmap(rig->bar + 2 * PAGE, rig->bar_size - 2 * PAGE);
	assert_fails(open(group_path(), O_RDWR), EBUSY);
	assert_true(card_is_fresh(rig));
	munmap(rig->bar, 2 * PAGE);
	rig->bar = NULL;
	close(open_group());
}

static void a_forked_child_keeps_the_group_busy_and_tears_nothing_down(void **state)
{
	struct rig *rig = *state;
	int leash[2], status;
	pid_t child;
	char byte;

	assert_true(card_is_fresh(rig));
	child = fork();
	if (!child) {
		bool busy = open(group_path(), O_RDWR) < 0 && errno == EBUSY;

		rig_close(rig);
		_exit(!busy);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	assert_false(card_is_fresh(rig));

	assert_int_equal(pipe(leash), 0);
	child = fork();
	if (!child) {
		close(leash[1]);
		_exit(read(leash[0], &byte, 1) != 0);
	}
	rig_close(rig);
	assert_fails(open(group_path(), O_RDWR), EBUSY);
	close(leash[0]);
	close(leash[1]);
	assert_int_equal(waitpid(child, &status, 0), child);
	*rig = rig_open();
	assert_true(card_is_fresh(rig));
}

static uint32_t find_capability(const struct rig *rig, uint8_t id)
{
	uint32_t at = config_read(rig, PCI_CAPABILITY_LIST) & 0xff;

	while (at && (config_read(rig, at) & 0xff) != id)
		at = config_read(rig, at) >> 8;
	assert_int_not_equal(at, 0);
	return at;
}

static void every_kind_of_reset_gives_a_fresh_card(void **state)
{
	struct rig *rig = *state;
	uint32_t control = find_capability(rig, PCI_CAP_ID_EXP) + PCI_EXP_DEVCTL;

	assert_true(card_is_fresh(rig));
	assert_false(card_is_fresh(rig));

	/* The mappings and the command register outlive these two. */
	assert_int_equal(ioctl(rig->device, VFIO_DEVICE_RESET), 0);
	assert_true(card_is_fresh(rig));
	config_write(rig, control, config_read(rig, control) | PCI_EXP_DEVCTL_BCR_FLR);
	assert_true(card_is_fresh(rig));

	rig_close(rig);
	*rig = rig_open();
	assert_true(card_is_fresh(rig));
}

static void the_iommu_leaves_out_the_interrupt_window(void **state)
{
	const struct rig *rig = *state;
	uint8_t bytes[sizeof(struct vfio_iommu_type1_info_cap_iova_range) +
		      2 * sizeof(struct vfio_iova_range)];
	struct vfio_iommu_type1_info_cap_iova_range header;
	struct vfio_iova_range ranges[2];

	assert_int_equal(
		iommu_capability(rig, VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE, bytes, sizeof(bytes)),
		PAGE);
	memcpy(&header, bytes, sizeof(header));
	memcpy(ranges, bytes + sizeof(header), sizeof(ranges));
	assert_int_equal(header.nr_iovas, 2);
	assert_int_equal(ranges[0].end, MSI_WINDOW - 1);
	assert_int_equal(ranges[1].start, MSI_WINDOW + MIB);

	assert_fails(dma_map(rig, MSI_WINDOW, rig->queue, PAGE, READ_WRITE), EINVAL);
	assert_fails(dma_map(rig, ranges[1].end + 1, rig->queue, PAGE, READ_WRITE), EINVAL);
	assert_int_equal(dma_map(rig, ranges[1].end + 1 - PAGE, rig->queue, PAGE, READ_WRITE), 0);
}

static void bad_mappings_are_refused(void **state)
{
	const struct rig *rig = *state;
	char *memory = pages(2 * PAGE, PROT_READ | PROT_WRITE), *constant = pages(PAGE, PROT_READ);
	struct vfio_iommu_type1_dma_map cut_short = { 8, READ_WRITE, (uintptr_t)memory, IOVA,
						      PAGE };

	assert_int_equal(mappings_left(rig), 65535 - 1);
	assert_fails(ioctl(rig->container, VFIO_IOMMU_MAP_DMA, &cut_short), EINVAL);
	assert_fails(dma_map(rig, IOVA, memory, 0, READ_WRITE), EINVAL);
	assert_fails(dma_map(rig, IOVA, memory, PAGE, 0), EINVAL);
	assert_fails(dma_map(rig, IOVA, memory, PAGE, READ_WRITE | 1 << 8), EINVAL);
	assert_fails(dma_map(rig, IOVA + 1, memory, PAGE, READ_WRITE), EINVAL);
	assert_fails(dma_map(rig, IOVA, memory + 1, PAGE, READ_WRITE), EINVAL);
	assert_fails(dma_map(rig, -PAGE, memory, 2 * PAGE, READ_WRITE), EINVAL);
	assert_fails(dma_map(rig, QUEUE_IOVA - PAGE, memory, 2 * PAGE, READ_WRITE), EEXIST);
	assert_fails(dma_map(rig, IOVA, constant, PAGE, READ_WRITE), EFAULT);
	munmap(memory + PAGE, PAGE);
	assert_fails(dma_map(rig, IOVA, memory, 2 * PAGE, READ_WRITE), EFAULT);
	assert_int_equal(mappings_left(rig), 65535 - 1);

	assert_int_equal(dma_map(rig, IOVA, constant, PAGE, VFIO_DMA_MAP_FLAG_READ), 0);
	assert_int_equal(mappings_left(rig), 65535 - 2);
	munmap(memory, PAGE);
	munmap(constant, PAGE);
}

static void an_unmapping_takes_whole_mappings(void **state)
{
	const struct rig *rig = *state;

	assert_int_equal(dma_map(rig, IOVA, rig->queue, 2 * PAGE, READ_WRITE), 0);
	assert_int_equal(dma_map(rig, IOVA + 4 * PAGE, rig->queue, PAGE, READ_WRITE), 0);
	assert_fails(dma_unmap(rig, IOVA, PAGE, 0), EINVAL);
	assert_fails(dma_unmap(rig, IOVA + PAGE, 8 * PAGE, 0), EINVAL);
	assert_fails(dma_unmap(rig, IOVA, 0, 0), EINVAL);
	assert_fails(dma_unmap(rig, IOVA, 2 * PAGE + 1, 0), EINVAL);
	assert_fails(dma_unmap(rig, 0, UINT64_MAX, 0), EINVAL);
	assert_fails(dma_unmap(rig, IOVA, 0, VFIO_DMA_UNMAP_FLAG_ALL), EINVAL);
	assert_int_equal(dma_unmap(rig, IOVA + 2 * PAGE, PAGE, 0), 0);
	assert_int_equal(dma_unmap(rig, IOVA, 8 * PAGE, 0), 3 * PAGE);
	assert_int_equal(dma_unmap(rig, 0, 0, VFIO_DMA_UNMAP_FLAG_ALL), 64 * KIB);
	assert_int_equal(mappings_left(rig), 65535);
}

static void the_first_version_unmaps_all_of_a_mapping_or_none(void **state)
{
	struct rig rig = { .container = open_container(), .group = open_group(), .device = -1 };
	void *memory = pages(2 * PAGE, PROT_READ | PROT_WRITE);

	assert_int_equal(ioctl(rig.group, VFIO_GROUP_SET_CONTAINER, &rig.container), 0);
	assert_int_equal(ioctl(rig.container, VFIO_SET_IOMMU, VFIO_TYPE1_IOMMU), 0);
	for (uint64_t i = 0; i < 3; i++)
		assert_int_equal(dma_map(&rig, IOVA + 4 * PAGE * i, memory, 2 * PAGE, READ_WRITE),
				 0);
	assert_fails(dma_unmap(&rig, IOVA + PAGE, 0, 0), EINVAL);
	assert_fails(dma_unmap(&rig, IOVA + 1, PAGE, 0), EINVAL);
	assert_fails(dma_unmap(&rig, IOVA, PAGE + 1, 0), EINVAL);
	assert_int_equal(dma_unmap(&rig, IOVA + PAGE, 16 * PAGE, 0), 0);
	assert_int_equal(dma_unmap(&rig, IOVA, PAGE, 0), 2 * PAGE);
	assert_int_equal(dma_unmap(&rig, IOVA, 9 * PAGE, 0), 4 * PAGE);
	assert_int_equal(mappings_left(&rig), 65535);
	rig_close(&rig);
	munmap(memory, 2 * PAGE);
}

static int set_irqs(const struct rig *rig, uint32_t data, uint32_t index, uint32_t start,
		    uint32_t count, int fd)
{
	uint32_t request[5 + 32] = { sizeof(request), data | VFIO_IRQ_SET_ACTION_TRIGGER, index,
				     start, count };

	for (size_t i = 5; i < ARRAY_SIZE(request); i++)
		request[i] = (uint32_t)fd;
	return ioctl(rig->device, VFIO_DEVICE_SET_IRQS, request);
}

static int connect_irqs(const struct rig *rig, uint32_t index, uint32_t start, uint32_t count,
			int fd)
{
	return set_irqs(rig, VFIO_IRQ_SET_DATA_EVENTFD, index, start, count, fd);
}

/* A count of 0 disables them all. */
static int raise_irqs(const struct rig *rig, uint32_t index, uint32_t start, uint32_t count)
{
	return set_irqs(rig, VFIO_IRQ_SET_DATA_NONE, index, start, count, 0);
}

static eventfd_t take_events(int fd)
{
	eventfd_t count;

	return eventfd_read(fd, &count) ? 0 : count;
}

static void the_first_call_fixes_the_number_of_vectors(void **state)
{
	const struct rig *rig = *state;
	struct vfio_irq_info info = { .argsz = sizeof(info), .index = MSIX };
	uint32_t flags = find_capability(rig, PCI_CAP_ID_MSIX) + PCI_MSIX_FLAGS;
	int events = eventfd(0, EFD_NONBLOCK);

	assert_int_equal(ioctl(rig->device, VFIO_DEVICE_GET_IRQ_INFO, &info), 0);
	assert_int_equal(info.flags, VFIO_IRQ_INFO_EVENTFD | VFIO_IRQ_INFO_NORESIZE);
	assert_int_equal(info.count, (config_read(rig, flags) & PCI_MSIX_FLAGS_QSIZE) + 1);
	assert_fails(raise_irqs(rig, MSIX, 0, 0), EINVAL);
	assert_fails(connect_irqs(rig, MSIX, 0, info.count + 1, -1), EINVAL);
	assert_fails(connect_irqs(rig, MSIX, 0, 1, rig->group), EINVAL);
	assert_fails(connect_irqs(rig, MSIX, 0, 1, 999), EBADF);
	assert_false(config_read(rig, flags) & PCI_MSIX_FLAGS_ENABLE);

	assert_int_equal(connect_irqs(rig, MSIX, 0, 2, -1), 0);
	assert_true(config_read(rig, flags) & PCI_MSIX_FLAGS_ENABLE);
	assert_fails(connect_irqs(rig, MSIX, 2, 1, events), EINVAL);
	assert_int_equal(connect_irqs(rig, MSIX, 1, 1, events), 0);
	assert_int_equal(raise_irqs(rig, MSIX, 0, 2), 0);
	assert_int_equal(take_events(events), 1);

	assert_int_equal(raise_irqs(rig, MSIX, 0, 0), 0);
	assert_false(config_read(rig, flags) & PCI_MSIX_FLAGS_ENABLE);
	assert_int_equal(connect_irqs(rig, MSIX, 0, 3, events), 0);
	assert_int_equal(raise_irqs(rig, MSIX, 0, 3), 0);
	assert_int_equal(take_events(events), 3);
	close(events);
}

static void errors_and_requests_each_have_an_eventfd(void **state)
{
	const struct rig *rig = *state;
	int events = eventfd(0, EFD_NONBLOCK);

	for (uint32_t index = VFIO_PCI_ERR_IRQ_INDEX; index <= VFIO_PCI_REQ_IRQ_INDEX; index++) {
		assert_fails(raise_irqs(rig, index, 0, 1), EINVAL);
		assert_fails(connect_irqs(rig, index, 0, 2, events), EINVAL);
		assert_fails(connect_irqs(rig, index, 0, 0, events), EINVAL);
		assert_int_equal(connect_irqs(rig, index, 0, 1, events), 0);
		assert_int_equal(raise_irqs(rig, index, 0, 1), 0);
		assert_int_equal(take_events(events), 1);
		assert_int_equal(connect_irqs(rig, index, 0, 1, -1), 0);
		assert_fails(raise_irqs(rig, index, 0, 1), EINVAL);
	}
	assert_fails(connect_irqs(rig, VFIO_PCI_NUM_IRQS, 0, 1, events), EINVAL);
	close(events);
}

static void regions_have_bounds(void **state)
{
	const struct rig *rig = *state;
	struct vfio_region_info info = { .argsz = sizeof(info), .index = VFIO_PCI_NUM_REGIONS };
	const off_t end = (off_t)rig->bar_size;
	uint8_t bytes[8];

	assert_fails(ioctl(rig->device, VFIO_DEVICE_GET_REGION_INFO, &info), EINVAL);
	assert_int_equal(pread(rig->device, bytes, 4, 0), 4);
	assert_int_equal(load_be32(bytes), dma_observe(rig->bar));
	assert_int_not_equal(load_be32(bytes), 0);
	assert_int_equal(pread(rig->device, bytes, 8, end - 4), 4);
	assert_fails(pread(rig->device, bytes, 4, end), EINVAL);
	assert_fails(pread(rig->device, bytes, 8, rig->config + PCI_CFG_SPACE_EXP_SIZE - 4),
		     EFAULT);
	assert_fails(pread(rig->group, bytes, 4, 0), EINVAL);

	assert_fails(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, rig->device, 0), EINVAL);
	assert_fails(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, rig->device, end), EINVAL);
	assert_fails(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, rig->device, rig->config), EINVAL);
	assert_fails(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, rig->group, 0), ENODEV);
}

static sigjmp_buf after_bus_error;

static void on_bus_error(int number)
{
	/* NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): it interrupts a plain load */
	siglongjmp(after_bus_error, 1);
}

static bool load_raises_bus_error(const void *address)
{
	struct sigaction previous;
	volatile bool raised = true;

	sigaction(SIGBUS, &(struct sigaction){ .sa_handler = on_bus_error }, &previous);
	if (!sigsetjmp(after_bus_error, 1)) {
		dma_observe(address);
		raised = false;
	}
	sigaction(SIGBUS, &previous, NULL);
	return raised;
}

static void the_bar_is_gone_while_memory_is_not_decoded(void **state)
{
	struct rig *rig = *state;
	uint32_t word;

	config_write(rig, PCI_COMMAND, 0);
	assert_true(load_raises_bus_error(rig->bar));
	assert_fails(pread(rig->device, &word, sizeof(word), 0), EIO);
	config_write(rig, PCI_COMMAND, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER);
	assert_false(load_raises_bus_error(rig->bar));
	assert_true(card_is_fresh(rig));
}

#define on_rig(test) cmocka_unit_test_setup_teardown(test, rig_setup, rig_teardown)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_steps_of_opening_have_an_order),
		on_rig(the_group_is_busy_while_anything_refers_to_it),
		on_rig(a_forked_child_keeps_the_group_busy_and_tears_nothing_down),
		on_rig(every_kind_of_reset_gives_a_fresh_card),
		on_rig(the_iommu_leaves_out_the_interrupt_window),
		on_rig(bad_mappings_are_refused),
		on_rig(an_unmapping_takes_whole_mappings),
		cmocka_unit_test(the_first_version_unmaps_all_of_a_mapping_or_none),
		on_rig(the_first_call_fixes_the_number_of_vectors),
		on_rig(errors_and_requests_each_have_an_eventfd),
		on_rig(regions_have_bounds),
		on_rig(the_bar_is_gone_while_memory_is_not_decoded),
	};

	cmocka_set_test_filter(argc > 1 ? argv[1] : NULL);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
