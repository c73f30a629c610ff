/* SPDX-License-Identifier: MIT */
/* The rig's queues: making and connecting them, posting and polling. */
#include <string.h>

#include "rig.h"

#define QUEUE (1U << RIG_LOG_QUEUE)
#define LOG_RECEIVE_STRIDE 6
#define RECEIVE_STRIDE (1U << LOG_RECEIVE_STRIDE)
#define MOST_PAGES 64
#define MTU_1024 3
#define RNR_640_US 12

/* The commands that make queues are equally long, and end in a page list. */
struct with_pages {
	union {
		struct prm_create_cq_in cq;
		struct prm_modify_cq_in resize;
		struct prm_create_qp_in qp;
		struct prm_create_rmp_in srq;
	};
	be64 pages[MOST_PAGES];
};

static void *make_ring(struct node *node, struct with_pages *command, size_t size)
{
	uint64_t iova = board_alloc(node->board, size);

	rig_must(size > MOST_PAGES * PAGE);
	for (size_t i = 0; i < MOST_PAGES; i++)
		store_be64(&command->pages[i], iova + i * PAGE);
	return board_at(node->board, iova);
}

static struct prm_cqe *cq_entry(const struct rig_cq *cq, uint32_t index)
{
	return (struct prm_cqe *)(cq->ring + (index % (1U << cq->log_size) + 1) * cq->stride) - 1;
}

static void make_cq_ring(struct rig_cq *cq, struct with_pages *command)
{
	struct prm_cqc *context = prm_child(create_cq_in, &command->cq, cq_context);

	cq->ring = make_ring(cq->node, command, cq->stride << cq->log_size);
	for (uint32_t i = 0; i < 1U << cq->log_size; i++)
		prm_set(cqe, cq_entry(cq, i), opcode, PRM_CQE_INVALID);
	prm_set(cqc, context, log_cq_size, cq->log_size);
	prm_set(cqc, context, cqe_sz, cq->stride > sizeof(struct prm_cqe));
}

struct rig_cq *rig_cq(struct node *node, unsigned int log_size, unsigned int stride)
{
	struct rig_cq *cq = rig_alloc(sizeof(*cq));
	struct with_pages command = {};
	struct prm_cqc *context = prm_child(create_cq_in, &command.cq, cq_context);
	uint64_t record = board_alloc(node->board, sizeof(*cq->record));
	struct prm_create_cq_out out = {};

	*cq = (struct rig_cq){ node, .log_size = log_size, .stride = stride,
			       .record = board_at(node->board, record) };
	prm_set(cq_record, cq->record, arm_sn, 2);
	make_cq_ring(cq, &command);
	prm_set(cqc, context, uar_page, node->uar);
	prm_set(cqc, context, c_eqn_or_apu_element, node->events.number);
	prm_set64(cqc, context, dbr_addr, record);
	rig_must(board_call(node->board, CREATE_CQ, 0, &command, &out));
	cq->number = prm_get(create_cq_out, &out, cqn);
	return cq;
}

int rig_resize(struct rig_cq *cq, unsigned int log_size, struct rig_cq *resized)
{
	struct with_pages command = {};
	struct prm_modify_cq_out out;

	*resized = *cq;
	resized->log_size = log_size;
	make_cq_ring(resized, &command);
	prm_set(modify_cq_in, &command.resize, cqn, cq->number);
	prm_set(modify_cq_in, &command.resize, modify_field_select_resize_field_select,
		PRM_MODIFY_CQ_MASK_LOG_SIZE | PRM_MODIFY_CQ_MASK_PG_OFFSET |
			PRM_MODIFY_CQ_MASK_PG_SIZE);
	return board_call(cq->node->board, MODIFY_CQ, PRM_CQ_OPMOD_RESIZE, &command, &out);
}

