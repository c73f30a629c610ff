/* SPDX-License-Identifier: MIT */
/*
 * The requester: fetches WQEs in order, and sends their packets as far as the window allows. To
 * send again, the completer only moves the next PSN back; each WQE is then read once more.
 */
#include "model/transport/qp.h"
#include "model/transport/train.h"
#include "prm/print.h"

#define FENCE_MASK (7 << 5)

/* How often a long message asks for an acknowledgement, as a share of the window. */
#define ACKS_PER_WINDOW 4

enum send_step {
	STEP_DONE,
	STEP_WAIT, /* whatever ends the wait wakes the task */
	STEP_CONGESTED,
};

void requester_mark_failed(struct model_qp *qp, struct flight *flight, uint8_t syndrome)
{
	if (!flight->syndrome)
		model_qp_trace_failure(qp, flight->operation->name, flight->index, syndrome);
	flight->syndrome = syndrome;
	flight->vendor_syndrome = vendor_syndrome_of_send(qp, flight);
	task_wake(&qp->sq.task);
}

/* One packet is checked as it is read, and a read or an atomic when its response is written. */
static bool keys_allow(struct model_qp *qp, const struct flight *flight,
		       const struct model_wqe *wqe)
{
	struct mmu_access access = { &qp->client, MMU_LOCAL_READ, wqe->segments, 0, wqe->length };

	return flight->packets <= 1 || operation_fetches(wqe->operation) ||
	       mmu_allows(&qp->engine->mmu, &access);
}

static struct flight *admit(struct model_qp *qp, struct model_wqe *wqe)
{
	struct requester *requester = &qp->requester;
	struct flight *flight = qp_flight(qp, requester->newest++);
	uint8_t syndrome = model_wqe_fetch(qp, qp->sq.fetched, wqe);

	*flight = (struct flight){ .operation = wqe->operation,
				   .psn = requester->assigned,
				   .length = wqe->length,
				   .index = qp->sq.fetched,
				   .flags = prm_get(wqe_ctrl, &wqe->control, fm_ce_se),
				   .fetches_before = requester->fetches };
	send_ring_advance(&qp->sq, &wqe->control);
	qp->engine->model->counters.wqes++;
	if (card_traces(qp->engine->model) && !syndrome)
		prm_trace_send("model", wqe->bytes, wqe_blocks(&wqe->control), 0,
			       qp->transport->address_size);

	if (!syndrome && wqe->operation->kind) {
		flight->packets = packets_in(wqe->length, qp->log_mtu);
		requester->assigned += flight->packets;
		requester->fetches += operation_fetches(wqe->operation);
		if (unlikely(!keys_allow(qp, flight, wqe)))
			syndrome = PRM_CQE_SYNDROME_LOCAL_PROT_ERR;
	}
	if (unlikely(syndrome))
		requester_mark_failed(qp, flight, syndrome);
	return flight;
}

bool requester_refetch(struct model_qp *qp, struct flight *flight, struct model_wqe *wqe)
{
	uint8_t syndrome = model_wqe_fetch(qp, flight->index, wqe);

	if (unlikely(!syndrome &&
		     (wqe->operation != flight->operation || wqe->length != flight->length))) {
		(void)violation(qp->engine, "WQE %u of QP %#x was changed before its completion",
				flight->index, qp->owner.number);
		syndrome = PRM_CQE_SYNDROME_LOCAL_QP_OP_ERR;
	}
	if (unlikely(syndrome))
		requester_mark_failed(qp, flight, syndrome);
	return !syndrome;
}

static uint32_t window_room(const struct requester *requester)
{
	uint32_t unacknowledged = requester->next - requester->acked;

	return requester->window - min_u64(requester->window, unacknowledged);
}

/*
 * Failures and work that sends nothing wait for all before them, which may yet have to be sent
 * again under the keys as they were.
 */
static always_inline bool may_proceed(struct model_qp *qp, const struct flight *flight)
{
	const struct flight *oldest = qp_flight(qp, qp->requester.oldest);
	uint8_t fetching = flight->fetches_before - oldest->fetches_before;

	if (flight->syndrome || !flight->packets)
		return flight == oldest;
	if (fetching && (flight->flags & FENCE_MASK) >= PRM_FENCE_MODE_FENCE)
		return false;
	if (operation_fetches(flight->operation) &&
	    fetching >> prm_get(qpc, &qp->context, log_sra_max))
		return false;
	return window_room(&qp->requester);
}

