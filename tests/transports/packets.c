/* SPDX-License-Identifier: MIT */
/* XRC and DC as the wire sees them: packets made by hand, at a card that has a target of each. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "tests/unit/transport/rig.h"
#include "util/rng.h"

#define KEY 0x77
#define PEER_QP 0x99
#define LENGTH 2000

static struct {
	uint32_t dct, xrc_qp, xrc_srq;
	struct rig_srq *srq;
	struct rig_cq *cq;
	struct region *open, *closed;
	struct packet answer; /* the latest */
	unsigned int answers;
} card;

static bool note_answer(const struct node *from, const struct packet *packet)
{
	card.answer = *packet;
	card.answers++;
	return false;
}

static void make_dct(struct node *node)
{
	struct prm_create_dct_in in = { 0 };
	struct prm_create_dct_out out;
	struct prm_dctc *dctc = prm_child(create_dct_in, &in, dct_context_entry);

	prm_set(dctc, dctc, pd, node->pd);
	prm_set(dctc, dctc, cqn, card.cq->number);
	prm_set(dctc, dctc, srqn_xrqn, card.srq->number);
	prm_set(dctc, dctc, port, 1);
	prm_set(dctc, dctc, mtu, 1);
	prm_set(dctc, dctc, rre, 1);
	prm_set(dctc, dctc, rwe, 1);
	prm_set(dctc, dctc, rae, 1);
	prm_set(dctc, dctc, atomic_mode, PRM_ATOMIC_MODE_IB_COMP);
	prm_set64(dctc, dctc, dc_access_key, KEY);
	assert_int_equal(board_call(node->board, CREATE_DCT, 0, &in, &out),
			 PRM_CMD_STAT_BAD_OP_ERR);
	prm_set(cmd_hca_cap, &node->model->caps, dct, 1);
	rig_must(board_call(node->board, CREATE_DCT, 0, &in, &out));
	card.dct = prm_get(create_dct_out, &out, dctn);
}

/* Its SRQ has no receives, and so needs no ring. */
static void make_xrc(struct node *node)
{
	struct {
		struct prm_create_xrc_srq_in head;
		be64 page;
	} srq = { 0 };
	struct prm_xrc_srqc *srqc = prm_child(create_xrc_srq_in, &srq.head, xrc_srq_context_entry);
	struct prm_create_qp_in qp = { 0 };
	struct prm_qpc *qpc = prm_child(create_qp_in, &qp, qpc);
	struct prm_create_qp_out out;
	uint32_t xrcd;

	rig_must(board_make(node->board, ALLOC_XRCD, &xrcd));
	prm_set(xrc_srqc, srqc, pd, node->pd);
	prm_set(xrc_srqc, srqc, xrcd, xrcd);
	prm_set(xrc_srqc, srqc, cqn, card.cq->number);
	prm_set(xrc_srqc, srqc, log_rq_stride, 1);
	prm_set64(xrc_srqc, srqc, dbr_addr, board_alloc(node->board, sizeof(struct prm_qp_record)));
	rig_must(board_call(node->board, CREATE_XRC_SRQ, 0, &srq, &out));
	card.xrc_srq = prm_get(create_qp_out, &out, qpn);

	prm_set(qpc, qpc, st, PRM_QP_ST_XRC);
	prm_set(qpc, qpc, no_sq, 1);
	prm_set(qpc, qpc, pd, node->pd);
	prm_set(qpc, qpc, xrcd, xrcd);
	prm_set(qpc, qpc, cqn_rcv, card.cq->number);
	prm_set(qpc, qpc, rq_type, PRM_SRQ_RQ);
	prm_set(qpc, qpc, srqn_rmpn_xrqn, card.xrc_srq);
	rig_must(board_call(node->board, CREATE_QP, 0, &qp, &out));
	card.xrc_qp = prm_get(create_qp_out, &out, qpn);
	rig_connect(&(struct rig_qp){ node, { .mtu = 1 }, .number = card.xrc_qp },
		    &(struct rig_qp){ rig.b, .number = PEER_QP });
}

