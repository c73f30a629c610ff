/* SPDX-License-Identifier: MIT */
/*
 * Memory on the card (MEMIC). The BAR has a window for it, which is larger than the memory. The
 * driver chooses a range of that window, and firmware chooses where in the range the memory
 * appears.
 */
#include <inttypes.h>
#include <string.h>

#include "model/fw/firmware.h"
#include "model/pci/pci.h"
#include "util/heap.h"

#define CAPACITY (256 * KIB)
#define UNIT (1U << PRM_MEMIC_BASE_ALIGN)
#define LOG_MOST_ALIGNMENT (PRM_ADAPTER_PAGE_SHIFT - PRM_MEMIC_BASE_ALIGN)

struct memic {
	struct range range; /* of the BAR */
	_Alignas(uint64_t) uint8_t bytes[]; /* unused where a shadow stands in for the page */
};

void device_memory_describe(struct prm_cmd_hca_cap *general, struct prm_device_mem_cap *caps)
{
	prm_set(cmd_hca_cap, general, device_memory, 1);
	prm_set(device_mem_cap, caps, memic, 1);
	prm_set(device_mem_cap, caps, log_min_memic_alloc_size, PRM_MEMIC_BASE_ALIGN);
	prm_set(device_mem_cap, caps, log_max_memic_addr_alignment, LOG_MOST_ALIGNMENT);
	prm_set64(device_mem_cap, caps, memic_bar_start_addr, BAR_DEVICE_MEMORY);
	prm_set(device_mem_cap, caps, memic_bar_size, MODEL_BAR_SIZE - BAR_DEVICE_MEMORY);
	prm_set(device_mem_cap, caps, max_memic_size, CAPACITY);
}

static struct memic *find(struct model *model, uint64_t start, uint64_t end)
{
	struct range *range =
		start < end ? tree_first(&model->firmware->device_memory, start, end) : NULL;

	return range ? container_of(range, struct memic, range) : NULL;
}

static void release(struct model *model, struct memic *memic)
{
	tree_remove(&model->firmware->device_memory, &memic->range);
	model->firmware->device_memory_used -= memic->range.end - memic->range.start;
	heap_free(memic);
}

void device_memory_reset(struct model *model)
{
	struct memic *memic;

	while ((memic = find(model, 0, MODEL_BAR_SIZE)))
		release(model, memic);
}

bool card_has_device_memory(struct model *model, uint64_t address, uint64_t length)
{
	const struct memic *memic = find(model, address, address + 1);

	return memic && length <= memic->range.end - address;
}

uint8_t *card_device_memory(struct model *model, uint64_t address, uint32_t *length)
{
	struct memic *memic = find(model, address, address + 1);
	uint8_t *shadow;

	if (!memic)
		return NULL;
	*length = min_u64(*length,
			  min_u64(memic->range.end - address, BAR_PAGE - address % BAR_PAGE));
	shadow = model->pci->shadow[address / BAR_PAGE];
	return shadow ? shadow + address % BAR_PAGE : memic->bytes + (address - memic->range.start);
}

bool device_memory_copy(struct model *model, uint64_t address, void *data, size_t length,
			bool write)
{
	if (!card_has_device_memory(model, address, length))
		return false;
	for (uint32_t done = 0, piece; done < length; done += piece) {
		uint8_t *memory, *bytes = (uint8_t *)data + done;

		piece = length - done;
		memory = card_device_memory(model, address + done, &piece);
		memcpy(write ? memory : bytes, write ? bytes : memory, piece);
	}
	return true;
}

void device_memory_move(struct model *model, uint64_t page_start, uint8_t *shadow)
{
	const uint64_t page_end = page_start + BAR_PAGE;
	struct memic *memic;

	for (uint64_t at = page_start; (memic = find(model, at, page_end)); at = memic->range.end) {
		const uint64_t start = max_u64(memic->range.start, page_start);
		uint32_t length = BAR_PAGE;
		const uint8_t *from = card_device_memory(model, start, &length);

		memmove(shadow ? shadow + (start - page_start)
			       : memic->bytes + (start - memic->range.start),
			from, length);
	}
}

/* The highest place that is free, so that a driver which takes it for the range's start is caught.
 */
static bool find_place(struct model *model, uint64_t start, uint64_t end, uint32_t size,
		       uint32_t alignment, uint64_t *place)
{
	while (end >= start + size) {
		const struct memic *other;

		*place = align_down(end - size, alignment);
		if (*place < start)
			break;
		other = find(model, *place, *place + size);
		if (!other)
			return true;
		end = other->range.start;
	}
	return false;
}

static int alloc_memic(struct model *model, struct command *command)
{
	const struct prm_alloc_memic_in *in = command->in;
	struct prm_alloc_memic_out *out = command->out;
	struct firmware *fw = model->firmware;
	const uint64_t start = prm_get64(alloc_memic_in, in, range_start_addr);
	const uint32_t range_size = prm_get(alloc_memic_in, in, range_size);
	const uint32_t size = prm_get(alloc_memic_in, in, memic_size);
	const uint32_t log_alignment = prm_get(alloc_memic_in, in, log_memic_addr_alignment);
	struct memic *memic;
	uint64_t place;

	if (start < BAR_DEVICE_MEMORY || start > MODEL_BAR_SIZE ||
	    range_size > MODEL_BAR_SIZE - start)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "%u bytes at %#" PRIx64
				   " are not in the BAR's window for device memory",
				   range_size, start);
	if (!size || size % UNIT || log_alignment > LOG_MOST_ALIGNMENT)
		return card_refuse(
			model, PRM_CMD_STAT_BAD_PARAM_ERR,
			"device memory comes in multiples of %u bytes, aligned to at most %u", UNIT,
			UNIT << LOG_MOST_ALIGNMENT);
	if (size > CAPACITY - fw->device_memory_used)
		return card_refuse(model, PRM_CMD_STAT_LIM_ERR,
				   "only %" PRIu64 " bytes of device memory are free",
				   (uint64_t)(CAPACITY - fw->device_memory_used));
	if (!find_place(model, start, start + range_size, size, UNIT << log_alignment, &place))
		return card_refuse(model, PRM_CMD_STAT_NO_RES_ERR,
				   "the range at %#" PRIx64 " has no room for %u bytes", start,
				   size);
	memic = heap_alloc(sizeof(*memic) + size);
	if (!memic)
		return card_refuse(model, PRM_CMD_STAT_LIM_ERR, "no memory for device memory");

	memic->range.start = place;
	memic->range.end = place + size;
	tree_insert(&fw->device_memory, &memic->range);
	fw->device_memory_used += size;
	prm_set64(alloc_memic_out, out, memic_start_addr, place);
	return PRM_CMD_STAT_OK;
}

static int dealloc_memic(struct model *model, struct command *command)
{
	const struct prm_dealloc_memic_in *in = command->in;
	const uint64_t start = prm_get64(dealloc_memic_in, in, memic_start_addr);
	const uint32_t size = prm_get(dealloc_memic_in, in, memic_size);
	struct memic *memic = find(model, start, start + 1);

	if (!memic || memic->range.start != start || memic->range.end != start + size)
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR,
				   "no device memory was allocated as %u bytes at %#" PRIx64, size,
				   start);
	release(model, memic);
	return PRM_CMD_STAT_OK;
}

const struct firmware_command device_memory_commands[] = {
	FW_COMMAND(ALLOC_MEMIC, alloc_memic, FW_RUNNING),
	FW_COMMAND(DEALLOC_MEMIC, dealloc_memic, FW_RUNNING),
	{},
};
