/* SPDX-License-Identifier: MIT */
/* Takes page faults from the card, has their pages mapped, and resumes the queue that stalled. */
#include <poll.h>
#include <sys/eventfd.h>

#include "odp/card.h"
#include "util/heap.h"
#include "util/log.h"

#define BATCH 64 /* faults that share the budget between them */
#define RESUME_ATTEMPTS 3

/* A lost interrupt delays a fault by no more than this. */
#define IDLE_MS 1000

struct fault {
	struct list link;
	struct prm_eqe eqe;
};

/* Faults that have left the EQ and wait their turn. Only the thread touches it. */
struct backlog {
	struct list faults;
	size_t length;
};

static int walk_rdma(struct walk *walk, const struct prm_eqe_rdma_fault *fault)
{
	const uint32_t committed = prm_get(eqe_rdma_fault, fault, bytes_committed);
	uint64_t length = prm_get(eqe_rdma_fault, fault, rdma_op_len);

	/* The card gives no length when it knows only the packet in hand. */
	length -= min_u64(length, committed);
	length = length ?: prm_get(eqe_rdma_fault, fault, packet_length) ?: 1;
	walk->demand.write = prm_get(eqe_rdma_fault, fault, type) & PRM_PFAULT_WRITE;
	return walk_key(walk, prm_get(eqe_rdma_fault, fault, r_key),
			prm_get64(eqe_rdma_fault, fault, rdma_va) + committed, length);
}

/* The card has given that SRQ entry up, and by now it may hold another receive. */
static bool is_on_shared_receive(const struct prm_eqe *eqe)
{
	const struct prm_eqe_wqe_fault *fault = prm_bytes(eqe, eqe, data);

	return prm_get(eqe, eqe, sub_type) == PRM_PFAULT_SUBTYPE_WQE &&
	       prm_get(eqe_wqe_fault, fault, type) == PRM_WQE_PF_TYPE_RMP;
}

static int resolve(struct odp *odp, const struct prm_eqe *eqe, unsigned int rivals)
{
	const unsigned int kind = prm_get(eqe, eqe, sub_type);
	struct walk walk = { .odp = odp, .demand.rivals = rivals };
	int error;

	fair_lock(&odp->region_lock);
	if (kind == PRM_PFAULT_SUBTYPE_WQE)
		error = wqe_walk(&walk, prm_bytes(eqe, eqe, data));
	else if (kind == PRM_PFAULT_SUBTYPE_RDMA)
		error = walk_rdma(&walk, prm_bytes(eqe, eqe, data));
	else
		error = refuse(EINVAL, "the card raised a page fault of unknown kind %u", kind);

	/* With nothing to map, the queue would only fault again. */
	if (!error && !walk.covered && !is_on_shared_receive(eqe))
		error = refuse(EFAULT, "the fault leads to no on-demand region");
	if (!error)
		pager_fill_ahead(&walk.demand);
	fair_unlock(&odp->region_lock);
	walk_end(&walk);
	return error == DEMAND_SPENT ? 0 : error;
}

/* This fails, harmlessly, if the queue has been reset or destroyed in the meantime. */
static void resume(struct odp *odp, const struct prm_eqe *eqe, bool failed)
{
	const struct prm_eqe_wqe_fault *wqe = prm_bytes(eqe, eqe, data);
	const struct prm_eqe_rdma_fault *rdma = prm_bytes(eqe, eqe, data);
	struct prm_page_fault_resume_in in = { 0 };
	struct prm_page_fault_resume_out out;

	if (prm_get(eqe, eqe, sub_type) == PRM_PFAULT_SUBTYPE_WQE) {
		prm_set(page_fault_resume_in, &in, page_fault_type,
			prm_get(eqe_wqe_fault, wqe, type));
		prm_set(page_fault_resume_in, &in, wq_number,
			prm_get(eqe_wqe_fault, wqe, wq_number));
		prm_set(page_fault_resume_in, &in, token, prm_get(eqe_wqe_fault, wqe, token));
	} else {
		prm_set(page_fault_resume_in, &in, page_fault_type,
			prm_get(eqe_rdma_fault, rdma, type));
		prm_set(page_fault_resume_in, &in, wq_number, prm_get(eqe_rdma_fault, rdma, token));
		prm_set(page_fault_resume_in, &in, token, prm_get(eqe_rdma_fault, rdma, token));
	}
	prm_set(page_fault_resume_in, &in, error, failed);

	/* Nothing else would ever move the queue, so a command that failed is sent again. */
	for (unsigned int attempt = 0; attempt < RESUME_ATTEMPTS; attempt++)
		if (hca_run(odp->hca, PAGE_FAULT_RESUME, &in, &out) != -EIO)
			break;
}

static void serve(struct odp *odp, const struct prm_eqe *eqe, unsigned int rivals)
{
	int error = resolve(odp, eqe, rivals);

	/* The program sees only an access error, on memory that it had every right to use. */
	if (error == -EOPNOTSUPP && !odp->complained) {
		log_line("%s: a page fault failed: %s", odp->hca->bus->card.name, log_reason());
		odp->complained = true;
	}
	pager_lock();
	odp->client.counters.faults++;
	odp->client.counters.failed_faults += error != 0;
	pager_unlock();
	resume(odp, eqe, error);
}

/* Every queue pair may fault at once, and an EQ that overruns ends the card. So it is kept empty.
 */
static void collect(struct odp *odp, struct backlog *backlog)
{
	struct prm_eqe eqe;
	uint32_t count = 0;

	for (; count < odp->eq.entries && eq_pop(&odp->eq, &eqe); count++) {
		struct fault *fault;

		if (prm_get(eqe, &eqe, type) != PRM_EVENT_TYPE_PAGE_FAULT)
			continue;
		fault = heap_alloc(sizeof(*fault));
		if (!fault) {
			serve(odp, &eqe, 0);
			continue;
		}
		fault->eqe = eqe;
		list_append(&backlog->faults, &fault->link);
		backlog->length++;
	}
	if (count)
		eq_arm(&odp->eq);
}

static bool serve_batch(struct odp *odp, struct backlog *backlog)
{
	unsigned int count;

	collect(odp, backlog);
	count = min_u64(backlog->length, BATCH);
	for (unsigned int i = 0; i < count; i++) {
		struct fault *fault = list_first(&backlog->faults, struct fault, link);

		if (odp->stopping || hca_dead(odp->hca))
			return false;
		list_remove(&fault->link);
		backlog->length--;
		serve(odp, &fault->eqe, count - 1);
		heap_free(fault);
		collect(odp, backlog);
	}
	return count;
}

void *fault_main(void *argument)
{
	struct odp *odp = argument;
	struct pollfd polled[] = { { .fd = odp->interrupt, .events = POLLIN },
				   { .fd = odp->wake, .events = POLLIN } };
	struct backlog backlog = { .faults = LIST_INITIALIZER(backlog.faults) };

	while (!odp->stopping) {
		bool busy = serve_batch(odp, &backlog);
		eventfd_t count;

		busy |= advice_step(odp);
		if (busy || poll(polled, ARRAY_SIZE(polled), IDLE_MS) <= 0)
			continue;
		for (size_t i = 0; i < ARRAY_SIZE(polled); i++)
			if (polled[i].revents && eventfd_read(polled[i].fd, &count) &&
			    errno == EBADF)
				polled[i].fd = -1; /* the program has closed it */

		/* An interrupt disarms the queue, even if its event was taken before it came. */
		if (polled[0].revents)
			eq_arm(&odp->eq);
	}
	list_for_each(fault, &backlog.faults, struct fault, link)
		heap_free(fault);
	return NULL;
}
