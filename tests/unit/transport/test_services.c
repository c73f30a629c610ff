/* SPDX-License-Identifier: MIT */
/* What RC, UC and UD do on a link that loses nothing, between two cards and within one. */
#include <netinet/ip.h>
#include <netinet/ip6.h>

#include "expect.h"

#define GRH_SIZE 40

static const uint32_t sizes[] = { 0, 1, 3, 1023, 1024, 1025, 4096, 70001, 1 << 20 };

static void move_every_size(struct node *node)
{
	struct pair pair = rig_pair(node, OPTIONS(.psn = PSN_MASK - 100));
	struct region *near = rig_region(rig.a, MIB + 1, ALL_RIGHTS);
	struct region *far = rig_region(node, MIB + 1, ALL_RIGHTS);
	uint8_t *original = snapshot(near);

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		uint32_t size = sizes[i];
		struct mmu_segment local = part(near, 0, size);

		memset(far->bytes, 0, far->length);
		rig_receive(pair.to, whole(far));
		rig_post(pair.from, WORK(SEND, .local = { local }));
		expect_sent(pair.from);
		assert_int_equal(prm_get(cqe, expect_received(pair.to, SEND), byte_cnt), size);
		assert_memory_equal(far->bytes, original, size);
		assert_int_equal(far->bytes[size], 0);

		rig_post(pair.from,
			 WORK(RDMA_WRITE, .local = { local }, .remote = part(far, 1, 0)));
		expect_sent(pair.from);
		assert_memory_equal(far->bytes + 1, original, size);

		memset(near->bytes, 0, size);
		rig_post(pair.from, WORK(RDMA_READ, .local = { local }, .remote = part(far, 1, 0)));
		assert_int_equal(prm_get(cqe, expect_sent(pair.from), byte_cnt), size);
		assert_memory_equal(near->bytes, original, near->length);
	}
	assert_int_equal(counter(rig.a, retransmissions), 0);
}

static void every_size_arrives_across_the_psn_wrap(void **state)
{
	move_every_size(rig.b);
	move_every_size(rig.a);
	reopen(MODEL_LINK_ROCE, "");
	move_every_size(rig.b);
	move_every_size(rig.a);
}

static void loopback_stays_off_the_wire_even_when_it_is_full(void **state)
{
	rig.a->capacity = 0;
	move_every_size(rig.a);
}

static void ignore(void *opaque, const struct model_route *route, const void *packet, size_t length)
{
}

/* A capture makes the card loop each packet by itself. */
static void trains_count_and_fail_as_their_packets_would(void **state)
{
	struct region *near = rig_region(rig.a, 30000, 0);
	struct region *far = rig_region(rig.a, 30000, ALL_RIGHTS);
	struct model_counters seen[2];

	for (int captured = 0; captured < 2; captured++) {
		struct mmu_segment buffers[] = { part(far, 0, 9000), part(far, 9000, 11500) };
		struct pair pair = rig_pair(rig.a, USUAL);

		rig.a->ops.looped = captured ? ignore : NULL;
		rig.a->model->counters =
			(struct model_counters){ .firmware_pages = counter(rig.a, firmware_pages) };
		memset(far->bytes, 0, far->length);
		rig_post_receive(pair.to, buffers, 2);
		rig_post(pair.from, WORK(SEND, .local = { whole(near) }));
		expect_receive_error(pair.to, LOCAL_LENGTH_ERR);
		assert_memory_equal(far->bytes, near->bytes, 20 * KIB);
		assert_int_equal(far->bytes[20 * KIB], 0);
		seen[captured] = rig.a->model->counters;
	}
	assert_memory_equal(&seen[0], &seen[1], sizeof(seen[0]));
}

