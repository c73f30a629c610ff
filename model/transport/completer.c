/* SPDX-License-Identifier: MIT */
/*
 * The completer: acknowledgements, read data and time-outs, and the send completions that follow
 * from them. Lost packets are sent again from the oldest on.
 */
#include <inttypes.h>

#include "model/transport/dc.h"

#define SMALLEST_WINDOW 8
#define FIRST_WINDOW 32
#define ENDLESS_RNR_RETRIES 7

/* Time-outs are 4.096 us times a power of two. As on a ConnectX, the wire's have a floor. */
#define TIMEOUT_UNIT UINT64_C(4096)
#define LOWEST_WIRE_TIMEOUT 16

/* On a lossy link, packets are also sent again early, at intervals that double, using no retry. */
#define FIRST_PROBE_LOOPED (100 * NS_PER_US)
#define FIRST_PROBE_WIRE (2 * NS_PER_MS)

/* An answer that is only late is looked for at intervals that double too. */
#define FIRST_RECHECK (4 * NS_PER_MS)
#define LAST_RECHECK (500 * NS_PER_MS)

static uint64_t now(const struct model_qp *qp)
{
	return qp->engine->model->now;
}

static bool has_flights(const struct model_qp *qp)
{
	return qp->requester.oldest != qp->requester.newest;
}

static struct flight *oldest(struct model_qp *qp)
{
	return qp_flight(qp, qp->requester.oldest);
}

static void renew_retries(struct model_qp *qp)
{
	qp->requester.retries = prm_get(qpc, &qp->context, retry_count);
	qp->requester.rnr_retries = prm_get(qpc, &qp->context, rnr_retry);
}

void completer_fit_path(struct model_qp *qp)
{
	struct requester *requester = &qp->requester;
	uint32_t link_window = qp->engine->model->config.window;

	if (qp_is_paced(qp))
		pacer_settle(qp, 0);
	requester->account = (struct pacer_account){ 0 };
	if (link_window && qp->transport->reliable && !qp->path.own)
		pacer_enrol(qp);
	requester->max_window = 1U << LOG_MAX_WINDOW;
	if (qp_is_paced(qp))
		requester->max_window = min_u64(requester->max_window, link_window);
	else if (qp->engine->model->config.longest_train && !qp->path.own)
		requester->max_window *= MMU_MAX_COPY >> qp->log_mtu;
	requester->window = min_u64(FIRST_WINDOW, requester->max_window);
}

void completer_start(struct model_qp *qp)
{
	struct requester *requester = &qp->requester;

	requester->acked = prm_get(qpc, &qp->context, next_send_psn);
	requester->next = requester->acked;
	requester->sent = requester->acked;
	requester->assigned = requester->acked;
	requester->asked = requester->acked;
	completer_fit_path(qp);
	renew_retries(qp);
	task_wake(&qp->sq.task);
}

static void post(struct model_qp *qp, const struct flight *flight, const void *data,
		 uint32_t length)
{
	struct prm_cqe cqe = { 0 };

	prm_set(cqe, &cqe, opcode, flight->syndrome ? PRM_CQE_REQ_ERR : PRM_CQE_REQ);
	prm_set(cqe, &cqe, syndrome, flight->syndrome);
	if (unlikely(flight->syndrome))
		prm_set(cqe, &cqe, vendor_err_synd,
			flight->syndrome == PRM_CQE_SYNDROME_WR_FLUSH_ERR
				? vendor_syndrome(flight->syndrome)
				: flight->vendor_syndrome);
	prm_set(cqe, &cqe, wqe_opcode, flight->operation->opcode);
	prm_set(cqe, &cqe, wqe_counter, flight->index);
	prm_set(cqe, &cqe, byte_cnt, flight->length);
	model_qp_complete(qp, qp->sq.cq, &cqe, data, length);
}

void completer_retire(struct model_qp *qp, const void *data, uint32_t length)
{
	struct requester *requester = &qp->requester;
	const struct flight *flight = oldest(qp);

	if (requester->current == requester->oldest)
		requester->current++;
	requester->oldest++;
	qp->sq.retired = has_flights(qp) ? oldest(qp)->index : qp->sq.fetched;
	if (flight->syndrome || (flight->flags & PRM_WQE_CTRL_CQ_UPDATE))
		post(qp, flight, data, length);
	if (likely(!flight->syndrome))
		return;

	if (qp->transport->reliable)
		model_qp_fail(qp);
	else if (qp->state == PRM_QP_STATE_RTS)
		qp->state = PRM_QP_STATE_SQER;
}

