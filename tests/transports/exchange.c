/* SPDX-License-Identifier: MIT */
/*
 * Two processes, on any providers, check each other's XRC and DC. Each side sends to the other, and
 * writes, reads and adds in the other's device memory.
 *
 * Usage: exchange_transports FOLDER server|client        The folder starts empty.
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "tests/support/rendezvous.h"
#include "tests/transports/inbox.h"

#define LENGTH 10000
#define ROUNDS 3

enum { XRC, DC, TRANSPORTS };

struct card {
	struct address sender, receiver; /* of XRC */
	uint32_t inboxes[TRANSPORTS];
	uint32_t rkey;
};

struct side {
	struct rendezvous meeting;
	struct end senders[TRANSPORTS], receiver;
	struct inbox inboxes[TRANSPORTS];
	struct buffer out, in;
	struct ibv_dm *dm;
	struct card peer;
};

static void run(struct side *s, int transport, enum ibv_wr_opcode opcode,
		const struct buffer *buffer, size_t length)
{
	const struct work work = { .opcode = opcode,
				   .local = buffer_sge(buffer, 0, length),
				   .rkey = s->peer.rkey,
				   .compare_add = 1 };
	const enum ibv_wc_status status =
		run_to(&s->senders[transport], s->peer.inboxes[transport], work);

	if (status != IBV_WC_SUCCESS)
		support_fail("%s opcode %d: %s", transport == XRC ? "XRC" : "DC", opcode,
			     ibv_wc_status_str(status));
}

static void play_round(struct side *s, int transport, uint64_t round)
{
	const uint64_t mine = 2 * round + s->meeting.side, theirs = mine ^ 1;
	uint64_t word;

	pattern_fill(s->out.data, LENGTH, mine);
	inbox_post(&s->inboxes[transport], round, buffer_sge(&s->in, 0, LENGTH));
	run(s, transport, IBV_WR_RDMA_WRITE, &s->out, LENGTH);
	run(s, transport, IBV_WR_SEND, &s->out, LENGTH);
	expect_completion(s->inboxes[transport].cq, round, IBV_WC_SUCCESS);
	pattern_check(s->in.data, LENGTH, theirs);

	/* The message came behind the write. */
	memset(s->in.data, 0, LENGTH);
	must(ibv_memcpy_from_dm(s->in.data, s->dm, 0, LENGTH));
	pattern_check(s->in.data, LENGTH, theirs);
	rendezvous_barrier(&s->meeting);

	run(s, transport, IBV_WR_ATOMIC_FETCH_AND_ADD, &s->in, sizeof(word));
	pattern_check(s->in.data, sizeof(word), mine);
	memcpy(&word, s->out.data, sizeof(word));
	word++;
	memcpy(s->out.data, &word, sizeof(word));
	run(s, transport, IBV_WR_RDMA_READ, &s->in, LENGTH);
	if (memcmp(s->in.data, s->out.data, LENGTH) != 0)
		support_fail("round %" PRIu64 " reads back other bytes than it left", round);
	rendezvous_barrier(&s->meeting);
}

int main(int argc, char **argv)
{
	const unsigned int access = IBV_ACCESS_ZERO_BASED | IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE;
	const struct qp_options options = { .mtu = IBV_MTU_1024, .timeout = 20, .psn = 0xfffff0 };
	struct ibv_xrcd *xrcd;
	struct side s = { 0 };
	struct ibv_mr *mr;
	struct card mine;
	struct rig *rig;

	if (argc != 3)
		support_fail("usage: %s FOLDER server|client", argv[0]);
	rig = rig_open();
	xrcd = xrcd_make(rig);
	s.meeting = rendezvous_folder(argv[1], !strcmp(argv[2], "client"));
	s.senders[XRC] = xrc_sender_make(rig, &options);
	s.senders[DC] = dci_make(rig, &options);
	s.receiver = xrc_receiver_make(rig, xrcd, &options);
	s.inboxes[XRC] = inbox_make(rig, xrcd, &options);
	s.inboxes[DC] = inbox_make(rig, NULL, &options);
	s.out = buffer_make(rig->pd, LENGTH, IBV_ACCESS_LOCAL_WRITE);
	s.in = buffer_make(rig->pd, LENGTH, IBV_ACCESS_LOCAL_WRITE);
	s.dm = must_make(
		ibv_alloc_dm(rig->context, &(struct ibv_alloc_dm_attr){ .length = LENGTH }));
	mr = must_make(ibv_reg_dm_mr(rig->pd, s.dm, 0, LENGTH, access));

	memset(&mine, 0, sizeof(mine));
	mine.sender = end_address(&s.senders[XRC]);
	mine.receiver = end_address(&s.receiver);
	mine.rkey = mr->rkey;
	for (int t = 0; t < TRANSPORTS; t++)
		mine.inboxes[t] = s.inboxes[t].number;
	rendezvous_swap(&s.meeting, &mine, &s.peer, sizeof(mine));
	end_connect(&s.receiver, s.peer.sender);
	for (int t = 0; t < TRANSPORTS; t++)
		end_connect(&s.senders[t], s.peer.receiver);
	rendezvous_barrier(&s.meeting);

	for (int round = 0; round < ROUNDS * TRANSPORTS; round++)
		play_round(&s, round % TRANSPORTS, round);

	end_free(&s.receiver);
	for (int t = 0; t < TRANSPORTS; t++) {
		end_free(&s.senders[t]);
		inbox_free(&s.inboxes[t]);
	}
	must(ibv_dereg_mr(mr));
	must(ibv_free_dm(s.dm));
	must(ibv_close_xrcd(xrcd));
	buffer_free(&s.out);
	buffer_free(&s.in);
	rig_close(rig);
	puts("exchange: ok");
	return 0;
}
