/* SPDX-License-Identifier: MIT */
/* librdmacm's promises, with both ends of each connection in this process. */
#include <fcntl.h>
#include <rdma/rdma_verbs.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/cm/calls.h"
#include "tests/support/check.h"

#define SIZE 3000
#define QP1_QKEY 0x80010000

#define assert_fails(call, error)               \
	do {                                    \
		assert_int_equal(call, -1);     \
		assert_int_equal(errno, error); \
	} while (0)

/* The server's events come on one channel, and the client's on another. */
static struct rdma_event_channel *servers, *clients;

struct seen {
	struct rdma_cm_event event;
	uint8_t data[256];
};

static struct seen expect_status(struct rdma_event_channel *channel, enum rdma_cm_event_type type,
				 int status)
{
	struct rdma_cm_event *event = next_event(channel);
	struct seen seen = { .event = *event };

	if (event->param.conn.private_data_len)
		memcpy(seen.data, event->param.conn.private_data,
		       event->param.conn.private_data_len);
	must(rdma_ack_cm_event(event));
	assert_string_equal(rdma_event_str(seen.event.event), rdma_event_str(type));
	assert_int_equal(seen.event.status, status);
	return seen;
}

#define expect(channel, type) expect_status(channel, RDMA_CM_EVENT_##type, 0)

static uint16_t port_of(struct rdma_cm_id *id)
{
	return be16toh(rdma_get_src_port(id));
}

static struct rdma_cm_id *listen_at(const char *ip, enum rdma_port_space space)
{
	struct rdma_cm_id *id = id_make(servers, space);

	must(rdma_bind_addr(id, AT(ip, 0)));
	must(rdma_listen(id, 0));
	return id;
}

static struct rdma_cm_id *resolve(const char *ip, uint16_t port, enum rdma_port_space space)
{
	struct rdma_cm_id *id = id_make(clients, space);

	must(rdma_resolve_addr(id, NULL, AT(ip, port), RESOLVE_MS));
	expect(clients, ADDR_RESOLVED);
	must(rdma_resolve_route(id, RESOLVE_MS));
	expect(clients, ROUTE_RESOLVED);
	return id;
}

static struct rdma_cm_id *with_qp(struct rdma_cm_id *id)
{
	must(rdma_create_qp(id, NULL,
			    &(struct ibv_qp_init_attr){ .qp_type = id->qp_type,
							.cap = { 4, 4, 1, 1, 0 },
							.sq_sig_all = true }));
	return id;
}

static struct rdma_cm_id *call(struct rdma_cm_id *listener, const char *ip)
{
	struct rdma_cm_id *id = with_qp(resolve(ip, port_of(listener), listener->ps));

	must(rdma_connect(id, NULL));
	return id;
}

static struct rdma_cm_id *answer(void)
{
	struct rdma_cm_id *id = with_qp(expect(servers, CONNECT_REQUEST).event.id);

	must(rdma_accept(id, NULL));
	expect(clients, ESTABLISHED);
	expect(servers, ESTABLISHED);
	return id;
}

/* A send one way, and a read the other. */
static void assert_data_flows(struct rdma_cm_id *from, struct rdma_cm_id *to)
{
	struct buffer source = buffer_make(from->pd, SIZE, ACCESS_ALL);
	struct buffer sink = buffer_make(to->pd, SIZE, ACCESS_ALL);

	pattern_fill(source.data, SIZE, 1);
	must(rdma_post_recv(to, NULL, sink.data, SIZE, sink.mr));
	must(rdma_post_send(from, NULL, source.data, SIZE, source.mr, 0));
	expect_completion(to->recv_cq, 0, IBV_WC_SUCCESS);
	expect_completion(from->send_cq, 0, IBV_WC_SUCCESS);
	pattern_check(sink.data, SIZE, 1);

	pattern_fill(source.data, SIZE, 2);
	must(rdma_post_read(to, NULL, sink.data, SIZE, sink.mr, 0, (uintptr_t)source.data,
			    source.mr->rkey));
	expect_completion(to->send_cq, 0, IBV_WC_SUCCESS);
	pattern_check(sink.data, SIZE, 2);
	buffer_free(&source);
	buffer_free(&sink);
}