void completer_flush(struct model_qp *qp)
{
	struct requester *requester = &qp->requester;
	struct model_wqe wqe;

	for (; has_flights(qp); requester->oldest++) {
		oldest(qp)->syndrome = PRM_CQE_SYNDROME_WR_FLUSH_ERR;
		post(qp, oldest(qp), NULL, 0);
	}
	while (qp->sq.fetched != qp->sq.posted) {
		struct flight flight = { .index = qp->sq.fetched,
					 .syndrome = PRM_CQE_SYNDROME_WR_FLUSH_ERR };

		model_wqe_fetch_control(qp, flight.index, &wqe);
		flight.operation = wqe.operation;
		post(qp, &flight, NULL, 0);
		send_ring_advance(&qp->sq, &wqe.control);
	}
	qp->sq.retired = qp->sq.fetched;
	requester->current = requester->newest;
	requester->acked = requester->sent;
	requester->next = requester->sent;
	requester->assigned = requester->sent;
}

static void fail_oldest(struct model_qp *qp, uint8_t syndrome)
{
	requester_mark_failed(qp, oldest(qp), syndrome);
	completer_retire(qp, NULL, 0);
}

static void start_timer(struct model_qp *qp)
{
	const struct requester *requester = &qp->requester;
	uint64_t probe =
		requester->probe_interval ? now(qp) + requester->probe_interval : TIME_NEVER;

	timer_start(&qp->engine->timers, &qp->timer, min_u64(requester->deadline, probe));
}

static uint64_t first_wire_probe(const struct model_qp *qp)
{
	return max_u64(FIRST_PROBE_WIRE, qp_is_paced(qp) ? pacer_patience(qp) : 0);
}

void completer_restart_timer(struct model_qp *qp)
{
	struct requester *requester = &qp->requester;
	unsigned int exponent =
		prm_get(ads, prm_child(qpc, &qp->context, primary_address_path), ack_timeout);
	bool loops = qp->path.own;

	if (requester->rnr_waiting || qp->state != PRM_QP_STATE_RTS)
		return;
	if (!exponent || !has_flights(qp)) {
		timer_stop(&qp->timer);
		return;
	}
	if (!loops)
		exponent = max_u64(exponent, LOWEST_WIRE_TIMEOUT);
	requester->deadline = now(qp) + (TIMEOUT_UNIT << exponent);
	requester->probe_interval = 0;
	requester->inquiry.card = 0;
	if (link_is_lossy(qp->engine) && prm_get(qpc, &qp->context, retry_count))
		requester->probe_interval = loops ? FIRST_PROBE_LOOPED : first_wire_probe(qp);
	start_timer(qp);
}

static void go_back(struct model_qp *qp)
{
	struct requester *requester = &qp->requester;

	requester->next = requester->acked;
	requester->current = requester->oldest;
	requester->resending = true;
	task_wake(&qp->sq.task);
	if (qp_is_paced(qp))
		pacer_settle(qp, 0);
}

/* The same, when no answer to what was sent is expected any more. */
static void start_over(struct model_qp *qp)
{
	qp->requester.asked = qp->requester.acked;
	go_back(qp);
}

static void recover_from_loss(struct model_qp *qp)
{
	if (qp->requester.window > SMALLEST_WINDOW)
		qp->requester.window = max_u64(qp->requester.window / 2, SMALLEST_WINDOW);
	if (qp_is_paced(qp))
		pacer_note_loss(qp);
	link_note_loss(qp->engine);
	go_back(qp);
}

/* Time spent in the card's own queues, or waiting for a page, is not the peer's silence. */
static bool delay_is_ours(struct model_qp *qp)
{
	const struct model_qp *peer =
		qp->dc.session ? dct_connection_of(qp) : qp_find(qp->engine, qp->remote_qpn);

	if (qp_waits_for_page(qp, FAULT_GATHER) || qp_waits_for_page(qp, FAULT_RESULT))
		return true;
	if (!qp->path.own)
		return !qp_awaits_answer(qp) && !list_empty(&qp->sq.task.link);
	return qp->requester.next == qp->requester.acked ||
	       (peer && peer->remote_qpn == qp->owner.number &&
		!list_empty(&peer->answer_task.link)) ||
	       (!list_empty(&qp->sq.task.link) && !qp->requester.resending);
}

