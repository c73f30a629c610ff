/* SPDX-License-Identifier: MIT */
/* Queues and keys that a program makes by DEVX: traffic on them, and paging on demand under them.
 */
#include <bareverbs.h>
#include <sys/mman.h>

#include "tests/direct/direct.h"
#include "tests/transports/inbox.h"

#define ON_DEMAND (ACCESS_ALL | IBV_ACCESS_ON_DEMAND)

/* Each message goes to pages that nothing has touched, and is too long for one packet. */
#define SPACING (4 * MIB)
#define LENGTH (2 * PAGE + 100)

static uint64_t faults(struct rig *rig)
{
	struct bareverbs_odp_counters counters;

	must(bareverbs_odp_query(rig->context, &counters, sizeof(counters)));
	return counters.faults;
}

static void expect_own(struct own_cq *cq, enum prm_cqe_opcode opcode, uint32_t index)
{
	const struct prm_cqe cqe = own_cq_wait(cq);

	assert_int_equal(prm_get(cqe, &cqe, opcode), opcode);
	assert_int_equal(prm_get(cqe, &cqe, wqe_counter), index);
}

/* A page fault uses a shared WQE up, and the program posts it again. */
static void receive_shared(struct own_rmp *rmp, struct own_cq *cq, struct ibv_sge sge,
			   unsigned int access)
{
	struct prm_cqe cqe;

	do {
		own_rmp_post(rmp, sge);
		cqe = own_cq_wait(cq);
		assert_int_equal(prm_get(cqe, &cqe, wqe_counter), rmp->posted - 1);
	} while (access == ON_DEMAND && prm_get(cqe, &cqe, opcode) == PRM_CQE_RESP_ERR &&
		 prm_get(cqe, &cqe, syndrome) == PRM_CQE_SYNDROME_REMOTE_ABORTED_ERR);
	assert_int_equal(prm_get(cqe, &cqe, opcode), PRM_CQE_RESP_SEND);
}

static void receive_around_a_cyclic_pool(struct rig *rig, bool basic, unsigned int access)
{
	const uint32_t count = access == ON_DEMAND ? 2 : 3 << LOG_OWN_QUEUE_SIZE;
	const size_t spacing = access == ON_DEMAND ? SPACING : LENGTH;
	struct buffer from = buffer_make(rig->pd, LENGTH, 0);
	struct buffer to = buffer_make(rig->pd, count * spacing, access);
	struct own_cq cq = own_cq_make(rig->context);
	struct own_rmp rmp = own_rmp_make(rig, basic);
	struct own_qp qp = own_qp_make(rig, &cq, rmp.number);
	struct end peer = end_make(rig, NULL);

	own_qp_connect(&qp, &peer);
	for (uint32_t i = 0; i < count; i++) {
		pattern_fill(from.data, LENGTH, i);
		post_work(&peer, work_between(IBV_WR_SEND, &from, &from, 0, LENGTH));
		receive_shared(&rmp, &cq, buffer_sge(&to, i * spacing, LENGTH), access);
		expect_completion(peer.send_cq, 0, IBV_WC_SUCCESS);
		pattern_check(to.data + i * spacing, LENGTH, i);
	}
	end_free(&peer);
	own_qp_free(&qp);
	own_rmp_free(&rmp);
	own_cq_free(&cq);
	buffer_free(&to);
	buffer_free(&from);
}

static void a_cyclic_pool_is_taken_in_order(void **state)
{
	receive_around_a_cyclic_pool(*state, false, ACCESS_ALL);
	receive_around_a_cyclic_pool(*state, true, ACCESS_ALL);
}

static void a_pool_receives_on_demand(void **state)
{
	const uint64_t before = faults(*state);

	receive_around_a_cyclic_pool(*state, false, ON_DEMAND);
	receive_around_a_cyclic_pool(*state, true, ON_DEMAND);
	assert_true(faults(*state) >= before + 2);
}

static void a_queue_pair_sends_and_receives_on_demand(void **state)
{
	struct rig *rig = *state;
	struct buffer pinned = buffer_make(rig->pd, LENGTH, ACCESS_ALL);
	struct buffer paged = buffer_make(rig->pd, 2 * SPACING, ON_DEMAND);
	struct own_cq cq = own_cq_make(rig->context);
	struct own_qp qp = own_qp_make(rig, &cq, 0);
	struct end peer = end_make(rig, NULL);
	const uint64_t before = faults(rig);

	own_qp_connect(&qp, &peer);
	pattern_fill(paged.data, LENGTH, 1);
	post_receive(&peer, 7, buffer_sge(&pinned, 0, LENGTH));
	own_qp_send(&qp, buffer_sge(&paged, 0, LENGTH));
	expect_own(&cq, PRM_CQE_REQ, 0);
	expect_completion(peer.recv_cq, 7, IBV_WC_SUCCESS);
	pattern_check(pinned.data, LENGTH, 1);

	mlx5dv_set_data_seg((void *)qp.memory.ring, LENGTH, paged.mr->lkey,
			    (uintptr_t)paged.data + SPACING);
	__atomic_store_n((uint32_t *)qp.memory.record, htobe32(1), __ATOMIC_RELEASE);
	assert_int_equal(run_work(&peer, work_between(IBV_WR_SEND, &pinned, &pinned, 0, LENGTH)),
			 IBV_WC_SUCCESS);
	expect_own(&cq, PRM_CQE_RESP_SEND, 0);
	pattern_check(paged.data + SPACING, LENGTH, 1);
	assert_true(faults(rig) >= before + 2);

	end_free(&peer);
	own_qp_free(&qp);
	own_cq_free(&cq);
	buffer_free(&paged);
	buffer_free(&pinned);
}

