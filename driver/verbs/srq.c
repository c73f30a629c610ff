/* SPDX-License-Identifier: MIT */
/* Creating, arming and destroying shared receive queues: the card's RMPs, and its XRC SRQs. */
#include "verbs/srq.h"

#include "util/heap.h"
#include "verbs/check.h"
#include "verbs/mlx5dv.h"

static const enum ibv_event_type event_types[SRQ_EVENTS] = { IBV_EVENT_SRQ_ERR,
							     IBV_EVENT_SRQ_LIMIT_REACHED };

uint32_t srq_max_entries(const struct hca *hca)
{
	return (1U << min_u64(hca_cap(hca, log_max_srq_sz), 15)) - 1;
}

uint32_t srq_max_sge(const struct hca *hca)
{
	return max_u64(hca_cap(hca, max_wqe_sz_rq) / sizeof(struct prm_wqe_data), 1) - 1;
}

static void srq_free(struct srq *srq)
{
	struct context *context = to_context(srq->ibv.context);

	queue_memory_free(context, &srq->ring_memory);
	queue_memory_free(context, &srq->record_memory);
	pthread_cond_destroy(&srq->ibv.cond);
	pthread_mutex_destroy(&srq->ibv.mutex);
	heap_free(srq->wr_ids);
	heap_free(srq);
}

static int await_acks(struct srq *srq)
{
	return events_await_acks(srq->object.context, srq->events, SRQ_EVENTS,
				 event_acks_of(&srq->ibv, events_completed));
}

static enum prm_command destroy_command(const struct srq *srq)
{
	return srq->xrcd ? PRM_CMD_OP_DESTROY_XRC_SRQ : PRM_CMD_OP_DESTROY_RMP;
}

/* Messages may reach an XRC SRQ to the last, and no poll may meet one once the SRQ is unknown. */
static int destroy_in_card(struct srq *srq, struct adapter *adapter)
{
	const uint32_t number = srq->number;
	int error;

	if (srq->cq)
		queue_lock(&srq->cq->lock);
	error = adapter_destroy_object(adapter, &adapter->srqs, &srq->number, destroy_command(srq));
	if (srq->cq) {
		if (!error)
			cq_purge_xrc_srq(srq->cq, number);
		queue_unlock(&srq->cq->lock);
	}
	return error;
}

static int srq_destroy(struct object *object)
{
	struct srq *srq = container_of(object, struct srq, object);
	struct adapter *adapter = object->context->adapter;
	struct pd *pd = to_pd(srq->ibv.pd);
	int error = await_acks(srq);

	if (error)
		return error;
	rings_unregister(adapter, &srq->rings);
	error = destroy_in_card(srq, adapter);
	if (error) {
		rings_register(adapter, &srq->rings, srq->number);
		return error;
	}
	events_withdraw(adapter, srq->events, SRQ_EVENTS);
	error = await_acks(srq);
	if (error)
		return error;
	if (srq->xrcd) {
		object_put(&srq->cq->object);
		object_put(&srq->xrcd->object);
	}
	if (object->context->checker)
		check_srq_removed(srq);
	srq_free(srq);
	object_put(&pd->object);
	return 0;
}

static const struct object_type srq_type = { .name = "shared receive queue",
					     .destroy = srq_destroy };

int srq_create_in_card(struct hca *hca, uint32_t pd, const struct dma_buffer *ring, uint64_t record,
		       unsigned int log_entries, unsigned int log_stride, uint32_t *number)
{
	struct prm_create_rmp_in in = { 0 };
	struct prm_create_rmp_out out = { 0 };
	struct prm_rmpc *rmpc = prm_child(create_rmp_in, &in, ctx);
	struct prm_wq *wq = prm_child(rmpc, rmpc, wq);
	int error;

	prm_set(rmpc, rmpc, state, PRM_RMPC_STATE_RDY);
	prm_set(wq, wq, wq_type, PRM_WQ_TYPE_LINKED_LIST);
	prm_set(wq, wq, pd, pd);
	prm_set(wq, wq, log_wq_sz, log_entries);
	prm_set(wq, wq, log_wq_stride, log_stride);
	prm_set(wq, wq, log_wq_pg_sz, hca_ring_log_page_size(ring));
	prm_set64(wq, wq, dbr_addr, record);
	error = hca_exec_ring(hca, PRM_CMD_OP_CREATE_RMP, &in, sizeof(in), ring, &out, sizeof(out));
	if (!error)
		*number = prm_get(create_rmp_out, &out, rmpn);
	return error;
}

