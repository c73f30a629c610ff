/* SPDX-License-Identifier: MIT */
/* Creating and destroying queue pairs. */
#include "verbs/qp.h"

#include "util/heap.h"
#include "verbs/dc.h"
#include "verbs/placeholders.h"
#include "verbs/query.h"
#include "verbs/raw.h"
#include "verbs/roce.h"
#include "verbs/scatter.h"
#include "verbs/srq.h"

#define INDIRECT_KEY_OPS                                                \
	(MLX5DV_QP_EX_WITH_MR_INTERLEAVED | MLX5DV_QP_EX_WITH_MR_LIST | \
	 MLX5DV_QP_EX_WITH_MKEY_CONFIGURE)

static const enum ibv_event_type event_types[QP_EVENTS] = {
	IBV_EVENT_QP_FATAL, IBV_EVENT_QP_REQ_ERR,	   IBV_EVENT_QP_ACCESS_ERR,
	IBV_EVENT_COMM_EST, IBV_EVENT_QP_LAST_WQE_REACHED,
};

static void qp_free(struct qp *qp)
{
	struct context *context = to_context(qp->ibv.context);

	queue_memory_free(context, &qp->ring_memory);
	queue_memory_free(context, &qp->record_memory);
	pthread_cond_destroy(&qp->ibv.cond);
	pthread_mutex_destroy(&qp->ibv.mutex);
	heap_free(qp->raw);
	heap_free(qp->sq.slots);
	heap_free(qp->rq.wr_ids);
	heap_free(qp);
}

static int await_acks(struct qp *qp)
{
	return events_await_acks(qp->object.context, qp->events, QP_EVENTS,
				 event_acks_of(&qp->ibv, events_completed));
}

/* Its completions must be gone before another QP can have its number. */
static int stop(struct qp *qp)
{
	static const struct ibv_qp_attr reset = { .qp_state = IBV_QPS_RESET };

	if (qp->transport->dc_target)
		return dct_stop(qp);
	return qp->ibv.state == IBV_QPS_RESET ? 0 : qp_modify(qp, &reset, IBV_QP_STATE);
}

/* Without a send queue, a QP has no ring in which a page fault could lie. Frames never fault. */
static int register_rings(struct adapter *adapter, struct qp *qp)
{
	return qp->transport->sends && !qp->raw ? rings_register(adapter, &qp->rings, qp->number)
						: 0;
}

static int destroy_in_card(struct qp *qp, struct adapter *adapter)
{
	int error = stop(qp);

	if (error)
		return error;
	rings_unregister(adapter, &qp->rings);
	if (qp->raw)
		error = raw_destroy(qp);
	else
		error = adapter_destroy_object(adapter, &adapter->qps, &qp->number,
					       qp->transport->dc_target ? PRM_CMD_OP_DESTROY_DCT
									: PRM_CMD_OP_DESTROY_QP);
	if (error)
		register_rings(adapter, qp);
	return error;
}

static int qp_destroy(struct object *object)
{
	struct qp *qp = container_of(object, struct qp, object);
	struct adapter *adapter = object->context->adapter;
	struct object *domain = qp->xrcd ? &qp->xrcd->object : &to_pd(qp->ibv.pd)->object;
	int error = await_acks(qp);

	if (!error)
		error = qp->xrcd ? xrc_qp_close(qp) : destroy_in_card(qp, adapter);
	if (error)
		return error;
	events_withdraw(adapter, qp->events, QP_EVENTS);
	error = await_acks(qp);
	if (error)
		return error;

	if (qp->transport->sends)
		cq_detach(to_cq(qp->ibv.send_cq), &qp->send_user);
	if (qp->transport->receives)
		cq_detach(to_cq(qp->ibv.recv_cq), &qp->recv_user);
	if (qp->srq)
		object_put(&qp->srq->object);
	qp_free(qp);
	object_put(domain);
	return 0;
}

static const struct object_type qp_type = { .name = "queue pair",
					    .destroy = qp_destroy,
					    .abandon = qp_abandon };

static int check_features(const struct hca *hca, const struct transport *transport,
			  const struct ibv_qp_init_attr_ex *attr)
{
	const uint32_t known = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD |
			       IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS |
			       transport->init_attributes;

	if (attr->comp_mask & ~known)
		return refuse(EOPNOTSUPP, "unsupported QP attributes %#x",
			      attr->comp_mask & ~known);
	if (attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS &&
	    attr->create_flags & ~(IBV_QP_CREATE_BLOCK_SELF_MCAST_LB | transport->create_flags))
		return refuse(transport->frames ? EOPNOTSUPP : EINVAL, "unsupported QP flags %#x",
			      attr->create_flags);
	if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS &&
	    attr->send_ops_flags & ~(uint64_t)transport_opcodes(transport, hca))
		return refuse(EOPNOTSUPP, "%s lacks some of the send operations %#llx",
			      transport->name, (unsigned long long)attr->send_ops_flags);
	return 0;
}