static void forced_loopback_needs_no_address_and_no_link(void **state)
{
	struct rig_qp *qp = rig_qp(rig.a, USUAL);
	struct region *region = rig_region(rig.a, 200, ALL_RIGHTS);
	struct prm_qpc context;
	struct prm_ads *path = prm_child(qpc, &context, primary_address_path);

	rig_context(qp, qp, &context);
	prm_set(ads, path, rlid, 0);
	prm_set(ads, path, fl, 1);
	for (int step = PRM_CMD_OP_RST2INIT_QP; step <= PRM_CMD_OP_RTR2RTS_QP; step++)
		expect_ok(rig_modify(qp, step, 0, &context));
	rig.a->model->port.active = false;
	rig_post(qp, WORK(RDMA_WRITE, .local = { part(region, 0, 100) },
			  .remote = part(region, 100, 0)));
	expect_sent(qp);
	assert_memory_equal(region->bytes, region->bytes + 100, 100);
}

static void segments_and_inline_data_are_joined_and_split(void **state)
{
	struct pair pair = rig_pair(rig.b, USUAL);
	struct region *near = rig_region(rig.a, 5000, 0),
		      *far = rig_region(rig.b, 9000, ALL_RIGHTS);
	struct mmu_segment buffers[] = { part(far, 8000, 7), part(far, 4000, 1500),
					 part(far, 0, 3000) };
	struct mmu_segment text = { .bytes = near->bytes + 1100, .length = 301 };
	const struct prm_cqe *cqe;

	rig_post_receive(pair.to, buffers, ARRAY_SIZE(buffers));
	rig_post(pair.from, WORK(SEND_IMM, .immediate = 0xdeadbeef,
				 .local = { part(near, 0, 1100), text, part(near, 1401, 2000) }));
	cqe = expect_received(pair.to, SEND_IMM);
	assert_int_equal(prm_get(cqe, cqe, imm_inval_pkey), 0xdeadbeef);
	assert_int_equal(prm_get(cqe, cqe, byte_cnt), 3401);
	assert_memory_equal(far->bytes + 8000, near->bytes, 7);
	assert_memory_equal(far->bytes + 4000, near->bytes + 7, 1500);
	assert_memory_equal(far->bytes, near->bytes + 1507, 3401 - 1507);
}

static void counters_and_rings_wrap(void **state)
{
	struct pair pair = rig_pair(rig.a, USUAL);
	struct region *region = rig_region(rig.a, 256, ALL_RIGHTS);

	/* Three blocks each, so that WQEs straddle the end of the ring. */
	for (uint32_t i = 0; i < 70000; i++) {
		struct mmu_segment text = { .bytes = region->bytes, .length = 128 };

		store_be32(region->bytes + 124, i);
		rig_receive(pair.to, part(region, 128, 128));
		rig_post(pair.from, WORK(SEND, .local = { text }));
		assert_int_equal(prm_get(cqe, expect_sent(pair.from), wqe_counter),
				 (uint16_t)(3 * i));
		assert_int_equal(prm_get(cqe, expect_received(pair.to, SEND), wqe_counter),
				 (uint16_t)i);
		assert_int_equal(load_be32(region->bytes + 252), i);
	}
}

static void atomics_return_what_they_found(void **state)
{
	struct pair pair = rig_pair(rig.b, USUAL);
	struct region *near = rig_region(rig.a, 8, ALL_RIGHTS),
		      *far = rig_region(rig.b, 8, ALL_RIGHTS);
	uint64_t *result = (uint64_t *)near->bytes, *word = (uint64_t *)far->bytes;
	struct work work = { .local = { whole(near) }, .remote = whole(far) };

	*word = 40;
	work.opcode = PRM_OPCODE_ATOMIC_FA;
	work.operand = 2;
	rig_post(pair.from, &work);
	expect_sent(pair.from);
	assert_true(*result == 40 && *word == 42);

	work.opcode = PRM_OPCODE_ATOMIC_CS;
	rig_post(pair.from, &work);
	expect_sent(pair.from);
	assert_true(*result == 42 && *word == 42);

	/* A card that was not told the host's byte order answers in its own. */
	prm_set(atomic_caps, &rig.a->model->atomic_caps, atomic_req_8B_endianness_mode, 0);
	work.compare = 42;
	rig_post(pair.from, &work);
	expect_sent(pair.from);
	assert_true(load_be64(result) == 42 && *word == 2);

	work.remote.address++;
	rig_post(pair.from, &work);
	expect_send_error(pair.from, REMOTE_INVAL_REQ_ERR);
	expect_queue_event(rig.b, WQ_INVAL_REQ_ERROR, pair.to->number);
}