/* With no user index, completions carry the SRQ's number: see get_cur_rsc() in libmlx5. */
int srq_create_xrc_in_card(struct hca *hca, const struct xrc_srq_owners *owners,
			   const struct dma_buffer *ring, uint64_t record, unsigned int log_entries,
			   unsigned int log_stride, uint32_t *number)
{
	struct prm_create_xrc_srq_in in = { 0 };
	struct prm_create_xrc_srq_out out = { 0 };
	struct prm_xrc_srqc *srqc = prm_child(create_xrc_srq_in, &in, xrc_srq_context_entry);
	int error;

	prm_set(xrc_srqc, srqc, pd, owners->pd);
	prm_set(xrc_srqc, srqc, xrcd, owners->xrcd);
	prm_set(xrc_srqc, srqc, cqn, owners->cq);
	prm_set(xrc_srqc, srqc, user_index, prm_max(xrc_srqc, user_index));
	prm_set(xrc_srqc, srqc, log_xrc_srq_size, log_entries);
	prm_set(xrc_srqc, srqc, log_rq_stride, log_stride - log2_up(sizeof(struct prm_wqe_data)));
	prm_set(xrc_srqc, srqc, log_page_size, hca_ring_log_page_size(ring));
	prm_set64(xrc_srqc, srqc, dbr_addr, record);
	error = hca_exec_ring(hca, PRM_CMD_OP_CREATE_XRC_SRQ, &in, sizeof(in), ring, &out,
			      sizeof(out));
	if (!error)
		*number = prm_get(create_xrc_srq_out, &out, xrc_srqn);
	return error;
}

static int create_in_card(struct srq *srq, struct pd *pd)
{
	struct hca *hca = pd->object.context->hca;
	const struct dma_buffer *ring = &srq->ring_memory.dma;
	const uint64_t record = srq->record_memory.dma.iova;

	if (!srq->xrcd)
		return srq_create_in_card(hca, pd->number, ring, record, log2_up(srq->entries),
					  srq->log_stride, &srq->number);
	return srq_create_xrc_in_card(
		hca, &(struct xrc_srq_owners){ pd->number, srq->xrcd->number, srq->cq->number },
		ring, record, log2_up(srq->entries), srq->log_stride, &srq->number);
}

static void describe(struct srq *srq, struct pd *pd, const struct ibv_srq_init_attr *attr)
{
	struct context *context = pd->object.context;
	size_t segments = 1 + max_u64(attr->attr.max_sge, 1);

	srq->ibv.context = pd->ibv.context;
	srq->ibv.srq_context = attr->srq_context;
	srq->ibv.pd = &pd->ibv;
	pthread_mutex_init(&srq->ibv.mutex, NULL);
	pthread_cond_init(&srq->ibv.cond, NULL);
	events_init(srq->events, event_types, SRQ_EVENTS, &context->async, &srq->ibv);

	srq->lock.needed = !pd->td;
	srq->entries = 1U << log2_up(max_u64(attr->attr.max_wr, 1) + 1);
	srq->log_stride = log2_up(segments * sizeof(struct prm_wqe_data));
	srq->max_sge = (1U << srq->log_stride) / sizeof(struct prm_wqe_data) - 1;
	srq->tail = srq->entries - 1;
}

