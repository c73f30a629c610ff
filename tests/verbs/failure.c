/* SPDX-License-Identifier: MIT */
/* What a program sees when the card dies, or runs short. */
#include <bareverbs.h>
#include <infiniband/mlx5dv.h>
#include <stdlib.h>

#include "tests/verbs/scene.h"

#define WAITING 5

static void assert_device_works(struct rig *rig)
{
	struct scene s = scene_make(rig, NULL, PAGE);

	scene_check_alive(&s);
	scene_free(&s);
}

static void expect_flushed(struct ibv_cq *cq, uint64_t first, uint64_t count)
{
	for (uint64_t id = first; id < first + count; id++)
		expect_completion(cq, id, IBV_WC_WR_FLUSH_ERR);
	expect_no_completion(cq);
}

/* Leaves sends waiting at a, as b has no receives; and receives at a, as b sends nothing. */
static void post_waiting_work(struct scene *s, uint64_t first)
{
	struct work work = scene_work(s, IBV_WR_SEND, 0, 8);

	for (work.id = first; work.id < first + WAITING; work.id++) {
		post_work(&s->a, work);
		post_receive(&s->a, work.id, buffer_sge(&s->local, 0, 8));
	}
}

/* The fault strikes when a queue pair is first queried. */
static void assert_orderly_death(const char *fault)
{
	struct rig *rig = rig_open_with("ib", fault), *other = rig_open();
	struct ibv_comp_channel *channel = must_make(ibv_create_comp_channel(rig->context));
	struct ibv_cq *cq = must_make(ibv_create_cq(rig->context, 64, NULL, channel, 0));
	struct ibv_srq *srq = must_make(ibv_create_srq(
		rig->pd, &(struct ibv_srq_init_attr){ .attr = { .max_wr = 4, .max_sge = 1 } }));
	struct ibv_mw *mw = must_make(ibv_alloc_mw(rig->pd, IBV_MW_TYPE_2));
	struct scene s = scene_make(rig, &(struct qp_options){ .send_cq = cq }, PAGE);
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	scene_check_alive(&s);
	post_waiting_work(&s, 10);
	must(ibv_req_notify_cq(cq, 0));
	ibv_query_qp(s.b.qp, &attr, IBV_QP_STATE, &init);

	wait_async_event(rig->context, IBV_EVENT_DEVICE_FATAL);
	wait_async_event(other->context, IBV_EVENT_DEVICE_FATAL);
	assert_ptr_equal(wait_cq_event(channel), cq);
	expect_flushed(cq, 10, WAITING);
	expect_flushed(s.a.recv_cq, 10, WAITING);
	assert_true(readable_within(mlx5dv_vfio_get_events_fd(rig->context), 60000));
	assert_int_not_equal(mlx5dv_vfio_process_events(rig->context), 0);
	assert_refused(ibv_alloc_pd(rig->context), EIO);
	assert_true(*bareverbs_last_error());

	scene_free(&s);
	must(ibv_dealloc_mw(mw));
	must(ibv_destroy_srq(srq));
	must(ibv_destroy_cq(cq));
	must(ibv_destroy_comp_channel(channel));
	rig_close(other);
	rig_close(rig);

	rig = rig_open_with("ib", "");
	assert_device_works(rig);
	rig_close(rig);
}

static void a_crash_flushes_work_and_the_card_opens_again(void **state)
{
	assert_orderly_death("crash=QUERY_QP");
}

static void a_removal_flushes_work_and_the_card_opens_again(void **state)
{
	assert_orderly_death("remove=QUERY_QP");
}

static void a_crash_in_the_midst_of_a_destroy_still_destroys(void **state)
{
	static const char *const faults[] = { "crash=DESTROY_QP", "remove=DESTROY_CQ",
					      "crash=DESTROY_MKEY" };

	for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
		struct rig *rig = rig_open_with("ib", faults[i]);

		assert_device_works(rig);
		wait_async_event(rig->context, IBV_EVENT_DEVICE_FATAL);
		rig_close(rig);
	}
}

static void a_failed_command_fails_only_its_own_call(void **state)
{
	static const char *const faults[] = { "cmd-fail=CREATE_RMP", "cmd-undelivered=CREATE_RMP" };

	for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
		struct rig *rig = rig_open_with("ib", faults[i]);
		struct ibv_srq_init_attr init = { .attr = { .max_wr = 4, .max_sge = 1 } };

		assert_null(ibv_create_srq(rig->pd, &init));
		assert_non_null(strstr(bareverbs_last_error(), "CREATE_RMP"));
		must(ibv_destroy_srq(must_make(ibv_create_srq(rig->pd, &init))));
		assert_device_works(rig);
		rig_close(rig);
	}
}

/* Registers a MiB at a time until the host refuses, with words that contain @cause. */
static void assert_carries_on_after_running_out(const char *fault, const char *cause)
{
	enum { MOST = 400 };
	struct rig *rig = rig_open_with("ib", fault);
	struct scene s = scene_make(rig, NULL, PAGE);
	uint8_t *memory = pages_make(MOST * MIB);
	struct ibv_mr *mrs[MOST];
	size_t count = 0;

	while ((mrs[count] = ibv_reg_mr(rig->pd, memory + count * MIB, MIB, ACCESS_ALL)))
		assert_true(++count < MOST);
	assert_true(count && (errno == ENOMEM || errno == ENOSPC));
	assert_non_null(strstr(bareverbs_last_error(), cause));
	scene_check_alive(&s);
	while (count)
		must(ibv_dereg_mr(mrs[--count]));
	assert_device_works(rig);
	pages_free(memory, MOST * MIB);
	scene_free(&s);
	rig_close(rig);
}

