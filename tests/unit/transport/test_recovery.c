/* SPDX-License-Identifier: MIT */
/* RC on a link that loses, repeats, reorders and pushes back, and with a peer that is not ready. */
#include "expect.h"
#include "util/rng.h"

#define TIMEOUT(exponent) (UINT64_C(4096) << (exponent))
#define RNR_DELAY (640 * NS_PER_US)

static struct {
	uint32_t psn; /* the packet to lose */
	int times;
	const struct node *from;
} cut;

static bool lose_some(const struct node *from, const struct packet *packet)
{
	return from != cut.from || packet->psn != cut.psn || cut.times-- <= 0;
}

static bool lose_all(const struct node *from, const struct packet *packet)
{
	return false;
}

static void lose(const struct node *from, uint32_t psn, int times)
{
	cut.from = from;
	cut.psn = psn;
	cut.times = times;
	rig.filter = lose_some;
}

struct transfer {
	struct pair pair;
	struct region *near, *far;
};

static struct transfer start(const struct qp_options *options, uint8_t opcode, uint32_t length)
{
	struct transfer transfer = { rig_pair(rig.b, options),
				     rig_region(rig.a, length, ALL_RIGHTS),
				     rig_region(rig.b, length, ALL_RIGHTS) };
	struct work work = { opcode, .local = { whole(transfer.near) }, .operand = 1 };

	if (opcode != PRM_OPCODE_SEND)
		work.remote = whole(transfer.far);
	rig_post(transfer.pair.from, &work);
	return transfer;
}

static void expect_done(struct transfer transfer)
{
	expect_sent(transfer.pair.from);
	assert_memory_equal(transfer.near->bytes, transfer.far->bytes, transfer.near->length);
}

static void a_gap_is_repaired_without_the_timer(void **state)
{
	lose(rig.a, 5, 2);
	expect_done(start(USUAL, PRM_OPCODE_RDMA_WRITE, 20000));
	assert_true(counter(rig.a, retransmissions) > 0);

	lose(rig.b, 5, 1);
	expect_done(start(USUAL, PRM_OPCODE_RDMA_READ, MIB));
}

static void a_lost_last_packet_waits_for_the_wires_floor(void **state)
{
	struct transfer transfer = start(OPTIONS(.timeout = 4), PRM_OPCODE_RDMA_WRITE, 8);

	lose(rig.a, 0, 1);
	rig_run(TIMEOUT(16) - 1);
	expect_nothing(transfer.pair.from);
	rig_run(1);
	expect_done(transfer);

	/* The link is now known to lose packets, so the next one is sent again early. */
	transfer = start(USUAL, PRM_OPCODE_RDMA_WRITE, 8);
	lose(rig.a, 0, 1);
	rig_run(5 * NS_PER_MS);
	expect_done(transfer);
}

static void a_silent_peer_uses_up_the_retries(void **state)
{
	struct transfer transfer = start(OPTIONS(.timeout = 18, .retries = 2), PRM_OPCODE_SEND, 8);
	struct rig_qp *qp = transfer.pair.from;

	rig.filter = lose_all;
	rig_post(qp, WORK(SEND, .unsignaled = true));
	rig_run(3 * TIMEOUT(18) - 1);
	expect_nothing(qp);
	rig_run(1);
	expect_send_error(qp, TRANSPORT_RETRY_EXC_ERR);
	expect_words(rig.a, "did not answer PSN 0 in 3 tries");
	expect_send_error(qp, WR_FLUSH_ERR);
	assert_int_equal(state_of(qp), PRM_QP_STATE_ERR);
}

static void a_looped_qp_keeps_its_own_short_time_out(void **state)
{
	struct pair pair = rig_pair(rig.a, OPTIONS(.timeout = 4, .retries = 1));

	expect_ok(board_do(rig.a->board, DESTROY_QP, pair.to->number));
	rig_post(pair.from, WORK(SEND));
	rig_run(2 * TIMEOUT(4));
	expect_send_error(pair.from, TRANSPORT_RETRY_EXC_ERR);
}

