/* SPDX-License-Identifier: MIT */
/* Sixteen threads make, use and destroy objects while firmware floods the driver with demands. */
#include <pthread.h>
#include <stdlib.h>

#include "tests/support/check.h"

#define THREADS 16
#define ROUNDS 12
#define LENGTH 3000

static void use_new_objects(struct rig *rig, uint64_t seed)
{
	struct ibv_pd *pd = must_make(ibv_alloc_pd(rig->context));
	struct buffer from = buffer_make(pd, LENGTH, ACCESS_ALL);
	struct buffer to = buffer_make(pd, LENGTH, ACCESS_ALL);
	struct pair pair = pair_make(rig, &(struct qp_options){ .pd = pd });

	pattern_fill(from.data, LENGTH, seed);
	must(run_work(&pair.a, work_between(IBV_WR_RDMA_WRITE, &from, &to, 0, LENGTH)));
	pattern_check(to.data, LENGTH, seed);
	pair_free(&pair);
	buffer_free(&from);
	buffer_free(&to);
	must(ibv_dealloc_pd(pd));
}

static void *churn(void *rig)
{
	for (size_t round = 0; round < ROUNDS; round++)
		use_new_objects(rig, (uint64_t)pthread_self() + round);
	return NULL;
}

static void churn_under(const char *faults)
{
	pthread_t threads[THREADS];
	struct rig *rig;

	must(setenv("BAREVERBS_FAULT", faults, true));
	rig = rig_open();
	for (size_t i = 0; i < THREADS; i++)
		must(pthread_create(&threads[i], NULL, churn, rig));
	for (size_t i = 0; i < THREADS; i++)
		must(pthread_join(threads[i], NULL));
	rig_close(rig);
}

static void objects_work_during_page_storms(void **state)
{
	churn_under("page-storm=32,no-fast-teardown");
}

static void objects_work_during_page_storms_on_a_slow_and_careless_card(void **state)
{
	churn_under("page-storm=32,cmd-latency-us=200,cmd-slots=8,cmd-duplicate=0.2,"
		    "lost-interrupts=0.02");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(objects_work_during_page_storms),
		cmocka_unit_test(objects_work_during_page_storms_on_a_slow_and_careless_card),
	};

	/* cmocka cannot leave a test from another thread. */
	setenv("CMOCKA_TEST_ABORT", "1", true);
	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
