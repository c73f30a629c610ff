/* SPDX-License-Identifier: MIT */
/* Reliable sends, writes and reads move exactly the bytes that they are given. */
#include "tests/verbs/scene.h"

#define MARGIN ((size_t)67)

static const enum ibv_wr_opcode movers[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };

/* Moves @length bytes between odd addresses, and checks them and their neighbours. */
static void move_and_check(struct scene *s, enum ibv_wr_opcode opcode, size_t length)
{
	bool read = opcode == IBV_WR_RDMA_READ;
	uint8_t *from = (read ? &s->remote : &s->local)->data + MARGIN;
	uint8_t *to = (read ? &s->local : &s->remote)->data + MARGIN;
	struct work work = scene_work(s, opcode, MARGIN, length);
	struct ibv_wc wc;

	pattern_fill(from, length, length + opcode);
	memset(to - MARGIN, 0, length + 2 * MARGIN);
	if (opcode == IBV_WR_SEND) {
		wc = scene_send(s, work, buffer_sge(&s->remote, MARGIN, length + MARGIN));
		assert_int_equal(wc.opcode, IBV_WC_RECV);
		assert_int_equal(wc.byte_len, length);
		assert_false(wc.wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV));
	} else {
		post_work(&s->a, work);
		wc = expect_completion(s->a.send_cq, work.id, IBV_WC_SUCCESS);
		assert_int_equal(wc.opcode, read ? IBV_WC_RDMA_READ : IBV_WC_RDMA_WRITE);
		assert_int_equal(wc.qp_num, s->a.qp->qp_num);
		assert_true(!read || wc.byte_len == length);
	}
	bytes_check(to - MARGIN, MARGIN, 0);
	pattern_check(to, length, length + opcode);
	bytes_check(to + length, MARGIN, 0);
}

static void move_every_way(struct scene *s, size_t length)
{
	for (size_t i = 0; i < ARRAY_SIZE(movers); i++)
		move_and_check(s, movers[i], length);
}

static void every_small_size_arrives_whole(void **state)
{
	struct scene s = scene_make(*state, NULL, PAGE);

	for (size_t length = 0; length <= 130; length++)
		move_every_way(&s, length);
	scene_free(&s);
}

static void sizes_up_to_64_mib_arrive_whole(void **state)
{
	const size_t largest = scaled(64 * MIB);
	struct scene s = scene_make(*state, NULL, largest + 2 * MARGIN);

	for (size_t length = 256; length < largest / 8; length *= 4) {
		move_every_way(&s, length - 1);
		move_every_way(&s, length + 1);
	}
	move_every_way(&s, largest);
	scene_free(&s);
}

static void messages_split_at_every_mtu(void **state)
{
	struct rig *rig = *state;

	for (enum ibv_mtu mtu = IBV_MTU_256; mtu <= rig->port.active_mtu; mtu++) {
		struct scene s = scene_make(rig, &(struct qp_options){ .mtu = mtu }, 4 * PAGE);
		size_t bytes = (size_t)128 << mtu;

		for (size_t packets = 1; packets <= 3; packets++)
			for (size_t length = packets * bytes - 1; length <= packets * bytes + 1;
			     length++)
				move_every_way(&s, length);
		scene_free(&s);
	}
}

static void a_global_route_works_too(void **state)
{
	struct scene s = scene_make(*state, &(struct qp_options){ .global = true }, 4 * PAGE);

	move_every_way(&s, 3 * PAGE);
	scene_free(&s);
}

static void sequence_numbers_wrap_within_a_message(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(movers); i++) {
		for (uint32_t left = 1; left <= 5; left++) {
			struct qp_options options = { .psn = 0x1000000 - left, .mtu = IBV_MTU_256 };
			struct scene s = scene_make(*state, &options, PAGE);

			move_and_check(&s, movers[i], 1000);
			move_every_way(&s, 1001);
			scene_free(&s);
		}
	}
}

static void a_queue_pair_can_talk_to_itself(void **state)
{
	struct scene s = scene_make(*state, NULL, 3 * PAGE);

	end_connect(&s.a, end_address(&s.a));
	move_and_check(&s, IBV_WR_RDMA_WRITE, 2 * PAGE);
	move_and_check(&s, IBV_WR_RDMA_READ, 2 * PAGE);
	scene_free(&s);
}

