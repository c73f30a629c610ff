/* SPDX-License-Identifier: MIT */
/* What a connection sends when its program asks, or its time is up. */
#include "cm/connection.h"

#include "util/heap.h"

/* What a request promises its peer, as Linux's does: an answer in 4.3 s, and 15 repeats. */
#define RESPONSE_TIMEOUT 20
#define RETRIES 15

/* About what that many repeats take at the pace of exchange.c. */
#define PATIENCE (48 * NS_PER_S)

#define LONGEST_TIME_WAIT 23 /* 34 s, whatever the peer says of the path */
#define LONGEST_TIMEOUT 31
#define MOST_RETRIES 7
#define PSN_MASK 0xffffff
#define PERMISSIVE_LID 0xffff
#define FAILOVER_UNSUPPORTED 1

/* Enough to come down from the largest MTU to the smallest. The pauses add up to a second. */
#define FRESH_STARTS 5
#define FIRST_PAUSE (32 * NS_PER_MS)

static bool is_datagram(const struct cm_connection *connection)
{
	return connection->qp_type == IBV_QPT_UD;
}

void cm_message_start(const struct cm_connection *connection, struct mad *mad,
		      enum mad_attribute attribute)
{
	mad_start(mad, attribute, connection->transaction);
	mad_set(mad, CM_SENDER_ID, connection->local_id);
	mad_set(mad, CM_RECEIVER_ID, connection->remote_id);
}

static struct mad *compose(struct cm_connection *connection, enum mad_attribute attribute)
{
	cm_message_start(connection, &connection->exchange.mad, attribute);
	return &connection->exchange.mad;
}

static void request(struct cm_connection *connection, enum cm_state state)
{
	connection->state = state;
	connection->acknowledged = connection->pausing = false;
	cm_exchange_request(&connection->exchange, PATIENCE);
}

static void choose_local_id(struct cm_connection *connection)
{
	struct cm_port *port = connection->port;

	do
		connection->local_id = ++port->last_id;
	while (!connection->local_id || index_node(&port->by_local_id, connection->local_id));
	index_add(&port->by_local_id, &connection->by_local_id, connection->local_id);
	connection->transaction = rng_next(&port->rng);
}

/* From here on nothing that the peer sends can concern its QP. */
static void release_peer(struct cm_connection *connection)
{
	index_remove(&connection->port->by_remote_qpn, &connection->by_remote_qpn);
	cm_peer_unwatch(connection);
}

void cm_connection_free(struct cm_connection *connection)
{
	struct cm_port *port = connection->port;

	cm_exchange_stop(&connection->exchange);
	release_peer(connection);
	index_remove(&port->by_local_id, &connection->by_local_id);
	index_remove(&port->by_remote_id, &connection->by_remote_id);
	port->orphan_count -= !list_empty(&connection->orphan);
	list_remove(&connection->orphan);
	if (connection->id)
		connection->id->connection = NULL;
	heap_free(connection);
}

void cm_connection_time_wait(struct cm_connection *connection)
{
	connection->state = CM_TIME_WAIT;
	release_peer(connection);
	cm_exchange_wait(&connection->exchange,
			 cm_duration(min_u64(connection->ack_timeout, LONGEST_TIME_WAIT)));
}

void cm_connection_report_end(struct cm_connection *connection, int status)
{
	if (!connection->disconnected)
		cm_id_report(connection->id, CM_EVENT_DISCONNECTED, status);
	connection->disconnected = true;
}

static void send_last(struct cm_connection *connection)
{
	cm_exchange_send(&connection->exchange);
	cm_connection_time_wait(connection);
}

static struct mad *compose_sidr_rep(struct cm_connection *connection, enum cm_sidr_status status)
{
	struct mad *mad = &connection->exchange.mad;

	mad_start(mad, CM_SIDR_REP, connection->transaction);
	mad_set(mad, CM_SENDER_ID, connection->remote_id);
	mad_set(mad, SIDR_REP_STATUS, status);
	mad_set(mad, SIDR_REP_SERVICE, connection->service);
	return mad;
}

static struct mad *compose_rej(struct cm_connection *connection, enum cm_reason reason)
{
	struct mad *mad = compose(connection, CM_REJ);

