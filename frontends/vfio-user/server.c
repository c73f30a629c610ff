/* SPDX-License-Identifier: MIT */
/* The socket, and the coming and going of clients. */
#include "frontends/vfio-user/server.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "frontends/vfio-user/client.h"
#include "util/clock.h"
#include "util/heap.h"
#include "util/log.h"

#define BACKLOG 8

/*
 * While a client is busy, the server waits for it in recvmsg(), so that a doorbell costs one system
 * call. It looks at its other descriptors this often.
 */
#define LOOK_AROUND_US 20000

static int remove_dead_socket(const struct sockaddr_un *address)
{
	const char *path = address->sun_path;
	struct stat status;
	bool dead;
	int probe;

	if (lstat(path, &status))
		return 0;
	if (!S_ISSOCK(status.st_mode))
		return refuse(EEXIST, "%s exists and is not a socket; choose another path", path);
	probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (probe < 0)
		return refuse(errno, "cannot make a socket: %s", strerror(errno));
	dead = connect(probe, (const struct sockaddr *)address, sizeof(*address)) &&
	       errno == ECONNREFUSED;
	close(probe);
	if (!dead)
		return refuse(EADDRINUSE, "%s is in use; stop its server or choose another path",
			      path);
	unlink(path);
	return 0;
}

int vfio_user_listen(const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	size_t length = strlen(path);
	int listener, error;

	if (!length || length >= sizeof(address.sun_path))
		return refuse(ENAMETOOLONG, "a socket's path has 1 to %zu bytes, and this has %zu",
			      sizeof(address.sun_path) - 1, length);
	memcpy(address.sun_path, path, length + 1);
	error = remove_dead_socket(&address);
	if (error)
		return error;
	listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (listener < 0)
		return refuse(errno, "cannot make a socket: %s", strerror(errno));

	/* The file is born with the socket's mode, so it is never open to others. */
	if (fchmod(listener, S_IRUSR | S_IWUSR) ||
	    bind(listener, (const struct sockaddr *)&address, sizeof(address)) ||
	    listen(listener, BACKLOG)) {
		error = refuse(errno, "cannot listen on %s: %s", path, strerror(errno));
		close(listener);
		return error;
	}
	return listener;
}

static int admit(int listener, struct client *client)
{
	const struct timeval timeout = { .tv_usec = LOOK_AROUND_US };
	int newcomer = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

	if (newcomer < 0) {
		if (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED)
			return 0;
		return refuse(errno, "cannot accept a client: %s", strerror(errno));
	}
	if (client->socket >= 0) {
		log_line("vfio-user: turned a client away, as the card is in use");
		close(newcomer);
		return 0;
	}
	if (setsockopt(newcomer, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout))) {
		int error = refuse(errno, "cannot set a client's timeout: %s", strerror(errno));

		close(newcomer);
		return error;
	}
	client->socket = newcomer;
	client->greeted = false;
	return 0;
}

static void dismiss(struct client *client)
{
	command_undo_all(client);
	stream_discard(&client->stream);
	close(client->socket);
	client->socket = -1;
}

/* A command that is refused does no harm. A broken stream ends the connection. */
static void answer(struct client *client)
{
	int result = message_receive(client);
	bool left = !result;

	if (result > 0) {
		result = command_run(client);
		if (result)
			log_line("vfio-user: %s", log_reason());
		message_close_fds(&client->message);
		result = message_reply(client->socket, &client->message, result);
	}
	if (!left && !result)
		return;
	message_close_fds(&client->message);
	log_line("vfio-user: %s; resetting the card", left ? "the client has left" : log_reason());
	dismiss(client);
}

static void answer_for_a_while(struct client *client)
{
	const uint64_t until = clock_now() + LOOK_AROUND_US * NS_PER_US;

	do
		answer(client);
	while (client->socket >= 0 && clock_now() < until && stream_await(client));
}

int vfio_user_serve(int listener, struct host *host, int stop)
{
	struct client *client = heap_alloc(sizeof(*client));
	int error = 0;

	if (!client)
		return refuse(ENOMEM, "out of memory");
	client->socket = -1;
	client->host = host;

	while (!error) {
		enum { STOP, CLIENT, LISTENER };
		const bool read_ahead = stream_has_bytes(&client->stream);
		struct pollfd ready[] = {
			[STOP] = { .fd = stop, .events = POLLIN },
			[CLIENT] = { .fd = client->socket, .events = POLLIN },
			[LISTENER] = { .fd = listener, .events = POLLIN },
		};

		if (poll(ready, ARRAY_SIZE(ready), read_ahead ? 0 : -1) < 0 && errno != EINTR)
			error = refuse(errno, "cannot wait for a client: %s", strerror(errno));
		else if (ready[STOP].revents)
			break;
		else if (read_ahead || ready[CLIENT].revents) /* first, for it may be leaving */
			answer_for_a_while(client);
		else if (ready[LISTENER].revents)
			error = admit(listener, client);
	}
	if (client->socket >= 0)
		dismiss(client);
	heap_free(client);
	return error;
}
