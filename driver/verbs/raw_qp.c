/* SPDX-License-Identifier: MIT */
/* The firmware objects behind a queue of frames, as in Linux's create_raw_packet_qp(). */
#include "hca/health.h"
#include "net/queues.h"
#include "util/heap.h"
#include "verbs/raw.h"
#include "verbs/roce.h"
#include "verbs/traffic.h"

/* Both addresses, a VLAN tag and the type: libmlx5's MLX5_ETH_L2_INLINE_HEADER_SIZE. */
#define L2_HEADER_SIZE 18

int raw_port(const struct adapter *adapter, struct net **net)
{
	if (!adapter->roce || !hca_cap(adapter->hca, eth_net_offloads))
		return refuse(EOPNOTSUPP, "only an Ethernet port sends and receives frames");
	*net = roce_net(adapter->roce);
	return 0;
}

unsigned int raw_device_flags(const struct adapter *adapter)
{
	if (!adapter->roce || !hca_cap(adapter->hca, eth_net_offloads))
		return 0;
	return IBV_DEVICE_MANAGED_FLOW_STEERING |
	       (offload_cap(roce_net(adapter->roce), csum_cap) ? IBV_DEVICE_RAW_IP_CSUM : 0);
}

void raw_query_device(const struct adapter *adapter, struct ibv_device_attr_ex *attr)
{
	const struct hca *hca = adapter->hca;
	const struct net *net;

	if (!raw_device_flags(adapter))
		return;
	net = roce_net(adapter->roce);
	attr->device_cap_flags_ex |= raw_device_flags(adapter);
	attr->max_wq_type_rq = min_u64(UINT64_C(1) << hca_cap(hca, log_max_rq),
				       prm_max(rqc, user_index) - RAW_FIRST_INDEX);
	attr->raw_packet_caps =
		(offload_cap(net, csum_cap) ? IBV_RAW_PACKET_CAP_IP_CSUM : 0) |
		(offload_cap(net, vlan_cap) ? IBV_RAW_PACKET_CAP_CVLAN_STRIPPING : 0);
	if (offload_cap(net, max_lso_cap))
		attr->tso_caps = (struct ibv_tso_caps){
			.max_tso = 1U << offload_cap(net, max_lso_cap),
			.supported_qpts = 1U << IBV_QPT_RAW_PACKET,
		};
	attr->rss_caps = (struct ibv_rss_caps){
		.supported_qpts = 1U << IBV_QPT_RAW_PACKET,
		.max_rwq_indirection_tables = 1U << hca_cap(hca, log_max_rqt),
		.max_rwq_indirection_table_size = 1U << hca_cap(hca, log_max_rqt_size),
		.rx_hash_fields_mask = RSS_FIELDS,
		.rx_hash_function = IBV_RX_HASH_FUNC_TOEPLITZ,
	};
}

static bool strips_vlan(const struct ibv_qp_init_attr_ex *attr)
{
	return attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS &&
	       attr->create_flags & IBV_QP_CREATE_CVLAN_STRIPPING;
}

int raw_prepare(struct qp *qp, const struct ibv_qp_init_attr_ex *attr)
{
	const uint32_t tso_header =
		attr->comp_mask & IBV_QP_INIT_ATTR_MAX_TSO_HEADER ? attr->max_tso_header : 0;
	struct net *net;
	int error = raw_port(to_context(qp->ibv.context)->adapter, &net);

	if (error)
		return error;
	if (attr->srq)
		return refuse(EINVAL, "a raw-packet QP cannot have an SRQ");
	if (strips_vlan(attr) && !offload_cap(net, vlan_cap))
		return refuse(EOPNOTSUPP, "the card cannot strip VLAN tags");
	if (tso_header && !offload_cap(net, max_lso_cap))
		return refuse(EOPNOTSUPP, "the card has no TSO");
	if (raw_segment_size(tso_header) + 2 * PRM_SEND_WQE_DS >
	    PRM_WQE_CTRL_DS_MASK * PRM_SEND_WQE_DS)
		return refuse(EINVAL, "no request has room for %u bytes of headers", tso_header);
	qp->raw = heap_alloc(sizeof(*qp->raw));
	if (!qp->raw)
		return out_of_memory();
	*qp->raw = (struct raw){
		.header_size = net->inline_mode == PRM_INLINE_MODE_NONE ? 0 : L2_HEADER_SIZE,
		.max_tso_header = tso_header,
		.checksums = offload_cap(net, csum_cap),
		.tisn = NO_QUEUE,
		.rqn = NO_QUEUE,
		.tirn = NO_QUEUE,
		.index = NO_QUEUE,
		.qp = qp,
	};
	qp->sq.address_size = raw_segment_size(max_u64(qp->raw->header_size, tso_header));
	qp->sq.short_opcodes = 0;
	if (qp->ex.wr_start)
		raw_set_extended_ops(qp);
	return 0;
}

