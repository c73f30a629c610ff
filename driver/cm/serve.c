/* SPDX-License-Identifier: MIT */
/*
 * The owner of a shared card runs its clients' commands. When a client goes, however that is, its
 * channels are destroyed, which frees its ports, leaves its groups and disconnects its peers.
 */
#include <linux/magic.h>
#include <sys/statfs.h>

#include "cm/cm.h"
#include "cm/shared.h"
#include "util/fd.h"

struct client {
	struct list channels; /* zeroed until it opens the first */
};

static struct cm_channel *channel_of(const struct client *client, int number)
{
	struct cm_channel *channel = cm_channel_find(number);

	return channel && channel->client == client ? channel : NULL;
}

/* A write to anything but an eventfd or its kin could block, with the lock held. */
static int open_channel(struct client *client, struct local_fds *fds)
{
	struct cm_channel *channel;
	struct statfs system;

	if (!fds->count)
		return refuse(EMFILE, "`bareverbs share` has no descriptor left for a channel; "
				      "raise its hard limit with `ulimit -n`");
	if (fds->count > 1 || fstatfs(fds->fd[0], &system) || system.f_type != ANON_INODE_FS_MAGIC)
		return refuse(EINVAL, "a channel is one eventfd");
	channel = cm_channel_adopt(fds->fd[0]);
	if (!channel)
		return out_of_memory();
	fds->count = 0;
	if (!client->channels.next)
		list_init(&client->channels);
	channel->client = client;
	list_append(&client->channels, &channel->link);
	return channel->fd;
}

static int close_channel(struct cm_channel *channel)
{
	const int fd = channel->fd;

	cm_channel_destroy(channel);
	fd_close(fd);
	return 0;
}

static int run_command(const struct client *client, struct cm_channel *channel,
		       const struct cm_request *request, struct cm_reply *reply)
{
	struct cm_command command = { .code = request->code,
				      .in = request->in,
				      .channel = channel,
				      .old_channel = channel_of(client, request->old_channel),
				      .value = request->value };
	int result;

	if (command.code == RDMA_USER_CM_CMD_SET_OPTION &&
	    command.in.option.optlen > sizeof(request->value))
		return refuse(EINVAL, "on a shared card, an option has at most %zu bytes",
			      sizeof(request->value));
	memset(&command.out, 0, sizeof(command.out));
	result = cm_command_run(&command);
	reply->out = command.out;
	if (!result && command.code == RDMA_USER_CM_CMD_GET_EVENT)
		reply->reporter = command.id->handle;
	return result;
}

static int serve(struct service_client *caller, struct service_call *call)
{
	const struct cm_request *request = call->request;
	struct client *client = caller->state;
	struct cm_channel *channel;
	int result;

	pthread_mutex_lock(&cm_lock);
	channel = channel_of(client, request->channel);
	if (request->kind == CM_OPEN_CHANNEL)
		result = open_channel(client, &call->request_fds);
	else if (!channel)
		result = refuse(EBADF, "the client has no channel %d", request->channel);
	else if (request->kind == CM_CLOSE_CHANNEL)
		result = close_channel(channel);
	else if (request->kind == CM_RUN_COMMAND)
		result = run_command(client, channel, request, call->reply);
	else
		result = refuse(EINVAL, "there is no request of kind %u", request->kind);
	pthread_mutex_unlock(&cm_lock);
	return result;
}

static void depart(struct service_client *caller)
{
	struct client *client = caller->state;

	pthread_mutex_lock(&cm_lock);
	while (client->channels.next && !list_empty(&client->channels))
		close_channel(list_first(&client->channels, struct cm_channel, link));
	pthread_mutex_unlock(&cm_lock);
}

const struct service_type cm_service = {
	.suffix = ".cm",
	.version = 1,
	.request_size = sizeof(struct cm_request),
	.reply_size = sizeof(struct cm_reply),
	.state_size = sizeof(struct client),
	.serve = serve,
	.depart = depart,
};

/*
 * QP1 is opened now, so that a request which nobody listens for is rejected. A port that cannot
 * have connections has said why, and is still of use for the rest.
 */
int cm_serve(struct device *device, const char *owner, struct service **service)
{
	struct cm_port *port;
	int error;

	pthread_mutex_lock(&cm_lock);
	cm_cards_own(device);
	error = service_start(&cm_service, owner, NULL, service);
	if (!error)
		cm_port_get(0, &port);
	pthread_mutex_unlock(&cm_lock);
	return error;
}

void cm_stop_serving(struct service *service)
{
	service_stop(service);
	pthread_mutex_lock(&cm_lock);
	cm_ports_close();
	pthread_mutex_unlock(&cm_lock);
}
