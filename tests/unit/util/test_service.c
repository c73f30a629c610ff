/* SPDX-License-Identifier: MIT */
/* A service and its clients, within one process. */
#include <fcntl.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#include <cmocka.h>

#include "util/fd.h"
#include "util/heap.h"
#include "util/log.h"
#include "util/service.h"

#define HOLD 1000 /* the request that waits for @released */

static sem_t departed, released;
static struct service *service;
static char owner[LOCAL_NAME_MAX];

/* Keeps a sum for each client, and writes a byte to a descriptor that it is given. */
static int add(struct service_client *client, struct service_call *call)
{
	const int number = *(const int *)call->request;
	int *sum = client->state;

	if (number < 0)
		return refuse(EDOM, "%d is negative", number);
	if (number == HOLD)
		sem_wait(&released);
	*(int *)call->reply = *sum += number % HOLD;
	return call->request_fds.count ? (int)write(call->request_fds.fd[0], "x", 1) : 0;
}

static void depart(struct service_client *client)
{
	sem_post(&departed);
}

static const struct service_type adding = {
	".add", 1, sizeof(int), sizeof(int), sizeof(int), add, depart,
};

static int start(void **state)
{
	sem_init(&departed, 0, 0);
	sem_init(&released, 0, 0);
	snprintf(owner, sizeof(owner), "@bareverbs-test.%d", getpid());
	return service_start(&adding, owner, NULL, &service);
}

static int stop(void **state)
{
	service_stop(service);
	return heap_blocks() != 0;
}

static int join(void)
{
	const int socket = service_connect(&adding, owner);

	assert_true(socket >= 0);
	return socket;
}

/* Gives the sum, or the error. */
static int ask(int socket, int number)
{
	int sum;
	struct service_call call = { .request = &number, .reply = &sum };

	return service_call(&adding, socket, &call) ?: sum;
}

static void each_client_has_its_own_state_and_waits_for_no_other(void **state)
{
	const int first = join(), second = join(), waiting = join();

	assert_int_equal(send(waiting, &(int){ HOLD }, sizeof(int), 0), sizeof(int));
	assert_int_equal(ask(first, 2), 2);
	assert_int_equal(ask(second, 5), 5);
	assert_int_equal(ask(first, -3), -EDOM);
	assert_string_equal(log_reason(), "-3 is negative");
	assert_int_equal(ask(first, 1), 3);
	sem_post(&released);
	fd_close(waiting);
	sem_wait(&departed);

	service_stop(service);
	service = NULL;
	assert_int_equal(sem_trywait(&departed) + sem_trywait(&departed), 0);
	assert_int_equal(ask(first, 1), -ENOLINK);
	assert_int_equal(service_connect(&adding, owner), -ECONNREFUSED);
	fd_close(first);
	fd_close(second);
}

static void a_descriptor_is_passed_and_then_closed(void **state)
{
	const int socket = join();
	int ends[2], number = 0, sum;
	struct service_call call = { .request = &number, .reply = &sum };
	char bytes[2];

	assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
	call.request_fds = (struct local_fds){ 1, { ends[1] } };
	assert_int_equal(service_call(&adding, socket, &call), 1);
	close(ends[1]);
	assert_int_equal(read(ends[0], bytes, sizeof(bytes)), 1);
	assert_int_equal(read(ends[0], bytes, sizeof(bytes)), 0);
	close(ends[0]);
	fd_close(socket);
}

static void another_version_is_refused_in_words(void **state)
{
	struct service_type newer = adding;

	newer.version = 2;
	assert_int_equal(service_connect(&newer, owner), -EPROTONOSUPPORT);
	assert_non_null(strstr(log_reason(), "(protocol 1), and this is"));
	sem_wait(&departed);
}

static void a_message_of_another_size_ends_only_that_connection(void **state)
{
	static const size_t sizes[] = { 0, sizeof(int) - 1, sizeof(int) + 1, 60000 };
	static const char bytes[60000];
	const int bystander = join();

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		const int socket = join();

		assert_int_equal(send(socket, bytes, sizes[i], 0), sizes[i]);
		sem_wait(&departed);
		assert_int_equal(ask(socket, 1), -ENOLINK);
		assert_int_equal(ask(bystander, 1), i + 1);
		fd_close(socket);
	}
	fd_close(bystander);
}

static void ignore(int number)
{
}

/* As a profiler's timer, or a runtime's, would. */
static void frequent_signals_do_not_prolong_a_wait(void **state)
{
	const struct itimerval often = { { .tv_usec = 10000 }, { .tv_usec = 10000 } };
	const int socket = join();
	struct local_fds fds;
	char byte;

	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = ignore }, NULL);
	setitimer(ITIMER_REAL, &often, NULL);
	assert_int_equal(local_receive(socket, &(struct iovec){ &byte, 1 }, 1, &fds, 1),
			 -ETIMEDOUT);
	setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL);
	fd_close(socket);
}

static void the_last_words_of_a_peer_that_did_not_read_ours_arrive(void **state)
{
	char byte = 'x';
	const struct iovec message = { &byte, 1 };
	struct local_fds fds;
	int ends[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
	assert_int_equal(local_send(ends[0], &message, 1, NULL), 0);
	assert_int_equal(local_send(ends[1], &message, 1, NULL), 0);
	close(ends[1]);
	assert_int_equal(local_receive(ends[0], &message, 1, &fds, 1), 0);
	assert_int_equal(local_receive(ends[0], &message, 1, &fds, 1), -ECONNRESET);
	close(ends[0]);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(each_client_has_its_own_state_and_waits_for_no_other),
		TEST(a_descriptor_is_passed_and_then_closed),
		TEST(another_version_is_refused_in_words),
		TEST(a_message_of_another_size_ends_only_that_connection),
		TEST(frequent_signals_do_not_prolong_a_wait),
		TEST(the_last_words_of_a_peer_that_did_not_read_ours_arrive),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
