/* SPDX-License-Identifier: MIT */
/*
 * A queue pair. Its requester turns WQEs into packets, and its completer turns the answers into
 * completions. Its responder executes a peer's requests, and queues the replies.
 */
#ifndef MODEL_TRANSPORT_QP_H
#define MODEL_TRANSPORT_QP_H

#include <stdatomic.h>

#include "model/queue/srq.h"
#include "model/transport/link.h"
#include "model/transport/transport.h"
#include "model/transport/wqe.h"

#define MAX_READS (1U << LOG_MAX_READS)

/* The most WQEs that a QP keeps unacknowledged, and the most packets of the largest MTU. */
#define LOG_MAX_WINDOW 7

/* A WQE in flight: fetched, and not yet complete. Its data segments stay in the ring. */
struct flight {
	const struct wqe_operation *operation;
	uint32_t psn, packets, length;
	uint16_t index;
	uint8_t flags; /* wqe_ctrl.fm_ce_se */
	uint8_t fetches_before; /* counts the QP's reads and atomics */
	uint8_t syndrome; /* if not 0, it fails when it has become the oldest */
	uint8_t vendor_syndrome;
	uint16_t piece; /* the most packets that each request of a long read asks for */
};

/* PSNs here run on through 32 bits: acked <= next <= sent <= assigned. */
struct requester {
	uint32_t oldest, current, newest; /* flights; the last is one past the end */
	uint32_t acked, next, sent, assigned;
	uint32_t window, max_window; /* unacknowledged packets */
	uint32_t asked; /* an answer has been asked for all before this, since it last went back */
	uint8_t fetches, retries, rnr_retries;
	bool rnr_waiting; /* for as long as an RNR NAK asked */
	bool resending; /* it has gone back to the oldest PSN, and made no progress since */
	uint64_t deadline, probe_interval;
	struct pacer_account account;
	struct model_inquiry inquiry;
};

/* The answer to a read or an atomic, not yet wholly sent. */
struct reply {
	struct mmu_segment source; /* an atomic keeps its result in the address */
	uint32_t psn, msn, packets, sent;
	uint32_t pd; /* of a read; under XRC each request has its own */
	bool atomic, repeated;
};

struct responder {
	uint32_t expected, msn;
	bool failed; /* and the QP enters the error state once its NAK is sent */
	bool established; /* the first packet has come */
	bool nak_sent; /* and the expected packet has not come since */
	uint32_t last_psn; /* of the latest packet that was no duplicate */

	/* The message in progress. */
	uint8_t kind; /* IS_SEND or IS_WRITE; 0 between messages */
	uint32_t offset;
	struct mmu_segment target;
	bool rq_failed; /* its receive queue cannot be used */
	bool holding; /* a receive WQE */
	uint16_t held;

	bool ack_due;
	uint8_t ack_syndrome;
	uint32_t replies_sent, replies_queued, atomics_done;

	_Atomic uint64_t *note; /* NULL if it keeps none */
	uint64_t note_head; /* all but the PSN */
};

/* Each of a QP's four streams of data can wait for one page fault. */
enum fault_stream {
	FAULT_GATHER, /* the requester reads what it sends */
	FAULT_RESULT, /* the completer writes what a read or an atomic fetched */
	FAULT_PLACE, /* the responder writes */
	FAULT_SERVE, /* the responder reads */
	FAULT_STREAMS,
};

enum fault_state { FAULT_NONE, FAULT_PENDING, FAULT_FAILED };

struct page_fault {
	uint8_t state, type;
	uint32_t token, queue, psn;
};

struct dc_state {
	uint64_t session; /* 0 before the first */
	struct prm_av address; /* an initiator's: that of the session's target */
	struct dc_connection *connection; /* NULL unless the QP is one of a target's */
	uint32_t target, epoch; /* a connection's: the target's number, and the initiator's epoch */
};

struct model_qp {
	struct queue_owner owner;
	struct engine *engine;
	const struct model_transport *transport;
	uint32_t remote_qpn, max_message, flight_mask;
	uint8_t state, log_mtu, pkey_index;
	struct mmu_client client;
	struct send_ring sq; /* whose task is the requester's */
	struct model_cq *receive_cq;
	struct receive_ring *rq; /* its own or its SRQ's; NULL if it has neither */
	struct model_srq *srq;
	struct path path;

	struct requester requester;
	struct responder responder;
	struct task answer_task;
	struct timer timer; /* for an acknowledgement, for an RNR NAK's delay, or for receives to
			       flush */
	struct page_fault faults[FAULT_STREAMS];
	uint32_t fault_count;
	uint64_t flush_interval; /* 0 until the first flush */