	mad_set(mad, REJ_REASON, reason);
	mad_set(mad, REJ_SUBJECT,
		connection->state == CM_REQ_RECEIVED   ? CM_ABOUT_REQ
		: connection->state == CM_REP_RECEIVED ? CM_ABOUT_REP
						       : CM_ABOUT_OTHER);

	/* We may not know the peer's number for the connection, so it must find that by ours. */
	if (reason == REJ_TIMEOUT) {
		mad_set(mad, REJ_DETAIL_LENGTH, mad_length(REJ_GUID));
		mad_set(mad, REJ_GUID, connection->port->self.guid);
	}
	return mad;
}

/* Ends one that is not yet established. */
static void abandon(struct cm_connection *connection, enum cm_reason reason)
{
	if (!is_datagram(connection)) {
		compose_rej(connection, reason);
		send_last(connection);
	} else if (connection->state == CM_REQ_RECEIVED) {
		compose_sidr_rep(connection, SIDR_REJECTED);
		send_last(connection);
	} else {
		cm_connection_time_wait(connection);
	}
}

static void request_again(struct cm_connection *connection);

static void expire(struct cm_exchange *exchange)
{
	struct cm_connection *connection = container_of(exchange, struct cm_connection, exchange);

	if (connection->state == CM_REQ_SENT && connection->pausing) {
		request_again(connection);
	} else if (connection->state == CM_DREQ_SENT) {
		cm_connection_report_end(connection, -ETIMEDOUT);
		cm_connection_time_wait(connection);
	} else if (connection->state != CM_TIME_WAIT) {
		cm_id_report(connection->id, CM_EVENT_UNREACHABLE, -ETIMEDOUT);
		abandon(connection, REJ_TIMEOUT);
	} else if (connection->id) {
		connection->state = CM_CLOSED;
		index_remove(&connection->port->by_remote_id, &connection->by_remote_id);
		if (connection->disconnected)
			cm_id_report(connection->id, CM_EVENT_TIMEWAIT_EXIT, 0);
	} else {
		cm_connection_free(connection);
	}
}

struct cm_connection *cm_connection_create(struct cm_id *id, enum cm_state state)
{
	struct cm_connection *connection = heap_alloc(sizeof(*connection));

	if (!connection)
		return NULL;
	connection->port = id->port;
	connection->id = id;
	connection->state = state;
	connection->qp_type = id->qp_type;
	connection->route = id->path.route;
	connection->receive_psn = rng_next(&id->port->rng) & PSN_MASK;

	/* A packet's way there and back, and then the card's own delay: 12.7.34. */
	connection->ack_timeout =
		min_u64(max_u64(id->path.lifetime + 1, id->port->ack_delay), LONGEST_TIMEOUT);
	list_init(&connection->orphan);
	list_init(&connection->in_peer);
	cm_exchange_init(&connection->exchange, id->port, &connection->route, expire);
	choose_local_id(connection);
	id->connection = connection;
	id->state = CM_ID_CONNECTING;
	return connection;
}

static void put_ip_header(const struct cm_id *id, uint8_t *place)
{
	const bool ipv4 = inet_is_ipv4(id->remote.ip);
	const size_t from = ipv4 ? INET_IPV4_OFFSET : 0;
	struct cm_ip_header header = { .ip_version = (ipv4 ? 4 : 6) << 4,
				       .source_port = { id->local.port >> 8, id->local.port } };

	memcpy(header.source + from, id->local.ip + from, sizeof(header.source) - from);
	memcpy(header.destination + from, id->remote.ip + from, sizeof(header.source) - from);
	memcpy(place, &header, sizeof(header));
}

