/* SPDX-License-Identifier: MIT */
/* A list of notices, and the semaphore that counts them. */
#include "verbs/devx_inbox.h"

#include <string.h>
#include <sys/eventfd.h>

#include "util/heap.h"

struct notice *inbox_reserve(struct inbox *inbox, size_t length, size_t limit)
{
	struct notice *notice;

	if (length > limit || inbox->bytes + sizeof(notice->tag) + length > limit)
		return NULL;
	notice = heap_alloc(sizeof(*notice) + length);
	if (!notice)
		return NULL;
	list_init(&notice->link);
	notice->size = sizeof(notice->tag) + length;
	inbox->bytes += notice->size;
	return notice;
}

void inbox_put(struct inbox *inbox, struct notice *notice)
{
	list_append(&inbox->queue.pending, &notice->link);
	event_count_up(inbox->queue.fd);
}

static void discard(struct inbox *inbox, struct notice *notice)
{
	if (notice->waiting)
		*notice->waiting = NULL;
	inbox->bytes -= notice->size;
	list_remove(&notice->link);
	heap_free(notice);
}

void inbox_withdraw(struct inbox *inbox, struct notice *notice)
{
	event_count_down(inbox->queue.fd);
	discard(inbox, notice);
}

/* Gives 0 if there is none. */
static ssize_t take(struct inbox *inbox, void *buffer, size_t room)
{
	struct notice *notice = list_first(&inbox->queue.pending, struct notice, link);
	const size_t size = notice ? notice->size : 0;

	if (size > room) {
		event_count_up(inbox->queue.fd);
		return refuse(ENOSPC, "the buffer has %zu bytes, and needs %zu", room, size);
	}
	if (notice) {
		memcpy(buffer, (uint8_t *)notice + offsetof(struct notice, tag), size);
		discard(inbox, notice);
	}
	return (ssize_t)size;
}

ssize_t inbox_get(struct adapter *adapter, struct inbox *inbox, void *buffer, size_t room)
{
	ssize_t size = 0;
	eventfd_t one;

	/* A count may outlive its notice, if that was withdrawn while this thread was waking. */
	while (!size) {
		if (eventfd_read(inbox->queue.fd, &one))
			return -errno;
		pthread_mutex_lock(&adapter->lock);
		size = take(inbox, buffer, room);
		pthread_mutex_unlock(&adapter->lock);
	}
	return size;
}

void inbox_release(struct inbox *inbox)
{
	list_for_each(notice, &inbox->queue.pending, struct notice, link)
		discard(inbox, notice);
	event_queue_release(&inbox->queue);
}
