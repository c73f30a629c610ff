/* SPDX-License-Identifier: MIT */
/* The attributes that take a connection's QP to each of its states. */
#include "cm/connection.h"
#include "verbs/query.h"

static void describe_rtr(const struct cm_connection *connection, struct ib_uverbs_qp_attr *attr)
{
	const struct cm_path *path = &connection->id->path;

	attr->qp_attr_mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	cm_address_export(&path->route.address, &attr->ah_attr);
	attr->path_mtu = path->mtu;
	attr->dest_qp_num = connection->remote_qpn;
	attr->rq_psn = connection->receive_psn;
	if (connection->qp_type == IBV_QPT_RC || connection->qp_type == IBV_QPT_XRC_RECV) {
		attr->qp_attr_mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		attr->max_dest_rd_atomic =
			min_u64(connection->responder_resources,
				device_responder_depth(connection->port->context->hca));
	}
}

static void describe_rts(const struct cm_connection *connection, struct ib_uverbs_qp_attr *attr)
{
	const struct cm_id *id = connection->id;

	attr->qp_attr_mask |= IBV_QP_SQ_PSN;
	attr->sq_psn = connection->send_psn;
	if (connection->qp_type == IBV_QPT_UC)
		return;
	attr->qp_attr_mask |= IBV_QP_TIMEOUT;
	attr->timeout = id->has_ack_timeout ? id->ack_timeout : connection->ack_timeout;
	if (connection->qp_type == IBV_QPT_XRC_RECV)
		return;
	attr->qp_attr_mask |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	attr->retry_cnt = connection->retry_count;
	attr->rnr_retry = connection->rnr_retry_count;
	attr->max_rd_atomic = min_u64(connection->initiator_depth,
				      device_requester_depth(id->port->context->hca));
}

/* The attributes and masks are those of Linux's rdma_init_qp_attr(). */
int cm_qp_attr(const struct cm_id *id, struct ib_uverbs_qp_attr *attr)
{
	const struct cm_connection *connection = id->connection;

	attr->qp_attr_mask = IBV_QP_STATE;
	if (!connection || id->qp_type == IBV_QPT_UD || attr->qp_state == IBV_QPS_INIT) {
		attr->qp_attr_mask |=
			IBV_QP_PKEY_INDEX | IBV_QP_PORT |
			(id->qp_type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
		attr->port_num = PORT_NUMBER;
		attr->qkey = id->qp_type == IBV_QPT_UD ? id->qkey : 0;
	}
	if (!connection || id->qp_type == IBV_QPT_UD)
		return 0;
	if (connection->state > CM_ESTABLISHED ||
	    (connection->state == CM_REQ_SENT && attr->qp_state != IBV_QPS_INIT))
		return refuse(EINVAL, "the connection has ended, or its peer has not yet replied");

	if (attr->qp_state == IBV_QPS_INIT) {
		attr->qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
		if (connection->responder_resources)
			attr->qp_access_flags |= IBV_ACCESS_REMOTE_READ;
		if (connection->responder_resources && device_has_atomics(id->port->context->hca))
			attr->qp_access_flags |= IBV_ACCESS_REMOTE_ATOMIC;
	} else if (attr->qp_state == IBV_QPS_RTR) {
		describe_rtr(connection, attr);
	} else if (attr->qp_state == IBV_QPS_RTS) {
		describe_rts(connection, attr);
	} else {
		return refuse(EINVAL, "only INIT, RTR and RTS have attributes to give");
	}
	return 0;
}
