/* SPDX-License-Identifier: MIT */
/* Registering, changing and deregistering memory. */
#include "verbs/mr.h"

#include "hca/spare_keys.h"
#include "util/heap.h"
#include "verbs/check.h"
#include "verbs/destination.h"
#include "verbs/dm.h"
#include "verbs/tolerate.h"

#define ACCESS_KNOWN                                                                           \
	(IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE | IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED | \
	 IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE)

/*
 * Keys are kept once so many regions have been released. The queue for changing keys takes about
 * as many commands to make and destroy as those did, so a program that releases few never pays.
 */
#define RELEASES_BEFORE_SPARES 8

static int check_span(const struct mkey_span *span)
{
	unsigned int access = span->access;

	if (access & ~ACCESS_KNOWN)
		return refuse(EINVAL, "unknown access flags %#x", access & ~ACCESS_KNOWN);
	if (access & ACCESS_REMOTE_CHANGE && !(access & IBV_ACCESS_LOCAL_WRITE))
		return refuse(EINVAL,
			      "remote write and remote atomic access need IBV_ACCESS_LOCAL_WRITE");
	if (span->length > UINTPTR_MAX - (uintptr_t)span->memory ||
	    (span->length && span->length - 1 > UINT64_MAX - span->start))
		return refuse(EINVAL, "the region runs past the end of the address space");
	return 0;
}

/* Linux registers whole pages, and so needs at least one: see ib_uverbs_reg_mr(), ib_umem_get(). */
static void note_tolerated(const struct mkey_span *span, size_t page)
{
	if (((uintptr_t)span->memory ^ span->start) % page)
		tolerate("a region's iova and its address lie at different offsets in their pages");
	if (!span->length && !((uintptr_t)span->memory % page))
		tolerate("a region has no bytes");
}

/* With the setup lock held. */
static int need_umr(struct adapter *adapter)
{
	return adapter->umr ? 0 : umr_create(adapter->hca, &adapter->umr);
}

/* NULL while there are none. After a failure, the count of releases starts again. */
static struct spare_keys *spare_keys_of(struct adapter *adapter)
{
	struct spare_keys *spares = adapter->hca->spare_keys;

	if (spares || adapter->regions_released < RELEASES_BEFORE_SPARES ||
	    !umr_can_fill(adapter->hca, 1))
		return spares;
	pthread_mutex_lock(&adapter->setup_lock);
	if (!adapter->hca->spare_keys && !need_umr(adapter))
		spare_keys_create(adapter->hca, adapter->umr);
	adapter->regions_released = 0;
	pthread_mutex_unlock(&adapter->setup_lock);
	return adapter->hca->spare_keys;
}

static int backing_create(struct context *context, struct mr_backing *backing)
{
	int error = check_span(&backing->span);

	if (error)
		return error;
	note_tolerated(&backing->span, context->hca->bus->page_size);
	if (backing->span.access & IBV_ACCESS_ZERO_BASED)
		backing->span.start = 0;

	/* An empty region has no page to ask for. */
	if (backing->span.access & IBV_ACCESS_ON_DEMAND && backing->span.length) {
		backing->kind = MR_ON_DEMAND;
		return odp_region_create(context->adapter->odp, &backing->span, &backing->on_demand,
					 &backing->key);
	}
	backing->kind = MR_PINNED;
	backing->span.spares = spare_keys_of(context->adapter);
	error = pinned_create(context->hca, &backing->span, &backing->pinned);
	backing->key = backing->pinned.key;
	return error;
}

static int back_on_device(struct context *context, struct mr_backing *backing)
{
	int error = check_span(&backing->span);

	if (!error)
		error = dm_create_key(backing->dm, &backing->span, &backing->key);
	if (error)
		return error;
	backing->kind = MR_ON_DEVICE;
	backing->dm_offset = backing->span.start;
	backing->span.start = 0;
	object_get(&backing->dm->object);
	return 0;
}