/* As under Linux, a context is one transport domain: it hears other contexts, and not itself. */
static int enter_domain(struct context *context, struct raw *raw)
{
	int error = 0;

	pthread_mutex_lock(&context->adapter->setup_lock);
	if (!context->domain_users)
		error = hca_alloc(context->hca, PRM_CMD_OP_ALLOC_TRANSPORT_DOMAIN,
				  &context->transport_domain);
	raw->in_domain = !error;
	context->domain_users += raw->in_domain;
	pthread_mutex_unlock(&context->adapter->setup_lock);
	return error;
}

static int leave_domain(struct context *context, struct raw *raw)
{
	int error = 0;

	pthread_mutex_lock(&context->adapter->setup_lock);
	if (raw->in_domain && context->domain_users == 1)
		error = hca_destroy(context->hca, PRM_CMD_OP_DEALLOC_TRANSPORT_DOMAIN,
				    context->transport_domain);
	if (raw->in_domain && !error) {
		context->domain_users--;
		raw->in_domain = false;
	}
	pthread_mutex_unlock(&context->adapter->setup_lock);
	return error;
}

static struct dma_buffer part_of_rings(const struct qp *qp, const uint8_t *start, size_t size)
{
	struct dma_buffer part = qp->ring_memory.dma;

	part.iova += start - (const uint8_t *)part.memory;
	part.memory = (void *)start;
	part.size = size;
	return part;
}

static int create_sq(struct qp *qp, struct context *context, const struct net *net)
{
	const uint32_t blocks = qp->sq.block_mask + 1;
	const struct dma_buffer buffer =
		part_of_rings(qp, qp->sq.ring, (size_t)blocks * PRM_SEND_WQE_BB);
	const struct net_ring ring = {
		.buffer = &buffer,
		.record = qp->record_memory.dma.iova,
		.pd = qp->pdn,
		.cqn = to_cq(qp->ibv.send_cq)->number,
		.user_index = prm_max(sqc, user_index),
		.log_size = log2_up(blocks),
	};
	uint32_t sqn = 0;
	int error = net_tis_create(context->hca, context->transport_domain, &qp->raw->tisn);

	if (!error)
		error = net_sq_create(context->hca, &ring, qp_uar(qp)->index, qp->raw->tisn,
				      net->inline_mode, &sqn);
	if (!error)
		error = adapter_register_object(context->adapter, &context->adapter->qps, sqn, qp,
						PRM_CMD_OP_DESTROY_SQ);
	if (error)
		return error;
	qp->number = qp->ibv.qp_num = qp->ibv.handle = sqn;
	qp->sq.qpn = prm_bits(wqe_ctrl, qpn, sqn);
	return 0;
}

/* The indices lie far above any SRQ's number, which other completions have in the same place. */
static int take_index(struct adapter *adapter, struct qp *qp)
{
	const uint32_t count = prm_max(rqc, user_index) - RAW_FIRST_INDEX;
	int error = -ENOSPC;

	pthread_mutex_lock(&adapter->lock);
	for (uint32_t tried = 0; tried < count && error == -ENOSPC; tried++) {
		const uint32_t index = RAW_FIRST_INDEX + adapter->receivers_made++ % count;

		if (table_get(&adapter->receivers, index))
			continue;
		error = table_insert(&adapter->receivers, index, qp);
		if (!error)
			qp->raw->index = index;
	}
	pthread_mutex_unlock(&adapter->lock);
	return error ? refuse(ENOMEM, "there is no room for another receive queue") : 0;
}