static void a_time_out_of_zero_never_ends(void **state)
{
	struct transfer transfer = start(OPTIONS(.timeout = NONE), PRM_OPCODE_SEND, 8);

	rig.filter = lose_all;
	rig_run(3600 * NS_PER_S);
	expect_nothing(transfer.pair.from);
	assert_int_equal(counter(rig.a, tx_packets), 1);
}

static void an_idle_card_asks_for_no_more_time(void **state)
{
	expect_done(start(USUAL, PRM_OPCODE_RDMA_WRITE, 8));
	rig_run(NS_PER_S);
	assert_int_equal(model_progress(rig.a->model, rig_now()), TIME_NEVER);
}

static void a_lost_answer_repeats_no_send_and_no_atomic(void **state)
{
	struct transfer transfer = start(USUAL, PRM_OPCODE_ATOMIC_FA, 8);
	uint64_t before = *(uint64_t *)transfer.far->bytes;

	lose(rig.b, 0, 3);
	rig_run(NS_PER_S);
	expect_sent(transfer.pair.from);
	assert_int_equal(*(uint64_t *)transfer.near->bytes, before);
	assert_int_equal(*(uint64_t *)transfer.far->bytes, before + 1);

	transfer = start(USUAL, PRM_OPCODE_SEND, 8);
	rig_receive(transfer.pair.to, whole(transfer.far));
	rig_receive(transfer.pair.to, whole(transfer.far));
	lose(rig.b, 0, 3);
	rig_run(NS_PER_S);
	expect_done(transfer);
	expect_received(transfer.pair.to, SEND);
	expect_nothing(transfer.pair.to);
	assert_int_equal(counter(rig.b, rx_duplicates), 6);
}

static void a_sender_rests_as_long_as_the_receiver_asks(void **state)
{
	struct transfer transfer = start(USUAL, PRM_OPCODE_SEND, 5000);

	rig_run(100 * RNR_DELAY);
	assert_int_equal(counter(rig.b, rnr_naks), 101);
	rig_receive(transfer.pair.to, whole(transfer.far));
	rig_run(RNR_DELAY - 1);
	expect_nothing(transfer.pair.from);
	rig_run(1);
	expect_done(transfer);
}

static void every_rnr_code_has_its_delay(void **state)
{
	static const struct {
		uint8_t code;
		uint32_t microseconds;
	} delays[] = { { 1, 10 },   { 2, 20 },	   { 3, 30 },	   { 4, 40 },	 { 5, 60 },
		       { 13, 960 }, { 20, 10240 }, { 31, 491520 }, { 0, 655360 } };

	for (size_t i = 0; i < ARRAY_SIZE(delays); i++) {
		struct pair pair = rig_pair(rig.b, OPTIONS(.rnr_retries = 2));
		struct prm_qpc context = {};

		prm_set(qpc, &context, min_rnr_nak, delays[i].code);
		expect_ok(rig_modify(pair.to, PRM_CMD_OP_RTS2RTS_QP, PRM_QP_OPTPAR_RNR_TIMEOUT,
				     &context));
		rig_post(pair.from, WORK(SEND));
		rig_run(2 * NS_PER_US * delays[i].microseconds - 1);
		expect_nothing(pair.from);
		rig_run(1);
		expect_send_error(pair.from, RNR_RETRY_EXC_ERR);
	}
}

static void a_congested_link_holds_packets_back(void **state)
{
	struct transfer transfer = start(USUAL, PRM_OPCODE_RDMA_WRITE, MIB);

	rig.a->capacity = 0;
	assert_true(model_progress(rig.a->model, rig_now()) > rig_now());
	rig.a->capacity = 3;
	rig.b->capacity = 1;
	expect_done(transfer);
	expect_done(start(USUAL, PRM_OPCODE_RDMA_READ, MIB));
	assert_int_equal(counter(rig.a, retransmissions), 0);
}