/* As under Linux: the command names its umem, and leaves out the bits that say so. */
static struct own_rmp xrc_srq_make(struct rig *rig, struct own_cq *cq, struct ibv_qp *receiver)
{
	struct own_rmp srq = { ring_memory_make(rig->context),
			       .stride = 2 * sizeof(struct prm_wqe_data) };
	struct prm_create_xrc_srq_in in = { 0 };
	struct prm_create_xrc_srq_out out;
	struct prm_xrc_srqc *srqc = prm_child(create_xrc_srq_in, &in, xrc_srq_context_entry);
	struct prm_query_qp_in query = { 0 };
	struct prm_query_qp_out qp;

	prm_set(query_qp_in, &query, qpn, receiver->qp_num);
	must(mlx5dv_devx_qp_query(receiver, command(&query, PRM_CMD_OP_QUERY_QP), sizeof(query),
				  &qp, sizeof(qp)));
	srq.memory.ring += PAGE;
	for (uint32_t i = 0; i < 1U << LOG_OWN_QUEUE_SIZE; i++)
		prm_set(wqe_srq_next,
			(struct prm_wqe_srq_next *)(srq.memory.ring + (size_t)i * srq.stride),
			next_wqe_index, (i + 1) % (1U << LOG_OWN_QUEUE_SIZE));
	prm_set(xrc_srqc, srqc, xrcd, prm_get(qpc, prm_child(query_qp_out, &qp, qpc), xrcd));
	prm_set(xrc_srqc, srqc, pd, pd_number(rig->pd));
	prm_set(xrc_srqc, srqc, cqn, cq->number);
	prm_set(xrc_srqc, srqc, log_xrc_srq_size, LOG_OWN_QUEUE_SIZE);
	prm_set(xrc_srqc, srqc, log_rq_stride, 1);
	prm_set(xrc_srqc, srqc, dbr_umem_id, srq.memory.umem->umem_id);
	prm_set64(xrc_srqc, srqc, dbr_addr, RING_SIZE);
	prm_set(create_xrc_srq_in, &in, xrc_srq_umem_id, srq.memory.umem->umem_id);
	prm_set64(create_xrc_srq_in, &in, xrc_srq_umem_offset, PAGE);
	srq.object = create_object(rig->context, CREATE_XRC_SRQ, &in, &out);
	srq.number = prm_get(create_xrc_srq_out, &out, xrc_srqn);
	return srq;
}

static void receive_in_an_xrc_srq(struct rig *rig, unsigned int access)
{
	struct buffer from = buffer_make(rig->pd, LENGTH, 0);
	struct buffer to = buffer_make(rig->pd, 2 * SPACING, access);
	struct ibv_xrcd *xrcd = xrcd_make(rig);
	struct pair pair = { xrc_sender_make(rig, NULL), xrc_receiver_make(rig, xrcd, NULL) };
	struct own_cq cq = own_cq_make(rig->context);
	struct own_rmp srq = xrc_srq_make(rig, &cq, pair.b.qp);

	pair_connect(&pair);
	for (uint32_t i = 0; i < 2; i++) {
		pattern_fill(from.data, LENGTH, i);
		post_to(&pair.a, srq.number, work_between(IBV_WR_SEND, &from, &from, 0, LENGTH));
		receive_shared(&srq, &cq, buffer_sge(&to, i * SPACING, LENGTH), access);
		expect_completion(pair.a.send_cq, 0, IBV_WC_SUCCESS);
		pattern_check(to.data + i * SPACING, LENGTH, i);
	}
	pair_free(&pair);
	srq.memory.ring -= PAGE;
	own_rmp_free(&srq);
	own_cq_free(&cq);
	must(ibv_close_xrcd(xrcd));
	buffer_free(&to);
	buffer_free(&from);
}

static void an_xrc_srq_need_only_name_its_umem(void **state)
{
	receive_in_an_xrc_srq(*state, ACCESS_ALL);
}

static void an_xrc_srq_receives_on_demand(void **state)
{
	const uint64_t before = faults(*state);

	receive_in_an_xrc_srq(*state, ON_DEMAND);
	assert_true(faults(*state) > before);
}

