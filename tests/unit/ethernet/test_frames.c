/* SPDX-License-Identifier: MIT */
/* Sending and receiving frames: offloads, striding, errors, and the states of the queues. */
#include <netinet/tcp.h>

#include "expect.h"

#define BOTH_CHECKSUMS (PRM_ETH_WQE_L3_CSUM | PRM_ETH_WQE_L4_CSUM)
#define CWR 0x80

static struct nic_sq *plain_sq(void)
{
	return nic_sq(rig.a, nic_domain(rig.a), NULL);
}

static void a_frame_arrives_whole_however_much_of_it_is_inline(void **state)
{
	const struct sample *sample = SAMPLE(.length = 150);
	struct nic_rq *rq = nic_listen(rig.b, PLAIN_RQ);
	struct nic_sq *sq = plain_sq();

	/* This goes round both rings. */
	for (uint32_t inlined = 0; inlined <= sample->length; inlined++) {
		uint16_t index = sq->ring.sent;

		nic_send(sq, SEND(sample, inlined));
		assert_int_equal(prm_get(cqe, expect_sent(&sq->ring), wqe_counter), index);
		assert_int_equal(prm_get(cqe, expect_frame(rq, sample), wqe_counter), inlined);
		nic_post(rq, 1);
	}
	assert_int_equal(counter(rig.a, tx_frames), sample->length + 1);
	assert_int_equal(counter(rig.b, rx_frames), sample->length + 1);
}

static void a_short_frame_is_padded_with_zeros(void **state)
{
	struct sample padded = *SAMPLE(.length = 1);
	struct nic_rq *rq = nic_listen(rig.b, PLAIN_RQ);
	struct nic_sq *sq = plain_sq();

	nic_send(sq, SEND(SAMPLE(.length = 100)));
	expect_received(rq, SEND);
	nic_send(sq, SEND(&padded));
	padded.length = 60;
	assert_true(eth_get(expect_frame(rq, &padded), l4_ok));
}

static void checksums_are_filled_in_only_when_asked_for(void **state)
{
	struct nic_rq *rq = nic_listen(rig.b, PLAIN_RQ);
	struct nic_sq *sq = plain_sq();

	for (unsigned int kind = 0; kind < 8; kind++) {
		struct packet_options options = { .ipv6 = kind & 1,
						  .tcp = kind & 2,
						  .length = 100 + kind / 4,
						  .no_checksums = true };
		const struct sample *blank = nic_sample(&options);

		nic_send(sq, SEND(blank));
		expect_frame(rq, blank);
		nic_send(sq, SEND(blank, .checksums = BOTH_CHECKSUMS));
		options.no_checksums = false;
		expect_frame(rq, nic_sample(&options));
	}
}

static void a_cqe_tells_what_the_frame_holds(void **state)
{
	struct nic_rq *rq = nic_listen(rig.b, PLAIN_RQ);
	struct sample frame = *SAMPLE(.tcp = true, .tcp_flags = TH_ACK, .length = 101);
	const struct prm_cqe *cqe;

	rig_run(12345);
	nic_inject(rig.b, &frame);
	cqe = expect_frame(rq, &frame);
	assert_true(eth_get(cqe, l3_ok) && eth_get(cqe, l4_ok));
	assert_int_equal(eth_get(cqe, l3_hdr_type), PRM_CQE_L3_HDR_TYPE_IPV4);
	assert_int_equal(eth_get(cqe, l4_hdr_type), PRM_CQE_L4_HDR_TYPE_TCP_ACK_AND_DATA);
	assert_int_equal(eth_get(cqe, check_sum), nic_sum(0, frame.bytes + 14, frame.length - 14));
	assert_int_equal(prm_get64(cqe, cqe, timestamp), rig_now());

	frame.bytes[frame.length - 1] ^= 1;
	nic_inject(rig.b, &frame);
	cqe = expect_frame(rq, &frame);
	assert_true(eth_get(cqe, l3_ok) && !eth_get(cqe, l4_ok));

	frame.bytes[frame.length - 1] ^= 1;
	frame.bytes[22]--; /* the TTL */
	nic_inject(rig.b, &frame);
	cqe = expect_frame(rq, &frame);
	assert_true(!eth_get(cqe, l3_ok) && eth_get(cqe, l4_ok));

	nic_inject(rig.b, SAMPLE(.ipv6 = true, .length = 30, .no_checksums = true));
	cqe = expect_received(rq, SEND);
	assert_false(eth_get(cqe, l4_ok));
	assert_int_equal(eth_get(cqe, l3_hdr_type), PRM_CQE_L3_HDR_TYPE_IPV6);
	assert_int_equal(eth_get(cqe, l4_hdr_type), PRM_CQE_L4_HDR_TYPE_UDP);
}

