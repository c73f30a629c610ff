/* SPDX-License-Identifier: MIT */
/* What the connection manager does with messages that are lost, repeated, late or hostile. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "tests/cm/wire.h"

#define PEER_ID 0x1000
#define PEER_QPN 0x99

#define DELIVER(message) wire_deliver((struct mad[]){ message })
#define sent_field(field) mad_get(&wire.last, field)

static void expect_sent(enum mad_attribute attribute)
{
	assert_int_equal(wire.sent, 1);
	assert_int_equal(mad_attribute(&wire.last), attribute);
	wire.sent = 0;
}

static void expect_rej(enum cm_reason reason)
{
	expect_sent(CM_REJ);
	assert_int_equal(sent_field(REJ_REASON), reason);
}

static struct cm_id *expect_event(enum cm_event_type type, int status)
{
	struct rdma_ucm_event_resp event;

	assert_true(cm_channel_take(wire.channel, &event));
	assert_int_equal(event.event, type);
	assert_int_equal((int)event.status, status);
	return cm_id_find(event.id);
}

static void expect_nothing(void)
{
	assert_true(list_empty(&wire.channel->events));
	assert_int_equal(wire.sent, 0);
}

static struct mad message_to(const struct cm_id *id, enum mad_attribute attribute)
{
	struct mad mad = wire_message(attribute, PEER_ID, id->connection->local_id);

	if (attribute == CM_DREQ)
		mad_set(&mad, DREQ_RECEIVER_QPN, OUR_QPN);
	if (attribute == CM_REP) {
		mad_set(&mad, REP_GUID, PEER_GUID);
		mad_set(&mad, REP_QPN, PEER_QPN);
	}
	return mad;
}

static struct cm_id *requested(void)
{
	wire_listen(RDMA_PS_TCP, IBV_QPT_RC, 0);
	DELIVER(wire_request(RDMA_PS_TCP, PEER_ID, PEER_QPN));
	return expect_event(CM_EVENT_CONNECT_REQUEST, 0);
}

static struct cm_id *accepted(void)
{
	struct cm_id *id = requested();

	assert_int_equal(wire_accept(id), 0);
	expect_sent(CM_REP);
	return id;
}

static struct cm_id *established(void)
{
	struct cm_id *id = accepted();

	DELIVER(message_to(id, CM_RTU));
	return expect_event(CM_EVENT_ESTABLISHED, 0);
}

static struct cm_id *connecting(void)
{
	struct cm_id *id = wire_connect(RDMA_PS_TCP, IBV_QPT_RC);

	expect_sent(CM_REQ);
	return id;
}

static void an_unanswered_request_is_repeated_and_then_given_up(void **state)
{
	connecting();
	wire_pass(100 * NS_PER_MS);
	expect_sent(CM_REQ);
	wire_pass(45 * NS_PER_S);
	assert_in_range(wire.sent, 10, 15);
	assert_true(list_empty(&wire.channel->events));
	wire_pass(5 * NS_PER_S);
	expect_event(CM_EVENT_UNREACHABLE, -ETIMEDOUT);
	assert_int_equal(mad_attribute(&wire.last), CM_REJ);
	assert_int_equal(sent_field(REJ_REASON), REJ_TIMEOUT);
	assert_int_equal(sent_field(REJ_GUID), wire.port->self.guid);
}

static void one_mra_buys_time_and_a_second_does_not(void **state)
{
	struct mad mra = message_to(connecting(), CM_MRA);

	mad_set(&mra, MRA_TIMEOUT, 25); /* 137 s */
	wire_deliver(&mra);
	wire_pass(130 * NS_PER_S);
	assert_true(list_empty(&wire.channel->events));
	wire_deliver(&mra);
	wire_pass(10 * NS_PER_S);
	expect_event(CM_EVENT_UNREACHABLE, -ETIMEDOUT);
}

static void a_duplicate_request_gets_the_answer_of_the_moment(void **state)
{
	const struct mad request = wire_request(RDMA_PS_TCP, PEER_ID, PEER_QPN);
	struct cm_id *id = requested();

	wire_deliver(&request);
	expect_sent(CM_MRA);
	assert_int_equal(wire_accept(id), 0);
	expect_sent(CM_REP);
	wire_deliver(&request);
	expect_sent(CM_REP);
	DELIVER(message_to(id, CM_RTU));
	expect_event(CM_EVENT_ESTABLISHED, 0);
	wire_deliver(&request);
	DELIVER(message_to(id, CM_RTU));
	expect_nothing();

	DELIVER(message_to(id, CM_DREQ));
	DELIVER(message_to(id, CM_DREQ));
	expect_event(CM_EVENT_DISCONNECTED, 0);
	expect_nothing();
	assert_int_equal(cm_disconnect(id), 0);
	expect_sent(CM_DREP);
	DELIVER(message_to(id, CM_DREQ));
	expect_sent(CM_DREP);
	wire_deliver(&request);
	expect_rej(REJ_STALE);
	wire_pass(NS_PER_S);
	expect_event(CM_EVENT_TIMEWAIT_EXIT, 0);
	expect_nothing();
}

