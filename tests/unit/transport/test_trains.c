/* SPDX-License-Identifier: MIT */
/* What the fabric does to save work: trains of packets, and acknowledgements that may wait. */
#include "expect.h"

#define MTU 1024
#define LOG_MTU 10
#define PACKETS 42
#define LENGTH (PACKETS * MTU - 100)
#define FULL_PKEY 0xffff

static unsigned int crossings, returns, requests_to_acknowledge;
static _Atomic uint64_t notes[2];

static bool watch(const struct node *from, const struct packet *packet)
{
	crossings += from == rig.a;
	returns += from == rig.b;
	requests_to_acknowledge += packet->ack_request;
	return true;
}

static _Atomic uint64_t *place_note(void *opaque, uint32_t qpn)
{
	return &notes[opaque == rig.b->model->opaque];
}

static bool never_in_transit(void *opaque, const struct model_route *route, uint32_t qpn,
			     struct model_inquiry *inquiry)
{
	inquiry->note = notes[opaque != rig.b->model->opaque];
	return false;
}

static void be_a_fabric(void)
{
	struct node *nodes[] = { rig.a, rig.b };

	for (size_t i = 0; i < ARRAY_SIZE(nodes); i++) {
		nodes[i]->model->config.longest_train = 4 * MTU;
		nodes[i]->model->config.lid = nodes[i]->model->port.lid;
		nodes[i]->ops.note = place_note;
		nodes[i]->ops.in_transit = never_in_transit;
	}
	crossings = returns = requests_to_acknowledge = 0;
	rig.filter = watch;
}

static struct pair fabric_pair(void)
{
	be_a_fabric();
	return rig_pair(rig.b, USUAL);
}

static void a_train_counts_as_its_packets_on_both_links(void **state)
{
	for (enum model_link link = MODEL_LINK_IB; link <= MODEL_LINK_ROCE; link++) {
		struct region *near, *far;
		struct pair pair;

		reopen(link, "");
		pair = fabric_pair();
		near = rig_region(rig.a, LENGTH, ALL_RIGHTS);
		far = rig_region(rig.b, LENGTH, ALL_RIGHTS);
		rig_post(pair.from,
			 WORK(RDMA_WRITE, .local = { whole(near) }, .remote = whole(far)));
		expect_sent(pair.from);
		assert_memory_equal(far->bytes, near->bytes, LENGTH);
		assert_in_range(crossings, PACKETS / 4, PACKETS / 2);
		assert_int_equal(counter(rig.a, tx_packets), PACKETS);
		assert_int_equal(counter(rig.b, rx_packets), PACKETS);
		assert_int_equal(counter(rig.b, rx_bytes), counter(rig.a, tx_bytes));
	}
}

static void a_train_is_taken_apart_where_the_buffer_changes(void **state)
{
	struct pair pair = fabric_pair();
	struct region *near = rig_region(rig.a, LENGTH, ALL_RIGHTS);
	struct region *first = rig_region(rig.b, 2 * MTU + 7, ALL_RIGHTS);
	struct region *rest = rig_region(rig.b, LENGTH - first->length, ALL_RIGHTS);

	rig_post_receive(pair.to, (struct mmu_segment[]){ whole(first), whole(rest) }, 2);
	rig_post(pair.from, WORK(SEND, .local = { whole(near) }));
	expect_received(pair.to, SEND);
	expect_sent(pair.from);
	assert_memory_equal(first->bytes, near->bytes, first->length);
	assert_memory_equal(rest->bytes, near->bytes + first->length, rest->length);
	assert_int_equal(counter(rig.b, rx_packets), PACKETS);
	assert_int_equal(counter(rig.a, retransmissions), 0);
}

static void the_answer_to_a_read_comes_in_trains_too(void **state)
{
	struct pair pair = fabric_pair();
	struct region *far = rig_region(rig.b, LENGTH, ALL_RIGHTS);
	struct region *first = rig_region(rig.a, 7 * MTU + 3, ALL_RIGHTS);
	struct region *rest = rig_region(rig.a, LENGTH - first->length, ALL_RIGHTS);

	rig_post(pair.from,
		 WORK(RDMA_READ, .local = { whole(first), whole(rest) }, .remote = whole(far)));
	expect_sent(pair.from);
	assert_memory_equal(first->bytes, far->bytes, first->length);
	assert_memory_equal(rest->bytes, far->bytes + first->length, rest->length);
	assert_in_range(returns, PACKETS / 4, PACKETS / 2);
	assert_int_equal(counter(rig.b, tx_packets), PACKETS);
	assert_int_equal(counter(rig.a, rx_packets), PACKETS);
	assert_int_equal(counter(rig.a, retransmissions), 0);
}

static void a_train_cannot_overrun_a_receive(void **state)
{
	struct pair pair = fabric_pair();
	struct region *near = rig_region(rig.a, LENGTH, ALL_RIGHTS);
	struct region *far = rig_region(rig.b, LENGTH, ALL_RIGHTS);
	const uint8_t *before = snapshot(far);
	const uint32_t room = 3 * MTU + 5;

	rig_receive(pair.to, part(far, 0, room));
	rig_post(pair.from, WORK(SEND, .local = { whole(near) }));
	expect_receive_error(pair.to, LOCAL_LENGTH_ERR);
	expect_send_error(pair.from, REMOTE_INVAL_REQ_ERR);
	assert_memory_equal(far->bytes + room, before + room, LENGTH - room);
}

