/* SPDX-License-Identifier: MIT */
/*
 * The connection manager, behind the protocol of Linux's /dev/infiniband/rdma_cm (see
 * <rdma/rdma_user_cm.h>). Any thread may call in.
 *
 * A program opens a channel, makes ids on it, and reads their events from it. An id is much like a
 * socket: it is bound, and then listens or is connected. Beneath a connected id is a connection,
 * which trades MADs with its peer through the port's QP1, and may outlive the id.
 *
 *   commands.c              the protocol of the device node
 *   forward.c, serve.c      on a shared card: a client's commands, which its owner runs
 *   id.c                    channels, ids and events
 *   bind.c, route.c         from addresses to ports and paths
 *   multicast.c             membership of groups
 *   connection.c, receive.c what a connection sends, and what it makes of its peer's messages
 *   peer.c, query.c         noticing that a peer has died; asking the subnet administrator
 *   exchange.c              repeating a message until it is answered
 *   port.c, gsi.c           a card's thread, and its QP1
 */
#ifndef CM_CM_H
#define CM_CM_H

#include "util/base.h"

/* Returns a descriptor that is readable while an event waits. */
int cm_open(void);

/* Takes no lock, and any number. */
bool cm_is_channel(int fd);

/* Runs one command. Only a wait for an event blocks for long, and is a cancellation point. */
int cm_write(int fd, const void *command, size_t length);

/* Destroys the channel's ids, and closes @fd. */
void cm_close(int fd);

struct device;
struct service;

/* For the process that shares @device, whose socket is named @owner: serves all its clients. */
int cm_serve(struct device *device, const char *owner, struct service **service);

/* Ends their connections, and lets go of the card. @service may be NULL. */
void cm_stop_serving(struct service *service);

#endif
