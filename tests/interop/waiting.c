/* SPDX-License-Identifier: MIT */
/*
 * Two processes that take turns, and wait for each other in one of the ways that programs do.
 * Usage: waiting WAY. Some answers come at once and some late, so that the model changes between
 * running in the program's thread and in its own. It exits with 0 if every message came whole.
 */
#include <dirent.h>
#include <err.h>
#include <infiniband/mlx5dv.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/rendezvous.h"
#include "tests/support/support.h"

#define TURNS 400
#define LATE_EVERY 50
#define LATE_US 3000
#define DEADLINE_S 240

static struct rendezvous meeting;
static struct ibv_comp_channel *channel;
static struct end end;
static struct buffer words; /* the first is sent, and the second received */
static struct greeting {
	struct address address;
	uint64_t memory;
	uint32_t rkey;
} peer;

static volatile uint64_t *word(unsigned int index)
{
	return (uint64_t *)words.data + index;
}

static void expect_message(void)
{
	post_receive(&end, 0, buffer_sge(&words, sizeof(uint64_t), sizeof(uint64_t)));
	must(ibv_req_notify_cq(end.recv_cq, 0));
}

static void connect_to_peer(void)
{
	struct rig *rig = rig_open();
	struct greeting own;

	channel = must_make(ibv_create_comp_channel(rig->context));
	end = end_make(rig, &(struct qp_options){ .recv_cq = must_make(ibv_create_cq(
							  rig->context, 4, NULL, channel, 0)) });
	words = buffer_make(rig->pd, 2 * sizeof(uint64_t), ACCESS_ALL);
	own = (struct greeting){ end_address(&end), (uintptr_t)word(1), words.mr->rkey };
	rendezvous_swap(&meeting, &own, &peer, sizeof(own));
	end_connect(&end, peer.address);
	expect_message();
	rendezvous_barrier(&meeting);
}

static void say(enum ibv_wr_opcode opcode, uint64_t turn)
{
	*word(0) = turn;
	must((int)run_work(&end, (struct work){ .opcode = opcode,
						.local = buffer_sge(&words, 0, sizeof(uint64_t)),
						.remote = peer.memory,
						.rkey = peer.rkey }));
}

