/* SPDX-License-Identifier: MIT */
/*
 * One card for several processes. One of them, the owner, keeps firmware: commands, pages, events
 * and health. The others, its clients, get its VFIO descriptors over a socket. They map the
 * registers and their own memory, and so post and poll as a sole owner does.
 *
 *   protocol.h    the messages, and the checks on them
 *   lane.c        carries a request or a reply of any length
 *   link.c        a client's connection and lanes
 *   client.c      attaches, and makes the owner the client's struct hca_remote
 *   owner.c       listens, and sends each event and page fault to the client that it concerns
 *   peer.c        the owner's threads for one client
 *   requests.c    what the owner does for each kind of request
 *   commands.c    a client's firmware commands
 *   eviction.c    clearing up after a client
 *   ledger.c      which client holds which of firmware's objects
 *   relay.c       events that a client has not read yet
 *   vectors.c     MSI-X vectors for more clients than the card has vectors
 */
#ifndef SHARE_SHARE_H
#define SHARE_SHARE_H

#include <sys/types.h>

#include "hca/hca.h"

#define SHARE_MOST_CLIENTS 512
#define SHARE_NO_DESCRIPTORS "it has no descriptors left; raise its hard limit with `ulimit -n`"

/* For a client. */

/* As hca_open(), through the card's owner. -ENOENT if no process of this user shares the card. */
int share_attach(const struct bus_card *card, struct hca_listener *listener, struct hca **hca);

/* What other clients find an object by. Each kind of object has names of its own. */
struct share_name {
	uint64_t word[2];
};

/*
 * An object that has a name can have several holders. Each sends the command @destroy when it is
 * done, and only the last of those reaches firmware. The first fails with -EEXIST if the name is
 * taken; the second with -ENOENT if it is not.
 */
int share_publish(struct hca *hca, enum prm_command destroy, uint32_t number,
		  const struct share_name *name);
int share_join(struct hca *hca, enum prm_command destroy, const struct share_name *name,
	       uint32_t *number);

/* See struct share_hooks. */
int share_xrc_context(struct hca *hca, struct prm_qpc *qpc);

/* For anybody of the owner's user. */

struct share_status {
	int32_t owner;
	uint32_t client_count;
	int32_t clients[SHARE_MOST_CLIENTS]; /* process IDs, oldest first */
};

/* Whether a process of this user shares the card. It does not wait for that process. */
bool share_exists(const struct pci_address *pci);

/* -ENOENT if none does. */
int share_query(const struct pci_address *pci, struct share_status *status);

/* For the owner. */

struct share_owner;

/* What the layers above do for clients. Each is called in a thread that serves one. */
struct share_hooks {
	/* A client has left or died, and its objects are about to be destroyed. Optional. */
	void (*departing)(pid_t client, void *opaque);

	/*
	 * An XRC receive QP may outlive the client that made it, so what its context names must be
	 * the owner's: this fills in the PD, the CQs, the SRQ and the UAR.
	 */
	int (*xrc_context)(struct prm_qpc *qpc, void *opaque);
	void *opaque;
};

struct share_socket {
	int fd;
	char name[BUS_OWNER_MAX];
};

/* Comes before the card is opened, so that processes that want it meanwhile wait for it. */
int share_listen(const struct pci_address *pci, struct share_socket *socket);
void share_stop_listening(struct share_socket *socket);

/* @hca is on bus_vfio, and outlives the owner, as @socket does. */
int share_start(struct hca *hca, const struct share_socket *socket, const struct share_hooks *hooks,
		struct share_owner **owner);

/*
 * Admits clients and relays their page faults, until @stop is readable. Gives -EIO once the card
 * has failed and its last client has gone.
 */
int share_serve(struct share_owner *owner, int stop);

/* If there still are clients, the card is stopped, and they are told that it has failed. */
void share_stop(struct share_owner *owner);

#endif
