/* SPDX-License-Identifier: MIT */
/* Page faults: what their events say, what waits for them, and how they end. */
#include "expect.h"

#define LENGTH (16 * PAGE)
#define PAGES_PER_UMR 8
#define PRESENT (PRM_MTT_PERM_READ | PRM_MTT_PERM_WRITE)
#define A_WHILE (10 * NS_PER_MS)

struct fault {
	struct node *node;
	uint32_t type, token, queue;
};

/* Sets the first or second eight pages of @region, through a list that the UMR points to. */
static void set_pages(struct node *node, const struct region *region, uint32_t half,
		      unsigned int permission)
{
	struct rig_qp *qp = rig_qp(node, OPTIONS(.service = PRM_QP_ST_REG_UMR));
	uint64_t iova = board_alloc(node->board, PAGE);
	be64 *list = board_at(node->board, iova);
	uint32_t key =
		rig_key(node, &(struct key_options){ PRM_MKC_ACCESS_MODE_PA, .endless = true });

	for (uint64_t i = 0; i < PAGES_PER_UMR; i++)
		store_be64(&list[i],
			   (region->iova + (half * PAGES_PER_UMR + i) * PAGE) | permission);
	rig_connect(qp, qp);
	rig_post_umr(qp, &(struct umr){ region->key, PRM_UMR_CHECK_FREE, .offset = 4 * half,
					.octwords = 4, .pointer = { iova, 64, key, NULL } });
	expect_sent(qp);
}

static const void *next_fault(struct node *node, unsigned int subtype)
{
	const struct prm_eqe *eqe;

	rig_run(A_WHILE);
	eqe = rig_next_event(node, &node->faults);
	assert_non_null(eqe);
	assert_int_equal(prm_get(eqe, eqe, sub_type), subtype);
	assert_null(rig_next_event(node, &node->faults));
	return prm_bytes(eqe, eqe, data);
}

static struct fault expect_wqe_fault(struct node *node, uint32_t type, uint32_t queue,
				     uint16_t index, uint32_t committed)
{
	const struct prm_eqe_wqe_fault *data = next_fault(node, PRM_PFAULT_SUBTYPE_WQE);

	assert_int_equal(prm_get(eqe_wqe_fault, data, type), type);
	assert_int_equal(prm_get(eqe_wqe_fault, data, wq_number), queue);
	assert_int_equal(prm_get(eqe_wqe_fault, data, wqe_index), index);
	assert_int_equal(prm_get(eqe_wqe_fault, data, bytes_committed), committed);
	return (struct fault){ node, type, prm_get(eqe_wqe_fault, data, token), queue };
}

static struct fault expect_rdma_fault(bool write, struct mmu_segment target, uint32_t committed)
{
	const struct prm_eqe_rdma_fault *data = next_fault(rig.b, PRM_PFAULT_SUBTYPE_RDMA);
	uint32_t type = PRM_PFAULT_RDMA | (write ? PRM_PFAULT_WRITE : 0);
	uint32_t token = prm_get(eqe_rdma_fault, data, token);

	assert_int_equal(prm_get(eqe_rdma_fault, data, type), type);
	assert_int_equal(prm_get(eqe_rdma_fault, data, r_key), target.key);
	assert_int_equal(prm_get64(eqe_rdma_fault, data, rdma_va), target.address);
	assert_int_equal(prm_get(eqe_rdma_fault, data, rdma_op_len), target.length);
	assert_int_equal(prm_get(eqe_rdma_fault, data, bytes_committed), committed);
	return (struct fault){ rig.b, type, token, token };
}

static int resume(struct fault fault, bool error)
{
	struct prm_page_fault_resume_in in = {};
	struct prm_page_fault_resume_out out;
	int status;

	prm_set(page_fault_resume_in, &in, error, error);
	prm_set(page_fault_resume_in, &in, page_fault_type, fault.type);
	prm_set(page_fault_resume_in, &in, token, fault.token);
	prm_set(page_fault_resume_in, &in, wq_number, fault.queue);
	status = board_call(fault.node->board, PAGE_FAULT_RESUME, 0, &in, &out);
	rig_run(A_WHILE);
	return status;
}

static void serve(struct fault fault, const struct region *region, uint32_t half)
{
	set_pages(fault.node, region, half, PRESENT);
	expect_ok(resume(fault, false));
}