static void put_path(const struct cm_id *id, struct mad *mad)
{
	const struct ibv_ah_attr *address = &id->path.route.address;
	const bool local = address->grh.hop_limit <= 1;

	mad_set(mad, REQ_PKEY, id->port->pkey);
	mad_set(mad, REQ_MTU, id->path.mtu);
	mad_set(mad, REQ_SENDER_LID,
		local ? id->port->self.lid | address->src_path_bits : PERMISSIVE_LID);
	mad_set(mad, REQ_RECEIVER_LID, local ? address->dlid : PERMISSIVE_LID);
	memcpy(mad_bytes(mad, REQ_SENDER_GID), id->path.sgid, mad_length(REQ_SENDER_GID));
	memcpy(mad_bytes(mad, REQ_RECEIVER_GID), address->grh.dgid.raw,
	       mad_length(REQ_RECEIVER_GID));
	mad_set(mad, REQ_FLOW_LABEL, address->grh.flow_label);
	mad_set(mad, REQ_RATE, address->static_rate);
	mad_set(mad, REQ_TRAFFIC_CLASS, address->grh.traffic_class);
	mad_set(mad, REQ_HOP_LIMIT, address->grh.hop_limit);
	mad_set(mad, REQ_SL, address->sl);
	mad_set(mad, REQ_SUBNET_LOCAL, local);
}

static void compose_req(struct cm_connection *connection, const struct rdma_ucm_conn_param *param)
{
	const struct cm_id *id = connection->id;
	struct mad *mad = compose(connection, CM_REQ);

	connection->local_qpn = param->qp_num;
	connection->responder_resources = param->responder_resources;
	connection->initiator_depth = param->initiator_depth;
	connection->retry_count = min_u64(param->retry_count, MOST_RETRIES);
	if (id->has_ack_timeout && id->ack_timeout)
		connection->ack_timeout = id->ack_timeout;

	mad_set(mad, REQ_SERVICE, connection->service);
	mad_set(mad, REQ_GUID, id->port->self.guid);
	mad_set(mad, REQ_QPN, param->qp_num);
	mad_set(mad, REQ_PSN, connection->receive_psn);
	mad_set(mad, REQ_INITIATOR_DEPTH, param->initiator_depth);
	mad_set(mad, REQ_FLOW_CONTROL, param->flow_control != 0);
	mad_set(mad, REQ_RECEIVER_TIMEOUT, RESPONSE_TIMEOUT);
	mad_set(mad, REQ_SENDER_TIMEOUT, RESPONSE_TIMEOUT);
	mad_set(mad, REQ_CM_RETRIES, RETRIES);
	mad_set(mad, REQ_ACK_TIMEOUT, connection->ack_timeout);

	/* The requester of XRC only sends. */
	if (id->qp_type == IBV_QPT_XRC_SEND) {
		mad_set(mad, REQ_TRANSPORT, CM_TRANSPORT_EXTENDED);
		mad_set(mad, REQ_EXTENDED_TRANSPORT, CM_EXTENDED_XRC);
	} else {
		mad_set(mad, REQ_TRANSPORT,
			id->qp_type == IBV_QPT_UC ? CM_TRANSPORT_UC : CM_TRANSPORT_RC);
		mad_set(mad, REQ_RESPONDER_RESOURCES, param->responder_resources);
		mad_set(mad, REQ_RETRY_COUNT, connection->retry_count);
		mad_set(mad, REQ_RNR_RETRY_COUNT, min_u64(param->rnr_retry_count, MOST_RETRIES));
		mad_set(mad, REQ_SRQ, param->srq != 0);
	}
	put_path(id, mad);
	put_ip_header(id, mad_bytes(mad, REQ_IP_HEADER));
}

static void compose_sidr_req(struct cm_connection *connection)
{
	struct mad *mad = compose(connection, CM_SIDR_REQ);

	mad_set(mad, SIDR_REQ_PKEY, connection->port->pkey);
	mad_set(mad, SIDR_REQ_SERVICE, connection->service);
	put_ip_header(connection->id, mad_bytes(mad, SIDR_REQ_IP_HEADER));
}

static int check_data(size_t length, enum mad_field field)
{
	if (length > mad_length(field))
		return refuse(EINVAL, "%zu bytes of private data; this message takes at most %zu",
			      length, mad_length(field));
	return 0;
}