static void the_locked_memory_limit_is_named(void **state)
{
	assert_carries_on_after_running_out("memlock-kib=65536", "MEMLOCK");
}

static void the_mapping_limit_is_named(void **state)
{
	assert_carries_on_after_running_out("dma-map-limit=200", "mappings");
}

static void a_link_held_down_is_reported_down(void **state)
{
	struct mlx5dv_vfio_context_attr attr = { .pci_name = "0000:ff:00.0",
						 .flags = MLX5DV_VFIO_CTX_FLAGS_INIT_LINK_DOWN };
	struct ibv_context *context;
	struct ibv_device **list;
	struct ibv_port_attr port;

	rig_close(rig_open_with("ib", ""));
	list = must_make(mlx5dv_get_vfio_device_list(&attr));
	assert_null(list[1]);
	context = must_make(ibv_open_device(list[0]));
	ibv_free_device_list(list);
	must(ibv_query_port(context, PORT, &port));
	assert_int_equal(port.state, IBV_PORT_DOWN);
	must(ibv_close_device(context));
}

static void without_umem_only_umem_is_refused(void **state)
{
	struct rig *rig = rig_open_with("ib", "no-umem");
	uint64_t record;

	assert_refused(
		mlx5dv_devx_umem_reg(rig->context, &record, sizeof(record), IBV_ACCESS_LOCAL_WRITE),
		EOPNOTSUPP);
	assert_device_works(rig);
	rig_close(rig);
}

/* libibverbs would wait for ever. */
static void an_event_that_is_never_acknowledged_keeps_its_queue_busy(void **state)
{
	struct rig *rig = rig_open_with("ib", "");
	struct scene s = scene_make(rig, NULL, PAGE);
	struct ibv_async_event event;

	assert_int_equal(run_work(&s.a, (struct work){ .opcode = IBV_WR_RDMA_WRITE,
						       .local = buffer_sge(&s.local, 0, 1) }),
			 IBV_WC_REM_ACCESS_ERR);
	must(ibv_get_async_event(rig->context, &event));
	assert_int_equal(ibv_destroy_qp(s.b.qp), EBUSY);
	assert_non_null(strstr(bareverbs_last_error(), "acknowledge"));
	ibv_ack_async_event(&event);
	pair_connect(&s.pair);
	scene_check_alive(&s);
	scene_free(&s);
	rig_close(rig);
}

static void the_last_close_leaves_no_descriptor_or_thread(void **state)
{
	size_t descriptors = count_own("fd"), threads = count_own("task");
	struct rig *rig = rig_open_with("roce", "");
	struct wait wait = { 0 };

	assert_device_works(rig);
	rig_close(rig);
	assert_int_equal(count_own("fd"), descriptors);
	while (count_own("task") > threads)
		keep_waiting(&wait, "the threads to end");
}

static void a_dead_card_lets_a_cq_be_armed_in_the_midst_of_a_poll(void **state)
{
	struct rig *rig = rig_open_with("ib", "crash=QUERY_QP");
	struct ibv_comp_channel *channel = must_make(ibv_create_comp_channel(rig->context));
	struct ibv_cq_ex *ex = must_make(ibv_create_cq_ex(
		rig->context, &(struct ibv_cq_init_attr_ex){ .cqe = 64, .channel = channel }));
	struct ibv_cq *cq = ibv_cq_ex_to_cq(ex);
	struct scene s = scene_make(rig, &(struct qp_options){ .send_cq = cq }, PAGE);
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	post_waiting_work(&s, 0);
	ibv_query_qp(s.b.qp, &attr, IBV_QP_STATE, &init);
	wait_async_event(rig->context, IBV_EVENT_DEVICE_FATAL);

	must(ibv_start_poll(ex, &(struct ibv_poll_cq_attr){ 0 }));
	must(ibv_req_notify_cq(cq, 0));
	ibv_end_poll(ex);
	assert_ptr_equal(wait_cq_event(channel), cq);
	expect_flushed(cq, 1, WAITING - 1);
	must(ibv_req_notify_cq(cq, 0));
	assert_false(readable_within(channel->fd, 0));

	scene_free(&s);
	must(ibv_destroy_cq(cq));
	must(ibv_destroy_comp_channel(channel));
	rig_close(rig);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_crash_flushes_work_and_the_card_opens_again),
		cmocka_unit_test(a_removal_flushes_work_and_the_card_opens_again),
		cmocka_unit_test(a_crash_in_the_midst_of_a_destroy_still_destroys),
		cmocka_unit_test(a_failed_command_fails_only_its_own_call),
		cmocka_unit_test(the_locked_memory_limit_is_named),
		cmocka_unit_test(the_mapping_limit_is_named),
		cmocka_unit_test(a_link_held_down_is_reported_down),
		cmocka_unit_test(without_umem_only_umem_is_refused),
		cmocka_unit_test(an_event_that_is_never_acknowledged_keeps_its_queue_busy),
		cmocka_unit_test(the_last_close_leaves_no_descriptor_or_thread),
		cmocka_unit_test(a_dead_card_lets_a_cq_be_armed_in_the_midst_of_a_poll),
	};

	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
