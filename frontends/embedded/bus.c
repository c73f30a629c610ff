/* SPDX-License-Identifier: MIT */
/* The bus to a modelled card in this process. It keeps the rules of VFIO. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "bus/bus.h"
#include "bus/glance.h"
#include "frontends/embedded/directory.h"
#include "model/host/host.h"
#include "prm/control.h"
#include "util/heap.h"
#include "util/log.h"

struct embedded {
	struct bus bus;
	struct host *host;
	struct embedded_directory directory;
	uint8_t *shadow; /* as large as the BAR; only its exposed pages are ever touched */
};

static struct embedded *embedded_of(struct bus *bus)
{
	return container_of(bus, struct embedded, bus);
}

static struct host *host_of(struct bus *bus)
{
	return embedded_of(bus)->host;
}

struct embedded_directory *embedded_directory_of(struct bus *bus)
{
	return &embedded_of(bus)->directory;
}

static int read_iommu(struct bus *bus)
{
	struct host_iommu_info info;
	int error = 0;

	host_iommu_info(host_of(bus), &info);
	bus->page_size = max_u64(bus->page_size, info.page_size);
	bus->mapping_limit = info.mappings + info.mappings_left;
	for (unsigned int i = 0; i < info.ranges && !error; i++)
		error = bus_add_iova_range(bus, info.range[i].first, info.range[i].last);
	return error;
}

static int embedded_open(struct bus *bus)
{
	struct embedded *embedded = embedded_of(bus);
	struct host_settings settings;
	struct host *host;
	void *shadow;
	int error = host_settings_read(&settings);

	if (error)
		return error;
	if (settings.faults.no_iommu)
		return refuse(ENODEV, "%s has no IOMMU, as the fault no-iommu asks",
			      bus->card.name);
	memcpy(settings.name, bus->card.name, sizeof(settings.name));
	settings.quiet = settings.lasting = settings.local_driver = true;
	if (bus_glancing)
		settings.stats = settings.pcap = NULL;
	error = host_open(&settings, &host);
	if (error)
		return error;
	embedded->host = host;
	embedded_directory_init(&embedded->directory, &settings);

	shadow = mmap(NULL, MODEL_BAR_SIZE, PROT_READ | PROT_WRITE,
		      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (shadow == MAP_FAILED)
		return refuse(ENOMEM, "out of memory");
	embedded->shadow = shadow;

	bus->bar_size = MODEL_BAR_SIZE;
	bus->vectors = min_u64(MODEL_VECTORS, BUS_MAX_VECTORS);
	bus->addresses = host_addresses(host, bus->address, BUS_MAX_ADDRESSES);
	host_spare_address(host, bus->spare_address);
	snprintf(bus->owner, sizeof(bus->owner), "%s", host_owner(host, &bus->request_fd));
	return read_iommu(bus);
}

static void embedded_close(struct bus *bus)
{
	struct embedded *embedded = embedded_of(bus);

	if (embedded->host)
		host_close(embedded->host);
	if (embedded->shadow)
		heap_unmap(embedded->shadow, MODEL_BAR_SIZE);
}

static void embedded_abandon(struct bus *bus)
{
	struct embedded *embedded = embedded_of(bus);

	if (embedded->host)
		host_abandon(embedded->host);
	embedded->host = NULL;
	embedded_directory_abandon(&embedded->directory);
}

static int embedded_reset(struct bus *bus)
{
	host_reset(host_of(bus));
	return 0;
}

static int embedded_config_read(struct bus *bus, uint32_t offset, void *data, size_t length)
{
	host_config_read(host_of(bus), offset, data, length);
	return 0;
}

static int embedded_config_write(struct bus *bus, uint32_t offset, const void *data, size_t length)
{
	host_config_write(host_of(bus), offset, data, length);
	return 0;
}

static int embedded_set_interrupt(struct bus *bus, unsigned int vector, int eventfd)
{
	return host_set_interrupt(host_of(bus), vector, eventfd);
}

static int embedded_map(struct bus *bus, uint64_t iova, void *memory, uint64_t length,
			bool writable)
{
	return host_dma_map(host_of(bus), iova, memory, length,
			    HOST_DMA_TYPE1 | HOST_DMA_READ | (writable ? HOST_DMA_WRITE : 0));
}

static int embedded_unmap(struct bus *bus, uint64_t iova, uint64_t length, uint64_t *unmapped)
{
	return host_dma_unmap(host_of(bus), iova, length, unmapped);
}

static bool embedded_find_neighbor(struct bus *bus, const uint8_t gid[16], uint8_t mac[6])
{
	return host_find_neighbor(host_of(bus), gid, mac);
}

static void embedded_read(struct bus *bus, size_t offset, void *data, size_t length)
{
	host_bar_read(host_of(bus), offset, data, length);
}

static void embedded_write(struct bus *bus, size_t offset, const void *data, size_t length)
{
	host_bar_write(host_of(bus), offset, data, length);
}

static bool embedded_idle(struct bus *bus)
{
	return host_of(bus) && host_poll(host_of(bus));
}

static void embedded_event_taken(struct bus *bus, uint32_t cqn)
{
	if (host_of(bus))
		host_event_taken(host_of(bus), cqn);
}

static void embedded_set_handler(struct bus *bus, unsigned int vector, bus_handler *handler,
				 void *argument)
{
	host_set_handler(host_of(bus), vector, handler, argument);
}

static int embedded_await(struct bus *bus, const atomic_uint *events, int fd)
{
	return host_await(host_of(bus), events, fd);
}

static int embedded_expose(struct bus *bus, size_t offset, void **page)
{
	*page = embedded_of(bus)->shadow + offset;
	return host_shadow(host_of(bus), offset, PRM_ADAPTER_PAGE_SIZE, *page);
}

static void embedded_conceal(struct bus *bus, size_t offset)
{
	host_shadow(host_of(bus), offset, PRM_ADAPTER_PAGE_SIZE, NULL);
	memset(embedded_of(bus)->shadow + offset, 0, PRM_ADAPTER_PAGE_SIZE);
}

const struct bus_ops bus_embedded = {
	.name = "model",
	.size = sizeof(struct embedded),
	.open = embedded_open,
	.close = embedded_close,
	.abandon = embedded_abandon,
	.reset = embedded_reset,
	.config_read = embedded_config_read,
	.config_write = embedded_config_write,
	.set_interrupt = embedded_set_interrupt,
	.map = embedded_map,
	.unmap = embedded_unmap,
	.find_neighbor = embedded_find_neighbor,
	.directory = &embedded_directory_ops,
	.read = embedded_read,
	.write = embedded_write,
	.idle = embedded_idle,
	.set_handler = embedded_set_handler,
	.await = embedded_await,
	.event_taken = embedded_event_taken,
	.expose = embedded_expose,
	.conceal = embedded_conceal,
};