static int create_rq(struct qp *qp, struct adapter *adapter, bool strip_vlan)
{
	const struct dma_buffer buffer =
		part_of_rings(qp, qp->rq.ring, (size_t)qp->rq.entries << qp->rq.log_stride);
	struct cq *cq = to_cq(qp->ibv.recv_cq);
	struct net_ring ring = {
		.buffer = &buffer,
		.record = qp->record_memory.dma.iova,
		.pd = qp->pdn,
		.cqn = cq->number,
		.log_size = log2_up(qp->rq.entries),
	};
	uint32_t rqn = 0;
	int error = take_index(adapter, qp);

	ring.user_index = qp->raw->index;
	if (!error)
		error = net_rq_create(adapter->hca, &ring, qp->rq.log_stride, strip_vlan, &rqn);
	if (error)
		return error;

	/* Events of the number's last owner must not reach the new one. */
	hca_flush_events(adapter->hca);
	pthread_mutex_lock(&adapter->lock);
	qp->raw->rqn = rqn;
	pthread_mutex_unlock(&adapter->lock);
	cq->receivers = &adapter->receivers;
	return 0;
}

static int create_tir(struct qp *qp, struct context *context,
		      const struct ibv_qp_init_attr_ex *attr, uint32_t dv_flags)
{
	struct prm_tirc tirc = { 0 };
	unsigned int heard = 0;
	int error = 0;

	if (dv_flags & MLX5DV_QP_CREATE_TIR_ALLOW_SELF_LOOPBACK_UC)
		heard |= PRM_TIRC_SELF_LB_BLOCK_BLOCK_UNICAST;
	if (dv_flags & MLX5DV_QP_CREATE_TIR_ALLOW_SELF_LOOPBACK_MC)
		heard |= PRM_TIRC_SELF_LB_BLOCK_BLOCK_MULTICAST;
	prm_set(tirc, &tirc, self_lb_block, heard);
	prm_set(tirc, &tirc, transport_domain, context->transport_domain);
	if (qp->transport->receives)
		prm_set(tirc, &tirc, inline_rqn, qp->raw->rqn);
	else
		error = rss_describe(context, attr, &tirc);
	if (!error)
		error = net_tir_create(context->hca, &tirc, &qp->raw->tirn);
	if (!error && !qp->transport->receives) {
		qp->raw->table = container_of(attr->rwq_ind_tbl, struct indirection_table, ibv);
		object_get(&qp->raw->table->object);
	}
	return error;
}

int raw_create(struct qp *qp, const struct ibv_qp_init_attr_ex *attr, uint32_t dv_flags)
{
	struct context *context = to_context(qp->ibv.context);
	struct net *net = roce_net(context->adapter->roce);
	const struct transport *transport = qp->transport;
	int error = net_listen(net) ?: enter_domain(context, qp->raw);

	traffic_watch_frames(context->hca);
	qp->pdn = to_pd(qp->ibv.pd)->number;
	if (!error && transport->sends)
		error = create_sq(qp, context, net);
	if (!error && qp->rq.entries)
		error = create_rq(qp, context->adapter, strips_vlan(attr));
	if (!error && (transport == &transport_rss || (transport->sends && qp->rq.entries)))
		error = create_tir(qp, context, attr, dv_flags);

	/* If even this fails, the tables must not keep a QP that is about to be freed. */
	if (error && raw_destroy(qp)) {
		health_fail(context->hca, "a queue that was half made cannot be destroyed");
		raw_destroy(qp);
	}
	return error;
}

static int destroy_numbered(struct hca *hca, enum prm_command opcode, uint32_t *number)
{
	int error = *number == NO_QUEUE ? 0 : hca_destroy(hca, opcode, *number);

	if (!error)
		*number = NO_QUEUE;
	return error;
}

static int destroy_rq(struct adapter *adapter, struct raw *raw)
{
	uint32_t rqn = raw->rqn;
	int error = destroy_numbered(adapter->hca, PRM_CMD_OP_DESTROY_RQ, &rqn);

	if (error || raw->index == NO_QUEUE)
		return error;
	pthread_mutex_lock(&adapter->lock);
	table_remove(&adapter->receivers, raw->index);
	raw->index = raw->rqn = NO_QUEUE;
	pthread_mutex_unlock(&adapter->lock);
	return 0;
}

