/* SPDX-License-Identifier: MIT */
/* The life of channels and ids, and the queue of events between them. */
#include "cm/id.h"

#include <sys/eventfd.h>
#include <sys/uio.h>
#include <unistd.h>

#include "cm/connection.h"
#include "util/fd.h"
#include "util/heap.h"

/* librdmacm keeps a handle in an int. */
#define HANDLE_MASK INT32_MAX

static struct table channels; /* by descriptor */
static struct tree ids;
static unsigned int id_count, forks;
static uint32_t next_handle;

struct cm_channel *cm_channel_find(int fd)
{
	return table_get(&channels, fd);
}

bool cm_channel_inherited(const struct cm_channel *channel)
{
	return channel->forks != forks;
}

bool cm_may_have_inherited(void)
{
	return forks;
}

struct cm_channel *cm_channel_adopt(int fd)
{
	struct cm_channel *channel = heap_alloc(sizeof(*channel));

	if (!channel)
		return NULL;
	channel->fd = fd;
	channel->forks = forks;
	list_init(&channel->ids);
	list_init(&channel->events);
	list_init(&channel->link);

	/* The program may have closed an earlier one itself. */
	if (cm_channel_find(fd))
		cm_channel_destroy(cm_channel_find(fd));
	if (table_insert(&channels, fd, channel)) {
		heap_free(channel);
		return NULL;
	}
	channel->own_fd = fd_keep_beside(fd);
	return channel;
}

int cm_channel_create(void)
{
	const int fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);

	if (fd < 0)
		return refuse(errno, "cannot make an eventfd: %s", strerror(errno));
	if (cm_channel_adopt(fd))
		return fd;
	close(fd);
	return out_of_memory();
}

void cm_channel_destroy(struct cm_channel *channel)
{
	if (!cm_channel_inherited(channel)) {
		list_remove(&channel->link);
		if (channel->forwarded)
			cm_forward_close(channel);
	}
	table_remove(&channels, channel->fd);
	if (channel->own_fd == channel->fd)
		fd_release(channel->fd);
	else
		fd_close(channel->own_fd);
	channel->fd = channel->own_fd = -1;
	while (!cm_channel_inherited(channel) && !list_empty(&channel->ids))
		cm_id_destroy(list_first(&channel->ids, struct cm_id, link));
	heap_free(channel);
}

static void enqueue(struct cm_channel *channel, struct cm_event *event)
{
	list_append(&channel->events, &event->in_channel);
	eventfd_write(channel->own_fd, 1);
}

/* It never waits: a thread on its way to take the event may have read the count already. */
static void uncount(const struct cm_channel *channel)
{
	eventfd_t one;
	const struct iovec into = { .iov_base = &one, .iov_len = sizeof(one) };

	preadv2(channel->own_fd, &into, 1, -1, RWF_NOWAIT);
}

static void event_free(struct cm_event *event)
{
	list_remove(&event->in_channel);
	list_remove(&event->in_id);
	if (event->request) {
		event->request->announcement = NULL;
		event->id->waiting--;
	}
	heap_free(event);
}

void cm_event_withdraw(struct cm_event *event)
{
	uncount(event->id->channel);
	event_free(event);
}

static void join_channel(struct cm_id *id, struct cm_channel *channel)
{
	list_remove(&id->link);
	list_append(&channel->ids, &id->link);
	id->channel = channel;
}

struct cm_id *cm_channel_take(struct cm_channel *channel, struct rdma_ucm_event_resp *result)
{
	struct cm_event *event = list_first(&channel->events, struct cm_event, in_channel);
	struct cm_id *id;

	if (!event)
		return NULL;
	id = event->id;
	*result = event->response;
	id->events_reported++;
	if (event->group_reported)
		++*event->group_reported;
	if (event->request)
		join_channel(event->request, channel);
	event_free(event);

	/* If the count that was read was a withdrawn event's, that of this one is left over. */
	if (list_empty(&channel->events))
		uncount(channel);
	return id;
}

