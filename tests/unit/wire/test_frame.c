/* SPDX-License-Identifier: MIT */
/* Headers, the ICRC, and capture files. */
#include <fcntl.h>
#include <net/ethernet.h>
#include <sys/stat.h>

#include "model/wire/capture.h"
#include "model/wire/frame.h"
#include "tests/unit/wire/testing.h"

#define PACKET_AT 42
#define PACKET_SIZE 20
#define FILE_HEADER_SIZE 24
#define RECORD_SIZE (16 + PACKET_AT + PACKET_SIZE + FRAME_ICRC_SIZE)

/* Scapy made these: one SEND, with the identification 0, and with 0xbeef and fragments allowed. */
static const uint8_t plain[] =
	"\x02\x00\x00\x00\x00\x02\x02\x00\x00\x00\x00\x01\x08\x00\x45\x68\x00\x34\x00\x00"
	"\x40\x00\x40\x11\xb6\x4d\xc0\x00\x02\x01\xc0\x00\x02\x02\xc0\x00\x12\xb7\x00\x20"
	"\x00\x00\x04\x00\xff\xff\x00\x00\x00\x12\x80\x00\x00\x34\x62\x61\x72\x65\x76\x65"
	"\x72\x62\x15\xc7\x9e\xa1";
static const uint8_t numbered[] =
	"\x02\x00\x00\x00\x00\x02\x02\x00\x00\x00\x00\x01\x08\x00\x45\x68\x00\x34\xbe\xef"
	"\x00\x00\x40\x11\x37\x5e\xc0\x00\x02\x01\xc0\x00\x02\x02\xc0\x00\x12\xb7\x00\x20"
	"\x00\x00\x04\x00\xff\xff\x00\x00\x00\x12\x80\x00\x00\x34\x62\x61\x72\x65\x76\x65"
	"\x72\x62\x73\x74\xd9\x9e";

static const struct model_route ipv4 = {
	.global = true,
	.udp_sport = 49152,
	.traffic_class = 0x68,
	.hop_limit = 64,
	.smac = { 2, 0, 0, 0, 0, 1 },
	.dmac = { 2, 0, 0, 0, 0, 2 },
	.sgid = { [10] = 0xff, 0xff, 192, 0, 2, 1 },
	.dgid = { [10] = 0xff, 0xff, 192, 0, 2, 2 },
};

static const struct model_route ipv6 = {
	.global = true, .udp_sport = 49152, .sgid = { 0xfd, [15] = 1 }, .dgid = { 0xfd, [15] = 2 }
};

static void a_frame_is_as_scapy_makes_it(void **state)
{
	uint8_t frame[FRAME_MAX];

	assert_int_equal(frame_build(MODEL_LINK_ROCE, &ipv4, plain + PACKET_AT, PACKET_SIZE, frame),
			 sizeof(plain) - 1);
	assert_memory_equal(frame, plain, sizeof(plain) - 1);
}

static void any_identification_passes(void **state)
{
	uint8_t packet[MODEL_PACKET_MAX + FRAME_ICRC_SIZE];
	struct rng rng = { 3 };

	assert_true(frame_sealed(&ipv4, plain + PACKET_AT, PACKET_SIZE));
	assert_true(frame_sealed(&ipv4, numbered + PACKET_AT, PACKET_SIZE));
	for (size_t length = FRAME_BTH_SIZE; length <= MODEL_PACKET_MAX; length += 4) {
		fill(packet, length, length);
		frame_seal(&ipv4, rng_next(&rng), packet, length);
		assert_true(frame_sealed(&ipv4, packet, length));
	}
}

/* How many single bits of a sealed packet can be flipped unnoticed. */
static unsigned int blind_bits(const struct model_route *route, size_t length)
{
	uint8_t packet[MODEL_PACKET_MAX + FRAME_ICRC_SIZE];
	unsigned int count = 0;

	fill(packet, length, 4);
	frame_seal(route, 0, packet, length);
	for (size_t bit = 0; bit < 8 * (length + FRAME_ICRC_SIZE); bit++) {
		packet[bit / 8] ^= 1 << bit % 8;
		count += frame_sealed(route, packet, length);
		packet[bit / 8] ^= 1 << bit % 8;
	}
	return count;
}

static void only_the_congestion_byte_may_change(void **state)
{
	assert_int_equal(blind_bits(&ipv6, 4096 + FRAME_BTH_SIZE), 8);

	/* Solving for 17 unseen bits leaves 15 to check with. */
	assert_in_range(blind_bits(&ipv4, 4096 + FRAME_BTH_SIZE), 8, 8 + 4);
}

static void addresses_are_covered_and_what_routers_change_is_not(void **state)
{
	const struct model_route *routes[] = { &ipv4, &ipv6 };
	uint8_t packet[PACKET_SIZE + FRAME_ICRC_SIZE] = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(routes); i++) {
		struct model_route route = *routes[i];

		frame_seal(&route, 0, packet, PACKET_SIZE);
		route.hop_limit--, route.traffic_class++, route.flow_label++;
		assert_true(frame_sealed(&route, packet, PACKET_SIZE));
		route.udp_sport++;
		assert_false(frame_sealed(&route, packet, PACKET_SIZE));
		route.udp_sport--, route.sgid[15]++;
		assert_false(frame_sealed(&route, packet, PACKET_SIZE));
	}
}

static off_t size_of(int fd)
{
	return lseek(fd, 0, SEEK_END);
}

static void cards_that_share_a_capture_record_each_packet_once(void **state)
{
	const int fd = memfd_create("capture", 0);
	const uint8_t *packet = plain + PACKET_AT;
	struct model_route from_afar = ipv4;
	struct capture *a, *b;
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	assert_int_equal(capture_open(path, MODEL_LINK_ROCE, &a), 0);
	capture_sent(a, &ipv4, packet, PACKET_SIZE);
	assert_int_equal(capture_open(path, MODEL_LINK_ROCE, &b), 0);
	capture_received(b, &ipv4, packet, PACKET_SIZE);
	assert_int_equal(size_of(fd), FILE_HEADER_SIZE + RECORD_SIZE);
	from_afar.sgid[15] = 9;
	capture_received(b, &from_afar, packet, PACKET_SIZE);
	assert_int_equal(size_of(fd), FILE_HEADER_SIZE + 2 * RECORD_SIZE);
	capture_close(a);
	capture_close(b);

	assert_refusal(capture_open(path, MODEL_LINK_IB, &a), EEXIST, "no capture of this link");
	assert_int_equal(size_of(fd), FILE_HEADER_SIZE + 2 * RECORD_SIZE);
	assert_refusal(capture_open("/dev/null", MODEL_LINK_IB, &a), EINVAL, "regular file");
	assert_refusal(capture_open("/dev/null/x", MODEL_LINK_IB, &a), ENOTDIR, "/dev/null/x");
	close(fd);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_frame_is_as_scapy_makes_it),
		cmocka_unit_test(any_identification_passes),
		cmocka_unit_test(only_the_congestion_byte_may_change),
		cmocka_unit_test(addresses_are_covered_and_what_routers_change_is_not),
		cmocka_unit_test(cards_that_share_a_capture_record_each_packet_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