static void a_tag_is_inserted_and_stripped_unless_the_rq_keeps_it(void **state)
{
	const struct sample *plain = SAMPLE(.length = 90);
	struct nic_rq *rq = nic_listen(rig.b, PLAIN_RQ);
	struct nic_sq *sq = plain_sq();
	const struct prm_cqe *cqe;

	nic_send(sq, SEND(plain, .tag = 0xa123));
	cqe = expect_frame(rq, plain);
	assert_true(eth_get(cqe, vlan_stripped));
	assert_int_equal(eth_get(cqe, vlan_info), 0xa123);
	assert_int_equal(eth_get(cqe, check_sum),
			 nic_sum(0, plain->bytes + 14, plain->length - 14));

	rq = nic_listen(rig.b, RQ(.keep_tags = true));
	nic_send(sq, SEND(plain, .tag = 0xa123));
	assert_false(eth_get(expect_frame(rq, SAMPLE(.length = 90, .tag = 0xa123)), vlan_stripped));
}

/* The cable takes three frames at a time, so the WQE is put aside and taken up again. */
static void lso_makes_the_segments_that_a_tcp_would(void **state)
{
	const uint32_t mss = 1000, length = 40 * mss + 37, start = 0xfffff000;
	const struct region *data = rig_region(rig.a, length, 0);
	struct nic_sq *sq = plain_sq();

	rig.a->capacity = 3;
	for (int ipv6 = 0; ipv6 < 2; ipv6++) {
		struct nic_rq *rq = nic_listen(rig.b, PLAIN_RQ);
		const struct sample *headers =
			SAMPLE(.ipv6 = ipv6, .tcp = true, .id = 0xfffe, .sequence = start,
			       .tcp_flags = TH_ACK | TH_PUSH | TH_FIN | CWR, .no_checksums = true);

		nic_send(sq, SEND(headers, headers->length, data, PRM_OPCODE_LSO, .mss = mss));
		for (uint32_t i = 0, at = 0; at < length; i++, at += mss) {
			uint8_t flags = TH_ACK | (i ? 0 : CWR) |
					(at + mss >= length ? TH_PUSH | TH_FIN : 0);

			expect_frame(rq, SAMPLE(.ipv6 = ipv6, .tcp = true, .id = 0xfffe + i,
						.sequence = start + at, .tcp_flags = flags,
						.length = min_u64(mss, length - at),
						.payload = data->bytes + at));
		}
		expect_sent(&sq->ring);
		expect_nothing(&sq->ring);
		expect_nothing(rq);
	}
}

static void a_bad_wqe_fails_the_sq_until_it_is_reset(void **state)
{
	const struct sample *sample = SAMPLE(.tcp = true, .length = 100);
	struct sample runt = { .length = 13 };
	const struct {
		struct send send;
		uint8_t syndrome;
	} cases[] = {
		{ { sample, .bad_key = true }, PRM_CQE_SYNDROME_LOCAL_PROT_ERR },
		{ { &runt, .inlined = 0 }, PRM_CQE_SYNDROME_LOCAL_LENGTH_ERR },
		{ { sample, .opcode = PRM_OPCODE_RDMA_WRITE }, PRM_CQE_SYNDROME_LOCAL_QP_OP_ERR },
		{ { sample, .opcode = PRM_OPCODE_UMR }, PRM_CQE_SYNDROME_LOCAL_QP_OP_ERR },
		{ { sample, 54, .opcode = PRM_OPCODE_LSO }, PRM_CQE_SYNDROME_LOCAL_QP_OP_ERR },
		{ { sample, 50, .opcode = PRM_OPCODE_LSO, .mss = 9 },
		  PRM_CQE_SYNDROME_LOCAL_QP_OP_ERR },
	};
	struct nic_rq *rq = nic_listen(rig.b, PLAIN_RQ);
	struct nic_sq *sq = plain_sq();

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		nic_send(sq, &cases[i].send);
		nic_send(sq, SEND(sample));
		expect_entry(sq->ring.cq, PRM_CQE_REQ_ERR, cases[i].syndrome);
		expect_send_error(&sq->ring, WR_FLUSH_ERR);
		expect_nothing(rq);

		expect_status(nic_modify_sq(sq, PRM_SQC_STATE_RDY, PRM_SQC_STATE_RST),
			      BAD_RES_STATE_ERR);
		expect_status(nic_modify_sq(sq, PRM_SQC_STATE_ERR, PRM_SQC_STATE_RDY),
			      BAD_RES_STATE_ERR);
		expect_ok(nic_modify_sq(sq, PRM_SQC_STATE_ERR, PRM_SQC_STATE_RST));
		expect_ok(nic_modify_sq(sq, PRM_SQC_STATE_RST, PRM_SQC_STATE_RDY));
		sq->ring.sent = 0;
	}
	nic_send(sq, SEND(sample));
	expect_frame(rq, sample);
}

