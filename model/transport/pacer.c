/* SPDX-License-Identifier: MIT */
/* The card's window, its division among destinations, and the turns that QPs take in it. */
#include "model/transport/qp.h"

#define SMALLEST_SHARE 2

/*
 * QPs whose peers are gone would keep the share until each had timed out, one after another. So
 * after this much silence the packets in flight are written off, and twice as many may follow. It
 * is longer than a loaded machine keeps a live peer from running, and shorter than any time-out.
 */
#define LONGEST_SILENCE (100 * NS_PER_MS)
#define MOST_BOOST 20

/* With each answer, the round trip forgets this part of a past peak. */
#define ROUND_TRIP_MEMORY 8

static struct pacer *pacer_of(const struct pacer_lane *lane)
{
	return &lane->engine->link->pacer;
}

static uint32_t share(const struct pacer_lane *lane)
{
	const uint32_t lanes = pacer_of(lane)->busy_lanes + !lane->in_flight;
	const uint32_t fair = lane->engine->model->config.window / lanes;

	return max_u64(min_u64(fair, lane->limit ?: fair), SMALLEST_SHARE) << lane->boost;
}

static bool has_room(const struct pacer_lane *lane, uint32_t packets)
{
	return !lane->in_flight || lane->in_flight + packets <= share(lane);
}

static struct model_qp *first_waiting(struct pacer_lane *lane)
{
	return list_first(&lane->waiting, struct model_qp, sq.task.link);
}

/* A turn waits for a good part of the share, since each costs an acknowledgement. */
static bool turn_is_due(struct pacer_lane *lane)
{
	const struct model_qp *qp = first_waiting(lane);

	return qp && has_room(lane, max_u64(qp->requester.account.wanted, share(lane) / 4));
}

static void set_in_flight(struct pacer_lane *lane, uint32_t packets)
{
	pacer_of(lane)->busy_lanes += !!packets - !!lane->in_flight;
	lane->in_flight = packets;
}

static enum task_result give_turn(struct task *task)
{
	struct pacer_lane *lane = container_of(task, struct pacer_lane, task);

	if (!turn_is_due(lane))
		return TASK_IDLE;
	lane->granted = first_waiting(lane);
	task_take_turn(lane->engine, &lane->granted->sq.task);
	lane->granted = NULL;
	return turn_is_due(lane) ? TASK_BUSY : TASK_IDLE;
}

static void watch_for_silence(struct pacer_lane *lane)
{
	struct engine *engine = lane->engine;

	if (timer_running(&lane->silence))
		return;
	timer_start(&engine->timers, &lane->silence, engine->model->now + LONGEST_SILENCE);
}

static void end_silence(struct engine *engine, struct timer *timer)
{
	struct pacer_lane *lane = container_of(timer, struct pacer_lane, silence);

	if (engine->model->now >= lane->answered_at + LONGEST_SILENCE) {
		lane->epoch++;
		set_in_flight(lane, 0);
		lane->boost = first_waiting(lane) ? min_u64(lane->boost + 1, MOST_BOOST) : 0;
	}
	if (first_waiting(lane))
		task_wake(&lane->task);
	if (first_waiting(lane) || lane->in_flight)
		watch_for_silence(lane);
}

void pacer_init(struct engine *engine)
{
	struct pacer *pacer = &engine->link->pacer;

	if (pacer->used)
		memset(pacer, 0, sizeof(*pacer));
}

static void open_lane(struct engine *engine, struct pacer_lane *lane)
{
	*lane = (struct pacer_lane){
		.engine = engine,
		.waiting = LIST_INITIALIZER(lane->waiting),
		.task = { LIST_INITIALIZER(lane->task.link), &engine->sending, give_turn },
	};
	timer_init(&lane->silence, end_silence);
	engine->link->pacer.used = true;
}

