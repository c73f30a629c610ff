/* SPDX-License-Identifier: MIT */
/* Completion channels, asynchronous events, and the descriptor for a program's own event loop. */
#include <fcntl.h>
#include <infiniband/mlx5dv.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "tests/verbs/scene.h"

#define QUIET_MS 5

/* End b's receive CQ reports to a channel. */
struct watch {
	struct scene s;
	struct ibv_cq *cq;
};

static struct watch watch_make(struct rig *rig, struct ibv_comp_channel *channel, int vector,
			       enum ibv_qp_type type)
{
	struct watch w = { .cq = must_make(
				   ibv_create_cq(rig->context, 64, channel, channel, vector)) };

	w.s.a = end_make(rig, &(struct qp_options){ .type = type });
	w.s.b = end_make(rig, &(struct qp_options){ .type = type, .recv_cq = w.cq });
	scene_complete(&w.s, PAGE);
	return w;
}

static void watch_free(struct watch *w)
{
	scene_free(&w->s);
	must(ibv_destroy_cq(w->cq));
}

static void send_one(struct watch *w, unsigned int flags)
{
	struct work work = scene_work(&w->s, IBV_WR_SEND, 0, 8);

	work.flags = flags;
	post_receive(&w->s.b, 1, buffer_sge(&w->s.remote, 0, PAGE));
	must(run_work(&w->s.a, work));
}

static struct ibv_comp_channel *make_channel(struct rig *rig)
{
	return must_make(ibv_create_comp_channel(rig->context));
}

static void each_arming_gives_one_event(void **state)
{
	struct ibv_comp_channel *channel = make_channel(*state);
	struct watch w = watch_make(*state, channel, 0, IBV_QPT_RC);

	for (int lap = 0; lap < 10; lap++) {
		send_one(&w, 0);
		expect_completion(w.cq, 1, IBV_WC_SUCCESS);
		must(ibv_req_notify_cq(w.cq, 0));
		must(ibv_req_notify_cq(w.cq, 0));
		assert_false(readable_within(channel->fd, QUIET_MS));
		send_one(&w, 0);
		assert_ptr_equal(wait_cq_event(channel), w.cq);
		expect_completion(w.cq, 1, IBV_WC_SUCCESS);
	}
	watch_free(&w);
	must(ibv_destroy_comp_channel(channel));
}

/* As perftest does. An event for a completion that came after the last event is allowed. */
static void arming_before_polling_does_not_repeat_an_event(void **state)
{
	struct ibv_comp_channel *channel = make_channel(*state);
	struct watch w = watch_make(*state, channel, 0, IBV_QPT_RC);

	must(ibv_req_notify_cq(w.cq, 0));
	for (int lap = 0; lap < 5; lap++) {
		send_one(&w, 0);
		assert_ptr_equal(wait_cq_event(channel), w.cq);
		must(ibv_req_notify_cq(w.cq, 0));
		assert_false(readable_within(channel->fd, QUIET_MS));
		expect_completion(w.cq, 1, IBV_WC_SUCCESS);
	}
	watch_free(&w);
	must(ibv_destroy_comp_channel(channel));
}

static void events_outlast_many_laps_of_their_queue(void **state)
{
	struct ibv_comp_channel *channel = make_channel(*state);
	struct watch w = watch_make(*state, channel, 0, IBV_QPT_RC);

	for (size_t i = 0; i < scaled(5000); i++) {
		must(ibv_req_notify_cq(w.cq, 0));
		send_one(&w, 0);
		assert_ptr_equal(wait_cq_event(channel), w.cq);
		expect_completion(w.cq, 1, IBV_WC_SUCCESS);
	}
	watch_free(&w);
	must(ibv_destroy_comp_channel(channel));
}

static void every_vector_delivers_to_a_shared_channel(void **state)
{
	struct rig *rig = *state;
	const int vectors = rig->context->num_comp_vectors;
	struct ibv_comp_channel *channel = make_channel(rig), *idle = make_channel(rig);

	assert_true(vectors > 1);
	assert_refused(ibv_create_cq(rig->context, 1, NULL, channel, vectors), EINVAL);
	assert_refused(ibv_create_cq(rig->context, 1, NULL, channel, -1), EINVAL);
	for (int vector = 0; vector < vectors; vector++) {
		struct watch one = watch_make(rig, channel, vector, IBV_QPT_RC);
		struct watch two = watch_make(rig, channel, (vector + 1) % vectors, IBV_QPT_UD);
		struct ibv_cq *first;

		must(ibv_req_notify_cq(one.cq, 0));
		must(ibv_req_notify_cq(two.cq, 0));
		send_one(&one, 0);
		send_one(&two, 0);
		first = wait_cq_event(channel);
		assert_true(first == one.cq || first == two.cq);
		assert_ptr_equal(wait_cq_event(channel), first == one.cq ? two.cq : one.cq);
		watch_free(&one);
		watch_free(&two);
	}
	assert_false(readable_within(idle->fd, 0));
	must(ibv_destroy_comp_channel(channel));
	must(ibv_destroy_comp_channel(idle));
}

