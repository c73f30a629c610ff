/* SPDX-License-Identifier: MIT */
/* The fabric in shared memory, with no model on it. */
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "model/wire/slot.h"
#include "tests/unit/wire/testing.h"
#include "util/heap.h"

static char name[32], stem[64];

static struct station join_named(const char *fabric, enum model_link link)
{
	struct station station = { .config.link = link };

	require(!fabric_open(fabric, &station.config, &station.wire));
	return station;
}

static struct station join(void)
{
	return join_named(name, MODEL_LINK_IB);
}

static bool send_to(struct station *from, uint16_t lid, size_t length)
{
	const bool taken = station_send(from, &(struct model_route){ .dlid = lid }, length);

	station_flush(from);
	return taken;
}

static void fill_ring(struct station *from, uint16_t lid)
{
	for (int count = 0; send_to(from, lid, 4096); count++)
		assert_true(count < 1000);
}

static const char *switch_file(void)
{
	static char path[96];

	snprintf(path, sizeof(path), "%s.ib-v3.0", stem);
	return path;
}

static struct stat status_of_file(void)
{
	struct stat status;

	assert_int_equal(stat(switch_file(), &status), 0);
	return status;
}

static size_t bytes_in_use(void)
{
	return status_of_file().st_blocks * S_BLKSIZE;
}

/* A flush at a time that lies @seconds ahead. */
static void flush_later(struct station *station, uint64_t seconds)
{
	station->wire->ops->flush(station->wire, clock_now() + seconds * NS_PER_S);
}

/* A card in another process, which sends one packet to @greeted and then does nothing. */
static pid_t start_card(uint16_t greeted, uint16_t *lid)
{
	int pipe_ends[2];
	pid_t child;

	assert_int_equal(pipe(pipe_ends), 0);
	child = fork();
	if (!child) {
		struct station station = join();

		alarm(PATIENCE / NS_PER_S);
		send_to(&station, greeted, 64);
		require(write(pipe_ends[1], &station.config.lid, sizeof(*lid)) > 0);
		pause();
	}
	close(pipe_ends[1]);
	assert_int_equal(read(pipe_ends[0], lid, sizeof(*lid)), sizeof(*lid));
	close(pipe_ends[0]);
	return child;
}

static void kill_card(pid_t child)
{
	kill(child, SIGKILL);
	status_of(child);
}

static int nothing_is_left(void **state)
{
	char pattern[96];
	glob_t found;
	int result;

	snprintf(pattern, sizeof(pattern), "%s.*", stem);
	result = glob(pattern, 0, NULL, &found);
	globfree(&found);
	return result != GLOB_NOMATCH || heap_blocks();
}

static void packets_of_every_size_arrive_whole_and_in_order(void **state)
{
	struct station a = join(), b = join();
	struct model_route route = { .dlid = b.config.lid, .sl = 5 };

	for (size_t length = 0; length <= MODEL_PACKET_MAX; length++) {
		route.global = length % 3 == 0;
		route.flow_label = route.global ? length : 0;
		route.slid = 1; /* the switch knows better */
		assert_true(station_send(&a, &route, length));
		station_flush(&a);
		assert_int_equal(station_receive(&b), 1);
		assert_int_equal(b.last_length, length);
		assert_int_equal(b.last_route.slid, a.config.lid);
		assert_int_equal(b.last_route.dlid, b.config.lid);
		assert_int_equal(b.last_route.sl, 5);
		assert_int_equal(b.last_route.flow_label, route.flow_label);
	}
	assert_int_equal(b.wrong, 0);
	station_close(&a);
	station_close(&b);
}

static void a_ring_grows_while_its_reader_lags_and_shrinks_when_idle(void **state)
{
	struct station a = join(), b = join();
	uint64_t seconds = 0;
	size_t least;

	assert_true(send_to(&a, b.config.lid, 64));
	least = bytes_in_use();
	for (int i = 0; i < 1000; i++) {
		assert_int_equal(station_receive(&b), 1);
		assert_true(send_to(&a, b.config.lid, 4096));
	}
	assert_in_range(bytes_in_use(), least, least + 256 * KIB);
	for (int round = 0; round < 2; round++) {
		for (int lap = 0; lap < 8; lap++) {
			fill_ring(&a, b.config.lid);
			while (station_receive(&b))
				continue;
		}
		assert_in_range(bytes_in_use(), MIB, 2 * MIB);
		for (int sweep = 0; sweep < 3; sweep++) {
			flush_later(&a, ++seconds);
			station_receive(&b);
		}
		assert_in_range(bytes_in_use(), least, least + 2 * RING_SMALLEST);
		assert_int_equal(a.wire->due, TIME_NEVER);
	}
	assert_int_equal(b.received, a.sent);
	assert_int_equal(b.wrong, 0);
	station_close(&a);
	station_close(&b);
}