static void free_all(struct rdma_cm_id **ids)
{
	while (*ids)
		id_free(*ids++);
}

#define FREE(...) free_all((struct rdma_cm_id *[]){ __VA_ARGS__, NULL })

static void assert_padded(const struct seen *seen, size_t given, size_t padded, uint64_t seed)
{
	assert_int_equal(seen->event.param.conn.private_data_len, padded);
	pattern_check(seen->data, given, seed);
	bytes_check(seen->data + given, padded - given, 0);
}

static void a_connection_carries_its_parameters_and_then_data(void **state)
{
	struct rdma_cm_id *listener = listen_at("127.0.0.1", RDMA_PS_TCP), *server;
	struct rdma_cm_id *client = with_qp(resolve("127.0.0.1", port_of(listener), RDMA_PS_TCP));
	uint8_t data[197];
	struct rdma_conn_param param = { data,
					 57,
					 .responder_resources = 2,
					 .initiator_depth = 4,
					 .retry_count = 5,
					 .rnr_retry_count = 6 };
	struct seen seen;

	pattern_fill(data, sizeof(data), 7);
	assert_fails(rdma_connect(client, &param), EINVAL);
	param.private_data_len = 50;
	must(rdma_connect(client, &param));
	seen = expect(servers, CONNECT_REQUEST);
	server = with_qp(seen.event.id);
	assert_ptr_equal(seen.event.listen_id, listener);
	assert_padded(&seen, 50, 56, 7);
	assert_int_equal(seen.event.param.conn.responder_resources, 4);
	assert_int_equal(seen.event.param.conn.initiator_depth, 2);
	assert_int_equal(seen.event.param.conn.retry_count, 5);
	assert_int_equal(seen.event.param.conn.rnr_retry_count, 6);
	assert_int_equal(seen.event.param.conn.qp_num, client->qp->qp_num);
	assert_memory_equal(rdma_get_peer_addr(server), rdma_get_local_addr(client), 8);
	assert_memory_equal(rdma_get_local_addr(server), rdma_get_peer_addr(client), 8);

	param = (struct rdma_conn_param){ data, 196, .responder_resources = 4,
					  .initiator_depth = 1 };
	must(rdma_accept(server, &param));
	seen = expect(clients, ESTABLISHED);
	assert_padded(&seen, 196, 196, 7);
	assert_int_equal(seen.event.param.conn.responder_resources, 1);
	assert_int_equal(seen.event.param.conn.initiator_depth, 4);
	expect(servers, ESTABLISHED);
	assert_data_flows(client, server);
	assert_data_flows(server, client);

	must(rdma_disconnect(client));
	expect(servers, DISCONNECTED);
	must(rdma_disconnect(server));
	expect(clients, DISCONNECTED);
	expect(clients, TIMEWAIT_EXIT);
	expect(servers, TIMEWAIT_EXIT);
	assert_false(readable_within(servers->fd, 0) || readable_within(clients->fd, 0));
	FREE(client, server, listener);
}

static void each_listener_takes_the_addresses_that_it_covers(void **state)
{
	static const struct {
		const char *bound, *called;
		int only, heard;
	} cases[] = {
		{ "0.0.0.0", "127.0.0.9", 0, true },	{ "0.0.0.0", "::1", 0, false },
		{ "0.0.0.0", "0.0.0.0", 0, true },	{ "::", "::1", 1, true },
		{ "::", "127.0.0.1", 0, true },		{ "::", "127.0.0.1", 1, false },
		{ "127.0.0.1", "127.0.0.2", 0, false }, { "::1", "::1", 0, true },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct rdma_cm_id *listener = id_make(servers, RDMA_PS_TCP), *client, *server;
		int only = cases[i].only;

		must(rdma_set_option(listener, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &only,
				     sizeof(only)));
		must(rdma_bind_addr(listener, AT(cases[i].bound, 0)));
		must(rdma_listen(listener, 1));
		client = call(listener, cases[i].called);
		if (cases[i].heard) {
			server = answer();
			assert_int_equal(rdma_get_peer_addr(server)->sa_family,
					 AT(cases[i].called, 0)->sa_family);
			id_free(client);
			expect(servers, DISCONNECTED);
			FREE(server, listener);
		} else {
			expect_status(clients, RDMA_CM_EVENT_REJECTED, 8);
			FREE(client, listener);
		}
	}
}

