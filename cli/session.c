/* SPDX-License-Identifier: MIT */
/* The command of `bareverbs share`, its signals, and its word to systemd. */
#include "cli/session.h"

#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/log.h"

/* As a shell reports a command that a signal ended. */
#define EXIT_SIGNALLED 128

/* With a command, each is passed on to it. */
static const struct {
	int number;
	bool ends; /* the session that has no command */
} watched[] = {
	{ SIGINT, true },  { SIGTERM, true },  { SIGHUP, true },
	{ SIGQUIT, true }, { SIGUSR1, false }, { SIGUSR2, false },
};

int session_open(struct session *session, const struct cli_args *args)
{
	struct rlimit files;
	sigset_t signals;

	*session = (struct session){ .args = args };
	getrlimit(RLIMIT_NOFILE, &session->inherited_files);
	files.rlim_cur = files.rlim_max = session->inherited_files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);

	/* If SIGCHLD were ignored, the command's status would be lost. */
	sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = SIG_DFL },
		  &session->inherited_child_action);
	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	for (size_t i = 0; i < ARRAY_SIZE(watched); i++) {
		struct sigaction action;

		/* What nohup has told us to ignore stays ignored. */
		if (sigaction(watched[i].number, NULL, &action) || action.sa_handler != SIG_IGN)
			sigaddset(&signals, watched[i].number);
	}
	session->fd = signalfd(-1, &signals, SFD_CLOEXEC);
	if (session->fd < 0)
		return refuse(errno, "cannot watch for signals: %m");

	/* Clients keep their card even if nobody reads our messages any more. */
	sigaddset(&signals, SIGPIPE);
	sigprocmask(SIG_BLOCK, &signals, &session->inherited_mask);
	return 0;
}

/* The protocol of sd_notify(3). */
static void tell_systemd(void)
{
	static const char ready[] = "READY=1";
	const char *name = getenv("NOTIFY_SOCKET");
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	const size_t length = name ? strlen(name) : 0;
	int fd;

	if (!length || length > sizeof(address.sun_path))
		return;
	memcpy(address.sun_path, name, length);
	if (*name == '@')
		address.sun_path[0] = '\0';
	fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return;
	sendto(fd, ready, strlen(ready), MSG_DONTWAIT, (struct sockaddr *)&address,
	       offsetof(struct sockaddr_un, sun_path) + length);
	close(fd);
}

int session_start(struct session *session, const char *what)
{
	if (session->started)
		return 0;
	session->started = true;
	if (!session->args->operands[0]) {
		printf("sharing %s\n", what);
		fflush(stdout);
		clearerr(stdout);
		tell_systemd();
		return 0;
	}
	session->command = fork();
	if (session->command < 0) {
		session->command = 0;
		return refuse(errno, "cannot start \"%s\": %m", session->args->operands[0]);
	}
	if (session->command)
		return 0;
	setrlimit(RLIMIT_NOFILE, &session->inherited_files);
	sigaction(SIGCHLD, &session->inherited_child_action, NULL);
	sigprocmask(SIG_SETMASK, &session->inherited_mask, NULL);
	_exit(run_main(session->args));
}

static void reap(struct session *session)
{
	int status;

	if (!session->command || waitpid(session->command, &status, WNOHANG) <= 0)
		return;
	session->status =
		WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_SIGNALLED + WTERMSIG(status);
	session->command = 0;
	session->over = true;
}

void session_step(struct session *session)
{
	struct signalfd_siginfo signal;

	if (read(session->fd, &signal, sizeof(signal)) != sizeof(signal))
		return;
	reap(session);
	for (size_t i = 0; i < ARRAY_SIZE(watched); i++) {
		if (watched[i].number != (int)signal.ssi_signo)
			continue;

		/* A terminal's signals have reached the command already. */
		if (!session->command)
			session->over |= watched[i].ends;
		else if (signal.ssi_code != SI_KERNEL)
			kill(session->command, watched[i].number);
	}
}

int session_close(struct session *session)
{
	while (session->command)
		session_step(session);
	close(session->fd);
	return session->status;
}
