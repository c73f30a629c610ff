/* SPDX-License-Identifier: MIT */
/* How large a QP's rings and WQEs must be. */
#include "verbs/qp.h"
#include "verbs/tolerate.h"
#include "verbs/wqe.h"

/* The card counts blocks and entries in 16 bits, and must tell a full ring from an empty one. */
#define LOG_MAX_RING 15

/* The WQE of an RDMA read is at most this long: see max_sge_rd in Linux's mlx5_ib_query_device().
 */
#define MAX_READ_WQE_SIZE 512

#define SENDS                                                                          \
	(1U << IBV_WR_SEND | 1U << IBV_WR_SEND_WITH_IMM | 1U << IBV_WR_SEND_WITH_INV | \
	 1U << IBV_WR_TSO)
#define ATOMICS (1U << IBV_WR_ATOMIC_CMP_AND_SWP | 1U << IBV_WR_ATOMIC_FETCH_AND_ADD)
#define KEY_CHANGES (1U << IBV_WR_BIND_MW | 1U << IBV_WR_LOCAL_INV)

static uint32_t max_ring(const struct hca *hca)
{
	return 1U << min_u64(hca_cap(hca, log_max_qp_sz), LOG_MAX_RING);
}

static uint32_t max_send_wqe_size(const struct hca *hca)
{
	return align_down(min_u64(hca_cap(hca, max_wqe_sz_sq), MAX_WQE_CONTENT + PRM_SEND_WQE_DS),
			  PRM_SEND_WQE_BB);
}

