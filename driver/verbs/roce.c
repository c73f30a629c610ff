/* SPDX-License-Identifier: MIT */
/* The GID table and the neighbors of a RoCE port. */
#include "verbs/roce.h"

#include <stdlib.h>

#include "util/endpoint.h"
#include "util/env.h"
#include "util/heap.h"
#include "util/inet.h"
#include "verbs/context.h"

/* A verbs address holds its GID index in a byte. */
#define MAX_TABLE_SIZE 255

/* The platform's addresses or the user's, and what choose_gids() adds to them. */
#define MAX_GIDS (BUS_MAX_ADDRESSES + INET_MAX_PREFIXES + 3)

/* Where Linux has an interface's first IPv4 address for RoCE v2. Many programs assume it. */
#define USUAL_INDEX 3

struct roce_gid {
	struct inet_prefix prefix;
	enum ibv_gid_type type;
};

struct roce {
	struct net *net;
	bool routed; /* by the platform, which takes no notice of MACs */
	atomic_bool complained;
	unsigned int table_size, gid_count;
	struct roce_gid gids[MAX_GIDS];
	size_t neighbor_count;
	struct inet_neighbor neighbors[]; /* in the order of their GIDs */
};

static int compare_gids(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(union ibv_gid));
}

/* Only counts them if @neighbors is NULL. */
static int read_neighbors(struct inet_neighbor *neighbors, size_t *count)
{
	const char *cursor = env_text("BAREVERBS_NEIGHBOR");
	size_t most = neighbors ? *count : INET_MAX_NEIGHBORS;
	char item[INET_TEXT_MAX];
	int more;

	for (*count = 0; (more = env_next_item(&cursor, item, sizeof(item))) > 0; ++*count) {
		struct inet_neighbor neighbor;
		int error = inet_parse_neighbor(item, &neighbor);

		if (error)
			return refuse(-error, "--neighbor (BAREVERBS_NEIGHBOR): %s", log_reason());
		if (*count == most)
			return refuse(E2BIG, "--neighbor (BAREVERBS_NEIGHBOR) takes at most %zu",
				      most);
		if (neighbors)
			neighbors[*count] = neighbor;
	}
	if (neighbors)
		qsort(neighbors, *count, sizeof(*neighbors), compare_gids);
	return more;
}

static void add_gid(struct roce *roce, const uint8_t gid[16], unsigned int bits,
		    enum ibv_gid_type type)
{
	struct roce_gid *entry = &roce->gids[roce->gid_count++];

	memcpy(entry->prefix.gid, gid, sizeof(entry->prefix.gid));
	entry->prefix.bits = bits;
	entry->type = type;
}

/* The first IPv4 address; or else the platform's spare one; or else the first that it routes. */
static bool usual_address(const struct roce *roce, struct inet_prefix *prefix)
{
	for (unsigned int i = 0; i < roce->gid_count; i++) {
		*prefix = roce->gids[i].prefix;
		if (inet_is_ipv4(prefix->gid))
			return true;
	}
	if (roce->routed) {
		*prefix = roce->gids[0].prefix;
		return true;
	}
	return net_spare_address(roce->net, prefix);
}

/* Puts the usual address at USUAL_INDEX, and in any empty place before that. */
static void add_usual_gid(struct roce *roce, bool has_version_1)
{
	struct roce_gid *place = &roce->gids[USUAL_INDEX];
	struct inet_prefix usual;

	if (!usual_address(roce, &usual))
		return;
	while (roce->gid_count < USUAL_INDEX)
		add_gid(roce, usual.gid, usual.bits,
			has_version_1 && !roce->routed ? IBV_GID_TYPE_ROCE_V1
						       : IBV_GID_TYPE_ROCE_V2);
	memmove(place + 1, place, (roce->gid_count++ - USUAL_INDEX) * sizeof(*place));
	*place = (struct roce_gid){ usual, IBV_GID_TYPE_ROCE_V2 };
}