static void only_a_fence_holds_a_write_behind_a_read(void **state)
{
	struct pair pair = rig_pair(rig.b, USUAL);
	struct region *near = rig_region(rig.a, 16, ALL_RIGHTS),
		      *far = rig_region(rig.b, 8, ALL_RIGHTS);

	for (int fenced = 0; fenced < 2; fenced++) {
		memset(far->bytes, 1, 8);
		memset(near->bytes + 8, 2, 8);
		rig_post(pair.from,
			 WORK(RDMA_READ, .local = { part(near, 0, 8) }, .remote = whole(far)));
		rig_post(pair.from, WORK(RDMA_WRITE, .flags = fenced ? PRM_FENCE_MODE_FENCE : 0,
					 .local = { part(near, 8, 8) }, .remote = whole(far)));
		expect_sent(pair.from);
		expect_sent(pair.from);
		assert_int_equal(near->bytes[0], fenced ? 1 : 2);
	}
}

static void post_reads(struct pair pair, int count)
{
	struct region *near = rig_region(rig.a, 8, ALL_RIGHTS),
		      *far = rig_region(rig.b, 8, ALL_RIGHTS);

	while (count--)
		rig_post(pair.from,
			 WORK(RDMA_READ, .local = { whole(near) }, .remote = whole(far)));
}

static void both_ends_keep_their_limit_of_reads(void **state)
{
	struct pair pair = rig_pair(rig.b, OPTIONS(.log_reads = 1, .log_read_resources = 1));

	post_reads(pair, 9);
	model_progress(rig.a->model, rig_now());
	assert_int_equal(rig.a->waiting, 2);
	for (int i = 0; i < 9; i++)
		expect_sent(pair.from);

	pair = rig_pair(rig.b, OPTIONS(.log_reads = 2, .log_read_resources = 1));
	post_reads(pair, 4);
	expect_sent(pair.from);
	expect_sent(pair.from);
	expect_send_error(pair.from, REMOTE_INVAL_REQ_ERR);
	expect_send_error(pair.from, WR_FLUSH_ERR);
}

static void one_ack_answers_a_batch(void **state)
{
	struct pair pair = rig_pair(rig.b, USUAL);
	struct region *near = rig_region(rig.a, 8, 0), *far = rig_region(rig.b, 8, ALL_RIGHTS);

	for (int i = 0; i < 20; i++)
		rig_post(pair.from, WORK(RDMA_WRITE, .unsignaled = i < 19, .local = { whole(near) },
					 .remote = whole(far)));
	assert_int_equal(prm_get(cqe, expect_sent(pair.from), wqe_counter), 19);
	expect_nothing(pair.from);
	assert_int_equal(counter(rig.b, tx_packets), 1);
}

static void a_long_message_does_not_starve_another_qp(void **state)
{
	struct pair bulk = rig_pair(rig.a, USUAL), brief = rig_pair(rig.a, USUAL);
	struct region *region = rig_region(rig.a, 8 * MIB, ALL_RIGHTS);

	rig_post(bulk.from, WORK(RDMA_WRITE, .local = { whole(region) }, .remote = whole(region)));
	rig_post(brief.from,
		 WORK(RDMA_WRITE, .local = { part(region, 0, 8) }, .remote = whole(region)));
	assert_true(model_progress(rig.a->model, rig_now()) <= rig_now());
	assert_non_null(rig_poll(brief.from->cq));
	assert_null(rig_poll(bulk.from->cq));
	expect_sent(bulk.from);
}

