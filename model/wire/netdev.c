/* SPDX-License-Identifier: MIT */
/* From the name that a user gives to bound sockets. */
#include "model/wire/netdev.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#include "model/wire/frame.h"
#include "model/wire/sys.h"
#include "util/heap.h"
#include "util/inet.h"
#include "util/log.h"

#define SOCKET_BUFFER (4 * MIB)

/* IPv6, UDP, the longest transport headers and the ICRC, as Linux's own RoCE drivers reckon. */
#define FRAME_OVERHEAD 96
#define MTU_LEAST 256
#define MTU_MOST 4096

/* In the order of preference. */
enum address_kind { ADDRESS_IPV4, ADDRESS_IPV6, ADDRESS_LINK_LOCAL };

static const struct {
	int family, level, name, value;
} options[] = {
	/* Without fragments, Linux numbers an unconnected socket's packets as the ICRC expects. */
	{ AF_INET, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO },
	{ AF_INET, IPPROTO_IP, IP_RECVTOS, 1 },
	{ AF_INET, IPPROTO_IP, IP_RECVTTL, 1 },
	{ AF_INET6, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO },
	{ AF_INET6, IPPROTO_IPV6, IPV6_RECVTCLASS, 1 },
	{ AF_INET6, IPPROTO_IPV6, IPV6_RECVHOPLIMIT, 1 },
	{ AF_INET6, IPPROTO_UDP, UDP_NO_CHECK6_RX, 1 }, /* cards send no UDP checksum */
};

socklen_t netdev_address(const struct netdev *netdev, const uint8_t gid[16],
			 union netdev_address *address)
{
	if (inet_is_ipv4(gid)) {
		address->v4 = (struct sockaddr_in){ .sin_family = AF_INET,
						    .sin_port = htons(ROCE_UDP_PORT) };
		memcpy(&address->v4.sin_addr, gid + INET_IPV4_OFFSET, sizeof(address->v4.sin_addr));
		return sizeof(address->v4);
	}
	address->v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6,
					     .sin6_port = htons(ROCE_UDP_PORT),
					     .sin6_scope_id = netdev->index };
	memcpy(&address->v6.sin6_addr, gid, sizeof(address->v6.sin6_addr));
	return sizeof(address->v6);
}

bool netdev_gid(const struct sockaddr *address, uint8_t gid[16])
{
	if (address && address->sa_family == AF_INET)
		inet_from_ipv4(gid, &((const struct sockaddr_in *)address)->sin_addr);
	else if (address && address->sa_family == AF_INET6)
		memcpy(gid, &((const struct sockaddr_in6 *)address)->sin6_addr, 16);
	else
		return false;
	return true;
}

static bool set_option(int fd, int level, int name, int value)
{
	return !setsockopt(fd, level, name, &value, sizeof(value));
}

static void enlarge(int fd, int with_privilege, int without)
{
	if (!set_option(fd, SOL_SOCKET, with_privilege, SOCKET_BUFFER))
		set_option(fd, SOL_SOCKET, without, SOCKET_BUFFER);
}

/* None of these is needed, but each makes it faster. */
static void tune(struct netdev *netdev, int fd)
{
	socklen_t length = sizeof(int);
	int size = 0;

	enlarge(fd, SO_RCVBUFFORCE, SO_RCVBUF);
	enlarge(fd, SO_SNDBUFFORCE, SO_SNDBUF);
	getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &size, &length);
	netdev->buffer_size = (size_t)size;
	set_option(fd, IPPROTO_UDP, UDP_GRO, 1);
	netdev->segments = set_option(fd, IPPROTO_UDP, UDP_SEGMENT, 0);
}

