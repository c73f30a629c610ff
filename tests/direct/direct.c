/* SPDX-License-Identifier: MIT */
/* Queues that a test makes with its own commands, and drives with its own stores. */
#include "tests/direct/direct.h"

#include "prm/ethernet.h"

#define QUEUE_SIZE (1U << LOG_OWN_QUEUE_SIZE)

void *command(void *in, enum prm_command opcode)
{
	prm_set(mbox_in, (struct prm_mbox_in *)in, opcode, opcode);
	return in;
}

uint32_t pd_number(struct ibv_pd *pd)
{
	struct mlx5dv_pd out = { 0 };

	must(mlx5dv_init_obj(&(struct mlx5dv_obj){ .pd = { pd, &out } }, MLX5DV_OBJ_PD));
	return out.pdn;
}

struct prm_mkc *describe_key(struct rig *rig, struct prm_create_mkey_in *in,
			     enum prm_access_mode mode, uint64_t start, uint64_t length)
{
	struct prm_mkc *mkc = prm_child(create_mkey_in, in, memory_key_mkey_entry);

	prm_set(mkc, mkc, access_mode_1_0, mode);
	prm_set(mkc, mkc, pd, pd_number(rig->pd));
	prm_set(mkc, mkc, qpn, prm_max(mkc, qpn));
	prm_set(mkc, mkc, lr, 1);
	prm_set(mkc, mkc, lw, 1);
	prm_set(mkc, mkc, rw, 1);
	prm_set64(mkc, mkc, start_addr, start);
	prm_set64(mkc, mkc, len, length);
	return mkc;
}

struct end end_make_dv(struct rig *rig, const struct qp_options *options,
		       struct mlx5dv_qp_init_attr dv)
{
	struct ibv_qp_init_attr_ex attr;
	struct end end = end_prepare(rig, options, &attr);

	end.qp = must_make(mlx5dv_create_qp(rig->context, &attr, &dv));
	if (end.options.send_ops)
		end.qpx = ibv_qp_to_qp_ex(end.qp);
	return end;
}

struct ring_memory ring_memory_make(struct ibv_context *context)
{
	uint8_t *ring = pages_make(RING_SIZE + PAGE);

	return (struct ring_memory){ ring, (be32 *)(ring + RING_SIZE),
				     must_make(mlx5dv_devx_umem_reg(context, ring, RING_SIZE + PAGE,
								    IBV_ACCESS_LOCAL_WRITE)) };
}

void ring_memory_free(struct ring_memory *memory)
{
	must(mlx5dv_devx_umem_dereg(memory->umem));
	pages_free(memory->ring, RING_SIZE + PAGE);
}

static void publish(be32 *word, uint32_t value)
{
	__atomic_store_n((uint32_t *)word, htobe32(value), __ATOMIC_RELEASE);
}

struct own_cq own_cq_make(struct ibv_context *context)
{
	struct own_cq cq = { .memory = ring_memory_make(context),
			     .uar = must_make(
				     mlx5dv_devx_alloc_uar(context, MLX5DV_UAR_ALLOC_TYPE_NC)) };
	struct prm_create_cq_in in = { 0 };
	struct prm_create_cq_out out;
	struct prm_cqc *cqc = prm_child(create_cq_in, &in, cq_context);
	uint32_t eqn;

	memset(cq.memory.ring, 0xff, RING_SIZE);
	publish(&cq.memory.record[1], prm_bits(cq_record, arm_sn, 2));
	must(mlx5dv_devx_query_eqn(context, 0, &eqn));
	prm_set(create_cq_in, &in, cq_umem_id, cq.memory.umem->umem_id);
	prm_set(cqc, cqc, dbr_umem_id, cq.memory.umem->umem_id);
	prm_set64(cqc, cqc, dbr_addr, RING_SIZE);
	prm_set(cqc, cqc, log_cq_size, LOG_OWN_CQ_SIZE);
	prm_set(cqc, cqc, uar_page, cq.uar->page_id);
	prm_set(cqc, cqc, c_eqn_or_apu_element, eqn);
	cq.object = create_object(context, CREATE_CQ, &in, &out);
	cq.number = prm_get(create_cq_out, &out, cqn);
	assert_int_equal(prm_get(create_cq_in, &in, cq_umem_valid), 0);
	return cq;
}

