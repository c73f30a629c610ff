/* SPDX-License-Identifier: MIT */
/* Decodes accesses to the BAR: the initial segment's registers, doorbells and device memory. */
#include <inttypes.h>
#include <string.h>

#include "model/engine.h"
#include "model/fw/firmware.h"
#include "model/pci/pci.h"

#define BLUEFLAME_HALF (1U << (BAR_LOG_BLUEFLAME_SIZE - 1))

static uint32_t queue_word(const struct firmware *fw)
{
	return (uint32_t)fw->queue.address |
	       prm_bits(init_seg, nic_interface,
			fw->state == FW_STOPPED ? PRM_NIC_IFC_DISABLED : PRM_NIC_IFC_FULL) |
	       prm_bits(init_seg, log_cmdq_size, log2_down(fw->queue.size)) |
	       prm_bits(init_seg, log_cmdq_stride, log2_down(sizeof(struct prm_cmd_entry)));
}

uint32_t bar_register(const struct model *model, uint32_t offset)
{
	const struct firmware *fw = model->firmware;
	uint32_t in_health = offset - prm_offset(init_seg, health);

	if (model->pci->removed)
		return UINT32_MAX;
	if (in_health < sizeof(fw->health.buffer))
		return load_be32(&fw->health.buffer.dword[in_health / sizeof(be32)]);

	switch (offset) {
	case prm_offset(init_seg, fw_rev_major):
		return prm_bits(init_seg, fw_rev_major, FW_MAJOR) |
		       prm_bits(init_seg, fw_rev_minor, FW_MINOR);
	case prm_offset(init_seg, cmdif_rev):
		return prm_bits(init_seg, cmdif_rev, PRM_CMD_IF_REV) |
		       prm_bits(init_seg, fw_rev_subminor, FW_SUBMINOR);
	case prm_offset(init_seg, cmdq_addr_h):
		return fw->queue.address_high;
	case prm_offset(init_seg, cmdq_addr_l):
		return queue_word(fw);
	case prm_offset(init_seg, initializing):
		return prm_bits(init_seg, initializing, fw->initializing);
	case prm_offset(init_seg, internal_timer_h):
		return model->now >> 32;
	case prm_offset(init_seg, internal_timer_l):
		return (uint32_t)model->now;
	case prm_offset(init_seg, health_counter):
		return prm_bits(init_seg, health_counter, fw_health_counter(model));
	default:
		return 0;
	}
}

void model_bar_read(struct model *model, uint64_t offset, void *data, size_t length)
{
	uint8_t *bytes = data;

	memset(data, 0xff, length);
	if (model->pci->removed || offset >= MODEL_BAR_SIZE)
		return;
	length = min_u64(length, MODEL_BAR_SIZE - offset);
	if (device_memory_copy(model, offset, data, length, false))
		return;
	while (length) {
		uint32_t skip = offset % sizeof(be32), start = offset - skip;
		size_t part = min_u64(length, sizeof(be32) - skip);
		uint8_t dword[sizeof(be32)];

		if (start < BAR_MSIX_TABLE)
			store_be32(dword, bar_register(model, start));
		else
			msix_read(model, start, dword);
		memcpy(bytes, dword + skip, part);
		bytes += part;
		offset += part;
		length -= part;
	}
}

static void write_register(struct model *model, uint32_t offset, const uint8_t *dword)
{
	if (offset >= BAR_MSIX_TABLE)
		msix_write(model, offset, dword);
	else if (offset == prm_offset(init_seg, cmd_doorbell))
		fw_queue_ring(model, load_be32(dword));
	else if (offset == prm_offset(init_seg, cmdq_addr_h))
		fw_queue_write_high(model, load_be32(dword));
	else if (offset == prm_offset(init_seg, cmdq_addr_l))
		fw_function_write_interface(model, load_be32(dword));
	else
		card_violation(model,
			       "write to offset %#x of the initial segment, which is read-only",
			       offset);
}

