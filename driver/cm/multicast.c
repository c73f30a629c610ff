/* SPDX-License-Identifier: MIT */
/*
 * Joining a multicast group gives the address to send to; librdmacm then attaches the QP there.
 * On Ethernet that follows from the IP address. On InfiniBand the subnet administrator chooses a
 * LID, and keeps one membership for the whole port, however many ids have joined.
 */
#include "cm/id.h"
#include "util/heap.h"

#define MAX_GROUPS 65536
#define PATIENCE (10 * NS_PER_S)

#define LEAVE_COMPONENTS (SA_MEMBER_MGID | SA_MEMBER_PORT_GID | SA_MEMBER_JOIN_STATE)
#define JOIN_COMPONENTS                                                                 \
	(LEAVE_COMPONENTS | SA_MEMBER_QKEY | SA_MEMBER_TRAFFIC_CLASS | SA_MEMBER_PKEY | \
	 SA_MEMBER_SL | SA_MEMBER_FLOW_LABEL)

/* The third and fourth bytes of an MGID say who made it. */
#define SIGNATURE_IPV4 0x401b
#define SIGNATURE_IPV6 0x601b
#define SIGNATURE_ADMINISTRATOR 0xa01b
#define SIGNATURE_RDMA_CM 0x01 /* in place of IPoIB's 0x1b */

struct group {
	struct cm_port *port;
	struct cm_id *id; /* NULL while the administrator is told that the port has left */
	uint64_t uid;
	uint32_t handle, events_reported;
	uint8_t mgid[16];
	struct range by_handle, by_mgid;
	struct list link;
	struct cm_query query;
};

static struct tree groups;
static unsigned int group_count;
static uint32_t next_handle;

void cm_groups_forget(void)
{
	groups = (struct tree){ 0 };
	group_count = 0;
}

static uint64_t key_of(const struct cm_port *port, const uint8_t mgid[16])
{
	return index_key(port->salt, load_be64(mgid), load_be64(mgid + 8));
}

/* Another of the port's entries for the same group. */
static struct group *twin_of(const struct group *group)
{
	struct group *other = index_find(&group->port->groups, key_of(group->port, group->mgid),
					 struct group, by_mgid);

	while (other &&
	       (other == group || memcmp(other->mgid, group->mgid, sizeof(group->mgid)) != 0))
		other = index_next(other, by_mgid);
	return other;
}

static void group_free(struct group *group)
{
	cm_query_cancel(&group->query);
	index_remove(&groups, &group->by_handle);
	index_remove(&group->port->groups, &group->by_mgid);
	list_remove(&group->link);
	group_count--;
	heap_free(group);
}

/* As RFC 4391 has it for IPoIB, and Linux's cma_set_mgid() for the rest. */
static void map_to_infiniband(const struct cm_id *id, const uint8_t ip[16], uint8_t mgid[16])
{
	const bool ipv4 = inet_is_ipv4(ip);
	const uint16_t signature = ipv4 ? SIGNATURE_IPV4 : SIGNATURE_IPV6;
	const uint16_t pkey = id->port->pkey | 0x8000;

	/* With no address, the administrator makes a new group. */
	memset(mgid, 0, sizeof(union ibv_gid));
	if (inet_is_wildcard(ip))
		return;
	memcpy(mgid, ip, sizeof(union ibv_gid));
	if ((load_be32(ip) & 0xfff0ffff) == (0xff100000 | SIGNATURE_ADMINISTRATOR))
		return;
	store_be32(mgid, 0xff120000 | signature); /* transient, and of the local link */
	if (id->port_space == RDMA_PS_UDP)
		mgid[3] = SIGNATURE_RDMA_CM;
	mgid[4] = pkey >> 8;
	mgid[5] = pkey;
	if (ipv4) {
		mgid[10] = mgid[11] = 0;
		mgid[INET_IPV4_OFFSET] &= 0x0f;
	}
}

static void report(struct group *group, int error, struct ibv_ah_attr *address)
{
	struct cm_event *event = cm_id_report(
		group->id, error ? CM_EVENT_MULTICAST_ERROR : CM_EVENT_MULTICAST_JOIN, error);

	if (!event)
		return;
	event->group_reported = &group->events_reported;
	event->response.uid = group->uid;
	event->response.id = group->handle;
	if (error)
		return;
	address->is_global = true;
	address->port_num = PORT_NUMBER;
	memcpy(address->grh.dgid.raw, group->mgid, sizeof(group->mgid));
	cm_address_export(address, &event->response.param.ud.ah_attr);
	event->response.param.ud.qp_num = MULTICAST_QPN;
	event->response.param.ud.qkey = group->id->qkey;
}

/* A request to leave that is still being repeated would undo this join. */
static void list_by_mgid(struct group *group)
{
	struct group *twin = twin_of(group);

	if (twin && !twin->id)
		group_free(twin);
	index_add(&group->port->groups, &group->by_mgid, key_of(group->port, group->mgid));
}

