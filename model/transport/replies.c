/* SPDX-License-Identifier: MIT */
/*
 * What a responder sends: the answers to reads and atomics in their order, and after them one
 * acknowledgement for all else that has arrived meanwhile.
 */
#include "model/transport/qp.h"
#include "model/transport/train.h"

static struct reply *reply_at(struct model_qp *qp, uint32_t counter)
{
	return &qp->replies[counter % ARRAY_SIZE(qp->replies)];
}

void replies_acknowledge_unasked(struct model_qp *qp)
{
	qp->responder.ack_due = true;
	qp->responder.ack_syndrome = AETH_ACK;
	notes_write(qp, qp->responder.expected - 1);
	task_wake(&qp->answer_task);
}

void replies_acknowledge(struct model_qp *qp, uint8_t syndrome)
{
	replies_acknowledge_unasked(qp);
	qp->engine->model->answer_awaited = true;
	qp->responder.ack_syndrome = syndrome;
	if (unlikely(syndrome != AETH_ACK) && qp->responder.note)
		notes_write_nak(qp, syndrome);
}

uint8_t replies_not_ready(struct model_qp *qp)
{
	qp->engine->model->counters.rnr_naks++;
	return AETH_KIND_RNR | prm_get(qpc, &qp->context, min_rnr_nak);
}

struct reply *replies_add(struct model_qp *qp, uint32_t psn, bool repeated)
{
	struct responder *responder = &qp->responder;
	struct reply *reply;

	while (repeated && responder->replies_queued != responder->replies_sent) {
		reply = reply_at(qp, responder->replies_queued - 1);
		if (psn_distance(reply->psn + reply->packets, psn) <= 0)
			break;
		responder->replies_queued--;
	}
	if (responder->replies_queued - responder->replies_sent == ARRAY_SIZE(qp->replies))
		return NULL;

	reply = reply_at(qp, responder->replies_queued++);
	*reply = (struct reply){ .psn = psn,
				 .msn = responder->msn + !repeated,
				 .repeated = repeated };
	notes_write(qp, responder->expected - 1);
	qp->engine->model->answer_awaited = true;
	task_wake(&qp->answer_task);
	return reply;
}

static always_inline void start_answer(const struct model_qp *qp, struct packet *packet,
				       uint8_t syndrome, uint32_t psn, uint32_t msn)
{
	packet_clear(packet);
	packet->opcode = qp->transport->service | OP_ACKNOWLEDGE;
	packet->epoch = qp->dc.epoch;
	packet->session = qp->dc.session;
	packet->pkey = qp_pkey(qp);
	packet->qpn = qp->remote_qpn;
	packet->psn = psn;
	packet->msn = msn;
	packet->syndrome = syndrome;
}

/* Ends a read that cannot go on. The requester asks again for all behind it, or gives up. */
static enum link_result abandon(struct model_qp *qp, struct packet *packet, enum mmu_status status)
{
	struct responder *responder = &qp->responder;
	enum link_result result;

	start_answer(qp, packet, status == MMU_ABSENT ? replies_not_ready(qp) : AETH_NAK_ACCESS,
		     packet->psn, packet->msn);
	if (status == MMU_DENIED)
		responder_break(qp, PRM_EVENT_TYPE_WQ_ACCESS_ERROR);
	result = link_send(qp->engine, &qp->path, packet);
	if (result == LINK_SENT) {
		responder->replies_sent = responder->replies_queued;
		responder->ack_due = false;
	}
	return result;
}

static enum mmu_status read_payload(struct model_qp *qp, const struct reply *reply,
				    struct packet *packet)
{
	static const uint8_t opcodes[] = { OP_READ_RESPONSE_MIDDLE, OP_READ_RESPONSE_FIRST,
					   OP_READ_RESPONSE_LAST, OP_READ_RESPONSE_ONLY };
	uint32_t offset = reply->sent << qp->log_mtu;
	struct mmu_client client = qp->client;
	struct mmu_access access = { &client, MMU_REMOTE_READ, &reply->source, offset,
				     min_u64(reply->source.length - offset, qp_mtu(qp)) };
	enum mmu_status status;