static int set_up(void **state)
{
	rig_open(MODEL_LINK_IB, "");
	rig.filter = note_answer;
	card.answers = 0;
	card.cq = rig_cq(rig.a, RIG_LOG_QUEUE + 2, sizeof(struct prm_cqe));
	card.srq = rig_srq(rig.a);
	card.open = rig_region(rig.a, LENGTH, ALL_RIGHTS);
	card.closed = rig_region(rig.a, LENGTH, MMU_REMOTE_READ);
	make_dct(rig.a);
	make_xrc(rig.a);
	return 0;
}

static int tear_down(void **state)
{
	assert_int_equal(rig.a->board->violations, 0);
	rig_close();
	return 0;
}

/* The bytes are as in annex A14 of the InfiniBand specification, and not made by our encoder. */
static void an_xrc_request_has_its_srq_after_the_base_header(void **state)
{
	uint8_t bytes[12 + 4 + 16 + 4] = {
		0xaa, 0x40, 0xff, 0xff, [8] = 0x80, [31] = 4, 'x', 'r', 'c', '!'
	};

	store_be32(&bytes[4], card.xrc_qp);
	store_be32(&bytes[12], card.xrc_srq);
	store_be64(&bytes[16], card.open->address);
	store_be32(&bytes[24], card.open->key);
	rig_inject_bytes(rig.a, bytes, sizeof(bytes));
	rig_run(0);
	assert_memory_equal(card.open->bytes, "xrc!", 4);
	assert_true(card.answer.opcode == 0xb1 && card.answer.qpn == PEER_QP);
	assert_int_equal(card.answer.syndrome, AETH_ACK);
	assert_int_equal(packet_size(&card.answer), 12 + 4);
}

static uint64_t *counter(void)
{
	return (uint64_t *)(card.open->bytes + -card.open->address % sizeof(uint64_t));
}

/* Adds 1 to the counter, and says by how much it rose. */
static uint64_t add(uint32_t epoch, uint64_t session, uint32_t oldest_psn, uint32_t psn)
{
	const uint64_t before = *counter();

	rig_inject(rig.a,
		   &(struct packet){ .opcode = SERVICE_DC | OP_FETCH_ADD,
				     .pkey = UINT16_MAX,
				     .qpn = card.dct,
				     .psn = psn,
				     .epoch = epoch,
				     .source_qpn = PEER_QP,
				     .rkey = card.open->key,
				     .address = align_up(card.open->address, sizeof(uint64_t)),
				     .operand = 1,
				     .dc_key = KEY,
				     .session = session,
				     .oldest_psn = oldest_psn });
	rig_run(0);
	return *counter() - before;
}

static void a_session_begins_at_its_oldest_psn_whichever_packet_is_first(void **state)
{
	assert_int_equal(add(1, 5, 100, 101), 0);
	assert_true(card.answer.syndrome == AETH_NAK_SEQUENCE && card.answer.psn == 100);
	assert_int_equal(add(1, 5, 100, 100), 1);
	assert_int_equal(add(1, 5, 100, 101), 1);
	assert_int_equal(add(1, 5, 100, 100), 0);
	assert_true(card.answer.session == 5 && card.answer.epoch == 1 &&
		    card.answer.qpn == PEER_QP);
}

static void a_late_packet_of_an_earlier_session_is_dropped(void **state)
{
	assert_int_equal(add(1, 5, 0, 0), 1);
	assert_int_equal(add(1, 6, 0, 0), 1);
	card.answers = 0;
	assert_int_equal(add(1, 5, 0, 0), 0);
	assert_int_equal(add(1, 5, 1, 1), 0);
	assert_int_equal(card.answers, 0);
}

static void a_later_card_at_the_same_address_starts_again(void **state)
{
	assert_int_equal(add(1, 500, 0, 0), 1);
	assert_int_equal(add(2, 1, 0, 0), 1);
	assert_int_equal(add(1, 500, 0, 0), 0);
}

