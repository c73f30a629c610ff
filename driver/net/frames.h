/* SPDX-License-Identifier: MIT */
/* The driver's own pair of Ethernet queues. Their user lets one thread at them at a time. */
#ifndef NET_FRAMES_H
#define NET_FRAMES_H

#include "net/net.h"

struct frames;

/* For frames of up to @size bytes. */
int frames_create(const struct net *net, size_t size, struct frames **frames);
void frames_destroy(struct frames *frames);

/* Where flow entries send the frames that are to be received. */
uint32_t frames_tir(const struct frames *frames);

/* An eventfd that is signalled when frames_poll() has something to do. */
int frames_descriptor(const struct frames *frames);

/* Shows each frame that has arrived to @receive, which may send. */
void frames_poll(struct frames *frames, void (*receive)(void *, const uint8_t *, size_t),
		 void *argument);

/* How many the card has finished sending. */
uint64_t frames_sent(const struct frames *frames);

/* At least ETH_ZLEN bytes. False if the queue is full, or the frame too long. */
bool frames_send(struct frames *frames, const uint8_t *frame, size_t length);

#endif
