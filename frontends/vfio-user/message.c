/* SPDX-License-Identifier: MIT */
/* Cuts the stream into messages, and gathers the descriptors that come with them. */
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "frontends/vfio-user/client.h"
#include "util/clock.h"
#include "util/log.h"

/* For the rest of a message that has begun, or for room to reply. QEMU waits as long for us. */
#define PATIENCE_S 5

/* After a call that failed: returns 0 if it should be made again. */
static int await(int socket, short event, uint64_t deadline)
{
	struct pollfd wanted = { .fd = socket, .events = event };
	uint64_t now = clock_now();

	if (errno != EAGAIN && errno != EINTR)
		return refuse(EPIPE, "the client vanished: %s", strerror(errno));
	if (now >= deadline)
		return refuse(ETIMEDOUT, "the client %s for %d s",
			      event == POLLIN ? "left a message unfinished" : "took no replies",
			      PATIENCE_S);
	poll(&wanted, 1, (int)div_round_up(deadline - now, NS_PER_MS));
	return 0;
}

static void keep_fds(struct stream *stream, struct msghdr *header)
{
	stream->fds_lost = header->msg_flags & MSG_CTRUNC;
	for (struct cmsghdr *item = CMSG_FIRSTHDR(header); item; item = CMSG_NXTHDR(header, item)) {
		if (item->cmsg_level != SOL_SOCKET || item->cmsg_type != SCM_RIGHTS)
			continue;
		for (size_t at = 0; CMSG_LEN(at) < item->cmsg_len; at += sizeof(int)) {
			int fd;

			memcpy(&fd, CMSG_DATA(item) + at, sizeof(fd));
			if (stream->fd_count < MESSAGE_MAX_FDS) {
				stream->fds[stream->fd_count++] = fd;
			} else {
				close(fd);
				stream->fds_lost = true;
			}
		}
	}
}

/* Fills a stream that is empty. Returns as recvmsg(). */
static ssize_t read_ahead(struct client *client, int flags)
{
	struct stream *stream = &client->stream;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(stream->fds))];
	struct iovec room = { stream->bytes, sizeof(stream->bytes) };
	struct msghdr header = { .msg_iov = &room,
				 .msg_iovlen = 1,
				 .msg_control = control,
				 .msg_controllen = sizeof(control) };
	const ssize_t got = recvmsg(client->socket, &header, flags | MSG_CMSG_CLOEXEC);

	if (got > 0) {
		stream->taken = 0;
		stream->length = (size_t)got;
		keep_fds(stream, &header);
	}
	return got;
}

bool stream_await(struct client *client)
{
	return stream_has_bytes(&client->stream) || read_ahead(client, 0) > 0;
}

void stream_discard(struct stream *stream)
{
	while (stream->fd_count)
		close(stream->fds[--stream->fd_count]);
	stream->taken = stream->length = 0;
}

static int hand_over_fds(struct stream *stream, struct message *message)
{
	if (stream->fds_lost || stream->fd_count > MESSAGE_MAX_FDS - message->fd_count)
		return refuse(EPROTO, "a message came with more than %d descriptors",
			      MESSAGE_MAX_FDS);
	memcpy(message->fds + message->fd_count, stream->fds, stream->fd_count * sizeof(int));
	message->fd_count += stream->fd_count;
	stream->fd_count = 0;
	return 0;
}

/* Returns how many bytes came before the end of the stream. */
static ssize_t receive(struct client *client, void *data, size_t length, uint64_t deadline)
{
	struct stream *stream = &client->stream;
	size_t done = 0;
	int error = 0;

	while (!error && done < length) {
		const size_t part = min_u64(length - done, stream->length - stream->taken);

		if (part) {
			memcpy((char *)data + done, stream->bytes + stream->taken, part);
			stream->taken += part;
			done += part;
			if (!stream_has_bytes(stream))
				error = hand_over_fds(stream, &client->message);
		} else {
			const ssize_t got = read_ahead(client, MSG_DONTWAIT);

			if (!got)
				break;
			if (got < 0)
				error = await(client->socket, POLLIN, deadline);
		}
	}
	return error ?: (ssize_t)done;
}

int message_receive(struct client *client)
{
	const uint64_t deadline = clock_now() + PATIENCE_S * NS_PER_S;
	struct message *message = &client->message;
	struct vfio_user_header *header = &message->header;
	ssize_t got = receive(client, header, sizeof(*header), deadline);

	if (got <= 0)
		return (int)got;
	if ((size_t)got < sizeof(*header))
		return refuse(EPIPE, "the client vanished in the middle of a message");
	if (header->size < sizeof(*header) ||
	    header->size > sizeof(*header) + sizeof(message->body))
		return refuse(EPROTO, "a message says that it has %u bytes, not %zu to %zu",
			      header->size, sizeof(*header),
			      sizeof(*header) + sizeof(message->body));
	if (header->flags & VFIO_USER_TYPE_MASK)
		return refuse(EPROTO, "a message is of type %u, not a command",
			      header->flags & VFIO_USER_TYPE_MASK);

	message->length = header->size - sizeof(*header);
	got = receive(client, &message->body, message->length, deadline);
	if (got >= 0 && (size_t)got < message->length)
		return refuse(EPIPE, "the client vanished in the middle of a message");
	return got < 0 ? (int)got : 1;
}

static void skip(struct iovec *part, size_t *bytes)
{
	size_t taken = min_u64(*bytes, part->iov_len);

	part->iov_base = (char *)part->iov_base + taken;
	part->iov_len -= taken;
	*bytes -= taken;
}

int message_reply(int socket, struct message *message, int error)
{
	const uint64_t deadline = clock_now() + PATIENCE_S * NS_PER_S;
	struct vfio_user_header *header = &message->header;
	struct iovec parts[] = { { header, sizeof(*header) },
				 { &message->body, error ? 0 : message->length } };
	const struct msghdr reply = { .msg_iov = parts, .msg_iovlen = ARRAY_SIZE(parts) };

	if (header->flags & VFIO_USER_NO_REPLY)
		return 0;
	header->size = parts[0].iov_len + parts[1].iov_len;
	header->flags = VFIO_USER_TYPE_REPLY | (error ? VFIO_USER_ERROR : 0);
	header->error = (uint32_t)-error;

	while (parts[0].iov_len || parts[1].iov_len) {
		ssize_t result = sendmsg(socket, &reply, MSG_DONTWAIT | MSG_NOSIGNAL);
		size_t sent = result < 0 ? 0 : (size_t)result;
		int failure = result < 0 ? await(socket, POLLOUT, deadline) : 0;

		if (failure)
			return failure;
		skip(&parts[0], &sent);
		skip(&parts[1], &sent);
	}
	return 0;
}

void message_close_fds(struct message *message)
{
	while (message->fd_count)
		close(message->fds[--message->fd_count]);
}
