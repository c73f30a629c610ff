/* SPDX-License-Identifier: MIT */
/* The tests' Ethernet driver, and their frames. */
#include "nic.h"

#include <string.h>

#define QUEUE (1U << NIC_LOG_QUEUE)
#define LOG_RECEIVE_STRIDE 6
#define TABLE_LOG_SIZE 16

const uint8_t nic_dmac[6] = { 2, 0, 0, 0, 0, 2 },
	      nic_broadcast[6] = { 255, 255, 255, 255, 255, 255 };

uint16_t nic_sum(uint32_t sum, const uint8_t *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++)
		sum += i % 2 ? bytes[i] : bytes[i] << 8;
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return sum;
}

static uint8_t *put16(uint8_t *at, uint32_t value)
{
	at[0] = value >> 8;
	at[1] = value;
	return at + 2;
}

static uint8_t *put_ip(uint8_t *at, const struct packet_options *options, uint32_t l4_length)
{
	static const uint8_t source[16] = { 10, 0, 0, 1 }, destination[16] = { 10, 0, 0, 2 };
	const uint8_t protocol = options->tcp ? 6 : 17;
	const size_t size = options->ipv6 ? 16 : 4;

	if (options->ipv6) {
		at[0] = 0x60;
		at = put16(put16(at + 4, l4_length), protocol << 8 | 64);
	} else {
		at = put16(put16(put16(at, 0x4500), 20 + l4_length), options->id);
		at = put16(put16(at, 0x4000), 64 << 8 | protocol) + 2;
	}
	at = mempcpy(at, options->source ?: source, size);
	at = mempcpy(at, options->destination ?: destination, size);
	if (!options->ipv6 && !options->no_checksums)
		put16(at - 10, ~nic_sum(0, at - 20, 20));
	return at;
}

const struct sample *nic_sample(const struct packet_options *options)
{
	const uint32_t l4_header = options->tcp ? 20 : 8, l4_length = l4_header + options->length;
	const size_t addresses = options->ipv6 ? 32 : 8;
	struct sample *sample = rig_alloc(sizeof(*sample));
	uint8_t *at = mempcpy(sample->bytes, options->dmac ?: nic_dmac, 6), *l4;

	at = mempcpy(at, "\2\0\0\0\0\1", 6);
	if (options->tag)
		at = put16(put16(at, options->svlan ? 0x88a8 : 0x8100), options->tag);
	l4 = put_ip(put16(at, options->ipv6 ? 0x86dd : 0x0800), options, l4_length);
	at = put16(put16(l4, options->sport), options->dport);
	if (options->tcp) {
		at = put16(put16(at, options->sequence >> 16), options->sequence);
		put16(at + 4, 0x5000 | options->tcp_flags);
	} else {
		put16(at, l4_length);
	}
	for (uint32_t i = 0; i < options->length; i++)
		l4[l4_header + i] = options->payload ? options->payload[i] : i * 7 + i / 251;
	if (!options->no_checksums)
		put16(l4 + (options->tcp ? 16 : 6),
		      ~nic_sum((options->tcp ? 6 : 17) + l4_length, l4 - addresses,
			       addresses + l4_length));
	sample->headers = l4 + l4_header - sample->bytes;
	sample->length = sample->headers + options->length;
	return sample;
}

void nic_inject(struct node *to, const struct sample *sample)
{
	model_receive(to->model, rig_now(), &(struct model_route){ .ethernet = true },
		      sample->bytes, sample->length);
}

int nic_exec(struct node *node, uint16_t opcode, uint16_t op_mod, void *in, size_t inlen,
	     uint32_t *number)
{
	struct prm_alloc_pd_out out = {};
	int status = board_exec(node->board, opcode, op_mod, in, inlen, &out, sizeof(out));

	if (number && !status)
		*number = prm_get(alloc_pd_out, &out, pd);
	return status;
}

uint32_t nic_domain(struct node *node)
{
	uint32_t domain;

	rig_must(board_make(node->board, ALLOC_TRANSPORT_DOMAIN, &domain));
	return domain;
}

/* Every ring here takes one page. */
static uint8_t *place_ring(struct node *node, struct prm_wq *wq, struct prm_qp_record **record)
{
	uint64_t ring = board_alloc(node->board, PAGE), at = board_alloc(node->board, PAGE);

	prm_set(wq, wq, pd, node->pd);
	prm_set(wq, wq, uar_page, node->uar);
	prm_set(wq, wq, log_wq_sz, NIC_LOG_QUEUE);
	prm_set(wq, wq, log_wq_stride, LOG_RECEIVE_STRIDE);
	prm_set64(wq, wq, dbr_addr, at);
	store_be64(prm_bytes(wq, wq, pas), ring);
	*record = board_at(node->board, at);
	return board_at(node->board, ring);
}