int cm_connect(struct cm_id *id, const struct rdma_ucm_conn_param *param)
{
	const enum mad_field data = id->qp_type == IBV_QPT_UD ? SIDR_REQ_DATA : REQ_DATA;
	struct cm_connection *connection;
	int error;

	if (id->state != CM_ID_ROUTE_RESOLVED)
		return refuse(EINVAL, "an id connects once, after its route is resolved");
	if (id->qp_type != IBV_QPT_RC && id->qp_type != IBV_QPT_UC && id->qp_type != IBV_QPT_UD &&
	    id->qp_type != IBV_QPT_XRC_SEND)
		return refuse(EINVAL, "a QP of type %d cannot ask for a connection", id->qp_type);
	error = check_data(param->private_data_len, data) ?: cm_route_refresh(id);
	if (error)
		return error;
	connection = cm_connection_create(id, CM_REQ_SENT);
	if (!connection)
		return out_of_memory();
	connection->service = (uint64_t)id->port_space << 16 | id->remote.port;
	if (is_datagram(connection))
		compose_sidr_req(connection);
	else
		compose_req(connection, param);
	memcpy(mad_bytes(&connection->exchange.mad, data), param->private_data,
	       param->private_data_len);
	if (id->path.owner)
		cm_peer_watch(connection, id->path.owner);
	request(connection, CM_REQ_SENT);
	return 0;
}

/* By now another card may have the port. */
static void request_again(struct cm_connection *connection)
{
	struct cm_id *id = connection->id;
	const uint8_t mtu = id->path.mtu;

	cm_peer_unwatch(connection);
	if (!cm_route_refresh(id))
		connection->route = id->path.route;
	id->path.mtu = mtu;
	if (id->path.owner)
		cm_peer_watch(connection, id->path.owner);
	if (!is_datagram(connection))
		put_path(id, &connection->exchange.mad);
	request(connection, CM_REQ_SENT);
}

bool cm_connection_start_afresh(struct cm_connection *connection, bool pause)
{
	struct mad *mad = &connection->exchange.mad;

	if (connection->fresh_starts == FRESH_STARTS)
		return false;
	choose_local_id(connection);
	mad->header.transaction = connection->transaction;
	mad_set(mad, CM_SENDER_ID, connection->local_id);
	connection->pausing = pause;
	if (pause)
		cm_exchange_wait(&connection->exchange, FIRST_PAUSE << connection->fresh_starts);
	else
		request_again(connection);
	connection->fresh_starts++;
	return true;
}

static void send_rep(struct cm_connection *connection, const struct rdma_ucm_conn_param *param)
{
	struct mad *mad = compose(connection, CM_REP);

	connection->local_qpn = param->qp_num;
	connection->responder_resources = param->responder_resources;
	connection->initiator_depth = param->initiator_depth;
	mad_set(mad, REP_GUID, connection->port->self.guid);
	mad_set(mad, REP_PSN, connection->receive_psn);
	mad_set(mad, REP_RESPONDER_RESOURCES, param->responder_resources);
	mad_set(mad, REP_ACK_DELAY, connection->port->ack_delay);
	mad_set(mad, REP_FAILOVER, FAILOVER_UNSUPPORTED);
	mad_set(mad, REP_RNR_RETRY_COUNT, min_u64(param->rnr_retry_count, MOST_RETRIES));
	if (connection->qp_type == IBV_QPT_XRC_RECV) {
		mad_set(mad, REP_XRC_QPN, param->qp_num);
		mad_set(mad, REP_SRQ, true);
	} else {
		mad_set(mad, REP_QPN, param->qp_num);
		mad_set(mad, REP_INITIATOR_DEPTH, param->initiator_depth);
		mad_set(mad, REP_FLOW_CONTROL, param->flow_control != 0);
		mad_set(mad, REP_SRQ, param->srq != 0);
	}
	memcpy(mad_bytes(mad, REP_DATA), param->private_data, param->private_data_len);
	request(connection, CM_REP_SENT);
}

static void send_sidr_rep(struct cm_connection *connection, const struct rdma_ucm_conn_param *param)
{
	struct mad *mad = compose_sidr_rep(connection, SIDR_SUCCESS);

	mad_set(mad, SIDR_REP_QPN, param->qp_num);
	mad_set(mad, SIDR_REP_QKEY, connection->id->qkey);
	memcpy(mad_bytes(mad, SIDR_REP_DATA), param->private_data, param->private_data_len);
	send_last(connection);
}

static bool is_in(const struct cm_id *id, enum cm_state state)
{
	return id->connection && id->connection->state == state;
}

static int nothing_to_answer(void)
{
	return refuse(EINVAL, "the id has no request to answer; its peer may have given up");
}

