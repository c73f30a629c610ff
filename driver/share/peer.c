/* SPDX-License-Identifier: MIT */
/*
 * The owner's threads for one client: one for its connection, and one for each lane. They wait for
 * the client with no lock and no command slot held, so a client that is stopped holds nobody up.
 */
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "hca/health.h"
#include "share/owner.h"
#include "util/fd.h"
#include "util/heap.h"
#include "util/log.h"
#include "util/thread.h"

#define FOR_EVER (-1)

static int send_message(struct peer *peer, void *message, size_t size, const struct local_fds *fds)
{
	return local_send(peer->socket, &(struct iovec){ message, size }, 1, fds);
}

/* A client that is refused for the card's death must find the notice there, whoever sends it. */
void peer_tell_death(struct peer *peer)
{
	struct share_owner *owner = peer->owner;
	struct share_notice notice = { "" };

	if (!hca_dead(owner->hca))
		return;
	snprintf(notice.cause, sizeof(notice.cause), "%s",
		 owner->stopping ? "its owner, `bareverbs share`, has ended"
				 : health_cause(owner->hca));
	pthread_mutex_lock(&owner->lock);
	if (!peer->told)
		send_message(peer, &notice, sizeof(notice), NULL);
	peer->told = true;
	pthread_mutex_unlock(&owner->lock);
}

void peer_relay(struct peer *peer, struct relay *relay, const struct prm_eqe *eqe, uint64_t subject)
{
	if (relay->socket >= 0 && relay_send(relay, eqe, subject))
		eventfd_write(peer->wake, 1);
}

/* Fails only if the lane is of no more use. */
static int answer(struct peer_lane *lane, const struct lane_start *start, void *in, void *out)
{
	const struct share_header *header = &start->header;
	const struct share_header reply = { .kind = header->kind, .length = header->reply_length };
	struct request request = {
		lane->peer, in, out, header->length, header->reply_length, { 0 }
	};
	int error = lane_receive_rest(lane->socket, start, in, FOR_EVER);

	if (error)
		return error;
	error = request_serve(header->kind, &request);
	if (!error)
		return lane_send(lane->socket, &reply, out, &request.fds, FOR_EVER);
	if (error == -ETIMEDOUT)
		lane->peer->was_late = true;
	peer_tell_death(lane->peer);
	return lane_send_refusal(lane->socket, header->kind, error);
}

static int serve_next(struct peer_lane *lane)
{
	struct local_fds unwanted;
	struct lane_start start;
	void *in = NULL, *out = NULL;
	int error = lane_receive_start(lane->socket, &start, &unwanted, FOR_EVER);

	local_fds_close(&unwanted);
	if (error)
		return error;
	error = share_check_request(&start.header);
	if (!error) {
		in = heap_alloc(start.header.length + 1);
		out = heap_alloc(start.header.reply_length + 1);
		error = in && out ? 0 : refuse(ENOMEM, "the owner is out of memory");
	}
	if (error)
		lane_send_refusal(lane->socket, start.header.kind, error);
	else
		error = answer(lane, &start, in, out);
	heap_free(in);
	heap_free(out);
	return error;
}

static void *run_lane(void *argument)
{
	struct peer_lane *lane = argument;
	int error = lane_send(lane->socket, &(struct share_header){ 0 }, NULL, NULL, 0);

	while (!error)
		error = serve_next(lane);
	shutdown(lane->socket, SHUT_RDWR);
	return NULL;
}

/* Anything else might not wake its thread when it is shut down. */
static bool is_lane(int fd)
{
	int type = 0;

	getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof(type) });
	return type == SOCK_SEQPACKET;
}

static void add_lane(struct peer *peer, int socket)
{
	struct peer_lane *lane = &peer->lanes[peer->lane_count];
	int error;

	if (peer->lane_count == SHARE_MOST_LANES) {
		error = refuse(ENOSPC, "a client has %d lanes at most", SHARE_MOST_LANES);
	} else {
		*lane = (struct peer_lane){ .peer = peer, .socket = socket };
		error = thread_start(&lane->thread, "bareverbs-lane", run_lane, lane);
	}
	if (!error) {
		peer->lane_count++;
		return;
	}
	lane_send_refusal(socket, 0, error);
	fd_close(socket);
}

