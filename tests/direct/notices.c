/* SPDX-License-Identifier: MIT */
/* DEVX event channels, and queries that a program does not wait for. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "tests/direct/direct.h"

#define OMIT_DATA MLX5DV_DEVX_CREATE_EVENT_CHANNEL_FLAGS_OMIT_EV_DATA
#define PATIENCE_MS 60000

struct event {
	uint64_t cookie;
	struct prm_eqe eqe;
};

static struct mlx5dv_devx_event_channel *channel_make(struct rig *rig, uint32_t flags)
{
	struct mlx5dv_devx_event_channel *channel =
		must_make(mlx5dv_devx_create_event_channel(rig->context, flags));

	must(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	return channel;
}

static int subscribe(struct mlx5dv_devx_event_channel *channel, struct mlx5dv_devx_obj *object,
		     uint16_t type, uint64_t cookie)
{
	return mlx5dv_devx_subscribe_devx_event(channel, object, sizeof(type), &type, cookie);
}

static struct event next_event(struct mlx5dv_devx_event_channel *channel, size_t size)
{
	struct event event = { 0 };

	assert_true(readable_within(channel->fd, PATIENCE_MS));
	assert_int_equal(mlx5dv_devx_get_event(channel, (void *)&event, sizeof(event)), size);
	return event;
}

static void expect_nothing(struct mlx5dv_devx_event_channel *channel)
{
	struct event event;

	assert_false(readable_within(channel->fd, 0));
	assert_int_equal(mlx5dv_devx_get_event(channel, (void *)&event, sizeof(event)), -1);
	assert_int_equal(errno, EAGAIN);
}

static void each_subscriber_hears_of_its_own_queue_pair(void **state)
{
	struct rig *rig = *state;
	struct mlx5dv_devx_event_channel *whole = channel_make(rig, 0);
	struct mlx5dv_devx_event_channel *bare = channel_make(rig, OMIT_DATA);
	struct own_cq cq = own_cq_make(rig->context);
	struct own_rmp rmp = own_rmp_make(rig, false);
	struct end peer = end_make(rig, NULL);
	struct own_qp qps[3];
	struct event event;

	for (size_t i = 0; i < ARRAY_SIZE(qps); i++) {
		qps[i] = own_qp_make(rig, &cq, rmp.number);
		own_qp_connect(&qps[i], &peer);
		must(subscribe(whole, qps[i].object, PRM_EVENT_TYPE_SRQ_LAST_WQE, 10 + i));
		must(subscribe(bare, qps[i].object, PRM_EVENT_TYPE_SRQ_LAST_WQE, 20 + i));
		must(subscribe(bare, qps[i].object, PRM_EVENT_TYPE_WQ_CATAS_ERROR, 30 + i));
	}
	own_qp_fail(&qps[1]);
	assert_int_equal(next_event(bare, sizeof(event.cookie)).cookie, 21);
	assert_true(readable_within(whole->fd, PATIENCE_MS));
	assert_int_equal(mlx5dv_devx_get_event(whole, (void *)&event, sizeof(event) - 1), -1);
	assert_int_equal(errno, EINVAL);
	event = next_event(whole, sizeof(event));
	assert_int_equal(event.cookie, 11);
	assert_int_equal(prm_get(eqe, &event.eqe, type), PRM_EVENT_TYPE_SRQ_LAST_WQE);
	assert_int_equal(prm_get(eqe_qp_srq,
				 (struct prm_eqe_qp_srq *)prm_bytes(eqe, &event.eqe, data),
				 qp_srq_n),
			 qps[1].number);
	expect_nothing(whole);
	expect_nothing(bare);

	/* A cookie often points to what goes with the object. */
	own_qp_fail(&qps[2]);
	assert_true(readable_within(bare->fd, PATIENCE_MS));
	own_qp_free(&qps[2]);
	expect_nothing(bare);

	mlx5dv_devx_destroy_event_channel(whole);
	own_qp_fail(&qps[0]);
	assert_int_equal(next_event(bare, sizeof(event.cookie)).cookie, 20);
	mlx5dv_devx_destroy_event_channel(bare);
	own_qp_free(&qps[0]);
	own_qp_free(&qps[1]);
	end_free(&peer);
	own_rmp_free(&rmp);
	own_cq_free(&cq);
}

static void arm(struct own_cq *cq, uint32_t sequence)
{
	const uint32_t request = prm_bits(cq_record, arm_sn, sequence) |
				 prm_bits(cq_record, arm_index, cq->consumed);

	__atomic_store_n((uint32_t *)&cq->memory.record[1], htobe32(request), __ATOMIC_RELEASE);
	__atomic_store_n((uint64_t *)((uint8_t *)cq->uar->base_addr + MLX5_CQ_DOORBELL),
			 htobe64((uint64_t)request << 32 | cq->number), __ATOMIC_RELEASE);
}

