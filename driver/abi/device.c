/* SPDX-License-Identifier: MIT */
/* Listing, opening and closing devices, and their asynchronous events. */
#include <bareverbs.h>
#include <stdlib.h>

#include "abi/abi.h"
#include "abi/rdmacm.h"
#include "sysfs/view.h"
#include "verbs/cq.h"
#include "verbs/raw.h"

/*
 * A list comes from malloc, since programs such as qperf give it to free(), which rdma-core
 * survives. After its NULL stand this mark, and the system's list, which keeps the system's devices
 * alive.
 */
static struct ibv_device end_mark;

struct ibv_device **make_device_list(struct device **ours, int count, struct ibv_device **theirs,
				     int *total)
{
	struct ibv_device **list;
	int others = 0;

	while (theirs && theirs[others])
		others++;
	list = calloc(count + others + 3, sizeof(struct ibv_device *));
	if (theirs && (!list || !others))
		SYSTEM(ibv_free_device_list)(theirs);
	if (!list) {
		as_errno(out_of_memory());
		return NULL;
	}
	for (int i = 0; i < count; i++)
		list[i] = &ours[i]->ibv;
	for (int i = 0; i < others; i++)
		list[count + i] = theirs[i];
	list[count + others + 1] = &end_mark;
	list[count + others + 2] = others ? (struct ibv_device *)theirs : NULL;
	if (total)
		*total = count + others;
	if (view_listed)
		view_listed();
	return list;
}

exported struct ibv_device **ibv_get_device_list(int *total)
{
	typeof(&ibv_get_device_list) system_list = SYSTEM(ibv_get_device_list);
	struct device *ours[BUS_MAX_CARDS];
	int count = UNCANCELLED(device_list(0, ours));
	struct ibv_device **theirs;

	if (total)
		*total = 0;
	if (count > 0) {
		const int error = rdmacm_adopt(__builtin_return_address(0));

		if (error)
			count = error;
	}
	if (count < 0) {
		log_line("%s", log_reason());
		as_errno(count);
		return NULL;
	}

	/* A kernel without RDMA fails this, which matters only if we have nothing either. */
	theirs = system_list ? system_list(NULL) : NULL;
	if (system_list && !theirs && !count)
		return NULL;
	return make_device_list(ours, count, theirs, total);
}

exported void ibv_free_device_list(struct ibv_device **devices)
{
	struct ibv_device **end = devices, **theirs;

	if (!devices)
		return;
	while (*end != &end_mark)
		end++;
	theirs = (struct ibv_device **)end[1];
	if (theirs)
		SYSTEM(ibv_free_device_list)(theirs);
	free(devices);
}

exported const char *ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

exported __be64 ibv_get_device_guid(struct ibv_device *device)
{
	__be64 guid = 0;

	if (!device_is_ours(device))
		return SYSTEM(ibv_get_device_guid)(device);
	as_errno(UNCANCELLED(device_guid(container_of(device, struct device, ibv), &guid)));
	return guid;
}

/* The index is the kernel's, which does not know our devices. */
exported int ibv_get_device_index(struct ibv_device *device)
{
	return device_is_ours(device) ? -1 : SYSTEM(ibv_get_device_index)(device);
}

struct ibv_context *open_context(struct ibv_device *device)
{
	struct context *context;
	int error = UNCANCELLED(context_open(container_of(device, struct device, ibv), &context));

	if (error) {
		log_line("cannot open %s: %s", device->name, log_reason());
		as_errno(error);
		return NULL;
	}
	set_memory_ops(&context->verbs);
	set_queue_ops(&context->verbs);
	set_packet_ops(&context->verbs);
	set_query_ops(&context->verbs);
	set_transport_ops(&context->verbs);
	if (view_opened)
		UNCANCELLED(view_opened(container_of(device, struct device, ibv)));
	return &context->verbs.context;
}

exported struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	return device_is_ours(device) ? open_context(device) : SYSTEM(ibv_open_device)(device);
}

exported int ibv_close_device(struct ibv_context *context)
{
	FORWARD(context, ibv_close_device, context);
	if (view_closing && !to_context(context)->adapter->inherited)
		UNCANCELLED(view_closing(container_of(context->device, struct device, ibv)));
	return UNCANCELLED((context_close(to_context(context)), 0));
}

exported int ibv_get_async_event(struct ibv_context *ibv, struct ibv_async_event *result)
{
	struct context *context = to_context(ibv);
	struct event event;
	int error;

	FORWARD(ibv, ibv_get_async_event, ibv, result);
	error = usable(ibv);
	if (!error)
		error = event_queue_get(context->adapter, &context->async, &event);
	if (error)
		return as_minus_one(error);

	/* The kinds of object are all pointers in one union. */
	*result = (struct ibv_async_event){ .event_type = event.type, .element.cq = event.element };
	if (!event.element && event.type != IBV_EVENT_DEVICE_FATAL)
		result->element.port_num = PORT_NUMBER;
	return 0;
}

exported void ibv_ack_async_event(struct ibv_async_event *event)
{
	struct ibv_context *context;
	struct event_acks acks = { 0 };

	switch (event->event_type) {
	case IBV_EVENT_CQ_ERR:
		context = event->element.cq->context;
		acks = event_acks_of(event->element.cq, async_events_completed);
		break;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		context = event->element.qp->context;
		acks = event_acks_of(event->element.qp, events_completed);
		break;
	case IBV_EVENT_WQ_FATAL:
		context = event->element.wq->context;
		if (is_ours(context))
			acks = event_acks_of(&wq_qp(event->element.wq)->ibv, events_completed);
		break;
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		context = event->element.srq->context;
		acks = event_acks_of(event->element.srq, events_completed);
		break;
	default:
		context = NULL;
	}
	if (context && is_ours(context))
		events_acknowledge(acks, 1);
	else if (SYSTEM(ibv_ack_async_event))
		SYSTEM(ibv_ack_async_event)(event);
}

exported bool bareverbs_owns(struct ibv_device *device)
{
	return device_is_ours(device);
}

exported const char *bareverbs_last_error(void)
{
	return log_reason();
}
