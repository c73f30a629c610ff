/* SPDX-License-Identifier: MIT */
/*
 * The addresses that PCI devices near a card answer to. A switch may deliver DMA for one of them to
 * that device, and not to the IOMMU. Linux keeps clear of them in iova_reserve_pci_windows(), but
 * VFIO leaves that to us.
 */
#ifndef BUS_WINDOWS_H
#define BUS_WINDOWS_H

#include "util/pci.h"

/* Six BARs and a ROM, and as many again for SR-IOV or a bridge's windows, on a path of eight. */
#define MOST_WINDOWS 128

struct pci_windows {
	unsigned int count;
	struct pci_window {
		uint64_t first, last;
	} window[MOST_WINDOWS];
};

/* Those of the function and of each bridge above it, whose windows cover all its neighbors. */
void windows_read(const struct pci_address *pci, struct pci_windows *windows);

/* Narrows @range to its lowest part that is clear of them. False if there is none. */
bool windows_find_gap(const struct pci_windows *windows, struct pci_window *range);

#endif
