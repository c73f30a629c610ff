/* SPDX-License-Identifier: MIT */
/* Catches what the port sends, by wrapping gsi_send(), and keeps its clock. */
#include "tests/cm/wire.h"

#include <stdlib.h>
#include <unistd.h>

#include "util/heap.h"

#define FOR_EVER (3600 * NS_PER_S)

struct wire wire;

/* Only the test's own thread sees this time, which stands still unless it is moved. */
static _Thread_local uint64_t frozen;

__typeof__(gsi_send) __wrap_gsi_send;
__typeof__(clock_gettime) __wrap_clock_gettime, __real_clock_gettime;
__typeof__(heap_alloc) __wrap_heap_alloc, __real_heap_alloc;
__typeof__(heap_free) __wrap_heap_free, __real_heap_free;

/* The card's other threads allocate too, whenever firmware wants pages. */
void *__wrap_heap_alloc(size_t size)
{
	if (frozen)
		wire.blocks++;
	return __real_heap_alloc(size);
}

void __wrap_heap_free(void *block)
{
	if (frozen && block)
		wire.blocks--;
	__real_heap_free(block);
}

void __wrap_gsi_send(struct gsi *gsi, const struct gsi_route *route, const struct mad *mad)
{
	wire.last = *mad;
	wire.sent++;
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *now)
{
	if (!frozen)
		return __real_clock_gettime(clock, now);
	*now = clock_timespec(frozen);
	return 0;
}

static void require(bool condition)
{
	if (!condition)
		abort();
}

void wire_open(void)
{
	setenv("BAREVERBS_DEVICE", "model", true);
	pthread_mutex_lock(&cm_lock);
	require(!cm_cards_learn() && !cm_port_get(0, &wire.port));
	wire.channel = cm_channel_find(cm_channel_create());
	require(wire.channel);
	wire.peer.address = (struct ibv_ah_attr){ .dlid = PEER_LID, .port_num = PORT_NUMBER };
	wire.sent = 0;
	wire.blocks = 0;
	frozen = clock_now();
}

void wire_pass(uint64_t duration)
{
	const uint64_t end = frozen + duration;

	while (cm_exchanges_due(wire.port) <= end) {
		frozen = max_u64(frozen, cm_exchanges_due(wire.port));
		cm_exchanges_run(wire.port, frozen);
	}
	frozen = end;
}

bool wire_close(void)
{
	const int fd = wire.channel->fd;
	bool clean;

	while (!list_empty(&wire.channel->ids))
		cm_id_destroy(list_first(&wire.channel->ids, struct cm_id, link));
	wire_pass(FOR_EVER);
	clean = !wire.blocks && !wire.port->by_local_id.root && !wire.port->by_remote_id.root &&
		!wire.port->by_remote_qpn.root && !wire.port->unanswered &&
		!wire.port->orphan_count;
	cm_channel_destroy(wire.channel);
	close(fd);
	frozen = 0;
	pthread_mutex_unlock(&cm_lock);
	return clean;
}

static struct cm_end loopback(void)
{
	struct cm_end end = { .family = AF_INET, .port = SERVER_PORT };

	inet_from_ipv4(end.ip, &(uint32_t){ htonl(INADDR_LOOPBACK) });
	return end;
}

static struct cm_id *make_id(uint16_t port_space, enum ibv_qp_type type)
{
	struct cm_id *id;

	require(!cm_id_create(wire.channel, port_space, type, &id));
	id->uid = 1;
	return id;
}

struct cm_id *wire_listen(uint16_t port_space, enum ibv_qp_type type, unsigned int backlog)
{
	struct cm_id *id = make_id(port_space, type);
	const struct cm_end end = loopback();

	require(!cm_bind(id, &end) && !cm_listen(id, backlog));
	return id;
}

struct cm_id *wire_connect(uint16_t port_space, enum ibv_qp_type type)
{
	const struct ibv_path_record path = { .dlid = htobe16(PEER_LID),
					      .mtu = IBV_MTU_4096,
					      .packetlifetime = CM_DEFAULT_LIFETIME };
	struct cm_id *id = make_id(port_space, type);
	const struct cm_end end = loopback();

	require(!cm_resolve_address(id, NULL, &end) && !cm_set_route(id, &path));
	while (!list_empty(&id->events))
		cm_event_withdraw(list_first(&id->events, struct cm_event, in_id));
	require(!cm_connect(id, &(struct rdma_ucm_conn_param){ .qp_num = OUR_QPN }));
	return id;
}

struct mad wire_message(enum mad_attribute attribute, uint32_t peer_id, uint32_t our_id)
{
	struct mad mad;

	mad_start(&mad, attribute, htobe64(peer_id));
	mad_set(&mad, CM_SENDER_ID, peer_id);
	mad_set(&mad, CM_RECEIVER_ID, our_id);
	return mad;
}

struct mad wire_request(uint16_t port_space, uint32_t peer_id, uint32_t qpn)
{
	const struct cm_ip_header header = { .ip_version = 4 << 4,
					     .source_port = { 0, 9 },
					     .source = { [12] = 192, 0, 2, 1 },
					     .destination = { [12] = 127, 0, 0, 1 } };
	const bool datagram = port_space == RDMA_PS_UDP;
	struct mad mad = wire_message(datagram ? CM_SIDR_REQ : CM_REQ, peer_id, 0);

	mad_set(&mad, datagram ? SIDR_REQ_SERVICE : REQ_SERVICE,
		(uint64_t)port_space << 16 | SERVER_PORT);
	mad_set(&mad, datagram ? SIDR_REQ_PKEY : REQ_PKEY, 0xffff);
	memcpy(mad_bytes(&mad, datagram ? SIDR_REQ_IP_HEADER : REQ_IP_HEADER), &header,
	       sizeof(header));
	if (!datagram) {
		mad_set(&mad, REQ_GUID, PEER_GUID);
		mad_set(&mad, REQ_QPN, qpn);
		mad_set(&mad, REQ_MTU, IBV_MTU_1024);
		mad_set(&mad, REQ_ACK_TIMEOUT, 17);
	}
	return mad;
}

void wire_deliver(const struct mad *mad)
{
	if (mad->header.class == SA_CLASS)
		cm_query_receive(wire.port, mad, &wire.peer);
	else
		cm_receive(wire.port, mad, &wire.peer);
}

int wire_accept(struct cm_id *id)
{
	const int error = cm_accept(id, &(struct rdma_ucm_conn_param){ .qp_num = OUR_QPN });

	id->uid = error ? id->uid : 1;
	return error;
}
