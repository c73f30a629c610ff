/* SPDX-License-Identifier: MIT */
/* Buffers are anonymous mappings, with room for whole pages of the IOMMU. */
#include "verbs/buffer.h"

#include <sys/mman.h>

#include "util/heap.h"

static int buffer_destroy(struct object *object)
{
	struct buffer *buffer = container_of(object, struct buffer, handle.object);

	handle_remove(&buffer->handle);
	munmap(buffer->mapping, buffer->mapping_size);
	heap_free(buffer);
	return 0;
}

static const struct object_type buffer_type = { .name = "buffer", .destroy = buffer_destroy };

int buffer_create(struct pd *pd, size_t size, struct buffer **result)
{
	const size_t page = pd->object.context->hca->bus->page_size;
	struct buffer *buffer;

	if (!size)
		return refuse(EINVAL, "a buffer cannot be empty");
	buffer = size <= PTRDIFF_MAX ? heap_alloc(sizeof(*buffer)) : NULL;
	if (!buffer)
		return out_of_memory();
	buffer->pd = pd;
	buffer->size = size;
	buffer->mapping_size = align_up(size, page) + page;
	buffer->mapping = mmap(NULL, buffer->mapping_size, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (buffer->mapping == MAP_FAILED) {
		heap_free(buffer);
		return out_of_memory();
	}
	buffer->memory = (void *)align_up((uintptr_t)buffer->mapping, page);
	handle_add(&buffer->handle, buffer, pd->object.context, &buffer_type);
	*result = buffer;
	return 0;
}

int buffer_check(const void *handle, const struct pd *pd, const void *memory, size_t length)
{
	const struct buffer *buffer = handle;
	uintptr_t offset;

	if (!handle_find(handle) || buffer->pd != pd)
		return refuse(EINVAL, "the buffer is not of this protection domain");
	offset = (uintptr_t)memory - (uintptr_t)buffer->memory;
	if (offset > buffer->size || length > buffer->size - offset)
		return refuse(EINVAL, "the range does not lie within the buffer");
	return 0;
}
