/* SPDX-License-Identifier: MIT */
/*
 * What the connection manager makes of each message. Anybody can send anything to QP1, and what
 * they send may be lost, repeated or late. Only a request for a listener with room in its backlog
 * makes us keep anything.
 */
#include "cm/connection.h"

/* How long an MRA asks the peer to wait, as Linux's does: 69 s. We grant at most 9 minutes. */
#define SERVICE_TIMEOUT 24
#define LONGEST_SERVICE_TIMEOUT 27

#define PKEY_MASK 0x7fff

struct arrival {
	struct cm_port *port;
	const struct mad *mad;
	const struct gsi_route *sender;
};

#define field(name) mad_get(arrival->mad, name)

static bool comes_from_peer(const struct arrival *arrival, const struct cm_connection *connection)
{
	const struct ibv_ah_attr *sender = &arrival->sender->address;
	const struct ibv_ah_attr *peer = &connection->route.address;

	if (arrival->port->ethernet)
		return !memcmp(&sender->grh.dgid, &peer->grh.dgid, sizeof(peer->grh.dgid));
	return sender->dlid == peer->dlid;
}

static struct cm_connection *find_local(const struct arrival *arrival, uint32_t local_id)
{
	struct cm_connection *connection = index_find(&arrival->port->by_local_id, local_id,
						      struct cm_connection, by_local_id);

	return connection && comes_from_peer(arrival, connection) ? connection : NULL;
}

/* Until the peer has replied, its own number for the connection is unknown. */
static struct cm_connection *addressee(const struct arrival *arrival)
{
	struct cm_connection *connection = find_local(arrival, field(CM_RECEIVER_ID));

	if (!connection || connection->qp_type == IBV_QPT_UD ||
	    (connection->state != CM_REQ_SENT && connection->remote_id != field(CM_SENDER_ID)))
		return NULL;
	return connection;
}

static struct cm_connection *find_remote(const struct arrival *arrival, uint64_t guid)
{
	const struct cm_port *port = arrival->port;
	const uint32_t remote_id = field(CM_SENDER_ID);
	struct cm_connection *connection =
		index_find(&port->by_remote_id, index_key(port->salt, guid, remote_id),
			   struct cm_connection, by_remote_id);

	while (connection &&
	       (connection->remote_guid != guid || connection->remote_id != remote_id ||
		!comes_from_peer(arrival, connection)))
		connection = index_next(connection, by_remote_id);
	return connection;
}

/* An answer that needs no connection. */
static void start_answer(const struct arrival *arrival, struct mad *answer,
			 enum mad_attribute attribute)
{
	mad_start(answer, attribute, arrival->mad->header.transaction);
	if (mad_attribute(arrival->mad) != CM_REQ)
		mad_set(answer, CM_SENDER_ID, field(CM_RECEIVER_ID));
	mad_set(answer, CM_RECEIVER_ID, field(CM_SENDER_ID));
}

static void answer_rej(const struct arrival *arrival, enum cm_reason reason)
{
	struct mad answer;

	start_answer(arrival, &answer, CM_REJ);
	mad_set(&answer, REJ_SUBJECT,
		mad_attribute(arrival->mad) == CM_REQ ? CM_ABOUT_REQ : CM_ABOUT_REP);
	mad_set(&answer, REJ_REASON, reason);
	gsi_send(&arrival->port->gsi, arrival->sender, &answer);
}

static void send_mra(struct cm_connection *connection, enum cm_subject subject)
{
	struct mad mra;

	cm_message_start(connection, &mra, CM_MRA);
	mad_set(&mra, MRA_SUBJECT, subject);
	mad_set(&mra, MRA_TIMEOUT, SERVICE_TIMEOUT);
	gsi_send(&connection->port->gsi, &connection->route, &mra);
}

static void copy_data(const struct mad *mad, enum mad_field data, uint8_t *to, uint8_t *length)
{
	*length = mad_length(data);
	memcpy(to, mad_bytes(mad, data), *length);
}