static int check_srq(const struct context *context, const struct transport *transport,
		     const struct ibv_srq *srq)
{
	int error;

	if (!srq)
		return transport->dc_target ? refuse(EINVAL, "a DC target needs an SRQ") : 0;
	error = context_check(context, srq->context, "SRQ");
	if (!error && to_srq(srq)->xrcd)
		return refuse(EINVAL, "an XRC SRQ belongs to its domain, and to no QP");
	return error;
}

/* Those that the transport has no use for are ignored. */
static int check_resources(const struct context *context, const struct transport *transport,
			   const struct ibv_qp_init_attr_ex *attr)
{
	int error;

	if (transport->in_xrc_domain)
		return attr->comp_mask & IBV_QP_INIT_ATTR_XRCD && attr->xrcd
			       ? context_check(context, attr->xrcd->context, "XRC domain")
			       : refuse(EINVAL, "an XRC receive QP needs an XRC domain");
	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) || !attr->pd ||
	    (transport->sends && !attr->send_cq) || (transport->receives && !attr->recv_cq))
		return refuse(EINVAL,
			      "a QP needs a protection domain, and a CQ for each of its queues");
	error = context_check(context, attr->pd->context, "protection domain");
	if (!error && transport->sends)
		error = context_check(context, attr->send_cq->context, "send CQ");
	if (error || !transport->receives)
		return error;
	return context_check(context, attr->recv_cq->context, "receive CQ")
		       ?: check_srq(context, transport, attr->srq);
}

/* Returns the fields that @dv has, with zero in the others. */
static int read_dv(const struct mlx5dv_qp_init_attr *dv, const struct transport *transport,
		   struct mlx5dv_qp_init_attr *given)
{
	const uint64_t known = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS |
			       MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS |
			       MLX5DV_QP_INIT_ATTR_MASK_DC;
	const uint32_t scatter =
		MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE | MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE;

	*given = (struct mlx5dv_qp_init_attr){ 0 };
	if (!dv)
		return 0;
	if (dv->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS)
		given->create_flags = dv->create_flags;
	if (dv->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS)
		given->send_ops_flags = dv->send_ops_flags;
	if (dv->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_DC)
		given->dc_init_attr = dv->dc_init_attr;
	if (dv->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS)
		return refuse(EOPNOTSUPP, "a DC initiator's streams are not supported");
	if (dv->comp_mask & ~known || given->create_flags & ~(scatter | transport->dv_flags))
		return refuse(EINVAL,
			      "of mlx5dv's QP attributes and flags, only those for DC, send "
			      "operations, scatter to CQE and loopback of frames are supported");
	if (given->send_ops_flags & ~(uint64_t)(INDIRECT_KEY_OPS | MLX5DV_QP_EX_WITH_RAW_WQE))
		return refuse(EOPNOTSUPP, "of mlx5dv's send operations, only raw WQEs and those on "
					  "indirect keys are supported");
	if ((given->create_flags & scatter) == scatter)
		return refuse(EINVAL, "scatter to CQE cannot be both allowed and disabled");
	if (given->send_ops_flags & INDIRECT_KEY_OPS && !transport_changes_keys(transport))
		return refuse(EOPNOTSUPP, "a %s QP cannot configure indirect keys",
			      transport->name);
	return 0;
}

struct td *qp_thread_domain(const struct qp *qp)
{
	return qp->xrcd ? NULL : to_pd(qp->ibv.pd)->td;
}

const struct hca_uar *qp_uar(const struct qp *qp)
{
	const struct td *td = qp_thread_domain(qp);

	return td ? &td->uar : &to_context(qp->ibv.context)->adapter->uar;
}

