/* SPDX-License-Identifier: MIT */
/* The client's side of the hello, and its lanes. Nothing here calls malloc: the pager comes here.
 */
#include "share/link.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "hca/cancel.h"
#include "util/fd.h"
#include "util/log.h"

static int greet(int socket, enum share_purpose purpose, int seconds)
{
	struct share_hello hello = { .purpose = purpose };
	struct share_answer answer;
	struct local_fds unwanted = { 0 };
	int error;

	share_own_version(&hello.version);
	error = local_send(socket, &(struct iovec){ &hello, sizeof(hello) }, 1, NULL);

	/* An owner that has no room for us says so, and hangs up, without waiting for the hello. */
	if (!error || error == -ECONNRESET)
		error = local_receive(socket, &(struct iovec){ &answer, sizeof(answer) }, 1,
				      &unwanted, seconds);
	local_fds_close(&unwanted);

	/* An owner that could not open the card, or is ending, answers nobody. */
	if (error == -ECONNRESET)
		return -ENOENT;
	error = error ?: share_check_answer(&answer);
	return error || !answer.error ? error : refuse(answer.error, "%s", answer.reason);
}

int link_dial(const char *name)
{
	int socket;

	/* Most cards are not shared, and that is nothing to trace. */
	if (access(name, F_OK))
		return -ENOENT;

	/* The file may be what a killed owner left, or what another user put there. */
	socket = local_connect(name);
	if (socket == -ECONNREFUSED || socket == -EACCES || socket == -EPROTOTYPE)
		return -ENOENT;
	return socket;
}

int link_connect(const char *name, enum share_purpose purpose, int seconds)
{
	const int socket = link_dial(name);
	int error;

	if (socket < 0)
		return socket;
	error = greet(socket, purpose, seconds);
	if (error)
		fd_close(socket);
	return error ?: socket;
}

/* Gives 0 if the owner replied at all, with its verdict in *@result. */
static int await_reply(int lane, const struct share_header *request, const struct call *call,
		       int seconds, int *result)
{
	struct local_fds fds;
	struct lane_start reply;
	int error = lane_receive_start(lane, &reply, &fds, seconds)
			    ?: share_check_reply(request, &reply.header);

	*result = 0;
	if (!error && reply.header.error)
		*result = refuse(reply.header.error, "%.*s", SHARE_REASON_MAX, reply.bytes);
	else if (!error)
		error = lane_receive_rest(lane, &reply, call->out, seconds);
	if (!error && !*result && call->fds)
		*call->fds = fds;
	else
		local_fds_close(&fds);
	return error;
}

/* Returns our end. */
static int make_lane(struct link *link)
{
	struct share_lane_offer offer = { 0 };
	struct local_fds theirs = { .count = 1 };
	int ends[2], error, result;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return refuse(errno, "cannot make a socket: %s", strerror(errno));
	ends[0] = fd_keep(ends[0]);
	theirs.fd[0] = ends[1];
	error = local_send(link->socket, &(struct iovec){ &offer, sizeof(offer) }, 1, &theirs);
	local_fds_close(&theirs);
	error = error ?: await_reply(ends[0], &(struct share_header){ 0 }, &(struct call){ 0 },
				     link->patience, &result) ?: result;
	if (!error)
		return ends[0];
	fd_close(ends[0]);

	/* The kernel closes a descriptor that its receiver has no room for. */
	if (error == -ECONNRESET)
		return refuse(ECONNRESET, "it has gone, or " SHARE_NO_DESCRIPTORS);
	return error;
}

/* Drops the lock meanwhile. After a failure we make do with the lanes that there are. */
static int add_lane(struct link *link)
{
	int lane;

	link->adding = true;
	pthread_mutex_unlock(&link->lock);
	lane = make_lane(link);
	pthread_mutex_lock(&link->lock);
	link->adding = false;
	if (lane < 0) {
		link->most_lanes = link->lane_count;
		return lane;
	}
	link->lanes[link->lane_count] = lane;
	link->vacant |= 1U << link->lane_count++;
	return 0;
}

/* Whoever has a lane waits with a deadline, so this ends too. */
static unsigned int take_lane(struct link *link)
{
	unsigned int index;

	pthread_mutex_lock(&link->lock);
	while (!link->vacant) {
		if (!link->adding && !link->broken && link->lane_count < link->most_lanes)
			add_lane(link);
		else
			pthread_cond_wait(&link->vacancy, &link->lock);
	}
	index = __builtin_ctz(link->vacant);
	link->vacant &= ~(1U << index);
	pthread_mutex_unlock(&link->lock);
	return index;
}

static void put_lane(struct link *link, unsigned int index)
{
	pthread_mutex_lock(&link->lock);
	link->vacant |= 1U << index;
	pthread_cond_signal(&link->vacancy);
	pthread_mutex_unlock(&link->lock);
}

int link_call(struct link *link, const struct call *call)
{
	hold_cancellation();
	const struct share_header request = { .kind = call->kind,
					      .length = call->inlen,
					      .reply_length = call->outlen };
	const unsigned int index = take_lane(link);
	const int lane = link->lanes[index];
	int result = 0, error = link->broken ? refuse(EIO, "it no longer answers") : 0;

	error = error ?: lane_send(lane, &request, call->in, NULL, link->patience);
	error = error ?: await_reply(lane, &request, call, link->patience, &result);
	if (error)
		link->broken = true;
	put_lane(link, index);
	return error ?: result;
}

int link_open(struct link *link, int socket, int seconds)
{
	int error;

	*link = (struct link){ .socket = socket,
			       .patience = seconds,
			       .most_lanes = SHARE_MOST_LANES };
	pthread_mutex_init(&link->lock, NULL);
	pthread_cond_init(&link->vacancy, NULL);
	pthread_mutex_lock(&link->lock);
	error = add_lane(link);
	pthread_mutex_unlock(&link->lock);
	return error;
}

void link_abandon(struct link *link)
{
	while (link->lane_count)
		fd_close(link->lanes[--link->lane_count]);
	fd_close(link->socket);
}

void link_close(struct link *link)
{
	/* A child that did not come from fork() may have a copy, which would keep us attached. */
	if (fd_is_kept(link->socket))
		shutdown(link->socket, SHUT_RDWR);
	link_abandon(link);
	pthread_cond_destroy(&link->vacancy);
	pthread_mutex_destroy(&link->lock);
}