static void a_crowd_of_congested_qps_all_get_through(void **state)
{
	struct transfer transfers[80];

	rig.a->capacity = 0;
	for (size_t i = 0; i < ARRAY_SIZE(transfers); i++)
		transfers[i] = start(USUAL, PRM_OPCODE_RDMA_WRITE, 3000);
	rig.a->capacity = 2;
	rig_run(10 * NS_PER_MS);
	for (size_t i = 0; i < ARRAY_SIZE(transfers); i++)
		expect_done(transfers[i]);
	assert_int_equal(counter(rig.a, retransmissions), 0);
}

static bool watch_window(const struct node *from, const struct packet *packet)
{
	assert_in_range(from->waiting, 1, rig.a->model->config.window);
	return true;
}

static void a_link_that_does_not_push_back_gets_a_window(void **state)
{
	static const unsigned int windows[] = { 1, 5, 24 };

	rig.filter = watch_window;
	for (size_t i = 0; i < ARRAY_SIZE(windows); i++) {
		rig.a->model->config.window = windows[i];
		expect_done(start(USUAL, PRM_OPCODE_RDMA_WRITE, MIB));
		expect_done(start(OPTIONS(.log_reads = NONE, .log_read_resources = NONE),
				  PRM_OPCODE_RDMA_READ, MIB + 5));
	}
	assert_int_equal(counter(rig.a, retransmissions), 0);
}

static void a_destroyed_qp_still_acknowledges_what_it_completed(void **state)
{
	struct transfer transfer = start(USUAL, PRM_OPCODE_RDMA_WRITE, 8);

	model_progress(rig.a->model, rig_now());
	rig_inject_bytes(rig.b, rig.a->cable[0].bytes, rig.a->cable[0].length);
	rig.a->waiting = 0;
	expect_ok(board_do(rig.b->board, DESTROY_QP, transfer.pair.to->number));
	expect_done(transfer);
}

#define SLOTS 40
#define SLOT 12000

/* Each request has a slot of its own at both ends, except that all atomics add to one word. */
static void post_random(struct transfer *transfer, struct rng *rng, uint32_t slot, uint8_t *opcode,
			uint32_t *length)
{
	static const uint8_t opcodes[] = { PRM_OPCODE_SEND,	      PRM_OPCODE_RDMA_WRITE,
					   PRM_OPCODE_RDMA_WRITE_IMM, PRM_OPCODE_RDMA_READ,
					   PRM_OPCODE_ATOMIC_FA,      PRM_OPCODE_NOP };
	struct work work = { opcodes[rng_below(rng, ARRAY_SIZE(opcodes))], .operand = 1,
			     .flags = rng_chance(rng, 0.1) ? PRM_FENCE_MODE_FENCE : 0 };
	bool atomic = work.opcode == PRM_OPCODE_ATOMIC_FA;

	*opcode = work.opcode;
	*length = atomic ? 8 : work.opcode == PRM_OPCODE_NOP ? 0 : rng_below(rng, SLOT);
	for (uint32_t i = 0; i < *length; i += 97)
		transfer->near->bytes[slot * SLOT + i] = rng_next(rng);
	work.local[0] = part(transfer->near, slot * SLOT, *length);
	if (work.opcode != PRM_OPCODE_SEND)
		work.remote = part(transfer->far, (atomic ? SLOTS : slot) * SLOT, 0);
	if (work.opcode == PRM_OPCODE_SEND || work.opcode == PRM_OPCODE_RDMA_WRITE_IMM)
		rig_receive(transfer->pair.to, part(transfer->far, slot * SLOT, SLOT));
	rig_post(transfer->pair.from, &work);
}

