/* SPDX-License-Identifier: MIT */
/*
 * From a peer's IP address to the path that leads there.
 *
 *   on this machine   the fabric's directory names the card; with none, it is the card itself
 *   RoCE              the address is the GID, and the port finds its MAC
 *   InfiniBand        --neighbor gives the GID, and the subnet administrator the path
 */
#include "cm/id.h"
#include "util/heap.h"
#include "verbs/roce.h"

#define PATH_COMPONENTS \
	(SA_PATH_DGID | SA_PATH_SGID | SA_PATH_REVERSIBLE | SA_PATH_COUNT | SA_PATH_PKEY)
#define LEAST_QUERY_PATIENCE NS_PER_S

void cm_address_export(const struct ibv_ah_attr *address, struct ib_uverbs_ah_attr *form)
{
	*form = (struct ib_uverbs_ah_attr){ .dlid = address->dlid,
					    .sl = address->sl,
					    .src_path_bits = address->src_path_bits,
					    .static_rate = address->static_rate,
					    .is_global = address->is_global,
					    .port_num = address->port_num };
	if (!address->is_global)
		return;
	memcpy(form->grh.dgid, address->grh.dgid.raw, sizeof(form->grh.dgid));
	form->grh.flow_label = address->grh.flow_label;
	form->grh.sgid_index = address->grh.sgid_index;
	form->grh.hop_limit = address->grh.hop_limit;
	form->grh.traffic_class = address->grh.traffic_class;
}

/* The program's, or else the port's. The peer learns it from the request. */
static uint8_t traffic_class_of(const struct cm_id *id)
{
	return id->tos ?: roce_net(id->port->context->adapter->roce)->settings.tos;
}

/* @source is NULL for the GID by which the card knows itself. */
static void aim(struct cm_id *id, const struct cm_address *source, const uint8_t gid[16],
		uint16_t lid)
{
	const struct cm_port *port = id->port;
	struct ibv_ah_attr *address = &id->path.route.address;

	*address = (struct ibv_ah_attr){
		.dlid = lid,
		.is_global = port->context->adapter->grh_required,
		.grh = { .sgid_index = source ? source->gid_index : port->self_gid_index,
			 .hop_limit = port->ethernet ? CM_ROCE_HOP_LIMIT : 0,
			 .traffic_class = port->ethernet ? traffic_class_of(id) : 0 },
		.port_num = PORT_NUMBER,
	};
	memcpy(address->grh.dgid.raw, gid, sizeof(address->grh.dgid.raw));
	memcpy(id->path.sgid, source ? source->prefix.gid : port->self.gid, sizeof(id->path.sgid));
	id->path.mtu = port->attr.active_mtu;
	id->path.lifetime = CM_DEFAULT_LIFETIME;
}

/* Where nobody has the port the request goes to the card itself, which rejects it. */
int cm_route_refresh(struct cm_id *id)
{
	struct endpoint_owner owner;

	if (!id->on_this_machine)
		return 0;
	if (cm_find_owner(id, &id->remote, &owner))
		owner = id->port->self;
	aim(id, NULL, owner.gid, owner.lid);
	id->path.owner = owner.guid;
	return gsi_resolve(&id->port->gsi, &id->path.route);
}

static bool is_on_this_machine(const struct cm_port *port, const struct cm_end *end)
{
	/* With --netdev, each loopback address can have a card. */
	if (cm_is_loopback(end->ip))
		return port->directory || !cm_is_loopback(port->self.gid);
	return cm_port_address(port, end->ip) ||
	       (port->directory && cm_is_local(end->ip, end->scope));
}

/* Fills in the address from which @port would reach @to. */
static bool find_source(const struct cm_port *port, const struct cm_end *to, struct cm_end *from)
{
	const struct cm_address *address = cm_port_source(port, to->ip);

	from->family = to->family;
	from->scope = to->scope;
	if (is_on_this_machine(port, to) && (!address || !cm_port_address(port, to->ip)))
		memcpy(from->ip, to->ip, sizeof(from->ip));
	else if (address)
		memcpy(from->ip, address->prefix.gid, sizeof(from->ip));
	else if (inet_is_multicast(to->ip) && port->directory && inet_is_ipv4(to->ip))
		inet_from_ipv4(from->ip, &(uint32_t){ htonl(INADDR_LOOPBACK) });
	else if (inet_is_multicast(to->ip) && port->directory)
		memcpy(from->ip, &in6addr_loopback, sizeof(from->ip));
	else
		return false;
	return true;
}

/* An unmodified program can only report the errno, and the cure is outside it. */
static int complain(struct cm_port *port, int error)
{
	if (!port->complained)
		log_line("%s", log_reason());
	port->complained = true;
	return error;
}

