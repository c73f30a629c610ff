/* SPDX-License-Identifier: MIT */
/*
 * Completion events at awkward moments. ibv_req_notify_cq(3) promises an event for the next new
 * completion, and no more. So:
 *
 * - work completes between a program's last poll and its arming, where it earns no event;
 * - work completes just after an arming, so that its event outlasts the completion.
 *
 * A ConnectX also raises an event for completions that were already waiting, which hides the first
 * case. Here that event comes only when the program seems stuck. It may be asleep for some other
 * reason, so the finding is made only if it then takes the event before it polls.
 */
#include "model/check/internal.h"
#include "util/heap.h"

#define STUCK_AFTER NS_PER_S

struct checked_cq {
	struct model_cq *cq;
	uint32_t stack; /* of its creation */

	/* Of an event that is withheld. */
	struct timer timer;
	struct model_caller armer;
	uint32_t consumed, produced;
	bool rescued; /* by that event, while the armer slept */
};

static struct checked_cq *find(const struct model_cq *cq)
{
	return table_get(&cq->engine->check->cqs, cq->number);
}

static void expire(struct engine *engine, struct timer *timer)
{
	struct checked_cq *checked = container_of(timer, struct checked_cq, timer);
	struct model_cq *cq = checked->cq;
	uint64_t mark = 0;

	if (cq->arming == CQ_UNARMED || !model_cq_unpolled(cq))
		return;
	checked->rescued = engine->check->observer->state_of(checked->armer.thread, &mark) ==
			   MODEL_THREAD_SLEEPS;
	model_cq_raise_event(cq);
}

void model_check_event_taken(struct model *model, uint32_t cqn)
{
	struct check *check = model->engine->check;
	struct checked_cq *checked = table_get(&check->cqs, cqn);
	uint32_t unpolled;

	if (!checked || !checked->rescued)
		return;
	checked->rescued = false;
	unpolled = model_cq_unpolled(checked->cq);
	if (checked->cq->consumed == checked->consumed &&
	    checked->cq->produced == checked->produced)
		check_report(
			check, FINDING_LOST_EVENT, checked->armer.stack,
			"CQ %#x was armed with %u unpolled, and then left to wait for an event",
			cqn, unpolled);
}

bool check_withholds_event(struct model_cq *cq)
{
	struct engine *engine = cq->engine;
	struct checked_cq *checked = find(cq);

	/* A program that drives the card itself may count on what a ConnectX does. */
	if (!checked || !engine->check->caller.thread)
		return false;
	model_cq_unpolled(cq);
	checked->consumed = cq->consumed;
	checked->produced = cq->produced;
	checked->rescued = false;
	checked->armer = engine->check->caller;
	timer_start(&engine->timers, &checked->timer, engine->model->now + STUCK_AFTER);
	return true;
}

/* The newest held work, if the thread that arms has posted it. */
static struct hold *armers_hold(struct check *check)
{
	struct hold *hold = newest_hold(check);

	return hold && check->caller.thread &&
			       hold_request(hold, hold->first)->caller.thread ==
				       check->caller.thread
		       ? hold
		       : NULL;
}

static bool is_overdue(struct hold *hold)
{
	return hold_request(hold, hold->first)->serial <= hold->overdue_serial;
}

void check_before_arming(struct model_cq *cq)
{
	struct check *check = cq->engine->check;
	struct hold *hold = armers_hold(check);
	struct checked_cq *checked = find(cq);

	if (checked)
		timer_stop(&checked->timer);
	if (hold && !is_overdue(hold) && check->polls != hold_request(hold, hold->first)->polls) {
		hold_start_some(check, hold);
		engine_progress(cq->engine->model);
	}
}

void check_after_arming(struct model_cq *cq)
{
	struct check *check = cq->engine->check;
	struct hold *hold = armers_hold(check);

	if (hold && is_overdue(hold))
		hold_start_some(check, hold);
}

void check_cq_created(struct model_cq *cq)
{
	struct check *check = cq->engine->check;
	struct checked_cq *checked = heap_alloc(sizeof(*checked));

	if (!checked || table_insert(&check->cqs, cq->number, checked)) {
		heap_free(checked);
		return;
	}
	checked->cq = cq;
	checked->stack = check->caller.stack;
	timer_init(&checked->timer, expire);
}

void check_cq_destroyed(struct model_cq *cq)
{
	struct checked_cq *checked = find(cq);

	if (!checked)
		return;
	timer_cancel(&cq->engine->timers, &checked->timer);
	table_remove(&cq->engine->check->cqs, cq->number);
	heap_free(checked);
}

void check_cq_overran(struct model_cq *cq)
{
	const struct checked_cq *checked = find(cq);

	check_report(cq->engine->check, FINDING_CQ_OVERRUN, checked ? checked->stack : 0,
		     "CQ %#x overran, with all its %u entries unpolled", cq->number,
		     1U << cq->log_size);
}