/* @mad is NULL if the peer sent nothing. */
static void rejected(struct cm_connection *connection, unsigned int reason, const struct mad *mad)
{
	struct cm_event *event;

	/* A request that the program has not seen need not trouble it. */
	if (connection->id && connection->id->announcement) {
		struct cm_id *id = connection->id;

		cm_connection_time_wait(connection);
		cm_id_destroy(id);
		return;
	}
	if (connection->state >= CM_ESTABLISHED) {
		cm_connection_report_end(connection, 0);
	} else if ((event = cm_id_report(connection->id, CM_EVENT_REJECTED, (int)reason))) {
		struct rdma_ucm_conn_param *param = &event->response.param.conn;

		param->private_data_len = mad_length(REJ_DATA);
		if (mad)
			copy_data(mad, REJ_DATA, param->private_data, &param->private_data_len);
	}
	cm_connection_time_wait(connection);
}

/* As in Linux, the reply waits for the program, which must first stop its QP. */
static void disconnected_by_peer(struct cm_connection *connection)
{
	index_remove(&connection->port->by_remote_qpn, &connection->by_remote_qpn);
	connection->state = CM_DREQ_RECEIVED;
	cm_connection_report_end(connection, 0);
}

void cm_peer_vanished(struct cm_connection *connection)
{
	if (connection->qp_type == IBV_QPT_UD) {
		cm_id_report(connection->id, CM_EVENT_UNREACHABLE, SIDR_NO_LISTENER);
		cm_connection_time_wait(connection);
	} else if (connection->state == CM_ESTABLISHED) {
		disconnected_by_peer(connection);
	} else if (connection->state != CM_DREQ_RECEIVED) {
		rejected(connection,
			 connection->state == CM_REQ_SENT ? REJ_NO_LISTENER : REJ_TIMEOUT, NULL);
	}
}

/*
 * A QP has one connection. If the peer offers it again, then it has ended the first without our
 * hearing, or has been restarted: 12.9.8.3.1. Returns whether there was such a connection.
 */
static bool end_stale(const struct arrival *arrival, uint64_t guid, uint32_t qpn)
{
	const struct cm_port *port = arrival->port;
	struct cm_connection *stale =
		index_find(&port->by_remote_qpn, index_key(port->salt, guid, qpn),
			   struct cm_connection, by_remote_qpn);

	while (stale && (stale->remote_guid != guid || stale->remote_qpn != qpn ||
			 !comes_from_peer(arrival, stale)))
		stale = index_next(stale, by_remote_qpn);
	if (!stale)
		return false;
	if (stale->state == CM_ESTABLISHED) {
		cm_connection_report_end(stale, 0);
		cm_connection_send_dreq(stale);
	} else {
		rejected(stale, REJ_STALE, NULL);
	}
	return true;
}

static void meet(struct cm_connection *connection, uint64_t guid, uint32_t remote_id, uint32_t qpn)
{
	struct cm_port *port = connection->port;

	connection->remote_guid = guid;
	connection->remote_id = remote_id;
	connection->remote_qpn = qpn;
	index_add(&port->by_remote_id, &connection->by_remote_id,
		  index_key(port->salt, guid, remote_id));
	if (qpn)
		index_add(&port->by_remote_qpn, &connection->by_remote_qpn,
			  index_key(port->salt, guid, qpn));
}

static void read_end(const uint8_t bytes[16], bool ipv4, uint16_t port, struct cm_end *end)
{
	*end = (struct cm_end){ .family = ipv4 ? AF_INET : AF_INET6, .port = port };
	if (ipv4)
		inet_from_ipv4(end->ip, bytes + INET_IPV4_OFFSET);
	else
		memcpy(end->ip, bytes, sizeof(end->ip));
}

/* What a request of either kind says of its two ends. */
struct call {
	uint64_t service;
	struct cm_end local, remote;
	struct cm_id *listener; /* NULL if there is none */
};

