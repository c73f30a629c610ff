/* SPDX-License-Identifier: MIT */
/* The owner's state, and what it keeps for each client. */
#ifndef SHARE_OWNER_H
#define SHARE_OWNER_H

#include "hca/eq.h"
#include "share/lane.h"
#include "share/ledger.h"
#include "share/relay.h"

/* A vector for completions, which several clients may have. */
struct pooled_vector {
	int eventfd;
	unsigned int clients;
};

struct share_owner {
	struct hca *hca;
	const struct share_socket *socket;
	struct share_hooks hooks;
	struct hca_listener listener, *next_listener;
	int wake; /* an eventfd, for when a peer's thread has ended */
	atomic_bool stopping;

	/* Only the thread in share_serve() touches these. The queue exists if the card can page. */
	unsigned int peer_count;
	int spare; /* a descriptor to close when there is none for a connection; or -1 */
	struct eq faults;
	unsigned int fault_vector;
	int fault_interrupt;

	/* Held across a command that takes an EQ or device memory, of which the card has little. */
	pthread_mutex_t scarce_lock;

	pthread_mutex_t vector_lock; /* guards the pool */
	struct pooled_vector pool[BUS_MAX_VECTORS];

	pthread_mutex_t lock; /* guards the rest, and parts of each peer */
	struct list peers;
	unsigned int client_count;
	struct ledger ledger;
};

struct peer_lane {
	struct peer *peer;
	pthread_t thread;
	int socket;
};

/* A connection. It becomes a client when it has asked to attach, and is admitted. */
struct peer {
	struct share_owner *owner;
	pid_t pid;
	int socket;
	int wake; /* an eventfd, for when a relay falls behind */
	pthread_t thread;
	atomic_bool ended;
	atomic_bool was_late; /* a command of its has missed its deadline */

	/* Only its own thread changes these. */
	struct peer_lane lanes[SHARE_MOST_LANES];
	unsigned int lane_count;
	int vector; /* of the pool, or -1 */

	/* Each request holds it for reading, and clearing up for writing. It guards these two. */
	pthread_rwlock_t presence;
	bool evicted;
	bool stuck; /* the card may still use its I/O addresses, so they go to nobody else */

	/* Under the owner's lock. */
	struct list link;
	bool admitted, told;
	struct list holdings; /* oldest first */
	struct tree leases;
	uint64_t own_vectors; /* a set */
	struct relay events, faults;
};

/* peer.c */

/* Takes @socket, and starts the thread. */
int peer_start(struct share_owner *owner, int socket, pid_t pid);

/* Answers a hello: with @error, by a refusal that has its reason. Gives that error, or another. */
int peer_answer(int socket, int error);

/* Waits for that thread. */
void peer_free(struct peer *peer);

/* Sends the notice, if the card is dead and the client has not had it. */
void peer_tell_death(struct peer *peer);

/* With the owner's lock held. */
void peer_relay(struct peer *peer, struct relay *relay, const struct prm_eqe *eqe,
		uint64_t subject);

/* requests.c */

struct request {
	struct peer *peer;
	const void *in;
	void *out; /* zeroed */
	size_t inlen, outlen;
	struct local_fds fds; /* to send with the reply; they stay open */
};

/* The lengths are those that share_check_request() lets through. */
int request_serve(enum share_kind kind, struct request *request);

/* commands.c: a client's firmware commands, and the ledger that is kept from them. */
int command_serve(struct request *request);

/* Destroys the client's objects: its UARs, or all the rest. Returns how many would not go. */
unsigned int command_destroy_all(struct peer *peer, bool uars);

/* eviction.c */

/* Destroys the client's objects, and then unmaps its memory. A second call does nothing. */
void peer_evict(struct peer *peer);

/* Once the client has let go of the card: frees its UARs, I/O addresses and vectors for others. */
void peer_reclaim(struct peer *peer);

/* vectors.c */
int pool_take(struct share_owner *owner, int *vector, int *eventfd);
void pool_put(struct share_owner *owner, int vector);

#endif
