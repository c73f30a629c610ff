/* SPDX-License-Identifier: MIT */
/* Makes the queues of XRC and DC, and posts to them. */
#include "tests/transports/inbox.h"

#include <fcntl.h>
#include <inttypes.h>

#include "verbs/mlx5dv.h"

#define ALL_OPERATIONS                                                                    \
	(IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE | \
	 IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ |                  \
	 IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD |        \
	 IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_SEND_WITH_INV)

#define MOST_SGES 8

struct ibv_xrcd *xrcd_make(struct rig *rig)
{
	struct ibv_xrcd_init_attr attr = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
					   O_CREAT };

	return must_make(ibv_open_xrcd(rig->context, &attr));
}

static struct ibv_qp *target_make(struct end *end, struct ibv_qp_init_attr_ex *init)
{
	struct mlx5dv_qp_init_attr dv = { .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
					  .dc_init_attr = { .dc_type = MLX5DV_DCTYPE_DCT,
							    .dct_access_key = DC_KEY } };
	struct ibv_qp_attr attr;

	init->cap = (struct ibv_qp_cap){ 0 };
	init->comp_mask = IBV_QP_INIT_ATTR_PD;
	end->qp = must_make(mlx5dv_create_qp(end->rig->context, init, &dv));
	end->peer = end_address(end);
	end_transition(end, IBV_QPS_INIT, &attr);
	must(ibv_modify_qp(end->qp, &attr,
			   IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	must(ibv_modify_qp(end->qp, &attr,
			   IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER));
	return end->qp;
}

struct inbox inbox_make(struct rig *rig, struct ibv_xrcd *xrcd, const struct qp_options *given)
{
	struct qp_options options = given ? *given : (struct qp_options){ 0 };
	struct inbox inbox = { .cq = options.recv_cq, .owns_cq = !options.recv_cq };
	struct ibv_srq_init_attr_ex shared = { .comp_mask = IBV_SRQ_INIT_ATTR_TYPE |
							    IBV_SRQ_INIT_ATTR_PD };
	struct ibv_qp_init_attr_ex init;
	struct end end;

	if (inbox.owns_cq)
		inbox.cq = must_make(
			ibv_create_cq(rig->context, (int)(options.depth ?: 64), NULL, NULL, 0));
	options.type = IBV_QPT_DRIVER;
	options.send_cq = options.recv_cq = inbox.cq;
	end = end_prepare(rig, &options, &init);
	shared.attr =
		(struct ibv_srq_attr){ .max_wr = end.options.depth, .max_sge = end.options.sges };
	shared.pd = end.options.pd;
	if (xrcd) {
		shared.comp_mask |= IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
		shared.srq_type = IBV_SRQT_XRC;
		shared.xrcd = xrcd;
		shared.cq = inbox.cq;
	}
	init.srq = inbox.srq = must_make(ibv_create_srq_ex(rig->context, &shared));
	if (xrcd) {
		must(ibv_get_srq_num(inbox.srq, &inbox.number));
	} else {
		inbox.dct = target_make(&end, &init);
		inbox.number = inbox.dct->qp_num;
	}
	return inbox;
}

void inbox_post(const struct inbox *inbox, uint64_t id, struct ibv_sge sge)
{
	post_receive(&(struct end){ .options.srq = inbox->srq }, id, sge);
}

void inbox_free(struct inbox *inbox)
{
	if (inbox->dct)
		must(ibv_destroy_qp(inbox->dct));
	must(ibv_destroy_srq(inbox->srq));
	if (inbox->owns_cq)
		must(ibv_destroy_cq(inbox->cq));
}

static struct end prepare(struct rig *rig, enum ibv_qp_type type, const struct qp_options *given,
			  struct ibv_qp_init_attr_ex *attr)
{
	struct qp_options options = given ? *given : (struct qp_options){ 0 };
	struct end end;

	options.type = type;
	options.send_ops = ALL_OPERATIONS;
	end = end_prepare(rig, &options, attr);
	attr->srq = NULL;
	attr->cap.max_recv_wr = attr->cap.max_recv_sge = 0;
	return end;
}

struct end xrc_sender_make(struct rig *rig, const struct qp_options *options)
{
	struct ibv_qp_init_attr_ex attr;
	struct end end = prepare(rig, IBV_QPT_XRC_SEND, options, &attr);

	attr.recv_cq = NULL;
	end.qp = must_make(ibv_create_qp_ex(rig->context, &attr));
	end.qpx = must_make(ibv_qp_to_qp_ex(end.qp));
	return end;
}

struct end xrc_receiver_make(struct rig *rig, struct ibv_xrcd *xrcd,
			     const struct qp_options *options)
{
	struct ibv_qp_init_attr_ex attr;
	struct end end = prepare(rig, IBV_QPT_XRC_RECV, options, &attr);

	attr = (struct ibv_qp_init_attr_ex){ .qp_type = IBV_QPT_XRC_RECV,
					     .comp_mask = IBV_QP_INIT_ATTR_XRCD,
					     .xrcd = xrcd };
	end.qp = must_make(ibv_create_qp_ex(rig->context, &attr));
	return end;
}

struct end dci_make(struct rig *rig, const struct qp_options *options)
{
	struct mlx5dv_qp_init_attr dv = { .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
					  .dc_init_attr.dc_type = MLX5DV_DCTYPE_DCI };
	struct ibv_qp_init_attr_ex attr;
	struct end end = prepare(rig, IBV_QPT_DRIVER, options, &attr);

	end.qp = must_make(mlx5dv_create_qp(rig->context, &attr, &dv));
	end.qpx = must_make(ibv_qp_to_qp_ex(end.qp));
	return end;
}

/* False if the request stays in the card, and so takes neither an address nor data. */
static bool build(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	switch (wr->opcode) {
	case IBV_WR_SEND:
		ibv_wr_send(qp);
		break;
	case IBV_WR_SEND_WITH_IMM:
		ibv_wr_send_imm(qp, wr->imm_data);
		break;
	case IBV_WR_SEND_WITH_INV:
		ibv_wr_send_inv(qp, wr->invalidate_rkey);
		break;
	case IBV_WR_RDMA_WRITE:
		ibv_wr_rdma_write(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
		break;
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		ibv_wr_rdma_write_imm(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr, wr->imm_data);
		break;
	case IBV_WR_RDMA_READ:
		ibv_wr_rdma_read(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
		break;
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		ibv_wr_atomic_fetch_add(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
					wr->wr.atomic.compare_add);
		break;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		ibv_wr_atomic_cmp_swp(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
				      wr->wr.atomic.compare_add, wr->wr.atomic.swap);
		break;
	case IBV_WR_BIND_MW:
		ibv_wr_bind_mw(qp, wr->bind_mw.mw, wr->bind_mw.rkey, &wr->bind_mw.bind_info);
		return false;
	default:
		ibv_wr_local_inv(qp, wr->invalidate_rkey);
		return false;
	}
	return true;
}

static void set_data(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	struct ibv_data_buf buffers[MOST_SGES];

	if (!(wr->send_flags & IBV_SEND_INLINE)) {
		ibv_wr_set_sge_list(qp, wr->num_sge, wr->sg_list);
		return;
	}
	for (int i = 0; i < wr->num_sge; i++)
		buffers[i] = (struct ibv_data_buf){ (void *)(uintptr_t)wr->sg_list[i].addr,
						    wr->sg_list[i].length };
	ibv_wr_set_inline_data_list(qp, wr->num_sge, buffers);
}

int post_built(struct end *end, uint32_t number, uint64_t dc_key, const struct ibv_send_wr *wr)
{
	struct ibv_qp_ex *qp = end->qpx;

	ibv_wr_start(qp);
	qp->wr_id = wr->wr_id;
	qp->wr_flags = wr->send_flags;
	if (build(qp, wr)) {
		if (end->options.type == IBV_QPT_XRC_SEND)
			ibv_wr_set_xrc_srqn(qp, number);
		else
			mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(qp), end->ah, number,
					      dc_key);
		set_data(qp, wr);
	}
	return ibv_wr_complete(qp);
}

void post_to(struct end *end, uint32_t number, struct work work)
{
	const struct ibv_send_wr wr = work_request(end, &work);

	must(post_built(end, number, DC_KEY, &wr));
}

enum ibv_wc_status run_to(struct end *end, uint32_t number, struct work work)
{
	struct ibv_wc wc;

	post_to(end, number, work);
	wc = wait_completion(end->send_cq);
	if (wc.wr_id != work.id)
		support_fail("request %" PRIu64 " completed, not %" PRIu64, wc.wr_id, work.id);
	return wc.status;
}