int cm_accept(struct cm_id *id, const struct rdma_ucm_conn_param *param)
{
	struct cm_connection *connection = id->connection;
	int error;

	if (!param && is_in(id, CM_REP_RECEIVED)) {
		compose(connection, CM_RTU);
		cm_exchange_send(&connection->exchange);
		connection->state = CM_ESTABLISHED;
		return 0;
	}
	if (!param || !is_in(id, CM_REQ_RECEIVED))
		return nothing_to_answer();
	error = check_data(param->private_data_len,
			   is_datagram(connection) ? SIDR_REP_DATA : REP_DATA);
	if (error)
		abandon(connection, REJ_BY_PROGRAM);
	else if (is_datagram(connection))
		send_sidr_rep(connection, param);
	else
		send_rep(connection, param);
	return error;
}

int cm_reject(struct cm_id *id, enum cm_reason reason, const void *data, size_t length)
{
	const enum mad_field field = id->qp_type == IBV_QPT_UD ? SIDR_REP_DATA : REJ_DATA;
	const int error = check_data(length, field);
	struct mad *mad;

	if (error)
		return error;
	if (!is_in(id, CM_REQ_RECEIVED) && !is_in(id, CM_REP_RECEIVED) && !is_in(id, CM_REP_SENT))
		return nothing_to_answer();
	mad = field == REJ_DATA ? compose_rej(id->connection, reason)
				: compose_sidr_rep(id->connection, SIDR_REJECTED);
	memcpy(mad_bytes(mad, field), data, length);
	send_last(id->connection);
	return 0;
}

void cm_connection_establish(struct cm_connection *connection)
{
	cm_exchange_stop(&connection->exchange);
	connection->state = CM_ESTABLISHED;
	cm_id_report(connection->id, CM_EVENT_ESTABLISHED, 0);
}

int cm_notify_established(struct cm_id *id)
{
	if (is_in(id, CM_ESTABLISHED))
		return refuse(EISCONN, "the connection is already established");
	if (!is_in(id, CM_REP_SENT))
		return refuse(EINVAL, "the id has accepted no request");
	cm_connection_establish(id->connection);
	return 0;
}

void cm_connection_send_dreq(struct cm_connection *connection)
{
	connection->transaction = rng_next(&connection->port->rng);
	mad_set(compose(connection, CM_DREQ), DREQ_RECEIVER_QPN, connection->remote_qpn);
	index_remove(&connection->port->by_remote_qpn, &connection->by_remote_qpn);
	request(connection, CM_DREQ_SENT);
}

static void disconnect(struct cm_connection *connection)
{
	if (connection->state == CM_ESTABLISHED) {
		cm_connection_send_dreq(connection);
	} else if (connection->state == CM_DREQ_RECEIVED) {
		compose(connection, CM_DREP);
		send_last(connection);
	}
}

int cm_disconnect(struct cm_id *id)
{
	if (!id->connection)
		return refuse(EINVAL, "the id was never connected");
	disconnect(id->connection);
	return 0;
}

static void end(struct cm_connection *connection)
{
	if (connection->state < CM_ESTABLISHED)
		abandon(connection,
			connection->state == CM_REQ_SENT ? REJ_TIMEOUT : REJ_BY_PROGRAM);
	else
		disconnect(connection);
}

void cm_connection_orphan(struct cm_connection *connection)
{
	struct cm_port *port = connection->port;

	connection->id->connection = NULL;
	connection->id = NULL;
	if (connection->state == CM_CLOSED) {
		cm_connection_free(connection);
		return;
	}
	end(connection);
	if (port->orphan_count == CM_MAX_ORPHANS)
		cm_connection_free(list_first(&port->orphans, struct cm_connection, orphan));
	list_append(&port->orphans, &connection->orphan);
	port->orphan_count++;
}

void cm_connections_end_all(struct cm_port *port)
{
	for (struct cm_connection *connection =
		     index_first(&port->by_local_id, struct cm_connection, by_local_id);
	     connection; connection = index_after(connection, by_local_id))
		end(connection);
}

void cm_connections_discard(struct cm_port *port)
{
	while (port->by_local_id.root)
		cm_connection_free(
			index_first(&port->by_local_id, struct cm_connection, by_local_id));
	cm_peers_probe(port, port->next_probe);
}
