/* SPDX-License-Identifier: MIT */
/*
 * What the check's files share. hold.c decides when posted work starts, inspect.c looks at each
 * request when it is posted and when it starts, and events.c times completion events.
 */
#ifndef MODEL_CHECK_INTERNAL_H
#define MODEL_CHECK_INTERNAL_H

#include "model/check.h"
#include "model/check/hooks.h"
#include "model/transport/qp.h"
#include "util/rng.h"

#define CHECK_SITES 4096

/* Past so many on a QP, a range grows to take in its neighbor. */
#define FETCHED_RANGES 16

/* A posted request that the engine has yet to hear of. */
struct held_request {
	uint64_t serial; /* counts the card's requests */
	uint64_t polls, time; /* the card's count and clock, at the post */
	struct model_caller caller;
	uint32_t checksum;
	uint16_t start, end; /* in the ring's blocks */
	bool signaled, fenced, fetches;
	bool allowed; /* by its keys, at the post */
	bool has_checksum;
};

/* The latest request of some kind on a QP, for as long as it is unfinished. */
struct unfinished {
	bool any;
	uint16_t end;
};

/* Memory that unfinished reads and atomics will write. */
struct fetched_range {
	struct unfinished latest;
	uint64_t start, end;
};

/* The held work of one QP. */
struct hold {
	struct model_qp *qp;
	struct list link; /* in check.holding, while it has requests */
	struct timer timer;
	uint32_t first, next; /* count its requests */
	uint16_t taken; /* the block after the newest */

	unsigned int polls_wanted; /* before the first request starts */
	unsigned int deferrals; /* of the timer, to let newer work by */
	unsigned int rechecks; /* of a thread that is held up */
	uint64_t mark; /* for the observer's state_of() */
	uint64_t
		overdue_serial; /* the requests up to this were there when the timer last expired */

	/* What the card itself may change under a later request: this memory, and keys. */
	struct fetched_range fetched[FETCHED_RANGES];
	uint8_t fetched_count;
	struct unfinished key_change;

	struct held_request requests[]; /* one for each block of the ring */
};

/* A place in the program that posts. It is treated harshly at first, and later more quickly. */
struct site {
	uint8_t expiries; /* how often its work has waited for the timer */
	uint8_t starts;
};

struct check {
	struct engine *engine;
	const struct model_observer *observer;
	struct model_caller caller; /* during a register write */
	struct rng rng;
	struct table holds, cqs; /* by number */
	struct list holding; /* the one with the newest work is last */
	uint64_t serial, polls;

	/* The work that started last. */
	struct hold *previous;
	uint64_t previous_serial;
	unsigned int polls_since_previous; /* since it finished */

	struct site sites[CHECK_SITES]; /* by stack */
	struct model_wqe wqe;
	uint8_t bytes[16 * KIB]; /* on their way to a checksum */
};

static inline struct held_request *hold_request(struct hold *hold, uint32_t counter)
{
	return &hold->requests[counter & ((1U << hold->qp->sq.log_size) - 1)];
}

/* NULL if no work is held. */
static inline struct hold *newest_hold(struct check *check)
{
	return list_element(&check->holding, check->holding.prev, offsetof(struct hold, link));
}

/* check.c */
void check_report(struct check *check, enum finding kind, uint32_t stack, const char *format, ...)
	printf_like(4, 5);

/* hold.c. Starts requests up to the next that the program will hear of. */
void hold_start_some(struct check *check, struct hold *hold);

/* inspect.c. The first fills in what @request, which has its start, asks for. */
void inspect_at_post(struct check *check, struct hold *hold, struct held_request *request);
void inspect_at_start(struct check *check, struct hold *hold, const struct held_request *request);

/* Reports that the held work is not waited for, because @what, as in "QP 0x48 @what". */
void inspect_abandoned(struct check *check, struct hold *hold, const char *what);

#endif