static void a_reservation_that_is_not_sent_lapses(void **state)
{
	struct station a = join(), b = join();
	const struct model_route route = { .dlid = b.config.lid };

	for (int i = 0; i < 10000; i++) {
		memset(a.wire->ops->reserve(a.wire, &route, 4000), 0xff, 4000);
		assert_int_equal(station_receive(&b), 0);
		assert_true(send_to(&a, b.config.lid, 100));
		assert_int_equal(station_receive(&b), 1);
	}
	assert_int_equal(b.wrong, 0);
	station_close(&a);
	station_close(&b);
}

static void roce_goes_by_mac(void **state)
{
	struct station a = join_named(name, MODEL_LINK_ROCE), b = join_named(name, MODEL_LINK_ROCE);
	struct model_route route = { .global = true, .udp_sport = 50000, .dgid = { 0xfe, 0x80 } };

	memcpy(route.dmac, b.config.mac, sizeof(route.dmac));
	assert_true(station_send(&a, &route, 64));
	station_flush(&a);
	assert_int_equal(station_receive(&b), 1);
	assert_memory_equal(b.last_route.dgid, route.dgid, sizeof(route.dgid));
	assert_int_equal(b.last_route.udp_sport, 50000);
	route.dmac[5] ^= 0x80;
	assert_true(station_send(&a, &route, 64));
	station_flush(&a);
	assert_int_equal(station_receive(&b), 0);
	assert_int_equal(a.wire->counters.wire_dropped, 1);
	station_close(&a);
	station_close(&b);
}

static void reach_all(enum model_link link, const struct model_route *route, size_t length)
{
	struct station cards[4];
	uint16_t lids[8];

	for (size_t i = 0; i < ARRAY_SIZE(cards); i++)
		cards[i] = join_named(name, link);
	assert_int_equal(fabric_lids(cards[0].wire, lids, ARRAY_SIZE(lids)), ARRAY_SIZE(cards));
	while (cards[0].sent < 100) {
		const bool taken = station_send(&cards[0], route, length);

		station_flush(&cards[0]);
		for (size_t i = 1; !taken && i < ARRAY_SIZE(cards); i++)
			station_receive(&cards[i]);
	}
	assert_int_equal(station_receive(&cards[0]), 0);
	for (size_t i = 1; i < ARRAY_SIZE(cards); i++) {
		station_await(&cards[i], &cards[i].received, cards[0].sent);
		assert_int_equal(lids[i], cards[i].config.lid);
		assert_int_equal(cards[i].wrong, 0);
		assert_int_equal(cards[i].last_length, length);
		assert_int_equal(cards[i].last_route.dlid, route->dlid);
		assert_int_equal(cards[i].last_route.ethernet, route->ethernet);
		station_close(&cards[i]);
	}
	station_close(&cards[0]);
}

static void group_addresses_and_unknown_macs_reach_every_other_card(void **state)
{
	reach_all(MODEL_LINK_IB, &(struct model_route){ .global = true, .dlid = 0xc001 }, 4096);
	reach_all(MODEL_LINK_ROCE, &(struct model_route){ .global = true, .dmac = { 0x33, 0x33 } },
		  64);
	reach_all(MODEL_LINK_ROCE,
		  &(struct model_route){ .global = true, .ethernet = true, .dmac = { 0x06 } },
		  WIRE_PACKET_MAX);
}

static void a_member_keeps_its_lid_from_one_card_to_the_next(void **state)
{
	struct station a = join(), b = { 0 };
	struct switch_member member;

	assert_int_equal(switch_join(name, MODEL_LINK_IB, &member), 0);
	for (int i = 0; i < 10; i++) {
		assert_int_equal(fabric_attach(&member, &b.config, &b.wire), 0);
		assert_int_equal(b.config.lid, member.lid);
		assert_true(send_to(&a, member.lid, 64));
		assert_int_equal(station_receive(&b), 1);
		station_close(&b);
		if (i % 3 == 0)
			station_receive(&a);
	}
	assert_int_equal(b.wrong, 0);
	switch_leave(&member);
	station_close(&a);
}

