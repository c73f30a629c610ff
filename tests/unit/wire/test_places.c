/* SPDX-License-Identifier: MIT */
/* Several cards on one loopback address, whose owner is a child process. */
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "model/wire/places.h"
#include "model/wire/udp.h"
#include "tests/unit/wire/loopback.h"

#define SHARED "127.0.0.1"
#define OUTSIDE "127.0.0.2"
#define LENGTH 64

static pid_t owner;

static void share(const char *name)
{
	struct places *places;
	int ready[2];
	char byte;

	require(!pipe(ready));
	owner = fork();
	if (!owner) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		require(!places_open(name, &places) && write(ready[1], "", 1) == 1);
		for (;;)
			pause();
	}
	close(ready[1]);
	assert_int_equal(read(ready[0], &byte, 1), 1);
	close(ready[0]);
}

static void kill_owner(void)
{
	if (owner && !kill(owner, SIGKILL))
		waitpid(owner, NULL, 0);
	owner = 0;
}

static int end_sharing(void **state)
{
	kill_owner();
	return nothing_is_left(state);
}

static int try_join(const char *name, struct station *station)
{
	int error;

	*station = (struct station){ .config.link = MODEL_LINK_ROCE };
	error = udp_join_or_open(name, &station->config, &station->wire);
	station->qpn = station->config.place << MODEL_PLACE_SHIFT | 0x48;
	return error;
}

static struct station join(const char *name)
{
	struct station station;

	assert_int_equal(try_join(name, &station), 0);
	return station;
}

/* Its next packet is the one that @to expects. */
static void aim(struct station *from, const struct station *to, uint64_t waiting)
{
	from->qpn = to->qpn;
	from->sent = to->received + waiting;
}

static void all_cards_are_one_port_with_numbers_of_their_own(void **state)
{
	struct station a, b;

	share("lo");
	a = join("lo");
	b = join("::1");
	assert_true(a.config.shares_address && b.config.shares_address);
	assert_true(a.config.place && b.config.place && a.config.place != b.config.place);
	assert_int_equal(a.config.guid, b.config.guid);
	assert_int_equal(b.wire->address_count, 2);
	assert_memory_equal(a.wire->addresses, b.wire->addresses, sizeof(a.wire->addresses));
	for (unsigned int family = 0; family < 2; family++) {
		const uint8_t *address = a.wire->addresses[family];
		const struct model_route route = route_between(address, address);

		aim(&a, &b, 0);
		stream(&a, &b, &route);
	}
	assert_int_equal(station_receive(&a), 0);
	station_close(&a);
	station_close(&b);
}

/* Each has its packets before the other has looked, so none came by way of it. */
static void packets_of_one_size_go_straight_to_their_cards_in_separate_flows(void **state)
{
	struct station cards[2], sender;
	struct model_route route;

	share(SHARED);
	cards[0] = join(SHARED);
	cards[1] = join(SHARED);
	sender = join(OUTSIDE);
	assert_false(sender.config.shares_address);
	route = route_between(sender.wire->addresses[0], cards[0].wire->addresses[0]);
	for (unsigned int i = 0; i < 20; i++) {
		aim(&sender, &cards[i % 2], i / 2);
		assert_true(station_send(&sender, &route, LENGTH));
	}
	station_flush(&sender);
	for (int i = 1; i >= 0; i--) {
		station_await(&cards[i], &cards[i].received, 10);
		assert_int_equal(cards[i].wrong, 0);
	}
	assert_int_not_equal(cards[0].last_route.udp_sport, cards[1].last_route.udp_sport);
	station_close(&cards[0]);
	station_close(&cards[1]);
	station_close(&sender);
}