	if (unlikely(page_fault_failed(qp, FAULT_SERVE, packet->psn)))
		return MMU_DENIED;
	if (unlikely(qp_waits_for_page(qp, FAULT_SERVE)))
		return MMU_ABSENT;
	client.pd = reply->pd;
	packet->opcode = qp->transport->service |
			 opcodes[(reply->sent == 0) | (reply->sent + 1 == reply->packets) << 1];
	packet->length = access.length;
	status = mmu_gather(&qp->engine->mmu, &access, &packet->payload);
	if (unlikely(status == MMU_ABSENT && !page_fault_in_rdma(qp, packet->psn, &access)))
		return MMU_DENIED;
	return status;
}

static enum link_result send_reply(struct model_qp *qp, struct reply *reply)
{
	enum mmu_status status = MMU_OK;
	enum link_result result;
	struct packet packet;

	start_answer(qp, &packet, AETH_ACK, reply->psn + reply->sent, reply->msn);
	if (reply->atomic) {
		packet.opcode = qp->transport->service | OP_ATOMIC_ACKNOWLEDGE;
		packet.operand = reply->source.address;
	} else {
		status = read_payload(qp, reply, &packet);
	}
	if (unlikely(status != MMU_OK))
		return abandon(qp, &packet, status);

	result = link_send(qp->engine, &qp->path, &packet);
	if (unlikely(result == LINK_UNREADABLE))
		return abandon(qp, &packet, MMU_DENIED);
	if (result == LINK_SENT && ++reply->sent == reply->packets)
		qp->responder.replies_sent++;
	return result;
}

/* Sends up to @most middle packets of the answer to a read, and gives how many. */
static uint32_t send_train(struct model_qp *qp, struct reply *reply, uint32_t most)
{
	struct mmu_client client = qp->client;
	const uint32_t longest = train_longest(qp->engine, &qp->path, qp->log_mtu);
	uint32_t count = min_u64(min_u64(reply->packets - reply->sent - 1, most), longest);
	struct mmu_access access = { &client, MMU_REMOTE_READ, &reply->source,
				     reply->sent << qp->log_mtu, count << qp->log_mtu };
	struct packet train;
	void *payload = NULL;

	if (count < 2 || qp->faults[FAULT_SERVE].state != FAULT_NONE)
		return 0;
	client.pd = reply->pd;
	start_answer(qp, &train, AETH_ACK, reply->psn + reply->sent, reply->msn);
	train.opcode = qp->transport->service | OP_READ_RESPONSE_MIDDLE;
	train.length = align_down(mmu_span(&qp->engine->mmu, &access, &payload), qp_mtu(qp));
	train.payload = payload;
	count = train_send(qp->engine, &qp->path, &train, qp->log_mtu);
	reply->sent += count;
	return count;
}

static enum task_result send_replies(struct model_qp *qp)
{
	struct responder *responder = &qp->responder;
	struct packet packet;

	for (unsigned int budget = TURN_LENGTH;
	     responder->replies_sent != responder->replies_queued;) {
		struct reply *reply = reply_at(qp, responder->replies_sent);
		uint32_t count;

		if (!budget)
			return TASK_BUSY;
		count = reply->sent ? send_train(qp, reply, train_packets(budget, qp->log_mtu)) : 0;
		if (!count && send_reply(qp, reply) != LINK_SENT)
			return TASK_CONGESTED;
		budget -= count ? train_cost(count, qp->log_mtu) : 1;
	}
	if (!responder->ack_due) {
		notes_clear(qp);
		return TASK_IDLE;
	}

	/* An ACK names the last packet that was executed, and a NAK the first that was not. */
	start_answer(qp, &packet, responder->ack_syndrome,
		     responder->expected - (responder->ack_syndrome == AETH_ACK), responder->msn);
	if (link_send(qp->engine, &qp->path, &packet) != LINK_SENT)
		return TASK_CONGESTED;
	responder->ack_due = false;
	notes_clear(qp);
	return TASK_IDLE;
}

enum task_result replies_run(struct task *task)
{
	struct model_qp *qp = container_of(task, struct model_qp, answer_task);
	enum task_result result = send_replies(qp);

	if (unlikely(qp->responder.failed) && result == TASK_IDLE)
		model_qp_fail(qp);
	return result;
}
