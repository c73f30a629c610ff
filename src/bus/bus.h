/* SPDX-License-Identifier: MIT */
/* How the driver reaches a card: registers, DMA and interrupts. Any thread may call in. */
#ifndef BUS_BUS_H
#define BUS_BUS_H

#include "util/barrier.h"
#include "util/pci.h"

#define BUS_MAX_CARDS 256
#define BUS_MAX_VECTORS 64
#define BUS_MAX_ADDRESSES 8

struct bus;

/* A card that can be opened. */
struct bus_card {
	char name[16]; /* "vfio0" */
	struct pci_address pci;
	const struct bus_ops *ops;
};

/*
 * The cards that BAREVERBS_DEVICE names (PCI addresses, or "model"); if it is unset, the ConnectX
 * functions that are bound to vfio-pci. Returns how many.
 */
int bus_list(struct bus_card cards[BUS_MAX_CARDS]);

struct bus_ops {
	int (*open)(const struct bus_card *card, struct bus **bus);
	void (*close)(struct bus *bus);

	/* Only where bus->bar is NULL. Bytes are in bus order. */
	void (*read)(struct bus *bus, size_t offset, void *data, size_t length);
	void (*write)(struct bus *bus, size_t offset, const void *data, size_t length);
	void (*idle)(struct bus *bus);
};

struct bus {
	const struct bus_ops *ops;
	struct bus_card card;

	/*
	 * The registers, mapped; or NULL on a mediated bus, where each access is a call and the
	 * caller's waiting time is put to use through bus_idle().
	 */
	uint8_t *bar;
	size_t bar_size;

	size_t page_size; /* of the IOMMU, and at least the host's */
	unsigned int vectors;
	uint16_t device_id;
	uint8_t revision;
	uint32_t mapping_limit;

	/* If the platform does the card's IP routing, its addresses; no peer then needs a MAC. */
	unsigned int addresses;
	uint8_t address[BUS_MAX_ADDRESSES][16];
};

static inline void bus_idle(struct bus *bus)
{
	if (!bus->bar)
		bus->ops->idle(bus);
}

/* One 64-bit store of two dwords in host order, after all earlier stores. */
void bus_write64(struct bus *bus, size_t offset, uint32_t first, uint32_t second);

/* In host order. A card that is gone reads as all ones. */
uint32_t bus_read32(struct bus *bus, size_t offset);
void bus_write32(struct bus *bus, size_t offset, uint32_t value);

/* A page of registers for a program that makes its own stores, on either kind of bus. */
int bus_expose(struct bus *bus, size_t offset, void **page);
void bus_conceal(struct bus *bus, size_t offset);

/* Address space, in whole IOMMU pages. *@iova is congruent to @phase modulo @align. */
int bus_iova_alloc(struct bus *bus, uint64_t length, uint64_t align, uint64_t phase,
		   uint64_t *iova);
void bus_iova_free(struct bus *bus, uint64_t iova, uint64_t length);

/* Pins and maps whole IOMMU pages. An unmap takes whole mappings, and never allocates. */
int bus_map(struct bus *bus, uint64_t iova, void *memory, uint64_t length, bool writable);
int bus_unmap(struct bus *bus, uint64_t iova, uint64_t length);

#endif
