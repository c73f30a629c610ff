/* SPDX-License-Identifier: MIT */
/* What is particular to DC: targets that many share, their keys, and reserved QP numbers. */
#include <bareverbs.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "prm/prm.h"
#include "tests/transports/route.h"
#include "verbs/mlx5dv.h"

static enum ibv_wc_status write_with_key(struct route *r, uint32_t number, uint64_t key)
{
	struct work work = route_work(r, IBV_WR_RDMA_WRITE, 8);
	const struct ibv_send_wr wr = work_request(&r->sender, &work);

	must(post_built(&r->sender, number, key, &wr));
	return wait_completion(r->sender.send_cq).status;
}

static void a_wrong_key_fails_the_initiator_alone(void **state)
{
	struct route r = route_make(*state, false, NULL);

	for (unsigned int bit = 0; bit < 64; bit += 63) {
		assert_int_equal(write_with_key(&r, r.inbox.number, DC_KEY ^ UINT64_C(1) << bit),
				 IBV_WC_REM_ACCESS_ERR);
		assert_int_equal(end_state(&r.sender), IBV_QPS_ERR);
		route_connect(&r);
	}
	bytes_check(r.remote.data, LENGTH, 0);
	route_check(&r, &r.sender, &r.inbox);
	route_free(&r);
}

static void a_target_allows_only_what_its_flags_do(void **state)
{
	struct route r = route_make(*state, false,
				    &(struct qp_options){ .denied = IBV_ACCESS_REMOTE_WRITE });
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	must(ibv_query_qp(r.inbox.dct, &attr, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PATH_MTU,
			  &init));
	assert_int_equal(attr.qp_state, IBV_QPS_RTR);
	assert_int_equal(attr.qp_access_flags, ACCESS_REMOTE & ~IBV_ACCESS_REMOTE_WRITE);
	assert_int_equal(attr.path_mtu, r.sender.options.mtu);
	attr.qp_state = IBV_QPS_RTS;
	assert_int_equal(ibv_modify_qp(r.inbox.dct, &attr, IBV_QP_STATE), EINVAL);

	assert_int_equal(route_run(&r, IBV_WR_RDMA_READ, 8), IBV_WC_SUCCESS);
	assert_int_equal(route_run(&r, IBV_WR_RDMA_WRITE, LENGTH), IBV_WC_REM_INV_REQ_ERR);
	bytes_check(r.remote.data, LENGTH, 0);
	route_free(&r);
}

/* It starts again from the same PSN, which the target must not take for a duplicate. */
static void an_initiator_that_was_reset_is_heard_afresh(void **state)
{
	struct route r = route_make(*state, false, NULL);

	for (int i = 0; i < 3; i++) {
		route_check(&r, &r.sender, &r.inbox);
		route_connect(&r);
	}
	route_free(&r);
}

static void a_target_that_has_gone_does_not_answer(void **state)
{
	struct route r =
		route_make(*state, false, &(struct qp_options){ .timeout = 8, .retries = 1 });
	struct inbox brief = inbox_make(r.rig, NULL, NULL);

	inbox_free(&brief);
	assert_int_equal(write_with_key(&r, brief.number, DC_KEY), IBV_WC_RETRY_EXC_ERR);
	assert_int_equal(ibv_destroy_srq(r.inbox.srq), EBUSY);
	route_free(&r);
}

static void destroying_a_target_drops_its_completions(void **state)
{
	struct route r = route_make(*state, false, NULL);

	inbox_post(&r.inbox, 1, buffer_sge(&r.remote, 0, LENGTH));
	assert_int_equal(route_run(&r, IBV_WR_SEND, 8), IBV_WC_SUCCESS);
	must(ibv_destroy_qp(r.inbox.dct));
	r.inbox.dct = NULL;
	expect_no_completion(r.inbox.cq);
	route_free(&r);
}

static void only_the_builders_can_name_a_target(void **state)
{
	struct route r = route_make(*state, false, NULL);
	struct ibv_send_wr wr = { .opcode = IBV_WR_SEND }, *bad;

	assert_int_equal(ibv_post_send(r.sender.qp, &wr, &bad), EINVAL);
	route_free(&r);
}