void rig_arm(struct rig_cq *cq, unsigned int sequence, bool solicited)
{
	struct prm_cq_doorbell doorbell = {};

	prm_set(cq_doorbell, &doorbell, arm_sn, sequence);
	prm_set(cq_doorbell, &doorbell, arm_solicited, solicited);
	prm_set(cq_doorbell, &doorbell, arm_index, cq->consumed);
	prm_set(cq_doorbell, &doorbell, cqn, cq->number);
	prm_put(cq_record, cq->record, arm_sn, load_be32(&doorbell));
	model_bar_write(cq->node->model, cq->node->uar * PAGE + prm_offset(uar, cq_arm), &doorbell,
			sizeof(doorbell));
}

const struct prm_cqe *rig_poll(struct rig_cq *cq)
{
	const struct prm_cqe *cqe = cq_entry(cq, cq->consumed);

	if (prm_get(cqe, cqe, opcode) == PRM_CQE_INVALID ||
	    prm_get(cqe, cqe, owner) != (cq->consumed >> cq->log_size & 1))
		return NULL;
	prm_set(cq_record, cq->record, consumer_index, ++cq->consumed);
	return cqe;
}

struct rig_srq *rig_srq(struct node *node)
{
	struct rig_srq *srq = rig_alloc(sizeof(*srq));
	struct with_pages command = {};
	struct prm_rmpc *context = prm_child(create_rmp_in, &command.srq, ctx);
	struct prm_wq *wq = prm_child(rmpc, context, wq);
	uint64_t record = board_alloc(node->board, sizeof(*srq->record));
	struct prm_create_rmp_out out = {};

	srq->ring = make_ring(node, &command, QUEUE * RECEIVE_STRIDE);
	srq->record = board_at(node->board, record);
	for (uint32_t i = 0; i < QUEUE; i++)
		prm_set(wqe_srq_next, (struct prm_wqe_srq_next *)(srq->ring + i * RECEIVE_STRIDE),
			next_wqe_index, (i - 1) % QUEUE);
	prm_set(rmpc, context, state, PRM_RMPC_STATE_RDY);
	prm_set(wq, wq, pd, node->pd);
	prm_set(wq, wq, log_wq_sz, RIG_LOG_QUEUE);
	prm_set(wq, wq, log_wq_stride, LOG_RECEIVE_STRIDE);
	prm_set64(wq, wq, dbr_addr, record);
	rig_must(board_call(node->board, CREATE_RMP, 0, &command, &out));
	srq->number = prm_get(create_rmp_out, &out, rmpn);
	return srq;
}

static void put_buffers(struct prm_wqe_data *data, const struct mmu_segment *buffers, size_t count)
{
	for (size_t i = 0; i < count; i++)
		put_segment(&data[i], buffers[i]);
	put_segment(&data[count], (struct mmu_segment){ .key = PRM_INVALID_LKEY });
}

void rig_post_shared(struct rig_srq *srq, struct mmu_segment buffer)
{
	struct prm_wqe_data *entry = (void *)(srq->ring + -srq->posted % QUEUE * RECEIVE_STRIDE);

	put_buffers(entry + 1, &buffer, 1);
	prm_set(qp_record, srq->record, recv_counter, ++srq->posted);
}

void rig_post_receive(struct rig_qp *qp, const struct mmu_segment *buffers, size_t count)
{
	put_buffers((void *)(qp->rq + qp->received % QUEUE * RECEIVE_STRIDE), buffers, count);
	prm_set(qp_record, qp->record, recv_counter, ++qp->received);
}

struct rig_qp *rig_qp(struct node *node, const struct qp_options *options)
{
	struct rig_qp *qp = rig_alloc(sizeof(*qp));
	struct with_pages command = {};
	struct prm_qpc *context = prm_child(create_qp_in, &command.qp, qpc);
	uint64_t record = board_alloc(node->board, sizeof(*qp->record));
	size_t rq_size = options->srq ? 0 : QUEUE * RECEIVE_STRIDE;
	struct prm_create_qp_out out = {};

