/* SPDX-License-Identifier: MIT */
/* Every object raises an event while the driver's threads do not run. None may be lost. */
#include <bareverbs.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "hca/eq.h"
#include "tests/support/check.h"
#include "verbs/context.h"

/* More than twice the 4,096 entries that Linux gives such queues. */
#define MANY 8400
#define PAGE ((size_t)getpagesize())

static atomic_bool stalled;

typeof(eq_pop) __real_eq_pop, __wrap_eq_pop;

bool __wrap_eq_pop(struct eq *eq, struct prm_eqe *eqe)
{
	/* The short queue, for commands, is read by the threads that run them. */
	return !(stalled && eq->entries >= 4096) && __real_eq_pop(eq, eqe);
}

static struct hca *hca_of(const struct rig *rig)
{
	return to_context(rig->context)->hca;
}

static struct end *make_ends(struct rig *rig, size_t count, const struct qp_options *options)
{
	struct end *ends = must_make(calloc(count, sizeof(*ends)));

	for (size_t i = 0; i < count; i++) {
		ends[i] = end_make(rig, options);
		end_connect(&ends[i], end_address(&ends[i]));
	}
	return ends;
}

static void free_ends(struct end *ends, size_t count)
{
	for (size_t i = 0; i < count; i++)
		end_free(&ends[i]);
	free(ends);
}

static void every_qp_may_fail_at_once(void **state)
{
	struct rig *rig = *state;
	struct ibv_cq *cq = must_make(ibv_create_cq(rig->context, 1, NULL, NULL, 0));
	struct ibv_srq *srq =
		must_make(ibv_create_srq(rig->pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1 } }));
	struct end *ends = make_ends(
		rig, MANY,
		&(struct qp_options){
			.send_cq = cq, .recv_cq = cq, .srq = srq, .depth = 1, .sges = 1 });

	stalled = true;
	for (size_t i = 0; i < MANY; i++)
		end_move(&ends[i], IBV_QPS_ERR);
	stalled = false;
	for (size_t i = 0; i < MANY; i++)
		assert_ptr_equal(
			wait_async_event(rig->context, IBV_EVENT_QP_LAST_WQE_REACHED).element.qp,
			ends[i].qp);
	free_ends(ends, MANY);
	assert_in_range(feed_count(&hca_of(rig)->feed, FEED_ASYNC), 1, 16);
	must(ibv_destroy_srq(srq));
	must(ibv_destroy_cq(cq));
	assert_false(hca_dead(hca_of(rig)));
}

/* Each writes from an absent page, with a CQ of its own that is armed. */
static void every_qp_may_fault_and_every_cq_complete_at_once(void **state)
{
	struct rig *rig = *state;
	struct ibv_comp_channel *channel = must_make(ibv_create_comp_channel(rig->context));
	struct buffer absent = buffer_make(rig->pd, MANY * PAGE, IBV_ACCESS_ON_DEMAND);
	struct buffer target = buffer_make(rig->pd, MANY, ACCESS_ALL);
	struct end *ends = must_make(calloc(MANY, sizeof(*ends)));

	for (size_t i = 0; i < MANY; i++) {
		struct ibv_cq *cq = must_make(ibv_create_cq(rig->context, 2, NULL, channel, 0));

		ends[i] = end_make(rig,
				   &(struct qp_options){
					   .send_cq = cq, .recv_cq = cq, .depth = 2, .sges = 1 });
		end_connect(&ends[i], end_address(&ends[i]));
		must(ibv_req_notify_cq(cq, false));
		absent.data[i * PAGE] = (uint8_t)(i | 1);
	}

	stalled = true;
	for (size_t i = 0; i < MANY; i++) {
		struct work work = work_between(IBV_WR_RDMA_WRITE, &absent, &target, i, 1);

		must(run_work(&ends[i], (struct work){ .opcode = IBV_WR_RDMA_WRITE }));
		work.local.addr = (uintptr_t)absent.data + i * PAGE;
		post_work(&ends[i], work);
	}
	stalled = false;
	for (size_t i = 0; i < MANY; i++) {
		wait_cq_event(channel);
		expect_completion(ends[i].send_cq, 0, IBV_WC_SUCCESS);
		assert_int_equal(target.data[i], (uint8_t)(i | 1));
	}
	for (size_t i = 0; i < MANY; i++) {
		struct ibv_cq *cq = ends[i].send_cq;

		end_free(&ends[i]);
		must(ibv_destroy_cq(cq));
	}
	free(ends);
	buffer_free(&absent);
	buffer_free(&target);
	must(ibv_destroy_comp_channel(channel));
}

/* The card is said to have short queues, so that the one for faults soon comes round. */
static void a_window_goes_round_its_queue_and_turns_down_too_many_qps(void **state)
{
	enum { LOG_ENTRIES = 13, MOST_QPS = (1 << LOG_ENTRIES) / 4 };
	struct rig *rig = *state;
	struct pair pair = pair_make(rig, NULL);
	struct buffer target = buffer_make(rig->pd, 1, ACCESS_ALL), absent;
	struct ibv_qp_init_attr attr = { .send_cq = pair.a.send_cq,
					 .recv_cq = pair.a.send_cq,
					 .cap = { 1, 1, 1, 1 },
					 .qp_type = IBV_QPT_RC };
	struct bareverbs_odp_counters counters;
	static struct ibv_qp *qps[MOST_QPS];
	const size_t faults = (2 << LOG_ENTRIES) + 1;
	size_t count = 0;

	prm_set(cmd_hca_cap, &hca_of(rig)->caps.general, log_max_eq_sz, LOG_ENTRIES);
	absent = buffer_make(rig->pd, 1, IBV_ACCESS_ON_DEMAND);
	for (size_t i = 0; i < faults; i++) {
		must(run_work(&pair.a, work_between(IBV_WR_RDMA_WRITE, &absent, &target, 0, 1)));
		must(bareverbs_odp_invalidate(rig->context, absent.data, 1));
	}
	must(bareverbs_odp_query(rig->context, &counters, sizeof(counters)));
	assert_int_equal(counters.faults, faults);

	while (count < MOST_QPS && (qps[count] = ibv_create_qp(rig->pd, &attr)))
		count++;
	assert_int_equal(errno, ENOMEM);
	assert_non_null(strstr(bareverbs_last_error(), "no room for the events"));
	assert_in_range(count, MOST_QPS / 2, MOST_QPS - 1);
	while (count)
		must(ibv_destroy_qp(qps[--count]));
	must(run_work(&pair.a, work_between(IBV_WR_RDMA_WRITE, &absent, &target, 0, 1)));
	buffer_free(&absent);
	buffer_free(&target);
	pair_free(&pair);
}

#define on_a_card(test) cmocka_unit_test_setup_teardown(test, rig_setup, rig_teardown)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		on_a_card(every_qp_may_fail_at_once),
		on_a_card(every_qp_may_fault_and_every_cq_complete_at_once),
		on_a_card(a_window_goes_round_its_queue_and_turns_down_too_many_qps),
	};

	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
