/* SPDX-License-Identifier: MIT */
/* RoCE v2 over UDP, beside a bare socket. Each sample makes a network namespace of its own. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/udp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "bench/bench.h"

#define MESSAGE (64 * KIB)
#define MESSAGES 16384
#define IN_FLIGHT 16

#define PAYLOAD 4096
#define DATAGRAM (PAYLOAD + 16) /* with a base transport header and an ICRC */
#define SEGMENTS 15 /* as many as one message to the kernel holds */
#define BATCH 4
#define UDP_PORT 4791

static const char *const addresses[] = { "127.0.0.1", "127.0.0.2" };
enum { SENDER, RECEIVER };

struct card {
	struct end end;
	struct buffer buffer;
	struct greeting {
		struct address address;
		uint64_t memory;
		uint32_t rkey;
	} peer;
};

static struct card connect_card(struct rendezvous *meeting, int side)
{
	struct greeting own = { 0 };
	struct card card;
	struct rig *rig;

	bench_take_cpu(side);
	must(setenv("BAREVERBS_NETDEV", addresses[side], 1));
	rig = rig_open();
	card.end = end_make(rig, NULL);
	card.buffer = buffer_make(rig->pd, MESSAGE, ACCESS_ALL);
	own.address = end_address(&card.end);
	own.memory = (uintptr_t)card.buffer.data;
	own.rkey = card.buffer.mr->rkey;
	rendezvous_swap(meeting, &own, &card.peer, sizeof(own));
	end_connect(&card.end, card.peer.address);
	rendezvous_barrier(meeting);
	return card;
}

static void be_written_to(struct rendezvous *meeting, uint64_t unused)
{
	const struct card card = connect_card(meeting, RECEIVER);

	rendezvous_barrier(meeting);
	pattern_check(card.buffer.data, MESSAGE, 1);
}

/* Returns once the owner is ready. It ends with this process. */
static void share_address(const char *address)
{
	char command[PATH_MAX], letter;
	int output[2];

	snprintf(command, sizeof(command), "%s/cli/bareverbs", bench_build_folder());
	must(pipe2(output, O_CLOEXEC));
	if (!fork()) {
		must(prctl(PR_SET_PDEATHSIG, SIGKILL) || unsetenv("LD_PRELOAD"));
		dup2(output[1], STDOUT_FILENO);
		must(execl(command, command, "share", "--netdev", address, (char *)NULL));
	}
	close(output[1]);
	if (read(output[0], &letter, 1) != 1)
		support_fail("cannot share %s", address);
	close(output[0]);
}

static double write_bandwidth(uint64_t shared)
{
	struct rendezvous meeting;
	struct card card;
	uint64_t start;
	double seconds;

	bench_enter_network();
	for (size_t i = 0; shared && i < ARRAY_SIZE(addresses); i++)
		share_address(addresses[i]);
	meeting = bench_fork(be_written_to, 0);
	card = connect_card(&meeting, SENDER);
	pattern_fill(card.buffer.data, MESSAGE, 1);
	start = clock_now();
	for (uint64_t posted = 0, done = 0; done < MESSAGES; done++) {
		for (; posted < min_u64(done + IN_FLIGHT, MESSAGES); posted++)
			post_work(&card.end,
				  (struct work){ .opcode = IBV_WR_RDMA_WRITE,
						 .id = posted,
						 .local = buffer_sge(&card.buffer, 0, MESSAGE),
						 .remote = card.peer.memory,
						 .rkey = card.peer.rkey });
		expect_completion(card.end.send_cq, done, IBV_WC_SUCCESS);
	}
	seconds = seconds_since(start);
	rendezvous_barrier(&meeting);
	bench_join();
	return (double)MESSAGES * MESSAGE / seconds / 1e9;
}

static void set_option(int fd, int level, int name, int value)
{
	must(setsockopt(fd, level, name, &value, sizeof(value)));
}

static struct sockaddr_in address_of(int side)
{
	return (struct sockaddr_in){ .sin_family = AF_INET,
				     .sin_port = htons(UDP_PORT),
				     .sin_addr.s_addr = inet_addr(addresses[side]) };
}

