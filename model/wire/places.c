/* SPDX-License-Identifier: MIT */
/*
 * The sockets of an address are one SO_REUSEPORT group, in which a classic BPF program chooses by
 * index; that needs no privilege. Linux renumbers a group when a member closes
 * (__reuseport_detach_sock()), so the owner keeps every socket open and lends duplicates.
 */
#include "model/wire/places.h"

#include <linux/filter.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "model/wire/frame.h"
#include "model/wire/sys.h"
#include "util/clock.h"
#include "util/heap.h"
#include "util/inet.h"
#include "util/log.h"
#include "util/service.h"

/* A client that has just closed its card may ask again before its departure is noticed. */
#define VACANCY_PATIENCE NS_PER_S

/* More than a socket's buffer holds. */
#define MOST_STALE_MESSAGES 16384

struct places {
	struct netdev netdev; /* with the sockets of place 0 */
	struct netdev_socket sockets[MODEL_PLACES][NETDEV_FAMILIES];
	struct service *services[NETDEV_FAMILIES];

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t vacated;
	bool taken[MODEL_PLACES];
	unsigned int latest;
};

/* The sockets come with it. */
struct offer {
	uint32_t place, index, mtu;
	uint8_t gids[NETDEV_FAMILIES][16];
};

struct tenant {
	bool has_place;
	unsigned int place;
};

/* Abstract names belong to a network namespace, as addresses do. */
static void name_owner(const uint8_t gid[16], char name[LOCAL_NAME_MAX])
{
	char text[INET_TEXT_MAX];

	snprintf(name, LOCAL_NAME_MAX, "@bareverbs.%u.%.48s", geteuid(), inet_format(gid, text));
}

/* Clients' go in rotation, so that a packet for a card that has gone rarely meets another. */
static int next_vacancy(struct places *places, pid_t pid)
{
	if (pid == getpid())
		return places->taken[0] ? -1 : 0;
	for (unsigned int i = 0; i < PLACES_MOST_CLIENTS; i++) {
		places->latest = places->latest % PLACES_MOST_CLIENTS + 1;
		if (!places->taken[places->latest])
			return (int)places->latest;
	}
	return -1;
}

/* -1 if there is none. */
static int take_place(struct places *places, pid_t pid)
{
	const struct timespec deadline = clock_timespec(clock_now() + VACANCY_PATIENCE);
	int place;

	pthread_mutex_lock(&places->lock);
	while ((place = next_vacancy(places, pid)) < 0 &&
	       !pthread_cond_clockwait(&places->vacated, &places->lock, CLOCK_MONOTONIC, &deadline))
		;
	if (place >= 0)
		places->taken[place] = true;
	pthread_mutex_unlock(&places->lock);
	return place;
}

/* Peers may go on sending to a card that has gone. Its successor enlarges the buffer again. */
static void vacate(const struct netdev_socket *socket)
{
	setsockopt(socket->fd, SOL_SOCKET, SO_RCVBUF, &(int){ 0 }, sizeof(int));
	for (unsigned int i = 0; i < MOST_STALE_MESSAGES && recv(socket->fd, NULL, 0, 0) >= 0; i++)
		;
}

static int lend(struct service_client *client, struct service_call *call)
{
	struct places *places = client->opaque;
	struct tenant *tenant = client->state;
	struct offer *offer = call->reply;
	const int place = tenant->has_place ? (int)tenant->place : take_place(places, client->pid);

	if (place < 0)
		return refuse(EUSERS,
			      "the shared address has %d cards, which is the limit; "
			      "share a second address for the rest",
			      PLACES_MOST_CLIENTS);
	*tenant = (struct tenant){ true, place };
	*offer = (struct offer){ place, places->netdev.index, places->netdev.mtu, { { 0 } } };
	for (unsigned int i = 0; i < places->netdev.socket_count; i++) {
		const struct netdev_socket *socket = &places->sockets[place][i];

		vacate(socket);
		memcpy(offer->gids[i], socket->gid, sizeof(socket->gid));
		call->reply_fds.fd[call->reply_fds.count++] = socket->fd;
	}
	return 0;
}

static void take_back(struct service_client *client)
{
	struct places *places = client->opaque;
	const struct tenant *tenant = client->state;

	if (!tenant->has_place)
		return;
	for (unsigned int i = 0; i < places->netdev.socket_count; i++)
		vacate(&places->sockets[tenant->place][i]);
	pthread_mutex_lock(&places->lock);
	places->taken[tenant->place] = false;
	pthread_cond_broadcast(&places->vacated);
	pthread_mutex_unlock(&places->lock);
}

static const struct service_type lending = {
	.suffix = "",
	.version = 1,
	.request_size = 1, /* it says nothing */
	.reply_size = sizeof(struct offer),
	.state_size = sizeof(struct tenant),
	.serve = lend,
	.depart = take_back,
};