struct prm_cqe own_cq_wait(struct own_cq *cq)
{
	const struct prm_cqe *entry =
		(struct prm_cqe *)cq->memory.ring + cq->consumed % (1U << LOG_OWN_CQ_SIZE);
	const uint32_t *last = prm_bytes(cqe, entry, owner);
	struct wait wait = { 0 };
	struct prm_cqe cqe;

	while (prm_from(cqe, be32toh(__atomic_load_n(last, __ATOMIC_ACQUIRE)), owner) !=
	       (cq->consumed >> LOG_OWN_CQ_SIZE & 1))
		keep_waiting(&wait, "a completion in the program's own ring");
	cqe = *entry;
	publish(cq->memory.record, ++cq->consumed);
	return cqe;
}

void own_cq_free(struct own_cq *cq)
{
	must(mlx5dv_devx_obj_destroy(cq->object));
	mlx5dv_devx_free_uar(cq->uar);
	ring_memory_free(&cq->memory);
}

struct own_qp own_qp_make(struct rig *rig, struct own_cq *cq, uint32_t rmpn)
{
	struct own_qp qp = { ring_memory_make(rig->context), .cq = cq };
	struct prm_create_qp_in in = { 0 };
	struct prm_create_qp_out out;
	struct prm_qpc *qpc = prm_child(create_qp_in, &in, qpc);

	prm_set(create_qp_in, &in, wq_umem_id, qp.memory.umem->umem_id);
	prm_set(qpc, qpc, dbr_umem_id, qp.memory.umem->umem_id);
	prm_set64(qpc, qpc, dbr_addr, RING_SIZE);
	prm_set(qpc, qpc, pm_state, PRM_QP_PM_MIGRATED);
	prm_set(qpc, qpc, pd, pd_number(rig->pd));
	prm_set(qpc, qpc, uar_page, cq->uar->page_id);
	prm_set(qpc, qpc, cqn_snd, cq->number);
	prm_set(qpc, qpc, cqn_rcv, cq->number);
	prm_set(qpc, qpc, log_sq_size, LOG_OWN_QUEUE_SIZE);
	prm_set(qpc, qpc, log_rq_size, rmpn ? 0 : LOG_OWN_QUEUE_SIZE);
	prm_set(qpc, qpc, rq_type, rmpn ? PRM_SRQ_RQ : PRM_NON_ZERO_RQ);
	prm_set(qpc, qpc, srqn_rmpn_xrqn, rmpn);
	qp.object = create_object(rig->context, CREATE_QP, &in, &out);
	qp.number = prm_get(create_qp_out, &out, qpn);
	qp.send_ring = qp.memory.ring + (rmpn ? 0 : QUEUE_SIZE * sizeof(struct prm_wqe_data));
	return qp;
}

void own_qp_connect(struct own_qp *qp, struct end *peer)
{
	static const enum prm_command steps[] = { PRM_CMD_OP_RST2INIT_QP, PRM_CMD_OP_INIT2RTR_QP,
						  PRM_CMD_OP_RTR2RTS_QP };
	struct address address = end_address(peer);
	struct prm_query_qp_in query = { 0 };
	struct prm_query_qp_out theirs;
	struct prm_init2rtr_qp_in in = { 0 };
	struct prm_init2rtr_qp_out out;
	struct prm_qpc *qpc = prm_child(init2rtr_qp_in, &in, qpc);

	address.qpn = qp->number;
	end_connect(peer, address);
	prm_set(query_qp_in, &query, qpn, peer->qp->qp_num);
	must(mlx5dv_devx_qp_query(peer->qp, command(&query, PRM_CMD_OP_QUERY_QP), sizeof(query),
				  &theirs, sizeof(theirs)));
	*qpc = *prm_child(query_qp_out, &theirs, qpc);
	prm_set(qpc, qpc, remote_qpn, peer->qp->qp_num);
	prm_set(init2rtr_qp_in, &in, qpn, qp->number);
	for (size_t i = 0; i < ARRAY_SIZE(steps); i++)
		must(mlx5dv_devx_obj_modify(qp->object, command(&in, steps[i]), sizeof(in), &out,
					    sizeof(out)));
}

