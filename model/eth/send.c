/* SPDX-License-Identifier: MIT */
/* Turns an SQ's WQEs into frames: gathers them, and adds tags, checksums and segmentation. */
#include <inttypes.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <string.h>

#include "model/eth/sq.h"
#include "util/log.h"

#define TCP_FLAGS_BYTE 13
#define TCP_CWR 0x80

struct eth_wqe {
	uint32_t size;
	uint32_t length; /* of all its data, of which the first segment is the inline part */
	uint32_t frames;
	union {
		struct {
			struct prm_wqe_ctrl control;
			struct prm_wqe_eth eth;
		};
		uint8_t bytes[MAX_SEND_WQE];
	};
	struct mmu_segment segments[MAX_SEND_WQE / PRM_SEND_WQE_DS];
};

static unsigned int opcode_of(const struct eth_wqe *wqe)
{
	return prm_get(wqe_ctrl, &wqe->control, opcode);
}

static bool find_data(struct eth_sq *sq, struct eth_wqe *wqe, uint64_t *length)
{
	const uint32_t start = sizeof(wqe->control) + prm_offset(wqe_eth, inline_start);
	struct mmu_segment *segment = wqe->segments;
	uint32_t at;

	*segment = (struct mmu_segment){ .bytes = &wqe->bytes[start] };
	if (!prm_get(wqe_eth, &wqe->eth, insert_vlan))
		segment->length = prm_get(wqe_eth, &wqe->eth, inline_size);
	at = align_up(start + segment->length, PRM_SEND_WQE_DS);
	for (*length = segment->length; at < wqe->size; *length += segment->length)
		at += wqe_take_segment(&wqe->bytes[at], ++segment);
	if (unlikely(at > wqe->size))
		return violation(sq->ring.engine,
				 "a WQE of SQ %#x claims %u bytes, but its segments take %u",
				 sq->owner.number, wqe->size, at);
	return true;
}

/* The headers that LSO repeats are the inline part, as in Linux's mlx5e_sq_xmit_wqe(). */
static bool check_lso(struct engine *engine, struct eth_wqe *wqe)
{
	const struct mmu_segment *inlined = wqe->segments;
	uint32_t mss = prm_get(wqe_eth, &wqe->eth, mss);
	struct eth_headers headers = { 0 };

	if (inlined->length >= ETH_HLEN)
		eth_parse(inlined->bytes, inlined->length, &headers);
	if (!eth_has_ports(&headers) || headers.payload != inlined->length)
		return explain(engine, "LSO needs just the headers inline, up to TCP's or UDP's");
	if (!mss)
		return explain(engine, "LSO needs a segment size");
	wqe->frames = max_u64(1, div_round_up(wqe->length - inlined->length, mss));
	return true;
}

/* Gives 0, or with a reason the syndrome that the WQE fails with. */
static uint8_t take_apart(struct eth_sq *sq, struct eth_wqe *wqe)
{
	struct engine *engine = sq->ring.engine;
	uint64_t length;

	if (unlikely(!sq->tis)) {
		mmu_explain(&engine->mmu, "an SQ with no TIS sends no frames");
		return PRM_CQE_SYNDROME_LOCAL_QP_OP_ERR;
	}
	if (unlikely(!find_data(sq, wqe, &length)))
		return PRM_CQE_SYNDROME_LOCAL_QP_OP_ERR;
	if (unlikely(length < ETH_HLEN || length > 1U << ETH_LOG_MAX_LSO)) {
		mmu_explain(&engine->mmu, "%" PRIu64 " bytes are not between %u and 2^%u", length,
			    ETH_HLEN, ETH_LOG_MAX_LSO);
		return PRM_CQE_SYNDROME_LOCAL_LENGTH_ERR;
	}
	if (unlikely(prm_get(sqc, &sq->context, min_wqe_inline_mode) != PRM_INLINE_MODE_NONE &&
		     wqe->segments->length < ETH_HLEN)) {
		mmu_explain(&engine->mmu, "the SQ's inline mode demands the L2 header in the WQE");
		return PRM_CQE_SYNDROME_LOCAL_QP_OP_ERR;
	}
	wqe->length = length;
	wqe->frames = 1;
	if (opcode_of(wqe) == PRM_OPCODE_LSO && !check_lso(engine, wqe))
		return PRM_CQE_SYNDROME_LOCAL_QP_OP_ERR;
	return 0;
}

