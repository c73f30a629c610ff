/* SPDX-License-Identifier: MIT */
/* The responder of a connected QP: puts a peer's requests in order, checks and executes them. */
#include <inttypes.h>

#include "model/transport/xrc.h"
#include "util/guard.h"
#include "util/log.h"

#define KINDS (IS_SEND | IS_WRITE | IS_READ | IS_ATOMIC)

/* How a request ended. The last three come with a reason. */
enum request_verdict {
	EXECUTED,
	NOT_READY,
	INVALID = AETH_NAK_INVALID_REQUEST,
	DENIED = AETH_NAK_ACCESS,
	UNUSABLE = AETH_NAK_OPERATION,
};

#define reject(qp, verdict, ...) (mmu_explain(&(qp)->engine->mmu, __VA_ARGS__), verdict)

static enum request_verdict check_form(struct model_qp *qp, const struct packet *packet,
				       unsigned int traits)
{
	if (unlikely(qp->responder.kind != (traits & IS_FIRST ? 0 : traits & KINDS)))
		return reject(qp, INVALID, "opcode %#x does not follow from the packet before it",
			      packet->opcode);
	if (unlikely(traits & IS_LAST ? packet->length > qp_mtu(qp) ||
						!(packet->length || (traits & IS_FIRST))
				      : packet->length != qp_mtu(qp)))
		return reject(qp, INVALID, "a packet of %u bytes does not suit the path MTU of %u",
			      packet->length, qp_mtu(qp));
	if (unlikely((traits & HAS_RETH) && packet->dma_length > 1U << LOG_MAX_MESSAGE))
		return reject(qp, INVALID, "%u bytes are more than a message holds",
			      packet->dma_length);
	return EXECUTED;
}

static void complete(struct model_qp *qp, const struct packet *packet, bool in_cqe)
{
	struct prm_cqe cqe = { 0 };

	prm_set(cqe, &cqe, slid, qp->path.route.dlid);
	prm_set(cqe, &cqe, rqpn, qp->remote_qpn);
	notes_write(qp, packet->psn);
	receive_complete(qp, &cqe, packet, qp->responder.offset + packet->length, in_cqe);
}

static enum request_verdict fail_receive(struct model_qp *qp, uint8_t syndrome,
					 enum request_verdict verdict)
{
	receive_fail(qp, syndrome);
	return verdict;
}

static enum request_verdict execute_send(struct model_qp *qp, const struct packet *packet,
					 unsigned int traits)
{
	struct mmu *mmu = &qp->engine->mmu;
	struct receive receive;
	struct mmu_access access = { &receive.client, MMU_LOCAL_WRITE, receive.segments,
				     qp->responder.offset, packet->length };
	uint64_t end = (uint64_t)access.offset + access.length;
	enum mmu_status status = MMU_DENIED;
	bool in_cqe;

	if (unlikely(!receive_claim(qp, &receive)))
		return NOT_READY;
	if (unlikely(end > min_u64(receive.capacity, 1U << LOG_MAX_MESSAGE))) {
		mmu_explain(mmu, "%s%" PRIu64 " bytes arrive for a buffer of %" PRIu64,
			    traits & IS_LAST ? "" : "more than ", end, receive.capacity);
		return fail_receive(qp, PRM_CQE_SYNDROME_LOCAL_LENGTH_ERR, INVALID);
	}
	if (unlikely((traits & HAS_IETH) &&
		     !mmu_may_invalidate(mmu, &qp->client, packet->immediate)))
		return fail_receive(qp, PRM_CQE_SYNDROME_LOCAL_ACCESS_ERR, DENIED);

	in_cqe = (traits & IS_FIRST) && receive_fits_cqe(qp, packet->length);
	if (in_cqe)
		status = mmu_allows(mmu, &access) ? MMU_OK : MMU_DENIED;
	else if (likely(!page_fault_failed(qp, FAULT_PLACE, packet->psn)))
		status = mmu_scatter(mmu, &access, packet->payload);
	if (unlikely(status == MMU_ABSENT && page_fault_in_receive(qp, packet->psn, &access)))
		return NOT_READY;
	if (unlikely(status != MMU_OK))
		return fail_receive(qp, PRM_CQE_SYNDROME_LOCAL_PROT_ERR, UNUSABLE);

	if (traits & HAS_IETH)
		mmu_invalidate(mmu, packet->immediate);
	if (traits & IS_LAST)
		complete(qp, packet, in_cqe);
	return EXECUTED;
}

