/* SPDX-License-Identifier: MIT */
/*
 * Packets as a pcap file. Any number of cards may append to one file: a packet from one of them to
 * another is then recorded once, by its sender.
 */
#ifndef MODEL_WIRE_CAPTURE_H
#define MODEL_WIRE_CAPTURE_H

#include "model/model.h"

struct capture;

/* Refuses, in words, a file that holds anything but a capture of the same link. */
int capture_open(const char *path, enum model_link link, struct capture **capture);

/* Takes NULL too. */
void capture_close(struct capture *capture);

void capture_sent(struct capture *capture, const struct model_route *route, const void *packet,
		  size_t length);
void capture_received(struct capture *capture, const struct model_route *route, const void *packet,
		      size_t length);

#endif
