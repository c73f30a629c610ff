/* SPDX-License-Identifier: MIT */
/* Size classes carved from anonymous mappings; large blocks get a mapping each. */
#include "util/heap.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "util/base.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define SANITIZED 1
#endif
#endif

static atomic_size_t live_blocks;

#ifdef SANITIZED

/* A sanitizer can only check the blocks that it hands out itself. */
static void *take(size_t size)
{
	return calloc(1, size ? size : 1);
}

static void give_back(void *block)
{
	free(block);
}

#else

#define LOG_SMALLEST 6
#define LOG_LARGEST 16
#define LOG_STEPS 2 /* four classes to each doubling */
#define CLASSES (((LOG_LARGEST - LOG_SMALLEST) << LOG_STEPS) + 1)
#define ARENA_SIZE MIB

struct header {
	size_t size; /* with this header */
	struct header *next_free;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the three below */
static struct header *free_blocks[CLASSES];
static char *arena;
static size_t arena_left;

static void *map(size_t size)
{
	void *p = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return p == MAP_FAILED ? NULL : p;
}

/* Rounds *@size up to its class. */
static unsigned int size_class(size_t *size)
{
	unsigned int log, step;

	if (*size <= 1 << LOG_SMALLEST) {
		*size = 1 << LOG_SMALLEST;
		return 0;
	}
	log = log2_down(*size - 1);
	step = log - LOG_STEPS;
	*size = align_up(*size, (size_t)1 << step);
	return ((log - LOG_SMALLEST) << LOG_STEPS) + (*size >> step) - (1 << LOG_STEPS);
}

static struct header *carve(size_t size)
{
	if (arena_left < size) {
		char *fresh = map(ARENA_SIZE);

		if (!fresh)
			return NULL;
		arena = fresh;
		arena_left = ARENA_SIZE;
	}
	arena_left -= size;
	return (struct header *)(arena + arena_left);
}

static struct header *take_small(size_t *size)
{
	unsigned int class = size_class(size);
	struct header *header;

	pthread_mutex_lock(&lock);
	header = free_blocks[class];
	if (header)
		free_blocks[class] = header->next_free;
	else
		header = carve(*size);
	pthread_mutex_unlock(&lock);
	return header ? memset(header, 0, *size) : NULL;
}

static void *take(size_t size)
{
	struct header *header;

	if (__builtin_add_overflow(size, sizeof(*header), &size))
		return NULL;
	header = size <= 1 << LOG_LARGEST ? take_small(&size) : map(size);
	if (!header)
		return NULL;
	header->size = size;
	return header + 1;
}

static void give_back(void *block)
{
	struct header *header = (struct header *)block - 1;
	unsigned int class;

	if (header->size > 1 << LOG_LARGEST) {
		munmap(header, header->size);
		return;
	}
	class = size_class(&header->size);
	pthread_mutex_lock(&lock);
	header->next_free = free_blocks[class];
	free_blocks[class] = header;
	pthread_mutex_unlock(&lock);
}

static void lock_for_fork(void)
{
	pthread_mutex_lock(&lock);
}

static void unlock_after_fork(void)
{
	pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void survive_fork(void)
{
	pthread_atfork(lock_for_fork, unlock_after_fork, unlock_after_fork);
}

#endif

void *heap_alloc(size_t size)
{
	void *block = take(size);

	if (block)
		atomic_fetch_add_explicit(&live_blocks, 1, memory_order_relaxed);
	return block;
}

void heap_free(void *block)
{
	if (!block)
		return;
	atomic_fetch_sub_explicit(&live_blocks, 1, memory_order_relaxed);
	give_back(block);
}

size_t heap_blocks(void)
{
	return atomic_load_explicit(&live_blocks, memory_order_relaxed);
}