/* Gives the id a card and a source address, if it has only a wildcard or nothing. */
static int choose_source(struct cm_id *id, const struct cm_end *to)
{
	struct cm_port *port = id->port, *tried = id->port;
	struct cm_end from = id->local;
	char text[INET_TEXT_MAX];
	bool found = port && find_source(port, to, &from);
	int error = -ENODEV;

	for (unsigned int i = 0; !id->port && !found && i < cm_card_count(); i++) {
		error = cm_port_get(i, &port);
		found = !error && find_source(port, to, &from);
		tried = error ? tried : port;
	}
	if (!found && !tried)
		return error;
	if (!found)
		return complain(tried, refuse(ENETUNREACH,
					      "no card has an address from which to reach %s; give "
					      "one with --address, or use --netdev",
					      inet_format(to->ip, text)));
	error = id->port ? 0 : cm_bind_on(id, port, &from);
	if (error)
		return error;
	from.port = id->local.port;
	id->local = from;
	id->every_card = false;
	return 0;
}

static void address_resolved(struct cm_id *id, int error)
{
	if (error)
		id->state = id->port ? CM_ID_BOUND : CM_ID_IDLE;
	else
		id->state = CM_ID_ADDRESS_RESOLVED;
	cm_id_report(id, error ? CM_EVENT_ADDR_ERROR : CM_EVENT_ADDR_RESOLVED, error);
}

/* Returns 1 if another thread will finish it. */
static int find_peer(struct cm_id *id)
{
	struct cm_port *port = id->port;
	const struct cm_address *source = cm_port_address(port, id->local.ip);
	const uint8_t *ip = id->remote.ip, *gid;
	char text[INET_TEXT_MAX];

	/* Programs resolve a group's address only to be given a card. */
	id->on_this_machine = inet_is_multicast(ip) || is_on_this_machine(port, &id->remote);
	if (id->on_this_machine)
		return cm_route_refresh(id);
	inet_format(ip, text);
	if (!source)
		return complain(port, refuse(ENETUNREACH,
					     "%s is not on this machine; to reach it, bind to an "
					     "address from --address or --netdev",
					     text));
	if (port->ethernet) {
		aim(id, source, ip, 0);
		list_append(&port->unresolved, &id->unresolved);
		cm_port_wake(port, 0);
		return 1;
	}
	gid = cm_port_neighbor(port, ip);
	if (!gid)
		return complain(port, refuse(EHOSTUNREACH,
					     "the GID of %s is unknown; give it with --neighbor "
					     "%s=GID (BAREVERBS_NEIGHBOR)",
					     text, text));
	aim(id, NULL, gid, 0);
	return 0;
}

/* As for a socket, the wildcard means this machine. */
static struct cm_end destination_of(const struct cm_id *id, const struct cm_end *to)
{
	struct cm_end end = *to;

	if (!inet_is_wildcard(end.ip))
		return end;
	if (id->port && !id->every_card)
		memcpy(end.ip, id->local.ip, sizeof(end.ip));
	else if (inet_is_ipv4(end.ip))
		inet_from_ipv4(end.ip, &(uint32_t){ htonl(INADDR_LOOPBACK) });
	else
		memcpy(end.ip, &in6addr_loopback, sizeof(end.ip));
	return end;
}

int cm_resolve_address(struct cm_id *id, const struct cm_end *from, const struct cm_end *to)
{
	int result = id->state == CM_ID_IDLE && from ? cm_bind(id, from) : 0;

	if (result)
		return result;
	if (id->state != CM_ID_IDLE && id->state != CM_ID_BOUND)
		return refuse(EINVAL, "the id already listens, or has a peer");
	if (id->port && (id->local.family != to->family ||
			 (!id->every_card && inet_is_ipv4(id->local.ip) != inet_is_ipv4(to->ip))))
		return refuse(EINVAL, "of the two addresses, one is IPv4 and one IPv6");
	id->remote = destination_of(id, to);
	if (!id->port || id->every_card)
		result = choose_source(id, &id->remote);
	if (result == -EADDRNOTAVAIL)
		return result;
	id->state = CM_ID_RESOLVING_ADDRESS;
	result = result ?: find_peer(id);
	if (result <= 0)
		address_resolved(id, result);
	return 0;
}

void cm_routes_resolve(struct cm_port *port)
{
	struct cm_id *id;

	while ((id = list_first(&port->unresolved, struct cm_id, unresolved))) {
		struct gsi_route route = id->path.route;
		const uint32_t handle = id->handle;
		int error;

		list_remove(&id->unresolved);
		pthread_mutex_unlock(&cm_lock);
		error = gsi_resolve(&port->gsi, &route);
		pthread_mutex_lock(&cm_lock);
		id = cm_id_find(handle);
		if (id) {
			id->path.route = route;
			address_resolved(id, error);
		}
	}
}