static int release_on_device(struct context *context, struct mr_backing *backing)
{
	int error = mkey_destroy(context->hca, backing->key);

	if (!error)
		object_put(&backing->dm->object);
	return error;
}

/* Lets polls copy small payloads into the region, if @access allows that. */
static int open_to_payloads(struct context *context, const struct mr_backing *backing,
			    unsigned int access)
{
	struct destination destination = {
		.key = backing->key,
		.kind = backing->kind == MR_ON_DEMAND ? DESTINATION_ON_DEMAND : DESTINATION_PINNED,
		.start = backing->span.start,
		.length = access & IBV_ACCESS_LOCAL_WRITE ? backing->span.length : 0,
		.address = (uintptr_t)backing->span.memory,
	};

	if (backing->kind == MR_ON_DEVICE) {
		destination.kind = DESTINATION_ON_DEVICE;
		destination.address = backing->dm->address + backing->dm_offset;
	}
	return backing->kind == MR_NULL ? 0 : destination_add(context, &destination);
}

static int destroy_key(struct context *context, struct mr_backing *backing)
{
	if (backing->kind == MR_ON_DEVICE)
		return release_on_device(context, backing);
	if (backing->kind == MR_ON_DEMAND)
		return odp_region_destroy(backing->on_demand);
	if (!backing->pinned.spares)
		context->adapter->regions_released++;
	return pinned_destroy(context->hca, &backing->pinned);
}

static int backing_destroy(struct context *context, struct mr_backing *backing)
{
	int error;

	if (backing->kind == MR_NULL)
		return 0;

	/* In this order, since firmware may give the key to another thread at once. */
	if (context->checker)
		check_region_removed(context, backing->key);
	destination_remove(context, backing->key);
	error = destroy_key(context, backing);
	if (error)
		open_to_payloads(context, backing, backing->span.access);
	return error;
}

static int mr_destroy(struct object *object)
{
	struct mr *mr = container_of(object, struct mr, object);
	int error = backing_destroy(object->context, &mr->backing);

	if (error)
		return error;
	if (mr->held)
		object_put(&mr->held->object);
	heap_free(mr);
	return 0;
}

static const struct object_type mr_type = { .name = "memory region", .destroy = mr_destroy };

/* Copies the backing's key and range to the ibv_mr, and takes any reference to @pd. */
static void publish(struct mr *mr, struct pd *pd)
{
	const struct mr_backing *backing = &mr->backing;

	mr->held = backing->kind == MR_NULL ? NULL : pd;
	if (backing->kind != MR_NULL)
		object_get(&pd->object);
	mr->ibv = (struct ibv_mr){
		.context = pd->ibv.context,
		.pd = &pd->ibv,
		.addr = backing->span.memory,
		.length = backing->span.length,
		.handle = backing->key >> MKEY_TAG_BITS,
		.lkey = backing->key,
		.rkey = backing->kind == MR_NULL ? 0 : backing->key,
	};
	if (pd->object.context->checker)
		check_region_added(mr);
}

static int find_null_key(struct context *context, struct mr_backing *backing)
{
	return destination_null_key(context, &backing->key);
}

static int create(struct pd *pd, const struct mkey_span *span, struct dm *dm,
		  int (*back)(struct context *context, struct mr_backing *backing),
		  struct mr **result)
{
	struct mr *mr = heap_alloc(sizeof(*mr));
	int error;

	if (!mr)
		return out_of_memory();
	mr->backing.span = *span;
	mr->backing.dm = dm;
	error = back(pd->object.context, &mr->backing);
	if (error) {
		heap_free(mr);
		return error;
	}
	publish(mr, pd);
	object_add(&mr->object, pd->object.context, &mr_type);
	error = open_to_payloads(pd->object.context, &mr->backing, span->access);
	if (error)
		object_destroy(&mr->object);
	else
		*result = mr;
	return error;
}