static void a_requester_stalls_twice_in_one_message(void **state)
{
	for (int reads = 0; reads < 2; reads++) {
		struct pair pair = rig_pair(rig.b, OPTIONS(.retries = NONE));
		struct region *near = rig_absent_region(rig.a, LENGTH);
		struct region *far = rig_region(rig.b, LENGTH, ALL_RIGHTS);
		uint32_t type = reads ? PRM_WQE_PF_TYPE_REQ_READ_OR_ATOMIC
				      : PRM_WQE_PF_TYPE_REQ_SEND_OR_WRITE;

		rig_post(pair.from, WORK(NOP, .unsignaled = true));
		rig_post(pair.from,
			 &(struct work){ reads ? PRM_OPCODE_RDMA_READ : PRM_OPCODE_RDMA_WRITE,
					 .local = { whole(near) }, .remote = whole(far) });
		for (uint32_t half = 0; half < 2; half++) {
			struct fault fault = expect_wqe_fault(rig.a, type, pair.from->number, 1,
							      half * LENGTH / 2);

			/* Neither present pages nor the passing of time-outs move it. */
			set_pages(rig.a, near, half, PRESENT);
			rig_run(10 * NS_PER_S);
			expect_nothing(pair.from);
			expect_ok(resume(fault, false));
		}
		expect_sent(pair.from);
		assert_memory_equal(near->bytes, far->bytes, LENGTH);
	}
}

static void a_responder_is_not_ready_until_it_is_resumed(void **state)
{
	struct pair pair = rig_pair(rig.b, USUAL), other = rig_pair(rig.b, USUAL);
	struct region *near = rig_region(rig.a, LENGTH, 0), *far = rig_absent_region(rig.b, LENGTH);

	rig_post(pair.from, WORK(RDMA_WRITE, .local = { whole(near) }, .remote = whole(far)));
	for (uint32_t half = 0; half < 2; half++) {
		struct fault fault = expect_rdma_fault(true, whole(far), half * LENGTH / 2);

		set_pages(rig.b, far, half, PRESENT);
		rig_post(other.from,
			 WORK(RDMA_WRITE, .local = { part(near, 0, 8) }, .remote = whole(far)));
		rig_run(A_WHILE);
		expect_sent(other.from);
		expect_nothing(pair.from);
		expect_ok(resume(fault, false));
	}
	expect_sent(pair.from);
	assert_memory_equal(near->bytes, far->bytes, LENGTH);
	assert_true(counter(rig.b, rnr_naks) > 0);
}

static void a_read_faults_in_mid_message(void **state)
{
	struct pair pair = rig_pair(rig.b, USUAL);
	struct region *near = rig_region(rig.a, LENGTH, ALL_RIGHTS);
	struct region *far = rig_absent_region(rig.b, LENGTH);

	set_pages(rig.b, far, 0, PRM_MTT_PERM_READ);
	rig_post(pair.from, WORK(RDMA_READ, .local = { whole(near) }, .remote = whole(far)));
	rig_post(pair.from, WORK(RDMA_WRITE, .remote = whole(far)));
	serve(expect_rdma_fault(false, whole(far), LENGTH / 2), far, 1);
	expect_sent(pair.from);
	expect_sent(pair.from);
	assert_memory_equal(near->bytes, far->bytes, LENGTH);
}

static void a_read_only_page_faults_for_an_atomic_which_then_happens_once(void **state)
{
	struct pair pair = rig_pair(rig.b, USUAL);
	struct region *near = rig_absent_region(rig.a, LENGTH),
		      *far = rig_absent_region(rig.b, LENGTH);
	uint64_t before = *(uint64_t *)far->bytes;

	set_pages(rig.b, far, 0, PRM_MTT_PERM_READ);
	rig_post(pair.from, WORK(ATOMIC_FA, .operand = 1, .local = { part(near, 0, 8) },
				 .remote = whole(far)));
	serve(expect_rdma_fault(true, part(far, 0, 8), 0), far, 0);
	serve(expect_wqe_fault(rig.a, PRM_WQE_PF_TYPE_REQ_READ_OR_ATOMIC, pair.from->number, 0, 0),
	      near, 0);
	expect_sent(pair.from);
	assert_int_equal(*(uint64_t *)near->bytes, before);
	assert_int_equal(*(uint64_t *)far->bytes, before + 1);

	/* A translation lasts until a UMR removes it. */
	set_pages(rig.b, far, 0, 0);
	rig_post(pair.from, WORK(RDMA_READ, .local = { part(near, 0, 8) }, .remote = whole(far)));
	expect_rdma_fault(false, part(far, 0, 8), 0);
}

