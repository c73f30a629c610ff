/* SPDX-License-Identifier: MIT */
/* A set-associative cache from IP addresses to MACs. */
#include "net/neighbors.h"

static bool holds(const struct neighbor_entry *entry, const uint8_t ip[16])
{
	return entry->expires && !memcmp(entry->neighbor.gid, ip, sizeof(entry->neighbor.gid));
}

bool neighbors_find(const struct neighbors *cache, const uint8_t ip[16], uint64_t now,
		    uint8_t mac[6])
{
	const struct neighbor_entry *set = cache->sets[inet_hash(ip) % NEIGHBOR_SETS];

	for (unsigned int way = 0; way < NEIGHBOR_WAYS; way++) {
		if (holds(&set[way], ip) && now < set[way].expires) {
			memcpy(mac, set[way].neighbor.mac, sizeof(set[way].neighbor.mac));
			return true;
		}
	}
	return false;
}

void neighbors_learn(struct neighbors *cache, const struct inet_neighbor *neighbor, uint64_t now,
		     bool add)
{
	struct neighbor_entry *set = cache->sets[inet_hash(neighbor->gid) % NEIGHBOR_SETS];
	const uint64_t lifetime =
		mac_is_unicast(neighbor->mac) ? NEIGHBOR_LIFETIME : SILENCE_LIFETIME;
	struct neighbor_entry *place = set;

	for (unsigned int way = 0; way < NEIGHBOR_WAYS && !holds(place, neighbor->gid); way++)
		if (holds(&set[way], neighbor->gid) || set[way].expires < place->expires)
			place = &set[way];
	if (add || holds(place, neighbor->gid))
		*place = (struct neighbor_entry){ *neighbor, now + lifetime };
}
