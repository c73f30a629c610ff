/* SPDX-License-Identifier: MIT */
/* Sending a train, within the card or on the wire, and taking one apart. */
#include "model/transport/train.h"

#include "model/transport/qp.h"

#define LOG_SMALLEST_MTU 8

uint32_t train_longest(const struct engine *engine, const struct path *path, unsigned int log_mtu)
{
	if (!link_is_undisturbed(engine, path))
		return 0;
	if (path->own)
		return UINT32_MAX;
	return engine->model->config.longest_train >> log_mtu;
}

static size_t size_of_each(const struct packet *train, unsigned int log_mtu)
{
	return headers_size(packet_traits[train->opcode]) + ((size_t)1 << log_mtu);
}

/* Gives the number of packets that the addressee took. */
static uint32_t deliver(struct engine *engine, const struct model_route *route,
			const struct packet *train, unsigned int log_mtu)
{
	struct model_counters *counters = &engine->model->counters;
	struct model_qp *qp = link_addressee(engine, route, train);
	uint32_t count;

	if (!qp || qp->log_mtu != log_mtu)
		return 0;
	count = packet_traits[train->opcode] & IS_RESPONSE ? completer_take_train(qp, train)
							   : responder_take_train(qp, train);
	counters->rx_packets += count;
	counters->rx_bytes += count * size_of_each(train, log_mtu);
	return count;
}

static uint32_t transmit(struct model *model, const struct path *path, const struct packet *train,
			 unsigned int log_mtu)
{
	struct model_route route = path->route;
	void *room;

	if (!link_fits_mtu(model, &route, size_of_each(train, log_mtu)))
		return 0;
	route.train = log_mtu;
	room = model->ops->reserve(model->opaque, &route, packet_size(train));
	if (!room || !packet_encode(train, room))
		return 0;
	model->ops->transmit(model->opaque, packet_size(train));
	return train->length >> log_mtu;
}

uint32_t train_send(struct engine *engine, const struct path *path, const struct packet *train,
		    unsigned int log_mtu)
{
	struct model *model = engine->model;
	uint32_t count;

	if (!train->length)
		return 0;
	count = path->own ? deliver(engine, &path->route, train, log_mtu)
			  : transmit(model, path, train, log_mtu);
	model->counters.tx_packets += count;
	model->counters.tx_bytes += count * size_of_each(train, log_mtu);
	return count;
}

/* False unless @bytes are whole middle packets, and headers that are shorter than one. */
static bool decode(struct packet *train, const struct model_route *route, const void *bytes,
		   size_t length)
{
	uint32_t mtu, headers;

	if (route->train < LOG_SMALLEST_MTU || route->train > log2_down(MMU_MAX_COPY))
		return false;
	mtu = 1U << route->train;
	headers = length % mtu;
	if (length < mtu || length - headers > MODEL_TRAIN_MAX ||
	    !packet_decode(train, bytes, headers + mtu) || train->length != mtu)
		return false;
	train->length = length - headers;
	return !(packet_traits[train->opcode] & (IS_FIRST | IS_LAST));
}

static size_t encode_one(struct packet train, unsigned int log_mtu, uint32_t index, void *bytes)
{
	if (index >= train.length >> log_mtu)
		return 0;
	train.psn += index;
	train.payload = (const uint8_t *)train.payload + ((size_t)index << log_mtu);
	train.length = 1U << log_mtu;
	return packet_encode(&train, bytes) ? packet_size(&train) : 0;
}

size_t model_packet_of_train(const struct model_route *route, const void *bytes, size_t length,
			     uint32_t index, uint8_t packet[MODEL_PACKET_MAX])
{
	struct packet train;

	return decode(&train, route, bytes, length) ? encode_one(train, route->train, index, packet)
						    : 0;
}

static never_inline void receive_singly(struct model *model, const struct model_route *route,
					const struct packet *train, uint32_t first)
{
	uint8_t bytes[MODEL_PACKET_MAX];
	size_t length;

	for (uint32_t i = first; (length = encode_one(*train, route->train, i, bytes)); i++)
		engine_receive(model, route, bytes, length);
}

void train_receive(struct model *model, const struct model_route *route, const void *bytes,
		   size_t length)
{
	struct packet train;
	uint32_t taken = 0;

	if (unlikely(!decode(&train, route, bytes, length))) {
		model->counters.rx_packets++;
		model->counters.rx_bytes += length;
		model->counters.rx_malformed++;
		return;
	}
	if (link_accepts(model, route) &&
	    link_fits_mtu(model, route, size_of_each(&train, route->train)))
		taken = deliver(model->engine, route, &train, route->train);
	if (unlikely(taken != train.length >> route->train))
		receive_singly(model, route, &train, taken);
}
