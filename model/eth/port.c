/* SPDX-License-Identifier: MIT */
/* Frames at the port: the MTU, the counters, the link's faults, and loopback. */
#include <string.h>

#include "model/eth/internal.h"
#include "model/transport/delay.h"
#include "util/log.h"

void eth_drop(struct eth *eth, const struct eth_frame *frame, const char *why)
{
	eth->engine->model->counters.frames_dropped++;
	log_trace("model: a frame of %u bytes and type %#06x is dropped: %s", frame->length,
		  frame->headers.ethertype, why);
}

static void count(struct card_traffic traffic[CARD_CASTS], const struct eth_frame *frame)
{
	static const uint8_t everyone[ETH_ALEN] = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff };
	enum card_cast cast = !mac_is_group(frame->bytes)		 ? CARD_UNICAST
			      : memcmp(frame->bytes, everyone, ETH_ALEN) ? CARD_MULTICAST
									 : CARD_BROADCAST;

	traffic[cast].packets++;
	traffic[cast].bytes += frame->length + ETH_FCS_LEN;
}

static bool fits_mtu(const struct model *model, size_t length)
{
	return length + ETH_FCS_LEN <= model->port.mtu;
}

static void steer_incoming(struct eth *eth)
{
	struct model *model = eth->engine->model;
	struct eth_frame *frame = &eth->incoming;

	frame->flow_tag = 0;
	model->counters.rx_frames++;
	count(model->port.frames_received, frame);
	eth_steer(eth, PRM_FLOW_TABLE_TYPE_NIC_RX, frame);
}

void eth_receive(struct model *model, const void *bytes, size_t length)
{
	struct eth *eth = eth_of(model);
	struct eth_frame *frame;

	if (!eth || length < ETH_HLEN) {
		model->counters.rx_malformed++;
		return;
	}

	/* The sender can still write to what the wire shows, so only a copy can be trusted. */
	frame = &eth->incoming;
	frame->length = min_u64(length, sizeof(frame->bytes));
	frame->domain = 0;
	memcpy(frame->bytes, bytes, frame->length);
	eth_parse(frame->bytes, frame->length, &frame->headers);
	if (!model->port.active) {
		eth_drop(eth, frame, "the link is down");
	} else if (!card_port_accepts(model, frame->bytes)) {
		eth_drop(eth, frame, "the function has not asked for its destination address");
	} else if (!fits_mtu(model, length)) {
		model->port.frames_too_long++;
		eth_drop(eth, frame, "it is longer than the port's MTU");
	} else {
		steer_incoming(eth);
	}
}

bool eth_port_ready(struct eth *eth)
{
	struct model *model = eth->engine->model;
	const struct eth_frame *frame = &eth->outgoing;

	for (; eth->unsent; eth->unsent--) {
		struct model_route route = { .global = true, .ethernet = true };
		void *room;

		memcpy(route.dmac, frame->bytes, ETH_ALEN);
		memcpy(route.smac, frame->bytes + ETH_ALEN, ETH_ALEN);
		room = model->ops->reserve(model->opaque, &route, frame->length);
		if (!room)
			return false;
		memcpy(room, frame->bytes, frame->length);
		model->ops->transmit(model->opaque, frame->length);
	}
	return true;
}

enum task_result eth_port_drain(struct task *task)
{
	return eth_port_ready(container_of(task, struct eth, drain)) ? TASK_IDLE : TASK_CONGESTED;
}

static void send_on_wire(struct eth *eth)
{
	const struct faults *faults = &eth->engine->model->config.faults;

	if (faults->loss > 0 && rng_chance(&eth->rng, faults->loss))
		return;
	eth->unsent = 1 + (faults->duplicate > 0 && rng_chance(&eth->rng, faults->duplicate));
	for (; unlikely(delay_applies(eth->engine->model)) && eth->unsent; eth->unsent--)
		if (!delay_frame(eth->engine->model, eth->outgoing.bytes, eth->outgoing.length))
			eth_drop(eth, &eth->outgoing, "the cable of the fault delay-us is full");
	if (!eth_port_ready(eth))
		task_wake(&eth->drain);
}

/* The function's own receive tables see what it sends, unless its virtual port forbids that. */
static void loop_back(struct eth *eth)
{
	struct model *model = eth->engine->model;
	const struct eth_frame *frame = &eth->outgoing;
	const struct card_vport *vport = &model->port.vport;

	if (!eth->roots[PRM_FLOW_TABLE_TYPE_NIC_RX] ||
	    (mac_is_group(frame->bytes) ? vport->no_multicast_loopback
					: vport->no_unicast_loopback))
		return;
	memcpy(&eth->incoming, frame, offsetof(struct eth_frame, bytes) + frame->length);
	eth->incoming.flow_tag = 0;
	eth_steer(eth, PRM_FLOW_TABLE_TYPE_NIC_RX, &eth->incoming);
}

void eth_port_send(struct eth *eth)
{
	struct model *model = eth->engine->model;
	struct eth_frame *frame = &eth->outgoing;

	if (!eth_steer(eth, PRM_FLOW_TABLE_TYPE_NIC_TX, frame))
		return;
	if (!fits_mtu(model, frame->length)) {
		eth_drop(eth, frame, "it is longer than the port's MTU");
		return;
	}
	if (!model->port.active) {
		eth_drop(eth, frame, "the link is down");
		return;
	}
	if (frame->length < ETH_ZLEN) {
		memset(frame->bytes + frame->length, 0, ETH_ZLEN - frame->length);
		frame->length = ETH_ZLEN;
	}
	model->counters.tx_frames++;
	eth_note_carried(model, &frame->headers);
	count(model->port.frames_sent, frame);
	if (!model->config.roce_only)
		send_on_wire(eth);
	loop_back(eth);
}
