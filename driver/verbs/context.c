/* SPDX-License-Identifier: MIT */
/* Opening and closing contexts, and the bookkeeping that lets a close free what is left. */
#include "verbs/context.h"

#include <stdlib.h>

#include "verbs/check.h"
#include "verbs/cq.h"
#include "verbs/destination.h"
#include "verbs/port.h"
#include "verbs/qp.h"
#include "verbs/srq.h"

static const enum ibv_event_type event_types[CONTEXT_EVENTS] = {
	IBV_EVENT_DEVICE_FATAL,	     IBV_EVENT_PORT_ACTIVE, IBV_EVENT_PORT_ERR,
	IBV_EVENT_LID_CHANGE,	     IBV_EVENT_PKEY_CHANGE, IBV_EVENT_GID_CHANGE,
	IBV_EVENT_CLIENT_REREGISTER,
};

static void describe(struct context *context, struct device *device)
{
	struct ibv_context *ibv = &context->verbs.context;
	bool assisted = context_assisted(context);

	context->verbs.sz = sizeof(context->verbs);
	ibv->abi_compat = __VERBS_ABI_IS_EXTENDED;
	ibv->device = &device->ibv;
	ibv->cmd_fd = -1;
	ibv->async_fd = context->async.programs_fd;
	ibv->num_comp_vectors = (int)hca_comp_vectors(context->hca);
	pthread_mutex_init(&ibv->mutex, NULL);

	ibv->ops.post_send = assisted ? post_send_assisted : post_send_plain;
	ibv->ops.post_recv = assisted ? post_recv_assisted : post_recv_plain;
	ibv->ops.post_srq_recv = assisted ? post_srq_recv_assisted : post_srq_recv_plain;
	ibv->ops.poll_cq = assisted ? poll_cq_assisted : poll_cq_plain;
	ibv->ops.req_notify_cq = cq_arm;
	if (context->checker)
		ibv->ops.post_send = post_send_checked;
}

static void list_context(struct context *context, bool listed)
{
	struct adapter *adapter = context->adapter;

	pthread_mutex_lock(&adapter->objects_lock);
	pthread_mutex_lock(&adapter->lock);
	if (listed)
		list_append(&adapter->contexts, &context->link);
	else
		list_remove(&context->link);
	pthread_mutex_unlock(&adapter->lock);
	pthread_mutex_unlock(&adapter->objects_lock);
}

static int attach(struct context *context, struct device *device)
{
	struct adapter *adapter;
	int error = adapter_get(device, &adapter);

	if (error)
		return error;
	error = port_open(adapter);
	if (error) {
		adapter_put(adapter);
		return error;
	}
	context->adapter = adapter;
	context->hca = adapter->hca;
	describe(context, device);
	list_context(context, true);
	return 0;
}

/*
 * A context lies in malloc's heap, as other providers' do. pyverbs counts references in the first
 * word of a PD or CQ, which is this address, and from Python 3.12 on that spoils one with bit 31
 * set.
 */
int context_open(struct device *device, struct context **result)
{
	struct context *context = calloc(1, sizeof(*context));
	int error;

	if (!context)
		return out_of_memory();
	list_init(&context->objects);
	list_init(&context->qpn_blocks);
	events_init(context->events, event_types, CONTEXT_EVENTS, &context->async, NULL);

	error = event_queue_init(&context->async);
	if (error)
		goto free_context;
	error = check_open(context) ?: attach(context, device);
	if (error)
		goto release_queue;
	*result = context;
	return 0;

release_queue:
	check_close(context);
	event_queue_release(&context->async);
free_context:
	free(context);
	return error;
}

/* Newest first, since users come after what they use. Returns whether any went. */
static bool destroy_objects(struct context *context)
{
	struct list *link = context->objects.prev;
	bool progress = false;

	while (link != &context->objects) {
		struct object *object = container_of(link, struct object, link);

		link = link->prev;
		if (!object->users && !object_destroy(object))
			progress = true;
	}
	return progress;
}

void context_release(struct context *context)
{
	context->closing = true;
	while (destroy_objects(context))
		;
	if (!list_empty(&context->objects))
		return;

	list_context(context, false);
	check_close(context);
	destinations_release(context);
	event_queue_release(&context->async);
	pthread_mutex_destroy(&context->verbs.context.mutex);
	free(context);
}

void context_close(struct context *context)
{
	struct adapter *adapter = context->adapter;

	if (adapter->inherited) {
		event_queue_release(&context->async);
		return;
	}
	context_release(context);
	adapter_put(adapter);
}

static int inherited_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	*bad = wr;
	return -refuse_inherited();
}

static int inherited_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	*bad = wr;
	return -refuse_inherited();
}

static int inherited_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr,
				   struct ibv_recv_wr **bad)
{
	return inherited_post_recv(NULL, wr, bad);
}

static int inherited_poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	return refuse_inherited();
}

static int inherited_req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	return -refuse_inherited();
}

void context_abandon(struct context *context)
{
	struct ibv_context_ops *ops = &context->verbs.context.ops;

	ops->post_send = inherited_post_send;
	ops->post_recv = inherited_post_recv;
	ops->post_srq_recv = inherited_post_srq_recv;
	ops->poll_cq = inherited_poll_cq;
	ops->req_notify_cq = inherited_req_notify_cq;
	list_for_each(object, &context->objects, struct object, link)
		if (object->type->abandon)
			object->type->abandon(object);
}

static void list_object(struct object *object, bool listed)
{
	struct context *context = object->context;

	pthread_mutex_lock(&context->adapter->objects_lock);
	if (listed)
		list_append(&context->objects, &object->link);
	else
		list_remove(&object->link);
	pthread_mutex_unlock(&context->adapter->objects_lock);
}

void object_add(struct object *object, struct context *context, const struct object_type *type)
{
	object->context = context;
	object->type = type;
	list_object(object, true);
}

int object_destroy(struct object *object)
{
	unsigned int users = object->users;
	int error;

	/* The parent's object lives on; the child has only a copy of its description. */
	if (object->context->adapter->inherited)
		return 0;
	if (users)
		return refuse(EBUSY, "the %s is still in use by %u objects", object->type->name,
			      users);
	list_object(object, false);
	error = object->type->destroy(object);
	if (error)
		list_object(object, true);
	return error;
}

int context_check(const struct context *context, const struct ibv_context *owner, const char *what)
{
	if (owner != &context->verbs.context)
		return refuse(EINVAL, "the %s belongs to another context", what);
	return 0;
}
