/* SPDX-License-Identifier: MIT */
/* PCI addresses, as people type them and as sysfs spells them. */
#ifndef UTIL_PCI_H
#define UTIL_PCI_H

#include "util/base.h"

#define PCI_VENDOR_MELLANOX 0x15b3

/* Where the modelled card appears. */
#define PCI_MODEL_ADDRESS "0000:ff:00.0"

struct pci_address {
	char text[20]; /* "0000:3b:00.0" */
};

/* Takes [DOMAIN:]BUS:DEVICE.FUNCTION, in either case. Refuses all else with -EINVAL. */
int pci_parse(const char *text, struct pci_address *address);

#endif
