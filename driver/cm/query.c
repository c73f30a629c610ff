/* SPDX-License-Identifier: MIT */
/* Sending a request to the subnet administrator, and matching its answer. */
#include "cm/query.h"

/* Its address where every packet needs a GRH, as in Linux's update_sm_ah(). */
#define ADMINISTRATOR_GUID UINT64_C(0x0200000000000002)

#define STATUS_BUSY 1

void cm_query_cancel(struct cm_query *query)
{
	if (!index_holds(&query->by_transaction))
		return;
	index_remove(&query->exchange.port->queries, &query->by_transaction);
	cm_exchange_stop(&query->exchange);
}

static void expire(struct cm_exchange *exchange)
{
	struct cm_query *query = container_of(exchange, struct cm_query, exchange);

	cm_query_cancel(query);
	query->done(query, -ETIMEDOUT, NULL);
}

struct sa_mad *cm_query_prepare(struct cm_query *query, struct cm_port *port, uint8_t method,
				uint16_t attribute, uint64_t components)
{
	struct sa_mad *mad = &query->exchange.mad.sa;

	cm_exchange_init(&query->exchange, port, &query->route, expire);
	*mad = (struct sa_mad){ .header = { .base_version = MAD_BASE_VERSION,
					    .class = SA_CLASS,
					    .class_version = SA_CLASS_VERSION,
					    .method = method,
					    .transaction = rng_next(&port->rng),
					    .attribute = htobe16(attribute) },
				.components = htobe64(components) };
	return mad;
}

int cm_query_start(struct cm_query *query, uint64_t patience,
		   void (*done)(struct cm_query *query, int error, const struct sa_mad *answer))
{
	struct cm_port *port = query->exchange.port;
	struct ibv_ah_attr *address = &query->route.address;
	int error;

	if (!port->attr.sm_lid)
		return refuse(ENETUNREACH, "the port has no subnet manager");
	*address = (struct ibv_ah_attr){ .dlid = port->attr.sm_lid,
					 .sl = port->attr.sm_sl,
					 .is_global = port->context->adapter->grh_required,
					 .port_num = PORT_NUMBER };
	memcpy(address->grh.dgid.raw, port->self.gid, sizeof(port->self.gid));
	address->grh.dgid.global.interface_id = htobe64(ADMINISTRATOR_GUID);
	error = gsi_resolve(&port->gsi, &query->route);
	if (error)
		return error;
	query->done = done;
	index_add(&port->queries, &query->by_transaction, query->exchange.mad.header.transaction);
	cm_exchange_request(&query->exchange, patience);
	return 0;
}

void cm_query_receive(struct cm_port *port, const struct mad *mad, const struct gsi_route *sender)
{
	struct cm_query *query = index_find(&port->queries, mad->header.transaction,
					    struct cm_query, by_transaction);
	const unsigned int status = be16toh(mad->header.status);

	if (!query || !(mad->header.method & MAD_METHOD_RESPONSE) || status & STATUS_BUSY ||
	    sender->address.dlid != query->route.address.dlid ||
	    mad_attribute(mad) != mad_attribute(&query->exchange.mad))
		return;
	cm_query_cancel(query);

	/* As in Linux, whatever the status says. */
	if (status)
		query->done(query, refuse(EINVAL, "the administrator gave status %#x", status),
			    NULL);
	else
		query->done(query, 0, &mad->sa);
}
