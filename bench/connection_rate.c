/* SPDX-License-Identifier: MIT */
/*
 * Prints how many rdma_cm connections two processes make and end in a second, on any provider. Each
 * has a new QP at both ends.
 *
 * Usage: connection_rate ADDRESS
 */
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/cm/calls.h"
#include "tests/support/rendezvous.h"
#include "util/clock.h"

#define SERVER_PORT 7471
#define AT_ONCE 50 /* few enough that Linux's QP1 loses no message, which would cost it seconds */
#define ROUNDS 10 /* after one that opens the device, and is not timed */

static int serve(struct rendezvous *meeting, struct sockaddr *address)
{
	struct rdma_cm_id *listener = id_make(must_make(rdma_create_event_channel()), RDMA_PS_TCP);

	must(prctl(PR_SET_PDEATHSIG, SIGKILL));
	must(rdma_bind_addr(listener, address));
	must(rdma_listen(listener, AT_ONCE));
	for (int round = 0; round <= ROUNDS; round++) {
		rendezvous_barrier(meeting);
		churn_serve(listener, AT_ONCE);
	}
	return 0;
}

static double call(struct rendezvous *meeting, struct sockaddr *address)
{
	struct rdma_event_channel *channel = must_make(rdma_create_event_channel());
	uint64_t start = 0;

	for (int round = 0; round <= ROUNDS; round++) {
		rendezvous_barrier(meeting);
		start = round == 1 ? clock_now() : start;
		churn_connect(channel, address, AT_ONCE);
	}
	return (double)ROUNDS * AT_ONCE * NS_PER_S / (double)(clock_now() - start);
}

int main(int argc, char **argv)
{
	union ip_address address;
	int sockets[2], status;
	double rate;
	pid_t server;

	if (argc != 2)
		support_fail("usage: connection_rate ADDRESS");
	address = ip_address(argv[1], SERVER_PORT);
	must(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	server = fork();
	close(sockets[server != 0]);
	if (!server)
		return serve(&(struct rendezvous){ .socket = sockets[1], .side = 1 }, &address.any);
	rate = call(&(struct rendezvous){ .socket = sockets[0] }, &address.any);
	if (waitpid(server, &status, 0) != server || status)
		support_fail("the server failed");
	printf("%.1f\n", rate);
	return 0;
}