static void a_payload_in_a_completion_needs_its_page_only_at_the_poll(void **state)
{
	struct rig *rig = *state;
	struct scene s = scene_make(rig, NULL, PAGE);
	struct buffer paged = buffer_make(rig->pd, PAGE, ON_DEMAND);
	const uint64_t before = faults(rig);

	scene_send(&s, scene_work(&s, IBV_WR_SEND, 0, 20), buffer_sge(&paged, 3, 100));
	pattern_check(paged.data + 3, 20, LOCAL_SEED);
	assert_int_equal(faults(rig), before);

	must(munmap(paged.data, PAGE));
	post_receive(&s.b, 1, buffer_sge(&paged, 3, 100));
	must(run_work(&s.a, scene_work(&s, IBV_WR_SEND, 0, 20)));
	expect_completion(s.b.recv_cq, 1, IBV_WC_LOC_PROT_ERR);
	buffer_free(&paged);
	scene_free(&s);
}

static void write_through(struct scene *s, const struct prm_create_mkey_out *key, uint64_t address,
			  const uint8_t *memory)
{
	struct work work = scene_work(s, IBV_WR_RDMA_WRITE, 0, LENGTH);

	work.rkey = prm_get(create_mkey_out, key, mkey_index) << 8;
	work.remote = address;
	assert_int_equal(run_work(&s->a, work), IBV_WC_SUCCESS);
	pattern_check(memory, LENGTH, LOCAL_SEED);
}

/* As UCX makes for atomics: entries of 2 GiB, under a key that starts a few bytes later. */
static void write_through_shifted_key(struct rig *rig, unsigned int access)
{
	const uint64_t size = 2 * GIB, shift = 24;
	struct scene s = scene_make(rig, NULL, LENGTH);
	struct buffer under = buffer_make(rig->pd, LENGTH, access);
	const uint64_t address = (uintptr_t)under.data, base = align_down(address, size);
	struct {
		struct prm_create_mkey_in head;
		struct mlx5_wqe_data_seg entries[2];
	} in = { 0 };
	struct prm_mkc *mkc = describe_key(rig, &in.head, PRM_MKC_ACCESS_MODE_KSM, base + shift,
					   address + LENGTH - base);
	struct prm_create_mkey_out out;
	struct mlx5dv_devx_obj *key;

	prm_set(mkc, mkc, log_page_size, log2_up(size));
	prm_set(mkc, mkc, translations_octword_size, ARRAY_SIZE(in.entries));
	prm_set(create_mkey_in, &in.head, translations_octword_actual_size, ARRAY_SIZE(in.entries));
	for (size_t i = 0; i < ARRAY_SIZE(in.entries); i++)
		mlx5dv_set_data_seg(&in.entries[i], 0, under.mr->lkey, base + i * size);
	key = create_object(rig->context, CREATE_MKEY, &in, &out);
	write_through(&s, &out, address + shift, under.data);
	must(mlx5dv_devx_obj_destroy(key));
	buffer_free(&under);
	scene_free(&s);
}

static void a_key_of_fixed_entries_counts_from_its_start(void **state)
{
	write_through_shifted_key(*state, ACCESS_ALL);
}

static void such_a_key_pages_on_demand(void **state)
{
	const uint64_t before = faults(*state);

	write_through_shifted_key(*state, ON_DEMAND);
	assert_true(faults(*state) > before);
}

static void a_key_need_only_name_its_umem(void **state)
{
	struct rig *rig = *state;
	struct scene s = scene_make(rig, NULL, LENGTH);
	struct ring_memory memory = ring_memory_make(rig->context);
	struct prm_create_mkey_in in = { 0 };
	struct prm_create_mkey_out out;
	struct mlx5dv_devx_obj *key;

	describe_key(rig, &in, PRM_MKC_ACCESS_MODE_MTT, 0, RING_SIZE);
	prm_set(create_mkey_in, &in, mkey_umem_id, memory.umem->umem_id);
	key = create_object(rig->context, CREATE_MKEY, &in, &out);
	write_through(&s, &out, 10, memory.ring + 10);
	must(mlx5dv_devx_obj_destroy(key));
	ring_memory_free(&memory);
	scene_free(&s);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_cyclic_pool_is_taken_in_order),
		cmocka_unit_test(a_pool_receives_on_demand),
		cmocka_unit_test(a_queue_pair_sends_and_receives_on_demand),
		cmocka_unit_test(an_xrc_srq_need_only_name_its_umem),
		cmocka_unit_test(an_xrc_srq_receives_on_demand),
		cmocka_unit_test(a_payload_in_a_completion_needs_its_page_only_at_the_poll),
		cmocka_unit_test(a_key_of_fixed_entries_counts_from_its_start),
		cmocka_unit_test(such_a_key_pages_on_demand),
		cmocka_unit_test(a_key_need_only_name_its_umem),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
