/* SPDX-License-Identifier: MIT */
/* The parts of building a send WQE that are too long, or too rare, to inline. */
#include "verbs/wqe.h"

#include "prm/print.h"
#include "verbs/check.h"
#include "verbs/tolerate.h"

void sq_set_limit(struct send_queue *sq, uint32_t limit)
{
	sq->limit = limit;
	for (unsigned int opcode = 0; opcode < ARRAY_SIZE(sq->shorts); opcode++)
		sq->shorts[opcode] = (struct short_request){
			.start = wqe_start(sq, operations[opcode].opcode,
					   wqe_parts(0, opcode).data / PRM_SEND_WQE_DS),
			.limit = sq_has_short_opcode(sq, opcode) ? limit : 0,
		};
}

int sq_refuse(const struct qp *qp, unsigned int opcode)
{
	if (qp->object.context->adapter->inherited)
		return refuse_inherited();
	if (!sq_has_opcode(&qp->sq, opcode))
		return refuse(EINVAL, "QP %#x has no send opcode %u", qp->ibv.qp_num, opcode);
	if (qp->sq.limit != qp->sq.max_wr)
		return refuse(ENOMEM, "QP %#x is not yet ready to send", qp->ibv.qp_num);
	if (qp->object.context->checker)
		check_full_send_queue(qp);
	return refuse(ENOMEM, "the send queue of QP %#x already holds %u requests", qp->ibv.qp_num,
		      qp->sq.max_wr);
}

void wqe_extend(struct send_queue *sq, struct prm_wqe_ctrl *wqe, uint32_t segments)
{
	size_t ring_blocks = sq->block_mask + 1;
	size_t first = ((uint8_t *)wqe - sq->ring) / PRM_SEND_WQE_BB;
	size_t blocks = div_round_up(segments, SEGMENTS_PER_BLOCK);

	sq->block = sq->slots[first].end.block = prm_get(wqe_ctrl, wqe, index) + blocks;
	if (unlikely(first + blocks > ring_blocks))
		memcpy(sq->ring, sq->ring + ring_blocks * PRM_SEND_WQE_BB,
		       (first + blocks - ring_blocks) * PRM_SEND_WQE_BB);
}

int wqe_put_list(struct prm_wqe_data *data, uint32_t most, const struct ibv_sge *list, size_t count)
{
	int segments = 0;

	if (unlikely(count > most))
		return (ssize_t)count < 0
			       ? 0
			       : refuse(ENOMEM,
					"the request has %zu segments, and the queue takes %u",
					count, most);
	for (const struct ibv_sge *sge = list; count--; sge++) {
		if (unlikely(sge->length > MAX_SEGMENT_LENGTH))
			return refuse(EINVAL, "a segment of %u bytes is longer than 2 GiB",
				      sge->length);
		if (likely(sge->length))
			wqe_put_data(&data[segments++], sge->lkey, sge->addr,
				     sge->length % MAX_SEGMENT_LENGTH);
	}
	return segments;
}

static always_inline bool append_inline(struct prm_wqe_inline *header, uint32_t most, size_t *total,
					const void *bytes, size_t length)
{
	if (unlikely(length > most - *total))
		return false;
	if (likely(length))
		memcpy((uint8_t *)prm_bytes(wqe_inline, header, data) + *total, bytes, length);
	*total += length;
	return true;
}

static always_inline int finish_inline(struct prm_wqe_inline *header, size_t total)
{
	if (unlikely(!total))
		return 0;
	prm_put(wqe_inline, header, byte_count, prm_bits(wqe_inline, is_inline, 1) | total);
	return (int)div_round_up(sizeof(*header) + total, PRM_SEND_WQE_DS);
}

static cold_path int refuse_inline(uint32_t most)
{
	return refuse(ENOMEM, "the request has more than the queue's %u bytes of inline data",
		      most);
}

int wqe_put_inline(void *at, uint32_t most, const struct ibv_data_buf *buffers, size_t count)
{
	size_t total = 0;

	for (size_t i = 0; i < count; i++)
		if (!append_inline(at, most, &total, buffers[i].addr, buffers[i].length))
			return refuse_inline(most);
	return finish_inline(at, total);
}

int wqe_put_inline_list(const struct send_queue *sq, void *at, const struct ibv_sge *list,
			int count)
{
	size_t total = 0;

	for (int i = 0; i < count; i++)
		if (!append_inline(at, sq->max_inline, &total,
				   (const void *)(uintptr_t)list[i].addr, list[i].length))
			return refuse_inline(sq->max_inline);
	if (unlikely(count > (int)sq->max_sge))
		tolerate("an inline request has %d segments, and max_send_sge is %u", count,
			 sq->max_sge);
	return finish_inline(at, total);
}

static cold_path void trace_requests(const struct qp *qp)
{
	const struct send_queue *sq = &qp->sq;
	uint16_t block = prm_get(qp_record, qp->record, send_counter);

	for (; block != (uint16_t)sq->block; block = sq->slots[block & sq->block_mask].end.block)
		prm_trace_send(qp->ibv.context->device->name, sq->ring, sq->block_mask + 1,
			       block & sq->block_mask,
			       qp->raw ? ADDRESS_SIZE_OF_FRAME : sq->address_size);
}

void sq_ring_assisted(struct qp *qp, const struct prm_wqe_ctrl *last)
{
	struct send_queue *sq = &qp->sq;

	if (log_tracing())
		trace_requests(qp);
	if (unlikely(qp->object.context->checker))
		check_sends(qp);
	sq_publish(qp);
	bus_write64(qp->object.context->hca->bus, sq->doorbell, load_be32(&last->dword[0]),
		    load_be32(&last->dword[1]));
	sq->doorbell ^= sq->doorbell_toggle;
}
