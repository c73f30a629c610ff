/* SPDX-License-Identifier: MIT */
/* Creating and destroying completion queues. */
#include "verbs/cq.h"

#include "util/env.h"
#include "util/heap.h"
#include "verbs/check.h"

#define SUPPORTED_WC_FLAGS                                                                    \
	(IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_CVLAN | \
	 IBV_WC_EX_WITH_FLOW_TAG | IBV_WC_EX_WITH_TM_INFO |                                   \
	 IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)
#define SUPPORTED_FLAGS (IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN)

/* A record of zeros would read as a request to be armed for the first event. */
#define NOT_THE_FIRST_SEQUENCE 2

/* One entry is kept back, for the card to mark where a resize took effect. */
uint32_t cq_max_entries(const struct hca *hca)
{
	return min_u64(UINT64_C(1) << min_u64(hca_cap(hca, log_max_cq_sz), 31),
		       (prm_max(cq_record, consumer_index) + 1) / 2) -
	       1;
}

int cq_ring_alloc(struct cq *cq, uint32_t entries, uint32_t first, struct queue_memory *memory)
{
	int error = queue_memory_alloc(to_context(cq->ibv.context), cq->parent,
				       (size_t)entries * cq->stride, MLX5DV_RES_TYPE_CQ, memory);

	/* Each entry looks as if it were left from the lap before, so a poll checks one bit. */
	for (uint32_t i = 0; !error && i < entries; i++) {
		struct prm_cqe *cqe = cq_entry_in(cq, memory, entries, first + i);

		prm_set(cqe, cqe, opcode, PRM_CQE_INVALID);
		prm_set(cqe, cqe, owner, !((first + i) & entries));
	}
	return error;
}

static int await_acks(struct cq *cq)
{
	struct context *context = cq->object.context;
	int error = events_await_acks(context, &cq->completion_event, 1,
				      event_acks_of(&cq->ibv, comp_events_completed));

	return error ? error
		     : events_await_acks(context, &cq->error_event, 1,
					 event_acks_of(&cq->ibv, async_events_completed));
}

static void cq_free(struct cq *cq)
{
	struct context *context = to_context(cq->ibv.context);

	queue_memory_free(context, &cq->ring_memory);
	queue_memory_free(context, &cq->record_memory);
	pthread_cond_destroy(&cq->ibv.cond);
	pthread_mutex_destroy(&cq->ibv.mutex);
	heap_free(cq);
}

static struct channel *channel_of(const struct cq *cq)
{
	return cq->ibv.channel ? to_channel(cq->ibv.channel) : NULL;
}

static int cq_destroy(struct object *object)
{
	struct cq *cq = container_of(object, struct cq, object);
	struct adapter *adapter = object->context->adapter;
	struct pd *parent = cq->parent;
	struct channel *channel = channel_of(cq);
	int error = await_acks(cq);

	if (!error)
		error = adapter_destroy_object(adapter, &adapter->cqs, &cq->number,
					       PRM_CMD_OP_DESTROY_CQ);
	if (error)
		return error;

	/* An event may have been read meanwhile. Until it is acknowledged, the rest must stay. */
	events_withdraw(adapter, &cq->completion_event, 1);
	events_withdraw(adapter, &cq->error_event, 1);
	error = await_acks(cq);
	if (error)
		return error;

	if (object->context->checker)
		check_cq_removed(cq);
	cq_free(cq);
	if (parent)
		object_put(&parent->object);
	if (channel)
		object_put(&channel->object);
	return 0;
}

static int inherited_start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
	return -refuse_inherited();
}

static void cq_abandon(struct object *object)
{
	container_of(object, struct cq, object)->ex.start_poll = inherited_start_poll;
}

static const struct object_type cq_type = { .name = "completion queue",
					    .destroy = cq_destroy,
					    .abandon = cq_abandon };