	*qp = (struct rig_qp){ node, *options, .record = board_at(node->board, record) };
	qp->cq =
		options->cq ? options->cq : rig_cq(node, RIG_LOG_QUEUE + 2, sizeof(struct prm_cqe));
	qp->rq = make_ring(node, &command, rq_size + QUEUE * PRM_SEND_WQE_BB);
	qp->sq = qp->rq + rq_size;
	prm_set(qpc, context, st, options->service);
	prm_set(qpc, context, pd, node->pd);
	prm_set(qpc, context, uar_page, node->uar);
	prm_set(qpc, context, cqn_snd, qp->cq->number);
	prm_set(qpc, context, cqn_rcv, qp->cq->number);
	prm_set(qpc, context, log_sq_size, RIG_LOG_QUEUE);
	prm_set(qpc, context, log_rq_size, RIG_LOG_QUEUE);
	prm_set(qpc, context, log_rq_stride, log2_down(RECEIVE_STRIDE / PRM_SEND_WQE_DS));
	prm_set(qpc, context, rq_type, options->srq ? PRM_SRQ_RQ : PRM_NON_ZERO_RQ);
	prm_set(qpc, context, srqn_rmpn_xrqn, options->srq ? options->srq->number : 0);
	prm_set(qpc, context, fre, options->service == PRM_QP_ST_REG_UMR);
	prm_set(qpc, context, latency_sensitive, options->service == PRM_QP_ST_REG_UMR);
	prm_set(qpc, context, cs_req, options->scatter ? PRM_REQ_SCAT_DATA64_CQE : 0);
	prm_set(qpc, context, cs_res, options->scatter ? PRM_RES_SCAT_DATA64_CQE : 0);
	prm_set64(qpc, context, dbr_addr, record);
	rig_must(board_call(node->board, CREATE_QP, 0, &command, &out));
	qp->number = prm_get(create_qp_out, &out, qpn);
	return qp;
}

static unsigned int choose(uint8_t option, unsigned int usual)
{
	return option == NONE ? 0 : option ? option : usual;
}

void rig_context(const struct rig_qp *qp, const struct rig_qp *peer, struct prm_qpc *context)
{
	struct prm_ads *path = prm_child(qpc, context, primary_address_path);
	const struct qp_options *options = &qp->options;

	*context = (struct prm_qpc){};
	prm_set(ads, path, vhca_port_num, 1);
	prm_set(ads, path, rlid, peer->node->model->port.lid);
	prm_set(ads, path, udp_sport, UINT16_MAX);
	prm_set(ads, path, ack_timeout, choose(options->timeout, 14));
	memcpy(prm_bytes(ads, path, rgid_rip), peer->node->gid, sizeof(peer->node->gid));
	prm_set(qpc, context, rre, !options->closed);
	prm_set(qpc, context, rwe, !options->closed);
	prm_set(qpc, context, rae, !options->closed);
	prm_set(qpc, context, atomic_mode, PRM_ATOMIC_MODE_IB_COMP);
	prm_set(qpc, context, q_key, RIG_QKEY);
	prm_set(qpc, context, mtu, choose(options->mtu, MTU_1024));
	prm_set(qpc, context, log_msg_max, 30);
	prm_set(qpc, context, remote_qpn, peer->number);
	prm_set(qpc, context, next_rcv_psn, peer->options.psn);
	prm_set(qpc, context, next_send_psn, options->psn);
	prm_set(qpc, context, min_rnr_nak, RNR_640_US);
	prm_set(qpc, context, retry_count, choose(options->retries, 7));
	prm_set(qpc, context, rnr_retry, choose(options->rnr_retries, 7));
	prm_set(qpc, context, log_sra_max, choose(options->log_reads, 4));
	prm_set(qpc, context, log_rra_max, choose(options->log_read_resources, 4));
}