/* The flight to work on, with its WQE unless it has failed; NULL if there is none for now. */
static struct flight *next_flight(struct model_qp *qp, struct model_wqe *wqe)
{
	struct requester *requester = &qp->requester;
	struct flight *flight = qp_flight(qp, requester->oldest);

	if (unlikely(requester->oldest != requester->newest && flight->syndrome))
		return flight;
	if (unlikely(requester->rnr_waiting || qp_waits_for_page(qp, FAULT_GATHER) ||
		     qp_waits_for_page(qp, FAULT_RESULT)))
		return NULL;

	if (requester->current != requester->newest) {
		flight = qp_flight(qp, requester->current);
		return may_proceed(qp, flight) && requester_refetch(qp, flight, wqe) ? flight
										     : NULL;
	}
	if (qp->sq.fetched == qp->sq.posted ||
	    requester->newest - requester->oldest > qp->flight_mask)
		return NULL;
	flight = admit(qp, wqe);
	return may_proceed(qp, flight) ? flight : NULL;
}

static never_inline void run_umr(struct model_qp *qp, struct flight *flight,
				 const struct model_wqe *wqe)
{
	if (qp->client.any_pd && !(flight->flags & FENCE_MASK))
		card_violation(qp->engine->model, "the UMR in WQE %u of QP %#x has no fence",
			       flight->index, qp->owner.number);
	if (!mmu_run_umr(&qp->engine->mmu, &qp->client, wqe->bytes, wqe->size))
		requester_mark_failed(qp, flight, PRM_CQE_SYNDROME_MW_BIND_ERR);
}

/* What all packets of a message share. */
static always_inline void start_message(const struct model_qp *qp, const struct model_wqe *wqe,
					struct packet *packet)
{
	packet_clear(packet);
	packet->pkey = qp_pkey(qp);
	packet->qpn = qp->remote_qpn;
	packet->immediate = prm_get(wqe_ctrl, &wqe->control, imm);
	packet->dma_length = wqe->length;
	if (wqe->operation->kind != IS_SEND) {
		packet->address = prm_get64(wqe_raddr, wqe->remote, raddr);
		packet->rkey = prm_get(wqe_raddr, wqe->remote, rkey);
	}
	if (wqe->operation->kind == IS_ATOMIC) {
		packet->operand = prm_get64(wqe_atomic, wqe->atomic, swap_add);
		packet->compare = prm_get64(wqe_atomic, wqe->atomic, compare);
		packet->payload = wqe->atomic;
		packet->length = masked_operands(wqe->operation->packets[3]) * wqe->word_size;
	}
	if (unlikely(qp->transport->add_headers))
		qp->transport->add_headers(qp, wqe, packet);
}

/* Sends the packet with the next PSN, which takes up @psns of them. */
static always_inline enum send_step transmit(struct model_qp *qp, struct flight *flight,
					     const struct path *path, struct packet *packet,
					     uint32_t psns)
{
	struct requester *requester = &qp->requester;
	const bool first_to_ask = !qp_awaits_answer(qp);
	enum link_result result;

	if (qp_is_paced(qp)) {
		if (!pacer_admits(qp, psns)) {
			pacer_wait(qp, psns);
			return STEP_WAIT;
		}
		packet->ack_request |= !pacer_admits(qp, psns + 1);
	}
	packet->psn = requester->next;
	result = link_send(qp->engine, path, packet);
	if (unlikely(result == LINK_UNREADABLE)) {
		requester_mark_failed(qp, flight, PRM_CQE_SYNDROME_LOCAL_PROT_ERR);
		return STEP_WAIT;
	}
	if (likely(result == LINK_SENT)) {
		if (qp_is_paced(qp))
			pacer_charge(qp, psns);
		if (unlikely(requester->next != requester->sent))
			qp->engine->model->counters.retransmissions++;
		requester->next += psns;
		if ((int32_t)(requester->next - requester->sent) > 0)
			requester->sent = requester->next;
		if (requester->next == flight->psn + flight->packets)
			requester->current++;
		if (!qp->transport->reliable)
			requester->acked = requester->next;
	}

	/* The time-out runs from when the first packet that asks for an answer has left. */
	if (result == LINK_SENT && packet->ack_request) {
		if (first_to_ask)
			completer_restart_timer(qp);
		if ((int32_t)(requester->next - requester->asked) > 0)
			requester->asked = requester->next;
	}
	if (!timer_running(&qp->timer) && qp->transport->reliable)
		completer_restart_timer(qp);
	return result == LINK_SENT ? STEP_DONE : STEP_CONGESTED;
}

