/* SPDX-License-Identifier: MIT */
/*
 * An InfiniBand port on a card without virtual ports (capability ib_virt) is asked about itself as
 * a subnet manager would ask: with management packets, which MAD_IFC hands to firmware.
 */
#ifndef VERBS_SUBNET_H
#define VERBS_SUBNET_H

#include "verbs/adapter.h"

/* The counterparts of port.h's functions, for arguments that were already checked. */
int subnet_identify(struct adapter *adapter);
int subnet_query_port(struct hca *hca, struct ibv_port_attr *attr);
int subnet_query_gid(struct hca *hca, unsigned int index, union ibv_gid *gid);
int subnet_query_pkey(struct hca *hca, unsigned int index, __be16 *pkey);

#endif