static void an_sq_keeps_to_its_inline_mode(void **state)
{
	struct prm_sqc context = {};
	struct nic_sq *sq;

	prm_set(sqc, &context, min_wqe_inline_mode, PRM_INLINE_MODE_L2);
	sq = nic_sq(rig.a, nic_domain(rig.a), &context);
	nic_send(sq, SEND(SAMPLE(.length = 100), 18));
	expect_sent(&sq->ring);
	nic_send(sq, SEND(SAMPLE(.length = 100)));
	expect_send_error(&sq->ring, LOCAL_QP_OP_ERR);
}

static uint32_t out_of_buffer(uint32_t set)
{
	struct prm_query_q_counter_in in = {};
	struct prm_query_q_counter_out out;

	prm_set(query_q_counter_in, &in, counter_set_id, set);
	expect_ok(board_call(rig.b->board, QUERY_Q_COUNTER, 0, &in, &out));
	return prm_get(query_q_counter_out, &out, out_of_buffer);
}

static void a_frame_with_no_buffer_or_too_small_a_one_is_lost_alone(void **state)
{
	const struct sample *fits = SAMPLE(.length = 100 - 42);
	struct nic_rq *rq;
	uint32_t set;

	expect_ok(board_make(rig.b->board, ALLOC_Q_COUNTER, &set));
	rq = nic_rq(rig.b, RQ(.buffer_size = 100, .counter_set = set));
	nic_catch_all(rig.b, nic_tir(rig.b, 0, rq, NULL));
	nic_inject(rig.b, fits);
	expect_nothing(rq);
	assert_int_equal(out_of_buffer(set), 1);

	nic_post(rq, 2);
	nic_inject(rig.b, SAMPLE(.length = 101 - 42));
	nic_inject(rig.b, fits);
	expect_receive_error(rq, LOCAL_LENGTH_ERR);
	expect_frame(rq, fits);
	assert_int_equal(counter(rig.b, frames_dropped), 2);
}

static void a_failed_rq_flushes_what_is_posted_then_and_later(void **state)
{
	struct nic_rq *rq = nic_rq(rig.b, PLAIN_RQ);

	nic_catch_all(rig.b, nic_tir(rig.b, 0, rq, NULL));
	rq->buffers->key ^= 1;
	nic_post(rq, 2);
	nic_inject(rig.b, SAMPLE(.length = 100));
	expect_receive_error(rq, LOCAL_PROT_ERR);
	assert_int_equal(prm_get(cqe, expect_receive_error(rq, WR_FLUSH_ERR), wqe_counter), 1);
	nic_post(rq, 1);
	rig_run(NS_PER_MS);
	expect_receive_error(rq, WR_FLUSH_ERR);
	expect_nothing(rq);
}

static void expect_strides(struct nic_rq *rq, const struct sample *sample, uint32_t wqe,
			   uint32_t first, uint32_t count)
{
	const struct prm_cqe *cqe = expect_received(rq, SEND);

	assert_int_equal(eth_get(cqe, wqe_id), wqe);
	assert_int_equal(prm_get(cqe, cqe, wqe_counter), first);
	assert_int_equal(eth_get(cqe, strides), count);
	assert_int_equal(eth_get(cqe, filler), !sample);
	if (!sample)
		return;
	assert_int_equal(eth_get(cqe, stride_bytes), sample->length);
	assert_memory_equal(nic_buffer(rq, wqe) + first * 256 + 2, sample->bytes, sample->length);
}

