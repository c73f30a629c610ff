/* SPDX-License-Identifier: MIT */
/*
 * Decides when each fault is served.
 *
 * A packet moves only if its source and its destination are both present when the sender tries it,
 * and the card does not say when that has happened. With many transfers and little room, serving
 * faults as they come evicts each page before its use, for ever. The sign of that is a fault that
 * comes again unchanged. Faults are then served in rounds of two ticks, each longer than a
 * sender's wait after "receiver not ready":
 *
 *   first tick    serve destinations, and then sources, each in half of the room
 *   second tick   serve the destinations that those sources led to, and resume senders that
 *                 have run ahead
 *
 * Eviction takes the oldest runs, so a source stays for both ticks, and a destination for one.
 */
#include "odp/card.h"
#include "util/clock.h"
#include "util/heap.h"

#define BATCH 64 /* faults that share the budget between them */

/* With 2^17 QPs that each repeat three faults, one signature in 400 lasts until its repeat. */
#define LOG_SIGNATURES 16

/* A tick allows this much for the wire and the peer, beyond the sender's wait. */
#define TICK_SLACK (500 * NS_PER_US)

/*
 * A slow peer or a long cable may need more. So every 4th round is twice as long, every 16th four
 * times, and so on up to this power of two. The mean is one and a half times the shortest.
 */
#define LOG_LONGEST_STRETCH 8

struct fault {
	struct list link;
	struct prm_eqe eqe;
};

int backlog_init(struct backlog *backlog)
{
	*backlog = (struct backlog){ .signatures = heap_alloc(sizeof(uint32_t) << LOG_SIGNATURES) };
	list_init(&backlog->sources.faults);
	list_init(&backlog->destinations.faults);
	return backlog->signatures ? 0 : -ENOMEM;
}

void backlog_release(struct backlog *backlog)
{
	list_for_each(fault, &backlog->sources.faults, struct fault, link)
		heap_free(fault);
	list_for_each(fault, &backlog->destinations.faults, struct fault, link)
		heap_free(fault);
	heap_free(backlog->signatures);
}

/* Empties the EQ, at most one lap of it. */
static void collect(struct odp *odp)
{
	struct prm_eqe eqe;
	uint32_t count = 0;

	for (; count < odp->eq.entries && eq_pop(&odp->eq, &eqe); count++) {
		struct fault_queue *queue;
		struct fault *fault;

		if (prm_get(eqe, &eqe, type) != PRM_EVENT_TYPE_PAGE_FAULT)
			continue;
		fault = heap_alloc(sizeof(*fault));
		if (!fault) {
			fault_serve(odp, &eqe, &(struct demand){ 0 });
			continue;
		}
		fault->eqe = eqe;
		queue = fault_writes(&eqe) ? &odp->backlog.destinations : &odp->backlog.sources;
		list_append(&queue->faults, &fault->link);
		queue->length++;
	}
	if (count)
		eq_arm(&odp->eq);
}

static bool has_work(const struct odp *odp, const struct fault_queue *queue)
{
	return queue->length && !odp->stopping && !hca_dead(odp->hca);
}

static struct prm_eqe take(struct fault_queue *queue, bool newest)
{
	struct fault *fault =
		container_of(newest ? queue->faults.prev : queue->faults.next, struct fault, link);
	const struct prm_eqe eqe = fault->eqe;

	list_remove(&fault->link);
	queue->length--;
	heap_free(fault);
	return eqe;
}

static void serve(struct odp *odp, struct fault_queue *queue, bool newest, struct demand *demand)
{
	struct backlog *backlog = &odp->backlog;
	const struct prm_eqe eqe = take(queue, newest);

	fault_serve(odp, &eqe, demand);
	if (demand->evicted) {
		const uint64_t signature = fault_signature(&eqe);
		uint32_t *known = &backlog->signatures[signature >> (64 - LOG_SIGNATURES)];

		backlog->thrashing |= *known == (uint32_t)signature;
		*known = (uint32_t)signature;
	}
	collect(odp);
}

/* The two kinds take turns, so that a transfer that has begun is not kept waiting by new ones. */
static bool serve_batch(struct odp *odp)
{
	struct backlog *backlog = &odp->backlog;
	const size_t count = min_u64(backlog->sources.length + backlog->destinations.length, BATCH);

	for (size_t i = 0; i < count && !backlog->thrashing; i++) {
		const bool source =
			backlog->sources.length && (i % 2 || !backlog->destinations.length);
		struct fault_queue *queue = source ? &backlog->sources : &backlog->destinations;

		if (!has_work(odp, queue))
			return false;
		serve(odp, queue, false, &(struct demand){ .rivals = count - 1 });
	}
	return count;
}

/*
 * Serves one fault, and as many more as fit in half of the room. The newest destinations are those
 * whose sources are still present, here or at a peer; the oldest get every other turn all the same.
 */
static size_t serve_half(struct odp *odp, struct fault_queue *queue)
{
	const uint64_t least = 2 * odp->hca->bus->page_size; /* what one packet may span */
	const size_t waiting = queue->length;
	uint64_t weight = 0, first_serial = 0;
	size_t served = 0;

	for (; served < waiting && has_work(odp, queue); served++) {
		struct demand demand = { .rivals = min_u64(waiting, BATCH) - 1,
					 .weighed_from = first_serial };

		if (served && weight + least > pager_room() / 2)
			break;
		serve(odp, queue, queue == &odp->backlog.destinations && !(served % 2), &demand);
		weight += demand.weight;
		first_serial = demand.weighed_from;
	}
	return served;
}

/*
 * A sender that was let in runs on until it faults on its next page, and sends nothing again while
 * that fault is open. Resumed with nothing mapped, it repeats the packets that were refused, which
 * can now be placed, and then raises the fault anew.
 */
static void resume_latecomers(struct odp *odp)
{
	struct backlog *backlog = &odp->backlog;
	size_t count =
		min_u64(backlog->sources.length - backlog->passed_over, 2 * backlog->admitted);

	for (; count && has_work(odp, &backlog->sources); count--) {
		const struct prm_eqe eqe = take(&backlog->sources, true);

		fault_finish(odp, &eqe, 0);
	}
}

static void tick(struct odp *odp)
{
	struct backlog *backlog = &odp->backlog;
	unsigned int stretch;

	if (backlog->admitted) {
		serve_half(odp, &backlog->destinations);
		resume_latecomers(odp);
		backlog->admitted = 0;
	} else {
		const size_t sources = backlog->sources.length;
		const size_t waiting = sources + backlog->destinations.length;
		size_t served;

		backlog->round++;
		backlog->thrashing = false;
		served = serve_half(odp, &backlog->destinations);
		backlog->admitted = serve_half(odp, &backlog->sources);
		backlog->passed_over = sources - min_u64(sources, backlog->admitted);
		backlog->thrashing |= served + backlog->admitted < waiting;
	}
	stretch = __builtin_ctzll(backlog->round | UINT64_C(1) << 2 * LOG_LONGEST_STRETCH) / 2;
	backlog->next_tick =
		clock_now() + ((odp_longest_rnr_wait(odp) * 3 / 2 + TICK_SLACK) << stretch);
}

uint64_t backlog_step(struct odp *odp)
{
	struct backlog *backlog = &odp->backlog;

	collect(odp);
	if (clock_now() < backlog->next_tick)
		return backlog->next_tick;
	if (!backlog->thrashing && !backlog->admitted)
		return serve_batch(odp) ? 0 : TIME_NEVER;
	if (hca_dead(odp->hca))
		return TIME_NEVER;
	tick(odp);
	return backlog->next_tick;
}