/* Appends @length bytes of the WQE's data, from @offset on. */
static bool gather(struct eth_sq *sq, const struct eth_wqe *wqe, struct eth_frame *frame,
		   uint32_t offset, uint32_t length)
{
	struct mmu *mmu = &sq->ring.engine->mmu;
	struct mmu_access access = { &sq->client, MMU_LOCAL_READ, wqe->segments, offset, 0 };

	for (; length; length -= access.length, access.offset += access.length) {
		enum mmu_status status;
		const void *data;

		access.length = min_u64(length, MMU_MAX_COPY);
		status = mmu_gather(mmu, &access, &data);
		if (unlikely(status != MMU_OK))
			return status == MMU_ABSENT &&
			       mmu_explain(mmu, "a page is absent, and a frame cannot wait for it");
		if (unlikely(!guard_copy(frame->bytes + frame->length, data, access.length)))
			return mmu_memory_gone(mmu);
		frame->length += access.length;
	}
	return true;
}

/* Linux's mlx5e_sq_xmit_wqe() asks for either kind of tag. */
static void insert_tag(struct eth_frame *frame, const struct prm_wqe_eth *request)
{
	const uint16_t type = prm_get(wqe_eth, request, svlan) ? ETH_P_8021AD : ETH_P_8021Q;
	uint8_t *place = frame->bytes + ETH_TAG_OFFSET;

	memmove(place + ETH_TAG_SIZE, place, frame->length - ETH_TAG_OFFSET);
	eth_store16(place, type);
	eth_store16(place + sizeof(type), prm_get(wqe_eth, request, vlan_tci));
	frame->length += ETH_TAG_SIZE;
}

/* Makes the copied headers those of segment @index, whose payload is @offset bytes into the data.
 */
static void fix_segment(struct eth_frame *frame, uint32_t index, uint32_t offset, bool last)
{
	struct eth_headers *headers = &frame->headers;
	uint8_t *id = frame->bytes + headers->l3 + offsetof(struct iphdr, id);
	uint8_t *tcp = frame->bytes + headers->l4;
	uint32_t sequence;

	eth_set_lengths(frame->bytes, headers, frame->length);
	if (headers->ip_version == 4)
		eth_store16(id, eth_load16(id) + index);
	if (headers->protocol != IPPROTO_TCP)
		return;
	memcpy(&sequence, tcp + offsetof(struct tcphdr, seq), sizeof(sequence));
	sequence = htobe32(be32toh(sequence) + offset);
	memcpy(tcp + offsetof(struct tcphdr, seq), &sequence, sizeof(sequence));
	if (!last)
		tcp[TCP_FLAGS_BYTE] &= ~(TH_FIN | TH_PUSH);
	if (index)
		tcp[TCP_FLAGS_BYTE] &= ~TCP_CWR;
}

/* Sends the WQE's next frame. False, with a reason, if its data cannot be read. */
static bool send_frame(struct eth_sq *sq, const struct eth_wqe *wqe)
{
	struct eth *eth = sq->ring.engine->eth;
	struct eth_frame *frame = &eth->outgoing;
	const bool lso = opcode_of(wqe) == PRM_OPCODE_LSO;
	uint32_t repeated = lso ? wqe->segments->length : 0;
	uint32_t most = lso ? prm_get(wqe_eth, &wqe->eth, mss) : wqe->length;
	uint32_t offset = sq->segments_sent * most;
	uint32_t length = min_u64(most, wqe->length - repeated - offset);
	unsigned int checksums = prm_get(wqe_eth, &wqe->eth, cs_flags);

	if (unlikely(repeated + length + ETH_TAG_SIZE > sizeof(frame->bytes))) {
		frame->length = repeated + length;
		frame->headers.ethertype = 0;
		eth_drop(eth, frame, "it is longer than any MTU");
		return true;
	}
	frame->length = 0;
	frame->domain = prm_get(tisc, &sq->tis->context, transport_domain);
	if (!gather(sq, wqe, frame, 0, repeated) ||
	    !gather(sq, wqe, frame, repeated + offset, length))
		return false;
	if (prm_get(wqe_eth, &wqe->eth, insert_vlan))
		insert_tag(frame, &wqe->eth);

	eth_parse(frame->bytes, frame->length, &frame->headers);
	if (lso)
		fix_segment(frame, sq->segments_sent, offset, sq->segments_sent + 1 == wqe->frames);
	if (lso || (checksums & PRM_ETH_WQE_L3_CSUM))
		eth_set_l3_checksum(frame->bytes, &frame->headers);
	if (lso || (checksums & PRM_ETH_WQE_L4_CSUM))
		eth_set_l4_checksum(frame->bytes, &frame->headers);
	eth_port_send(eth);
	return true;
}

