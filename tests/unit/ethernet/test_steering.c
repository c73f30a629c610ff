/* SPDX-License-Identifier: MIT */
/* Flow tables, and the hash that spreads flows over queues. */
#include <arpa/inet.h>

#include "expect.h"

#define ADDRESSES (PRM_HASH_FIELD_SEL_SRC_IP | PRM_HASH_FIELD_SEL_DST_IP)
#define PORTS (PRM_HASH_FIELD_SEL_L4_SPORT | PRM_HASH_FIELD_SEL_L4_DPORT)

/* The key and the results of Microsoft's "Verifying the RSS Hash Calculation". */
static const uint8_t published_key[40] = {
	0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67, 0x25, 0x3d, 0x43, 0xa3,
	0x8f, 0xb0, 0xd0, 0xca, 0x2b, 0xcb, 0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3,
	0x80, 0x30, 0xf2, 0x0c, 0x6a, 0x42, 0xb7, 0x3b, 0xbe, 0xac, 0x01, 0xfa,
};

static const struct {
	const char *source, *destination;
	uint16_t sport, dport;
	uint32_t without_ports, with_ports;
} published[] = {
	{ "66.9.149.187", "161.142.100.80", 2794, 1766, 0x323e8fc2, 0x51ccc178 },
	{ "199.92.111.2", "65.69.140.83", 14230, 4739, 0xd718262a, 0xc626b0ea },
	{ "24.19.198.95", "12.22.207.184", 12898, 38024, 0xd2d0a5de, 0x5c2b394a },
	{ "38.27.205.30", "209.142.163.6", 48228, 2217, 0x82989176, 0xafc7327f },
	{ "153.39.163.191", "202.188.127.2", 44251, 1303, 0x5d1809c5, 0x10e828a2 },
	{ "3ffe:2501:200:1fff::7", "3ffe:2501:200:3::1", 2794, 1766, 0x2cc18cd5, 0x40207d3d },
	{ "3ffe:501:8::260:97ff:fe40:efab", "ff02::1", 14230, 4739, 0x0f0c461c, 0xdde51bbf },
	{ "3ffe:1900:4545:3:200:f8ff:fe21:67cf", "fe80::200:f8ff:fe21:67cf", 44251, 38024,
	  0x4b61e985, 0x02d1feef },
};

struct target {
	struct nic_rq *rq;
	uint32_t tir;
};

static struct target target(void)
{
	struct nic_rq *rq = nic_rq(rig.b, PLAIN_RQ);

	nic_post(rq, 1 << NIC_LOG_QUEUE);
	return (struct target){ rq, nic_tir(rig.b, 0, rq, NULL) };
}

static void hash_into(uint32_t rqt, bool ipv6, bool symmetric)
{
	struct prm_tirc context = {};
	struct prm_rx_hash_field_select *select =
		prm_child(tirc, &context, rx_hash_field_selector_outer);

	prm_set(tirc, &context, indirect_table, rqt);
	prm_set(tirc, &context, rx_hash_fn, PRM_RX_HASH_FN_TOEPLITZ);
	prm_set(tirc, &context, rx_hash_symmetric, symmetric);
	memcpy(prm_bytes(tirc, &context, rx_hash_toeplitz_key), published_key,
	       sizeof(published_key));
	prm_set(rx_hash_field_select, select, l3_prot_type, ipv6);
	prm_set(rx_hash_field_select, select, l4_prot_type, PRM_L4_PROT_TYPE_TCP);
	prm_set(rx_hash_field_select, select, selected_fields, ADDRESSES | PORTS);
	nic_catch_all(rig.b, nic_tir(rig.b, 0, NULL, &context));
}

