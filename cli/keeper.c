/* SPDX-License-Identifier: MIT */
/*
 * The keeper: a process that writes the --stats line of a card whose own process ended without
 * doing so. It is neither parent nor child of the program, which keeps its pid, signals and status.
 * Each card connects, and hands over its file and its counters (model/host/stats.h). The kernel
 * closes the connection however the process ends.
 */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/run.h"
#include "model/host/stats.h"
#include "util/log.h"

#define WAIT_PATIENCE_MS 10000

struct keeper {
	struct run_file file;
	int listener, epoll;
	int run; /* a pidfd; -1 once that process has ended */
	size_t connections;
};

static struct sockaddr_un address = { .sun_family = AF_UNIX };

struct connection {
	int socket, file;
	struct stats_record *record; /* NULL until the card has sent it */
};

/* False once the other end has closed. */
static bool receive(struct connection *connection)
{
	union {
		struct cmsghdr header;
		char room[CMSG_SPACE(STATS_DESCRIPTORS * sizeof(int))];
	} control;
	char byte;
	struct msghdr message = { .msg_iov = &(struct iovec){ &byte, 1 },
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };
	const size_t size = sizeof(*connection->record);
	void *record = MAP_FAILED;
	int fds[STATS_DESCRIPTORS];
	size_t count;

	if (recvmsg(connection->socket, &message, 0) <= 0 || !CMSG_FIRSTHDR(&message))
		return false;
	count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
	memcpy(fds, CMSG_DATA(&control.header), count * sizeof(int));
	if (count == STATS_DESCRIPTORS && !connection->record &&
	    lseek(fds[STATS_RECORD], 0, SEEK_END) == (off_t)size)
		record = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fds[STATS_RECORD], 0);
	if (record != MAP_FAILED) {
		connection->record = record;
		connection->file = dup(fds[STATS_FILE]);
	}
	while (count)
		close(fds[--count]);
	return true;
}

static void attend(struct keeper *keeper, struct connection *connection, uint32_t events)
{
	if (receive(connection) && !(events & EPOLLRDHUP))
		return;
	if (connection->record) {
		stats_write(connection->record, connection->file);
		munmap(connection->record, sizeof(*connection->record));
		close(connection->file);
	}
	close(connection->socket);
	free(connection);
	keeper->connections--;
}

static bool watch(const struct keeper *keeper, int fd, uint32_t events, void *what)
{
	struct epoll_event event = { .events = events, .data.ptr = what };

	return !epoll_ctl(keeper->epoll, EPOLL_CTL_ADD, fd, &event);
}

static void stop_listening(struct keeper *keeper)
{
	run_file_remove(&keeper->file);
	close(keeper->run);
	keeper->run = -1;
}

/* Out of descriptors, it leaves the rest waiting until a card has gone. */
static void accept_all(struct keeper *keeper)
{
	for (int fd; (fd = accept(keeper->listener, NULL, NULL)) >= 0;) {
		struct connection *connection = calloc(1, sizeof(*connection));

		if (connection && watch(keeper, fd, EPOLLIN | EPOLLRDHUP | EPOLLET, connection)) {
			connection->socket = fd;
			keeper->connections++;
		} else {
			free(connection);
			close(fd);
		}
	}
}

/*
 * Connections are accepted, and so found closed, in the order in which they came. That of
 * keeper_wait() is therefore closed after those of all the cards that had gone before it.
 */
static void serve(struct keeper *keeper)
{
	while (keeper->run >= 0 || keeper->connections) {
		struct epoll_event event;

		if (epoll_wait(keeper->epoll, &event, 1, -1) < 1)
			continue;
		if (event.data.ptr == &keeper->run)
			stop_listening(keeper);
		else if (event.data.ptr != &keeper->listener)
			attend(keeper, event.data.ptr, event.events);
		accept_all(keeper);
	}
}

/* It holds nothing that anybody could be waiting for, and signals to the run's group miss it. */
static void become_keeper(struct keeper *keeper)
{
	const int kept[] = { keeper->file.folder, keeper->listener, keeper->epoll, keeper->run };
	struct rlimit limit;

	prctl(PR_SET_NAME, "bareverbs-stats");
	run_close_all_but(kept, ARRAY_SIZE(kept));
	if (!getrlimit(RLIMIT_NOFILE, &limit)) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
	if (!chdir("/"))
		serve(keeper);
	_exit(EXIT_SUCCESS);
}

/* By way of a child that ends at once, so that the program's wait() never finds it. */
static int detach(struct keeper *keeper)
{
	const pid_t child = fork();
	int status = 0;

	if (!child) {
		const pid_t grandchild = setsid() < 0 ? -1 : fork();

		if (!grandchild)
			become_keeper(keeper);
		_exit(grandchild < 0);
	}
	if (child > 0)
		waitpid(child, &status, 0);
	return child < 0 || status ? refuse(EAGAIN, "cannot start a process") : 0;
}

static int listen_for_cards(struct keeper *keeper)
{
	strcpy(address.sun_path, keeper->file.path);
	keeper->run = (int)syscall(SYS_pidfd_open, getpid(), 0);
	if (keeper->run < 0)
		return refuse(ENOSYS, "cannot watch this process with pidfd_open(): %m");
	keeper->epoll = epoll_create1(0);
	keeper->listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0);
	if (keeper->epoll < 0 || keeper->listener < 0 ||
	    bind(keeper->listener, (struct sockaddr *)&address, sizeof(address)) ||
	    chmod(address.sun_path, DEFFILEMODE) || listen(keeper->listener, SOMAXCONN) ||
	    !watch(keeper, keeper->listener, EPOLLIN | EPOLLET, &keeper->listener) ||
	    !watch(keeper, keeper->run, EPOLLIN, &keeper->run))
		return refuse(EIO, "cannot listen on a socket in /dev/shm: %m");
	return 0;
}

int keeper_start(void)
{
	struct keeper keeper = { .listener = -1, .epoll = -1 };
	int err = run_file_prepare(&keeper.file);

	if (err)
		return err;
	err = listen_for_cards(&keeper) ?: detach(&keeper);
	if (err)
		run_file_remove(&keeper.file);
	else
		close(keeper.file.folder);
	close(keeper.listener);
	close(keeper.epoll);
	close(keeper.run);
	if (!err && setenv(STATS_KEEPER_VARIABLE, address.sun_path, true))
		return refuse(ENOMEM, "out of memory");
	return err;
}

void keeper_wait(void)
{
	struct pollfd closed = { socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0), POLLIN, 0 };

	if (closed.fd < 0)
		return;
	if (address.sun_path[0] &&
	    !connect(closed.fd, (struct sockaddr *)&address, sizeof(address)) &&
	    !shutdown(closed.fd, SHUT_WR))
		poll(&closed, 1, WAIT_PATIENCE_MS);
	close(closed.fd);
}