/* Every combination of a request's flags, so that a post looks its control word up. */
static void prepare_control(struct send_queue *sq, bool signal_all)
{
	for (unsigned int flags = 0; flags < ARRAY_SIZE(sq->control); flags++) {
		uint32_t bits =
			flags & IBV_SEND_SIGNALED || signal_all ? PRM_WQE_CTRL_CQ_UPDATE : 0;

		if (flags & IBV_SEND_SOLICITED)
			bits |= PRM_WQE_CTRL_SOLICITED;
		if (flags & IBV_SEND_FENCE)
			bits |= PRM_FENCE_MODE_SMALL_AND_FENCE;
		else if (flags & SEND_AFTER_UMR)
			bits |= PRM_FENCE_MODE_INITIATOR_SMALL;
		store_be32(&sq->control[flags], prm_bits(wqe_ctrl, fm_ce_se, bits));
	}
}

static void describe(struct qp *qp, struct context *context, const struct ibv_qp_init_attr_ex *attr)
{
	const struct bus *bus = context->hca->bus;
	bool assisted = context_assisted(context);

	qp->ibv = (struct ibv_qp){
		.context = &context->verbs.context,
		.qp_context = attr->qp_context,
		.pd = attr->pd, /* even if unused: librdmacm reads it back */
		.send_cq = attr->send_cq,
		.recv_cq = attr->recv_cq,
		.srq = attr->srq,
		.state = IBV_QPS_RESET,
		.qp_type = qp->transport->type,
	};
	pthread_mutex_init(&qp->ibv.mutex, NULL);
	pthread_cond_init(&qp->ibv.cond, NULL);
	events_init(qp->events, event_types, QP_EVENTS, &context->async, &qp->ibv);
	qp->number = NO_QUEUE;
	qp->xrcd = qp->transport->in_xrc_domain ? to_xrcd(attr->xrcd) : NULL;
	list_init(&qp->handles);
	qp->srq = attr->srq && qp->transport->receives ? to_srq(attr->srq) : NULL;
	qp->send_user.qp = qp->recv_user.qp = qp;
	qp->signal_all = attr->sq_sig_all;
	qp->blocks_own_multicast = attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS &&
				   attr->create_flags & IBV_QP_CREATE_BLOCK_SELF_MCAST_LB;

	qp->sq.lock.needed = qp->rq.lock.needed = !qp_thread_domain(qp);
	qp->sq.opcodes = transport_opcodes(qp->transport, context->hca);
	qp->sq.address_size = qp->transport->address_size;
	qp->sq.short_opcodes = qp->sq.address_size ? 0 : qp->sq.opcodes;
	qp->sq.doorbell = (assisted ? 0 : (uintptr_t)bus->bar) + qp_uar(qp)->offset +
			  prm_offset(uar, blueflame);
	if (hca_cap(context->hca, bf))
		qp->sq.doorbell_toggle = (1U << hca_cap(context->hca, log_bf_reg_size)) / 2 %
					 prm_length(uar, blueflame);
	prepare_control(&qp->sq, qp->signal_all);
}

/* The card wants one buffer: the receive ring, then the send ring. An SQ's starts on a page. */
static int allocate(struct qp *qp, struct context *context)
{
	struct pd *pd = qp->xrcd ? NULL : to_pd(qp->ibv.pd);
	size_t recv_size =
		align_up((size_t)qp->rq.entries << qp->rq.log_stride, qp->raw ? 4 * KIB : 1);
	size_t blocks = qp->sq.block_mask + 1;
	int error = queue_memory_alloc(context, pd,
				       recv_size + blocks * PRM_SEND_WQE_BB + qp->sq.wqe_size,
				       MLX5DV_RES_TYPE_QP, &qp->ring_memory);

	if (!error)
		error = queue_memory_alloc(context, pd, sizeof(*qp->record), MLX5DV_RES_TYPE_DBR,
					   &qp->record_memory);
	if (error)
		return error;
	qp->sq.slots = heap_array(blocks, sizeof(*qp->sq.slots));
	qp->rq.wr_ids = heap_array(qp->rq.entries, sizeof(*qp->rq.wr_ids));
	if (!qp->sq.slots || !qp->rq.wr_ids)
		return out_of_memory();

	qp->rq.ring = qp->ring_memory.dma.memory;
	qp->sq.ring = qp->rq.ring + recv_size;
	qp->record = qp->record_memory.dma.memory;
	qp->rings = (struct odp_queue){
		.number = NO_QUEUE,
		.address_size = qp->transport->address_size,
		.send_ring = qp->sq.ring,
		.send_blocks = blocks,
		.recv_ring = recv_size ? qp->rq.ring : NULL,
		.recv_entries = qp->rq.entries,
		.log_recv_stride = qp->rq.log_stride,
	};
	return 0;
}