static void toeplitz_gives_the_published_hashes_and_they_pick_the_queue(void **state)
{
	struct nic_rq *rqs[8];
	uint32_t rqt = 0;

	for (size_t i = 0; i < ARRAY_SIZE(rqs); i++)
		rqs[i] = target().rq;
	expect_ok(nic_set_rqt(rig.b, &rqt, rqs, 1));
	expect_status(nic_set_rqt(rig.b, &rqt, rqs, 6), BAD_PARAM_ERR);
	expect_ok(nic_set_rqt(rig.b, &rqt, rqs, 8));

	for (size_t i = 0; i < 2 * ARRAY_SIZE(published); i++) {
		const typeof(published[0]) *row = &published[i / 2];
		const bool ipv6 = strchr(row->source, ':'), tcp = i % 2;
		const uint32_t hash = tcp ? row->with_ports : row->without_ports;
		uint8_t source[16], destination[16];
		const struct sample *sample;
		const struct prm_cqe *cqe;

		inet_pton(ipv6 ? AF_INET6 : AF_INET, row->source, source);
		inet_pton(ipv6 ? AF_INET6 : AF_INET, row->destination, destination);
		sample = SAMPLE(.source = source, .destination = destination, .sport = row->sport,
				.dport = row->dport, .ipv6 = ipv6, .tcp = tcp, .length = 20);
		hash_into(rqt, ipv6, false);
		nic_inject(rig.b, sample);
		cqe = expect_frame(rqs[hash % 8], sample);
		assert_int_equal(eth_get(cqe, rss_hash_result), hash);
		assert_int_equal(eth_get(cqe, rss_ip_type), 1 + ipv6);
		assert_int_equal(eth_get(cqe, rss_l4_type), tcp);
	}
}

static void a_symmetric_hash_is_the_same_both_ways(void **state)
{
	static const uint8_t one[4] = { 66, 9, 149, 187 }, other[4] = { 161, 142, 100, 80 };
	struct nic_rq *rq = target().rq;
	uint32_t rqt = 0, hashes[3];

	expect_ok(nic_set_rqt(rig.b, &rqt, &rq, 1));
	hash_into(rqt, false, true);
	nic_inject(rig.b, SAMPLE(NULL, one, other, .sport = 2794, .dport = 1766, .tcp = true));
	nic_inject(rig.b, SAMPLE(NULL, other, one, .sport = 1766, .dport = 2794, .tcp = true));
	nic_inject(rig.b, SAMPLE(NULL, other, one, .sport = 1767, .dport = 2794, .tcp = true));
	for (size_t i = 0; i < ARRAY_SIZE(hashes); i++)
		hashes[i] = eth_get(expect_received(rq, SEND), rss_hash_result);
	assert_int_equal(hashes[0], hashes[1]);
	assert_int_not_equal(hashes[0], hashes[2]);
}

static match *with_dport(uint16_t port)
{
	match *fields = rig_alloc(sizeof(*fields));

	match_set(fields, udp_dport, port);
	return fields;
}

static const struct prm_cqe *expect_port_at(uint16_t port, struct target where)
{
	const struct sample *sample = SAMPLE(.dport = port, .length = 30);

	nic_inject(rig.b, sample);
	return expect_frame(where.rq, sample);
}

static void the_lowest_index_wins_and_a_miss_follows_its_table(void **state)
{
	struct target exact = target(), wide = target(), rest = target();
	struct nic_table last = nic_table(rig.b, 5, NULL), root = nic_table(rig.b, 0, &last);
	uint32_t high = nic_group(&root, 60000, 60009, with_dport(0xff00));
	uint32_t low = nic_group(&root, 10, 19, with_dport(0xffff));

	expect_ok(nic_entry(&root, ENTRY(high, 60005, with_dport(0x1200), .tirs = { rest.tir })));
	expect_ok(nic_entry(&root, ENTRY(high, 60001, with_dport(0x1200), .tirs = { wide.tir })));
	expect_ok(nic_entry(&root,
			    ENTRY(low, 19, with_dport(0x1234), .tirs = { exact.tir }, .tag = 77)));
	assert_int_equal(eth_get(expect_port_at(0x1234, exact), flow_tag), 77);
	assert_int_equal(eth_get(expect_port_at(0x1235, wide), flow_tag), 0);
	nic_inject(rig.b, SAMPLE(.dport = 9));
	assert_int_equal(counter(rig.b, frames_dropped), 1);

	expect_ok(nic_entry(&last, ENTRY(nic_group(&last, 0, 0, NULL), .tirs = { rest.tir })));
	expect_port_at(9, rest);
	expect_ok(nic_table_do(&root, PRM_CMD_OP_DELETE_FLOW_TABLE_ENTRY, 19));
	expect_port_at(0x1234, wide);
	expect_nothing(exact.rq);
	expect_nothing(rest.rq);
}