/* As Caladan has it: 64 strides of 256 bytes, shifted by two. */
static void rqs_share_the_strides_of_an_rmp(void **state)
{
	const struct sample *small = SAMPLE(.length = 254 - 42),
			    *large = SAMPLE(.length = 2559 - 42);
	struct nic_rq *first =
		nic_rq(rig.b, RQ(PRM_WQ_TYPE_CYCLIC_STRIDING_RQ, 64 * 256, .log_strides = -3,
				 .log_stride_size = 2, .shift = true, .shared = true));
	struct nic_rq *second = nic_rq(rig.b, RQ(.share_with = first));

	nic_post(first, 2);
	nic_catch_all(rig.b, nic_tir(rig.b, 0, first, NULL));
	nic_inject(rig.b, small);
	expect_strides(first, small, 0, 0, 1);

	nic_catch_all(rig.b, nic_tir(rig.b, 0, second, NULL));
	for (uint32_t i = 0; i < 6; i++)
		nic_inject(rig.b, large);
	for (uint32_t i = 0; i < 5; i++)
		expect_strides(second, large, 0, 1 + 11 * i, 11);
	expect_strides(second, NULL, 0, 56, 8);
	expect_strides(second, large, 1, 0, 11);

	/* A WQE that is used up exactly needs no filler. */
	for (uint32_t i = 11; i <= 64; i++)
		nic_inject(rig.b, small);
	for (uint32_t i = 11; i < 64; i++)
		expect_strides(second, small, 1, i, 1);
	expect_nothing(second);
	expect_status(board_do(rig.b->board, DESTROY_RMP, first->rmp), RES_BUSY);
}

static void linked_and_shared_rings_take_whole_frames(void **state)
{
	const struct sample *sample = SAMPLE(.length = 300);

	for (unsigned int kind = 1; kind < 4; kind++) {
		struct nic_rq *rq = nic_listen(rig.b, RQ(kind & 1 ? NONE : 0, .shared = kind & 2));

		for (uint32_t i = 0; i < 3; i++) {
			nic_inject(rig.b, sample);
			assert_int_equal(prm_get(cqe, expect_frame(rq, sample), wqe_counter), i);
		}
	}
}

static void a_service_tag_is_inserted_as_802_1ad(void **state)
{
	struct nic_rq *rq = nic_listen(rig.b, RQ(.keep_tags = true));

	nic_send(plain_sq(), SEND(SAMPLE(.length = 90, .no_checksums = true),
				  .checksums = BOTH_CHECKSUMS, .tag = 0xa123, .svlan = true));
	expect_frame(rq, SAMPLE(.length = 90, .tag = 0xa123, .svlan = true));
}

/* As Linux and DPDK do it: the record stays as it is. */
static void recover(struct nic_sq *sq)
{
	expect_ok(nic_modify_sq(sq, PRM_SQC_STATE_RDY, PRM_SQC_STATE_ERR));
	expect_ok(nic_modify_sq(sq, PRM_SQC_STATE_ERR, PRM_SQC_STATE_RST));
	expect_ok(nic_modify_sq(sq, PRM_SQC_STATE_RST, PRM_SQC_STATE_RDY));
	sq->ring.sent = 0;
}

static void a_scan_takes_no_record_from_before_a_reset_for_work(void **state)
{
	const struct sample *old = SAMPLE(.length = 100), *new = SAMPLE(.length = 200);
	struct nic_sq *sq = plain_sq();

	/* The first count would fit in the ring, and the second would overrun it. */
	for (unsigned int count = 3; count < 100; count += 70) {
		struct nic_rq *rq;

		while (sq->ring.sent < count) {
			nic_send(sq, SEND(old));
			expect_sent(&sq->ring);
		}
		rq = nic_listen(rig.b, PLAIN_RQ);
		recover(sq);
		assert_false(engine_scan(rig.a->model, rig.a->uar));
		expect_nothing(rq);

		nic_send(sq, SEND(new, .no_doorbell = true));
		assert_true(engine_scan(rig.a->model, rig.a->uar));
		assert_int_equal(prm_get(cqe, expect_sent(&sq->ring), wqe_counter), 0);
		expect_frame(rq, new);
		expect_nothing(rq);
	}
}

static void after_a_reset_a_doorbell_counts_and_a_new_record_is_checked(void **state)
{
	struct nic_sq *sq = plain_sq();

	/* The second time, the record does not change. */
	for (int round = 0; round < 2; round++) {
		nic_send(sq, SEND(SAMPLE(.length = 100)));
		expect_sent(&sq->ring);
		recover(sq);
	}
	prm_set(qp_record, sq->ring.record, send_counter, (1 << NIC_LOG_QUEUE) + 1);
	assert_true(engine_scan(rig.a->model, rig.a->uar));
	expect_violation(rig.a->board, "moves from 0 to 65");
}

