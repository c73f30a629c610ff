/* SPDX-License-Identifier: MIT */
/* The owner's connection manager, against clients that speak its protocol themselves. */
#include <poll.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cmocka.h>

#include "cm/cm.h"
#include "cm/shared.h"
#include "util/fd.h"
#include "util/heap.h"

#define PORT 7471
#define PATIENCE (60 * NS_PER_S)

static char owner[LOCAL_NAME_MAX];
static struct service *service;
static struct cm_reply reply;

struct client {
	int socket, channel;
};

static int ask(const struct client *client, struct cm_request request, int fd)
{
	struct service_call call = { &request, &reply, .request_fds = { fd >= 0, { fd } } };

	return service_call(&cm_service, client->socket, &call);
}

static int run(const struct client *client, uint32_t code, union cm_input in)
{
	return ask(client,
		   (struct cm_request){ .kind = CM_RUN_COMMAND,
					.channel = client->channel,
					.old_channel = (int)in.migrate.fd,
					.code = code,
					.in = in },
		   -1);
}

static struct client attach(void)
{
	struct client client = { service_connect(&cm_service, owner), 0 };
	const int fd = eventfd(0, EFD_SEMAPHORE);

	client.channel = ask(&client, (struct cm_request){ .kind = CM_OPEN_CHANNEL }, fd);
	assert_true(client.channel >= 0);
	close(fd);
	return client;
}

static uint32_t create(const struct client *client)
{
	const union cm_input in = { .create = { .uid = 1, .ps = RDMA_PS_TCP } };

	assert_int_equal(run(client, RDMA_USER_CM_CMD_CREATE_ID, in), 0);
	return reply.out.number;
}

static int bind_port(const struct client *client, uint32_t id)
{
	const struct sockaddr_in6 any = { .sin6_family = AF_INET6, .sin6_port = htons(PORT) };

	return run(client, RDMA_USER_CM_CMD_BIND_IP,
		   (union cm_input){ .bind = { .addr = any, .id = id } });
}

static int start(void **state)
{
	static struct device *devices[BUS_MAX_CARDS];

	snprintf(owner, sizeof(owner), "@bareverbs-test.%d", getpid());
	return device_list(0, devices) != 1 || cm_serve(devices[0], owner, &service);
}

static int stop(void **state)
{
	cm_stop_serving(service);
	return 0;
}

static void a_port_is_its_clients_until_that_goes(void **state)
{
	const struct client first = attach(), second = attach();
	const uint64_t deadline = clock_now() + PATIENCE;
	const uint32_t id = create(&second);

	assert_int_equal(bind_port(&first, create(&first)), 0);
	assert_int_equal(bind_port(&second, id), -EADDRINUSE);
	fd_close(first.socket);
	while (bind_port(&second, id))
		assert_true(clock_now() < deadline);
	fd_close(second.socket);
}

static void a_client_cannot_name_what_is_anothers(void **state)
{
	const struct client first = attach(), second = attach();
	const struct client mistaken = { second.socket, first.channel };
	const uint32_t id = create(&first);
	const union cm_input migration = { .migrate = { .id = id, .fd = first.channel } };

	assert_int_equal(bind_port(&second, id), -EINVAL);
	assert_int_equal(bind_port(&mistaken, id), -EBADF);
	assert_int_equal(run(&second, RDMA_USER_CM_CMD_MIGRATE_ID, migration), -ENOENT);
	assert_int_equal(bind_port(&first, id), 0);
	fd_close(first.socket);
	fd_close(second.socket);
}

static void a_channel_must_be_an_eventfd(void **state)
{
	const struct cm_request request = { .kind = CM_OPEN_CHANNEL };
	const struct client client = attach();
	int ends[2];

	assert_int_equal(pipe(ends), 0);
	assert_int_equal(ask(&client, request, ends[1]), -EINVAL);
	assert_int_equal(ask(&client, request, -1), -EMFILE);
	close(ends[0]);
	close(ends[1]);
	fd_close(client.socket);
}

/* What the port has asked of the subnet administrator, under cm_lock. Repeats do not count. */
static struct {
	atomic_uint count;
	uint64_t transaction;
	struct sa_member_record record;
} leaves;

__typeof__(gsi_send) __wrap_gsi_send, __real_gsi_send;

void __wrap_gsi_send(struct gsi *gsi, const struct gsi_route *route, const struct mad *mad)
{
	if (mad->header.class == SA_CLASS && mad->header.method == SA_METHOD_DELETE &&
	    mad->header.transaction != leaves.transaction) {
		leaves.count++;
		leaves.transaction = mad->header.transaction;
		leaves.record = mad->sa.member;
	}
	__real_gsi_send(gsi, route, mad);
}

static struct sockaddr_in6 ipv4(uint32_t address)
{
	const struct sockaddr_in in = { .sin_family = AF_INET, .sin_addr = { htonl(address) } };
	struct sockaddr_in6 any = { 0 };

	memcpy(&any, &in, sizeof(in));
	return any;
}

static void join(const struct client *client, uint32_t group, uint8_t mgid[16])
{
	const uint64_t deadline = clock_now() + PATIENCE;
	union cm_input in = { .create = { .uid = 1, .ps = RDMA_PS_UDP } };
	uint32_t id;

	assert_int_equal(run(client, RDMA_USER_CM_CMD_CREATE_ID, in), 0);
	id = reply.out.number;
	in = (union cm_input){ .bind = { .addr = ipv4(INADDR_LOOPBACK), .id = id } };
	assert_int_equal(run(client, RDMA_USER_CM_CMD_BIND_IP, in), 0);
	in = (union cm_input){ .join = { .uid = 1, .addr = ipv4(group), .id = id } };
	assert_int_equal(run(client, RDMA_USER_CM_CMD_JOIN_IP_MCAST, in), 0);
	while (run(client, RDMA_USER_CM_CMD_GET_EVENT, in))
		assert_true(clock_now() < deadline);
	assert_int_equal(reply.out.event.event, CM_EVENT_MULTICAST_JOIN);
	memcpy(mgid, reply.out.event.param.ud.ah_attr.grh.dgid, 16);
}

