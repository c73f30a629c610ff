/* SPDX-License-Identifier: MIT */
/* cmocka, and what the engine's tests expect again and again. */
#ifndef TESTS_TRANSPORT_EXPECT_H
#define TESTS_TRANSPORT_EXPECT_H

#include "model/queue/core.h"
#include "rig.h"
#include "tests/unit/firmware/expect.h"

#define USUAL (&(const struct qp_options){ .service = PRM_QP_ST_RC })
#define OPTIONS(...) (&(const struct qp_options){ __VA_ARGS__ })
#define WORK(name, ...) (&(const struct work){ .opcode = PRM_OPCODE_##name, __VA_ARGS__ })

#define counter(node, name) ((node)->model->counters.name)
#define state_of(qp) prm_get(qpc, (const struct prm_qpc[]){ rig_query(qp) }, state)

static inline int set_up(void **state)
{
	rig_open(MODEL_LINK_IB, "");
	return 0;
}

/* No violation is left unexpected, and the model leaks nothing. */
static inline int tear_down(void **state)
{
	assert_string_equal(rig.a->board->violations ? rig.a->board->violation : "", "");
	assert_string_equal(rig.b->board->violations ? rig.b->board->violation : "", "");
	rig_close();
	assert_int_equal(heap_blocks(), 0);
	return 0;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

static inline void reopen(enum model_link link, const char *faults)
{
	tear_down(NULL);
	rig_open(link, faults);
}

/* Lets the cards work without moving the clock, and takes an entry that must be there. */
#define expect_entry(queue, kind, failure)                                        \
	({                                                                        \
		struct rig_cq *polled = queue;                                    \
		const struct prm_cqe *entry;                                      \
                                                                                  \
		rig_run(0);                                                       \
		entry = rig_poll(polled);                                         \
		assert_non_null(entry);                                           \
		if (prm_get(cqe, entry, opcode) >= PRM_CQE_REQ_ERR)               \
			assert_int_equal(prm_get(cqe, entry, syndrome), failure); \
		assert_int_equal(prm_get(cqe, entry, opcode), kind);              \
		entry;                                                            \
	})

#define expect_sent(qp) expect_entry((qp)->cq, PRM_CQE_REQ, 0)
#define expect_received(qp, kind) expect_entry((qp)->cq, PRM_CQE_RESP_##kind, 0)
#define expect_send_error(qp, name) expect_entry((qp)->cq, PRM_CQE_REQ_ERR, PRM_CQE_SYNDROME_##name)
#define expect_receive_error(qp, name) \
	expect_entry((qp)->cq, PRM_CQE_RESP_ERR, PRM_CQE_SYNDROME_##name)
#define expect_nothing(qp)                       \
	do {                                     \
		rig_run(0);                      \
		assert_null(rig_poll((qp)->cq)); \
	} while (0)

#define expect_queue_event(node, name, number)                                               \
	do {                                                                                 \
		const struct prm_eqe_qp_srq *about =                                         \
			expect_event((node)->board, &(node)->events, PRM_EVENT_TYPE_##name); \
                                                                                             \
		assert_int_equal(prm_get(eqe_qp_srq, about, qp_srq_n), number);              \
	} while (0)

#define expect_no_event(node) assert_null(rig_next_event(node, &(node)->events))

/* The words for the card's latest failure include @words. */
#define expect_words(node, words)                                                      \
	do {                                                                           \
		if (!strstr((node)->model->engine->mmu.why, words))                    \
			fail_msg("the words are: %s", (node)->model->engine->mmu.why); \
	} while (0)

static inline uint8_t *snapshot(const struct region *region)
{
	return memcpy(rig_alloc(region->length), region->bytes, region->length);
}

#endif
