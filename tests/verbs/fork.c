/* SPDX-License-Identifier: MIT */
/* Whatever a child does after fork(), its parent's device is unharmed. */
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/verbs/scene.h"

/* The child's status is what @act gives. */
static void run_child(struct scene *s, int (*act)(struct scene *s))
{
	pid_t child = fork();
	int status;

	assert_true(child >= 0);
	if (!child) {
		signal(SIGSEGV, SIG_DFL);
		signal(SIGBUS, SIG_DFL);
		alarm(support_patience_s);
		_exit(act(s));
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

/* The parent has work waiting as it forks, and changes its buffers afterwards. */
static void assert_parent_survives(struct rig *rig, int (*act)(struct scene *s))
{
	struct scene s = scene_make(rig, NULL, 2 * PAGE);

	post_work(&s.a, scene_work(&s, IBV_WR_SEND, PAGE, PAGE));
	run_child(&s, act);
	post_receive(&s.b, 1, buffer_sge(&s.remote, PAGE, PAGE));
	expect_completion(s.b.recv_cq, 1, IBV_WC_SUCCESS);
	expect_completion(s.a.send_cq, 0, IBV_WC_SUCCESS);
	assert_memory_equal(s.remote.data + PAGE, s.local.data + PAGE, PAGE);
	bytes_check(s.remote.data, PAGE, 0);
	expect_no_completion(s.a.send_cq);
	scene_check_alive(&s);
	scene_free(&s);
}

static int run_a_program(struct scene *s)
{
	return execlp("true", "true", (char *)NULL);
}

static int destroy_everything(struct scene *s)
{
	struct rig *rig = s->a.rig;

	ibv_modify_qp(s->b.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE);
	ibv_destroy_qp(s->a.qp);
	ibv_destroy_cq(s->a.send_cq);
	ibv_dereg_mr(s->remote.mr);
	ibv_dealloc_pd(rig->pd);
	ibv_close_device(rig->context);
	return 0;
}

static int try_to_work(struct scene *s)
{
	struct work work = scene_work(s, IBV_WR_RDMA_WRITE, 0, PAGE);
	struct ibv_send_wr wr = work_request(&s->a, &work), *bad;
	struct ibv_wc wc;

	return !ibv_post_send(s->a.qp, &wr, &bad) || ibv_poll_cq(s->a.send_cq, 1, &wc) > 0 ||
	       ibv_alloc_pd(s->a.rig->context);
}

static void fork_init_succeeds_and_is_reported(void **state)
{
	must(ibv_fork_init());
	assert_int_not_equal(ibv_is_fork_initialized(), IBV_FORK_DISABLED);
}

static void a_child_may_run_a_program(void **state)
{
	assert_parent_survives(*state, run_a_program);
}

static void a_child_may_destroy_what_it_inherited(void **state)
{
	assert_parent_survives(*state, destroy_everything);
}

static void a_child_is_refused_the_use_of_the_device(void **state)
{
	assert_parent_survives(*state, try_to_work);
}

/* A shared page that the parent then wrote to would be copied, and the card left with the old. */
static void the_card_follows_the_parent_while_a_child_lives(void **state)
{
	struct scene s = scene_make(*state, NULL, PAGE);
	pid_t child = fork();

	assert_true(child >= 0);
	if (!child) {
		sleep(support_patience_s);
		_exit(0);
	}
	pattern_fill(s.local.data, PAGE, 8);
	memset(s.remote.data, 0, PAGE);
	must(run_work(&s.a, scene_work(&s, IBV_WR_RDMA_WRITE, 0, PAGE)));
	must(kill(child, SIGKILL));
	assert_int_equal(waitpid(child, NULL, 0), child);
	pattern_check(s.remote.data, PAGE, 8);
	scene_free(&s);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(fork_init_succeeds_and_is_reported),
		cmocka_unit_test(a_child_may_run_a_program),
		cmocka_unit_test(a_child_may_destroy_what_it_inherited),
		cmocka_unit_test(a_child_is_refused_the_use_of_the_device),
		cmocka_unit_test(the_card_follows_the_parent_while_a_child_lives),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