static void other_switches_and_links_are_out_of_reach(void **state)
{
	struct station a = join();
	struct station others[] = { join_named("../a b/%", MODEL_LINK_IB),
				    join_named(name, MODEL_LINK_ROCE) };

	for (size_t i = 0; i < ARRAY_SIZE(others); i++) {
		assert_true(send_to(&a, others[i].config.lid, 64));
		assert_int_equal(station_receive(&others[i]), 0);
		station_close(&others[i]);
	}
	assert_true(send_to(&a, 0, 64) && send_to(&a, 0xffff, 64));
	assert_int_equal(a.wire->counters.wire_dropped, 4);
	station_close(&a);
}

static void only_a_private_file_is_a_switch(void **state)
{
	const mode_t old_mask = umask(0);
	struct station a = join(), b;

	umask(old_mask);
	assert_int_equal(status_of_file().st_mode & 0777, 0600);
	for (int round = 0; round < 2; round++) {
		assert_int_equal(chmod(switch_file(), round ? 0600 : 0640), 0);
		if (round && chown(switch_file(), geteuid() + 1, -1))
			break;
		b = join();
		assert_true(send_to(&b, a.config.lid, 64));
		assert_int_equal(station_receive(&a), 0);
		station_close(&b);
	}
	assert_int_equal(chown(switch_file(), geteuid(), -1), 0);
	station_close(&a);
}

static void a_limit_on_file_size_is_refused_in_words(void **state)
{
	const pid_t child = fork();

	if (!child) {
		struct station cards[8] = { 0 };
		size_t count = 0;

		require(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 20 * MIB, 20 * MIB }));
		while (!fabric_open(name, &cards[count].config, &cards[count].wire))
			require(++count < ARRAY_SIZE(cards));
		require(count >= 2 && strstr(log_reason(), "ulimit -f"));
		while (count)
			station_close(&cards[--count]);
		_exit(0);
	}
	assert_int_equal(status_of(child), 0);
}

static void a_full_ring_pushes_back_and_blocks_no_other(void **state)
{
	struct station a = join(), slow = join(), other = join();
	uint64_t queued;

	fill_ring(&a, slow.config.lid);
	queued = a.sent;
	assert_true(send_to(&a, other.config.lid, 4096));
	assert_int_equal(station_receive(&other), 1);
	station_await(&slow, &slow.received, queued);
	assert_int_equal(slow.wrong + a.wire->counters.wire_dropped, 0);
	assert_true(send_to(&a, slow.config.lid, 4096));
	station_close(&a);
	station_close(&slow);
	station_close(&other);
}

static void a_card_that_stalls_for_seconds_loses_only_unreliable_packets(void **state)
{
	struct station a = join(), b = join();
	struct model_route route = { .dlid = b.config.lid, .reliable = true };

	fill_ring(&a, b.config.lid);
	flush_later(&a, 3);
	assert_false(station_send(&a, &route, 4096));
	route.reliable = false;
	assert_true(station_send(&a, &route, 4096));
	assert_int_equal(a.wire->counters.wire_dropped, 1);
	station_await(&b, &b.received, a.sent - 1);
	fill_ring(&a, b.config.lid);
	assert_int_equal(a.wire->counters.wire_dropped, 1);
	station_close(&a);
	station_close(&b);
}

static void a_killed_card_stops_pushing_back_and_its_rings_go(void **state)
{
	struct station a = join();
	uint16_t lid;
	const pid_t child = start_card(0, &lid);
	const size_t before = bytes_in_use();

	fill_ring(&a, lid);
	kill_card(child);
	flush_later(&a, 1);
	assert_true(station_send(&a, &(struct model_route){ .dlid = lid, .reliable = true }, 4096));
	station_receive(&a);
	assert_in_range(bytes_in_use(), 0, before);
	station_close(&a);
}

