/* SPDX-License-Identifier: MIT */
/* Receive-side scaling: work queues, indirection tables, and the hash of an RSS QP. */
#include <string.h>

#include "net/queues.h"
#include "util/heap.h"
#include "verbs/raw.h"

static int check_wq_flags(uint32_t flags)
{
	if (flags & ~IBV_WQ_FLAGS_CVLAN_STRIPPING)
		return refuse(EOPNOTSUPP,
			      "of a work queue's flags, only CVLAN_STRIPPING is supported");
	return 0;
}

/* Unlike a QP, a work queue takes buffers while it is in reset. */
static void accept_receives(struct qp *qp)
{
	queue_lock(&qp->rq.lock);
	qp->rq.limit = qp->rq.entries;
	queue_unlock(&qp->rq.lock);
}

static int post_wq_recv(struct ibv_wq *wq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	return ibv_post_recv(&wq_qp(wq)->ibv, wr, bad);
}

static void describe_wq(struct qp *qp, const struct ibv_wq_init_attr *attr)
{
	struct ibv_wq *wq = &qp->raw->wq;
	struct event *fatal = events_find(qp->events, QP_EVENTS, IBV_EVENT_QP_FATAL);

	*wq = (struct ibv_wq){
		.context = qp->ibv.context,
		.wq_context = attr->wq_context,
		.pd = attr->pd,
		.cq = attr->cq,
		.wq_num = qp->raw->rqn,
		.handle = qp->raw->rqn,
		.state = IBV_WQS_RESET,
		.wq_type = IBV_WQT_RQ,
		.post_recv = post_wq_recv,
	};
	qp->ibv.qp_num = wq->wq_num;
	pthread_mutex_lock(&qp->object.context->adapter->lock);
	fatal->type = IBV_EVENT_WQ_FATAL;
	fatal->element = wq;
	pthread_mutex_unlock(&qp->object.context->adapter->lock);
}

int wq_create(struct context *context, struct ibv_wq_init_attr *attr, struct ibv_wq **wq)
{
	const uint32_t flags = attr->comp_mask & IBV_WQ_INIT_ATTR_FLAGS ? attr->create_flags : 0;
	struct ibv_qp_init_attr_ex init = {
		.recv_cq = attr->cq,
		.cap = { .max_recv_wr = attr->max_wr, .max_recv_sge = attr->max_sge },
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS,
		.pd = attr->pd,
		.create_flags = flags ? IBV_QP_CREATE_CVLAN_STRIPPING : 0,
	};
	struct net *net;
	struct qp *qp;
	int error = raw_port(context->adapter, &net) ?: check_wq_flags(flags);

	if (error)
		return error;
	if (attr->wq_type != IBV_WQT_RQ || attr->comp_mask >= IBV_WQ_INIT_ATTR_RESERVED ||
	    !attr->max_wr)
		return refuse(EINVAL, "a work queue has type IBV_WQT_RQ, and room for a request");
	error = qp_create_internal(context, &transport_work_queue, &init, &qp);
	if (error)
		return error;
	describe_wq(qp, attr);
	accept_receives(qp);
	attr->max_wr = init.cap.max_recv_wr;
	attr->max_sge = init.cap.max_recv_sge;
	*wq = &qp->raw->wq;
	return 0;
}

/* The card changes a field only on the way to the ready state, or within it. */
static int set_stripping(struct qp *qp, bool strip)
{
	struct prm_modify_rq_in in = { 0 };
	struct prm_rqc *context = prm_child(modify_rq_in, &in, ctx);

	prm_set(modify_rq_in, &in, rqn, qp->raw->rqn);
	prm_set(modify_rq_in, &in, rq_state, PRM_RQC_STATE_RDY);
	prm_set64(modify_rq_in, &in, modify_bitmask, PRM_MODIFY_RQ_IN_MODIFY_BITMASK_VSD);
	prm_set(rqc, context, state, PRM_RQC_STATE_RDY);
	prm_set(rqc, context, vsd, !strip);
	return hca_exec(qp->object.context->hca, PRM_CMD_OP_MODIFY_RQ, &in, sizeof(in), NULL, 0);
}

