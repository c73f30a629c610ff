/* SPDX-License-Identifier: MIT */
/* However many transfers want the smallest budget at once, all of them finish. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "tests/odp/stage.h"

#define QPS 48
#define MESSAGES 2

/* Not a whole number of pages, so that most packets lie in two. */
#define LENGTH (2 * PAGE + 1000)
#define TOTAL (LENGTH * QPS * MESSAGES)

/* Many queue pairs on one card, with on-demand memory to send from and to receive in. */
struct crowd {
	struct rig *rig;
	struct end ends[QPS];
	struct buffer source, target;
};

/* All that the other side needs to know of one. */
struct contact {
	struct address addresses[QPS];
	uint64_t source, target;
	uint32_t source_key, target_key;
};

static struct contact crowd_open(struct crowd *crowd, uint64_t seed)
{
	struct contact contact = { 0 };

	crowd->rig = rig_open();
	crowd->source = buffer_make(crowd->rig->pd, TOTAL, ACCESS_ODP);
	crowd->target = buffer_make(crowd->rig->pd, TOTAL, ACCESS_ODP);
	pattern_fill(crowd->source.data, TOTAL, seed);
	for (size_t i = 0; i < QPS; i++) {
		crowd->ends[i] = end_make(crowd->rig, &(struct qp_options){ .depth = MESSAGES });
		contact.addresses[i] = end_address(&crowd->ends[i]);
	}
	contact.source = (uintptr_t)crowd->source.data;
	contact.target = (uintptr_t)crowd->target.data;
	contact.source_key = crowd->source.mr->rkey;
	contact.target_key = crowd->target.mr->rkey;
	return contact;
}

static void crowd_connect(struct crowd *crowd, const struct contact *peer)
{
	for (size_t i = 0; i < QPS; i++) {
		end_connect(&crowd->ends[i], peer->addresses[i]);
		for (size_t j = 0; j < MESSAGES; j++)
			post_receive(
				&crowd->ends[i], 0,
				buffer_sge(&crowd->target, (i * MESSAGES + j) * LENGTH, LENGTH));
	}
}

static void crowd_transfer(struct crowd *crowd, const struct contact *peer,
			   enum ibv_wr_opcode opcode)
{
	const bool read = opcode == IBV_WR_RDMA_READ;
	struct bareverbs_odp_counters counters;

	for (size_t i = 0; i < QPS * MESSAGES; i++)
		post_work(&crowd->ends[i / MESSAGES],
			  (struct work){
				  .opcode = opcode,
				  .local = buffer_sge(read ? &crowd->target : &crowd->source,
						      i * LENGTH, LENGTH),
				  .remote = (read ? peer->source : peer->target) + i * LENGTH,
				  .rkey = read ? peer->source_key : peer->target_key,
			  });
	for (size_t i = 0; i < QPS * MESSAGES; i++)
		expect_completion(crowd->ends[i / MESSAGES].send_cq, 0, IBV_WC_SUCCESS);
	must(bareverbs_odp_query(crowd->rig->context, &counters, sizeof(counters)));
	assert_in_range(counters.evictions, QPS, UINT32_MAX);
}

static void crowd_close(struct crowd *crowd, uint64_t seed)
{
	pattern_check(crowd->target.data, TOTAL, seed);
	for (size_t i = 0; i < QPS; i++)
		end_free(&crowd->ends[i]);
	buffer_free(&crowd->source);
	buffer_free(&crowd->target);
	rig_close(crowd->rig);
}

static void run_alone(enum ibv_wr_opcode opcode)
{
	static struct crowd crowd;
	const struct contact self = crowd_open(&crowd, 1);

	crowd_connect(&crowd, &self);
	crowd_transfer(&crowd, &self, opcode);
	crowd_close(&crowd, 1);
}

static void writes_finish(void **state)
{
	run_alone(IBV_WR_RDMA_WRITE);
}

static void sends_finish(void **state)
{
	run_alone(IBV_WR_SEND);
}

static void reads_finish(void **state)
{
	run_alone(IBV_WR_RDMA_READ);
}

/* Also waits for the other process to come this far. */
static struct contact swap(int socket, struct contact contact)
{
	assert_int_equal(send(socket, &contact, sizeof(contact), MSG_NOSIGNAL), sizeof(contact));
	assert_int_equal(recv(socket, &contact, sizeof(contact), MSG_WAITALL), sizeof(contact));
	return contact;
}

static void run_against_peer(int socket, unsigned int side)
{
	static struct crowd crowd;
	const struct contact peer = swap(socket, crowd_open(&crowd, side));

	crowd_connect(&crowd, &peer);
	swap(socket, peer);
	crowd_transfer(&crowd, &peer, IBV_WR_RDMA_WRITE);
	swap(socket, peer);
	crowd_close(&crowd, !side);
	close(socket);
}

/* Each has sources and destinations to serve, in rounds that the other knows nothing of. */
static void two_processes_that_write_to_each_other_finish(void **state)
{
	int sockets[2], status;
	pid_t child;

	must(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	child = fork();
	close(sockets[!!child]);
	if (!child) {
		must(setenv("CMOCKA_TEST_ABORT", "1", true));
		run_against_peer(sockets[1], 1);
		_exit(0);
	}
	run_against_peer(sockets[0], 0);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

static void writes_finish_when_dma_mappings_are_what_runs_out(void **state)
{
	must(setenv("BAREVERBS_ODP_BUDGET", "1G", true));
	must(setenv("BAREVERBS_FAULT", "dma-map-limit=64", true));
	run_alone(IBV_WR_RDMA_WRITE);
	unsetenv("BAREVERBS_FAULT");
}

static int use_smallest_budget(void **state)
{
	char text[32];

	snprintf(text, sizeof(text), "%zu", 16 * PAGE);
	return setenv("BAREVERBS_ODP_BUDGET", text, true);
}

#define crowded(test) cmocka_unit_test_setup(test, use_smallest_budget)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		crowded(writes_finish),
		crowded(sends_finish),
		crowded(reads_finish),
		crowded(two_processes_that_write_to_each_other_finish),
		crowded(writes_finish_when_dma_mappings_are_what_runs_out),
	};

	return run_tests_matching(argc, argv, tests, NULL, NULL);
}
