/* SPDX-License-Identifier: MIT */
/* The commands that librdmacm writes to its device node, with the errors that Linux gives. */
#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "cm/cm.h"
#include "cm/commands.h"
#include "cm/connection.h"
#include "hca/cancel.h"

#define SELECTOR_EXACTLY (SA_EXACTLY >> 6)
#define LONGEST_ACK_TIMEOUT 31

static int create_id(struct cm_command *command)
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
	command->out.number = id->handle;
	return 0;
}

static int destroy_id(struct cm_command *command)
{
	command->out.number = command->id->events_reported;
	cm_id_destroy(command->id);
	return 0;
}

static int bind_id(struct cm_command *command)
{
	struct cm_end end;

	return cm_end_parse(&command->in.bind.addr, &end) ?: cm_bind(command->id, &end);
}

static int resolve_address(struct cm_command *command)
{
	const struct rdma_ucm_resolve_ip *in = &command->in.resolve;
	const bool has_source = in->src_addr.sin6_family;
	struct cm_end from, to;
	int error = cm_end_parse(&in->dst_addr, &to);

	if (!error && has_source)
		error = cm_end_parse(&in->src_addr, &from);
	return error ?: cm_resolve_address(command->id, has_source ? &from : NULL, &to);
}

static int resolve_route(struct cm_command *command)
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

static int query_route(struct cm_command *command)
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
	command->out.route = out;
	return 0;
}

static int connect_id(struct cm_command *command)
{
	const struct rdma_ucm_conn_param *param = &command->in.connect.conn_param;

	return param->valid ? cm_connect(command->id, param) : -EINVAL;
}

static int listen_id(struct cm_command *command)
{
	return cm_listen(command->id, command->in.listen.backlog);
}

static int accept_id(struct cm_command *command)
{
	const struct rdma_ucm_accept *in = &command->in.accept;
	const int error = cm_accept(command->id, in->conn_param.valid ? &in->conn_param : NULL);

	if (!error && in->conn_param.valid)
		command->id->uid = in->uid;
	return error;
}

static int reject_id(struct cm_command *command)
{
	const struct rdma_ucm_reject *in = &command->in.reject;
	const enum cm_reason reason = in->reason ?: REJ_BY_PROGRAM;

	if (reason != REJ_BY_PROGRAM && reason != REJ_VENDOR_OPTION)
		return refuse(EINVAL, "a program cannot reject with reason %u", reason);
	return cm_reject(command->id, reason, in->private_data, in->private_data_len);
}

static int disconnect_id(struct cm_command *command)
{
	return command->id->state == CM_ID_REMOVED ? 0 : cm_disconnect(command->id);
}

