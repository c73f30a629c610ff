/* SPDX-License-Identifier: MIT */
/*
 * DEVX event channels: a program subscribes to the card's events on objects that it made itself.
 * Which events, and what it then reads, follow Linux's drivers/infiniband/hw/mlx5/devx.c.
 */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "prm/ethernet.h"
#include "util/fd.h"
#include "util/heap.h"
#include "verbs/devx.h"
#include "verbs/devx_inbox.h"

/* Linux's MAX_NUM_EVENTS. */
#define MOST_EVENT_TYPES 16

/* Room for a million cookies, or for 116,000 whole events. */
#define MOST_UNREAD_BYTES (8 * MIB)

/* Each has numbers of its own. The first few are the card's types of queue. */
enum source_kind { SOURCE_CQ = 0x100, SOURCE_PORT, SOURCE_SILENT };

struct event_channel {
	struct mlx5dv_devx_event_channel dv;
	struct handle handle;
	bool omit_data;

	/* Under the adapter's lock. */
	struct inbox inbox;
	struct list subscriptions;
	bool overflowed;
};

struct subscription {
	struct range topic; /* in adapter->subscriptions: a source, and one type of event */
	struct list link;
	struct event_channel *channel;
	const struct mlx5dv_devx_obj *object; /* NULL for the port */
	uint64_t cookie;
	int eventfd; /* to signal in place of the channel; or -1 */
	struct notice *unread; /* where events come without data, they merge into this one */
};

static struct event_channel *to_event_channel(struct mlx5dv_devx_event_channel *dv)
{
	return container_of(dv, struct event_channel, dv);
}

/* The topics of one source are this and the next few, by type of event. */
#define TOPICS_PER_SOURCE 256

static uint64_t first_topic(unsigned int kind, uint32_t number)
{
	return ((uint64_t)kind << 32 | number) * TOPICS_PER_SOURCE;
}

static unsigned int kind_made_by(unsigned int opcode)
{
	switch (opcode) {
	case PRM_CMD_OP_CREATE_QP:
		return PRM_EVENT_QUEUE_TYPE_QP;
	case PRM_CMD_OP_CREATE_RQ:
	case PRM_CMD_OP_CREATE_RMP:
	case PRM_CMD_OP_CREATE_XRC_SRQ:
		return PRM_EVENT_QUEUE_TYPE_RQ;
	case PRM_CMD_OP_CREATE_SQ:
		return PRM_EVENT_QUEUE_TYPE_SQ;
	case PRM_CMD_OP_CREATE_DCT:
		return PRM_EVENT_QUEUE_TYPE_DCT;
	case PRM_CMD_OP_CREATE_CQ:
		return SOURCE_CQ;
	default:
		return SOURCE_SILENT;
	}
}

static uint64_t topics_of(const struct mlx5dv_devx_obj *object)
{
	return object ? first_topic(kind_made_by(object->opcode), object->number)
		      : first_topic(SOURCE_PORT, 0);
}

static uint64_t topics_of_event(const struct prm_eqe *eqe)
{
	const struct prm_eqe_qp_srq *queue = prm_bytes(eqe, eqe, data);
	const struct prm_eqe_cq_err *failure = prm_bytes(eqe, eqe, data);
	const uint32_t number = prm_get(eqe_qp_srq, queue, qp_srq_n);

	switch (prm_get(eqe, eqe, type)) {
	case PRM_EVENT_TYPE_PORT_CHANGE:
		return first_topic(SOURCE_PORT, 0);
	case PRM_EVENT_TYPE_COMP:
		return first_topic(SOURCE_CQ, number);
	case PRM_EVENT_TYPE_CQ_ERROR:
		return first_topic(SOURCE_CQ, prm_get(eqe_cq_err, failure, cqn));
	case PRM_EVENT_TYPE_SRQ_RQ_LIMIT:
	case PRM_EVENT_TYPE_SRQ_CATAS_ERROR:
		return first_topic(PRM_EVENT_QUEUE_TYPE_RQ, number);
	case PRM_EVENT_TYPE_DCT_DRAINED:
	case PRM_EVENT_TYPE_DCT_KEY_VIOLATION:
		return first_topic(PRM_EVENT_QUEUE_TYPE_DCT, number);
	default:
		return first_topic(prm_get(eqe_qp_srq, queue, type), number);
	}
}

