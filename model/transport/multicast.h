/* SPDX-License-Identifier: MIT */
/* Multicast groups: the datagram QPs that each get a copy of the packets for a GID. */
#ifndef MODEL_TRANSPORT_MULTICAST_H
#define MODEL_TRANSPORT_MULTICAST_H

#include "model/card.h"
#include "util/tree.h"

#define LOG_MAX_GROUPS 10
#define MAX_GROUP_MEMBERS 240 /* as on a ConnectX */

struct model_qp;

struct groups {
	struct tree members; /* by the hash of their group's GID */
	unsigned int count;
};

int handle_attach_to_group(struct model *model, struct command *command);
int handle_detach_from_group(struct model *model, struct command *command);
void groups_reset(struct model *model);

/* Whether the link's own header addresses a group. */
bool route_is_multicast(const struct model *model, const struct model_route *route);

/* The next QP in the group @gid; *@cursor starts as NULL. NULL after the last. */
struct model_qp *group_next(const struct groups *groups, const uint8_t gid[16],
			    struct range **cursor);

#endif