static int check_attr(const struct context *context, const struct ibv_cq_init_attr_ex *attr)
{
	const uint32_t known = IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD;
	int error = 0;

	if (attr->comp_mask & ~known)
		return refuse(EINVAL, "unknown CQ attributes %#x", attr->comp_mask & ~known);
	if (!attr->cqe || attr->cqe > cq_max_entries(context->hca))
		return refuse(EINVAL, "a CQ has from 1 to %u entries, not %d",
			      cq_max_entries(context->hca), (int)attr->cqe);
	if (attr->comp_vector >= hca_comp_vectors(context->hca))
		return refuse(EINVAL, "there is no completion vector %d: the device has %u",
			      (int)attr->comp_vector, hca_comp_vectors(context->hca));
	if (attr->wc_flags & ~(uint64_t)SUPPORTED_WC_FLAGS)
		return refuse(EOPNOTSUPP, "completions have no fields %#llx",
			      (unsigned long long)attr->wc_flags & ~SUPPORTED_WC_FLAGS);
	if (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS && attr->flags & ~SUPPORTED_FLAGS)
		return refuse(EINVAL, "unknown CQ flags %#x", attr->flags & ~SUPPORTED_FLAGS);
	if (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) {
		error = context_check(context,
				      attr->parent_domain ? attr->parent_domain->context : NULL,
				      "parent domain");
		if (!error && !to_pd(attr->parent_domain)->base)
			return refuse(EINVAL,
				      "a CQ takes a parent domain, not a plain protection domain");
	}
	return error || !attr->channel
		       ? error
		       : context_check(context, attr->channel->context, "completion channel");
}

static void describe(struct cq *cq, struct context *context, const struct ibv_cq_init_attr_ex *attr,
		     uint32_t flags)
{
	static const enum ibv_event_type error_type = IBV_EVENT_CQ_ERR;
	struct channel *channel;

	cq->entries = 1U << log2_up(attr->cqe + 1);
	cq->index_mask = cq->entries - 1;
	cq->ibv.context = &context->verbs.context;
	cq->ibv.channel = attr->channel;
	cq->ibv.cq_context = attr->cq_context;
	cq->ibv.cqe = (int)cq->entries - 1;
	pthread_mutex_init(&cq->ibv.mutex, NULL);
	pthread_cond_init(&cq->ibv.cond, NULL);
	cq_set_extended_ops(cq, context_assisted(context));

	if (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD)
		cq->parent = to_pd(attr->parent_domain);
	cq->lock.needed =
		!(flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED) && !(cq->parent && cq->parent->td);
	if (attr->wc_flags & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)
		cq_set_wall_clock(cq, context->hca);
	cq_remember(cq, NO_QUEUE, NULL);
	cq->qps = &context->adapter->qps;
	list_init(&cq->queues);

	channel = channel_of(cq);
	events_init(&cq->completion_event, &error_type, 1, channel ? &channel->queue : NULL, cq);
	events_init(&cq->error_event, &error_type, 1, &context->async, &cq->ibv);
}

static int create_in_card(struct cq *cq, struct context *context, uint32_t vector, uint32_t flags)
{
	struct prm_create_cq_in in = { 0 };
	struct prm_create_cq_out out = { 0 };
	struct prm_cqc *cqc = prm_child(create_cq_in, &in, cq_context);
	struct adapter *adapter = context->adapter;
	uint32_t eqn;
	int error = hca_comp_eqn(context->hca, vector, &eqn);

	if (error)
		return error;
	prm_set(cq_record, cq->record, arm_sn, NOT_THE_FIRST_SEQUENCE);
	prm_set(cqc, cqc, oi, !!(flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN));
	prm_set(cqc, cqc, cqe_sz, cq_entry_format(cq));
	prm_set(cqc, cqc, log_cq_size, log2_up(cq->entries));
	prm_set(cqc, cqc, uar_page, adapter->uar.index);
	prm_set(cqc, cqc, c_eqn_or_apu_element, eqn);
	prm_set(cqc, cqc, log_page_size, hca_ring_log_page_size(&cq->ring_memory.dma));
	prm_set64(cqc, cqc, dbr_addr, cq->record_memory.dma.iova);
	error = hca_exec_ring(context->hca, PRM_CMD_OP_CREATE_CQ, &in, sizeof(in),
			      &cq->ring_memory.dma, &out, sizeof(out));
	if (error)
		return error;

	cq->number = cq->ibv.handle = prm_get(create_cq_out, &out, cqn);
	return adapter_register_object(adapter, &adapter->cqs, cq->number, cq,
				       PRM_CMD_OP_DESTROY_CQ);
}