/* What comes ahead of a list of data segments, at most. An atomic has more, but never a list. */
static uint32_t header_size(const struct send_queue *sq, uint32_t opcodes)
{
	return prm_wqe_parts(sq->address_size, opcodes & ~(SENDS | KEY_CHANGES)
						       ? PRM_OPCODE_RDMA_WRITE
						       : PRM_OPCODE_SEND)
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

static uint64_t data_size(const struct ibv_qp_cap *cap)
{
	return max_u64((uint64_t)cap->max_send_sge * sizeof(struct prm_wqe_data),
		       cap->max_inline_data
			       ? sizeof(struct prm_wqe_inline) + (uint64_t)cap->max_inline_data
			       : 0);
}

static uint32_t atomic_header_size(const struct send_queue *sq)
{
	return prm_wqe_parts(sq->address_size, PRM_OPCODE_ATOMIC_CS).data;
}

/* The room that one request takes, on a queue that has @opcodes. */
static uint64_t wqe_size(const struct send_queue *sq, const struct ibv_qp_cap *cap,
			 uint32_t opcodes)
{
	uint64_t size =
		header_size(sq, opcodes) + max_u64(data_size(cap), sizeof(struct prm_wqe_data));

	if (opcodes & ATOMICS)
		size = max_u64(size, atomic_header_size(sq) + sizeof(struct prm_wqe_data));
	return align_up(max_u64(size, opcodes & KEY_CHANGES ? BIND_WQE_SIZE : 0), PRM_SEND_WQE_BB);
}

static bool fits(const struct hca *hca, uint32_t requests, uint64_t size)
{
	return size <= max_send_wqe_size(hca) &&
	       requests * (size / PRM_SEND_WQE_BB) <= max_ring(hca);
}

/* libmlx5 puts the data after the longest header of any operation: see mlx5_calc_send_wqe(). */
static bool libmlx5_fits(const struct send_queue *sq, const struct hca *hca,
			 const struct ibv_qp_cap *cap, uint32_t opcodes)
{
	uint32_t header = opcodes & KEY_CHANGES ? BIND_WQE_SIZE
			  : opcodes & ATOMICS	? atomic_header_size(sq)
						: header_size(sq, opcodes);

	return !cap->max_send_wr ||
	       fits(hca, cap->max_send_wr, align_up(header + data_size(cap), PRM_SEND_WQE_BB));
}

/* @named are the operations that the program says it will use. */
static int size_send_queue(struct send_queue *sq, const struct hca *hca, struct ibv_qp_cap cap,
			   uint32_t named, bool indirect_keys)
{
	const uint32_t largest = max_send_wqe_size(hca);
	uint32_t header, room, blocks;
	uint64_t size;
	bool portable;

	if (indirect_keys)
		named |= KEY_CHANGES;

	/* A queue for no requests can promise anything of them. */
	if (!cap.max_send_wr && !fits(hca, 0, wqe_size(sq, &cap, sq->opcodes)))
		cap = (struct ibv_qp_cap){ 0 };

	/* Operations that were not named work too, unless the queue needs their room. */
	if (!fits(hca, cap.max_send_wr, wqe_size(sq, &cap, sq->opcodes))) {
		sq->opcodes &= named | SENDS;
		sq->short_opcodes &= sq->opcodes;
	}
	header = header_size(sq, sq->opcodes);
	size = wqe_size(sq, &cap, sq->opcodes);
	portable = libmlx5_fits(sq, hca, &cap, named);
	if (size > largest || (!portable && header + data_size(&cap) > MAX_WQE_CONTENT))
		return refuse(
			EINVAL,
			"a request holds at most %zu segments or %zu bytes inline, not %u and %u",
			(min_u64(largest, MAX_WQE_CONTENT) - header) / sizeof(struct prm_wqe_data),
			min_u64(largest, MAX_WQE_CONTENT) - header - sizeof(struct prm_wqe_inline),
			cap.max_send_sge, cap.max_inline_data);

	/* An indirect key's entries count as inline data. */
	if (indirect_keys)
		size = max_u64(size,
			       min_u64(sizeof(struct umr_wqe) + sizeof(struct prm_wqe_inline) +
					       cap.max_inline_data,
				       min_u64(largest, MAX_UMR_WQE_SIZE)));
	sq->wqe_size = align_up(size, PRM_SEND_WQE_BB);
	blocks = sq->wqe_size / PRM_SEND_WQE_BB;
	if (!fits(hca, cap.max_send_wr, sq->wqe_size))
		return refuse(EINVAL, "a send queue holds at most %u requests of this size, not %u",
			      max_ring(hca) / blocks, cap.max_send_wr);
	if (!portable)
		tolerate("a send queue of %u requests, with %u segments or %u inline bytes, is "
			 "larger than libmlx5 can make",
			 cap.max_send_wr, cap.max_send_sge, cap.max_inline_data);

	room = min_u64(sq->wqe_size, MAX_WQE_CONTENT) - header;
	sq->max_sge = min_u64(room / sizeof(struct prm_wqe_data),
			      max_u64(cap.max_send_sge, qp_limits(hca).max_sge));
	sq->max_inline = room - sizeof(struct prm_wqe_inline);
	sq->block_mask = (1U << log2_up(max_u64(cap.max_send_wr, 1) * blocks)) - 1;
	sq->max_wr = cap.max_send_wr ? (sq->block_mask + 1) / blocks : 0;
	return 0;
}

static int size_recv_queue(struct recv_queue *rq, const struct hca *hca,
			   const struct ibv_qp_cap *cap)
{
	uint32_t max_sge = hca_cap(hca, max_wqe_sz_rq) / sizeof(struct prm_wqe_data);

	if (!cap->max_recv_wr)
		return 0;
	if (cap->max_recv_wr > max_ring(hca))
		return refuse(EINVAL, "a receive queue holds at most %u requests, not %u",
			      max_ring(hca), cap->max_recv_wr);
	if (cap->max_recv_sge > max_sge)
		return refuse(EINVAL, "a receive has at most %u segments, not %u", max_sge,
			      cap->max_recv_sge);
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
	const uint32_t named = attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS
				       ? attr->send_ops_flags
				       : qp->sq.opcodes;
	int error = 0;

	if (attr->srq && attr->cap.max_recv_wr > max_ring(hca))
		tolerate(
			"a QP with an SRQ has a max_recv_wr of %u, which is above the card's limit",
			attr->cap.max_recv_wr);
	if (qp->transport->sends)
		error = size_send_queue(&qp->sq, hca, attr->cap, named, indirect_keys);
	if (error || attr->srq || !qp->transport->receives)
		return error;
	return size_recv_queue(&qp->rq, hca, &attr->cap);
}