/* Leaves segments_sent short of wqe->frames if the port or the budget stops it. */
static uint8_t send_frames(struct eth_sq *sq, struct eth_wqe *wqe, unsigned int *budget)
{
	uint8_t syndrome = take_apart(sq, wqe);

	while (!syndrome && sq->segments_sent < wqe->frames && *budget &&
	       eth_port_ready(sq->ring.engine->eth)) {
		if (!send_frame(sq, wqe))
			return PRM_CQE_SYNDROME_LOCAL_PROT_ERR;
		sq->segments_sent++;
		--*budget;
	}
	return syndrome;
}

static uint8_t execute(struct eth_sq *sq, struct eth_wqe *wqe, unsigned int *budget)
{
	struct send_ring *ring = &sq->ring;
	struct mmu *mmu = &ring->engine->mmu;
	unsigned int opcode = opcode_of(wqe);

	wqe->size = wqe_size(&wqe->control);
	if (unlikely(!send_ring_check(ring, ring->fetched, &wqe->control) ||
		     !send_ring_read_rest(ring, ring->fetched, wqe->bytes, wqe->size)))
		return PRM_CQE_SYNDROME_LOCAL_QP_OP_ERR;
	if (opcode == PRM_OPCODE_SEND || opcode == PRM_OPCODE_LSO)
		return send_frames(sq, wqe, budget);

	--*budget;
	if (opcode == PRM_OPCODE_NOP)
		return 0;
	if (opcode == PRM_OPCODE_UMR && prm_get(sqc, &sq->context, reg_umr))
		return mmu_run_umr(mmu, &sq->client, wqe->bytes, wqe->size)
			       ? 0
			       : PRM_CQE_SYNDROME_MW_BIND_ERR;
	mmu_explain(mmu, "this SQ has no opcode %#x", opcode);
	return PRM_CQE_SYNDROME_LOCAL_QP_OP_ERR;
}

static void retire(struct eth_sq *sq, const struct eth_wqe *wqe, uint8_t syndrome)
{
	struct send_ring *ring = &sq->ring;
	struct prm_cqe cqe = { 0 };

	prm_set(cqe, &cqe, opcode, syndrome ? PRM_CQE_REQ_ERR : PRM_CQE_REQ);
	prm_set(cqe, &cqe, syndrome, syndrome);
	prm_set(cqe, &cqe, wqe_opcode, opcode_of(wqe));
	prm_set(cqe, &cqe, wqe_counter, ring->fetched);
	prm_set(cqe, &cqe, qpn, sq->owner.number);
	if (syndrome && sq->state != PRM_SQC_STATE_ERR) {
		log_trace("model: SQ %#x: WQE %u fails: %s", sq->owner.number, ring->fetched,
			  ring->engine->mmu.why);
		sq->state = PRM_SQC_STATE_ERR;
	}
	send_ring_advance(ring, &wqe->control);
	ring->retired = ring->fetched;
	sq->segments_sent = 0;
	ring->engine->model->counters.wqes++;
	if (syndrome || (prm_get(wqe_ctrl, &wqe->control, fm_ce_se) & PRM_WQE_CTRL_CQ_UPDATE))
		owner_complete(&sq->owner, ring->cq, &cqe, NULL, 0);
}

enum task_result eth_sq_run(struct task *task)
{
	struct eth_sq *sq = container_of(task, struct eth_sq, ring.task);
	struct send_ring *ring = &sq->ring;
	unsigned int budget = TURN_LENGTH;
	struct eth_wqe wqe;

	while (ring->fetched != ring->posted) {
		const bool failed = sq->state == PRM_SQC_STATE_ERR;
		uint8_t syndrome = PRM_CQE_SYNDROME_LOCAL_QP_OP_ERR;

		if (failed && !prm_get(sqc, &sq->context, flush_in_error_en))
			break;
		if (!budget)
			return TASK_BUSY;
		wqe.frames = 0;
		if (unlikely(!send_ring_read(ring, ring->fetched, wqe.bytes)))
			wqe.control = (struct prm_wqe_ctrl){ 0 };
		else if (!failed)
			syndrome = execute(sq, &wqe, &budget);
		if (!syndrome && sq->segments_sent < wqe.frames)
			return budget ? TASK_CONGESTED : TASK_BUSY;
		retire(sq, &wqe, failed ? PRM_CQE_SYNDROME_WR_FLUSH_ERR : syndrome);
	}
	return TASK_IDLE;
}
