/* SPDX-License-Identifier: MIT */
/* What `bareverbs share` does, in a thread. */
#include "tests/share/owner_thread.h"

#include <sys/eventfd.h>

#include "util/fd.h"
#include "util/thread.h"
#include "verbs/placeholders.h"
#include "verbs/roce.h"

static void count_departure(pid_t client, void *opaque)
{
	struct owner_thread *it = opaque;

	net_client_departing(it->net, client);
	it->departures++;
}

static int lend_placeholders(struct prm_qpc *qpc, void *opaque)
{
	struct owner_thread *it = opaque;

	return placeholders_lend(it->context->adapter, qpc);
}

static void *serve(void *argument)
{
	struct owner_thread *it = argument;

	share_serve(it->owner, it->stop);
	return NULL;
}

int owner_thread_start(struct owner_thread *it)
{
	const struct share_hooks hooks = { .departing = count_departure,
					   .xrc_context = lend_placeholders,
					   .opaque = it };
	int error = device_find(PCI_MODEL_ADDRESS, HCA_OPEN_OWNER, &it->device);

	it->stop = fd_keep(eventfd(0, EFD_CLOEXEC));
	error = error ?: share_listen(&it->device->card.pci, &it->socket);
	error = error ?: context_open(it->device, &it->context);
	it->net = NULL;
	if (!error && it->context->adapter->roce)
		error = roce_serve(it->context->adapter->roce, it->socket.name, &it->net);
	error = error ?: share_start(it->context->hca, &it->socket, &hooks, &it->owner);
	return error ?: thread_start(&it->thread, "test-owner", serve, it);
}

void owner_thread_stop(struct owner_thread *it)
{
	eventfd_write(it->stop, 1);
	pthread_join(it->thread, NULL);
	share_stop(it->owner);
	net_stop_serving(it->net);
	context_close(it->context);
	share_stop_listening(&it->socket);
	fd_close(it->stop);
}