void own_qp_send(struct own_qp *qp, struct ibv_sge sge)
{
	struct mlx5_wqe_ctrl_seg *control =
		(void *)(qp->send_ring + (size_t)(qp->posted % QUEUE_SIZE) * PRM_SEND_WQE_BB);
	uint64_t doorbell;

	mlx5dv_set_ctrl_seg(control, qp->posted, MLX5_OPCODE_SEND, 0, qp->number,
			    MLX5_WQE_CTRL_CQ_UPDATE, 2, 0, 0);
	mlx5dv_set_data_seg((void *)(control + 1), sge.length, sge.lkey, sge.addr);
	memcpy(&doorbell, control, sizeof(doorbell));
	publish(&qp->memory.record[MLX5_SND_DBR], ++qp->posted);
	__atomic_store_n((uint64_t *)qp->cq->uar->reg_addr, doorbell, __ATOMIC_RELEASE);
}

void own_qp_fail(struct own_qp *qp)
{
	struct prm_qp_2err_in in = { 0 };
	struct prm_qp_2err_out out;

	prm_set(qp_2err_in, &in, qpn, qp->number);
	must(mlx5dv_devx_obj_modify(qp->object, command(&in, PRM_CMD_OP_2ERR_QP), sizeof(in), &out,
				    sizeof(out)));
}

void own_qp_free(struct own_qp *qp)
{
	must(mlx5dv_devx_obj_destroy(qp->object));
	ring_memory_free(&qp->memory);
}

struct own_rmp own_rmp_make(struct rig *rig, bool basic)
{
	struct own_rmp rmp = { ring_memory_make(rig->context),
			       .stride = (basic ? 1 : 2) * sizeof(struct prm_wqe_data) };
	struct prm_create_rmp_in in = { 0 };
	struct prm_create_rmp_out out;
	struct prm_rmpc *rmpc = prm_child(create_rmp_in, &in, ctx);
	struct prm_wq *wq = prm_child(rmpc, rmpc, wq);

	prm_set(rmpc, rmpc, state, PRM_RMPC_STATE_RDY);
	prm_set(rmpc, rmpc, basic_cyclic_rcv_wqe, basic);
	prm_set(wq, wq, wq_type, PRM_WQ_TYPE_CYCLIC);
	prm_set(wq, wq, pd, pd_number(rig->pd));
	prm_set(wq, wq, log_wq_sz, LOG_OWN_QUEUE_SIZE);
	prm_set(wq, wq, log_wq_stride, log2_up(rmp.stride));
	prm_set(wq, wq, wq_umem_id, rmp.memory.umem->umem_id);
	prm_set(wq, wq, dbr_umem_id, rmp.memory.umem->umem_id);
	prm_set64(wq, wq, dbr_addr, RING_SIZE);
	rmp.object = create_object(rig->context, CREATE_RMP, &in, &out);
	rmp.number = prm_get(create_rmp_out, &out, rmpn);
	return rmp;
}

void own_rmp_post(struct own_rmp *rmp, struct ibv_sge sge)
{
	uint8_t *end = rmp->memory.ring + (size_t)(rmp->posted % QUEUE_SIZE + 1) * rmp->stride;

	mlx5dv_set_data_seg((struct mlx5_wqe_data_seg *)end - 1, sge.length, sge.lkey, sge.addr);
	publish(rmp->memory.record, ++rmp->posted);
}

void own_rmp_free(struct own_rmp *rmp)
{
	must(mlx5dv_devx_obj_destroy(rmp->object));
	ring_memory_free(&rmp->memory);
}