int nic_modify_sq(struct nic_sq *sq, unsigned int from, unsigned int to)
{
	struct prm_modify_sq_in in = {};

	prm_set(modify_sq_in, &in, sqn, sq->ring.number);
	prm_set(modify_sq_in, &in, sq_state, from);
	prm_set(sqc, prm_child(modify_sq_in, &in, ctx), state, to);
	return nic_call(sq->ring.node, MODIFY_SQ, &in, NULL);
}

struct nic_sq *nic_sq(struct node *node, uint32_t domain, const struct prm_sqc *given)
{
	struct nic_sq *sq = rig_alloc(sizeof(*sq));
	struct prm_create_tis_in tis = {};
	struct {
		struct prm_create_sq_in in;
		be64 page;
	} command = {};
	struct prm_sqc *context = prm_child(create_sq_in, &command.in, ctx);

	prm_set(tisc, prm_child(create_tis_in, &tis, ctx), transport_domain, domain);
	rig_must(nic_call(node, CREATE_TIS, &tis, &sq->tis));
	if (given)
		*context = *given;
	sq->ring.node = node;
	sq->ring.cq = rig_cq(node, 8, sizeof(struct prm_cqe));
	sq->ring.sq = place_ring(node, prm_child(sqc, context, wq), &sq->ring.record);
	prm_set(wq, prm_child(sqc, context, wq), wq_type, PRM_WQ_TYPE_CYCLIC);
	prm_set(sqc, context, flush_in_error_en, 1);
	prm_set(sqc, context, cqn, sq->ring.cq->number);
	prm_set(sqc, context, tis_lst_sz, 1);
	prm_set(sqc, context, tis_num_0, sq->tis);
	rig_must(nic_call(node, CREATE_SQ, &command, &sq->ring.number));
	rig_must(nic_modify_sq(sq, PRM_SQC_STATE_RST, PRM_SQC_STATE_RDY));
	return sq;
}

static struct prm_wqe_data *put_data(struct nic_sq *sq, const struct send *send,
				     struct prm_wqe_data *data)
{
	uint32_t length = send->sample->length - send->inlined, half = length / 2;

	if (length) {
		struct region *region = rig_region(sq->ring.node, length, 0);

		memcpy(region->bytes, send->sample->bytes + send->inlined, length);
		region->key ^= send->bad_key;
		if (half)
			put_segment(data++, part(region, 0, half));
		put_segment(data++, part(region, half, length - half));
	}
	if (send->tail)
		put_segment(data++, whole(send->tail));
	return data;
}

void nic_send(struct nic_sq *sq, const struct send *send)
{
	struct rig_qp *ring = &sq->ring;
	union {
		struct {
			struct prm_wqe_ctrl control;
			struct prm_wqe_eth eth;
		};
		uint8_t bytes[512];
	} wqe = { .bytes = {} };
	size_t start = sizeof(wqe.control) + prm_offset(wqe_eth, inline_start), size;

	memcpy(&wqe.bytes[start], send->sample->bytes, send->inlined);
	prm_set(wqe_eth, &wqe.eth, inline_size, send->inlined);
	prm_set(wqe_eth, &wqe.eth, cs_flags, send->checksums);
	prm_set(wqe_eth, &wqe.eth, mss, send->mss);
	if (send->tag) {
		prm_set(wqe_eth, &wqe.eth, insert_vlan, 1);
		prm_set(wqe_eth, &wqe.eth, svlan, send->svlan);
		prm_set(wqe_eth, &wqe.eth, vlan_tci, send->tag);
	}
	start = align_up(start + send->inlined, PRM_SEND_WQE_DS);
	size = (uint8_t *)put_data(sq, send, (void *)&wqe.bytes[start]) - wqe.bytes;

	prm_set(wqe_ctrl, &wqe.control, opcode, send->opcode ?: PRM_OPCODE_SEND);
	prm_set(wqe_ctrl, &wqe.control, fm_ce_se, PRM_WQE_CTRL_CQ_UPDATE);
	prm_set(wqe_ctrl, &wqe.control, index, ring->sent);
	prm_set(wqe_ctrl, &wqe.control, qpn, ring->number);
	prm_set(wqe_ctrl, &wqe.control, ds, size / PRM_SEND_WQE_DS);
	for (size_t at = 0; at < size; at += PRM_SEND_WQE_BB)
		memcpy(ring->sq + ring->sent++ % QUEUE * PRM_SEND_WQE_BB, &wqe.bytes[at],
		       PRM_SEND_WQE_BB);
	rig_record(ring);
	if (!send->no_doorbell)
		rig_ring(ring->node, ring->node->uar, &wqe.control);
}

