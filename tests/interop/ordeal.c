/* SPDX-License-Identifier: MIT */
/*
 * Healthy programs in hard circumstances, one process to a card. Usage: ordeal NAME WIRE [HOW]
 * WIRE is ib, roce or udp. It exits with 0 if every request ended as it would on a card.
 */
#include <err.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/sandbox.h"
#include "tests/support/support.h"

#define MOST_RANKS 64
#define MOST_QPS 4096
#define NOBODY 65534

/* Longer than the shortest time-out between two cards, which is 268 ms. */
#define OUTAGE_US 600000

static struct {
	atomic_uint arrivals, posted;
	struct {
		pid_t pid;
		struct address address;
		uint64_t memory;
		uint32_t rkey, qpns[MOST_QPS];
	} ranks[MOST_RANKS];
} * board;

static const char *wire, *how;
static unsigned int rank, ranks, meetings;
static struct rig *rig;
static struct ibv_cq *cq;
static struct buffer memory;
static struct end ends[MOST_QPS];

static bool is(const char *word, const char *text)
{
	return !strcmp(word, text);
}

static void meet(void)
{
	board->arrivals++;
	meetings++;
	for (struct wait wait = { 0 }; board->arrivals < meetings * ranks; usleep(1000))
		keep_waiting(&wait, "the other processes");
}

static void open_card(unsigned int qps, size_t bytes)
{
	struct qp_options options = { .depth = 2, .sges = 1, .timeout = is(wire, "udp") ? 18 : 14 };
	char address[32];

	snprintf(address, sizeof(address), "127.0.0.%u", 1 + rank);
	must(setenv(is(wire, "udp") ? "BAREVERBS_NETDEV" : "BAREVERBS_LINK",
		    is(wire, "udp") ? address : wire, 1));
	rig = rig_open();
	cq = must_make(ibv_create_cq(rig->context, 2 * (int)qps, NULL, NULL, 0));
	memory = buffer_make(rig->pd, bytes, ACCESS_ALL);
	options.send_cq = options.recv_cq = cq;
	for (unsigned int i = 0; i < qps; i++) {
		ends[i] = end_make(rig, &options);
		board->ranks[rank].qpns[i] = ends[i].qp->qp_num;

		/* On the fabric, one time-out is already one too many. */
		ends[i].options.retries = is(wire, "udp") ? 7 : 0;
	}
	board->ranks[rank].pid = getpid();
	board->ranks[rank].address = end_address(&ends[0]);
	board->ranks[rank].memory = (uintptr_t)memory.data;
	board->ranks[rank].rkey = memory.mr->rkey;
	meet();
}

static void connect_qp(unsigned int ours, unsigned int peer, unsigned int theirs)
{
	struct address address = board->ranks[peer].address;

	address.qpn = board->ranks[peer].qpns[theirs];
	end_connect(&ends[ours], address);
}

static void connect_two(unsigned int qps)
{
	for (unsigned int i = 0; i < qps; i++)
		connect_qp(i, !rank, i);
	meet();
}

static void post(unsigned int qp, enum ibv_wr_opcode opcode, struct ibv_sge local,
		 unsigned int peer, size_t offset)
{
	post_work(&ends[qp], (struct work){ .opcode = opcode,
					    .id = qp,
					    .local = local,
					    .remote = board->ranks[peer].memory + offset,
					    .rkey = board->ranks[peer].rkey });
}

static void expect_successes(unsigned int count)
{
	for (unsigned int i = 0; i < count; i++) {
		const struct ibv_wc wc = wait_completion(cq);

		if (wc.status)
			support_fail("completion %u of %u: %s", i, count,
				     ibv_wc_status_str(wc.status));
	}
}

static void wait_until_stopped(unsigned int peer)
{
	struct wait wait = { 0 };
	char path[32], state = 0;

	snprintf(path, sizeof(path), "/proc/%d/stat", board->ranks[peer].pid);
	while (state != 'T') {
		FILE *file = must_make(fopen(path, "re"));

		must(fscanf(file, "%*s %*s %c", &state) != 1);
		fclose(file);
		keep_waiting(&wait, "the peer to stop");
	}
}

/* Thousands of QPs read, or write, at once. The peer may also be off the CPU for a long time. */
static void crowd(void)
{
	const unsigned int qps = is(wire, "udp") ? 1024 : MOST_QPS;
	const size_t size = scaled(64) * 2 * KIB;
	const bool reading = !is(how, "write");

	open_card(qps, size);
	if (rank == reading)
		pattern_fill(memory.data, size, 1);
	connect_two(qps);
	if (!rank) {
		must(kill(board->ranks[1].pid, SIGSTOP));
		wait_until_stopped(1);
		for (unsigned int i = 0; i < qps; i++)
			post(i, reading ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
			     buffer_sge(&memory, 0, size), 1, 0);
		usleep(OUTAGE_US);
		must(kill(board->ranks[1].pid, SIGCONT));
		expect_successes(qps);
	}
	meet();
	pattern_check(memory.data, size, 1);
}