/* The addresses that somebody chose come first, so that GID index 0 is the one they mean. */
static int choose_gids(struct roce *roce, const struct hca *hca)
{
	uint32_t versions = prm_get(roce_cap, &hca->caps.roce, roce_version);
	const struct net_settings *settings = &roce->net->settings;
	const struct bus *bus = hca->bus;
	uint8_t link_local[16];
	unsigned int chosen;

	for (unsigned int i = 0; i < bus->addresses; i++)
		add_gid(roce, bus->address[i], 128, IBV_GID_TYPE_ROCE_V2);
	for (unsigned int i = 0; i < settings->address_count; i++)
		add_gid(roce, settings->addresses[i].gid, settings->addresses[i].bits,
			IBV_GID_TYPE_ROCE_V2);

	chosen = roce->gid_count;
	inet_link_local(roce->net->mac, link_local);
	if (!roce->routed && versions & 1 << PRM_ROCE_VERSION_2)
		add_gid(roce, link_local, 64, IBV_GID_TYPE_ROCE_V2);
	if (!roce->routed && versions & 1 << PRM_ROCE_VERSION_1)
		add_gid(roce, link_local, 64, IBV_GID_TYPE_ROCE_V1);
	if (chosen <= USUAL_INDEX && versions & 1 << PRM_ROCE_VERSION_2)
		add_usual_gid(roce, versions & 1 << PRM_ROCE_VERSION_1);
	if (roce->gid_count > roce->table_size)
		return refuse(E2BIG, "the port would have %u GIDs, and the card has room for %u",
			      roce->gid_count, roce->table_size);
	return 0;
}

static int write_gid(const struct roce *roce, struct hca *hca, unsigned int index)
{
	const struct roce_gid *gid = &roce->gids[index];
	struct prm_set_roce_address_in in = { 0 };
	struct prm_roce_addr_layout *address = prm_child(set_roce_address_in, &in, roce_address);

	prm_set(set_roce_address_in, &in, roce_address_index, index);
	if (hca_cap(hca, num_vhca_ports))
		prm_set(set_roce_address_in, &in, vhca_port_num, PORT_NUMBER);
	memcpy(prm_bytes(roce_addr_layout, address, source_l3_address), gid->prefix.gid,
	       sizeof(gid->prefix.gid));
	prm_set(roce_addr_layout, address, source_mac_47_32, mac_high(roce->net->mac));
	prm_set(roce_addr_layout, address, source_mac_31_0, mac_low(roce->net->mac));
	prm_set(roce_addr_layout, address, vlan_valid, roce->net->settings.vlan != 0);
	prm_set(roce_addr_layout, address, vlan_id, roce->net->settings.vlan);
	if (gid->type == IBV_GID_TYPE_ROCE_V2) {
		prm_set(roce_addr_layout, address, roce_version, PRM_ROCE_VERSION_2);
		prm_set(roce_addr_layout, address, roce_l3_type,
			inet_is_ipv4(gid->prefix.gid) ? PRM_ROCE_L3_TYPE_IPV4
						      : PRM_ROCE_L3_TYPE_IPV6);
	}
	return hca_exec(hca, PRM_CMD_OP_SET_ROCE_ADDRESS, &in, sizeof(in), NULL, 0);
}

int roce_create(struct hca *hca, const struct prm_nic_vport_context *vport, struct roce **result)
{
	struct roce *roce;
	size_t neighbors;
	int error = read_neighbors(NULL, &neighbors);

	if (error)
		return error;
	roce = heap_alloc(sizeof(*roce) + neighbors * sizeof(roce->neighbors[0]));
	if (!roce)
		return out_of_memory();
	roce->routed = hca->bus->addresses > 0;
	roce->neighbor_count = neighbors;
	error = read_neighbors(roce->neighbors, &roce->neighbor_count);
	error = error ?: net_create(hca, vport, &roce->net);

	/* A card with RoCE turned off still serves DEVX. */
	if (!error && hca_cap(hca, roce)) {
		roce->table_size =
			min_u64(prm_get(roce_cap, &hca->caps.roce, roce_address_table_size),
				MAX_TABLE_SIZE);
		error = choose_gids(roce, hca);
	}
	for (unsigned int i = 0; !error && !roce->net->client && i < roce->gid_count; i++)
		error = write_gid(roce, hca, i);
	if (error)
		roce_destroy(roce);
	else
		*result = roce;
	return error;
}

void roce_destroy(struct roce *roce)
{
	if (roce && roce->net)
		net_destroy(roce->net);
	heap_free(roce);
}

struct net *roce_net(const struct roce *roce)
{
	return roce->net;
}

int roce_listen(struct roce *roce, struct hca *hca)
{
	return net_listen(roce->net);
}

unsigned int roce_table_size(const struct roce *roce)
{
	return roce->table_size;
}

