/* SPDX-License-Identifier: MIT */
/* Takes page faults from the card, has their pages mapped, and resumes the queue that stalled. */
#include <poll.h>
#include <sys/eventfd.h>

#include "odp/card.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/rng.h"

/* A lost interrupt delays a fault by no more than this. */
#define IDLE_NS NS_PER_S

bool fault_writes(const struct prm_eqe *eqe)
{
	const struct prm_eqe_wqe_fault *wqe = prm_bytes(eqe, eqe, data);
	const struct prm_eqe_rdma_fault *rdma = prm_bytes(eqe, eqe, data);

	if (prm_get(eqe, eqe, sub_type) == PRM_PFAULT_SUBTYPE_WQE)
		return prm_get(eqe_wqe_fault, wqe, type) != PRM_WQE_PF_TYPE_REQ_SEND_OR_WRITE;
	return prm_get(eqe_rdma_fault, rdma, type) & PRM_PFAULT_WRITE;
}

static uint64_t mix(uint64_t hash, uint64_t value)
{
	return rng_next(&(struct rng){ hash ^ value });
}

uint64_t fault_signature(const struct prm_eqe *eqe)
{
	const struct prm_eqe_wqe_fault *wqe = prm_bytes(eqe, eqe, data);
	const struct prm_eqe_rdma_fault *rdma = prm_bytes(eqe, eqe, data);
	uint64_t hash;

	if (prm_get(eqe, eqe, sub_type) != PRM_PFAULT_SUBTYPE_WQE)
		return mix(mix(0, prm_get(eqe_rdma_fault, rdma, r_key)),
			   prm_get64(eqe_rdma_fault, rdma, rdma_va) +
				   prm_get(eqe_rdma_fault, rdma, bytes_committed));
	hash = mix(0, prm_get(eqe_wqe_fault, wqe, type));
	hash = mix(hash, prm_get(eqe_wqe_fault, wqe, wq_number));
	hash = mix(hash, prm_get(eqe_wqe_fault, wqe, wqe_index));
	return mix(hash, prm_get(eqe_wqe_fault, wqe, bytes_committed));
}

static int walk_rdma(struct walk *walk, const struct prm_eqe_rdma_fault *fault)
{
	const uint32_t committed = prm_get(eqe_rdma_fault, fault, bytes_committed);
	uint64_t length = prm_get(eqe_rdma_fault, fault, rdma_op_len);

	/* The card gives no length when it knows only the packet in hand. */
	length -= min_u64(length, committed);
	length = length ?: prm_get(eqe_rdma_fault, fault, packet_length) ?: 1;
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

static int resolve(struct odp *odp, const struct prm_eqe *eqe, struct demand *demand)
{
	const unsigned int kind = prm_get(eqe, eqe, sub_type);
	struct walk walk = { .odp = odp, .demand = *demand };
	int error;

	walk.demand.write = fault_writes(eqe);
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
	*demand = walk.demand;
	return error == DEMAND_SPENT ? 0 : error;
}

void fault_finish(struct odp *odp, const struct prm_eqe *eqe, int error)
{
	pager_lock();
	odp->client.counters.faults++;
	odp->client.counters.failed_faults += error != 0;
	pager_unlock();
	hca_resume_fault(odp->hca, eqe, error);
}

void fault_serve(struct odp *odp, const struct prm_eqe *eqe, struct demand *demand)
{
	int error = resolve(odp, eqe, demand);

	/* The program sees only an access error, on memory that it had every right to use. */
	if (error == -EOPNOTSUPP && !odp->complained) {
		log_line("%s: a page fault failed: %s", odp->hca->bus->card.name, log_reason());
		odp->complained = true;
	}
	fault_finish(odp, eqe, error);
}

void *fault_main(void *argument)
{
	struct odp *odp = argument;
	enum { INTERRUPT, WAKE, RELAY };
	struct pollfd polled[] = {
		[INTERRUPT] = { .fd = odp->interrupt, .events = POLLIN },
		[WAKE] = { .fd = odp->wake, .events = POLLIN },
		[RELAY] = { .fd = odp->eq.relay ? *odp->eq.relay : -1, .events = POLLIN },
	};

	while (!odp->stopping) {
		const uint64_t due = backlog_step(odp);
		const bool advised = advice_step(odp);
		const uint64_t now = clock_now();
		const struct timespec wait = clock_timespec(min_u64(due - now, IDLE_NS));
		eventfd_t count;

		if (advised || due <= now || ppoll(polled, ARRAY_SIZE(polled), &wait, NULL) <= 0)
			continue;
		for (size_t i = 0; i <= WAKE; i++)
			if (polled[i].revents && eventfd_read(polled[i].fd, &count) &&
			    errno == EBADF)
				polled[i].fd = -1; /* the program has closed it */
		if (polled[RELAY].revents & POLLNVAL)
			polled[RELAY].fd = -1;

		/* An interrupt disarms the queue, even if its event was taken before it came. */
		if (polled[INTERRUPT].revents)
			eq_arm(&odp->eq);
	}
	return NULL;
}