int nic_modify_rq(struct nic_rq *rq, unsigned int from, unsigned int to)
{
	struct prm_modify_rq_in in = {};

	prm_set(modify_rq_in, &in, rqn, rq->number);
	prm_set(modify_rq_in, &in, rq_state, from);
	prm_set(rqc, prm_child(modify_rq_in, &in, ctx), state, to);
	return nic_call(rq->node, MODIFY_RQ, &in, NULL);
}

static void make_buffers(struct nic_rq *rq, struct prm_wq *wq, const struct rq_options *options)
{
	unsigned int type = options->wq_type == NONE ? PRM_WQ_TYPE_LINKED_LIST
						     : options->wq_type ?: PRM_WQ_TYPE_CYCLIC;

	rq->buffer_size = options->buffer_size ?: NIC_BUFFER;
	rq->buffers = rig_region(rq->node, QUEUE * rq->buffer_size, MMU_LOCAL_WRITE);
	rq->ring = place_ring(rq->node, wq, &rq->record);
	rq->header = type != PRM_WQ_TYPE_CYCLIC || options->shared;
	prm_set(wq, wq, wq_type, type);
	prm_set(wq, wq, log_wqe_num_of_strides, options->log_strides);
	prm_set(wq, wq, log_wqe_stride_size, options->log_stride_size);
	prm_set(wq, wq, two_byte_shift_en, options->shift);
}

struct nic_rq *nic_rq(struct node *node, const struct rq_options *options)
{
	struct nic_rq *rq = rig_alloc(sizeof(*rq));
	struct {
		union {
			struct prm_create_rq_in rq;
			struct prm_create_rmp_in rmp;
		};
		be64 page;
	} command = {}, pool = {};
	struct prm_rqc *context = prm_child(create_rq_in, &command.rq, ctx);
	struct prm_rmpc *shared = prm_child(create_rmp_in, &pool.rmp, ctx);

	rq->node = node;
	if (options->share_with) {
		*rq = *options->share_with;
	} else if (options->shared) {
		make_buffers(rq, prm_child(rmpc, shared, wq), options);
		prm_set(rmpc, shared, state, PRM_RMPC_STATE_RDY);
		rig_must(nic_call(node, CREATE_RMP, &pool, &rq->rmp));
	} else {
		make_buffers(rq, prm_child(rqc, context, wq), options);
	}
	rq->cq = rig_cq(node, 8, sizeof(struct prm_cqe));
	prm_set(rqc, context, mem_rq_type, rq->rmp ? PRM_RQC_MEM_RQ_TYPE_MEMORY_RQ_RMP : 0);
	prm_set(rqc, context, rmpn, rq->rmp);
	prm_set(rqc, context, cqn, rq->cq->number);
	prm_set(rqc, context, vsd, options->keep_tags);
	prm_set(rqc, context, counter_set_id, options->counter_set);
	prm_set(rqc, context, flush_in_error_en, 1);
	rig_must(nic_call(node, CREATE_RQ, &command, &rq->number));
	rig_must(nic_modify_rq(rq, PRM_RQC_STATE_RST, PRM_RQC_STATE_RDY));
	return rq;
}

/* Each buffer has two parts, which meet within a frame's addresses. */
void nic_post(struct nic_rq *rq, unsigned int count)
{
	for (; count; count--, rq->posted++) {
		uint32_t slot = rq->posted % QUEUE, at = slot * rq->buffer_size;
		struct prm_wqe_data *data = (void *)(rq->ring + (slot << LOG_RECEIVE_STRIDE));

		prm_set(wqe_srq_next, (struct prm_wqe_srq_next *)data, next_wqe_index,
			(slot + 1) % QUEUE);
		data += rq->header;
		put_segment(data++, part(rq->buffers, at, 5));
		put_segment(data++, part(rq->buffers, at + 5, rq->buffer_size - 5));
		put_segment(data, (struct mmu_segment){ .key = PRM_INVALID_LKEY });
	}
	prm_set(qp_record, rq->record, recv_counter, rq->posted);
}