int roce_query_gid(const struct roce *roce, unsigned int index, struct ibv_gid_entry *entry)
{
	if (index >= roce->gid_count)
		return -ENODATA;
	memcpy(entry->gid.raw, roce->gids[index].prefix.gid, sizeof(entry->gid.raw));
	entry->gid_type = roce->gids[index].type;
	return 0;
}

static const uint8_t *neighbor_mac(const struct roce *roce, const uint8_t gid[16])
{
	const struct inet_neighbor *neighbor = bsearch(gid, roce->neighbors, roce->neighbor_count,
						       sizeof(*neighbor), compare_gids);

	return neighbor ? neighbor->mac : NULL;
}

static bool is_link_local(const uint8_t gid[16])
{
	return gid[0] == 0xfe && (gid[1] & 0xc0) == 0x80;
}

static bool is_own(const struct roce *roce, const uint8_t gid[16])
{
	for (unsigned int i = 0; i < roce->gid_count; i++)
		if (!compare_gids(roce->gids[i].prefix.gid, gid))
			return true;
	return false;
}

static bool is_on_link(const struct roce *roce, const uint8_t gid[16])
{
	for (unsigned int i = 0; i < roce->gid_count; i++)
		if (inet_in_prefix(&roce->gids[i].prefix, gid))
			return true;
	return is_link_local(gid);
}

/* The neighbor 0.0.0.0, or ::, is the router for all that lies outside the port's prefixes. */
static const uint8_t *listed_mac(const struct roce *roce, const uint8_t gid[16])
{
	const uint8_t *mac = is_own(roce, gid) ? roce->net->mac : neighbor_mac(roce, gid);
	uint8_t anywhere[16] = { 0 };

	if (mac || is_on_link(roce, gid))
		return mac;
	if (inet_is_ipv4(gid))
		inet_from_ipv4(anywhere, &(uint32_t){ 0 });
	return neighbor_mac(roce, anywhere);
}

/* Without a word on the wire. */
static bool find_mac(const struct roce *roce, const uint8_t gid[16], uint8_t mac[ETHERNET_LL_SIZE])
{
	static const uint8_t unused[ETHERNET_LL_SIZE] = { 0x02 };
	const uint8_t *listed = listed_mac(roce, gid);
	struct bus *bus = roce->net->hca->bus;

	if (listed || roce->routed) {
		memcpy(mac, listed ? listed : unused, ETHERNET_LL_SIZE);
		return true;
	}
	return inet_mac_of(gid, mac) ||
	       (bus->ops->find_neighbor && bus->ops->find_neighbor(bus, gid, mac));
}

static int ask_network(const struct roce *roce, const uint8_t gid[16],
		       uint8_t mac[ETHERNET_LL_SIZE])
{
	const uint8_t *gateway = roce->net->settings.gateways[net_family_of(gid)];
	char text[INET_TEXT_MAX];
	int error;

	if (roce->net->client || is_on_link(roce, gid))
		return net_resolve(roce->net, gid, mac);
	if (inet_is_wildcard(gateway))
		return refuse(EHOSTUNREACH,
			      "it is in the prefix of no --address, and there is no --gateway");
	error = find_mac(roce, gateway, mac) ? 0 : net_resolve(roce->net, gateway, mac);
	return error ? refuse(-error, "its gateway is %s, and %s", inet_format(gateway, text),
			      log_reason())
		     : 0;
}

static int look_up(void *roce, const uint8_t gid[16], uint8_t mac[ETHERNET_LL_SIZE])
{
	return find_mac(roce, gid, mac) ? 0 : ask_network(roce, gid, mac);
}

int roce_serve(struct roce *roce, const char *owner, struct net_server **server)
{
	return net_serve(roce->net, owner, look_up, roce, server);
}

int roce_resolve(struct roce *roce, const union ibv_gid *gid, uint8_t mac[ETHERNET_LL_SIZE])
{
	char text[INET_TEXT_MAX];
	int error;

	if (inet_is_multicast(gid->raw)) {
		inet_multicast_mac(gid->raw, mac);
		return 0;
	}
	error = look_up(roce, gid->raw, mac);
	if (error != -EHOSTUNREACH)
		return error;

	/* An unmodified program can only report the errno, and the cure is outside it. */
	inet_format(gid->raw, text);
	log_set_reason("the MAC of %s is unknown: %s. It can be given with --neighbor %s=MAC "
		       "(BAREVERBS_NEIGHBOR)",
		       text, log_reason(), text);
	if (!atomic_exchange(&roce->complained, true))
		log_line("%s", log_reason());
	return error;
}
