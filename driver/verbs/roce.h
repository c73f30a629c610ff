/* SPDX-License-Identifier: MIT */
/*
 * RoCE's addresses. The port's GIDs come from its MAC and its IP addresses, and its peers' MACs
 * from BAREVERBS_NEIGHBOR, from their GIDs, or from the network.
 */
#ifndef VERBS_ROCE_H
#define VERBS_ROCE_H

#include "net/net.h"
#include "verbs/adapter.h"

/* Writes the card's GID table, which does not change afterwards. */
int roce_create(struct hca *hca, const struct prm_nic_vport_context *vport, struct roce **roce);
void roce_destroy(struct roce *roce);

struct net *roce_net(const struct roce *roce);

/* Before a QP is made: has the card hand this function the packets for its MAC. */
int roce_listen(struct roce *roce, struct hca *hca);

unsigned int roce_table_size(const struct roce *roce);

/* Fills in the GID and its type, or gives -ENODATA. */
int roce_query_gid(const struct roce *roce, unsigned int index, struct ibv_gid_entry *entry);

/* The MAC that packets for @gid go to. To find it may take seconds. */
int roce_resolve(struct roce *roce, const union ibv_gid *gid, uint8_t mac[ETHERNET_LL_SIZE]);

/* As net_serve(). Clients get the benefit of this process's --neighbor and --gateway. */
int roce_serve(struct roce *roce, const char *owner, struct net_server **server);

#endif
