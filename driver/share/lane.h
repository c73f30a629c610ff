/* SPDX-License-Identifier: MIT */
/*
 * A header and the bytes that follow it, over a socket of util/local.h. @seconds is how long the
 * other side may make no progress; negative is for ever.
 */
#ifndef SHARE_LANE_H
#define SHARE_LANE_H

#include "share/protocol.h"
#include "util/local.h"

/* Most commands fit here, and so take one message. */
#define LANE_FIRST_BYTES 512

struct lane_start {
	struct share_header header;
	uint8_t bytes[LANE_FIRST_BYTES];
};

/* @fds may be NULL. */
int lane_send(int lane, const struct share_header *header, const void *data,
	      const struct local_fds *fds, int seconds);

/* Sends the refusal whose cause is in log_reason(). */
int lane_send_refusal(int lane, uint32_t kind, int error);

/* Between these two, the caller checks the header and finds room for its length. */
int lane_receive_start(int lane, struct lane_start *start, struct local_fds *fds, int seconds);
int lane_receive_rest(int lane, const struct lane_start *start, void *data, int seconds);

#endif
