/* SPDX-License-Identifier: MIT */
/*
 * Trains. A train is a run of middle packets of one send, write or read, given as its first packet
 * with the payload of them all. It is checked once and copied in one piece. Whatever the receiver
 * cannot take in that way goes packet by packet, which is how every kind of trouble is found.
 */
#ifndef MODEL_TRANSPORT_TRAIN_H
#define MODEL_TRANSPORT_TRAIN_H

#include "model/transport/link.h"

/* The most packets in a train on @path. It is less than 2 if the path takes no trains now. */
uint32_t train_longest(const struct engine *engine, const struct path *path, unsigned int log_mtu);

/* Against a task's turn, each 4 KiB of a train counts as one packet. */
static inline uint32_t train_packets(unsigned int budget, unsigned int log_mtu)
{
	return budget * (MMU_MAX_COPY >> log_mtu);
}

static inline unsigned int train_cost(uint32_t packets, unsigned int log_mtu)
{
	return div_round_up((uint64_t)packets << log_mtu, MMU_MAX_COPY);
}

/* Gives the number of packets that were sent. The caller sends the rest one by one. */
uint32_t train_send(struct engine *engine, const struct path *path, const struct packet *train,
		    unsigned int log_mtu);

/* As engine_receive(), for a @route that announces a train. */
void train_receive(struct model *model, const struct model_route *route, const void *bytes,
		   size_t length);

#endif
