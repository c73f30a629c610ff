/* SPDX-License-Identifier: MIT */
/* The commands that librdmacm writes to its device node, with the errors that Linux gives. */
#include <sys/eventfd.h>
#include <unistd.h>

#include "cm/cm.h"
#include "cm/connection.h"
#include "hca/cancel.h"

#define SELECTOR_EXACTLY (SA_EXACTLY >> 6)
#define LONGEST_ACK_TIMEOUT 31

struct command {
	struct cm_channel *channel;
	struct cm_id *id;
	size_t room; /* for the response */
	union {
		struct rdma_ucm_create_id create;
		struct rdma_ucm_destroy_id destroy;
		struct rdma_ucm_bind_ip bind;
		struct rdma_ucm_resolve_ip resolve;
		struct rdma_ucm_resolve_route route;
		struct rdma_ucm_query query;
		struct rdma_ucm_connect connect;
		struct rdma_ucm_listen listen;
		struct rdma_ucm_accept accept;
		struct rdma_ucm_reject reject;
		struct rdma_ucm_disconnect disconnect;
		struct rdma_ucm_init_qp_attr qp_attr;
		struct rdma_ucm_get_event get_event;
		struct rdma_ucm_set_option option;
		struct rdma_ucm_notify notify;
		struct rdma_ucm_join_ip_mcast join;
		struct rdma_ucm_migrate_id migrate;
	} in;
};

/* An older library has room for less. */
static int respond(const struct command *command, uint64_t address, const void *response,
		   size_t size)
{
	memcpy((void *)(uintptr_t)address, response, min_u64(size, command->room));
	return 0;
}

static int respond_number(const struct command *command, uint64_t address, uint32_t number)
{
	return respond(command, address, &number, sizeof(number));
}

static int create_id(struct command *command)
{
	const struct rdma_ucm_create_id *in = &command->in.create;
	const enum ibv_qp_type type = in->ps == RDMA_PS_IB    ? in->qp_type
				      : in->ps == RDMA_PS_TCP ? IBV_QPT_RC
							      : IBV_QPT_UD;
	struct cm_id *id;
	int error = cm_space_of(in->ps);

	if (error >= 0)
		error = cm_id_create(command->channel, in->ps, type, &id);
	if (error)
		return error;
	id->uid = in->uid;
	return respond_number(command, in->response, id->handle);
}

static int destroy_id(struct command *command)
{
	const uint32_t reported = command->id->events_reported;

	cm_id_destroy(command->id);
	return respond_number(command, command->in.destroy.response, reported);
}

static int bind_id(struct command *command)
{
	struct cm_end end;

	return cm_end_parse(&command->in.bind.addr, &end) ?: cm_bind(command->id, &end);
}

static int resolve_address(struct command *command)
{
	const struct rdma_ucm_resolve_ip *in = &command->in.resolve;
	const bool has_source = in->src_addr.sin6_family;
	struct cm_end from, to;
	int error = cm_end_parse(&in->dst_addr, &to);

	if (!error && has_source)
		error = cm_end_parse(&in->src_addr, &from);
	return error ?: cm_resolve_address(command->id, has_source ? &from : NULL, &to);
}

static int resolve_route(struct command *command)
{
	return cm_resolve_route(command->id, command->in.route.timeout_ms);
}

static void describe_path(const struct cm_id *id, struct ib_user_path_rec *record)
{
	const struct ibv_ah_attr *address = &id->path.route.address;

	record->dlid = htobe16(address->dlid);
	record->slid = htobe16(id->port->self.lid | address->src_path_bits);
	record->flow_label = htobe32(address->grh.flow_label);
	record->hop_limit = address->grh.hop_limit;
	record->traffic_class = address->grh.traffic_class;
	record->reversible = record->numb_path = 1;
	record->sl = address->sl;
	record->mtu = id->path.mtu;
	record->rate = address->static_rate;
	record->packet_life_time = id->path.lifetime;
	record->mtu_selector = record->rate_selector = SELECTOR_EXACTLY;
	record->packet_life_time_selector = SELECTOR_EXACTLY;
}

