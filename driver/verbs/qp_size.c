/* SPDX-License-Identifier: MIT */
/* How large a QP's rings and WQEs must be. */
#include "verbs/qp.h"
#include "verbs/wqe.h"

/* The card counts blocks and entries in 16 bits, and must tell a full ring from an empty one. */
#define LOG_MAX_RING 15

/* The WQE of an RDMA read is at most this long: see max_sge_rd in Linux's mlx5_ib_query_device().
 */
#define MAX_READ_WQE_SIZE 512

static uint32_t max_ring(const struct hca *hca)
{
	return 1U << min_u64(hca_cap(hca, log_max_qp_sz), LOG_MAX_RING);
}

static uint32_t max_send_wqe_size(const struct hca *hca)
{
	return align_down(
		min_u64(hca_cap(hca, max_wqe_sz_sq), PRM_WQE_CTRL_DS_MASK * PRM_SEND_WQE_DS),
		PRM_SEND_WQE_BB);
}

/* What comes ahead of a list of data segments, at most. An atomic has more, but never a list. */
static uint32_t header_size(const struct transport *transport)
{
	bool writes = transport->opcodes >> IBV_WR_RDMA_WRITE & 1;

	return prm_wqe_parts(transport->address_size,
			     writes ? PRM_OPCODE_RDMA_WRITE : PRM_OPCODE_SEND)
		.data;
}

struct qp_limits qp_limits(const struct hca *hca)
{
	uint32_t room = min_u64(MAX_READ_WQE_SIZE - prm_wqe_parts(0, PRM_OPCODE_RDMA_READ).data,
				hca_cap(hca, max_wqe_sz_rq));

	room = min_u64(room, max_send_wqe_size(hca) -
				     prm_wqe_parts(sizeof(struct prm_av), PRM_OPCODE_SEND).data);
	return (struct qp_limits){
		.max_wr = max_ring(hca) / (BIND_WQE_SIZE / PRM_SEND_WQE_BB),
		.max_sge = room / sizeof(struct prm_wqe_data),
	};
}

static int size_send_queue(struct send_queue *sq, const struct hca *hca,
			   const struct transport *transport, const struct ibv_qp_cap *cap,
			   bool indirect_keys)
{
	uint32_t header = header_size(transport), largest = max_send_wqe_size(hca);
	uint64_t inline_size = sizeof(struct prm_wqe_inline) + (uint64_t)cap->max_inline_data;
	uint64_t size =
		header +
		max_u64(max_u64(cap->max_send_sge, 1) * sizeof(struct prm_wqe_data), inline_size);
	uint64_t blocks;

	if (size > largest)
		return refuse(EINVAL, "a request holds at most %zu bytes inline, not %u",
			      largest - header - sizeof(struct prm_wqe_inline),
			      cap->max_inline_data);

	/* A window may be bound unannounced. An indirect key's entries count as inline data. */
	if (transport_changes_keys(transport))
		size = max_u64(size, BIND_WQE_SIZE);
	if (indirect_keys)
		size = max_u64(size, min_u64(sizeof(struct umr_wqe) + inline_size, largest));
	sq->wqe_size = align_up(size, PRM_SEND_WQE_BB);
	sq->max_sge = min_u64((sq->wqe_size - header) / sizeof(struct prm_wqe_data),
			      qp_limits(hca).max_sge);
	sq->max_inline = sq->wqe_size - header - sizeof(struct prm_wqe_inline);

	blocks = max_u64(cap->max_send_wr, 1) * (sq->wqe_size / PRM_SEND_WQE_BB);
	if (blocks > max_ring(hca))
		return refuse(EINVAL, "a send queue holds at most %u requests of this size, not %u",
			      max_ring(hca) / (sq->wqe_size / PRM_SEND_WQE_BB), cap->max_send_wr);
	blocks = 1U << log2_up(blocks);
	sq->block_mask = blocks - 1;
	sq->max_wr = cap->max_send_wr ? blocks / (sq->wqe_size / PRM_SEND_WQE_BB) : 0;
	return 0;
}

static int size_recv_queue(struct recv_queue *rq, const struct hca *hca,
			   const struct ibv_qp_cap *cap)
{
	uint32_t max_sge = hca_cap(hca, max_wqe_sz_rq) / sizeof(struct prm_wqe_data);

	if (cap->max_recv_wr > max_ring(hca))
		return refuse(EINVAL, "a receive queue holds at most %u requests, not %u",
			      max_ring(hca), cap->max_recv_wr);
	if (cap->max_recv_sge > max_sge)
		return refuse(EINVAL, "a receive has at most %u segments, not %u", max_sge,
			      cap->max_recv_sge);
	if (!cap->max_recv_wr)
		return 0;
	rq->max_sge = 1U << log2_up(cap->max_recv_sge);
	rq->log_stride = log2_up(rq->max_sge * sizeof(struct prm_wqe_data));

	/* The send ring follows, and must start on a whole block. */
	rq->entries = max_u64(1U << log2_up(cap->max_recv_wr), PRM_SEND_WQE_BB >> rq->log_stride);
	return 0;
}

struct ibv_qp_cap qp_capacity(const struct qp *qp)
{
	return (struct ibv_qp_cap){
		.max_send_wr = qp->sq.max_wr,
		.max_recv_wr = qp->rq.entries,
		.max_send_sge = qp->sq.max_sge,
		.max_recv_sge = qp->rq.max_sge,
		.max_inline_data = qp->sq.max_inline,
	};
}

int qp_size(struct qp *qp, const struct hca *hca, const struct ibv_qp_init_attr_ex *attr,
	    bool indirect_keys)
{
	int error = 0;

	if (attr->cap.max_send_sge > qp_limits(hca).max_sge)
		return refuse(EINVAL, "a send has at most %u segments, not %u",
			      qp_limits(hca).max_sge, attr->cap.max_send_sge);
	if (qp->transport->sends)
		error = size_send_queue(&qp->sq, hca, qp->transport, &attr->cap, indirect_keys);
	if (error || attr->srq || !qp->transport->receives)
		return error;
	return size_recv_queue(&qp->rq, hca, &attr->cap);
}
