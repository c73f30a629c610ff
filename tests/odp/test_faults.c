/* SPDX-License-Identifier: MIT */
/* Every kind of work faults in the pages that it touches; what cannot be served is an error. */
#include <string.h>
#include <sys/mman.h>

#include "tests/odp/stage.h"

#define FLUSH IBV_ADVISE_MR_FLAG_FLUSH

static struct buffer cold(struct stage *stage, size_t pages)
{
	return buffer_make(stage->rig->pd, pages * PAGE, ACCESS_ODP);
}

static void capabilities_name_what_works(void **state)
{
	const struct stage *stage = *state;
	struct ibv_device_attr_ex device;

	must(ibv_query_device_ex(stage->rig->context, NULL, &device));
	assert_int_equal(device.odp_caps.general_caps, IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT);
	assert_int_equal(device.odp_caps.per_transport_caps.rc_odp_caps,
			 IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_WRITE |
				 IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC |
				 IBV_ODP_SUPPORT_SRQ_RECV);
	assert_true(device.odp_caps.per_transport_caps.ud_odp_caps & IBV_ODP_SUPPORT_SEND);
	assert_int_equal(device.odp_caps.per_transport_caps.uc_odp_caps, 0);
}

static void each_transfer_faults_both_ends_once(void **state)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE,
						      IBV_WR_RDMA_READ };
	const size_t offset = PAGE + 100, length = 3 * PAGE;
	struct stage *stage = *state;

	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		struct buffer near = cold(stage, 8), far = cold(stage, 8);
		uint8_t *from = (opcodes[i] == IBV_WR_RDMA_READ ? far : near).data;
		uint8_t *to = (opcodes[i] == IBV_WR_RDMA_READ ? near : far).data;

		for (int warm = 0; warm < 2; warm++) {
			stage_mark(stage);
			pattern_fill(from + offset, length, i + warm);
			if (opcodes[i] == IBV_WR_SEND)
				post_receive(&stage->pair.b, 1, buffer_sge(&far, offset, length));
			must(run_work(&stage->pair.a,
				      work_between(opcodes[i], &near, &far, offset, length)));
			if (opcodes[i] == IBV_WR_SEND)
				expect_completion(stage->pair.b.recv_cq, 1, IBV_WC_SUCCESS);
			pattern_check(to + offset, length, i + warm);
			bytes_check(to, offset, 0);
			assert_int_equal(since_mark(stage, pages), warm ? 0 : 2 * 4);
			assert_int_equal(since_mark(stage, faults) == 0, warm);
		}
		buffer_free(&near);
		buffer_free(&far);
	}
}

static void an_atomic_that_faults_is_applied_once(void **state)
{
	struct stage *stage = *state;
	struct buffer near = cold(stage, 2), far = cold(stage, 2);
	struct work add = work_between(IBV_WR_ATOMIC_FETCH_AND_ADD, &near, &far, 0, 8);
	struct work swap = work_between(IBV_WR_ATOMIC_CMP_AND_SWP, &near, &far, PAGE, 8);

	/* Every byte is the same, so the card's byte order does not matter. */
	memset(far.data, 1, 2 * PAGE);
	add.compare_add = swap.compare_add = 0x0101010101010101;
	swap.swap = 0x0707070707070707;
	must(run_work(&stage->pair.a, add));
	must(run_work(&stage->pair.a, swap));
	bytes_check(far.data, 8, 2);
	bytes_check(far.data + PAGE, 8, 7);
	bytes_check(near.data, 8, 1);
	bytes_check(near.data + PAGE, 8, 1);
	assert_int_equal(since_mark(stage, pages), 4);
	buffer_free(&near);
	buffer_free(&far);
}