static void run_batch(struct transfer *transfer, struct rng *rng, uint64_t *additions)
{
	uint16_t index = transfer->pair.from->sent;
	uint32_t lengths[SLOTS];
	uint8_t opcodes[SLOTS];

	for (uint32_t slot = 0; slot < SLOTS; slot++)
		post_random(transfer, rng, slot, &opcodes[slot], &lengths[slot]);
	rig_run(20 * NS_PER_S);
	for (uint32_t slot = 0; slot < SLOTS; slot++) {
		const uint8_t *near = transfer->near->bytes + slot * SLOT;
		uint8_t kind =
			opcodes[slot] == PRM_OPCODE_SEND ? PRM_CQE_RESP_SEND : PRM_CQE_RESP_WR_IMM;

		assert_int_equal(prm_get(cqe, expect_sent(transfer->pair.from), wqe_counter),
				 index++);
		if (opcodes[slot] == PRM_OPCODE_ATOMIC_FA)
			assert_int_equal(*(const uint64_t *)near, (*additions)++);
		else
			assert_int_equal(
				memcmp(near, transfer->far->bytes + slot * SLOT, lengths[slot]), 0);
		if (opcodes[slot] == PRM_OPCODE_SEND || opcodes[slot] == PRM_OPCODE_RDMA_WRITE_IMM)
			assert_int_equal(prm_get(cqe, expect_entry(transfer->pair.to->cq, kind, 0),
						 byte_cnt),
					 lengths[slot]);
	}
	expect_nothing(transfer->pair.to);
}

static void mix(uint64_t seed)
{
	struct node *node = seed % 3 ? rig.b : rig.a;
	uint8_t log_reads = seed % 2 ? 4 : NONE;
	struct rng rng = { seed };
	uint64_t additions = 0;
	struct transfer transfer;

	rig.a->model->config.window = seed % 3 == 2 ? 5 : 0;
	rig.b->capacity = 1 + rng_below(&rng, 60);
	transfer.pair = rig_pair(node, OPTIONS(.psn = PSN_MASK - 500, .log_reads = log_reads,
					       .log_read_resources = log_reads));
	transfer.near = rig_region(rig.a, SLOTS * SLOT, ALL_RIGHTS);
	transfer.far = rig_region(node, SLOTS * SLOT + 8, ALL_RIGHTS);
	memset(transfer.far->bytes + SLOTS * SLOT, 0, 8);
	for (int batch = 0; batch < 10; batch++)
		run_batch(&transfer, &rng, &additions);
	assert_int_equal(*(uint64_t *)(transfer.far->bytes + SLOTS * SLOT), additions);
}

static void all_operations_happen_once_and_in_order_on_a_bad_link(void **state)
{
	static const char *const faults[] = { "loss=0.05", "loss=0.3", "duplicate=0.2",
					      "reorder=0.2", "loss=0.1,duplicate=0.1,reorder=0.1" };

	for (unsigned int seed = 0; seed < 12 * ARRAY_SIZE(faults); seed++) {
		char list[80];

		snprintf(list, sizeof(list), "%s,seed=%u", faults[seed % ARRAY_SIZE(faults)], seed);
		reopen(MODEL_LINK_IB, list);
		mix(seed);
		assert_true(counter(rig.a, retransmissions) + counter(rig.a, rx_duplicates) > 0);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_gap_is_repaired_without_the_timer),
		TEST(a_lost_last_packet_waits_for_the_wires_floor),
		TEST(a_silent_peer_uses_up_the_retries),
		TEST(a_looped_qp_keeps_its_own_short_time_out),
		TEST(a_time_out_of_zero_never_ends),
		TEST(an_idle_card_asks_for_no_more_time),
		TEST(a_lost_answer_repeats_no_send_and_no_atomic),
		TEST(a_sender_rests_as_long_as_the_receiver_asks),
		TEST(every_rnr_code_has_its_delay),
		TEST(a_congested_link_holds_packets_back),
		TEST(a_crowd_of_congested_qps_all_get_through),
		TEST(a_link_that_does_not_push_back_gets_a_window),
		TEST(a_destroyed_qp_still_acknowledges_what_it_completed),
		TEST(all_operations_happen_once_and_in_order_on_a_bad_link),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