int nic_set_rqt(struct node *node, uint32_t *number, struct nic_rq *const *rqs, uint32_t count)
{
	struct {
		struct prm_modify_rqt_in in;
		struct prm_rq_num list[16];
	} command = {};
	struct prm_rqtc *context = prm_child(modify_rqt_in, &command.in, ctx);

	prm_set(rqtc, context, rqt_max_size, ARRAY_SIZE(command.list));
	prm_set(rqtc, context, rqt_actual_size, count);
	for (uint32_t i = 0; i < count; i++)
		prm_set(rq_num, &command.list[i], rq_num, rqs[i]->number);
	if (!*number)
		return nic_call(node, CREATE_RQT, &command, number);
	prm_set(modify_rqt_in, &command.in, rqtn, *number);
	prm_set(rqt_bitmask, prm_child(modify_rqt_in, &command.in, bitmask), rqn_list, 1);
	return nic_call(node, MODIFY_RQT, &command, NULL);
}

uint32_t nic_tir(struct node *node, uint32_t domain, const struct nic_rq *rq,
		 const struct prm_tirc *given)
{
	struct prm_create_tir_in in = {};
	struct prm_tirc *context = prm_child(create_tir_in, &in, ctx);
	uint32_t number = 0;

	if (given)
		*context = *given;
	prm_set(tirc, context, transport_domain, domain ?: nic_domain(node));
	prm_set(tirc, context, disp_type,
		rq ? PRM_TIRC_DISP_TYPE_DIRECT : PRM_TIRC_DISP_TYPE_INDIRECT);
	prm_set(tirc, context, inline_rqn, rq ? rq->number : 0);
	rig_must(nic_call(node, CREATE_TIR, &in, &number));
	return number;
}

int nic_try_table(struct nic_table *table, unsigned int level, const struct nic_table *miss)
{
	struct prm_create_flow_table_in in = {};
	struct prm_flow_table_context *context =
		prm_child(create_flow_table_in, &in, flow_table_context);

	prm_set(create_flow_table_in, &in, table_type, table->type);
	prm_set(flow_table_context, context, level, level);
	prm_set(flow_table_context, context, log_size, TABLE_LOG_SIZE);
	prm_set(flow_table_context, context, reformat_en, 1);
	prm_set(flow_table_context, context, table_miss_action, !!miss);
	prm_set(flow_table_context, context, table_miss_id, miss ? miss->number : 0);
	return nic_call(table->node, CREATE_FLOW_TABLE, &in, &table->number);
}

struct nic_table nic_table(struct node *node, unsigned int level, const struct nic_table *miss)
{
	struct nic_table table = { node, PRM_FLOW_TABLE_TYPE_NIC_RX, 0 };

	rig_must(nic_try_table(&table, level, miss));
	return table;
}

static void name_table(void *command, const struct nic_table *table)
{
	struct prm_delete_fte_in *in = command;

	prm_set(delete_fte_in, in, table_type, table->type);
	prm_set(delete_fte_in, in, table_id, table->number);
}

int nic_table_do(const struct nic_table *table, uint16_t opcode, uint32_t which)
{
	struct prm_destroy_flow_group_in in = {};

	name_table(&in, table);
	if (opcode == PRM_CMD_OP_DESTROY_FLOW_GROUP)
		prm_set(destroy_flow_group_in, &in, group_id, which);
	else
		prm_set(delete_fte_in, (struct prm_delete_fte_in *)&in, flow_index, which);
	return nic_exec(table->node, opcode, 0, &in, sizeof(in), NULL);
}

int nic_try_group(const struct nic_table *table, uint32_t first, uint32_t last, const match *mask,
		  uint32_t *group)
{
	struct prm_create_flow_group_in in = {};

	name_table(&in, table);
	prm_set(create_flow_group_in, &in, start_flow_index, first);
	prm_set(create_flow_group_in, &in, end_flow_index, last);
	if (mask) {
		prm_set(create_flow_group_in, &in, match_criteria_enable, PRM_MATCH_OUTER_HEADERS);
		memcpy(prm_child(create_flow_group_in, &in, match_criteria), mask, sizeof(*mask));
	}
	return nic_call(table->node, CREATE_FLOW_GROUP, &in, group);
}

uint32_t nic_group(const struct nic_table *table, uint32_t first, uint32_t last, const match *mask)
{
	uint32_t group = 0;

	rig_must(nic_try_group(table, first, last, mask, &group));
	return group;
}

static void put_destination(struct prm_dest_format_struct *at, unsigned int type, uint32_t id)
{
	prm_set(dest_format_struct, at, destination_type, type);
	prm_set(dest_format_struct, at, destination_id, id);
}