static void solicited_arming_waits_for_the_flag_or_an_error(void **state)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };
	struct ibv_comp_channel *channel = make_channel(*state);

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct watch w = watch_make(*state, channel, 0, types[i]);

		must(ibv_req_notify_cq(w.cq, 1));
		send_one(&w, 0);
		expect_completion(w.cq, 1, IBV_WC_SUCCESS);
		assert_false(readable_within(channel->fd, QUIET_MS));
		send_one(&w, IBV_SEND_SOLICITED);
		assert_ptr_equal(wait_cq_event(channel), w.cq);
		expect_completion(w.cq, 1, IBV_WC_SUCCESS);

		post_receive(&w.s.b, 2, buffer_sge(&w.s.remote, 0, PAGE));
		must(ibv_req_notify_cq(w.cq, 1));
		end_move(&w.s.b, IBV_QPS_ERR);
		assert_ptr_equal(wait_cq_event(channel), w.cq);
		expect_completion(w.cq, 2, IBV_WC_WR_FLUSH_ERR);
		watch_free(&w);
	}
	must(ibv_destroy_comp_channel(channel));
}

static void set_blocking(int fd, bool blocking)
{
	must(fcntl(fd, F_SETFL, blocking ? 0 : O_NONBLOCK));
}

static void assert_no_event_waits(struct ibv_comp_channel *channel)
{
	struct ibv_context *context = channel->context;
	struct ibv_async_event event;
	struct ibv_cq *cq;
	void *cookie;

	set_blocking(channel->fd, false);
	assert_int_equal(ibv_get_cq_event(channel, &cq, &cookie), -1);
	assert_int_equal(errno, EAGAIN);
	assert_false(readable_within(channel->fd, 0));
	set_blocking(context->async_fd, false);
	assert_int_equal(ibv_get_async_event(context, &event), -1);
	assert_int_equal(errno, EAGAIN);
	assert_false(readable_within(context->async_fd, 0));
	set_blocking(context->async_fd, true);
}

static void break_responder(struct scene *s)
{
	struct work work = scene_work(s, IBV_WR_RDMA_WRITE, 0, 8);

	work.rkey ^= 1;
	assert_int_equal(run_work(&s->a, work), IBV_WC_REM_ACCESS_ERR);
}

static void events_that_nobody_read_go_with_their_object(void **state)
{
	struct rig *rig = *state;
	struct ibv_comp_channel *channel = make_channel(rig);
	struct watch w = watch_make(rig, channel, 0, IBV_QPT_RC);

	must(ibv_req_notify_cq(w.cq, 0));
	send_one(&w, 0);
	break_responder(&w.s);
	assert_true(readable_within(channel->fd, 60000));
	assert_true(readable_within(rig->context->async_fd, 60000));
	watch_free(&w);
	assert_no_event_waits(channel);
	must(ibv_destroy_comp_channel(channel));
}

struct late_ack {
	struct ibv_cq *cq;
	atomic_bool done;
};

static void *acknowledge_late(void *argument)
{
	struct late_ack *ack = argument;

	usleep(20000);
	ack->done = true;
	ibv_ack_cq_events(ack->cq, 1);
	return NULL;
}

static void destroying_waits_for_an_acknowledgement(void **state)
{
	struct ibv_comp_channel *channel = make_channel(*state);
	struct watch w = watch_make(*state, channel, 0, IBV_QPT_RC);
	struct late_ack ack = { 0 };
	pthread_t thread;
	void *cookie;

	must(ibv_req_notify_cq(w.cq, 0));
	send_one(&w, 0);
	must(ibv_get_cq_event(channel, &ack.cq, &cookie));
	scene_free(&w.s);
	must(pthread_create(&thread, NULL, acknowledge_late, &ack));
	must(ibv_destroy_cq(w.cq));
	assert_true(ack.done);
	must(pthread_join(thread, NULL));
	must(ibv_destroy_comp_channel(channel));
}

