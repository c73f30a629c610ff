/* SPDX-License-Identifier: MIT */
/*
 * What a card needs, and a program on the model would never miss. The expected values are those of
 * libmlx5 and of Linux's mlx5_ib, written out, so that they do not follow a mistake in our tables.
 */
#include <stdlib.h>

#include "hca/eq.h"
#include "tests/support/check.h"
#include "verbs/wqe.h"

#define FENCE_BITS 0xe0
#define SMALL_FENCE 0x20
#define SELECTS_READ 0x2
#define SELECTS_ATOMIC 0x4
#define SELECTS_WRITE 0x8

static uint32_t selected; /* by the latest RTS2RTS_QP */

/* An event that the card has written and the event thread has not come to: others alone get it. */
static _Thread_local struct {
	bool with_next_qp, unread;
	struct prm_eqe eqe;
} stale;

typeof(hca_exec) __real_hca_exec, __wrap_hca_exec;
typeof(hca_exec_ring) __real_hca_exec_ring, __wrap_hca_exec_ring;
typeof(eq_pop) __real_eq_pop, __wrap_eq_pop;

int __wrap_hca_exec(struct hca *hca, enum prm_command opcode, void *in, size_t inlen, void *out,
		    size_t outlen)
{
	if (opcode == PRM_CMD_OP_RTS2RTS_QP)
		selected = prm_get(rts2rts_qp_in, (struct prm_rts2rts_qp_in *)in, opt_param_mask);
	return __real_hca_exec(hca, opcode, in, inlen, out, outlen);
}

static void write_error_event(uint32_t qpn)
{
	prm_set(eqe, &stale.eqe, type, PRM_EVENT_TYPE_WQ_CATAS_ERROR);
	prm_set(eqe_qp_srq, (struct prm_eqe_qp_srq *)prm_bytes(eqe, &stale.eqe, data), qp_srq_n,
		qpn);
	stale.unread = true;
}

int __wrap_hca_exec_ring(struct hca *hca, enum prm_command opcode, void *in, size_t inlen,
			 const struct dma_buffer *ring, void *out, size_t outlen)
{
	int error = __real_hca_exec_ring(hca, opcode, in, inlen, ring, out, outlen);

	if (opcode == PRM_CMD_OP_CREATE_QP && stale.with_next_qp) {
		stale.with_next_qp = false;
		write_error_event(prm_get(create_qp_out, (struct prm_create_qp_out *)out, qpn));
	}
	return error;
}

bool __wrap_eq_pop(struct eq *eq, struct prm_eqe *eqe)
{
	if (!stale.unread)
		return __real_eq_pop(eq, eqe);
	stale.unread = false;
	*eqe = stale.eqe;
	return true;
}

static struct hca *hca_of(const struct rig *rig)
{
	return to_context(rig->context)->hca;
}

static const struct prm_wqe_ctrl *next_wqe(const struct end *end)
{
	const struct send_queue *sq = &to_qp(end->qp)->sq;

	return sq_entry(sq, sq->block);
}

/* The emulated VFIO finds work without a doorbell, so the test stands in for the UAR here. */
static void the_plain_path_stores_each_doorbell_in_alternate_registers(void **state)
{
	static _Alignas(512) uint64_t uar[2][256 / sizeof(uint64_t)];
	struct pair pair = pair_make(*state, NULL);
	struct qp *qp = to_qp(pair.a.qp);

	assert_int_equal(qp->sq.doorbell_toggle, sizeof(uar[0]));
	qp->sq.doorbell = (uintptr_t)uar;
	for (uint32_t i = 0; i < 3; i++) {
		struct ibv_send_wr *bad, wr = { .opcode = IBV_WR_RDMA_WRITE };
		const struct prm_wqe_ctrl *wqe = next_wqe(&pair.a);

		memset(uar, 0, sizeof(uar));
		must(post_send_plain(pair.a.qp, &wr, &bad));
		assert_int_equal(be64toh(uar[i % 2][0]) >> 8,
				 ((uint64_t)i << 8 | 0x08) << 24 | pair.a.qp->qp_num);
		assert_memory_equal(uar[i % 2], wqe, sizeof(uint64_t));
		assert_int_equal(uar[!(i % 2)][0], 0);
		assert_int_equal(prm_get(qp_record, qp->record, send_counter), i + 1);
	}
	pair_free(&pair);
}

