/* SPDX-License-Identifier: MIT */
/*
 * Each end first sends its version, in a message whose size must never change. Then each request
 * gets one reply, led by its outcome. A message of any other size ends the connection.
 */
#include "util/service.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/fd.h"
#include "util/heap.h"
#include "util/list.h"
#include "util/log.h"
#include "util/thread.h"

/* As long as a firmware command may take, which a call may have to wait for. */
#define PATIENCE_S 60

/* After a failure to accept, such as for want of descriptors. */
#define ACCEPT_PAUSE_MS 10

struct greeting {
	char version[64];
};

struct outcome {
	int32_t result;
	char reason[252];
};

struct service {
	const struct service_type *type;
	void *opaque;
	char name[2 * LOCAL_NAME_MAX];
	int listener;
	pthread_t thread;

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t departed;
	struct list sessions;
	bool stopping;
};

struct session {
	struct service *service;
	struct list link;
	struct service_client client;
	struct service_call call;
	int socket;
};

/* Sends first, so that both ends learn of a difference. */
static int greet(const struct service_type *type, int socket)
{
	struct greeting ours = { { 0 } }, theirs;
	struct local_fds fds;
	int error;

	snprintf(ours.version, sizeof(ours.version), BAREVERBS_VERSION " (protocol %u)",
		 type->version);
	error = local_send(socket, &(struct iovec){ &ours, sizeof(ours) }, 1, NULL);
	error = error
			?: local_receive(socket, &(struct iovec){ &theirs, sizeof(theirs) }, 1,
					 &fds, PATIENCE_S);
	if (error)
		return error;
	local_fds_close(&fds);
	if (!memcmp(&ours, &theirs, sizeof(ours)))
		return 0;
	theirs.version[sizeof(theirs.version) - 1] = '\0';
	return refuse(EPROTONOSUPPORT, "it is bareverbs %s, and this is %s; use one version",
		      theirs.version, ours.version);
}

static int serve_call(struct session *session)
{
	const struct service_type *type = session->service->type;
	struct service_call *call = &session->call;
	struct outcome outcome = { 0 };
	const struct iovec request = { call->request, type->request_size };
	const struct iovec reply[] = { { &outcome, sizeof(outcome) },
				       { call->reply, type->reply_size } };
	const int error = local_receive(session->socket, &request, 1, &call->request_fds, -1);

	if (error)
		return error;
	memset(call->reply, 0, type->reply_size);
	call->reply_fds.count = 0;
	outcome.result = type->serve(&session->client, call);
	if (outcome.result < 0)
		snprintf(outcome.reason, sizeof(outcome.reason), "%s", log_reason());
	local_fds_close(&call->request_fds);
	return local_send(session->socket, reply, ARRAY_SIZE(reply), &call->reply_fds);
}

bool service_client_has_gone(const struct service_client *client)
{
	return local_await(container_of(client, struct session, client)->socket, POLLRDHUP, 0);
}

static void session_free(struct session *session)
{
	heap_free(session->call.request);
	heap_free(session->call.reply);
	heap_free(session->client.state);
	heap_free(session);
}

static void *serve_client(void *argument)
{
	struct session *session = argument;
	struct service *service = session->service;
	int error = greet(service->type, session->socket);

	while (!error)
		error = serve_call(session);
	if (error != -ECONNRESET)
		log_line("process %d is turned away: %s", session->client.pid, log_reason());
	service->type->depart(&session->client);

	pthread_mutex_lock(&service->lock);
	list_remove(&session->link);
	fd_close(session->socket);
	session_free(session);
	pthread_cond_signal(&service->departed);
	pthread_mutex_unlock(&service->lock);
	return NULL;
}

/* With the lock. */
static int admit(struct service *service, int socket, pid_t pid)
{
	const struct service_type *type = service->type;
	struct session *session = heap_alloc(sizeof(*session));
	pthread_t thread;
	int error;

	if (!session)
		return refuse(ENOMEM, "out of memory");
	*session = (struct session){
		.service = service,
		.client = { service->opaque, pid, heap_alloc(type->state_size) },
		.call = { .request = heap_alloc(type->request_size),
			  .reply = heap_alloc(type->reply_size) },
		.socket = socket,
	};
	if (session->client.state && session->call.request && session->call.reply)
		error = thread_start(&thread, "bareverbs-serve", serve_client, session);
	else
		error = refuse(ENOMEM, "out of memory");
	if (error) {
		session_free(session);
		return error;
	}
	pthread_detach(thread);
	list_append(&service->sessions, &session->link);
	return 0;
}

