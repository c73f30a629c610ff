/* SPDX-License-Identifier: MIT */
/*
 * DMA memory. A chunk is one IOMMU mapping: of memory that small buffers share, of one large
 * buffer, perhaps placed at its owner's addresses, or of the caller's memory. The pool's lock is
 * never held across a system call.
 */
#include "bus/dma.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/heap.h"
#include "util/list.h"
#include "util/log.h"

#define SMALLEST_BUFFER 64
#define LARGEST_ALIGNMENT (4 * KIB)
#define HUGE_PAGE (2 * MIB)

/*
 * The first shared chunk is as large as the largest shared buffer. The next ones start small and
 * double, to stay within a small RLIMIT_MEMLOCK. Once they add up to a huge page, each is one.
 */
#define LARGEST_SHARED (512 * KIB)
#define SHARED_STEP (128 * KIB)

enum chunk_kind { CHUNK_SHARED, CHUNK_WHOLE, CHUNK_BORROWED, CHUNK_PLACED };

struct dma_chunk {
	struct list link;
	enum chunk_kind kind;
	struct range iova;
	uint8_t *memory;
	size_t buffers; /* in a shared chunk */
};

struct dma_pool {
	pthread_mutex_t lock; /* guards all below, and the chunks' links and counts */
	struct list chunks;
	struct tree shared; /* by IOVA */
	struct space room; /* the free IOVAs of shared chunks */
	size_t shared_bytes;
	struct dma_chunk *idle; /* the largest empty chunk stays, or a loop would map and unmap */
};

static size_t chunk_size(const struct dma_chunk *chunk)
{
	return chunk->iova.end - chunk->iova.start;
}

/* An unmapped page follows each shared chunk, so that no buffer can span two of them. */
static size_t chunk_span(const struct bus *bus, enum chunk_kind kind, size_t size)
{
	return kind == CHUNK_SHARED ? size + bus->page_size : size;
}

/* Lets the IOMMU and the card use large pages. */
static uint64_t natural_alignment(size_t size)
{
	return min_u64(UINT64_C(1) << log2_down(size), HUGE_PAGE);
}

