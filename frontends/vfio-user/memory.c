/* SPDX-License-Identifier: MIT */
/* The files that hold a client's memory. They stay mapped until it leaves. */
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "frontends/vfio-user/client.h"
#include "util/log.h"

/* A file that has grown, or has become writable, is mapped again. */
static bool covers(const struct memory_file *file, const struct stat *status, uint64_t end,
		   bool write)
{
	return file->device == status->st_dev && file->inode == status->st_ino &&
	       file->size >= end && (file->writable || !write);
}

static int map_file(struct memory_file *file, int fd, const struct stat *status, bool write)
{
	file->device = status->st_dev;
	file->inode = status->st_ino;
	file->size = (size_t)status->st_size;
	file->base = mmap(NULL, file->size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	file->writable = file->base != MAP_FAILED;
	if (!file->writable && !write)
		file->base = mmap(NULL, file->size, PROT_READ, MAP_SHARED, fd, 0);
	if (file->base == MAP_FAILED)
		return refuse(errno, "cannot map the file: %s", strerror(errno));

	/* A guest's memory is its own, and would swell a core file by gigabytes. */
	madvise(file->base, file->size, MADV_DONTDUMP);
	return 0;
}

int memory_find(struct memory *memory, int fd, uint64_t offset, uint64_t size, bool write,
		void **address)
{
	struct memory_file *file = memory->files, *unused = file + memory->count;
	struct stat status;
	uint64_t end;

	if (fstat(fd, &status) || !S_ISREG(status.st_mode))
		return refuse(EINVAL, "the descriptor is not of a file");
	if (__builtin_add_overflow(offset, size, &end) || end > (uint64_t)status.st_size)
		return refuse(EINVAL, "%#" PRIx64 " bytes at %#" PRIx64 " run past the file's end",
			      size, offset);

	while (file < unused && !covers(file, &status, end, write))
		file++;
	if (file == unused) {
		int error = memory->count == MEMORY_MAX_FILES
				    ? refuse(ENOSPC, "memory may lie in %d files at most",
					     MEMORY_MAX_FILES)
				    : map_file(file, fd, &status, write);

		if (error)
			return error;
		memory->count++;
	}
	*address = file->base + offset;
	return 0;
}

void memory_release(struct memory *memory)
{
	for (unsigned int i = 0; i < memory->count; i++)
		munmap(memory->files[i].base, memory->files[i].size);
	memory->count = 0;
}