static void only_whole_middle_packets_make_a_train(void **state)
{
	static const uint8_t zeros[4 * MTU];
	static const struct {
		uint8_t opcode, log_mtu;
		uint32_t length;
	} cases[] = {
		{ OP_WRITE_FIRST, LOG_MTU, 2 * MTU },
		{ OP_SEND_LAST, LOG_MTU, 2 * MTU },
		{ OP_READ_RESPONSE_LAST, LOG_MTU, 2 * MTU },
		{ OP_WRITE_MIDDLE, LOG_MTU, 2 * MTU + 4 },
		{ OP_WRITE_MIDDLE, LOG_MTU, 0 },
		{ OP_WRITE_MIDDLE, 2, 2 * MTU },
		{ OP_WRITE_MIDDLE, 200, 2 * MTU },
	};
	struct pair pair = fabric_pair();
	uint8_t bytes[MODEL_PACKET_MAX], one[MODEL_PACKET_MAX];

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const struct model_route route = { .slid = rig.a->model->port.lid,
						   .dlid = rig.b->model->port.lid,
						   .train = cases[i].log_mtu };
		const struct packet train = { .opcode = cases[i].opcode,
					      .pkey = FULL_PKEY,
					      .qpn = pair.to->number,
					      .payload = zeros,
					      .length = cases[i].length };

		packet_encode(&train, bytes);
		model_receive(rig.b->model, rig_now(), &route, bytes, packet_size(&train));
		assert_int_equal(counter(rig.b, rx_malformed), i + 1);
		assert_int_equal(model_packet_of_train(&route, bytes, packet_size(&train), 0, one),
				 0);
	}
}

/* Posts a write, and gives the receiver its packet but no time to answer. */
static void arrive(struct pair pair, bool unsignaled)
{
	struct region *near = rig_region(rig.a, 8, ALL_RIGHTS);
	struct region *far = rig_region(rig.b, 8, ALL_RIGHTS);
	const struct frame *frame = rig.a->cable;

	model_may_pause(rig.b->model);
	rig_post(pair.from, WORK(RDMA_WRITE, .unsignaled = unsignaled, .local = { whole(near) },
				 .remote = whole(far)));
	model_progress(rig.a->model, rig_now());
	assert_int_equal(rig.a->waiting--, 1);
	model_receive(rig.b->model, rig_now(), &frame->route, frame->bytes, frame->length);
	assert_memory_equal(far->bytes, near->bytes, 8);
}

static void only_an_unsignalled_message_lets_its_acknowledgement_wait(void **state)
{
	struct pair pair = fabric_pair();

	arrive(pair, false);
	assert_false(model_may_pause(rig.b->model));
	expect_sent(pair.from);

	arrive(pair, true);
	assert_true(model_may_pause(rig.b->model));
	rig_run(10 * NS_PER_S);
	assert_int_equal(counter(rig.b, tx_packets), 2);
	assert_int_equal(counter(rig.a, retransmissions), 0);
}

static void an_acknowledgement_that_waits_leaves_before_its_qp_is_reset(void **state)
{
	struct pair pair = fabric_pair();

	arrive(pair, true);
	assert_true(model_may_pause(rig.b->model));
	rig_must(rig_modify(pair.to, PRM_CMD_OP_2RST_QP, 0, &(struct prm_qpc){ 0 }));
	rig_run(0);
	rig_must(rig_modify(pair.from, PRM_CMD_OP_2ERR_QP, 0, &(struct prm_qpc){ 0 }));
	expect_nothing(pair.from);
}

static bool lose_all(const struct node *from, const struct packet *packet)
{
	return false;
}

static void a_request_that_the_peer_has_executed_is_not_flushed(void **state)
{
	for (int on_its_way = false; on_its_way <= true; on_its_way++) {
		struct pair pair = fabric_pair();
		struct region *near = rig_region(rig.a, 8, ALL_RIGHTS);

		arrive(pair, true);
		if (on_its_way)
			model_progress(rig.b->model, rig_now());
		rig.filter = lose_all;
		rig_post(pair.from, WORK(SEND, .unsignaled = true, .local = { whole(near) }));
		rig_must(rig_modify(pair.from, PRM_CMD_OP_2ERR_QP, 0, &(struct prm_qpc){ 0 }));
		assert_int_equal(
			prm_get(cqe, expect_send_error(pair.from, WR_FLUSH_ERR), wqe_counter), 1);
		expect_nothing(pair.from);
	}
}

static void off_the_fabric_every_message_asks_for_its_acknowledgement(void **state)
{
	struct pair pair = rig_pair(rig.b, USUAL);
	struct region *near = rig_region(rig.a, 8, ALL_RIGHTS);
	struct region *far = rig_region(rig.b, 8, ALL_RIGHTS);

	requests_to_acknowledge = 0;
	rig.filter = watch;
	rig_post(pair.from, WORK(RDMA_WRITE, .unsignaled = true, .local = { whole(near) },
				 .remote = whole(far)));
	rig_run(0);
	assert_int_equal(requests_to_acknowledge, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_train_counts_as_its_packets_on_both_links),
		TEST(a_train_is_taken_apart_where_the_buffer_changes),
		TEST(the_answer_to_a_read_comes_in_trains_too),
		TEST(a_train_cannot_overrun_a_receive),
		TEST(only_whole_middle_packets_make_a_train),
		TEST(only_an_unsignalled_message_lets_its_acknowledgement_wait),
		TEST(an_acknowledgement_that_waits_leaves_before_its_qp_is_reset),
		TEST(a_request_that_the_peer_has_executed_is_not_flushed),
		TEST(off_the_fabric_every_message_asks_for_its_acknowledgement),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
