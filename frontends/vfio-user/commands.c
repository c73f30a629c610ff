/* SPDX-License-Identifier: MIT */
/* What each command does. No region can be mapped, so the model sees every access, in order. */
#include <inttypes.h>

#include "frontends/eventfd.h"
#include "frontends/vfio-user/client.h"
#include "util/log.h"

#define DMA_PAGE 4096

static const uint64_t region_sizes[VFIO_PCI_NUM_REGIONS] = {
	[VFIO_PCI_BAR0_REGION_INDEX] = MODEL_BAR_SIZE,
	[VFIO_PCI_CONFIG_REGION_INDEX] = MODEL_CONFIG_SIZE,
};

/* A PCI Express function has an error interrupt, though this one never raises it. */
static const uint32_t irq_counts[VFIO_PCI_NUM_IRQS] = {
	[VFIO_PCI_MSIX_IRQ_INDEX] = MODEL_VECTORS,
	[VFIO_PCI_ERR_IRQ_INDEX] = 1,
};

/* The client's capabilities concern only messages that a server starts, and we start none. */
static int version(struct client *client, struct message *message)
{
	struct vfio_user_version *theirs = &message->body.version;
	char *text = (char *)message->body.bytes + sizeof(*theirs);

	if (theirs->major != VFIO_USER_MAJOR)
		return refuse(ENOTSUP, "the client speaks version %u.%u, and the server %d.%d",
			      theirs->major, theirs->minor, VFIO_USER_MAJOR, VFIO_USER_MINOR);
	theirs->minor = min_u64(theirs->minor, VFIO_USER_MINOR);
	snprintf(text, MESSAGE_MAX_DATA,
		 "{\"capabilities\":{\"max_msg_fds\":%d,\"max_data_xfer_size\":%d,\"pgsizes\":%d}}",
		 MESSAGE_MAX_FDS, MESSAGE_MAX_DATA, DMA_PAGE);
	message->length = sizeof(*theirs) + strlen(text) + 1;
	client->greeted = true;
	return 0;
}

static int check_range(uint64_t iova, uint64_t size)
{
	if (!size || (iova | size) % DMA_PAGE || iova + size - 1 < iova)
		return refuse(EINVAL, "%#" PRIx64 " bytes at %#" PRIx64 " are not a run of pages",
			      size, iova);
	return 0;
}

static int dma_map(struct client *client, struct message *message)
{
	const struct vfio_user_dma_map *map = &message->body.map;
	bool read = map->flags & VFIO_DMA_MAP_FLAG_READ,
	     write = map->flags & VFIO_DMA_MAP_FLAG_WRITE;
	int error = check_range(map->iova, map->size);

	message->length = 0;
	if (error)
		return error;
	if (!read && !write)
		return refuse(EINVAL, "the mapping allows neither reads nor writes");

	if (message->fd_count)
		return memory_map(client, message->fds[0], map);

	/* Read-only memory and frame buffers come without a file, and no driver offers them. */
	if (!map->iova && write)
		memory_warn_unshared(&client->memory);
	return 0;
}

static int dma_unmap(struct client *client, struct message *message)
{
	const struct vfio_user_dma_unmap *unmap = &message->body.unmap;

	message->length = sizeof(*unmap);
	if (unmap->flags & ~VFIO_DMA_UNMAP_FLAG_ALL)
		return refuse(ENOTSUP, "flags %#x are not supported", unmap->flags);
	if (unmap->flags)
		return memory_unmap(client, 0, UINT64_MAX);
	return check_range(unmap->iova, unmap->size)
		       ?: memory_unmap(client, unmap->iova, unmap->size);
}

static int get_info(struct client *client, struct message *message)
{
	message->length = sizeof(message->body.device);
	message->body.device = (struct vfio_user_device_info){
		.argsz = message->length,
		.flags = VFIO_DEVICE_FLAGS_PCI | VFIO_DEVICE_FLAGS_RESET,
		.num_regions = VFIO_PCI_NUM_REGIONS,
		.num_irqs = VFIO_PCI_NUM_IRQS,
	};
	return 0;
}

static int get_region_info(struct client *client, struct message *message)
{
	const uint32_t access = VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE;
	uint32_t index = message->body.region.index;

	if (index >= VFIO_PCI_NUM_REGIONS)
		return refuse(EINVAL, "there is no region %u", index);
	message->length = sizeof(message->body.region);
	message->body.region = (struct vfio_region_info){
		.argsz = message->length,
		.flags = region_sizes[index] ? access : 0,
		.index = index,
		.size = region_sizes[index],
	};
	return 0;
}

static int get_irq_info(struct client *client, struct message *message)
{
	uint32_t index = message->body.irq.index;

	if (index >= VFIO_PCI_NUM_IRQS)
		return refuse(EINVAL, "there is no kind of interrupt %u", index);
	message->length = sizeof(message->body.irq);
	message->body.irq = (struct vfio_irq_info){
		.argsz = message->length,
		.flags = VFIO_IRQ_INFO_EVENTFD,
		.index = index,
		.count = irq_counts[index],
	};
	return 0;
}

/* @fds is NULL to disconnect. */
static int connect_vectors(struct host *host, uint32_t start, uint32_t count, const int *fds)
{
	for (uint32_t i = 0; fds && i < count; i++)
		if (!is_eventfd(fds[i]))
			return refuse(EINVAL, "the descriptor for vector %u is no eventfd",
				      start + i);
	for (uint32_t i = 0; i < count; i++) {
		int error = host_set_interrupt(host, start + i, fds ? fds[i] : -1);

		if (error)
			return error;
	}
	return 0;
}

