/* SPDX-License-Identifier: MIT */
/*
 * Addresses on Ethernet. Under VFIO the card has no kernel interface, so its GIDs come from its MAC
 * and BAREVERBS_ADDRESS, and its peers' MACs from their GIDs and BAREVERBS_NEIGHBOR.
 */
#ifndef VERBS_ROCE_H
#define VERBS_ROCE_H

#include "verbs/adapter.h"

/* Writes the card's GID table, which does not change afterwards. */
int roce_create(struct hca *hca, const uint8_t mac[ETHERNET_LL_SIZE], struct roce **roce);
void roce_destroy(struct roce *roce);

unsigned int roce_table_size(const struct roce *roce);

/* Fills in the GID and its type, or gives -ENODATA. */
int roce_query_gid(const struct roce *roce, unsigned int index, struct ibv_gid_entry *entry);

/* The MAC that packets for @gid go to. */
int roce_resolve(struct roce *roce, const union ibv_gid *gid, uint8_t mac[ETHERNET_LL_SIZE]);

/* The card keeps a MAC as two fields, of 16 and 32 bits. */
static inline void mac_join(uint8_t mac[ETHERNET_LL_SIZE], uint32_t high, uint32_t low)
{
	mac[0] = high >> 8;
	mac[1] = high;
	store_be32(mac + 2, low);
}

static inline uint32_t mac_high(const uint8_t mac[ETHERNET_LL_SIZE])
{
	return mac[0] << 8 | mac[1];
}

static inline uint32_t mac_low(const uint8_t mac[ETHERNET_LL_SIZE])
{
	return load_be32(mac + 2);
}

#endif