static void a_lost_rejection_is_given_again_after_its_id_has_gone(void **state)
{
	struct cm_id *id = requested();

	assert_int_equal(cm_reject(id, REJ_BY_PROGRAM, "busy", 5), 0);
	expect_rej(REJ_BY_PROGRAM);
	cm_id_destroy(id);
	DELIVER(wire_request(RDMA_PS_TCP, PEER_ID, PEER_QPN));
	expect_rej(REJ_BY_PROGRAM);
	assert_string_equal((const char *)mad_bytes(&wire.last, REJ_DATA), "busy");
	expect_nothing();
}

static void a_duplicate_reply_gets_an_mra_and_later_the_rtu(void **state)
{
	struct cm_id *id = connecting();
	const struct mad reply = message_to(id, CM_REP);

	wire_deliver(&reply);
	expect_event(CM_EVENT_CONNECT_RESPONSE, 0);
	wire_deliver(&reply);
	expect_sent(CM_MRA);
	assert_int_equal(sent_field(MRA_SUBJECT), CM_ABOUT_REP);
	assert_int_equal(cm_accept(id, NULL), 0);
	expect_sent(CM_RTU);
	wire_deliver(&reply);
	expect_sent(CM_RTU);
	wire_pass(100 * NS_PER_S);
	expect_nothing();
}

static void a_disconnection_stands_in_for_a_lost_rtu(void **state)
{
	struct cm_id *id = accepted();

	wire_pass(100 * NS_PER_MS);
	expect_sent(CM_REP);
	DELIVER(message_to(id, CM_DREQ));
	expect_event(CM_EVENT_ESTABLISHED, 0);
	expect_event(CM_EVENT_DISCONNECTED, 0);
}

static void disconnections_that_cross_end_both_sides(void **state)
{
	struct cm_id *id = established();

	assert_int_equal(cm_disconnect(id), 0);
	expect_sent(CM_DREQ);
	assert_int_equal(sent_field(DREQ_RECEIVER_QPN), PEER_QPN);
	DELIVER(message_to(id, CM_DREQ));
	expect_sent(CM_DREP);
	DELIVER(message_to(id, CM_DREP));
	expect_event(CM_EVENT_DISCONNECTED, 0);
	expect_nothing();
}

static void an_unanswered_disconnection_ends_by_itself(void **state)
{
	assert_int_equal(cm_disconnect(established()), 0);
	wire_pass(60 * NS_PER_S);
	expect_event(CM_EVENT_DISCONNECTED, -ETIMEDOUT);
	expect_event(CM_EVENT_TIMEWAIT_EXIT, 0);
}

static void only_the_peer_can_end_a_connection(void **state)
{
	struct cm_id *id = established();
	struct mad wrong_qp = message_to(id, CM_DREQ), wrong_id = wrong_qp;

	mad_set(&wrong_qp, DREQ_RECEIVER_QPN, OUR_QPN + 1);
	mad_set(&wrong_id, CM_SENDER_ID, PEER_ID + 1);
	wire_deliver(&wrong_qp);
	wire_deliver(&wrong_id);
	wire.peer.address.dlid++;
	DELIVER(message_to(id, CM_DREQ));
	DELIVER(message_to(id, CM_REJ));
	assert_true(list_empty(&wire.channel->events));
	assert_int_equal(id->connection->state, CM_ESTABLISHED);
}

static void a_qp_that_is_offered_again_ends_its_stale_connection(void **state)
{
	struct cm_id *id = established();

	DELIVER(wire_request(RDMA_PS_TCP, PEER_ID + 1, PEER_QPN));
	assert_ptr_equal(expect_event(CM_EVENT_DISCONNECTED, 0), id);
	assert_int_equal(id->connection->state, CM_DREQ_SENT);
	wire.sent--;
	expect_rej(REJ_STALE);
	DELIVER(wire_request(RDMA_PS_TCP, PEER_ID + 2, PEER_QPN));
	expect_event(CM_EVENT_CONNECT_REQUEST, 0);
}

