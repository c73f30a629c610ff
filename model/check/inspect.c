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

static void forget_finished_fetches(struct hold *hold)
{
	for (unsigned int i = hold->fetched_count; i--;)
		if (!is_unfinished(hold, &hold->fetched[i].latest))
			hold->fetched[i] = hold->fetched[--hold->fetched_count];
}

/* The bytes between the two. */
static uint64_t gap(const struct fetched_range *range, const struct mmu_segment *segment)
{
	const uint64_t start = max_u64(range->start, segment->address);
	const uint64_t end = min_u64(range->end, segment->address + segment->length);

	return start > end ? start - end : 0;
}

static void note_fetch(struct hold *hold, const struct mmu_segment *segment, uint16_t end)
{
	struct fetched_range *range = hold->fetched;

	if (hold->fetched_count < FETCHED_RANGES) {
		range += hold->fetched_count++;
		range->start = range->end = segment->address;
	} else {
		for (unsigned int i = 1; i < FETCHED_RANGES; i++)
			if (gap(&hold->fetched[i], segment) < gap(range, segment))
				range = &hold->fetched[i];
	}
	range->latest = (struct unfinished){ true, end };
	range->start = min_u64(range->start, segment->address);
	range->end = max_u64(range->end, segment->address + segment->length);
}

static bool is_fetched(const struct hold *hold, const struct mmu_segment *segment)
{
	for (unsigned int i = 0; i < hold->fetched_count; i++)
		if (segment->address < hold->fetched[i].end &&
		    segment->address + segment->length > hold->fetched[i].start)
			return true;
	return false;
}

void inspect_at_post(struct check *check, struct hold *hold, struct held_request *request)
{
	const struct model_wqe *wqe = &check->wqe;
	const bool valid = fetch(check, hold, request);
	const unsigned int flags = prm_get(wqe_ctrl, &wqe->control, fm_ce_se);
	const struct mmu_access access = access_of(check, hold);
	const struct mmu_segment *segment = wqe->segments;
	bool stays = !operation_fetches(wqe->operation);

	request->end = request->start + min_u64(wqe_blocks(&wqe->control),
						(uint16_t)(hold->qp->sq.rung - request->start));
	request->signaled = !valid || flags & PRM_WQE_CTRL_CQ_UPDATE;
	request->fenced = flags >= PRM_FENCE_MODE_FENCE;
	request->fetches = operation_fetches(wqe->operation);
	forget_finished_fetches(hold);
	if (wqe->operation->opcode == PRM_OPCODE_UMR)
		hold->key_change = (struct unfinished){ true, request->end };
	if (is_unfinished(hold, &hold->key_change) || !valid || !wqe->length ||
	    wqe->segments[0].bytes)
		return;

	request->allowed = mmu_allows(&check->engine->mmu, &access);
	for (uint32_t left = wqe->length; left; left -= segment++->length) {
		if (request->fetches)
			note_fetch(hold, segment, request->end);
		else if (is_fetched(hold, segment))
			stays = false;
	}
	if (request->allowed && stays)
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
