/* SPDX-License-Identifier: MIT */
/* The commands of Ethernet queues, with the fields that Linux's mlx5e and mlx5_ib set. */
#include "net/queues.h"

#include "util/heap.h"
#include "util/log.h"

#define LOG_SEND_BLOCK 6

int net_tis_create(struct hca *hca, uint32_t domain, uint32_t *tisn)
{
	struct prm_create_tis_in in = { 0 };
	struct prm_create_tis_out out = { 0 };
	int error;

	prm_set(tisc, prm_child(create_tis_in, &in, ctx), transport_domain, domain);
	error = hca_run(hca, CREATE_TIS, &in, &out);
	if (!error)
		*tisn = prm_get(create_tis_out, &out, tisn);
	return error;
}

static void describe_ring(struct prm_wq *wq, const struct net_ring *ring, unsigned int log_stride)
{
	prm_set(wq, wq, wq_type, PRM_WQ_TYPE_CYCLIC);
	prm_set(wq, wq, pd, ring->pd);
	prm_set64(wq, wq, dbr_addr, ring->record);
	prm_set(wq, wq, log_wq_stride, log_stride);
	prm_set(wq, wq, log_wq_sz, ring->log_size);
	prm_set(wq, wq, log_wq_pg_sz, hca_ring_log_page_size(ring->buffer));
}

/* A card with a real-time clock may lack the free-running one: see mlx5_get_qp_default_ts(). */
static unsigned int timestamp_format(unsigned int clocks)
{
	return clocks ? PRM_TIMESTAMP_FORMAT_DEFAULT : PRM_TIMESTAMP_FORMAT_FREE_RUNNING;
}

int net_sq_create(struct hca *hca, const struct net_ring *ring, uint32_t uar, uint32_t tisn,
		  unsigned int inline_mode, uint32_t *sqn)
{
	struct prm_create_sq_in in = { 0 };
	struct prm_create_sq_out out = { 0 };
	struct prm_sqc *context = prm_child(create_sq_in, &in, ctx);
	int error;

	prm_set(sqc, context, flush_in_error_en, 1);
	prm_set(sqc, context, min_wqe_inline_mode, inline_mode);
	prm_set(sqc, context, ts_format, timestamp_format(hca_cap(hca, sq_ts_format)));
	prm_set(sqc, context, user_index, ring->user_index);
	prm_set(sqc, context, cqn, ring->cqn);
	prm_set(sqc, context, tis_lst_sz, 1);
	prm_set(sqc, context, tis_num_0, tisn);
	describe_ring(prm_child(sqc, context, wq), ring, LOG_SEND_BLOCK);
	prm_set(wq, prm_child(sqc, context, wq), uar_page, uar);
	error = hca_exec_ring(hca, PRM_CMD_OP_CREATE_SQ, &in, sizeof(in), ring->buffer, &out,
			      sizeof(out));
	if (!error)
		*sqn = prm_get(create_sq_out, &out, sqn);
	return error;
}

int net_rq_create(struct hca *hca, const struct net_ring *ring, unsigned int log_stride,
		  bool strip_vlan, uint32_t *rqn)
{
	struct prm_create_rq_in in = { 0 };
	struct prm_create_rq_out out = { 0 };
	struct prm_rqc *context = prm_child(create_rq_in, &in, ctx);
	int error;

	prm_set(rqc, context, flush_in_error_en, 1);
	prm_set(rqc, context, vsd, !strip_vlan);
	prm_set(rqc, context, ts_format, timestamp_format(hca_cap(hca, rq_ts_format)));
	prm_set(rqc, context, user_index, ring->user_index);
	prm_set(rqc, context, cqn, ring->cqn);
	describe_ring(prm_child(rqc, context, wq), ring, log_stride);
	error = hca_exec_ring(hca, PRM_CMD_OP_CREATE_RQ, &in, sizeof(in), ring->buffer, &out,
			      sizeof(out));
	if (!error)
		*rqn = prm_get(create_rq_out, &out, rqn);
	return error;
}