int nic_entry(const struct nic_table *table, const struct entry *entry)
{
	struct {
		struct prm_set_fte_in in;
		struct prm_dest_format_struct list[4];
	} command = {};
	struct prm_flow_context *context = prm_child(set_fte_in, &command.in, flow_context);
	uint32_t count = 0;

	name_table(&command, table);
	prm_set(set_fte_in, &command.in, flow_index, entry->index);
	prm_set(set_fte_in, &command.in, modify_enable_mask, entry->changes);
	prm_set(set_fte_in, &command.in, ignore_flow_level, entry->any_level);
	if (entry->value)
		memcpy(prm_child(flow_context, context, match_value), entry->value, sizeof(match));
	for (; count < ARRAY_SIZE(entry->tirs) && entry->tirs[count]; count++)
		put_destination(&command.list[count], PRM_IFC_FLOW_DESTINATION_TYPE_TIR,
				entry->tirs[count]);
	if (entry->next)
		put_destination(&command.list[count++], PRM_IFC_FLOW_DESTINATION_TYPE_FLOW_TABLE,
				entry->next->number);
	store_be32(&command.list[count], entry->counter);
	prm_set(flow_context, context, destination_list_size, count);
	prm_set(flow_context, context, flow_counter_list_size, !!entry->counter);
	prm_set(flow_context, context, group_id, entry->group);
	prm_set(flow_context, context, flow_tag, entry->tag);
	prm_set(flow_context, context, packet_reformat_id, entry->reformat);
	prm_set(flow_context, context, action,
		(entry->action ?: PRM_FLOW_CONTEXT_ACTION_FWD_DEST) |
			(entry->counter ? PRM_FLOW_CONTEXT_ACTION_COUNT : 0) |
			(entry->reformat ? PRM_FLOW_CONTEXT_ACTION_PACKET_REFORMAT : 0));
	return nic_exec(table->node, PRM_CMD_OP_SET_FLOW_TABLE_ENTRY, !!entry->changes, &command,
			sizeof(command), NULL);
}

struct nic_table nic_root(struct node *node)
{
	struct nic_table table = nic_table(node, 1, NULL);

	rig_must(nic_table_do(&table, PRM_CMD_OP_SET_FLOW_TABLE_ROOT, 0));
	return table;
}

struct nic_table nic_catch_all(struct node *node, uint32_t tir)
{
	struct nic_table table = nic_root(node);

	rig_must(nic_entry(&table,
			   &(struct entry){ nic_group(&table, 0, 0, NULL), .tirs = { tir } }));
	return table;
}

struct nic_rq *nic_listen(struct node *node, const struct rq_options *options)
{
	struct nic_rq *rq = nic_rq(node, options);

	nic_post(rq, QUEUE);
	nic_catch_all(node, nic_tir(node, 0, rq, NULL));
	return rq;
}

int nic_set_mtu(struct node *node, uint32_t port, uint32_t vport)
{
	struct {
		struct prm_access_register_in in;
		struct prm_pmtu_reg pmtu;
	} access = {}, reply;
	struct prm_modify_nic_vport_context_in in = {};

	prm_set(access_register_in, &access.in, register_id, PRM_REG_PMTU);
	prm_set(pmtu_reg, &access.pmtu, local_port, 1);
	prm_set(pmtu_reg, &access.pmtu, admin_mtu, port);
	prm_set(modify_nic_vport_field_select,
		prm_child(modify_nic_vport_context_in, &in, field_select), mtu, 1);
	prm_set(nic_vport_context, prm_child(modify_nic_vport_context_in, &in, nic_vport_context),
		mtu, vport);
	return board_call(node->board, ACCESS_REG, PRM_ACCESS_REGISTER_IN_OP_MOD_WRITE, &access,
			  &reply)
		       ?: nic_call(node, MODIFY_NIC_VPORT_CONTEXT, &in, NULL);
}

int nic_set_list(struct node *node, enum prm_address_list type, const uint8_t *mac)
{
	struct {
		struct prm_modify_nic_vport_context_in in;
		uint8_t entry[8];
	} command = {};
	struct prm_nic_vport_context *context =
		prm_child(modify_nic_vport_context_in, &command.in, nic_vport_context);

	prm_set(modify_nic_vport_field_select,
		prm_child(modify_nic_vport_context_in, &command.in, field_select), addresses_list,
		1);
	prm_set(nic_vport_context, context, allowed_list_type, type);
	prm_set(nic_vport_context, context, allowed_list_size, !!mac);
	if (mac)
		memcpy(command.entry + 2, mac, 6);
	return nic_call(node, MODIFY_NIC_VPORT_CONTEXT, &command, NULL);
}
