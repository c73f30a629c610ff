/* SPDX-License-Identifier: MIT */
/* Packets that no correct peer sends: each is dropped and counted, or refused with a NAK. */
#include "expect.h"

#define FULL_PKEY 0xffff

static const uint8_t zeros[4096];
static struct packet last_answer;

static bool keep_answers(const struct node *from, const struct packet *packet)
{
	if (from == rig.b)
		last_answer = *packet;
	return false;
}

static struct packet request(const struct rig_qp *to, uint8_t opcode, const struct region *region,
			     uint32_t length)
{
	return (struct packet){ .opcode = opcode,
				.ack_request = true,
				.pkey = FULL_PKEY,
				.qpn = to->number,
				.address = region->address,
				.rkey = region->key,
				.dma_length = length,
				.payload = zeros,
				.length = packet_traits[opcode] & HAS_PAYLOAD ? length : 0 };
}

static void every_truncation_of_every_opcode_is_malformed(void **state)
{
	uint8_t bytes[MODEL_PACKET_MAX + 64] = {};
	uint64_t sent = 0;

	for (unsigned int opcode = 0; opcode <= UINT8_MAX; opcode++) {
		size_t size = packet_size(&(struct packet){ .opcode = opcode });

		bytes[0] = opcode;
		for (size_t length = 0; length < size + !packet_traits[opcode]; length++, sent++)
			rig_inject_bytes(rig.b, bytes, length);
		rig_inject_bytes(rig.b, bytes,
				 size + (packet_traits[opcode] & HAS_PAYLOAD ? 4100 : 4));
		sent++;
	}

	/* Padding that is longer than the payload, and a version that does not exist. */
	rig_inject_bytes(rig.b, (const uint8_t[12]){ OP_SEND_ONLY, 0x10 }, 12);
	rig_inject_bytes(rig.b, (const uint8_t[12]){ OP_SEND_ONLY, 0x01 }, 12);
	assert_int_equal(counter(rig.b, rx_malformed), sent + 2);
}

static void a_misaddressed_packet_touches_nothing(void **state)
{
	struct pair pair = rig_pair(rig.b, USUAL);
	struct region *far = rig_region(rig.b, 100, ALL_RIGHTS);
	const struct packet good = request(pair.to, OP_WRITE_ONLY, far, 100);
	struct packet bad[] = { good, good, good, good, good };
	const uint8_t *before = snapshot(far);

	bad[0].qpn++;
	bad[1].qpn = rig_qp(rig.b, USUAL)->number + 0x10000;
	bad[2].qpn = rig_qp(rig.b, USUAL)->number;
	bad[3].opcode |= SERVICE_UC;
	bad[4].pkey = 0x8001;
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		rig_inject(rig.b, &bad[i]);
	rig.a->model->port.lid += 5;
	rig_inject(rig.b, &good);
	rig_run(0);
	assert_int_equal(counter(rig.b, rx_misaddressed), ARRAY_SIZE(bad) + 1);
	assert_int_equal(rig.b->model->port.pkey_violations, 1);
	assert_int_equal(counter(rig.b, tx_packets), 0);
	assert_memory_equal(far->bytes, before, far->length);

	rig.a->model->port.lid -= 5;
	rig_inject(rig.b, &good);
	assert_memory_equal(far->bytes, zeros, far->length);
}

static void a_write_cannot_outgrow_its_header(void **state)
{
	static const struct {
		uint32_t declared;
		uint8_t opcodes[2];
		uint32_t lengths[2];
	} cases[] = {
		{ 8, { OP_WRITE_ONLY }, { 12 } },
		{ 8, { OP_WRITE_FIRST }, { 1024 } },
		{ 1028, { OP_WRITE_ONLY }, { 1028 } },
		{ 1100, { OP_WRITE_FIRST }, { 1020 } },
		{ 1100, { OP_WRITE_MIDDLE }, { 1024 } },
		{ 1100, { OP_WRITE_FIRST, OP_WRITE_LAST }, { 1024, 80 } },
		{ 1100, { OP_WRITE_FIRST, OP_WRITE_MIDDLE }, { 1024, 1024 } },
		{ 1100, { OP_WRITE_FIRST, OP_SEND_LAST }, { 1024, 76 } },
		{ 1100, { OP_WRITE_FIRST, OP_WRITE_FIRST }, { 1024, 1024 } },
		{ UINT32_MAX, { OP_READ_REQUEST }, { 1 } },
	};

	rig.filter = keep_answers;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct pair pair = rig_pair(rig.b, USUAL);
		struct region *far = rig_region(rig.b, 4000, ALL_RIGHTS);
		const uint8_t *before = snapshot(far);
		uint32_t psn, written = cases[i].lengths[1] ? 1024 : 0;

		for (psn = 0; psn < 2 && cases[i].lengths[psn]; psn++) {
			struct packet packet =
				request(pair.to, cases[i].opcodes[psn], far, cases[i].lengths[psn]);

			packet.dma_length = cases[i].declared;
			packet.psn = psn;
			rig_inject(rig.b, &packet);
		}
		rig_run(0);
		assert_int_equal(last_answer.syndrome, AETH_NAK_INVALID_REQUEST);
		assert_int_equal(last_answer.psn, psn - 1);
		assert_memory_equal(far->bytes + written, before + written, far->length - written);
	}
}

