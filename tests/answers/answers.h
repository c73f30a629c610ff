/* SPDX-License-Identifier: MIT */
/*
 * A program that asks verbs awkward questions, and prints each answer as "QUESTION: ANSWER". It
 * expects nothing: compare.py judges one stack's answers by another's. A question that would crash
 * or hang the stock stack is not asked, and no answer holds a number that is free to differ.
 */
#ifndef TESTS_ANSWERS_ANSWERS_H
#define TESTS_ANSWERS_ANSWERS_H

#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <limits.h>
#include <string.h>

#include "tests/support/support.h"

#define PAGE ((size_t)4096)

extern struct rig *rig;

/* Adds a word to the answer in progress. */
void note(const char *format, ...) printf_like(1, 2);

/* Prints the question, with the words that were noted since the last. */
void answer(const char *format, ...) printf_like(1, 2);

bool note_result(long result);
bool note_object(const void *object);

/* Each notes "ok" or how @call failed, and gives whether it succeeded. */
#define returned(call) (errno = 0, note_result(call))
#define made(call) (errno = 0, note_object(call))

#define ask(call, ...) (returned(call), answer(__VA_ARGS__))

/* For a call that makes an object, which is then given to @destroy. */
#define ask_new(call, destroy, ...)            \
	do {                                   \
		__typeof__(call) object;       \
                                               \
		if (made(object = (call)))     \
			must(destroy(object)); \
		answer(__VA_ARGS__);           \
	} while (0)

/* Runs the statement that follows with @name as each of the values. */
#define for_each(type, name, ...)                                                       \
	for (type name##s[] = { __VA_ARGS__ }, *name##_at = name##s, name = name##s[0]; \
	     name##_at < name##s + ARRAY_SIZE(name##s) && (name = *name##_at, true); name##_at++)

#define for_each_transport(name) \
	for_each(enum ibv_qp_type, name, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD)

const char *transport_name(enum ibv_qp_type type);
const char *state_name(enum ibv_qp_state state);

/* Takes @end, connected to itself, through RESET to @state. */
void end_reach(struct end *end, enum ibv_qp_state state);

void ask_queries(void);
void ask_memory(void);
void ask_queues(void);
void ask_states(void);
void ask_work(void);

#endif
