/* SPDX-License-Identifier: MIT */
/*
 * Requests that send frames, through either posting interface. The layout is that of libmlx5's
 * copy_eth_inline_headers() and set_tso_eth_seg():
 *
 *   control | Ethernet segment, which runs on with the frame's first bytes | data
 */
#include "verbs/batch.h"
#include "verbs/raw.h"

#define L2_MINIMUM 14
#define PLAIN_HEADERS (SEGMENTS_OF(struct prm_wqe_ctrl) + SEGMENTS_OF(struct prm_wqe_eth))

static const struct operation tso = { PRM_OPCODE_LSO, IBV_WC_TSO };

/* A request's data, as either interface lists it, and how much of it is in the WQE already. */
struct pieces {
	const struct ibv_sge *sges;
	const struct ibv_data_buf *buffers;
	size_t count, index, offset;
	bool copied; /* into the WQE, rather than named by it */
};

uint32_t raw_segment_size(uint32_t header)
{
	return align_up(prm_offset(wqe_eth, inline_start) + header, PRM_SEND_WQE_DS);
}

static always_inline struct prm_wqe_eth *eth_of(struct prm_wqe_ctrl *wqe)
{
	return (struct prm_wqe_eth *)(wqe + 1);
}

static always_inline void put_eth(struct prm_wqe_ctrl *wqe, unsigned int flags, uint16_t mss)
{
	*eth_of(wqe) = (struct prm_wqe_eth){ 0 };
	if (flags & IBV_SEND_IP_CSUM || mss)
		prm_put(wqe_eth, eth_of(wqe), mss,
			prm_bits(wqe_eth, mss, mss) |
				prm_bits(wqe_eth, cs_flags,
					 flags & IBV_SEND_IP_CSUM
						 ? PRM_ETH_WQE_L3_CSUM | PRM_ETH_WQE_L4_CSUM
						 : 0));
}

static struct ibv_data_buf rest_of_piece(const struct pieces *pieces)
{
	const size_t i = pieces->index;
	const struct ibv_data_buf whole =
		pieces->sges ? (struct ibv_data_buf){ (void *)(uintptr_t)pieces->sges[i].addr,
						      pieces->sges[i].length }
			     : pieces->buffers[i];

	return (struct ibv_data_buf){ (void *)((uintptr_t)whole.addr + pieces->offset),
				      whole.length - pieces->offset };
}

/* Moves up to @most bytes, and says how many there were. */
static size_t take_bytes(struct pieces *pieces, uint8_t *to, size_t most)
{
	size_t taken = 0;

	for (; pieces->index < pieces->count; pieces->index++, pieces->offset = 0) {
		const struct ibv_data_buf rest = rest_of_piece(pieces);
		const size_t length = min_u64(rest.length, most - taken);

		if (length)
			memcpy(to + taken, rest.addr, length);
		taken += length;
		pieces->offset += length;
		if (length < rest.length)
			break;
	}
	return taken;
}

/* This and the next give the size of the WQE so far, in segments, or a negative errno. */
static int close_headers(struct prm_wqe_ctrl *wqe, size_t length)
{
	prm_set(wqe_eth, eth_of(wqe), inline_size, length);
	return (int)(SEGMENTS_OF(*wqe) + raw_segment_size(length) / PRM_SEND_WQE_DS);
}

static int put_tso_headers(const struct raw *raw, struct prm_wqe_ctrl *wqe, const void *headers,
			   uint32_t length)
{
	if (length < L2_MINIMUM || length > raw->max_tso_header)
		return refuse(
			EINVAL,
			"TSO headers have from %u bytes to max_tso_header, which is %u; not %u",
			L2_MINIMUM, raw->max_tso_header, length);
	memcpy(prm_bytes(wqe_eth, eth_of(wqe), inline_start), headers, length);
	return close_headers(wqe, length);
}

