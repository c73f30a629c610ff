/* SPDX-License-Identifier: MIT */
/*
 * When posted work starts. A doorbell only makes the check note the new requests. The engine hears
 * of them a few at a time, and the QP with the newest work goes first.
 *
 * Time is counted in the empty polls of the thread that posted, so that a run repeats on any
 * machine. A program that does not poll is served by a timer instead. A long wait is what exposes a
 * mistake, but the first few from one place in the program do that as well as a million would. So
 * each expiry halves the next wait of that place.
 */
#include "model/check/internal.h"
#include "util/heap.h"

/* Work waits for so many polls. A program with two CQs that polls each once makes two. */
#define FEWEST_POLLS 3
#define MOST_POLLS 6

#define LONGEST_WAIT (20 * NS_PER_MS)
#define SHORTEST_WAIT (20 * NS_PER_US)

/* A wait of at least this long goes on, by this much, while its thread is held up. */
#define RECHECK_INTERVAL NS_PER_MS
#define MOST_RECHECKS 5000
#define MOST_DEFERRALS 2

/* So many times, a site's work starts only after the work before it has finished. */
#define STARTS_ONE_BY_ONE 64

/* How far past a read the search for work that can overtake it goes. */
#define LOOKAHEAD (MAX_READS + 1)

static bool has_requests(const struct hold *hold)
{
	return hold->first != hold->next;
}

static struct held_request *oldest(struct hold *hold)
{
	return hold_request(hold, hold->first);
}

static struct site *site_of_request(struct check *check, const struct held_request *request)
{
	return &check->sites[request->caller.stack % CHECK_SITES];
}

static struct site *site_of(struct check *check, struct hold *hold)
{
	return site_of_request(check, oldest(hold));
}

static uint64_t wait_of(const struct site *site)
{
	return max_u64(LONGEST_WAIT >> site->expiries, SHORTEST_WAIT);
}

static void start_timer(struct check *check, struct hold *hold, uint64_t from)
{
	hold->mark = 0;
	timer_start(&check->engine->timers, &hold->timer, from + wait_of(site_of(check, hold)));
}

/* The hold has a new oldest request. */
static void begin_wait(struct check *check, struct hold *hold)
{
	hold->polls_wanted = FEWEST_POLLS + rng_below(&check->rng, MOST_POLLS - FEWEST_POLLS + 1);
	hold->deferrals = hold->rechecks = 0;
	start_timer(check, hold, check->engine->model->now);
}

static void start_requests(struct check *check, struct hold *hold, uint32_t count)
{
	struct site *site = site_of(check, hold);
	struct send_ring *ring = &hold->qp->sq;

	site->starts += site->starts < STARTS_ONE_BY_ONE;
	check->previous = hold;
	check->polls_since_previous = 0;
	for (; count; count--, hold->first++) {
		inspect_at_start(check, hold, oldest(hold));
		ring->posted = oldest(hold)->end;
		check->previous_serial = oldest(hold)->serial;
	}
	task_wake(&ring->task);
	if (has_requests(hold)) {
		begin_wait(check, hold);
		return;
	}
	list_remove(&hold->link);
	timer_stop(&hold->timer);
}

/*
 * Up to the first signaled request. But unfenced work may start before the reads and atomics ahead
 * of it have finished (InfiniBand specification, section 10.8.3.3), so that comes along with them.
 */
static uint32_t count_next_group(struct hold *hold)
{
	const uint32_t held = hold->next - hold->first;
	uint32_t count = 0, reach;
	bool fetches = false, signaled = false;

	for (; count < held && !signaled; count++) {
		fetches |= hold_request(hold, hold->first + count)->fetches;
		signaled = hold_request(hold, hold->first + count)->signaled;
	}
	reach = fetches ? min_u64(held, count + LOOKAHEAD) : 0;
	for (uint32_t i = count; i < reach; i++) {
		const struct held_request *request = hold_request(hold, hold->first + i);

		if (request->fenced)
			break;
		if (!request->fetches)
			count = i + 1;
	}
	return count;
}

/* Of the first @count requests, those that have waited: a new one must not start with an old one.
 */
static uint32_t count_ripe(struct check *check, struct hold *hold, uint32_t count)
{
	const uint64_t now = check->engine->model->now;
	uint32_t ripe = 1;

	for (; ripe < count; ripe++) {
		const struct held_request *request = hold_request(hold, hold->first + ripe);

		if (check->polls - request->polls < FEWEST_POLLS &&
		    now < request->time + wait_of(site_of_request(check, request)) / 2)
			break;
	}
	return ripe;
}

static void start_ripe(struct check *check, struct hold *hold, uint32_t most)
{
	start_requests(check, hold, count_ripe(check, hold, most));
}

void hold_start_some(struct check *check, struct hold *hold)
{
	start_requests(check, hold, count_next_group(hold));
}

static void start_all(struct check *check, struct hold *hold)
{
	start_requests(check, hold, hold->next - hold->first);
}

static bool is_held_up(struct check *check, struct hold *hold)
{
	const uint32_t thread = oldest(hold)->caller.thread;

	return thread && hold->rechecks++ < MOST_RECHECKS &&
	       check->observer->state_of(thread, &hold->mark) == MODEL_THREAD_HELD_UP;
}

