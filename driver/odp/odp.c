/* SPDX-License-Identifier: MIT */
/* Setting up and taking down a card's on-demand paging, and what it can do. */
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "hca/remote.h"
#include "odp/card.h"
#include "util/fd.h"
#include "util/heap.h"
#include "util/log.h"
#include "util/thread.h"

/* Beyond those for each QP: for the faults of QPs that have since been reset or destroyed. */
#define FAULT_EQ_ENTRIES 1024

int odp_create(struct hca *hca, struct odp **result)
{
	struct odp *odp = heap_alloc(sizeof(*odp));

	if (!odp)
		return refuse(ENOMEM, "no memory for on-demand paging");
	odp->hca = odp->client.hca = hca;
	odp->wake = -1;
	pthread_mutex_init(&odp->start_lock, NULL);
	fair_init(&odp->region_lock);
	pthread_mutex_init(&odp->queue_lock, NULL);
	list_init(&odp->advice);
	*result = odp;
	return 0;
}

/* Whether a region can be a list of fixed-size keys, which are made as they are touched. */
bool odp_has_two_levels(const struct hca *hca)
{
	return hca_cap(hca, fixed_buffer_size) && hca_cap(hca, null_mkey) &&
	       hca_cap(hca, umr_extended_translation_offset) &&
	       !hca_cap(hca, umr_indirect_mkey_disabled);
}

static int probe(struct odp *odp)
{
	if (!hca_cap(odp->hca, pg) || !umr_can_fill(odp->hca, 1))
		return refuse(EOPNOTSUPP, "this card cannot page on demand");
	if (odp->hca->bus->page_size != (size_t)getpagesize())
		return refuse(EOPNOTSUPP, "no on-demand paging: the IOMMU's pages are too large");
	return pager_probe();
}

static int join_pager(struct odp *odp)
{
	return probe(odp) ?: pager_join();
}

static void leave_pager(struct odp *odp)
{
	pager_leave();
}

static int query_special_keys(struct odp *odp)
{
	struct prm_query_special_contexts_in in = { 0 };
	struct prm_query_special_contexts_out out = { 0 };
	int error = 0;

	if (hca_cap(odp->hca, null_mkey) || hca_cap(odp->hca, dump_fill_mkey))
		error = hca_run(odp->hca, QUERY_SPECIAL_CONTEXTS, &in, &out);
	odp->null_key = prm_get(query_special_contexts_out, &out, null_mkey);
	odp->dump_key = prm_get(query_special_contexts_out, &out, dump_fill_mkey);
	return error;
}

static int create_umr(struct odp *odp)
{
	return umr_create(odp->hca, &odp->client.umr);
}

static void destroy_umr(struct odp *odp)
{
	umr_destroy(odp->client.umr);
}

/* A card sends all faults to one EQ. If it is shared, that is its owner's, with its vector. */
static int alloc_vector(struct odp *odp)
{
	odp->interrupt = -1;
	return odp->hca->remote ? 0 : hca_vector_alloc(odp->hca, &odp->vector, &odp->interrupt);
}

static void free_vector(struct odp *odp)
{
	if (!odp->hca->remote)
		hca_vector_free(odp->hca, odp->vector);
}

static int create_eq(struct odp *odp)
{
	if (odp->hca->remote) {
		eq_create_relayed(odp->hca, &odp->eq, &odp->hca->remote->faults);
		return 0;
	}
	return eq_create(odp->hca, &odp->eq, odp->vector, FAULT_EQ_ENTRIES,
			 UINT64_C(1) << PRM_EVENT_TYPE_PAGE_FAULT);
}

static void destroy_eq(struct odp *odp)
{
	eq_destroy(&odp->eq);
}

static int attach_eq(struct odp *odp)
{
	return feed_attach(&odp->hca->feed, FEED_FAULTS, &odp->eq);
}

static void detach_eq(struct odp *odp)
{
	feed_attach(&odp->hca->feed, FEED_FAULTS, NULL);
}

static int create_backlog(struct odp *odp)
{
	return backlog_init(&odp->backlog) ? refuse(ENOMEM, "no memory for on-demand paging") : 0;
}

static void destroy_backlog(struct odp *odp)
{
	backlog_release(&odp->backlog);
}