/* The message's second half lies in a hole, which its sender finds only when it gets there. */
static void half_a_message_gives_its_receive_back(void **state)
{
	struct route r = route_make(*state, false, NULL);
	void *hole = pages_make(PAGE);
	struct ibv_mr *mr = must_make(ibv_reg_mr(r.rig->pd, hole, PAGE, IBV_ACCESS_ON_DEMAND));
	struct ibv_sge halves[] = { buffer_sge(&r.local, 0, 2 * PAGE),
				    { (uintptr_t)hole, PAGE, mr->lkey } };
	const struct ibv_send_wr wr = { .opcode = IBV_WR_SEND, .sg_list = halves, .num_sge = 2 };

	must(mprotect(hole, PAGE, PROT_NONE));
	must(bareverbs_odp_invalidate(r.rig->context, hole, PAGE));
	inbox_post(&r.inbox, 1, buffer_sge(&r.remote, 0, LENGTH));
	must(post_built(&r.sender, r.inbox.number, DC_KEY, &wr));
	expect_completion(r.sender.send_cq, 0, IBV_WC_LOC_PROT_ERR);
	pattern_check(r.remote.data, 2 * PAGE, LOCAL_SEED);
	expect_no_completion(r.inbox.cq);

	route_connect(&r);
	assert_int_equal(route_run(&r, IBV_WR_RDMA_WRITE, 8), IBV_WC_SUCCESS);
	expect_completion(r.inbox.cq, 1, IBV_WC_REM_ABORT_ERR);
	route_check(&r, &r.sender, &r.inbox);
	must(ibv_dereg_mr(mr));
	pages_free(hole, PAGE);
	route_free(&r);
}

/* Each initiator adds to one counter through two targets in turn, so each add is a new session. */
static void count_through_targets(struct rig *rig, size_t count)
{
	enum { ADDS = 8 };
	struct ibv_cq *cq =
		must_make(ibv_create_cq(rig->context, (int)(count * ADDS), NULL, NULL, 0));
	const struct qp_options options = {
		.send_cq = cq, .recv_cq = cq, .depth = ADDS, .timeout = 14
	};
	struct inbox inboxes[] = { inbox_make(rig, NULL, NULL), inbox_make(rig, NULL, NULL) };
	struct buffer counter = buffer_make(rig->pd, sizeof(uint64_t), ACCESS_ALL);
	struct buffer results = buffer_make(rig->pd, count * ADDS * sizeof(uint64_t), ACCESS_ALL);
	struct end *ends = must_make(calloc(count, sizeof(*ends)));
	bool *seen = must_make(calloc(count, ADDS));

	for (size_t i = 0; i < count; i++) {
		ends[i] = dci_make(rig, &options);
		end_connect(&ends[i], end_address(&ends[i]));
	}
	for (size_t n = 0; n < count * ADDS; n++) {
		struct work work = work_between(IBV_WR_ATOMIC_FETCH_AND_ADD, &results, &counter, 0,
						sizeof(uint64_t));

		work.local.addr += n * sizeof(uint64_t);
		work.compare_add = 1;
		post_to(&ends[n % count], inboxes[n / count / 2 % 2].number, work);
	}
	for (size_t n = 0; n < count * ADDS; n++)
		expect_completion(cq, 0, IBV_WC_SUCCESS);
	assert_int_equal(*(uint64_t *)counter.data, count * ADDS);
	for (size_t n = 0; n < count * ADDS; n++) {
		const uint64_t value = ((uint64_t *)results.data)[n];

		assert_true(value < count * ADDS && !seen[value]);
		seen[value] = true;
	}

	for (size_t i = 0; i < count; i++)
		end_free(&ends[i]);
	inbox_free(&inboxes[0]);
	inbox_free(&inboxes[1]);
	buffer_free(&counter);
	buffer_free(&results);
	must(ibv_destroy_cq(cq));
	free(ends);
	free(seen);
}

static void many_initiators_share_a_target(void **state)
{
	count_through_targets(*state, scaled(300));
}

static void each_request_acts_once_on_a_bad_link(void **state)
{
	static const char *const links[] = { "ib", "roce" };

	for (size_t i = 0; i < ARRAY_SIZE(links); i++) {
		struct rig *rig = rig_open_with(links[i], "loss=5%,reorder=10%,duplicate=10%");

		count_through_targets(rig, scaled(1000));
		rig_close(rig);
	}
}