static void a_receive_in_use_completes_with_the_error_of_an_invalid_request(void **state)
{
	struct pair pair = rig_pair(rig.b, USUAL);
	struct region *far = rig_region(rig.b, 4000, ALL_RIGHTS);
	struct packet packet = request(pair.to, OP_SEND_FIRST, far, 1024);

	rig.filter = keep_answers;
	rig_receive(pair.to, whole(far));
	rig_receive(pair.to, whole(far));
	rig_inject(rig.b, &packet);
	packet = request(pair.to, OP_WRITE_ONLY, far, 8);
	packet.psn = 1;
	rig_inject(rig.b, &packet);
	expect_receive_error(pair.to, REMOTE_INVAL_REQ_ERR);
	expect_receive_error(pair.to, WR_FLUSH_ERR);
	assert_int_equal(last_answer.syndrome, AETH_NAK_INVALID_REQUEST);
	assert_int_equal(state_of(pair.to), PRM_QP_STATE_ERR);
	assert_null(rig_next_event(rig.b, &rig.b->events));
}

static void a_replay_is_answered_but_not_executed(void **state)
{
	struct pair pair = rig_pair(rig.b, USUAL);
	struct region *far = rig_region(rig.b, 4000, ALL_RIGHTS);
	struct packet packet = request(pair.to, OP_WRITE_ONLY, far, 100);
	const uint8_t *before;

	rig.filter = keep_answers;
	rig_inject(rig.b, &packet);
	rig_run(0);
	far->bytes[0] = 1;
	before = snapshot(far);
	rig_inject(rig.b, &packet);
	rig_run(0);
	assert_int_equal(counter(rig.b, tx_packets), 2);
	assert_int_equal(last_answer.syndrome, AETH_ACK);

	/* An atomic that was never done, a read past what was asked, and one with a bad key. */
	packet = request(pair.to, OP_FETCH_ADD, far, 0);
	packet.operand = 1;
	rig_inject(rig.b, &packet);
	packet = request(pair.to, OP_READ_REQUEST, far, 4000);
	rig_inject(rig.b, &packet);
	packet.dma_length = 8;
	packet.rkey++;
	rig_inject(rig.b, &packet);
	rig_run(0);
	assert_int_equal(counter(rig.b, tx_packets), 2);
	assert_int_equal(state_of(pair.to), PRM_QP_STATE_RTS);
	assert_memory_equal(far->bytes, before, far->length);
}

static void a_run_of_packets_ahead_gets_one_nak(void **state)
{
	struct pair pair = rig_pair(rig.b, USUAL);
	struct packet packet = request(pair.to, OP_WRITE_ONLY, rig_region(rig.b, 8, ALL_RIGHTS), 8);

	rig.filter = keep_answers;
	for (packet.psn = 1; packet.psn < 100; packet.psn++) {
		rig_inject(rig.b, &packet);
		rig_run(0);
	}
	assert_int_equal(counter(rig.b, tx_packets), 1);
	assert_true(last_answer.syndrome == AETH_NAK_SEQUENCE && last_answer.psn == 0);
}

static void an_answer_must_fit_its_question(void **state)
{
	struct region *near = rig_region(rig.a, 200, ALL_RIGHTS);
	const uint8_t *before = snapshot(near);

	rig.filter = keep_answers;
	for (int read = 0; read < 2; read++) {
		struct pair pair = rig_pair(rig.b, USUAL);
		struct packet ack = request(pair.from, OP_ACKNOWLEDGE, near, 0);
		struct packet data =
			request(pair.from, OP_READ_RESPONSE_ONLY, near, 100 + 4 * read);

		rig_inject(rig.a, &ack);
		rig_post(pair.from,
			 &(struct work){ read ? PRM_OPCODE_RDMA_READ : PRM_OPCODE_RDMA_WRITE,
					 .local = { part(near, 0, 100) }, .remote.key = 1 });
		rig_run(0);
		ack.psn = 1;
		rig_inject(rig.a, &ack);
		ack.psn = 0;
		ack.syndrome = 0x7f;
		rig_inject(rig.a, &ack);
		expect_nothing(pair.from);
		rig_inject(rig.a, &data);
		expect_send_error(pair.from, BAD_RESP_ERR);
	}
	assert_memory_equal(near->bytes, before, near->length);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(every_truncation_of_every_opcode_is_malformed),
		TEST(a_misaddressed_packet_touches_nothing),
		TEST(a_write_cannot_outgrow_its_header),
		TEST(a_receive_in_use_completes_with_the_error_of_an_invalid_request),
		TEST(a_replay_is_answered_but_not_executed),
		TEST(a_run_of_packets_ahead_gets_one_nak),
		TEST(an_answer_must_fit_its_question),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