static void a_datagram_is_sent_from_cold_memory(void **state)
{
	struct stage *stage = *state;
	struct pair pair = pair_make(stage->rig, &(struct qp_options){ .type = IBV_QPT_UD });
	struct buffer from = cold(stage, 2);

	pattern_fill(from.data + PAGE - 100, 200, 1);
	post_receive(&pair.b, 1, buffer_sge(&stage->scratch, 0, GRH_SIZE + 200));
	must(run_work(&pair.a, work_between(IBV_WR_SEND, &from, NULL, PAGE - 100, 200)));
	expect_completion(pair.b.recv_cq, 1, IBV_WC_SUCCESS);
	pattern_check(stage->scratch.data + GRH_SIZE, 200, 1);
	assert_int_equal(since_mark(stage, pages), 2);
	pair_free(&pair);
	buffer_free(&from);
}

/* The card uses up a shared entry when it faults, and says so in a completion of its own. */
static void a_shared_receive_that_faults_completes_once(void **state)
{
	enum { COUNT = 6 };
	struct stage *stage = *state;
	struct ibv_srq_init_attr attr = { .attr = { .max_wr = COUNT, .max_sge = 1 } };
	struct ibv_srq *srq = must_make(ibv_create_srq(stage->rig->pd, &attr));
	struct pair pair = pair_make(stage->rig, &(struct qp_options){ .srq = srq });
	struct buffer to = cold(stage, 2 * COUNT);
	unsigned int seen = 0;

	for (unsigned int i = 0; i < COUNT; i++)
		post_receive(&pair.b, i, buffer_sge(&to, 2 * i * PAGE, 2 * PAGE));
	for (unsigned int i = 0; i < COUNT; i++) {
		struct ibv_wc wc;

		pattern_fill(stage->scratch.data, 2 * PAGE, i);
		post_work(&pair.a, work_between(IBV_WR_SEND, &stage->scratch, NULL, 0, 2 * PAGE));

		/* It is this poll that gives such entries back. */
		wc = wait_completion(pair.b.recv_cq);
		expect_completion(pair.a.send_cq, 0, IBV_WC_SUCCESS);
		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		assert_in_range(wc.wr_id, 0, COUNT - 1);
		pattern_check(to.data + 2 * wc.wr_id * PAGE, 2 * PAGE, i);
		seen |= 1U << wc.wr_id;
	}
	assert_int_equal(seen, (1U << COUNT) - 1);
	expect_no_completion(pair.b.recv_cq);
	pair_free(&pair);
	must(ibv_destroy_srq(srq));
	buffer_free(&to);
}

static void a_cold_receiver_needs_a_sender_that_retries(void **state)
{
	struct stage *stage = *state;
	struct pair pair = pair_make(stage->rig, &(struct qp_options){ .no_rnr_retry = true });
	const struct work send = work_between(IBV_WR_SEND, &stage->scratch, NULL, 0, PAGE);
	struct buffer to = cold(stage, 2);

	post_receive(&pair.b, 1, buffer_sge(&to, 0, PAGE));
	assert_int_equal(run_work(&pair.a, send), IBV_WC_RNR_RETRY_EXC_ERR);

	pair_connect(&pair);
	must(advise(to.mr, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, FLUSH, (uintptr_t)to.data + PAGE,
		    PAGE));
	pattern_fill(stage->scratch.data, PAGE, 1);
	post_receive(&pair.b, 2, buffer_sge(&to, PAGE, PAGE));
	must(run_work(&pair.a, send));
	expect_completion(pair.b.recv_cq, 2, IBV_WC_SUCCESS);
	pattern_check(to.data + PAGE, PAGE, 1);
	pair_free(&pair);
	buffer_free(&to);
}

