/* SPDX-License-Identifier: MIT */
/*
 * Parts of the BAR that are plain memory, for drivers whose stores cannot be trapped.
 *
 * The driver runs in another thread and takes no lock, so each word is read and written atomically.
 * One store may overwrite another before a scan sees it, which is why doorbells are only hints
 * here.
 */
#include "model/engine.h"
#include "model/fw/firmware.h"
#include "model/pci/pci.h"
#include "util/log.h"

/* The registers that change by themselves. The health buffer is the only other. */
static const uint16_t live_registers[] = {
	prm_offset(init_seg, fw_rev_major),	prm_offset(init_seg, cmdif_rev),
	prm_offset(init_seg, initializing),	prm_offset(init_seg, internal_timer_h),
	prm_offset(init_seg, internal_timer_l), prm_offset(init_seg, health_counter),
};

static uint32_t *word_at(const struct model *model, uint32_t offset)
{
	uint8_t *page = model->pci->shadow[offset / BAR_PAGE];

	return page ? (uint32_t *)(page + offset % BAR_PAGE) : NULL;
}

static uint32_t peek(const struct model *model, uint32_t offset)
{
	return be32toh(__atomic_load_n(word_at(model, offset), __ATOMIC_ACQUIRE));
}

/* Reads a doorbell and clears it. An idle one stays in the driver's cache. */
static uint32_t take(const struct model *model, uint32_t offset)
{
	if (!peek(model, offset))
		return 0;
	return be32toh(__atomic_exchange_n(word_at(model, offset), 0, __ATOMIC_ACQUIRE));
}

static void refresh(const struct model *model, uint32_t offset)
{
	uint32_t *word = word_at(model, offset);
	uint32_t value = bar_register(model, offset);

	if (word && peek(model, offset) != value)
		__atomic_store_n(word, htobe32(value), __ATOMIC_RELEASE);
}

void shadow_publish(struct model *model)
{
	if (!shadow_covers(model, 0) && !shadow_covers(model, 1))
		return;
	for (uint32_t offset = 0; offset < sizeof(struct prm_init_seg); offset += sizeof(be32))
		refresh(model, offset);
	model->pci->shadowed_queue_word = bar_register(model, prm_offset(init_seg, cmdq_addr_l));
}

int model_shadow(struct model *model, uint64_t offset, size_t length, void *memory)
{
	if (offset % BAR_PAGE || length % BAR_PAGE || (uintptr_t)memory % sizeof(be64) ||
	    offset > MODEL_BAR_SIZE || length > MODEL_BAR_SIZE - offset)
		return refuse(EINVAL, "only whole pages inside the BAR can be shadowed");

	for (size_t done = 0; done < length; done += BAR_PAGE) {
		uint8_t *page = memory ? (uint8_t *)memory + done : NULL;

		if (offset + done >= BAR_DEVICE_MEMORY)
			device_memory_move(model, offset + done, page);
		model->pci->shadow[(offset + done) / BAR_PAGE] = page;
	}
	model->pci->watched_stale = true;
	if (offset < sizeof(struct prm_init_seg))
		shadow_publish(model);
	return 0;
}

/* Both sides write this register. The driver's store always reads differently from the card's. */
static bool scan_queue_address(struct model *model)
{
	const uint32_t offset = prm_offset(init_seg, cmdq_addr_l);
	struct pci *pci = model->pci;
	uint32_t stored = peek(model, offset), expected = htobe32(stored), answer;
	bool written = stored != pci->shadowed_queue_word;

	if (written) {
		fw_queue_write_high(model, peek(model, prm_offset(init_seg, cmdq_addr_h)));
		fw_function_write_interface(model, stored);
	}
	answer = bar_register(model, offset);
	if (answer != stored)
		__atomic_compare_exchange_n(word_at(model, offset), &expected, htobe32(answer),
					    false, __ATOMIC_RELEASE, __ATOMIC_RELAXED);
	pci->shadowed_queue_word = answer;
	return written;
}

static bool scan_initial_segment(struct model *model)
{
	/* The doorbell comes first: the queue's address was stored before it. */
	uint32_t rung = take(model, prm_offset(init_seg, cmd_doorbell));
	bool found = scan_queue_address(model);

	return fw_queue_scan(model, rung) || found;
}

static void recount_watched(struct pci *pci)
{
	pci->watched_count = 0;
	for (uint32_t page = BAR_FIRST_UAR / BAR_PAGE; page < BAR_PAGES; page++) {
		if (pci->uar_at[page] && pci->shadow[page])
			pci->watched[pci->watched_count++] = page;
	}
	pci->watched_stale = false;
}

static void scan_eq_doorbell(struct model *model, uint32_t uar, uint32_t offset)
{
	struct prm_eq_doorbell doorbell;
	uint32_t value = take(model, offset);

	if (!value)
		return;
	prm_put(eq_doorbell, &doorbell, eqn, value);
	fw_eq_hint(model, uar, &doorbell);
}

static bool scan_uar(struct model *model, uint32_t page)
{
	uint32_t uar = model->pci->uar_at[page];

	scan_eq_doorbell(model, uar, page * BAR_PAGE + prm_offset(uar, eq_update));
	scan_eq_doorbell(model, uar, page * BAR_PAGE + prm_offset(uar, eq_arm));
	return model->running && engine_scan(model, uar);
}

bool model_scan(struct model *model)
{
	struct pci *pci = model->pci;
	bool found = false;

	if (pci->removed)
		return false;
	if (shadow_covers(model, 0)) {
		found = scan_initial_segment(model);
		for (size_t i = 0; i < ARRAY_SIZE(live_registers); i++)
			refresh(model, live_registers[i]);
	}
	if (pci->watched_stale)
		recount_watched(pci);
	for (unsigned int i = 0; i < pci->watched_count; i++)
		found |= scan_uar(model, pci->watched[i]);
	return found;
}