/* Returns once the owner has destroyed the client's channel, and the administrator has answered. */
static void hang_up(const struct client *client)
{
	const uint64_t deadline = clock_now() + PATIENCE;
	struct cm_port *port;

	fd_close(client->socket);
	for (bool settled = false; !settled; usleep(1000)) {
		assert_true(clock_now() < deadline);
		pthread_mutex_lock(&cm_lock);
		settled = !cm_channel_find(client->channel) && !cm_port_get(0, &port) &&
			  !port->queries.root;
		pthread_mutex_unlock(&cm_lock);
	}
}

/* A hang-up is all that the owner sees of a client that is killed. */
static void a_client_that_goes_leaves_the_groups_that_no_other_is_in(void **state)
{
	const struct client first = attach(), second = attach();
	uint8_t common[16], own[16];

	join(&first, 0xef010101, common);
	join(&first, 0xef010102, own);
	join(&second, 0xef010101, common);

	hang_up(&first);
	assert_int_equal(leaves.count, 1);
	assert_memory_equal(leaves.record.mgid, own, sizeof(own));
	hang_up(&second);
	assert_int_equal(leaves.count, 2);
	assert_memory_equal(leaves.record.mgid, common, sizeof(common));
}

struct waiter {
	int fd;
	atomic_int result;
};

static void *wait_for_event(void *argument)
{
	const struct rdma_ucm_cmd_hdr header = { .cmd = RDMA_USER_CM_CMD_GET_EVENT };
	struct waiter *waiter = argument;

	waiter->result = cm_write(waiter->fd, &header, sizeof(header));
	return NULL;
}

static void ignore(int number)
{
}

/* The lock holds the thread between reading an event's count and taking that event. */
static void a_wait_outlasts_the_closing_of_its_channel(void **state)
{
	const uint64_t deadline = clock_now() + PATIENCE;
	struct waiter waiter = { .fd = cm_open() };
	pthread_t thread;

	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore }, NULL);
	assert_int_equal(eventfd_write(waiter.fd, 1), 0);
	pthread_mutex_lock(&cm_lock);
	assert_int_equal(pthread_create(&thread, NULL, wait_for_event, &waiter), 0);
	while (poll(&(struct pollfd){ .fd = waiter.fd, .events = POLLIN }, 1, 0) &&
	       clock_now() < deadline)
		usleep(1000);
	cm_channel_destroy(cm_channel_find(waiter.fd));
	pthread_mutex_unlock(&cm_lock);
	for (; !waiter.result; usleep(1000))
		pthread_kill(thread, SIGUSR1);
	assert_int_equal(pthread_join(thread, NULL), 0);
	assert_int_equal(waiter.result, -EINTR);
	close(waiter.fd);
}

/* Words that mean something, so that most requests get past the first checks. */
static uint32_t some_word(struct rng *rng, uint32_t id)
{
	const uint32_t words[] = { 0, 0, 0, 1, id, id, id - 1, AF_INET, RDMA_PS_TCP, RDMA_PS_UDP };

	return rng_chance(rng, 0.1) ? rng_next(rng) : words[rng_below(rng, ARRAY_SIZE(words))];
}

static void send_rubbish(uint64_t seed)
{
	const struct client client = attach();
	struct rng rng = { seed };
	unsigned int accepted = 0;
	uint32_t id = 0;

	for (unsigned int i = 0; i < 4000; i++) {
		uint32_t words[sizeof(struct cm_request) / sizeof(uint32_t)];
		struct cm_request request;
		int result;

		id = i % 50 ? id : create(&client);
		for (size_t k = 0; k < ARRAY_SIZE(words); k++)
			words[k] = some_word(&rng, id);
		memcpy(&request, words, sizeof(request));
		if (rng_chance(&rng, 0.95)) {
			request.kind = CM_RUN_COMMAND;
			request.channel = client.channel;
			request.code = rng_below(&rng, 26);
		}
		result = ask(&client, request, -1);
		assert_int_not_equal(result, -ENOLINK);
		accepted += !result;
	}
	assert_true(accepted > 100);
	fd_close(client.socket);
}

/* The first round fills the card's pools. */
static void rubbish_is_answered_and_leaves_nothing(void **state)
{
	size_t blocks = 0;

	for (uint64_t round = 0; round < 3; round++) {
		send_rubbish(round);
		stop(state);
		blocks = round ? blocks : heap_blocks();
		assert_int_equal(heap_blocks(), blocks);
		assert_int_equal(start(state), 0);
	}
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_port_is_its_clients_until_that_goes),
		TEST(a_client_cannot_name_what_is_anothers),
		TEST(a_channel_must_be_an_eventfd),
		TEST(a_client_that_goes_leaves_the_groups_that_no_other_is_in),
		TEST(a_wait_outlasts_the_closing_of_its_channel),
		TEST(rubbish_is_answered_and_leaves_nothing),
	};

	setenv("BAREVERBS_DEVICE", "model", true);
	setenv("BAREVERBS_LINK", "ib", true);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
