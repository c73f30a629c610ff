/* SPDX-License-Identifier: MIT */
/* The numbers and the lives of Ethernet's objects, and the states that SQs and RQs share. */
#include "model/eth/internal.h"
#include "model/queue/owner.h"
#include "util/heap.h"
#include "util/log.h"

static const char *const kind_names[] = {
	[ETH_TIS] = "TIS",
	[ETH_TIR] = "TIR",
	[ETH_RQT] = "RQT",
	[ETH_FLOW_TABLE] = "flow table",
	[ETH_FLOW_GROUP] = "flow group",
	[ETH_FLOW_COUNTER] = "flow counter",
	[ETH_REFORMAT] = "reformat context",
};

void *eth_object_create(struct model *model, enum eth_kind kind, size_t size)
{
	struct eth_object *object = heap_alloc(size);

	if (!object || !registry_add(&eth_of(model)->objects, object, &object->number)) {
		heap_free(object);
		card_refuse(model, PRM_CMD_STAT_LIM_ERR, "no room for another %s",
			    kind_names[kind]);
		return NULL;
	}
	object->kind = kind;
	object->size = size;
	card_account(model, object->size);
	return object;
}

void eth_object_free(struct model *model, struct eth_object *object)
{
	registry_remove(&eth_of(model)->objects, object->number);
	card_account(model, -(int64_t)object->size);
	heap_free(object);
}

void *eth_object_get(struct model *model, enum eth_kind kind, uint32_t number)
{
	struct eth_object *object = registry_get(&eth_of(model)->objects, number);

	return object && object->kind == kind ? object : NULL;
}

void *eth_object_find(struct model *model, enum eth_kind kind, uint32_t number)
{
	void *object = eth_object_get(model, kind, number);

	if (!object)
		card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no %s %#x", kind_names[kind],
			    number);
	return object;
}

int eth_object_check_unused(struct model *model, const struct eth_object *object)
{
	if (!object)
		return PRM_CMD_STAT_BAD_RES_ERR;
	if (object->users)
		return card_refuse(model, PRM_CMD_STAT_RES_BUSY, "%s %#x is in use by %u objects",
				   kind_names[object->kind], object->number, object->users);
	return PRM_CMD_STAT_OK;
}

int eth_queue_add(struct model *model, struct queue_owner *owner)
{
	if (!registry_add(&model->engine->owners, owner, &owner->number))
		return card_refuse(model, PRM_CMD_STAT_LIM_ERR,
				   "all %u numbers of QPs, SQs and RQs are in use",
				   model->engine->owners.count);
	card_account(model, sizeof(struct prm_sqc));
	return PRM_CMD_STAT_OK;
}

void eth_queue_remove(struct model *model, const struct queue_owner *owner)
{
	registry_remove(&model->engine->owners, owner->number);
	card_account(model, -(int64_t)sizeof(struct prm_sqc));
}

/* An RQ's states have the numbers of an SQ's. */
int eth_queue_check_transition(struct model *model, const struct queue_owner *owner,
			       unsigned int state, unsigned int from, unsigned int to)
{
	if (to != PRM_SQC_STATE_RST && to != PRM_SQC_STATE_RDY && to != PRM_SQC_STATE_ERR)
		return bad_parameter(model, "an %s has no state %u", owner->type->name, to);
	if (from != state)
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_STATE_ERR,
				   "%s %#x is in state %u, not in %u", owner->type->name,
				   owner->number, state, from);
	if (from == PRM_SQC_STATE_ERR && to == PRM_SQC_STATE_RDY)
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_STATE_ERR,
				   "%s %#x has failed, and must be reset first", owner->type->name,
				   owner->number);
	return PRM_CMD_STAT_OK;
}

void eth_queue_report(struct model *model, const struct queue_owner *owner, unsigned int type)
{
	struct prm_eqe eqe = { 0 };
	struct prm_eqe_qp_srq *data = prm_bytes(eqe, &eqe, data);

	log_trace("model: %s %#x fails: %s", owner->type->name, owner->number,
		  model->engine->mmu.why);
	prm_set(eqe, &eqe, type, PRM_EVENT_TYPE_WQ_CATAS_ERROR);
	prm_set(eqe_qp_srq, data, type, type);
	prm_set(eqe_qp_srq, data, qp_srq_n, owner->number);
	card_post_event(model, &eqe);
}
