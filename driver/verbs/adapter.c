/* SPDX-License-Identifier: MIT */
/* One open card for each process, however many contexts it has; and what a fork does to it. */
#include "verbs/adapter.h"

#include <string.h>

#include "bus/glance.h"
#include "hca/spare_keys.h"
#include "share/share.h"
#include "util/heap.h"
#include "verbs/context.h"
#include "verbs/glance.h"
#include "verbs/placeholders.h"
#include "verbs/port.h"
#include "verbs/roce.h"
#include "verbs/traffic.h"

/* Guards the list and each adapter's count of contexts. It is held while a card opens or closes. */
static pthread_mutex_t adapters_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list adapters = LIST_INITIALIZER(adapters);

/*
 * adapters_idle() reads the list under this instead, so changes to it take both. Its callers spin
 * and yield there, and must keep out neither each other nor a fork() in a signal's handler.
 */
static pthread_rwlock_t idlers_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

static void before_fork(void)
{
	pthread_mutex_lock(&adapters_lock);
	list_for_each(adapter, &adapters, struct adapter, link)
		pthread_mutex_lock(&adapter->objects_lock);
}

static void after_fork_in_parent(void)
{
	list_for_each(adapter, &adapters, struct adapter, link)
		pthread_mutex_unlock(&adapter->objects_lock);
	pthread_mutex_unlock(&adapters_lock);
}

/* The child keeps the objects, so that it may destroy them, but no way to reach the card. */
static void after_fork_in_child(void)
{
	list_for_each(adapter, &adapters, struct adapter, link) {
		adapter->inherited = true;
		list_for_each(context, &adapter->contexts, struct context, link)
			context_abandon(context);
		odp_abandon(adapter->odp);
		if (adapter->roce)
			net_abandon(roce_net(adapter->roce));
		hca_abandon(adapter->hca);
		list_remove(&adapter->link);
		pthread_mutex_unlock(&adapter->objects_lock);
	}
	idlers_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
	pthread_mutex_unlock(&adapters_lock);
}

static void watch_forks(void)
{
	pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

static void adapter_free(struct adapter *adapter)
{
	if (adapter->hca)
		hca_close(adapter->hca);
	roce_destroy(adapter->roce);
	table_release(&adapter->cqs);
	table_release(&adapter->qps);
	table_release(&adapter->srqs);
	table_release(&adapter->receivers);

	pthread_mutex_destroy(&adapter->setup_lock);
	pthread_mutex_destroy(&adapter->lock);
	pthread_mutex_destroy(&adapter->objects_lock);
	heap_free(adapter);
}

static int bring_up(struct adapter *adapter, const struct device *device)
{
	int error = device->open_flags & HCA_OPEN_OWNER
			    ? -ENOENT
			    : share_attach(&device->card, &adapter->listener, &adapter->hca);

	if (error == -ENOENT)
		error = hca_open(&device->card, device->open_flags, &adapter->listener,
				 &adapter->hca);
	if (error) {
		adapter->hca = NULL;
		return error;
	}
	error = port_identify(adapter);
	if (error)
		return error;
	error = hca_uar_alloc(adapter->hca, &adapter->uar);
	if (error)
		return error;
	error = odp_create(adapter->hca, &adapter->odp);
	if (error)
		hca_uar_free(adapter->hca, &adapter->uar);
	return error;
}

static int adapter_open(const struct device *device, struct adapter **result)
{
	struct adapter *adapter = heap_alloc(sizeof(*adapter));
	int error;

	if (!adapter)
		return out_of_memory();
	pthread_mutex_init(&adapter->objects_lock, NULL);
	pthread_mutex_init(&adapter->lock, NULL);
	pthread_mutex_init(&adapter->setup_lock, NULL);
	list_init(&adapter->contexts);
	list_init(&adapter->xrc_domains);
	adapter->listener =
		(struct hca_listener){ .event = events_dispatch, .fatal = events_fatal };

	error = bring_up(adapter, device);
	if (error) {
		adapter_free(adapter);
		return error;
	}
	pthread_rwlock_wrlock(&idlers_lock);
	list_append(&adapters, &adapter->link);
	pthread_rwlock_unlock(&idlers_lock);
	*result = adapter;
	return 0;
}

static void adapter_close(struct adapter *adapter)
{
	traffic_unwatch(adapter->hca);

	/* Any context still here has objects that firmware would not destroy, until it stops. */
	if (!list_empty(&adapter->contexts))
		hca_stop(adapter->hca);
	list_for_each(context, &adapter->contexts, struct context, link)
		context_release(context);

	if (adapter->roce)
		net_stop(roce_net(adapter->roce));
	placeholders_destroy(adapter);
	if (adapter->hca->spare_keys)
		spare_keys_destroy(adapter->hca->spare_keys);
	if (adapter->umr)
		umr_destroy(adapter->umr);
	odp_destroy(adapter->odp);
	if (adapter->uar_page)
		bus_conceal(adapter->hca->bus, adapter->uar.offset);
	hca_uar_free(adapter->hca, &adapter->uar);
	pthread_rwlock_wrlock(&idlers_lock);
	list_remove(&adapter->link);
	pthread_rwlock_unlock(&idlers_lock);
	adapter_free(adapter);
}

static int find_or_open(const struct device *device, struct adapter **result)
{
	list_for_each(adapter, &adapters, struct adapter, link) {
		const struct bus_card *card = &adapter->hca->bus->card;

		if (card->ops != device->card.ops ||
		    strcmp(card->pci.text, device->card.pci.text) != 0)
			continue;
		if (hca_dead(adapter->hca))
			return refuse(
				EIO, "it has failed; close its other contexts, then open it again");
		*result = adapter;
		return 0;
	}
	return adapter_open(device, result);
}

static void lock_adapters(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, watch_forks);
	pthread_mutex_lock(&adapters_lock);
}