/*
 * Nothing paces the answer to a read but the size of the request. A long one is therefore asked
 * for piece by piece on a link that does not push back, and on any link once part of it was lost.
 * The pieces have fixed bounds, so that one asked for again never reaches beyond the first request.
 */
static never_inline enum send_step send_request(struct model_qp *qp, struct flight *flight,
						const struct model_wqe *wqe)
{
	const struct requester *requester = &qp->requester;
	uint32_t done = requester->next - flight->psn, psns = flight->packets - done;
	uint32_t offset = done << qp->log_mtu;
	struct packet packet;

	if (!done && requester->next == requester->sent)
		flight->piece = qp_is_paced(qp) ? min_u64(requester->max_window, pacer_share(qp))
						: requester->max_window;
	if (done || qp_is_paced(qp)) {
		psns = min_u64(psns, flight->piece - done % flight->piece);
		if (requester->next != requester->acked && (done || psns > window_room(requester)))
			return STEP_WAIT;
	}
	start_message(qp, wqe, &packet);
	packet.opcode = qp->transport->service | wqe->operation->packets[3];
	packet.ack_request = true;
	packet.address += offset;
	packet.dma_length = min_u64(flight->length - offset, (uint64_t)psns << qp->log_mtu);
	return transmit(qp, flight, &qp->path, &packet, psns);
}

static bool wants_ack(const struct model_qp *qp, uint32_t position, bool last)
{
	const struct requester *requester = &qp->requester;
	uint32_t interval = 1U << log2_down(requester->window / ACKS_PER_WINDOW | 1);

	return qp->transport->reliable &&
	       (last || !((position + 1) & (interval - 1)) || window_room(requester) == 1);
}

static enum send_step send_data(struct model_qp *qp, struct flight *flight,
				const struct model_wqe *wqe, const struct path *path,
				struct packet *packet, bool ends_turn)
{
	uint32_t position = qp->requester.next - flight->psn, offset = position << qp->log_mtu;
	bool last = position + 1 == flight->packets;
	struct mmu_access access = { &qp->client, MMU_LOCAL_READ, wqe->segments, offset,
				     last ? flight->length - offset : qp_mtu(qp) };
	enum mmu_status status = mmu_gather(&qp->engine->mmu, &access, &packet->payload);

	if (unlikely(status != MMU_OK)) {
		if (status == MMU_DENIED ||
		    !page_fault_in_send(qp, FAULT_GATHER, flight, qp->requester.next, &access))
			requester_mark_failed(qp, flight, PRM_CQE_SYNDROME_LOCAL_PROT_ERR);
		return STEP_WAIT;
	}
	packet->opcode =
		qp->transport->service | wqe->operation->packets[(position == 0) | last << 1];
	packet->length = access.length;
	packet->ack_request = wants_ack(qp, position, last || (ends_turn && qp_is_paced(qp)));
	packet->unasked = last && !(flight->flags & PRM_WQE_CTRL_CQ_UPDATE) &&
			  link_has_only_models(qp->engine) && !qp->dc.session;
	packet->solicited = last && (flight->flags & PRM_WQE_CTRL_SOLICITED) &&
			    (packet_traits[packet->opcode] & (IS_SEND | HAS_IMMEDIATE));
	return transmit(qp, flight, path, packet, 1);
}