/* Patience with a busy card must not extend to a QP that it no longer has. */
static void lost_qp(void)
{
	struct ibv_sge all;
	struct ibv_wc wc;

	open_card(64, MIB);
	all = buffer_sge(&memory, 0, MIB);
	connect_two(64);
	if (rank)
		end_free(&ends[0]);
	meet();
	if (!rank) {
		for (unsigned int i = 0; i < 64; i++)
			post(i, IBV_WR_RDMA_READ, all, 1, 0);
		for (struct wait wait = { 0 }; (wc = wait_completion(cq)).wr_id;) {
			must(wc.status ? EIO : 0);
			post(wc.wr_id, IBV_WR_RDMA_READ, all, 1, 0);
			keep_waiting(&wait, "the time-out");
		}
		must(wc.status == IBV_WC_RETRY_EXC_ERR ? 0 : EIO);
	}
	meet();
}

static void end_process(void)
{
	if (is(how, "_exit"))
		_exit(0);
	if (is(how, "kill"))
		raise(SIGKILL);
	if (is(how, "exec"))
		execl("/bin/true", "true", NULL);
	exit(0);
}

/* Messages from all the others wait for rank 0, which ends as soon as it has seen them. */
static void sudden_end(enum ibv_wr_opcode opcode)
{
	const unsigned int each = 32, qps = each * (ranks - 1), first = each * (rank - 1);
	struct ibv_wc wcs[256];

	open_card(rank ? each : qps, qps);
	memset(memory.data, rank > 0, qps);
	for (unsigned int i = 0; !rank && i < qps; i++) {
		connect_qp(i, 1 + i / each, i % each);
		post_receive(&ends[i], i, buffer_sge(&memory, i, 1));
	}
	for (unsigned int i = 0; rank && i < each; i++)
		connect_qp(i, 0, first + i);
	meet();
	if (!rank) {
		raise(SIGSTOP);
		for (unsigned int seen = 0; seen < qps;)
			if (opcode == IBV_WR_SEND)
				seen += ibv_poll_cq(cq, ARRAY_SIZE(wcs), wcs);
			else if (((volatile uint8_t *)memory.data)[seen])
				seen++;
			else
				ibv_poll_cq(cq, 1, wcs);
		end_process();
	}
	wait_until_stopped(0);
	for (unsigned int i = 0; i < each; i++)
		post(i, opcode, buffer_sge(&memory, 0, 1), 0, first + i);
	if (++board->posted == ranks - 1)
		must(kill(board->ranks[0].pid, SIGCONT));
	expect_successes(each);
}

static void end_after_receiving(void)
{
	sudden_end(IBV_WR_SEND);
}

static void end_after_being_written(void)
{
	sudden_end(IBV_WR_RDMA_WRITE);
}

enum { READS = 16, SENDS = 200 };

static void send_and_stop(void)
{
	wait_until_stopped(1);
	for (unsigned int i = 0; i < READS + SENDS; i++)
		post(i, i < READS ? IBV_WR_RDMA_READ : IBV_WR_SEND,
		     buffer_sge(&memory, 0, i < READS ? MIB : 1), 1, 0);
	raise(SIGSTOP);
	for (unsigned int i = 0; i < READS + SENDS; i++) {
		const struct ibv_wc wc = wait_completion(cq);

		if (wc.status != (wc.wr_id < READS ? IBV_WC_RETRY_EXC_ERR : IBV_WC_SUCCESS))
			support_fail("request %d: %s", (int)wc.wr_id, ibv_wc_status_str(wc.status));
	}
	board->posted++;
}

static void receive_and_end(void)
{
	struct wait wait = { 0 };

	for (unsigned int i = READS; i < READS + SENDS; i++)
		post_receive(&ends[i], i, buffer_sge(&memory, 0, 1));
	raise(SIGSTOP);
	expect_successes(SENDS);
	if (!is(how, "destroy"))
		end_process();
	for (unsigned int i = 0; i < READS + SENDS; i++)
		end_free(&ends[i]);
	must(kill(board->ranks[0].pid, SIGCONT));
	while (!board->posted)
		keep_waiting(&wait, "the sender");
}

/* Answers to reads fill the ring to a stopped sender, and leave no room for acknowledgements. */
static void end_while_congested(void)
{
	struct wait wait = { 0 };

	open_card(READS + SENDS, MIB);
	connect_two(rank < 2 ? READS + SENDS : 0);
	if (rank == 0) {
		send_and_stop();
	} else if (rank == 1) {
		receive_and_end();
	} else {
		wait_until_stopped(0);
		must(kill(board->ranks[1].pid, SIGCONT));
		while (!kill(board->ranks[1].pid, 0))
			keep_waiting(&wait, "the receiver to end");
		kill(board->ranks[0].pid, SIGCONT);
	}
}

