/* SPDX-License-Identifier: MIT */
/*
 * group GID COUNT send|receive [GID_INDEX]: one member of a multicast group. A sender sends COUNT
 * numbered datagrams. A receiver says "attached", and then checks that they come whole and in
 * order.
 */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/support.h"

#define GROUP_LID 0xc001
#define GROUP_QPN 0xffffff
#define LENGTH 1000
#define SLOT (GRH_SIZE + LENGTH)

static void send_all(struct end *end, struct buffer *buffer, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		pattern_fill(buffer->data, LENGTH, i);
		if (run_work(end,
			     (struct work){ IBV_WR_SEND, .local = buffer_sge(buffer, 0, LENGTH) }))
			support_fail("datagram %zu was not sent", i);
	}
}

static void receive_all(struct end *end, struct buffer *buffer, size_t count)
{
	for (size_t i = 0; i < count; i++)
		post_receive(end, i, buffer_sge(buffer, i * SLOT, SLOT));
	must(ibv_attach_mcast(end->qp, &end->peer.gid, GROUP_LID));
	puts("attached");
	fflush(stdout);
	for (size_t i = 0; i < count; i++) {
		expect_completion(end->recv_cq, i, IBV_WC_SUCCESS);
		pattern_check(buffer->data + i * SLOT + GRH_SIZE, LENGTH, i);
	}
	must(ibv_detach_mcast(end->qp, &end->peer.gid, GROUP_LID));
	printf("%zu verified\n", count);
}

int main(int argc, char **argv)
{
	struct address group = { .qpn = GROUP_QPN, .lid = GROUP_LID };
	struct buffer buffer;
	struct rig *rig;
	struct end end;
	size_t count;

	if (argc < 4 || inet_pton(AF_INET6, argv[1], group.gid.raw) != 1)
		support_fail("usage: group GID COUNT send|receive [GID_INDEX]");
	count = strtoul(argv[2], NULL, 10);

	rig = rig_open_named(NULL, argc > 4 ? (int)strtol(argv[4], NULL, 10) : -1);
	end = end_make(rig,
		       &(struct qp_options){ .type = IBV_QPT_UD, .depth = count, .global = true });
	buffer = buffer_make(rig->pd, count * SLOT, IBV_ACCESS_LOCAL_WRITE);
	end_connect(&end, group);
	(strcmp(argv[3], "send") ? receive_all : send_all)(&end, &buffer, count);
	end_free(&end);
	buffer_free(&buffer);
	rig_close(rig);
	return 0;
}
