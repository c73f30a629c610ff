/* SPDX-License-Identifier: MIT */
/* Devices as programs list them, and the adapter: what all contexts on one open card share. */
#ifndef VERBS_ADAPTER_H
#define VERBS_ADAPTER_H

#include <infiniband/verbs.h>
#include <stdatomic.h>

#include "odp/odp.h"
#include "util/list.h"
#include "util/log.h"
#include "util/table.h"

/* Each function of a ConnectX-5 or later has one port. */
#define PORT_NUMBER 1

/* Devices last as long as the process, so a context outlives the list that it came from. */
struct device {
	struct ibv_device ibv;
	struct bus_card card;
	unsigned int open_flags;
	_Atomic __be64 guid; /* 0 until the card has been opened once */
	atomic_bool shared; /* when it was last opened, another process owned it */
};

struct adapter {
	struct list link;
	struct hca *hca;
	struct odp *odp;
	struct roce *roce; /* NULL on InfiniBand */
	struct hca_listener listener;
	struct hca_uar uar; /* for every queue outside a thread domain */
	unsigned int open_contexts;
	bool inherited; /* through fork: the card is the parent's */
	bool grh_required; /* in every path from the port */
	__be64 node_guid, system_guid;
	_Atomic uint32_t null_key; /* 0 until there is a null region */

	/* Guards each context's list of objects. Unlike the next, it is held across fork(). */
	pthread_mutex_t objects_lock;

	/* Guards event queues, CQs' lists of QPs, and table changes. Never held over a command. */
	pthread_mutex_t lock;
	struct list contexts; /* changed under both locks */
	struct table cqs, qps, srqs;
	struct table receivers; /* of frames, by their user index */
	uint32_t receivers_made;
	struct tree umems, subscriptions; /* of DEVX */

	/* Guards the rest, which is made on first use. It is held across commands. */
	pthread_mutex_t setup_lock;
	struct placeholders *placeholders;
	struct list xrc_domains;
	struct tree device_memory; /* the ranges of the BAR that are in use for it */
	struct steering *steering[2]; /* by enum prm_flow_table_type */
	struct umr *umr;
	atomic_uint regions_released; /* needs no lock */
	void *uar_page; /* once a program has asked for the doorbells of @uar */
};

/* The cards that this process may use. Returns how many. */
int device_list(unsigned int open_flags, struct device *devices[BUS_MAX_CARDS]);

/* The one at @pci_name. If that is not listed, the refusal says why. */
int device_find(const char *pci_name, unsigned int open_flags, struct device **device);

/*
 * Whether programs are shown what makes them drive the card's queues themselves. A model in this
 * process can hide that, and does so for --check, which finds more in a program that uses verbs.
 */
bool card_invites_direct(const struct bus_card *card);

bool device_is_ours(const struct ibv_device *device);

/* Opens the card for a moment if it never was. */
int device_guid(struct device *device, __be64 *guid);

/* The first user brings the card up, and the last one takes it down. */
int adapter_get(struct device *device, struct adapter **adapter);
void adapter_put(struct adapter *adapter);

/* bus_idle() on each open card, unless another thread is just adding or removing one. */
void adapters_idle(void);

/* No CQ, QP, SRQ or key has this number. */
#define NO_QUEUE UINT32_MAX

/*
 * Enters a new CQ, QP, SRQ or window in @table, where events and completions look its number up. If
 * that fails, it is destroyed in the card with the command @destroy.
 */
int adapter_register_object(struct adapter *adapter, struct table *table, uint32_t number,
			    void *object, enum prm_command destroy);

/*
 * Takes an object out of @table, destroys it in the card and sets *@number to NO_QUEUE, so that a
 * second call does nothing. On failure it stays in both.
 */
int adapter_destroy_object(struct adapter *adapter, struct table *table, uint32_t *number,
			   enum prm_command destroy);

/* The page-fault handler may read a queue's rings between these two. The second may be repeated. */
int rings_register(struct adapter *adapter, struct odp_queue *rings, uint32_t number);
void rings_unregister(struct adapter *adapter, struct odp_queue *rings);

int port_check(unsigned int port);

#endif