static void a_full_target_forgets_only_idle_initiators(void **state)
{
	const uint32_t most = 32768;

	for (uint32_t epoch = 0; epoch < most; epoch++)
		assert_int_equal(add(epoch, 1, 0, 0), 1);
	assert_int_equal(add(most, 1, 0, 0), 0);
	assert_int_equal(add(0, 1, 0, 0), 0);

	/* The clock moves only to what is due, and a request that is never answered gives it that.
	 */
	rig_post(rig_pair(rig.b, &(struct qp_options){ .timeout = 24, .retries = NONE }).from,
		 &(struct work){ .opcode = PRM_OPCODE_SEND });
	rig_run(100 * NS_PER_S);
	assert_int_equal(add(most, 1, 0, 0), 1);
	assert_int_equal(add(1, 1, 1, 1), 1);
}

static void a_target_must_be_drained_before_it_is_destroyed(void **state)
{
	assert_int_equal(add(1, 1, 0, 0), 1);
	assert_int_equal(board_do(rig.a->board, DESTROY_DCT, card.dct),
			 PRM_CMD_STAT_BAD_RES_STATE_ERR);
	rig_must(board_do(rig.a->board, DRAIN_DCT, card.dct));
	assert_int_equal(add(1, 1, 1, 1), 0);
	rig_run(NS_PER_MS);
	rig_must(board_do(rig.a->board, DESTROY_DCT, card.dct));
}

/* Mostly valid fields, so that packets get past the first checks; then one byte at random. */
static void inject_random(struct rng *rng, bool xrc, uint64_t session)
{
	static const uint8_t payload[256];
	const struct region *region = rng_below(rng, 4) ? card.open : card.closed;
	struct packet packet = {
		.pkey = UINT16_MAX, .payload = payload, .dc_key = KEY, .operand = 1
	};
	uint8_t bytes[MODEL_PACKET_MAX];

	packet.opcode = (xrc ? SERVICE_XRC : SERVICE_DC) | rng_below(rng, 32);
	packet.qpn = xrc ? card.xrc_qp : card.dct + rng_below(rng, 8) / 4 * rng_below(rng, 6);
	packet.srqn = card.xrc_srq - !rng_below(rng, 16);
	packet.source_qpn = rng_below(rng, 3);
	packet.session = session - rng_below(rng, 2);
	packet.psn = rng_below(rng, 3);
	packet.rkey = packet.immediate = region->key;
	packet.address = align_down(region->address, 8) + 8 * rng_below(rng, LENGTH / 7);
	packet.length = packet_traits[packet.opcode] & HAS_PAYLOAD
				? sizeof(payload) >> rng_below(rng, 2)
				: 0;
	packet.dma_length = sizeof(payload) / 2 * rng_below(rng, 5);
	packet_encode(&packet, bytes);
	if (!rng_below(rng, 8))
		bytes[rng_below(rng, 24)] ^= 1U << rng_below(rng, 8);
	rig_inject_bytes(rig.a, bytes, packet_size(&packet));
}

static void random_packets_harm_nothing(void **state)
{
	struct rng rng = { 1 };
	uint8_t before[LENGTH];
	unsigned int completions = 0;

	memcpy(before, card.closed->bytes, LENGTH);
	for (uint32_t i = 0; i < 20000; i++) {
		if (card.srq->posted < 100)
			rig_post_shared(card.srq, whole(card.open));
		if (i % 50 == 0) {
			rig_must(board_do(rig.a->board, 2RST_QP, card.xrc_qp));
			rig_connect(&(struct rig_qp){ rig.a, { .mtu = 1 }, .number = card.xrc_qp },
				    &(struct rig_qp){ rig.b, .number = PEER_QP });
		}
		inject_random(&rng, i % 2, 2 + i / 20);
		if (!rng_below(&rng, 3))
			rig_run(0);
		while (rig_poll(card.cq))
			completions++;
		while (rig_next_event(rig.a, &rig.a->events))
			;
	}
	assert_true(completions > 10 && card.answers > 1000);
	assert_memory_equal(card.closed->bytes, before, LENGTH);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(an_xrc_request_has_its_srq_after_the_base_header),
		TEST(a_session_begins_at_its_oldest_psn_whichever_packet_is_first),
		TEST(a_late_packet_of_an_earlier_session_is_dropped),
		TEST(a_later_card_at_the_same_address_starts_again),
		TEST(a_full_target_forgets_only_idle_initiators),
		TEST(a_target_must_be_drained_before_it_is_destroyed),
		TEST(random_packets_harm_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
