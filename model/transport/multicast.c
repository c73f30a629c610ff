/* SPDX-License-Identifier: MIT */
/* ATTACH_TO_MCG and DETACH_FROM_MCG. */
#include "model/transport/multicast.h"

#include "model/transport/qp.h"
#include "prm/administration.h"
#include "util/heap.h"
#include "util/inet.h"

#define MAC_GROUP_BIT 0x01

struct member {
	struct range place;
	uint8_t gid[16];
	struct model_qp *qp;
};

/* Tells the wire, which may have to ask the network for the group's packets. */
static int subscribe(const struct model *model, const uint8_t gid[16], bool on)
{
	return model->ops->subscribe ? model->ops->subscribe(model->opaque, gid, on) : 0;
}

static struct member *member_of(struct range *place)
{
	return place ? container_of(place, struct member, place) : NULL;
}

static uint64_t key_of(const uint8_t gid[16])
{
	return inet_hash(gid) >> 1;
}

struct model_qp *group_next(const struct groups *groups, const uint8_t gid[16],
			    struct range **cursor)
{
	const uint64_t key = key_of(gid);
	struct member *member;

	do {
		*cursor = *cursor ? tree_next(*cursor, key, key + 1)
				  : tree_first(&groups->members, key, key + 1);
		member = member_of(*cursor);
	} while (member && memcmp(member->gid, gid, sizeof(member->gid)) != 0);
	return member ? member->qp : NULL;
}

bool route_is_multicast(const struct model *model, const struct model_route *route)
{
	if (model->config.link == MODEL_LINK_ROCE)
		return route->dmac[0] & MAC_GROUP_BIT;
	return route->global && route->dlid >= MULTICAST_LID_FIRST &&
	       route->dlid <= MULTICAST_LID_LAST;
}

/* Gives the size of the group, and in *@found the place of @qp in it, or NULL. */
static unsigned int survey(const struct groups *groups, const uint8_t gid[16],
			   const struct model_qp *qp, struct member **found)
{
	struct range *cursor = NULL;
	const struct model_qp *other;
	unsigned int size = 0;

	*found = NULL;
	for (; (other = group_next(groups, gid, &cursor)); size++)
		if (other == qp)
			*found = member_of(cursor);
	return size;
}

int handle_attach_to_group(struct model *model, struct command *command)
{
	const struct prm_attach_to_mcg_in *in = command->in;
	const uint8_t *gid = prm_bytes(attach_to_mcg_in, in, multicast_gid);
	struct groups *groups = &model->engine->link->groups;
	struct model_qp *qp = model_qp_named(model, command);
	struct member *member;
	unsigned int size;

	if (!qp)
		return PRM_CMD_STAT_BAD_RES_ERR;
	if (prm_get(qpc, &qp->context, st) != PRM_QP_ST_UD || !inet_is_multicast(gid))
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "only a UD QP can be attached, and only to a multicast GID");
	size = survey(groups, gid, qp, &member);
	if (member)
		return PRM_CMD_STAT_OK;
	if (size ? size == MAX_GROUP_MEMBERS : groups->count == 1U << LOG_MAX_GROUPS)
		return card_refuse(model, PRM_CMD_STAT_LIM_ERR,
				   "the card has at most %u groups, each of %u QPs",
				   1U << LOG_MAX_GROUPS, MAX_GROUP_MEMBERS);
	member = heap_alloc(sizeof(*member));
	if (!member || (!size && subscribe(model, gid, true))) {
		heap_free(member);
		return card_refuse(model, PRM_CMD_STAT_NO_RES_ERR,
				   "no room for another group, in memory or on the link");
	}
	member->place = (struct range){ .start = key_of(gid), .end = key_of(gid) + 1 };
	memcpy(member->gid, gid, sizeof(member->gid));
	member->qp = qp;
	tree_insert(&groups->members, &member->place);
	groups->count += !size;
	qp->groups++;
	return PRM_CMD_STAT_OK;
}

int handle_detach_from_group(struct model *model, struct command *command)
{
	const struct prm_detach_from_mcg_in *in = command->in;
	const uint8_t *gid = prm_bytes(detach_from_mcg_in, in, multicast_gid);
	struct groups *groups = &model->engine->link->groups;
	struct model_qp *qp = model_qp_named(model, command);
	struct member *member;
	unsigned int size;

	if (!qp)
		return PRM_CMD_STAT_BAD_RES_ERR;
	size = survey(groups, gid, qp, &member);
	if (!member)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR, "QP %#x is not in that group",
				   qp->owner.number);
	if (size == 1) {
		subscribe(model, gid, false);
		groups->count--;
	}
	tree_remove(&groups->members, &member->place);
	heap_free(member);
	qp->groups--;
	return PRM_CMD_STAT_OK;
}

void groups_reset(struct model *model)
{
	struct groups *groups = &model->engine->link->groups;
	struct member *member;

	while ((member = member_of(groups->members.root))) {
		subscribe(model, member->gid, false);
		tree_remove(&groups->members, &member->place);
		heap_free(member);
	}
	groups->count = 0;
}
