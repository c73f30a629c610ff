/* SPDX-License-Identifier: MIT */
/* What all buses share: the PCI function, its registers, and its address space. */
#include "bus/bus.h"

#include <inttypes.h>
#include <linux/pci_regs.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "bus/dma.h"
#include "bus/glance.h"
#include "bus/loan.h"
#include "util/heap.h"
#include "util/log.h"

/* A stray null or small address from the card should meet the IOMMU, and no buffer. */
#define LOWEST_IOVA (2 * MIB)

/*
 * A borrower leases addresses in multiples of the first, and keeps them. What is as large as the
 * second has a lease of its own. A thousand first leases fit the narrowest IOMMU, of 39 bits.
 */
#define LEASE_STEP (256 * MIB)
#define OWN_LEASE GIB

_Thread_local bool bus_glancing;

static atomic_uint forks;

static void count_fork(void)
{
	atomic_fetch_add_explicit(&forks, 1, memory_order_relaxed);
}

/* Handlers run in a child in the order of their registration, and others ask bus_inherited(). */
__attribute__((constructor(101))) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, count_fork);
}

bool bus_inherited(const struct bus *bus)
{
	return bus->forks != atomic_load_explicit(&forks, memory_order_relaxed);
}

static int refuse_child(const struct bus *bus)
{
	return refuse(EIO, "%s belongs to the process that opened it", bus->card.name);
}

static int config_read16(struct bus *bus, uint32_t offset, uint16_t *value)
{
	uint16_t raw = UINT16_MAX;
	int error = bus->ops->config_read(bus, offset, &raw, sizeof(raw));

	*value = le16toh(raw);
	return error;
}

static int change_command(struct bus *bus, uint16_t set, uint16_t clear)
{
	uint16_t command;
	int error = config_read16(bus, PCI_COMMAND, &command);

	if (error)
		return error;
	command = htole16((command | set) & ~clear);
	return bus->ops->config_write(bus, PCI_COMMAND, &command, sizeof(command));
}

static int identify(struct bus *bus)
{
	uint16_t vendor;
	int error = config_read16(bus, PCI_VENDOR_ID, &vendor);

	if (error)
		return error;
	if (vendor == UINT16_MAX)
		return refuse(ENODEV, "%s does not answer on the PCI bus", bus->card.pci.text);
	if (vendor != PCI_VENDOR_MELLANOX)
		return refuse(ENODEV, "%s is not a ConnectX: its vendor is 0x%04x",
			      bus->card.pci.text, vendor);
	error = config_read16(bus, PCI_DEVICE_ID, &bus->device_id);
	if (error)
		return error;
	return bus->ops->config_read(bus, PCI_REVISION_ID, &bus->revision, sizeof(bus->revision));
}

static void release(struct bus *bus)
{
	dma_pool_destroy(bus);
	bus->ops->close(bus);
	space_release(&bus->iova);
	pthread_mutex_destroy(&bus->iova_lock);
	heap_free(bus);
}

int bus_open_lent(const struct bus_card *card, struct bus_loan *loan, struct bus **result)
{
	struct bus *bus = heap_alloc(card->ops->size);
	int error;

	if (!bus)
		return refuse(ENOMEM, "out of memory");
	bus->ops = card->ops;
	bus->card = *card;
	bus->loan = loan;
	bus->page_size = sysconf(_SC_PAGESIZE);
	bus->error_fd = bus->request_fd = -1;
	bus->forks = atomic_load(&forks);
	pthread_mutex_init(&bus->iova_lock, NULL);

	error = bus->ops->open(bus);
	if (!error)
		error = identify(bus);
	if (!error)
		error = dma_pool_create(bus);
	if (!error && !loan)
		error = change_command(bus, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER, 0);
	if (error) {
		release(bus);
		return error;
	}
	*result = bus;
	return 0;
}

int bus_open(const struct bus_card *card, struct bus **bus)
{
	return bus_open_lent(card, NULL, bus);
}

void bus_close(struct bus *bus)
{
	bus_stop_dma(bus);
	release(bus);
}

void bus_abandon(struct bus *bus)
{
	bus->ops->abandon(bus);
}

void bus_stop_dma(struct bus *bus)
{
	uint16_t command;

	if (bus->loan && bus->loan->stop_dma(bus->loan, bus))
		return;

	/* PCIe ordering: the completion of this read cannot pass the card's earlier writes. */
	if (change_command(bus, 0, PCI_COMMAND_MASTER) ||
	    config_read16(bus, PCI_COMMAND, &command) ||
	    (command != UINT16_MAX && command & PCI_COMMAND_MASTER))
		bus_reset(bus);
}