/* Gives a socket the interface for its multicast packets; or makes it one of a group's members. */
static bool set_multicast(int fd, unsigned int index, const union netdev_address *address,
			  bool is_group)
{
	const struct ip_mreqn v4 = { .imr_multiaddr = address->v4.sin_addr,
				     .imr_ifindex = (int)index };
	const struct ipv6_mreq v6 = { address->v6.sin6_addr, index };

	if (is_group && !set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1))
		return false;
	if (address->any.sa_family == AF_INET)
		return set_option(fd, IPPROTO_IP, IP_MULTICAST_ALL, 0) &&
		       !setsockopt(fd, IPPROTO_IP, is_group ? IP_ADD_MEMBERSHIP : IP_MULTICAST_IF,
				   &v4, sizeof(v4));
	return is_group ? !setsockopt(fd, IPPROTO_IPV6, IPV6_JOIN_GROUP, &v6, sizeof(v6))
			: set_option(fd, IPPROTO_IPV6, IPV6_MULTICAST_IF, (int)index);
}

static bool bind_socket(int fd, union netdev_address *address, socklen_t length,
			enum netdev_binding binding)
{
	if (binding == NETDEV_ANY_PORT)
		address->v4.sin_port = 0; /* both families have it in one place */
	if (binding == NETDEV_BESIDE_OTHERS && !set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1))
		return false;
	return !bind(fd, &address->any, length) && !getsockname(fd, &address->any, &length);
}

int netdev_bind(const struct netdev *netdev, const uint8_t gid[16], enum netdev_binding binding,
		struct netdev_socket *opened)
{
	union netdev_address address = { .v6 = { 0 } };
	const socklen_t length = netdev_address(netdev, gid, &address);
	const int fd = socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	bool good = fd >= 0;

	/* Unicast must work even where multicast cannot be set up, as under qemu-user. */
	if (good && !set_multicast(fd, netdev->index, &address, inet_is_multicast(gid)))
		good = !inet_is_multicast(gid);
	for (size_t i = 0; good && i < ARRAY_SIZE(options); i++)
		if (options[i].family == address.any.sa_family)
			good = set_option(fd, options[i].level, options[i].name, options[i].value);
	if (!good || !bind_socket(fd, &address, length, binding)) {
		const int error = -errno;

		sys_close(fd);
		return error;
	}
	opened->fd = fd_keep(fd);
	opened->ipv4 = inet_is_ipv4(gid);
	opened->port = ntohs(address.v4.sin_port);
	memcpy(opened->gid, gid, sizeof(opened->gid));
	return 0;
}

static int open_socket(struct netdev *netdev, const uint8_t gid[16], struct netdev_socket *opened)
{
	const int error = netdev_bind(netdev, gid, NETDEV_ALONE, opened);

	if (!error)
		tune(netdev, opened->fd);
	return error;
}

static int take_address(struct netdev *netdev, const uint8_t gid[16])
{
	const int error = open_socket(netdev, gid, &netdev->sockets[netdev->socket_count]);

	netdev->socket_count += !error;
	return error;
}

void netdev_adopt(struct netdev *netdev, const uint8_t gid[16], int fd)
{
	struct netdev_socket *socket = &netdev->sockets[netdev->socket_count++];

	*socket = (struct netdev_socket){ fd, inet_is_ipv4(gid), ROCE_UDP_PORT, { 0 } };
	memcpy(socket->gid, gid, sizeof(socket->gid));
	tune(netdev, fd);
}

/* Without a port of its own it shares the RoCE port's flow, which the receiver can sort out. */
const struct netdev_socket *netdev_source(struct netdev *netdev, const struct netdev_socket *socket,
					  unsigned int place)
{
	struct netdev_socket *source = &netdev->sources[socket - netdev->sockets][place];

	if (likely(source->port))
		return source;
	if (netdev_bind(netdev, socket->gid, NETDEV_ANY_PORT, source)) {
		*source = *socket;
	} else {
		enlarge(source->fd, SO_SNDBUFFORCE, SO_SNDBUF);
		set_option(source->fd, SOL_SOCKET, SO_RCVBUF, 0);
	}
	return source;
}

struct group {
	struct netdev_socket socket;
	struct list link;
};

static struct group *find_group(struct netdev *netdev, const uint8_t gid[16])
{
	list_for_each(group, &netdev->groups, struct group, link)
		if (!memcmp(group->socket.gid, gid, sizeof(group->socket.gid)))
			return group;
	return NULL;
}