int rig_modify(struct rig_qp *qp, uint16_t opcode, uint32_t mask, const struct prm_qpc *context)
{
	struct prm_rst2init_qp_in in = {};

	prm_set(rst2init_qp_in, &in, qpn, qp->number);
	prm_set(rst2init_qp_in, &in, opt_param_mask, mask);
	*prm_child(rst2init_qp_in, &in, qpc) = *context;
	return board_exec(qp->node->board, opcode, 0, &in, sizeof(in), NULL,
			  sizeof(struct prm_rst2init_qp_out));
}

struct prm_qpc rig_query(const struct rig_qp *qp)
{
	struct prm_query_qp_in in = {};
	struct prm_query_qp_out out = {};

	prm_set(query_qp_in, &in, qpn, qp->number);
	rig_must(board_call(qp->node->board, QUERY_QP, 0, &in, &out));
	return *prm_child(query_qp_out, &out, qpc);
}

void rig_connect(struct rig_qp *qp, const struct rig_qp *peer)
{
	struct prm_qpc context;

	rig_context(qp, peer, &context);
	rig_must(rig_modify(qp, PRM_CMD_OP_RST2INIT_QP, 0, &context));
	rig_must(rig_modify(qp, PRM_CMD_OP_INIT2RTR_QP, 0, &context));
	rig_must(rig_modify(qp, PRM_CMD_OP_RTR2RTS_QP, 0, &context));
}

struct pair rig_pair(struct node *node, const struct qp_options *options)
{
	struct qp_options sender = *options;
	struct pair pair;

	sender.srq = NULL;
	sender.cq = NULL;
	pair.from = rig_qp(rig.a, &sender);
	pair.to = rig_qp(node, options);
	rig_connect(pair.from, pair.to);
	rig_connect(pair.to, pair.from);
	return pair;
}

struct prm_wqe_ctrl *rig_write_wqe(struct rig_qp *qp, void *wqe, size_t size)
{
	struct prm_wqe_ctrl *control = wqe;
	uint8_t *first = qp->sq + qp->sent % QUEUE * PRM_SEND_WQE_BB;

	prm_set(wqe_ctrl, control, index, qp->sent);
	prm_set(wqe_ctrl, control, qpn, qp->number);
	prm_set(wqe_ctrl, control, ds, size / PRM_SEND_WQE_DS);
	for (size_t at = 0; at < size; at += PRM_SEND_WQE_BB)
		memcpy(qp->sq + qp->sent++ % QUEUE * PRM_SEND_WQE_BB, (uint8_t *)wqe + at,
		       min_u64(size - at, PRM_SEND_WQE_BB));
	return (struct prm_wqe_ctrl *)first;
}

static void put_vector(struct prm_av *av, const struct work *work)
{
	const struct node *node = work->to->node;
	bool roce = node->model->config.link == MODEL_LINK_ROCE;

	prm_set(av, av, extended, 1);
	prm_set(av, av, qkey, work->qkey ? work->qkey : RIG_QKEY);
	prm_set(av, av, dqp, work->to->options.service == PRM_QP_ST_QP1 ? 1 : work->to->number);
	prm_set(av, av, rlid, roce ? UINT16_MAX : node->model->port.lid);
	prm_set(av, av, grh, work->global);
	prm_set(av, av, hop_limit, 64);
	memcpy(prm_bytes(av, av, rgid), node->gid, sizeof(node->gid));
}

static size_t put_data(void *at, struct mmu_segment segment)
{
	struct prm_wqe_inline *header = at;

	if (!segment.length)
		return 0;
	if (!segment.bytes) {
		put_segment(at, segment);
		return sizeof(struct prm_wqe_data);
	}
	prm_set(wqe_inline, header, is_inline, 1);
	prm_set(wqe_inline, header, byte_count, segment.length);
	memcpy(prm_bytes(wqe_inline, header, data), segment.bytes, segment.length);
	return align_up(sizeof(*header) + segment.length, PRM_SEND_WQE_DS);
}