static struct call read_call(const struct arrival *arrival, enum mad_field service,
			     enum mad_field pkey, enum mad_field ip_header)
{
	struct call call = { .service = field(service) };
	struct cm_ip_header header;
	unsigned int version;

	memcpy(&header, mad_bytes(arrival->mad, ip_header), sizeof(header));
	version = header.ip_version >> 4;
	if (header.version || (version != 4 && version != 6) || call.service >> 32 ||
	    (field(pkey) ^ arrival->port->pkey) & PKEY_MASK)
		return call;
	read_end(header.destination, version == 4, call.service, &call.local);
	read_end(header.source, version == 4, header.source_port[0] << 8 | header.source_port[1],
		 &call.remote);
	call.listener = cm_find_listener(arrival->port, call.service >> 16, &call.local);
	return call;
}

/* The way back is the way that the request came. */
static void set_return_path(struct cm_id *id, const struct arrival *arrival)
{
	const struct cm_port *port = arrival->port;

	id->path.route = *arrival->sender;
	id->path.mtu = port->attr.active_mtu;
	id->path.lifetime = CM_DEFAULT_LIFETIME;
	memcpy(id->path.sgid, port->self.gid, sizeof(id->path.sgid));
	for (unsigned int i = 0; port->ethernet && i < port->address_count; i++)
		if (port->addresses[i].gid_index == id->path.route.address.grh.sgid_index)
			memcpy(id->path.sgid, port->addresses[i].prefix.gid, sizeof(id->path.sgid));
}

/*
 * Makes an id for a request, and tells the listener. With a full backlog, or no memory, the request
 * is dropped rather than rejected, so that the peer tries again.
 */
static struct cm_event *admit(const struct arrival *arrival, const struct call *call)
{
	struct cm_id *listener = call->listener, *id;
	struct cm_connection *connection;
	struct cm_event *event;

	if (listener->waiting >= listener->backlog ||
	    cm_id_create(NULL, listener->port_space, listener->qp_type, &id))
		return NULL;
	id->port = arrival->port;
	id->local = call->local;
	id->remote = call->remote;
	id->local.scope = id->remote.scope = listener->local.scope;
	id->tos = listener->tos;
	id->ack_timeout = listener->ack_timeout;
	id->has_ack_timeout = listener->has_ack_timeout;
	set_return_path(id, arrival);

	connection = cm_connection_create(id, CM_REQ_RECEIVED);
	event = connection ? cm_id_announce(listener, id) : NULL;
	if (!event) {
		if (connection)
			cm_connection_free(connection);
		cm_id_destroy(id);
		return NULL;
	}
	connection->transaction = arrival->mad->header.transaction;
	connection->service = call->service;
	return event;
}

/* The type of the QP that would accept it, or 0. */
static enum ibv_qp_type requested_type(const struct arrival *arrival)
{
	switch (field(REQ_TRANSPORT)) {
	case CM_TRANSPORT_RC:
		return IBV_QPT_RC;
	case CM_TRANSPORT_UC:
		return IBV_QPT_UC;
	case CM_TRANSPORT_EXTENDED:
		return field(REQ_EXTENDED_TRANSPORT) == CM_EXTENDED_XRC ? IBV_QPT_XRC_RECV : 0;
	default:
		return 0;
	}
}

