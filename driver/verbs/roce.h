/* SPDX-License-Identifier: MIT */
/*
 * Addresses on Ethernet. Under VFIO the card has no kernel interface, so its GIDs come from its MAC
 * and BAREVERBS_ADDRESS, and its peers' MACs from their GIDs and BAREVERBS_NEIGHBOR.
 */
#ifndef VERBS_ROCE_H
#define VERBS_ROCE_H

#include "util/inet.h"
#include "verbs/adapter.h"

/* Writes the card's GID table, which does not change afterwards. */
int roce_create(struct hca *hca, const uint8_t mac[ETHERNET_LL_SIZE], struct roce **roce);
void roce_destroy(struct roce *roce);

/* Before a QP is made: has the card hand this function the packets for its MAC. */
int roce_listen(struct roce *roce, struct hca *hca);

unsigned int roce_table_size(const struct roce *roce);

/* Fills in the GID and its type, or gives -ENODATA. */
int roce_query_gid(const struct roce *roce, unsigned int index, struct ibv_gid_entry *entry);

/* The MAC that packets for @gid go to. */
int roce_resolve(struct roce *roce, const union ibv_gid *gid, uint8_t mac[ETHERNET_LL_SIZE]);

#endif