int adapter_glance(struct device *device, void (*look)(struct adapter *adapter, void *argument),
		   void *argument)
{
	struct adapter *adapter;
	bool was_open;
	int error;

	lock_adapters();
	bus_glancing = true;
	error = find_or_open(device, &adapter);
	bus_glancing = false;
	was_open = !error && adapter->open_contexts;
	if (was_open) {
		adapter->open_contexts++;
	} else if (!error) {
		/* Nobody may come to share a card that keeps no records. */
		look(adapter, argument);
		adapter_close(adapter);
	}
	pthread_mutex_unlock(&adapters_lock);
	if (was_open) {
		look(adapter, argument);
		adapter_put(adapter);
	}
	return error;
}

int adapter_get(struct device *device, struct adapter **adapter)
{
	int error;

	lock_adapters();
	error = find_or_open(device, adapter);
	if (!error) {
		(*adapter)->open_contexts++;
		device->guid = (*adapter)->node_guid;
		device->shared = (*adapter)->hca->bus->owner[0];
		traffic_watch((*adapter)->hca);
	}
	pthread_mutex_unlock(&adapters_lock);
	return error;
}

void adapter_put(struct adapter *adapter)
{
	pthread_mutex_lock(&adapters_lock);
	if (!--adapter->open_contexts)
		adapter_close(adapter);
	pthread_mutex_unlock(&adapters_lock);
}

static int insert(struct adapter *adapter, struct table *table, uint32_t number, void *object)
{
	int error;

	pthread_mutex_lock(&adapter->lock);
	error = table_insert(table, number, object);
	pthread_mutex_unlock(&adapter->lock);
	if (error == -EEXIST)
		return refuse(EIO, "firmware gave out the number %#x twice", number);
	return error ? out_of_memory() : 0;
}

int adapter_register_object(struct adapter *adapter, struct table *table, uint32_t number,
			    void *object, enum prm_command destroy)
{
	int error;

	/* Events of the number's last owner must not reach the new one. */
	hca_flush_events(adapter->hca);
	error = insert(adapter, table, number, object);
	if (error == -ENOMEM)
		hca_destroy(adapter->hca, destroy, number);
	return error;
}

int adapter_destroy_object(struct adapter *adapter, struct table *table, uint32_t *number,
			   enum prm_command destroy)
{
	void *object = table_get(table, *number);
	int error;

	if (!object)
		return 0;

	/* In this order, since firmware may give the number to another thread at once. */
	pthread_mutex_lock(&adapter->lock);
	table_remove(table, *number);
	pthread_mutex_unlock(&adapter->lock);
	error = hca_destroy(adapter->hca, destroy, *number);
	if (error)
		insert(adapter, table, *number, object);
	else
		*number = NO_QUEUE;
	return error;
}

int rings_register(struct adapter *adapter, struct odp_queue *rings, uint32_t number)
{
	int error;

	rings->number = number;
	error = odp_queue_add(adapter->odp, rings);
	if (error)
		rings->number = NO_QUEUE;
	return error;
}

void rings_unregister(struct adapter *adapter, struct odp_queue *rings)
{
	odp_queue_remove(adapter->odp, rings);
	rings->number = NO_QUEUE;
}

int port_check(unsigned int port)
{
	return port == PORT_NUMBER ? 0 : refuse(EINVAL, "there is no port %u, only port 1", port);
}

void adapters_idle(void)
{
	if (pthread_rwlock_tryrdlock(&idlers_lock))
		return;
	list_for_each(adapter, &adapters, struct adapter, link)
		bus_idle(adapter->hca->bus);
	pthread_rwlock_unlock(&idlers_lock);
}
