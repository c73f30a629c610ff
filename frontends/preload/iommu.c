/* SPDX-License-Identifier: MIT */
/* The IOMMU's ioctls. The host keeps the mappings, and the kernel's rules about them. */
#include "frontends/preload/iommu.h"

#include <pthread.h>

#include "frontends/preload/argument.h"
#include "util/log.h"

/* Guards the three below. A writer only swaps them: it opens and closes the host outside. */
static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
static struct host *host;
static ino_t owner;
static bool is_v1;

static void publish(struct host *new_host, ino_t container, bool v1)
{
	pthread_rwlock_wrlock(&lock);
	host = new_host;
	owner = container;
	is_v1 = v1;
	pthread_rwlock_unlock(&lock);
}

int iommu_create(ino_t container, bool first_version)
{
	struct host_settings settings;
	struct host *opened;
	int error = host_settings_read(&settings);

	settings.lasting = settings.local_driver = true;
	strcpy(settings.name, "vfio0");
	if (!error)
		error = host_open(&settings, &opened);
	if (error) {
		log_line("the modelled card did not start: %s", log_reason());
		return error;
	}
	publish(opened, container, first_version);
	return 0;
}

void iommu_destroy(void)
{
	struct host *closing = host;

	if (closing) {
		publish(NULL, 0, false);
		host_close(closing);
	}
}

void iommu_abandon(void)
{
	if (host)
		host_abandon(host);
	pthread_rwlock_init(&lock, NULL);
	publish(NULL, 0, false);
}

struct host *iommu_host(void)
{
	return host;
}

/* Lays the chain out as Linux 6.1 does, which does not pad a capability. Returns its size. */
static size_t describe(const struct host_iommu_info *facts, size_t base, uint8_t *chain)
{
	struct vfio_iommu_type1_info_dma_avail available = {
		.header = { VFIO_IOMMU_TYPE1_INFO_DMA_AVAIL, 1, base + sizeof(available) },
		.avail = facts->mappings_left,
	};
	struct vfio_iommu_type1_info_cap_iova_range ranges = {
		.header = { VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE, 1, 0 },
		.nr_iovas = facts->ranges,
	};
	uint8_t *end = mempcpy(chain, &available, sizeof(available));

	end = mempcpy(end, &ranges, sizeof(ranges));
	for (unsigned int i = 0; i < facts->ranges; i++) {
		struct vfio_iova_range range = { facts->range[i].first, facts->range[i].last };

		end = mempcpy(end, &range, sizeof(range));
	}
	return (size_t)(end - chain);
}

static int get_info(void *argument)
{
	struct vfio_iommu_type1_info info = { 0 };
	struct host_iommu_info facts;
	uint8_t chain[sizeof(struct vfio_iommu_type1_info_dma_avail) +
		      sizeof(struct vfio_iommu_type1_info_cap_iova_range) + sizeof(facts.range)];
	int error = argument_get(info, argument, iova_pgsizes);
	bool knows_chains;
	size_t size;

	if (error)
		return error;
	knows_chains = info.argsz >= SIZE_THROUGH(info, cap_offset);
	host_iommu_info(host, &facts);
	info.flags = VFIO_IOMMU_INFO_PGSIZES | VFIO_IOMMU_INFO_CAPS;
	info.iova_pgsizes = facts.page_size | ((2 * MIB | GIB) & -facts.page_size);

	size = describe(&facts, sizeof(info), chain);
	if (info.argsz < sizeof(info) + size)
		info.argsz = sizeof(info) + size;
	else if (argument_copy((char *)argument + sizeof(info), chain, size))
		return -EFAULT;
	else
		info.cap_offset = sizeof(info);
	return knows_chains ? argument_put(argument, info, cap_offset)
			    : argument_put(argument, info, iova_pgsizes);
}

static int map(void *argument)
{
	const uint32_t rights = VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE;
	struct vfio_iommu_type1_dma_map request;
	int error = argument_get(request, argument, size);

	if (error)
		return error;
	if (!request.flags || (request.flags & ~rights))
		return -EINVAL;
	return host_dma_map(host, request.iova, (void *)(uintptr_t)request.vaddr, request.size,
			    HOST_DMA_TYPE1 |
				    (request.flags & VFIO_DMA_MAP_FLAG_READ ? HOST_DMA_READ : 0) |
				    (request.flags & VFIO_DMA_MAP_FLAG_WRITE ? HOST_DMA_WRITE : 0));
}

/* The host checks a range, but would take the longest for a request to unmap all. */
static bool is_valid_unmap(const struct vfio_iommu_type1_dma_unmap *request)
{
	if (request->flags)
		return request->flags == VFIO_DMA_UNMAP_FLAG_ALL && !request->iova &&
		       !request->size;
	return request->size != UINT64_MAX;
}

/*
 * Where the second version refuses to split a mapping, the first succeeds: it unmaps nothing if the
 * range starts inside a mapping, and all of one that it ends inside (vfio_dma_do_unmap() in Linux).
 */
static int unmap_as_v1(uint64_t iova, uint64_t size, uint64_t *unmapped)
{
	struct host_iommu_info facts;
	uint64_t start, end;

	host_iommu_info(host, &facts);
	if (!size || iova + size - 1 < iova || (iova | size) % facts.page_size)
		return -EINVAL;
	*unmapped = 0;
	if (host_dma_find(host, iova, &start, &end) && start < iova)
		return 0;
	if (host_dma_find(host, iova + size - 1, &start, &end))
		size = end - iova;
	return host_dma_unmap(host, iova, size, unmapped);
}

static int unmap(void *argument)
{
	struct vfio_iommu_type1_dma_unmap request;
	int error = argument_get(request, argument, size);
	uint64_t unmapped;

	if (error)
		return error;
	if (!is_valid_unmap(&request))
		return -EINVAL;
	if (request.flags)
		error = host_dma_unmap(host, 0, UINT64_MAX, &unmapped);
	else if (is_v1)
		error = unmap_as_v1(request.iova, request.size, &unmapped);
	else
		error = host_dma_unmap(host, request.iova, request.size, &unmapped);
	if (error)
		return error;
	request.size = unmapped;
	return argument_put(argument, request, size);
}

int iommu_ioctl(ino_t container, unsigned int request, void *argument)
{
	int result = -ENOTTY;

	pthread_rwlock_rdlock(&lock);
	if (owner != container)
		result = -EINVAL;
	else if (request == VFIO_IOMMU_GET_INFO)
		result = get_info(argument);
	else if (request == VFIO_IOMMU_MAP_DMA)
		result = map(argument);
	else if (request == VFIO_IOMMU_UNMAP_DMA)
		result = unmap(argument);
	pthread_rwlock_unlock(&lock);
	return result;
}