static int put_copy(const struct send_queue *sq, struct prm_wqe_inline *at, struct pieces *pieces)
{
	const size_t length = take_bytes(pieces, prm_bytes(wqe_inline, at, data), sq->max_inline);

	if (pieces->index < pieces->count)
		return refuse(ENOMEM,
			      "the request has more than the queue's %u bytes of inline data",
			      sq->max_inline);
	if (!length)
		return 0;
	prm_put(wqe_inline, at, byte_count, prm_bits(wqe_inline, is_inline, 1) | length);
	return (int)div_round_up(sizeof(*at) + length, PRM_SEND_WQE_DS);
}

static int put_pointers(const struct send_queue *sq, struct prm_wqe_data *at,
			const struct pieces *pieces)
{
	const int segments = wqe_put_list(at, sq->max_sge, pieces->sges + pieces->index,
					  pieces->count - pieces->index);

	if (segments > 0 && pieces->offset) {
		const struct ibv_data_buf rest = rest_of_piece(pieces);

		wqe_put_data(at, pieces->sges[pieces->index].lkey, (uintptr_t)rest.addr,
			     rest.length);
	}
	return segments;
}

/* Puts the data after @headers segments. A plain send's start goes inline if the card needs that.
 */
static int put_frame(const struct qp *qp, struct prm_wqe_ctrl *wqe, int headers,
		     struct pieces *pieces)
{
	const uint32_t wanted = qp->raw->header_size;
	int segments;

	if (headers == PLAIN_HEADERS && wanted) {
		const size_t length =
			take_bytes(pieces, prm_bytes(wqe_eth, eth_of(wqe), inline_start), wanted);

		if (length < L2_MINIMUM)
			return refuse(EINVAL, "a frame of %zu bytes is shorter than its header",
				      length);
		headers = close_headers(wqe, length);
	}
	segments = pieces->copied ? put_copy(&qp->sq, (void *)(wqe + headers), pieces)
				  : put_pointers(&qp->sq, (void *)(wqe + headers), pieces);
	return segments < 0 ? segments : headers + segments;
}

static int check_flags(const struct raw *raw, unsigned int flags)
{
	return flags & IBV_SEND_IP_CSUM && !raw->checksums
		       ? refuse(EINVAL, "the card cannot fill in checksums")
		       : 0;
}

static never_inline int put_any_frame(struct qp *qp, struct prm_wqe_ctrl *wqe,
				      const struct ibv_send_wr *wr)
{
	const bool segmented = wr->opcode == IBV_WR_TSO;
	struct pieces pieces = { .sges = wr->sg_list,
				 .count = wr->num_sge < 0 || !wr->sg_list ? 0 : wr->num_sge,
				 .copied = wr->send_flags & IBV_SEND_INLINE };
	int segments = PLAIN_HEADERS, error = check_flags(qp->raw, wr->send_flags);

	if (!sq_has_opcode(&qp->sq, wr->opcode))
		return sq_refuse(qp, wr->opcode);
	if (error)
		return error;
	put_eth(wqe, wr->send_flags, segmented ? wr->tso.mss : 0);
	if (segmented)
		segments = put_tso_headers(qp->raw, wqe, wr->tso.hdr, wr->tso.hdr_sz);
	if (segments >= 0)
		segments = put_frame(qp, wqe, segments, &pieces);
	if (segments < 0)
		return segments;
	wqe_open(&qp->sq, wqe, segmented ? tso : operations[IBV_WR_SEND], wr->wr_id, wr->send_flags,
		 0);
	wqe_close(&qp->sq, wqe, segments);
	return 0;
}