static int init_qp_attr(struct cm_command *command)
{
	struct ib_uverbs_qp_attr *out = &command->out.qp_attr;

	*out = (struct ib_uverbs_qp_attr){ .qp_state = command->in.qp_attr.qp_state };
	if (!command->id->port || command->id->every_card || out->qp_state > IBV_QPS_ERR)
		return refuse(EINVAL, "the id has no card yet, or there is no such state");
	return cm_qp_attr(command->id, out);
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

static int set_option(struct cm_command *command)
{
	const struct rdma_ucm_set_option *in = &command->in.option;
	const void *value = command->value;

	if (!in->optval)
		return -EFAULT;
	if (in->level == RDMA_OPTION_ID)
		return set_id_option(command->id, in->optname, value, in->optlen);
	if (in->level == RDMA_OPTION_IB && in->optname == RDMA_OPTION_IB_PATH)
		return set_path(command->id, value, in->optlen);
	return refuse(ENOSYS, "there is no option %u at level %u", in->optname, in->level);
}

static int notify_id(struct cm_command *command)
{
	if (command->in.notify.event != IBV_EVENT_COMM_EST)
		return refuse(EINVAL, "only IBV_EVENT_COMM_EST can be notified");
	return cm_notify_established(command->id);
}

static int join_group(struct cm_command *command)
{
	const struct rdma_ucm_join_ip_mcast *in = &command->in.join;
	struct cm_end address;

	return cm_end_parse(&in->addr, &address)
		       ?: cm_group_join(command->id, &address, in->uid, &command->out.number);
}

static int leave_group(struct cm_command *command)
{
	return cm_group_leave(command->channel, command->in.destroy.id, &command->out.number);
}

/* It is written to the new channel, and names the old one. */
static int migrate_id(struct cm_command *command)
{
	struct cm_id *id = cm_command_subject(command);

	if (!id)
		return refuse(ENOENT, "the channel has no id %u", command->in.migrate.id);
	if (id->channel != command->channel)
		cm_id_migrate(id, command->channel);
	command->out.number = id->events_reported;
	return 0;
}

static int get_event(struct cm_command *command)
{
	command->id = cm_channel_take(command->channel, &command->out.event);
	return !command->id;
}

/* librdmacm probes with this, and then keeps to IP addresses and the commands above. */
static int bind_any_family(struct cm_command *command)
{
	return -EAFNOSUPPORT;
}

#define ID_IN(member) .has_id = true, .id_at = offsetof(union cm_input, member.id)
#define RESPONSE(member, output)                                  \
	.response_at = offsetof(union cm_input, member.response), \
	.response_size = sizeof(((union cm_output *)0)->output)

static const struct operation {
	int (*run)(struct cm_command *command);
	size_t id_at;
	size_t response_at, response_size; /* where the input has its address; 0 bytes for none */
	bool has_id;
	bool after_removal; /* it still works once the id's card has died */
} operations[] = {
	/* clang-format off */
	[RDMA_USER_CM_CMD_CREATE_ID] = { create_id, RESPONSE(create, number) },
	[RDMA_USER_CM_CMD_DESTROY_ID] = { destroy_id, ID_IN(destroy), RESPONSE(destroy, number),
					  .after_removal = true },
	[RDMA_USER_CM_CMD_BIND_IP] = { bind_id, ID_IN(bind) },
	[RDMA_USER_CM_CMD_RESOLVE_IP] = { resolve_address, ID_IN(resolve) },
	[RDMA_USER_CM_CMD_RESOLVE_ROUTE] = { resolve_route, ID_IN(route) },
	[RDMA_USER_CM_CMD_QUERY_ROUTE] = { query_route, ID_IN(query), RESPONSE(query, route) },
	[RDMA_USER_CM_CMD_CONNECT] = { connect_id, ID_IN(connect) },
	[RDMA_USER_CM_CMD_LISTEN] = { listen_id, ID_IN(listen) },
	[RDMA_USER_CM_CMD_ACCEPT] = { accept_id, ID_IN(accept) },
	[RDMA_USER_CM_CMD_REJECT] = { reject_id, ID_IN(reject) },
	[RDMA_USER_CM_CMD_DISCONNECT] = { disconnect_id, ID_IN(disconnect), .after_removal = true },
	[RDMA_USER_CM_CMD_INIT_QP_ATTR] = { init_qp_attr, ID_IN(qp_attr),
					    RESPONSE(qp_attr, qp_attr) },
	[RDMA_USER_CM_CMD_GET_EVENT] = { get_event, RESPONSE(get_event, event) },
	[RDMA_USER_CM_CMD_SET_OPTION] = { set_option, ID_IN(option) },
	[RDMA_USER_CM_CMD_NOTIFY] = { notify_id, ID_IN(notify) },
	[RDMA_USER_CM_CMD_JOIN_IP_MCAST] = { join_group, ID_IN(join), RESPONSE(join, number) },
	[RDMA_USER_CM_CMD_LEAVE_MCAST] = { leave_group, RESPONSE(destroy, number) },
	[RDMA_USER_CM_CMD_MIGRATE_ID] = { migrate_id, RESPONSE(migrate, number) },
	[RDMA_USER_CM_CMD_BIND] = { .run = bind_any_family },
	/* clang-format on */
};

static const struct operation *operation_of(const struct cm_command *command)
{
	static const struct operation none;

	return command->code < ARRAY_SIZE(operations) ? &operations[command->code] : &none;
}

static uint32_t handle_in(const struct cm_command *command)
{
	uint32_t handle;

	memcpy(&handle, (const uint8_t *)&command->in + operation_of(command)->id_at,
	       sizeof(handle));
	return handle;
}

struct cm_id *cm_command_subject(const struct cm_command *command)
{
	if (command->code == RDMA_USER_CM_CMD_MIGRATE_ID && command->old_channel)
		return cm_id_find_on(command->old_channel, command->in.migrate.id);
	return operation_of(command)->has_id ? cm_id_find_on(command->channel, handle_in(command))
					     : NULL;
}

int cm_command_run(struct cm_command *command)
{
	const struct operation *operation = operation_of(command);

	if (!operation->run)
		return refuse(ENOSYS, "rdma_cm command %u is not supported", command->code);
	if (!operation->has_id)
		return operation->run(command);
	command->id = cm_command_subject(command);
	if (!command->id)
		return refuse(cm_id_find(handle_in(command)) ? EINVAL : ENOENT,
			      "the channel has no id %u", handle_in(command));
	if (command->id->state == CM_ID_REMOVED && !operation->after_removal)
		return refuse(ENODEV, "the id's card has died");
	return operation->run(command);
}

/* As with verbs objects, the child of a fork may destroy what it inherited, which does nothing. */
static int run_inherited(const struct cm_command *command)
{
	if (command->code == RDMA_USER_CM_CMD_DESTROY_ID ||
	    command->code == RDMA_USER_CM_CMD_LEAVE_MCAST)
		return 0;
	return refuse(EPERM, "the channel belongs to the parent process; make another after fork");
}

static struct cm_channel *old_channel_of(const struct cm_command *command)
{
	struct cm_channel *channel = command->code == RDMA_USER_CM_CMD_MIGRATE_ID
					     ? cm_channel_find((int)command->in.migrate.fd)
					     : NULL;

	return channel && !cm_channel_inherited(channel) ? channel : NULL;
}

/* Gives 1 if the caller must read the count of an event first. */
static int run_locked(int fd, struct cm_command *command, bool has_read)
{
	const bool must_read = command->code == RDMA_USER_CM_CMD_GET_EVENT && !has_read;
	hold_cancellation();
	int result;

	/*
	 * rping closes its channel while a thread is about to wait on it, which the kernel's wait
	 * survives once it has begun. So ours must not first queue behind the closing thread.
	 */
	if (must_read && !cm_may_have_inherited() && cm_is_channel(fd))
		return 1;
	pthread_mutex_lock(&cm_lock);
	command->channel = cm_channel_find(fd);
	command->old_channel = old_channel_of(command);
	if (!command->channel)
		result = -EBADF;
	else if (cm_channel_inherited(command->channel))
		result = run_inherited(command);
	else if (must_read)
		result = 1;
	else
		result = cm_command_dispatch(command);
	pthread_mutex_unlock(&cm_lock);
	return result;
}

/* An older library has @room for less. */
static void respond(const struct cm_command *command, size_t room)
{
	const struct operation *operation = operation_of(command);
	uint64_t address;

	memcpy(&address, (const uint8_t *)&command->in + operation->response_at, sizeof(address));
	if (operation->response_size)
		memcpy((void *)(uintptr_t)address, &command->out,
		       min_u64(operation->response_size, room));
}

/*
 * Another thread may close the channel just as an event ends this wait, as rping's does. Linux's
 * wait holds the file open (ucma_get_event()): it finds the event gone, and goes on until a signal.
 */
static int await_event(int fd, struct cm_command *command)
{
	const int flags = fcntl(fd, F_GETFL);
	eventfd_t count;
	int result;

	/* A read does as the kernel's wait would about O_NONBLOCK, signals and cancellation. */
	do {
		if (eventfd_read(fd, &count))
			return -errno;
	} while ((result = run_locked(fd, command, true)) > 0);
	if (result != -EBADF)
		return result;
	if (flags & O_NONBLOCK)
		return -EAGAIN;
	pause();
	return -EINTR;
}

int cm_write(int fd, const void *bytes, size_t length)
{
	struct rdma_ucm_cmd_hdr header;
	struct cm_command command;
	int result;

	if (length < sizeof(header))
		return -EINVAL;
	memcpy(&header, bytes, sizeof(header));
	if (length < sizeof(header) + header.in)
		return -EINVAL;
	memset(&command, 0, sizeof(command));
	command.code = header.cmd;
	memcpy(&command.in, (const uint8_t *)bytes + sizeof(header),
	       min_u64(header.in, sizeof(command.in)));
	if (command.code == RDMA_USER_CM_CMD_SET_OPTION)
		command.value = (const void *)(uintptr_t)command.in.option.optval;

	result = run_locked(fd, &command, false);
	if (result > 0)
		result = await_event(fd, &command);
	if (!result)
		respond(&command, header.out);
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
