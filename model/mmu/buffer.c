/* SPDX-License-Identifier: MIT */
/*
 * Finds rings and doorbell records where a command places them, checks that they fit, and
 * translates offsets in them.
 */
#include "model/mmu/buffer.h"

#include <inttypes.h>

#include "util/heap.h"

#define LOG_PAGE_QUANTA 6
#define RECORD_SIZE sizeof(struct prm_qp_record)

static int open_umem(struct model *model, struct mmu_buffer *buffer, uint32_t id, uint64_t offset,
		     uint64_t size)
{
	const struct card_umem *umem = card_umem(model, id);
	uint64_t room;

	if (!umem)
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no umem %#x", id);
	room = umem->pages << umem->log_page_size;
	room -= min_u64(room, umem->page_offset);
	if (offset > room || size > room - offset)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "umem %#x has no %" PRIu64 " bytes at offset %" PRIu64, id, size,
				   offset);
	if ((umem->page_offset + offset) % sizeof(be32))
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "offset %" PRIu64 " of umem %#x is not on a word boundary",
				   offset, id);

	card_hold(model, CARD_UMEM, id);
	*buffer = (struct mmu_buffer){ .pages = umem->mtt,
				       .offset = umem->page_offset + offset,
				       .log_page_size = umem->log_page_size,
				       .in_umem = true,
				       .umem = id };
	return PRM_CMD_STAT_OK;
}

int mmu_buffer_open_ring(struct model *model, struct mmu_buffer *buffer,
			 const struct command *command, const struct mmu_buffer_place *place,
			 uint64_t size)
{
	unsigned int log_page_size = place->log_page_size + PRM_ADAPTER_PAGE_SHIFT;
	uint64_t page_size = UINT64_C(1) << log_page_size;
	uint64_t offset = (uint64_t)place->page_offset << (log_page_size - LOG_PAGE_QUANTA);
	uint64_t count = div_round_up(offset + size, page_size);
	const be64 *list = place->list;
	size_t listed =
		(command->inlen - ((const char *)list - (const char *)command->in)) / sizeof(*list);
	uint64_t *pages;

	if (place->in_umem)
		return open_umem(model, buffer, place->umem, place->umem_offset, size);
	if (listed < count)
		return card_refuse(model, PRM_CMD_STAT_BAD_INP_LEN_ERR,
				   "the ring spans %" PRIu64 " pages, but %zu are listed", count,
				   listed);
	for (uint64_t i = 0; i < count; i++) {
		if (align_down(load_be64(&list[i]), sizeof(*list)) % page_size)
			return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
					   "ring page %#" PRIx64
					   " is not aligned to its size, 2^%u",
					   load_be64(&list[i]), log_page_size);
	}

	pages = heap_array(count, sizeof(*pages));
	if (!pages)
		return card_refuse(model, PRM_CMD_STAT_NO_RES_ERR, "no memory for a page list");
	for (uint64_t i = 0; i < count; i++)
		pages[i] = load_be64(&list[i]);
	*buffer = (struct mmu_buffer){ .pages = pages,
				       .offset = offset,
				       .log_page_size = log_page_size };
	return PRM_CMD_STAT_OK;
}

int mmu_buffer_open_record(struct model *model, struct mmu_buffer *buffer, bool in_umem,
			   uint32_t umem, uint64_t address)
{
	if (in_umem)
		return open_umem(model, buffer, umem, address, RECORD_SIZE);
	if (address % sizeof(be32))
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "doorbell record %#" PRIx64 " is not on a word boundary",
				   address);
	*buffer = (struct mmu_buffer){ .offset = address };
	return PRM_CMD_STAT_OK;
}

void mmu_buffer_forget(struct mmu_buffer *buffer)
{
	if (!buffer->in_umem)
		heap_free((void *)buffer->pages);
	*buffer = (struct mmu_buffer){ 0 };
}

void mmu_buffer_close(struct model *model, struct mmu_buffer *buffer)
{
	if (buffer->in_umem)
		card_release(model, CARD_UMEM, buffer->umem);
	mmu_buffer_forget(buffer);
}

uint8_t *mmu_buffer_translate(struct mmu *mmu, struct mmu_buffer *buffer, uint64_t offset,
			      uint32_t *length, bool write)
{
	uint64_t iova = buffer->offset + offset, run = UINT64_MAX;
	uint8_t *memory;

	if (buffer->pages) {
		uint64_t page_size = UINT64_C(1) << buffer->log_page_size;
		uint64_t within = iova & (page_size - 1);

		run = page_size - within;
		iova = align_down(buffer->pages[iova >> buffer->log_page_size], page_size) + within;
	}
	*length = min_u64(*length, run);
	memory = mmu_dma(mmu, &buffer->cache, iova, length, write);
	if (memory)
		mmu_remember(&buffer->recent, offset, run, &buffer->cache, iova);
	return memory;
}

bool mmu_buffer_copy(struct mmu *mmu, struct mmu_buffer *buffer, uint64_t offset, uint8_t *data,
		     uint32_t length, bool write)
{
	for (uint32_t done = 0, piece; done < length; done += piece) {
		uint8_t *memory;

		piece = length - done;
		memory = mmu_buffer_translate(mmu, buffer, offset + done, &piece, write);
		if (!memory)
			return false;
		if (!guard_copy(write ? memory : data + done, write ? data + done : memory, piece))
			return mmu_memory_gone(mmu);
	}
	return true;
}
