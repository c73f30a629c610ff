/* SPDX-License-Identifier: MIT */
/* The mistakes that timing alone exposes. Each program fails by its own test of the outcome. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/check/mistakes.h"
#include "tests/support/rendezvous.h"

#define SIGNALED IBV_SEND_SIGNALED

static void early_read(struct stage *stage, bool wrong)
{
	post(&stage->pair.a, IBV_WR_RDMA_READ, &stage->local, &stage->remote, SIGNALED);
	if (!wrong)
		succeed(stage->pair.a.send_cq);
	pattern_check(stage->local.data, MESSAGE, SEED);
}

static void poll_once(struct stage *stage, bool wrong)
{
	struct ibv_wc done;

	post(&stage->pair.a, IBV_WR_RDMA_WRITE, &stage->remote, &stage->local, SIGNALED);
	if (!wrong)
		succeed(stage->pair.a.send_cq);
	else if (ibv_poll_cq(stage->pair.a.send_cq, 1, &done) != 1)
		support_fail("the one poll found nothing");
}

/* The request before it has already waited for some polls. */
static void poll_once_more(struct stage *stage, bool wrong)
{
	struct ibv_cq *cq = stage->pair.a.send_cq;
	struct ibv_wc done;
	int found = 0;

	for (int round = 0; round < 32; round++) {
		post(&stage->pair.a, IBV_WR_RDMA_WRITE, &stage->remote, &stage->local, 0);
		for (int i = 0; i < round % 6; i++)
			must(ibv_poll_cq(cq, 1, &done));
		post(&stage->pair.a, IBV_WR_RDMA_WRITE, &stage->remote, &stage->local, SIGNALED);
		if (wrong && ibv_poll_cq(cq, 1, &done) == 1)
			found++;
		else
			succeed(cq);
	}
	if (wrong)
		support_fail("the one poll succeeded %d times", found);
}

/* Takes the first completion to mean that both requests are done. */
static void first_of_two(struct stage *stage, bool wrong)
{
	post(&stage->pair.a, IBV_WR_RDMA_READ, &stage->spare, &stage->remote, SIGNALED);
	post(&stage->pair.a, IBV_WR_RDMA_READ, &stage->local, &stage->remote, SIGNALED);
	succeed(stage->pair.a.send_cq);
	if (!wrong)
		succeed(stage->pair.a.send_cq);
	pattern_check(stage->local.data, MESSAGE, SEED);
}

/* Writes data, and then says so: on the same QP or, wrongly, on another. */
static struct end *announce(struct stage *stage, struct pair *other, bool wrong)
{
	struct pair *pair = wrong ? other : &stage->pair;

	*other = pair_make(stage->rig, NULL);
	post_receive(&pair->b, 0, buffer_sge(&stage->spare, 0, MESSAGE));
	post(&stage->pair.a, IBV_WR_RDMA_WRITE, &stage->remote, &stage->local, 0);
	post(&pair->a, IBV_WR_SEND, &stage->remote, &stage->remote, 0);
	return &pair->b;
}

static void across_qps(struct stage *stage, bool wrong)
{
	struct pair other;

	succeed(announce(stage, &other, wrong)->recv_cq);
	pattern_check(stage->local.data, MESSAGE, SEED);
}