static void packets_have_the_standard_form(void **state)
{
	struct pair pair = rig_pair(rig.b, OPTIONS(.psn = 0xabcdef));
	/* clang-format off */
	const uint8_t expected[] = {
		0x0b, 0xd0, 0xff, 0xff, 0, 0, 0, pair.to->number, 0x80, 0xab, 0xcd, 0xef, /* BTH */
		1, 2, 3, 4, 5, 6, 7, 8, 0x11, 0x22, 0x33, 0x44, 0, 0, 0, 3, /* RETH */
		0xca, 0xfe, 0xf0, 0x0d, 'a', 'b', 'c', 0,
	};
	/* clang-format on */

	rig_post(pair.from,
		 WORK(RDMA_WRITE_IMM, .flags = PRM_WQE_CTRL_SOLICITED, .immediate = 0xcafef00d,
		      .local = { { .bytes = (const uint8_t *)"abc", .length = 3 } },
		      .remote = { .address = 0x0102030405060708, .key = 0x11223344 }));
	model_progress(rig.a->model, rig_now());
	assert_int_equal(rig.a->cable[0].length, sizeof(expected));
	assert_memory_equal(rig.a->cable[0].bytes, expected, sizeof(expected));
}

static bool lose_second(const struct node *from, const struct packet *packet)
{
	return packet->psn != 1;
}

static void uc_drops_a_broken_message_and_takes_the_next(void **state)
{
	struct pair pair = rig_pair(rig.b, OPTIONS(.service = PRM_QP_ST_UC));
	struct region *near = rig_region(rig.a, 6000, 0),
		      *far = rig_region(rig.b, 3000, ALL_RIGHTS);

	rig.filter = lose_second;
	rig_receive(pair.to, whole(far));
	rig_post(pair.from, WORK(SEND, .local = { part(near, 0, 3000) }));
	rig_post(pair.from, WORK(RDMA_WRITE, .local = { whole(near) }, .remote = whole(far)));
	rig_post(pair.from, WORK(SEND, .local = { part(near, 3000, 2999) }));
	for (int i = 0; i < 3; i++)
		expect_sent(pair.from);
	assert_int_equal(prm_get(cqe, expect_received(pair.to, SEND), byte_cnt), 2999);
	assert_memory_equal(far->bytes, near->bytes + 3000, 2999);
	expect_nothing(pair.to);
	assert_int_equal(counter(rig.b, tx_packets), 0);
}

/* Gives the receive buffer. */
static const uint8_t *send_datagram(struct pair pair, bool global, unsigned int form)
{
	struct region *near = rig_region(rig.a, 99, 0);
	struct region *far = rig_region(rig.b, GRH_SIZE + 99, ALL_RIGHTS);
	const struct prm_cqe *cqe;

	memset(far->bytes, 0xee, GRH_SIZE);
	rig_receive(pair.to, whole(far));
	rig_post(pair.from, WORK(SEND, .to = pair.to, .global = global, .local = { whole(near) }));
	expect_sent(pair.from);
	cqe = expect_received(pair.to, SEND);
	assert_int_equal(prm_get(cqe, cqe, byte_cnt), far->length);
	assert_int_equal(prm_get(cqe, cqe, rqpn),
			 pair.from->options.service == PRM_QP_ST_QP1 ? 1 : pair.from->number);
	assert_int_equal(prm_get(cqe, cqe, grh), global);
	assert_int_equal(prm_get(cqe, cqe, sl), form);
	assert_memory_equal(far->bytes + GRH_SIZE, near->bytes, near->length);
	return far->bytes;
}