void qp_describe(const struct qp *qp, struct prm_qpc *qpc)
{
	prm_set(qpc, qpc, st, qp->transport->service);
	prm_set(qpc, qpc, pm_state, PRM_QP_PM_MIGRATED);
	prm_set(qpc, qpc, pd, qp->pdn);
	if (qp->transport->sends)
		prm_set(qpc, qpc, cqn_snd, to_cq(qp->ibv.send_cq)->number);
	if (qp->transport->receives)
		prm_set(qpc, qpc, cqn_rcv, to_cq(qp->ibv.recv_cq)->number);
	if (!qp->xrcd)
		prm_set64(qpc, qpc, dbr_addr, qp->record_memory.dma.iova);
}

/* Completions are stamped with the free-running clock, unless the card has only real time. */
static uint32_t timestamp_format(const struct adapter *adapter)
{
	const struct hca *hca = adapter->hca;
	uint32_t formats = adapter->roce ? prm_get(roce_cap, &hca->caps.roce, qp_ts_format)
					 : hca_cap(hca, sq_ts_format);

	return formats == PRM_TIMESTAMP_FORMAT_CAP_REAL_TIME ? PRM_TIMESTAMP_FORMAT_DEFAULT
							     : PRM_TIMESTAMP_FORMAT_FREE_RUNNING;
}

static int create_in_card(struct qp *qp, struct adapter *adapter)
{
	struct prm_create_qp_in in = { 0 };
	struct prm_create_qp_out out = { 0 };
	struct prm_qpc *qpc = prm_child(create_qp_in, &in, qpc);
	struct dma_buffer rings = qp->ring_memory.dma;
	int error = placeholders_fill(adapter, qpc);

	if (!error && qp->transport->xrc)
		error = placeholders_fill_xrc(adapter, qpc);
	if (!error && adapter->roce)
		error = roce_listen(adapter->roce, adapter->hca);
	if (error)
		return error;

	/* The card is not told of the spare memory after them. */
	rings.size = qp->sq.ring - qp->rq.ring + (size_t)(qp->sq.block_mask + 1) * PRM_SEND_WQE_BB;
	qp->pdn = qp->xrcd ? prm_get(qpc, qpc, pd) : to_pd(qp->ibv.pd)->number;
	qp_describe(qp, qpc);
	if (qp->xrcd)
		prm_set(qpc, qpc, xrcd, qp->xrcd->number);
	prm_set(qpc, qpc, no_sq, !qp->transport->sends);
	prm_set(qpc, qpc, uar_page, qp_uar(qp)->index);
	prm_set(qpc, qpc, log_page_size, hca_ring_log_page_size(&rings));
	prm_set(qpc, qpc, log_sq_size, log2_up(qp->sq.block_mask + 1));
	prm_set(qpc, qpc, ts_format, timestamp_format(adapter));
	prm_set(qpc, qpc, block_lb_mc,
		qp->blocks_own_multicast && hca_cap(adapter->hca, block_lb_mc));
	prm_set(qpc, qpc, cs_req, scatter_send_mode(qp, adapter->hca));
	prm_set(qpc, qpc, cs_res, scatter_receive_mode(qp));
	prm_set(qpc, qpc, user_index, prm_max(qpc, user_index));
	if (!qp->transport->receives) {
		/* As Linux's get_rx_type() has it. Any CQ will do where none has been named. */
		prm_set(qpc, qpc, rq_type, PRM_SRQ_RQ);
		if (!qp->transport->xrc)
			prm_set(qpc, qpc, cqn_rcv, prm_get(qpc, qpc, cqn_snd));
	} else if (qp->srq) {
		prm_set(qpc, qpc, rq_type, PRM_SRQ_RQ);
		prm_set(qpc, qpc, srqn_rmpn_xrqn, qp->srq->number);
	} else if (qp->rq.entries) {
		prm_set(qpc, qpc, log_rq_size, log2_up(qp->rq.entries));
		prm_set(qpc, qpc, log_rq_stride, log2_up(qp->rq.max_sge));
	} else {
		prm_set(qpc, qpc, rq_type, PRM_ZERO_LEN_RQ);
	}
	error = xrc_qp_prepare(qp, qpc)
			?: hca_exec_ring(adapter->hca, PRM_CMD_OP_CREATE_QP, &in, sizeof(in),
					 &rings, &out, sizeof(out));
	if (error)
		return error;

	qp->number = qp->ibv.qp_num = qp->ibv.handle = prm_get(create_qp_out, &out, qpn);
	qp->sq.qpn = prm_bits(wqe_ctrl, qpn, qp->number);
	return xrc_qp_publish(qp)
		       ?: adapter_register_object(adapter, &adapter->qps, qp->number, qp,
						  PRM_CMD_OP_DESTROY_QP);
}