static void a_rejection_carries_its_reason_and_data(void **state)
{
	struct rdma_cm_id *listener = listen_at("127.0.0.1", RDMA_PS_TCP);
	struct rdma_cm_id *client = call(listener, "127.0.0.1");
	struct rdma_cm_id *server = expect(servers, CONNECT_REQUEST).event.id;
	uint8_t data[149];
	struct seen seen;

	pattern_fill(data, sizeof(data), 3);
	assert_fails(rdma_reject(server, data, 149), EINVAL);
	must(rdma_reject(server, data, 100));
	seen = expect_status(clients, RDMA_CM_EVENT_REJECTED, 28);
	assert_padded(&seen, 100, 148, 3);
	assert_fails(rdma_reject(server, NULL, 0), EINVAL);
	FREE(client, server, listener);
}

static void a_listener_that_goes_rejects_the_requests_that_it_has_not_read(void **state)
{
	struct rdma_cm_id *listener = listen_at("127.0.0.1", RDMA_PS_TCP);
	struct rdma_cm_id *client = call(listener, "127.0.0.1");

	assert_true(readable_within(servers->fd, 60000));
	id_free(listener);
	expect_status(clients, RDMA_CM_EVENT_REJECTED, 28);
	FREE(client);
}

static void a_port_has_one_owner_unless_all_agree_to_share(void **state)
{
	struct rdma_cm_id *first = id_make(servers, RDMA_PS_TCP),
			  *second = id_make(servers, RDMA_PS_TCP);
	struct rdma_cm_id *datagram = id_make(servers, RDMA_PS_UDP);
	int yes = 1;

	must(rdma_set_option(first, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &yes, sizeof(yes)));
	must(rdma_bind_addr(first, AT("127.0.0.1", 7000)));
	assert_non_null(first->verbs);
	assert_fails(rdma_bind_addr(first, AT("127.0.0.1", 7001)), EINVAL);
	assert_fails(rdma_bind_addr(second, AT("127.0.0.1", 7000)), EADDRINUSE);
	assert_fails(rdma_bind_addr(second, AT("0.0.0.0", 7000)), EADDRINUSE);
	assert_fails(rdma_bind_addr(second, AT("::", 7000)), EADDRINUSE);
	assert_fails(rdma_bind_addr(second, AT("203.0.113.77", 7000)), EADDRNOTAVAIL);
	must(rdma_bind_addr(datagram, AT("0.0.0.0", 7000)));
	assert_null(datagram->verbs);

	must(rdma_set_option(second, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &yes, sizeof(yes)));
	must(rdma_bind_addr(second, AT("127.0.0.1", 7000)));
	assert_fails(rdma_listen(second, 1), EADDRINUSE);
	id_free(first);
	must(rdma_listen(second, 1));
	FREE(second, datagram);
}

static void move(struct rdma_cm_id *id, struct ibv_qp *qp, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };
	int mask;

	must(rdma_init_qp_attr(id, &attr, &mask));
	must(ibv_modify_qp(qp, &attr, mask));
}

