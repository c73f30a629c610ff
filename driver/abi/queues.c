/* SPDX-License-Identifier: MIT */
/* Channels, CQs, SRQs, QPs and address handles. */
#include "abi/abi.h"
#include "verbs/ah.h"
#include "verbs/multicast.h"
#include "verbs/qp.h"
#include "verbs/roce.h"
#include "verbs/srq.h"

/* What ibv_resolve_eth_l2_from_gid() gives for no VLAN. */
#define NO_VLAN 0xffff

exported struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct channel *channel;

	FORWARD(context, ibv_create_comp_channel, context);
	return as_pointer(ON(context, channel_create(to_context(context), &channel)),
			  &channel->ibv);
}

exported int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	FORWARD(channel->context, ibv_destroy_comp_channel, channel);
	return destroy(&to_channel(channel)->object);
}

/* A thread may be cancelled while it waits here. */
exported int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **result,
			      void **cq_context)
{
	struct cq *cq;
	int error;

	FORWARD(channel->context, ibv_get_cq_event, channel, result, cq_context);
	error = usable(channel->context);
	if (!error)
		error = channel_get_event(to_channel(channel), &cq);
	if (error)
		return as_minus_one(error);
	*result = &cq->ibv;
	*cq_context = cq->ibv.cq_context;
	return 0;
}

exported void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int count)
{
	FORWARD(cq->context, ibv_ack_cq_events, cq, count);
	events_acknowledge(event_acks_of(cq, comp_events_completed), count);
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	struct cq *cq;

	return as_pointer(ON(context, cq_create_dv(to_context(context), attr, NULL, &cq)), &cq->ex);
}

exported struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *cq_context,
				      struct ibv_comp_channel *channel, int vector)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = entries, .cq_context = cq_context, .channel = channel, .comp_vector = vector
	};

	FORWARD(context, ibv_create_cq, context, entries, cq_context, channel, vector);
	return ibv_cq_ex_to_cq(create_cq_ex(context, &attr));
}

exported struct ibv_cq_ex *mlx5dv_create_cq(struct ibv_context *context,
					    struct ibv_cq_init_attr_ex *attr,
					    struct mlx5dv_cq_init_attr *dv)
{
	struct cq *cq;

	FORWARD(context, mlx5dv_create_cq, context, attr, dv);
	return as_pointer(ON(context, cq_create_dv(to_context(context), attr, dv, &cq)), &cq->ex);
}

exported int ibv_resize_cq(struct ibv_cq *cq, int entries)
{
	FORWARD(cq->context, ibv_resize_cq, cq, entries);
	return as_errno(ON(cq->context, cq_resize(to_cq(cq), entries)));
}

static int modify_cq(struct ibv_cq *cq, struct ibv_modify_cq_attr *attr)
{
	return as_errno(ON(cq->context, cq_moderate(to_cq(cq), attr)));
}

exported int ibv_destroy_cq(struct ibv_cq *cq)
{
	FORWARD(cq->context, ibv_destroy_cq, cq);
	return destroy(&to_cq(cq)->object);
}

exported struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	struct srq *srq;

	FORWARD(pd->context, ibv_create_srq, pd, attr);
	return as_pointer(ON(pd->context, srq_create(to_pd(pd), attr, &srq)), &srq->ibv);
}

/* verbs.h sends a plain SRQ to ibv_create_srq(), unless it names more than its type and domain. */
static struct ibv_srq *create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr)
{
	const enum ibv_srq_type type =
		attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE ? attr->srq_type : IBV_SRQT_BASIC;
	struct srq *srq;
	int error = 0;

	if (type == IBV_SRQT_XRC)
		return as_pointer(ON(context, srq_create_xrc(to_context(context), attr, &srq)),
				  &srq->ibv);
	if (type != IBV_SRQT_BASIC)
		error = unsupported("a tag-matching SRQ");
	else if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_PD))
		error = refuse(EINVAL, "an SRQ needs a protection domain");
	return as_pointer(error, ibv_create_srq(attr->pd, (struct ibv_srq_init_attr *)attr));
}

exported int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask)
{
	FORWARD(srq->context, ibv_modify_srq, srq, attr, mask);
	return as_errno(ON(srq->context, srq_modify(to_srq(srq), attr, mask)));
}

exported int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr)
{
	FORWARD(srq->context, ibv_query_srq, srq, attr);
	return as_errno(ON(srq->context, srq_query(to_srq(srq), attr)));
}

exported int ibv_destroy_srq(struct ibv_srq *srq)
{
	FORWARD(srq->context, ibv_destroy_srq, srq);
	return destroy(&to_srq(srq)->object);
}

exported struct ibv_qp *mlx5dv_create_qp(struct ibv_context *context,
					 struct ibv_qp_init_attr_ex *attr,
					 struct mlx5dv_qp_init_attr *dv)
{
	struct qp *qp;

