/* SPDX-License-Identifier: MIT */
/*
 * Acknowledgements that outlast their sender. A card acknowledges whatever its program does next,
 * but the model ends with the program. So before the program can see a message arrive, the sender
 * must be sure to hear of it. There are two ways to that:
 *
 * - On the fabric, the responder leaves a note where the requester's card can read it. That does,
 *   if the answer is late or the responder's card has gone. It costs a store.
 * - On a network, completions are held back until the acknowledgements have been sent.
 */
#include <stdatomic.h>
#include <string.h>

#include "model/transport/qp.h"

/* From the top: MODEL_NOTE_ANSWERING, this bit, a fatal NAK, a port, a QP and a PSN. */
#define NOTE_VALID (UINT64_C(1) << 62)
#define NOTE_NAK_SHIFT 60
#define NOTE_NAK_MASK 3U
#define NOTE_PORT_SHIFT 44
#define NOTE_QPN_MASK ((1U << (NOTE_PORT_SHIFT - PSN_BITS)) - 1)
#define NOTE_ADDRESSEE (((UINT64_C(1) << NOTE_NAK_SHIFT) - 1) & ~(uint64_t)PSN_MASK)

/* How many turns a responder gets to finish the reads that an acknowledgement waits behind. */
#define TURNS_BEFORE_RECEIPT 8

/* On the fabric, a MAC ends in the card's LID. */
static uint16_t peer_port(const struct model_qp *qp)
{
	const struct model_route *route = &qp->path.route;

	if (qp->engine->model->config.link == MODEL_LINK_IB)
		return route->dlid;
	return route->dmac[4] << 8 | route->dmac[5];
}

static uint64_t addressee(uint16_t port, uint32_t qpn)
{
	return (uint64_t)port << NOTE_PORT_SHIFT | (uint64_t)(qpn & NOTE_QPN_MASK) << PSN_BITS;
}

void notes_open(struct model_qp *qp)
{
	const struct model *model = qp->engine->model;

	if (!model->ops->note || !qp->transport->reliable || qp->path.own)
		return;
	qp->responder.note = model->ops->note(model->opaque, qp->owner.number);
	qp->responder.note_head =
		MODEL_NOTE_ANSWERING | NOTE_VALID | addressee(peer_port(qp), qp->remote_qpn);
	if (qp->responder.note)
		atomic_store(qp->responder.note, 0);
}

/* Without its top bits a note stands for no answer, but still says how far the QP has got. */
void notes_clear(struct model_qp *qp)
{
	const struct responder *responder = &qp->responder;

	if (responder->note)
		atomic_store_explicit(responder->note,
				      (responder->note_head & NOTE_ADDRESSEE) |
					      ((responder->expected - 1) & PSN_MASK),
				      memory_order_release);
}

void notes_write_nak(struct model_qp *qp, uint8_t syndrome)
{
	const struct responder *responder = &qp->responder;
	const unsigned int code = syndrome - AETH_NAK_SEQUENCE;

	if (code && code <= NOTE_NAK_MASK)
		atomic_store(responder->note, responder->note_head |
						      (responder->expected & PSN_MASK) |
						      (uint64_t)code << NOTE_NAK_SHIFT);
}

void notes_close(struct model_qp *qp)
{
	if (qp->responder.note)
		atomic_fetch_and(qp->responder.note, ~MODEL_NOTE_ANSWERING);
}

void engine_halt(struct model *model)
{
	struct engine *engine = model->engine;
	struct queue_owner *owner;

	for (uint32_t number = 0; (owner = table_next(&engine->owners.table, &number)); number++)
		if (owner->type == &model_qp_type)
			notes_close(container_of(owner, struct model_qp, owner));
}

