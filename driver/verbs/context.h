/* SPDX-License-Identifier: MIT */
/* Contexts, and the objects that each one owns. */
#ifndef VERBS_CONTEXT_H
#define VERBS_CONTEXT_H

#include "verbs/events.h"

#define CONTEXT_EVENTS 7

struct context {
	struct verbs_context verbs;
	struct adapter *adapter;
	struct hca *hca;
	struct checker *checker; /* NULL but under --check */
	struct list link, objects;
	struct list qpn_blocks; /* of reserved QP numbers */
	struct destinations *_Atomic destinations; /* of its keys; NULL until it has one */
	uint32_t transport_domain, domain_users; /* for frames; under the adapter's setup_lock */
	bool closing; /* nobody is left to acknowledge events */
	struct event_queue async;
	struct event events[CONTEXT_EVENTS]; /* of the port and the device */
	struct event *link_state; /* the one that last said whether the port is active */
};

struct object;

struct object_type {
	const char *name;

	/* Frees the object, or leaves it whole. Called once nothing uses it. */
	int (*destroy)(struct object *object);

	/* Optional. In the child of a fork, keeps the data path off rings that are not there. */
	void (*abandon)(struct object *object);
};

struct object {
	struct list link;
	struct context *context;
	const struct object_type *type;
	atomic_uint users; /* objects that were made on this one */
};

static inline struct context *to_context(const struct ibv_context *ibv)
{
	return container_of(ibv, struct context, verbs.context);
}

/* Fills in the data path. The caller adds the other operations. */
int context_open(struct device *device, struct context **context);
void context_close(struct context *context);

/* Frees the context if all its objects can be destroyed. */
void context_release(struct context *context);

/* In the child of a fork. */
void context_abandon(struct context *context);

/*
 * Whether the data path has more to do than a card needs: to trace, to check, or to make calls on a
 * bus whose BAR is not mapped. Each of its functions is compiled twice, so that the plain one never
 * asks.
 */
static inline bool context_assisted(const struct context *context)
{
	return !context->hca->bus->bar || log_tracing() || context->checker;
}

void object_add(struct object *object, struct context *context, const struct object_type *type);

/* -EBUSY while it has users. */
int object_destroy(struct object *object);

/* Refuses the @what unless its @owner, which may be any provider's, is @context. */
int context_check(const struct context *context, const struct ibv_context *owner, const char *what);

static inline void object_get(struct object *object)
{
	atomic_fetch_add(&object->users, 1);
}

static inline void object_put(struct object *object)
{
	atomic_fetch_sub(&object->users, 1);
}

static inline int out_of_memory(void)
{
	return refuse(ENOMEM, "out of memory");
}

static inline int refuse_inherited(void)
{
	return refuse(EPERM, "the device belongs to the parent process; open it again after fork");
}

#endif
