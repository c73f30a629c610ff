/* SPDX-License-Identifier: MIT */
/* What is in memory when a region is made needs no fault; and ways of losing pages or threads. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "tests/odp/stage.h"

/* From Linux 6.13. */
#define GUARD_INSTALL 102
#define GUARD_REMOVE 103

#define BUDGET (32 * PAGE)

static struct stage *open_stage(void)
{
	char budget[32];

	snprintf(budget, sizeof(budget), "%zu", BUDGET);
	return stage_open("BAREVERBS_ODP_BUDGET", budget);
}

static void resident_pages_take_a_sender_that_never_retries(void **state)
{
	struct stage *stage = open_stage();
	uint8_t *memory = pages_make(16 * PAGE);
	struct ibv_mr *mr;

	/* Pages 0 to 2 and 8 to 11 are resident, 4 is barred and 5 is a hole. */
	memset(memory, 1, 3 * PAGE);
	memset(memory + 8 * PAGE, 2, 4 * PAGE);
	must(mprotect(memory + 4 * PAGE, PAGE, PROT_NONE));
	pair_free(&stage->pair);
	stage->pair = pair_make(stage->rig, &(struct qp_options){ .no_rnr_retry = true });
	must(munmap(memory + 5 * PAGE, PAGE));
	mr = must_make(ibv_reg_mr(stage->rig->pd, memory + 100, 16 * PAGE - 200, ACCESS_ODP));

	read_and_check(stage, mr->rkey, memory + 100, 3 * PAGE - 100);
	write_and_check(stage, mr->rkey, memory + 100, 3 * PAGE - 100, 1);
	write_and_check(stage, mr->rkey, memory + 8 * PAGE, 4 * PAGE, 2);
	assert_int_equal(since_mark(stage, faults), 0);
	assert_int_equal(rdma(stage, IBV_WR_RDMA_WRITE, mr->rkey, (uintptr_t)memory + 14 * PAGE, 1),
			 IBV_WC_RNR_RETRY_EXC_ERR);
	must(ibv_dereg_mr(mr));
	stage_close(stage);
	pages_free(memory, 16 * PAGE);
}

static void a_new_region_maps_no_more_than_the_budget(void **state)
{
	struct stage *stage = open_stage();
	uint8_t *memory = memset(pages_make(3 * BUDGET), 1, 3 * BUDGET);
	struct ibv_mr *mr = must_make(ibv_reg_mr(stage->rig->pd, memory, 3 * BUDGET, ACCESS_ODP));

	assert_int_equal(counters_now(stage).resident_bytes, BUDGET);
	assert_int_equal(since_mark(stage, evictions), 0);
	write_and_check(stage, mr->rkey, memory + BUDGET - PAGE, PAGE, 1);
	assert_int_equal(since_mark(stage, faults), 0);
	write_and_check(stage, mr->rkey, memory + 2 * BUDGET, PAGE, 2);
	must(ibv_dereg_mr(mr));
	stage_close(stage);
	pages_free(memory, 3 * BUDGET);
}

/* The kernel raises no event for this. One that does not know the advice leaves the page alone. */
static void a_guard_takes_the_page_from_the_card(void **state)
{
	struct stage *stage = open_stage();
	struct buffer odp = buffer_make(stage->rig->pd, PAGE, ACCESS_ODP);

	write_and_check(stage, odp.mr->rkey, odp.data, PAGE, 1);
	madvise(odp.data, PAGE, GUARD_INSTALL);
	assert_int_equal(counters_now(stage).resident_bytes, 0);
	madvise(odp.data, PAGE, GUARD_REMOVE);
	read_and_check(stage, odp.mr->rkey, odp.data, PAGE);
	write_and_check(stage, odp.mr->rkey, odp.data, PAGE, 2);
	buffer_free(&odp);
	stage_close(stage);
}

static void *page_once(void *stage)
{
	struct buffer odp = buffer_make(((struct stage *)stage)->rig->pd, PAGE, ACCESS_ODP);

	write_and_check(stage, odp.mr->rkey, odp.data, PAGE, 1);
	buffer_free(&odp);
	return NULL;
}

static void paging_outlives_the_thread_that_started_it(void **state)
{
	struct stage *stage = open_stage();
	pthread_t thread;

	must(pthread_create(&thread, NULL, page_once, stage));
	must(pthread_join(thread, NULL));
	page_once(stage);
	stage_close(stage);
}

/* The process's own entries in /proc are blank once its first thread has gone. */
static void *outlive_main(void *unused)
{
	struct stage *stage;

	for (struct wait wait = { 0 }; !access("/proc/self/cwd", F_OK);)
		keep_waiting(&wait, "the main thread's end");
	stage = open_stage();
	page_once(stage);
	stage_close(stage);
	_exit(0);
}

static void paging_works_after_the_main_thread_has_ended(void **state)
{
	pid_t child = fork();
	pthread_t thread;
	int status;

	if (!child) {
		must(setenv("CMOCKA_TEST_ABORT", "1", true));
		must(pthread_create(&thread, NULL, outlive_main, NULL));
		pthread_exit(NULL);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(paging_works_after_the_main_thread_has_ended),
		cmocka_unit_test(paging_outlives_the_thread_that_started_it),
		cmocka_unit_test(resident_pages_take_a_sender_that_never_retries),
		cmocka_unit_test(a_new_region_maps_no_more_than_the_budget),
		cmocka_unit_test(a_guard_takes_the_page_from_the_card),
	};

	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
