/* SPDX-License-Identifier: MIT */
/*
 * A card whose firmware another process drives. That one, the owner, runs our commands, watches the
 * card's health, and relays the events that the card sends to only one queue. The rest of this
 * folder works as usual on top of what is here; driver/share supplies it.
 */
#ifndef HCA_REMOTE_H
#define HCA_REMOTE_H

#include "bus/loan.h"
#include "hca/hca.h"

/* What the owner learnt during bring-up. */
struct hca_facts {
	struct hca_caps caps, max_caps;
	uint64_t timeout;
	uint16_t fw_major, fw_minor, fw_subminor;
};

struct hca_remote_ops {
	/* Gives 0 once @out holds firmware's reply, whatever its status. */
	int (*exec)(struct hca_remote *remote, const void *in, size_t inlen, void *out,
		    size_t outlen);

	/* As the hca_ functions of these names. The EQ is the owner's, which relays its events. */
	int (*comp_eqn)(struct hca_remote *remote, unsigned int vector, uint32_t *eqn);
	int (*vector_alloc)(struct hca_remote *remote, unsigned int *vector, int *eventfd);
	void (*vector_free)(struct hca_remote *remote, unsigned int vector);

	/* Why the card is lost to this process, or NULL. It does not wait. */
	const char *(*symptom)(struct hca_remote *remote);

	/* The first frees @remote. The second, in the child of a fork, closes its descriptors. */
	void (*close)(struct hca_remote *remote);
	void (*abandon)(struct hca_remote *remote);
};

struct hca_remote {
	const struct hca_remote_ops *ops;
	struct bus_loan loan;
	struct hca_facts facts;
	struct hca *hca; /* from the start of hca_open_remote() */

	int notices; /* readable when there is a symptom */
	int events, faults; /* each datagram is one EQE */

	/*
	 * The MSI-X vector of our completion EQs, which other processes may have too. So its
	 * eventfd is never read: @interrupt is an epoll descriptor that watches it for edges.
	 */
	unsigned int vector;
	int interrupt;
};

/* As hca_open(). Whatever comes of it, @remote is no longer the caller's. */
int hca_open_remote(const struct bus_card *card, struct hca_remote *remote,
		    struct hca_listener *listener, struct hca **hca);

/* The rest is for the owner. */

void hca_read_facts(const struct hca *hca, struct hca_facts *facts);

/* Puts @listener in the place of the present one, which it stores in *@previous first. */
void hca_replace_listener(struct hca *hca, struct hca_listener *listener,
			  struct hca_listener **previous);

#endif
