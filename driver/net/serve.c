/* SPDX-License-Identifier: MIT */
/* The owner of a shared card answers for its port, and undoes what a client leaves behind. */
#include "net/shared.h"
#include "util/heap.h"
#include "util/log.h"
#include "util/tree.h"

#define DIRECTIONS 2

struct net_server {
	struct net *net;
	net_resolver *resolve;
	void *opaque;
	struct service *service;

	/* A direction's flow tables are one client's at a time. */
	pthread_mutex_t lock; /* guards these, and is held across commands */
	const struct service_client *holders[DIRECTIONS];
	struct net_tables tables[DIRECTIONS];
};

struct client {
	struct tree macs; /* one node for each that it has added */
};

struct added_mac {
	struct range key;
	uint8_t mac[6];
};

struct question {
	struct net_server *server;
	const struct service_client *caller;
	struct client *client;
	const struct net_request *request;
	union net_reply *reply;
};

static int describe(const struct question *question)
{
	const struct net *net = question->server->net;

	question->reply->port.settings = net->settings;
	memcpy(question->reply->port.mac, net->mac, sizeof(net->mac));
	question->reply->port.invented_mac = net->invented_mac;
	return 0;
}

static int listen_for_frames(const struct question *question)
{
	return net_listen(question->server->net);
}

static uint64_t key_of(const uint8_t mac[6])
{
	return (uint64_t)mac_high(mac) << 32 | mac_low(mac);
}

static int add_mac(const struct question *question)
{
	const uint8_t *mac = question->request->mac;
	struct added_mac *added = heap_alloc(sizeof(*added));
	const int error =
		added ? net_add_mac(question->server->net, mac) : refuse(ENOMEM, "out of memory");

	if (error) {
		heap_free(added);
		return error;
	}
	added->key = (struct range){ .start = key_of(mac), .end = key_of(mac) + 1 };
	memcpy(added->mac, mac, sizeof(added->mac));
	tree_insert(&question->client->macs, &added->key);
	return 0;
}

static void forget_mac(struct net *net, struct client *client, struct range *key)
{
	struct added_mac *added = container_of(key, struct added_mac, key);

	net_remove_mac(net, added->mac);
	tree_remove(&client->macs, key);
	heap_free(added);
}

static int remove_mac(const struct question *question)
{
	const uint64_t wanted = key_of(question->request->mac);
	struct range *key = tree_first(&question->client->macs, wanted, wanted + 1);

	if (!key)
		return refuse(ENOENT, "the client has not added that MAC");
	forget_mac(question->server->net, question->client, key);
	return 0;
}

static int lend_tables(const struct question *question)
{
	const uint32_t direction = question->request->direction;
	struct net_server *server = question->server;
	int error;

	if (direction >= DIRECTIONS)
		return refuse(EINVAL, "there is no direction %u", direction);
	pthread_mutex_lock(&server->lock);
	if (server->holders[direction])
		error = refuse(EBUSY,
			       "process %d has flows in that direction, and on a shared card only "
			       "one process may",
			       server->holders[direction]->pid);
	else
		error = net_tables_get(server->net, direction, &server->tables[direction]);
	if (!error) {
		server->holders[direction] = question->caller;
		question->reply->tables = server->tables[direction];
	}
	pthread_mutex_unlock(&server->lock);
	return error;
}

/* With the lock. A client that was killed has left its own tables behind the root. */
static void take_back(struct net_server *server, enum prm_flow_table_type direction)
{
	const struct net_tables *tables = &server->tables[direction];

	if (!hca_dead(server->net->hca))
		flow_table_set_miss(server->net->hca, tables->root,
				    direction == PRM_FLOW_TABLE_TYPE_NIC_RX ? &tables->last : NULL);
	net_tables_put(server->net, direction);
	server->holders[direction] = NULL;
}

static int return_tables(const struct question *question)
{
	const uint32_t direction = question->request->direction;
	struct net_server *server = question->server;
	int error = 0;

	pthread_mutex_lock(&server->lock);
	if (direction < DIRECTIONS && server->holders[direction] == question->caller)
		take_back(server, direction);
	else
		error = refuse(ENOENT, "the client does not have those tables");
	pthread_mutex_unlock(&server->lock);
	return error;
}

/* All processes outside our PID namespace, as in other containers, have the ID 0. */
static bool is_departing(const struct service_client *holder, pid_t pid)
{
	return holder && holder->pid == pid && (pid || service_client_has_gone(holder));
}

void net_client_departing(struct net_server *server, pid_t pid)
{
	if (!server)
		return;
	pthread_mutex_lock(&server->lock);
	for (unsigned int direction = 0; direction < DIRECTIONS; direction++)
		if (is_departing(server->holders[direction], pid))
			take_back(server, direction);
	pthread_mutex_unlock(&server->lock);
}

static int resolve(const struct question *question)
{
	const struct net_server *server = question->server;

	return server->resolve(server->opaque, question->request->ip, question->reply->mac);
}

static int announce(const struct question *question)
{
	return net_announce(question->server->net);
}

static int (*const answers[NET_QUESTIONS])(const struct question *question) = {
	[NET_DESCRIBE] = describe,	[NET_LISTEN] = listen_for_frames,
	[NET_ADD_MAC] = add_mac,	[NET_REMOVE_MAC] = remove_mac,
	[NET_TABLES_GET] = lend_tables, [NET_TABLES_PUT] = return_tables,
	[NET_RESOLVE] = resolve,	[NET_ANNOUNCE] = announce,
};

static int serve(struct service_client *caller, struct service_call *call)
{
	const struct question question = { caller->opaque, caller, caller->state, call->request,
					   call->reply };

	if (question.request->question >= NET_QUESTIONS)
		return refuse(EINVAL, "there is no question %u", question.request->question);
	return answers[question.request->question](&question);
}

static void depart(struct service_client *caller)
{
	struct net_server *server = caller->opaque;
	struct client *client = caller->state;

	pthread_mutex_lock(&server->lock);
	for (unsigned int direction = 0; direction < DIRECTIONS; direction++)
		if (server->holders[direction] == caller)
			take_back(server, direction);
	pthread_mutex_unlock(&server->lock);
	while (client->macs.root)
		forget_mac(server->net, client, tree_first(&client->macs, 0, UINT64_MAX));
}

const struct service_type net_service = {
	.suffix = ".net",
	.version = 1,
	.request_size = sizeof(struct net_request),
	.reply_size = sizeof(union net_reply),
	.state_size = sizeof(struct client),
	.serve = serve,
	.depart = depart,
};

int net_serve(struct net *net, const char *owner, net_resolver *resolver, void *opaque,
	      struct net_server **result)
{
	struct net_server *server = heap_alloc(sizeof(*server));
	int error;

	if (!server)
		return refuse(ENOMEM, "out of memory");
	*server = (struct net_server){ .net = net, .resolve = resolver, .opaque = opaque };
	pthread_mutex_init(&server->lock, NULL);
	error = service_start(&net_service, owner, server, &server->service);
	if (error)
		net_stop_serving(server);
	else
		*result = server;
	return error;
}

void net_stop_serving(struct net_server *server)
{
	if (!server)
		return;
	service_stop(server->service);
	pthread_mutex_destroy(&server->lock);
	heap_free(server);
}