static struct nic_rq *striding_rq(bool shared)
{
	return nic_rq(rig.b, RQ(PRM_WQ_TYPE_CYCLIC_STRIDING_RQ, 64 * 256, .log_strides = -3,
				.log_stride_size = 2, .shift = true, .shared = shared));
}

static void a_bad_striding_wqe_of_an_rmp_fails_only_one_rq(void **state)
{
	const struct sample *sample = SAMPLE(.length = 100);

	for (int too_short = 0; too_short < 2; too_short++) {
		struct nic_rq *first = striding_rq(true);
		struct nic_rq *second = nic_rq(rig.b, RQ(.share_with = first));
		struct prm_wqe_data *data = (struct prm_wqe_data *)first->ring + first->header;

		nic_post(first, 2);
		if (too_short)
			prm_set(wqe_data, data, byte_count, 1);
		else
			prm_set(wqe_data, data, lkey, first->buffers->key ^ 1);
		nic_catch_all(rig.b, nic_tir(rig.b, 0, first, NULL));
		nic_inject(rig.b, sample);
		expect_entry(first->cq, PRM_CQE_RESP_ERR,
			     too_short ? PRM_CQE_SYNDROME_LOCAL_LENGTH_ERR
				       : PRM_CQE_SYNDROME_LOCAL_PROT_ERR);

		nic_catch_all(rig.b, nic_tir(rig.b, 0, second, NULL));
		nic_inject(rig.b, sample);
		expect_strides(second, sample, 1, 0, 1);
	}
}

static void expect_flushed(struct nic_rq *rq, uint16_t index)
{
	assert_int_equal(prm_get(cqe, expect_receive_error(rq, WR_FLUSH_ERR), wqe_counter), index);
}

static void a_linked_ring_is_flushed_in_the_order_of_its_list(void **state)
{
	static const uint16_t order[] = { 0, 3, 1, 2 };
	struct nic_rq *rq = nic_rq(rig.b, RQ(.wq_type = NONE));

	nic_post(rq, ARRAY_SIZE(order));
	for (size_t i = 1; i < ARRAY_SIZE(order); i++)
		prm_set(wqe_srq_next, (struct prm_wqe_srq_next *)&rq->ring[order[i - 1] * 64L],
			next_wqe_index, order[i]);
	expect_ok(nic_modify_rq(rq, PRM_RQC_STATE_RDY, PRM_RQC_STATE_ERR));
	for (size_t i = 0; i < ARRAY_SIZE(order); i++)
		expect_flushed(rq, order[i]);
	expect_nothing(rq);
}

static void a_striding_wqe_that_is_partly_used_is_flushed_once(void **state)
{
	const struct sample *sample = SAMPLE(.length = 100);
	struct nic_rq *rq = striding_rq(false);

	nic_post(rq, 2);
	nic_catch_all(rig.b, nic_tir(rig.b, 0, rq, NULL));
	nic_inject(rig.b, sample);
	expect_strides(rq, sample, 0, 0, 1);
	expect_ok(nic_modify_rq(rq, PRM_RQC_STATE_RDY, PRM_RQC_STATE_ERR));
	expect_flushed(rq, 0);
	expect_flushed(rq, 1);
	rig_run(NS_PER_MS);
	expect_nothing(rq);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_frame_arrives_whole_however_much_of_it_is_inline),
		TEST(a_short_frame_is_padded_with_zeros),
		TEST(checksums_are_filled_in_only_when_asked_for),
		TEST(a_cqe_tells_what_the_frame_holds),
		TEST(a_tag_is_inserted_and_stripped_unless_the_rq_keeps_it),
		TEST(lso_makes_the_segments_that_a_tcp_would),
		TEST(a_bad_wqe_fails_the_sq_until_it_is_reset),
		TEST(an_sq_keeps_to_its_inline_mode),
		TEST(a_frame_with_no_buffer_or_too_small_a_one_is_lost_alone),
		TEST(a_failed_rq_flushes_what_is_posted_then_and_later),
		TEST(rqs_share_the_strides_of_an_rmp),
		TEST(linked_and_shared_rings_take_whole_frames),
		TEST(a_service_tag_is_inserted_as_802_1ad),
		TEST(a_scan_takes_no_record_from_before_a_reset_for_work),
		TEST(after_a_reset_a_doorbell_counts_and_a_new_record_is_checked),
		TEST(a_bad_striding_wqe_of_an_rmp_fails_only_one_rq),
		TEST(a_linked_ring_is_flushed_in_the_order_of_its_list),
		TEST(a_striding_wqe_that_is_partly_used_is_flushed_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