static enum request_verdict judge_rdma(struct model_qp *qp, const struct packet *packet,
				       const struct mmu_access *access, enum mmu_status status)
{
	if (likely(status == MMU_OK))
		return EXECUTED;
	return status == MMU_ABSENT && page_fault_in_rdma(qp, packet->psn, access) ? NOT_READY
										   : DENIED;
}

static struct mmu_segment named_memory(const struct packet *packet, uint32_t length)
{
	return (struct mmu_segment){ .address = packet->address,
				     .length = length,
				     .key = packet->rkey };
}

static enum request_verdict execute_write(struct model_qp *qp, const struct packet *packet,
					  unsigned int traits)
{
	struct responder *responder = &qp->responder;
	struct mmu *mmu = &qp->engine->mmu;
	struct mmu_access access = { &qp->client, MMU_REMOTE_WRITE, &responder->target,
				     responder->offset, packet->dma_length };
	struct receive receive;
	enum request_verdict verdict;
	uint32_t left;

	if (traits & IS_FIRST) {
		if (unlikely(!prm_get(qpc, &qp->context, rwe)))
			return reject(qp, INVALID, "its access flags allow no remote writes");
		responder->target = named_memory(packet, packet->dma_length);
		if (!(traits & IS_LAST) && unlikely(!mmu_allows(mmu, &access)))
			return DENIED;
	}
	left = responder->target.length - responder->offset;
	if (unlikely(traits & IS_LAST ? packet->length != left : packet->length >= left))
		return reject(qp, INVALID, "the packets of a write do not add up to its %u bytes",
			      responder->target.length);
	if ((traits & HAS_IMMEDIATE) && !receive_claim(qp, &receive))
		return NOT_READY;
	if (unlikely(page_fault_failed(qp, FAULT_PLACE, packet->psn)))
		return DENIED;

	access.length = packet->length;
	verdict = judge_rdma(qp, packet, &access, mmu_scatter(mmu, &access, packet->payload));
	if (verdict == EXECUTED && (traits & HAS_IMMEDIATE))
		complete(qp, packet, false);
	else if (verdict == EXECUTED && (traits & IS_LAST) && !qp->path.own)
		qp->engine->model->writes_taken++;
	return verdict;
}

static enum request_verdict check_resources(struct model_qp *qp)
{
	const struct responder *responder = &qp->responder;
	unsigned int most = 1U << prm_get(qpc, &qp->context, log_rra_max), owed = 0;

	if (responder->replies_queued - responder->replies_sent == ARRAY_SIZE(qp->replies))
		return NOT_READY;
	for (uint32_t i = responder->replies_sent; i != responder->replies_queued; i++)
		owed += !qp->replies[i % ARRAY_SIZE(qp->replies)].repeated;
	if (unlikely(owed >= most))
		return reject(qp, INVALID,
			      "more than its limit of %u reads and atomics arrive at once", most);
	return EXECUTED;
}

static enum request_verdict check_read(struct model_qp *qp, const struct packet *packet,
				       const struct mmu_client *client)
{
	struct mmu_segment source = named_memory(packet, packet->dma_length);
	struct mmu_access access = { client, MMU_REMOTE_READ, &source, 0, source.length };

	if (unlikely(!prm_get(qpc, &qp->context, rre)))
		return reject(qp, INVALID, "its access flags allow no remote reads");
	return mmu_allows(&qp->engine->mmu, &access) ? EXECUTED : DENIED;
}

static void answer_read(struct model_qp *qp, const struct packet *packet, uint32_t pd,
			bool repeated)
{
	struct reply *reply = replies_add(qp, packet->psn, repeated);

	if (reply) {
		reply->pd = pd;
		reply->source = named_memory(packet, packet->dma_length);
		reply->packets = packets_in(packet->dma_length, qp->log_mtu);
	}
}

static void answer_atomic(struct model_qp *qp, uint32_t psn, uint64_t original, bool repeated)
{
	struct reply *reply = replies_add(qp, psn, repeated);

	if (reply) {
		reply->atomic = true;
		reply->source.address = original;
		reply->packets = 1;
	}
}