/*
 * A card answers at once, but the peer's model shares a CPU with its program, and may be far
 * behind. Where the wire can tell, nothing counts as lost while it is only waiting in a queue.
 */
static bool answer_may_come(struct model_qp *qp)
{
	const struct model *model = qp->engine->model;
	struct requester *requester = &qp->requester;
	struct model_inquiry *inquiry = &requester->inquiry;

	if (!model->ops->in_transit || qp->path.own)
		return false;
	if (!inquiry->card)
		inquiry->note = 0;
	if (!model->ops->in_transit(model->opaque, &qp->path.route, qp->remote_qpn, inquiry)) {
		inquiry->card = 0;
		return notes_take(qp, inquiry->note);
	}
	requester->probe_interval =
		min_u64(max_u64(2 * requester->probe_interval, FIRST_RECHECK), LAST_RECHECK);
	timer_start(&qp->engine->timers, &qp->timer, now(qp) + requester->probe_interval);
	return true;
}

void completer_expire(struct model_qp *qp)
{
	struct requester *requester = &qp->requester;

	if (requester->rnr_waiting) {
		requester->rnr_waiting = false;
		task_wake(&qp->sq.task);
	} else if (!has_flights(qp) || delay_is_ours(qp)) {
		completer_restart_timer(qp);
	} else if (answer_may_come(qp)) {
		return;
	} else if (now(qp) < requester->deadline) {
		requester->probe_interval *= 2;
		if (qp_is_paced(qp))
			pacer_note_loss(qp);
		go_back(qp);
		start_timer(qp);
	} else if (requester->retries) {
		requester->retries--;
		requester->asked = requester->acked;
		recover_from_loss(qp);
		completer_restart_timer(qp);
	} else {
		mmu_explain(&qp->engine->mmu, "QP %#x did not answer PSN %#x in %u tries",
			    qp->remote_qpn, requester->acked & PSN_MASK,
			    prm_get(qpc, &qp->context, retry_count) + 1);
		fail_oldest(qp, PRM_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR);
	}
}

static void advance(struct requester *requester, uint32_t psn)
{
	requester->acked = psn;
	if ((int32_t)(psn - requester->next) > 0)
		requester->next = psn;
}

/* Takes all before @end as done. False if the answer to a read or an atomic is missing there. */
static bool acknowledge(struct model_qp *qp, uint32_t end)
{
	struct requester *requester = &qp->requester;

	while (requester->acked != end) {
		const struct flight *flight = oldest(qp);
		uint32_t left = flight->psn + flight->packets - requester->acked;

		if (qp->state != PRM_QP_STATE_RTS || flight->syndrome)
			return false;
		if (operation_fetches(flight->operation)) {
			if (!requester->resending)
				recover_from_loss(qp);
			return false;
		}
		advance(requester, requester->acked + min_u64(left, end - requester->acked));
		requester->resending = false;
		if (requester->acked == flight->psn + flight->packets)
			completer_retire(qp, NULL, 0);
	}
	return qp->state == PRM_QP_STATE_RTS;
}

static uint64_t rnr_delay(unsigned int code)
{
	/* From 20 us on, the delays go up by turns of 3/2 and 4/3. Code 0 follows code 31. */
	unsigned int step = code ? code : AETH_VALUE_MASK + 1;
	uint64_t tens = step == 1 ? 1 : (UINT64_C(2) + step % 2) << (step / 2 - 1);

	return tens * 10 * NS_PER_US;
}

static void wait_after_rnr(struct model_qp *qp, unsigned int code)
{
	struct requester *requester = &qp->requester;

	if (requester->rnr_waiting)
		return;
	if (!requester->rnr_retries) {
		mmu_explain(&qp->engine->mmu,
			    "QP %#x had no receive posted, or a page absent, in %u tries",
			    qp->remote_qpn, prm_get(qpc, &qp->context, rnr_retry) + 1);
		fail_oldest(qp, PRM_CQE_SYNDROME_RNR_RETRY_EXC_ERR);
		return;
	}
	if (requester->rnr_retries != ENDLESS_RNR_RETRIES)
		requester->rnr_retries--;
	requester->retries = prm_get(qpc, &qp->context, retry_count);
	requester->rnr_waiting = true;
	start_over(qp);
	timer_start(&qp->engine->timers, &qp->timer, now(qp) + rnr_delay(code));
}