static int join_context(struct qp *qp, struct context *context)
{
	int error;

	object_get(qp->xrcd ? &qp->xrcd->object : &to_pd(qp->ibv.pd)->object);
	if (qp->srq)
		object_get(&qp->srq->object);
	if (qp->transport->sends)
		cq_attach(to_cq(qp->ibv.send_cq), &qp->send_user);
	if (qp->transport->receives)
		cq_attach(to_cq(qp->ibv.recv_cq), &qp->recv_user);
	object_add(&qp->object, context, &qp_type);
	error = register_rings(context->adapter, qp);
	if (error)
		object_destroy(&qp->object);
	return error;
}

static int create(struct context *context, const struct transport *transport,
		  struct ibv_qp_init_attr_ex *attr, const struct mlx5dv_qp_init_attr *dv,
		  struct qp **result)
{
	struct mlx5dv_qp_init_attr given;
	int error = check_features(context->hca, transport, attr);
	struct qp *qp;

	if (!error)
		error = check_resources(context, transport, attr);
	if (!error)
		error = read_dv(dv, transport, &given);
	if (error)
		return error;
	qp = heap_alloc(sizeof(*qp));
	if (!qp)
		return out_of_memory();
	qp->transport = transport;
	describe(qp, context, attr);
	if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS || given.send_ops_flags) {
		qp_set_extended_ops(qp);
		qp_set_key_ops(qp);
	}
	scatter_choose(qp, context->hca, &given);

	error = transport->frames ? raw_prepare(qp, attr) : 0;
	if (!error)
		error = qp_size(qp, context->hca, attr, given.send_ops_flags & INDIRECT_KEY_OPS);
	if (!error)
		error = allocate(qp, context);
	if (transport->dc_target)
		prm_set64(dctc, &qp->target, dc_access_key, given.dc_init_attr.dct_access_key);
	else if (!error)
		error = qp->raw ? raw_create(qp, attr, given.create_flags)
				: create_in_card(qp, context->adapter);
	if (error) {
		qp_free(qp);
		return error;
	}
	error = join_context(qp, context);
	if (error)
		return error;
	attr->cap = qp_capacity(qp);
	*result = qp;
	return 0;
}

int qp_create(struct context *context, struct ibv_qp_init_attr_ex *attr,
	      const struct mlx5dv_qp_init_attr *dv, struct qp **qp)
{
	const struct transport *transport;
	int error = transport_find(context->hca, attr->qp_type, dv, &transport);

	if (!error && transport->frames && attr->comp_mask & IBV_QP_INIT_ATTR_RX_HASH)
		transport = &transport_rss;
	return error ? error : create(context, transport, attr, dv, qp);
}

int qp_create_internal(struct context *context, const struct transport *transport,
		       struct ibv_qp_init_attr_ex *attr, struct qp **qp)
{
	return create(context, transport, attr, NULL, qp);
}

int qp_open(struct context *context, const struct ibv_qp_open_attr *attr, struct qp **result)
{
	const uint32_t needed =
		IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
	struct ibv_qp_init_attr_ex init = { .comp_mask = IBV_QP_INIT_ATTR_XRCD,
					    .xrcd = attr->xrcd };
	const struct transport *transport;
	struct qp *qp;
	int error;

	if (attr->comp_mask >= IBV_QP_OPEN_ATTR_RESERVED)
		return refuse(EOPNOTSUPP, "unknown attributes %#x of a QP to open",
			      attr->comp_mask);
	if ((attr->comp_mask & needed) != needed || attr->qp_type != IBV_QPT_XRC_RECV)
		return refuse(EINVAL,
			      "only an XRC receive QP can be opened, by its domain and number");
	error = transport_find(context->hca, attr->qp_type, NULL, &transport)
			?: check_resources(context, transport, &init);
	if (error)
		return error;
	qp = heap_alloc(sizeof(*qp));
	if (!qp)
		return out_of_memory();
	init.qp_context = attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? attr->qp_context : NULL;
	qp->transport = transport;
	describe(qp, context, &init);
	error = allocate(qp, context) ?: xrc_qp_join(qp, attr->qp_num);
	if (error) {
		qp_free(qp);
		return error;
	}
	*result = qp;
	return join_context(qp, context) ?: xrc_qp_catch_up(qp);
}
