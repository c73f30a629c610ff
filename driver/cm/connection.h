/* SPDX-License-Identifier: MIT */
/*
 * A connection: the state machine of the InfiniBand specification, 12.9.
 *
 *   active    REQ_SENT --REP--> REP_RECEIVED --program--> ESTABLISHED
 *   passive   REQ_RECEIVED --program--> REP_SENT --RTU--> ESTABLISHED
 *   either    ESTABLISHED --program--> DREQ_SENT --DREP--> TIME_WAIT --> CLOSED
 *             ESTABLISHED --DREQ--> DREQ_RECEIVED --program--> TIME_WAIT
 *
 * For datagrams there is only a request and its reply. Each rejection also leads to TIME_WAIT,
 * where a duplicate of the peer's last message still gets the same answer.
 */
#ifndef CM_CONNECTION_H
#define CM_CONNECTION_H

#include "cm/id.h"

/* So many connections that have no id may be winding down. Past it, the oldest is forgotten. */
#define CM_MAX_ORPHANS 32768

enum cm_state {
	CM_REQ_SENT,
	CM_REQ_RECEIVED,
	CM_REP_SENT,
	CM_REP_RECEIVED,
	CM_ESTABLISHED,
	CM_DREQ_SENT,
	CM_DREQ_RECEIVED,
	CM_TIME_WAIT,
	CM_CLOSED,
};

struct cm_connection {
	struct cm_port *port;
	struct cm_id *id; /* NULL once that is destroyed */
	enum cm_state state;
	enum ibv_qp_type qp_type;
	struct gsi_route route;
	struct cm_exchange exchange;
	__be64 transaction;
	uint64_t service;
	bool acknowledged; /* an MRA has come for the message that awaits its answer */
	bool disconnected; /* and the program was told */
	bool pausing; /* before it makes its request afresh */
	unsigned int fresh_starts;

	/* Datagram requests name no GUID, so there it stands for the sender's address. */
	uint64_t remote_guid;
	uint32_t local_id, remote_id;
	struct range by_local_id, by_remote_id, by_remote_qpn;
	struct list orphan;

	struct cm_peer *peer;
	struct list in_peer;

	/* For the QP. Each end chooses the PSN that it expects first. */
	uint32_t local_qpn, remote_qpn, receive_psn, send_psn;
	uint8_t responder_resources, initiator_depth, retry_count, rnr_retry_count, ack_timeout;
};

/* What the program asks for. @param may be NULL only to accept a reply. */
int cm_connect(struct cm_id *id, const struct rdma_ucm_conn_param *param);
int cm_accept(struct cm_id *id, const struct rdma_ucm_conn_param *param);
int cm_reject(struct cm_id *id, enum cm_reason reason, const void *data, size_t length);
int cm_disconnect(struct cm_id *id);
int cm_notify_established(struct cm_id *id);
int cm_qp_attr(const struct cm_id *id, struct ib_uverbs_qp_attr *attr);

/* Its id is going. It tells the peer, and frees itself when that is done. */
void cm_connection_orphan(struct cm_connection *connection);

/* At exit, tells every peer. For a card that has died, frees them all. */
void cm_connections_end_all(struct cm_port *port);
void cm_connections_discard(struct cm_port *port);

/* For receive.c. */
struct cm_connection *cm_connection_create(struct cm_id *id, enum cm_state state);
void cm_connection_free(struct cm_connection *connection);
void cm_connection_establish(struct cm_connection *connection);
void cm_connection_send_dreq(struct cm_connection *connection);
void cm_connection_time_wait(struct cm_connection *connection);
void cm_connection_report_end(struct cm_connection *connection, int status);

/* Sends the request again as a new one. False if that has been tried often enough. */
bool cm_connection_start_afresh(struct cm_connection *connection, bool pause);

/* Starts a message to the connection's peer. */
void cm_message_start(const struct cm_connection *connection, struct mad *mad,
		      enum mad_attribute attribute);

/* In receive.c. @mad may hold anything. */
void cm_receive(struct cm_port *port, const struct mad *mad, const struct gsi_route *sender);

/* Acts as on the last words that the peer would have sent, had it not been killed. */
void cm_peer_vanished(struct cm_connection *connection);

/* In peer.c. Watches the card that has the id's remote address, if its GUID is @guid. */
void cm_peer_watch(struct cm_connection *connection, uint64_t guid);
void cm_peer_unwatch(struct cm_connection *connection);
void cm_peers_probe(struct cm_port *port, uint64_t now);

#endif