static void completions_signal_an_eventfd_and_merge_in_a_channel(void **state)
{
	struct rig *rig = *state;
	struct mlx5dv_devx_event_channel *channel = channel_make(rig, OMIT_DATA);
	struct buffer buffer = buffer_make(rig->pd, PAGE, ACCESS_ALL);
	struct own_cq cq = own_cq_make(rig->context);
	struct own_qp qp = own_qp_make(rig, &cq, 0);
	struct end peer = end_make(rig, NULL);
	const int fd = eventfd(0, EFD_CLOEXEC);
	eventfd_t count;

	own_qp_connect(&qp, &peer);
	must(subscribe(channel, cq.object, PRM_EVENT_TYPE_COMP, 5));
	must(mlx5dv_devx_subscribe_devx_event_fd(channel, fd, cq.object, PRM_EVENT_TYPE_COMP));
	for (uint32_t i = 0; i < 3; i++) {
		post_receive(&peer, i, buffer_sge(&buffer, 0, 8));
		arm(&cq, i);
		own_qp_send(&qp, buffer_sge(&buffer, 8, 8));
		assert_true(readable_within(fd, PATIENCE_MS));
		must(eventfd_read(fd, &count));
		assert_int_equal(count, 1);
		own_cq_wait(&cq);
	}
	assert_int_equal(next_event(channel, sizeof(uint64_t)).cookie, 5);
	expect_nothing(channel);

	close(fd);
	end_free(&peer);
	own_qp_free(&qp);
	own_cq_free(&cq);
	buffer_free(&buffer);
	mlx5dv_devx_destroy_event_channel(channel);
}

static void a_subscription_that_makes_no_sense_is_refused(void **state)
{
	struct rig *rig = *state, *other = rig_open();
	struct mlx5dv_devx_event_channel *channel = channel_make(rig, 0);
	struct own_cq cq = own_cq_make(rig->context), foreign = own_cq_make(other->context);
	uint16_t types[17] = { 0 };

	assert_refused(mlx5dv_devx_create_event_channel(rig->context, 2), EINVAL);
	must(subscribe(channel, NULL, PRM_EVENT_TYPE_PORT_CHANGE, 0));
	assert_int_equal(subscribe(channel, NULL, PRM_EVENT_TYPE_COMP, 0), EINVAL);
	assert_int_equal(subscribe(channel, cq.object, PRM_EVENT_TYPE_PORT_CHANGE, 0), EINVAL);
	assert_int_equal(subscribe(channel, cq.object, PRM_EVENT_TYPE_PAGE_REQUEST, 0), EINVAL);
	assert_int_equal(subscribe(channel, cq.object, 0x100, 0), EINVAL);
	assert_int_equal(subscribe(channel, foreign.object, PRM_EVENT_TYPE_COMP, 0), EINVAL);
	assert_int_equal(mlx5dv_devx_subscribe_devx_event(channel, cq.object, 0, types, 0), EINVAL);
	assert_int_equal(mlx5dv_devx_subscribe_devx_event(channel, cq.object, 3, types, 0), EINVAL);
	assert_int_equal(
		mlx5dv_devx_subscribe_devx_event(channel, cq.object, sizeof(types), types, 0),
		EINVAL);
	assert_int_equal(mlx5dv_devx_subscribe_devx_event_fd(channel, STDERR_FILENO, cq.object, 0),
			 EINVAL);
	own_cq_free(&foreign);
	rig_close(other);
	own_cq_free(&cq);
	mlx5dv_devx_destroy_event_channel(channel);
}

static void queries_are_answered_in_order_up_to_a_limit(void **state)
{
	struct rig *rig = *state;
	struct mlx5dv_devx_cmd_comp *replies = must_make(mlx5dv_devx_create_cmd_comp(rig->context));
	struct own_cq cq = own_cq_make(rig->context);
	struct prm_query_cq_in in = { 0 };
	struct {
		uint64_t wr_id;
		struct prm_query_cq_out out;
	} reply;
	const struct prm_cqc *cqc = prm_child(query_cq_out, &reply.out, cq_context);
	unsigned int taken = 0;

	command(&in, PRM_CMD_OP_QUERY_CQ);
	for (uint64_t i = 0; i < 20; i++) {
		prm_set(query_cq_in, &in, cqn, i == 7 ? 0xabcde : cq.number);
		must(mlx5dv_devx_obj_query_async(cq.object, &in, sizeof(in), sizeof(reply.out), i,
						 replies));
	}
	assert_true(readable_within(replies->fd, PATIENCE_MS));
	assert_int_equal(mlx5dv_devx_get_async_cmd_comp(replies, (void *)&reply, 16), ENOSPC);
	for (uint64_t i = 0; i < 20; i++) {
		must(mlx5dv_devx_get_async_cmd_comp(replies, (void *)&reply, sizeof(reply)));
		assert_int_equal(reply.wr_id, i);
		assert_int_equal(prm_get(mbox_out, (struct prm_mbox_out *)&reply.out, status),
				 i == 7 ? PRM_CMD_STAT_BAD_RES_ERR : PRM_CMD_STAT_OK);
		assert_true(i == 7 || prm_get(cqc, cqc, log_cq_size) == LOG_OWN_CQ_SIZE);
	}
	must(fcntl(replies->fd, F_SETFL, O_NONBLOCK));
	assert_int_equal(mlx5dv_devx_get_async_cmd_comp(replies, (void *)&reply, sizeof(reply)),
			 EAGAIN);

	while (!mlx5dv_devx_obj_query_async(cq.object, &in, sizeof(in), 60000, 0, replies))
		taken++;
	assert_int_equal(errno, EAGAIN);
	assert_int_equal(taken, MIB / 60000);
	assert_int_equal(mlx5dv_devx_obj_query_async(cq.object, command(&in, PRM_CMD_OP_ALLOC_PD),
						     sizeof(in), 16, 0, replies),
			 EINVAL);
	mlx5dv_devx_destroy_cmd_comp(replies);
	own_cq_free(&cq);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_subscriber_hears_of_its_own_queue_pair),
		cmocka_unit_test(completions_signal_an_eventfd_and_merge_in_a_channel),
		cmocka_unit_test(a_subscription_that_makes_no_sense_is_refused),
		cmocka_unit_test(queries_are_answered_in_order_up_to_a_limit),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