int netdev_join(struct netdev *netdev, const uint8_t gid[16])
{
	struct group *group;
	int error;

	if (find_group(netdev, gid))
		return 0;
	if (netdev->group_poll < 0)
		netdev->group_poll = fd_keep(epoll_create1(EPOLL_CLOEXEC));
	if (netdev->group_poll < 0)
		return -errno;
	group = heap_alloc(sizeof(*group));
	error = group ? open_socket(netdev, gid, &group->socket) : -ENOMEM;
	if (!error && epoll_ctl(netdev->group_poll, EPOLL_CTL_ADD, group->socket.fd,
				&(struct epoll_event){ EPOLLIN, { .ptr = &group->socket } })) {
		error = -errno;
		sys_close(group->socket.fd);
	}
	if (error)
		heap_free(group);
	else
		list_append(&netdev->groups, &group->link);
	return error;
}

void netdev_leave(struct netdev *netdev, const uint8_t gid[16])
{
	struct group *group = find_group(netdev, gid);

	if (!group)
		return;

	/* Closing would not do that while a child, which has yet to exec, shares the socket. */
	epoll_ctl(netdev->group_poll, EPOLL_CTL_DEL, group->socket.fd, NULL);
	list_remove(&group->link);
	sys_close(group->socket.fd);
	heap_free(group);
}

static enum address_kind kind_of(const uint8_t gid[16])
{
	struct in6_addr address;

	memcpy(&address, gid, sizeof(address));
	if (inet_is_ipv4(gid))
		return ADDRESS_IPV4;
	return IN6_IS_ADDR_LINKLOCAL(&address) ? ADDRESS_LINK_LOCAL : ADDRESS_IPV6;
}

/* -ENOENT if the interface has none of this kind. */
static int take_first_free(struct netdev *netdev, const struct ifaddrs *all, const char *interface,
			   enum address_kind kind)
{
	int error = -ENOENT;
	uint8_t gid[16];

	for (const struct ifaddrs *it = all; it && error; it = it->ifa_next)
		if (!strcmp(it->ifa_name, interface) && netdev_gid(it->ifa_addr, gid) &&
		    kind_of(gid) == kind)
			error = take_address(netdev, gid);
	return error;
}

/* If the best kind is used up, a lesser one would change what the first GID means. */
static int take_interface(struct netdev *netdev, const struct ifaddrs *all, const char *interface)
{
	const int ipv4 = take_first_free(netdev, all, interface, ADDRESS_IPV4);
	int ipv6;

	if (ipv4 && ipv4 != -ENOENT)
		return ipv4;
	ipv6 = take_first_free(netdev, all, interface, ADDRESS_IPV6);
	if (ipv6 == -ENOENT)
		ipv6 = take_first_free(netdev, all, interface, ADDRESS_LINK_LOCAL);
	return ipv4 ? ipv6 : 0;
}

/* The loopback interface answers to all of 127.0.0.0/8, though it lists one address. */
static const char *interface_with(const struct ifaddrs *all, const uint8_t wanted[16])
{
	const bool loopback = inet_is_ipv4(wanted) && wanted[INET_IPV4_OFFSET] == IN_LOOPBACKNET;
	uint8_t gid[16];

	for (const struct ifaddrs *it = all; it; it = it->ifa_next)
		if (netdev_gid(it->ifa_addr, gid) && (!memcmp(gid, wanted, sizeof(gid)) ||
						      (loopback && it->ifa_flags & IFF_LOOPBACK)))
			return it->ifa_name;
	return NULL;
}

static int read_mtu(struct netdev *netdev, const char *interface)
{
	struct ifreq request = { 0 };

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", interface);
	if (ioctl(netdev->sockets[0].fd, SIOCGIFMTU, &request))
		return refuse(errno, "cannot read the MTU of %s: %s", interface, strerror(errno));
	if (request.ifr_mtu < MTU_LEAST + FRAME_OVERHEAD)
		return refuse(EINVAL, "%s has an MTU of %d, and RoCE needs %d", interface,
			      request.ifr_mtu, MTU_LEAST + FRAME_OVERHEAD);
	netdev->mtu = min_u64(1U << log2_down(request.ifr_mtu - FRAME_OVERHEAD), MTU_MOST);
	return 0;
}