	FORWARD(context, mlx5dv_create_qp, context, attr, dv);
	return as_pointer(ON(context, qp_create(to_context(context), attr, dv, &qp)), &qp->ibv);
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	return mlx5dv_create_qp(context, attr, NULL);
}

exported struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp_init_attr_ex extended = {
		.qp_context = attr->qp_context,
		.send_cq = attr->send_cq,
		.recv_cq = attr->recv_cq,
		.srq = attr->srq,
		.cap = attr->cap,
		.qp_type = attr->qp_type,
		.sq_sig_all = attr->sq_sig_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = pd,
	};
	struct ibv_qp *qp;

	FORWARD(pd->context, ibv_create_qp, pd, attr);
	qp = create_qp_ex(pd->context, &extended);
	attr->cap = extended.cap;
	return qp;
}

exported struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	FORWARD(qp->context, ibv_qp_to_qp_ex, qp);
	return to_qp(qp)->ex.wr_start ? &to_qp(qp)->ex : NULL;
}

exported struct mlx5dv_qp_ex *mlx5dv_qp_ex_from_ibv_qp_ex(struct ibv_qp_ex *ex)
{
	/* libmlx5 reads nothing here, and perftest passes the NULL that a DC target has. */
	if (!ex)
		return NULL;
	FORWARD(ex->qp_base.context, mlx5dv_qp_ex_from_ibv_qp_ex, ex);
	return &to_qp(&ex->qp_base)->dv;
}

exported int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	FORWARD(qp->context, ibv_modify_qp, qp, attr, mask);
	return as_errno(ON(qp->context, qp_modify(to_qp(qp), attr, mask)));
}

exported int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask,
			  struct ibv_qp_init_attr *init_attr)
{
	FORWARD(qp->context, ibv_query_qp, qp, attr, mask, init_attr);
	return as_errno(ON(qp->context, qp_query(to_qp(qp), attr, init_attr)));
}

/* No order is promised within one request's data. */
exported int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode opcode,
					uint32_t flags)
{
	FORWARD(qp->context, ibv_query_qp_data_in_order, qp, opcode, flags);
	return 0;
}

exported int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	FORWARD(qp->context, ibv_attach_mcast, qp, gid, lid);
	return as_errno(ON(qp->context, qp_attach(to_qp(qp), gid, lid)));
}

exported int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	FORWARD(qp->context, ibv_detach_mcast, qp, gid, lid);
	return as_errno(UNCANCELLED(qp_detach(to_qp(qp), gid, lid)));
}

exported int ibv_destroy_qp(struct ibv_qp *qp)
{
	FORWARD(qp->context, ibv_destroy_qp, qp);
	return destroy(&to_qp(qp)->object);
}

exported struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct ah *ah;

	FORWARD(pd->context, ibv_create_ah, pd, attr);
	return as_pointer(ON(pd->context, ah_create(to_pd(pd), attr, &ah)), &ah->ibv);
}

exported int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port, struct ibv_wc *wc,
				 struct ibv_grh *grh, struct ibv_ah_attr *attr)
{
	FORWARD(context, ibv_init_ah_from_wc, context, port, wc, grh, attr);
	return as_minus_one(
		ON(context, ah_attr_from_wc(to_context(context)->adapter, port, wc, grh, attr)));
}

exported struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc,
					      struct ibv_grh *grh, uint8_t port)
{
	struct ibv_ah_attr attr;

	FORWARD(pd->context, ibv_create_ah_from_wc, pd, wc, grh, port);
	return ibv_init_ah_from_wc(pd->context, port, wc, grh, &attr) ? NULL
								      : ibv_create_ah(pd, &attr);
}

exported int ibv_destroy_ah(struct ibv_ah *ah)
{
	FORWARD(ah->context, ibv_destroy_ah, ah);
	return destroy(&to_ah(ah)->object);
}

/* This one returns a negative errno. */
exported int ibv_resolve_eth_l2_from_gid(struct ibv_context *context, struct ibv_ah_attr *attr,
					 uint8_t mac[ETHERNET_LL_SIZE], uint16_t *vlan)
{
	struct roce *roce;

	FORWARD(context, ibv_resolve_eth_l2_from_gid, context, attr, mac, vlan);
	roce = to_context(context)->adapter->roce;
	if (vlan)
		*vlan = NO_VLAN;
	return -as_errno(roce ? roce_resolve(roce, &attr->grh.dgid, mac)
			      : refuse(EINVAL, "the port is not Ethernet"));
}

void set_queue_ops(struct verbs_context *verbs)
{
	verbs->create_cq_ex = create_cq_ex;
	verbs->modify_cq = modify_cq;
	verbs->create_srq_ex = create_srq_ex;
	verbs->create_qp_ex = create_qp_ex;
}
