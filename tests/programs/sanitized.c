/* SPDX-License-Identifier: MIT */
/*
 * A correct verbs program, for test_sanitizers.py to build: threads, completion events, and a
 * buffer that is freed while registered. With an argument it then makes the mistake of that name.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/support.h"

#define LENGTH (64 * KIB)
#define LARGE (4 * MIB)
#define ROUNDS 20

static struct rig *rig;
static volatile int raced;

static void *transfer(void *unused)
{
	struct ibv_comp_channel *channel = must_make(ibv_create_comp_channel(rig->context));
	struct ibv_cq *cq = must_make(ibv_create_cq(rig->context, 64, NULL, channel, 0));
	struct pair pair = pair_make(rig, &(struct qp_options){ .send_cq = cq });
	struct buffer from = buffer_make(rig->pd, LENGTH, ACCESS_ALL);
	struct buffer to = buffer_make(rig->pd, LENGTH, ACCESS_ALL);

	for (int round = 0; round < ROUNDS; round++) {
		pattern_fill(from.data, LENGTH, round);
		must(ibv_req_notify_cq(cq, 0));
		post_work(&pair.a, work_between(IBV_WR_RDMA_WRITE, &from, &to, 0, LENGTH));
		must(wait_completion(wait_cq_event(channel)).status);
		pattern_check(to.data, LENGTH, round);
	}
	buffer_free(&from);
	buffer_free(&to);
	pair_free(&pair);
	must(ibv_destroy_cq(cq));
	must(ibv_destroy_comp_channel(channel));
	return NULL;
}

static void *race(void *unused)
{
	for (int i = 0; i < 1000; i++)
		raced++;
	return NULL;
}

static void twice_at_once(void *(*body)(void *))
{
	pthread_t threads[2];

	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		must(pthread_create(&threads[i], NULL, body, NULL));
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		must(pthread_join(threads[i], NULL));
}

/* The sanitizer's allocator unmaps with system calls of its own. */
static void write_after_free(void)
{
	struct pair pair = pair_make(rig, NULL);
	struct buffer from = buffer_make(rig->pd, LENGTH, ACCESS_ALL);
	struct buffer stale = { .data = must_make(malloc(LARGE)), .length = LARGE };
	struct work write;
	void *fresh;

	stale.mr = must_make(ibv_reg_mr(rig->pd, stale.data, LARGE, ACCESS_ALL));
	write = work_between(IBV_WR_RDMA_WRITE, &from, &stale, 0, LENGTH);
	free(stale.data);
	fresh = memset(must_make(malloc(LARGE)), 1, LARGE);
	must(run_work(&pair.a, write));
	bytes_check(fresh, LARGE, 1);
	free(fresh);
	must(ibv_dereg_mr(stale.mr));
	buffer_free(&from);
	pair_free(&pair);
}

int main(int argc, char **argv)
{
	const char *mistake = argc > 1 ? argv[1] : "";
	char *volatile block = must_make(malloc(1));

	rig = rig_open();
	twice_at_once(transfer);
	write_after_free();
	if (!strcmp(mistake, "overflow"))
		block[1] = 0;
	if (!strcmp(mistake, "crash"))
		*(volatile char *)(uintptr_t)argc = 0;
	if (!strcmp(mistake, "race"))
		twice_at_once(race);
	for (int i = 0; !strcmp(mistake, "leak") && i < 100; i++)
		block = malloc(1);
	free(block);
	rig_close(rig);
	puts("done");
	return 0;
}