int net_sq_modify(struct hca *hca, uint32_t sqn, unsigned int from, unsigned int to)
{
	struct prm_modify_sq_in in = { 0 };
	struct prm_modify_sq_out out;

	prm_set(modify_sq_in, &in, sqn, sqn);
	prm_set(modify_sq_in, &in, sq_state, from);
	prm_set(sqc, prm_child(modify_sq_in, &in, ctx), state, to);
	return hca_run(hca, MODIFY_SQ, &in, &out);
}

int net_rq_modify(struct hca *hca, uint32_t rqn, unsigned int from, unsigned int to)
{
	struct prm_modify_rq_in in = { 0 };
	struct prm_modify_rq_out out;

	prm_set(modify_rq_in, &in, rqn, rqn);
	prm_set(modify_rq_in, &in, rq_state, from);
	prm_set(rqc, prm_child(modify_rq_in, &in, ctx), state, to);
	return hca_run(hca, MODIFY_RQ, &in, &out);
}

int net_sq_state(struct hca *hca, uint32_t sqn, unsigned int *state)
{
	struct prm_query_sq_in in = { 0 };
	struct prm_query_sq_out out = { 0 };
	int error;

	prm_set(query_sq_in, &in, sqn, sqn);
	error = hca_run(hca, QUERY_SQ, &in, &out);
	*state = prm_get(sqc, prm_child(query_sq_out, &out, sq_context), state);
	return error;
}

int net_rq_state(struct hca *hca, uint32_t rqn, unsigned int *state)
{
	struct prm_query_rq_in in = { 0 };
	struct prm_query_rq_out out = { 0 };
	int error;

	prm_set(query_rq_in, &in, rqn, rqn);
	error = hca_run(hca, QUERY_RQ, &in, &out);
	*state = prm_get(rqc, prm_child(query_rq_out, &out, rq_context), state);
	return error;
}

int net_rqt_create(struct hca *hca, const uint32_t *rqns, uint32_t count, uint32_t *rqtn)
{
	const size_t length = sizeof(struct prm_create_rqt_in) + count * sizeof(struct prm_rq_num);
	struct prm_create_rqt_in *in = heap_alloc(length);
	struct prm_create_rqt_out out = { 0 };
	struct prm_rqtc *context;
	struct prm_rq_num *list;
	int error;

	if (!in)
		return refuse(ENOMEM, "out of memory");
	context = prm_child(create_rqt_in, in, rqt_context);
	list = prm_bytes(rqtc, context, rq_num);
	prm_set(rqtc, context, rqt_max_size, count);
	prm_set(rqtc, context, rqt_actual_size, count);
	for (uint32_t i = 0; i < count; i++)
		prm_set(rq_num, &list[i], rq_num, rqns[i]);
	error = hca_exec(hca, PRM_CMD_OP_CREATE_RQT, in, length, &out, sizeof(out));
	if (!error)
		*rqtn = prm_get(create_rqt_out, &out, rqtn);
	heap_free(in);
	return error;
}

int net_tir_create(struct hca *hca, const struct prm_tirc *context, uint32_t *tirn)
{
	struct prm_create_tir_in in = { 0 };
	struct prm_create_tir_out out = { 0 };
	int error;

	*prm_child(create_tir_in, &in, ctx) = *context;
	error = hca_run(hca, CREATE_TIR, &in, &out);
	if (!error)
		*tirn = prm_get(create_tir_out, &out, tirn);
	return error;
}

int net_tir_create_direct(struct hca *hca, uint32_t domain, uint32_t rqn, uint32_t *tirn)
{
	struct prm_tirc context = { 0 };

	prm_set(tirc, &context, disp_type, PRM_TIRC_DISP_TYPE_DIRECT);
	prm_set(tirc, &context, inline_rqn, rqn);
	prm_set(tirc, &context, transport_domain, domain);
	return net_tir_create(hca, &context, tirn);
}
