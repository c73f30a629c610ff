/* SPDX-License-Identifier: MIT */
/* The addresses of a port and of its neighbors, and those of the machine. */
#include <netinet/in.h>
#include <stdlib.h>
#include <unistd.h>

#include "cm/port.h"
#include "net/settings.h"
#include "util/env.h"
#include "util/heap.h"
#include "verbs/port.h"

static bool is_link_local(const uint8_t ip[16])
{
	return ip[0] == 0xfe && (ip[1] & 0xc0) == 0x80;
}

bool cm_is_loopback(const uint8_t ip[16])
{
	return inet_is_ipv4(ip) ? ip[INET_IPV4_OFFSET] == IN_LOOPBACKNET
				: !memcmp(ip, &in6addr_loopback, sizeof(in6addr_loopback));
}

/* The kernel knows best, and says so by letting a socket bind. It gets no port, and no traffic. */
bool cm_is_local(const uint8_t ip[16], uint32_t scope)
{
	struct sockaddr_in6 ipv6 = { .sin6_family = AF_INET6, .sin6_scope_id = scope };
	struct sockaddr_in ipv4 = { .sin_family = AF_INET };
	const int yes = 1;
	bool local;
	int fd;

	if (cm_is_loopback(ip))
		return true;
	memcpy(&ipv6.sin6_addr, ip, sizeof(ipv6.sin6_addr));
	memcpy(&ipv4.sin_addr, ip + INET_IPV4_OFFSET, sizeof(ipv4.sin_addr));
	if (inet_is_multicast(ip))
		return false;
	fd = socket(inet_is_ipv4(ip) ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return false;
	setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &yes, sizeof(yes));
	local = inet_is_ipv4(ip) ? !bind(fd, (struct sockaddr *)&ipv4, sizeof(ipv4))
				 : !bind(fd, (struct sockaddr *)&ipv6, sizeof(ipv6));
	close(fd);
	return local;
}

const struct cm_address *cm_port_address(const struct cm_port *port, const uint8_t ip[16])
{
	for (unsigned int i = 0; i < port->address_count; i++)
		if (!memcmp(port->addresses[i].prefix.gid, ip, sizeof(union ibv_gid)))
			return &port->addresses[i];
	return NULL;
}

const struct cm_address *cm_port_source(const struct cm_port *port, const uint8_t ip[16])
{
	const struct cm_address *of_its_kind = NULL;

	for (unsigned int i = 0; i < port->address_count; i++) {
		const struct cm_address *address = &port->addresses[i];

		if (inet_is_ipv4(address->prefix.gid) != inet_is_ipv4(ip) ||
		    is_link_local(address->prefix.gid) != is_link_local(ip))
			continue;
		if (inet_in_prefix(&address->prefix, ip))
			return address;
		of_its_kind = of_its_kind ?: address;
	}
	return of_its_kind;
}

static int compare_ips(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(union ibv_gid));
}

const uint8_t *cm_port_neighbor(const struct cm_port *port, const uint8_t ip[16])
{
	const struct inet_gid_neighbor *neighbor =
		bsearch(ip, port->neighbors, port->neighbor_count, sizeof(*neighbor), compare_ips);

	return neighbor ? neighbor->gid : NULL;
}

/* Only counts them if @neighbors is NULL. Those with a MAC are for Ethernet ports. */
static size_t list_neighbors(struct inet_gid_neighbor *neighbors, size_t most)
{
	const char *cursor = env_text("BAREVERBS_NEIGHBOR");
	struct inet_gid_neighbor neighbor;
	char item[INET_TEXT_MAX];
	size_t count = 0;

	while (count < most && env_next_item(&cursor, item, sizeof(item)) > 0) {
		if (inet_parse_gid_neighbor(item, &neighbor))
			continue;
		if (neighbors)
			neighbors[count] = neighbor;
		count++;
	}
	return count;
}

static int read_neighbors(struct cm_port *port)
{
	const size_t count = list_neighbors(NULL, INET_MAX_NEIGHBORS);

	port->neighbors = heap_array(count + 1, sizeof(*port->neighbors));
	if (!port->neighbors)
		return out_of_memory();
	port->neighbor_count = list_neighbors(port->neighbors, count);
	qsort(port->neighbors, port->neighbor_count, sizeof(*port->neighbors), compare_ips);
	return 0;
}

static void add_address(struct cm_port *port, const struct inet_prefix *prefix, int gid_index)
{
	if (gid_index >= 0 && port->address_count < ARRAY_SIZE(port->addresses) &&
	    !cm_port_address(port, prefix->gid))
		port->addresses[port->address_count++] = (struct cm_address){ *prefix, gid_index };
}

/* Connections use RoCE v2 alone. Cards of the fabric know each other by a link-local GID. */
static int read_roce_gids(struct cm_port *port)
{
	struct adapter *adapter = port->context->adapter;
	const struct cm_address *self = port->addresses;

	for (unsigned int index = 0; index < port_gid_count(adapter); index++) {
		struct inet_prefix prefix = { .bits = 8 * sizeof(prefix.gid) };
		struct ibv_gid_entry entry;

		if (port_query_gid(adapter, PORT_NUMBER, index, &entry) ||
		    entry.gid_type != IBV_GID_TYPE_ROCE_V2)
			continue;
		memcpy(prefix.gid, entry.gid.raw, sizeof(prefix.gid));
		add_address(port, &prefix, (int)index);
	}
	if (!port->address_count)
		return refuse(ENODEV, "the port has no GID for RoCE v2, which connections need");
	for (unsigned int i = 0; i < port->address_count; i++)
		if (is_link_local(port->addresses[i].prefix.gid))
			self = &port->addresses[i];
	memcpy(port->self.gid, self->prefix.gid, sizeof(port->self.gid));
	port->self_gid_index = self->gid_index;
	return 0;
}

/* Those that the user gave come first, so that they are chosen as sources. */
int cm_port_read_addresses(struct cm_port *port)
{
	struct net_settings *settings = heap_alloc(sizeof(*settings));
	const int error =
		settings ? net_settings_read(&port->context->hca->card, settings) : out_of_memory();

	for (unsigned int i = 0; !error && i < settings->address_count; i++) {
		union ibv_gid gid;

		memcpy(gid.raw, settings->addresses[i].gid, sizeof(gid.raw));
		add_address(port, &settings->addresses[i],
			    port->ethernet ? port_find_gid(port->context->adapter, &gid,
							   IBV_GID_TYPE_ROCE_V2)
					   : 0);
	}
	heap_free(settings);
	return error ?: port->ethernet ? read_roce_gids(port) : read_neighbors(port);
}

int cm_port_describe(struct cm_port *port)
{
	struct adapter *adapter = port->context->adapter;
	struct ibv_port_attr attr;
	struct ibv_gid_entry entry;
	__be16 pkey;
	int error = port_query(adapter, PORT_NUMBER, &attr)
			    ?: port_query_pkey(adapter, PORT_NUMBER, 0, &pkey);

	if (error)
		return error;
	port->attr = attr;
	port->pkey = be16toh(pkey);
	port->ethernet = adapter->roce;
	port->ack_delay = hca_cap(adapter->hca, local_ca_ack_delay);
	port->self.guid = be64toh(adapter->node_guid);
	port->self.lid = attr.lid;
	if (!port->ethernet && !port_query_gid(adapter, PORT_NUMBER, 0, &entry))
		memcpy(port->self.gid, entry.gid.raw, sizeof(port->self.gid));
	return 0;
}
