/* SPDX-License-Identifier: MIT */
/* What XRC and DC must both do. Each test runs once for each. */
#include <bareverbs.h>
#include <stdlib.h>

#include "tests/transports/route.h"
#include "verbs/mlx5dv.h"

static bool xrc;

static void sends_arrive_with_their_immediates(void **state)
{
	struct route r = route_make(*state, xrc, &(struct qp_options){ .inline_size = 200 });
	struct work work = route_work(&r, IBV_WR_SEND_WITH_IMM, 200);
	struct ibv_wc wc;

	work.immediate = 0x01020304;
	work.flags = IBV_SEND_INLINE;
	inbox_post(&r.inbox, 7, buffer_sge(&r.remote, 0, LENGTH));
	assert_int_equal(run_to(&r.sender, r.inbox.number, work), IBV_WC_SUCCESS);
	wc = expect_completion(r.inbox.cq, 7, IBV_WC_SUCCESS);
	assert_int_equal(wc.opcode, IBV_WC_RECV);
	assert_int_equal(wc.byte_len, 200);
	assert_int_equal(wc.imm_data, htobe32(0x01020304));
	assert_int_equal(wc.qp_num, xrc ? r.receiver.qp->qp_num : r.inbox.number);
	assert_int_equal(wc.src_qp, r.sender.qp->qp_num);
	pattern_check(r.remote.data, 200, LOCAL_SEED);
	route_check(&r, &r.sender, &r.inbox);
	route_free(&r);
}

static void writes_reads_and_atomics_move_their_bytes(void **state)
{
	struct route r = route_make(*state, xrc, NULL);
	uint64_t *word = (uint64_t *)r.remote.data, *result = (uint64_t *)r.local.data;
	struct work work = route_work(&r, IBV_WR_ATOMIC_FETCH_AND_ADD, sizeof(*word));

	assert_int_equal(route_run(&r, IBV_WR_RDMA_WRITE, LENGTH), IBV_WC_SUCCESS);
	pattern_check(r.remote.data, LENGTH, LOCAL_SEED);
	pattern_fill(r.remote.data, LENGTH, 9);
	assert_int_equal(route_run(&r, IBV_WR_RDMA_READ, LENGTH), IBV_WC_SUCCESS);
	pattern_check(r.local.data, LENGTH, 9);

	*word = 40;
	work.compare_add = 2;
	assert_int_equal(run_to(&r.sender, r.inbox.number, work), IBV_WC_SUCCESS);
	assert_true(*result == 40 && *word == 42);
	work.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
	work.compare_add = 42;
	work.swap = 5;
	assert_int_equal(run_to(&r.sender, r.inbox.number, work), IBV_WC_SUCCESS);
	assert_true(*result == 42 && *word == 5);
	route_free(&r);
}

/* The read is still being answered when the write moves the responder on to another domain. */
static void each_inbox_brings_its_own_protection_domain(void **state)
{
	struct route r = route_make(*state, xrc, NULL);
	struct ibv_pd *pd = must_make(ibv_alloc_pd(r.rig->context));
	struct inbox other = inbox_make(r.rig, r.xrcd, &(struct qp_options){ .pd = pd });
	struct buffer theirs = buffer_make(pd, LENGTH, ACCESS_ALL);
	struct buffer copy = buffer_make(r.rig->pd, LENGTH, ACCESS_ALL);

	/* A send that must wait holds the two back, so that they leave together. */
	pattern_fill(r.remote.data, LENGTH, 9);
	post_to(&r.sender, r.inbox.number, route_work(&r, IBV_WR_SEND, 0));
	post_to(&r.sender, r.inbox.number,
		work_between(IBV_WR_RDMA_READ, &copy, &r.remote, 0, LENGTH));
	post_to(&r.sender, other.number,
		work_between(IBV_WR_RDMA_WRITE, &r.local, &theirs, 0, LENGTH));
	inbox_post(&r.inbox, 0, buffer_sge(&r.remote, 0, 0));
	for (int i = 0; i < 3; i++)
		expect_completion(r.sender.send_cq, 0, IBV_WC_SUCCESS);
	pattern_check(copy.data, LENGTH, 9);
	pattern_check(theirs.data, LENGTH, LOCAL_SEED);

	assert_int_equal(run_to(&r.sender, other.number, route_work(&r, IBV_WR_RDMA_WRITE, 8)),
			 IBV_WC_REM_ACCESS_ERR);
	pattern_check(r.remote.data, LENGTH, 9);
	buffer_free(&copy);
	buffer_free(&theirs);
	inbox_free(&other);
	must(ibv_dealloc_pd(pd));
	route_free(&r);
}