int bus_reset(struct bus *bus)
{
	return bus->ops->reset(bus);
}

int bus_set_interrupt(struct bus *bus, unsigned int vector, int eventfd)
{
	if (bus_inherited(bus))
		return refuse_child(bus);
	return bus->ops->set_interrupt(bus, vector, eventfd);
}

uint32_t bus_read32(struct bus *bus, size_t offset)
{
	uint32_t raw;

	if (bus_inherited(bus))
		return UINT32_MAX;
	if (bus->bar)
		raw = __atomic_load_n((volatile uint32_t *)(bus->bar + offset), __ATOMIC_ACQUIRE);
	else
		bus->ops->read(bus, offset, &raw, sizeof(raw));
	dma_rmb();
	return be32toh(raw);
}

void bus_write32(struct bus *bus, size_t offset, uint32_t value)
{
	uint32_t raw = htobe32(value);

	if (bus_inherited(bus))
		return;
	dma_mb();
	if (bus->bar)
		__atomic_store_n((volatile uint32_t *)(bus->bar + offset), raw, __ATOMIC_RELEASE);
	else
		bus->ops->write(bus, offset, &raw, sizeof(raw));
}

void bus_write64(struct bus *bus, size_t offset, uint32_t first, uint32_t second)
{
	uint64_t raw = htobe64((uint64_t)first << 32 | second);

	if (bus_inherited(bus))
		return;
	dma_wmb();
	if (bus->bar)
		__atomic_store_n((volatile uint64_t *)(bus->bar + offset), raw, __ATOMIC_RELEASE);
	else
		bus->ops->write(bus, offset, &raw, sizeof(raw));
}

void bus_read_dwords(struct bus *bus, size_t offset, void *data, size_t length)
{
	if (bus_inherited(bus) || !length)
		return;
	if (!bus->bar)
		bus->ops->read(bus, offset, data, length);
	for (size_t done = 0; bus->bar && done < length; done += sizeof(uint32_t)) {
		const uint32_t raw = *(volatile uint32_t *)(bus->bar + offset + done);

		memcpy((uint8_t *)data + done, &raw, sizeof(raw));
	}
	dma_rmb();
}

void bus_write_dwords(struct bus *bus, size_t offset, const void *data, size_t length)
{
	if (bus_inherited(bus) || !length)
		return;
	if (!bus->bar)
		bus->ops->write(bus, offset, data, length);
	for (size_t done = 0; bus->bar && done < length; done += sizeof(uint32_t)) {
		uint32_t raw;

		memcpy(&raw, (const uint8_t *)data + done, sizeof(raw));
		*(volatile uint32_t *)(bus->bar + offset + done) = raw;
	}
	dma_wmb();
}

int bus_expose(struct bus *bus, size_t offset, void **page)
{
	if (bus_inherited(bus))
		return refuse_child(bus);
	if (!bus->bar)
		return bus->ops->expose(bus, offset, page);
	*page = bus->bar + offset;
	return 0;
}

void bus_conceal(struct bus *bus, size_t offset)
{
	if (!bus->bar && !bus_inherited(bus))
		bus->ops->conceal(bus, offset);
}

int bus_add_iova_range(struct bus *bus, uint64_t first, uint64_t last)
{
	uint64_t end = align_down(last == UINT64_MAX ? last : last + 1, bus->page_size);
	uint64_t start = max_u64(first, LOWEST_IOVA);

	if (start >= end || align_up(start, bus->page_size) == end)
		return 0;
	if (space_add_area(&bus->iova, align_up(start, bus->page_size), end))
		return refuse(ENOMEM, "out of memory");
	return 0;
}

static int take_iova(struct bus *bus, uint64_t length, uint64_t align, uint64_t phase,
		     uint64_t *iova)
{
	int error;

	pthread_mutex_lock(&bus->iova_lock);
	error = space_alloc(&bus->iova, length, align, phase, iova);
	pthread_mutex_unlock(&bus->iova_lock);
	return error;
}

/* The new area starts at the alignment and phase that are wanted, so the request fits. */
static int lease_more(struct bus *bus, uint64_t length, uint64_t align, uint64_t phase,
		      uint64_t *iova)
{
	const uint64_t size = align_up(length, LEASE_STEP);
	uint64_t start;
	int error = bus->loan->lease(bus->loan, size, align, phase, &start);

	if (error)
		return error;
	pthread_mutex_lock(&bus->iova_lock);
	error = space_add_area(&bus->iova, start, start + size)
			?: space_alloc(&bus->iova, length, align, phase, iova);
	pthread_mutex_unlock(&bus->iova_lock);
	return error ? refuse(ENOMEM, "out of memory") : 0;
}