static void a_datagram_follows_its_route_header(void **state)
{
	struct pair pair = rig_pair(rig.b, OPTIONS(.service = PRM_QP_ST_UD));
	const struct ip6_hdr *grh;
	const uint8_t *ipv4;
	uint32_t sum = 0;

	assert_int_equal(send_datagram(pair, false, 0)[0], 0xee);
	send_datagram(rig_pair(rig.b, OPTIONS(.service = PRM_QP_ST_QP1)), false, 0);
	grh = (const void *)send_datagram(pair, true, 0);
	assert_int_equal(grh->ip6_vfc, 0x60);
	assert_int_equal(ntohs(grh->ip6_plen), 12 + 8 + 100 + 4);
	assert_memory_equal(&grh->ip6_src, rig.a->gid, sizeof(rig.a->gid));
	assert_memory_equal(&grh->ip6_dst, rig.b->gid, sizeof(rig.b->gid));

	reopen(MODEL_LINK_ROCE, "");
	ipv4 = send_datagram(rig_pair(rig.b, OPTIONS(.service = PRM_QP_ST_UD)), true, 2) + 20;
	assert_int_equal(ipv4[0], 0x45);
	assert_memory_equal(ipv4 + offsetof(struct iphdr, saddr), "\n\0\0\1\n\0\0\2", 8);
	for (size_t i = 0; i < sizeof(struct iphdr); i += 2)
		sum += ipv4[i] << 8 | ipv4[i + 1];
	assert_int_equal(sum % UINT16_MAX, 0);
}

static void a_datagram_needs_the_q_key(void **state)
{
	struct pair pair = rig_pair(rig.b, OPTIONS(.service = PRM_QP_ST_UD));

	rig_receive(pair.to, whole(rig_region(rig.b, GRH_SIZE, ALL_RIGHTS)));
	rig_post(pair.from, WORK(SEND, .to = pair.to, .qkey = 7));
	expect_nothing(pair.to);
	assert_int_equal(rig.b->model->port.qkey_violations, 1);

	/* With its top bit set, it stands for the sender's own. */
	rig_post(pair.from, WORK(SEND, .to = pair.to, .qkey = 1U << 31));
	expect_received(pair.to, SEND);
}

static void a_failed_datagram_stops_only_the_send_queue(void **state)
{
	struct pair pair = rig_pair(rig.b, OPTIONS(.service = PRM_QP_ST_UD));
	struct region *near = rig_region(rig.a, 1025, ALL_RIGHTS);
	struct prm_qpc context = {};

	rig_post(pair.from, WORK(SEND, .to = pair.to, .local = { whole(near) }));
	rig_post(pair.from, WORK(SEND, .to = pair.to));
	expect_send_error(pair.from, LOCAL_LENGTH_ERR);
	expect_send_error(pair.from, WR_FLUSH_ERR);
	assert_int_equal(state_of(pair.from), PRM_QP_STATE_SQER);

	rig_receive(pair.from, whole(near));
	rig_post(pair.to, WORK(SEND, .to = pair.from));
	expect_received(pair.from, SEND);
	expect_sent(pair.to);
	expect_ok(rig_modify(pair.from, PRM_CMD_OP_SQERR2RTS_QP, 0, &context));
	send_datagram(pair, false, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(every_size_arrives_across_the_psn_wrap),
		TEST(loopback_stays_off_the_wire_even_when_it_is_full),
		TEST(trains_count_and_fail_as_their_packets_would),
		TEST(forced_loopback_needs_no_address_and_no_link),
		TEST(segments_and_inline_data_are_joined_and_split),
		TEST(counters_and_rings_wrap),
		TEST(atomics_return_what_they_found),
		TEST(only_a_fence_holds_a_write_behind_a_read),
		TEST(both_ends_keep_their_limit_of_reads),
		TEST(one_ack_answers_a_batch),
		TEST(a_long_message_does_not_starve_another_qp),
		TEST(packets_have_the_standard_form),
		TEST(uc_drops_a_broken_message_and_takes_the_next),
		TEST(a_datagram_follows_its_route_header),
		TEST(a_datagram_needs_the_q_key),
		TEST(a_failed_datagram_stops_only_the_send_queue),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
