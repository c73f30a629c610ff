/* SPDX-License-Identifier: MIT */
/* The GID table and the neighbors of a RoCE port. */
#include "verbs/roce.h"

#include <stdlib.h>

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

/* 169.254.0.0/16 */
#define SPARE_PREFIX_BITS (8 * INET_IPV4_OFFSET + 16)

struct roce_gid {
	struct inet_prefix prefix;
	enum ibv_gid_type type;
};

struct roce {
	struct bus *bus;
	uint8_t mac[ETHERNET_LL_SIZE];
	bool routed; /* by the platform, which takes no notice of MACs */
	atomic_bool listening, complained;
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

static int read_addresses(struct roce *roce)
{
	const char *cursor = env_text("BAREVERBS_ADDRESS");
	char item[INET_TEXT_MAX];
	int more;

	for (int count = 0; (more = env_next_item(&cursor, item, sizeof(item))) > 0; count++) {
		struct inet_prefix prefix;
		int error = inet_parse_prefix(item, &prefix);

		if (error)
			return refuse(-error, "--address (BAREVERBS_ADDRESS): %s", log_reason());
		if (count == INET_MAX_PREFIXES)
			return refuse(E2BIG, "--address (BAREVERBS_ADDRESS) takes at most %d",
				      count);
		add_gid(roce, prefix.gid, prefix.bits, IBV_GID_TYPE_ROCE_V2);
	}
	return more;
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
	memcpy(prefix->gid, roce->bus->spare_address, sizeof(prefix->gid));
	prefix->bits = SPARE_PREFIX_BITS;
	return inet_is_ipv4(prefix->gid);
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
	const struct bus *bus = hca->bus;
	uint8_t link_local[16];
	unsigned int chosen;
	int error;

	for (unsigned int i = 0; i < bus->addresses; i++)
		add_gid(roce, bus->address[i], 128, IBV_GID_TYPE_ROCE_V2);
	error = read_addresses(roce);
	if (error)
		return error;

	chosen = roce->gid_count;
	inet_link_local(roce->mac, link_local);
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
	prm_set(roce_addr_layout, address, source_mac_47_32, mac_high(roce->mac));
	prm_set(roce_addr_layout, address, source_mac_31_0, mac_low(roce->mac));
	if (gid->type == IBV_GID_TYPE_ROCE_V2) {
		prm_set(roce_addr_layout, address, roce_version, PRM_ROCE_VERSION_2);
		prm_set(roce_addr_layout, address, roce_l3_type,
			inet_is_ipv4(gid->prefix.gid) ? PRM_ROCE_L3_TYPE_IPV4
						      : PRM_ROCE_L3_TYPE_IPV6);
	}
	return hca_exec(hca, PRM_CMD_OP_SET_ROCE_ADDRESS, &in, sizeof(in), NULL, 0);
}

int roce_create(struct hca *hca, const uint8_t mac[ETHERNET_LL_SIZE], struct roce **result)
{
	struct roce *roce;
	size_t neighbors;
	int error = read_neighbors(NULL, &neighbors);

	if (error)
		return error;
	roce = heap_alloc(sizeof(*roce) + neighbors * sizeof(roce->neighbors[0]));
	if (!roce)
		return out_of_memory();
	memcpy(roce->mac, mac, sizeof(roce->mac));
	roce->bus = hca->bus;
	roce->routed = hca->bus->addresses > 0;
	roce->neighbor_count = neighbors;
	error = read_neighbors(roce->neighbors, &roce->neighbor_count);

	/* A card with RoCE turned off still serves DEVX. */
	if (!error && hca_cap(hca, roce)) {
		roce->table_size =
			min_u64(prm_get(roce_cap, &hca->caps.roce, roce_address_table_size),
				MAX_TABLE_SIZE);
		error = choose_gids(roce, hca);
	}
	for (unsigned int i = 0; !error && i < roce->gid_count; i++)
		error = write_gid(roce, hca, i);
	if (error)
		heap_free(roce);
	else
		*result = roce;
	return error;
}

void roce_destroy(struct roce *roce)
{
	heap_free(roce);
}

/*
 * Linux enters a physical function's MAC in the L2 table, which sorts the port's packets among its
 * functions. This waits for the first QP, since a program that uses only DEVX fills the table
 * itself. Threads that race here write the same entry.
 */
int roce_listen(struct roce *roce, struct hca *hca)
{
	struct prm_set_l2_table_entry_in in = { 0 };
	struct prm_mac_address_layout *address = prm_child(set_l2_table_entry_in, &in, mac_address);
	int error;

	if (roce->listening || !hca_cap(hca, eswitch_manager))
		return 0;
	prm_set(mac_address_layout, address, mac_addr_47_32, mac_high(roce->mac));
	prm_set(mac_address_layout, address, mac_addr_31_0, mac_low(roce->mac));
	error = hca_exec(hca, PRM_CMD_OP_SET_L2_TABLE_ENTRY, &in, sizeof(in), NULL, 0);
	if (!error)
		roce->listening = true;
	return error;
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

/* The neighbor 0.0.0.0, or ::, is the router for all that lies outside the port's prefixes. */
static const uint8_t *listed_mac(const struct roce *roce, const uint8_t gid[16])
{
	const uint8_t *mac = neighbor_mac(roce, gid);
	uint8_t anywhere[16] = { 0 };
	bool on_link = false;

	for (unsigned int i = 0; i < roce->gid_count; i++) {
		if (!compare_gids(roce->gids[i].prefix.gid, gid))
			return roce->mac;
		on_link |= inet_in_prefix(&roce->gids[i].prefix, gid);
	}
	if (mac || on_link)
		return mac;
	if (inet_is_ipv4(gid))
		inet_from_ipv4(anywhere, &(uint32_t){ 0 });
	return neighbor_mac(roce, anywhere);
}

int roce_resolve(struct roce *roce, const union ibv_gid *gid, uint8_t mac[ETHERNET_LL_SIZE])
{
	static const uint8_t unused[ETHERNET_LL_SIZE] = { 0x02 };
	const uint8_t *listed = listed_mac(roce, gid->raw);
	char text[INET_TEXT_MAX];

	if (inet_is_multicast(gid->raw)) {
		inet_multicast_mac(gid->raw, mac);
		return 0;
	}
	if (listed || roce->routed) {
		memcpy(mac, listed ? listed : unused, ETHERNET_LL_SIZE);
		return 0;
	}
	if (inet_mac_of(gid->raw, mac) || (roce->bus->ops->find_neighbor &&
					   roce->bus->ops->find_neighbor(roce->bus, gid->raw, mac)))
		return 0;

	/* An unmodified program can only report the errno, and the cure is outside it. */
	inet_format(gid->raw, text);
	log_set_reason(
		"the MAC of %s is unknown; give it with --neighbor %s=MAC (BAREVERBS_NEIGHBOR)",
		text, text);
	if (!atomic_exchange(&roce->complained, true))
		log_line("%s", log_reason());
	return -EHOSTUNREACH;
}
