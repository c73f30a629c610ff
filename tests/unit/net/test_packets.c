/* SPDX-License-Identifier: MIT */
/* ARP, neighbor discovery and ping, byte for byte; and the cache of neighbors. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#include <cmocka.h>

#include "net/neighbors.h"
#include "tests/unit/net/hosts.h"

enum { ARP, DISCOVERY, PING, PING6, EXCHANGES };

/* What host 2 says to host 1, and the answer. They were laid out from the RFCs, not by the driver.
 */
static const char *const exchanges[EXCHANGES][2] = {
	[ARP] = {
		"ffffffffffff02000000000208060001080006040001020000000002c0000202000000000000"
		"c0000201000000000000000000000000000000000000",
		"02000000000202000000000108060001080006040002020000000001c0000201020000000002"
		"c0000202000000000000000000000000000000000000",
	},
	[DISCOVERY] = {
		"3333ff00000102000000000286dd6000000000203aff20010db8000000000000000000000002"
		"ff0200000000000000000001ff00000187001c270000000020010db800000000000000000000"
		"00010101020000000002",
		"02000000000202000000000186dd6000000000203aff20010db8000000000000000000000001"
		"20010db800000000000000000000000288008a736000000020010db800000000000000000000"
		"00010201020000000001",
	},
	[PING] = {
		"020000000001020000000002080045000021000700004001f6d1c0000202c00002010800bc03"
		"12340001616263646500000000000000000000000000",
		"020000000002020000000001080045000021000700004001f6d1c0000201c00002020000c403"
		"12340001616263646500000000000000000000000000",
	},
	[PING6] = {
		"02000000000102000000000286dd60000000000d3a4020010db8000000000000000000000002"
		"20010db80000000000000000000000018000e846123400016162636465",
		"02000000000202000000000186dd60000000000d3a4020010db8000000000000000000000001"
		"20010db80000000000000000000000028100e746123400016162636465",
	},
};

struct frame {
	size_t length;
	uint8_t bytes[2 * PACKET_ROOM];
};

static struct frame frame_of(const char *hex)
{
	struct frame frame = { 0 };

	for (; *hex; hex += 2)
		frame.bytes[frame.length++] = strtoul((char[]){ hex[0], hex[1], 0 }, NULL, 16);
	return frame;
}

static struct frame answer(struct net_host host, struct frame frame, struct packet_news *news)
{
	struct frame reply;

	reply.length = packet_answer(&host, frame.bytes, frame.length, reply.bytes, news);
	return reply;
}

static void assert_frame(struct frame frame, const char *hex)
{
	const struct frame expected = frame_of(hex);

	assert_int_equal(frame.length, expected.length);
	assert_memory_equal(frame.bytes, expected.bytes, frame.length);
}

static void assert_news(const struct packet_news *news, unsigned int kind, uint8_t of, int family)
{
	const struct net_host host = host_numbered(of, 0);

	assert_int_equal(news->kind, kind);
	assert_memory_equal(news->neighbor.gid, host.addresses[family].gid, 16);
	assert_memory_equal(news->neighbor.mac, host.mac, sizeof(host.mac));
}

static void each_question_gets_its_answer_from_the_right_host_alone(void **state)
{
	for (unsigned int i = 0; i < EXCHANGES; i++) {
		const struct frame question = frame_of(exchanges[i][0]);
		struct packet_news news;

		assert_frame(answer(host_numbered(1, 0), question, &news), exchanges[i][1]);
		assert_int_equal(answer(host_numbered(3, 0), question, &news).length, 0);
		assert_int_not_equal(news.kind, NEWS_ASKED);
		assert_int_equal(answer(host_numbered(1, 7), question, &news).length, 0);
		assert_int_equal(
			answer(host_numbered(2, 0), frame_of(exchanges[i][1]), &news).length, 0);
	}
}

static void a_question_and_its_answer_teach_both_hosts(void **state)
{
	for (uint16_t vlan = 0; vlan <= 7; vlan += 7) {
		const struct net_host one = host_numbered(1, vlan), two = host_numbered(2, vlan);

		for (int family = IPV4; family <= IPV6; family++) {
			struct frame question, reply;
			struct packet_news news;

			question.length =
				packet_ask(&two, one.addresses[family].gid, question.bytes);
			if (!vlan)
				assert_frame(question, exchanges[family][0]);
			else
				assert_memory_equal(question.bytes + 12, "\x81\0\0\7", 4);
			reply = answer(one, question, &news);
			assert_news(&news, NEWS_ASKED, 2, family);
			answer(two, reply, &news);
			assert_news(&news, NEWS_OVERHEARD, 1, family);
		}
	}
}