static void exchange_first_bytes(void)
{
	pattern_fill(memory.data, 8 * KIB, rank);
	connect_two(1);
	post(0, IBV_WR_RDMA_WRITE, buffer_sge(&memory, 0, 8 * KIB), !rank, 8 * KIB);
	expect_successes(1);
	meet();
	pattern_check(memory.data + 8 * KIB, 8 * KIB, !rank);
}

/* Both lose their way to /dev/shm before they have exchanged a packet, or even connected. */
static void confined(void)
{
	open_card(1, 16 * KIB);
	if (is(how, "setuid"))
		must(setuid(NOBODY));
	if (is(how, "chroot"))
		must(chroot("/usr"));
	if (is(how, "nofile")) {
		must(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 64, 64 }));
		while (dup(STDERR_FILENO) >= 0)
			continue;
	}
	meet();
	exchange_first_bytes();
	_exit(0); /* a sanitizer's last checks would need what has been given up */
}

/* From the destructor of a library that was loaded before ours, and so is finalized after it. */
void last_words_register(void (*function)(void));

static void in_a_destructor(void)
{
	open_card(1, 16 * KIB);
	last_words_register(exchange_first_bytes);
}

static void all_to_all(void)
{
	const size_t size = 20 * KIB;

	open_card(ranks, (ranks + 1) * size);
	pattern_fill(memory.data + ranks * size, size, rank);
	for (unsigned int i = 0; i < ranks; i++)
		connect_qp(i, i, rank);
	meet();
	for (unsigned int i = 0; i < ranks; i++)
		post(i, IBV_WR_RDMA_WRITE, buffer_sge(&memory, ranks * size, size), i, rank * size);
	expect_successes(ranks);
	meet();
	for (unsigned int i = 0; i < ranks; i++)
		pattern_check(memory.data + i * size, size, i);

	/* At rest, a ring has two pages. */
	for (struct wait wait = { 0 };
	     !rank && sandbox_shm_in_use() > (size_t)ranks * ranks * 9 * KIB;)
		keep_waiting(&wait, "the rings to shrink");
	meet();
}

/* The peer is an ordinary process on the same CPU, and so is the thread of either card. */
static void real_time(void)
{
	open_card(1, 4 * MIB);
	pattern_fill(memory.data, memory.length, rank);
	connect_two(1);
	if (!rank) {
		struct rusage before, after;
		struct ibv_wc wc;

		must(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 1 }));
		must(getrusage(RUSAGE_THREAD, &before));
		for (int round = 0; round < 10; round++) {
			post(0, IBV_WR_RDMA_WRITE, buffer_sge(&memory, 0, memory.length), 1, 0);
			while (!ibv_poll_cq(cq, 1, &wc))
				continue;
			must(wc.status ? EIO : 0);
		}
		must(getrusage(RUSAGE_THREAD, &after));
		if (after.ru_nvcsw - before.ru_nvcsw < 10)
			support_fail("only the kernel's throttling let the peer run");
	}
	meet();
	pattern_check(memory.data, memory.length, 0);
}

static const struct {
	const char *name;
	void (*run)(void);
	unsigned int ranks;
} ordeals[] = {
	{ "crowd", crowd, 2 },
	{ "lost-qp", lost_qp, 2 },
	{ "end-after-receiving", end_after_receiving, 9 },
	{ "end-after-being-written", end_after_being_written, 9 },
	{ "end-while-congested", end_while_congested, 3 },
	{ "confined", confined, 2 },
	{ "in-a-destructor", in_a_destructor, 2 },
	{ "all-to-all", all_to_all, MOST_RANKS },
	{ "real-time", real_time, 2 },
};

static void keep_to_this_cpu(void)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(sched_getcpu(), &cpus);
	must(sched_setaffinity(0, sizeof(cpus), &cpus));
}

int main(int argc, char **argv)
{
	size_t chosen = 0;
	int status;

	while (argc > 2 && chosen < ARRAY_SIZE(ordeals) && !is(argv[1], ordeals[chosen].name))
		chosen++;
	if (argc <= 2 || chosen == ARRAY_SIZE(ordeals))
		errx(2, "usage: ordeal NAME ib|roce|udp [HOW]");
	wire = argv[2];
	how = argc > 3 ? argv[3] : "";
	ranks = ordeals[chosen].ranks;
	sandbox_enter();
	board = sandbox_shared(sizeof(*board));
	if (ordeals[chosen].run == real_time)
		keep_to_this_cpu();

	for (rank = 0; rank < ranks; rank++) {
		if (fork())
			continue;
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		ordeals[chosen].run();
		return 0;
	}
	while (wait(&status) > 0)
		if (status && !(status == SIGKILL && is(how, "kill")))
			errx(1, "a process ended with status %#x", status);
	return 0;
}
