/* SPDX-License-Identifier: MIT */
/* Takes page faults from the card, has their pages mapped, and resumes the queue that stalled. */
#include <poll.h>
#include <sys/eventfd.h>

#include "odp/card.h"
#include "util/log.h"

#define BATCH 64
#define RESUME_ATTEMPTS 3

/* A lost interrupt delays a fault by no more than this. */
#define IDLE_MS 1000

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

	/* Nothing else would ever move the queue, so a command that went astray is sent again. */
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

static bool serve_batch(struct odp *odp)
{
	struct prm_eqe batch[BATCH];
	unsigned int count = 0;

	if (hca_dead(odp->hca))
		return false;
	while (count < BATCH && eq_pop(&odp->eq, &batch[count]))
		count++;
	if (count)
		eq_arm(&odp->eq);
	for (unsigned int i = 0; i < count && !odp->stopping; i++)
		if (prm_get(eqe, &batch[i], type) == PRM_EVENT_TYPE_PAGE_FAULT)
			serve(odp, &batch[i], count - 1);
	return count;
}

void *fault_main(void *argument)
{
	struct odp *odp = argument;
	struct pollfd polled[] = { { .fd = odp->interrupt, .events = POLLIN },
				   { .fd = odp->wake, .events = POLLIN } };

	while (!odp->stopping) {
		bool busy = serve_batch(odp);
		eventfd_t count;

		busy |= advice_step(odp);
		if (busy || poll(polled, ARRAY_SIZE(polled), IDLE_MS) <= 0)
			continue;
		for (size_t i = 0; i < ARRAY_SIZE(polled); i++)
			if (polled[i].revents && eventfd_read(polled[i].fd, &count) &&
			    errno == EBADF)
				polled[i].fd = -1; /* the program has closed it */

		/* An interrupt disarms the queue, even if its event was taken before it came. */
		if (polled[0].revents && !hca_dead(odp->hca))
			eq_arm(&odp->eq);
	}
	return NULL;
}