static void each_field_tells_frames_apart(void **state)
{
#define CASE(field, value, ...)                                  \
	{                                                        \
		prm_field_fte_match_set_lyr_2_4__##field, value, \
		{                                                \
			.length = 30, __VA_ARGS__                \
		}                                                \
	}
	static const struct {
		uint32_t position, value;
		struct packet_options frame;
	} cases[] = {
		CASE(dmac_15_0, 0xffff, .dmac = nic_broadcast),
		CASE(ethertype, 0x86dd, .ipv6 = true, .tag = 1),
		CASE(cvlan_tag, 1, .tag = 1),
		CASE(first_vid, 0x123, .tag = 0xa123),
		CASE(first_prio, 5, .tag = 0xa123),
		CASE(ip_version, 6, .ipv6 = true),
		CASE(ip_protocol, 6, .tcp = true),
		CASE(tcp_sport, 7, .tcp = true, .sport = 7),
		CASE(tcp_dport, 7, .tcp = true, .dport = 7),
		CASE(tcp_flags, 0x12, .tcp = true, .tcp_flags = 0x12),
		CASE(udp_sport, 7, .sport = 7),
	};
	struct target hit = target();

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct nic_table root = nic_root(rig.b);
		match mask = {}, value = {};

		prm_write(&mask, cases[i].position, UINT32_MAX);
		prm_write(&value, cases[i].position, cases[i].value);
		expect_ok(nic_entry(&root, ENTRY(nic_group(&root, 0, 0, &mask), 0, &value,
						 .tirs = { hit.tir })));
		nic_inject(rig.b, SAMPLE(.length = 30));
		expect_nothing(hit.rq);
		nic_inject(rig.b, nic_sample(&cases[i].frame));
		expect_received(hit.rq, SEND);
	}
}

static uint64_t counted(struct node *node, uint32_t counter, uint64_t *octets)
{
	struct prm_query_flow_counter_in in = {};
	struct {
		struct prm_query_flow_counter_out out;
		struct prm_traffic_counter traffic;
	} reply;

	prm_set(query_flow_counter_in, &in, flow_counter_id, counter);
	expect_ok(board_call(node->board, QUERY_FLOW_COUNTER, 0, &in, &reply));
	*octets = prm_get64(traffic_counter, &reply.traffic, octets);
	return prm_get64(traffic_counter, &reply.traffic, packets);
}

static void an_entry_copies_counts_and_leads_on_until_it_is_changed(void **state)
{
	struct target first = target(), second = target(), third = target();
	struct nic_table next = nic_table(rig.b, 1, NULL), root = nic_table(rig.b, 0, NULL);
	uint32_t group = nic_group(&root, 0, 0, NULL), counter;
	uint64_t octets;

	expect_ok(board_make(rig.b->board, ALLOC_FLOW_COUNTER, &counter));
	expect_ok(nic_entry(&next, ENTRY(nic_group(&next, 0, 0, NULL), .tirs = { third.tir })));
	expect_ok(nic_entry(&root, ENTRY(group, .tirs = { first.tir, second.tir }, .next = &next,
					 .counter = counter, .tag = 5)));
	expect_port_at(1, first);
	expect_received(second.rq, SEND);
	assert_int_equal(eth_get(expect_received(third.rq, SEND), flow_tag), 5);

	expect_ok(nic_entry(&root,
			    ENTRY(group, .action = PRM_FLOW_CONTEXT_ACTION_DROP, .counter = counter,
				  .changes = 1 << PRM_SET_FTE_MODIFY_ENABLE_MASK_ACTION)));
	nic_inject(rig.b, SAMPLE(.length = 30));
	expect_nothing(first.rq);
	expect_nothing(third.rq);
	assert_int_equal(counted(rig.b, counter, &octets), 2);
	assert_int_equal(octets, 2 * 72);
	expect_status(board_do(rig.b->board, DEALLOC_FLOW_COUNTER, counter), RES_BUSY);
}

