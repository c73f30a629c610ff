/* SPDX-License-Identifier: MIT */
/* The library as a guest: in a program that closes what it did not open, or has small stacks. */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/verbs/scene.h"
#include "util/sanitizer.h"

#define FILES 48
#define EXIT_HANDLED 42
#define CONTENT "the program's own"

/* A device of its own, with a channel, and an on-demand region where there can be one. */
struct stage {
	struct rig *rig;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct scene s;
};

static struct stage stage_make(void)
{
	struct stage t = { .rig = rig_open() };
	struct ibv_device_attr_ex attr;

	t.channel = must_make(ibv_create_comp_channel(t.rig->context));
	t.cq = must_make(ibv_create_cq(t.rig->context, 64, NULL, t.channel, 0));
	t.s = scene_make(t.rig, &(struct qp_options){ .send_cq = t.cq }, 4 * PAGE);
	must(ibv_query_device_ex(t.rig->context, NULL, &attr));
	if (attr.odp_caps.general_caps & IBV_ODP_SUPPORT) {
		buffer_free(&t.s.remote);
		t.s.remote = buffer_make(t.rig->pd, 4 * PAGE, ACCESS_ALL | IBV_ACCESS_ON_DEMAND);
	}
	return t;
}

/* It takes a command, an interrupt, a completion event and a page fault. */
static void stage_work(struct stage *t)
{
	struct ibv_cq *cq;
	void *context;

	assert_int_equal(end_state(&t->s.a), IBV_QPS_RTS);
	must(ibv_req_notify_cq(t->cq, 0));
	post_work(&t->s.a, scene_work(&t->s, IBV_WR_RDMA_WRITE, 0, 4 * PAGE));
	must(ibv_get_cq_event(t->channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	must(wait_completion(cq).status);
	pattern_check(t->s.remote.data, 4 * PAGE, LOCAL_SEED);
	must(run_work(&t->s.a, scene_work(&t->s, IBV_WR_RDMA_READ, 0, 4 * PAGE)));
	scene_check_alive(&t->s);
}

static void stage_free(struct stage *t)
{
	scene_free(&t->s);
	must(ibv_destroy_cq(t->cq));
	must(ibv_destroy_comp_channel(t->channel));
	rig_close(t->rig);
}

static void in_child(void (*body)(void *), void *argument)
{
	const pid_t child = fork();
	int status;

	if (!child) {
		setenv("CMOCKA_TEST_ABORT", "1", true);
		alarm(support_patience_s);
		body(argument);
		_exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

static int make_file(void)
{
	const int fd = memfd_create("mine", 0);

	assert_int_equal(pwrite(fd, CONTENT, sizeof(CONTENT), 0), sizeof(CONTENT));
	return fd;
}

static void for_each_descriptor(void (*visit)(int fd))
{
	DIR *folder = must_make(opendir("/proc/self/fd"));
	int found[256], count = 0;

	for (const struct dirent *entry; (entry = readdir(folder)) && count < 256;)
		found[count++] = (int)strtol(entry->d_name, NULL, 10);
	closedir(folder);
	while (count--)
		if (found[count] > STDERR_FILENO)
			visit(found[count]);
}

static void close_one(int fd)
{
	close(fd);
}

/* A number that is ours may be refused, as a debugger's or valgrind's is. */
static void cover_one(int fd)
{
	assert_true(dup2(STDERR_FILENO, fd) == fd || errno == EBUSY);
	assert_true(dup3(STDERR_FILENO, fd, 0) == fd || errno == EBUSY);
	close(fd);
}

static void by_closefrom(void)
{
	closefrom(3);
}

static void by_close_range(void)
{
	if (close_range(3, UINT_MAX, 0))
		closefrom(3);
}

static void by_close(void)
{
	for_each_descriptor(close_one);
}

static void by_dup2(void)
{
	for_each_descriptor(cover_one);
}

static void by_a_raw_call(void)
{
	for (int fd = 3; fd < 3 + FILES; fd++)
		syscall(SYS_close, fd);
}

static void lose_descriptors(void *way)
{
	struct stage t = stage_make();
	char content[2 * sizeof(CONTENT)];

	(*(void (**)(void))way)();
	for (int fd = 3; fd < 3 + FILES; fd++)
		assert_int_equal(make_file(), fd);
	stage_work(&t);
	stage_free(&t);
	for (int fd = 3; fd < 3 + FILES; fd++) {
		assert_int_equal(read(fd, content, sizeof(content)), sizeof(CONTENT));
		assert_string_equal(content, CONTENT);
	}
}

static void the_card_and_the_programs_files_survive_a_closing_of_all(void **state)
{
	static void (*ways[])(void) = { by_closefrom, by_close_range, by_close, by_dup2,
					by_a_raw_call };

	for (size_t i = 0; i < ARRAY_SIZE(ways); i++)
		in_child(lose_descriptors, &ways[i]);
}

static void count_descriptors(void *unused)
{
	const size_t before = count_own("fd");
	struct stage t = stage_make();
	size_t once;

	stage_free(&t);
	once = count_own("fd");
	assert_in_range(once, before, before + 4);
	t = stage_make();
	stage_free(&t);
	assert_int_equal(count_own("fd"), once);
}

static void closing_the_device_frees_its_descriptors(void **state)
{
	in_child(count_descriptors, NULL);
}

static void *do_everything(void *unused)
{
	struct stage *t = must_make(malloc(sizeof(*t)));

	*t = stage_make();
	stage_work(t);

	/* A fault of the card's own puts a signal frame on this stack. */
	must(mprotect(t->s.local.data, 4 * PAGE, PROT_NONE));
	must(run_work(&t->s.a, scene_work(&t->s, IBV_WR_RDMA_READ, 0, 4 * PAGE)));
	must(munmap(t->s.local.data, 4 * PAGE));
	scene_expect_error(&t->s, scene_work(&t->s, IBV_WR_RDMA_WRITE, 4 * PAGE, 1),
			   IBV_WC_LOC_PROT_ERR);
	stage_free(t);
	free(t);
	return NULL;
}

/* Below this stack lie 64 KiB that cannot be touched, so no frame can jump over the end. */
static void run_on_a_small_stack(void *unused)
{
	const size_t size = SANITIZING_ADDRESSES ? 512 * KIB : (size_t)PTHREAD_STACK_MIN;
	pthread_attr_t attr;
	pthread_t thread;

	must(pthread_attr_init(&attr) ?: pthread_attr_setstacksize(&attr, size));
	must(pthread_setattr_default_np(&attr));
	must(pthread_attr_setstack(&attr, pages_make(size), size));
	must(pthread_create(&thread, &attr, do_everything, NULL) ?: pthread_join(thread, NULL));
}

static void the_smallest_stack_is_enough(void **state)
{
	in_child(run_on_a_small_stack, NULL);
}

static struct stage last_stage;

static void work_and_close_at_exit(void)
{
	stage_work(&last_stage);
	stage_free(&last_stage);
	_exit(EXIT_HANDLED);
}

static void the_process_ends_with_the_programs_last_thread(void **state)
{
	const pid_t child = fork();
	struct wait wait = { 0 };
	int status;

	if (!child) {
		setenv("CMOCKA_TEST_ABORT", "1", true);
		prctl(PR_SET_PDEATHSIG, SIGKILL); /* our threads would block any other */
		last_stage = stage_make();
		must(atexit(work_and_close_at_exit));
		pthread_exit(NULL);
	}
	while (waitpid(child, &status, WNOHANG) != child)
		keep_waiting(&wait, "the end of the process");
	assert_int_equal(status, W_EXITCODE(EXIT_HANDLED, 0));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_card_and_the_programs_files_survive_a_closing_of_all),
		cmocka_unit_test(closing_the_device_frees_its_descriptors),
		cmocka_unit_test(the_smallest_stack_is_enough),
		cmocka_unit_test(the_process_ends_with_the_programs_last_thread),
	};

	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
