/* SPDX-License-Identifier: MIT */
/* Attachments. Each is an object that uses its QP, so a closing context detaches before it
 * destroys. */
#include "verbs/multicast.h"

#include "prm/administration.h"
#include "util/heap.h"
#include "verbs/roce.h"

struct attachment {
	struct object object;
	struct range place; /* in its QP's tree, by the hash of the GID */
	struct qp *qp;
	union ibv_gid gid;
	uint16_t lid;
};

static uint64_t key_of(const union ibv_gid *gid)
{
	return inet_hash(gid->raw) >> 1;
}

/* The attachment to @gid with @lid or, if that is NULL, with any LID; but not @except. */
static struct attachment *find(const struct qp *qp, const union ibv_gid *gid, const uint16_t *lid,
			       const struct attachment *except)
{
	const uint64_t key = key_of(gid);

	for (struct range *place = tree_first(&qp->attachments, key, key + 1); place;
	     place = tree_next(place, key, key + 1)) {
		struct attachment *attachment = container_of(place, struct attachment, place);

		if (attachment != except &&
		    !memcmp(attachment->gid.raw, gid->raw, sizeof(gid->raw)) &&
		    (!lid || attachment->lid == *lid))
			return attachment;
	}
	return NULL;
}

/* The two commands have one layout. The card knows a group by its GID alone. */
static int tell_card(const struct qp *qp, enum prm_command command, const union ibv_gid *gid)
{
	struct prm_attach_to_mcg_in in = { 0 };

	prm_set(attach_to_mcg_in, &in, qpn, qp->number);
	memcpy(prm_bytes(attach_to_mcg_in, &in, multicast_gid), gid->raw, sizeof(gid->raw));
	return hca_exec(qp->object.context->hca, command, &in, sizeof(in), NULL, 0);
}

/* On Ethernet, a virtual function gets a group's frames only if it asks for their MAC. */
static int join(const struct qp *qp, const union ibv_gid *gid)
{
	const struct roce *roce = qp->object.context->adapter->roce;
	uint8_t mac[ETHERNET_LL_SIZE];
	int error;

	inet_multicast_mac(gid->raw, mac);
	error = roce ? net_add_mac(roce_net(roce), mac) : 0;
	if (error)
		return error;
	error = tell_card(qp, PRM_CMD_OP_ATTACH_TO_MCG, gid);
	if (error && roce)
		net_remove_mac(roce_net(roce), mac);
	return error;
}

static int leave(const struct qp *qp, const union ibv_gid *gid)
{
	const struct roce *roce = qp->object.context->adapter->roce;
	const int error = tell_card(qp, PRM_CMD_OP_DETACH_FROM_MCG, gid);
	uint8_t mac[ETHERNET_LL_SIZE];

	inet_multicast_mac(gid->raw, mac);
	if (!error && roce)
		net_remove_mac(roce_net(roce), mac);
	return error;
}

static int attachment_destroy(struct object *object)
{
	struct attachment *attachment = container_of(object, struct attachment, object);
	struct qp *qp = attachment->qp;
	int error = 0;

	if (!find(qp, &attachment->gid, NULL, attachment))
		error = leave(qp, &attachment->gid);
	if (error && !hca_dead(qp->object.context->hca))
		return error;
	tree_remove(&qp->attachments, &attachment->place);
	object_put(&qp->object);
	heap_free(attachment);
	return 0;
}

static const struct object_type attachment_type = {
	.name = "multicast attachment",
	.destroy = attachment_destroy,
};

/* As Linux's ib_attach_mcast() and is_valid_mcast_lid(). */
static int check(const struct qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	char text[INET_TEXT_MAX];

	if (qp->ibv.qp_type != IBV_QPT_UD)
		return refuse(EINVAL, "only a UD QP can be in a multicast group");
	if (!inet_is_multicast(gid->raw))
		return refuse(EINVAL, "%s is not a multicast GID", inet_format(gid->raw, text));
	if (!qp->object.context->adapter->roce &&
	    (lid < MULTICAST_LID_FIRST || lid > MULTICAST_LID_LAST))
		return refuse(EINVAL, "%#x is not a multicast LID, from %#x to %#x", lid,
			      MULTICAST_LID_FIRST, MULTICAST_LID_LAST);
	return 0;
}

static int attach(struct qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	struct attachment *attachment = heap_alloc(sizeof(*attachment));
	int error;

	if (!attachment)
		return out_of_memory();
	error = find(qp, gid, NULL, NULL) ? 0 : join(qp, gid);
	if (error) {
		heap_free(attachment);
		return error;
	}
	attachment->place = (struct range){ .start = key_of(gid), .end = key_of(gid) + 1 };
	attachment->qp = qp;
	attachment->gid = *gid;
	attachment->lid = lid;
	tree_insert(&qp->attachments, &attachment->place);
	object_get(&qp->object);
	object_add(&attachment->object, qp->object.context, &attachment_type);
	return 0;
}

int qp_attach(struct qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	int error = check(qp, gid, lid);

	if (error)
		return error;
	pthread_mutex_lock(&qp->ibv.mutex);
	if (!find(qp, gid, &lid, NULL))
		error = attach(qp, gid, lid);
	pthread_mutex_unlock(&qp->ibv.mutex);
	return error;
}

int qp_detach(struct qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	struct attachment *attachment;
	int error;

	if (qp->object.context->adapter->inherited)
		return 0;
	pthread_mutex_lock(&qp->ibv.mutex);
	attachment = find(qp, gid, &lid, NULL);
	error = attachment ? object_destroy(&attachment->object)
			   : refuse(EINVAL, "the QP is not attached to that GID and LID");
	pthread_mutex_unlock(&qp->ibv.mutex);
	return error;
}