/* Work queues count in 16 bits. A ring of 8 entries also wraps thousands of times on the way. */
static void rings_and_their_counters_wrap(void **state)
{
	enum { BATCH = 7, SLOT = sizeof(uint64_t) };
	struct scene s = scene_make(*state, &(struct qp_options){ .depth = BATCH }, PAGE);

	for (uint64_t first = 0; first < scaled(70000); first += BATCH) {
		pattern_fill(s.local.data, BATCH * SLOT, first);
		for (size_t i = 0; i < BATCH; i++)
			post_receive(&s.b, first + i, buffer_sge(&s.remote, i * SLOT, SLOT));
		for (size_t i = 0; i < BATCH; i++) {
			struct work work = scene_work(&s, IBV_WR_SEND, i * SLOT, SLOT);

			work.id = first + i;
			post_work(&s.a, work);
		}
		for (size_t i = 0; i < BATCH; i++) {
			expect_completion(s.a.send_cq, first + i, IBV_WC_SUCCESS);
			expect_completion(s.b.recv_cq, first + i, IBV_WC_SUCCESS);
		}
		pattern_check(s.remote.data, BATCH * SLOT, first);
	}
	scene_free(&s);
}

static void immediate_data_reaches_the_receiver(void **state)
{
	static const size_t lengths[] = { 0, 1, 2 * PAGE + 1 };
	struct scene s = scene_make(*state, NULL, 3 * PAGE);

	for (size_t i = 0; i < 2 * ARRAY_SIZE(lengths); i++) {
		bool write = i % 2;
		size_t length = lengths[i / 2];
		struct work work = scene_work(
			&s, write ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND_WITH_IMM, 0, length);
		struct ibv_wc wc;

		memset(s.remote.data, 0, s.remote.length);
		work.immediate = 0xa1b2c300 + i;
		wc = scene_send(&s, work, buffer_sge(&s.remote, 0, write ? 0 : length));
		assert_int_equal(wc.opcode, write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV);
		assert_true(wc.wc_flags & IBV_WC_WITH_IMM);
		assert_int_equal(be32toh(wc.imm_data), work.immediate);
		assert_int_equal(wc.byte_len, length);
		pattern_check(s.remote.data, length, LOCAL_SEED);
	}
	scene_free(&s);
}

static void a_write_consumes_no_receive_and_fills_none(void **state)
{
	struct scene s = scene_make(*state, NULL, 2 * PAGE);

	post_receive(&s.b, 5, buffer_sge(&s.remote, PAGE, PAGE));
	assert_int_equal(run_work(&s.a, scene_work(&s, IBV_WR_RDMA_WRITE, 0, 100)), IBV_WC_SUCCESS);
	expect_no_completion(s.b.recv_cq);
	assert_int_equal(run_work(&s.a, scene_work(&s, IBV_WR_RDMA_WRITE_WITH_IMM, 0, 200)),
			 IBV_WC_SUCCESS);
	expect_completion(s.b.recv_cq, 5, IBV_WC_SUCCESS);
	pattern_check(s.remote.data, 200, LOCAL_SEED);
	bytes_check(s.remote.data + PAGE, PAGE, 0);
	scene_free(&s);
}

/* Pieces of uneven lengths, one of them empty, in falling order of address. Gives their sum. */
static size_t make_pieces(const struct buffer *buffer, struct ibv_sge *sges, size_t count)
{
	size_t sum = 0;

	for (size_t i = 0; i < count; i++) {
		size_t length = i == 2 ? 0 : 1 + (i * 1237 + count) % 3000;

		sges[i] = buffer_sge(buffer, (count - 1 - i) * PAGE + i, length);
		sum += length;
	}
	return sum;
}

static void assert_pieces_equal(const struct ibv_sge *sges, size_t count, const uint8_t *flat)
{
	for (size_t i = 0; i < count; flat += sges[i++].length)
		assert_memory_equal((void *)(uintptr_t)sges[i].addr, flat, sges[i].length);
}

static void run_with_pieces(struct end *end, struct work work, struct ibv_sge *sges, size_t count)
{
	struct ibv_send_wr wr = work_request(end, &work), *bad;

	wr.sg_list = sges;
	wr.num_sge = (int)count;
	must(ibv_post_send(end->qp, &wr, &bad));
	expect_completion(end->send_cq, work.id, IBV_WC_SUCCESS);
}

static void lists_gather_and_scatter_in_order(void **state)
{
	enum { MOST = 20 };
	struct qp_options options = { .depth = 2, .sges = MOST };
	struct scene s = scene_make(*state, &options, MOST * PAGE);
	struct ibv_sge sges[MOST];

	for (size_t count = 1; count <= MOST; count++) {
		size_t sum = make_pieces(&s.local, sges, count);
		struct ibv_recv_wr receive = { .sg_list = sges, .num_sge = (int)count }, *bad;

		run_with_pieces(&s.a, scene_work(&s, IBV_WR_RDMA_WRITE, 0, 0), sges, count);
		assert_pieces_equal(sges, count, s.remote.data);

		pattern_fill(s.remote.data, sum, 100 + count);
		run_with_pieces(&s.a, scene_work(&s, IBV_WR_RDMA_READ, 0, 0), sges, count);
		assert_pieces_equal(sges, count, s.remote.data);
		pattern_check(s.remote.data, sum, 100 + count);

		pattern_fill(s.remote.data, sum, 200 + count);
		must(ibv_post_recv(s.a.qp, &receive, &bad));
		assert_int_equal(run_work(&s.b, work_between(IBV_WR_SEND, &s.remote, NULL, 0, sum)),
				 IBV_WC_SUCCESS);
		assert_int_equal(expect_completion(s.a.recv_cq, 0, IBV_WC_SUCCESS).byte_len, sum);
		assert_pieces_equal(sges, count, s.remote.data);
	}
	scene_free(&s);
}

