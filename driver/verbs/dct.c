/* SPDX-License-Identifier: MIT */
/* DC targets. Their context is filled in as by Linux's create_dct() and mlx5_ib_modify_dct(). */
#include "hca/dct.h"

#include "verbs/dc.h"
#include "verbs/port.h"
#include "verbs/query.h"
#include "verbs/roce.h"
#include "verbs/scatter.h"
#include "verbs/srq.h"

#define ETHERNET_PRIORITY_MASK 7

static void set_access(struct prm_dctc *dctc, const struct ibv_qp_attr *attr)
{
	const bool atomic = attr->qp_access_flags & IBV_ACCESS_REMOTE_ATOMIC;

	prm_set(dctc, dctc, rre, !!(attr->qp_access_flags & IBV_ACCESS_REMOTE_READ));
	prm_set(dctc, dctc, rwe, !!(attr->qp_access_flags & IBV_ACCESS_REMOTE_WRITE));
	prm_set(dctc, dctc, rae, atomic);
	prm_set(dctc, dctc, pkey_index, attr->pkey_index);
	prm_set(dctc, dctc, port, attr->port_num);
}

/* Of the address, a target takes only what its answers carry. Each initiator gives the rest. */
static int set_path(struct adapter *adapter, struct prm_dctc *dctc, const struct ibv_qp_attr *attr)
{
	const struct ibv_global_route none = { 0 };
	const struct ibv_global_route *grh = attr->ah_attr.is_global ? &attr->ah_attr.grh : &none;

	if (grh->sgid_index >= port_gid_count(adapter))
		return refuse(EINVAL, "GID index %u is past the table of %u", grh->sgid_index,
			      port_gid_count(adapter));
	prm_set(dctc, dctc, min_rnr_nak, attr->min_rnr_timer);
	prm_set(dctc, dctc, mtu, attr->path_mtu);
	prm_set(dctc, dctc, tclass, grh->traffic_class);
	prm_set(dctc, dctc, flow_label, grh->flow_label);
	prm_set(dctc, dctc, my_addr_index, grh->sgid_index);
	prm_set(dctc, dctc, hop_limit, grh->hop_limit);
	if (adapter->roce)
		prm_set(dctc, dctc, eth_prio, attr->ah_attr.sl & ETHERNET_PRIORITY_MASK);
	return 0;
}

static int create_in_card(struct qp *qp, const struct ibv_qp_attr *attr)
{
	struct adapter *adapter = qp->object.context->adapter;
	struct prm_create_dct_in in = { 0 };
	struct prm_create_dct_out out = { 0 };
	struct prm_dctc *dctc = prm_child(create_dct_in, &in, dct_context_entry);
	uint32_t number;
	int error;

	*dctc = qp->target;
	prm_set(dctc, dctc, pd, to_pd(qp->ibv.pd)->number);
	prm_set(dctc, dctc, srqn_xrqn, qp->srq->number);
	prm_set(dctc, dctc, cqn, to_cq(qp->ibv.recv_cq)->number);
	prm_set(dctc, dctc, cs_res, scatter_receive_mode(qp));
	if (prm_get(dctc, dctc, rae))
		prm_set(dctc, dctc, atomic_mode, device_atomic_mode(adapter->hca, true));
	prm_set(dctc, dctc, user_index, prm_max(dctc, user_index));
	error = set_path(adapter, dctc, attr);
	if (!error && adapter->roce)
		error = roce_listen(adapter->roce, adapter->hca);
	if (!error)
		error = hca_run(adapter->hca, CREATE_DCT, &in, &out);
	if (error)
		return error;

	/* Targets share their numbers with QPs, so a completion finds either in one table. */
	number = prm_get(create_dct_out, &out, dctn);
	error = adapter_register_object(adapter, &adapter->qps, number, qp, PRM_CMD_OP_DESTROY_DCT);
	if (!error)
		qp->number = qp->ibv.qp_num = qp->ibv.handle = number;
	return error;
}

int dct_modify(struct qp *qp, enum qp_transition transition, const struct ibv_qp_attr *attr)
{
	if (transition == QP_INIT_TO_RTR)
		return create_in_card(qp, attr);
	set_access(&qp->target, attr);
	return 0;
}

int dct_query(struct qp *qp, struct ibv_qp_attr *attr)
{
	struct prm_query_dct_in in = { 0 };
	struct prm_query_dct_out out = { 0 };
	struct prm_dctc *dctc = prm_child(query_dct_out, &out, dct_context_entry);
	int error = 0;

	pthread_mutex_lock(&qp->ibv.mutex);
	*dctc = qp->target;
	prm_set(query_dct_in, &in, dctn, qp->number);
	if (qp->number != NO_QUEUE)
		error = hca_run(qp->object.context->hca, QUERY_DCT, &in, &out);
	if (!error)
		*attr = (struct ibv_qp_attr){
			.qp_state = qp->ibv.state,
			.cur_qp_state = qp->ibv.state,
			.qp_access_flags = qp->access,
			.path_mtu = prm_get(dctc, dctc, mtu),
			.pkey_index = prm_get(dctc, dctc, pkey_index),
			.port_num = prm_get(dctc, dctc, port),
			.min_rnr_timer = prm_get(dctc, dctc, min_rnr_nak),
			.ah_attr.grh = { .flow_label = prm_get(dctc, dctc, flow_label),
					 .sgid_index = prm_get(dctc, dctc, my_addr_index),
					 .hop_limit = prm_get(dctc, dctc, hop_limit),
					 .traffic_class = prm_get(dctc, dctc, tclass) },
		};
	pthread_mutex_unlock(&qp->ibv.mutex);
	return error;
}

int dct_stop(struct qp *qp)
{
	int error;

	if (qp->number == NO_QUEUE)
		return 0;
	error = dct_drain(qp->object.context->hca, qp->number, 0);
	if (!error)
		cq_purge(to_cq(qp->ibv.recv_cq), qp);
	return error;
}