static void a_cold_receive_needs_rnr_retries(void **state)
{
	struct region *near = rig_region(rig.a, LENGTH, 0), *far = rig_absent_region(rig.b, LENGTH);
	struct pair pair = rig_pair(rig.b, OPTIONS(.rnr_retries = NONE));

	rig_receive(pair.to, whole(far));
	rig_post(pair.from, WORK(SEND, .local = { whole(near) }));
	expect_wqe_fault(rig.b, PRM_WQE_PF_TYPE_RESP, pair.to->number, 0, 0);
	expect_send_error(pair.from, RNR_RETRY_EXC_ERR);

	pair = rig_pair(rig.b, USUAL);
	rig_receive(pair.to, whole(far));
	rig_post(pair.from, WORK(SEND, .local = { whole(near) }));
	for (uint32_t half = 0; half < 2; half++)
		serve(expect_wqe_fault(rig.b, PRM_WQE_PF_TYPE_RESP, pair.to->number, 0,
				       half * LENGTH / 2),
		      far, half);
	expect_sent(pair.from);
	expect_received(pair.to, SEND);
	assert_memory_equal(near->bytes, far->bytes, LENGTH);
}

static void a_fault_uses_up_an_srq_entry(void **state)
{
	struct rig_srq *srq = rig_srq(rig.b);
	struct pair pair = rig_pair(rig.b, OPTIONS(.srq = srq));
	struct region *near = rig_region(rig.a, 100, 0), *far = rig_absent_region(rig.b, LENGTH);
	const struct prm_cqe *cqe;

	rig_post_shared(srq, whole(far));
	rig_post(pair.from, WORK(SEND, .local = { whole(near) }));
	serve(expect_wqe_fault(rig.b, PRM_WQE_PF_TYPE_RMP, srq->number, 0, 0), far, 0);
	cqe = expect_receive_error(pair.to, REMOTE_ABORTED_ERR);
	assert_int_equal(prm_get(cqe, cqe, vendor_err_synd), PRM_CQE_VENDOR_SYNDROME_ODP_PFAULT);
	expect_nothing(pair.from);

	rig_post_shared(srq, whole(far));
	rig_run(A_WHILE);
	expect_sent(pair.from);
	expect_received(pair.to, SEND);
	assert_memory_equal(near->bytes, far->bytes, 100);
}

static void a_fault_that_cannot_be_served_fails_the_work(void **state)
{
	struct region *cold_near = rig_absent_region(rig.a, LENGTH),
		      *near = rig_region(rig.a, 8, ALL_RIGHTS);
	struct region *cold_far = rig_absent_region(rig.b, LENGTH);
	struct pair pair = rig_pair(rig.b, USUAL);

	rig_post(pair.from, WORK(SEND, .local = { whole(cold_near) }));
	resume(expect_wqe_fault(rig.a, PRM_WQE_PF_TYPE_REQ_SEND_OR_WRITE, pair.from->number, 0, 0),
	       true);
	expect_send_error(pair.from, LOCAL_PROT_ERR);

	for (int write = 0; write < 2; write++) {
		pair = rig_pair(rig.b, USUAL);
		rig_post(pair.from,
			 &(struct work){ write ? PRM_OPCODE_RDMA_WRITE : PRM_OPCODE_RDMA_READ,
					 .local = { whole(near) }, .remote = whole(cold_far) });
		resume(expect_rdma_fault(write, part(cold_far, 0, 8), 0), true);
		expect_send_error(pair.from, REMOTE_ACCESS_ERR);
	}

	pair = rig_pair(rig.b, USUAL);
	rig_receive(pair.to, whole(cold_far));
	rig_post(pair.from, WORK(SEND, .local = { whole(near) }));
	resume(expect_wqe_fault(rig.b, PRM_WQE_PF_TYPE_RESP, pair.to->number, 0, 0), true);
	expect_send_error(pair.from, REMOTE_OP_ERR);
	expect_receive_error(pair.to, LOCAL_PROT_ERR);
}

static void only_the_advertised_uses_fault(void **state)
{
	struct region *near = rig_absent_region(rig.a, LENGTH),
		      *far = rig_absent_region(rig.b, LENGTH);
	struct pair pair = rig_pair(rig.b, OPTIONS(.service = PRM_QP_ST_UC));

	rig_post(pair.from, WORK(SEND, .local = { whole(near) }));
	expect_send_error(pair.from, LOCAL_PROT_ERR);

	pair = rig_pair(rig.b, OPTIONS(.service = PRM_QP_ST_UD));
	rig_receive(pair.to, whole(far));
	rig_post(pair.from, WORK(SEND, .to = pair.to, .local = { part(near, 0, 8) }));
	serve(expect_wqe_fault(rig.a, PRM_WQE_PF_TYPE_REQ_SEND_OR_WRITE, pair.from->number, 0, 0),
	      near, 0);
	expect_sent(pair.from);
	expect_receive_error(pair.to, LOCAL_PROT_ERR);
	assert_int_equal(counter(rig.b, page_faults), 0);
}