static void a_sender_waits_for_a_receive(void **state)
{
	struct route r = route_make(*state, xrc, NULL);

	post_to(&r.sender, r.inbox.number, route_work(&r, IBV_WR_SEND, LENGTH));
	expect_no_completion(r.sender.send_cq);
	inbox_post(&r.inbox, 1, buffer_sge(&r.remote, 0, LENGTH));
	expect_completion(r.inbox.cq, 1, IBV_WC_SUCCESS);
	expect_completion(r.sender.send_cq, 0, IBV_WC_SUCCESS);
	pattern_check(r.remote.data, LENGTH, LOCAL_SEED);
	route_free(&r);
}

static void a_short_receive_fails_at_both_ends(void **state)
{
	struct route r = route_make(*state, xrc, NULL);

	inbox_post(&r.inbox, 3, buffer_sge(&r.remote, 0, 10));
	assert_int_equal(route_run(&r, IBV_WR_SEND, 11), IBV_WC_REM_INV_REQ_ERR);
	expect_completion(r.inbox.cq, 3, IBV_WC_LOC_LEN_ERR);
	route_connect(&r);
	route_check(&r, &r.sender, &r.inbox);
	route_free(&r);
}

static void a_request_without_its_address_is_refused(void **state)
{
	struct route r = route_make(*state, xrc, NULL);
	struct ibv_qp_ex *qp = r.sender.qpx;

	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_rdma_write(qp, r.remote.mr->rkey, (uintptr_t)r.remote.data);
	ibv_wr_set_sge(qp, r.local.mr->lkey, (uintptr_t)r.local.data, 8);
	assert_int_equal(ibv_wr_complete(qp), EINVAL);
	expect_no_completion(r.sender.send_cq);
	route_check(&r, &r.sender, &r.inbox);
	route_free(&r);
}

/* Each of these takes more than one block, so some are cut by the end of the ring. */
static void requests_survive_the_end_of_the_ring(void **state)
{
	struct route r =
		route_make(*state, xrc, &(struct qp_options){ .depth = 2, .inline_size = 150 });

	for (uint32_t length = 1; length <= 150; length++) {
		struct work work = route_work(&r, IBV_WR_RDMA_WRITE, length);

		work.flags = length % 3 ? IBV_SEND_INLINE : 0;
		pattern_fill(r.local.data, length, length);
		assert_int_equal(run_to(&r.sender, r.inbox.number, work), IBV_WC_SUCCESS);
		pattern_check(r.remote.data, length, length);
	}
	route_free(&r);
}

static void closing_a_context_frees_all_of_it(void **state)
{
	struct rig *rig = rig_open();
	struct route r = route_make(rig, xrc, NULL);

	route_check(&r, &r.sender, &r.inbox);
	must(ibv_close_device(rig->context));
	pages_free(r.local.data, LENGTH);
	pages_free(r.remote.data, LENGTH);
	free(rig);
}

static uint64_t faults(const struct route *r)
{
	struct bareverbs_odp_counters counters;

	must(bareverbs_odp_query(r->rig->context, &counters, sizeof(counters)));
	return counters.faults;
}