static void a_responder_hears_of_errors_that_no_completion_shows(void **state)
{
	struct rig *rig = *state;
	struct scene s = scene_make(rig, NULL, PAGE);
	struct work misaligned = scene_work(&s, IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 8);

	break_responder(&s);
	assert_ptr_equal(wait_async_event(rig->context, IBV_EVENT_QP_ACCESS_ERR).element.qp,
			 s.b.qp);
	assert_int_equal(end_state(&s.b), IBV_QPS_ERR);

	pair_connect(&s.pair);
	assert_int_equal(run_work(&s.a, misaligned), IBV_WC_REM_INV_REQ_ERR);
	assert_ptr_equal(wait_async_event(rig->context, IBV_EVENT_QP_REQ_ERR).element.qp, s.b.qp);
	scene_free(&s);
}

static void the_first_packet_in_rtr_establishes_communication(void **state)
{
	struct rig *rig = *state;
	struct scene s = scene_make(rig, NULL, PAGE);

	end_move(&s.b, IBV_QPS_RESET);
	end_move(&s.b, IBV_QPS_INIT);
	end_move(&s.b, IBV_QPS_RTR);
	scene_check_alive(&s);
	assert_ptr_equal(wait_async_event(rig->context, IBV_EVENT_COMM_EST).element.qp, s.b.qp);
	scene_check_alive(&s);
	assert_false(readable_within(rig->context->async_fd, QUIET_MS));
	scene_free(&s);
}

static void an_event_goes_only_to_the_context_that_owns_its_object(void **state)
{
	struct rig *bystander = *state, *owner = rig_open();
	struct scene s = scene_make(owner, NULL, PAGE);

	break_responder(&s);
	wait_async_event(owner->context, IBV_EVENT_QP_ACCESS_ERR);
	assert_false(readable_within(bystander->context->async_fd, QUIET_MS));
	scene_free(&s);
	rig_close(owner);
}

static atomic_uint loop_failures;

static void *event_loop(void *context)
{
	for (;;) {
		readable_within(mlx5dv_vfio_get_events_fd(context), 1);
		if (mlx5dv_vfio_process_events(context))
			loop_failures++;
	}
	return NULL;
}

static void an_event_loop_may_run_beside_the_work_and_be_cancelled(void **state)
{
	struct rig *rig = *state;

	assert_true(fcntl(mlx5dv_vfio_get_events_fd(rig->context), F_GETFD) >= 0);
	for (int lap = 0; lap < 10; lap++) {
		struct scene s;
		pthread_t thread;

		must(pthread_create(&thread, NULL, event_loop, rig->context));
		s = scene_make(rig, NULL, PAGE);
		break_responder(&s);
		must(pthread_cancel(thread));
		wait_async_event(rig->context, IBV_EVENT_QP_ACCESS_ERR);
		must(pthread_join(thread, NULL));
		scene_free(&s);
	}
	assert_int_equal(loop_failures, 0);
}

static void the_events_descriptor_falls_quiet(void **state)
{
	struct ibv_context *context = ((struct rig *)*state)->context;
	struct wait wait = { 0 };

	must(ibv_dealloc_pd(must_make(ibv_alloc_pd(context))));
	do {
		must(mlx5dv_vfio_process_events(context));
		keep_waiting(&wait, "the descriptor to fall quiet");
	} while (readable_within(mlx5dv_vfio_get_events_fd(context), QUIET_MS));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_arming_gives_one_event),
		cmocka_unit_test(arming_before_polling_does_not_repeat_an_event),
		cmocka_unit_test(events_outlast_many_laps_of_their_queue),
		cmocka_unit_test(every_vector_delivers_to_a_shared_channel),
		cmocka_unit_test(solicited_arming_waits_for_the_flag_or_an_error),
		cmocka_unit_test(events_that_nobody_read_go_with_their_object),
		cmocka_unit_test(destroying_waits_for_an_acknowledgement),
		cmocka_unit_test(a_responder_hears_of_errors_that_no_completion_shows),
		cmocka_unit_test(the_first_packet_in_rtr_establishes_communication),
		cmocka_unit_test(an_event_goes_only_to_the_context_that_owns_its_object),
		cmocka_unit_test(an_event_loop_may_run_beside_the_work_and_be_cancelled),
		cmocka_unit_test(the_events_descriptor_falls_quiet),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