struct cm_event *cm_id_report(struct cm_id *id, enum cm_event_type type, int status)
{
	struct cm_event *event = id && id->uid ? heap_alloc(sizeof(*event)) : NULL;

	if (!event)
		return NULL;
	event->id = id;
	event->response = (struct rdma_ucm_event_resp){
		.uid = id->uid, .id = id->handle, .event = type, .status = status
	};
	list_append(&id->events, &event->in_id);
	enqueue(id->channel, event);
	return event;
}

struct cm_event *cm_id_announce(struct cm_id *listener, struct cm_id *request)
{
	struct cm_event *event = cm_id_report(listener, CM_EVENT_CONNECT_REQUEST, 0);

	if (!event)
		return NULL;
	event->response.id = request->handle;
	event->request = request;
	request->announcement = event;
	listener->waiting++;
	return event;
}

struct cm_id *cm_id_find(uint32_t handle)
{
	return index_find(&ids, handle, struct cm_id, by_handle);
}

struct cm_id *cm_id_find_on(const struct cm_channel *channel, uint32_t handle)
{
	struct cm_id *id = cm_id_find(handle);

	while (id && id->channel != channel)
		id = index_next(id, by_handle);
	return id;
}

void cm_id_rename(struct cm_id *id, uint32_t handle)
{
	id->handle = handle;
	index_add(&ids, &id->by_handle, handle);
}

int cm_id_create(struct cm_channel *channel, uint16_t port_space, enum ibv_qp_type qp_type,
		 struct cm_id **result)
{
	struct cm_id *id;

	if (id_count == CM_MAX_IDS)
		return refuse(ENOMEM, "a process can have at most %u ids", CM_MAX_IDS);
	id = heap_alloc(sizeof(*id));
	if (!id)
		return out_of_memory();
	do
		id->handle = next_handle++ & HANDLE_MASK;
	while (cm_id_find(id->handle));
	id->port_space = port_space;
	id->qp_type = qp_type;
	id->qkey = CM_DEFAULT_QKEY;
	id->slot = -1;
	list_init(&id->link);
	list_init(&id->events);
	list_init(&id->unresolved);
	list_init(&id->groups);
	if (channel)
		join_channel(id, channel);
	index_add(&ids, &id->by_handle, id->handle);
	id_count++;
	*result = id;
	return 0;
}

/* Lets go of all that it has on its card. */
static void detach(struct cm_id *id)
{
	cm_route_cancel(id);
	cm_groups_leave(id);
	if (id->connection)
		cm_connection_orphan(id->connection);
	cm_unbind(id);
	id->port = NULL;
}

static void id_free(struct cm_id *id)
{
	list_remove(&id->link);
	index_remove(&ids, &id->by_handle);
	id_count--;
	heap_free(id);
}

void cm_id_destroy(struct cm_id *id)
{
	detach(id);
	if (id->announcement)
		cm_event_withdraw(id->announcement);
	list_for_each(event, &id->events, struct cm_event, in_id) {
		struct cm_id *request = event->request;

		cm_event_withdraw(event);
		if (request) {
			detach(request);
			id_free(request);
		}
	}
	id_free(id);
}

void cm_id_migrate(struct cm_id *id, struct cm_channel *channel)
{
	list_for_each(event, &id->events, struct cm_event, in_id) {
		uncount(id->channel);
		list_remove(&event->in_channel);
		enqueue(channel, event);
	}
	join_channel(id, channel);
}

void cm_ids_remove(struct cm_port *port)
{
	struct cm_id *next;

	for (struct cm_id *id = index_first(&ids, struct cm_id, by_handle); id; id = next) {
		next = index_after(id, by_handle);
		if (id->port != port)
			continue;
		if (id->announcement) {
			cm_id_destroy(id);
			continue;
		}
		detach(id);
		id->state = CM_ID_REMOVED;
		cm_id_report(id, CM_EVENT_DEVICE_REMOVAL, 0);
	}
}

void cm_ids_forget(void)
{
	ids = (struct tree){ 0 };
	id_count = 0;
	forks++;
	cm_groups_forget();
	cm_forward_forget();
}