/* Runs an empty write, by either interface, and gives the fence that its WQE had. */
static unsigned int fence_of_next_write(struct end *end, bool batch)
{
	const struct prm_wqe_ctrl *wqe = next_wqe(end);

	if (batch) {
		ibv_wr_start(end->qpx);
		end->qpx->wr_id = 0;
		end->qpx->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_rdma_write(end->qpx, 0, 0);
		ibv_wr_set_sge_list(end->qpx, 0, NULL);
		must(ibv_wr_complete(end->qpx));
	} else {
		post_work(end, (struct work){ .opcode = IBV_WR_RDMA_WRITE });
	}
	expect_completion(end->send_cq, 0, IBV_WC_SUCCESS);
	return prm_get(wqe_ctrl, wqe, fm_ce_se) & FENCE_BITS;
}

/* A card, unlike the model, starts a request while the UMR before it is still changing the key. */
static void only_the_request_after_a_umr_is_fenced(void **state)
{
	struct rig *rig = *state;
	struct pair pair =
		pair_make(rig, &(struct qp_options){ .send_ops = IBV_QP_EX_WITH_RDMA_WRITE });
	struct buffer buffer = buffer_make(rig->pd, 64, ACCESS_ALL);
	struct ibv_mw *mw = must_make(ibv_alloc_mw(rig->pd, IBV_MW_TYPE_1));
	struct ibv_mw_bind bind = {
		.send_flags = IBV_SEND_SIGNALED,
		.bind_info = { buffer.mr, (uintptr_t)buffer.data, 64, IBV_ACCESS_REMOTE_READ },
	};

	assert_int_equal(fence_of_next_write(&pair.a, false), 0);
	for (int batch = 0; batch < 2; batch++) {
		must(ibv_bind_mw(pair.a.qp, mw, &bind));
		expect_completion(pair.a.send_cq, 0, IBV_WC_SUCCESS);
		assert_int_equal(fence_of_next_write(&pair.a, batch), SMALL_FENCE);
		assert_int_equal(fence_of_next_write(&pair.a, batch), 0);
	}
	must(ibv_dealloc_mw(mw));
	buffer_free(&buffer);
	pair_free(&pair);
}

static uint32_t selected_by_access(struct rig *rig, enum ibv_qp_type type)
{
	struct pair pair = pair_make(rig, &(struct qp_options){ .type = type });
	struct ibv_qp_attr attr = { .qp_access_flags = ACCESS_REMOTE };

	selected = 0;
	must(ibv_modify_qp(pair.a.qp, &attr, IBV_QP_ACCESS_FLAGS));
	pair_free(&pair);
	return selected;
}

static void uc_selects_neither_reads_nor_atomics(void **state)
{
	assert_int_equal(selected_by_access(*state, IBV_QPT_UC), SELECTS_WRITE);
	assert_int_equal(selected_by_access(*state, IBV_QPT_RC),
			 SELECTS_WRITE | SELECTS_READ | SELECTS_ATOMIC);
}

/* The card's field is a logarithm, and so cannot say "none". */
static void a_responder_without_resources_refuses_reads_and_atomics(void **state)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_READ,
						      IBV_WR_ATOMIC_FETCH_AND_ADD };
	struct rig *rig = *state;
	struct buffer near = buffer_make(rig->pd, 8, ACCESS_ALL);
	struct buffer far = buffer_make(rig->pd, 8, ACCESS_ALL);

	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		struct pair pair = pair_make(rig, NULL);
		struct ibv_qp_attr attr;
		int mask;

		end_move(&pair.b, IBV_QPS_RESET);
		end_move(&pair.b, IBV_QPS_INIT);
		mask = end_transition(&pair.b, IBV_QPS_RTR, &attr);
		attr.max_dest_rd_atomic = 0;
		must(ibv_modify_qp(pair.b.qp, &attr, mask));
		end_move(&pair.b, IBV_QPS_RTS);

		pattern_fill(near.data, 8, i);
		must(run_work(&pair.a, work_between(IBV_WR_RDMA_WRITE, &near, &far, 0, 8)));
		memset(near.data, 0, 8);
		assert_int_equal(run_work(&pair.a, work_between(opcodes[i], &near, &far, 0, 8)),
				 IBV_WC_REM_INV_REQ_ERR);
		bytes_check(near.data, 8, 0);
		pattern_check(far.data, 8, i);
		pair_free(&pair);
	}
	buffer_free(&near);
	buffer_free(&far);
}

/* The model is slow to give a number out again. Firmware does so at once. */
static void an_event_for_a_numbers_last_owner_does_not_reach_the_next(void **state)
{
	struct rig *rig = *state;
	struct end end;

	stale.with_next_qp = true;
	end = end_make(rig, NULL);
	assert_false(stale.with_next_qp);
	hca_flush_events(hca_of(rig));
	assert_false(readable_within(rig->context->async_fd, 0));

	write_error_event(end.qp->qp_num);
	hca_flush_events(hca_of(rig));
	assert_ptr_equal(wait_async_event(rig->context, IBV_EVENT_QP_FATAL).element.qp, end.qp);
	end_free(&end);
}

