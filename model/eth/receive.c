/* SPDX-License-Identifier: MIT */
/* Places a frame in an RQ's buffers, and says in its CQE what the card found in it. */
#include <netinet/tcp.h>

#include "model/eth/rq.h"
#include "util/log.h"

#define TCP_FLAGS_BYTE 13

/* A frame as software gets it: its addresses, and then all from @rest on. */
struct delivery {
	const struct eth_frame *frame;
	uint32_t rest, length;
	union {
		struct prm_cqe cqe;
		struct prm_eth_cqe eth;
	};
};

static unsigned int l4_type(const struct eth_frame *frame)
{
	const struct eth_headers *headers = &frame->headers;

	if (!eth_has_ports(headers))
		return 0;
	if (headers->protocol == IPPROTO_UDP)
		return PRM_CQE_L4_HDR_TYPE_UDP;
	if (!(frame->bytes[headers->l4 + TCP_FLAGS_BYTE] & TH_ACK))
		return PRM_CQE_L4_HDR_TYPE_TCP_NO_ACK;
	return headers->end > headers->payload ? PRM_CQE_L4_HDR_TYPE_TCP_ACK_AND_DATA
					       : PRM_CQE_L4_HDR_TYPE_TCP_ACK_NO_DATA;
}

static void describe(struct delivery *delivery, struct eth_hash hash)
{
	const struct eth_frame *frame = delivery->frame;
	const struct eth_headers *headers = &frame->headers;
	const uint32_t summed = delivery->rest + sizeof(headers->ethertype);
	struct prm_eth_cqe *cqe = &delivery->eth;

	prm_set(cqe, &delivery->cqe, opcode, PRM_CQE_RESP_SEND);
	prm_set(eth_cqe, cqe, flow_tag, frame->flow_tag);
	prm_set(eth_cqe, cqe, rss_hash_result, hash.value);
	prm_set(eth_cqe, cqe, rss_ip_type, hash.ip_type);
	prm_set(eth_cqe, cqe, rss_l4_type, hash.l4_type);

	/* Of all behind the first 14 bytes. Linux's mlx5e_handle_csum() takes it on trust. */
	prm_set(eth_cqe, cqe, check_sum, eth_sum(0, frame->bytes + summed, frame->length - summed));
	prm_set(eth_cqe, cqe, l2_ok, 1);
	prm_set(eth_cqe, cqe, l3_ok, eth_l3_ok(frame->bytes, headers));
	prm_set(eth_cqe, cqe, l4_ok, eth_l4_ok(frame->bytes, headers));
	prm_set(eth_cqe, cqe, l4_hdr_type, l4_type(frame));
	if (headers->ip_version)
		prm_set(eth_cqe, cqe, l3_hdr_type,
			headers->ip_version == 4 ? PRM_CQE_L3_HDR_TYPE_IPV4
						 : PRM_CQE_L3_HDR_TYPE_IPV6);
	if (delivery->rest != ETH_TAG_OFFSET) {
		prm_set(eth_cqe, cqe, vlan_stripped, 1);
		prm_set(eth_cqe, cqe, vlan_info, headers->tag);
	}
}

static bool scatter(struct mmu *mmu, struct mmu_access *access, const uint8_t *data,
		    uint32_t length)
{
	for (; length; length -= access->length, data += access->length) {
		enum mmu_status status;

		access->length = min_u64(length, MMU_MAX_COPY);
		status = mmu_scatter(mmu, access, data);
		if (unlikely(status != MMU_OK))
			return status == MMU_ABSENT &&
			       mmu_explain(mmu, "a page is absent, and a frame cannot wait for it");
		access->offset += access->length;
	}
	return true;
}

/* Writes the frame @offset bytes into the buffers. False, with a reason, if they cannot be used. */
static bool place(struct eth_rq *rq, const struct receive *receive, uint32_t offset,
		  const struct delivery *delivery)
{
	struct mmu *mmu = &rq->engine->mmu;
	struct mmu_access access = { &rq->client, MMU_LOCAL_WRITE, receive->segments, offset, 0 };
	const struct eth_frame *frame = delivery->frame;

	if (delivery->length == frame->length)
		return scatter(mmu, &access, frame->bytes, frame->length);
	return scatter(mmu, &access, frame->bytes, ETH_TAG_OFFSET) &&
	       scatter(mmu, &access, frame->bytes + delivery->rest, frame->length - delivery->rest);
}

void eth_rq_complete_in_error(struct eth_rq *rq, uint16_t index, uint8_t syndrome)
{
	struct prm_cqe cqe = { 0 };

	prm_set(cqe, &cqe, opcode, PRM_CQE_RESP_ERR);
	prm_set(cqe, &cqe, syndrome, syndrome);
	prm_set(cqe, &cqe, qpn, rq->owner.number);
	prm_set(cqe, &cqe, wqe_counter, index);
	owner_complete(&rq->owner, rq->cq, &cqe, NULL, 0);
}

static cold_path void fail_wqe(struct eth_rq *rq, uint16_t index, uint8_t syndrome)
{
	log_trace("model: RQ %#x: WQE %u fails: %s", rq->owner.number, index, rq->engine->mmu.why);
	rq->ring->strides.left = 0; /* the error gives the whole WQE back to software */
	eth_rq_fail(rq);
	eth_rq_complete_in_error(rq, index, syndrome);
}