static void deliver(struct subscription *subscription, const struct prm_eqe *eqe)
{
	struct event_channel *channel = subscription->channel;
	const size_t length = channel->omit_data ? 0 : sizeof(*eqe);
	struct notice *notice;

	if (subscription->eventfd >= 0) {
		event_count_up(subscription->eventfd);
		return;
	}
	if (subscription->unread)
		return;
	notice = inbox_reserve(&channel->inbox, length, MOST_UNREAD_BYTES);
	if (!notice) {
		channel->overflowed = true;
		return;
	}
	notice->tag = subscription->cookie;
	memcpy(notice->data, eqe, length);
	if (channel->omit_data) {
		subscription->unread = notice;
		notice->waiting = &subscription->unread;
	}
	inbox_put(&channel->inbox, notice);
}

void devx_events_dispatch(struct adapter *adapter, const struct prm_eqe *eqe)
{
	const uint64_t topic = topics_of_event(eqe) + prm_get(eqe, eqe, type);

	for (struct range *it = tree_first(&adapter->subscriptions, topic, topic + 1); it;
	     it = tree_next(it, topic, topic + 1))
		deliver(container_of(it, struct subscription, topic), eqe);
}

/* With the adapter's lock held. */
static void unsubscribe(struct adapter *adapter, struct subscription *subscription)
{
	if (subscription->unread)
		inbox_withdraw(&subscription->channel->inbox, subscription->unread);
	tree_remove(&adapter->subscriptions, &subscription->topic);
	list_remove(&subscription->link);
	fd_close(subscription->eventfd);
	heap_free(subscription);
}

/* Firmware may have given the number to another object already, whose subscriptions must stay. */
void devx_events_forget(const struct mlx5dv_devx_obj *object)
{
	struct adapter *adapter = object->handle.object.context->adapter;
	const uint64_t first = topics_of(object), end = first + TOPICS_PER_SOURCE;
	struct range *next;

	pthread_mutex_lock(&adapter->lock);
	for (struct range *it = tree_first(&adapter->subscriptions, first, end); it; it = next) {
		struct subscription *subscription = container_of(it, struct subscription, topic);

		next = tree_next(it, first, end);
		if (subscription->object == object)
			unsubscribe(adapter, subscription);
	}
	pthread_mutex_unlock(&adapter->lock);
}

static int channel_destroy(struct object *object)
{
	struct event_channel *channel = container_of(object, struct event_channel, handle.object);
	struct adapter *adapter = object->context->adapter;

	pthread_mutex_lock(&adapter->lock);
	list_for_each(subscription, &channel->subscriptions, struct subscription, link)
		unsubscribe(adapter, subscription);
	pthread_mutex_unlock(&adapter->lock);
	inbox_release(&channel->inbox);
	handle_remove(&channel->handle);
	heap_free(channel);
	return 0;
}

static const struct object_type channel_type = { .name = "DEVX event channel",
						 .destroy = channel_destroy };

int devx_channel_create(struct context *context, uint32_t flags,
			struct mlx5dv_devx_event_channel **result)
{
	struct event_channel *channel;
	int error;

	if (flags & ~MLX5DV_DEVX_CREATE_EVENT_CHANNEL_FLAGS_OMIT_EV_DATA)
		return refuse(EINVAL, "unknown flags %#x of an event channel", flags);

	/* UCX takes a channel as the sign that it should drive the queues itself. */
	if (!card_invites_direct(&context->hca->bus->card))
		return refuse(EOPNOTSUPP, "--no-direct and --check take away the model's DEVX "
					  "event channels; add --direct, or BAREVERBS_DIRECT=1");
	channel = heap_alloc(sizeof(*channel));
	if (!channel)
		return out_of_memory();
	error = event_queue_init(&channel->inbox.queue);
	if (error) {
		heap_free(channel);
		return error;
	}
	channel->dv.fd = channel->inbox.queue.programs_fd;
	channel->omit_data = flags;
	list_init(&channel->subscriptions);
	handle_add(&channel->handle, &channel->dv, context, &channel_type);
	*result = &channel->dv;
	return 0;
}