static void a_request_is_made_afresh_if_it_was_stale_or_its_mtu_too_large(void **state)
{
	struct cm_id *id = connecting();
	struct mad rejection = message_to(id, CM_REJ);

	mad_set(&rejection, REJ_REASON, REJ_MTU);
	wire_deliver(&rejection);
	wire_deliver(&rejection);
	expect_sent(CM_REQ);
	assert_int_equal(sent_field(REQ_MTU), IBV_MTU_2048);
	for (int i = 0; i < 5; i++) {
		assert_true(list_empty(&wire.channel->events));
		rejection = message_to(id, CM_REJ);
		mad_set(&rejection, REJ_REASON, REJ_STALE);
		wire_deliver(&rejection);
	}
	expect_event(CM_EVENT_REJECTED, REJ_STALE);
}

static void a_connected_program_gives_a_late_listener_a_second(void **state)
{
	struct cm_id *id = connecting();
	struct mad rejection = message_to(id, CM_REJ);

	mad_set(&rejection, REJ_REASON, REJ_NO_LISTENER);
	wire_deliver(&rejection);
	expect_event(CM_EVENT_REJECTED, REJ_NO_LISTENER);

	established();
	id = connecting();
	for (unsigned int pause_ms = 32;; pause_ms *= 2) {
		mad_set(&rejection, CM_RECEIVER_ID, id->connection->local_id);
		wire_deliver(&rejection);
		if (pause_ms > 512)
			break;
		expect_nothing();
		wire_pass(pause_ms * NS_PER_MS);
		expect_sent(CM_REQ);
	}
	expect_event(CM_EVENT_REJECTED, REJ_NO_LISTENER);
}

static void requests_that_cannot_be_served_are_rejected_with_the_reason(void **state)
{
	static const struct {
		enum mad_field field;
		uint64_t value;
		enum cm_reason reason;
	} cases[] = {
		{ REQ_SERVICE, RDMA_PS_TCP << 16 | 9, REJ_NO_LISTENER },
		{ REQ_SERVICE, UINT64_C(1) << 40 | RDMA_PS_TCP << 16 | SERVER_PORT,
		  REJ_NO_LISTENER },
		{ REQ_PKEY, 0x8001, REJ_NO_LISTENER },
		{ REQ_TRANSPORT, CM_TRANSPORT_UC, REJ_TRANSPORT },
		{ REQ_MTU, 0, REJ_MTU },
		{ REQ_MTU, 6, REJ_MTU },
	};

	wire_listen(RDMA_PS_TCP, IBV_QPT_RC, 0);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct mad request = wire_request(RDMA_PS_TCP, PEER_ID, PEER_QPN);

		mad_set(&request, cases[i].field, cases[i].value);
		wire_deliver(&request);
		expect_rej(cases[i].reason);
		assert_int_equal(sent_field(CM_RECEIVER_ID), PEER_ID);
		assert_null(wire.port->by_local_id.root);
	}
}

static void a_flood_holds_no_more_than_the_backlog(void **state)
{
	size_t blocks;

	wire_listen(RDMA_PS_TCP, IBV_QPT_RC, 10);
	blocks = wire.blocks;
	for (uint32_t i = 1; i <= 20000; i++)
		DELIVER(wire_request(RDMA_PS_TCP, i, i));
	assert_int_equal(wire.blocks - blocks, 3 * 10); /* an id, a connection and an event */
	assert_int_equal(wire.sent, 0);

	/* One that was dropped gets in when it is repeated. */
	expect_event(CM_EVENT_CONNECT_REQUEST, 0);
	DELIVER(wire_request(RDMA_PS_TCP, 500, 500));
	assert_int_equal(wire.blocks - blocks, 3 * 11 - 1);
}

static void a_flood_of_withdrawn_requests_is_bounded_and_unseen(void **state)
{
	wire_listen(RDMA_PS_TCP, IBV_QPT_RC, 10);
	for (uint32_t i = 1; i <= CM_MAX_ORPHANS + 100; i++) {
		struct mad withdrawal = wire_message(CM_REJ, i, 0);

		mad_set(&withdrawal, REJ_REASON, REJ_TIMEOUT);
		mad_set(&withdrawal, REJ_GUID, PEER_GUID);
		DELIVER(wire_request(RDMA_PS_TCP, i, i));
		wire_deliver(&withdrawal);
	}
	expect_nothing();
	assert_int_equal(wire.blocks, 1 + CM_MAX_ORPHANS);
}