static void joined(struct cm_query *query, int error, const struct sa_mad *answer)
{
	struct group *group = container_of(query, struct group, query);
	struct ibv_ah_attr address = { 0 };

	if (!error) {
		const struct sa_member_record *record = &answer->member;
		const uint32_t sl_flow_and_hops = be32toh(record->sl_flow_and_hops);

		memcpy(group->mgid, record->mgid, sizeof(group->mgid));
		list_by_mgid(group);
		address.dlid = be16toh(record->mlid);
		address.sl = sl_flow_and_hops >> 28;
		address.static_rate = record->rate & SA_VALUE_MASK;
		address.grh.flow_label = sl_flow_and_hops >> 8 & IB_GRH_FLOWLABEL_MASK;
		address.grh.hop_limit = (uint8_t)sl_flow_and_hops;
		address.grh.traffic_class = record->traffic_class;
	}
	report(group, error, &address);
}

static struct sa_member_record *prepare(struct group *group, uint8_t method, uint64_t components)
{
	struct sa_member_record *record =
		&cm_query_prepare(&group->query, group->port, method, SA_MEMBER_RECORD, components)
			 ->member;

	memcpy(record->mgid, group->mgid, sizeof(record->mgid));
	memcpy(record->port_gid, group->port->self.gid, sizeof(record->port_gid));
	record->scope_and_state = SA_JOIN_FULL;
	return record;
}

static int join_infiniband(struct group *group, const uint8_t ip[16])
{
	struct sa_member_record *record;

	map_to_infiniband(group->id, ip, group->mgid);
	if (!inet_is_wildcard(ip))
		list_by_mgid(group);
	record = prepare(group, MAD_METHOD_SET, JOIN_COMPONENTS);
	record->qkey = htobe32(group->id->qkey);
	record->pkey = htobe16(group->port->pkey);
	return cm_query_start(&group->query, PATIENCE, joined);
}

static int join_ethernet(struct group *group, const uint8_t ip[16])
{
	const struct cm_id *id = group->id;
	const struct cm_address *source = cm_port_address(id->port, id->local.ip);
	struct ibv_ah_attr address = { .grh = { .hop_limit = CM_ROCE_HOP_LIMIT,
						.traffic_class = id->tos } };

	if (inet_is_wildcard(ip))
		return refuse(EINVAL, "on Ethernet, a group needs an address");
	if (!source || inet_is_ipv4(source->prefix.gid) != inet_is_ipv4(ip))
		source = cm_port_source(id->port, ip);
	if (!source && inet_is_ipv4(ip) != inet_is_ipv4(id->port->self.gid))
		return refuse(EADDRNOTAVAIL, "the port has no address of the group's family");
	address.grh.sgid_index = source ? source->gid_index : id->port->self_gid_index;
	memcpy(group->mgid, ip, sizeof(group->mgid));
	report(group, 0, &address);
	return 0;
}

int cm_group_join(struct cm_id *id, const struct cm_end *address, uint64_t uid, uint32_t *handle)
{
	struct group *group;
	int error;

	if (id->qp_type != IBV_QPT_UD || id->every_card ||
	    (id->state != CM_ID_BOUND && id->state != CM_ID_ADDRESS_RESOLVED))
		return refuse(EINVAL,
			      "only a datagram id with a card and no route can join a group");
	if (group_count == MAX_GROUPS)
		return refuse(ENOMEM, "a process can join at most %d groups", MAX_GROUPS);
	group = heap_alloc(sizeof(*group));
	if (!group)
		return out_of_memory();
	*group = (struct group){ .port = id->port, .id = id, .uid = uid };
	do
		group->handle = next_handle++;
	while (index_node(&groups, group->handle));
	index_add(&groups, &group->by_handle, group->handle);
	list_append(&id->groups, &group->link);
	group_count++;

	*handle = group->handle;
	error = (id->port->ethernet ? join_ethernet : join_infiniband)(group, address->ip);
	if (error)
		group_free(group);
	return error;
}

static void left(struct cm_query *query, int error, const struct sa_mad *answer)
{
	group_free(container_of(query, struct group, query));
}

static void leave(struct group *group)
{
	list_for_each(event, &group->id->events, struct cm_event, in_id)
		if (event->group_reported == &group->events_reported)
			cm_event_withdraw(event);
	cm_query_cancel(&group->query);
	index_remove(&groups, &group->by_handle);
	list_remove(&group->link);
	group->id = NULL;
	if (index_holds(&group->by_mgid) && !twin_of(group)) {
		prepare(group, SA_METHOD_DELETE, LEAVE_COMPONENTS);
		if (!cm_query_start(&group->query, PATIENCE, left))
			return;
	}
	group_free(group);
}

int cm_group_leave(struct cm_channel *channel, uint32_t handle, uint32_t *events_reported)
{
	struct group *group = index_find(&groups, handle, struct group, by_handle);

	if (!group || group->id->channel != channel)
		return refuse(group ? EINVAL : ENOENT, "the channel has no group %u", handle);
	*events_reported = group->events_reported;
	leave(group);
	return 0;
}

void cm_groups_leave(struct cm_id *id)
{
	while (!list_empty(&id->groups))
		leave(list_first(&id->groups, struct group, link));
}

void cm_groups_leave_all(struct cm_port *port)
{
	struct group *next;

	for (struct group *group = index_first(&groups, struct group, by_handle); group;
	     group = next) {
		next = index_after(group, by_handle);
		if (group->port == port)
			leave(group);
	}
}

void cm_groups_discard(struct cm_port *port)
{
	while (port->groups.root)
		group_free(index_first(&port->groups, struct group, by_mgid));
}
