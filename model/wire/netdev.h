/* SPDX-License-Identifier: MIT */
/* Taking the RoCE v2 port on the addresses of a network interface. */
#ifndef MODEL_WIRE_NETDEV_H
#define MODEL_WIRE_NETDEV_H

#include <netinet/in.h>

#include "util/list.h"

struct netdev_socket {
	int fd;
	bool ipv4;
	uint8_t gid[16];
};

struct netdev {
	struct netdev_socket sockets[2]; /* one for each family at most, IPv4 first */
	unsigned int socket_count;
	struct list groups; /* a socket for each multicast group that the card is in */
	int group_poll; /* an epoll set of those, whose data point to them; -1 before the first */
	unsigned int index;
	unsigned int mtu; /* the most payload that fits a frame */
	size_t buffer_size; /* of each socket, for packets that have arrived */
	bool segments; /* the kernel can cut one message into several packets */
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