/* Requests of three blocks each start, in turn, at every place in the ring. */
static void a_list_that_wraps_the_ring_is_read_whole(void **state)
{
	enum { SGES = 9, ROUNDS = 16 };
	struct stage *stage = *state;
	struct pair pair = pair_make(stage->rig, &(struct qp_options){ .depth = 4, .sges = SGES });
	struct buffer from = cold(stage, SGES),
		      pinned = buffer_make(stage->rig->pd, SGES * PAGE, 0);
	struct ibv_sge sges[SGES];
	struct ibv_send_wr *bad, wr = { .sg_list = sges,
					.num_sge = SGES,
					.opcode = IBV_WR_RDMA_WRITE,
					.send_flags = IBV_SEND_SIGNALED };

	wr.wr.rdma.remote_addr = (uintptr_t)stage->scratch.data;
	wr.wr.rdma.rkey = stage->scratch.mr->rkey;
	for (unsigned int round = 0; round < ROUNDS; round++) {
		for (unsigned int i = 0; i < SGES; i++) {
			const struct buffer *source = i % 3 == 1 ? &pinned : &from;

			sges[i] = buffer_sge(source, i * PAGE, PAGE / 2);
			pattern_fill(source->data + i * PAGE, PAGE / 2, round * SGES + i);
		}
		must(bareverbs_odp_invalidate(stage->rig->context, from.data, from.length));
		must(ibv_post_send(pair.a.qp, &wr, &bad));
		expect_completion(pair.a.send_cq, 0, IBV_WC_SUCCESS);
		for (unsigned int i = 0; i < SGES; i++)
			pattern_check(stage->scratch.data + i * PAGE / 2, PAGE / 2,
				      round * SGES + i);
	}
	assert_int_equal(since_mark(stage, pages), ROUNDS * 6);
	pair_free(&pair);
	buffer_free(&from);
	buffer_free(&pinned);
}

static void a_region_may_have_any_iova(void **state)
{
	const size_t length = 4 * PAGE;
	const uint64_t iovas[] = {
		0, 7, 100, GIB - PAGE - 1, (UINT64_C(1) << 63) + 100, UINT64_MAX - length
	};
	struct stage *stage = *state;

	for (size_t i = 0; i < ARRAY_SIZE(iovas); i++) {
		uint8_t *data = pages_make(length + PAGE);
		struct ibv_mr *mr = must_make(
			ibv_reg_mr_iova2(stage->rig->pd, data + 100, length, iovas[i], ACCESS_ODP));

		pattern_fill(stage->scratch.data, length, i);
		must(rdma(stage, IBV_WR_RDMA_WRITE, mr->rkey, iovas[i], length));
		pattern_check(data + 100, length, i);
		bytes_check(data, 100, 0);
		bytes_check(data + 100 + length, PAGE - 100, 0);
		assert_int_equal(rdma(stage, IBV_WR_RDMA_WRITE, mr->rkey, iovas[i] + length - 1, 2),
				 IBV_WC_REM_ACCESS_ERR);
		must(ibv_dereg_mr(mr));
		pages_free(data, length + PAGE);
	}
}

static void impossible_ranges_are_refused(void **state)
{
	struct ibv_pd *pd = ((struct stage *)*state)->rig->pd;
	void *data = pages_make(PAGE);

	assert_refused(ibv_reg_mr(pd, data, SIZE_MAX - 1, ACCESS_ODP), EINVAL);
	assert_refused(ibv_reg_mr_iova2(pd, data, PAGE, UINT64_MAX - 1, ACCESS_ODP), EINVAL);
	assert_refused(ibv_reg_mr_iova2(pd, NULL, SIZE_MAX, PAGE, ACCESS_ODP), EINVAL);
	pages_free(data, PAGE);
}