static int query_route(struct command *command)
{
	/* With no index, librdmacm finds the device by its GUID. */
	struct rdma_ucm_query_route_resp out = { .ibdev_index = UINT32_MAX };
	struct ib_user_path_rec *record = out.ib_route;
	const struct cm_id *id = command->id;

	cm_end_format(&id->local, &out.src_addr);
	cm_end_format(&id->remote, &out.dst_addr);
	if (id->port && !id->every_card) {
		const struct cm_address *own =
			id->port->ethernet ? cm_port_address(id->port, id->local.ip) : NULL;
		const uint8_t *sgid = id->state >= CM_ID_ADDRESS_RESOLVED ? id->path.sgid
				      : own				  ? own->prefix.gid
									  : id->port->self.gid;

		out.node_guid = cm_port_listed_guid(id->port);
		out.port_num = PORT_NUMBER;
		record->pkey = htobe16(id->port->pkey);
		memcpy(record->sgid, sgid, sizeof(record->sgid));
		memcpy(record->dgid, id->path.route.address.grh.dgid.raw, sizeof(record->dgid));
		out.num_paths = id->state >= CM_ID_ROUTE_RESOLVED;
		if (out.num_paths)
			describe_path(id, record);
	}
	return respond(command, command->in.query.response, &out, sizeof(out));
}

static int connect_id(struct command *command)
{
	const struct rdma_ucm_conn_param *param = &command->in.connect.conn_param;

	return param->valid ? cm_connect(command->id, param) : -EINVAL;
}

static int listen_id(struct command *command)
{
	return cm_listen(command->id, command->in.listen.backlog);
}

static int accept_id(struct command *command)
{
	const struct rdma_ucm_accept *in = &command->in.accept;
	const int error = cm_accept(command->id, in->conn_param.valid ? &in->conn_param : NULL);

	if (!error && in->conn_param.valid)
		command->id->uid = in->uid;
	return error;
}

static int reject_id(struct command *command)
{
	const struct rdma_ucm_reject *in = &command->in.reject;
	const enum cm_reason reason = in->reason ?: REJ_BY_PROGRAM;

	if (reason != REJ_BY_PROGRAM && reason != REJ_VENDOR_OPTION)
		return refuse(EINVAL, "a program cannot reject with reason %u", reason);
	return cm_reject(command->id, reason, in->private_data, in->private_data_len);
}

static int disconnect_id(struct command *command)
{
	return command->id->state == CM_ID_REMOVED ? 0 : cm_disconnect(command->id);
}

static int init_qp_attr(struct command *command)
{
	struct ib_uverbs_qp_attr out = { .qp_state = command->in.qp_attr.qp_state };

	if (!command->id->port || command->id->every_card || out.qp_state > IBV_QPS_ERR)
		return refuse(EINVAL, "the id has no card yet, or there is no such state");
	return cm_qp_attr(command->id, &out)
		       ?: respond(command, command->in.qp_attr.response, &out, sizeof(out));
}

static int set_path(struct cm_id *id, const struct ib_path_rec_data *paths, size_t size)
{
	const uint32_t wanted = IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL;

	for (size_t i = 0; size % sizeof(*paths) == 0 && i < size / sizeof(*paths); i++)
		if (paths[i].flags == wanted)
			return cm_set_route(id, paths[i].path_rec);
	return refuse(EINVAL, "none of the paths is a primary one for both directions");
}

static int set_id_option(struct cm_id *id, uint32_t name, const uint8_t *value, size_t size)
{
	const bool is_flag = name == RDMA_OPTION_ID_REUSEADDR || name == RDMA_OPTION_ID_AFONLY;
	int flag = 0;

	if (name > RDMA_OPTION_ID_ACK_TIMEOUT)
		return refuse(ENOSYS, "there is no option %u", name);
	if (size != (is_flag ? sizeof(flag) : sizeof(*value)))
		return refuse(EINVAL, "option %u does not take %zu bytes", name, size);
	memcpy(&flag, value, size);
	switch (name) {
	case RDMA_OPTION_ID_TOS:
		id->tos = *value;
		return 0;
	case RDMA_OPTION_ID_REUSEADDR:
		return cm_share(id, flag);
	case RDMA_OPTION_ID_AFONLY:
		return cm_restrict_to_ipv6(id, flag);
	default:
		if ((id->qp_type != IBV_QPT_RC && id->qp_type != IBV_QPT_XRC_SEND) ||
		    *value > LONGEST_ACK_TIMEOUT)
			return refuse(EINVAL,
				      "an ACK timeout is from 0 to 31, and for a reliable QP");
		id->ack_timeout = *value;
		id->has_ack_timeout = true;
		return 0;
	}
}

