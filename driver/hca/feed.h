/* SPDX-License-Identifier: MIT */
/* Counts the objects that can raise events, and keeps the event queues long enough for them. */
#ifndef HCA_FEED_H
#define HCA_FEED_H

#include <pthread.h>

#include "util/base.h"

struct eq;

enum feed_kind { FEED_ASYNC, FEED_FAULTS, FEED_COMPLETIONS, FEED_KINDS };

struct feed {
	pthread_mutex_t lock; /* guards the rest */
	uint32_t events[FEED_KINDS]; /* how many can be unread at once */
	struct eq *queues[FEED_KINDS]; /* or NULL; completions have several, in events.c */
};

/* Before any command. If it makes such an object, there is then room for its events. */
int feed_admit(struct feed *feed, unsigned int opcode);

/* After a command that was admitted, unless it is late and so may yet succeed. */
void feed_settle(struct feed *feed, unsigned int opcode, bool succeeded);

/* From now on @eq, which may be NULL, is the queue for that @kind. */
int feed_attach(struct feed *feed, enum feed_kind kind, struct eq *eq);

uint32_t feed_count(struct feed *feed, enum feed_kind kind);

#endif