static void a_program_may_own_the_qp_and_set_its_options(void **state)
{
	struct rdma_cm_id *listener = listen_at("127.0.0.1", RDMA_PS_TCP), *server;
	struct rdma_cm_id *client = with_qp(resolve("127.0.0.1", port_of(listener), RDMA_PS_TCP));
	struct ibv_qp *qp = client->qp;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
	uint8_t timeout = 21;

	client->qp = NULL;
	must(rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
	assert_fails(rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &attr, 4), EINVAL);
	assert_fails(rdma_set_option(client, RDMA_OPTION_ID, 99, &timeout, 1), ENOSYS);
	must(rdma_connect(client, &(struct rdma_conn_param){ .qp_num = qp->qp_num,
							     .responder_resources = 1,
							     .retry_count = 7 }));
	server = with_qp(expect(servers, CONNECT_REQUEST).event.id);
	must(rdma_accept(server, NULL));
	expect(clients, CONNECT_RESPONSE);
	for (enum ibv_qp_state next = IBV_QPS_INIT; next <= IBV_QPS_RTS; next++)
		move(client, qp, next);

	/* Data may overtake the last message, and the program then says so. */
	must(rdma_notify(server, IBV_EVENT_COMM_EST));
	expect(servers, ESTABLISHED);
	assert_fails(rdma_notify(server, IBV_EVENT_COMM_EST), EISCONN);
	must(rdma_establish(client));

	client->qp = qp;
	assert_data_flows(client, server);
	must(ibv_query_qp(qp, &attr, IBV_QP_TIMEOUT, &init));
	assert_int_equal(attr.timeout, timeout);
	FREE(client, server, listener);
}

static void an_id_migrates_with_its_events(void **state)
{
	struct rdma_cm_id *listener = listen_at("127.0.0.1", RDMA_PS_TCP), *server;
	struct rdma_cm_id *client = call(listener, "127.0.0.1");
	struct rdma_event_channel *old = servers;

	assert_true(readable_within(old->fd, 60000));
	servers = must_make(rdma_create_event_channel());
	must(rdma_migrate_id(listener, servers));
	assert_false(readable_within(old->fd, 0));
	rdma_destroy_event_channel(old);
	server = answer();
	assert_data_flows(client, server);
	FREE(client, server, listener);
}

static void a_datagram_service_is_found_and_reached(void **state)
{
	struct rdma_cm_id *listener = listen_at("0.0.0.0", RDMA_PS_UDP), *server;
	struct rdma_cm_id *client = with_qp(resolve("127.0.0.1", port_of(listener), RDMA_PS_UDP));
	struct rdma_cm_id *lost = with_qp(resolve("127.0.0.1", 9, RDMA_PS_UDP));
	struct buffer buffer = buffer_make(client->pd, SIZE, ACCESS_ALL);
	struct rdma_conn_param param = { .private_data = buffer.data, .private_data_len = 180 };
	struct ibv_ah *ah;
	struct seen seen;

	pattern_fill(buffer.data, 500, 5);
	must(rdma_connect(lost, NULL));
	expect_status(clients, RDMA_CM_EVENT_UNREACHABLE, 1);
	must(rdma_connect(client, &param));
	seen = expect(servers, CONNECT_REQUEST);
	assert_padded(&seen, 180, 180, 5);
	server = with_qp(seen.event.id);
	param.private_data_len = 130;
	must(rdma_accept(server, &param));
	seen = expect(clients, ESTABLISHED);
	assert_padded(&seen, 130, 136, 5);
	assert_int_equal(seen.event.param.ud.qkey, RDMA_UDP_QKEY);

	ah = must_make(ibv_create_ah(client->pd, &seen.event.param.ud.ah_attr));
	must(rdma_post_recv(server, NULL, buffer.data + 1000, 1000, buffer.mr));
	must(rdma_post_ud_send(client, NULL, buffer.data, 500, buffer.mr, 0, ah,
			       seen.event.param.ud.qp_num));
	expect_completion(server->recv_cq, 0, IBV_WC_SUCCESS);
	pattern_check(buffer.data + 1000 + GRH_SIZE, 500, 5);
	must(ibv_destroy_ah(ah));
	buffer_free(&buffer);
	FREE(client, lost, server, listener);
}

