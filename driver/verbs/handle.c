/* SPDX-License-Identifier: MIT */
/* The process's tree of handles. */
#include "verbs/handle.h"

static pthread_mutex_t handles_lock = PTHREAD_MUTEX_INITIALIZER;
static struct tree handles;

static void lock(void)
{
	pthread_mutex_lock(&handles_lock);
}

static void unlock(void)
{
	pthread_mutex_unlock(&handles_lock);
}

__attribute__((constructor)) static void survive_fork(void)
{
	pthread_atfork(lock, unlock, unlock);
}

void handle_add(struct handle *handle, const void *address, struct context *context,
		const struct object_type *type)
{
	handle->address.start = (uintptr_t)address;
	handle->address.end = handle->address.start + 1;
	object_add(&handle->object, context, type);
	lock();
	tree_insert(&handles, &handle->address);
	unlock();
}

void handle_remove(struct handle *handle)
{
	lock();
	tree_remove(&handles, &handle->address);
	unlock();
}

struct object *handle_find(const void *address)
{
	struct range *found;

	lock();
	found = tree_first(&handles, (uintptr_t)address, (uintptr_t)address + 1);
	unlock();
	return found ? &container_of(found, struct handle, address)->object : NULL;
}
