/* SPDX-License-Identifier: MIT */
/* RoCE v2 on the loopback interface of a network namespace that the test makes. */
#include "tests/unit/wire/loopback.h"

static int try_join(const char *name, struct station *station)
{
	*station = (struct station){ .config.link = MODEL_LINK_ROCE };
	return udp_open(name, &station->config, &station->wire);
}

static struct station join(const char *name)
{
	struct station station;

	assert_int_equal(try_join(name, &station), 0);
	return station;
}

static void bursts_arrive_over_ipv4(void **state)
{
	struct station a = join("127.0.0.1"), b = join("127.0.0.2");
	const struct model_route route = route_between(a.wire->addresses[0], b.wire->addresses[0]);

	assert_int_not_equal(a.config.guid, b.config.guid);
	stream(&a, &b, &route);
	station_close(&a);
	station_close(&b);
}

static void bursts_arrive_over_ipv6(void **state)
{
	struct station a = join("::1");
	const struct model_route route = route_between(a.wire->addresses[0], a.wire->addresses[0]);

	stream(&a, &a, &route);
	station_close(&a);
}

static void bad_datagrams_are_counted_and_go_no_further(void **state)
{
	static const size_t malformed[] = { 0, 1, 15, 18, MODEL_PACKET_MAX + 8, 65000 };
	static const uint8_t bytes[65000];
	const struct sockaddr_in card = { .sin_family = AF_INET,
					  .sin_port = htons(ROCE_UDP_PORT),
					  .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	struct sockaddr_in own = card;
	const int fd = socket(AF_INET, SOCK_DGRAM, 0);
	struct station a = join("lo");

	own.sin_port = htons(50000);
	assert_int_equal(bind(fd, (const struct sockaddr *)&own, sizeof(own)), 0);
	assert_int_equal(connect(fd, (const struct sockaddr *)&card, sizeof(card)), 0);
	for (size_t i = 0; i < ARRAY_SIZE(malformed); i++)
		assert_int_equal(write(fd, bytes, malformed[i]), malformed[i]);
	assert_int_equal(write(fd, bytes, 64), 64);
	station_await(&a, &a.wire->counters.wire_bad_icrc, 1);
	assert_int_equal(a.wire->counters.wire_malformed, ARRAY_SIZE(malformed));
	assert_int_equal(a.received, 0);
	close(fd);
	station_close(&a);
}

static void a_packet_with_no_way_is_lost_alone(void **state)
{
	struct station a = join("127.0.0.1"), b = join("127.0.0.2");
	const struct model_route good = route_between(a.wire->addresses[0], b.wire->addresses[0]);
	struct model_route bad[] = { good, good, good };

	bad[0].dgid[INET_IPV4_OFFSET] = 10; /* the namespace has no route there */
	bad[1].sgid[15] = 9;
	bad[2].udp_sport = 0;
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_true(station_send(&a, &bad[i], 64));
	a.sent = 0;
	assert_true(station_send(&a, &good, 64));
	station_flush(&a);
	station_await(&b, &b.received, 1);
	assert_int_equal(b.wrong, 0);
	assert_int_equal(a.wire->counters.wire_dropped, ARRAY_SIZE(bad));
	station_close(&a);
	station_close(&b);
}

/* With GRO, a socket on loopback gets each message as it was sent. */
static void no_message_has_more_segments_than_old_kernels_take(void **state)
{
	const struct sockaddr_in there = { .sin_family = AF_INET,
					   .sin_port = htons(ROCE_UDP_PORT),
					   .sin_addr.s_addr = htonl(INADDR_LOOPBACK + 1) };
	const size_t datagram = 64 + FRAME_ICRC_SIZE;
	const int fd = socket(AF_INET, SOCK_DGRAM, 0), on = 1;
	struct station a = join("127.0.0.1");
	struct model_route route = route_between(a.wire->addresses[0], a.wire->addresses[0]);
	static char bytes[64 * KIB];

	route.dgid[15] = 2;
	assert_int_equal(bind(fd, (const struct sockaddr *)&there, sizeof(there)), 0);
	assert_int_equal(setsockopt(fd, IPPROTO_UDP, UDP_GRO, &on, sizeof(on)), 0);
	for (int i = 0; i < 64; i++)
		assert_true(station_send(&a, &route, 64));
	station_flush(&a);
	assert_int_equal(read(fd, bytes, sizeof(bytes)), 63 * datagram);
	assert_int_equal(read(fd, bytes, sizeof(bytes)), datagram);
	close(fd);
	station_close(&a);
}

/* The kernel refuses to cut up a message for a socket without checksums, with the same error. */
static void a_message_that_is_refused_goes_as_single_packets(void **state)
{
	struct station a = join("127.0.0.1"), b = join("127.0.0.2");
	const struct model_route route = route_between(a.wire->addresses[0], b.wire->addresses[0]);
	const int on = 1;
	int sockets = 0;

	for (int fd = STDERR_FILENO + 1; fd < getdtablesize() && sockets < 2; fd++)
		sockets += !setsockopt(fd, SOL_SOCKET, SO_NO_CHECK, &on, sizeof(on));
	assert_int_equal(sockets, 2);
	stream(&a, &b, &route);
	assert_int_equal(a.wire->counters.wire_dropped, 0);
	station_close(&a);
	station_close(&b);
}

static void an_address_serves_one_card(void **state)
{
	struct station a = join("lo"), b;
	char text[INET_TEXT_MAX];

	assert_int_equal(a.wire->address_count, 2);
	assert_true(inet_is_ipv4(a.wire->addresses[0]));
	assert_string_equal(inet_format(a.wire->addresses[1], text), "::1");
	assert_refusal(try_join("lo", &b), EADDRINUSE, "an IP address of its own");
	assert_refusal(try_join("eth9", &b), ENODEV, "eth9");
	assert_refusal(try_join("0.0.0.0", &b), ENODEV, "0.0.0.0");
	assert_refusal(try_join("192.0.2.1", &b), ENODEV, "192.0.2.1");
	station_close(&a);
}

static void the_mtu_follows_the_interface(void **state)
{
	static const struct {
		int interface;
		unsigned int port;
	} cases[] = {
		{ 352, 256 }, { 1500, 1024 }, { 4191, 2048 }, { 4192, 4096 }, { 65536, 4096 }
	};
	struct station a;

	configure_loopback(SIOCSIFMTU, (struct ifreq){ .ifr_mtu = 351 });
	assert_refusal(try_join("lo", &a), EINVAL, "MTU of 351");
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		configure_loopback(SIOCSIFMTU, (struct ifreq){ .ifr_mtu = cases[i].interface });
		a = join("lo");
		assert_int_equal(a.config.mtu, cases[i].port);
		station_close(&a);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(bursts_arrive_over_ipv4),
		TEST(bursts_arrive_over_ipv6),
		TEST(bad_datagrams_are_counted_and_go_no_further),
		TEST(a_packet_with_no_way_is_lost_alone),
		TEST(no_message_has_more_segments_than_old_kernels_take),
		TEST(a_message_that_is_refused_goes_as_single_packets),
		TEST(an_address_serves_one_card),
		TEST(the_mtu_follows_the_interface),
	};

	enter_network();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