static void an_announcement_is_overheard_and_never_answered(void **state)
{
	const struct net_host one = host_numbered(1, 0);
	struct net_host rival = one;

	rival.mac[1] = 1;
	for (int family = IPV4; family <= IPV6; family++) {
		struct packet_news news;
		struct frame frame;

		frame.length = packet_announce(&one, one.addresses[family].gid, frame.bytes);
		assert_int_equal(answer(host_numbered(2, 0), frame, &news).length, 0);
		assert_news(&news, NEWS_OVERHEARD, 1, family);
		assert_int_equal(answer(rival, frame, &news).length, 0);
		assert_int_equal(news.kind, NEWS_NONE);
	}
}

static void a_frame_that_is_cut_short_or_corrupt_gets_no_answer(void **state)
{
	/* Where each ends without its padding, and where its checksums begin to cover it. */
	static const size_t ends[] = { 42, 86, 47, 67 }, covered[] = { 42, 22, 14, 22 };

	for (unsigned int i = 0; i < EXCHANGES; i++) {
		for (size_t at = 0; at < ends[i]; at++) {
			struct frame cut = frame_of(exchanges[i][0]), corrupt = cut;
			struct packet_news news;

			cut.length = at;
			assert_int_equal(answer(host_numbered(1, 0), cut, &news).length, 0);
			assert_int_equal(news.kind, NEWS_NONE);
			corrupt.bytes[at] ^= 0x10;
			if (at >= covered[i])
				assert_int_equal(answer(host_numbered(1, 0), corrupt, &news).length,
						 0);
		}
	}
}

static void a_solicitation_that_crossed_a_router_is_ignored(void **state)
{
	struct frame frame = frame_of(exchanges[DISCOVERY][0]);
	struct packet_news news;

	frame.bytes[21]--;
	assert_int_equal(answer(host_numbered(1, 0), frame, &news).length, 0);
	assert_int_equal(news.kind, NEWS_NONE);
}

static struct inet_neighbor neighbor_numbered(uint32_t number)
{
	struct inet_neighbor neighbor = { .mac = { 2 } };

	inet_from_ipv4(neighbor.gid, &number);
	memcpy(neighbor.mac + 2, &number, sizeof(number));
	return neighbor;
}

static bool knows(const struct neighbors *cache, struct inet_neighbor neighbor, uint64_t now)
{
	uint8_t mac[6];

	return neighbors_find(cache, neighbor.gid, now, mac) &&
	       !memcmp(mac, neighbor.mac, sizeof(mac));
}

static void a_neighbor_ages_unless_it_is_heard_again(void **state)
{
	static struct neighbors cache;
	struct inet_neighbor neighbor = neighbor_numbered(1);

	neighbors_learn(&cache, &neighbor, 0, false);
	assert_false(knows(&cache, neighbor, 0));
	neighbors_learn(&cache, &neighbor, 0, true);
	assert_true(knows(&cache, neighbor, NEIGHBOR_LIFETIME - 1));
	assert_false(knows(&cache, neighbor, NEIGHBOR_LIFETIME));
	neighbor.mac[1] = 9;
	neighbors_learn(&cache, &neighbor, NEIGHBOR_LIFETIME, false);
	assert_true(knows(&cache, neighbor, NEIGHBOR_LIFETIME));
	memset(neighbor.mac, 0, sizeof(neighbor.mac));
	neighbors_learn(&cache, &neighbor, 0, true);
	assert_true(knows(&cache, neighbor, SILENCE_LIFETIME - 1));
	assert_false(knows(&cache, neighbor, SILENCE_LIFETIME));
}

static void a_flood_displaces_the_oldest_neighbors(void **state)
{
	enum { FLOOD = 10 * NEIGHBOR_SETS * NEIGHBOR_WAYS, LATEST = 1000 };
	static struct neighbors cache;

	for (uint32_t i = 0; i < FLOOD; i++) {
		const struct inet_neighbor neighbor = neighbor_numbered(i);

		neighbors_learn(&cache, &neighbor, i, true);
	}
	for (uint32_t i = 0; i < LATEST; i++) {
		assert_false(knows(&cache, neighbor_numbered(i), FLOOD));
		assert_true(knows(&cache, neighbor_numbered(FLOOD - 1 - i), FLOOD));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_question_gets_its_answer_from_the_right_host_alone),
		cmocka_unit_test(a_question_and_its_answer_teach_both_hosts),
		cmocka_unit_test(an_announcement_is_overheard_and_never_answered),
		cmocka_unit_test(a_frame_that_is_cut_short_or_corrupt_gets_no_answer),
		cmocka_unit_test(a_solicitation_that_crossed_a_router_is_ignored),
		cmocka_unit_test(a_neighbor_ages_unless_it_is_heard_again),
		cmocka_unit_test(a_flood_displaces_the_oldest_neighbors),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