static void read_req(const struct arrival *arrival, struct cm_event *event)
{
	struct rdma_ucm_conn_param *param = &event->response.param.conn;
	struct cm_id *id = event->request;
	struct cm_connection *connection = id->connection;
	struct ibv_ah_attr *address = &id->path.route.address;

	/* What the peer may ask of us is what we must be able to answer, and the reverse. */
	param->responder_resources = connection->responder_resources = field(REQ_INITIATOR_DEPTH);
	param->initiator_depth = connection->initiator_depth = field(REQ_RESPONDER_RESOURCES);
	param->retry_count = connection->retry_count = field(REQ_RETRY_COUNT);
	param->rnr_retry_count = connection->rnr_retry_count = field(REQ_RNR_RETRY_COUNT);
	param->flow_control = field(REQ_FLOW_CONTROL);
	param->srq = field(REQ_SRQ);
	param->qp_num = field(REQ_QPN);
	copy_data(arrival->mad, REQ_DATA, param->private_data, &param->private_data_len);

	connection->send_psn = field(REQ_PSN);
	connection->ack_timeout = field(REQ_ACK_TIMEOUT);
	id->path.mtu = field(REQ_MTU);
	id->path.lifetime = connection->ack_timeout - (connection->ack_timeout > 0);
	address->sl = field(REQ_SL);
	address->static_rate = field(REQ_RATE) <= IBV_RATE_1200_GBPS ? field(REQ_RATE) : 0;
	address->grh.flow_label = field(REQ_FLOW_LABEL);
	address->grh.traffic_class = field(REQ_TRAFFIC_CLASS);
	if (!address->is_global)
		memcpy(address->grh.dgid.raw, mad_bytes(arrival->mad, REQ_SENDER_GID),
		       mad_length(REQ_SENDER_GID));
	meet(connection, field(REQ_GUID), field(CM_SENDER_ID), field(REQ_QPN));
	cm_peer_watch(connection, field(REQ_GUID));
}

static bool last_sent(const struct cm_connection *connection, enum mad_attribute attribute)
{
	return mad_attribute(&connection->exchange.mad) == attribute;
}

static void on_duplicate_req(const struct arrival *arrival, struct cm_connection *connection)
{
	if (connection->state == CM_REQ_RECEIVED)
		send_mra(connection, CM_ABOUT_REQ);
	else if (connection->state == CM_REP_SENT || last_sent(connection, CM_REJ))
		cm_exchange_send(&connection->exchange);
	else if (connection->state == CM_TIME_WAIT)
		answer_rej(arrival, REJ_STALE);
}

static void on_req(const struct arrival *arrival)
{
	struct cm_connection *known = find_remote(arrival, field(REQ_GUID));
	struct cm_event *event;
	struct call call;

	if (known) {
		on_duplicate_req(arrival, known);
		return;
	}
	if (end_stale(arrival, field(REQ_GUID), field(REQ_QPN))) {
		answer_rej(arrival, REJ_STALE);
		return;
	}
	call = read_call(arrival, REQ_SERVICE, REQ_PKEY, REQ_IP_HEADER);
	if (!call.listener)
		answer_rej(arrival, REJ_NO_LISTENER);
	else if (!requested_type(arrival) || requested_type(arrival) != call.listener->qp_type)
		answer_rej(arrival, REJ_TRANSPORT);
	else if (field(REQ_MTU) < IBV_MTU_256 || field(REQ_MTU) > arrival->port->attr.active_mtu)
		answer_rej(arrival, REJ_MTU);
	else if ((event = admit(arrival, &call)))
		read_req(arrival, event);
}

static void read_rep(const struct arrival *arrival, struct cm_connection *connection)
{
	const uint32_t qpn = field(connection->qp_type == IBV_QPT_XRC_SEND ? REP_XRC_QPN : REP_QPN);
	struct rdma_ucm_conn_param *param;
	struct cm_event *event;

	/* This reply answers a request that we have just made, so it is the older one that is
	 * stale. */
	end_stale(arrival, field(REP_GUID), qpn);
	cm_exchange_stop(&connection->exchange);
	connection->state = CM_REP_RECEIVED;
	connection->send_psn = field(REP_PSN);
	connection->responder_resources = field(REP_INITIATOR_DEPTH);
	connection->initiator_depth = field(REP_RESPONDER_RESOURCES);
	connection->rnr_retry_count = field(REP_RNR_RETRY_COUNT);
	meet(connection, field(REP_GUID), field(CM_SENDER_ID), qpn);
	cm_peer_watch(connection, field(REP_GUID));

	event = cm_id_report(connection->id, CM_EVENT_CONNECT_RESPONSE, 0);
	if (!event)
		return;
	param = &event->response.param.conn;
	param->responder_resources = connection->responder_resources;
	param->initiator_depth = connection->initiator_depth;
	param->rnr_retry_count = connection->rnr_retry_count;
	param->flow_control = field(REP_FLOW_CONTROL);
	param->srq = field(REP_SRQ);
	param->qp_num = qpn;
	copy_data(arrival->mad, REP_DATA, param->private_data, &param->private_data_len);
}

