/* SPDX-License-Identifier: MIT */
/*
 * Where an interrupt goes: to an eventfd, as under VFIO, or to a handler in the same process.
 *
 * An eventfd wakes a thread of the driver's, which then wakes the program. If the thread that ran
 * the model holds none of the driver's locks, it can do that work itself, and save one wake-up.
 */
#include <string.h>

#include "model/host/internal.h"
#include "model/wire/sys.h"
#include "util/eventfd.h"
#include "util/log.h"
#include "util/thread.h"

/* Only another process is not trusted to leave room in it. Looking first doubles the cost. */
static void signal_eventfd(struct host *host, unsigned int vector)
{
	const int fd = host->eventfds[vector];

	if (fd < 0)
		return;
	if (host->local_driver)
		sys_write(fd, &(uint64_t){ 1 }, sizeof(uint64_t));
	else
		eventfd_raise(fd);
}

void host_interrupt(void *opaque, unsigned int vector)
{
	struct host *host = opaque;
	struct host_handler *handler = &host->handler;

	if (handler->allowed && handler->function && vector == handler->vector)
		handler->due = true;
	else if (vector < MODEL_VECTORS)
		signal_eventfd(host, vector);
}

unsigned int host_work_and_handle(struct host *host)
{
	struct host_handler *handler = &host->handler, copy;
	unsigned int done;
	bool handled;

	handler->allowed = true;
	done = host_work(host);
	handler->allowed = false;
	if (likely(!handler->due))
		return done;

	handler->due = false;
	handler->calls++;
	copy = *handler;
	host_unlock(host);
	handled = copy.function(copy.argument);
	host_lock(host);
	handler->calls--;
	if (!handled)
		signal_eventfd(host, copy.vector);
	return done ?: 1;
}

void host_set_handler(struct host *host, unsigned int vector, bool (*function)(void *argument),
		      void *argument)
{
	struct host_handler *handler = &host->handler;

	host_lock(host);
	handler->vector = vector;
	handler->function = function;
	handler->argument = argument;
	while (!function && handler->calls) {
		host_unlock(host);
		thread_give_way();
		host_lock(host);
	}
	host_unlock(host);
}

int host_set_interrupt(struct host *host, unsigned int vector, int eventfd)
{
	int copy = -1, old;

	if (vector >= MODEL_VECTORS)
		return refuse(EINVAL, "the card has %d vectors, and no vector %u", MODEL_VECTORS,
			      vector);
	if (eventfd >= 0 && (copy = fd_keep_copy(eventfd)) < 0)
		return refuse(errno, "cannot keep the eventfd of vector %u: %s", vector,
			      strerror(errno));
	host_lock(host);
	old = host->eventfds[vector];
	host->eventfds[vector] = copy;
	host_unlock(host);
	sys_close(old);
	return 0;
}
