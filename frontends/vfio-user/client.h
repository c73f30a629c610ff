/* SPDX-License-Identifier: MIT */
/* One connection: its current message, and the memory that it has shared. */
#ifndef VFIO_USER_CLIENT_H
#define VFIO_USER_CLIENT_H

#include <sys/types.h>

#include "frontends/vfio-user/protocol.h"
#include "model/host/host.h"
#include "util/tree.h"

#define MESSAGE_MAX_FDS 16
#define MESSAGE_MAX_DATA 65536
#define STREAM_READ_AHEAD 4096
#define MEMORY_MAX_FILES 1024

/* A reply is built in place of its command. */
struct message {
	struct vfio_user_header header;
	size_t length; /* of the body */
	union {
		struct vfio_user_version version;
		struct vfio_user_dma_map map;
		struct vfio_user_dma_unmap unmap;
		struct vfio_user_device_info device;
		struct vfio_region_info region;
		struct vfio_irq_info irq;
		struct vfio_user_irq_set irq_set;
		struct vfio_user_access access;
		uint8_t bytes[sizeof(struct vfio_user_access) + MESSAGE_MAX_DATA];
	} body;
	unsigned int fd_count;
	int fds[MESSAGE_MAX_FDS];
};

/* What has been read from the socket ahead of the current message. */
struct stream {
	size_t taken, length;
	uint8_t bytes[STREAM_READ_AHEAD];

	/* The kernel ends a read after descriptors, so these belong with the last of the bytes. */
	unsigned int fd_count;
	int fds[MESSAGE_MAX_FDS];
	bool fds_lost;
};

/* A guest's IOMMU sends the same file with every page, so each is mapped once, whole. */
struct memory_file {
	dev_t device;
	ino_t inode;
	size_t size, extents;
	bool writable;
	uint8_t *base;
};

struct memory {
	struct tree extents; /* by DMA address */
	bool warned;
	unsigned int count;
	struct memory_file *files[MEMORY_MAX_FILES];
};

struct client {
	int socket;
	struct host *host;
	bool greeted;
	struct stream stream;
	struct message message;
	struct memory memory;
};

/* All of these refuse in words. */

/* Returns 1, or 0 if the client left between messages. After an error the stream is useless. */
int message_receive(struct client *client);
int message_reply(int socket, struct message *message, int error);
void message_close_fds(struct message *message);

static inline bool stream_has_bytes(const struct stream *stream)
{
	return stream->taken < stream->length;
}

/* Whether a message has begun to arrive, within the socket's timeout for receiving. */
bool stream_await(struct client *client);
void stream_discard(struct stream *stream);

int memory_map(struct client *client, int fd, const struct vfio_user_dma_map *map);

/* From 0 for UINT64_MAX means all. */
int memory_unmap(struct client *client, uint64_t iova, uint64_t size);

/* Says, once for each client, that the guest's memory is out of the card's reach. */
void memory_warn_unshared(struct memory *memory);

/* Carries out the client's message, and turns its body into the reply's. */
int command_run(struct client *client);

/* Resets the card, and takes back all that the client gave it. */
void command_undo_all(struct client *client);

#endif