int raw_destroy(struct qp *qp)
{
	struct context *context = to_context(qp->ibv.context);
	struct adapter *adapter = context->adapter;
	struct raw *raw = qp->raw;
	int error = destroy_numbered(adapter->hca, PRM_CMD_OP_DESTROY_TIR, &raw->tirn);

	if (!error && raw->table) {
		object_put(&raw->table->object);
		raw->table = NULL;
	}
	if (!error)
		error = destroy_rq(adapter, raw);
	if (!error && qp->number != NO_QUEUE)
		error = adapter_destroy_object(adapter, &adapter->qps, &qp->number,
					       PRM_CMD_OP_DESTROY_SQ);
	if (!error)
		error = destroy_numbered(adapter->hca, PRM_CMD_OP_DESTROY_TIS, &raw->tisn);
	return error ?: leave_domain(context, raw);
}

/* SQs and RQs have the same three states, by the same numbers. */
struct queue_commands {
	int (*state)(struct hca *hca, uint32_t number, unsigned int *state);
	int (*modify)(struct hca *hca, uint32_t number, unsigned int from, unsigned int to);
};

static const struct queue_commands sq_commands = { net_sq_state, net_sq_modify };
static const struct queue_commands rq_commands = { net_rq_state, net_rq_modify };

/* The command names the present state, and a queue may fail between the question and the change. */
static int move(struct hca *hca, const struct queue_commands *commands, uint32_t number,
		unsigned int to)
{
	unsigned int from = to, tried = to;
	int error = 0;

	while (number != NO_QUEUE) {
		const int failure = error;
		unsigned int next = to;

		error = commands->state(hca, number, &from);
		if (error || from == to)
			break;
		if (from == tried)
			return failure ?: refuse(EIO, "queue %#x stays in state %u", number, from);
		if (from == PRM_SQC_STATE_RST)
			next = PRM_SQC_STATE_RDY; /* the only way out of reset */
		error = commands->modify(hca, number, from, next);
		if (!error && next == to)
			break;
		tried = from;
	}
	return error;
}

/* A QP must not receive before RTR. A work queue has no such state, and is ready in INIT. */
int raw_modify(struct qp *qp, enum qp_transition transition)
{
	struct hca *hca = qp->object.context->hca;
	const unsigned int to = transition == QP_TO_RESET ? PRM_SQC_STATE_RST : PRM_SQC_STATE_ERR;
	int error;

	if (transition == (qp->transport->sends ? QP_INIT_TO_RTR : QP_RESET_TO_INIT))
		return move(hca, &sq_commands, qp->number, PRM_SQC_STATE_RDY)
			       ?: move(hca, &rq_commands, qp->raw->rqn, PRM_RQC_STATE_RDY);
	if (transition != QP_TO_RESET && transition != QP_TO_ERR)
		return 0;
	error = move(hca, &sq_commands, qp->number, to)
			?: move(hca, &rq_commands, qp->raw->rqn, to);
	return hca_dead(hca) ? 0 : error;
}

/* As Linux's sqrq_state_to_qp_state(), but a failure of either queue is the whole QP's. */
int raw_query_context(struct qp *qp, struct prm_qpc *qpc)
{
	static const uint8_t states[] = {
		[IBV_QPS_RESET] = PRM_QP_STATE_RST, [IBV_QPS_INIT] = PRM_QP_STATE_INIT,
		[IBV_QPS_RTR] = PRM_QP_STATE_RTR,   [IBV_QPS_RTS] = PRM_QP_STATE_RTS,
		[IBV_QPS_ERR] = PRM_QP_STATE_ERR,
	};
	struct hca *hca = qp->object.context->hca;
	unsigned int sends = PRM_SQC_STATE_RST, receives = PRM_RQC_STATE_RST;
	int error = qp->number == NO_QUEUE ? 0 : net_sq_state(hca, qp->number, &sends);

	if (!error && qp->raw->rqn != NO_QUEUE)
		error = net_rq_state(hca, qp->raw->rqn, &receives);
	prm_set(qpc, qpc, state,
		sends == PRM_SQC_STATE_ERR || receives == PRM_RQC_STATE_ERR
			? PRM_QP_STATE_ERR
			: states[qp->ibv.state]);
	prm_set(ads, prm_child(qpc, qpc, primary_address_path), vhca_port_num, PORT_NUMBER);
	return error;
}

struct qp *raw_find_rq(const struct adapter *adapter, uint32_t rqn)
{
	struct qp *qp;

	for (uint32_t index = RAW_FIRST_INDEX; (qp = table_next(&adapter->receivers, &index));
	     index++)
		if (qp->raw->rqn == rqn)
			return qp;
	return NULL;
}
