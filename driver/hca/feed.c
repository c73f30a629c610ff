/* SPDX-License-Identifier: MIT */
/* The count is kept by the commands that go to the card, so it covers DEVX and the driver's own. */
#include "hca/feed.h"

#include "hca/eq_window.h"
#include "util/log.h"

#define COMMANDS(name) PRM_CMD_OP_CREATE_##name, PRM_CMD_OP_DESTROY_##name

/*
 * What each can raise before software next acts on it. A QP: communication established, an error,
 * and the last WQE; and a page fault for each direction, as requester and as responder. An SRQ: its
 * limit and an error. A CQ: an error; and one completion, since it is not armed again before that
 * has been read (arm_sn).
 */
static const struct feeder {
	uint16_t create, destroy;
	uint8_t events[FEED_KINDS];
} feeders[] = {
	{ COMMANDS(QP), { [FEED_ASYNC] = 3, [FEED_FAULTS] = 4 } },
	{ COMMANDS(DCT), { [FEED_ASYNC] = 3, [FEED_FAULTS] = 2 } },
	{ COMMANDS(CQ), { [FEED_ASYNC] = 1, [FEED_COMPLETIONS] = 1 } },
	{ COMMANDS(RMP), { [FEED_ASYNC] = 2 } },
	{ COMMANDS(SRQ), { [FEED_ASYNC] = 2 } },
	{ COMMANDS(XRC_SRQ), { [FEED_ASYNC] = 2 } },
	{ COMMANDS(XRQ), { [FEED_ASYNC] = 2 } },
	{ COMMANDS(RQ), { [FEED_ASYNC] = 2 } },
	{ COMMANDS(SQ), { [FEED_ASYNC] = 1 } },
};

static const struct feeder *find(unsigned int opcode)
{
	for (size_t i = 0; i < ARRAY_SIZE(feeders); i++)
		if (feeders[i].create == opcode || feeders[i].destroy == opcode)
			return &feeders[i];
	return NULL;
}

/* A card whose queues are too short for a window has to do with what there is. */
static int resize(struct feed *feed, enum feed_kind kind)
{
	struct eq *eq = feed->queues[kind];

	return eq && eq->window ? eq_window_resize(eq, feed->events[kind]) : 0;
}

static void withdraw(struct feed *feed, const struct feeder *feeder)
{
	for (enum feed_kind kind = 0; kind < FEED_KINDS; kind++) {
		feed->events[kind] -= min_u64(feed->events[kind], feeder->events[kind]);
		resize(feed, kind);
	}
}

int feed_admit(struct feed *feed, unsigned int opcode)
{
	const struct feeder *feeder = find(opcode);
	int error = 0;

	if (!feeder || feeder->create != opcode)
		return 0;
	pthread_mutex_lock(&feed->lock);
	for (enum feed_kind kind = 0; kind < FEED_KINDS; kind++) {
		feed->events[kind] += feeder->events[kind];
		error = error ?: resize(feed, kind);
	}
	if (error)
		withdraw(feed, feeder);
	pthread_mutex_unlock(&feed->lock);
	return error ? refuse(-error, "no room for the events of another queue: %s", log_reason())
		     : 0;
}

void feed_settle(struct feed *feed, unsigned int opcode, bool succeeded)
{
	const struct feeder *feeder = find(opcode);

	if (!feeder || succeeded != (feeder->destroy == opcode))
		return;
	pthread_mutex_lock(&feed->lock);
	withdraw(feed, feeder);
	pthread_mutex_unlock(&feed->lock);
}

int feed_attach(struct feed *feed, enum feed_kind kind, struct eq *eq)
{
	int error;

	pthread_mutex_lock(&feed->lock);
	feed->queues[kind] = eq;
	error = resize(feed, kind);
	if (error)
		feed->queues[kind] = NULL;
	pthread_mutex_unlock(&feed->lock);
	return error;
}

uint32_t feed_count(struct feed *feed, enum feed_kind kind)
{
	uint32_t count;

	pthread_mutex_lock(&feed->lock);
	count = feed->events[kind];
	pthread_mutex_unlock(&feed->lock);
	return count;
}