static void take_nak(struct model_qp *qp, uint8_t nak)
{
	static const struct {
		uint8_t syndrome;
		const char *words;
	} fatal[] = {
		{ PRM_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR,
		  "does not allow the operation, or its length or alignment" },
		{ PRM_CQE_SYNDROME_REMOTE_ACCESS_ERR, "refuses the key, the range or the right" },
		{ PRM_CQE_SYNDROME_REMOTE_OP_ERR, "could not use its receive buffer" },
	};
	unsigned int row = nak - AETH_NAK_INVALID_REQUEST;

	if ((nak & AETH_KIND_MASK) == AETH_KIND_RNR) {
		wait_after_rnr(qp, nak & AETH_VALUE_MASK);
	} else if (nak == AETH_NAK_SEQUENCE) {
		recover_from_loss(qp);
	} else if (row < ARRAY_SIZE(fatal)) {
		mmu_explain(&qp->engine->mmu, "the peer, QP %#x, %s", qp->remote_qpn,
			    fatal[row].words);
		fail_oldest(qp, fatal[row].syndrome);
	} else {
		qp->engine->model->counters.rx_malformed++;
	}
}

static bool fits_cqe(const struct model_qp *qp, const struct flight *flight)
{
	unsigned int mode = prm_get(qpc, &qp->context, cs_req);
	uint32_t room = mode == PRM_REQ_SCAT_DATA64_CQE	  ? cq_data_room(qp->sq.cq)
			: mode == PRM_REQ_SCAT_DATA32_CQE ? CQE_SMALL_DATA
							  : 0;

	return flight->length <= room && (flight->flags & PRM_WQE_CTRL_CQ_UPDATE);
}

/* With no @data, the result travels in the CQE, and only the keys are checked. */
static bool place_result(struct model_qp *qp, struct flight *flight, const void *data,
			 uint32_t offset, uint32_t length)
{
	struct model_wqe wqe;
	struct mmu_access access = { &qp->client, MMU_LOCAL_WRITE, wqe.segments, offset, length };
	enum mmu_status status;

	if (!requester_refetch(qp, flight, &wqe))
		return false;
	if (data)
		status = mmu_scatter(&qp->engine->mmu, &access, data);
	else
		status = mmu_allows(&qp->engine->mmu, &access) ? MMU_OK : MMU_DENIED;
	if (status == MMU_DENIED ||
	    (status == MMU_ABSENT &&
	     !page_fault_in_send(qp, FAULT_RESULT, flight, qp->requester.acked, &access)))
		requester_mark_failed(qp, flight, PRM_CQE_SYNDROME_LOCAL_PROT_ERR);
	return status == MMU_OK;
}

/* The bytes that an atomic fetches. The driver chooses the order only of 8; 4 are big-endian. */
static uint64_t atomic_result(const struct model_qp *qp, uint64_t value, uint32_t length)
{
	const struct prm_atomic_caps *caps = &qp->engine->model->atomic_caps;

	if (length == sizeof(uint32_t))
		return htobe64(value << 32);
	return prm_get(atomic_caps, caps, atomic_req_8B_endianness_mode) ? value : htobe64(value);
}

static void take_result(struct model_qp *qp, const struct packet *packet)
{
	struct requester *requester = &qp->requester;
	struct flight *flight = oldest(qp);
	unsigned int kind = packet_traits[packet->opcode] & (IS_READ | IS_ATOMIC);
	uint32_t offset = (requester->acked - flight->psn) << qp->log_mtu;
	uint32_t length = min_u64(flight->length - offset, qp_mtu(qp));
	uint64_t original = kind == IS_ATOMIC ? atomic_result(qp, packet->operand, length) : 0;
	const void *data = kind == IS_ATOMIC ? &original : packet->payload;
	bool in_cqe = fits_cqe(qp, flight);

	if (unlikely(flight->syndrome))
		return;
	if (unlikely(kind != flight->operation->kind ||
		     (kind == IS_READ && packet->length != length))) {
		mmu_explain(&qp->engine->mmu, "the peer answers with opcode %#x and %u bytes",
			    packet->opcode, packet->length);
		fail_oldest(qp, PRM_CQE_SYNDROME_BAD_RESP_ERR);
		return;
	}
	if (!place_result(qp, flight, in_cqe ? NULL : data, offset, length))
		return;
	advance(requester, requester->acked + 1);
	requester->resending = false;
	if (requester->acked == flight->psn + flight->packets)
		completer_retire(qp, data, in_cqe ? length : 0);
}

