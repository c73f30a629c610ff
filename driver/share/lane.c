/* SPDX-License-Identifier: MIT */
/* Cuts what is long into messages that any socket has room for, and joins them again. */
#include "share/lane.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "util/log.h"

#define PIECE (32 * KIB)

static int send_piece(int lane, const struct iovec *parts, size_t count,
		      const struct local_fds *fds, int seconds)
{
	int error;

	while ((error = local_send(lane, parts, count, fds)) == -EAGAIN)
		if (!local_await(lane, POLLOUT, seconds))
			return refuse(ETIMEDOUT, "it takes no more requests; it may be stopped");
	return error;
}

int lane_send(int lane, const struct share_header *header, const void *data,
	      const struct local_fds *fds, int seconds)
{
	static const uint8_t padding[LANE_FIRST_BYTES];
	size_t done = min_u64(header->length, LANE_FIRST_BYTES);
	const struct iovec start[] = {
		{ (void *)header, sizeof(*header) },
		{ (void *)data, done },
		{ (void *)padding, LANE_FIRST_BYTES - done },
	};
	int error = send_piece(lane, start, ARRAY_SIZE(start), fds, seconds);

	for (; !error && done < header->length; done += PIECE) {
		const struct iovec piece = { (uint8_t *)data + done,
					     min_u64(header->length - done, PIECE) };

		error = send_piece(lane, &piece, 1, NULL, seconds);
	}
	return error;
}

int lane_send_refusal(int lane, uint32_t kind, int error)
{
	char reason[SHARE_REASON_MAX] = "";
	const struct share_header header = { .kind = kind,
					     .error = -error,
					     .length = sizeof(reason) };

	snprintf(reason, sizeof(reason), "%s", log_reason());
	return lane_send(lane, &header, reason, NULL, 0);
}

int lane_receive_start(int lane, struct lane_start *start, struct local_fds *fds, int seconds)
{
	return local_receive(lane, &(struct iovec){ start, sizeof(*start) }, 1, fds, seconds);
}

int lane_receive_rest(int lane, const struct lane_start *start, void *data, int seconds)
{
	const size_t length = start->header.length;
	size_t done = min_u64(length, LANE_FIRST_BYTES);
	int error = 0;

	if (done)
		memcpy(data, start->bytes, done);
	for (; !error && done < length; done += PIECE) {
		const struct iovec piece = { (uint8_t *)data + done,
					     min_u64(length - done, PIECE) };
		struct local_fds unwanted;

		error = local_receive(lane, &piece, 1, &unwanted, seconds);
		local_fds_close(&unwanted);
	}
	return error;
}
