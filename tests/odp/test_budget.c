/* SPDX-License-Identifier: MIT */
/* Regions far larger than what may be pinned: eviction, faulting ahead, and rivals for room. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "tests/odp/stage.h"

/* The same proportion of memory to budget, on a machine that cannot afford the whole sweep. */
static size_t budget(void)
{
	return max_u64(scaled(32) * MIB, 2 * MIB);
}

static int open_with_budget(void **state)
{
	char text[32];

	snprintf(text, sizeof(text), "%zu MiB", budget() / MIB);
	must(setenv("BAREVERBS_ODP_BUDGET", text, true));
	return rig_setup(state);
}

static struct buffer reserve(struct stage *stage, size_t length)
{
	struct buffer buffer = { .length = length };

	buffer.data = mmap(NULL, length, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	assert_ptr_not_equal(buffer.data, MAP_FAILED);
	buffer.mr = must_make(ibv_reg_mr(stage->rig->pd, buffer.data, length, ACCESS_ODP));
	return buffer;
}

static void release(struct buffer *buffer)
{
	must(ibv_dereg_mr(buffer->mr));
	must(munmap(buffer->data, buffer->length));
}

static void registering_64_gib_pins_nothing(void **state)
{
	struct stage *stage = *state;
	struct buffer first = reserve(stage, PAGE), huge;
	const uint64_t left = vfio_mappings_left();
	unsigned char present[256];

	huge = reserve(stage, 64 * GIB);
	assert_int_equal(counters_now(stage).resident_bytes, 0);
	assert_int_equal(vfio_mappings_left(), left);
	for (size_t at = 0; at < huge.length; at += GIB) {
		must(mincore(huge.data + at, sizeof(present) * PAGE, present));
		bytes_check(present, sizeof(present), 0);
	}

	write_and_check(stage, huge.mr->rkey, huge.data, PAGE, 1);
	write_and_check(stage, huge.mr->rkey, huge.data + 33 * GIB, PAGE, 2);
	write_and_check(stage, huge.mr->rkey, huge.data + huge.length - PAGE, PAGE, 3);
	assert_int_equal(counters_now(stage).resident_bytes, 3 * PAGE);
	release(&huge);
	release(&first);
}

/* Each piece is checked, and given back to the system, well after it has been evicted. */
static void a_sweep_of_2_gib_stays_within_32_mib(void **state)
{
	const size_t lag = 2 * budget(), step = SCRATCH_SIZE;
	struct stage *stage = *state;
	struct buffer odp = reserve(stage, scaled(2048) * MIB);

	for (size_t at = 0; at < odp.length + lag; at += step) {
		if (at < odp.length) {
			pattern_fill(stage->scratch.data, step, at);
			must(rdma(stage, IBV_WR_RDMA_WRITE, odp.mr->rkey, (uintptr_t)odp.data + at,
				  step));
			assert_in_range(counters_now(stage).resident_bytes, 1, budget());
		}
		if (at >= lag) {
			pattern_check(odp.data + at - lag, step, at - lag);
			must(madvise(odp.data + at - lag, step, MADV_DONTNEED));
		}
	}
	assert_in_range(since_mark(stage, evictions), odp.length / budget() / 2, UINT32_MAX);
	assert_int_equal(since_mark(stage, pages), odp.length / PAGE);
	release(&odp);
}

static void one_message_may_be_larger_than_the_budget(void **state)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_SEND,
						      IBV_WR_RDMA_READ };
	struct stage *stage = *state;
	const size_t length = budget() * 3 / 2;
	struct buffer near = reserve(stage, length), far = reserve(stage, length);

	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		const bool read = opcodes[i] == IBV_WR_RDMA_READ;

		pattern_fill((read ? far : near).data, length, i);
		if (opcodes[i] == IBV_WR_SEND)
			post_receive(&stage->pair.b, 0, buffer_sge(&far, 0, length));
		must(run_work(&stage->pair.a, work_between(opcodes[i], &near, &far, 0, length)));
		pattern_check((read ? near : far).data, length, i);
		assert_in_range(counters_now(stage).resident_bytes, 1, budget());
	}
	release(&near);
	release(&far);
}

static void many_queue_pairs_share_the_budget(void **state)
{
	enum { PAIRS = 16 };
	struct stage *stage = *state;
	const size_t length = budget() / 4;
	struct buffer from = reserve(stage, PAIRS * length), to = reserve(stage, PAIRS * length);
	struct pair pairs[PAIRS];

	pattern_fill(from.data, from.length, 1);
	for (size_t i = 0; i < PAIRS; i++)
		pairs[i] = pair_make(stage->rig, NULL);
	for (size_t i = 0; i < PAIRS; i++)
		post_work(&pairs[i].a,
			  work_between(IBV_WR_RDMA_WRITE, &from, &to, i * length, length));
	for (size_t i = 0; i < PAIRS; i++) {
		expect_completion(pairs[i].a.send_cq, 0, IBV_WC_SUCCESS);
		pair_free(&pairs[i]);
	}
	pattern_check(to.data, to.length, 1);
	release(&from);
	release(&to);
}

static void a_stream_faults_ahead_and_scattered_access_does_not(void **state)
{
	const size_t step = 64 * KIB, steps = 64;
	struct stage *stage = *state;
	struct buffer odp = reserve(stage, 3 * steps * step);

	for (size_t i = 0; i < steps; i++)
		write_and_check(stage, odp.mr->rkey, odp.data + (steps + 2 * i + 1) * step, step,
				i);
	assert_int_equal(since_mark(stage, pages), steps * step / PAGE);

	stage_mark(stage);
	for (size_t i = 0; i < steps; i++)
		write_and_check(stage, odp.mr->rkey, odp.data + i * step, step, i);
	assert_in_range(since_mark(stage, faults), 1, steps / 4);
	release(&odp);
}

static void faulting_ahead_stops_at_the_end_of_the_mapping(void **state)
{
	const size_t step = 64 * KIB, length = 8 * step;
	struct stage *stage = *state;
	struct buffer odp = reserve(stage, 2 * length);

	assert_ptr_not_equal(mmap(odp.data + length, length, PROT_READ | PROT_WRITE,
				  MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
			     MAP_FAILED);
	for (size_t at = 0; at < length; at += step)
		write_and_check(stage, odp.mr->rkey, odp.data + at, step, at);
	assert_int_equal(counters_now(stage).resident_bytes, length);
	release(&odp);
}

static void advice_beyond_the_budget_maps_what_fits(void **state)
{
	struct stage *stage = *state;
	struct buffer odp = reserve(stage, 4 * budget());

	must(advise(odp.mr, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH,
		    (uintptr_t)odp.data, odp.length));
	assert_int_equal(counters_now(stage).resident_bytes, budget());
	write_and_check(stage, odp.mr->rkey, odp.data, SCRATCH_SIZE, 1);
	assert_int_equal(since_mark(stage, faults), 0);
	release(&odp);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		staged_test(registering_64_gib_pins_nothing),
		staged_test(a_sweep_of_2_gib_stays_within_32_mib),
		staged_test(one_message_may_be_larger_than_the_budget),
		staged_test(many_queue_pairs_share_the_budget),
		staged_test(a_stream_faults_ahead_and_scattered_access_does_not),
		staged_test(faulting_ahead_stops_at_the_end_of_the_mapping),
		staged_test(advice_beyond_the_budget_maps_what_fits),
	};

	return run_tests_matching(argc, argv, tests, open_with_budget, rig_teardown);
}