static void note_progress(struct model_qp *qp)
{
	struct requester *requester = &qp->requester;

	requester->window = min_u64(requester->window + 1, requester->max_window);
	if (!qp_awaits_answer(qp))
		requester->asked = requester->acked;
	if (qp_is_paced(qp))
		pacer_note_answer(qp, requester->next - requester->acked);
	renew_retries(qp);
	completer_restart_timer(qp);
	if (requester->current != requester->newest || qp->sq.fetched != qp->sq.posted ||
	    (has_flights(qp) && oldest(qp)->syndrome))
		task_wake(&qp->sq.task);
}

void completer_receive(struct model_qp *qp, const struct packet *packet)
{
	struct model_counters *counters = &qp->engine->model->counters;
	struct requester *requester = &qp->requester;
	uint32_t before = requester->acked;
	int32_t ahead = psn_distance(packet->psn, before);
	bool bare = packet_operation(packet) == OP_ACKNOWLEDGE;
	bool positive = bare && (packet->syndrome & AETH_KIND_MASK) == AETH_KIND_ACK;
	bool caught_up;

	if (unlikely(ahead < 0)) {
		counters->rx_duplicates++;
		return;
	}
	if (unlikely(qp->state != PRM_QP_STATE_RTS ||
		     (uint32_t)ahead >= requester->sent - before)) {
		counters->rx_out_of_sequence++;
		return;
	}
	if (unlikely(qp_waits_for_page(qp, FAULT_RESULT)))
		return;

	caught_up = acknowledge(qp, before + ahead + positive);
	if (caught_up && !bare)
		take_result(qp, packet);
	if (requester->acked != before)
		note_progress(qp);
	else if (qp_is_paced(qp))
		pacer_note_answer(qp, requester->next - requester->acked);
	if (caught_up && bare && !positive)
		take_nak(qp, packet->syndrome);
}

/* Stops short of the end of the read, which belongs to its last packet. */
uint32_t completer_take_train(struct model_qp *qp, const struct packet *train)
{
	struct requester *requester = &qp->requester;
	struct flight *flight = oldest(qp);
	const uint32_t done = requester->acked - flight->psn;
	uint32_t count = train->length >> qp->log_mtu;
	struct model_wqe wqe;
	struct mmu_access access = { &qp->client, MMU_LOCAL_WRITE, wqe.segments,
				     done << qp->log_mtu, train->length };
	void *memory = NULL;

	if (qp->state != PRM_QP_STATE_RTS || qp->faults[FAULT_RESULT].state != FAULT_NONE ||
	    psn_distance(train->psn, requester->acked) ||
	    count >= requester->sent - requester->acked)
		return 0;
	if (flight->syndrome || flight->operation->kind != IS_READ ||
	    done + count >= flight->packets || !requester_refetch(qp, flight, &wqe))
		return 0;
	count = mmu_span(&qp->engine->mmu, &access, &memory) >> qp->log_mtu;
	if (!count || !guard_copy(memory, train->payload, (size_t)count << qp->log_mtu))
		return 0;
	advance(requester, requester->acked + count);
	requester->resending = false;
	note_progress(qp);
	return count;
}

void completer_resume(struct model_qp *qp, enum fault_stream stream)
{
	const struct requester *requester = &qp->requester;
	uint32_t psn = qp->faults[stream].psn;

	if (page_fault_failed(qp, stream, psn)) {
		for (uint32_t i = requester->oldest; i != requester->newest; i++) {
			struct flight *flight = qp_flight(qp, i);

			if (psn - flight->psn < flight->packets)
				requester_mark_failed(qp, flight, PRM_CQE_SYNDROME_LOCAL_PROT_ERR);
		}
	}
	if (stream == FAULT_RESULT)
		start_over(qp);
	if (qp->transport->reliable)
		completer_restart_timer(qp);
	task_wake(&qp->sq.task);
}