/* The events thread writes to it with locks held, so it must be of a kind that does not block. */
static bool is_eventfd(int fd)
{
	static const char expected[] = "anon_inode:[eventfd]";
	char path[48], target[sizeof(expected)];

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	return readlink(path, target, sizeof(target)) == sizeof(expected) - 1 &&
	       !memcmp(target, expected, sizeof(expected) - 1);
}

static int check_interest(const struct context *context, const struct devx_interest *interest)
{
	if (interest->object && handle_find(interest->object) != &interest->object->handle.object)
		return refuse(EINVAL, "the object belongs to another provider");
	if (interest->object && interest->object->handle.object.context != context)
		return refuse(EINVAL, "the object belongs to another context");
	if (!interest->count || interest->count > MOST_EVENT_TYPES)
		return refuse(EINVAL, "a subscription has from 1 to %d types of event, not %zu",
			      MOST_EVENT_TYPES, interest->count);
	for (size_t i = 0; i < interest->count; i++) {
		const unsigned int type = interest->types[i];

		if (!hca_reports_event(type) ||
		    (type == PRM_EVENT_TYPE_PORT_CHANGE) != !interest->object)
			return refuse(EINVAL, "%s has no event %#x",
				      interest->object ? "an object" : "the device", type);
	}
	if (interest->eventfd && !is_eventfd(*interest->eventfd))
		return refuse(EINVAL, "descriptor %d is not an eventfd", *interest->eventfd);
	return 0;
}

static int prepare(struct event_channel *channel, const struct devx_interest *interest,
		   unsigned int type, struct list *made)
{
	struct subscription *subscription = heap_alloc(sizeof(*subscription));
	const uint64_t topic = topics_of(interest->object) + type;

	if (!subscription)
		return out_of_memory();
	*subscription = (struct subscription){
		.topic = { .start = topic, .end = topic + 1 },
		.channel = channel,
		.object = interest->object,
		.cookie = interest->cookie,
		.eventfd = interest->eventfd ? fd_keep_copy(*interest->eventfd) : -1,
	};
	list_append(made, &subscription->link);
	if (interest->eventfd && subscription->eventfd < 0)
		return refuse(errno, "cannot keep the eventfd: %s", strerror(errno));
	return 0;
}

int devx_subscribe(struct mlx5dv_devx_event_channel *dv, const struct devx_interest *interest)
{
	struct event_channel *channel = to_event_channel(dv);
	struct context *context = channel->handle.object.context;
	struct adapter *adapter = context->adapter;
	int error = check_interest(context, interest);
	struct list made;

	list_init(&made);
	for (size_t i = 0; !error && i < interest->count; i++)
		error = prepare(channel, interest, interest->types[i], &made);

	pthread_mutex_lock(&adapter->lock);
	list_for_each(subscription, &made, struct subscription, link) {
		list_remove(&subscription->link);
		list_append(&channel->subscriptions, &subscription->link);
		tree_insert(&adapter->subscriptions, &subscription->topic);
		if (error)
			unsubscribe(adapter, subscription);
	}
	pthread_mutex_unlock(&adapter->lock);
	return error;
}

ssize_t devx_get_event(struct mlx5dv_devx_event_channel *dv, void *buffer, size_t room)
{
	struct event_channel *channel = to_event_channel(dv);
	struct adapter *adapter = channel->handle.object.context->adapter;
	bool overflowed;
	ssize_t size;

	pthread_mutex_lock(&adapter->lock);
	overflowed = channel->overflowed;
	channel->overflowed = false;
	pthread_mutex_unlock(&adapter->lock);
	if (overflowed)
		return refuse(EOVERFLOW, "events were lost, since too many were left unread");
	size = inbox_get(adapter, &channel->inbox, buffer, room);
	return size == -ENOSPC ? -EINVAL : size;
}