static void on_rep(const struct arrival *arrival)
{
	struct cm_connection *connection = addressee(arrival);

	if (!connection)
		answer_rej(arrival, REJ_UNKNOWN_CONNECTION);
	else if (connection->state == CM_REQ_SENT)
		read_rep(arrival, connection);
	else if (connection->state == CM_REP_RECEIVED)
		send_mra(connection, CM_ABOUT_REP);
	else if (last_sent(connection, CM_RTU) || last_sent(connection, CM_REJ))
		cm_exchange_send(&connection->exchange);
}

static void on_rtu(const struct arrival *arrival)
{
	struct cm_connection *connection = addressee(arrival);

	if (connection && connection->state == CM_REP_SENT)
		cm_connection_establish(connection);
}

static void on_mra(const struct arrival *arrival)
{
	struct cm_connection *connection = addressee(arrival);
	const enum cm_state awaiting =
		field(MRA_SUBJECT) == CM_ABOUT_REQ ? CM_REQ_SENT : CM_REP_SENT;

	/* Only the first counts, or a peer could keep us waiting for ever. */
	if (!connection || connection->state != awaiting || connection->acknowledged)
		return;
	connection->acknowledged = true;
	cm_exchange_extend(&connection->exchange,
			   cm_duration(min_u64(field(MRA_TIMEOUT), LONGEST_SERVICE_TIMEOUT)));
}

/*
 * Programs that are connected may agree on a second connection, and then call without waiting for
 * the listener. perftest does, and crashes if it is early, which on a busy machine it often is.
 */
static bool await_listener(struct cm_connection *connection)
{
	return connection->port->by_remote_qpn.root && cm_connection_start_afresh(connection, true);
}

/* Some rejections are the fault of neither program, and a second request may well succeed. */
static bool try_again(struct cm_connection *connection, unsigned int reason)
{
	if (connection->state != CM_REQ_SENT)
		return false;
	if (reason == REJ_NO_LISTENER)
		return await_listener(connection);
	if (reason == REJ_MTU && connection->id->path.mtu > IBV_MTU_256)
		connection->id->path.mtu--;
	else if (reason != REJ_STALE)
		return false;
	return cm_connection_start_afresh(connection, false);
}

static void on_rej(const struct arrival *arrival)
{
	struct cm_connection *connection = addressee(arrival);

	if (!connection && field(REJ_REASON) == REJ_TIMEOUT)
		connection = find_remote(arrival, field(REJ_GUID));
	if (connection && connection->qp_type != IBV_QPT_UD &&
	    connection->state < CM_DREQ_RECEIVED && !try_again(connection, field(REJ_REASON)))
		rejected(connection, field(REJ_REASON), arrival->mad);
}

static void on_dreq(const struct arrival *arrival)
{
	struct cm_connection *connection = addressee(arrival);
	struct mad answer;

	if (connection && connection->state < CM_TIME_WAIT) {
		if (field(DREQ_RECEIVER_QPN) != connection->local_qpn)
			return;

		/* The peer was connected, so its RTU was lost. */
		if (connection->state == CM_REP_SENT)
			cm_connection_establish(connection);
		if (connection->state == CM_ESTABLISHED) {
			connection->transaction = arrival->mad->header.transaction;
			disconnected_by_peer(connection);
		}
		if (connection->state != CM_DREQ_SENT)
			return;
		cm_connection_report_end(connection, 0);
		cm_connection_time_wait(connection);
	}
	start_answer(arrival, &answer, CM_DREP);
	gsi_send(&arrival->port->gsi, arrival->sender, &answer);
}