static void expire(struct engine *engine, struct timer *timer)
{
	struct hold *hold = container_of(timer, struct hold, timer);
	struct check *check = engine->check;
	struct hold *newest = newest_hold(check);
	struct site *site = site_of(check, hold);
	const uint64_t now = engine->model->now;

	if (wait_of(site) >= RECHECK_INTERVAL && is_held_up(check, hold)) {
		timer_start(&engine->timers, timer, now + RECHECK_INTERVAL);
	} else if (hold != newest && hold->deferrals++ < MOST_DEFERRALS) {
		start_timer(check, hold, max_u64(now, newest->timer.due));
	} else if (wait_of(site) == SHORTEST_WAIT) {
		start_ripe(check, hold, hold->next - hold->first);
	} else {
		site->expiries++;
		hold->overdue_serial = check->serial;
		start_ripe(check, hold, count_next_group(hold));
	}
}

static bool is_overtaken(const struct check *check, struct hold *hold)
{
	return check->previous_serial > oldest(hold)->serial;
}

/* Whether the program is to have a chance to act on the work before, without this work. */
static bool waits_its_turn(struct check *check, struct hold *hold)
{
	return check->previous && site_of(check, hold)->starts < STARTS_ONE_BY_ONE &&
	       (check->previous == hold || is_overtaken(check, hold));
}

static bool previous_is_over(struct check *check, struct hold *hold)
{
	const struct model_qp *qp = check->previous->qp;

	/* There is no telling when another process has looked, so it gets until the timer. */
	if (is_overtaken(check, hold) && !qp->path.own &&
	    wait_of(site_of(check, hold)) >= RECHECK_INTERVAL)
		return false;
	return qp->sq.retired == qp->sq.posted;
}

enum model_poll model_check_poll(struct model *model, uint64_t now, uint32_t thread)
{
	struct check *check = model->engine->check;
	struct hold *hold = newest_hold(check);

	if (!hold || oldest(hold)->caller.thread != thread || !model->running)
		return MODEL_POLL_IDLE;
	if (++check->polls - oldest(hold)->polls < hold->polls_wanted)
		return MODEL_POLL_COUNTED;
	if (waits_its_turn(check, hold)) {
		if (!previous_is_over(check, hold))
			return MODEL_POLL_IDLE;
		if (++check->polls_since_previous < hold->polls_wanted)
			return MODEL_POLL_COUNTED;
	}
	model->now = now;
	start_ripe(check, hold, count_next_group(hold));
	return MODEL_POLL_STARTED;
}

/* NULL for the driver's own QPs, for queues of frames, and if memory is short. */
static struct hold *find_or_make_hold(struct check *check, struct send_ring *ring)
{
	struct hold *hold = table_get(&check->holds, ring->owner->number);
	struct model_qp *qp = hold ? NULL : qp_find(check->engine, ring->owner->number);

	if (!qp || qp->client.any_pd || prm_get(qpc, &qp->context, st) == PRM_QP_ST_QP1)
		return hold;
	hold = heap_alloc(sizeof(*hold) + (sizeof(hold->requests[0]) << ring->log_size));
	if (!hold || table_insert(&check->holds, ring->owner->number, hold)) {
		heap_free(hold);
		return NULL;
	}
	hold->qp = qp;
	hold->taken = ring->posted;
	list_init(&hold->link);
	timer_init(&hold->timer, expire);
	return hold;
}

bool check_holds_work(struct send_ring *ring)
{
	struct check *check = ring->engine->check;
	struct hold *hold = find_or_make_hold(check, ring);
	bool was_idle;

	if (!hold || hold->taken == ring->rung)
		return hold;
	was_idle = !has_requests(hold);
	while (hold->taken != ring->rung) {
		struct held_request *request = hold_request(hold, hold->next++);

		*request = (struct held_request){ .serial = ++check->serial,
						  .polls = check->polls,
						  .time = ring->engine->model->now,
						  .caller = check->caller,
						  .start = hold->taken };
		inspect_at_post(check, hold, request);
		hold->taken = request->end;
	}

	/* A QP with both older and newer work than another's may go either before or after it. */
	if (was_idle || rng_below(&check->rng, 2)) {
		list_remove(&hold->link);
		list_append(&check->holding, &hold->link);
	}
	if (was_idle)
		begin_wait(check, hold);
	return true;
}

/* The work then gets its chance after all, so that a peer does not wait for ever. */
static void give_up(struct check *check, struct hold *hold, const char *what)
{
	inspect_abandoned(check, hold, what);
	start_all(check, hold);
}

void check_qp_ends(struct send_ring *ring)
{
	struct engine *engine = ring->engine;
	struct hold *hold = table_get(&engine->check->holds, ring->owner->number);

	if (!hold || !has_requests(hold) || hold->qp->state != PRM_QP_STATE_RTS)
		return;
	give_up(engine->check, hold, "was destroyed or reset");
	engine_progress(engine->model);
}

void check_ring_ends(struct send_ring *ring)
{
	struct check *check = ring->engine->check;
	struct hold *hold = table_get(&check->holds, ring->owner->number);

	if (!hold || &hold->qp->sq != ring)
		return;
	if (check->previous == hold)
		check->previous = NULL;
	list_remove(&hold->link);
	timer_cancel(&check->engine->timers, &hold->timer);
	table_remove(&check->holds, ring->owner->number);
	heap_free(hold);
}

void model_check_end(struct model *model)
{
	struct check *check = model->engine->check;

	for (struct hold *hold; model->running && (hold = newest_hold(check));)
		give_up(check, hold, "ended with its process");
}