static void a_burst_of_requests_is_paced_by_the_answers(void **state)
{
	struct cm_id *first = connecting();

	for (int i = 0; i < 300; i++)
		wire_connect(RDMA_PS_TCP, IBV_QPT_RC);
	assert_int_equal(wire.sent, 127);
	DELIVER(message_to(first, CM_REP));
	assert_int_equal(wire.sent, 128);
	wire_pass(NS_PER_S);
	assert_true(list_empty(&wire.port->deferred));
}

static void a_duplicate_datagram_request_is_reported_once(void **state)
{
	const struct mad request = wire_request(RDMA_PS_UDP, PEER_ID, 0);
	struct cm_id *id;

	wire_listen(RDMA_PS_UDP, IBV_QPT_UD, 0);
	wire_deliver(&request);
	wire_deliver(&request);
	id = expect_event(CM_EVENT_CONNECT_REQUEST, 0);
	expect_nothing();
	assert_int_equal(wire_accept(id), 0);
	expect_sent(CM_SIDR_REP);
	cm_id_destroy(id);
	wire_deliver(&request);
	expect_sent(CM_SIDR_REP);
	assert_int_equal(sent_field(SIDR_REP_QPN), OUR_QPN);
	assert_int_equal(sent_field(CM_SENDER_ID), PEER_ID);
	expect_nothing();
}

/* The offsets are those of the specification's tables, written out. */
static void xrc_is_an_extended_transport_with_its_qpn_in_another_place(void **state)
{
	struct cm_id *sender = wire_connect(RDMA_PS_IB, IBV_QPT_XRC_SEND), *receiver;
	struct ib_uverbs_qp_attr attr = { .qp_state = IBV_QPS_RTR };
	struct mad mad = wire.last;

	expect_sent(CM_REQ);
	assert_int_equal(mad.bytes[24 + 43] & 0x06, 0x06);
	assert_int_equal(mad.bytes[24 + 51] & 0x07, 0x01);
	wire_listen(RDMA_PS_IB, IBV_QPT_XRC_RECV, 0);
	wire_deliver(&mad);
	receiver = expect_event(CM_EVENT_CONNECT_REQUEST, 0);
	assert_int_equal(cm_accept(receiver, &(struct rdma_ucm_conn_param){ .qp_num = 0x55 }), 0);
	mad = wire.last;
	assert_int_equal(mad.bytes[24 + 18], 0x55);
	wire_deliver(&mad);
	expect_event(CM_EVENT_CONNECT_RESPONSE, 0);

	assert_int_equal(cm_qp_attr(sender, &attr), 0);
	assert_int_equal(attr.dest_qp_num, 0x55);
	assert_false(attr.qp_attr_mask & IBV_QP_MAX_DEST_RD_ATOMIC);
	attr.qp_state = IBV_QPS_RTS;
	assert_int_equal(cm_qp_attr(receiver, &attr), 0);
	assert_int_equal(attr.qp_attr_mask, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT);
}

static int set_up(void **state)
{
	wire_open();
	return 0;
}

static int leaks;

static int tear_down(void **state)
{
	leaks += !wire_close();
	return leaks;
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		CASE(an_unanswered_request_is_repeated_and_then_given_up),
		CASE(one_mra_buys_time_and_a_second_does_not),
		CASE(a_duplicate_request_gets_the_answer_of_the_moment),
		CASE(a_lost_rejection_is_given_again_after_its_id_has_gone),
		CASE(a_duplicate_reply_gets_an_mra_and_later_the_rtu),
		CASE(a_disconnection_stands_in_for_a_lost_rtu),
		CASE(disconnections_that_cross_end_both_sides),
		CASE(an_unanswered_disconnection_ends_by_itself),
		CASE(only_the_peer_can_end_a_connection),
		CASE(a_qp_that_is_offered_again_ends_its_stale_connection),
		CASE(a_request_is_made_afresh_if_it_was_stale_or_its_mtu_too_large),
		CASE(a_connected_program_gives_a_late_listener_a_second),
		CASE(requests_that_cannot_be_served_are_rejected_with_the_reason),
		CASE(a_flood_holds_no_more_than_the_backlog),
		CASE(a_flood_of_withdrawn_requests_is_bounded_and_unseen),
		CASE(a_burst_of_requests_is_paced_by_the_answers),
		CASE(a_duplicate_datagram_request_is_reported_once),
		CASE(xrc_is_an_extended_transport_with_its_qpn_in_another_place),
	};

	setenv("BAREVERBS_LINK", "ib", true);
	return cmocka_run_group_tests(tests, NULL, NULL) || leaks;
}
