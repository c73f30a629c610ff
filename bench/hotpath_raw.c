/* SPDX-License-Identifier: MIT */
/*
 * As hotpath.c, for frames from one context of the first device to another. Each frame has a
 * posted receive, a signalled send with checksum offload, and a poll for each of the two.
 *
 * usage: hotpath_raw raw BATCH FRAMES
 */
#include <stdlib.h>
#include <string.h>

#include "tests/packets/port.h"

#define counted never_inline __attribute__((used))

static struct port sender, receiver, witness;

static counted int counted_post_send(struct ibv_send_wr *wrs)
{
	struct ibv_send_wr *bad;

	return ibv_post_send(sender.qp, wrs, &bad);
}

static counted int counted_post_recv(struct ibv_recv_wr *wrs)
{
	struct ibv_recv_wr *bad;

	return ibv_post_recv(receiver.qp, wrs, &bad);
}

static counted int counted_poll_cq(struct ibv_cq *cq, int count)
{
	struct ibv_wc wcs[PORT_DEPTH];

	return ibv_poll_cq(cq, count, wcs) != count || wcs[count - 1].status;
}

/* Frames the other way outlast the counted ones, and touch no counted queue. */
static void let_frames_arrive(void)
{
	const struct frame *frame = frame_make((struct frame_options){ .port = 2 });

	for (int trip = 0; trip < 3; trip++) {
		port_send(&receiver, frame, 0);
		port_expect(&witness, frame);
	}
}

int main(int argc, char **argv)
{
	const int batch = argc == 4 ? (int)strtol(argv[2], NULL, 10) : 0;
	long frames = argc == 4 ? strtol(argv[3], NULL, 10) : 0;
	struct ibv_send_wr sends[PORT_DEPTH];
	struct ibv_recv_wr receives[PORT_DEPTH];
	const struct frame *frame;
	struct ibv_sge out, in;
	struct rig *near;

	if (batch < 1 || batch > PORT_DEPTH || frames % batch)
		support_fail("usage: hotpath_raw raw BATCH FRAMES");
	near = rig_open_named(NULL, -1);
	sender = port_make(near, NULL, NULL);
	witness = port_make(near, NULL, NULL);
	receiver = port_make(rig_open_named(NULL, -1), NULL, NULL);
	must_make(flow_make(receiver.qp, (struct ibv_flow_attr){ 0 }, 1, NULL));
	must_make(flow_make(witness.qp, (struct ibv_flow_attr){ 0 }, 2, NULL));

	frame = frame_make((struct frame_options){ .port = 1, .payload = 22 });
	memcpy(sender.out.data, frame->bytes, frame->length);
	out = buffer_sge(&sender.out, 0, frame->length);
	in = buffer_sge(&receiver.slots, 0, SLOT_SIZE);
	for (int i = 0; i < batch; i++) {
		sends[i] =
			(struct ibv_send_wr){ .next = i + 1 < batch ? &sends[i + 1] : NULL,
					      .sg_list = &out,
					      .num_sge = 1,
					      .opcode = IBV_WR_SEND,
					      .send_flags = IBV_SEND_SIGNALED | IBV_SEND_IP_CSUM };
		receives[i] = (struct ibv_recv_wr){ .next = i + 1 < batch ? &receives[i + 1] : NULL,
						    .sg_list = &in,
						    .num_sge = 1 };
	}
	for (; frames > 0; frames -= batch) {
		must(counted_post_send(sends));
		let_frames_arrive();
		must(counted_poll_cq(sender.send_cq, batch));
		must(counted_poll_cq(ibv_cq_ex_to_cq(receiver.cq), batch));
		must(counted_post_recv(receives));
	}
	must(memcmp(receiver.slots.data, sender.out.data, out.length) != 0);
	return EXIT_SUCCESS;
}
