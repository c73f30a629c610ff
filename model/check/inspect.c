/* SPDX-License-Identifier: MIT */
/* Compares a request's keys and data at its post with those at its start. */
#include <libdeflate.h>

#include "model/check/internal.h"
#include "util/guard.h"

/* The engine reads no further than it knows of. False if the request will fail by itself. */
static bool fetch(struct check *check, struct hold *hold, const struct held_request *request)
{
	struct send_ring *ring = &hold->qp->sq;
	const uint16_t posted = ring->posted;
	uint8_t syndrome;

	ring->posted = ring->rung;
	syndrome = model_wqe_fetch(hold->qp, request->start, &check->wqe);
	ring->posted = posted;
	return !syndrome;
}

static struct mmu_access access_of(const struct check *check, const struct hold *hold)
{
	const struct model_wqe *wqe = &check->wqe;

	return (struct mmu_access){ &hold->qp->client,
				    operation_fetches(wqe->operation) ? MMU_LOCAL_WRITE
								      : MMU_LOCAL_READ,
				    wqe->segments, 0, wqe->length };
}

/* False if some of the bytes are not there, as with on-demand paging. */
static bool take_checksum(struct check *check, struct mmu_access access, uint32_t *checksum)
{
	const uint32_t length = access.length;

	for (*checksum = 0; access.offset < length; access.offset += access.length) {
		void *memory;

		access.length = min_u64(length - access.offset, sizeof(check->bytes));
		access.length = mmu_span(&check->engine->mmu, &access, &memory);
		if (!access.length || !guard_copy(check->bytes, memory, access.length))
			return false;
		*checksum = libdeflate_crc32(*checksum, check->bytes, access.length);
	}
	return true;
}

static bool is_unfinished(const struct hold *hold, struct unfinished *latest)
{
	const struct send_ring *ring = &hold->qp->sq;

	latest->any &= (uint16_t)(latest->end - 1 - ring->retired) <
		       (uint16_t)(ring->rung - ring->retired);
	return latest->any;
}

#define for_each_segment(segment, wqe, left)                              \
	for (const struct mmu_segment *segment = (wqe)->segments; (left); \
	     (left) -= (segment)++->length)

static void note_fetch(struct hold *hold, const struct model_wqe *wqe, uint16_t end)
{
	uint32_t left = wqe->length;

	if (!hold->fetch.any) {
		hold->fetched_start = UINT64_MAX;
		hold->fetched_end = 0;
	}
	hold->fetch = (struct unfinished){ true, end };
	for_each_segment(segment, wqe, left)
	{
		hold->fetched_start = min_u64(hold->fetched_start, segment->address);
		hold->fetched_end = max_u64(hold->fetched_end, segment->address + segment->length);
	}
}

static bool sends_fetched_data(const struct hold *hold, const struct model_wqe *wqe)
{
	uint32_t left = hold->fetch.any ? wqe->length : 0;

	for_each_segment(segment, wqe, left) if (segment->address < hold->fetched_end &&
						 segment->address + segment->length >
							 hold->fetched_start) return true;
	return false;
}

void inspect_at_post(struct check *check, struct hold *hold, struct held_request *request)
{
	const struct model_wqe *wqe = &check->wqe;
	const bool valid = fetch(check, hold, request);
	const unsigned int flags = prm_get(wqe_ctrl, &wqe->control, fm_ce_se);
	const struct mmu_access access = access_of(check, hold);

	request->end = request->start + min_u64(wqe_blocks(&wqe->control),
						(uint16_t)(hold->qp->sq.rung - request->start));
	request->signaled = !valid || flags & PRM_WQE_CTRL_CQ_UPDATE;
	request->fenced = flags >= PRM_FENCE_MODE_FENCE;
	request->fetches = operation_fetches(wqe->operation);
	is_unfinished(hold, &hold->fetch);
	if (wqe->operation->opcode == PRM_OPCODE_UMR)
		hold->key_change = (struct unfinished){ true, request->end };
	if (is_unfinished(hold, &hold->key_change) || !valid || !wqe->length ||
	    wqe->segments[0].bytes)
		return;

	request->allowed = mmu_allows(&check->engine->mmu, &access);
	if (request->fetches)
		note_fetch(hold, wqe, request->end);
	else if (request->allowed && !sends_fetched_data(hold, wqe))
		request->has_checksum = take_checksum(check, access, &request->checksum);
}

void inspect_at_start(struct check *check, struct hold *hold, const struct held_request *request)
{
	const struct model_wqe *wqe = &check->wqe;
	const uint32_t qpn = hold->qp->owner.number;
	struct mmu_access access;
	uint32_t checksum;

	if (!request->allowed || hold->qp->state != PRM_QP_STATE_RTS ||
	    !fetch(check, hold, request))
		return;
	access = access_of(check, hold);
	if (!mmu_allows(&check->engine->mmu, &access))
		check_report(check, FINDING_DEREGISTERED, request->caller.stack,
			     "a region was deregistered under a %s on QP %#x, which then failed",
			     wqe->operation->name, qpn);
	else if (request->has_checksum && take_checksum(check, access, &checksum) &&
		 checksum != request->checksum)
		check_report(
			check, FINDING_CHANGED_BUFFER, request->caller.stack,
			"the buffer of a %u-byte %s on QP %#x changed between its post and its "
			"sending",
			wqe->length, wqe->operation->name, qpn);
}

/* In the error state the program has been told, or has itself said, that work will not happen. */
void inspect_abandoned(struct check *check, struct hold *hold, const char *what)
{
	const struct held_request *request = hold_request(hold, hold->first);

	if (hold->qp->state != PRM_QP_STATE_RTS)
		return;
	model_wqe_fetch_control(hold->qp, request->start, &check->wqe);
	check_report(check, FINDING_ABANDONED, request->caller.stack,
		     "QP %#x %s under a %s that had not started", hold->qp->owner.number, what,
		     check->wqe.operation->name);
}