static int allocate(struct srq *srq, struct pd *pd)
{
	struct context *context = pd->object.context;
	int error = queue_memory_alloc(context, pd, (size_t)srq->entries << srq->log_stride,
				       MLX5DV_RES_TYPE_SRQ, &srq->ring_memory);

	if (!error)
		error = queue_memory_alloc(context, pd, sizeof(*srq->record), MLX5DV_RES_TYPE_DBR,
					   &srq->record_memory);
	if (error)
		return error;
	srq->wr_ids = heap_array(srq->entries, sizeof(*srq->wr_ids));
	if (!srq->wr_ids)
		return out_of_memory();

	srq->ring = srq->ring_memory.dma.memory;
	srq->record = srq->record_memory.dma.memory;
	for (uint32_t i = 0; i < srq->entries; i++)
		prm_set(wqe_srq_next, srq_entry(srq, i), next_wqe_index,
			(i + 1) & (srq->entries - 1));
	srq->rings = (struct odp_queue){
		.number = NO_QUEUE,
		.shared = true,
		.recv_ring = srq->ring,
		.recv_entries = srq->entries,
		.log_recv_stride = srq->log_stride,
	};
	return 0;
}

static int create(struct pd *pd, struct ibv_srq_init_attr *attr, struct xrcd *xrcd, struct cq *cq,
		  struct srq **result)
{
	struct context *context = pd->object.context;
	struct adapter *adapter = context->adapter;
	struct hca *hca = context->hca;
	struct srq *srq;
	int error;

	if (attr->attr.max_wr > srq_max_entries(hca))
		return refuse(EINVAL, "an SRQ has at most %u entries, not %u", srq_max_entries(hca),
			      attr->attr.max_wr);
	if (attr->attr.max_sge > srq_max_sge(hca))
		return refuse(EINVAL, "an SRQ entry has at most %u segments, not %u",
			      srq_max_sge(hca), attr->attr.max_sge);
	srq = heap_alloc(sizeof(*srq));
	if (!srq)
		return out_of_memory();
	describe(srq, pd, attr);
	srq->xrcd = xrcd;
	srq->cq = cq;

	error = allocate(srq, pd);
	if (!error)
		error = create_in_card(srq, pd);
	if (!error)
		error = adapter_register_object(adapter, &adapter->srqs, srq->number, srq,
						destroy_command(srq));
	if (error) {
		srq_free(srq);
		return error;
	}

	srq->ibv.handle = srq->number;
	object_get(&pd->object);
	if (xrcd) {
		object_get(&xrcd->object);
		object_get(&cq->object);
		cq->serves_xrc = true;
	}
	object_add(&srq->object, context, &srq_type);
	error = rings_register(adapter, &srq->rings, srq->number);
	if (error) {
		object_destroy(&srq->object);
		return error;
	}
	attr->attr.max_wr = srq->entries - 1;
	attr->attr.max_sge = srq->max_sge;
	*result = srq;
	return 0;
}

int srq_create(struct pd *pd, struct ibv_srq_init_attr *attr, struct srq **srq)
{
	return create(pd, attr, NULL, NULL, srq);
}

int srq_create_xrc(struct context *context, struct ibv_srq_init_attr_ex *attr, struct srq **srq)
{
	const uint32_t needed =
		IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
	struct ibv_srq_init_attr basic = { .srq_context = attr->srq_context, .attr = attr->attr };
	int error;

	if ((attr->comp_mask & needed) != needed || !attr->pd || !attr->xrcd || !attr->cq)
		return refuse(EINVAL,
			      "an XRC SRQ needs a protection domain, an XRC domain and a CQ");
	error = context_check(context, attr->pd->context, "protection domain");
	if (!error)
		error = context_check(context, attr->xrcd->context, "XRC domain");
	if (!error)
		error = context_check(context, attr->cq->context, "CQ");
	if (!error)
		error = create(to_pd(attr->pd), &basic, to_xrcd(attr->xrcd), to_cq(attr->cq), srq);
	attr->attr = basic.attr;
	return error;
}