/* As UCX makes one. Destroying the object must drain it first. */
static void devx_makes_a_target(void **state)
{
	struct route r = route_make(*state, false, NULL);
	struct mlx5dv_srq srq = { .comp_mask = MLX5DV_SRQ_MASK_SRQN };
	struct mlx5dv_pd pd;
	struct mlx5dv_cq cq;
	struct mlx5dv_obj objects = { .cq = { r.sender.recv_cq, &cq },
				      .srq = { r.inbox.srq, &srq },
				      .pd = { r.rig->pd, &pd } };
	struct prm_create_dct_in in = { 0 };
	struct prm_create_dct_out out;
	struct prm_query_dct_in query = { 0 };
	struct prm_query_dct_out state_now;
	struct prm_dctc *dctc = prm_child(create_dct_in, &in, dct_context_entry);
	struct mlx5dv_devx_obj *target;

	must(mlx5dv_init_obj(&objects, MLX5DV_OBJ_CQ | MLX5DV_OBJ_SRQ | MLX5DV_OBJ_PD));
	prm_set(mbox_in, (struct prm_mbox_in *)&in, opcode, PRM_CMD_OP_CREATE_DCT);
	prm_set(dctc, dctc, pd, pd.pdn);
	prm_set(dctc, dctc, cqn, cq.cqn);
	prm_set(dctc, dctc, srqn_xrqn, srq.srqn);
	prm_set(dctc, dctc, rwe, 1);
	prm_set(dctc, dctc, port, PORT);
	prm_set(dctc, dctc, mtu, IBV_MTU_1024);
	prm_set64(dctc, dctc, dc_access_key, 77);
	target = must_make(
		mlx5dv_devx_obj_create(r.rig->context, &in, sizeof(in), &out, sizeof(out)));

	assert_int_equal(write_with_key(&r, prm_get(create_dct_out, &out, dctn), 77),
			 IBV_WC_SUCCESS);
	pattern_check(r.remote.data, 8, LOCAL_SEED);
	assert_int_equal(write_with_key(&r, prm_get(create_dct_out, &out, dctn), 78),
			 IBV_WC_REM_ACCESS_ERR);
	prm_set(mbox_in, (struct prm_mbox_in *)&query, opcode, PRM_CMD_OP_QUERY_DCT);
	prm_set(query_dct_in, &query, dctn, prm_get(create_dct_out, &out, dctn));
	must(mlx5dv_devx_obj_query(target, &query, sizeof(query), &state_now, sizeof(state_now)));
	assert_int_equal(prm_get(dctc, prm_child(query_dct_out, &state_now, dct_context_entry),
				 dc_access_key_violation_count),
			 1);
	must(mlx5dv_devx_obj_destroy(target));
	route_free(&r);
}

static int compare(const void *a, const void *b)
{
	return (*(const uint32_t *)a > *(const uint32_t *)b) -
	       (*(const uint32_t *)a < *(const uint32_t *)b);
}

static void reserved_numbers_are_distinct_and_come_back_once(void **state)
{
	struct rig *rig = *state, *second = rig_open();
	uint32_t numbers[500];

	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		must(mlx5dv_reserved_qpn_alloc(i ? rig->context : second->context, &numbers[i]));
	assert_int_equal(mlx5dv_reserved_qpn_dealloc(rig->context, numbers[0]), EINVAL);
	for (size_t i = 1; i < ARRAY_SIZE(numbers); i++) {
		must(mlx5dv_reserved_qpn_dealloc(rig->context, numbers[i]));
		assert_int_equal(mlx5dv_reserved_qpn_dealloc(rig->context, numbers[i]), EINVAL);
	}
	qsort(numbers, ARRAY_SIZE(numbers), sizeof(numbers[0]), compare);
	for (size_t i = 1; i < ARRAY_SIZE(numbers); i++)
		assert_true(numbers[i - 1] < numbers[i] && numbers[i] < 1U << 24);
	rig_close(second);
}

static void an_address_maps_only_to_a_qp_that_exists(void **state)
{
	struct route r = route_make(*state, false, &(struct qp_options){ .global = true });

	assert_int_equal(mlx5dv_map_ah_to_qp(r.sender.ah, 0xfffffe), EINVAL);
	must(mlx5dv_map_ah_to_qp(r.sender.ah, r.sender.qp->qp_num));
	route_check(&r, &r.sender, &r.inbox);
	route_free(&r);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_wrong_key_fails_the_initiator_alone),
		cmocka_unit_test(a_target_allows_only_what_its_flags_do),
		cmocka_unit_test(an_initiator_that_was_reset_is_heard_afresh),
		cmocka_unit_test(a_target_that_has_gone_does_not_answer),
		cmocka_unit_test(destroying_a_target_drops_its_completions),
		cmocka_unit_test(only_the_builders_can_name_a_target),
		cmocka_unit_test(many_initiators_share_a_target),
		cmocka_unit_test(devx_makes_a_target),
		cmocka_unit_test(reserved_numbers_are_distinct_and_come_back_once),
		cmocka_unit_test(an_address_maps_only_to_a_qp_that_exists),
	};
	const struct CMUnitTest with_faults[] = { cmocka_unit_test(
		each_request_acts_once_on_a_bad_link) };
	const struct CMUnitTest paging[] = { cmocka_unit_test(
		half_a_message_gives_its_receive_back) };

	if (argc > 1 && !strcmp(argv[1], "--odp"))
		return run_tests_matching(1, argv, paging, rig_setup, rig_teardown);
	if (argc > 1 && !strcmp(argv[1], "--faults"))
		return run_tests_matching(1, argv, with_faults, NULL, NULL);
	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