int bus_iova_alloc(struct bus *bus, uint64_t length, uint64_t align, uint64_t phase, uint64_t *iova)
{
	int error;

	if (bus_inherited(bus))
		return refuse_child(bus);
	if (!length || (length | phase) & (bus->page_size - 1))
		return refuse(EINVAL, "address space comes in whole pages of %zu bytes",
			      bus->page_size);
	align = max_u64(align, bus->page_size);
	if (bus->loan && length >= OWN_LEASE)
		return bus->loan->lease(bus->loan, length, align, phase, iova);
	error = take_iova(bus, length, align, phase, iova);
	if (error == -ENOSPC && bus->loan)
		return lease_more(bus, length, align, phase, iova);
	if (error == -ENOSPC)
		return refuse(ENOMEM,
			      "the IOMMU's address space has no room for %" PRIu64
			      " more bytes; register less memory",
			      length);
	return error ? refuse(ENOMEM, "out of memory") : 0;
}

void bus_iova_free(struct bus *bus, uint64_t iova, uint64_t length)
{
	if (bus_inherited(bus))
		return;
	if (bus->loan && length >= OWN_LEASE) {
		bus->loan->end_lease(bus->loan, iova, length);
		return;
	}
	pthread_mutex_lock(&bus->iova_lock);
	space_free(&bus->iova, iova, length);
	pthread_mutex_unlock(&bus->iova_lock);
}

static int refuse_pinning(const struct bus *bus, uint64_t length)
{
	char limit[32] = "unlimited";
	struct rlimit memlock;

	if (!getrlimit(RLIMIT_MEMLOCK, &memlock) && memlock.rlim_cur != RLIM_INFINITY)
		snprintf(limit, sizeof(limit), "%" PRIu64 " KiB", (uint64_t)memlock.rlim_cur / KIB);
	return refuse(ENOMEM,
		      "cannot pin %" PRIu64 " KiB on top of %" PRIu64
		      " KiB: memory is short, or RLIMIT_MEMLOCK (%s) is reached; raise it with "
		      "`ulimit -l`, or grant CAP_IPC_LOCK",
		      length / KIB, atomic_load(&bus->mapped_bytes) / KIB, limit);
}

static int refuse_mapping(const struct bus *bus, int error, void *memory, uint64_t length,
			  bool writable)
{
	if (error == -ENOMEM)
		return refuse_pinning(bus, length);
	if (error == -ENOSPC)
		return refuse(ENOSPC,
			      "VFIO allows %" PRIu32 " DMA mappings, and all are in use; register "
			      "fewer, larger regions, or raise vfio_iommu_type1's dma_entry_limit",
			      bus->mapping_limit);
	if (error == -EFAULT)
		return refuse(EFAULT,
			      "cannot pin %" PRIu64 " bytes at %p, in pages of %zu KiB: not all of "
			      "them are %s memory",
			      length, memory, bus->page_size / KIB,
			      writable ? "writable" : "readable");
	return refuse(-error, "cannot map %" PRIu64 " bytes at %p for DMA: %s", length, memory,
		      strerrordesc_np(-error));
}

int bus_map(struct bus *bus, uint64_t iova, void *memory, uint64_t length, bool writable)
{
	int error;

	if (bus_inherited(bus))
		return refuse_child(bus);
	error = bus->ops->map(bus, iova, memory, length, writable);
	if (error)
		return refuse_mapping(bus, error, memory, length, writable);
	atomic_fetch_add_explicit(&bus->mapped_bytes, length, memory_order_relaxed);
	return 0;
}

int bus_unmap(struct bus *bus, uint64_t iova, uint64_t length)
{
	uint64_t unmapped = 0;
	int error;

	/* The child shares the container: it would take its parent's mappings away. */
	if (bus_inherited(bus))
		return 0;
	error = bus->ops->unmap(bus, iova, length, &unmapped);
	if (error)
		return refuse(-error, "cannot unmap %" PRIu64 " bytes at IOVA 0x%" PRIx64 ": %s",
			      length, iova, strerrordesc_np(-error));
	atomic_fetch_sub_explicit(&bus->mapped_bytes, unmapped, memory_order_relaxed);
	return 0;
}

int bus_unmap_lent(struct bus *bus, uint64_t iova, uint64_t length)
{
	uint64_t unmapped;
	int error = bus->ops->unmap(bus, iova, length, &unmapped);

	return error ? refuse(-error, "cannot unmap a client's memory: %s", strerrordesc_np(-error))
		     : 0;
}