int wq_modify(struct ibv_wq *wq, const struct ibv_wq_attr *attr)
{
	static const enum ibv_qp_state states[] = { [IBV_WQS_RESET] = IBV_QPS_RESET,
						    [IBV_WQS_RDY] = IBV_QPS_INIT,
						    [IBV_WQS_ERR] = IBV_QPS_ERR };
	const enum ibv_wq_state to =
		attr->attr_mask & IBV_WQ_ATTR_STATE ? attr->wq_state : wq->state;
	const uint32_t changed = attr->attr_mask & IBV_WQ_ATTR_FLAGS ? attr->flags_mask : 0;
	struct qp *qp = wq_qp(wq);
	int error = check_wq_flags(changed);

	if (error)
		return error;
	if (attr->attr_mask >= IBV_WQ_ATTR_RESERVED || to >= ARRAY_SIZE(states))
		return refuse(EINVAL, "unknown attributes or state of a work queue");
	if (attr->attr_mask & IBV_WQ_ATTR_CURR_STATE && attr->curr_wq_state != wq->state)
		return refuse(EINVAL, "the work queue is not in curr_wq_state");
	if (changed && to != IBV_WQS_RDY)
		return refuse(EINVAL, "only a ready work queue's flags can change");
	error = qp_modify(qp, &(struct ibv_qp_attr){ .qp_state = states[to] }, IBV_QP_STATE);
	if (error)
		return error;
	wq->state = to;
	accept_receives(qp);
	return changed ? set_stripping(qp, attr->flags & changed) : 0;
}

static int indirection_table_destroy(struct object *object)
{
	struct indirection_table *table = container_of(object, struct indirection_table, object);
	int error = hca_destroy(object->context->hca, PRM_CMD_OP_DESTROY_RQT,
				(uint32_t)table->ibv.ind_tbl_num);

	if (error)
		return error;
	for (uint32_t i = 0; i < table->count; i++)
		object_put(&table->queues[i]->object);
	heap_free(table);
	return 0;
}

static const struct object_type indirection_table_type = { .name = "indirection table",
							   .destroy = indirection_table_destroy };

static int create_rqt(struct context *context, struct ibv_wq *const *wqs,
		      struct indirection_table *table)
{
	uint32_t *numbers = heap_array(table->count, sizeof(*numbers)), rqtn = 0;
	int error = numbers ? 0 : out_of_memory();

	for (uint32_t i = 0; i < table->count && !error; i++) {
		error = wqs[i] ? context_check(context, wqs[i]->context, "work queue")
			       : refuse(EINVAL, "entry %u of the indirection table is NULL", i);
		if (!error) {
			table->queues[i] = wq_qp(wqs[i]);
			numbers[i] = wqs[i]->wq_num;
		}
	}
	if (!error)
		error = net_rqt_create(context->hca, numbers, table->count, &rqtn);
	table->ibv.ind_tbl_handle = table->ibv.ind_tbl_num = (int)rqtn;
	heap_free(numbers);
	return error;
}

int indirection_table_create(struct context *context,
			     const struct ibv_rwq_ind_table_init_attr *attr,
			     struct indirection_table **result)
{
	const unsigned int log_most = min_u64(hca_cap(context->hca, log_max_rqt_size),
					      log2_down(prm_max(rqtc, rqt_max_size)));
	struct indirection_table *table;
	struct net *net;
	int error = raw_port(context->adapter, &net);

	if (error)
		return error;
	if (attr->comp_mask || !attr->ind_tbl || attr->log_ind_tbl_size > log_most)
		return refuse(EINVAL, "an indirection table lists up to 2^%u work queues",
			      log_most);
	table = heap_alloc(sizeof(*table) + (sizeof(struct qp *) << attr->log_ind_tbl_size));
	if (!table)
		return out_of_memory();
	table->ibv.context = &context->verbs.context;
	table->count = 1U << attr->log_ind_tbl_size;
	error = create_rqt(context, attr->ind_tbl, table);
	if (error) {
		heap_free(table);
		return error;
	}
	for (uint32_t i = 0; i < table->count; i++)
		object_get(&table->queues[i]->object);
	object_add(&table->object, context, &indirection_table_type);
	*result = table;
	return 0;
}