static int create(struct context *context, const struct ibv_cq_init_attr_ex *attr, uint32_t stride,
		  bool padded, struct cq **result)
{
	uint32_t flags = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;
	int error = check_attr(context, attr);
	struct cq *cq;

	if (error)
		return error;
	cq = heap_alloc(sizeof(*cq));
	if (!cq)
		return out_of_memory();
	describe(cq, context, attr, flags);
	cq->stride = stride;
	cq->padded = padded;

	error = cq_ring_alloc(cq, cq->entries, 0, &cq->ring_memory);
	if (!error)
		error = queue_memory_alloc(context, cq->parent, sizeof(*cq->record),
					   MLX5DV_RES_TYPE_DBR, &cq->record_memory);
	if (!error) {
		cq->first = (uint8_t *)cq_entry_in(cq, &cq->ring_memory, cq->entries, 0);
		cq->record = cq->record_memory.dma.memory;
		error = create_in_card(cq, context, attr->comp_vector, flags);
	}
	if (error) {
		cq_free(cq);
		return error;
	}

	/* The card may have died before the CQ was listed. */
	if (hca_dead(context->hca))
		cq->card_dead = true;
	if (cq->parent)
		object_get(&cq->parent->object);
	if (attr->channel)
		object_get(&channel_of(cq)->object);
	if (context->checker)
		check_cq_added(cq, flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN);
	object_add(&cq->object, context, &cq_type);
	*result = cq;
	return 0;
}

int cq_create(struct context *context, const struct ibv_cq_init_attr_ex *attr, struct cq **cq)
{
	return create(context, attr, sizeof(struct prm_cqe), false, cq);
}

int cq_create_dv(struct context *context, const struct ibv_cq_init_attr_ex *attr,
		 const struct mlx5dv_cq_init_attr *dv, struct cq **cq)
{
	const uint64_t given = dv ? dv->comp_mask : 0;
	const uint32_t flags = given & MLX5DV_CQ_INIT_ATTR_MASK_FLAGS ? dv->flags : 0;
	uint64_t stride = sizeof(struct prm_cqe);
	int error = 0;

	if (given & ~(MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE | MLX5DV_CQ_INIT_ATTR_MASK_FLAGS) ||
	    flags & ~MLX5DV_CQ_INIT_ATTR_FLAGS_CQE_PAD)
		return refuse(EINVAL, "of mlx5dv's CQ attributes, only the size and the padding of "
				      "entries are supported");
	if (given & MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE)
		stride = dv->cqe_size;
	else
		error = env_number("MLX5_CQE_SIZE", 0, UINT16_MAX, &stride);
	if (error)
		return error;
	if (stride != sizeof(struct prm_cqe) && stride != 2 * sizeof(struct prm_cqe))
		return refuse(EINVAL, "a CQ's entries have 64 or 128 bytes, not %u",
			      (unsigned int)stride);
	if (flags && (stride == sizeof(struct prm_cqe) || !hca_cap(context->hca, cqe_128_always)))
		return refuse(EINVAL, "padding needs entries of 128 bytes, and a card that has it");
	return create(context, attr, stride, flags, cq);
}

int cq_moderate(struct cq *cq, const struct ibv_modify_cq_attr *attr)
{
	struct hca *hca = cq->object.context->hca;
	struct prm_modify_cq_in in = { 0 };
	struct prm_cqc *cqc = prm_child(modify_cq_in, &in, cq_context);

	if (attr->attr_mask != IBV_CQ_ATTR_MODERATE)
		return refuse(EINVAL, "only a CQ's moderation can be modified");
	if (!hca_cap(hca, cq_moderation))
		return refuse(EOPNOTSUPP, "the card does not moderate completion events");
	if (attr->moderate.cq_period > prm_max(cqc, cq_period))
		return refuse(EINVAL, "the moderation period is at most %u us",
			      prm_max(cqc, cq_period));
	hca_set_op_mod(&in, PRM_CQ_OPMOD_MODIFY);
	prm_set(modify_cq_in, &in, cqn, cq->number);
	prm_set(modify_cq_in, &in, modify_field_select_resize_field_select,
		PRM_CQ_MODIFY_PERIOD | PRM_CQ_MODIFY_COUNT);
	prm_set(cqc, cqc, cq_period, attr->moderate.cq_period);
	prm_set(cqc, cqc, cq_max_count, attr->moderate.cq_count);
	return hca_exec(hca, PRM_CMD_OP_MODIFY_CQ, &in, sizeof(in), NULL, 0);
}