static int set_option(struct command *command)
{
	const struct rdma_ucm_set_option *in = &command->in.option;
	const void *value = (const void *)(uintptr_t)in->optval;

	if (!value)
		return -EFAULT;
	if (in->level == RDMA_OPTION_ID)
		return set_id_option(command->id, in->optname, value, in->optlen);
	if (in->level == RDMA_OPTION_IB && in->optname == RDMA_OPTION_IB_PATH)
		return set_path(command->id, value, in->optlen);
	return refuse(ENOSYS, "there is no option %u at level %u", in->optname, in->level);
}

static int notify_id(struct command *command)
{
	if (command->in.notify.event != IBV_EVENT_COMM_EST)
		return refuse(EINVAL, "only IBV_EVENT_COMM_EST can be notified");
	return cm_notify_established(command->id);
}

static int join_group(struct command *command)
{
	const struct rdma_ucm_join_ip_mcast *in = &command->in.join;
	struct cm_end address;
	uint32_t handle;
	int error = cm_end_parse(&in->addr, &address);

	if (!error)
		error = cm_group_join(command->id, &address, in->uid, &handle);
	return error ?: respond_number(command, in->response, handle);
}

static int leave_group(struct command *command)
{
	const struct rdma_ucm_destroy_id *in = &command->in.destroy;
	uint32_t reported;

	return cm_group_leave(command->channel, in->id, &reported)
		       ?: respond_number(command, in->response, reported);
}

/* It is written to the new channel, and names the old one. */
static int migrate_id(struct command *command)
{
	const struct rdma_ucm_migrate_id *in = &command->in.migrate;
	struct cm_id *id = cm_id_find(in->id);

	if (!id || !id->channel || id->channel != cm_channel_find((int)in->fd))
		return refuse(ENOENT, "the channel has no id %u", in->id);
	if (id->channel != command->channel)
		cm_id_migrate(id, command->channel);
	return respond_number(command, in->response, id->events_reported);
}

/* librdmacm probes with this, and then keeps to IP addresses and the commands above. */
static int bind_any_family(struct command *command)
{
	return -EAFNOSUPPORT;
}

#define NO_ID SIZE_MAX
#define ID_IN(member) offsetof(typeof(((struct command *)0)->in), member.id)

static const struct operation {
	int (*run)(struct command *command);
	size_t handle_at;
	bool after_removal; /* it still works once the id's card has died */
} operations[] = {
	[RDMA_USER_CM_CMD_CREATE_ID] = { create_id, NO_ID, false },
	[RDMA_USER_CM_CMD_DESTROY_ID] = { destroy_id, ID_IN(destroy), true },
	[RDMA_USER_CM_CMD_BIND_IP] = { bind_id, ID_IN(bind), false },
	[RDMA_USER_CM_CMD_RESOLVE_IP] = { resolve_address, ID_IN(resolve), false },
	[RDMA_USER_CM_CMD_RESOLVE_ROUTE] = { resolve_route, ID_IN(route), false },
	[RDMA_USER_CM_CMD_QUERY_ROUTE] = { query_route, ID_IN(query), false },
	[RDMA_USER_CM_CMD_CONNECT] = { connect_id, ID_IN(connect), false },
	[RDMA_USER_CM_CMD_LISTEN] = { listen_id, ID_IN(listen), false },
	[RDMA_USER_CM_CMD_ACCEPT] = { accept_id, ID_IN(accept), false },
	[RDMA_USER_CM_CMD_REJECT] = { reject_id, ID_IN(reject), false },
	[RDMA_USER_CM_CMD_DISCONNECT] = { disconnect_id, ID_IN(disconnect), true },
	[RDMA_USER_CM_CMD_INIT_QP_ATTR] = { init_qp_attr, ID_IN(qp_attr), false },
	[RDMA_USER_CM_CMD_SET_OPTION] = { set_option, ID_IN(option), false },
	[RDMA_USER_CM_CMD_NOTIFY] = { notify_id, ID_IN(notify), false },
	[RDMA_USER_CM_CMD_JOIN_IP_MCAST] = { join_group, ID_IN(join), false },
	[RDMA_USER_CM_CMD_LEAVE_MCAST] = { leave_group, NO_ID, false },
	[RDMA_USER_CM_CMD_MIGRATE_ID] = { migrate_id, NO_ID, false },
	[RDMA_USER_CM_CMD_BIND] = { bind_any_family, NO_ID, false },
};

