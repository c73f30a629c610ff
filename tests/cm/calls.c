/* SPDX-License-Identifier: MIT */
/* Addresses, ids and events, and both sides of many connections. */
#include "tests/cm/calls.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

union ip_address ip_address(const char *text, uint16_t port)
{
	union ip_address address = { .ipv6 = { .sin6_family = AF_INET, .sin6_port = htons(port) } };

	if (inet_pton(AF_INET, text, &address.ipv4.sin_addr) == 1)
		return address;
	address.ipv6.sin6_family = AF_INET6;
	if (inet_pton(AF_INET6, text, &address.ipv6.sin6_addr) != 1)
		support_fail("\"%s\" is no address", text);
	return address;
}

struct rdma_cm_id *id_make(struct rdma_event_channel *channel, enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	must(rdma_create_id(channel, &id, NULL, space));
	return id;
}

void id_free(struct rdma_cm_id *id)
{
	if (id->qp)
		rdma_destroy_qp(id);
	must(rdma_destroy_id(id));
}

struct rdma_cm_event *next_event(struct rdma_event_channel *channel)
{
	struct rdma_cm_event *event;

	if (!readable_within(channel->fd, (int)support_patience_s * 1000))
		support_fail("no connection event came");
	must(rdma_get_cm_event(channel, &event));
	return event;
}

struct churn {
	size_t count, established, ended;
	struct rdma_cm_id **ids; /* by the number in their private data */
	struct ibv_cq *cq;
};

static void make_qp(struct churn *churn, struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 0 } };

	if (!churn->cq)
		churn->cq = must_make(ibv_create_cq(id->verbs, 16, NULL, NULL, 0));
	attr.send_cq = attr.recv_cq = churn->cq;
	must(rdma_create_qp(id, NULL, &attr));
}

static uint64_t number_in(const struct churn *churn, const struct rdma_cm_event *event)
{
	uint64_t number;

	memcpy(&number, event->param.conn.private_data, sizeof(number));
	if (number >= churn->count)
		support_fail("an event has the private data %#llx", (unsigned long long)number);
	return number;
}

static void serve_event(struct churn *churn, const struct rdma_cm_event *event)
{
	uint64_t number = number_in(churn, event);

	if (churn->ids[number])
		support_fail("connection %llu was requested twice", (unsigned long long)number);
	churn->ids[number] = event->id;
	make_qp(churn, event->id);
	must(rdma_accept(event->id,
			 &(struct rdma_conn_param){ .private_data = &number,
						    .private_data_len = sizeof(number) }));
}

static void connect_event(struct churn *churn, const struct rdma_cm_event *event)
{
	uint64_t number = (uintptr_t)event->id->context;

	if (event->event == RDMA_CM_EVENT_ADDR_RESOLVED) {
		must(rdma_resolve_route(event->id, RESOLVE_MS));
	} else if (event->event == RDMA_CM_EVENT_ROUTE_RESOLVED) {
		make_qp(churn, event->id);
		must(rdma_connect(event->id,
				  &(struct rdma_conn_param){ .private_data = &number,
							     .private_data_len = sizeof(number) }));
	} else if (number_in(churn, event) != number) {
		support_fail("connection %llu got another's reply", (unsigned long long)number);
	}
}

static void churn_run(struct churn *churn, struct rdma_event_channel *channel, bool is_client)
{
	while (churn->ended < churn->count) {
		struct rdma_cm_event *event = next_event(channel);
		const enum rdma_cm_event_type type = event->event;
		struct rdma_cm_id *id = event->id;

		if (event->status)
			support_fail("%s, status %d", rdma_event_str(type), event->status);
		if (type == RDMA_CM_EVENT_CONNECT_REQUEST)
			serve_event(churn, event);
		else if (is_client && type != RDMA_CM_EVENT_DISCONNECTED)
			connect_event(churn, event);
		must(rdma_ack_cm_event(event));

		if (type == RDMA_CM_EVENT_ESTABLISHED && ++churn->established == churn->count)
			for (size_t i = 0; is_client && i < churn->count; i++)
				must(rdma_disconnect(churn->ids[i]));
		if (type == RDMA_CM_EVENT_DISCONNECTED) {
			id_free(id);
			churn->ended++;
		}
	}
	if (churn->established != churn->count)
		support_fail("%zu of %zu were established", churn->established, churn->count);
	must(ibv_destroy_cq(churn->cq));
	free(churn->ids);
}

void churn_serve(struct rdma_cm_id *listener, size_t count)
{
	struct churn churn = { count, .ids = must_make(calloc(count, sizeof(*churn.ids))) };

	churn_run(&churn, listener->channel, false);
}

void churn_connect(struct rdma_event_channel *channel, struct sockaddr *server, size_t count)
{
	struct churn churn = { count, .ids = must_make(calloc(count, sizeof(*churn.ids))) };

	for (size_t i = 0; i < count; i++) {
		must(rdma_create_id(channel, &churn.ids[i], (void *)i, RDMA_PS_TCP));
		must(rdma_resolve_addr(churn.ids[i], NULL, server, RESOLVE_MS));
	}
	churn_run(&churn, channel, true);
}
