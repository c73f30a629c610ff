/* SPDX-License-Identifier: MIT */
/*
 * The allocator of the driver and the model, in place of malloc.
 *
 * A thread that frees memory under an on-demand region waits, perhaps with malloc's lock held, for
 * the card to forget those pages. Whoever holds a lock that this work needs must therefore never
 * wait for malloc. This heap has its own lock, and never holds it across an unmapping.
 */
#ifndef UTIL_HEAP_H
#define UTIL_HEAP_H

#include <stddef.h>

/* Zeroed and 16-byte aligned, or NULL. */
void *heap_alloc(size_t size) __attribute__((malloc, alloc_size(1)));
void heap_free(void *block);

/* munmap() for the library's own memory, past any interposed munmap(), its own included. */
void heap_unmap(void *memory, size_t size);

/* Blocks not yet freed. */
size_t heap_blocks(void);

static inline void *heap_array(size_t count, size_t size)
{
	size_t total;

	return __builtin_mul_overflow(count, size, &total) ? NULL : heap_alloc(total);
}

#endif