struct srq *srq_of_xrc_completion(const struct cq *cq, const struct prm_cqe *cqe)
{
	struct srq *srq;

	if (!cq->serves_xrc)
		return NULL;
	srq = table_get(&cq->object.context->adapter->srqs, prm_get(cqe, cqe, srqn_uidx));
	return srq && srq->cq == cq ? srq : NULL;
}

static int arm_xrc(struct srq *srq, uint32_t limit)
{
	struct prm_arm_xrc_srq_in in = { 0 };

	hca_set_op_mod(&in, PRM_ARM_XRC_SRQ_IN_OP_MOD_XRC_SRQ);
	prm_set(arm_xrc_srq_in, &in, xrc_srqn, srq->number);
	prm_set(arm_xrc_srq_in, &in, lwm, limit);
	return hca_exec(srq->object.context->hca, PRM_CMD_OP_ARM_XRC_SRQ, &in, sizeof(in), NULL, 0);
}

int srq_modify(struct srq *srq, const struct ibv_srq_attr *attr, unsigned int mask)
{
	struct prm_modify_rmp_in in = { 0 };
	struct prm_rmpc *rmpc = prm_child(modify_rmp_in, &in, ctx);

	if (mask & IBV_SRQ_MAX_WR)
		return refuse(EINVAL, "only an SRQ's limit can be modified, not its size");
	if (!(mask & IBV_SRQ_LIMIT))
		return 0;
	if (attr->srq_limit >= srq->entries)
		return refuse(EINVAL, "the limit %u is above the SRQ's %u entries", attr->srq_limit,
			      srq->entries - 1);
	if (srq->xrcd)
		return arm_xrc(srq, attr->srq_limit);
	prm_set(modify_rmp_in, &in, rmpn, srq->number);
	prm_set(modify_rmp_in, &in, rmp_state, PRM_RMPC_STATE_RDY);
	prm_set(rmp_bitmask, prm_child(modify_rmp_in, &in, bitmask), lwm, 1);
	prm_set(rmpc, rmpc, state, PRM_RMPC_STATE_RDY);
	prm_set(wq, prm_child(rmpc, rmpc, wq), lwm, attr->srq_limit);
	return hca_exec(srq->object.context->hca, PRM_CMD_OP_MODIFY_RMP, &in, sizeof(in), NULL, 0);
}

static int query_limit(struct srq *srq, uint32_t *limit)
{
	struct prm_query_rmp_in in = { 0 };
	struct prm_query_rmp_out out = { 0 };
	const struct prm_rmpc *rmpc = prm_child(query_rmp_out, &out, rmp_context);
	int error;

	prm_set(query_rmp_in, &in, rmpn, srq->number);
	error = hca_run(srq->object.context->hca, QUERY_RMP, &in, &out);
	*limit = prm_get(wq, prm_child(rmpc, rmpc, wq), lwm);
	return error;
}

static int query_xrc_limit(struct srq *srq, uint32_t *limit)
{
	struct prm_query_xrc_srq_in in = { 0 };
	struct prm_query_xrc_srq_out out = { 0 };
	int error;

	prm_set(query_xrc_srq_in, &in, xrc_srqn, srq->number);
	error = hca_run(srq->object.context->hca, QUERY_XRC_SRQ, &in, &out);
	*limit = prm_get(xrc_srqc, prm_child(query_xrc_srq_out, &out, xrc_srq_context_entry), lwm);
	return error;
}

int srq_query(struct srq *srq, struct ibv_srq_attr *attr)
{
	uint32_t limit;
	int error = srq->xrcd ? query_xrc_limit(srq, &limit) : query_limit(srq, &limit);

	if (!error)
		*attr = (struct ibv_srq_attr){ srq->entries - 1, srq->max_sge, limit };
	return error;
}
