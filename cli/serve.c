/* SPDX-License-Identifier: MIT */
/* bareverbs serve: the modelled card as a vfio-user device, until a signal ends it. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "cli/cli.h"
#include "frontends/vfio-user/server.h"
#include "util/log.h"

/* Returns a descriptor that becomes readable when the server should stop. */
static int watch_signals(void)
{
	static const int endings[] = { SIGINT, SIGTERM, SIGHUP };
	sigset_t signals;
	int stop;

	sigemptyset(&signals);
	for (size_t i = 0; i < ARRAY_SIZE(endings); i++) {
		struct sigaction action;

		/* What nohup has told us to ignore stays ignored. */
		if (sigaction(endings[i], NULL, &action) || action.sa_handler != SIG_IGN)
			sigaddset(&signals, endings[i]);
	}
	sigprocmask(SIG_BLOCK, &signals, NULL);
	stop = signalfd(-1, &signals, SFD_CLOEXEC);
	return stop < 0 ? refuse(errno, "cannot watch for signals: %s", strerror(errno)) : stop;
}

static int serve_on(const char *path, struct host *host, int stop)
{
	int error, listener = vfio_user_listen(path);

	if (listener < 0)
		return listener;
	printf("listening on %s\n", path);
	fflush(stdout);
	error = vfio_user_serve(listener, host, stop);
	unlink(path);
	close(listener);
	return error;
}

int serve_main(const struct cli_args *args)
{
	int error, stop = watch_signals();
	struct host_settings settings;
	struct host *host;

	if (stop < 0)
		return cli_fail();
	error = host_settings_read(&settings);
	if (!error)
		error = host_open(&settings, &host);
	if (!error) {
		error = serve_on(args->value[OPTION_SOCKET], host, stop);
		host_close(host);
	}
	close(stop);
	return error ? cli_fail() : 0;
}