/* What makes no sense is dropped. To hang up would tell the client that the owner has died. */
static void take_offer(struct peer *peer)
{
	struct share_lane_offer offer;
	struct local_fds fds;

	if (!local_receive(peer->socket, &(struct iovec){ &offer, sizeof(offer) }, 1, &fds, 1) &&
	    fds.count == 1 && is_lane(fds.fd[0]))
		add_lane(peer, fds.fd[0]);
	else
		local_fds_close(&fds);
}

/*
 * Until the client hangs up or ends, or the owner stops. A child of the client's that has not come
 * from fork() may keep the connection open, so the process is watched too, where it can be seen.
 */
static void attend(struct peer *peer)
{
	enum { CONNECTION, PROCESS, WAKE, ALARM, EVENTS, FAULTS };
	struct share_owner *owner = peer->owner;
	struct pollfd fds[] = {
		[CONNECTION] = { .fd = peer->socket, .events = POLLIN | POLLRDHUP },
		[PROCESS] = { .fd = fd_keep((int)syscall(SYS_pidfd_open, peer->pid, 0)),
			      .events = POLLIN },
		[WAKE] = { .fd = peer->wake, .events = POLLIN },
		[ALARM] = { .fd = health_alarm_fd(owner->hca), .events = POLLIN },
		[EVENTS] = { .fd = -1, .events = POLLOUT },
		[FAULTS] = { .fd = -1, .events = POLLOUT },
	};
	eventfd_t count;

	for (;;) {
		poll(fds, ARRAY_SIZE(fds), FOR_EVER);
		if (fds[CONNECTION].revents & ~POLLIN || fds[PROCESS].revents)
			break;
		if (fds[CONNECTION].revents)
			take_offer(peer);
		if (fds[WAKE].revents)
			eventfd_read(peer->wake, &count);
		if (fds[ALARM].revents) {
			peer_tell_death(peer);
			fds[ALARM].fd = -1;
		}
		pthread_mutex_lock(&owner->lock);
		relay_flush(&peer->events);
		relay_flush(&peer->faults);
		fds[EVENTS].fd = relay_is_behind(&peer->events) ? peer->events.socket : -1;
		fds[FAULTS].fd = relay_is_behind(&peer->faults) ? peer->faults.socket : -1;
		pthread_mutex_unlock(&owner->lock);
	}
	peer_tell_death(peer);
	fd_close(fds[PROCESS].fd);
}

static void end_lanes(struct peer *peer)
{
	for (unsigned int i = 0; i < peer->lane_count; i++)
		shutdown(peer->lanes[i].socket, SHUT_RDWR);
	for (unsigned int i = 0; i < peer->lane_count; i++) {
		pthread_join(peer->lanes[i].thread, NULL);
		fd_close(peer->lanes[i].socket);
	}
}

int peer_answer(int socket, int error)
{
	struct share_answer message = { .error = -error };

	share_own_version(&message.version);
	if (error)
		snprintf(message.reason, sizeof(message.reason), "%s",
			 error == -EMFILE ? SHARE_NO_DESCRIPTORS : log_reason());
	return local_send(socket, &(struct iovec){ &message, sizeof(message) }, 1, NULL) ?: error;
}

/* With the lock held. */
static int admit(struct peer *peer, struct local_fds *fds)
{
	struct share_owner *owner = peer->owner;

	if (owner->stopping)
		return refuse(ESHUTDOWN, "it is ending");
	if (hca_dead(owner->hca))
		return refuse(
			EIO, "the card has failed, and is reset once its %u clients have closed it",
			owner->client_count);
	if (owner->client_count == SHARE_MOST_CLIENTS)
		return refuse(
			EUSERS,
			"it has %d clients, which is the limit; use another function of the card",
			SHARE_MOST_CLIENTS);
	fds->fd[SHARE_FD_EVENTS] = relay_open(&peer->events);
	if (fds->fd[SHARE_FD_EVENTS] < 0)
		return fds->fd[SHARE_FD_EVENTS];
	fds->fd[SHARE_FD_FAULTS] = relay_open(&peer->faults);
	if (fds->fd[SHARE_FD_FAULTS] < 0)
		return fds->fd[SHARE_FD_FAULTS];
	peer->admitted = true;
	owner->client_count++;
	return 0;
}