static void *accept_clients(void *argument)
{
	struct service *service = argument;
	bool stopping = false;

	while (!stopping) {
		pid_t pid = 0;
		const int socket = local_accept(service->listener, &pid);

		pthread_mutex_lock(&service->lock);
		stopping = service->stopping;
		if (socket >= 0 && admit(service, socket, pid)) {
			log_line("process %d is turned away: %s", pid, log_reason());
			fd_close(socket);
		}
		pthread_mutex_unlock(&service->lock);
		if (socket < 0 && socket != -EACCES && !stopping)
			poll(NULL, 0, ACCEPT_PAUSE_MS);
	}
	return NULL;
}

static void service_free(struct service *service)
{
	if (service->listener >= 0) {
		if (*service->name != '@')
			unlink(service->name);
		fd_close(service->listener);
	}
	pthread_cond_destroy(&service->departed);
	pthread_mutex_destroy(&service->lock);
	heap_free(service);
}

int service_start(const struct service_type *type, const char *owner, void *opaque,
		  struct service **result)
{
	struct service *service = heap_alloc(sizeof(*service));
	int error;

	if (!service)
		return refuse(ENOMEM, "out of memory");
	service->type = type;
	service->opaque = opaque;
	pthread_mutex_init(&service->lock, NULL);
	pthread_cond_init(&service->departed, NULL);
	list_init(&service->sessions);
	snprintf(service->name, sizeof(service->name), "%s%s", owner, type->suffix);

	/* The caller holds what is shared, so a file that is there is an earlier owner's. */
	if (*service->name != '@')
		unlink(service->name);
	error = service->listener = local_listen(service->name);
	if (error >= 0 && *service->name != '@')
		chmod(service->name, S_IRUSR | S_IWUSR);
	if (error >= 0)
		error = thread_start(&service->thread, "bareverbs-admit", accept_clients, service);
	if (error)
		service_free(service);
	else
		*result = service;
	return error;
}

void service_stop(struct service *service)
{
	if (!service)
		return;
	pthread_mutex_lock(&service->lock);
	service->stopping = true;
	pthread_mutex_unlock(&service->lock);
	shutdown(service->listener, SHUT_RDWR);
	pthread_join(service->thread, NULL);

	pthread_mutex_lock(&service->lock);
	list_for_each(session, &service->sessions, struct session, link)
		shutdown(session->socket, SHUT_RDWR);
	while (!list_empty(&service->sessions))
		pthread_cond_wait(&service->departed, &service->lock);
	pthread_mutex_unlock(&service->lock);
	service_free(service);
}

int service_connect(const struct service_type *type, const char *owner)
{
	char name[2 * LOCAL_NAME_MAX];
	int socket, error, cancellation;

	snprintf(name, sizeof(name), "%s%s", owner, type->suffix);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	socket = local_connect(name);
	error = socket < 0 ? socket : greet(type, socket);
	pthread_setcancelstate(cancellation, NULL);
	if (!error)
		return socket;
	fd_close(socket);
	return refuse(-error, "cannot reach `bareverbs share`: %s", log_reason());
}

int service_call(const struct service_type *type, int socket, struct service_call *call)
{
	struct outcome outcome;
	const struct iovec request = { call->request, type->request_size };
	const struct iovec reply[] = { { &outcome, sizeof(outcome) },
				       { call->reply, type->reply_size } };
	int error, cancellation;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	error = local_send(socket, &request, 1, &call->request_fds);
	error = error
			?: local_receive(socket, reply, ARRAY_SIZE(reply), &call->reply_fds,
					 PATIENCE_S);
	pthread_setcancelstate(cancellation, NULL);
	if (error) {
		/* A reply that came late would be taken for that of the next call. */
		shutdown(socket, SHUT_RDWR);
		return refuse(ENOLINK, "cannot reach `bareverbs share`: %s", log_reason());
	}
	if (outcome.result < 0)
		log_set_reason("%.*s", (int)sizeof(outcome.reason), outcome.reason);
	return outcome.result;
}