/* Nearly every request is one frame in one buffer, for a card that needs none of it inline. */
int raw_put_request(struct qp *qp, struct prm_wqe_ctrl *wqe, const struct ibv_send_wr *wr)
{
	const struct ibv_sge *sge = wr->sg_list;
	const unsigned int flags = wr->send_flags;

	if (unlikely(wr->opcode != IBV_WR_SEND || wr->num_sge != 1 || flags & IBV_SEND_INLINE ||
		     qp->raw->header_size || !qp->raw->checksums || !length_is_plain(sge->length)))
		return put_any_frame(qp, wqe, wr);
	put_eth(wqe, flags, 0);
	wqe_put_data((struct prm_wqe_data *)(wqe + PLAIN_HEADERS), sge->lkey, sge->addr,
		     sge->length);
	wqe_open(&qp->sq, wqe, operations[IBV_WR_SEND], wr->wr_id, flags, 0);
	wqe_close(&qp->sq, wqe, PLAIN_HEADERS + 1);
	return 0;
}

static void close_or_fail(struct qp *qp, int segments)
{
	if (likely(segments >= 0))
		wqe_close(&qp->sq, qp->batch.wqe, segments);
	else if (!qp->batch.failure)
		qp->batch.failure = segments;
}

static struct prm_wqe_ctrl *open_frame(struct qp *qp, struct operation operation, uint16_t mss)
{
	struct prm_wqe_ctrl *wqe = sq_entry(&qp->sq, qp->sq.block);

	if (unlikely(sq_outstanding(&qp->sq) >= qp->sq.max_wr || !qp->sq.opcodes)) {
		batch_refuse(qp, IBV_WR_SEND);
		return NULL;
	}
	qp->batch.wqe = wqe;
	qp->batch.headers = PLAIN_HEADERS;
	wqe_open(&qp->sq, wqe, operation, qp->ex.wr_id, qp->ex.wr_flags, 0);
	put_eth(wqe, qp->ex.wr_flags, mss);
	close_or_fail(qp, check_flags(qp->raw, qp->ex.wr_flags) ?: (int)PLAIN_HEADERS);
	return wqe;
}

static void wr_send(struct ibv_qp_ex *ex)
{
	open_frame(batch_qp(ex), operations[IBV_WR_SEND], 0);
}

static void wr_send_tso(struct ibv_qp_ex *ex, void *headers, uint16_t length, uint16_t mss)
{
	struct qp *qp = batch_qp(ex);
	struct prm_wqe_ctrl *wqe = open_frame(qp, tso, mss);
	int segments;

	if (!wqe)
		return;
	segments = put_tso_headers(qp->raw, wqe, headers, length);
	qp->batch.headers = segments < 0 ? 0 : segments;
	close_or_fail(qp, segments);
}

static void set_data(struct qp *qp, struct pieces pieces)
{
	if (unlikely(!qp->batch.headers))
		batch_reject(qp, EINVAL, "a setter follows no request that takes it");
	else
		close_or_fail(qp, put_frame(qp, qp->batch.wqe, (int)qp->batch.headers, &pieces));
}

static void wr_set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *list)
{
	set_data(batch_qp(ex), (struct pieces){ .sges = list, .count = count });
}

static void wr_set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t address, uint32_t length)
{
	wr_set_sge_list(ex, 1,
			&(struct ibv_sge){ .addr = address, .length = length, .lkey = lkey });
}

static void wr_set_inline_data_list(struct ibv_qp_ex *ex, size_t count,
				    const struct ibv_data_buf *buffers)
{
	set_data(batch_qp(ex),
		 (struct pieces){ .buffers = buffers, .count = count, .copied = true });
}

static void wr_set_inline_data(struct ibv_qp_ex *ex, void *bytes, size_t length)
{
	wr_set_inline_data_list(ex, 1, &(struct ibv_data_buf){ .addr = bytes, .length = length });
}

/* The usual setters serve unless they must split the frame. */
void raw_set_extended_ops(struct qp *qp)
{
	struct ibv_qp_ex *ex = &qp->ex;

	ex->wr_send = wr_send;
	ex->wr_send_tso = wr_send_tso;
	if (!qp->raw->header_size)
		return;
	ex->wr_set_sge = wr_set_sge;
	ex->wr_set_sge_list = wr_set_sge_list;
	ex->wr_set_inline_data = wr_set_inline_data;
	ex->wr_set_inline_data_list = wr_set_inline_data_list;
}
