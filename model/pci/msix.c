/* SPDX-License-Identifier: MIT */
/*
 * MSI-X: the table, its masks and the pending bits.
 *
 * Under VFIO the table is the host's business, and so are the address and data of each message.
 * Vectors therefore start unmasked, and one that fires goes to the host by its number.
 */
#include <string.h>

#include "model/fw/firmware.h"
#include "model/pci/pci.h"

void msix_reset(struct model *model)
{
	memset(model->pci->msix_table, 0, sizeof(model->pci->msix_table));
	model->pci->msix_pending = 0;
}

static bool masked(const struct model *model, unsigned int vector)
{
	const uint8_t *entry = model->pci->msix_table[vector];

	return config_msix_masked(model) ||
	       entry[PCI_MSIX_ENTRY_VECTOR_CTRL] & PCI_MSIX_ENTRY_CTRL_MASKBIT;
}

void msix_raise(struct model *model, unsigned int vector)
{
	struct pci *pci = model->pci;

	if (!pci->bus_master || masked(model, vector)) {
		pci->msix_pending |= 1U << vector;
		return;
	}
	pci->msix_pending &= ~(1U << vector);
	if (rng_chance(&model->firmware->injector.rng, model->config.faults.lost_interrupts))
		return;
	model->counters.interrupts++;
	model->ops->interrupt(model->opaque, vector);
}

void msix_flush(struct model *model)
{
	for (uint32_t left = model->pci->msix_pending; left; left &= left - 1)
		msix_raise(model, __builtin_ctz(left));
}

static uint8_t *table_dword(struct pci *pci, uint32_t offset)
{
	offset -= BAR_MSIX_TABLE;
	if (offset >= sizeof(pci->msix_table))
		return NULL;
	return &pci->msix_table[offset / PCI_MSIX_ENTRY_SIZE][offset % PCI_MSIX_ENTRY_SIZE];
}

void msix_read(const struct model *model, uint32_t offset, uint8_t *dword)
{
	const uint8_t *entry = table_dword(model->pci, offset);
	uint32_t pending = offset == BAR_MSIX_PENDING ? htole32(model->pci->msix_pending) : 0;

	memcpy(dword, entry ? (const void *)entry : &pending, sizeof(pending));
}

void msix_write(struct model *model, uint32_t offset, const uint8_t *dword)
{
	uint8_t *entry = table_dword(model->pci, offset);

	if (!entry)
		return;
	memcpy(entry, dword, sizeof(uint32_t));
	msix_flush(model);
}