static void a_datagram_completes_with_its_service_level(void **state)
{
	struct rig *rig = *state;
	struct ibv_cq_init_attr_ex init = { .cqe = 4, .wc_flags = IBV_WC_EX_WITH_SL };
	struct ibv_cq_ex *cq = must_make(ibv_create_cq_ex(rig->context, &init));
	struct pair pair = pair_make(
		rig, &(struct qp_options){ .type = IBV_QPT_UD, .recv_cq = ibv_cq_ex_to_cq(cq) });
	struct buffer buffer = buffer_make(rig->pd, GRH_SIZE, ACCESS_ALL);
	struct ibv_ah_attr path = end_path(&pair.a);

	path.sl = 11;
	must(ibv_destroy_ah(pair.a.ah));
	pair.a.ah = must_make(ibv_create_ah(rig->pd, &path));
	for (int i = 0; i < 2; i++) {
		post_receive(&pair.b, 0, buffer_sge(&buffer, 0, GRH_SIZE));
		must(run_work(&pair.a, (struct work){ .opcode = IBV_WR_SEND }));
	}
	assert_int_equal(expect_completion(pair.b.recv_cq, 0, IBV_WC_SUCCESS).sl, 11);
	for (struct wait wait = { 0 }; ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 });)
		keep_waiting(&wait, "the second datagram");
	assert_int_equal(ibv_wc_read_sl(cq), 11);
	ibv_end_poll(cq);
	buffer_free(&buffer);
	pair_free(&pair);
	must(ibv_destroy_cq(ibv_cq_ex_to_cq(cq)));
}

/* The codes are those of ib_to_mlx5_rate_map() in Linux. */
static void the_static_rate_reaches_paths_and_address_handles(void **state)
{
	static const struct {
		enum ibv_rate rate;
		uint32_t code;
	} rates[] = {
		{ IBV_RATE_MAX, 0 },	  { IBV_RATE_2_5_GBPS, 7 }, { IBV_RATE_10_GBPS, 8 },
		{ IBV_RATE_40_GBPS, 12 }, { IBV_RATE_25_GBPS, 2 },  { IBV_RATE_100_GBPS, 3 }
	};
	struct rig *rig = *state;

	prm_set(cmd_hca_cap, &hca_of(rig)->caps.general, stat_rate_support, 0xffff);
	for (size_t i = 0; i < ARRAY_SIZE(rates); i++) {
		struct end end = end_make(rig, NULL);
		struct ibv_qp_init_attr init;
		struct ibv_qp_attr attr;
		struct prm_qpc qpc;
		struct ibv_ah *ah;
		int mask;

		end.peer = end_address(&end);
		end_move(&end, IBV_QPS_INIT);
		mask = end_transition(&end, IBV_QPS_RTR, &attr);
		attr.ah_attr.static_rate = rates[i].rate;
		must(ibv_modify_qp(end.qp, &attr, mask));
		must(qp_read_context(to_qp(end.qp), &qpc));
		assert_int_equal(
			prm_get(ads, prm_child(qpc, &qpc, primary_address_path), stat_rate),
			rates[i].code);

		ah = must_make(ibv_create_ah(rig->pd, &attr.ah_attr));
		assert_int_equal(prm_get(av, &to_ah(ah)->av, stat_rate), rates[i].code);
		must(ibv_destroy_ah(ah));

		must(ibv_query_qp(end.qp, &attr, IBV_QP_AV, &init));
		assert_int_equal(attr.ah_attr.static_rate, rates[i].rate);
		end_free(&end);
	}
}

#define on_a_card(test) cmocka_unit_test_setup_teardown(test, rig_setup, rig_teardown)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		on_a_card(the_plain_path_stores_each_doorbell_in_alternate_registers),
		on_a_card(only_the_request_after_a_umr_is_fenced),
		on_a_card(uc_selects_neither_reads_nor_atomics),
		on_a_card(a_responder_without_resources_refuses_reads_and_atomics),
		on_a_card(an_event_for_a_numbers_last_owner_does_not_reach_the_next),
		on_a_card(a_datagram_completes_with_its_service_level),
		on_a_card(the_static_rate_reaches_paths_and_address_handles),
	};

	must(setenv("BAREVERBS_LINK", "ib", true));
	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