static void write_registers(struct model *model, uint32_t offset, const uint8_t *data,
			    size_t length)
{
	if (offset % sizeof(be32) || length % sizeof(be32) || length > BAR_FIRST_UAR - offset) {
		card_violation(model, "%zu-byte write at offset %#x; registers take aligned dwords",
			       length, offset);
		return;
	}
	for (size_t done = 0; done < length; done += sizeof(be32))
		write_register(model, offset + done, data + done);
}

static void write_uar(struct model *model, uint32_t uar, uint32_t offset, const void *data,
		      size_t length)
{
	bool arms_eq = offset == prm_offset(uar, eq_arm);

	if ((arms_eq || offset == prm_offset(uar, eq_update)) &&
	    length == sizeof(struct prm_eq_doorbell)) {
		struct prm_eq_doorbell doorbell;

		memcpy(&doorbell, data, sizeof(doorbell));
		fw_eq_ring(model, uar, &doorbell, arms_eq);
	} else if (offset == prm_offset(uar, cq_arm) && length == sizeof(struct prm_cq_doorbell)) {
		struct prm_cq_doorbell doorbell;

		memcpy(&doorbell, data, sizeof(doorbell));
		if (model->running)
			engine_arm(model, uar, &doorbell);
	} else if (offset < prm_offset(uar, blueflame) || length < sizeof(be64)) {
		card_violation(model,
			       "%zu-byte write at offset %#x of UAR %u; an EQ doorbell is 4 bytes, "
			       "and a CQ or send doorbell is 8 bytes in one write",
			       length, offset, uar);
	}

	/* What is left is the body of a BlueFlame copy. The engine reads the WQE from its ring. */
}

static void write_device_memory(struct model *model, uint64_t offset, const void *data,
				size_t length)
{
	if ((offset | length) % sizeof(be32) ||
	    !device_memory_copy(model, offset, (void *)data, length, true))
		card_violation(
			model,
			"%zu-byte write at offset %#" PRIx64
			" of the BAR; device memory takes aligned dwords, where it is allocated",
			length, offset);
}

static never_inline void write_other(struct model *model, uint64_t offset, const void *data,
				     size_t length)
{
	uint32_t uar = offset < MODEL_BAR_SIZE ? model->pci->uar_at[offset / BAR_PAGE] : 0;

	/* A driver cannot know at once that the card has died, so nothing it writes is wrong. */
	if (model->pci->removed || !length || (offset >= BAR_FIRST_UAR && fw_health_dead(model)))
		return;
	if (offset < BAR_FIRST_UAR)
		write_registers(model, offset, data, length);
	else if (offset >= BAR_DEVICE_MEMORY && offset < MODEL_BAR_SIZE)
		write_device_memory(model, offset, data, length);
	else if (uar)
		write_uar(model, uar, offset % BAR_PAGE, data, length);
	else if (model->firmware->state != FW_STOPPED)
		card_violation(model,
			       "doorbell at offset %#" PRIx64
			       " of the BAR, where no UAR is allocated; "
			       "a UAR lies at its index times the UAR page size, or times 4096 "
			       "with uar_4k",
			       offset);
}

void model_bar_write(struct model *model, uint64_t offset, const void *data, size_t length)
{
	uint32_t in_page = offset % BAR_PAGE;

	if (likely(offset < MODEL_BAR_SIZE && in_page >= prm_offset(uar, blueflame) &&
		   !(in_page % BLUEFLAME_HALF) && length >= sizeof(be64) && model->running)) {
		uint32_t uar = model->pci->uar_at[offset / BAR_PAGE];

		if (likely(uar)) {
			engine_ring(model, uar, in_page, data);
			return;
		}
	}
	write_other(model, offset, data, length);
}

void bar_assign(struct model *model, uint32_t page, uint32_t count, uint32_t uar)
{
	for (uint32_t i = 0; i < count; i++)
		model->pci->uar_at[page + i] = uar ? uar + i : 0;
	model->pci->watched_stale = true;
}