static void wait_in_the_call(uint64_t turn)
{
	struct ibv_cq *cq;
	void *context;

	must(ibv_get_cq_event(channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	expect_completion(cq, 0, IBV_WC_SUCCESS);
	expect_message();
}

static void wait_in_poll(uint64_t turn)
{
	must(poll(&(struct pollfd){ .fd = channel->fd, .events = POLLIN }, 1, -1) != 1);
	wait_in_the_call(turn);
}

static void watch_memory(uint64_t turn)
{
	for (struct wait wait = { 0 }; *word(1) != turn;)
		keep_waiting(&wait, "the peer's write");
}

static unsigned long sleeps_of(const char *thread)
{
	DIR *tasks = must_make(opendir("/proc/self/task"));
	unsigned long sleeps = 0;

	for (struct dirent *task; (task = readdir(tasks));) {
		char line[sizeof(task->d_name) + 32];
		bool named = false;
		FILE *status;

		snprintf(line, sizeof(line), "/proc/self/task/%s/status", task->d_name);
		status = fopen(line, "re");
		while (status && fgets(line, sizeof(line), status)) {
			named |= strstr(line, thread) != NULL;
			if (named && strstr(line, "voluntary_ctxt_switches:") == line)
				sleeps = strtoul(strchr(line, ':') + 1, NULL, 10);
		}
		if (status)
			fclose(status);
	}
	closedir(tasks);
	return sleeps;
}

static void take_turns(enum ibv_wr_opcode opcode, void (*wait)(uint64_t turn))
{
	for (uint64_t turn = 1; turn <= TURNS; turn++) {
		if (!meeting.side)
			say(opcode, turn);
		wait(turn);
		if (*word(1) != turn)
			support_fail("turn %lu brought %lu", turn, *word(1));
		if (turn % LATE_EVERY == meeting.side)
			usleep(LATE_US);
		if (meeting.side)
			say(opcode, turn);
	}
}

static void in_the_call(void)
{
	take_turns(IBV_WR_SEND, wait_in_the_call);
}

static void in_poll(void)
{
	take_turns(IBV_WR_SEND, wait_in_poll);
}

static void on_memory(void)
{
	take_turns(IBV_WR_RDMA_WRITE, watch_memory);
}

/* One side only listens, so no poll of its own finds a message before the model's thread does. */
static void without_the_event_thread(void)
{
	const unsigned long before = sleeps_of("bareverbs-event");

	for (uint64_t turn = 1; turn <= TURNS / 4; turn++) {
		if (meeting.side)
			say(IBV_WR_SEND, turn);
		else
			wait_in_poll(turn);
		rendezvous_barrier(&meeting);
	}
	if (sleeps_of("bareverbs-event") - before > TURNS / 8)
		support_fail("the driver's event thread was woken for most events");
}

static _Thread_local bool signal_at_yield;
static volatile sig_atomic_t signals;

/* The model yields when it first finds nothing in a thread, which is a moment inside the wait. */
__attribute__((visibility("default"))) int sched_yield(void)
{
	if (signal_at_yield)
		raise(SIGUSR1);
	signal_at_yield = false;
	return (int)syscall(SYS_sched_yield);
}

static void count_signal(int number)
{
	signals++;
}

static void *wait_under_a_signal(void *result)
{
	struct ibv_cq *cq;
	void *context;

	signal_at_yield = true;
	*(int *)result = ibv_get_cq_event(channel, &cq, &context) ? errno : 0;
	return NULL;
}

static void meet_a_signal(int flags, int expected)
{
	pthread_t thread;
	int result;

	if (meeting.side) {
		rendezvous_barrier(&meeting);
		if (!expected)
			say(IBV_WR_SEND, 1);
		return;
	}
	must(sigaction(SIGUSR1,
		       &(struct sigaction){ .sa_handler = count_signal, .sa_flags = flags }, NULL));
	usleep(LATE_US); /* so that the model has nothing left to do */
	must(pthread_create(&thread, NULL, wait_under_a_signal, &result));
	for (struct wait wait = { 0 }; !signals;)
		keep_waiting(&wait, "the signal");
	rendezvous_barrier(&meeting);
	must(pthread_join(thread, NULL));
	if (result != expected)
		support_fail("the wait ended with errno %d, and not %d", result, expected);
}

static void interrupted(void)
{
	meet_a_signal(0, EINTR);
}

static void restarted(void)
{
	meet_a_signal(SA_RESTART, 0);
}

static void let_the_peer_send(int number)
{
	rendezvous_barrier(&meeting);
	rendezvous_barrier(&meeting);
	signals++;
}

static void across_a_yield(void)
{
	struct ibv_wc wc;
	int polled = 0;

	if (meeting.side) {
		rendezvous_barrier(&meeting);
		say(IBV_WR_SEND, 1);
		rendezvous_barrier(&meeting);
		return;
	}
	must(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = let_the_peer_send }, NULL));
	signal_at_yield = true;
	while (!signals)
		polled = ibv_poll_cq(end.recv_cq, 1, &wc);
	if (polled != 1 || *word(1) != 1)
		support_fail("a poll missed the message that came while it yielded");
}

unsigned int ucp_worker_progress(void *worker);

/* As a watchdog does that starts a debugger. */
static void fork_and_count_signal(int number)
{
	const pid_t child = fork();

	if (!child)
		_exit(0);
	signals += waitpid(child, NULL, 0) == child;
}

/* Prints whether the model runs in the thread that calls UCX. */
static void in_ucx(void)
{
	struct mlx5dv_pd pd;
	unsigned int calls = 0;

	if (meeting.side)
		return;
	must(mlx5dv_init_obj(&(struct mlx5dv_obj){ .pd = { end.qp->pd, &pd } }, MLX5DV_OBJ_PD));
	must(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = fork_and_count_signal }, NULL));
	signal_at_yield = true;
	for (unsigned int i = 1; i <= 10 * TURNS; i++)
		if (ucp_worker_progress(&calls) != i)
			support_fail("call %u did not reach UCX", i);
	puts(signals ? "yes" : "no");
}

static const struct {
	const char *name;
	void (*run)(void);
} ways[] = {
	{ "call", in_the_call },	{ "poll", in_poll },
	{ "memory", on_memory },	{ "one-way", without_the_event_thread },
	{ "interrupted", interrupted }, { "restarted", restarted },
	{ "yield", across_a_yield },	{ "ucx", in_ucx },
};

int main(int argc, char **argv)
{
	int sockets[2], status = 0;
	size_t chosen = 0;

	while (argc == 2 && chosen < ARRAY_SIZE(ways) && strcmp(argv[1], ways[chosen].name) != 0)
		chosen++;
	if (argc != 2 || chosen == ARRAY_SIZE(ways))
		errx(2, "usage: waiting WAY");
	must(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	meeting.side = !fork();
	meeting.socket = sockets[meeting.side];
	close(sockets[!meeting.side]);
	if (meeting.side)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	alarm(DEADLINE_S);
	connect_to_peer();
	ways[chosen].run();
	rendezvous_barrier(&meeting);
	if (!meeting.side)
		wait(&status);
	return status != 0;
}