/* The program sees a datagram from its UDP payload on. One that is too short gives 0. */
static int steer(int fd)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, FRAME_QPN_OFFSET),
		BPF_STMT(BPF_ALU | BPF_AND | BPF_K, FRAME_QPN_MASK),
		BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, MODEL_PLACE_SHIFT),
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, MODEL_PLACES, 1, 0),
		BPF_STMT(BPF_RET | BPF_A, 0),
		BPF_STMT(BPF_RET | BPF_K, 0),
	};
	const struct sock_fprog program = { ARRAY_SIZE(code), code };

	return setsockopt(fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof(program))
		       ? -errno
		       : 0;
}

/* The first socket was bound alone, which has shown that the port was free. */
static int share_address(struct places *places, unsigned int family)
{
	const struct netdev_socket *first = &places->netdev.sockets[family];
	char text[INET_TEXT_MAX];
	int error = 0;

	places->sockets[0][family] = *first;
	if (setsockopt(first->fd, SOL_SOCKET, SO_REUSEPORT, &(int){ 1 }, sizeof(int)))
		error = -errno;
	for (unsigned int place = 1; !error && place < MODEL_PLACES; place++)
		error = netdev_bind(&places->netdev, first->gid, NETDEV_BESIDE_OTHERS,
				    &places->sockets[place][family]);
	error = error ?: steer(first->fd);
	if (error)
		return refuse(-error, "cannot bind %d sockets to UDP port %d of %s: %s",
			      MODEL_PLACES, ROCE_UDP_PORT, inet_format(first->gid, text),
			      strerror(-error));
	return 0;
}

/* Gives 1 with a connection to the address's owner in *@argument, or 0 if this user has none. */
static int find_owner(const uint8_t gid[16], void *argument)
{
	char name[LOCAL_NAME_MAX];
	int *socket = argument;

	name_owner(gid, name);
	*socket = service_connect(&lending, name);
	if (*socket == -ECONNREFUSED || *socket == -EACCES)
		return 0;
	return *socket < 0 ? *socket : 1;
}

int places_open(const char *name, struct places **result)
{
	struct places *places;
	int socket, error = netdev_visit(name, find_owner, &socket);

	if (error > 0) {
		sys_close(socket);
		return refuse(EADDRINUSE, "%s is shared already; programs attach by themselves",
			      name);
	}
	if (error)
		return error;
	places = heap_alloc(sizeof(*places));
	if (!places)
		return refuse(ENOMEM, "out of memory");
	pthread_mutex_init(&places->lock, NULL);
	pthread_cond_init(&places->vacated, NULL);
	error = netdev_open(name, &places->netdev);
	for (unsigned int i = 0; !error && i < places->netdev.socket_count; i++)
		error = share_address(places, i);
	for (unsigned int i = 0; !error && i < places->netdev.socket_count; i++) {
		char owner[LOCAL_NAME_MAX];

		name_owner(places->netdev.sockets[i].gid, owner);
		error = service_start(&lending, owner, places, &places->services[i]);
	}
	if (error)
		places_close(places);
	else
		*result = places;
	return error;
}

void places_owner(const struct places *places, char name[LOCAL_NAME_MAX])
{
	name_owner(places->netdev.sockets[0].gid, name);
}

void places_close(struct places *places)
{
	for (unsigned int i = 0; i < NETDEV_FAMILIES; i++)
		service_stop(places->services[i]);
	for (unsigned int place = 1; place < MODEL_PLACES; place++)
		for (unsigned int i = 0; i < NETDEV_FAMILIES; i++)
			if (places->sockets[place][i].port)
				sys_close(places->sockets[place][i].fd);
	netdev_close(&places->netdev);
	pthread_cond_destroy(&places->vacated);
	pthread_mutex_destroy(&places->lock);
	heap_free(places);
}

static int borrow(int socket, struct netdev *netdev)
{
	static const uint8_t none[16];
	struct offer offer = { 0 };
	struct service_call call = { .request = &(char){ 0 }, .reply = &offer };
	int error = service_call(&lending, socket, &call);

	if (!error && (offer.place >= MODEL_PLACES || offer.mtu > MODEL_PACKET_MAX || !offer.mtu))
		error = refuse(EPROTO, "the owner of the address made an offer that is nonsense");
	if (!error && call.reply_fds.count != 1U + !!memcmp(offer.gids[1], none, sizeof(none)))
		error = refuse(EMFILE, "no descriptor is left for the shared address's sockets");
	if (error) {
		local_fds_close(&call.reply_fds);
		sys_close(socket);
		return error;
	}
	netdev_init(netdev, offer.index);
	netdev->mtu = offer.mtu;
	netdev->place = offer.place;
	netdev->owner_fd = socket;
	name_owner(offer.gids[0], netdev->owner);
	for (unsigned int i = 0; i < call.reply_fds.count; i++)
		netdev_adopt(netdev, offer.gids[i], call.reply_fds.fd[i]);
	return 0;
}

int places_join_or_open(const char *name, struct netdev *netdev)
{
	int socket;
	const int found = netdev_visit(name, find_owner, &socket);

	return found < 0 ? found : found ? borrow(socket, netdev) : netdev_open(name, netdev);
}
