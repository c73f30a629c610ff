/* SPDX-License-Identifier: MIT */
/* Queues of events behind a file descriptor. */
#include "verbs/events.h"

#include <string.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/fd.h"
#include "verbs/context.h"

#define ACK_TIMEOUT_S 5

int event_queue_init(struct event_queue *queue)
{
	list_init(&queue->pending);
	queue->programs_fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
	queue->fd = fd_keep_beside(queue->programs_fd);
	if (queue->fd < 0) {
		int error = errno;

		return refuse(error, "cannot make an eventfd: %s", strerror(error));
	}
	return 0;
}

void event_queue_release(struct event_queue *queue)
{
	fd_close_beside(queue->fd, queue->programs_fd);
}

/* A slot with more to deliver goes to the back, so alternating events keep their order. */
static bool take(struct event_queue *queue, struct event *copy)
{
	struct event *event = list_first(&queue->pending, struct event, link);

	if (!event)
		return false;
	list_remove(&event->link);
	queue->count--;
	event->delivered++;
	if (--event->pending)
		list_append(&queue->pending, &event->link);
	*copy = *event;
	return true;
}

int event_queue_get(struct adapter *adapter, struct event_queue *queue, struct event *event)
{
	bool taken = false;
	eventfd_t one;

	/* A count may outlive its event, if the object went while this thread was waking. */
	while (!taken) {
		if (eventfd_read(queue->fd, &one))
			return -errno;
		pthread_mutex_lock(&adapter->lock);
		taken = take(queue, event);
		pthread_mutex_unlock(&adapter->lock);
	}
	return 0;
}

void events_init(struct event *events, const enum ibv_event_type *types, size_t count,
		 struct event_queue *queue, void *element)
{
	for (size_t i = 0; i < count; i++) {
		events[i] = (struct event){ .queue = queue, .element = element, .type = types[i] };
		list_init(&events[i].link);
	}
}

/* Unlike write(), this is no cancellation point. */
void event_count_up(int fd)
{
	const eventfd_t one = 1;

	syscall(SYS_write, fd, &one, sizeof(one));
}

void event_count_down(int fd)
{
	eventfd_t one;
	struct iovec into = { .iov_base = &one, .iov_len = sizeof(one) };

	preadv2(fd, &into, 1, -1, RWF_NOWAIT);
}

void event_raise(struct event *event)
{
	if (event->pending == UINT32_MAX)
		return;
	if (!event->pending++)
		list_append(&event->queue->pending, &event->link);
	event->queue->count++;
	event_count_up(event->queue->fd);
}

struct event *events_find(struct event *events, size_t count, enum ibv_event_type type)
{
	size_t i = 0;

	while (i < count - 1 && events[i].type != type)
		i++;
	return &events[i];
}

static void withdraw(struct event *event)
{
	list_remove(&event->link);
	for (; event->pending; event->pending--) {
		event->queue->count--;
		event_count_down(event->queue->fd);
	}
}

void events_withdraw(struct adapter *adapter, struct event *events, size_t count)
{
	pthread_mutex_lock(&adapter->lock);
	for (size_t i = 0; i < count; i++)
		withdraw(&events[i]);
	pthread_mutex_unlock(&adapter->lock);
}

void events_acknowledge(struct event_acks acks, unsigned int count)
{
	pthread_mutex_lock(acks.mutex);
	*acks.count += count;
	pthread_cond_signal(acks.cond);
	pthread_mutex_unlock(acks.mutex);
}

int events_await_acks(struct context *context, const struct event *events, size_t count,
		      struct event_acks acks)
{
	struct timespec deadline = clock_timespec(clock_now() + ACK_TIMEOUT_S * NS_PER_S);
	struct adapter *adapter = context->adapter;
	uint32_t delivered = 0;
	int32_t missing;
	int error = 0;

	if (context->closing)
		return 0;
	pthread_mutex_lock(&adapter->lock);
	for (size_t i = 0; i < count; i++)
		delivered += events[i].delivered;
	pthread_mutex_unlock(&adapter->lock);

	pthread_mutex_lock(acks.mutex);
	while ((missing = (int32_t)(delivered - *acks.count)) > 0 && !error)
		error = pthread_cond_clockwait(acks.cond, acks.mutex, CLOCK_MONOTONIC, &deadline);
	pthread_mutex_unlock(acks.mutex);
	if (missing > 0)
		return refuse(EBUSY, "%d of its events were not acknowledged within %d s", missing,
			      ACK_TIMEOUT_S);
	return 0;
}