static void on_drep(const struct arrival *arrival)
{
	struct cm_connection *connection = addressee(arrival);

	if (!connection || connection->state != CM_DREQ_SENT)
		return;
	cm_connection_report_end(connection, 0);
	cm_connection_time_wait(connection);
}

static void on_sidr_req(const struct arrival *arrival)
{
	const struct ibv_ah_attr *address = &arrival->sender->address;
	const uint64_t sender = index_key(address->dlid, address->grh.dgid.global.subnet_prefix,
					  address->grh.dgid.global.interface_id);
	struct cm_connection *known = find_remote(arrival, sender);
	const struct call call =
		read_call(arrival, SIDR_REQ_SERVICE, SIDR_REQ_PKEY, SIDR_REQ_IP_HEADER);
	struct cm_event *event;
	struct mad answer;

	if (known) {
		if (last_sent(known, CM_SIDR_REP))
			cm_exchange_send(&known->exchange);
	} else if (!call.listener || call.listener->qp_type != IBV_QPT_UD) {
		mad_start(&answer, CM_SIDR_REP, arrival->mad->header.transaction);
		mad_set(&answer, CM_SENDER_ID, field(CM_SENDER_ID));
		mad_set(&answer, SIDR_REP_STATUS, SIDR_NO_LISTENER);
		mad_set(&answer, SIDR_REP_SERVICE, call.service);
		gsi_send(&arrival->port->gsi, arrival->sender, &answer);
	} else if ((event = admit(arrival, &call))) {
		struct rdma_ucm_ud_param *param = &event->response.param.ud;

		meet(event->request->connection, sender, field(CM_SENDER_ID), 0);
		copy_data(arrival->mad, SIDR_REQ_DATA, param->private_data,
			  &param->private_data_len);
	}
}

static void on_sidr_rep(const struct arrival *arrival)
{
	struct cm_connection *connection = find_local(arrival, field(CM_SENDER_ID));
	const int status = field(SIDR_REP_STATUS);
	struct rdma_ucm_ud_param *param;
	struct cm_event *event;

	if (!connection || connection->qp_type != IBV_QPT_UD || connection->state != CM_REQ_SENT ||
	    (status == SIDR_NO_LISTENER && await_listener(connection)))
		return;
	cm_connection_time_wait(connection);
	event = cm_id_report(connection->id, status ? CM_EVENT_UNREACHABLE : CM_EVENT_ESTABLISHED,
			     status);
	if (!event)
		return;
	param = &event->response.param.ud;
	copy_data(arrival->mad, SIDR_REP_DATA, param->private_data, &param->private_data_len);
	if (status)
		return;
	param->qp_num = field(SIDR_REP_QPN);
	param->qkey = field(SIDR_REP_QKEY);
	cm_address_export(&connection->route.address, &param->ah_attr);
}

static const struct {
	const char *name;
	void (*handle)(const struct arrival *arrival);
} messages[] = {
	[CM_REQ] = { "REQ", on_req },
	[CM_MRA] = { "MRA", on_mra },
	[CM_REJ] = { "REJ", on_rej },
	[CM_REP] = { "REP", on_rep },
	[CM_RTU] = { "RTU", on_rtu },
	[CM_DREQ] = { "DREQ", on_dreq },
	[CM_DREP] = { "DREP", on_drep },
	[CM_SIDR_REQ] = { "SIDR_REQ", on_sidr_req },
	[CM_SIDR_REP] = { "SIDR_REP", on_sidr_rep },
};

void cm_receive(struct cm_port *port, const struct mad *mad, const struct gsi_route *sender)
{
	const struct arrival arrival = { port, mad, sender };
	const unsigned int attribute = mad_attribute(mad);

	if (mad->header.class_version != CM_CLASS_VERSION || mad->header.method != CM_METHOD_SEND ||
	    attribute >= ARRAY_SIZE(messages) || !messages[attribute].handle)
		return;
	log_trace("cm: received %s from connection %#x", messages[attribute].name,
		  (unsigned int)mad_get(mad, CM_SENDER_ID));
	messages[attribute].handle(&arrival);
}