bool notes_take(struct model_qp *qp, uint64_t note)
{
	const struct model *model = qp->engine->model;
	const unsigned int nak = note >> NOTE_NAK_SHIFT & NOTE_NAK_MASK;
	const struct packet packet = { .opcode = OP_ACKNOWLEDGE,
				       .psn = note & PSN_MASK,
				       .syndrome = nak ? AETH_NAK_SEQUENCE + nak : AETH_ACK };
	const uint32_t before = qp->requester.acked;

	if (!(note & NOTE_VALID) || !model->port.active ||
	    (note & NOTE_ADDRESSEE) != addressee(model->config.lid, qp->owner.number) ||
	    (uint32_t)psn_distance(packet.psn, before) >= qp->requester.sent - before)
		return false;
	completer_receive(qp, &packet);
	return qp->requester.acked != before || qp->state != PRM_QP_STATE_RTS;
}

/*
 * The answer to an unsignalled request may come after the peer's program has replied to it. A
 * program that has had the reply, and ends the connection, must not see that request flushed.
 */
void notes_catch_up(struct model_qp *qp)
{
	const struct model *model = qp->engine->model;
	const struct requester *requester = &qp->requester;
	struct model_inquiry inquiry = { 0 };

	if (!qp->responder.note_head || qp->state != PRM_QP_STATE_RTS ||
	    requester->acked == requester->sent)
		return;
	model->ops->in_transit(model->opaque, &qp->path.route, qp->remote_qpn, &inquiry);
	while (requester->oldest != requester->newest) {
		const struct flight *flight = qp_flight(qp, requester->oldest);
		const uint32_t last = flight->psn + flight->packets - 1;
		const bool refused = inquiry.note >> NOTE_NAK_SHIFT & NOTE_NAK_MASK;

		if (flight->flags & PRM_WQE_CTRL_CQ_UPDATE ||
		    operation_fetches(flight->operation) ||
		    psn_distance(inquiry.note & PSN_MASK, last) < refused ||
		    !notes_take(qp,
				NOTE_VALID | (inquiry.note & NOTE_ADDRESSEE) | (last & PSN_MASK)))
			return;
	}
}

void engine_peer_departed(struct model *model, uint16_t lid, const _Atomic uint64_t *notes,
			  size_t count)
{
	for (size_t qpn = 0; qpn < count; qpn++) {
		const uint64_t note = atomic_load(&notes[qpn]);
		struct model_qp *qp = qp_find(model->engine, note >> PSN_BITS & NOTE_QPN_MASK);

		/* A DC initiator knows its target's number, but not its connection's. */
		if (qp && qp->transport->reliable && peer_port(qp) == lid &&
		    (qp->remote_qpn == qpn || qp->dc.session))
			notes_take(qp, note);
	}
}

void receipts_hold(struct model_qp *qp, const struct prm_cqe *cqe, const void *data,
		   uint32_t length)
{
	struct link *link = qp->engine->link;
	struct receipt *receipt = &link->receipts[link->receipt_count++];

	qp->engine->model->holds_receipts = true;
	receipt->qp = qp;
	receipt->cq = qp->receive_cq;
	receipt->cqe = *cqe;
	prm_set(cqe, &receipt->cqe, qpn, qp_visible_number(qp));
	prm_set(cqe, &receipt->cqe, srqn_uidx, qp->owner.user_index);
	receipt->length = length;
	if (length)
		memcpy(receipt->data, data, length);
}

void engine_release_receipts(struct model *model)
{
	struct link *link = model->engine->link;
	struct receipt *end = link->receipts + link->receipt_count;

	for (struct receipt *receipt = link->receipts; receipt < end; receipt++)
		for (int turn = 0; turn < TURNS_BEFORE_RECEIPT && receipt->qp->responder.ack_due;
		     turn++)
			replies_run(&receipt->qp->answer_task);
	model->ops->flush(model->opaque);
	for (struct receipt *receipt = link->receipts; receipt < end; receipt++)
		owner_post(&receipt->qp->owner, receipt->cq, &receipt->cqe, receipt->data,
			   receipt->length);
	link->receipt_count = 0;
	model->holds_receipts = false;
}