/* Each operation meets two fresh regions, so that it faults at both ends. */
static void odp_pages_come_in_at_both_ends(void **state)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE,
						      IBV_WR_RDMA_READ,
						      IBV_WR_ATOMIC_FETCH_AND_ADD };
	struct route r = route_make(*state, xrc, NULL);

	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		const bool atomic = opcodes[i] == IBV_WR_ATOMIC_FETCH_AND_ADD;
		const bool fetches = atomic || opcodes[i] == IBV_WR_RDMA_READ;
		const size_t length = atomic ? sizeof(uint64_t) : LENGTH;
		struct buffer local =
			buffer_make(r.rig->pd, LENGTH, ACCESS_ALL | IBV_ACCESS_ON_DEMAND);
		struct buffer remote =
			buffer_make(r.rig->pd, LENGTH, ACCESS_ALL | IBV_ACCESS_ON_DEMAND);
		const uint64_t before = faults(&r);
		struct wait wait = { 0 };
		struct ibv_wc wc;
		int received = opcodes[i] != IBV_WR_SEND;

		pattern_fill(fetches ? remote.data : local.data, length, i);
		if (!received)
			inbox_post(&r.inbox, 1, buffer_sge(&remote, 0, LENGTH));
		post_to(&r.sender, r.inbox.number,
			work_between(opcodes[i], &local, &remote, 0, length));

		/* A fault uses an SRQ's entry up, and it is a poll that posts it again. */
		while (!received) {
			received = ibv_poll_cq(r.inbox.cq, 1, &wc);
			assert_true(!received || (received == 1 && wc.wr_id == 1 &&
						  wc.status == IBV_WC_SUCCESS));
			keep_waiting(&wait, "the message");
		}
		expect_completion(r.sender.send_cq, 0, IBV_WC_SUCCESS);
		pattern_check(fetches ? local.data : remote.data, length, i);
		while (faults(&r) < before + 2)
			keep_waiting(&wait, "two faults to be counted");
		buffer_free(&local);
		buffer_free(&remote);
	}
	route_free(&r);
}

static void odp_is_advertised(void **state)
{
	const uint32_t all = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ |
			     IBV_ODP_SUPPORT_ATOMIC | IBV_ODP_SUPPORT_SRQ_RECV;
	struct mlx5dv_context dv = { .comp_mask = MLX5DV_CONTEXT_MASK_DC_ODP_CAPS };
	const struct rig *rig = *state;
	struct ibv_device_attr_ex attr;

	must(ibv_query_device_ex(rig->context, NULL, &attr));
	must(mlx5dv_query_device(rig->context, &dv));
	assert_int_equal(dv.comp_mask, MLX5DV_CONTEXT_MASK_DC_ODP_CAPS);
	assert_int_equal((xrc ? attr.xrc_odp_caps : dv.dc_odp_caps) & all, all);
}

/* Usage: both xrc|dc [odp] */
int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sends_arrive_with_their_immediates),
		cmocka_unit_test(writes_reads_and_atomics_move_their_bytes),
		cmocka_unit_test(each_inbox_brings_its_own_protection_domain),
		cmocka_unit_test(a_sender_waits_for_a_receive),
		cmocka_unit_test(a_short_receive_fails_at_both_ends),
		cmocka_unit_test(a_request_without_its_address_is_refused),
		cmocka_unit_test(requests_survive_the_end_of_the_ring),
		cmocka_unit_test(closing_a_context_frees_all_of_it),
	};
	const struct CMUnitTest paging[] = {
		cmocka_unit_test(odp_pages_come_in_at_both_ends),
		cmocka_unit_test(odp_is_advertised),
	};

	xrc = argc > 1 && !strcmp(argv[1], "xrc");
	return argc > 2 ? run_tests_matching(1, argv, paging, rig_setup, rig_teardown)
			: run_tests_matching(1, argv, tests, rig_setup, rig_teardown);
}