static void the_implicit_region_reaches_stack_heap_and_mappings(void **state)
{
	struct stage *stage = *state;
	struct ibv_mr *mr = implicit_make(stage->rig->pd);
	uint8_t stack[300], *heap = test_malloc(5000), *mapped = pages_make(2 * GIB);
	uint8_t *boundary = (uint8_t *)align_up((uintptr_t)mapped + PAGE, GIB);

	write_and_check(stage, mr->rkey, stack, sizeof(stack), 1);
	write_and_check(stage, mr->rkey, heap, 5000, 2);
	write_and_check(stage, mr->rkey, boundary - 1000, 2000, 3);
	assert_int_equal(rdma(stage, IBV_WR_RDMA_READ, mr->rkey, PAGE, 8), IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(rdma(stage, IBV_WR_RDMA_READ, mr->rkey, UINT64_C(1) << 60, 8),
			 IBV_WC_REM_ACCESS_ERR);
	must(ibv_dereg_mr(mr));
	test_free(heap);
	pages_free(mapped, 2 * GIB);
}

static void missing_memory_fails_the_work_and_nothing_else(void **state)
{
	struct stage *stage = *state;
	struct buffer odp = cold(stage, 3);

	must(mprotect(odp.data + PAGE, PAGE, PROT_NONE));
	assert_int_equal(
		rdma(stage, IBV_WR_RDMA_WRITE, odp.mr->rkey, (uintptr_t)odp.data, 2 * PAGE),
		IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(run_work(&stage->pair.a,
				  work_between(IBV_WR_RDMA_WRITE, &odp, &stage->scratch, PAGE, 8)),
			 IBV_WC_LOC_PROT_ERR);
	assert_int_equal(since_mark(stage, failed_faults), 2);

	pair_connect(&stage->pair);
	must(mprotect(odp.data + PAGE, PAGE, PROT_READ | PROT_WRITE));
	write_and_check(stage, odp.mr->rkey, odp.data, 3 * PAGE, 1);
	buffer_free(&odp);
}

static void read_only_pages_are_upgraded_once_they_are_writable(void **state)
{
	struct stage *stage = *state;
	struct buffer odp = cold(stage, 4);

	pattern_fill(odp.data, odp.length, 1);
	must(mprotect(odp.data, odp.length, PROT_READ));
	read_and_check(stage, odp.mr->rkey, odp.data, odp.length);
	assert_int_equal(
		rdma(stage, IBV_WR_RDMA_WRITE, odp.mr->rkey, (uintptr_t)odp.data + PAGE, 8),
		IBV_WC_REM_ACCESS_ERR);
	pattern_check(odp.data, odp.length, 1);

	read_and_check(stage, odp.mr->rkey, odp.data, odp.length);
	must(mprotect(odp.data, odp.length, PROT_READ | PROT_WRITE));
	write_and_check(stage, odp.mr->rkey, odp.data + PAGE, PAGE, 2);
	read_and_check(stage, odp.mr->rkey, odp.data, odp.length);
	buffer_free(&odp);
}

/* A pin for reading alone would land on the zero page. */
static void a_store_after_a_read_of_untouched_memory_is_seen(void **state)
{
	struct stage *stage = *state;
	struct buffer odp =
		buffer_make(stage->rig->pd, PAGE, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_ON_DEMAND);

	read_and_check(stage, odp.mr->rkey, odp.data, PAGE);
	pattern_fill(odp.data, PAGE, 1);
	read_and_check(stage, odp.mr->rkey, odp.data, PAGE);
	assert_int_equal(rdma(stage, IBV_WR_RDMA_WRITE, odp.mr->rkey, (uintptr_t)odp.data, 8),
			 IBV_WC_REM_ACCESS_ERR);
	buffer_free(&odp);
}

static void advice_maps_pages_so_that_nothing_faults(void **state)
{
	struct stage *stage = *state;

	for (uint32_t flags = 0; flags <= FLUSH; flags++) {
		struct buffer odp = cold(stage, 8);
		struct wait wait = { 0 };

		stage_mark(stage);
		must(advise(odp.mr, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, flags,
			    (uintptr_t)odp.data + PAGE + 1, 4 * PAGE));
		while (!flags && since_mark(stage, pages) < 5)
			keep_waiting(&wait, "the advice to be followed");
		assert_int_equal(since_mark(stage, pages), 5);
		write_and_check(stage, odp.mr->rkey, odp.data + PAGE, 5 * PAGE, 1);
		assert_int_equal(since_mark(stage, faults), 0);
		buffer_free(&odp);
	}
}

static void advice_without_faults_takes_only_present_pages(void **state)
{
	struct stage *stage = *state;
	struct buffer odp = cold(stage, 8);

	odp.data[PAGE] = odp.data[2 * PAGE] = odp.data[7 * PAGE] = 1;
	must(advise(odp.mr, IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, FLUSH, (uintptr_t)odp.data,
		    odp.length));
	assert_int_equal(since_mark(stage, pages), 3);
	read_and_check(stage, odp.mr->rkey, odp.data + PAGE, 2 * PAGE);
	read_and_check(stage, odp.mr->rkey, odp.data + 7 * PAGE, PAGE);
	assert_int_equal(since_mark(stage, faults), 0);
	buffer_free(&odp);
}

static void bad_advice_is_refused(void **state)
{
	const enum ibv_advise_mr_advice write = IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
	struct stage *stage = *state;
	struct buffer odp = cold(stage, 2);
	struct buffer constant = buffer_make(stage->rig->pd, PAGE, IBV_ACCESS_ON_DEMAND);
	struct ibv_pd *other = must_make(ibv_alloc_pd(stage->rig->context));
	struct ibv_sge range = buffer_sge(&odp, 0, PAGE);

	assert_int_equal(advise(odp.mr, write, FLUSH, range.addr + 1, 2 * PAGE), EFAULT);
	assert_int_equal(advise(odp.mr, write, FLUSH, range.addr - 1, 2), EFAULT);
	must(advise(odp.mr, write, 0, range.addr - 1, 2));
	assert_int_equal(advise(odp.mr, write, 2, range.addr, 1), EINVAL);
	assert_int_equal(advise(odp.mr, 9, FLUSH, range.addr, 1), EOPNOTSUPP);
	assert_int_equal(advise(constant.mr, write, FLUSH, (uintptr_t)constant.data, 1), EPERM);
	assert_int_equal(advise(stage->scratch.mr, write, 0, (uintptr_t)stage->scratch.data, 1),
			 ENOENT);
	assert_int_equal(ibv_advise_mr(other, write, FLUSH, &range, 1), EPERM);
	assert_int_equal(ibv_advise_mr(odp.mr->pd, write, FLUSH, &range, 0), EINVAL);
	assert_int_equal(since_mark(stage, pages), 0);
	must(ibv_dealloc_pd(other));
	buffer_free(&constant);
	buffer_free(&odp);
}

static void a_region_may_go_while_advice_about_it_waits(void **state)
{
	struct stage *stage = *state;

	for (size_t round = 0; round < scaled(50); round++) {
		struct buffer odp = cold(stage, 1024);

		must(advise(odp.mr, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, (uintptr_t)odp.data,
			    odp.length));
		buffer_free(&odp);
		assert_int_equal(counters_now(stage).resident_runs, 0);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		staged_test(capabilities_name_what_works),
		staged_test(each_transfer_faults_both_ends_once),
		staged_test(an_atomic_that_faults_is_applied_once),
		staged_test(a_datagram_is_sent_from_cold_memory),
		staged_test(a_shared_receive_that_faults_completes_once),
		staged_test(a_cold_receiver_needs_a_sender_that_retries),
		staged_test(a_list_that_wraps_the_ring_is_read_whole),
		staged_test(a_region_may_have_any_iova),
		staged_test(impossible_ranges_are_refused),
		staged_test(the_implicit_region_reaches_stack_heap_and_mappings),
		staged_test(missing_memory_fails_the_work_and_nothing_else),
		staged_test(read_only_pages_are_upgraded_once_they_are_writable),
		staged_test(a_store_after_a_read_of_untouched_memory_is_seen),
		staged_test(advice_maps_pages_so_that_nothing_faults),
		staged_test(advice_without_faults_takes_only_present_pages),
		staged_test(bad_advice_is_refused),
		staged_test(a_region_may_go_while_advice_about_it_waits),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