static int open_wake(struct odp *odp)
{
	odp->wake = fd_keep(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	return odp->wake < 0 ? refuse(errno, "cannot make an eventfd: %s", strerror(errno)) : 0;
}

static void close_wake(struct odp *odp)
{
	if (odp->wake >= 0)
		fd_close(odp->wake);
	odp->wake = -1;
}

static int start_thread(struct odp *odp)
{
	return thread_start(&odp->thread, "bareverbs-fault", fault_main, odp);
}

static void stop_thread(struct odp *odp)
{
	struct odp_region *region;

	odp->stopping = true;
	eventfd_write(odp->wake, 1);
	pthread_join(odp->thread, NULL);

	/* What the thread worked on goes with it, while there is still a UMR queue. */
	advice_discard(odp);
	for (uint32_t index = 0; (region = table_next(&odp->regions, &index)); index++)
		if (odp_region_destroy(region))
			region_free(region);
}

static const struct {
	int (*up)(struct odp *odp);
	void (*down)(struct odp *odp);
} steps[] = {
	{ join_pager, leave_pager },   { query_special_keys, NULL },
	{ create_umr, destroy_umr },   { alloc_vector, free_vector },
	{ create_eq, destroy_eq },     { open_wake, close_wake },
	{ attach_eq, detach_eq },      { create_backlog, destroy_backlog },
	{ start_thread, stop_thread },
};

static void undo(struct odp *odp, size_t done)
{
	while (done--)
		if (steps[done].down)
			steps[done].down(odp);
}

int odp_start(struct odp *odp)
{
	int error = 0;

	if (odp->abandoned || hca_dead(odp->hca))
		return refuse(EIO, "the card is dead, or belongs to the parent process");
	pthread_mutex_lock(&odp->start_lock);
	for (size_t done = 0; !odp->started && !error && done < ARRAY_SIZE(steps); done++) {
		error = steps[done].up(odp);
		if (error)
			undo(odp, done);
	}
	odp->started = !error;
	pthread_mutex_unlock(&odp->start_lock);
	return error;
}

void odp_destroy(struct odp *odp)
{
	if (odp->started && !odp->abandoned)
		undo(odp, ARRAY_SIZE(steps));
	table_release(&odp->regions);
	table_release(&odp->qps);
	table_release(&odp->srqs);
	heap_free(odp);
}

/* Any lock may have been held, and any list half changed, by a thread that the child lacks. */
void odp_abandon(struct odp *odp)
{
	odp->abandoned = true;
	pthread_mutex_init(&odp->queue_lock, NULL);
	close_wake(odp);
}

static uint32_t transport_caps(const struct prm_odp_per_transport_service_cap *cap)
{
#define BIT_IF(field, bit) (prm_get(odp_per_transport_service_cap, cap, field) ? (bit) : 0)
	return BIT_IF(send, IBV_ODP_SUPPORT_SEND) | BIT_IF(receive, IBV_ODP_SUPPORT_RECV) |
	       BIT_IF(write, IBV_ODP_SUPPORT_WRITE) | BIT_IF(read, IBV_ODP_SUPPORT_READ) |
	       BIT_IF(atomic, IBV_ODP_SUPPORT_ATOMIC) |
	       BIT_IF(srq_receive, IBV_ODP_SUPPORT_SRQ_RECV);
#undef BIT_IF
}

uint32_t odp_xrc_caps(struct odp *odp)
{
	return probe(odp) ? 0
			  : transport_caps(prm_child(odp_cap, &odp->hca->caps.odp, xrc_odp_caps));
}

uint32_t odp_dc_caps(struct odp *odp)
{
	return probe(odp) ? 0
			  : transport_caps(prm_child(odp_cap, &odp->hca->caps.odp, dc_odp_caps));
}

void odp_query_caps(struct odp *odp, struct ibv_odp_caps *caps)
{
	const struct prm_odp_cap *card = &odp->hca->caps.odp;

	*caps = (struct ibv_odp_caps){ 0 };
	if (probe(odp))
		return;
	caps->general_caps = IBV_ODP_SUPPORT;
	if (odp_has_two_levels(odp->hca))
		caps->general_caps |= IBV_ODP_SUPPORT_IMPLICIT;
	caps->per_transport_caps.rc_odp_caps =
		transport_caps(prm_child(odp_cap, card, rc_odp_caps));
	caps->per_transport_caps.ud_odp_caps =
		transport_caps(prm_child(odp_cap, card, ud_odp_caps)) &
		(IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_SRQ_RECV);
}

int odp_invalidate(struct odp *odp, void *memory, size_t length)
{
	uint64_t end;

	if (__builtin_add_overflow((uintptr_t)memory, length, &end))
		return refuse(EINVAL, "%zu bytes from %p run past the end of memory", length,
			      memory);
	pager_invalidate((uintptr_t)memory, end);
	return 0;
}

void odp_read_counters(struct odp *odp, struct bareverbs_odp_counters *counters)
{
	pager_lock();
	*counters = odp->client.counters;
	pager_unlock();
}