static void a_null_entry_faults_under_the_top_key(void **state)
{
	struct prm_query_special_contexts_in in = {};
	struct prm_query_special_contexts_out out = {};
	struct region *near = rig_region(rig.a, 200, 0), *far = rig_region(rig.b, 100, ALL_RIGHTS);
	struct mmu_segment target = { GIB - 100, 200, 0, NULL };
	struct pair pair = rig_pair(rig.b, USUAL);
	struct prm_wqe_data list[2] = {};

	expect_ok(board_call(rig.b->board, QUERY_SPECIAL_CONTEXTS, 0, &in, &out));
	put_segment(&list[0],
		    (struct mmu_segment){ far->address - target.address, 0, far->key, NULL });
	prm_set(wqe_data, &list[1], lkey, prm_get(query_special_contexts_out, &out, null_mkey));
	target.key =
		rig_key(rig.b, &(struct key_options){ PRM_MKC_ACCESS_MODE_KSM, ALL_RIGHTS, 30,
						      .endless = true, .list = list, .listed = 2 });
	rig_post(pair.from, WORK(RDMA_WRITE, .local = { part(near, 0, 100) }, .remote = target));
	expect_sent(pair.from);
	assert_memory_equal(far->bytes, near->bytes, 100);
	rig_post(pair.from, WORK(RDMA_WRITE, .local = { whole(near) }, .remote = target));
	expect_rdma_fault(true, target, 0);
}

static void a_resume_must_match_but_may_come_late(void **state)
{
	struct pair pair = rig_pair(rig.b, USUAL);
	struct fault fault, wrong;

	rig_post(pair.from, WORK(SEND, .local = { whole(rig_absent_region(rig.a, LENGTH)) }));
	fault = expect_wqe_fault(rig.a, PRM_WQE_PF_TYPE_REQ_SEND_OR_WRITE, pair.from->number, 0, 0);
	wrong = fault;
	wrong.queue++;
	expect_status(resume(wrong, false), BAD_PARAM_ERR);
	expect_violation(rig.a->board, "is resumed as");

	expect_ok(board_do(rig.a->board, 2ERR_QP, pair.from->number));
	expect_send_error(pair.from, WR_FLUSH_ERR);
	expect_ok(resume(fault, false));
	expect_ok(board_do(rig.a->board, DESTROY_QP, pair.from->number));
	expect_ok(resume(fault, true));
}

/* If it took its turn after theirs, one fault on each of N QPs would cost N times N. */
static void a_umr_does_not_wait_behind_busy_queue_pairs(void **state)
{
	struct region *region = rig_region(rig.a, PAGE, ALL_RIGHTS);
	struct rig_qp *umr = rig_qp(rig.a, OPTIONS(.service = PRM_QP_ST_REG_UMR));
	struct pair pairs[40];

	rig_connect(umr, umr);
	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++)
		pairs[i] = rig_pair(rig.a, USUAL);
	rig_run(0);
	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++)
		rig_post(pairs[i].from, WORK(SEND, .local = { whole(region) }));
	rig_post_umr(umr, &(struct umr){ .key = region->key });
	model_progress(rig.a->model, rig_now());
	assert_non_null(rig_poll(umr->cq));
	assert_in_range(counter(rig.a, rnr_naks), 0, ARRAY_SIZE(pairs) / 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_requester_stalls_twice_in_one_message),
		TEST(a_responder_is_not_ready_until_it_is_resumed),
		TEST(a_read_faults_in_mid_message),
		TEST(a_read_only_page_faults_for_an_atomic_which_then_happens_once),
		TEST(a_cold_receive_needs_rnr_retries),
		TEST(a_fault_uses_up_an_srq_entry),
		TEST(a_fault_that_cannot_be_served_fails_the_work),
		TEST(only_the_advertised_uses_fault),
		TEST(a_null_entry_faults_under_the_top_key),
		TEST(a_resume_must_match_but_may_come_late),
		TEST(a_umr_does_not_wait_behind_busy_queue_pairs),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