/* One that blocks, but not for ever. Gives how many of the kernel's messages its buffer holds. */
static int open_socket(struct rendezvous *meeting, int side, uint64_t *room)
{
	const struct sockaddr_in own = address_of(side), peer = address_of(!side);
	const struct timeval patience = { .tv_sec = support_patience_s };
	const int fd = socket(AF_INET, SOCK_DGRAM, 0);
	int size = 4 * MIB;
	socklen_t length = sizeof(size);

	bench_take_cpu(side);
	if (setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof(size)))
		set_option(fd, SOL_SOCKET, SO_RCVBUF, size);
	must(getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &size, &length));
	*room = min_u64((uint64_t)size / (SEGMENTS * DATAGRAM) * 3 / 4, IN_FLIGHT);
	must(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)));
	set_option(fd, IPPROTO_UDP, UDP_SEGMENT, DATAGRAM);
	set_option(fd, IPPROTO_UDP, UDP_GRO, 1);
	must(bind(fd, (const struct sockaddr *)&own, sizeof(own)));
	must(connect(fd, (const struct sockaddr *)&peer, sizeof(peer)));
	rendezvous_barrier(meeting);
	return fd;
}

static struct mmsghdr *make_batch(void)
{
	static char bytes[BATCH][SEGMENTS * DATAGRAM];
	static struct iovec parts[BATCH];
	static struct mmsghdr batch[BATCH];

	pattern_fill(bytes, sizeof(bytes), 1);
	for (int i = 0; i < BATCH; i++) {
		parts[i] = (struct iovec){ bytes[i], sizeof(bytes[i]) };
		batch[i].msg_hdr = (struct msghdr){ .msg_iov = &parts[i], .msg_iovlen = 1 };
	}
	return batch;
}

/* It reports how many it has had, so that the sender never overruns it. */
static void receive_datagrams(struct rendezvous *meeting, uint64_t unused)
{
	struct mmsghdr *batch = make_batch();
	uint64_t room, received = 0;
	const int fd = open_socket(meeting, RECEIVER, &room);

	while (received < MESSAGES) {
		const int count = recvmmsg(fd, batch, BATCH, MSG_WAITFORONE, NULL);

		must(count <= 0);
		received += count;
		must(send(fd, &received, sizeof(received), 0) != sizeof(received));
	}
}

static double socket_bandwidth(uint64_t unused)
{
	struct mmsghdr *batch = make_batch();
	struct rendezvous meeting;
	uint64_t room, start, sent = 0, received = 0;
	double seconds;
	int fd;

	bench_enter_network();
	meeting = bench_fork(receive_datagrams, 0);
	fd = open_socket(&meeting, SENDER, &room);
	start = clock_now();
	while (received < MESSAGES) {
		const int count = min_u64(min_u64(received + room, MESSAGES) - sent, BATCH);

		if (count)
			must(sendmmsg(fd, batch, count, 0) != count);
		else
			must(recv(fd, &received, sizeof(received), 0) != sizeof(received));
		sent += count;
	}
	seconds = seconds_since(start);
	bench_join();
	return (double)MESSAGES * SEGMENTS * PAYLOAD / seconds / 1e9;
}

static const struct bench_row udp_rows[] = {
	/*
	 * 1 GiB of 64 KiB writes, 16 in flight, between two processes on the loopback interface,
	 * to a target that makes no call. The bare socket sends datagrams of the same size in the
	 * same mode (sendmmsg, GSO and GRO, with a window), computes no CRC and places no data.
	 */
	{
		.name = "udp-write",
		.title = "64 KiB writes over UDP",
		.unit = "GB/s",
		.ours = { .label = "bareverbs", .stack = BENCH_DRIVER, .measure = write_bandwidth },
		.peer = { .label = "bare socket", .measure = socket_bandwidth },
		.bound = BENCH_AT_LEAST,
		.goal = 0.75,
	},
	{
		.name = "udp-shared",
		.title = "64 KiB writes over UDP, between shared addresses",
		.unit = "GB/s",
		.ours = { "shared", BENCH_DRIVER, .measure = write_bandwidth, true },
		.peer = { "unshared", BENCH_DRIVER, .measure = write_bandwidth, false },
		.bound = BENCH_AT_LEAST,
		.goal = 0.8,
	},
};

BENCH_ROWS(udp_rows)
