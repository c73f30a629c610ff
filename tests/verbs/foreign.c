/* SPDX-License-Identifier: MIT */
/* Another provider's device keeps working beside ours, in one process. */
#include <bareverbs.h>
#include <stdlib.h>

#include "tests/verbs/provider/provider.h"
#include "tests/verbs/scene.h"

static struct ibv_context *open_other(void)
{
	struct ibv_device **list = must_make(ibv_get_device_list(NULL));
	struct ibv_device *device = list[bareverbs_owns(list[0])];
	struct ibv_context *context;

	assert_string_equal(ibv_get_device_name(device), PROVIDER_DEVICE);
	context = must_make(ibv_open_device(device));
	ibv_free_device_list(list);
	provider_calls();
	return context;
}

static void the_list_holds_both_devices(void **state)
{
	struct ibv_device **list;
	int count;

	provider_calls();
	list = must_make(ibv_get_device_list(&count));
	assert_int_equal(count, 2);
	assert_null(list[2]);
	assert_int_equal(bareverbs_owns(list[0]) + bareverbs_owns(list[1]), 1);
	assert_string_equal(provider_calls(), "get_device_list ");
	ibv_free_device_list(list);
	assert_string_equal(provider_calls(), "free_device_list ");
}

static void its_objects_go_to_it_with_their_arguments_and_errors(void **state)
{
	struct ibv_context *context = open_other();
	struct ibv_pd *pd = must_make(ibv_alloc_pd(context));
	struct ibv_mr *mr = must_make(ibv_reg_mr_iova2(pd, state, 7, 0, ACCESS_ALL));
	struct ibv_cq *cq = must_make(ibv_create_cq(context, 9, state, NULL, 0));
	struct ibv_qp *qp = must_make(
		ibv_create_qp(pd, &(struct ibv_qp_init_attr){ .qp_type = IBV_QPT_RAW_PACKET }));
	struct ibv_device_attr attr;

	assert_string_equal(provider_calls(), "alloc_pd reg_mr_iova2 create_cq create_qp ");
	assert_true(mr->addr == state && mr->length == 7 && mr->rkey == ACCESS_ALL);
	assert_true(cq->cqe == 9 && cq->cq_context == state);

	must(ibv_query_device(context, &attr));
	assert_string_equal(attr.fw_ver, PROVIDER_DEVICE);
	must(ibv_attach_mcast(qp, &(union ibv_gid){ 0 }, 0));
	assert_int_equal(ibv_modify_qp(qp, &(struct ibv_qp_attr){ 0 }, 0), ETIMEDOUT);
	assert_refused(ibv_create_srq(pd, &(struct ibv_srq_init_attr){ 0 }), EDQUOT);
	ibv_ack_cq_events(cq, 1);
	ibv_ack_async_event(
		&(struct ibv_async_event){ .element.qp = qp, .event_type = IBV_EVENT_QP_FATAL });
	assert_string_equal(
		provider_calls(),
		"query_device attach_mcast modify_qp create_srq ack_cq_events ack_async_event ");

	must(ibv_destroy_qp(qp));
	must(ibv_destroy_cq(cq));
	must(ibv_dereg_mr(mr));
	must(ibv_dealloc_pd(pd));
	must(ibv_close_device(context));
	assert_string_equal(provider_calls(),
			    "destroy_qp destroy_cq dereg_mr dealloc_pd close_device ");
}

static void our_objects_never_reach_it(void **state)
{
	struct ibv_context *context = open_other();
	struct scene s = scene_make(*state, NULL, PAGE);

	scene_check_alive(&s);
	scene_free(&s);
	assert_string_equal(provider_calls(), "");
	must(ibv_close_device(context));
}

static void its_objects_cannot_be_built_into_ours(void **state)
{
	struct rig *rig = *state;
	struct ibv_context *context = open_other();
	struct ibv_cq *cq = must_make(ibv_create_cq(context, 9, NULL, NULL, 0));
	struct ibv_pd *pd = must_make(ibv_alloc_pd(context));
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC
	};

	assert_refused(ibv_create_qp(rig->pd, &init), EINVAL);
	assert_refused(ibv_alloc_parent_domain(rig->context,
					       &(struct ibv_parent_domain_init_attr){ .pd = pd }),
		       EINVAL);
	must(ibv_dealloc_pd(pd));
	must(ibv_destroy_cq(cq));
	must(ibv_close_device(context));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_list_holds_both_devices),
		cmocka_unit_test(its_objects_go_to_it_with_their_arguments_and_errors),
		cmocka_unit_test(our_objects_never_reach_it),
		cmocka_unit_test(its_objects_cannot_be_built_into_ours),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