int mr_create(struct pd *pd, void *memory, size_t length, uint64_t iova, unsigned int access,
	      struct mr **mr)
{
	const struct mkey_span span = {
		.pd = pd->number,
		.memory = memory,
		.length = length,
		.start = iova,
		.access = access,
	};

	return create(pd, &span, NULL, backing_create, mr);
}

int mr_create_on_device(struct pd *pd, struct dm *dm, uint64_t offset, size_t length,
			unsigned int access, struct mr **mr)
{
	const struct mkey_span span = {
		.pd = pd->number, .length = length, .start = offset, .access = access
	};

	return create(pd, &span, dm, back_on_device, mr);
}

int mr_create_null(struct pd *pd, struct mr **mr)
{
	const struct mkey_span span = { .pd = pd->number, .length = SIZE_MAX };

	return create(pd, &span, NULL, find_null_key, mr);
}

/* Changes the domain and rights under the same key. -EOPNOTSUPP if that needs a new one. */
static int change_in_place(struct context *context, struct mr_backing *backing,
			   const struct mkey_span *span)
{
	struct adapter *adapter = context->adapter;
	const unsigned int fixed = IBV_ACCESS_ON_DEMAND | IBV_ACCESS_ZERO_BASED;
	int error;

	if (backing->kind != MR_PINNED || backing->pinned.inner_key ||
	    (span->access ^ backing->span.access) & fixed ||
	    (span->access & IBV_ACCESS_LOCAL_WRITE && !backing->pinned.writable))
		return -EOPNOTSUPP;

	pthread_mutex_lock(&adapter->setup_lock);
	error = need_umr(adapter);
	if (!error)
		error = umr_set_access(adapter->umr, backing->key, span->pd, backing->span.access,
				       span->access);
	pthread_mutex_unlock(&adapter->setup_lock);
	if (error)
		return error;
	backing->span = *span;
	return open_to_payloads(context, backing, span->access);
}

static int replace(struct mr *mr, struct pd *pd, const struct mkey_span *span)
{
	struct mr *spare;
	int error = create(pd, span, NULL, backing_create, &spare);

	if (error)
		return error;
	error = backing_destroy(mr->object.context, &mr->backing);
	if (!error) {
		mr->backing = spare->backing;
		spare->backing.kind = MR_NULL;
	}

	/* If the card will not give up the new key either, closing the context tries again. */
	object_destroy(&spare->object);
	return error;
}

int mr_change(struct mr *mr, unsigned int flags, struct ibv_pd *ibv_pd, void *memory, size_t length,
	      unsigned int access)
{
	struct context *context = mr->object.context;
	struct mkey_span span = mr->backing.span;
	struct pd *old_pd = to_pd(mr->ibv.pd), *pd = old_pd;
	int error;

	if (mr->backing.kind == MR_NULL || mr->backing.kind == MR_ON_DEVICE)
		return refuse(EINVAL,
			      "neither the null region nor one of device memory can be changed");
	if (flags & IBV_REREG_MR_CHANGE_PD) {
		error = context_check(context, ibv_pd ? ibv_pd->context : NULL,
				      "protection domain");
		if (error)
			return error;
		pd = to_pd(ibv_pd);
		span.pd = pd->number;
	}
	if (flags & IBV_REREG_MR_CHANGE_ACCESS)
		span.access = access;
	if (flags & IBV_REREG_MR_CHANGE_TRANSLATION) {
		span.memory = memory;
		span.length = length;
		span.start = (uintptr_t)memory;
	}

	error = check_span(&span);

	if (!error)
		error = flags & IBV_REREG_MR_CHANGE_TRANSLATION
				? -EOPNOTSUPP
				: change_in_place(context, &mr->backing, &span);
	if (error == -EOPNOTSUPP)
		error = replace(mr, pd, &span);
	if (error)
		return error;
	publish(mr, pd);
	object_put(&old_pd->object);
	return 0;
}