/* Sends up to @most middle packets, and leaves room in the window for one more. Gives how many. */
static uint32_t send_train(struct model_qp *qp, const struct flight *flight,
			   const struct model_wqe *wqe, struct packet *train, uint32_t most)
{
	struct requester *requester = &qp->requester;
	uint32_t position = requester->next - flight->psn;
	uint32_t count =
		min_u64(min_u64(flight->packets - position, window_room(requester)) - 1, most);
	struct mmu_access access = { &qp->client, MMU_LOCAL_READ, wqe->segments,
				     position << qp->log_mtu, count << qp->log_mtu };
	void *payload = NULL;

	if (count < 2 || requester->next != requester->sent)
		return 0;
	train->length = align_down(mmu_span(&qp->engine->mmu, &access, &payload), qp_mtu(qp));
	train->payload = payload;
	train->opcode = qp->transport->service | wqe->operation->packets[0];
	train->psn = requester->next;
	train->ack_request = false;
	count = train_send(qp->engine, &qp->path, train, qp->log_mtu);

	requester->next += count;
	requester->sent = requester->next;
	if (!qp->transport->reliable)
		requester->acked = requester->next;
	return count;
}

/* Leaves one packet of the turn's budget. True if any went. */
static never_inline bool send_trains(struct model_qp *qp, const struct flight *flight,
				     const struct model_wqe *wqe, struct packet *train,
				     unsigned int *budget)
{
	const uint32_t longest = train_longest(qp->engine, &qp->path, qp->log_mtu);
	bool sent = false;

	for (uint32_t count; longest > 1 && *budget > 1; sent = true) {
		count = send_train(qp, flight, wqe, train,
				   min_u64(longest, train_packets(*budget - 1, qp->log_mtu)));
		if (!count)
			break;
		*budget -= train_cost(count, qp->log_mtu);
	}
	return sent;
}

static enum send_step send_message(struct model_qp *qp, struct flight *flight,
				   const struct model_wqe *wqe, unsigned int *budget)
{
	struct requester *requester = &qp->requester;
	uint32_t end = flight->psn + flight->packets;
	const struct path *path = &qp->path;
	struct path datagram_path;
	struct packet packet;
	enum send_step step;

	start_message(qp, wqe, &packet);
	if (qp->transport->single_packet) {
		path = &datagram_path;
		if (unlikely(!datagram_address(qp, wqe->address, &datagram_path, &packet))) {
			requester_mark_failed(qp, flight, PRM_CQE_SYNDROME_LOCAL_QP_OP_ERR);
			return STEP_WAIT;
		}
	}
	for (bool trains = true;;) {
		step = send_data(qp, flight, wqe, path, &packet, *budget == 1);
		if (step != STEP_DONE || requester->next == end || *budget == 1 ||
		    qp->state != PRM_QP_STATE_RTS || !window_room(requester))
			break;
		--*budget;
		trains = trains && send_trains(qp, flight, wqe, &packet, budget);
	}
	if (!qp->transport->reliable && requester->next == end)
		completer_retire(qp, NULL, 0);
	return step;
}

static enum send_step work_on(struct model_qp *qp, struct flight *flight,
			      const struct model_wqe *wqe, unsigned int *budget)
{
	if (likely(!flight->syndrome && flight->packets)) {
		if (unlikely(qp->transport->aim) && !qp->transport->aim(qp, flight, wqe))
			return STEP_WAIT;
		return operation_fetches(flight->operation) ? send_request(qp, flight, wqe)
							    : send_message(qp, flight, wqe, budget);
	}
	if (!flight->syndrome && flight->operation->opcode == PRM_OPCODE_UMR)
		run_umr(qp, flight, wqe);
	completer_retire(qp, NULL, 0);
	return STEP_DONE;
}

enum task_result requester_run(struct task *task)
{
	struct model_qp *qp = container_of(task, struct model_qp, sq.task);
	struct model_wqe wqe;

	for (unsigned int budget = TURN_LENGTH; qp->state == PRM_QP_STATE_RTS; budget--) {
		struct flight *flight;
		enum send_step step;

		if (!budget)
			return TASK_BUSY;
		flight = next_flight(qp, &wqe);
		if (!flight)
			return TASK_IDLE;
		step = work_on(qp, flight, &wqe, &budget);
		if (step != STEP_DONE)
			return step == STEP_CONGESTED ? TASK_CONGESTED : TASK_IDLE;
	}
	if (qp->state == PRM_QP_STATE_ERR || qp->state == PRM_QP_STATE_SQER)
		model_qp_flush(qp);
	return TASK_IDLE;
}