/* On a short ring, every length soon starts in every slot, and some wrap. */
static void inline_data_is_copied_when_posted(void **state)
{
	enum { MOST = 400 };
	struct scene s =
		scene_make(*state, &(struct qp_options){ .depth = 2, .inline_size = MOST }, PAGE);
	uint8_t unregistered[MOST];

	for (uint32_t length = 0; length <= MOST; length++) {
		bool send = length % 3;
		struct ibv_sge halves[] = {
			{ .addr = (uintptr_t)unregistered, .length = length / 3 },
			{ .addr = (uintptr_t)unregistered + length / 3,
			  .length = length - length / 3 },
		};
		struct work work = scene_work(&s, send ? IBV_WR_SEND : IBV_WR_RDMA_WRITE, 0, 0);
		struct ibv_send_wr wr = work_request(&s.a, &work), *bad;

		wr.sg_list = halves;
		wr.num_sge = ARRAY_SIZE(halves);
		wr.send_flags |= IBV_SEND_INLINE;
		pattern_fill(unregistered, length, length);
		must(ibv_post_send(s.a.qp, &wr, &bad));
		memset(unregistered, 0, length);
		if (send) {
			post_receive(&s.b, 0, buffer_sge(&s.remote, 0, PAGE));
			assert_int_equal(expect_completion(s.b.recv_cq, 0, IBV_WC_SUCCESS).byte_len,
					 length);
		}
		expect_completion(s.a.send_cq, 0, IBV_WC_SUCCESS);
		pattern_check(s.remote.data, length, length);
		bytes_check(s.remote.data + length, PAGE - length, 0);
	}
	scene_free(&s);
}

static void more_reads_than_the_limit_wait_their_turn(void **state)
{
	enum { READS = 64, LENGTH = 5000 };
	struct scene s = scene_make(*state, NULL, READS * LENGTH);

	pattern_fill(s.remote.data, s.remote.length, 9);
	for (size_t i = 0; i < READS; i++) {
		struct work work = scene_work(&s, IBV_WR_RDMA_READ, i * LENGTH, LENGTH);

		work.id = i;
		post_work(&s.a, work);
	}
	for (size_t i = 0; i < READS; i++)
		expect_completion(s.a.send_cq, i, IBV_WC_SUCCESS);
	pattern_check(s.local.data, s.local.length, 9);
	scene_free(&s);
}

/* As ib_write_lat does, which watches memory and calls nothing. */
static void a_long_write_finishes_with_nobody_polling(void **state)
{
	const size_t length = scaled(8 * MIB);
	struct scene s = scene_make(*state, NULL, length);
	struct wait wait = { 0 };

	post_work(&s.a, scene_work(&s, IBV_WR_RDMA_WRITE, 0, length));
	while (!*(volatile uint8_t *)&s.remote.data[length - 1])
		keep_waiting(&wait, "the last byte");
	expect_completion(s.a.send_cq, 0, IBV_WC_SUCCESS);
	pattern_check(s.remote.data, length, LOCAL_SEED);
	scene_free(&s);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_small_size_arrives_whole),
		cmocka_unit_test(sizes_up_to_64_mib_arrive_whole),
		cmocka_unit_test(messages_split_at_every_mtu),
		cmocka_unit_test(a_global_route_works_too),
		cmocka_unit_test(sequence_numbers_wrap_within_a_message),
		cmocka_unit_test(a_queue_pair_can_talk_to_itself),
		cmocka_unit_test(rings_and_their_counters_wrap),
		cmocka_unit_test(immediate_data_reaches_the_receiver),
		cmocka_unit_test(a_write_consumes_no_receive_and_fills_none),
		cmocka_unit_test(lists_gather_and_scatter_in_order),
		cmocka_unit_test(inline_data_is_copied_when_posted),
		cmocka_unit_test(more_reads_than_the_limit_wait_their_turn),
		cmocka_unit_test(a_long_write_finishes_with_nobody_polling),
	};

	return run_tests_matching(argc, argv, tests, rig_setup, rig_teardown);
}