static struct rdma_ud_param join(struct rdma_cm_id *id, const char *group)
{
	must(rdma_bind_addr(id, AT("::1", 0)));
	must(rdma_join_multicast(with_qp(id), AT(group, 0), &clients));
	return expect(clients, MULTICAST_JOIN).event.param.ud;
}

static void a_group_reaches_its_members_and_no_others(void **state)
{
	struct rdma_cm_id *ids[4];
	struct rdma_ud_param group;
	struct buffer buffer;
	struct ibv_ah *ah;

	for (int i = 0; i < 4; i++)
		group = join(ids[i] = id_make(clients, RDMA_PS_UDP), i ? "ff0e::3" : "ff0e::4");
	assert_ptr_equal(group.private_data, &clients);
	must(rdma_leave_multicast(ids[1], AT("ff0e::3", 0)));
	buffer = buffer_make(ids[0]->pd, 5000, ACCESS_ALL);
	for (int i = 0; i < 4; i++)
		must(rdma_post_recv(ids[i], NULL, buffer.data + 1000 * (i + 1), 1000, buffer.mr));

	pattern_fill(buffer.data, 500, 9);
	ah = must_make(ibv_create_ah(ids[0]->pd, &group.ah_attr));
	must(rdma_post_ud_send(ids[0], NULL, buffer.data, 500, buffer.mr, 0, ah, group.qp_num));
	for (int i = 2; i < 4; i++) {
		expect_completion(ids[i]->recv_cq, 0, IBV_WC_SUCCESS);
		pattern_check(buffer.data + 1000 * (i + 1) + GRH_SIZE, 500, 9);
		must(rdma_leave_multicast(ids[i], AT("ff0e::3", 0)));
	}
	expect_no_completion(ids[0]->recv_cq);
	expect_no_completion(ids[1]->recv_cq);
	must(rdma_leave_multicast(ids[0], AT("ff0e::4", 0)));
	must(ibv_destroy_ah(ah));
	buffer_free(&buffer);
	FREE(ids[0], ids[1], ids[2], ids[3]);
}

static void *connect_synchronously(void *port)
{
	struct rdma_cm_id *id = id_make(NULL, RDMA_PS_TCP);

	if (rdma_resolve_addr(id, NULL, AT("::1", (uintptr_t)port), RESOLVE_MS) ||
	    rdma_resolve_route(id, RESOLVE_MS) || rdma_connect(with_qp(id), NULL))
		return NULL;
	return id;
}

static void synchronous_ids_need_no_channel(void **state)
{
	struct rdma_cm_id *listener = id_make(NULL, RDMA_PS_TCP), *server;
	pthread_t thread;
	void *client;

	must(rdma_bind_addr(listener, AT("::", 0)));
	must(rdma_listen(listener, 1));
	must(pthread_create(&thread, NULL, connect_synchronously,
			    (void *)(uintptr_t)port_of(listener)));
	must(rdma_get_request(listener, &server));
	must(rdma_accept(with_qp(server), NULL));
	must(pthread_join(thread, &client));
	assert_data_flows(must_make(client), server);
	FREE(client, server, listener);
}

static void ignore(int number)
{
}

static void *wait_for_event(void *error)
{
	struct rdma_cm_event *event;

	__atomic_store_n((int *)error, rdma_get_cm_event(clients, &event) ? errno : -1,
			 __ATOMIC_RELEASE);
	return NULL;
}