/* False if the frame is lost for want of a WQE. */
static bool take_wqe(struct eth_rq *rq, const struct eth_frame *frame, struct receive *receive,
		     uint16_t *index)
{
	struct eth *eth = rq->engine->eth;
	enum receive_result result = receive_ring_take(rq->ring, receive, index);

	if (result == RECEIVE_FAILED) {
		rq->owner.type->fail(&rq->owner);
	} else if (result == RECEIVE_EMPTY) {
		eth->q_counters[prm_get(rqc, &rq->context, counter_set_id)].out_of_buffer++;
		eth_drop(eth, frame, "its RQ has no buffer");
	}
	return result == RECEIVE_TAKEN;
}

static void receive_in_wqe(struct eth_rq *rq, struct delivery *delivery)
{
	struct receive receive;
	uint16_t index;

	if (!take_wqe(rq, delivery->frame, &receive, &index))
		return;

	/* This error alone leaves the RQ working: see cqe_syndrome_needs_recover() in Linux. */
	if (unlikely(delivery->length > receive.capacity)) {
		eth_drop(rq->engine->eth, delivery->frame, "it is longer than its buffer");
		eth_rq_complete_in_error(rq, index, PRM_CQE_SYNDROME_LOCAL_LENGTH_ERR);
	} else if (unlikely(!place(rq, &receive, 0, delivery))) {
		fail_wqe(rq, index, PRM_CQE_SYNDROME_LOCAL_PROT_ERR);
	} else {
		prm_set(cqe, &delivery->cqe, wqe_counter, index);
		prm_set(cqe, &delivery->cqe, byte_cnt, delivery->length);
		owner_complete(&rq->owner, rq->cq, &delivery->cqe, NULL, 0);
	}
}

/* Gives software the next @count strides of the open WQE. */
static void complete_strides(struct eth_rq *rq, struct delivery *delivery, uint32_t count)
{
	struct strides *strides = &rq->ring->strides;

	prm_set(eth_cqe, &delivery->eth, wqe_id, strides->wqe & ((1U << rq->ring->log_size) - 1));
	prm_set(cqe, &delivery->cqe, wqe_counter, strides->count - strides->left);
	prm_set(eth_cqe, &delivery->eth, strides, count);
	prm_set(eth_cqe, &delivery->eth, stride_bytes, delivery->length);
	strides->left -= count;
	owner_complete(&rq->owner, rq->cq, &delivery->cqe, NULL, 0);
}

/* A frame never spans two WQEs. A filler CQE accounts for the strides that it leaves unused. */
static void fill_rest(struct eth_rq *rq)
{
	struct delivery filler = { 0 };

	prm_set(cqe, &filler.cqe, opcode, PRM_CQE_RESP_SEND);
	prm_set(eth_cqe, &filler.eth, filler, 1);
	complete_strides(rq, &filler, rq->ring->strides.left);
}

static void receive_in_strides(struct eth_rq *rq, struct delivery *delivery)
{
	struct strides *strides = &rq->ring->strides;
	uint32_t needed = div_round_up(strides->shift + delivery->length, strides->size);
	struct receive receive;

	if (unlikely(needed > strides->count)) {
		eth_drop(rq->engine->eth, delivery->frame,
			 "it is longer than a whole WQE's strides");
		return;
	}
	if (strides->left && strides->left < needed)
		fill_rest(rq);
	if (!strides->left) {
		if (!take_wqe(rq, delivery->frame, &receive, &strides->wqe))
			return;
		strides->left = strides->count;
	} else if (unlikely(!receive_ring_fetch(rq->ring, strides->wqe, &receive))) {
		rq->owner.type->fail(&rq->owner);
		return;
	}

	if (unlikely(receive.capacity < (uint64_t)strides->count * strides->size)) {
		mmu_explain(&rq->engine->mmu, "its buffer cannot hold %u strides of %u bytes",
			    strides->count, strides->size);
		fail_wqe(rq, strides->wqe, PRM_CQE_SYNDROME_LOCAL_LENGTH_ERR);
	} else if (unlikely(
			   !place(rq, &receive,
				  (strides->count - strides->left) * strides->size + strides->shift,
				  delivery))) {
		fail_wqe(rq, strides->wqe, PRM_CQE_SYNDROME_LOCAL_PROT_ERR);
	} else {
		complete_strides(rq, delivery, needed);
	}
}

void eth_rq_receive(struct eth_rq *rq, const struct eth_frame *frame, struct eth_hash hash)
{
	bool strip = frame->headers.tag_type == ETH_P_8021Q && !prm_get(rqc, &rq->context, vsd);
	struct delivery delivery = { .frame = frame,
				     .rest = ETH_TAG_OFFSET + (strip ? ETH_TAG_SIZE : 0),
				     .length = frame->length - (strip ? ETH_TAG_SIZE : 0) };

	if (unlikely(rq->state != PRM_RQC_STATE_RDY)) {
		eth_drop(rq->engine->eth, frame, "its RQ is not ready");
		return;
	}
	eth_note_carried(rq->engine->model, &frame->headers);
	describe(&delivery, hash);
	if (rq->ring->strides.count)
		receive_in_strides(rq, &delivery);
	else
		receive_in_wqe(rq, &delivery);
}