static enum request_verdict execute_read(struct model_qp *qp, const struct packet *packet)
{
	enum request_verdict verdict = check_read(qp, packet, &qp->client);

	if (verdict == EXECUTED)
		verdict = check_resources(qp);
	if (verdict == EXECUTED)
		answer_read(qp, packet, qp->client.pd, false);
	return verdict;
}

static enum request_verdict read_masks(struct model_qp *qp, const struct packet *packet,
				       struct mmu_masked *masked)
{
	const unsigned int count = masked_operands(packet_operation(packet));
	const uint32_t size = packet->dma_length;
	uint64_t values[4] = { 0 };
	be64 operands[4];

	if (prm_get(qpc, &qp->context, atomic_mode) <= PRM_ATOMIC_MODE_IB_COMP)
		return reject(qp, INVALID, "its atomic_mode allows no masked atomics");
	if ((size != sizeof(uint32_t) && size != sizeof(uint64_t)) ||
	    packet->length != count * size ||
	    !guard_copy(operands, packet->payload, packet->length))
		return reject(qp, INVALID, "a masked atomic on %u bytes has %u bytes of operands",
			      size, packet->length);
	for (unsigned int i = 0; i < count; i++)
		values[i] = size == sizeof(be64) ? load_be64(&operands[i])
						 : load_be32((be32 *)operands + i);
	*masked = (struct mmu_masked){ packet_operation(packet) == OP_MASKED_FETCH_ADD,
				       values[0],
				       { values[1] },
				       values[2],
				       values[3] };
	return EXECUTED;
}

static enum mmu_status operate(struct mmu *mmu, const struct mmu_access *access,
			       const struct packet *packet, const struct mmu_masked *masked,
			       uint64_t *original)
{
	if (packet_operation(packet) == OP_FETCH_ADD)
		return mmu_fetch_add(mmu, access, packet->operand, original);
	if (packet_operation(packet) == OP_COMPARE_SWAP)
		return mmu_compare_swap(mmu, access, packet->compare, packet->operand, original);
	return mmu_masked_atomic(mmu, access, masked, original);
}

static enum request_verdict execute_atomic(struct model_qp *qp, const struct packet *packet)
{
	struct mmu *mmu = &qp->engine->mmu;
	const bool is_masked = masked_operands(packet_operation(packet));
	struct mmu_segment word =
		named_memory(packet, is_masked ? packet->dma_length : sizeof(uint64_t));
	struct mmu_access access = { &qp->client, MMU_ATOMIC, &word, 0, word.length };
	enum request_verdict verdict = check_resources(qp);
	uint32_t slot = qp->responder.atomics_done % MAX_READS;
	struct mmu_masked masked = { 0 };
	uint64_t original;

	if (unlikely(!prm_get(qpc, &qp->context, rae)))
		return reject(qp, INVALID, "its access flags allow no atomics");
	if (is_masked && read_masks(qp, packet, &masked) != EXECUTED)
		return INVALID;
	if (unlikely(word.address % word.length))
		return reject(qp, INVALID, "an atomic at %#" PRIx64 " is not aligned to %u bytes",
			      word.address, word.length);
	if (unlikely(verdict != EXECUTED))
		return verdict;
	if (unlikely(page_fault_failed(qp, FAULT_PLACE, packet->psn)))
		return DENIED;

	verdict =
		judge_rdma(qp, packet, &access, operate(mmu, &access, packet, &masked, &original));
	if (verdict == EXECUTED) {
		qp->atomics[slot].psn = packet->psn;
		qp->atomics[slot].original = original;
		qp->responder.atomics_done++;
		answer_atomic(qp, packet->psn, original, false);
	}
	return verdict;
}

