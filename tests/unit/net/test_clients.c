/* SPDX-License-Identifier: MIT */
/* The owner of an Ethernet port, against clients that speak its protocol themselves. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>

#include "net/shared.h"
#include "util/clock.h"
#include "util/fd.h"
#include "verbs/context.h"
#include "verbs/roce.h"

#define PATIENCE (60 * NS_PER_S)
#define GROUP_MAC 0x01, 0x00, 0x5e, 0x01, 0x02, 0x03

static char owner[LOCAL_NAME_MAX];
static struct context *context;
static struct net_server *server;
static union net_reply reply;

static int attach(void)
{
	const int socket = service_connect(&net_service, owner);

	assert_true(socket >= 0);
	return socket;
}

static int ask(int socket, struct net_request request)
{
	struct service_call call = { .request = &request, .reply = &reply };

	return service_call(&net_service, socket, &call);
}

static int start(void **state)
{
	static struct device *devices[BUS_MAX_CARDS];

	snprintf(owner, sizeof(owner), "@bareverbs-test.%d", getpid());
	return device_list(0, devices) != 1 || context_open(devices[0], &context) ||
	       roce_serve(context->adapter->roce, owner, &server);
}

static int stop(void **state)
{
	net_stop_serving(server);
	context_close(context);
	return 0;
}

/* As the card has them. */
static unsigned int groups_heard(void)
{
	struct prm_query_nic_vport_context_in in = { 0 };
	struct {
		struct prm_query_nic_vport_context_out header;
		struct prm_mac_address_layout list[64];
	} out = { 0 };

	prm_set(query_nic_vport_context_in, &in, allowed_list_type, PRM_NVPRT_LIST_TYPE_MC);
	assert_int_equal(hca_run(context->hca, QUERY_NIC_VPORT_CONTEXT, &in, &out), 0);
	return prm_get(nic_vport_context,
		       prm_child(query_nic_vport_context_out, &out.header, nic_vport_context),
		       allowed_list_size);
}

static void a_mac_is_heard_until_its_last_client_has_gone(void **state)
{
	const struct net_request add = { NET_ADD_MAC, .mac = { GROUP_MAC } };
	const struct net_request drop = { NET_REMOVE_MAC, .mac = { GROUP_MAC } };
	const uint64_t deadline = clock_now() + PATIENCE;
	const int first = attach(), second = attach();
	const unsigned int before = groups_heard();

	assert_int_equal(ask(first, add) | ask(first, add) | ask(second, add), 0);
	assert_int_equal(ask(second, drop), 0);
	assert_int_equal(ask(second, drop), -ENOENT);
	assert_int_equal(groups_heard(), before + 1);
	fd_close(first);
	while (groups_heard() != before)
		assert_true(clock_now() < deadline);
	fd_close(second);
}

static void a_client_that_dies_with_flows_leaves_the_root_to_the_next(void **state)
{
	const int first = attach(), second = attach();

	for (uint32_t direction = 0; direction < 2; direction++) {
		const struct net_request get = { NET_TABLES_GET, .direction = direction };
		const struct net_request put = { NET_TABLES_PUT, .direction = direction };
		struct flow_table_id own;

		assert_int_equal(ask(first, get), 0);
		assert_int_equal(
			flow_table_create(context->hca, direction, 1, 0, false, NULL, &own), 0);
		assert_int_equal(flow_table_set_miss(context->hca, reply.tables.root, &own), 0);
		assert_int_equal(ask(second, get), -EBUSY);
		assert_int_equal(ask(second, put), -ENOENT);

		/* Firmware would keep a table that the root still led to. */
		net_client_departing(server, getpid());
		assert_int_equal(flow_table_destroy(context->hca, own), 0);
		assert_int_equal(ask(second, get) | ask(second, put), 0);
	}
	fd_close(first);
	fd_close(second);
}

static atomic_bool hide_pids;

__typeof__(getsockopt) __wrap_getsockopt, __real_getsockopt;

/* As Linux does for a peer that is outside the caller's PID namespace. */
int __wrap_getsockopt(int fd, int level, int name, void *value, socklen_t *length)
{
	const int result = __real_getsockopt(fd, level, name, value, length);

	if (hide_pids && level == SOL_SOCKET && name == SO_PEERCRED)
		((struct ucred *)value)->pid = 0;
	return result;
}

static void a_client_in_another_container_keeps_its_flows_when_others_go(void **state)
{
	const struct net_request get = { .question = NET_TABLES_GET };
	int holder, other;

	hide_pids = true;
	holder = attach();
	other = attach();
	hide_pids = false;
	assert_int_equal(ask(holder, get), 0);
	net_client_departing(server, 0);
	assert_int_equal(ask(other, get), -EBUSY);
	fd_close(holder);
	net_client_departing(server, 0);
	assert_int_equal(ask(other, get), 0);
	fd_close(other);
}

static void clients_get_the_owners_addresses_and_neighbors(void **state)
{
	struct net_request resolve = { .question = NET_RESOLVE };
	const int socket = attach();

	assert_int_equal(ask(socket, (struct net_request){ .question = NET_DESCRIBE }), 0);
	assert_int_equal(reply.port.settings.address_count, 1);
	assert_memory_equal(reply.port.mac, roce_net(context->adapter->roce)->mac, 6);
	inet_from_ipv4(resolve.ip, (const uint8_t[]){ 192, 0, 2, 9 });
	assert_int_equal(ask(socket, resolve), 0);
	assert_memory_equal(reply.mac, "\2\0\0\0\0\11", 6);
	inet_from_ipv4(resolve.ip, (const uint8_t[]){ 198, 51, 100, 1 });
	assert_int_equal(ask(socket, resolve), -EHOSTUNREACH);
	assert_non_null(strstr(log_reason(), "--gateway"));

	assert_int_equal(ask(socket, (struct net_request){ .question = NET_QUESTIONS }), -EINVAL);
	assert_int_equal(ask(socket, (struct net_request){ NET_TABLES_GET, .direction = 2 }),
			 -EINVAL);
	assert_int_equal(ask(socket, (struct net_request){ NET_TABLES_PUT, .direction = 2 }),
			 -ENOENT);
	fd_close(socket);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_mac_is_heard_until_its_last_client_has_gone),
		TEST(a_client_that_dies_with_flows_leaves_the_root_to_the_next),
		TEST(a_client_in_another_container_keeps_its_flows_when_others_go),
		TEST(clients_get_the_owners_addresses_and_neighbors),
	};

	setenv("BAREVERBS_DEVICE", "model", true);
	setenv("BAREVERBS_LINK", "roce", true);
	setenv("BAREVERBS_ADDRESS", "192.0.2.1/24", true);
	setenv("BAREVERBS_NEIGHBOR", "192.0.2.9=02:00:00:00:00:09", true);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