static int set_irqs(struct client *client, struct message *message)
{
	const struct vfio_user_irq_set *set = &message->body.irq_set;
	bool disable =
		set->flags == (VFIO_IRQ_SET_ACTION_TRIGGER | VFIO_IRQ_SET_DATA_NONE) && !set->count;

	message->length = 0;
	if (set->index >= VFIO_PCI_NUM_IRQS ||
	    (uint64_t)set->start + set->count > irq_counts[set->index])
		return refuse(EINVAL, "there are not %u interrupts of kind %u from %u on",
			      set->count, set->index, set->start);
	if (!disable && set->flags != (VFIO_IRQ_SET_ACTION_TRIGGER | VFIO_IRQ_SET_DATA_EVENTFD))
		return refuse(ENOTSUP, "flags %#x are not supported", set->flags);
	if (message->fd_count && message->fd_count != set->count)
		return refuse(EINVAL, "%u descriptors came for %u interrupts", message->fd_count,
			      set->count);
	if (set->index != VFIO_PCI_MSIX_IRQ_INDEX)
		return 0;
	if (disable)
		return connect_vectors(client->host, 0, MODEL_VECTORS, NULL);
	return connect_vectors(client->host, set->start, set->count,
			       message->fd_count ? message->fds : NULL);
}

static int check_access(const struct vfio_user_access *access)
{
	uint64_t size = access->region < VFIO_PCI_NUM_REGIONS ? region_sizes[access->region] : 0;

	if (access->count > MESSAGE_MAX_DATA)
		return refuse(EINVAL, "%u bytes are more than %d", access->count, MESSAGE_MAX_DATA);
	if (access->offset >= size || access->count > size - access->offset)
		return refuse(EINVAL, "%u bytes at %#" PRIx64 " lie outside region %u",
			      access->count, access->offset, access->region);
	return 0;
}

static int region_read(struct client *client, struct message *message)
{
	const struct vfio_user_access *access = &message->body.access;
	void *data = message->body.bytes + sizeof(*access);
	int error = check_access(access);

	if (error)
		return error;
	if (access->region == VFIO_PCI_CONFIG_REGION_INDEX)
		host_config_read(client->host, access->offset, data, access->count);
	else
		host_bar_read(client->host, access->offset, data, access->count);
	message->length = sizeof(*access) + access->count;
	return 0;
}

static int region_write(struct client *client, struct message *message)
{
	const struct vfio_user_access *access = &message->body.access;
	const void *data = message->body.bytes + sizeof(*access);
	int error = check_access(access);

	if (error)
		return error;
	if (message->length != sizeof(*access) + access->count)
		return refuse(EINVAL, "%zu bytes came for a write of %u",
			      message->length - sizeof(*access), access->count);
	if (access->region == VFIO_PCI_CONFIG_REGION_INDEX)
		host_config_write(client->host, access->offset, data, access->count);
	else
		host_bar_write(client->host, access->offset, data, access->count);
	message->length = sizeof(*access);
	return 0;
}

static int reset(struct client *client, struct message *message)
{
	host_reset(client->host);
	message->length = 0;
	return 0;
}

#define COMMAND(name, run, least) [VFIO_USER_##name] = { #name, run, least }

static const struct command {
	const char *name;
	int (*run)(struct client *client, struct message *message);
	size_t least; /* bytes in the body */
} commands[] = {
	COMMAND(VERSION, version, sizeof(struct vfio_user_version)),
	COMMAND(DMA_MAP, dma_map, sizeof(struct vfio_user_dma_map)),
	COMMAND(DMA_UNMAP, dma_unmap, sizeof(struct vfio_user_dma_unmap)),
	COMMAND(DEVICE_GET_INFO, get_info, sizeof(struct vfio_user_device_info)),
	COMMAND(DEVICE_GET_REGION_INFO, get_region_info, sizeof(struct vfio_region_info)),
	COMMAND(DEVICE_GET_IRQ_INFO, get_irq_info, sizeof(struct vfio_irq_info)),
	COMMAND(DEVICE_SET_IRQS, set_irqs, sizeof(struct vfio_user_irq_set)),
	COMMAND(REGION_READ, region_read, sizeof(struct vfio_user_access)),
	COMMAND(REGION_WRITE, region_write, sizeof(struct vfio_user_access)),
	COMMAND(DEVICE_RESET, reset, 0),
};

int command_run(struct client *client)
{
	struct message *message = &client->message;
	unsigned int number = message->header.command;
	const struct command *command = number < ARRAY_SIZE(commands) ? &commands[number] : NULL;
	int error;

	if (!command || !command->run)
		return refuse(ENOTSUP, "command %u is not supported", number);
	if (client->greeted == (number == VFIO_USER_VERSION))
		return refuse(EINVAL, "%s: VERSION comes first, and once", command->name);
	if (message->length < command->least)
		return refuse(EINVAL, "%s: the body has %zu bytes, and needs %zu", command->name,
			      message->length, command->least);
	error = command->run(client, message);
	return error ? refuse(-error, "%s: %s", command->name, log_reason()) : 0;
}

void command_undo_all(struct client *client)
{
	host_reset(client->host);
	connect_vectors(client->host, 0, MODEL_VECTORS, NULL);
	memory_unmap(client, 0, UINT64_MAX);
	client->memory.warned = false;
}
