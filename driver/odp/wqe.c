/* SPDX-License-Identifier: MIT */
/* A fault on a work request carries no address, so the request is read back from its ring. */
#include <string.h>

#include "odp/card.h"
#include "prm/send_wqe.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/peek.h"

/* Longer than any request that a card takes. */
#define LONGEST_WQE 4096

struct wqe {
	_Alignas(be32) uint8_t bytes[LONGEST_WQE];
	size_t first, end; /* of the data segments */
};

static struct table *table_of(struct odp *odp, bool shared)
{
	return shared ? &odp->srqs : &odp->qps;
}

int odp_queue_add(struct odp *odp, struct odp_queue *queue)
{
	struct table *table = table_of(odp, queue->shared);
	int error;

	/* The card may give a number out again before the queue that had it has been removed. */
	pthread_mutex_lock(&odp->queue_lock);
	if (table_get(table, queue->number))
		table_remove(table, queue->number);
	error = table_insert(table, queue->number, queue);
	pthread_mutex_unlock(&odp->queue_lock);
	return error ? refuse(-error, "cannot keep track of queue %#x", queue->number) : 0;
}

/* With the queue lock held. */
static void count_rnr_timer(struct odp *odp, struct odp_queue *queue, bool has, unsigned int code)
{
	odp->rnr_timers[queue->rnr_timer] -= queue->has_rnr_timer;
	queue->has_rnr_timer = has;
	queue->rnr_timer = code % RNR_TIMERS;
	odp->rnr_timers[queue->rnr_timer] += has;
}

void odp_queue_set_rnr_timer(struct odp *odp, struct odp_queue *queue, unsigned int code)
{
	pthread_mutex_lock(&odp->queue_lock);
	count_rnr_timer(odp, queue, true, code);
	pthread_mutex_unlock(&odp->queue_lock);
}

/* The waits are in the InfiniBand specification's table of RNR NAK timers. Code 0 follows 31. */
uint64_t odp_longest_rnr_wait(struct odp *odp)
{
	unsigned int step = RNR_TIMERS;

	pthread_mutex_lock(&odp->queue_lock);
	while (step > 2 && !odp->rnr_timers[step % RNR_TIMERS])
		step--;
	pthread_mutex_unlock(&odp->queue_lock);
	return (step % 2 ? 30 : 20) * NS_PER_US << (step / 2 - 1);
}

void odp_queue_remove(struct odp *odp, struct odp_queue *queue)
{
	struct table *table = table_of(odp, queue->shared);

	pthread_mutex_lock(&odp->queue_lock);
	if (table_get(table, queue->number) == queue)
		table_remove(table, queue->number);
	count_rnr_timer(odp, queue, false, 0);
	pthread_mutex_unlock(&odp->queue_lock);
}

static bool read_ring(const struct odp_queue *queue, void *to, const void *ring, size_t offset,
		      size_t length)
{
	if (queue->borrowed)
		return peek((uintptr_t)ring + offset, to, length, false) == (ssize_t)length;
	memcpy(to, (const uint8_t *)ring + offset, length);
	return true;
}

static bool copy_send(const struct odp_queue *queue, uint32_t index, struct wqe *wqe)
{
	const struct prm_wqe_ctrl *ctrl = (const void *)wqe->bytes;

	if (!queue->send_ring || !queue->send_blocks)
		return false;
	wqe->end = PRM_SEND_WQE_BB;
	for (size_t done = 0; done < wqe->end; done += PRM_SEND_WQE_BB) {
		size_t block = index++ & (queue->send_blocks - 1);

		if (!read_ring(queue, wqe->bytes + done, queue->send_ring, block * PRM_SEND_WQE_BB,
			       PRM_SEND_WQE_BB))
			return false;
		wqe->end = prm_get(wqe_ctrl, ctrl, ds) * PRM_SEND_WQE_DS;
	}
	wqe->first = prm_wqe_parts_of(queue->address_size, ctrl).data;
	return true;
}

static bool copy_receive(const struct odp_queue *queue, uint32_t index, struct wqe *wqe)
{
	wqe->end = (size_t)1 << queue->log_recv_stride;
	if (!queue->recv_ring || !queue->recv_entries || wqe->end > LONGEST_WQE)
		return false;
	wqe->first = queue->shared && !queue->no_links ? sizeof(struct prm_wqe_srq_next) : 0;
	return read_ring(queue, wqe->bytes, queue->recv_ring,
			 (index & (queue->recv_entries - 1)) * wqe->end, wqe->end);
}

static int copy(struct odp *odp, const struct prm_eqe_wqe_fault *fault, struct wqe *wqe)
{
	const uint32_t type = prm_get(eqe_wqe_fault, fault, type);
	const uint32_t number = prm_get(eqe_wqe_fault, fault, wq_number);
	const uint32_t index = prm_get(eqe_wqe_fault, fault, wqe_index);
	const struct odp_queue *queue;
	bool copied;

	pthread_mutex_lock(&odp->queue_lock);
	queue = table_get(table_of(odp, type == PRM_WQE_PF_TYPE_RMP), number);
	copied = queue && (type & PRM_PFAULT_REQUESTOR ? copy_send(queue, index, wqe)
						       : copy_receive(queue, index, wqe));
	pthread_mutex_unlock(&odp->queue_lock);
	if (!copied || wqe->first >= wqe->end)
		return refuse(EFAULT, "queue %#x is unknown, or has no data at index %u", number,
			      index);
	return 0;
}

int wqe_walk(struct walk *walk, const struct prm_eqe_wqe_fault *fault)
{
	uint64_t committed = prm_get(eqe_wqe_fault, fault, bytes_committed);
	struct wqe wqe = { 0 };
	int error = copy(walk->odp, fault, &wqe);

	if (error)
		return error;
	for (size_t at = wqe.first; !error && at < wqe.end;) {
		const struct prm_wqe_inline *header = (const void *)(wqe.bytes + at);
		const struct prm_wqe_data *data = (const void *)(wqe.bytes + at);
		uint64_t length = prm_get(wqe_data, data, byte_count), skip;

		if (!length && prm_get(wqe_data, data, lkey) == PRM_INVALID_LKEY)
			break;
		if (prm_get(wqe_inline, header, is_inline)) {
			length = prm_get(wqe_inline, header, byte_count);
			committed -= min_u64(committed, length);
			at += align_up(sizeof(*header) + length, PRM_SEND_WQE_DS);
			continue;
		}
		length = length ?: 2 * GIB;
		skip = min_u64(committed, length);
		committed -= skip;
		at += sizeof(*data);
		if (skip < length)
			error = walk_key(walk, prm_get(wqe_data, data, lkey),
					 prm_get64(wqe_data, data, addr) + skip, length - skip);
	}
	return error;
}