static void *map_memory(size_t size, size_t align)
{
	const size_t slack = align - (size_t)getpagesize();
	uint8_t *area = mmap(NULL, size + slack, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	size_t lead;

	if (area == MAP_FAILED)
		return NULL;
	lead = -(uintptr_t)area & (align - 1);
	if (lead)
		heap_unmap(area, lead);
	if (lead < slack)
		heap_unmap(area + lead + size, slack - lead);
	if (madvise(area + lead, size, MADV_DONTFORK)) {
		heap_unmap(area + lead, size);
		return NULL;
	}
	if (size >= HUGE_PAGE)
		madvise(area + lead, size, MADV_HUGEPAGE);
	return area + lead;
}

static void chunk_free_iova(struct bus *bus, const struct dma_chunk *chunk)
{
	if (chunk->kind != CHUNK_PLACED)
		bus_iova_free(bus, chunk->iova.start,
			      chunk_span(bus, chunk->kind, chunk_size(chunk)));
}

static int chunk_map(struct bus *bus, struct dma_chunk *chunk, size_t size, bool writable,
		     uint64_t align, uint64_t phase)
{
	size_t span = chunk_span(bus, chunk->kind, size);
	int error = chunk->kind == CHUNK_PLACED
			    ? 0
			    : bus_iova_alloc(bus, span, align, phase, &chunk->iova.start);

	if (error)
		return error;
	chunk->iova.end = chunk->iova.start + size;
	error = bus_map(bus, chunk->iova.start, chunk->memory, size, writable);
	if (error) {
		chunk_free_iova(bus, chunk);
		return error;
	}
	pthread_mutex_lock(&bus->pool->lock);
	list_append(&bus->pool->chunks, &chunk->link);
	pthread_mutex_unlock(&bus->pool->lock);
	return 0;
}

/* @iova is for CHUNK_PLACED. */
static int chunk_create(struct bus *bus, enum chunk_kind kind, uint64_t iova, size_t size,
			struct dma_chunk **result)
{
	struct dma_chunk *chunk = heap_alloc(sizeof(*chunk));
	int error;

	if (!chunk)
		return refuse(ENOMEM, "out of memory");
	size = align_up(size, bus->page_size);
	chunk->kind = kind;
	chunk->iova.start = iova;
	chunk->memory = map_memory(size, max_u64(size < HUGE_PAGE ? 0 : HUGE_PAGE, bus->page_size));
	if (!chunk->memory) {
		heap_free(chunk);
		return refuse(ENOMEM, "out of memory for a DMA buffer of %zu bytes", size);
	}
	error = chunk_map(bus, chunk, size, true, natural_alignment(size), 0);
	if (error) {
		heap_unmap(chunk->memory, size);
		heap_free(chunk);
		return error;
	}
	*result = chunk;
	return 0;
}

static void chunk_forget(struct bus *bus, struct dma_chunk *chunk)
{
	pthread_mutex_lock(&bus->pool->lock);
	list_remove(&chunk->link);
	pthread_mutex_unlock(&bus->pool->lock);
	chunk_free_iova(bus, chunk);
	if (chunk->kind != CHUNK_BORROWED)
		heap_unmap(chunk->memory, chunk_size(chunk));
	heap_free(chunk);
}

/* What cannot be unmapped stays out of use until the pool ends. */
static bool chunk_destroy(struct bus *bus, struct dma_chunk *chunk)
{
	if (bus_unmap(bus, chunk->iova.start, chunk_size(chunk)))
		return false;
	chunk_forget(bus, chunk);
	return true;
}

static struct dma_buffer buffer_in(struct dma_chunk *chunk, size_t offset, size_t size)
{
	return (struct dma_buffer){
		.memory = chunk->memory + offset,
		.iova = chunk->iova.start + offset,
		.size = size,
		.chunk = chunk,
	};
}

/* With the lock held. */
static int carve(struct dma_pool *pool, size_t size, struct dma_buffer *buffer)
{
	size_t length = align_up(size, SMALLEST_BUFFER);
	uint64_t align = min_u64(UINT64_C(1) << log2_up(length), LARGEST_ALIGNMENT), iova;
	int error = space_alloc(&pool->room, length, align, 0, &iova);
	struct dma_chunk *chunk;

	if (error)
		return error;
	chunk = container_of(tree_first_disjoint(&pool->shared, iova, iova + 1), struct dma_chunk,
			     iova);
	chunk->buffers++;
	if (pool->idle == chunk)
		pool->idle = NULL;
	*buffer = buffer_in(chunk, iova - chunk->iova.start, size);
	return 0;
}

/* With the lock held. Returns any chunk that is no longer shared, and must be destroyed. */
static struct dma_chunk *retire_if_empty(struct dma_pool *pool, struct dma_chunk *chunk)
{
	if (chunk->buffers)
		return NULL;
	if (!pool->idle || chunk_size(pool->idle) < chunk_size(chunk)) {
		struct dma_chunk *smaller = pool->idle;

		pool->idle = chunk;
		chunk = smaller;
	}
	if (!chunk)
		return NULL;
	space_remove_area(&pool->room, chunk->iova.start, chunk->iova.end);
	tree_remove(&pool->shared, &chunk->iova);
	pool->shared_bytes -= chunk_size(chunk);
	return chunk;
}

static int carve_from_new_chunk(struct bus *bus, size_t growth, size_t size,
				struct dma_buffer *buffer)
{
	struct dma_pool *pool = bus->pool;
	struct dma_chunk *chunk;
	int error = chunk_create(bus, CHUNK_SHARED, 0, growth, &chunk);

	if (error)
		return error;
	pthread_mutex_lock(&pool->lock);
	error = space_add_area(&pool->room, chunk->iova.start, chunk->iova.end);
	if (!error) {
		tree_insert(&pool->shared, &chunk->iova);
		pool->shared_bytes += chunk_size(chunk);
		error = carve(pool, size, buffer);
		chunk = retire_if_empty(pool, chunk);
	}
	pthread_mutex_unlock(&pool->lock);
	if (chunk)
		chunk_destroy(bus, chunk);
	return error ? refuse(ENOMEM, "out of memory") : 0;
}

/* With the lock held. The size of the next chunk, which has to take a buffer of @size. */
static size_t next_growth(const struct dma_pool *pool, size_t size)
{
	if (pool->shared_bytes >= HUGE_PAGE)
		return HUGE_PAGE;
	if (pool->shared_bytes < LARGEST_SHARED)
		return LARGEST_SHARED;
	return align_up(max_u64(size, pool->shared_bytes - LARGEST_SHARED), SHARED_STEP);
}

static int alloc_shared(struct bus *bus, size_t size, struct dma_buffer *buffer)
{
	struct dma_pool *pool = bus->pool;
	size_t growth;
	int error;

	pthread_mutex_lock(&pool->lock);
	error = carve(pool, size, buffer);
	growth = next_growth(pool, size);
	pthread_mutex_unlock(&pool->lock);
	if (error == -ENOMEM)
		return refuse(ENOMEM, "out of memory");
	if (error)
		error = carve_from_new_chunk(bus, growth, size, buffer);
	if (!error)
		memset(buffer->memory, 0, size);
	return error;
}

static int check_request(const struct bus *bus, const void *memory, size_t size)
{
	if (bus_inherited(bus))
		return refuse(EIO, "%s belongs to the process that opened it", bus->card.name);
	if (!size)
		return refuse(EINVAL, "a DMA buffer cannot be empty");
	if (size > SIZE_MAX / 2 || (uintptr_t)memory > UINTPTR_MAX - size - bus->page_size)
		return refuse(EINVAL, "%zu bytes at %p do not fit in memory", size, memory);
	return 0;
}

int dma_alloc(struct bus *bus, size_t size, struct dma_buffer *buffer)
{
	int error = check_request(bus, NULL, size);
	struct dma_chunk *chunk;

	*buffer = (struct dma_buffer){ 0 };
	if (error)
		return error;
	if (size <= LARGEST_SHARED)
		return alloc_shared(bus, size, buffer);
	error = chunk_create(bus, CHUNK_WHOLE, 0, size, &chunk);
	if (!error)
		*buffer = buffer_in(chunk, 0, size);
	return error;
}

int dma_alloc_at(struct bus *bus, uint64_t iova, size_t size, struct dma_buffer *buffer)
{
	struct dma_chunk *chunk;
	int error = check_request(bus, NULL, size);

	*buffer = (struct dma_buffer){ 0 };
	error = error ?: chunk_create(bus, CHUNK_PLACED, iova, size, &chunk);
	if (!error)
		*buffer = buffer_in(chunk, 0, size);
	return error;
}

bool dma_free_at(struct bus *bus, struct dma_buffer *buffer)
{
	struct dma_chunk *chunk = buffer->chunk;

	*buffer = (struct dma_buffer){ 0 };
	return !bus_inherited(bus) && chunk_destroy(bus, chunk);
}

int dma_borrow_at(struct bus *bus, void *memory, size_t size, bool writable, uint64_t align,
		  uint64_t phase, struct dma_buffer *buffer)
{
	size_t offset = (uintptr_t)memory & (bus->page_size - 1);
	size_t length = align_up(offset + size, bus->page_size);
	int error = check_request(bus, memory, size);
	struct dma_chunk *chunk;

	*buffer = (struct dma_buffer){ 0 };
	if (error)
		return error;
	chunk = heap_alloc(sizeof(*chunk));
	if (!chunk)
		return refuse(ENOMEM, "out of memory");
	chunk->kind = CHUNK_BORROWED;
	chunk->memory = (uint8_t *)((uintptr_t)memory - offset);

	/*
	 * Pinning for reading takes the shared zero page, or a page that is still to be copied on
	 * write, and the card would never see what the program stores later. This fails harmlessly
	 * on read-only memory.
	 */
	if (!writable && bus->bar)
		madvise(chunk->memory, length, MADV_POPULATE_WRITE);

	error = chunk_map(bus, chunk, length, writable, align, phase - offset);
	if (error) {
		heap_free(chunk);
		return error;
	}
	*buffer = buffer_in(chunk, offset, size);
	return 0;
}

int dma_borrow(struct bus *bus, void *memory, size_t size, bool writable, struct dma_buffer *buffer)
{
	return dma_borrow_at(bus, memory, size, writable, natural_alignment(size | 1),
			     (uintptr_t)memory, buffer);
}

static void free_shared(struct bus *bus, const struct dma_buffer *buffer)
{
	struct dma_pool *pool = bus->pool;
	struct dma_chunk *retired;

	pthread_mutex_lock(&pool->lock);
	space_free(&pool->room, buffer->iova, align_up(buffer->size, SMALLEST_BUFFER));
	buffer->chunk->buffers--;
	retired = retire_if_empty(pool, buffer->chunk);
	pthread_mutex_unlock(&pool->lock);
	if (retired)
		chunk_destroy(bus, retired);
}

void dma_free(struct bus *bus, struct dma_buffer *buffer)
{
	if (!buffer->chunk || bus_inherited(bus))
		return;
	if (buffer->chunk->kind == CHUNK_SHARED)
		free_shared(bus, buffer);
	else
		chunk_destroy(bus, buffer->chunk);
	*buffer = (struct dma_buffer){ 0 };
}

void dma_revoke(struct bus *bus, struct dma_buffer *buffer)
{
	if (buffer->chunk)
		bus_unmap(bus, buffer->chunk->iova.start, chunk_size(buffer->chunk));
	*buffer = (struct dma_buffer){ 0 };
}

int dma_pool_create(struct bus *bus)
{
	bus->pool = heap_alloc(sizeof(*bus->pool));
	if (!bus->pool)
		return refuse(ENOMEM, "out of memory");
	pthread_mutex_init(&bus->pool->lock, NULL);
	list_init(&bus->pool->chunks);
	return 0;
}

void dma_pool_destroy(struct bus *bus)
{
	struct dma_pool *pool = bus->pool;

	if (!pool)
		return;

	/* A mapping that cannot be removed goes with the container; the card has stopped already.
	 */
	list_for_each(chunk, &pool->chunks, struct dma_chunk, link) {
		bus_unmap(bus, chunk->iova.start, chunk_size(chunk));
		chunk_forget(bus, chunk);
	}
	space_release(&pool->room);
	pthread_mutex_destroy(&pool->lock);
	heap_free(pool);
	bus->pool = NULL;
}