/* The child receives, on a card of its own. Its status is the parent's verdict. */
static void across_processes(struct stage *stage, bool wrong)
{
	struct {
		struct address addresses[2];
		uint64_t memory;
		uint32_t rkey;
	} mine = { 0 }, theirs;
	struct rendezvous meeting = { 0 };
	int sockets[2], status;
	struct buffer buffer;
	struct end ends[2];
	struct rig *rig;

	must(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	meeting.side = !fork();
	meeting.socket = sockets[meeting.side];
	close(sockets[!meeting.side]);
	rig = meeting.side ? rig_open() : stage->rig;
	buffer = meeting.side ? buffer_make(rig->pd, MESSAGE, ACCESS_ALL) : stage->remote;
	for (int i = 0; i < 2; i++) {
		ends[i] = end_make(rig, NULL);
		mine.addresses[i] = end_address(&ends[i]);
	}
	mine.memory = (uintptr_t)buffer.data;
	mine.rkey = buffer.mr->rkey;
	rendezvous_swap(&meeting, &mine, &theirs, sizeof(mine));
	for (int i = 0; i < 2; i++)
		end_connect(&ends[i], theirs.addresses[i]);
	post_receive(&ends[wrong], 0, buffer_sge(&buffer, 0, 0));
	rendezvous_barrier(&meeting);
	if (meeting.side) {
		succeed(ends[wrong].recv_cq);
		pattern_check(buffer.data, MESSAGE, SEED);
		exit(0);
	}
	post_work(&ends[0], (struct work){ .opcode = IBV_WR_RDMA_WRITE,
					   .local = buffer_sge(&buffer, 0, MESSAGE),
					   .remote = theirs.memory,
					   .rkey = theirs.rkey });
	post_work(&ends[wrong], (struct work){ .opcode = IBV_WR_SEND });
	wait_completion(ends[wrong].send_cq);
	must(wait(&status) < 0 || status);
}

/* A load that TSan takes for what it is: that of memory which a device writes. */
static __attribute__((no_sanitize("thread"))) void spin_on(const struct stage *stage,
							   const struct buffer *buffer)
{
	const volatile uint8_t *last = &buffer->data[MESSAGE - 1];
	struct wait wait = { 0 };

	while (*last != stage->remote.data[MESSAGE - 1])
		keep_waiting(&wait, "the last byte");
	__atomic_thread_fence(__ATOMIC_ACQUIRE);
}

/* Its source is what an unpolled read has brought, which is no mistake once that is seen. */
static void spinning(struct stage *stage, bool wrong)
{
	post(&stage->pair.a, IBV_WR_RDMA_READ, &stage->local, &stage->remote, 0);
	if (wrong)
		usleep(1);
	else
		spin_on(stage, &stage->local);
	if (stage->local.data[MESSAGE - 1] != stage->remote.data[MESSAGE - 1])
		support_fail("the read was not done after a pause");
	post(&stage->pair.a, IBV_WR_RDMA_WRITE, &stage->local, &stage->spare, 0);
	spin_on(stage, &stage->spare);
}

/* The write may reach the peer's memory before the read has been answered. */
static void overtaken_read(struct stage *stage, bool wrong)
{
	post(&stage->pair.a, IBV_WR_RDMA_READ, &stage->local, &stage->remote, SIGNALED);
	post(&stage->pair.a, IBV_WR_RDMA_WRITE, &stage->spare, &stage->remote,
	     SIGNALED | (wrong ? 0 : IBV_SEND_FENCE));
	succeed(stage->pair.a.send_cq);
	succeed(stage->pair.a.send_cq);
	pattern_check(stage->local.data, MESSAGE, SEED);
}

/* The sender's completion says nothing of the receiver's buffer. */
static void early_receive(struct stage *stage, bool wrong)
{
	struct work work = work_between(IBV_WR_SEND, &stage->remote, &stage->remote, 0, 16);

	post_receive(&stage->pair.b, 0, buffer_sge(&stage->local, 0, MESSAGE));
	must(run_work(&stage->pair.a, work));
	if (!wrong)
		succeed(stage->pair.b.recv_cq);
	pattern_check(stage->local.data, work.local.length, SEED);
}

static struct pair make_sleeping_pair(struct stage *stage)
{
	struct ibv_comp_channel *channel = must_make(ibv_create_comp_channel(stage->rig->context));
	struct ibv_cq *cq = must_make(ibv_create_cq(stage->rig->context, 64, NULL, channel, 0));

	return pair_make(stage->rig, &(struct qp_options){ .send_cq = cq });
}

static int drain(struct ibv_cq *cq)
{
	struct ibv_wc done;
	int count = 0;

	while (ibv_poll_cq(cq, 1, &done) == 1)
		count++;
	return count;
}

/* Polls, arms and sleeps, with no poll between the last two. */
static void lost_event(struct stage *stage, bool wrong)
{
	struct pair pair = make_sleeping_pair(stage);
	struct ibv_cq *cq = pair.a.send_cq;

	post(&pair.a, IBV_WR_RDMA_WRITE, &stage->remote, &stage->local, SIGNALED);
	while (!drain(cq)) {
		must(ibv_req_notify_cq(cq, 0));
		if (!wrong && drain(cq))
			break;
		wait_cq_event(cq->channel);
	}
}

/* Arms a CQ that holds a completion, and sleeps for a reason of its own before it polls. */
static void unhurried(struct stage *stage, bool wrong)
{
	struct pair pair = make_sleeping_pair(stage);

	post_receive(&pair.b, 0, buffer_sge(&stage->local, 0, MESSAGE));
	post(&pair.a, IBV_WR_RDMA_WRITE, &stage->remote, &stage->spare, SIGNALED);
	post(&pair.a, IBV_WR_SEND, &stage->remote, &stage->remote, 0);
	succeed(pair.b.recv_cq);
	must(ibv_req_notify_cq(pair.a.send_cq, 0));
	usleep(1200 * 1000);
	succeed(pair.a.send_cq);
}

/* Takes each event to mean that there is a completion. */
static void empty_event(struct stage *stage, bool wrong)
{
	struct pair pair = make_sleeping_pair(stage);
	struct ibv_cq *cq = pair.a.send_cq;

	must(ibv_req_notify_cq(cq, 0));
	for (int round = 0; round < 3; round++) {
		post(&pair.a, IBV_WR_RDMA_WRITE, &stage->remote, &stage->local, SIGNALED);
		post(&pair.a, IBV_WR_RDMA_WRITE, &stage->remote, &stage->local, SIGNALED);
		for (int left = 2, found; left; left -= found) {
			wait_cq_event(cq->channel);
			must(ibv_req_notify_cq(cq, 0));
			found = drain(cq);
			if (wrong && !found)
				support_fail("an event came with no completion");
		}
	}
}

/* Prints how many polls each of some requests took. */
static void count_polls(struct stage *stage, bool wrong)
{
	for (int i = 0; i < 32; i++) {
		struct ibv_wc done;
		int polls = 1;

		post(&stage->pair.a, IBV_WR_RDMA_WRITE, &stage->remote, &stage->local, SIGNALED);
		while (!ibv_poll_cq(stage->pair.a.send_cq, 1, &done))
			polls++;
		printf("%d ", polls);
	}
}

const struct mistake timings[] = {
	{ "early_read", early_read },
	{ "poll_once", poll_once },
	{ "poll_once_more", poll_once_more },
	{ "first_of_two", first_of_two },
	{ "across_qps", across_qps },
	{ "across_processes", across_processes },
	{ "spinning", spinning },
	{ "overtaken_read", overtaken_read },
	{ "early_receive", early_receive },
	{ "lost_event", lost_event },
	{ "unhurried", unhurried },
	{ "empty_event", empty_event },
	{ "count_polls", count_polls },
	{ NULL, NULL },
};
