/* SPDX-License-Identifier: MIT */
/* Paths to peers: in an address handle for datagrams, and in the context of a connected QP. */
#ifndef VERBS_AH_H
#define VERBS_AH_H

#include "verbs/pd.h"

struct ah {
	struct ibv_ah ibv;
	struct prm_av av;
	struct pd *held; /* the domain that it keeps from being freed, or NULL */ /* ready to copy
										     into a WQE */
	bool mapped; /* to a QP, by the general object @mapping */
	uint32_t mapping;
	struct object object;
};

static inline struct ah *to_ah(const struct ibv_ah *ibv)
{
	return container_of(ibv, struct ah, ibv);
}

int ah_create(struct pd *pd, const struct ibv_ah_attr *attr, struct ah **ah);

/* The path back to the sender of a datagram. */
int ah_attr_from_wc(struct adapter *adapter, unsigned int port, const struct ibv_wc *wc,
		    const struct ibv_grh *grh, struct ibv_ah_attr *attr);

/* @flow tells connections between two hosts apart, where the path has no flow label. */
int path_write(struct adapter *adapter, const struct ibv_ah_attr *attr, uint32_t flow,
	       struct prm_ads *path);

/* All that a DC initiator's context holds of a path, since each request has its own. */
void path_write_priority(const struct adapter *adapter, const struct ibv_ah_attr *attr,
			 struct prm_ads *path);
void path_read(const struct adapter *adapter, const struct prm_ads *path, struct ibv_ah_attr *attr);

#endif
