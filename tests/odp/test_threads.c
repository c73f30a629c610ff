/* SPDX-License-Identifier: MIT */
/* Threads map, unmap, free and fork during traffic: nothing deadlocks, and nothing is stale. */
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/odp/stage.h"

#define LENGTH (3 * PAGE)

struct worker {
	struct stage *stage;
	struct ibv_mr *everything;
	void (*round)(struct worker *worker, uint64_t seed);
	uint8_t *own; /* LENGTH bytes that no other thread's mapping will take */
	pthread_t thread;
};

/* A stale translation would bring back an earlier round's bytes, or lose this one's. */
static void exchange(struct worker *worker, uint32_t key, uint8_t *data, uint64_t seed)
{
	pattern_fill(data, LENGTH, seed);
	read_and_check(worker->stage, key, data, LENGTH);
	write_and_check(worker->stage, key, data, LENGTH, ~seed);
}

/* These mappings merge with each other, and the threads keep getting each other's addresses. */
static void map_and_unmap(struct worker *worker, uint64_t seed)
{
	uint8_t *data =
		mmap(NULL, LENGTH, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	exchange(worker, worker->everything->rkey, data, seed);
	must(munmap(data, LENGTH));
}

static void replace_or_discard(struct worker *worker, uint64_t seed)
{
	exchange(worker, worker->everything->rkey, worker->own, seed);
	if (seed % 2)
		must(syscall(SYS_madvise, worker->own, LENGTH, MADV_DONTNEED));
	else
		assert_ptr_equal(mmap(worker->own, LENGTH, PROT_READ | PROT_WRITE,
				      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
				 worker->own);
}

/* A small block is trimmed off the heap with malloc's lock held; a large one is unmapped. */
static void free_while_registered(struct worker *worker, uint64_t seed)
{
	const size_t size = seed % 2 ? 200 * KIB : 64 * MIB;
	uint8_t *data = must_make(malloc(size));
	struct ibv_mr *mr = must_make(ibv_reg_mr(worker->stage->rig->pd, data, size, ACCESS_ODP));

	exchange(worker, mr->rkey, data + size - LENGTH, seed);
	free(data);
	malloc_trim(0);
	must(ibv_dereg_mr(mr));
}

/* fork() waits for malloc's locks, after whatever the library's own handlers have taken. */
static void fork_or_register(struct worker *worker, uint64_t seed)
{
	struct buffer pinned;
	pid_t child;

	if (seed % 8) {
		pinned = buffer_make(worker->stage->rig->pd, LENGTH, ACCESS_ALL);
		exchange(worker, pinned.mr->rkey, pinned.data, seed);
		buffer_free(&pinned);
		return;
	}
	child = fork();
	if (!child)
		_exit(0);
	assert_int_equal(waitpid(child, NULL, 0), child);
}

static void *work(void *argument)
{
	static atomic_uint_fast64_t workers;
	const uint64_t first = workers++ << 32;
	struct worker *worker = argument;

	for (uint64_t seed = first; seed < first + 10 + scaled(300); seed++)
		worker->round(worker, seed);
	return NULL;
}

static void changes_during_traffic_leave_nothing_stale_or_mapped(void **state)
{
	struct worker workers[] = {
		{ .round = map_and_unmap },	    { .round = map_and_unmap },
		{ .round = map_and_unmap },	    { .round = replace_or_discard },
		{ .round = free_while_registered }, { .round = free_while_registered },
		{ .round = fork_or_register },
	};
	struct stage *stage = *state;
	struct ibv_mr *everything = implicit_make(stage->rig->pd);
	uint64_t left;

	mallopt(M_MMAP_THRESHOLD, MIB);
	for (size_t i = 0; i < ARRAY_SIZE(workers); i++) {
		void *own_stage = stage->rig;

		stage_setup(&own_stage);
		workers[i].stage = own_stage;
		workers[i].everything = everything;
		workers[i].own = pages_make(LENGTH);
	}
	left = vfio_mappings_left();
	for (size_t i = 0; i < ARRAY_SIZE(workers); i++)
		must(pthread_create(&workers[i].thread, NULL, work, &workers[i]));
	for (size_t i = 0; i < ARRAY_SIZE(workers); i++) {
		must(pthread_join(workers[i].thread, NULL));
		pages_free(workers[i].own, LENGTH);
	}

	/* The implicit region is still there, but none of the memory that it reached is. */
	assert_int_equal(counters_now(stage).resident_runs, 0);
	assert_int_equal(since_mark(stage, failed_faults), 0);
	assert_in_range(since_mark(stage, invalidations), 4 * scaled(300), UINT32_MAX);
	assert_int_equal(vfio_mappings_left(), left);

	for (size_t i = 0; i < ARRAY_SIZE(workers); i++)
		stage_teardown(&(void *){ workers[i].stage });
	must(ibv_dereg_mr(everything));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		staged_test(changes_during_traffic_leave_nothing_stale_or_mapped),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
