/* SPDX-License-Identifier: MIT */
/* Taking the RoCE v2 port on the addresses of a network interface. */
#ifndef MODEL_WIRE_NETDEV_H
#define MODEL_WIRE_NETDEV_H

#include <netinet/in.h>

#include "model/model.h"
#include "util/list.h"
#include "util/local.h"

#define NETDEV_FAMILIES 2

struct netdev_socket {
	int fd;
	bool ipv4;
	uint16_t port; /* 0 unless it is open */
	uint8_t gid[16];
};

struct netdev {
	struct netdev_socket sockets[NETDEV_FAMILIES]; /* one for each family at most, IPv4 first */
	unsigned int socket_count;
	struct list groups; /* a socket for each multicast group that the card is in */
	int group_poll; /* an epoll set of those, whose data point to them; -1 before the first */
	unsigned int index;
	unsigned int mtu; /* the most payload that fits a frame */
	size_t buffer_size; /* of each socket, for packets that have arrived */
	bool segments; /* the kernel can cut one message into several packets */

	/* On a shared address. The connection to its owner is readable once that has gone. */
	char owner[LOCAL_NAME_MAX]; /* "" if there is none */
	int owner_fd;
	unsigned int place;

	/* For netdev_source(). */
	struct netdev_socket sources[NETDEV_FAMILIES][MODEL_PLACES];
};

union netdev_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/*
 * @name is an address of this machine, or an interface: then the first of its addresses that no
 * other card has is taken. Refuses with a message.
 */
int netdev_open(const char *name, struct netdev *netdev);
void netdev_close(struct netdev *netdev);

/* Calls @visit for each address that @name stands for, until it gives other than 0. Gives that. */
int netdev_visit(const char *name, int (*visit)(const uint8_t gid[16], void *argument),
		 void *argument);

/* In place of netdev_open(), for sockets that another process has bound. */
void netdev_init(struct netdev *netdev, unsigned int index);
void netdev_adopt(struct netdev *netdev, const uint8_t gid[16], int fd);

enum netdev_binding { NETDEV_ALONE, NETDEV_BESIDE_OTHERS, NETDEV_ANY_PORT };

/* Gives a plain -errno. */
int netdev_bind(const struct netdev *netdev, const uint8_t gid[16], enum netdev_binding binding,
		struct netdev_socket *socket);

/*
 * The socket from which to send to @place at another address; @socket is that of the RoCE port. A
 * receiver's GRO joins the packets of one flow, and hands them all to the first one's card. So each
 * place has a source port, and thus a flow, of its own.
 */
const struct netdev_socket *netdev_source(struct netdev *netdev, const struct netdev_socket *socket,
					  unsigned int place);

/* Joining a group that the card is in, or leaving one that it is not in, changes nothing. */
int netdev_join(struct netdev *netdev, const uint8_t gid[16]);
void netdev_leave(struct netdev *netdev, const uint8_t gid[16]);

/* Refuses a name that netdev_open() would not know. It takes no address. */
int netdev_check(const char *name);

/* The RoCE v2 port at @gid. Gives the length of the address. */
socklen_t netdev_address(const struct netdev *netdev, const uint8_t gid[16],
			 union netdev_address *address);

/* False for a family other than IPv4 and IPv6. */
bool netdev_gid(const struct sockaddr *address, uint8_t gid[16]);

#endif