void pacer_enrol(struct model_qp *qp)
{
	const struct model_route *route = &qp->path.route;
	unsigned int hash = route->dlid + model_place_of(qp->remote_qpn);
	struct pacer_lane *lane;

	for (size_t i = 0; i < sizeof(route->dgid); i++)
		hash = hash * 31 + route->dgid[i];
	lane = &qp->engine->link->pacer.lanes[hash % PACER_LANES];
	if (!lane->engine)
		open_lane(qp->engine, lane);
	qp->requester.account.lane = lane;
}

uint32_t pacer_share(const struct model_qp *qp)
{
	return share(qp->requester.account.lane);
}

bool pacer_admits(const struct model_qp *qp, uint32_t packets)
{
	const struct pacer_lane *lane = qp->requester.account.lane;

	return (list_empty(&lane->waiting) || lane->granted == qp) && has_room(lane, packets);
}

void pacer_wait(struct model_qp *qp, uint32_t packets)
{
	struct pacer_lane *lane = qp->requester.account.lane;

	qp->requester.account.wanted = packets;
	list_remove(&qp->sq.task.link);
	list_append(&lane->waiting, &qp->sq.task.link);
	watch_for_silence(lane);
	if (turn_is_due(lane))
		task_wake(&lane->task);
}

static struct pacer_account *account_of(struct model_qp *qp)
{
	struct pacer_account *account = &qp->requester.account;

	if (account->epoch != account->lane->epoch)
		account->in_flight = 0;
	account->epoch = account->lane->epoch;
	return account;
}

void pacer_charge(struct model_qp *qp, uint32_t packets)
{
	struct pacer_account *account = account_of(qp);

	if (!account->in_flight)
		account->sent_at = qp->engine->model->now;
	account->in_flight += packets;
	set_in_flight(account->lane, account->lane->in_flight + packets);
}

void pacer_settle(struct model_qp *qp, uint32_t outstanding)
{
	struct pacer_account *account = account_of(qp);
	struct pacer_lane *lane = account->lane;
	const uint32_t done = account->in_flight - min_u64(account->in_flight, outstanding);

	account->in_flight -= done;
	set_in_flight(lane, lane->in_flight - done);
	if (turn_is_due(lane))
		task_wake(&lane->task);
}

void pacer_note_answer(struct model_qp *qp, uint32_t outstanding)
{
	struct pacer_account *account = account_of(qp);
	struct pacer_lane *lane = account->lane;
	const uint64_t now = qp->engine->model->now;

	lane->answered_at = now;
	lane->boost = 0;
	if (account->in_flight > outstanding) {
		lane->round_trip = max_u64(lane->round_trip - lane->round_trip / ROUND_TRIP_MEMORY,
					   now - account->sent_at);
		account->sent_at = now;
		lane->acknowledged += account->in_flight - outstanding;
	}
	if (lane->limit && lane->acknowledged >= lane->limit) {
		lane->acknowledged = 0;
		lane->limit += lane->limit < qp->engine->model->config.window;
	}
	pacer_settle(qp, outstanding);
}

void pacer_note_loss(struct model_qp *qp)
{
	const struct pacer_account *account = account_of(qp);
	struct pacer_lane *lane = account->lane;
	const uint64_t now = qp->engine->model->now;

	if (!account->in_flight)
		return;

	/* If nothing at all has come back, the peer may only be slower than was thought. */
	if (lane->answered_at < account->sent_at)
		lane->round_trip = max_u64(lane->round_trip, now - account->sent_at);

	/* Packets that were in flight together count as one loss. */
	if (account->sent_at < lane->limited_at)
		return;
	lane->limit = max_u64((share(lane) >> lane->boost) / 2, SMALLEST_SHARE);
	lane->acknowledged = 0;
	lane->limited_at = now;
}

uint64_t pacer_patience(const struct model_qp *qp)
{
	return min_u64(2 * qp->requester.account.lane->round_trip, LONGEST_SILENCE);
}
