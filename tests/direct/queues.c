/* SPDX-License-Identifier: MIT */
/* Queues and keys that a program makes by DEVX: traffic on them, and paging on demand under them.
 */
#include <bareverbs.h>

#include "tests/direct/direct.h"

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
		struct prm_cqe cqe;

		pattern_fill(from.data, LENGTH, i);
		post_work(&peer, work_between(IBV_WR_SEND, &from, &from, 0, LENGTH));

		/* A page fault uses a shared WQE up, and the program posts it again. */
		do {
			own_rmp_post(&rmp, buffer_sge(&to, i * spacing, LENGTH));
			cqe = own_cq_wait(&cq);
			assert_int_equal(prm_get(cqe, &cqe, wqe_counter), rmp.posted - 1);
		} while (access == ON_DEMAND && prm_get(cqe, &cqe, opcode) == PRM_CQE_RESP_ERR &&
			 prm_get(cqe, &cqe, syndrome) == PRM_CQE_SYNDROME_REMOTE_ABORTED_ERR);
		assert_int_equal(prm_get(cqe, &cqe, opcode), PRM_CQE_RESP_SEND);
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

static struct prm_mkc *describe_key(struct rig *rig, struct prm_create_mkey_in *in,
				    enum prm_access_mode mode, uint64_t start, uint64_t length)
{
	struct prm_mkc *mkc = prm_child(create_mkey_in, in, memory_key_mkey_entry);

	prm_set(mkc, mkc, access_mode_1_0, mode);
	prm_set(mkc, mkc, pd, pd_number(rig->pd));
	prm_set(mkc, mkc, qpn, prm_max(mkc, qpn));
	prm_set(mkc, mkc, lr, 1);
	prm_set(mkc, mkc, lw, 1);
	prm_set(mkc, mkc, rw, 1);
	prm_set64(mkc, mkc, start_addr, start);
	prm_set64(mkc, mkc, len, length);
	return mkc;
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
		cmocka_unit_test(a_key_of_fixed_entries_counts_from_its_start),
		cmocka_unit_test(such_a_key_pages_on_demand),
		cmocka_unit_test(a_key_need_only_name_its_umem),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