static void a_channel_waits_as_a_descriptor_does(void **state)
{
	struct rdma_cm_id *id = id_make(clients, RDMA_PS_TCP);
	struct wait wait = { 0 };
	pthread_t thread;
	int error = 0;

	must(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore }, NULL));
	must(pthread_create(&thread, NULL, wait_for_event, &error));
	while (!__atomic_load_n(&error, __ATOMIC_ACQUIRE)) {
		pthread_kill(thread, SIGUSR1);
		keep_waiting(&wait, "the signal");
	}
	must(pthread_join(thread, NULL));
	assert_int_equal(error, EINTR);

	must(fcntl(clients->fd, F_SETFL, O_NONBLOCK));
	wait_for_event(&error);
	assert_int_equal(error, EAGAIN);

	/* An id takes its unread events with it. */
	must(rdma_resolve_addr(id, NULL, AT("127.0.0.1", 9), RESOLVE_MS));
	assert_true(readable_within(clients->fd, 60000));
	FREE(id);
	assert_false(readable_within(clients->fd, 0));
}

static void a_child_cannot_disturb_its_parent(void **state)
{
	struct rdma_cm_id *listener = listen_at("127.0.0.1", RDMA_PS_TCP);
	struct rdma_cm_id *client = call(listener, "127.0.0.1"), *server = answer();
	const pid_t child = fork();
	int status;

	if (!child) {
		const bool refused = rdma_listen(client, 1) && errno == EPERM;

		_exit(!refused || rdma_destroy_id(listener));
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	assert_data_flows(client, server);
	FREE(client, server, listener);
}

/* An oversized datagram stops a QP, and QP1 must come back from that. */
static void rubbish_on_qp1_does_no_harm(void **state)
{
	struct rdma_cm_id *listener = listen_at("127.0.0.1", RDMA_PS_TCP), *client, *server;
	struct rig *rig = rig_open();
	struct end end = end_make(rig, &(struct qp_options){ .type = IBV_QPT_UD });
	struct buffer buffer = buffer_make(rig->pd, SIZE, ACCESS_ALL);
	static const size_t sizes[] = { 0, 24, 255, 256, 260, 1024 };

	end_connect(&end, end_address(&end));
	must(ibv_modify_qp(end.qp, &(struct ibv_qp_attr){ .qkey = QP1_QKEY }, IBV_QP_QKEY));
	pattern_fill(buffer.data, SIZE, 11);
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		struct work work = { .opcode = IBV_WR_SEND,
				     .local = buffer_sge(&buffer, 0, sizes[i]) };
		struct ibv_send_wr request = work_request(&end, &work), *bad;

		request.wr.ud.remote_qpn = 1;
		request.wr.ud.remote_qkey = QP1_QKEY;
		must(ibv_post_send(end.qp, &request, &bad));
		expect_completion(end.send_cq, 0, IBV_WC_SUCCESS);
	}
	client = call(listener, "127.0.0.1");
	server = answer();
	assert_data_flows(client, server);
	buffer_free(&buffer);
	end_free(&end);
	rig_close(rig);
	FREE(client, server, listener);
}

static int open_channels(void **state)
{
	servers = must_make(rdma_create_event_channel());
	clients = must_make(rdma_create_event_channel());
	return 0;
}

static int close_channels(void **state)
{
	rdma_destroy_event_channel(servers);
	rdma_destroy_event_channel(clients);
	return 0;
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, open_channels, close_channels)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		CASE(a_connection_carries_its_parameters_and_then_data),
		CASE(each_listener_takes_the_addresses_that_it_covers),
		CASE(a_rejection_carries_its_reason_and_data),
		CASE(a_listener_that_goes_rejects_the_requests_that_it_has_not_read),
		CASE(a_port_has_one_owner_unless_all_agree_to_share),
		CASE(a_program_may_own_the_qp_and_set_its_options),
		CASE(an_id_migrates_with_its_events),
		CASE(a_datagram_service_is_found_and_reached),
		CASE(a_group_reaches_its_members_and_no_others),
		CASE(synchronous_ids_need_no_channel),
		CASE(a_channel_waits_as_a_descriptor_does),
		CASE(a_child_cannot_disturb_its_parent),
		CASE(rubbish_on_qp1_does_no_harm),
	};

	setenv("BAREVERBS_DEVICE", "model", false);
	setenv("BAREVERBS_CM", "ours", false);
	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