static void killed_senders_do_not_pile_up(void **state)
{
	struct station a = join();
	size_t bytes = 0;
	uint16_t lid;

	for (uint64_t i = 0; i < 20; i++) {
		kill_card(start_card(a.config.lid, &lid));
		station_await(&a, &a.received, i + 1);
		if (i == 1)
			bytes = bytes_in_use();
	}
	assert_true(bytes_in_use() <= 2 * bytes);
	station_close(&a);
}

static void what_a_killed_card_had_not_flushed_still_arrives(void **state)
{
	struct station a = join();
	const pid_t child = fork();

	if (!child) {
		struct station station = join();

		for (int i = 0; i < 3; i++)
			require(station_send(&station,
					     &(struct model_route){ .dlid = a.config.lid }, 64));
		raise(SIGKILL);
	}
	status_of(child);
	for (uint64_t seconds = 1; seconds < 4; seconds++) {
		station_receive(&a);
		flush_later(&a, seconds);
	}
	assert_int_equal(a.received, 3);
	assert_int_equal(a.wrong, 0);
	station_close(&a);
}

static void an_inquiry_follows_a_request_through_each_queue(void **state)
{
	struct station a = join(), b = join();
	const struct model_route there = { .dlid = b.config.lid };
	_Atomic uint64_t *note = b.wire->ops->note(b.wire, 0x1234);
	struct model_inquiry inquiry = { 0 };

	assert_true(send_to(&a, b.config.lid, 64));
	assert_true(a.wire->ops->in_transit(a.wire, &there, 0x1234, &inquiry));
	*note = MODEL_NOTE_ANSWERING;
	assert_int_equal(station_receive(&b), 1);
	assert_true(a.wire->ops->in_transit(a.wire, &there, 0x1234, &inquiry));
	assert_true(send_to(&b, a.config.lid, 64));
	*note = 7;
	assert_true(a.wire->ops->in_transit(a.wire, &there, 0x1234, &inquiry));
	assert_int_equal(station_receive(&a), 1);

	/* Later traffic does not keep it going. */
	assert_true(send_to(&a, b.config.lid, 64) && send_to(&b, a.config.lid, 64));
	assert_false(a.wire->ops->in_transit(a.wire, &there, 0x1234, &inquiry));
	assert_int_equal(inquiry.note, 7);
	station_close(&a);
	station_close(&b);
}

static void a_forked_child_does_not_keep_a_dead_card_alive(void **state)
{
	int pipe_ends[2];
	struct station next;
	pid_t child;

	assert_int_equal(pipe(pipe_ends), 0);
	child = fork();
	if (!child) {
		struct station station = join();
		int abandoned[2];
		char byte;

		require(!pipe(abandoned));
		if (fork()) {
			require(read(abandoned[0], &byte, 1) == 1);
			_exit(0);
		}
		station.wire->ops->abandon(station.wire);
		close(pipe_ends[1]);
		require(write(abandoned[1], "", 1) == 1);
		_exit((int)read(pipe_ends[0], &byte, 1));
	}
	assert_int_equal(status_of(child), 0);
	next = join();
	station_close(&next);
	assert_int_equal(nothing_is_left(NULL), 0);
	close(pipe_ends[0]);
	close(pipe_ends[1]);
}

static void nonsense_in_a_ring_cuts_off_only_its_sender(void **state)
{
	struct station a = join(), b = join(), c = join();
	const struct model_route route = { .dlid = b.config.lid };
	struct ring_record *record = (struct ring_record *)a.wire->ops->reserve(a.wire, &route, 8);

	a.wire->ops->transmit(a.wire, 8);
	record[-1].length = UINT16_MAX;
	assert_true(send_to(&a, b.config.lid, 64) && send_to(&c, b.config.lid, 64));
	assert_int_equal(station_receive(&b), 1);
	assert_int_equal(b.last_route.slid, c.config.lid);
	assert_int_equal(station_receive(&b), 0);
	assert_int_equal(b.wire->counters.wire_malformed, 1);
	station_close(&a);
	station_close(&b);
	station_close(&c);
}

