/* SPDX-License-Identifier: MIT */
/* How long `bareverbs share` lasts: as long as its command or, without one, until a signal. */
#ifndef CLI_SESSION_H
#define CLI_SESSION_H

#include <signal.h>
#include <sys/resource.h>

#include "cli/cli.h"

struct session {
	int fd; /* readable when there is something for session_step() */
	bool over;
	int status; /* to exit with */

	const struct cli_args *args;
	pid_t command; /* 0 unless it is running */
	bool started;
	sigset_t inherited_mask;
	struct sigaction inherited_child_action;
	struct rlimit inherited_files;
};

/* Comes before any thread is started. It also raises the limit on descriptors. */
int session_open(struct session *session, const struct cli_args *args);

/*
 * Once @what is shared: starts the command as `bareverbs run` would, or says that we are ready.
 * Later calls do nothing.
 */
int session_start(struct session *session, const char *what);

/* Waits for one signal, and acts on it. */
void session_step(struct session *session);

/* Waits for the command, if it is still running, and gives the exit status. */
int session_close(struct session *session);

/* In share_netdev.c: shares the address for as long as @session lasts. */
int share_netdev(struct session *session, const char *netdev);

#endif
