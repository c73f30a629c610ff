/* SPDX-License-Identifier: MIT */
/*
 * Completion and asynchronous events, from the card's event queues to a program's descriptors.
 * Each object holds a slot for each kind of event that it can have, so raising one cannot fail.
 */
#ifndef VERBS_EVENTS_H
#define VERBS_EVENTS_H

#include "verbs/adapter.h"

struct context;

struct event_queue {
	int fd; /* a semaphore: one count for each event */
	int programs_fd; /* the same, by a number that the program may close */
	struct list pending;
	atomic_uint count; /* of the events in those slots, for a look without the lock */
};

struct event {
	struct list link;
	struct event_queue *queue;
	void *element;
	enum ibv_event_type type; /* unused for a completion */
	uint32_t pending, delivered;
};

/* The part of an ibv_cq, ibv_qp or ibv_srq in which a program acknowledges events. */
struct event_acks {
	pthread_mutex_t *mutex;
	pthread_cond_t *cond;
	uint32_t *count;
};

#define event_acks_of(ibv, member) \
	((struct event_acks){ &(ibv)->mutex, &(ibv)->cond, &(ibv)->member })

int event_queue_init(struct event_queue *queue);
void event_queue_release(struct event_queue *queue);

/* Blocks unless the program made the descriptor non-blocking. Gives a copy of the slot. */
int event_queue_get(struct adapter *adapter, struct event_queue *queue, struct event *event);

/* Sets up one slot for each of @types. */
void events_init(struct event *events, const enum ibv_event_type *types, size_t count,
		 struct event_queue *queue, void *element);

/* The slot for @type, which one of them must have. */
struct event *events_find(struct event *events, size_t count, enum ibv_event_type type);

/* Add one to an eventfd, and take one from a semaphore if it has any. Neither waits. */
void event_count_up(int fd);
void event_count_down(int fd);

/* With the adapter's lock held. */
void event_raise(struct event *event);

/* Drops what the program has not yet read. */
void events_withdraw(struct adapter *adapter, struct event *events, size_t count);

void events_acknowledge(struct event_acks acks, unsigned int count);

/* Unless @context is closing, waits for what was read to be acknowledged. -EBUSY after 5 s. */
int events_await_acks(struct context *context, const struct event *events, size_t count,
		      struct event_acks acks);

/* The adapter's hca_listener. */
void events_dispatch(struct hca_listener *listener, const struct prm_eqe *eqe);
void events_fatal(struct hca_listener *listener);

#endif