static void a_level_0_table_takes_the_root_and_gives_it_back(void **state)
{
	struct target chosen = target(), newer = target();
	struct nic_table table = nic_table(rig.b, 3, NULL), zero;
	uint32_t group;

	expect_ok(nic_entry(&table, ENTRY(nic_group(&table, 0, 0, NULL), .tirs = { chosen.tir })));
	nic_inject(rig.b, SAMPLE(.length = 30));
	expect_nothing(chosen.rq);
	expect_ok(nic_table_do(&table, PRM_CMD_OP_SET_FLOW_TABLE_ROOT, 0));
	expect_port_at(1, chosen);

	zero = nic_table(rig.b, 0, NULL);
	group = nic_group(&zero, 0, 0, NULL);
	expect_ok(nic_entry(&zero, ENTRY(group, .tirs = { newer.tir })));
	expect_port_at(1, newer);
	expect_status(nic_try_table(&(struct nic_table){ .node = rig.b }, 0, NULL), RES_BUSY);

	/* Each goes only after what leads to it, or lies in it. */
	expect_status(board_do(rig.b->board, DESTROY_RQ, newer.rq->number), RES_BUSY);
	expect_status(board_do(rig.b->board, DESTROY_TIR, newer.tir), RES_BUSY);
	expect_status(nic_table_do(&zero, PRM_CMD_OP_DESTROY_FLOW_GROUP, group), RES_BUSY);
	expect_ok(nic_table_do(&zero, PRM_CMD_OP_DELETE_FLOW_TABLE_ENTRY, 0));
	expect_status(nic_table_do(&zero, PRM_CMD_OP_DESTROY_FLOW_TABLE, 0), RES_BUSY);
	expect_ok(nic_table_do(&zero, PRM_CMD_OP_DESTROY_FLOW_GROUP, group));
	expect_ok(nic_table_do(&zero, PRM_CMD_OP_DESTROY_FLOW_TABLE, 0));
	expect_ok(board_do(rig.b->board, DESTROY_TIR, newer.tir));
	expect_status(board_do(rig.b->board, DESTROY_CQ, newer.rq->cq->number), RES_BUSY);
	expect_ok(board_do(rig.b->board, DESTROY_RQ, newer.rq->number));
	expect_ok(board_do(rig.b->board, DESTROY_CQ, newer.rq->cq->number));
	expect_port_at(1, chosen);
	expect_ok(nic_try_table(&zero, 0, NULL));
}

static void tables_that_make_no_sense_are_refused(void **state)
{
	struct nic_table table = nic_table(rig.b, 2, NULL), same = nic_table(rig.b, 2, NULL);
	struct nic_table other = { .node = rig.b };
	uint32_t group = nic_group(&table, 4, 7, with_dport(0xff00)), tir = target().tir;

	expect_status(nic_try_table(&other, 64, NULL), BAD_PARAM_ERR);
	expect_status(nic_try_table(&other, 2, &table), BAD_RES_ERR);
	expect_status(nic_try_group(&table, 7, 9, NULL, NULL), BAD_PARAM_ERR);
	expect_status(nic_try_group(&table, 8, 1 << 16, NULL, NULL), BAD_PARAM_ERR);
	expect_status(nic_entry(&table, ENTRY(group, 8, .tirs = { tir })), BAD_RES_ERR);
	expect_status(nic_entry(&same, ENTRY(group, 4, .tirs = { tir })), BAD_RES_ERR);
	expect_status(nic_entry(&table, ENTRY(group, 4, with_dport(1), .tirs = { tir })),
		      BAD_PARAM_ERR);
	expect_status(nic_entry(&table, ENTRY(group, 4, .next = &same)), BAD_RES_ERR);
	expect_status(nic_entry(&table, ENTRY(group, 4, .tirs = { group })), BAD_RES_ERR);
	expect_status(nic_entry(&table, ENTRY(group, .index = 4)), BAD_PARAM_ERR);
	expect_ok(nic_entry(&table, ENTRY(group, 4, .tirs = { tir })));
	expect_status(nic_entry(&table, ENTRY(group, 4, .tirs = { tir })), BAD_RES_STATE_ERR);
}

static void a_frame_that_the_tables_lead_in_a_circle_is_dropped(void **state)
{
	struct nic_table root = nic_root(rig.b);

	expect_ok(nic_entry(&root,
			    ENTRY(nic_group(&root, 0, 0, NULL), .next = &root, .any_level = true)));
	nic_inject(rig.b, SAMPLE(.length = 30));
	assert_int_equal(counter(rig.b, frames_dropped), 1);
}

static void ten_thousand_entries_each_match_their_own_frame(void **state)
{
	struct nic_table root = nic_table(rig.b, 0, NULL);
	uint32_t group = nic_group(&root, 0, 65535, with_dport(0xffff));
	struct target all = target();

	for (uint32_t port = 1; port <= 10000; port++) {
		match value = {};

		match_set(&value, udp_dport, port);
		if (port % 16 == 1)
			rig_must(board_give(rig.b->board, 1, &(uint64_t){ 0 }));
		expect_ok(nic_entry(
			&root, ENTRY(group, port * 5, &value, .tirs = { all.tir }, .tag = port)));
	}
	for (uint32_t port = 1; port <= 10000; port += 199)
		assert_int_equal(eth_get(expect_port_at(port, all), flow_tag), port);
}

