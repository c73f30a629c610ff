/* SPDX-License-Identifier: MIT */
/*
 * The model under `bareverbs run --check`: it takes the least forgiving timing that a card may
 * have, and reports what that brings to light. For that it must know more than a card does: who
 * posted each request, and when the program polls.
 */
#ifndef MODEL_CHECK_H
#define MODEL_CHECK_H

#include "check/finding.h"
#include "model/model.h"

/* Who writes a register. All zeros stands for a store that was not trapped. */
struct model_caller {
	uint32_t stack; /* as check/stack.h numbers them */
	uint32_t thread;
};

enum model_thread_state {
	MODEL_THREAD_SLEEPS,
	MODEL_THREAD_RUNS,
	MODEL_THREAD_HELD_UP, /* it wants to run and hardly has, as on a loaded machine */
};

struct model_observer {
	void (*finding)(void *opaque, enum finding kind, uint32_t stack, const char *cause);

	/* Over the time since the call that found *@mark to be 0. */
	enum model_thread_state (*state_of)(uint32_t thread, uint64_t *mark);
};

/* Before the card is used. False if memory is short. The rest may be called only after it. */
bool model_check_start(struct model *model, const struct model_observer *observer);

/* As model_bar_write(). */
void model_check_write(struct model *model, uint64_t now, struct model_caller caller,
		       uint64_t offset, const void *data, size_t length);

enum model_poll {
	MODEL_POLL_IDLE,
	MODEL_POLL_COUNTED, /* the thread's work waits for nothing but more polls */
	MODEL_POLL_STARTED, /* model_progress() now has work */
};

/* @thread has polled and found nothing. */
enum model_poll model_check_poll(struct model *model, uint64_t now, uint32_t thread);

/* The program has taken a completion event of that CQ from its channel. */
void model_check_event_taken(struct model *model, uint32_t cqn);

/* The process ends. Reports the work that is still held back, and lets it go. */
void model_check_end(struct model *model);

#endif