static void three_hundred_cards_talk_to_one(void **state)
{
	static struct station cards[300];
	struct station hub = join();

	for (size_t i = 0; i < ARRAY_SIZE(cards); i++) {
		cards[i] = join();
		for (size_t j = 0; j < i; j++)
			assert_true(cards[j].config.lid != cards[i].config.lid &&
				    cards[j].config.guid != cards[i].config.guid);
		cards[i].sent = cards[i].received = i;
		assert_true(send_to(&cards[i], hub.config.lid, 64));
		assert_true(send_to(&hub, cards[i].config.lid, 64));
	}
	assert_int_equal(station_receive(&hub), ARRAY_SIZE(cards));
	for (size_t i = 0; i < ARRAY_SIZE(cards); i++) {
		assert_int_equal(station_receive(&cards[i]), 1);
		assert_int_equal(cards[i].wrong + hub.wrong, 0);
		station_close(&cards[i]);
	}
	station_close(&hub);
}

static void a_card_that_keeps_up_costs_no_system_call(void **state)
{
	struct station a = join(), b = join();

	for (int i = 0; i < 10000; i++) {
		assert_true(send_to(&a, b.config.lid, 64));
		assert_int_equal(station_receive(&b), 1);
	}
	assert_int_equal(a.wire->counters.wire_wakeups, 0);

	/* One that stops is woken, once. */
	for (uint64_t i = 1; i <= 10; i++) {
		assert_true(station_send(&a, &(struct model_route){ .dlid = b.config.lid }, 64));
		a.wire->ops->flush(a.wire, clock_now() + i * NS_PER_S);
	}
	assert_int_equal(a.wire->counters.wire_wakeups, 1);
	station_close(&a);
	station_close(&b);
}

static void a_poller_gets_the_first_packet_alone_and_then_a_batch(void **state)
{
	struct station a = join(), b = join();

	b.wire->hurried = true;
	for (int i = 0; i < 5; i++)
		assert_true(send_to(&a, b.config.lid, 64));
	assert_int_equal(station_receive(&b), 1);
	assert_int_equal(station_receive(&b), 4);
	station_close(&a);
	station_close(&b);
}

#define ECHOES 5000

static void *echo(void *argument)
{
	struct station *station = argument;

	for (uint64_t i = 1; i <= ECHOES; i++) {
		station_await(station, &station->received, i);
		require(send_to(station, station->last_route.slid, station->last_length));
	}
	return NULL;
}

static void sleepers_miss_no_packet(void **state)
{
	struct station a = join(), b = join();
	pthread_t thread;

	assert_int_equal(pthread_create(&thread, NULL, echo, &b), 0);
	for (uint64_t i = 1; i <= ECHOES; i++) {
		assert_true(send_to(&a, b.config.lid, i % 4096));
		station_await(&a, &a.received, i);
	}
	pthread_join(thread, NULL);
	assert_int_equal(a.wrong + b.wrong, 0);
	station_close(&a);
	station_close(&b);
}

#define TEST(test) cmocka_unit_test_teardown(test, nothing_is_left)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(packets_of_every_size_arrive_whole_and_in_order),
		TEST(a_ring_grows_while_its_reader_lags_and_shrinks_when_idle),
		TEST(a_reservation_that_is_not_sent_lapses),
		TEST(roce_goes_by_mac),
		TEST(group_addresses_and_unknown_macs_reach_every_other_card),
		TEST(a_member_keeps_its_lid_from_one_card_to_the_next),
		TEST(other_switches_and_links_are_out_of_reach),
		TEST(only_a_private_file_is_a_switch),
		TEST(a_limit_on_file_size_is_refused_in_words),
		TEST(a_full_ring_pushes_back_and_blocks_no_other),
		TEST(a_card_that_stalls_for_seconds_loses_only_unreliable_packets),
		TEST(a_killed_card_stops_pushing_back_and_its_rings_go),
		TEST(killed_senders_do_not_pile_up),
		TEST(what_a_killed_card_had_not_flushed_still_arrives),
		TEST(an_inquiry_follows_a_request_through_each_queue),
		TEST(a_forked_child_does_not_keep_a_dead_card_alive),
		TEST(nonsense_in_a_ring_cuts_off_only_its_sender),
		TEST(three_hundred_cards_talk_to_one),
		TEST(a_poller_gets_the_first_packet_alone_and_then_a_batch),
		TEST(a_card_that_keeps_up_costs_no_system_call),
		TEST(sleepers_miss_no_packet),
	};

	snprintf(name, sizeof(name), "unit-%d", getpid());
	snprintf(stem, sizeof(stem), "/dev/shm/bareverbs-fabric.%s", name);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
