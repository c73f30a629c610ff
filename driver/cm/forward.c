/* SPDX-License-Identifier: MIT */
/*
 * A client of a shared card sends its commands to the owner. It keeps a stand-in for each id there,
 * with no more than it needs to report DEVICE_REMOVAL, and be destroyed, if the owner goes.
 */
#include <poll.h>
#include <stdio.h>

#include "cm/shared.h"
#include "util/fd.h"
#include "util/thread.h"
#include "verbs/glance.h"

static int connection = -1;
static struct list channels = LIST_INITIALIZER(channels); /* those that the owner has */

/* Too large for a small stack. */
static struct cm_request request;
static struct cm_reply reply;

/* The thread that watches the connection closes it. */
static void lose_owner(void)
{
	connection = -1;
	list_for_each(channel, &channels, struct cm_channel, link) {
		list_remove(&channel->link);
		channel->forwarded = false;
		list_for_each(id, &channel->ids, struct cm_id, link) {
			if (id->state == CM_ID_BOUND)
				cm_id_report(id, CM_EVENT_DEVICE_REMOVAL, 0);
			id->state = CM_ID_REMOVED;
		}
	}
}

static void *watch_owner(void *argument)
{
	struct pollfd end = { .fd = (int)(intptr_t)argument, .events = POLLRDHUP };

	while (poll(&end, 1, -1) <= 0)
		;
	pthread_mutex_lock(&cm_lock);
	if (connection == end.fd)
		lose_owner();
	fd_close(end.fd);
	pthread_mutex_unlock(&cm_lock);
	return NULL;
}

static void read_owner(struct adapter *adapter, void *owner)
{
	memcpy(owner, adapter->hca->bus->owner, BUS_OWNER_MAX);
}

/* Leaves no connection if no card is shared. */
static int find_owner(void)
{
	char owner[BUS_OWNER_MAX] = "";
	pthread_t thread;
	int error = 0, socket;

	for (unsigned int i = 0; !error && !*owner && i < cm_card_count(); i++)
		if (cm_card_device(i)->shared)
			error = adapter_glance(cm_card_device(i), read_owner, owner);
	if (error || !*owner)
		return error;
	socket = service_connect(&cm_service, owner);
	if (socket < 0)
		return socket;
	error = thread_start(&thread, "bareverbs-cm", watch_owner, (void *)(intptr_t)socket);
	if (error) {
		fd_close(socket);
		return error;
	}
	pthread_detach(thread);
	connection = socket;
	return 0;
}

/* Sends @request, with @fd unless that is negative. */
static int call_owner(int fd)
{
	struct service_call call = { &request, &reply, .request_fds = { fd >= 0, { fd } } };
	const int result = service_call(&cm_service, connection, &call);

	local_fds_close(&call.reply_fds);
	if (result == -ENOLINK)
		lose_owner();
	return result;
}

static int offer_channel(struct cm_channel *channel)
{
	int result = connection < 0 ? find_owner() : 0;

	if (result)
		log_line("cannot make connections: %s", log_reason());
	if (connection < 0)
		return result;
	request = (struct cm_request){ .kind = CM_OPEN_CHANNEL };
	result = call_owner(channel->own_fd);
	if (result < 0)
		return result == -ENOLINK ? -ENODEV : result;
	channel->forwarded = true;
	channel->number = result;
	list_append(&channels, &channel->link);
	return 0;
}

void cm_forward_close(const struct cm_channel *channel)
{
	request = (struct cm_request){ .kind = CM_CLOSE_CHANNEL, .channel = channel->number };
	call_owner(-1);
}

void cm_forward_forget(void)
{
	fd_close(connection);
	connection = -1;
	list_init(&channels);
}

/* Without memory for it the id still works, for as long as the owner lives. */
static void add_stand_in(struct cm_channel *channel, uint32_t handle, uint64_t uid,
			 enum cm_id_state state)
{
	struct cm_id *id;

	if (cm_id_create(channel, 0, 0, &id))
		return;
	cm_id_rename(id, handle);
	id->uid = uid;
	id->state = state;
}

static void follow_event(struct cm_channel *channel)
{
	const struct rdma_ucm_event_resp *event = &reply.out.event;
	struct cm_id *id = cm_id_find_on(channel, reply.reporter);

	if (id)
		id->events_reported++;
	if (id && event->event == CM_EVENT_DEVICE_REMOVAL)
		id->state = CM_ID_REMOVED;
	if (event->event == CM_EVENT_CONNECT_REQUEST)
		add_stand_in(channel, event->id, 0, CM_ID_BOUND);
}

/* Does to the stand-ins what a command that succeeded has done to the ids. */
static void follow(const struct cm_command *command)
{
	const uint32_t code = command->code;
	struct cm_id *id = cm_command_subject(command);

	if (code == RDMA_USER_CM_CMD_CREATE_ID)
		add_stand_in(command->channel, reply.out.number, command->in.create.uid,
			     CM_ID_IDLE);
	else if (code == RDMA_USER_CM_CMD_GET_EVENT)
		follow_event(command->channel);
	else if (!id)
		return;
	else if (code == RDMA_USER_CM_CMD_DESTROY_ID)
		cm_id_destroy(id);
	else if (code == RDMA_USER_CM_CMD_MIGRATE_ID)
		cm_id_migrate(id, command->channel);
	else if (code == RDMA_USER_CM_CMD_ACCEPT && command->in.accept.conn_param.valid)
		id->uid = command->in.accept.uid;
	else if (code == RDMA_USER_CM_CMD_BIND_IP || code == RDMA_USER_CM_CMD_RESOLVE_IP ||
		 code == RDMA_USER_CM_CMD_LISTEN)
		id->state = CM_ID_BOUND;
}

static int forward(struct cm_command *command)
{
	const struct cm_channel *old = command->old_channel;
	int result;

	request = (struct cm_request){ .kind = CM_RUN_COMMAND,
				       .channel = command->channel->number,
				       .old_channel = old && old->forwarded ? old->number : -1,
				       .code = command->code,
				       .in = command->in };
	if (command->value)
		memcpy(request.value, command->value,
		       min_u64(command->in.option.optlen, sizeof(request.value)));
	result = call_owner(-1);
	if (!result) {
		command->out = reply.out;
		follow(command);
	}
	return result;
}

/* A channel goes to the owner with its first id, so one that has lost an owner can serve the next.
 */
static bool brings_first_id(const struct cm_command *command)
{
	const struct cm_channel *old = command->old_channel;

	return !command->channel->forwarded && list_empty(&command->channel->ids) &&
	       (command->code == RDMA_USER_CM_CMD_CREATE_ID || (old && old->forwarded));
}

int cm_command_dispatch(struct cm_command *command)
{
	const struct cm_channel *old = command->old_channel;
	int result = brings_first_id(command) ? offer_channel(command->channel) : 0;

	if (result)
		return result;
	if (old && old->forwarded != command->channel->forwarded)
		return refuse(EINVAL, "of the two channels, only one is the shared card's");
	if (command->channel->forwarded)
		result = forward(command);

	/* If the owner has just gone, the stand-ins answer. */
	return command->channel->forwarded ? result : cm_command_run(command);
}