	struct receive_ring own_rq;
	struct list on_xrc_srq; /* while it has one selected */
	struct dc_state dc;
	bool holds_pd, holds_xrcd;
	struct prm_qpc context;
	unsigned int groups; /* the multicast groups that it is in */

	struct reply replies[2 * MAX_READS]; /* room for repeated requests too */
	struct {
		uint32_t psn;
		uint64_t original;
	} atomics[MAX_READS];
	struct flight flights[];
};

extern const struct owner_type model_qp_type;

static inline struct model_qp *qp_find(struct engine *engine, uint32_t number)
{
	struct queue_owner *owner = owner_find(engine, number, &model_qp_type);

	return owner ? container_of(owner, struct model_qp, owner) : NULL;
}

static inline bool qp_receives(const struct model_qp *qp)
{
	return qp->state >= PRM_QP_STATE_RTR && qp->state != PRM_QP_STATE_ERR &&
	       qp->transport->receive;
}

static inline uint16_t qp_pkey(const struct model_qp *qp)
{
	return qp->engine->model->port.pkeys[qp->pkey_index];
}

static inline uint32_t qp_mtu(const struct model_qp *qp)
{
	return 1U << qp->log_mtu;
}

static inline struct flight *qp_flight(struct model_qp *qp, uint32_t counter)
{
	return &qp->flights[counter & qp->flight_mask];
}

/* Whether the card's window limits its rate, as the link has no flow control. */
static inline bool qp_is_paced(const struct model_qp *qp)
{
	return qp->requester.account.lane;
}

static inline bool qp_awaits_answer(const struct model_qp *qp)
{
	return (int32_t)(qp->requester.asked - qp->requester.acked) > 0;
}

static inline bool qp_waits_for_page(const struct model_qp *qp, enum fault_stream stream)
{
	return qp->faults[stream].state == FAULT_PENDING;
}

/* qp.c */
int handle_create_qp(struct model *model, struct command *command);
int handle_destroy_qp(struct model *model, struct command *command);
int handle_query_qp(struct model *model, struct command *command);

/* The work of the first two, for a QP that the card makes for itself too. */
int model_qp_create(struct model *model, const struct command *command, struct model_qp **qp);
void model_qp_destroy(struct model_qp *qp);

/* The number by which software knows the QP: a DC connection goes by its target's. */
static inline uint32_t qp_visible_number(const struct model_qp *qp)
{
	return unlikely(qp->dc.connection) ? qp->dc.target : qp->owner.number;
}

/* An asynchronous event. A DC connection has none. */
void model_qp_post_event(struct model_qp *qp, enum prm_event event);

/* The QP whose number @command carries; NULL, and refused, if there is none. */
struct model_qp *model_qp_named(struct model *model, const struct command *command);

/* Fills in whose completion @cqe is, and posts it. A broken CQ breaks the QP. */
void model_qp_complete(struct model_qp *qp, struct model_cq *cq, struct prm_cqe *cqe,
		       const void *data, uint32_t length);

/* Traces the failure of a WQE, with the reason that was last given. */
void model_qp_trace_failure(const struct model_qp *qp, const char *what, uint16_t index,
			    uint8_t syndrome);

/* qp_state.c */
int handle_modify_qp(struct model *model, struct command *command);
int handle_qp_to_error(struct model *model, struct command *command);
int handle_qp_to_reset(struct model *model, struct command *command);
void model_qp_stop(struct model_qp *qp);
void model_qp_reset_responder(struct model_qp *qp);
void model_qp_expire(struct engine *engine, struct timer *timer);

/* Enters the error state. The flush follows in the send task. */
void model_qp_fail(struct model_qp *qp);

/* The same, with an event, for a failure that no completion reports. */
void model_qp_break(struct model_qp *qp, enum prm_event event);
void model_qp_flush(struct model_qp *qp);

/* requester.c */
enum task_result requester_run(struct task *task);

/* Fetches the WQE of @flight again. False if the flight now has a syndrome. */
bool requester_refetch(struct model_qp *qp, struct flight *flight, struct model_wqe *wqe);

/* Marks @flight to fail, for the reason that was last given. */
void requester_mark_failed(struct model_qp *qp, struct flight *flight, uint8_t syndrome) cold_path;

/* completer.c */
void completer_start(struct model_qp *qp);

/* Sizes the window for a new path, while nothing is in flight. */
void completer_fit_path(struct model_qp *qp);
void completer_receive(struct model_qp *qp, const struct packet *packet);
uint32_t completer_take_train(struct model_qp *qp, const struct packet *train);
void completer_expire(struct model_qp *qp);
void completer_restart_timer(struct model_qp *qp);
void completer_resume(struct model_qp *qp, enum fault_stream stream);
void completer_flush(struct model_qp *qp);

