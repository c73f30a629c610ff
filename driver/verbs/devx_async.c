/* SPDX-License-Identifier: MIT */
/* DEVX queries that a program does not wait for. A thread for each channel runs them in order. */
#include <string.h>

#include "util/heap.h"
#include "util/thread.h"
#include "verbs/devx.h"
#include "verbs/devx_inbox.h"

/* Of replies that are not yet read: Linux's MAX_ASYNC_BYTES_IN_USE. */
#define MOST_UNREAD_BYTES MIB

/* Linux's interface counts a command's bytes in 16 bits. */
#define LONGEST_COMMAND UINT16_MAX

struct query {
	struct list link;
	struct notice *reply;
	size_t inlen;
	uint8_t in[];
};

struct command_channel {
	struct mlx5dv_devx_cmd_comp dv;
	struct handle handle;
	struct adapter *adapter;
	pthread_t thread;

	/* Under the adapter's lock. */
	struct inbox inbox;
	struct list queries;
	bool stopping;
	pthread_cond_t changed;
};

static struct command_channel *to_command_channel(struct mlx5dv_devx_cmd_comp *dv)
{
	return container_of(dv, struct command_channel, dv);
}

/* Only the reply's status can tell the program of a failure, even one that is not firmware's. */
static void run(struct hca *hca, const struct query *query)
{
	struct notice *reply = query->reply;
	int error = hca_exec_raw(hca, query->in, query->inlen, reply->data,
				 reply->size - sizeof(reply->tag));

	if (error && error != -EREMOTEIO)
		prm_set(mbox_out, (struct prm_mbox_out *)reply->data, status, PRM_CMD_STAT_INT_ERR);
}

static void *run_queries(void *argument)
{
	struct command_channel *channel = argument;
	struct adapter *adapter = channel->adapter;

	pthread_mutex_lock(&adapter->lock);
	while (!channel->stopping) {
		struct query *query = list_first(&channel->queries, struct query, link);

		if (!query) {
			pthread_cond_wait(&channel->changed, &adapter->lock);
			continue;
		}
		list_remove(&query->link);
		pthread_mutex_unlock(&adapter->lock);
		run(adapter->hca, query);
		pthread_mutex_lock(&adapter->lock);
		inbox_put(&channel->inbox, query->reply);
		heap_free(query);
	}
	pthread_mutex_unlock(&adapter->lock);
	return NULL;
}

static void channel_free(struct command_channel *channel)
{
	list_for_each(query, &channel->queries, struct query, link) {
		heap_free(query->reply);
		heap_free(query);
	}
	inbox_release(&channel->inbox);
	pthread_cond_destroy(&channel->changed);
	heap_free(channel);
}

/* Waits for the query that firmware has, and drops the rest. */
static int channel_destroy(struct object *object)
{
	struct command_channel *channel =
		container_of(object, struct command_channel, handle.object);

	pthread_mutex_lock(&channel->adapter->lock);
	channel->stopping = true;
	pthread_cond_signal(&channel->changed);
	pthread_mutex_unlock(&channel->adapter->lock);
	pthread_join(channel->thread, NULL);
	handle_remove(&channel->handle);
	channel_free(channel);
	return 0;
}

static const struct object_type channel_type = { .name = "DEVX command channel",
						 .destroy = channel_destroy };

int devx_replies_create(struct context *context, struct mlx5dv_devx_cmd_comp **result)
{
	struct command_channel *channel = heap_alloc(sizeof(*channel));
	int error;

	if (!channel)
		return out_of_memory();
	error = event_queue_init(&channel->inbox.queue);
	if (error) {
		heap_free(channel);
		return error;
	}
	channel->dv.fd = channel->inbox.queue.programs_fd;
	channel->adapter = context->adapter;
	list_init(&channel->queries);
	pthread_cond_init(&channel->changed, NULL);
	error = thread_start(&channel->thread, "bareverbs-query", run_queries, channel);
	if (error) {
		channel_free(channel);
		return error;
	}
	handle_add(&channel->handle, &channel->dv, context, &channel_type);
	*result = &channel->dv;
	return 0;
}

static int check_query(const struct devx_command *command)
{
	struct undo undo = { 0 };

	if (!command->in || command->inlen < sizeof(struct prm_mbox_in) ||
	    command->outlen < sizeof(struct prm_mbox_out) || command->inlen > LONGEST_COMMAND ||
	    command->outlen > LONGEST_COMMAND)
		return refuse(EINVAL, "a query and its reply each have from %zu to %u bytes",
			      sizeof(struct prm_mbox_in), LONGEST_COMMAND);
	if (undo_prepare(command->in, command->inlen, NULL, 0, &undo) != -ENOENT)
		return refuse(EINVAL, "the command creates an object, and is no query");
	return 0;
}

int devx_query_async(struct mlx5dv_devx_cmd_comp *dv, const struct devx_command *command,
		     uint64_t wr_id)
{
	struct command_channel *channel = to_command_channel(dv);
	int error = check_query(command);
	struct notice *reply;
	struct query *query;

	if (error)
		return error;
	query = heap_alloc(sizeof(*query) + command->inlen);
	if (!query)
		return out_of_memory();
	query->inlen = command->inlen;
	memcpy(query->in, command->in, command->inlen);

	pthread_mutex_lock(&channel->adapter->lock);
	reply = query->reply = inbox_reserve(&channel->inbox, command->outlen, MOST_UNREAD_BYTES);
	if (reply) {
		reply->tag = wr_id;
		list_append(&channel->queries, &query->link);
		pthread_cond_signal(&channel->changed);
	}
	pthread_mutex_unlock(&channel->adapter->lock);
	if (reply)
		return 0;
	heap_free(query);
	return refuse(EAGAIN, "a channel holds at most 1 MiB of replies; read some first");
}

int devx_get_reply(struct mlx5dv_devx_cmd_comp *dv, void *buffer, size_t room)
{
	struct command_channel *channel = to_command_channel(dv);
	ssize_t size = inbox_get(channel->adapter, &channel->inbox, buffer, room);

	return size < 0 ? (int)size : 0;
}
