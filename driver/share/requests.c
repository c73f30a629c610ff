/* SPDX-License-Identifier: MIT */
/* What the owner does for each kind of request. It believes nothing that a request says. */
#include <inttypes.h>

#include "share/owner.h"
#include "util/heap.h"
#include "util/log.h"

static int refuse_memory(void)
{
	return refuse(ENOMEM, "the owner is out of memory");
}

static int lease(struct request *request)
{
	const struct share_lease *wanted = request->in;
	struct peer *peer = request->peer;
	uint64_t *iova = request->out;
	struct range *granted;
	int error;

	if (!wanted->align || wanted->align & (wanted->align - 1))
		return refuse(EINVAL, "%#" PRIx64 " is no alignment", wanted->align);
	granted = heap_alloc(sizeof(*granted));
	if (!granted)
		return refuse_memory();
	error = bus_iova_alloc(peer->owner->hca->bus, wanted->length, wanted->align, wanted->phase,
			       iova);
	if (error) {
		heap_free(granted);
		return error;
	}
	*granted = (struct range){ .start = *iova, .end = *iova + wanted->length };
	pthread_mutex_lock(&peer->owner->lock);
	tree_insert(&peer->leases, granted);
	pthread_mutex_unlock(&peer->owner->lock);
	return 0;
}

static int end_lease(struct request *request)
{
	const uint64_t iova = *(const uint64_t *)request->in;
	struct peer *peer = request->peer;
	struct bus *bus = peer->owner->hca->bus;
	struct range *held;
	int error;

	pthread_mutex_lock(&peer->owner->lock);
	held = iova < UINT64_MAX ? tree_first(&peer->leases, iova, iova + 1) : NULL;
	if (held)
		tree_remove(&peer->leases, held);
	pthread_mutex_unlock(&peer->owner->lock);
	if (!held)
		return refuse(EINVAL, "the client has no lease at %#" PRIx64, iova);
	error = bus_unmap_lent(bus, held->start, held->end - held->start);
	if (!error)
		bus_iova_free(bus, held->start, held->end - held->start);
	heap_free(held);
	return error;
}

/* All of the owner's completion EQs have one thread, so one vector's will do for every client. */
static int comp_eqn(struct request *request)
{
	return hca_roomy_comp_eqn(request->peer->owner->hca, 0, request->out);
}

static int take_vector(struct request *request)
{
	struct peer *peer = request->peer;
	unsigned int *vector = request->out;
	int error = hca_vector_alloc(peer->owner->hca, vector, &request->fds.fd[0]);

	if (error)
		return error;
	request->fds.count = 1;
	pthread_mutex_lock(&peer->owner->lock);
	peer->own_vectors |= UINT64_C(1) << *vector;
	pthread_mutex_unlock(&peer->owner->lock);
	return 0;
}

static int free_vector(struct request *request)
{
	const uint32_t vector = *(const uint32_t *)request->in;
	const uint64_t bit = vector < BUS_MAX_VECTORS ? UINT64_C(1) << vector : 0;
	struct peer *peer = request->peer;
	bool held;

	pthread_mutex_lock(&peer->owner->lock);
	held = peer->own_vectors & bit;
	peer->own_vectors &= ~bit;
	pthread_mutex_unlock(&peer->owner->lock);
	if (!held)
		return refuse(EINVAL, "the client has no vector %u", vector);
	hca_vector_free(peer->owner->hca, vector);
	return 0;
}

static int check_nameable(const struct share_object *object)
{
	if (object->destroy != PRM_CMD_OP_DEALLOC_XRCD && object->destroy != PRM_CMD_OP_DESTROY_QP)
		return refuse(EINVAL, "clients share only XRC domains and QPs");
	return 0;
}

static int publish_locked(struct peer *peer, const struct share_object *object)
{
	struct ledger *ledger = &peer->owner->ledger;
	struct holding *holding = ledger_first(ledger, object->destroy, object->number);

	if (!holding || holding->holder != peer || holding->named)
		return refuse(EINVAL, "the client has no object %#x to name", object->number);
	if (ledger_find_name(ledger, object->destroy, &object->name))
		return refuse(EEXIST, "another object has that name");
	ledger_remove(ledger, holding);
	holding->named = true;
	holding->name = object->name;
	ledger_insert(ledger, holding);
	return 0;
}

static int publish(struct request *request)
{
	struct share_owner *owner = request->peer->owner;
	int error = check_nameable(request->in);

	pthread_mutex_lock(&owner->lock);
	error = error ?: publish_locked(request->peer, request->in);
	pthread_mutex_unlock(&owner->lock);
	return error;
}

static int join_locked(struct peer *peer, const struct share_object *object, uint32_t *number)
{
	struct ledger *ledger = &peer->owner->ledger;
	const struct holding *other = ledger_find_name(ledger, object->destroy, &object->name);
	struct holding *holding;

	if (!other)
		return refuse(ENOENT, "no client has such an object");
	holding = heap_alloc(sizeof(*holding));
	if (!holding)
		return refuse_memory();
	*holding = (struct holding){
		.holder = peer, .undo = other->undo, .named = true, .name = other->name
	};
	ledger_insert(ledger, holding);
	list_append(&peer->holdings, &holding->link);
	*number = holding_number(holding);
	return 0;
}

static int join(struct request *request)
{
	struct share_owner *owner = request->peer->owner;
	int error = check_nameable(request->in);

	pthread_mutex_lock(&owner->lock);
	error = error ?: join_locked(request->peer, request->in, request->out);
	pthread_mutex_unlock(&owner->lock);
	return error;
}

static int xrc_context(struct request *request)
{
	const struct share_hooks *hooks = &request->peer->owner->hooks;

	return hooks->xrc_context(request->out, hooks->opaque);
}

static int (*const handlers[SHARE_KINDS])(struct request *request) = {
	[SHARE_COMMAND] = command_serve,   [SHARE_LEASE] = lease,
	[SHARE_END_LEASE] = end_lease,	   [SHARE_COMP_EQN] = comp_eqn,
	[SHARE_TAKE_VECTOR] = take_vector, [SHARE_FREE_VECTOR] = free_vector,
	[SHARE_PUBLISH] = publish,	   [SHARE_JOIN] = join,
	[SHARE_XRC_CONTEXT] = xrc_context,
};

int request_serve(enum share_kind kind, struct request *request)
{
	struct peer *peer = request->peer;
	int error;

	if (kind == SHARE_LEAVE) {
		peer_evict(peer);
		return 0;
	}
	pthread_rwlock_rdlock(&peer->presence);
	error = peer->evicted ? refuse(EIO, "the client has left the card")
			      : handlers[kind](request);
	pthread_rwlock_unlock(&peer->presence);
	return error;
}
