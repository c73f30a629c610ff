/* SPDX-License-Identifier: MIT */
/*
 * The vectors of clients' completion EQs. Each client has its own until the pool has half of the
 * card's; the rest are for the owner and for DEVX. Later clients join the one that has the fewest,
 * where an interrupt for one wakes them all.
 */
#include "share/owner.h"

static int take_locked(struct share_owner *owner, unsigned int *vector)
{
	struct pooled_vector *pool = owner->pool;
	unsigned int size = 0, fresh;
	int error, eventfd;

	for (unsigned int i = 0; i < owner->hca->bus->vectors; i++)
		if (pool[i].clients && (!size++ || pool[i].clients < pool[*vector].clients))
			*vector = i;
	if (size && size >= owner->hca->bus->vectors / 2)
		return 0;
	error = hca_vector_alloc(owner->hca, &fresh, &eventfd);
	if (error)
		return size ? 0 : error;
	pool[fresh].eventfd = eventfd;
	*vector = fresh;
	return 0;
}

int pool_take(struct share_owner *owner, int *vector, int *eventfd)
{
	unsigned int chosen = 0;
	int error;

	pthread_mutex_lock(&owner->vector_lock);
	error = take_locked(owner, &chosen);
	if (!error) {
		owner->pool[chosen].clients++;
		*vector = (int)chosen;
		*eventfd = owner->pool[chosen].eventfd;
	}
	pthread_mutex_unlock(&owner->vector_lock);
	return error;
}

void pool_put(struct share_owner *owner, int vector)
{
	pthread_mutex_lock(&owner->vector_lock);
	if (!--owner->pool[vector].clients)
		hca_vector_free(owner->hca, vector);
	pthread_mutex_unlock(&owner->vector_lock);
}