static int run(uint32_t code, struct command *command)
{
	const struct operation *operation =
		code < ARRAY_SIZE(operations) ? &operations[code] : NULL;
	uint32_t handle;

	if (!operation || !operation->run)
		return refuse(ENOSYS, "rdma_cm command %u is not supported", code);
	if (operation->handle_at == NO_ID)
		return operation->run(command);
	memcpy(&handle, (const uint8_t *)&command->in + operation->handle_at, sizeof(handle));
	command->id = cm_id_find(handle);
	if (!command->id || command->id->channel != command->channel)
		return refuse(command->id ? EINVAL : ENOENT, "the channel has no id %u", handle);
	if (command->id->state == CM_ID_REMOVED && !operation->after_removal)
		return refuse(ENODEV, "the id's card has died");
	return operation->run(command);
}

/* As with verbs objects, the child of a fork may destroy what it inherited, which does nothing. */
static int run_inherited(uint32_t code, const struct command *command)
{
	if (code == RDMA_USER_CM_CMD_DESTROY_ID || code == RDMA_USER_CM_CMD_LEAVE_MCAST)
		return respond_number(command, command->in.destroy.response, 0);
	return refuse(EPERM, "the channel belongs to the parent process; make another after fork");
}

/* Gives 1 if the caller must read the count of an event first. */
static int run_locked(int fd, uint32_t code, struct command *command, bool has_read)
{
	struct rdma_ucm_event_resp event;
	hold_cancellation();
	int result;

	pthread_mutex_lock(&cm_lock);
	command->channel = cm_channel_find(fd);
	if (!command->channel)
		result = -EBADF;
	else if (cm_channel_inherited(command->channel))
		result = run_inherited(code, command);
	else if (code != RDMA_USER_CM_CMD_GET_EVENT)
		result = run(code, command);
	else if (has_read && cm_channel_take(command->channel, &event))
		result = respond(command, command->in.get_event.response, &event, sizeof(event));
	else
		result = 1;
	pthread_mutex_unlock(&cm_lock);
	return result;
}

int cm_write(int fd, const void *bytes, size_t length)
{
	struct command command = { 0 };
	struct rdma_ucm_cmd_hdr header;
	eventfd_t count;
	int result;

	if (length < sizeof(header))
		return -EINVAL;
	memcpy(&header, bytes, sizeof(header));
	if (length < sizeof(header) + header.in)
		return -EINVAL;
	memset(&command.in, 0, sizeof(command.in));
	memcpy(&command.in, (const uint8_t *)bytes + sizeof(header),
	       min_u64(header.in, sizeof(command.in)));
	command.room = header.out;

	/* A read does as the kernel's wait would about O_NONBLOCK, signals and cancellation. */
	for (bool has_read = false; (result = run_locked(fd, header.cmd, &command, has_read)) > 0;
	     has_read = true)
		if (eventfd_read(fd, &count))
			return -errno;
	return result;
}

bool cm_is_channel(int fd)
{
	return cm_channel_find(fd);
}

int cm_open(void)
{
	hold_cancellation();
	int result;

	pthread_mutex_lock(&cm_lock);
	result = cm_cards_learn() ?: cm_channel_create();
	pthread_mutex_unlock(&cm_lock);
	return result;
}

void cm_close(int fd)
{
	hold_cancellation();

	pthread_mutex_lock(&cm_lock);
	if (cm_channel_find(fd))
		cm_channel_destroy(cm_channel_find(fd));
	pthread_mutex_unlock(&cm_lock);
	close(fd);
}
