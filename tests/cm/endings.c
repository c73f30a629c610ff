/* SPDX-License-Identifier: MIT */
/*
 * The ways in which a connected process can end. librdmacm keeps its device for good, so both sides
 * are children here. Their parent has used librdmacm only enough for it to note its own card's
 * GUID.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/cm/calls.h"
#include "tests/support/check.h"

#define SERVER AT("127.0.0.1", 7471)

static struct rdma_event_channel *channel;

static struct rdma_cm_id *expect(enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event = next_event(channel);
	struct rdma_cm_id *id = event->id;

	assert_string_equal(rdma_event_str(event->event), rdma_event_str(type));
	must(rdma_ack_cm_event(event));
	return id;
}

static struct rdma_cm_id *with_qp(struct rdma_cm_id *id)
{
	must(rdma_create_qp(
		id, NULL,
		&(struct ibv_qp_init_attr){ .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 0 } }));
	return id;
}

/* True in the child, where a failure must not return to cmocka. */
static bool in_child(pid_t *pid)
{
	fflush(NULL);
	*pid = fork();
	if (*pid)
		return false;
	setenv("CMOCKA_TEST_ABORT", "1", true);
	channel = must_make(rdma_create_event_channel());
	return true;
}

static int status_of(pid_t pid)
{
	int status;

	assert_int_equal(waitpid(pid, &status, 0), pid);
	return status;
}

static void tell(int fd)
{
	assert_int_equal(write(fd, "", 1), 1);
}

static void await(int fd)
{
	char byte;

	assert_true(readable_within(fd, 60000));
	assert_int_equal(read(fd, &byte, 1), 1);
}

/* The server's card has @fault, and the server does @ending. Returns the server's status. */
static int expect_disconnection(const char *fault, void (*ending)(struct rdma_cm_id *id))
{
	pid_t server, client;
	int ready[2], status;

	must(pipe(ready));
	if (in_child(&server)) {
		struct rdma_cm_id *listener = id_make(channel, RDMA_PS_TCP);

		setenv("BAREVERBS_FAULT", fault, true);
		must(rdma_bind_addr(listener, SERVER));
		must(rdma_listen(listener, 1));
		tell(ready[1]);
		must(rdma_accept(with_qp(expect(RDMA_CM_EVENT_CONNECT_REQUEST)), NULL));
		ending(expect(RDMA_CM_EVENT_ESTABLISHED));
	}
	await(ready[0]);
	if (in_child(&client)) {
		struct rdma_cm_id *id = id_make(channel, RDMA_PS_TCP);

		must(rdma_resolve_addr(id, NULL, SERVER, RESOLVE_MS));
		must(rdma_resolve_route(expect(RDMA_CM_EVENT_ADDR_RESOLVED), RESOLVE_MS));
		must(rdma_connect(with_qp(expect(RDMA_CM_EVENT_ROUTE_RESOLVED)), NULL));
		expect(RDMA_CM_EVENT_ESTABLISHED);
		expect(RDMA_CM_EVENT_DISCONNECTED);
		_exit(0);
	}
	status = status_of(client);
	kill(server, SIGTERM);
	close(ready[0]);
	close(ready[1]);
	assert_int_equal(status, 0);
	return status_of(server);
}

/* The grandchild has copies of all the descriptors, and ends when its pipe's other end is closed.
 */
static int lifeline[2];

static void be_killed_leaving_a_child(struct rdma_cm_id *id)
{
	char byte;

	if (!fork()) {
		close(lifeline[1]);
		_exit(read(lifeline[0], &byte, 1) != 0);
	}
	raise(SIGKILL);
}

static void a_killed_peer_is_disconnected_though_its_child_lives(void **state)
{
	must(pipe(lifeline));
	assert_int_equal(expect_disconnection("", be_killed_leaving_a_child), SIGKILL);
	close(lifeline[0]);
	close(lifeline[1]);
}

/* It then stays, so that the client can hear only of the card's end. */
static void lose_the_card(struct rdma_cm_id *id)
{
	struct rdma_cm_id *first, *second;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
	sigset_t term;
	int number;

	sigemptyset(&term);
	sigaddset(&term, SIGTERM);
	must(pthread_sigmask(SIG_BLOCK, &term, NULL));
	ibv_query_qp(id->qp, &attr, IBV_QP_STATE, &init);
	first = expect(RDMA_CM_EVENT_DEVICE_REMOVAL);
	second = expect(RDMA_CM_EVENT_DEVICE_REMOVAL);
	assert_true(first != second && (first == id || second == id));
	assert_int_equal(rdma_listen(first, 1), -1);
	assert_int_equal(errno, ENODEV);
	must(rdma_disconnect(id));
	id_free(first);
	id_free(second);
	_exit(sigwait(&term, &number));
}

static void a_card_that_dies_is_removed_from_each_id_and_disconnected(void **state)
{
	assert_int_equal(expect_disconnection("crash=QUERY_QP", lose_the_card), 0);
}

/* Each takes seconds to fail. */
#define SILENT_PEERS 10

static void call_past_silent_peers(void)
{
	struct rdma_event_channel *silent = must_make(rdma_create_event_channel());
	struct rdma_cm_id *listener = id_make(channel, RDMA_PS_TCP);
	struct rdma_cm_id *id = id_make(channel, RDMA_PS_TCP);
	int failed = 0;

	must(rdma_bind_addr(listener, SERVER));
	must(rdma_listen(listener, 1));
	must(rdma_resolve_addr(id, NULL, SERVER, RESOLVE_MS));
	must(rdma_resolve_route(expect(RDMA_CM_EVENT_ADDR_RESOLVED), RESOLVE_MS));
	with_qp(expect(RDMA_CM_EVENT_ROUTE_RESOLVED));
	for (int i = 0; i < SILENT_PEERS; i++) {
		char peer[32];

		snprintf(peer, sizeof(peer), "198.51.100.%d", 100 + i);
		must(rdma_resolve_addr(id_make(silent, RDMA_PS_TCP), NULL, AT(peer, 1),
				       RESOLVE_MS));
	}
	must(rdma_connect(id, NULL));
	must(rdma_accept(with_qp(expect(RDMA_CM_EVENT_CONNECT_REQUEST)), NULL));
	expect(RDMA_CM_EVENT_ESTABLISHED);
	for (; readable_within(silent->fd, 0); failed++)
		must(rdma_ack_cm_event(next_event(silent)));
	assert_true(failed < SILENT_PEERS);
}

static void addresses_that_nobody_has_hold_up_no_connection(void **state)
{
	pid_t child;

	if (in_child(&child)) {
		setenv("BAREVERBS_LINK", "roce", true);
		setenv("BAREVERBS_ADDRESS", "198.51.100.1/24", true);
		call_past_silent_peers();
		_exit(0);
	}
	assert_int_equal(status_of(child), 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_killed_peer_is_disconnected_though_its_child_lives),
		cmocka_unit_test(a_card_that_dies_is_removed_from_each_id_and_disconnected),
		cmocka_unit_test(addresses_that_nobody_has_hold_up_no_connection),
	};

	setenv("BAREVERBS_DEVICE", "model", true);
	setenv("BAREVERBS_CM", "ours", true);
	rdma_destroy_event_channel(must_make(rdma_create_event_channel()));
	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
