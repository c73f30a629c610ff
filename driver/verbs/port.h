/* SPDX-License-Identifier: MIT */
/* What the port is now: its state, its addresses and its partitions. */
#ifndef VERBS_PORT_H
#define VERBS_PORT_H

#include "verbs/adapter.h"

/* Reads the GUIDs, and on Ethernet sets up the GID table. */
int port_identify(struct adapter *adapter);

/* For each new context. The first sets the port up, and waits for a while until it is active. */
int port_open(struct adapter *adapter);

int port_query(struct adapter *adapter, unsigned int port, struct ibv_port_attr *attr);

unsigned int port_gid_count(const struct adapter *adapter);
unsigned int port_pkey_count(const struct adapter *adapter);

/* -ENODATA for an empty entry. */
int port_query_gid(struct adapter *adapter, unsigned int port, unsigned int index,
		   struct ibv_gid_entry *entry);

/* The first entry that holds @gid, of that type on Ethernet. Returns its index. */
int port_find_gid(struct adapter *adapter, const union ibv_gid *gid, enum ibv_gid_type type);

int port_query_pkey(struct adapter *adapter, unsigned int port, unsigned int index, __be16 *pkey);

#endif