/* The rules are those of Linux's create_rss_raw_qp_tir(). */
static int select_fields(uint64_t fields, struct prm_rx_hash_field_select *select)
{
	static const struct {
		uint64_t fields;
		uint32_t selector;
	} selectors[] = {
		{ IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_SRC_IPV6, PRM_HASH_FIELD_SEL_SRC_IP },
		{ IBV_RX_HASH_DST_IPV4 | IBV_RX_HASH_DST_IPV6, PRM_HASH_FIELD_SEL_DST_IP },
		{ IBV_RX_HASH_SRC_PORT_TCP | IBV_RX_HASH_SRC_PORT_UDP,
		  PRM_HASH_FIELD_SEL_L4_SPORT },
		{ IBV_RX_HASH_DST_PORT_TCP | IBV_RX_HASH_DST_PORT_UDP,
		  PRM_HASH_FIELD_SEL_L4_DPORT },
		{ IBV_RX_HASH_IPSEC_SPI, PRM_HASH_FIELD_SEL_IPSEC_SPI },
	};
	const int protocols = !!(fields & RSS_FIELDS_TCP) + !!(fields & RSS_FIELDS_UDP) +
			      !!(fields & IBV_RX_HASH_IPSEC_SPI);
	uint32_t selected = 0;

	if (fields & ~(uint64_t)RSS_FIELDS)
		return refuse(EOPNOTSUPP, "hashing of inner or unknown fields is not supported");
	if ((fields & RSS_FIELDS_IPV4 && fields & RSS_FIELDS_IPV6) || protocols > 1)
		return refuse(EINVAL,
			      "an RSS QP hashes one version of IP, and one protocol above it");
	for (size_t i = 0; i < ARRAY_SIZE(selectors); i++)
		if (fields & selectors[i].fields)
			selected |= selectors[i].selector;
	prm_set(rx_hash_field_select, select, selected_fields, selected);
	prm_set(rx_hash_field_select, select, l3_prot_type,
		fields & RSS_FIELDS_IPV6 ? PRM_L3_PROT_TYPE_IPV6 : PRM_L3_PROT_TYPE_IPV4);
	prm_set(rx_hash_field_select, select, l4_prot_type,
		fields & RSS_FIELDS_UDP ? PRM_L4_PROT_TYPE_UDP : PRM_L4_PROT_TYPE_TCP);
	return 0;
}

int rss_describe(const struct context *context, const struct ibv_qp_init_attr_ex *attr,
		 struct prm_tirc *tirc)
{
	const struct ibv_rx_hash_conf *hash = &attr->rx_hash_conf;
	const size_t key_size = prm_length(tirc, rx_hash_toeplitz_key);
	int error;

	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_IND_TABLE) || !attr->rwq_ind_tbl)
		return refuse(EINVAL, "an RSS QP needs an indirection table");
	if (attr->cap.max_recv_wr || attr->cap.max_recv_sge)
		return refuse(EINVAL, "an RSS QP has no receive queue of its own");
	error = context_check(context, attr->rwq_ind_tbl->context, "indirection table");
	if (error)
		return error;
	if (hash->rx_hash_function != IBV_RX_HASH_FUNC_TOEPLITZ)
		return refuse(EOPNOTSUPP, "the only hash function is Toeplitz's");
	if (hash->rx_hash_key_len != key_size || !hash->rx_hash_key)
		return refuse(EINVAL, "the hash needs a key of %zu bytes", key_size);
	if (!hash->rx_hash_fields_mask &&
	    container_of(attr->rwq_ind_tbl, struct indirection_table, ibv)->count > 1)
		return refuse(EINVAL, "with no field to hash, the table must have one entry");
	prm_set(tirc, tirc, disp_type, PRM_TIRC_DISP_TYPE_INDIRECT);
	prm_set(tirc, tirc, indirect_table, attr->rwq_ind_tbl->ind_tbl_num);
	prm_set(tirc, tirc, rx_hash_fn, PRM_RX_HASH_FN_TOEPLITZ);
	memcpy(prm_bytes(tirc, tirc, rx_hash_toeplitz_key), hash->rx_hash_key, key_size);
	return select_fields(hash->rx_hash_fields_mask,
			     prm_child(tirc, tirc, rx_hash_field_selector_outer));
}
