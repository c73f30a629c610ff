/* SPDX-License-Identifier: MIT */
/*
 * A card that another process has opened, and lends to this one. The borrower maps the registers
 * and its own memory by itself. I/O addresses, bus mastering and resets stay with the lender.
 */
#ifndef BUS_LOAN_H
#define BUS_LOAN_H

#include "bus/bus.h"

struct bus_loan {
	int container, device; /* of VFIO. The bus makes its own copies */
	uint64_t page_size;
	uint32_t vectors, mapping_limit;
	char owner[BUS_OWNER_MAX];

	/* I/O addresses, as bus_iova_alloc() and bus_iova_free() give and take them. */
	int (*lease)(struct bus_loan *loan, uint64_t length, uint64_t align, uint64_t phase,
		     uint64_t *iova);
	void (*end_lease)(struct bus_loan *loan, uint64_t iova, uint64_t length);

	/* Cuts the card off from this process's memory. False if the lender has died. */
	bool (*stop_dma)(struct bus_loan *loan, struct bus *bus);
};

/* As bus_open(). @loan outlives the bus. */
int bus_open_lent(const struct bus_card *card, struct bus_loan *loan, struct bus **bus);

/* For the lender: unmaps whatever a borrower has mapped in a range that it leased. */
int bus_unmap_lent(struct bus *bus, uint64_t iova, uint64_t length);

/* For the lender: the descriptors of a bus_vfio, which stay its own. */
void vfio_descriptors(struct bus *bus, int *container, int *device);

#endif