static int welcome(struct peer *peer)
{
	struct share_owner *owner = peer->owner;
	struct bus *bus = owner->hca->bus;
	struct local_fds fds = { SHARE_WELCOME_FDS,
				 { [SHARE_FD_EVENTS] = -1, [SHARE_FD_FAULTS] = -1 } };
	struct share_welcome message;
	int error;

	pthread_mutex_lock(&owner->lock);
	error = admit(peer, &fds);
	pthread_mutex_unlock(&owner->lock);
	error = peer_answer(peer->socket,
			    error ?: pool_take(owner, &peer->vector, &fds.fd[SHARE_FD_INTERRUPT]));
	if (!error) {
		memset(&message, 0, sizeof(message));
		hca_read_facts(owner->hca, &message.facts);
		message.page_size = bus->page_size;
		message.vectors = bus->vectors;
		message.mapping_limit = bus->mapping_limit;
		message.vector = peer->vector;
		vfio_descriptors(bus, &fds.fd[SHARE_FD_CONTAINER], &fds.fd[SHARE_FD_DEVICE]);
		error = send_message(peer, &message, sizeof(message), &fds);
	}
	fd_close(fds.fd[SHARE_FD_EVENTS]);
	fd_close(fds.fd[SHARE_FD_FAULTS]);
	return error;
}

static void send_status(struct peer *peer)
{
	struct share_owner *owner = peer->owner;
	struct share_status status = { .owner = getpid() };

	pthread_mutex_lock(&owner->lock);
	list_for_each(other, &owner->peers, struct peer, link)
		if (other->admitted)
			status.clients[status.client_count++] = other->pid;
	pthread_mutex_unlock(&owner->lock);
	if (!peer_answer(peer->socket, 0))
		send_message(peer, &status, sizeof(status), NULL);
}

static void converse(struct peer *peer)
{
	struct local_fds unwanted;
	struct share_hello hello;
	int error = local_receive(peer->socket, &(struct iovec){ &hello, sizeof(hello) }, 1,
				  &unwanted, FOR_EVER);

	local_fds_close(&unwanted);
	error = error ?: share_check_hello(&hello);
	if (error) {
		peer_answer(peer->socket, error);
	} else if (hello.purpose == SHARE_TO_QUERY) {
		send_status(peer);
	} else if (!welcome(peer)) {
		attend(peer);
		end_lanes(peer);
		peer_evict(peer);
	}
}

static void *run_peer(void *argument)
{
	struct peer *peer = argument;
	struct share_owner *owner = peer->owner;

	converse(peer);
	peer_reclaim(peer);
	pthread_mutex_lock(&owner->lock);
	owner->client_count -= peer->admitted;
	peer->admitted = false;
	pthread_mutex_unlock(&owner->lock);
	peer->ended = true;
	eventfd_write(owner->wake, 1);
	return NULL;
}

static void release(struct peer *peer)
{
	struct share_owner *owner = peer->owner;

	pthread_mutex_lock(&owner->lock);
	list_remove(&peer->link);
	pthread_mutex_unlock(&owner->lock);
	owner->peer_count--;
	fd_close(peer->socket);
	fd_close(peer->wake);
	pthread_rwlock_destroy(&peer->presence);
	heap_free(peer);
}

int peer_start(struct share_owner *owner, int socket, pid_t pid)
{
	struct peer *peer = heap_alloc(sizeof(*peer));
	int error;

	if (!peer) {
		error = peer_answer(socket, refuse(ENOMEM, "it is out of memory"));
		fd_close(socket);
		return error;
	}
	*peer = (struct peer){ .owner = owner, .pid = pid, .socket = socket, .vector = -1 };
	pthread_rwlock_init(&peer->presence, NULL);
	list_init(&peer->holdings);
	relay_init(&peer->events);
	relay_init(&peer->faults);
	pthread_mutex_lock(&owner->lock);
	list_append(&owner->peers, &peer->link);
	pthread_mutex_unlock(&owner->lock);
	owner->peer_count++;

	peer->wake = fd_keep(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	error = peer->wake < 0 ? refuse(errno, "cannot make an eventfd: %s", strerror(errno))
			       : thread_start(&peer->thread, "bareverbs-peer", run_peer, peer);
	if (error) {
		peer_answer(peer->socket, error);
		release(peer);
	}
	return error;
}

void peer_free(struct peer *peer)
{
	pthread_join(peer->thread, NULL);
	release(peer);
}
