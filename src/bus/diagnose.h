/* SPDX-License-Identifier: MIT */
/* Why a card cannot be opened through VFIO, and what cures it. */
#ifndef BUS_DIAGNOSE_H
#define BUS_DIAGNOSE_H

#include "util/pci.h"

/* 0 if nothing stands in the way; otherwise refuses with the first obstacle and its cure. */
int diagnose_card(const struct pci_address *pci);

#endif