static enum request_verdict execute(struct model_qp *qp, const struct packet *packet,
				    unsigned int traits)
{
	struct responder *responder = &qp->responder;
	enum request_verdict verdict = check_form(qp, packet, traits);

	if (unlikely(verdict != EXECUTED))
		return verdict;
	if (unlikely(qp_waits_for_page(qp, FAULT_PLACE)))
		return NOT_READY;
	if (unlikely(traits & HAS_XRCETH) && !xrc_select(qp, packet))
		return INVALID;
	verdict = traits & IS_WRITE  ? execute_write(qp, packet, traits)
		  : traits & IS_SEND ? execute_send(qp, packet, traits)
		  : traits & IS_READ ? execute_read(qp, packet)
				     : execute_atomic(qp, packet);
	if (unlikely(verdict != EXECUTED))
		return verdict;

	responder->expected += traits & IS_READ ? packets_in(packet->dma_length, qp->log_mtu) : 1;
	responder->kind = traits & IS_LAST ? 0 : traits & KINDS;
	responder->offset = traits & IS_LAST ? 0 : responder->offset + packet->length;
	responder->msn += !!(traits & IS_LAST);
	return EXECUTED;
}

/* Under XRC, the responder may have moved on to another SRQ since it first had this request. */
static void read_again(struct model_qp *qp, const struct packet *packet, unsigned int traits)
{
	struct mmu_client client = qp->client;

	if (traits & HAS_XRCETH) {
		const struct model_srq *srq = xrc_find_srq(qp, packet);

		if (!srq)
			return;
		client.pd = srq->pd;
	}
	if (check_read(qp, packet, &client) == EXECUTED)
		answer_read(qp, packet, client.pd, true);
}

/* A duplicate is answered but not executed, except a read. One that is now invalid is dropped. */
static void take_duplicate(struct model_qp *qp, const struct packet *packet, unsigned int traits,
			   uint32_t behind)
{
	const struct responder *responder = &qp->responder;

	qp->engine->model->counters.rx_duplicates++;
	if (traits & IS_READ) {
		if (packets_in(packet->dma_length, qp->log_mtu) <= behind)
			read_again(qp, packet, traits);
	} else if (traits & IS_ATOMIC) {
		for (uint32_t age = 1; age <= min_u64(responder->atomics_done, MAX_READS); age++) {
			uint32_t slot = (responder->atomics_done - age) % MAX_READS;

			if (!psn_distance(qp->atomics[slot].psn, packet->psn)) {
				answer_atomic(qp, packet->psn, qp->atomics[slot].original, true);
				break;
			}
		}
	} else if (!responder->ack_due) {
		replies_acknowledge(qp, AETH_ACK);
	}
}

/* A gap gets one NAK. A PSN that steps back is a retry whose first packet was lost too. */
static void take_out_of_sequence(struct model_qp *qp, const struct packet *packet)
{
	struct responder *responder = &qp->responder;

	qp->engine->model->counters.rx_out_of_sequence++;
	if (!responder->nak_sent || psn_distance(packet->psn, responder->last_psn) < 0) {
		link_note_loss(qp->engine);
		replies_acknowledge(qp, AETH_NAK_SEQUENCE);
	}
	responder->nak_sent = true;
	responder->last_psn = packet->psn;
}

/* A QP that is its own peer must hear the NAK first, or its request would merely be flushed. */
void responder_fail(struct model_qp *qp)
{
	if (qp->transport->reliable && qp->remote_qpn == qp->owner.number && qp->path.own)
		qp->responder.failed = true;
	else
		model_qp_fail(qp);
}

void responder_break(struct model_qp *qp, enum prm_event event)
{
	if (qp->state == PRM_QP_STATE_ERR || qp->responder.failed)
		return;
	log_trace("model: QP %#x fails: %s", qp->owner.number, qp->engine->mmu.why);
	responder_fail(qp);
	model_qp_post_event(qp, event);
}

/*
 * Class C of the responder's errors, in section 9.9.3 of the InfiniBand specification: a receive
 * that is in use completes with the error, and otherwise there is an event.
 */
static void refuse_request(struct model_qp *qp, enum request_verdict verdict)
{
	replies_acknowledge(qp, verdict);
	if (qp->responder.holding && qp->state != PRM_QP_STATE_ERR)
		receive_fail(qp, verdict == DENIED ? PRM_CQE_SYNDROME_LOCAL_ACCESS_ERR
						   : PRM_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR);
	else
		responder_break(qp, verdict == DENIED ? PRM_EVENT_TYPE_WQ_ACCESS_ERROR
						      : PRM_EVENT_TYPE_WQ_INVAL_REQ_ERROR);
}

