/* SPDX-License-Identifier: MIT */
/* Size classes carved from anonymous mappings; large blocks get a mapping each. */
#include "util/heap.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/intercept.h"
#include "util/sanitizer.h"

#define LOG_SMALLEST 6
#define LOG_LARGEST 16

struct header {
	size_t size; /* with this header */
	struct header *next_free;
};

static atomic_size_t live_blocks;

/* With a barred page on each side, or the kernel might merge it with memory of the program's. */
static void *map_apart(size_t size)
{
	size_t page = getpagesize();
	char *start;

	if (size > SIZE_MAX - 3 * page)
		return NULL;
	size = align_up(size, page);
	start = mmap(NULL, size + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (start == MAP_FAILED)
		return NULL;
	if (mprotect(start + page, size, PROT_READ | PROT_WRITE)) {
		heap_unmap(start, size + 2 * page);
		return NULL;
	}
	return start + page;
}

void heap_unmap(void *memory, size_t size)
{
	direct_call(SYS_munmap, memory, size);
}

/* LeakSanitizer, if it is there, must be told to look for pointers in a mapping. */
void __lsan_register_root_region(const void *memory, size_t size) __attribute__((weak));
void __lsan_unregister_root_region(const void *memory, size_t size) __attribute__((weak));

static struct header *take_large(size_t size)
{
	struct header *header = map_apart(size);

	if (header && __lsan_register_root_region)
		__lsan_register_root_region(header, size);
	return header;
}

static void give_large(struct header *header)
{
	size_t page = getpagesize();

	if (__lsan_unregister_root_region)
		__lsan_unregister_root_region(header, header->size);
	heap_unmap((char *)header - page, align_up(header->size, page) + 2 * page);
}

#if SANITIZING_ADDRESSES || SANITIZING_THREADS

/* A sanitizer can only check the blocks that it hands out itself. */
static struct header *take_small(size_t *size)
{
	return calloc(1, *size);
}

static void give_small(struct header *header)
{
	free(header);
}

#else

#define LOG_STEPS 2 /* four classes to each doubling */
#define CLASSES (((LOG_LARGEST - LOG_SMALLEST) << LOG_STEPS) + 1)
#define ARENA_SIZE MIB

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the three below */
static struct header *free_blocks[CLASSES];
static char *arena;
static size_t arena_left;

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
		char *fresh = map_apart(ARENA_SIZE);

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
	struct header *used, *fresh = NULL;

	pthread_mutex_lock(&lock);
	used = free_blocks[class];
	if (used)
		free_blocks[class] = used->next_free;
	else
		fresh = carve(*size);
	pthread_mutex_unlock(&lock);

	/* A fresh block is zero already. Most of a sparse table then never gets pages. */
	return used ? memset(used, 0, *size) : fresh;
}

static void give_small(struct header *header)
{
	unsigned int class = size_class(&header->size);

	pthread_mutex_lock(&lock);
	header->next_free = free_blocks[class];
	free_blocks[class] = header;
	pthread_mutex_unlock(&lock);
}

/*
 * fork() waits for malloc's lock, so ours must not be held across it. The child cannot know that
 * the lists are whole, and starts new ones.
 */
static void restart_in_child(void)
{
	pthread_mutex_init(&lock, NULL);
	memset(free_blocks, 0, sizeof(free_blocks));
	arena_left = 0;
}

__attribute__((constructor)) static void survive_fork(void)
{
	pthread_atfork(NULL, NULL, restart_in_child);
}

#endif

void *heap_alloc(size_t size)
{
	struct header *header;

	if (__builtin_add_overflow(size, sizeof(*header), &size))
		return NULL;
	header = size <= 1 << LOG_LARGEST ? take_small(&size) : take_large(size);
	if (!header)
		return NULL;
	header->size = size;
	atomic_fetch_add_explicit(&live_blocks, 1, memory_order_relaxed);
	return header + 1;
}

void heap_free(void *block)
{
	struct header *header;

	if (!block)
		return;
	header = (struct header *)block - 1;
	atomic_fetch_sub_explicit(&live_blocks, 1, memory_order_relaxed);
	if (header->size <= 1 << LOG_LARGEST)
		give_small(header);
	else
		give_large(header);
}

size_t heap_blocks(void)
{
	return atomic_load_explicit(&live_blocks, memory_order_relaxed);
}
