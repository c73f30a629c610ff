/* SPDX-License-Identifier: MIT */
/* Memory that the driver shares with the card: rings, records and mailboxes. */
#ifndef BUS_DMA_H
#define BUS_DMA_H

#include "bus/bus.h"

struct dma_buffer {
	void *memory;
	uint64_t iova; /* contiguous */
	size_t size;
	struct dma_chunk *chunk;
};

/*
 * Zeroed, hidden from forked children, and aligned to @size rounded up to a power of two, at
 * least 64 bytes and at most 4 KiB. Small buffers share mappings, since VFIO has few.
 */
int dma_alloc(struct bus *bus, size_t size, struct dma_buffer *buffer);

/* The same, but whole pages, at addresses that the caller has from bus_iova_alloc() and keeps. */
int dma_alloc_at(struct bus *bus, uint64_t iova, size_t size, struct dma_buffer *buffer);

/* For such a buffer. False if it could not be unmapped, so that its addresses are still in use. */
bool dma_free_at(struct bus *bus, struct dma_buffer *buffer);

/* Maps memory that stays the caller's, at any alignment. */
int dma_borrow(struct bus *bus, void *memory, size_t size, bool writable,
	       struct dma_buffer *buffer);

/* The same, at an IOVA that equals @phase modulo @align. @phase has the page offset of @memory. */
int dma_borrow_at(struct bus *bus, void *memory, size_t size, bool writable, uint64_t align,
		  uint64_t phase, struct dma_buffer *buffer);

/* For allocated and borrowed memory alike. A zeroed buffer is left alone. */
void dma_free(struct bus *bus, struct dma_buffer *buffer);

/* Unmaps borrowed memory that the card may still use. Its IOVA is never given out again. */
void dma_revoke(struct bus *bus, struct dma_buffer *buffer);

/* For bus_open() and bus_close(). Every buffer ends with the pool. */
int dma_pool_create(struct bus *bus);
void dma_pool_destroy(struct bus *bus);

#endif
