/* SPDX-License-Identifier: MIT */
/* Why a card cannot be opened through VFIO, and what cures it. */
#ifndef BUS_DIAGNOSE_H
#define BUS_DIAGNOSE_H

#include "util/pci.h"

/* 0 if nothing stands in the way; otherwise refuses with the first obstacle and its cure. */
int diagnose_card(const struct pci_address *pci);

enum verdict { VERDICT_OK, VERDICT_WARNING, VERDICT_FAILED };

struct finding {
	const char *check; /* "binding" */
	enum verdict verdict;
	int error; /* the errno that stands for a failure */
	char detail[160];
	char cure[200]; /* "" if all is well */
};

#define DIAGNOSE_MAX_FINDINGS 8

/* Each makes every check that applies, and returns how many findings it stored. */
size_t diagnose_function(const struct pci_address *pci,
			 struct finding findings[DIAGNOSE_MAX_FINDINGS]);
size_t diagnose_host(struct finding findings[DIAGNOSE_MAX_FINDINGS]);

/* Another process that has IOMMU group @group open, or 0. Only root sees other users' processes. */
int diagnose_holder(int group);

#endif