static void a_transmit_table_puts_a_frame_into_a_tunnel(void **state)
{
	const struct sample *inner = SAMPLE(.tcp = true, .length = 50);
	const struct sample *outer = SAMPLE(.dport = 4789, .no_checksums = true);
	struct sample expected =
		*SAMPLE(.dport = 4789, .length = inner->length, .payload = inner->bytes);
	struct nic_table table = { rig.a, PRM_FLOW_TABLE_TYPE_NIC_TX, 0 };
	struct nic_rq *rq = nic_listen(rig.b, PLAIN_RQ);
	struct {
		struct prm_alloc_packet_reformat_context_in in;
		uint8_t more[64];
	} command = {};
	struct prm_packet_reformat_context_in *context =
		prm_child(alloc_packet_reformat_context_in, &command.in, packet_reformat_context);
	uint32_t reformat;

	prm_set(packet_reformat_context_in, context, reformat_type,
		PRM_REFORMAT_TYPE_L2_TO_L2_TUNNEL);
	prm_set(packet_reformat_context_in, context, reformat_data_size, outer->length);
	memcpy(prm_bytes(packet_reformat_context_in, context, reformat_data), outer->bytes,
	       outer->length);
	expect_ok(nic_call(rig.a, ALLOC_PACKET_REFORMAT_CONTEXT, &command, &reformat));
	expect_ok(nic_try_table(&table, 0, NULL));
	expect_ok(nic_entry(&table, ENTRY(nic_group(&table, 0, 0, NULL), .reformat = reformat,
					  .action = PRM_FLOW_CONTEXT_ACTION_ALLOW)));
	nic_send(nic_sq(rig.a, nic_domain(rig.a), NULL), SEND(inner));
	memset(expected.bytes + 40, 0, 2); /* a tunnel has no UDP checksum */
	expect_frame(rq, &expected);
}

static void a_mask_with_either_kind_of_tag_tells_all_three_cases_apart(void **state)
{
	enum { NO_TAG, C_TAG, S_TAG };
	static const struct {
		unsigned int mask, value;
	} cases[] = {
		{ C_TAG, NO_TAG }, { S_TAG, NO_TAG },	     { C_TAG | S_TAG, NO_TAG },
		{ C_TAG, C_TAG },  { C_TAG | S_TAG, C_TAG }, { C_TAG | S_TAG, S_TAG },
		{ S_TAG, S_TAG },
	};
	struct target hit = target();

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct nic_table root = nic_root(rig.b);
		match mask = {}, value = {};

		match_set(&mask, cvlan_tag, !!(cases[i].mask & C_TAG));
		match_set(&mask, svlan_tag, !!(cases[i].mask & S_TAG));
		match_set(&value, cvlan_tag, cases[i].value == C_TAG);
		match_set(&value, svlan_tag, cases[i].value == S_TAG);
		expect_ok(nic_entry(&root, ENTRY(nic_group(&root, 0, 0, &mask), 0, &value,
						 .tirs = { hit.tir })));
		for (unsigned int kind = NO_TAG; kind <= S_TAG; kind++) {
			nic_inject(rig.b, SAMPLE(.tag = kind ? 7 : 0, .svlan = kind == S_TAG));
			if (kind == cases[i].value)
				expect_received(hit.rq, SEND);
			expect_nothing(hit.rq);
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(toeplitz_gives_the_published_hashes_and_they_pick_the_queue),
		TEST(a_symmetric_hash_is_the_same_both_ways),
		TEST(the_lowest_index_wins_and_a_miss_follows_its_table),
		TEST(each_field_tells_frames_apart),
		TEST(an_entry_copies_counts_and_leads_on_until_it_is_changed),
		TEST(a_level_0_table_takes_the_root_and_gives_it_back),
		TEST(tables_that_make_no_sense_are_refused),
		TEST(a_frame_that_the_tables_lead_in_a_circle_is_dropped),
		TEST(ten_thousand_entries_each_match_their_own_frame),
		TEST(a_transmit_table_puts_a_frame_into_a_tunnel),
		TEST(a_mask_with_either_kind_of_tag_tells_all_three_cases_apart),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