static int explain(int error, const char *name)
{
	if (error == -ENOENT)
		return refuse(EADDRNOTAVAIL, "%s has no IP address; add one with `ip address add`",
			      name);
	if (error == -EADDRINUSE)
		return refuse(EADDRINUSE,
			      "UDP port %d is taken on %s, by another card or by "
			      "Soft-RoCE; each card needs an IP address of its own, "
			      "or `bareverbs share --netdev`",
			      ROCE_UDP_PORT, name);
	return refuse(-error, "cannot listen on UDP port %d of %s: %s", ROCE_UDP_PORT, name,
		      strerror(-error));
}

/* What a name stands for. */
struct named {
	struct ifaddrs *all; /* the caller frees it, unless the look-up fails */
	const char *interface;
	unsigned int index;
	bool by_address;
	struct inet_prefix address;
};

static int look_up(const char *name, struct named *named)
{
	*named = (struct named){ .interface = name, .index = if_nametoindex(name) };
	if (getifaddrs(&named->all))
		return refuse(errno, "cannot list the network interfaces: %s", strerror(errno));
	if (!named->index && !inet_parse_prefix(name, &named->address)) {
		named->by_address = true;
		named->interface = interface_with(named->all, named->address.gid);
		named->index = named->interface ? if_nametoindex(named->interface) : 0;
	}
	if (named->index)
		return 0;
	freeifaddrs(named->all);
	return refuse(ENODEV,
		      "\"%s\" is no interface or IP address of this machine; see `ip address`",
		      name);
}

int netdev_check(const char *name)
{
	struct named named;
	const int error = look_up(name, &named);

	if (!error)
		freeifaddrs(named.all);
	return error;
}

int netdev_visit(const char *name, int (*visit)(const uint8_t gid[16], void *argument),
		 void *argument)
{
	struct named named;
	int result = look_up(name, &named);
	uint8_t gid[16];

	if (result)
		return result;
	if (named.by_address)
		result = visit(named.address.gid, argument);
	for (const struct ifaddrs *it = named.all; it && !named.by_address && !result;
	     it = it->ifa_next)
		if (!strcmp(it->ifa_name, named.interface) && netdev_gid(it->ifa_addr, gid))
			result = visit(gid, argument);
	freeifaddrs(named.all);
	return result;
}

void netdev_init(struct netdev *netdev, unsigned int index)
{
	memset(netdev, 0, sizeof(*netdev));
	netdev->index = index;
	netdev->group_poll = netdev->owner_fd = -1;
	list_init(&netdev->groups);
}

int netdev_open(const char *name, struct netdev *netdev)
{
	struct named named;
	int error = look_up(name, &named);

	netdev_init(netdev, named.index);
	if (error)
		return error;
	error = named.by_address ? take_address(netdev, named.address.gid)
				 : take_interface(netdev, named.all, named.interface);
	error = error ? explain(error, name) : read_mtu(netdev, named.interface);
	freeifaddrs(named.all);
	if (error)
		netdev_close(netdev);
	return error;
}

/* The model has left all its groups by now, unless this is the child of a fork. */
void netdev_close(struct netdev *netdev)
{
	if (!netdev->socket_count)
		return;
	list_for_each(group, &netdev->groups, struct group, link)
		sys_close(group->socket.fd);
	sys_close(netdev->group_poll);
	while (netdev->socket_count) {
		const unsigned int family = --netdev->socket_count;

		for (unsigned int place = 0; place < MODEL_PLACES; place++) {
			const struct netdev_socket *source = &netdev->sources[family][place];

			if (source->port && source->port != ROCE_UDP_PORT)
				sys_close(source->fd);
		}
		sys_close(netdev->sockets[family].fd);
	}

	/* Last, since it lets the owner lend those sockets to another card. */
	sys_close(netdev->owner_fd);
}