struct prm_wqe_ctrl *rig_write_work(struct rig_qp *qp, const struct work *work)
{
	struct prm_wqe_ctrl control[64] = {};
	uint8_t *at = (uint8_t *)&control[1];

	prm_set(wqe_ctrl, control, opcode, work->opcode);
	prm_set(wqe_ctrl, control, imm, work->immediate);
	prm_set(wqe_ctrl, control, fm_ce_se,
		work->flags | (work->unsignaled ? 0 : PRM_WQE_CTRL_CQ_UPDATE));
	if (work->to) {
		put_vector((struct prm_av *)at, work);
		at += sizeof(struct prm_av);
	}
	if (work->remote.key) {
		prm_set64(wqe_raddr, (struct prm_wqe_raddr *)at, raddr, work->remote.address);
		prm_set(wqe_raddr, (struct prm_wqe_raddr *)at, rkey, work->remote.key);
		at += sizeof(struct prm_wqe_raddr);
	}
	if (work->opcode == PRM_OPCODE_ATOMIC_CS || work->opcode == PRM_OPCODE_ATOMIC_FA) {
		prm_set64(wqe_atomic, (struct prm_wqe_atomic *)at, swap_add, work->operand);
		prm_set64(wqe_atomic, (struct prm_wqe_atomic *)at, compare, work->compare);
		at += sizeof(struct prm_wqe_atomic);
	}
	for (size_t i = 0; i < RIG_SEGMENTS; i++)
		at += put_data(at, work->local[i]);
	return rig_write_wqe(qp, control, at - (uint8_t *)control);
}

void rig_record(struct rig_qp *qp)
{
	prm_set(qp_record, qp->record, send_counter, qp->sent);
}

void rig_ring(struct node *node, uint32_t uar, const struct prm_wqe_ctrl *control)
{
	model_bar_write(node->model, uar * PAGE + prm_offset(uar, blueflame), control,
			sizeof(be64));
}

void rig_post(struct rig_qp *qp, const struct work *work)
{
	const struct prm_wqe_ctrl *control = rig_write_work(qp, work);

	rig_record(qp);
	rig_ring(qp->node, qp->node->uar, control);
}

void rig_post_umr(struct rig_qp *qp, const struct umr *umr)
{
	struct {
		struct prm_wqe_ctrl control;
		struct prm_wqe_umr umr;
		struct prm_mkc context;
		struct prm_wqe_data list[48];
	} wqe = { .context = umr->context };
	size_t entries = umr->list ? umr->octwords : !!umr->pointer.key;
	const struct prm_wqe_ctrl *control;

	prm_set(wqe_ctrl, &wqe.control, opcode, PRM_OPCODE_UMR);
	prm_set(wqe_ctrl, &wqe.control, imm, umr->key);
	prm_set(wqe_ctrl, &wqe.control, fm_ce_se,
		PRM_WQE_CTRL_CQ_UPDATE | PRM_FENCE_MODE_INITIATOR_SMALL);
	prm_set(wqe_umr, &wqe.umr, flags,
		umr->flags | PRM_UMR_TRANSLATION_OFFSET_EN |
			(umr->pointer.key ? 0 : PRM_UMR_INLINE));
	prm_set(wqe_umr, &wqe.umr, xlt_octowords, umr->octwords);
	prm_set(wqe_umr, &wqe.umr, xlt_offset, umr->offset);
	prm_set(wqe_umr, &wqe.umr, xlt_offset_47_16, umr->offset >> 16);
	prm_set64(wqe_umr, &wqe.umr, mkey_mask, umr->mask);
	if (umr->list)
		memcpy(wqe.list, umr->list, entries * sizeof(wqe.list[0]));
	else
		put_segment(wqe.list, umr->pointer);

	control = rig_write_wqe(qp, &wqe,
				offsetof(typeof(wqe), list) + entries * sizeof(wqe.list[0]));
	rig_record(qp);
	rig_ring(qp->node, qp->node->uar, control);
}
