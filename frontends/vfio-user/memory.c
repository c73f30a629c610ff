/* SPDX-License-Identifier: MIT */
/* The files that hold a client's memory. Each stays mapped while any DMA address leads into it. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "frontends/vfio-user/client.h"
#include "util/heap.h"
#include "util/log.h"

/* DMA addresses that lead into one file. */
struct extent {
	struct range range;
	struct memory_file *file;
};

/*
 * QEMU sends a file even with share=off, when the guest writes to a private copy of it. Only the
 * client's own mappings show that, and a client in another PID namespace does not show them.
 */
static bool client_has_private_copy(int socket, const struct stat *status, uint64_t size)
{
	struct ucred peer;
	char path[32], *line = NULL;
	bool private = false, shared = false;
	size_t room = 0;
	FILE *maps;

	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }))
		return false;
	snprintf(path, sizeof(path), "/proc/%d/maps", peer.pid);
	maps = fopen(path, "re");
	if (!maps)
		return false;

	/* "start-end rwxp offset major:minor inode" */
	while (getline(&line, &room, maps) > 0) {
		char *rights, *device = strchr(line, ':');
		const char *inode = device ? strchr(device, ' ') : NULL;
		const uint64_t start = strtoull(line, &rights, 16);
		const uint64_t end = strtoull(rights + 1, &rights, 16);

		if (!inode || strtoull(inode, NULL, 10) != status->st_ino)
			continue;
		private |= end - start >= size && rights[2] == 'w' && rights[4] == 'p';
		shared |= rights[4] == 's';
	}
	free(line);
	fclose(maps);
	return private && !shared;
}

void memory_warn_unshared(struct memory *memory)
{
	if (!memory->warned)
		log_line("the card cannot reach the guest's memory; give QEMU "
			 "`-object memory-backend-memfd,share=on,...`");
	memory->warned = true;
}

/* A file that has grown, or has become writable, is mapped again. */
static bool covers(const struct memory_file *file, const struct stat *status, uint64_t end,
		   bool write)
{
	return file->device == status->st_dev && file->inode == status->st_ino &&
	       file->size >= end && (file->writable || !write);
}

static int map_file(struct memory *memory, int fd, const struct stat *status, bool write,
		    struct memory_file **result)
{
	struct memory_file *file;

	if (memory->count == MEMORY_MAX_FILES)
		return refuse(ENOSPC, "memory may lie in %d files at most", MEMORY_MAX_FILES);
	file = heap_alloc(sizeof(*file));
	if (!file)
		return refuse(ENOMEM, "out of memory");
	file->device = status->st_dev;
	file->inode = status->st_ino;
	file->size = (size_t)status->st_size;
	file->base = mmap(NULL, file->size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	file->writable = file->base != MAP_FAILED;
	if (!file->writable && !write)
		file->base = mmap(NULL, file->size, PROT_READ, MAP_SHARED, fd, 0);
	if (file->base == MAP_FAILED) {
		int error = refuse(errno ?: ENOMEM, "cannot map the file: %s", strerror(errno));

		heap_free(file);
		return error;
	}

	/* A guest's memory is its own, and would swell a core file by gigabytes. */
	madvise(file->base, file->size, MADV_DONTDUMP);
	file->extents = 1;
	*result = memory->files[memory->count++] = file;
	return 0;
}

static void put_file(struct memory *memory, struct memory_file *file)
{
	unsigned int place = 0;

	if (--file->extents)
		return;
	while (memory->files[place] != file)
		place++;
	memory->files[place] = memory->files[--memory->count];
	munmap(file->base, file->size);
	heap_free(file);
}

static int get_file(struct client *client, int fd, const struct vfio_user_dma_map *map,
		    struct memory_file **file)
{
	const bool write = map->flags & VFIO_DMA_MAP_FLAG_WRITE;
	struct memory *memory = &client->memory;
	struct stat status;
	uint64_t end;

	if (fstat(fd, &status) || !S_ISREG(status.st_mode))
		return refuse(EINVAL, "the descriptor is not of a file");
	if (__builtin_add_overflow(map->offset, map->size, &end) || end > (uint64_t)status.st_size)
		return refuse(EINVAL, "%#" PRIx64 " bytes at %#" PRIx64 " run past the file's end",
			      map->size, map->offset);

	for (unsigned int i = 0; i < memory->count; i++) {
		if (covers(memory->files[i], &status, end, write)) {
			*file = memory->files[i];
			(*file)->extents++;
			return 0;
		}
	}
	if (write && client_has_private_copy(client->socket, &status, map->size))
		memory_warn_unshared(memory);
	return map_file(memory, fd, &status, write, file);
}

int memory_map(struct client *client, int fd, const struct vfio_user_dma_map *map)
{
	const unsigned int rights = (map->flags & VFIO_DMA_MAP_FLAG_READ ? HOST_DMA_READ : 0) |
				    (map->flags & VFIO_DMA_MAP_FLAG_WRITE ? HOST_DMA_WRITE : 0);
	struct memory_file *file = NULL;
	struct extent *extent;
	int error = get_file(client, fd, map, &file);

	if (!file)
		return error;
	extent = heap_alloc(sizeof(*extent));
	error = extent ? host_dma_map(client->host, map->iova, file->base + map->offset, map->size,
				      rights)
		       : -ENOMEM;
	if (error) {
		heap_free(extent);
		put_file(&client->memory, file);
		return refuse(-error, "cannot map %#" PRIx64 " bytes at %#" PRIx64 ": %s",
			      map->size, map->iova, strerror(-error));
	}
	extent->range = (struct range){ .start = map->iova, .end = map->iova + map->size };
	extent->file = file;
	tree_insert(&client->memory.extents, &extent->range);
	return 0;
}

/* Makes two of the extent that has addresses on both sides of @iova, if there is one. */
static int split_at(struct memory *memory, uint64_t iova)
{
	struct range *lower =
		iova < UINT64_MAX ? tree_first(&memory->extents, iova, iova + 1) : NULL;
	struct extent *upper;

	if (!lower || lower->start == iova)
		return 0;
	upper = heap_alloc(sizeof(*upper));
	if (!upper)
		return refuse(ENOMEM, "out of memory");
	upper->range = (struct range){ .start = iova, .end = lower->end };
	upper->file = container_of(lower, struct extent, range)->file;
	upper->file->extents++;
	tree_remove(&memory->extents, lower);
	lower->end = iova;
	tree_insert(&memory->extents, lower);
	tree_insert(&memory->extents, &upper->range);
	return 0;
}

/* The specification has the server drop every reference to the memory before it replies. */
int memory_unmap(struct client *client, uint64_t iova, uint64_t size)
{
	const uint64_t end = iova + size < iova ? UINT64_MAX : iova + size;
	struct memory *memory = &client->memory;
	struct range *range;
	int error = split_at(memory, iova) ?: split_at(memory, end);

	error = error ?: host_dma_unmap(client->host, iova, size, NULL);
	while (!error && (range = tree_first(&memory->extents, iova, end))) {
		struct extent *extent = container_of(range, struct extent, range);

		tree_remove(&memory->extents, range);
		put_file(memory, extent->file);
		heap_free(extent);
	}
	return error;
}