static void receive_reliably(struct model_qp *qp, const struct packet *packet, unsigned int traits)
{
	struct responder *responder = &qp->responder;
	int32_t ahead = psn_distance(packet->psn, responder->expected);
	enum request_verdict verdict;

	if (unlikely(responder->failed))
		return;
	if (unlikely(ahead)) {
		if (ahead < 0)
			take_duplicate(qp, packet, traits, -ahead);
		else
			take_out_of_sequence(qp, packet);
		return;
	}

	verdict = execute(qp, packet, traits);
	responder->nak_sent = verdict != EXECUTED;
	responder->last_psn = packet->psn;
	if (likely(verdict == EXECUTED)) {
		if (traits & (IS_READ | IS_ATOMIC))
			responder->ack_due = false;
		else if (packet->ack_request)
			replies_acknowledge(qp, AETH_ACK);
		else if (responder->ack_due ||
			 ((traits & IS_LAST) && link_has_only_models(qp->engine)))
			replies_acknowledge_unasked(qp);
	} else if (verdict == NOT_READY) {
		replies_acknowledge(qp, qp->state == PRM_QP_STATE_ERR ? AETH_NAK_OPERATION
								      : replies_not_ready(qp));
	} else {
		refuse_request(qp, verdict);
	}
}

/* A message that loses a packet, or meets any trouble, is dropped up to the next first packet. */
static void receive_unreliably(struct model_qp *qp, const struct packet *packet,
			       unsigned int traits)
{
	struct responder *responder = &qp->responder;
	enum request_verdict verdict = NOT_READY;

	if (traits & IS_FIRST) {
		responder->expected = packet->psn;
		responder->kind = 0;
		responder->offset = 0;
	}
	if ((traits & IS_FIRST) ||
	    (responder->kind && !psn_distance(packet->psn, responder->expected)))
		verdict = execute(qp, packet, traits);
	else
		qp->engine->model->counters.rx_out_of_sequence++;
	if (likely(verdict == EXECUTED))
		return;
	responder->kind = 0;
	if (verdict != NOT_READY && qp->state != PRM_QP_STATE_ERR)
		log_trace("model: QP %#x drops a message: %s", qp->owner.number,
			  qp->engine->mmu.why);
}

void responder_receive(struct model_qp *qp, const struct model_route *route,
		       const struct packet *packet)
{
	unsigned int traits = packet_traits[packet->opcode];

	if (unlikely(qp->state == PRM_QP_STATE_RTR && !qp->responder.established)) {
		qp->responder.established = true;
		model_qp_post_event(qp, PRM_EVENT_TYPE_COMM_EST);
	}
	if (qp->transport->reliable)
		receive_reliably(qp, packet, traits);
	else
		receive_unreliably(qp, packet, traits);
}

/* Stops short of the end of a write, which belongs to its last packet. */
uint32_t responder_take_train(struct model_qp *qp, const struct packet *train)
{
	struct responder *responder = &qp->responder;
	struct mmu_access access = { &qp->client, MMU_REMOTE_WRITE, &responder->target,
				     responder->offset, train->length };
	uint64_t end = responder->target.length - 1;
	struct receive receive;
	void *memory = NULL;
	uint32_t length;

	if (responder->kind != (packet_traits[train->opcode] & KINDS) || responder->nak_sent ||
	    psn_distance(train->psn, responder->expected) ||
	    qp->faults[FAULT_PLACE].state != FAULT_NONE)
		return 0;
	if (responder->kind == IS_SEND) {
		if (!receive_claim(qp, &receive))
			return 0;
		access.client = &receive.client;
		access.right = MMU_LOCAL_WRITE;
		access.segments = receive.segments;
		end = min_u64(receive.capacity, 1U << LOG_MAX_MESSAGE);
	}
	access.length = min_u64(access.length, end - min_u64(end, access.offset));
	length = align_down(mmu_span(&qp->engine->mmu, &access, &memory), qp_mtu(qp));
	if (!length || !guard_copy(memory, train->payload, length))
		return 0;

	responder->offset += length;
	responder->expected += length >> qp->log_mtu;
	if (qp->transport->reliable)
		replies_acknowledge(qp, AETH_ACK);
	return length >> qp->log_mtu;
}
