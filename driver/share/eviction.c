/* SPDX-License-Identifier: MIT */
/*
 * Clearing up after a client. Its mappings belong to the container, and outlive it: the card could
 * go on writing to its pinned pages for ever. They go only after its objects have, since a card
 * whose DMA the IOMMU refuses may take that for a fatal PCI error.
 */
#include <unistd.h>

#include "hca/slots.h"
#include "hca/worker.h"
#include "share/owner.h"
#include "util/clock.h"
#include "util/heap.h"
#include "util/log.h"

#define LATE_POLL_US 10000

/* A command that missed its deadline may yet make an object, which the worker then destroys. */
static bool await_late_commands(struct hca *hca)
{
	const uint64_t deadline = clock_now() + hca->timeout;

	while (slots_in_quarantine(hca) && !hca_dead(hca)) {
		if (clock_now() > deadline)
			return false;
		usleep(LATE_POLL_US);
	}
	worker_flush(hca);
	return true;
}

/* No request is running, so the leases stand still. */
static void unmap_leases(struct peer *peer)
{
	for (struct range *it = tree_first(&peer->leases, 0, UINT64_MAX); it;
	     it = tree_next(it, 0, UINT64_MAX))
		if (bus_unmap_lent(peer->owner->hca->bus, it->start, it->end - it->start))
			peer->stuck = true;
}

static void destroy_objects(struct peer *peer, bool uars)
{
	const unsigned int left = command_destroy_all(peer, uars);

	if (!left)
		return;
	peer->stuck = true;
	log_line("firmware keeps %u objects of process %d, which has left: %s", left, peer->pid,
		 log_reason());
}

void peer_evict(struct peer *peer)
{
	const struct share_hooks *hooks = &peer->owner->hooks;

	pthread_rwlock_wrlock(&peer->presence);
	if (!peer->evicted) {
		peer->evicted = true;
		if (hooks->departing)
			hooks->departing(peer->pid, hooks->opaque);
		if (peer->was_late && !await_late_commands(peer->owner->hca))
			peer->stuck = true;
		destroy_objects(peer, false);
		unmap_leases(peer);
	}
	pthread_rwlock_unlock(&peer->presence);
}

/* Until now, the client could still ring its doorbells, and map and unmap at its addresses. */
void peer_reclaim(struct peer *peer)
{
	struct share_owner *owner = peer->owner;
	struct range *lease;

	destroy_objects(peer, true);
	unmap_leases(peer);
	while ((lease = tree_first(&peer->leases, 0, UINT64_MAX))) {
		tree_remove(&peer->leases, lease);
		if (!peer->stuck)
			bus_iova_free(owner->hca->bus, lease->start, lease->end - lease->start);
		heap_free(lease);
	}
	for (; peer->own_vectors; peer->own_vectors &= peer->own_vectors - 1)
		hca_vector_free(owner->hca, __builtin_ctzll(peer->own_vectors));
	if (peer->vector >= 0)
		pool_put(owner, peer->vector);
}
