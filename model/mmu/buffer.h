/* SPDX-License-Identifier: MIT */
/* Host memory that the card reaches without a key: rings and doorbell records. */
#ifndef MODEL_MMU_BUFFER_H
#define MODEL_MMU_BUFFER_H

#include "model/mmu/mmu.h"
#include "util/guard_inline.h"

/* The card either reads a buffer or writes it. A zeroed one may be closed. */
struct mmu_buffer {
	const uint64_t *pages; /* NULL if @offset is itself the I/O address */
	uint64_t offset;
	struct dma_cache recent, cache; /* from offsets in the buffer, and from I/O addresses */
	uint32_t umem;
	uint8_t log_page_size;
	bool in_umem;
};

/* Where a command says that a ring lies: in a umem, or in the pages listed from @list on. */
struct mmu_buffer_place {
	bool in_umem;
	uint32_t umem;
	uint64_t umem_offset;
	const void *list;
	unsigned int log_page_size; /* less 12 */
	unsigned int page_offset; /* in 64ths of a page */
};

/* Both give an enum prm_cmd_stat. */
int mmu_buffer_open_ring(struct model *model, struct mmu_buffer *buffer,
			 const struct command *command, const struct mmu_buffer_place *place,
			 uint64_t size);
int mmu_buffer_open_record(struct model *model, struct mmu_buffer *buffer, bool in_umem,
			   uint32_t umem, uint64_t address);

/* The second leaves firmware's umem held, as after a reset. */
void mmu_buffer_close(struct model *model, struct mmu_buffer *buffer);
void mmu_buffer_forget(struct mmu_buffer *buffer);

/* The long ways of what follows. The first cuts *@length to what is contiguous. */
uint8_t *mmu_buffer_translate(struct mmu *mmu, struct mmu_buffer *buffer, uint64_t offset,
			      uint32_t *length, bool write);
bool mmu_buffer_copy(struct mmu *mmu, struct mmu_buffer *buffer, uint64_t offset, uint8_t *data,
		     uint32_t length, bool write);

/* These four are false, with a reason, if the memory cannot be reached. */
static always_inline bool mmu_buffer_read(struct mmu *mmu, struct mmu_buffer *buffer,
					  uint64_t offset, void *data, uint32_t length)
{
	const uint8_t *memory = mmu_cached(mmu, &buffer->recent, offset, length);

	if (unlikely(!memory))
		return mmu_buffer_copy(mmu, buffer, offset, data, length, false);
	return guard_copy_upwards(data, memory, length) || mmu_memory_gone(mmu);
}

static always_inline bool mmu_buffer_write(struct mmu *mmu, struct mmu_buffer *buffer,
					   uint64_t offset, const void *data, uint32_t length)
{
	uint8_t *memory = mmu_cached(mmu, &buffer->recent, offset, length);

	if (unlikely(!memory))
		return mmu_buffer_copy(mmu, buffer, offset, (uint8_t *)data, length, true);
	return guard_copy_upwards(memory, data, length) || mmu_memory_gone(mmu);
}

static always_inline uint8_t *mmu_buffer_word(struct mmu *mmu, struct mmu_buffer *buffer,
					      uint64_t offset, bool write)
{
	return mmu_cached(mmu, &buffer->recent, offset, sizeof(be32))
		       ?: mmu_buffer_translate(mmu, buffer, offset, &(uint32_t){ sizeof(be32) },
					       write);
}

/* For the word that hands entries over: it is read before them, and written after them. */
static always_inline bool mmu_buffer_observe(struct mmu *mmu, struct mmu_buffer *buffer,
					     uint64_t offset, uint32_t *word)
{
	const uint8_t *memory = mmu_buffer_word(mmu, buffer, offset, false);
	uint32_t raw = 0;

	if (unlikely(!memory))
		return false;
	if (unlikely(!guard_load32(memory, &raw))) {
		mmu_memory_gone(mmu);
		return false;
	}
	*word = be32toh(raw);
	return true;
}

static always_inline bool mmu_buffer_publish(struct mmu *mmu, struct mmu_buffer *buffer,
					     uint64_t offset, uint32_t word)
{
	uint8_t *memory = mmu_buffer_word(mmu, buffer, offset, true);

	return memory && (guard_store32(memory, htobe32(word)) || mmu_memory_gone(mmu));
}

#endif