/* Completes the oldest flight, with its syndrome if it has one. */
void completer_retire(struct model_qp *qp, const void *data, uint32_t length);

/* responder.c */

/* Each ends the QP for a bad request. The second reports it, where no completion does. */
void responder_fail(struct model_qp *qp);
void responder_break(struct model_qp *qp, enum prm_event event);
void responder_receive(struct model_qp *qp, const struct model_route *route,
		       const struct packet *packet);
uint32_t responder_take_train(struct model_qp *qp, const struct packet *train);

/* replies.c */
enum task_result replies_run(struct task *task);
void replies_acknowledge(struct model_qp *qp, uint8_t syndrome);
void replies_acknowledge_unasked(struct model_qp *qp); /* an ACK that nobody waits for */
uint8_t replies_not_ready(struct model_qp *qp);

/* NULL if there is no room. Requests that come again displace the replies from @psn on. */
struct reply *replies_add(struct model_qp *qp, uint32_t psn, bool repeated);

/* notes.c */

/* For a QP that has just got its path, and for one that will answer no more. */
void notes_open(struct model_qp *qp);
void notes_close(struct model_qp *qp);

/* The QP owes an answer, and has executed all up to @psn. */
static inline void notes_write(struct model_qp *qp, uint32_t psn)
{
	if (qp->responder.note)
		atomic_store_explicit(qp->responder.note,
				      qp->responder.note_head | (psn & PSN_MASK),
				      memory_order_release);
}

/* The QP owes nothing any more. */
void notes_clear(struct model_qp *qp);

/* Follows notes_write(), for a QP that keeps a note. Only a fatal NAK is worth noting. */
void notes_write_nak(struct model_qp *qp, uint8_t syndrome) cold_path;

/* Takes the peer's note as the answer that it stands for. False if it says nothing new. */
bool notes_take(struct model_qp *qp, uint64_t note);

/* Before a flush: retires the unsignalled requests that the peer is known to have executed. */
void notes_catch_up(struct model_qp *qp);

void receipts_hold(struct model_qp *qp, const struct prm_cqe *cqe, const void *data,
		   uint32_t length);

/* datagram.c */
bool datagram_address(struct model_qp *qp, const struct prm_av *av, struct path *path,
		      struct packet *packet);
void datagram_receive(struct model_qp *qp, const struct model_route *route,
		      const struct packet *packet);

/* receive.c */

/* Takes a WQE for the message in progress, unless it holds one. False if there is none. */
bool receive_claim(struct model_qp *qp, struct receive *receive);

/* Whether a whole message of @length bytes travels inside its CQE. */
bool receive_fits_cqe(const struct model_qp *qp, uint32_t length);

/* Completes the held WQE, for the message that @packet ends. @cqe starts zeroed. */
void receive_complete(struct model_qp *qp, struct prm_cqe *cqe, const struct packet *packet,
		      uint32_t length, bool in_cqe);

/* Fails the held WQE, and with it the QP. */
void receive_fail(struct model_qp *qp, uint8_t syndrome) cold_path;

/* Hands the held SRQ entry back unused, for software to post again. */
void receive_abort(struct model_qp *qp);

/* Completes the held WQE as aborted, since the rest of its message will never come. */
void receive_give_up(struct model_qp *qp);

/* False once there can be no more to flush. */
bool receive_flush(struct model_qp *qp);

/* vendor.c */
uint8_t vendor_syndrome(uint8_t syndrome);

/* For @flight, which has just failed for the reason last given. */
uint8_t vendor_syndrome_of_send(const struct model_qp *qp, const struct flight *flight);

/* page_fault.c */
void page_fault_describe(struct prm_cmd_hca_cap *general, struct prm_odp_cap *odp);
int handle_page_fault_resume(struct model *model, struct command *command);

/* Each raises a fault for the packet @psn. False, with a reason, if nobody can serve it. */
bool page_fault_in_send(struct model_qp *qp, enum fault_stream stream, const struct flight *flight,
			uint32_t psn, const struct mmu_access *access);
bool page_fault_in_receive(struct model_qp *qp, uint32_t psn, const struct mmu_access *access);
bool page_fault_in_rdma(struct model_qp *qp, uint32_t psn, const struct mmu_access *access);

bool page_fault_give_up(struct model_qp *qp, struct page_fault *fault, uint32_t psn) cold_path;

/* Whether software gave up on the fault of packet @psn. If so, gives a reason and forgets it. */
static inline bool page_fault_failed(struct model_qp *qp, enum fault_stream stream, uint32_t psn)
{
	return unlikely(qp->faults[stream].state == FAULT_FAILED) &&
	       page_fault_give_up(qp, &qp->faults[stream], psn);
}

#endif