/* As the first release sends, and as a network card's GRO may join what others send. */
static void a_message_for_several_cards_is_passed_on_with_its_route(void **state)
{
	uint8_t message[3][LENGTH + FRAME_ICRC_SIZE], from[16];
	struct sockaddr_in address = { AF_INET, htons(50000), { inet_addr(OUTSIDE) }, { 0 } };
	const int fd = socket(AF_INET, SOCK_DGRAM, 0);
	struct station cards[ARRAY_SIZE(message)];
	struct model_route route;

	share(SHARED);
	inet_from_ipv4(from, &address.sin_addr);
	for (size_t i = 0; i < ARRAY_SIZE(cards); i++) {
		cards[i] = join(SHARED);
		route = route_between(from, cards[i].wire->addresses[0]);
		fill_packet(&cards[i], message[i], LENGTH, 0);
		frame_seal(&route, i, message[i], LENGTH);
	}
	require(!bind(fd, (struct sockaddr *)&address, sizeof(address)));
	address =
		(struct sockaddr_in){ AF_INET, htons(ROCE_UDP_PORT), { inet_addr(SHARED) }, { 0 } };
	require(!setsockopt(fd, IPPROTO_UDP, UDP_SEGMENT, &(int){ sizeof(*message) }, sizeof(int)));
	require(!setsockopt(fd, IPPROTO_IP, IP_TTL, &(int){ 17 }, sizeof(int)));
	require(sendto(fd, message, sizeof(message), 0, (struct sockaddr *)&address,
		       sizeof(address)) == sizeof(message));
	for (size_t i = 0; i < ARRAY_SIZE(cards); i++) {
		station_await(&cards[i], &cards[i].received, 1);
		assert_int_equal(cards[i].received, 1);
		assert_int_equal(cards[i].wrong, 0);
		assert_memory_equal(cards[i].last_route.sgid, from, sizeof(from));
		assert_int_equal(cards[i].last_route.hop_limit, 17);
		station_close(&cards[i]);
	}
	close(fd);
}

static void a_card_past_the_limit_is_refused_until_one_leaves(void **state)
{
	static struct station cards[PLACES_MOST_CLIENTS];
	struct station *last = &cards[ARRAY_SIZE(cards) - 1], extra;
	struct model_route route;

	share(SHARED);
	for (size_t i = 0; i < ARRAY_SIZE(cards); i++)
		cards[i] = join(SHARED);
	assert_refusal(try_join(SHARED, &extra), EUSERS, "256 cards, which is the limit");

	/* What its predecessor left unread is not the new card's. */
	route = route_between(last->wire->addresses[0], last->wire->addresses[0]);
	aim(cards, last, 5);
	assert_true(station_send(cards, &route, LENGTH));
	station_flush(cards);
	station_close(last);
	*last = join(SHARED);
	assert_int_equal(last->config.place, PLACES_MOST_CLIENTS);
	aim(cards, last, 0);
	stream(cards, last, &route);
	for (size_t i = 0; i < ARRAY_SIZE(cards); i++)
		station_close(&cards[i]);
}

static void an_address_has_one_owner_and_its_cards_see_it_go(void **state)
{
	struct station card = join(SHARED), lone = { 0 };
	struct pollfd end = { .events = POLLIN };
	struct places *places;

	assert_refusal(places_open(SHARED, &places), EADDRINUSE, "is taken");
	station_close(&card);
	share(SHARED);
	assert_refusal(places_open("lo", &places), EADDRINUSE, "shared already");
	assert_refusal(udp_open(SHARED, &lone.config, &lone.wire), EADDRINUSE, "is taken");

	card = join(SHARED);
	assert_non_null(strstr(udp_owner(card.wire, &end.fd), SHARED));
	assert_int_equal(poll(&end, 1, 0), 0);
	kill_owner();
	assert_int_equal(poll(&end, 1, PATIENCE / NS_PER_MS), 1);

	/* Its socket would upset the numbering of a new owner's. */
	assert_refusal(places_open(SHARED, &places), EADDRINUSE, "is taken");
	station_close(&card);
	assert_int_equal(places_open(SHARED, &places), 0);
	places_close(places);
}

#define SHARING(test) cmocka_unit_test_teardown(test, end_sharing)

int main(void)
{
	const struct CMUnitTest tests[] = {
		SHARING(all_cards_are_one_port_with_numbers_of_their_own),
		SHARING(packets_of_one_size_go_straight_to_their_cards_in_separate_flows),
		SHARING(a_message_for_several_cards_is_passed_on_with_its_route),
		SHARING(a_card_past_the_limit_is_refused_until_one_leaves),
		SHARING(an_address_has_one_owner_and_its_cards_see_it_go),
	};
	struct rlimit files;

	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	enter_network();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
