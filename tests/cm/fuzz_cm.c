/* SPDX-License-Identifier: MIT */
/* Hostile messages, among the program's own calls and the passing of time. Nothing may be left. */
#include <stdlib.h>

#include "tests/cm/wire.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define MOST_IDS 16

struct input {
	const uint8_t *data;
	size_t left;
	uint32_t handles[MOST_IDS];
	unsigned int count;
};

static uint8_t take(struct input *input)
{
	if (!input->left)
		return 0;
	input->left--;
	return *input->data++;
}

static void remember(struct input *input, uint32_t handle)
{
	input->handles[input->count++ % MOST_IDS] = handle;
}

/* NULL if it has been destroyed. */
static struct cm_id *some_id(struct input *input)
{
	return cm_id_find(input->handles[take(input) % MOST_IDS]);
}

/* A message that makes sense, so that it gets far, with some of its bytes then changed. */
static void deliver(struct input *input)
{
	const struct cm_id *id = some_id(input);
	const uint32_t ours = id && id->connection ? id->connection->local_id : 0;
	const enum mad_attribute attribute = CM_REQ + take(input) % 10;
	const uint32_t theirs = take(input) % 4;
	struct mad mad = wire_message(attribute, attribute == CM_SIDR_REP ? ours : theirs, ours);

	if (attribute == CM_REQ || attribute == CM_SIDR_REQ)
		mad = wire_request(attribute == CM_REQ ? RDMA_PS_TCP : RDMA_PS_UDP, theirs,
				   take(input) % 4);
	else if (attribute == CM_DREQ)
		mad_set(&mad, DREQ_RECEIVER_QPN, OUR_QPN);
	else if (attribute > CM_SIDR_REP)
		mad = wire.last; /* of ours, reflected */
	if (mad.header.class == SA_CLASS)
		mad.header.method |= MAD_METHOD_RESPONSE;
	for (unsigned int changes = take(input) % 16; changes; changes--) {
		const uint8_t place = take(input);

		mad.bytes[place] = take(input);
	}
	wire.peer.address.dlid = mad.header.class == SA_CLASS ? wire.port->attr.sm_lid : PEER_LID;
	wire_deliver(&mad);
}

static void call(struct input *input, struct cm_id *id)
{
	struct ib_uverbs_qp_attr attr = { 0 };
	struct cm_end group = { .family = AF_INET6, .ip = { 0xff } };
	uint32_t handle;

	switch (take(input) % 8) {
	case 0:
		wire_accept(id);
		break;
	case 1:
		cm_accept(id, NULL);
		break;
	case 2:
		cm_reject(id, REJ_BY_PROGRAM, "", 0);
		break;
	case 3:
		cm_disconnect(id);
		break;
	case 4:
		cm_notify_established(id);
		break;
	case 5:
		attr.qp_state = take(input) % 4;
		cm_qp_attr(id, &attr);
		break;
	case 6:
		group.ip[15] = take(input) % 2;
		cm_group_join(id, &group, 1, &handle);
		break;
	default:
		cm_id_destroy(id);
	}
}

static void step(struct input *input)
{
	struct rdma_ucm_event_resp event;
	struct cm_id *id;

	switch (take(input) % 8) {
	case 0:
		if (cm_channel_take(wire.channel, &event) &&
		    event.event == CM_EVENT_CONNECT_REQUEST)
			remember(input, event.id);
		break;
	case 1:
		wire_pass(NS_PER_MS << take(input) % 18);
		break;
	case 2:
		id = take(input) % 2 ? wire_connect(RDMA_PS_TCP, IBV_QPT_RC)
				     : wire_connect(RDMA_PS_UDP, IBV_QPT_UD);
		remember(input, id->handle);
		break;
	case 3:
	case 4:
		id = some_id(input);
		if (id && id->channel)
			call(input, id);
		break;
	default:
		deliver(input);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { .data = data, .left = size };
	struct cm_id *member;

	wire_open();
	memset(&wire.last, 0, sizeof(wire.last));
	remember(&input, wire_listen(RDMA_PS_TCP, IBV_QPT_RC, 2)->handle);
	member = wire_listen(RDMA_PS_IPOIB, IBV_QPT_UD, 2);
	member->state = CM_ID_BOUND;
	remember(&input, member->handle);
	remember(&input, wire_listen(RDMA_PS_UDP, IBV_QPT_UD, 2)->handle);
	while (input.left)
		step(&input);
	if (!wire_close())
		abort();
	return 0;
}
