/* SPDX-License-Identifier: MIT */
/* The addresses of a RoCE port and its neighbors, as people type them. */
#include "util/inet.h"
#include "tests/support/check.h"

static struct inet_prefix prefix_of(const char *text)
{
	struct inet_prefix prefix;

	assert_int_equal(inet_parse_prefix(text, &prefix), 0);
	return prefix;
}

static void a_prefix_has_its_length_or_the_usual_one(void **state)
{
	static const struct {
		const char *typed, *address;
		unsigned int bits;
	} cases[] = {
		{ "192.0.2.1", "192.0.2.1", 96 + 24 },	     { "192.0.2.1/0", "192.0.2.1", 96 },
		{ "192.0.2.1/32", "192.0.2.1", 128 },	     { "2001:DB8:0::1", "2001:db8::1", 64 },
		{ "[2001:db8::1]/128", "2001:db8::1", 128 },
	};
	char text[INET_TEXT_MAX];

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct inet_prefix prefix = prefix_of(cases[i].typed);

		assert_string_equal(inet_format(prefix.gid, text), cases[i].address);
		assert_int_equal(prefix.bits, cases[i].bits);
	}
}

static void a_prefix_ends_at_its_last_bit(void **state)
{
	struct inet_prefix odd = prefix_of("192.0.2.65/27"), whole = prefix_of("2001:db8::1/128");

	assert_false(inet_in_prefix(&odd, prefix_of("192.0.2.63").gid));
	assert_true(inet_in_prefix(&odd, prefix_of("192.0.2.64").gid));
	assert_true(inet_in_prefix(&odd, prefix_of("192.0.2.95").gid));
	assert_false(inet_in_prefix(&odd, prefix_of("192.0.2.96").gid));
	assert_false(inet_in_prefix(&odd, prefix_of("::192.0.2.65").gid));
	assert_true(inet_in_prefix(&whole, whole.gid));
	assert_false(inet_in_prefix(&whole, prefix_of("2001:db8::").gid));
}

static void a_mac_may_be_written_in_any_usual_way(void **state)
{
	static const char *const cases[] = { "192.0.2.2=02:00:5e:00:53:ab",
					     "192.0.2.2=02-00-5E-00-53-AB",
					     "192.0.2.2=0200.5e00.53ab",
					     "[2001:db8::2]=02005e0053ab" };
	struct inet_neighbor neighbor;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(inet_parse_neighbor(cases[i], &neighbor), 0);
		assert_memory_equal(neighbor.mac, "\x02\x00\x5e\x00\x53\xab", sizeof(neighbor.mac));
	}
}

static void malformed_text_is_refused(void **state)
{
	static const char *const prefixes[] = {
		"",
		"/",
		"[]",
		"192.0.2",
		"192.0.2.1/",
		"192.0.2.1/-1",
		"192.0.2.1/33",
		"192.0.2.1/24x",
		"::1/129",
		"::1/18446744073709551617",
		"2001:0db8:0000:0000:0000:0000:0000:0000:0000:0000:0000:0001"
	};
	static const char *const neighbors[] = { "",
						 "=",
						 "192.0.2.2",
						 "192.0.2.2=",
						 "=02005e0053ab",
						 "192.0.2.2=02005e0053a",
						 "192.0.2.2=02005e0053abc",
						 "192.0.2.2=02005e0053ag",
						 "192.0.2.2=020:05e:005:3ab" };
	struct inet_neighbor neighbor;
	struct inet_prefix prefix;

	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
		assert_int_equal(inet_parse_prefix(prefixes[i], &prefix), -EINVAL);
	for (size_t i = 0; i < ARRAY_SIZE(neighbors); i++)
		assert_int_equal(inet_parse_neighbor(neighbors[i], &neighbor), -EINVAL);
}

static void a_link_local_address_and_its_mac_give_each_other(void **state)
{
	const uint8_t mac[6] = { 0x00, 0x00, 0x5e, 0x00, 0x53, 0x01 };
	uint8_t gid[16], found[6];
	char text[INET_TEXT_MAX];

	inet_link_local(mac, gid);
	assert_string_equal(inet_format(gid, text), "fe80::200:5eff:fe00:5301");
	assert_true(inet_mac_of(gid, found));
	assert_memory_equal(found, mac, sizeof(mac));
	assert_false(inet_mac_of(prefix_of("fe80::1").gid, found));
	assert_false(inet_mac_of(prefix_of("2001:db8::200:5eff:fe00:5301").gid, found));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_prefix_has_its_length_or_the_usual_one),
		cmocka_unit_test(a_prefix_ends_at_its_last_bit),
		cmocka_unit_test(a_mac_may_be_written_in_any_usual_way),
		cmocka_unit_test(malformed_text_is_refused),
		cmocka_unit_test(a_link_local_address_and_its_mac_give_each_other),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
