/* SPDX-License-Identifier: MIT */
/*
 * The card as the bus sees it: configuration space, MSI-X and the one BAR.
 *
 *   0x0000  the initial segment: command queue, health and timer
 *   0x2000  the MSI-X table, and at 0x3000 its pending bits
 *   64 KiB  doorbell pages (UARs)
 *   31 MiB  the window for device memory, to the end
 */
#ifndef MODEL_PCI_PCI_H
#define MODEL_PCI_PCI_H

#include <linux/pci_regs.h>

#include "model/card.h"

#define BAR_PAGE PRM_ADAPTER_PAGE_SIZE
#define BAR_PAGES (MODEL_BAR_SIZE / BAR_PAGE)
#define BAR_MSIX_TABLE 0x2000
#define BAR_MSIX_PENDING 0x3000
#define BAR_FIRST_UAR (64 * KIB)
#define BAR_DEVICE_MEMORY (MODEL_BAR_SIZE - MIB)

/* A BlueFlame register, whose two halves each take a doorbell. */
#define BAR_LOG_BLUEFLAME_SIZE 9

struct pci {
	bool bus_master;
	bool removed;

	/* The UAR that answers in each 4 KiB of the BAR, or 0. */
	uint16_t uar_at[BAR_PAGES];

	uint8_t config[MODEL_CONFIG_SIZE];
	uint8_t msix_table[MODEL_VECTORS][PCI_MSIX_ENTRY_SIZE];
	uint32_t msix_pending;

	/* What stands in for each 4 KiB of the BAR, or NULL. A reset leaves these. */
	uint8_t *shadow[BAR_PAGES];

	/* The pages that are both shadowed and a UAR; recounted when @watched_stale. */
	uint16_t watched[BAR_PAGES];
	unsigned int watched_count;
	bool watched_stale;

	/* The queue address register, as the shadow was last known to hold it. */
	uint32_t shadowed_queue_word;
};

void config_reset(struct model *model);
bool config_msix_masked(const struct model *model);

void msix_reset(struct model *model);
void msix_raise(struct model *model, unsigned int vector);

/* Raises the pending vectors that are no longer masked. */
void msix_flush(struct model *model);

/* One dword at @offset in the BAR, as it lies in memory. */
void msix_read(const struct model *model, uint32_t offset, uint8_t *dword);
void msix_write(struct model *model, uint32_t offset, const uint8_t *dword);

/* One dword of the initial segment, in host order. */
uint32_t bar_register(const struct model *model, uint32_t offset);

/* Makes @count pages from @page on answer as the UARs from @uar on, or as nothing if that is 0. */
void bar_assign(struct model *model, uint32_t page, uint32_t count, uint32_t uar);

/* Writes the initial segment afresh into its shadow, over whatever the driver stored there. */
void shadow_publish(struct model *model);

static inline bool shadow_covers(const struct model *model, uint32_t page)
{
	return model->pci->shadow[page];
}

#endif