static void route_resolved(struct cm_id *id, int error)
{
	id->state = error ? CM_ID_ADDRESS_RESOLVED : CM_ID_ROUTE_RESOLVED;
	cm_id_report(id, error ? CM_EVENT_ROUTE_ERROR : CM_EVENT_ROUTE_RESOLVED, error);
}

/* On Ethernet the way to the peer stays, and only its qualities are taken. */
static int adopt_record(struct cm_id *id, const struct ibv_path_record *record)
{
	struct ibv_ah_attr *address = &id->path.route.address;
	const struct cm_port *port = id->port;
	const unsigned int mtu = record->mtu & SA_VALUE_MASK;
	const uint32_t flow_and_hops = be32toh(record->flowlabel_hoplimit);

	if (mtu < IBV_MTU_256 || mtu > IBV_MTU_4096)
		return refuse(EINVAL, "the path has the unknown MTU %u", mtu);
	id->path.mtu = min_u64(mtu, port->attr.active_mtu);
	id->path.lifetime = record->packetlifetime & SA_VALUE_MASK;
	address->sl = be16toh(record->qosclass_sl) & 0xf;
	address->static_rate = record->rate & SA_VALUE_MASK;
	address->grh.flow_label = flow_and_hops >> 8 & IB_GRH_FLOWLABEL_MASK;
	address->grh.traffic_class = record->tclass;
	if (port->ethernet)
		return 0;
	id->on_this_machine = false;
	id->path.owner = 0;
	address->grh.dgid = record->dgid;
	address->dlid = be16toh(record->dlid);
	address->src_path_bits = be16toh(record->slid) & ((1U << port->attr.lmc) - 1);
	address->grh.hop_limit = (uint8_t)flow_and_hops;
	address->is_global = address->grh.hop_limit || port->context->adapter->grh_required;
	return gsi_resolve(&id->port->gsi, &id->path.route);
}

struct path_query {
	struct cm_query query;
	struct cm_id *id;
};

void cm_route_cancel(struct cm_id *id)
{
	list_remove(&id->unresolved);
	if (id->path_query)
		cm_query_cancel(id->path_query);
	heap_free(id->path_query);
	id->path_query = NULL;
}

static void path_answered(struct cm_query *query, int error, const struct sa_mad *answer)
{
	struct cm_id *id = container_of(query, struct path_query, query)->id;

	route_resolved(id, error ?: adopt_record(id, &answer->path));
	cm_route_cancel(id);
}

static int ask_for_path(struct cm_id *id, uint64_t patience)
{
	struct path_query *asking = heap_alloc(sizeof(*asking));
	struct ibv_path_record *record;
	int error;

	if (!asking)
		return out_of_memory();
	asking->id = id;
	id->path_query = &asking->query;
	record = &cm_query_prepare(&asking->query, id->port, MAD_METHOD_GET, SA_PATH_RECORD,
				   PATH_COMPONENTS)
			  ->path;
	record->dgid = id->path.route.address.grh.dgid;
	memcpy(record->sgid.raw, id->path.sgid, sizeof(record->sgid.raw));
	record->reversible_numpath = IBV_PATH_RECORD_REVERSIBLE | 1;
	record->pkey = htobe16(id->port->pkey);
	error = cm_query_start(&asking->query, patience, path_answered);
	if (error)
		cm_route_cancel(id);
	else
		id->state = CM_ID_RESOLVING_ROUTE;
	return error;
}

static int check_address_resolved(const struct cm_id *id)
{
	return id->state == CM_ID_ADDRESS_RESOLVED
		       ? 0
		       : refuse(EINVAL, "a route is resolved once, after the address");
}

int cm_resolve_route(struct cm_id *id, uint32_t timeout_ms)
{
	const int error = check_address_resolved(id);

	if (error)
		return error;
	if (!id->port->ethernet && !id->on_this_machine)
		return ask_for_path(id, max_u64(timeout_ms * NS_PER_MS, LEAST_QUERY_PATIENCE));
	if (id->port->ethernet) {
		id->path.route.address.grh.traffic_class = traffic_class_of(id);
		prm_set(av, &id->path.route.vector, tclass, traffic_class_of(id));
	}
	route_resolved(id, cm_route_refresh(id));
	return 0;
}

int cm_set_route(struct cm_id *id, const void *path_record)
{
	struct ibv_path_record record;
	int error = check_address_resolved(id);

	memcpy(&record, path_record, sizeof(record));
	error = error ?: adopt_record(id, &record);
	if (!error)
		route_resolved(id, 0);
	return error;
}
