/* SPDX-License-Identifier: MIT */
/* `bareverbs demo`: two processes, each with a modelled card, and RDMA writes between them. */
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/endpoint.h"
#include "hca/hca.h"
#include "util/clock.h"
#include "util/log.h"

#define BUFFER_SIZE (16 * MIB)
#define MESSAGE_SIZE MIB
#define ROUNDS 16

_Static_assert(BUFFER_SIZE / MESSAGE_SIZE <= ENDPOINT_DEPTH, "a round must fit the send queue");

struct greeting {
	struct qp_address qp;
	uint64_t buffer;
	uint32_t rkey;
	pid_t pid;
};

struct side {
	int socket; /* to the other process; no payload goes this way */
	struct endpoint endpoint;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	struct greeting own, peer;
};

static void show_step(const char *step, int error)
{
	printf("  %-7s%s\n", error ? "failed" : "ok", step);
	fflush(stdout);
}

/* Sends @size bytes and waits for as many. */
static int trade(const struct side *side, const void *mine, void *theirs, size_t size)
{
	if (send(side->socket, mine, size, MSG_NOSIGNAL) != (ssize_t)size ||
	    recv(side->socket, theirs, size, 0) != (ssize_t)size)
		return refuse(EPIPE, "the other process has stopped");
	return 0;
}

static int meet(const struct side *side)
{
	char mine = 0, theirs;

	return trade(side, &mine, &theirs, sizeof(mine));
}

static int set_up(struct side *side)
{
	int err = endpoint_open(&side->endpoint) ?: endpoint_prepare(&side->endpoint) ?:
		  endpoint_map(&side->endpoint, BUFFER_SIZE, ENDPOINT_ACCESS, &side->mr) ?:
		  endpoint_create_qp(&side->endpoint, &side->qp, &side->own.qp);

	if (err)
		return err;
	pattern_write(side->mr->addr, BUFFER_SIZE, 0);
	side->own.buffer = (uintptr_t)side->mr->addr;
	side->own.rkey = side->mr->rkey;
	side->own.pid = getpid();
	return 0;
}

static int join(struct side *side)
{
	return trade(side, &side->own, &side->peer, sizeof(side->own)) ?:
	       endpoint_connect(&side->endpoint, side->qp, &side->peer.qp) ?: meet(side);
}

/* Reports @err, the outcome so far, before teardown can replace its words. */
static int leave(struct side *side, int err)
{
	/* A process that stops says why itself, and so does a device that does not open. */
	if (err && err != -EPIPE && side->endpoint.context)
		cli_fail();
	close(side->socket);
	if ((side->qp && ibv_destroy_qp(side->qp)) || (side->mr && endpoint_unmap(side->mr)) ||
	    endpoint_close(&side->endpoint))
		return cli_fail();
	return err ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* The target only waits and compares: its card does the rest. */
static int run_target(struct side *side)
{
	/* It starts second, so that a fault which both cards have is reported by one. */
	int err = meet(side) ?: set_up(side) ?: join(side);

	for (int round = 1; !err && round <= ROUNDS; round++)
		err = meet(side) ?: pattern_verify(side->mr->addr, BUFFER_SIZE, round) ?: meet(side);
	return leave(side, err);
}

static int write_buffer(struct side *side)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_RDMA_WRITE, .wr.rdma.rkey = side->peer.rkey };
	int err = 0;

	for (size_t offset = 0; !err && offset < BUFFER_SIZE; offset += MESSAGE_SIZE) {
		wr.wr.rdma.remote_addr = side->peer.buffer + offset;
		err = endpoint_post(side->qp, &wr, side->mr, offset, MESSAGE_SIZE);
	}
	for (size_t offset = 0; !err && offset < BUFFER_SIZE; offset += MESSAGE_SIZE)
		err = endpoint_complete(&side->endpoint, IBV_WC_SUCCESS);
	return err;
}

static int transfer(struct side *side)
{
	uint64_t elapsed = 0;

	printf("\nRDMA writes over %s, from process %d (QP %#x) to process %d (QP %#x)\n",
	       side->endpoint.port.link_layer == IBV_LINK_LAYER_ETHERNET ? "RoCE" : "InfiniBand",
	       side->own.pid, side->own.qp.qpn, side->peer.pid, side->peer.qp.qpn);
	fflush(stdout);
	for (int round = 1; round <= ROUNDS; round++) {
		uint64_t start;
		int err;

		pattern_write(side->mr->addr, BUFFER_SIZE, round);
		start = clock_now();
		err = write_buffer(side);
		elapsed += clock_now() - start;

		/* Between the two meetings the target compares, and leaves if a byte is wrong. */
		err = err ?: meet(side) ?: meet(side);
		if (err)
			return err;
	}
	printf("  %zu MiB in %.3f s: %.2f GB/s\n  the receiver verified every byte\n",
	       ROUNDS * BUFFER_SIZE / MIB, (double)elapsed / NS_PER_S,
	       (double)(ROUNDS * BUFFER_SIZE) / (double)elapsed);
	return 0;
}

static int run_source(struct side *side)
{
	int err;

	puts("Bringing up a modelled ConnectX-6 Dx, with the driver that a real one would get");
	hca_observe_steps(show_step);
	err = set_up(side) ?: meet(side) ?: join(side) ?: transfer(side);
	if (!err)
		puts("\nTearing down");
	return leave(side, err);
}

int demo_main(const struct cli_args *args)
{
	int sockets[2], status, target_status;
	char fabric[32];
	pid_t target;

	snprintf(fabric, sizeof(fabric), "demo-%d", getpid());
	if (setenv("BAREVERBS_DEVICE", "model", true) || setenv("BAREVERBS_FABRIC", fabric, true) ||
	    unsetenv("BAREVERBS_NETDEV") || unsetenv("BAREVERBS_TAP") ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) ||
	    (target = fork()) < 0) {
		log_line("cannot start a second process: %m");
		return EXIT_FAILURE;
	}
	close(sockets[target ? 1 : 0]);
	if (!target)
		return run_target(&(struct side){ .socket = sockets[1] });

	status = run_source(&(struct side){ .socket = sockets[0] });
	if (waitpid(target, &target_status, 0) < 0 || target_status || status) {
		log_line("the demo failed");
		return EXIT_FAILURE;
	}
	puts("\nNow run a program of your own: bareverbs run -- ibv_devinfo");
	return EXIT_SUCCESS;
}
