/* SPDX-License-Identifier: MIT */
/* Threads share a device, a context, and even one queue. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>

#include "tests/verbs/scene.h"

#define THREADS 4

static void run_threads(void *(*body)(void *), void *argument)
{
	pthread_t threads[THREADS];

	for (size_t i = 0; i < THREADS; i++)
		must(pthread_create(&threads[i], NULL, body, argument));
	for (size_t i = 0; i < THREADS; i++)
		must(pthread_join(threads[i], NULL));
}

struct shared_queue {
	struct scene s;
	uint64_t each;
	atomic_uint_least64_t next_id, completed, id_sum;
};

static void reap(struct shared_queue *shared)
{
	struct ibv_wc wcs[3];
	int polled = ibv_poll_cq(shared->s.a.send_cq, ARRAY_SIZE(wcs), wcs);

	must(polled < 0);
	for (int i = 0; i < polled; i++) {
		must(wcs[i].status);
		shared->id_sum += wcs[i].wr_id;
		shared->completed++;
	}
}

static void *add_and_reap(void *argument)
{
	struct shared_queue *shared = argument;
	struct work work = scene_work(&shared->s, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8);
	struct wait wait = { 0 };

	for (uint64_t i = 0; i < shared->each; i++) {
		struct ibv_send_wr wr, *bad;
		int error;

		work.id = work.compare_add = ++shared->next_id;
		wr = work_request(&shared->s.a, &work);
		for (wait.start = 0; (error = ibv_post_send(shared->s.a.qp, &wr, &bad)) == ENOMEM;
		     reap(shared))
			keep_waiting(&wait, "room in the send queue");
		must(error);
	}
	for (; shared->completed < shared->next_id; reap(shared))
		keep_waiting(&wait, "the last completions");
	return NULL;
}

static void threads_post_to_one_queue_and_poll_one_cq(void **state)
{
	struct shared_queue shared = { .s = scene_make(*state, NULL, PAGE), .each = scaled(10000) };
	const uint64_t all = THREADS * shared.each;

	run_threads(add_and_reap, &shared);
	assert_int_equal(shared.completed, all);
	assert_int_equal(shared.id_sum, all * (all + 1) / 2);
	assert_int_equal(*(uint64_t *)shared.s.remote.data, shared.id_sum);
	scene_free(&shared.s);
}

static void *make_use_and_destroy(void *rig)
{
	for (size_t i = 0; i < 2 + scaled(50); i++) {
		struct scene s = scene_make(
			rig, &(struct qp_options){ .type = i % 2 ? IBV_QPT_UD : IBV_QPT_RC }, PAGE);

		scene_check_alive(&s);
		scene_free(&s);
	}
	return NULL;
}

static void threads_make_and_destroy_objects_in_one_context(void **state)
{
	run_threads(make_use_and_destroy, *state);
}

static void *open_use_and_close(void *unused)
{
	for (int i = 0; i < 3; i++) {
		struct rig *rig = rig_open_named(NULL, -1);
		struct scene s = scene_make(rig, NULL, PAGE);

		scene_check_alive(&s);
		scene_free(&s);
		rig_close(rig);
	}
	return NULL;
}

static void threads_open_and_close_contexts(void **state)
{
	run_threads(open_use_and_close, NULL);
}

static volatile sig_atomic_t interrupted;

static void note_signal(int number)
{
	interrupted = true;
}

static void signals_disturb_no_call(void **state)
{
	const struct itimerval often = { .it_interval.tv_usec = 1000, .it_value.tv_usec = 1000 };

	must(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = note_signal }, NULL));
	must(setitimer(ITIMER_REAL, &often, NULL));
	do
		make_use_and_destroy(*state);
	while (!interrupted);
	must(setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(threads_post_to_one_queue_and_poll_one_cq),
		cmocka_unit_test(threads_make_and_destroy_objects_in_one_context),
		cmocka_unit_test(threads_open_and_close_contexts),
		cmocka_unit_test(signals_disturb_no_call),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
