/* SPDX-License-Identifier: MIT */
/*
 * A model plugged into a process: with a lock, a clock, an IOMMU, eventfds for its interrupts and
 * a wire for its port. Each front end is a thin layer over this. Any thread may call in.
 *
 * The model works in the thread that writes a register or polls. A thread of its own sleeps until
 * a packet or a timer finds nobody doing either.
 */
#ifndef MODEL_HOST_HOST_H
#define MODEL_HOST_HOST_H

#include <stdatomic.h>

#include "model/model.h"

struct host_settings {
	enum model_link link;
	struct faults faults;
	bool quiet; /* as in struct model_config; no variable sets it */
	bool lasting; /* the process keeps the card's GUID, LID and MAC for its next; nor this */
	bool local_driver; /* the driver is in this process; nor this */
	char name[16]; /* the device's, which tells a process's cards apart; nor this */
	char fabric[65]; /* "" is the default switch */
	char netdev[80]; /* an interface, or one of its addresses; "" for none */
	char tap[16]; /* a TAP device; "" for none */
	const char *pcap, *stats; /* files, or NULL; they lie in the environment */
};

static inline bool host_uses_fabric(const struct host_settings *settings)
{
	return !settings->netdev[0] && !settings->tap[0];
}

/* From BAREVERBS_LINK, _FAULT, _FABRIC, _NETDEV, _TAP, _PCAP and _STATS. Refuses with a message. */
int host_settings_read(struct host_settings *settings);

struct host;

/* The card starts as after a reset: no mappings, no interrupts, not bus master. */
int host_open(const struct host_settings *settings, struct host **host);
void host_close(struct host *host);
void host_reset(struct host *host);

/* In the child of a fork: lets go of descriptors and mappings, and tells nobody. */
void host_abandon(struct host *host);

/* Bytes in bus order. */
void host_bar_read(struct host *host, uint64_t offset, void *data, size_t length);
void host_bar_write(struct host *host, uint64_t offset, const void *data, size_t length);
void host_config_read(struct host *host, uint32_t offset, void *data, size_t length);
void host_config_write(struct host *host, uint32_t offset, const void *data, size_t length);

/*
 * Lends the thread to the model, as when a poll finds nothing. Yields after a run of idle calls.
 * True if it may have done some work, or has yielded.
 */
bool host_poll(struct host *host);

/* For --check: the program has taken a completion event of that CQ. */
void host_event_taken(struct host *host, uint32_t cqn);

/* As model_shadow(). While anything is shadowed, the host's thread scans, less often when idle. */
int host_shadow(struct host *host, uint64_t offset, size_t length, void *memory);

/* The host writes to a duplicate of @eventfd; -1 disconnects the vector. */
int host_set_interrupt(struct host *host, unsigned int vector, int eventfd);

/*
 * Where it can, the host calls @function instead of writing to that vector's eventfd, and writes
 * only if it gives false. One vector can have a handler. NULL removes it, and waits for its calls.
 */
void host_set_handler(struct host *host, unsigned int vector, bool (*function)(void *argument),
		      void *argument);

/*
 * For a thread that is about to read @fd, and would sleep there while *@events is 0. It runs the
 * model for a moment, if that has lately been enough. -EINTR if a signal came that would have ended
 * the sleep; otherwise 0.
 */
int host_await(struct host *host, const atomic_uint *events, int fd);

enum host_dma_flags {
	HOST_DMA_READ = 1 << 0,
	HOST_DMA_WRITE = 1 << 1,

	/*
	 * Keep the rules of VFIO's type1v2: its page size, address ranges and limits, memory that
	 * exists with the rights asked for, and no mapping ever split. Its errors too.
	 */
	HOST_DMA_TYPE1 = 1 << 2,
};

int host_dma_map(struct host *host, uint64_t iova, void *memory, uint64_t length,
		 unsigned int flags);

/* Once this returns, the model is done with the range. It never waits for malloc. */
int host_dma_unmap(struct host *host, uint64_t iova, uint64_t length, uint64_t *unmapped);

/* The bounds of the mapping that holds @iova. False if there is none. */
bool host_dma_find(struct host *host, uint64_t iova, uint64_t *start, uint64_t *end);

struct host_iommu_info {
	uint64_t page_size;
	unsigned int ranges;
	struct {
		uint64_t first, last;
	} range[4];
	uint32_t mappings, mappings_left;
};

void host_iommu_info(struct host *host, struct host_iommu_info *info);

/* The IP addresses that the wire speaks on, as GIDs, IPv4 first. None without a netdev. */
size_t host_addresses(struct host *host, uint8_t (*gids)[16], size_t most);

/*
 * If the card's address is shared, the name of its owner's socket, and in *@fd a descriptor that is
 * readable once the owner has gone. Otherwise "", and -1.
 */
const char *host_owner(struct host *host, int *fd);

/* On the fabric, an IPv4 address that is this card's alone, as a GID. Otherwise zeros. */
void host_spare_address(struct host *host, uint8_t gid[16]);

/* The MAC of the card on the fabric that has the address @gid. False if none does. */
bool host_find_neighbor(struct host *host, const uint8_t gid[16], uint8_t mac[6]);

void host_counters(struct host *host, struct model_counters *counters);

#endif
