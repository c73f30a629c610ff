/* SPDX-License-Identifier: MIT */
/* How the driver reaches a card: registers, DMA and interrupts. Any thread may call in. */
#ifndef BUS_BUS_H
#define BUS_BUS_H

#include <pthread.h>
#include <stdatomic.h>

#include "bus/space.h"
#include "util/barrier.h"
#include "util/pci.h"

#define BUS_MAX_CARDS 256
#define BUS_MAX_MODELS 64
#define BUS_MAX_VECTORS 64
#define BUS_MAX_ADDRESSES 8
#define BUS_OWNER_MAX 80

struct bus;

/* A card that can be opened. */
struct bus_card {
	char name[16]; /* "vfio0" */
	struct pci_address pci;
	const struct bus_ops *ops;
};

/*
 * The cards that BAREVERBS_DEVICE names (PCI addresses, or "model"); if it is unset, the ConnectX
 * functions that are bound to vfio-pci. Returns how many, or refuses a list that makes no sense.
 * BAREVERBS_CARDS gives the number of modelled ones, and BAREVERBS_NAME renames them all.
 */
int bus_list(struct bus_card cards[BUS_MAX_CARDS]);

/* Whether an item of that list is "model", or such as "model1". */
bool bus_names_model(const char *item);

/* Takes an interrupt, in a thread that holds no lock. False leaves it to the vector's eventfd. */
typedef bool bus_handler(void *argument);

/* What differs between buses. Each does as the bus_ function of its name says. */
struct bus_ops {
	const char *name; /* its cards are called this, with a number */
	size_t size; /* of the bus's own structure, which starts with a struct bus */

	/* close() also follows an open() that failed. */
	int (*open)(struct bus *bus);
	void (*close)(struct bus *bus);
	void (*abandon)(struct bus *bus);
	int (*reset)(struct bus *bus);

	int (*config_read)(struct bus *bus, uint32_t offset, void *data, size_t length);
	int (*config_write)(struct bus *bus, uint32_t offset, const void *data, size_t length);
	int (*set_interrupt)(struct bus *bus, unsigned int vector, int eventfd);
	int (*map)(struct bus *bus, uint64_t iova, void *memory, uint64_t length, bool writable);
	int (*unmap)(struct bus *bus, uint64_t iova, uint64_t length, uint64_t *unmapped);

	/* Optional. The MAC of the card that has the IP address @gid, if the platform knows it. */
	bool (*find_neighbor)(struct bus *bus, const uint8_t gid[16], uint8_t mac[6]);

	/* Optional. See directory.h. */
	const struct bus_directory_ops *directory;

	/* Only where bus->bar is NULL. Bytes are in bus order. */
	void (*read)(struct bus *bus, size_t offset, void *data, size_t length);
	void (*write)(struct bus *bus, size_t offset, const void *data, size_t length);
	bool (*idle)(struct bus *bus);
	void (*set_handler)(struct bus *bus, unsigned int vector, bus_handler *handler,
			    void *argument);

	/* idle() before a read of @fd, which is empty while *@events is 0. Gives 0 or -EINTR. */
	int (*await)(struct bus *bus, const atomic_uint *events, int fd);

	/* Optional, and only under --check. The program has taken an event of that CQ. */
	void (*event_taken)(struct bus *bus, uint32_t cqn);

	int (*expose)(struct bus *bus, size_t offset, void **page);
	void (*conceal)(struct bus *bus, size_t offset);
};

extern const struct bus_ops bus_vfio;

/* The bus to a model in this process. frontends/embedded defines it. */
extern const struct bus_ops bus_embedded;

struct bus {
	const struct bus_ops *ops;
	struct bus_card card;

	/*
	 * The registers, mapped; or NULL on the embedded bus. There each access is a call, and a
	 * caller that is waiting runs the model through bus_idle().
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

	/* An IPv4 address, as a GID, that the platform keeps for a card that has none; or zeros. */
	uint8_t spare_address[16];

	/* For a card that another process shares with this one: see loan.h. Otherwise NULL and "".
	 */
	struct bus_loan *loan;
	char owner[BUS_OWNER_MAX]; /* the name of that process's socket */

	/* Readable after a PCI error, and when the kernel wants the card back; or -1. */
	int error_fd, request_fd;

	pthread_mutex_t iova_lock; /* guards iova */
	struct space iova;
	_Atomic uint64_t mapped_bytes;
	struct dma_pool *pool;
	unsigned int
		forks; /* the opening process's count of forks, by which a child knows itself */
};

/* The card is left as bus master. A failure leaves its cause in log_reason(). */
int bus_open(const struct bus_card *card, struct bus **bus);

/* Cuts the card off from memory, and only then frees what is left of its DMA memory. */
void bus_close(struct bus *bus);

/* True in the child of a fork, where nothing that this header offers reaches the card. */
bool bus_inherited(const struct bus *bus);

/* In such a child: closes its descriptors. */
void bus_abandon(struct bus *bus);

/* On return the card neither reads nor writes memory. */
void bus_stop_dma(struct bus *bus);
int bus_reset(struct bus *bus);

/* @eventfd stays the caller's; -1 disconnects the vector. */
int bus_set_interrupt(struct bus *bus, unsigned int vector, int eventfd);

/* For a bus's open(), once it has set the page size: the IOMMU takes @first to @last. */
int bus_add_iova_range(struct bus *bus, uint64_t first, uint64_t last);

/* A short cut past the eventfd, which only the embedded bus has. NULL waits for calls to end. */
static inline void bus_set_handler(struct bus *bus, unsigned int vector, bus_handler *handler,
				   void *argument)
{
	if (bus->ops->set_handler && !bus_inherited(bus))
		bus->ops->set_handler(bus, vector, handler, argument);
}

/* False if the call was brief and did nothing, so that there is no need to look again at once. */
static inline bool bus_idle(struct bus *bus)
{
	return !bus->bar && bus->ops->idle(bus);
}

/* One 64-bit store of two dwords in host order, after all earlier stores. */
void bus_write64(struct bus *bus, size_t offset, uint32_t first, uint32_t second);

/* In host order. A card that is gone reads as all ones. */
uint32_t bus_read32(struct bus *bus, size_t offset);
void bus_write32(struct bus *bus, size_t offset, uint32_t value);

/* Bytes as they lie in memory, by aligned dwords. The caller's buffer needs no alignment. */
void bus_read_dwords(struct bus *bus, size_t offset, void *data, size_t length);
void bus_write_dwords(struct bus *bus, size_t offset, const void *data, size_t length);

/* A page of registers for a program that makes its own stores, on either kind of bus. */
int bus_expose(struct bus *bus, size_t offset, void **page);
void bus_conceal(struct bus *bus, size_t offset);

/* Address space, in whole IOMMU pages. *@iova is congruent to @phase modulo @align. */
int bus_iova_alloc(struct bus *bus, uint64_t length, uint64_t align, uint64_t phase,
		   uint64_t *iova);

/* Takes exactly what one bus_iova_alloc() gave, and never allocates. */
void bus_iova_free(struct bus *bus, uint64_t iova, uint64_t length);

/* Pins and maps whole IOMMU pages. An unmap takes whole mappings, and never allocates. */
int bus_map(struct bus *bus, uint64_t iova, void *memory, uint64_t length, bool writable);
int bus_unmap(struct bus *bus, uint64_t iova, uint64_t length);

#endif
